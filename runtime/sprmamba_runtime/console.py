"""What the commands share: results on stdout; progress, notices and errors on stderr."""

import io
import logging
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import typer

from sprmamba_runtime.errors import SprmError, explained

T = TypeVar("T")


def new_app() -> typer.Typer:
    return typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,  # they would print local variables, frames among them
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def say(message: str) -> None:
    """Write a line to stderr, above any progress bar."""
    from tqdm import tqdm

    tqdm.write(message, file=sys.stderr)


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


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say("warning: " * (record.levelno >= logging.WARNING) + record.getMessage())


def run_app(app: typer.Typer) -> None:
    """Run a command. What the user can act on ends in one message, without a traceback."""
    for package in ("sprmamba", "sprmamba_export", "sprmamba_plugins", "sprmamba_runtime"):
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [_Notices()], False
        logger.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label must not stop an ASCII terminal
        sys.stdout.reconfigure(errors="backslashreplace")
    # Unwind as on Ctrl-C, so that scratch files are removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app()
    except (SprmError, OSError) as error:
        say(f"error: {explained(error)}")
        sys.exit(1)
