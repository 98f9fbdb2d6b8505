"""`sprm-run` on files and folders: checking the options, and printing what the run gives."""

import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import closing, redirect_stdout
from dataclasses import asdict, replace
from pathlib import Path
from typing import TextIO

import typer

from sprmamba_runtime._util.files import check_not_an_input, printable
from sprmamba_runtime._util.progress import progress_bar
from sprmamba_runtime._util.times import clock
from sprmamba_runtime.batch.planner import Batch
from sprmamba_runtime.batch.settings import (
    CHAPTERS,
    REPORT,
    SUBTITLES,
    FileSettings,
    Mode,
    Settings,
)
from sprmamba_runtime.batch.work import Job, Outcome
from sprmamba_runtime.bundle import Bundle
from sprmamba_runtime.cli.console import say
from sprmamba_runtime.cli.run_options import RunOptions
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.labels.settings import LabelSettings
from sprmamba_runtime.results.output import SUFFIXES, Output
from sprmamba_runtime.results.segments import SegmentTable


def run_files(
    inputs: list[Path], options: RunOptions, files: FileSettings, labels: LabelSettings
) -> bool:
    """Whether every input was read whole."""
    if files.preview:
        _preview(inputs, files.preview, options)
        return True
    given = asdict(files) | asdict(labels)
    needs = {"font": "overlay", "workers": "cluster"} | dict.fromkeys(asdict(labels), "truth")
    for name, other in needs.items():
        if given[name] is not None and not given[other]:
            raise SprmError(f"--{name.replace('_', '-')} applies only with --{other}")
    if options.debounce and not {REPORT, SUBTITLES, CHAPTERS}.intersection(files.extras()):
        raise SprmError(
            "--debounce is for live feeds, reports, subtitles and chapters; rows are never smoothed"
        )
    output = None if options.output is None else Output.parse(options.output, options.format_name)
    if files.extras() and output is None:
        raise SprmError("reports, subtitles and the like go beside the results; add -o FOLDER/")
    settings = Settings(
        # A cluster's workers have another working folder.
        replace(files, font=files.font and files.font.absolute()),
        replace(labels, labels=labels.labels and labels.labels.absolute()),
        output.suffix if output else ".csv",
        options.backend,
        options.window,
        options.input_fps,
        options.overwrite,
        options.keep_blank,
        options.debounce,
        options.video_stream,
    )
    bundle = Bundle.open(options.model)
    _check_model(bundle, options, files)
    with closing(Batch(inputs, output, bundle, settings)) as batch:
        if skipped := batch.listing.skipped:
            kinds = ", ".join(f"{kind}: {count}" for kind, count in skipped.most_common(8))
            say(f"Skipped {skipped.total()} that are not videos ({printable(kinds)}).")
        if not batch.listing.cases:
            raise SprmError(f"there is no video or .npy file in {batch.listing.root}")
        return _run(batch, files)


def _check_model(bundle: Bundle, options: RunOptions, files: FileSettings) -> None:
    options.check_context(bundle)
    if options.context is not None and files.mode is Mode.offline and not bundle.causal:
        raise SprmError("--context is the window of --mode live; offline uses the whole file")
    bundle.card.recipe.check_keyframes(files.keyframes)
    if files.overlay:
        from sprmamba_runtime.report.banner import find_font

        find_font(bundle.card.labels, files.font)


def _preview(inputs: list[Path], path: Path, options: RunOptions) -> None:
    from sprmamba_runtime.video.preview import write_preview

    if len(inputs) > 1 or options.output is not None:
        raise SprmError("--preview takes one video, and gives no results for -o")
    bundle = Bundle.open(options.model)
    bundle.require_backbone()
    check_not_an_input([path], [*inputs, *bundle.files])
    write_preview(
        inputs[0],
        bundle.card.recipe,
        path,
        options.overwrite,
        options.input_fps,
        options.keep_blank,
        options.video_stream,
    )
    typer.echo(f"Wrote {path}, the first samples as the model sees them: {bundle.card.recipe}.")


def _run(batch: Batch, files: FileSettings) -> bool:
    stdout = sys.stdout
    is_archive = batch.listing.is_archive
    ended: dict[str, tuple[Job, Outcome]] = {}
    whole = True
    with redirect_stdout(sys.stderr), progress_bar("Running", "%") as bar:  # Ray prints notices
        to_do, finished = batch.plan()
        unprinted = [case.key for case in reversed(batch.listing.cases)]
        if is_archive:
            say(f"Found {len(unprinted)} case(s): {to_do} to run, {finished} already finished.")
        for number, (job, outcome) in enumerate(batch.run(bar), 1):
            if files.cluster and outcome.summary:  # else they have been logged here
                _say_all("warning", outcome.summary.warnings)
            if outcome.truth_read_as:
                say(f"Truth of {printable(job.key)}: {outcome.truth_read_as}")
            if is_archive:
                say(f"[{number}/{to_do}] {printable(job.key)}: {batch.entry(job.key).status}")
                continue
            ended[job.key] = job, outcome
            while unprinted and unprinted[-1] in ended:  # in the order given, whichever ends first
                whole &= _print_case(*ended.pop(unprinted.pop()), batch.provenance.notices, stdout)
    return _print_archive(batch) if is_archive else whole


def _print_case(job: Job, outcome: Outcome, notices: list[str], stdout: TextIO) -> bool:
    errors = outcome.errors
    if summary := outcome.summary:
        title = " + ".join(map(printable, job.parts))
        say(
            "\n".join([title, *notices, str(SegmentTable(summary.segments, summary.blanks))]),
            stdout,
        )
        errors = [summary.cut_short, *errors] if summary.cut_short else errors
    if extras := [
        str(path) for path in outcome.written.values() if path.suffix.lower() not in SUFFIXES
    ]:
        say(f"Wrote {printable(', '.join(extras))}.")
    _say_all("error", errors)
    return not errors


def _print_archive(batch: Batch) -> bool:
    written = batch.write_index()
    for extra, count in sorted(batch.kept_extras().items()):
        say(f"{count} report(s) keep the {extra} of an earlier run; --overwrite leaves that out.")
    entries = [batch.entry(case.key) for case in batch.listing.cases]
    problems = [entry for entry in entries if entry.status != "done"]
    for entry in problems:
        cut_short = entry.summary.cut_short if entry.summary else None
        causes = "; ".join(filter(None, [entry.error, cut_short]))
        _say_all("error", [causes if entry.case in causes else f"{entry.case}: {causes}"])
    counts = Counter(entry.status for entry in entries).most_common()
    total_s = sum(entry.summary.duration_s for entry in entries if entry.summary)
    lines = [
        *batch.provenance.notices,
        f"{', '.join(f'{count} {status}' for status, count in counts)}; {clock(total_s)} in all.",
        *(f"Index: {printable(path)}" for path in written),
    ]
    typer.echo("\n".join(lines))
    return not problems


def _say_all(kind: str, messages: Iterable[str]) -> None:
    for message in messages:
        say(f"{kind}: {printable(message)}")
