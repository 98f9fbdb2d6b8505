"""`sprm-run --doctor`: what this machine has, and which back ends it can run."""

from sprmamba_runtime import backends
from sprmamba_runtime.backends.machine import facts
from sprmamba_runtime.errors import BackendUnavailableError


def report() -> str:
    lines = [f"{title:15}{found or 'none'}" for title, found in facts().items()]
    lines.append("")
    for name in backends.BACKENDS:
        try:
            backends.check_available(name)
        except BackendUnavailableError as error:
            lines.append(f"{name:15}no: {error.__cause__}")
        else:
            lines.append(f"{name:15}yes")
    lines.append("\nTo prove them on a model, run `sprm-export verify DIR`.")
    return "\n".join(lines)
