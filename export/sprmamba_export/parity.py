"""Running checks on each back end, and reporting them."""

import logging
from collections.abc import Callable, Iterator

from sprmamba_runtime.backends import BACKENDS
from sprmamba_runtime.bundle import Bundle
from sprmamba_runtime.errors import BackendUnavailableError, SprmError
from sprmamba_runtime.recognizer import Recognizer
from sprmamba_runtime.self_test import TOLERANCE, Check

_log = logging.getLogger(__name__)

Report = dict[str, list[Check]]  # by back end


class ParityError(SprmError):
    """A back end does not give PyTorch's answers."""


def check_backends(
    bundle: Bundle, backend: str | None, checks: Callable[[Recognizer], list[Check]]
) -> Report:
    """Run `checks` on the back end named, or on every usable one. Raises if any fails."""
    report = {r.backend: checks(r) for r in _recognizers(bundle, backend)}
    if not report:
        raise SprmError("no back end is usable; install the package with its `cpu` extra")
    if not all(check.passed for results in report.values() for check in results):
        raise ParityError(f"the results differ from PyTorch's:\n{format_report(report)}")
    return report


def _recognizers(bundle: Bundle, backend: str | None) -> Iterator[Recognizer]:
    for name in [backend] if backend else BACKENDS:
        try:
            yield Recognizer(bundle, name)
        except BackendUnavailableError as error:
            if backend:
                raise
            _log.warning("Not checked: %s.", error)


def format_report(report: Report) -> str:
    lines = [f"Largest difference from PyTorch (limit {TOLERANCE:.0e}):"]
    for backend, checks in report.items():
        for check in checks:
            verdict = "ok" if check.passed else "FAILED"
            lines.append(f"  {backend:5} {check.name:36} {check.error:.1e}  {verdict}")
    return "\n".join(lines)
