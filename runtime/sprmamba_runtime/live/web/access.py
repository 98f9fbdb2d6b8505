"""Where the page may be served, and to whom."""

import hmac
import ipaddress
import re
from dataclasses import dataclass, field
from email.message import Message

from sprmamba_runtime.errors import SprmError

_HOST_AND_PORT = re.compile(r"(?:\[([\da-fA-F:.]+)\]|([\w.-]+))(?::(\d{1,5}))?")


@dataclass(frozen=True)
class Access:
    host: str
    port: int
    token: str | None = field(repr=False)

    @classmethod
    def parse(cls, listen: str, token: str | None) -> "Access":
        found = _HOST_AND_PORT.fullmatch(f"127.0.0.1:{listen}" if listen.isdigit() else listen)
        if not found or not found[3] or int(found[3]) > 65535:
            raise SprmError("--listen must be PORT or HOST:PORT, like 127.0.0.1:8765")
        host = found[1] or found[2]
        if token is not None and not re.fullmatch(r"[A-Za-z0-9._~-]{16,}", token):
            raise SprmError(
                "$SPRM_TOKEN must be 16 or more letters, digits, - or _; "
                "`openssl rand -hex 16` makes one"
            )
        if token is None and not _is_loopback(host):
            raise SprmError(
                f"others could watch the operation at {host}; set $SPRM_TOKEN to a secret of 16 "
                "or more characters, or listen on 127.0.0.1"
            )
        return cls(host, int(found[3]), token)

    def refusal(self, headers: Message, token: str, is_page: bool) -> tuple[int, str] | None:
        """The status and reason for a request that must not be answered."""
        host = headers.get("Host", "")
        if self.token:
            # A proxy may send an Authorization header of its own.
            scheme, _, bearer = headers.get("Authorization", "").partition(" ")
            given = [token, bearer.strip()] if scheme.lower() == "bearer" else [token]
            wanted = self.token.encode()
            if not any(hmac.compare_digest(one.encode(errors="replace"), wanted) for one in given):
                return 401, "This needs the token: add ?token=... or an Authorization header."
        else:
            # Another site can point its own name at loopback, but the browser sends that name.
            found = _HOST_AND_PORT.fullmatch(host)
            if not found or not _is_loopback(found[1] or found[2]):
                return 403, "Use the name localhost, or set a token."
        # A link may lead to the page, which holds no data and cannot be framed.
        from_elsewhere = headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
        origin = headers.get("Origin")
        if (from_elsewhere and not is_page) or origin not in (
            None,
            f"http://{host}",
            f"https://{host}",
        ):
            return 403, "Other web pages may not use this."
        return None


def _is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
