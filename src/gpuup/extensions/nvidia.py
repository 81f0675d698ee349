"""Compiling with nvcc."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from gpuup.catalog.targets import target_info, target_version, toolkit_serves
from gpuup.extensions.fetching import from_conda, from_wheels
from gpuup.extensions.goal import ExtensionToolkit, Site, search_path
from gpuup.extensions.toolkits import Platform
from gpuup.steps.step import Context
from gpuup.support.files import text_of
from gpuup.support.text import version_numbers
from gpuup.survey.environment.startup import find_files

# The wheels of earlier releases have ptxas, but no nvcc.
_FIRST_IN_WHEELS = (13,)
_FIRST_IN_CONDA = (12,)


class CudaPlatform(Platform):
    vendor = "nvidia"
    rewrites_targets = True

    def suits(self, toolkit: ExtensionToolkit) -> bool:
        # A framework's wheels bring the libraries and their headers. Other packages need the toolkit's.
        headers = ["cuda_runtime.h"] if self.goal.host else ["cuda_runtime.h", "cublas_v2.h", "nvml.h"]
        is_whole = all(any((folder / name).exists() for folder in _parts(toolkit, "include")) for name in headers)
        return is_whole and all(toolkit_serves(toolkit.version, target) for target in self.goal.targets)

    def origin(self) -> str | None:
        if self._comes_in_wheels():
            return "NVIDIA's wheels"
        return "conda-forge" if version_numbers(self.release) >= _FIRST_IN_CONDA else None

    def fetch(self, site: Site, context: Context) -> ExtensionToolkit:
        what, release = f"nvcc {self.release}", self.release
        if self._comes_in_wheels():
            folder = from_wheels(what, [f"cuda-toolkit[nvcc,cccl,cudart]=={self.release}.*"], site, context)
            root = folder / "nvidia" / f"cu{self.release.partition('.')[0]}"
            # A wheel can hold no links, and the linker looks for these names.
            for library in root.glob("lib/lib*.so.*"):
                with suppress(FileExistsError):
                    library.with_name(f"{library.name.partition('.')[0]}.so").symlink_to(library.name)
        else:
            parts = ["cuda-nvcc-impl", "cuda-cudart-dev", "cuda-cccl", "cuda-driver-dev"]
            parts += [] if self.goal.host else ["libcublas-dev", "cuda-nvml-dev"]
            # conda-forge lags behind NVIDIA. An earlier release of the same major one does as well.
            firsts = (target_info(target).first_toolkit or "0" for target in self.goal.targets)
            oldest = max([release.partition(".")[0], *firsts], key=version_numbers)
            root = from_conda(what, [f"cuda-version>={oldest},<={release}", *parts], site, context)
            release = next(root.glob("conda-meta/cuda-version-*.json")).name.split("-")[2]
        return ExtensionToolkit(root=str(root), compiler=f"{root}/bin/nvcc", version=release)

    def variables(
        self, toolkit: ExtensionToolkit, site: Site, inherited: Mapping[str, str], scratch: Path
    ) -> dict[str, str]:
        # Many toolkits are installed without the libraries, whose headers a framework's headers include.
        in_wheels = find_files(site.environment, "nvidia/*/include") if self.goal.host else []
        headers = [folder for folder in _parts(toolkit, "include") if folder != Path("/usr/include")]
        libraries = [folder for folder in _parts(toolkit, "lib*") if not folder.is_relative_to("/usr/lib")]
        variables = {
            "CUDA_HOME": toolkit.root,
            "CUDA_PATH": toolkit.root,
            "CUDACXX": toolkit.compiler,
            "CUDAARCHS": ";".join("".join(map(str, target_version(target))) for target in self.goal.targets),
            "CPATH": search_path([*headers, *in_wheels], inherited.get("CPATH")),
            "LIBRARY_PATH": search_path(
                [*libraries, *(path / "stubs" for path in libraries)], inherited.get("LIBRARY_PATH")
            ),
        }
        if not self.goal.host:  # No framework loads the toolkit's libraries for such a package.
            paths = (f"-Wl,-rpath,{folder}" for folder in libraries if any(folder.glob("libcudart.so*")))
            variables["LDFLAGS"] = " ".join([*paths, inherited.get("LDFLAGS", "")]).strip()
        return variables

    def target_list(self) -> str:
        return ";".join(".".join(map(str, target_version(target))) for target in self.goal.targets)

    def newest_gcc(self, toolkit: ExtensionToolkit) -> int | None:
        headers = "".join(text_of(f"{folder}/crt/host_config.h") for folder in _parts(toolkit, "include"))
        limit = re.search(r"gcc versions later than (\d+)", headers)
        return int(limit[1]) if limit else None

    def _comes_in_wheels(self) -> bool:
        return self.goal.host is not None and version_numbers(self.release) >= _FIRST_IN_WHEELS


def _parts(toolkit: ExtensionToolkit, pattern: str) -> list[Path]:
    """Return the toolkit's folders of this name. conda-forge's has its own only under targets/."""
    root = Path(toolkit.root)
    return sorted(root.glob(f"targets/*/{pattern}")) or sorted(root.glob(pattern))
