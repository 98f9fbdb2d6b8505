"""What the page and the health check show."""

from typing import Any

import cv2

from sprmamba_runtime._util.times import clock
from sprmamba_runtime.live.clock import now
from sprmamba_runtime.live.session import LiveSession
from sprmamba_runtime.live.tracker import NO_FRAMES, View
from sprmamba_runtime.report.colours import phase_colours
from sprmamba_runtime.report.pages import ribbon, words
from sprmamba_runtime.report.review import gaps
from sprmamba_runtime.results.segments import Span

FORMAT_VERSION = 1
_WIDEST = 1280  # pixels of the page's picture
_NOTE_S = 120  # into a case, for which the page says how the one before ended
_SPOKEN_SPANS = 20  # the latest of a timeline, for screen readers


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
        "words": [(label, words(label)) for label in colours],
        "caveat": session.recognizer.bundle.card.caveat,
        "format_version": FORMAT_VERSION,
    }


def _feed(session: LiveSession, name: str, view: View, colours: dict[str, str]) -> dict[str, Any]:
    reason = problem(session, view)
    row = view.row
    spans = view.earlier + view.current
    if reason and view.previous and not spans:  # it stays on view until there is another
        spans = view.previous.spans
    end_s = spans[-1][1] if spans else 0
    if reason and row and not view.closed:  # the gap grows on the timeline
        end_s += int(now() - view.shown_at)
    record = {
        "name": name,
        "status": view.closed or ("no_signal" if reason else "live" if row else "starting"),
        "signal": reason is None,
        "reason": reason,
        "note": _note(view, session.settings.case_gap_s),
        "case": view.case,
        **dict.fromkeys(["time_s", "phase", "in_phase_s", "in_phase", "latest", "latency_s"]),
        "timeline": ribbon(spans, colours, max(end_s, 1)),
        "timeline_text": _spoken(spans, end_s),
        "duration": clock(end_s),
    }
    if row and reason is None:
        in_phase_s = row.time_s - view.phase_start_s
        record |= {
            "time_s": row.time_s,
            "phase": view.current[0][2],
            "in_phase_s": in_phase_s,
            "in_phase": clock(in_phase_s),
            "latest": {
                "phase": row.prediction.phase,
                "confidence": row.prediction.confidence,
                "familiar": row.prediction.familiar,
            },
            "latency_s": round(row.latency_s, 4),
        }
    return record


def _note(view: View, case_gap_s: float) -> str | None:
    """How the case before ended."""
    ended = view.previous
    if ended is None or (view.row and view.row.time_s > _NOTE_S):
        return None
    causes = {"gap": f", after {case_gap_s:g} s without signal", "requested": ", on request"}
    when = f"{ended.utc.astimezone():%H:%M:%S}"
    length = f" It lasted {clock(ended.spans[-1][1])}." if ended.spans else ""
    return f"The last case ended at {when}{causes.get(ended.reason, '')}.{length}"


def _spoken(spans: tuple[Span, ...], end_s: float) -> str:
    """The timeline as text."""
    silences = [(start_s, stop_s, "no signal") for start_s, stop_s in gaps(spans, end_s)]
    latest = sorted([*spans, *silences])[-_SPOKEN_SPANS:]
    return "; ".join(f"{name} from {clock(start_s)}" for start_s, _, name in latest) or "empty"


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
