"""Puts the CPU build of the fused kernel into the wheel, or beside its source when editable."""

import runpy
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class KernelHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        package = Path(self.root, "plugins", "sprmamba_plugins")
        host_build = runpy.run_path(str(package / "host_build.py"))
        for earlier in package.glob("libfused_step_*.so"):
            earlier.unlink()
        try:
            library = host_build["build_library"](package)
        except host_build["KernelUnavailableError"] as error:
            self.app.display_warning(f"Building without the `cpu` back end: {error}")
            return
        if version != "editable":
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data["force_include"][str(library)] = f"{package.name}/{library.name}"
            build_data.update(pure_python=False, tag=f"py3-none-{platform}")
