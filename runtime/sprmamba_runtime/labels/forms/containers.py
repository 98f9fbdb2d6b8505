"""XML and zip files, within limits that no label file comes near."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree
from xml.parsers import expat

from sprmamba_runtime._util.text import LARGEST_MB
from sprmamba_runtime.errors import SprmError

DEEPEST = 32


def _check_size(size: int, path: Path) -> None:
    if size > LARGEST_MB << 20:
        raise SprmError(f"{path} holds over {LARGEST_MB} MB, the limit for such a file")


def read_bytes(path: Path) -> bytes:
    _check_size(path.stat().st_size, path)
    return path.read_bytes()


@contextmanager
def opened_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise SprmError(
            f"{path} is damaged, has a password, or is not what its name says"
        ) from error


def archive_member(path: Path, name: str) -> bytes | None:
    with opened_archive(path) as archive:
        if name not in archive.namelist():
            return None
        _check_size(archive.getinfo(name).file_size, path)
        return archive.read(name)


def check_archive_of_xml(path: Path) -> None:
    with opened_archive(path) as archive:
        _check_size(sum(member.file_size for member in archive.infolist()), path)
        for member in archive.infolist():
            if member.filename.endswith((".xml", ".rels")):
                _check_xml(archive.read(member), path)


def parse_xml(data: bytes, path: Path) -> ElementTree.Element:
    _check_xml(data, path)
    return ElementTree.fromstring(data)


def _check_xml(data: bytes, path: Path) -> None:
    """A pass that builds nothing, so that it stops a hostile file at once."""
    depth = 0

    def enter(*_: object) -> None:
        nonlocal depth
        depth += 1
        if depth > DEEPEST:
            raise SprmError(f"{path} is nested more than {DEEPEST} deep, the limit for XML")

    def leave(*_: object) -> None:
        nonlocal depth
        depth -= 1

    def declare(*_: object) -> None:
        raise SprmError(
            f"{path} declares XML entities or defaults, which can expand past any limit"
        )

    parser = expat.ParserCreate(namespace_separator="}")
    parser.StartElementHandler = enter
    parser.EndElementHandler = leave
    parser.EntityDeclHandler = declare
    parser.AttlistDeclHandler = declare
    parser.SkippedEntityHandler = declare
    try:
        parser.Parse(data, True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise SprmError(f"{path} is not whole XML ({error}); export it again") from error
