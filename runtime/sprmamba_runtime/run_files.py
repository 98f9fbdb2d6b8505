"""The work of `sprm-run`: files in, tables and result files out."""

from contextlib import ExitStack
from pathlib import Path

import typer

from sprmamba_runtime.console import progress_bar
from sprmamba_runtime.errors import SprmError, TruncatedVideoError
from sprmamba_runtime.files import check_writable, new_file
from sprmamba_runtime.recognizer import Mode, Recognizer
from sprmamba_runtime.results import WRITERS
from sprmamba_runtime.segments import SegmentTable

_LOOKS_AHEAD = "Offline mode: each phase uses later frames too. --mode live uses none."


def plan_outputs(
    inputs: list[Path], output: str, file_format: str | None, overwrite: bool
) -> list[Path]:
    """The result file of each input, checked before any work is done."""
    path = Path(output)
    names_a_file = path.suffix.lower() in WRITERS and not path.is_dir()
    if len(inputs) > 1 and names_a_file:
        raise SprmError(f"with several inputs -o names a folder, not a file like {path}")
    if len(inputs) > 1 or path.is_dir() or output.endswith("/"):
        outputs = [path / f"{source.stem}.{file_format or 'csv'}" for source in inputs]
    elif not names_a_file:
        raise SprmError(f"-o {path} must end in .csv or .jsonl, or in / for a folder")
    elif file_format and path.suffix.lower() != f".{file_format}":
        raise SprmError(f"--format {file_format} contradicts -o {path}")
    else:
        outputs = [path]
    taken: dict[str, Path] = {}
    for source, result in zip(inputs, outputs, strict=True):
        if (name := result.name.casefold()) in taken:
            raise SprmError(f"{taken[name]} and {source} would both write {result}; run them apart")
        taken[name] = source
        check_writable(result, overwrite)
    return outputs


def run_file(
    recognizer: Recognizer,
    source: Path,
    output: Path | None,
    overwrite: bool,
    input_fps: float | None,
    live: bool,
    context: int,
) -> None:
    """Print one input's segments and write its rows. A truncated video's are kept."""
    card = recognizer.bundle.card
    mode: Mode = "live" if live else "offline"
    looks_ahead = not (live or recognizer.bundle.causal)
    table, truncated, write = SegmentTable(), None, None
    with ExitStack() as stack:
        bar = stack.enter_context(progress_bar(source.name, " samples"))
        run = recognizer.run(source, input_fps, mode=mode, context=context, progress=bar)
        if output:
            scratch = stack.enter_context(new_file(output, overwrite))
            file = stack.enter_context(scratch.open("w", encoding="utf-8", newline=""))
            write = WRITERS[output.suffix.lower()](file, card, looks_ahead)
        try:
            for time_s, prediction in run:
                table.add(time_s, prediction.phase, prediction.confidence)
                if write:
                    write(time_s, prediction)
        except TruncatedVideoError as error:
            truncated = error
    title = typer.format_filename(source)
    typer.echo(
        "\n".join(filter(None, [title, card.caveat, _LOOKS_AHEAD * looks_ahead, str(table)]))
    )
    if truncated:
        raise truncated
