"""What the page and the health check show."""

from typing import Any

import cv2

from sprmamba_runtime._util.times import clock
from sprmamba_runtime.live.clock import now
from sprmamba_runtime.live.session import LiveSession
from sprmamba_runtime.live.tracker import NO_FRAMES, View
from sprmamba_runtime.report.colours import phase_colours
from sprmamba_runtime.report.pages import ribbon

FORMAT_VERSION = 1
_WIDEST = 1280  # pixels of the page's picture


def problem(session: LiveSession, view: View) -> str | None:
    """Worked out when asked, so that nothing stale is shown even if the model's thread is stuck."""
    is_old = now() - view.shown_at > session.settings.timeout_s
    return view.problem or (NO_FRAMES if is_old else None)


def health(session: LiveSession) -> dict[str, Any]:
    feeds = {name: problem(session, view) or "ok" for name, view in session.views().items()}
    return {"ok": set(feeds.values()) == {"ok"}, "feeds": feeds, "format_version": FORMAT_VERSION}


def state(session: LiveSession) -> dict[str, Any]:
    colours = phase_colours(session.recognizer.labels)
    return {
        "feeds": [_feed(session, name, view, colours) for name, view in session.views().items()],
        "colours": list(colours.items()),
        "caveat": session.recognizer.bundle.card.caveat,
        "format_version": FORMAT_VERSION,
    }


def _feed(session: LiveSession, name: str, view: View, colours: dict[str, str]) -> dict[str, Any]:
    reason = problem(session, view)
    row = view.row
    end_s = view.current[0][1] if view.current else 0
    if reason and row:  # the gap grows on the timeline
        end_s += int(now() - view.shown_at)
    record = {
        "name": name,
        "signal": reason is None,
        "reason": reason,
        "case": row and row.case,
        **dict.fromkeys(["time_s", "phase", "in_phase_s", "in_phase", "latest", "latency_s"]),
        "timeline": ribbon(view.earlier + view.current, colours, max(end_s, 1)),
        "duration": clock(end_s),
    }
    if row and reason is None:
        in_phase_s = row.time_s - view.phase_start_s
        record |= {
            "time_s": row.time_s,
            "phase": view.current[0][2],
            "in_phase_s": in_phase_s,
            "in_phase": clock(in_phase_s),
            "latest": {"phase": row.prediction.phase, "confidence": row.prediction.confidence},
            "latency_s": round(row.latency_s, 4),
        }
    return record


def jpeg(session: LiveSession, name: str) -> bytes | None:
    """The feed's latest sample, while it has a signal."""
    view = session.views().get(name)
    if view is None or view.rgb is None or problem(session, view):
        return None
    picture: Any = view.rgb
    if (width := picture.shape[1]) > _WIDEST:
        size = _WIDEST, max(1, len(picture) * _WIDEST // width)
        picture = cv2.resize(picture, size, interpolation=cv2.INTER_AREA)
    _, data = cv2.imencode(".jpg", cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))
    return data.tobytes()
