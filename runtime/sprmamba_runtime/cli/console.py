"""What the commands share: results on stdout; progress, notices and errors on stderr."""

import io
import logging
import signal
import sys
from typing import TextIO

import typer

from sprmamba_runtime._util.files import printable
from sprmamba_runtime.errors import SprmError, explained


def new_app() -> typer.Typer:
    return typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,  # they would print local variables, frames among them
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def say(message: str, file: TextIO | None = None) -> None:
    """Write a line, by default to stderr, above any progress bar."""
    from tqdm import tqdm

    lines = map(printable, message.split("\n"))  # a file's name may hold escape codes
    tqdm.write("\n".join(lines), file=file or sys.stderr)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        say(prefix + record.getMessage())


def run_app(app: typer.Typer) -> None:
    """Run a command. What the user can act on ends in one message, without a traceback."""
    for package in ("sprmamba", "sprmamba_export", "sprmamba_plugins", "sprmamba_runtime"):
        logger = logging.getLogger(package)
        logger.handlers = [_Notices()]
        logger.propagate = False
        logger.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label must not stop an ASCII terminal
        sys.stdout.reconfigure(errors="backslashreplace")
    # Unwind as on Ctrl-C, so that scratch files are removed.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) is not signal.SIG_IGN:  # as under nohup
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
    try:
        app()
    except (SprmError, OSError) as error:
        say(f"error: {explained(error)}")
        sys.exit(1)
