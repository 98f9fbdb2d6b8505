"""`sprm-run FOLDER -o OUT`: what it prints."""

import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, redirect_stdout
from pathlib import Path

import typer

from sprmamba_runtime._util.files import printable
from sprmamba_runtime._util.progress import progress_bar
from sprmamba_runtime._util.times import clock
from sprmamba_runtime.batch.cases import Case, absolute, find_cases
from sprmamba_runtime.batch.indexing import Indexing
from sprmamba_runtime.batch.ledger import Ledger
from sprmamba_runtime.batch.truths import match_truth
from sprmamba_runtime.batch.work import Settings
from sprmamba_runtime.bundle import Bundle
from sprmamba_runtime.cli.console import say
from sprmamba_runtime.cli.options import RunOptions
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.labels.track import Track


def true_phases(settings: Settings, cases: Sequence[Case]) -> dict[str, Track]:
    if settings.files.truth is None:
        return {}
    truth = match_truth(settings.files.truth, cases)
    if without := [case.stem for case in cases if case.key not in truth]:
        some = printable(", ".join(without[:3]) + ", ..." * (len(without) > 3))
        say(f"warning: {settings.files.truth} has no labels for {len(without)} case(s): {some}")
    return truth


def run_archive(
    inputs: list[Path], output: Path, bundle: Bundle, options: RunOptions, settings: Settings
) -> bool:
    """Whether every case is done and was read whole."""
    files = settings.files
    if any(source.resolve() == output.resolve() for source in inputs):
        raise SprmError(f"-o {output} is an input; give the results a folder of their own")
    listing = find_cases(inputs, output, files.join, files.parts)
    if listing.skipped:
        kinds = ", ".join(f"{kind}: {count}" for kind, count in listing.skipped.most_common(8))
        say(f"Skipped {listing.skipped.total()} that are not videos ({printable(kinds)}).")
    if not listing.cases:
        raise SprmError(f"there is no video or .npy file in {listing.root}")
    truth = true_phases(settings, listing.cases)
    with (
        redirect_stdout(sys.stderr),  # where Ray's notices belong
        Ledger.open(absolute(output), options.overwrite) as ledger,
        closing(Indexing(listing, bundle, options.backend, settings, ledger)) as indexing,
    ):
        to_do, finished = indexing.plan(truth)
        say(f"Found {len(listing.cases)} case(s): {to_do} to run, {finished} already finished.")
        with progress_bar("Archive", " MB") as bar:
            for number, entry in enumerate(indexing.run(bar), 1):
                say(f"[{number}/{to_do}] {printable(entry.case)}: {entry.status}")
                for warning in entry.summary.warnings if entry.summary and files.cluster else []:
                    say(f"warning: {printable(warning)}")
        entries, written = indexing.write_index()
    problems = [entry for entry in entries if entry.status != "done"]
    for entry in problems:
        cut_short = entry.summary.cut_short if entry.summary else None
        causes = "; ".join(filter(None, [entry.error, cut_short]))
        named = causes if entry.case in causes else f"{entry.case}: {causes}"
        say(f"error: {printable(named)}")
    counts = Counter(entry.status for entry in entries).most_common()
    total_s = sum(entry.summary.duration_s for entry in entries if entry.summary)
    lines = [
        *settings.model(bundle).notices,
        f"{', '.join(f'{count} {status}' for status, count in counts)}; {clock(total_s)} in all.",
        *(f"Index: {printable(output / path.name)}" for path in written),
    ]
    typer.echo("\n".join(lines))
    return not problems
