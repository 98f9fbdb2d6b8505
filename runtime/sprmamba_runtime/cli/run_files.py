"""The work of `sprm-run`: files in, tables and result files out."""

from dataclasses import fields, replace
from pathlib import Path

import typer

from sprmamba_runtime._util.defaults import DEFAULT_CONTEXT
from sprmamba_runtime._util.files import check_writable, printable
from sprmamba_runtime._util.progress import progress_bar
from sprmamba_runtime.batch.cases import Case, absolute, check_order, find_cases
from sprmamba_runtime.batch.indexing import video_urls
from sprmamba_runtime.batch.ledger import stored_records
from sprmamba_runtime.batch.work import REPORT, Job, Settings, do_job
from sprmamba_runtime.bundle import Bundle
from sprmamba_runtime.cli.console import say
from sprmamba_runtime.cli.file_options import FileOptions
from sprmamba_runtime.cli.options import RunOptions
from sprmamba_runtime.cli.run_archive import run_archive, true_phases
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.labels.settings import LabelSettings
from sprmamba_runtime.recognizer import Recognizer, holds_features
from sprmamba_runtime.results.rows import WRITERS
from sprmamba_runtime.results.segments import SegmentTable


def run_files(
    inputs: list[str], options: RunOptions, files: FileOptions, labels: LabelSettings
) -> bool:
    """Whether every input was read whole."""
    sources, output = [Path(name) for name in inputs], options.output
    if files.preview:
        if len(sources) > 1 or output is not None:
            raise SprmError("--preview takes one video, and gives no results for -o")
        _preview(sources[0], files.preview, options)
        return True
    _check_options(files, labels)
    if files.join:
        check_order([source for source in sources if not source.is_dir()])
    files = replace(files, font=_whole_path(files.font))
    labels = replace(labels, labels=_whole_path(labels.labels))
    context = DEFAULT_CONTEXT if options.context is None else options.context
    file_format = options.file_format.value if options.file_format else "csv"
    settings = Settings(files, labels, f".{file_format}", context, options.input_fps)
    if settings.extras() and output is None:
        raise SprmError("reports, subtitles and the like go beside the results; add -o FOLDER/")
    folder = next((source for source in sources if source.is_dir()), None)
    if not (folder or files.parts is not None or files.cluster is not None or files.jobs):
        groups = [sources] if files.join else [[source] for source in sources]
        cases = [Case(str(i), tuple(parts), parts[0].stem) for i, parts in enumerate(groups)]
        return _run_each(cases, options, settings)
    if output is not None and not _names_a_file(output):
        bundle = Bundle.open(options.model)
        _check_model(bundle, options, settings)
        return run_archive(sources, Path(output), bundle, options, settings)
    if (files.join or files.parts is not None) and files.cluster is None:
        cases = find_cases(sources, None, files.join, files.parts).cases
        if len(cases) == 1 and cases[0].error:
            raise SprmError(cases[0].error)
        if len(cases) == 1:
            return _run_each(cases, options, settings)
    what = f"{folder} is a folder" if folder else "this is an archive's run"
    raise SprmError(f"{what}, so -o must name a folder for the results")


def _whole_path(path: Path | None) -> Path | None:
    """A cluster's workers have another working folder."""
    return path and absolute(path)


def _check_options(files: FileOptions, labels: LabelSettings) -> None:
    if files.join and files.parts is not None:
        raise SprmError("--join and --parts are two ways to name a case's parts; choose one")
    needs = {"font": "overlay", "workers": "cluster"}
    for name, other in (needs | {field.name: "truth" for field in fields(LabelSettings)}).items():
        if getattr(files, name, getattr(labels, name, None)) is not None and not getattr(
            files, other
        ):
            raise SprmError(f"--{name.replace('_', '-')} applies only with --{other}")


def _check_model(bundle: Bundle, options: RunOptions, settings: Settings) -> None:
    if options.context is not None and bundle.causal:
        say("warning: This model is causal and remembers the whole case, so --context is not used.")
    elif options.context is not None and settings.looks_ahead(bundle):
        raise SprmError("--context is the window of --mode live; offline uses the whole file")
    bundle.check_context(settings.context)
    bundle.card.recipe.check_keyframes(settings.files.keyframes)
    if settings.files.overlay:
        from sprmamba_runtime.report.banner import find_font

        find_font(bundle.card.labels, settings.files.font)


def _preview(source: Path, path: Path, options: RunOptions) -> None:
    from sprmamba_runtime.video.preview import write_preview

    bundle = Bundle.open(options.model)
    bundle.require_backbone()
    write_preview(source, bundle.card.recipe, path, options.overwrite, options.input_fps)
    typer.echo(f"Wrote {path}, the first samples as the model sees them: {bundle.card.recipe}.")


def _names_a_file(output: str) -> bool:
    return Path(output).suffix.lower() in WRITERS and not (
        Path(output).is_dir() or output.endswith("/")
    )


def plan_outputs(
    inputs: list[Path], output: str, file_format: str | None, overwrite: bool
) -> list[Path]:
    """The result file of each input, checked before any work is done."""
    path, names_a_file = Path(output), _names_a_file(output)
    if len(inputs) > 1 and names_a_file:
        raise SprmError(f"with several inputs -o names a folder, not a file like {path}")
    if len(inputs) > 1 or path.is_dir() or output.endswith("/"):
        outputs = [path / f"{source.stem}.{file_format or 'csv'}" for source in inputs]
    elif not names_a_file:
        raise SprmError(
            f"-o {path} must end in .csv or .jsonl, or in / for a folder; "
            "--report, --subtitles and --overlay write their files beside it"
        )
    elif file_format and path.suffix.lower() != f".{file_format}":
        raise SprmError(f"--format {file_format} contradicts -o {path}")
    else:
        outputs = [path]
    taken: dict[str, Path] = {}
    for source, result in zip(inputs, outputs, strict=True):
        if (name := result.name.casefold()) in taken:
            raise SprmError(
                f"{taken[name]} and {source} would both write {result}; run their folders instead"
            )
        taken[name] = source
        check_writable(result, overwrite)
    return outputs


def _plan_jobs(cases: list[Case], options: RunOptions, settings: Settings) -> list[Job]:
    jobs = [Job(" + ".join(part.name for part in case.parts), case.parts) for case in cases]
    if options.output is None:
        return jobs
    file_format = options.file_format and options.file_format.value
    # A case of several files is named after what they share.
    named = [
        first if first.stem == case.stem else Path(f"{case.stem}{first.suffix or '.video'}")
        for case in cases
        for first in case.parts[:1]
    ]
    results = plan_outputs(named, options.output, file_format, options.overwrite)
    truth = true_phases(settings, cases)
    read = [*(part for case in cases for part in case.parts), settings.files.truth]
    taken = {path.resolve() for path in read if path}
    for i, (case, path) in enumerate(zip(cases, results, strict=True)):
        of_video = not holds_features(case.parts[0])
        if not of_video and (settings.files.overlay or settings.files.thumbnails):
            raise SprmError(f"{case.parts[0]} holds features, so it has no pictures to write")
        targets = {path.suffix.lower(): path}
        targets |= {suffix: path.with_suffix(suffix) for suffix in settings.extras(of_video)}
        for target in targets.values():
            if target.resolve() in taken:
                raise SprmError(f"{target} is an input or another case's file; choose another -o")
            taken.add(target.resolve())
            check_writable(target, options.overwrite)
        urls = video_urls(case.parts, targets[REPORT]) if REPORT in targets else ()
        jobs[i] = replace(jobs[i], targets=targets, video_urls=urls, truth=truth.get(case.key))
    return jobs


def _run_each(cases: list[Case], options: RunOptions, settings: Settings) -> bool:
    """Print each case's segments and write its files. A truncated video's are kept."""
    if options.output is not None and _names_a_file(options.output):
        settings = replace(settings, results=Path(options.output).suffix.lower())
    jobs = _plan_jobs(cases, options, settings)
    features_only = all(holds_features(part) for case in cases for part in case.parts)
    recognizer = Recognizer.open(options.model, options.backend, features_only=features_only)
    _check_model(recognizer.bundle, options, settings)
    model = settings.model(recognizer.bundle)
    if (first := jobs[0].targets.get(settings.results)) and not options.overwrite:
        record = next(stored_records(first.parent), None)
        if record and model.identity not in record.setup.values():
            raise SprmError(
                f"{first.parent} is an archive of another model's results; choose another folder"
            )
    whole = True
    for job in jobs:
        with progress_bar(printable(job.title), " samples") as bar:
            outcome = do_job(recognizer, job, settings, options.overwrite, bar)
        if summary := outcome.summary:
            title = " + ".join(map(printable, job.parts))
            typer.echo("\n".join([title, *model.notices, str(SegmentTable(summary.segments))]))
        if extras := [str(p) for suffix, p in outcome.written.items() if suffix not in WRITERS]:
            say(f"Wrote {printable(', '.join(extras))}.")
        for message in filter(None, [summary and summary.cut_short, *outcome.errors]):
            say(f"error: {printable(message)}")
            whole = False
    return whole
