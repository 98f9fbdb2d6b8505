"""Tables of plain text."""

from collections.abc import Sequence


def table(rows: Sequence[Sequence[object]]) -> str:
    """The first column to the left, the others to the right. None is a dash."""
    cells = [
        [
            "-" if cell is None else f"{cell:.2f}" if isinstance(cell, float) else str(cell)
            for cell in row
        ]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
        for first, *rest in cells
    )
