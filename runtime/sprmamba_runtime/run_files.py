"""The work of `sprm-run`: files in, tables and result files out."""

from contextlib import ExitStack
from pathlib import Path

import typer

from sprmamba_runtime.bundle import DEFAULT_CONTEXT, Bundle
from sprmamba_runtime.console import progress_bar, say, say_error
from sprmamba_runtime.errors import SprmError, TruncatedVideoError
from sprmamba_runtime.file_options import FileOptions
from sprmamba_runtime.files import check_writable, new_file
from sprmamba_runtime.options import RunOptions
from sprmamba_runtime.recognizer import Mode, Recognizer, holds_features
from sprmamba_runtime.results import WRITERS
from sprmamba_runtime.segments import SegmentTable

_LOOKS_AHEAD = "Offline mode: each phase uses later frames too. --mode live uses none."


def run_files(inputs: list[str], options: RunOptions, files: FileOptions) -> bool:
    """Whether every input was read whole."""
    if any("://" in name for name in inputs):  # not echoed: a URL may hold a password
        raise SprmError("an input is a URL, and this release reads only files")
    sources, overwrite = [Path(name) for name in inputs], options.overwrite
    if files.preview:
        if len(sources) > 1 or options.output is not None:
            raise SprmError("--preview takes one video, and gives no results for -o")
        _preview(sources[0], files.preview, options)
        return True
    outputs = None
    if options.output is not None:
        file_format = options.file_format and options.file_format.value
        outputs = plan_outputs(sources, options.output, file_format, overwrite)
    features_only = all(map(holds_features, sources))
    recognizer = Recognizer.open(options.model, options.backend, features_only=features_only)
    live = files.mode.value == "live"
    if options.context is not None and recognizer.bundle.causal:
        say("warning: This model is causal and remembers the whole case, so --context is not used.")
    elif options.context is not None and not live:
        raise SprmError("--context is the window of --mode live; offline uses the whole file")
    context = DEFAULT_CONTEXT if options.context is None else options.context
    whole = True
    for i, source in enumerate(sources):
        try:
            result = outputs[i] if outputs else None
            run_file(recognizer, source, result, overwrite, options.input_fps, live, context)
        except SprmError as error:
            say_error(error)
            whole = False
    return whole


def _preview(source: Path, path: Path, options: RunOptions) -> None:
    from sprmamba_runtime.preview import write_preview

    bundle = Bundle.open(options.model)
    bundle.require_backbone()
    write_preview(source, bundle.card.recipe, path, options.overwrite, options.input_fps)
    typer.echo(f"Wrote {path}, the first samples as the model sees them: {bundle.card.recipe}.")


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
