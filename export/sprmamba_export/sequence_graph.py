"""The whole-sequence graph of a model that looks at later frames."""

import copy

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sprmamba.model import TemporalModel
from sprmamba.model.released import Mamba2, ReleasedMixer
from sprmamba.model.srtm import SRTM
from sprmamba_export.graphs import export_graph
from sprmamba_export.scan_node import sequence_body
from sprmamba_export.stitching import Template, placeholder, stitch


def sequence_graph(model: TemporalModel) -> onnx.ModelProto:
    """`features` (T, D) to `probabilities` (T, phases), for any T."""
    settings = model.settings
    # Several windows and strides long: the exporter would treat a size of 1 as fixed.
    frames = 3 * max(settings.window, settings.stride) + 1
    templates: dict[tuple[int, bool, bool], Template] = {}
    repeats: dict[str, tuple[nn.Module, Template]] = {}
    skeleton = copy.deepcopy(model)
    for name, mixer in list(skeleton.named_modules()):
        if not isinstance(mixer, SRTM | ReleasedMixer):
            continue
        stage = int(name.split(".")[1])
        width, guided = settings.widths[stage], isinstance(mixer, ReleasedMixer) and stage > 0
        if isinstance(mixer, ReleasedMixer):
            mixer.mamba = _FoldedMamba2(mixer.mamba)
        if (kind := (width, mixer.sampling.strided, guided)) not in templates:
            examples = [torch.zeros(1, frames, width), torch.zeros(1, frames, width // 2)]
            templates[kind] = Template(
                f"kind{len(templates)}", mixer, examples[: 1 + guided], 1, any_length=True
            )
        repeats[name] = mixer, templates[kind]
        skeleton.set_submodule(name, _Placeholder(name))

    inputs = {"features": torch.zeros(frames, settings.feature_size)}
    exported = export_graph(_Whole(skeleton), inputs, ["probabilities"], dynamic_shapes=[{0: "T"}])
    return stitch(exported, repeats, sequence_body())


class _Whole(nn.Module):
    def __init__(self, model: TemporalModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, features: Tensor) -> Tensor:
        return self.model.stage_logits(features[None])[-1].squeeze(0).softmax(-1)


class _Placeholder(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def forward(self, *inputs: Tensor) -> Tensor:
        return placeholder(self.name, inputs, [inputs[0].shape])[0]


class _FoldedMamba2(Mamba2):
    """The same function, with the depthwise convolution folded into the projection before it.

    Runtimes are slow at such convolutions. This is one matrix product per output, on the last few
    inputs side by side, and it leaves no wide tensor to transpose or split.
    """

    def __init__(self, source: Mamba2) -> None:
        nn.Module.__init__(self)
        self.dt_bias, self.A_log, self.D = source.dt_bias, source.A_log, source.D
        self.scan, self.norm, self.out_proj = source.scan, source.norm, source.out_proj
        gate, xBC, dt = torch.split(source.in_proj.weight.data, source.projection_sizes)
        taps = source.conv1d.weight.data[:, 0]  # (channels, taps), oldest first
        assert source.conv1d.bias is not None
        self.taps = taps.shape[1]
        folded = (taps[:, :, None] * xBC[:, None, :]).flatten(1)
        self.plain = nn.ParameterList([gate, dt])
        self.folded = nn.ParameterList(torch.split(folded, source.convolved_sizes))
        self.biases = nn.ParameterList(torch.split(source.conv1d.bias.data, source.convolved_sizes))

    def project(self, u: Tensor) -> tuple[Tensor, ...]:
        length, padded = u.shape[1], F.pad(u, (0, 0, self.taps - 1, 0))
        recent = torch.cat([*(padded[:, k : k + length] for k in range(self.taps - 1)), u], -1)
        gate, dt = (F.linear(u, weight) for weight in self.plain)
        rows = recent.flatten(0, 1)  # on a matrix, the bias goes into the product
        convolved = (
            F.silu(F.linear(rows, weight, bias)).view(*u.shape[:2], bias.shape[0])
            for weight, bias in zip(self.folded, self.biases, strict=True)
        )
        dt = dt + self.dt_bias  # then softplus, in operators that ONNX Runtime vectorises
        return gate, *convolved, dt.relu() + (1 + (-dt.abs()).exp()).log()
