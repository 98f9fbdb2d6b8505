"""What is owed to the results that earlier runs left: none is mixed, lost, doubled or outdated."""

import logging
import os
from bisect import bisect_left
from collections import defaultdict
from dataclasses import replace
from itertools import islice
from pathlib import Path

from sprmamba_runtime._util.files import fingerprint
from sprmamba_runtime._util.times import clock, lost_times
from sprmamba_runtime.batch.cases import Listing
from sprmamba_runtime.batch.ledger import Ledger, Record, stored_records
from sprmamba_runtime.batch.names import archive_names
from sprmamba_runtime.batch.settings import CHAPTERS, OVERLAY, REPORT, SUBTITLES
from sprmamba_runtime.errors import SprmError, explained
from sprmamba_runtime.results.output import SUFFIXES, Output
from sprmamba_runtime.results.provenance import Note, Provenance, replaceable_note
from sprmamba_runtime.results.rows import read_results
from sprmamba_runtime.results.segments import Summary

_log = logging.getLogger(__name__)


def difference(ours: dict[str, str], theirs: dict[str, str]) -> str | None:
    """An earlier release's record lacks the later settings, and suits any value of them."""
    return next((what for what, value in ours.items() if theirs.get(what, value) != value), None)


def check_unmixed(
    output: Output, results: list[Path], provenance: Provenance, ledger: Ledger
) -> None:
    """A folder holds one model's results. A named file may go anywhere but in an archive."""
    setups = []
    if not ledger.is_archive:
        setups += [record.setup for record in islice(stored_records(output.folder), 1)]
    if output.file is None:
        folders = {output.folder, *(path.parent for path in results)}
        others = {
            path for folder in folders for suffix in SUFFIXES for path in folder.glob(f"*{suffix}")
        }
        others -= set(results if ledger.overwrite else ())
        notes = (replaceable_note(path, overwrite=True) for path in others)
        setups += [note.provenance.setup for note in notes if note]
    for setup in setups:
        if what := difference(provenance.setup, setup):
            raise SprmError(f"{output.folder} holds results from {what}; choose another folder")


def check_nothing_is_lost(results: Path, new: Summary) -> None:
    """Even --overwrite does not let a cut or damaged video replace results that hold more."""
    if not new.cut_short:
        return
    try:
        times_s = read_results(results).times_s
    except SprmError:
        return
    for start_s, end_s in new.lost_s:
        if end_s is not None and bisect_left(times_s, start_s) < bisect_left(times_s, end_s):
            raise SprmError(
                f"the video is damaged {lost_times([(start_s, end_s)])}, where {results} has rows, "
                "so that was kept; remove it to replace it"
            )
    last_s = times_s[-1]
    if last_s >= new.duration_s:
        raise SprmError(
            f"the video is cut short, and {results} goes on to {clock(last_s)}, so that was kept; "
            "remove it to replace it"
        )


def settle_views(ledger: Ledger, record: Record, results: str, old: Note | None) -> None:
    """Deal with the reports and the like that lie beside new results, and were not made again."""
    known = old.files if old else {}
    for suffix in (REPORT, SUBTITLES, CHAPTERS, OVERLAY):
        path = ledger.path(record.name, suffix)
        if suffix in record.files or not path.is_file():
            continue
        is_ours = known.get(suffix) == fingerprint(path)
        if is_ours and known.get(results) == record.files[results]:
            record.files[suffix] = known[suffix]
        elif is_ours and ledger.overwrite:
            path.unlink()
            _log.info("Removed %s, which showed the results that were replaced.", path)
        else:
            _log.warning("%s was not made from these results, and is left as it is.", path)


def follow_videos(listing: Listing, ledger: Ledger) -> dict[str, list[str]]:
    """Find the records of videos that now go by another path. Returns each case's fingerprints.

    A folder inside the one that was run before keeps its place in the archive. The results of a
    video that was renamed or moved go with it.
    """
    found = []
    for number, case in enumerate(listing.cases):
        try:
            found.append(list(map(fingerprint, case.parts)))
        except OSError as error:
            found.append([])
            listing.cases[number] = replace(case, error=explained(error))
    known = {(key, *record.sources) for key, record in ledger.records.items()}

    def matches(root: Path) -> int:
        keys = (case.key for case in listing.seen_from(root))
        return sum((key, *own) in known for key, own in zip(keys, found, strict=True))

    root = max([listing.root, *listing.root.parents], key=matches)
    listing.cases = listing.seen_from(root)
    listing.root = root
    sources = {case.key: own for case, own in zip(listing.cases, found, strict=True)}
    _move_results(listing, ledger, sources)
    return sources


def _move_results(listing: Listing, ledger: Ledger, sources: dict[str, list[str]]) -> None:
    orphans = defaultdict(list)  # records whose video is not where it was, by its fingerprints
    for key, record in sorted(ledger.records.items()):
        left = sources[key] != record.sources if key in sources else not _is_there(listing, key)
        if (
            left
            and record.sources
            and all(ledger.is_whole(record, suffix) for suffix in record.files)
        ):
            orphans[tuple(record.sources)].append(record)
    moves = {}
    for key, own in sources.items():
        unchanged = key in ledger.records and ledger.records[key].sources == own
        if orphans[tuple(own)] and not unchanged:
            moves[key] = orphans[tuple(own)].pop(0)
    while blocked := moves.keys() & ledger.records.keys() - {
        record.key for record in moves.values()
    }:
        moves = {key: record for key, record in moves.items() if key not in blocked}
    leaving = {record.key for record in moves.values()}
    staying = {key: record.name for key, record in ledger.records.items() if key not in leaving}
    names = archive_names(listing.cases, staying)
    # All leave before any arrives, since two videos may have swapped their names.
    taken_out = {key: ledger.take_out(record) for key, record in moves.items()}
    for key, files in taken_out.items():
        try:
            ledger.commit(replace(moves[key], key=key, name=names[key], files={}), files)
        except SprmError:  # someone's file has the new name, which planning the case will report
            ledger.commit(moves[key], files)


def other_cases(listing: Listing, ledger: Ledger) -> set[str]:
    """The keys of earlier runs' cases, but for those that are this run's under a former name."""
    current = {case.key for case in listing.cases}
    videos = {tuple(record.sources) for key, record in ledger.records.items() if key in current}
    return {
        key
        for key, record in ledger.records.items()
        if key and (tuple(record.sources) not in videos or _is_there(listing, key))
    }


def _is_there(listing: Listing, key: str) -> bool:
    return os.path.lexists(listing.root / key)
