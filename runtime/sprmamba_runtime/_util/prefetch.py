"""Running a generator ahead of its consumer."""

from collections import deque
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

T = TypeVar("T")


def prefetch(items: Generator[T, None, None], depth: int) -> Generator[T, None, None]:
    """The same items and error, in order, made on another thread at most `depth` ahead."""
    worker = ThreadPoolExecutor(1, thread_name_prefix="sprm-decode")
    with closing(items):
        try:
            ahead = deque(worker.submit(next, items, None) for _ in range(depth))
            while (item := ahead.popleft().result()) is not None:
                ahead.append(worker.submit(next, items, None))
                yield item
        finally:
            worker.shutdown(cancel_futures=True)
