"""The `SelectiveScan` node: a plugin can replace it, and any other runtime runs its body."""

import onnx
import onnx.parser
import torch
from torch import Tensor, nn

from sprmamba_export.graphs import OPSET

DOMAIN = "sprmamba"


class ScanNode(nn.Module):
    """Takes the place of the model's scan during export."""

    def forward(self, *operands: Tensor) -> tuple[Tensor, ...]:
        x, state = operands[0], operands[-1]
        outputs = torch.onnx.ops.symbolic_multi_out(
            f"{DOMAIN}::SelectiveScan",
            operands,
            # Without these attributes TensorRT uses the body even where the plugin is registered.
            {"plugin_namespace": DOMAIN, "plugin_version": "1"},
            dtypes=[x.dtype, state.dtype],
            shapes=[x.shape, state.shape],
            version=1,
        )
        return tuple(outputs)


def single_step_body() -> onnx.FunctionProto:
    """The scan over a length of one. It has no loop, since loops prevent CUDA graph capture.

    x, dt and y are (batch, 1, E), A is (E, N), B and C are (batch, 1, N), and h is (batch, E, N).
    """
    return onnx.parser.parse_function(f"""
        <domain: "{DOMAIN}", opset_import: ["" : {OPSET}]>
        SelectiveScan <plugin_namespace, plugin_version> (x, dt, A, B, C, D, h) => (y, h_new) {{
            dt_column = Transpose <perm = [0, 2, 1]> (dt)
            rate = Mul(dt_column, A)
            decay = Exp(rate)
            kept = Mul(decay, h)
            drive = Mul(dt, x)
            drive_column = Transpose <perm = [0, 2, 1]> (drive)
            added = Mul(drive_column, B)
            h_new = Add(kept, added)
            h_rows = Transpose <perm = [0, 2, 1]> (h_new)
            read = MatMul(C, h_rows)
            skip = Mul(D, x)
            y = Add(read, skip)
        }}""")
