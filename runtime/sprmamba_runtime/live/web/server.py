"""`--serve`: the room's page, its data, the event stream and the health check."""

import base64
import hashlib
import json
import re
import socket
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from queue import Empty, SimpleQueue
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qs, unquote

from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.live.session import LiveSession
from sprmamba_runtime.live.updates import Event
from sprmamba_runtime.live.web.access import Access
from sprmamba_runtime.live.web.state import health, jpeg, state

_MOST_CLIENTS = 64
_MOST_UNREAD = 1000  # events; a listener that falls further behind is dropped
_KEEP_ALIVE_S = 5
_PAGE = files("sprmamba_runtime.live.web").joinpath("page.html").read_bytes()


def _allowed(tag: bytes) -> str:
    (text,) = re.findall(b"<%s>(.*?)</%s>" % (tag, tag), _PAGE, re.DOTALL)
    return f"'sha256-{base64.b64encode(hashlib.sha256(text).digest()).decode()}'"


_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        f"default-src 'none'; script-src {_allowed(b'script')}; style-src {_allowed(b'style')}; "
        "img-src 'self' data:; connect-src 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class PageServer(ThreadingTCPServer):
    """Takes its port at once, and answers from `serve` until `close`."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = _MOST_CLIENTS
    session: LiveSession

    def __init__(self, access: Access) -> None:
        self.access = access
        self.listeners: set[SimpleQueue[str | None]] = set()
        self._places = threading.Semaphore(_MOST_CLIENTS)
        self._thread = threading.Thread(target=self.serve_forever, args=[0.1], daemon=True)
        self.address_family = socket.AF_INET6 if ":" in access.host else socket.AF_INET
        try:
            super().__init__((access.host, access.port), _Handler)
        except OSError as error:
            raise SprmError(
                f"cannot listen on port {access.port} of {access.host} ({error.strerror}); "
                "choose another with --listen"
            ) from error

    @property
    def url(self) -> str:
        host = f"[{self.access.host}]" if ":" in self.access.host else self.access.host
        return f"http://{host}:{self.server_address[1]}/"

    def serve(self, session: LiveSession) -> None:
        self.session = session
        self._thread.start()

    def publish(self, event: Event) -> None:
        for listener in self.listeners.copy():
            if listener.qsize() < _MOST_UNREAD:
                listener.put(event.to_json())
            else:
                self.listeners.discard(listener)
                listener.put(None)

    def close(self) -> None:
        for listener in self.listeners.copy():
            listener.put(None)
        if self._thread.is_alive():
            self.shutdown()
        self.server_close()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._places.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            super().finish_request(request, client_address)
        finally:
            self._places.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], OSError):  # a client may leave at any time
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: PageServer
    timeout = 10

    def do_GET(self) -> None:
        session = self.server.session
        path = self._admit()
        if path is None:
            return
        if path == "/":
            self._send(200, _PAGE, "text/html; charset=utf-8")
        elif path == "/state":
            self._send_json(200, state(session))
        elif path == "/health":
            report = health(session)
            self._send_json(200 if report["ok"] else 503, report)
        elif path == "/events":
            self._stream_events()
        elif picture := jpeg(session, path.removeprefix("/picture/")):
            self._send(200, picture, "image/jpeg")
        else:
            self._send(404, b"There is nothing here.\n")

    def do_POST(self) -> None:
        if (path := self._admit()) is None:
            return
        if (name := path.removeprefix("/new-case/")) in self.server.session.views():
            self.server.session.new_case(name)
            self._send(202, b"A new case starts with the next frame.\n")
        else:
            self._send(404, b"Post to /new-case/NAME, with a feed's name.\n")

    def _admit(self) -> str | None:
        """The path, unless the request has been refused."""
        path, _, query = self.path.partition("?")
        token = parse_qs(query).get("token", [""])[0]
        if refusal := self.server.access.refusal(self.headers, token, is_page=path == "/"):
            self._send(refusal[0], f"{refusal[1]}\n".encode())
            return None
        return unquote(path)

    def _stream_events(self) -> None:
        listener: SimpleQueue[str | None] = SimpleQueue()
        self.server.listeners.add(listener)
        try:
            self._begin(200, "text/event-stream")
            self.end_headers()
            while True:
                message = ": still here"
                with suppress(Empty):
                    if (line := listener.get(timeout=_KEEP_ALIVE_S)) is None:
                        return
                    message = f"data: {line}"
                self.wfile.write(f"{message}\n\n".encode())
        finally:
            self.server.listeners.discard(listener)

    def _begin(self, status: int, kind: str) -> None:
        self.send_response_only(status)
        for name, value in {"Content-Type": kind, **_HEADERS}.items():
            self.send_header(name, value)

    def _send(self, status: int, body: bytes, kind: str = "text/plain; charset=utf-8") -> None:
        self._begin(status, kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _send_json(self, status: int, record: dict[str, Any]) -> None:
        self._send(status, json.dumps(record).encode() + b"\n", "application/json")

    def log_message(self, format: str, *args: Any) -> None:
        """Nothing is logged, since an address may hold the token."""
