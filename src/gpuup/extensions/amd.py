"""Compiling with hipcc."""

import os
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from gpuup.extensions import hip_layout
from gpuup.extensions.fetching import from_conda, from_wheels
from gpuup.extensions.goal import ExtensionToolkit, Site, search_path
from gpuup.extensions.toolkits import Platform
from gpuup.process.run import run
from gpuup.steps.basic import CommandError
from gpuup.steps.step import Context
from gpuup.support.text import version_numbers

_FIRST_IN_WHEELS = (7, 9)
# A framework's headers include those of these libraries.
_CONDA_PARTS = ("hipcc", "hip-devel", "rocm-device-libs", "hipblas", "hipblaslt", "hipsparse", "hipsolver", "rocthrust")


class RocmPlatform(Platform):
    vendor = "amd"

    def suits(self, toolkit: ExtensionToolkit) -> bool:
        return os.path.exists(f"{toolkit.root}/include/hip/hip_runtime.h")

    def origin(self) -> str | None:
        if version_numbers(self.release) >= _FIRST_IN_WHEELS:
            return "AMD's wheels" if self.goal.host_index else None
        return "conda-forge" if self.release else None

    def fetch(self, site: Site, context: Context) -> ExtensionToolkit:
        what = f"hipcc {self.release}"
        if version_numbers(self.release) >= _FIRST_IN_WHEELS:
            root = self._from_wheels(what, site, context)
        else:
            root = str(from_conda(what, [f"hip-runtime-amd={self.release}", *_CONDA_PARTS], site, context))
        return ExtensionToolkit(root=root, compiler=f"{root}/bin/hipcc", version=self.release)

    def variables(
        self, toolkit: ExtensionToolkit, site: Site, inherited: Mapping[str, str], scratch: Path
    ) -> dict[str, str]:
        root = toolkit.root
        clang = hip_layout.clang_behind(root, hip_layout.hipcc_banner(root))
        variables = {
            **hip_layout.hip_variables(root, self.goal.targets),
            **hip_layout.layout_variables(root, clang),
            "ROCM_HOME": root,
            "HIPCXX": "clang++".join(clang.rsplit("clang", 1)),
            "CMAKE_PREFIX_PATH": search_path([root], inherited.get("CMAKE_PREFIX_PATH")),
            "CMAKE_ARGS": f"-DCMAKE_HIP_ARCHITECTURES={self.target_list()}",
        }
        if not hip_layout.has_language_package(root):
            for name, text in hip_layout.cmake_shims(root).items():
                (scratch / name).parent.mkdir(parents=True, exist_ok=True)
                (scratch / name).write_text(text)
            variables["CMAKE_ARGS"] += f" -DCMAKE_HIP_COMPILER_ROCM_ROOT={scratch}"
        return variables

    def _from_wheels(self, what: str, site: Site, context: Context) -> str:
        runtime = site.environment.distribution("rocm")
        requirement = f"rocm[devel,libraries]=={runtime.version if runtime else f'{self.release}.*'}"
        # The default index has placeholders under these names.
        own_index = replace(site, sources=replace(site.sources, index_url=self.goal.host_index))
        folder = from_wheels(what, [requirement], own_index, context)
        command = [site.environment.python, "-m", "rocm_sdk", "path", "--root"]
        outcome = run(command, timeout=None, variables={**os.environ, "PYTHONPATH": str(folder)})
        if not outcome.ok:
            raise CommandError("could not unpack ROCm's development files: rocm_sdk", outcome)
        return outcome.stdout.splitlines()[-1]
