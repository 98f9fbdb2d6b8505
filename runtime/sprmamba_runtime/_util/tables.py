"""Tables of plain text."""

from collections.abc import Sequence

from sprmamba_runtime._util.files import printable


def table(rows: Sequence[Sequence[object]]) -> str:
    """The first column to the left, the others to the right. None is a dash."""
    cells = [list(map(_text, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
        for first, *rest in cells
    )


def _text(cell: object) -> str:
    if cell is None:
        return "-"
    return f"{cell:.2f}" if isinstance(cell, float) else printable(cell)
