"""Starting from a trained model, whose phases may differ from the new ones."""

from collections.abc import Sequence

import torch

from sprmamba.checkpoint import Checkpoint
from sprmamba.model import TemporalModel


def shared_phases(old: Sequence[str], new: Sequence[str]) -> dict[int, int]:
    """From a new phase's index to that of the old phase of its name, in any letter case."""
    known = {name.casefold(): index for index, name in enumerate(old)}
    return {i: known[name.casefold()] for i, name in enumerate(new) if name.casefold() in known}


@torch.no_grad()
def take_weights(model: TemporalModel, labels: Sequence[str], start: Checkpoint) -> None:
    """Give `model` all the weights of `start`. Those of a new phase stay as they are."""
    shared = shared_phases(start.card.labels, labels)
    new_rows = list(shared)
    old_rows = list(shared.values())
    trained = start.temporal.state_dict()
    for name, weight in model.state_dict().items():
        _, _, stage_and_layer = name.partition("stages.")
        stage, _, layer = stage_and_layer.partition(".")
        if layer.startswith("head."):
            weight[new_rows] = trained[name][old_rows]
        elif layer == "in_proj.weight" and stage != "0":  # it reads the stage before's phases
            weight[:, new_rows] = trained[name][:, old_rows]
        else:
            weight.copy_(trained[name])
