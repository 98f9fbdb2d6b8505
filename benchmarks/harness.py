"""Timing, and result files that say where they were measured."""

import json
import platform
import statistics
import subprocess
import sys
import time
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from sprmamba_runtime._util.cores import processor_name, usable_cores

RESULTS = Path(__file__).with_name("results")
PACKAGES = ["sprmamba", "torch", "onnxruntime", "av", "numpy", "opencv-python-headless"]
PACKAGES += ["openvino", "nncf", "torchcodec", "decord"]


def median_ms(call, items):
    times = []
    for item in items:
        start = time.perf_counter()
        call(item)
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def seconds(call):
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def run_command(name, *arguments, status=0):
    """Wall seconds and peak resident MB of an installed command, which must exit with `status`."""
    # Linux passes a parent's peak on to its child, so a small process stands in between.
    measure = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "done = subprocess.run(sys.argv[1:], capture_output=True);"
        f"assert done.returncode == {status}, done.stderr;"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", measure, Path(sys.executable).with_name(name), *arguments]
    wall_s, peak_kib = subprocess.check_output(command).split()
    return {"seconds": float(wall_s), "peak_mb": int(peak_kib) * 1024 / 1e6}


def instruction_sets():
    """Those of the processor's that decide a backbone's speed."""
    flags = Path("/proc/cpuinfo").read_text().split()
    known = "avx2 avx_vnni avx512f avx512_vnni avx512_bf16 amx_int8 amx_bf16 asimddp i8mm"
    return [name for name in known.split() if name in flags]


def save(name, results):
    machine = {
        "cpu": processor_name(),
        "instruction_sets": instruction_sets(),
        "cores": usable_cores(),
        "python": platform.python_version(),
    }
    for package in PACKAGES:
        try:
            machine[package] = version(package)
        except PackageNotFoundError:
            continue
    rounded = json.loads(json.dumps(results), parse_float=lambda text: float(f"{float(text):.3g}"))
    text = json.dumps({"machine": machine, **rounded}, indent=2)
    (RESULTS / f"{name}.json").write_text(text + "\n")
    print(text)
