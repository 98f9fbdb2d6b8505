"""`--serve`: the room's page, its data, the event stream and the health check."""

import base64
import hashlib
import json
import math
import socket
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from queue import Empty, SimpleQueue
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qs, unquote

from sprmamba_runtime.errors import SprmError
from sprmamba_runtime.live.clock import now
from sprmamba_runtime.live.session import LiveSession
from sprmamba_runtime.live.updates import Event
from sprmamba_runtime.live.web.access import Access
from sprmamba_runtime.live.web.state import health, jpeg, state

_MOST_CLIENTS = 64
_MOST_UNREAD = 1000  # events; a listener that falls further behind is dropped
_KEEP_ALIVE_S = 5
_WATCHED_S = 2  # a page that has asked for the state within this time is still open
_FAREWELL_S = 1.2  # for which it can still learn how the run ended


def _read(name: str) -> bytes:
    return files("sprmamba_runtime.live.web").joinpath(name).read_bytes()


def _allowed(text: bytes) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text).digest()).decode()}'"


_STYLE = _read("page.css")
_SCRIPT = _read("page.js")
_PAGE = _read("page.html").replace(b"<style>", b"<style>" + _STYLE)
_PAGE = _PAGE.replace(b"<script>", b"<script>" + _SCRIPT)
_HTML = "text/html; charset=utf-8"
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        f"default-src 'none'; script-src {_allowed(_SCRIPT)}; style-src {_allowed(_STYLE)}; "
        "img-src blob: data:; connect-src 'self'; frame-ancestors 'none'; base-uri 'none'"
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
        self.watched_at = -math.inf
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
            if now() - self.watched_at < _WATCHED_S:
                time.sleep(_FAREWELL_S)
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
            self._send(200, _PAGE, _HTML)
        elif path == "/state":
            self.server.watched_at = now()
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

    def do_HEAD(self) -> None:
        self.do_GET()

    def do_POST(self) -> None:
        if (path := self._admit()) is None:
            return
        name = path.removeprefix("/new-case/")
        view = self.server.session.views().get(name)
        case = self._parameter("case")
        if view is None:
            self._send(404, b"Post to /new-case/NAME, with a feed's name.\n")
        elif view.closed:
            self._send(409, b"This feed is over, so no case can start.\n")
        elif case not in (None, view.case):
            self._send(200, b"That case is not running, so nothing was changed.\n")
        else:
            self.server.session.new_case(name, case)
            self._send(202, b"A new case starts with the next frame.\n")

    def _parameter(self, name: str) -> str | None:
        values = parse_qs(self.path.partition("?")[2], keep_blank_values=True).get(name)
        return values[0] if values else None

    def _admit(self) -> str | None:
        """The path, unless the request has been refused."""
        path = self.path.partition("?")[0]
        token = self._parameter("token") or ""
        refusal = self.server.access.refusal(self.headers, token, is_page=path == "/")
        if refusal is None:
            return unquote(path)
        status, reason = refusal
        if status == 401 and path == "/":
            self._send(status, _read("token.html"), _HTML)
        else:
            self._send(status, f"{reason}\n".encode())
        return None

    def _stream_events(self) -> None:
        listener: SimpleQueue[str | None] = SimpleQueue()
        self.server.listeners.add(listener)
        try:
            self._begin(200, "text/event-stream")
            self.end_headers()
            while self.command != "HEAD":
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
        if self.command != "HEAD":
            self.wfile.write(body)

    def _send_json(self, status: int, record: dict[str, Any]) -> None:
        self._send(status, json.dumps(record).encode() + b"\n", "application/json")

    def log_message(self, format: str, *args: Any) -> None:
        """Nothing is logged, since an address may hold the token."""
