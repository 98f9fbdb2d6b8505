"""`sprm-run --doctor`: what this machine has, and which back ends it can run."""

from sprmamba_runtime import backends
from sprmamba_runtime.backends.machine import facts


def report() -> str:
    lines = [f"{title:15}{found or 'none'}" for title, found in facts().items()]
    lines.append("")
    for name, reason in backends.why_unavailable().items():
        lines.append(f"{name:15}no: {reason}" if reason else f"{name:15}yes")
    lines.append("\nTo prove them on a model, run `sprm-export verify DIR`.")
    return "\n".join(lines)
