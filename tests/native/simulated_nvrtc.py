"""What simulated_nvrtc.cpp runs, with NVRTC's options as its arguments."""

import sys
from pathlib import Path

from sprmamba_plugins.cache import CacheEntry
from tests.simulated_gpu.compiler import host_module

source = Path("nvrtc/source").read_bytes()
headers = {path.name: path.read_bytes() for path in sorted(Path("nvrtc/headers").iterdir())}
options = sys.argv[1:]
entry = CacheEntry("module", source, headers, options)
module = entry.get(lambda: host_module(source, headers, options, sanitize=True))
Path("nvrtc/module").write_bytes(module)
