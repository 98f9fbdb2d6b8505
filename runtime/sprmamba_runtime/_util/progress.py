"""Progress bars."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")


def progress(items: Iterable[T], total: int | None, title: str, unit: str) -> Iterable[T]:
    """A bar, where stderr is a terminal."""
    from tqdm import tqdm

    return tqdm(items, title, total, leave=False, unit=unit, disable=None, dynamic_ncols=True)


@contextmanager
def progress_bar(title: str, unit: str) -> Iterator[Callable[[int, int | None], None]]:
    """The same, moved by calls with the number done and the total."""
    bar: Any = progress(None, None, title, unit)  # type: ignore[arg-type]

    def move(done: int, total: int | None) -> None:
        bar.total = total and max(total, done)
        bar.update(done - bar.n)

    with bar:
        yield move
