"""An adapter for each form of label file, onto `LabelTable`."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sprmamba_runtime._util.text import read_text
from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.labels.forms import cvat, data_sets, elan, label_studio, via
from sprmamba_runtime.labels.forms.containers import archive_member, parse_xml, read_bytes
from sprmamba_runtime.labels.forms.text_files import read_text_file
from sprmamba_runtime.labels.forms.workbook import read_workbook
from sprmamba_runtime.labels.settings import LabelSettings
from sprmamba_runtime.labels.table import LabelTable, tracks_of
from sprmamba_runtime.labels.track import Track

FORMS = (
    "tables as text or .xlsx; exports of BORIS (tables), CVAT (XML), ELAN (.eaf or text), Label "
    "Studio (JSON) and VIA (CSV or JSON); the JSON of CholecT50 and MultiBypass140; and the "
    "results of sprm-run and MS-TCN"
)
SUFFIXES = (".txt", ".csv", ".tsv", ".jsonl", ".json", ".xml", ".eaf", ".xlsx", ".xlsm")
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


def read_file(path: Path, options: LabelSettings) -> dict[str, Track]:
    """By the name that the file gives to each case, or under "" if it gives none."""
    if not path.is_file():
        raise SprmError(f"{path} is not a regular file")
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        return read_workbook(path, options)
    if suffix in (".xls", ".ods", ".numbers"):
        raise _unknown(path)
    with path.open("rb") as file:
        opening = file.read(4096).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    if suffix == ".zip":
        return _read_xml(path, archive_member(path, cvat.FILE_NAME), options)
    if suffix in (".xml", ".eaf") or re.match(rb"(?s)<(\?xml|.*(</|/>))", opening):
        return _read_xml(path, read_bytes(path), options)
    if suffix == ".jsonl" and opening and b'"time_s"' not in opening:
        raise _unknown(path)
    if suffix == ".json" or (suffix != ".jsonl" and re.match(rb'\[?\s*\{\s*"', opening)):
        return _read_json(path, options)
    return read_text_file(path, options)


def _unknown(path: Path) -> SprmError:
    return SprmError(f"{path} is not a form that we read. Those are: {FORMS}")


@contextmanager
def _whole(path: Path, form: str) -> Iterator[None]:
    """Adapters take a file's structure on trust, and whatever that raises ends here."""
    try:
        yield
    except _MALFORMED as error:
        cause = (
            f"it lacks {error}" if isinstance(error, KeyError) else "a value is of the wrong kind"
        )
        if isinstance(error, json.JSONDecodeError):
            cause = f"its syntax fails on line {error.lineno}"
        raise SprmError(
            f"{path} is damaged, or is not {form}: {cause}. We read: {FORMS}"
        ) from error


def _read_xml(path: Path, data: bytes | None, options: LabelSettings) -> dict[str, Track]:
    root = None if data is None else parse_xml(data, path)
    if root is not None and root.tag == "ANNOTATION_DOCUMENT":
        with _whole(path, "an ELAN file"):
            return tracks_of(elan.from_eaf(root, str(path)), options)
    if root is not None and root.tag == "annotations" and root.find("version") is not None:
        with _whole(path, "an export of CVAT"):
            return cvat.read_export(root, str(path), options)
    raise _unknown(path)


def _read_json(path: Path, options: LabelSettings) -> dict[str, Track]:
    adapters: list[Callable[[object, str], LabelTable | None]] = [
        data_sets.from_cholect50,
        data_sets.from_multibypass,
        via.from_project,
        label_studio.from_export,
    ]
    with _whole(path, "JSON of a form that we read"):
        content = json.loads(read_text(path))
        for adapter in adapters:
            if table := adapter(content, str(path)):
                return tracks_of(table, options)
    raise _unknown(path)
