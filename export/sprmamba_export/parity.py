"""Running checks on each back end, and reporting them."""

import logging
from collections.abc import Callable

from sprmamba_plugins.driver import has_gpu
from sprmamba_runtime import backends
from sprmamba_runtime.backends.pipeline import Pipeline
from sprmamba_runtime.backends.self_test import Check
from sprmamba_runtime.bundle import Bundle
from sprmamba_runtime.errors import BackendUnavailableError, SprmError

_log = logging.getLogger(__name__)

Suite = Callable[[Bundle, Pipeline], list[Check]]
Report = dict[str, list[Check]]  # by back end


class ParityError(SprmError):
    """A back end does not give PyTorch's answers."""


def backend_names(backend: str | None) -> list[str]:
    """What checking `backend` covers: both temporal engines for tensorrt, and all for None."""
    if backend in (None, "auto"):
        return list(backends.BACKENDS) if has_gpu() else ["cpu", "onnx"]
    assert backend is not None
    backends.check_available(backend)
    return [name for name in backends.BACKENDS if backend in (name, name.partition("-")[0])]


def check_backends(bundle: Bundle, backend: str | None, *suites: Suite) -> Report:
    """Run the suites on the back end named, or on every usable one. Raises if any check fails."""
    report = {}
    for name in backend_names(backend):
        if name == "tensorrt-scan" and backend != name and not bundle.causal:
            continue  # such a model has one temporal engine
        for variant in bundle.variants(name):
            try:
                pipeline = backends.load_untested(variant, name, bundle.has_backbone)
            except BackendUnavailableError as error:
                if backend not in (None, "auto") and variant.precision != "bf16":
                    raise
                _log.warning("Not checked: %s.", error)
                continue
            title = f"{name} at {variant.precision}" if bundle.choices else name
            report[title] = [check for suite in suites for check in suite(variant, pipeline)]
    if not report:
        raise SprmError("no back end is usable; `sprm-run --doctor` gives the remedies")
    if not all(check.passed for checks in report.values() for check in checks):
        raise ParityError(f"the results differ from PyTorch's.\n{format_report(report)}")
    return report


def format_report(report: Report) -> str:
    rows = [(name, check) for name, checks in report.items() for check in checks]
    names = max(map(len, report))
    texts = max(len(str(check)) for _, check in rows)
    lines = [f"  {n:{names}}  {c!s:{texts}}  {'ok' if c.passed else 'FAILED'}" for n, c in rows]
    return "\n".join(["Compared with PyTorch:", *lines])
