"""What a live input names. A URL may hold a password anywhere, so only its host is ever shown."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from sprmamba_runtime.errors import SprmError

MOST_FEEDS = 64
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+]*)://([^/?#]*)(.*)", re.DOTALL)
_LIKE_A_URL = re.compile(r"^\s*[A-Za-z]{2,}:/|:.*@|://")
_DEVICE = re.compile(r"/dev/(video\d+|v4l/.+)")
_NAME = re.compile(r"\w[\w.-]{0,47}")


@dataclass(frozen=True)
class Address:
    kind: Literal["url", "device", "stdin", "file"]
    target: str = field(repr=False)
    name: str  # safe to show, and to use in a file's name

    @property
    def scheme(self) -> str:
        return self.target.partition(":")[0] if self.kind == "url" else ""

    @property
    def file(self) -> Path | None:
        """What it reads, if that may be a file."""
        if self.kind == "url":
            return None
        return Path("/dev/stdin" if self.kind == "stdin" else self.target)

    @property
    def identity(self) -> str:
        """Equal only for the same source. It is as secret as the URL."""
        if self.kind == "stdin":  # nothing tells whose recording it carries
            return os.urandom(16).hex()
        if self.kind != "file":
            return self.target
        path = Path(self.target).resolve()
        return f"{path} {path.stat().st_size} {path.stat().st_mtime_ns}"


def is_live(text: str) -> bool:
    """A mistyped URL counts too, so that it is refused without being shown."""
    if text == "-" or "://" in text or _is_device(text):
        return True
    return bool(text.startswith("env:") or _LIKE_A_URL.search(text)) and not os.path.lexists(text)


def _is_device(text: str) -> bool:
    return bool(_DEVICE.fullmatch(text) or _DEVICE.fullmatch(os.path.realpath(text)))


def check_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise SprmError("a feed's name must be 1 to 48 letters, digits, dots, - or _")
    return name


def parse_inputs(inputs: Sequence[str], names: Sequence[str] | None) -> list[Address]:
    if not 1 <= len(inputs) <= MOST_FEEDS:
        raise SprmError(f"there are {len(inputs)} feeds; there must be from 1 to {MOST_FEEDS}")
    if names and len(names) != len(inputs):
        raise SprmError(f"give one --name for each of the {len(inputs)} feeds, not {len(names)}")
    if list(inputs).count("-") > 1:
        raise SprmError("standard input can be read only once")
    addresses = [_parse(text, number) for number, text in enumerate(inputs, 1)]
    if not names:
        names = [address.name for address in addresses]
        if len({name.casefold() for name in names}) < len(names):
            names = [f"{name}-{number}" for number, name in enumerate(names, 1)]
    if len({name.casefold() for name in names}) < len(names):
        raise SprmError("two feeds have the same --name")
    return [Address(a.kind, a.target, check_name(n)) for a, n in zip(addresses, names, strict=True)]


def _parse(text: str, number: int) -> Address:
    if variable := re.fullmatch(r"env:(\w+)", text):
        text = os.environ.get(variable[1], "")
        if not text:
            raise SprmError(f"input {number} is in ${variable[1]}, which is not set")
    if text == "-":
        if os.isatty(0):
            raise SprmError("standard input is a terminal; pipe a video into it")
        return Address("stdin", "pipe:0", "stdin")
    if _is_device(text):
        return Address("device", text, _as_name(Path(text).name))
    if url := _URL.fullmatch(text):
        scheme = url[1].lower()
        if scheme in ("file", "pipe", "fd"):
            raise SprmError(f"input {number}: name a file by its path, and standard input as -")
        # With an @ further on, what looks like the host may be part of the login.
        host = "" if "@" in url[3] else url[2].rpartition("@")[2]
        plain = re.fullmatch(r"([\w.-]+|\[[\w:]+\])(:\d+)?", host)
        name = _as_name(plain[1]) if plain else "feed"
        return Address("url", scheme + text[len(scheme) :], name)
    if is_live(text):
        raise SprmError(f"input {number} is neither a file nor a URL like rtsp://HOST/PATH")
    if not Path(text).is_file():
        raise SprmError(f"cannot replay {text}: it is not a file")
    return Address("file", text, _as_name(Path(text).stem))


def _as_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text).strip(".-")[:44] or "feed"
