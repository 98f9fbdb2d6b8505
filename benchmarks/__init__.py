"""Side-by-side measurements. Run each as `python -m benchmarks.NAME`; see docs/performance.md."""

import sprmamba_runtime  # noqa: F401  (turns off telemetry before any peer loads ONNX Runtime)
