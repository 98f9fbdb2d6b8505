"""Random weights under which every part of the model shows in its output."""

import torch

from sprmamba.model.temporal import Stage, TemporalModel


@torch.no_grad()
def randomise_weights(model: TemporalModel, seed: int) -> TemporalModel:
    """Redraw the parameters in place.

    A freshly initialised last stage hardly depends on its input, so a parity check on it passes
    whatever a back end does. These weights carry the input through all stages, yet stay small
    enough that rounding errors do not grow from block to block.
    """
    generator = torch.Generator().manual_seed(seed)
    for name, parameter in model.named_parameters():
        noise = torch.randn(parameter.shape, generator=generator)
        if name.endswith(("A_log", ".D", "beta", "norm.weight")):
            mean = -0.5 if name.endswith("A_log") else 1.0
            parameter.copy_(mean + 0.3 * noise)
        elif name.endswith(("dt_proj.bias", "dt_bias")):
            parameter.copy_(noise - 2)
        elif name.endswith("bias"):
            parameter.copy_(0.1 * noise)
        else:
            parameter.copy_(_gain(name, model.settings.blocks) * noise / noise[0].numel() ** 0.5)
    for stage in model.stages[1:]:
        # Each head undoes its stage's input projection, which keeps all phases in play.
        assert isinstance(stage, Stage)
        stage.head.weight.copy_(0.6 * model.settings.phases * stage.in_proj.weight.pinverse())
    return model


def _gain(name: str, blocks: int) -> float:
    _, stage, *path, _ = name.split(".")
    if path == ["in_proj"]:
        return 4.0 if stage == "0" else 12.0  # a later stage's input is a softmax, of norm below 1
    if path[2:] == ["out_proj"]:  # a block's own, not an SRTM's
        return float(0.3 * blocks**-0.5)
    return {"head": 0.5, "fc2": 0.3}.get(path[-1], 1.0)
