"""The `SelectiveScan` node: a plugin can replace it, and any other runtime runs its body."""

import onnx
import onnx.parser
import torch
from torch import Tensor, nn

from sprmamba_export.graphs import OPSET

DOMAIN = "sprmamba"
_ATTRIBUTES = "plugin_namespace, plugin_version, stateless"


class ScanNode(nn.Module):
    """Takes the place of the model's scan during export."""

    def forward(self, *operands: Tensor) -> tuple[Tensor, Tensor | None]:
        x, state = operands[0], operands[6:]
        y, *final = torch.onnx.ops.symbolic_multi_out(
            f"{DOMAIN}::SelectiveScan",
            operands,
            # Without the first two, TensorRT uses the body even where the plugin is registered.
            {"plugin_namespace": DOMAIN, "plugin_version": "1", "stateless": int(not state)},
            dtypes=[tensor.dtype for tensor in (x, *state)],
            shapes=[tensor.shape for tensor in (x, *state)],
            version=1,
        )
        return y, final[0] if final else None


def single_step_body() -> onnx.FunctionProto:
    """The scan over a length of one. It has no loop, since loops prevent CUDA graph capture.

    x, dt and y are (batch, 1, E), A is (E, N), B and C are (batch, 1, N), and h is (batch, E, N).
    """
    return onnx.parser.parse_function(f"""
        <domain: "{DOMAIN}", opset_import: ["" : {OPSET}]>
        SelectiveScan <{_ATTRIBUTES}> (x, dt, A, B, C, D, h) => (y, h_new) {{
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


def sequence_body() -> onnx.FunctionProto:
    """The stateless scan over any length, with `selective_scan`'s shapes.

    Inside, the state is (batch, H, P, N) for H heads of P channels.
    """
    return onnx.parser.parse_function(f"""
        <domain: "{DOMAIN}", opset_import: ["" : {OPSET}]>
        SelectiveScan <{_ATTRIBUTES}> (x, dt, A, B, C, D) => (y) {{
            one = Constant <value_ints = [1]> ()
            two_three = Constant <value_ints = [2, 3]> ()
            three_four = Constant <value_ints = [3, 4]> ()
            two_four = Constant <value_ints = [2, 4]> ()
            x_shape = Shape(x)
            dt_shape = Shape(dt)
            batch = Shape <end = 1> (x)
            E = Shape <start = 2> (x)
            H = Shape <start = 2> (dt)
            N = Shape <start = 2> (B)
            P = Div(E, H)
            by_head = Concat <axis = 0> (dt_shape, P, one)
            x_heads = Reshape(x, by_head)
            dt_heads = Unsqueeze(dt, three_four)
            A_heads = Unsqueeze(A, one)
            rates = Mul(dt_heads, A_heads)
            decays = Exp(rates)
            drives = Mul(dt_heads, x_heads)
            B_rows = Unsqueeze(B, two_three)
            C_columns = Unsqueeze(C, two_four)
            h_shape = Concat <axis = 0> (batch, H, P, N)
            zeros = ConstantOfShape(h_shape)
            last, reads = Scan <
                num_scan_inputs = 4, scan_input_axes = [1, 1, 1, 1], scan_output_axes = [1],
                body = step (h, decay, drive, B_t, C_t) => (h_new, read) {{
                    kept = Mul(h, decay)
                    added = Mul(drive, B_t)
                    h_new = Add(kept, added)
                    read = MatMul(h_new, C_t)
                }}
            > (zeros, decays, drives, B_rows, C_columns)
            flat = Reshape(reads, x_shape)
            skip = Mul(D, x)
            y = Add(flat, skip)
        }}""")
