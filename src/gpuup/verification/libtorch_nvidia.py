"""What CMake must be told of NVIDIA's toolkit to build against a libtorch."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuup.support.files import read_text
from gpuup.support.text import version_numbers
from gpuup.survey.machine.facts import Toolkit
from gpuup.survey.snapshot import Snapshot


def build_variables(
    prefix: Path, snapshot: Snapshot, toolkits: Sequence[Toolkit], variables: Mapping[str, str]
) -> dict[str, str]:
    """Return the places of the toolkit that the user names, or else of the best of `toolkits`."""
    cuda = variables.get("CUDA_PATH") or variables.get("CUDA_HOME") or _best_toolkit(toolkits, prefix)
    return {"CUDA_PATH": cuda, "CUDACXX": os.path.join(cuda, "bin", "nvcc")} if cuda else {}


def bundled_libraries(prefix: Path) -> list[str]:
    """A toolkit that holds only the compiler lacks NVRTC, which CMake links. The wheel comes with its own."""
    found = [*prefix.glob("lib/libnvrtc*.so.*"), *prefix.parent.glob("nvidia/*/lib/libnvrtc.so.*")]
    major = _cuda_major(prefix)
    matching = [path for path in found if "builtins" not in path.name and f".so.{major}" in path.name]
    return [f"-DCUDA_nvrtc_LIBRARY={path}" for path in matching[:1]]


def _best_toolkit(toolkits: Sequence[Toolkit], prefix: Path) -> str | None:
    """Return the first toolkit of libtorch's own major version, else the first."""
    usable = [found for found in toolkits if os.path.isfile(Path(found.path, "bin", "nvcc"))]
    major = _cuda_major(prefix)
    usable.sort(key=lambda found: version_numbers(found.version or "")[:1] != (major,))
    return usable[0].path if usable else None


def _cuda_major(prefix: Path) -> int | None:
    """The wheel says it in version.py, and the zip in build-version."""
    for path in filter(os.path.isfile, (prefix / "version.py", prefix / "build-version")):
        if found := re.search(r"\+cu(\d\d)|^cuda\b.*= '(\d\d)", read_text(path, "libtorch's version"), re.MULTILINE):
            return int(found[1] or found[2])
    return None
