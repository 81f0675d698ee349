"""Builds the C++ check against a libtorch, as a user's CMake project would."""

import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from gpuup.catalog.vendors import ByVendor, vendor_record
from gpuup.process.probe import PROBES_FOLDER
from gpuup.process.run import run
from gpuup.support.dialog import Dialog
from gpuup.support.errors import GpuupError, InputError
from gpuup.support.files import read_text
from gpuup.support.text import version_numbers
from gpuup.survey.environment.activation import with_settings
from gpuup.survey.environment.facts import Environment
from gpuup.survey.snapshot import Snapshot
from gpuup.verification import libtorch_amd, libtorch_nvidia
from gpuup.verification.judge import last_output

NAME = "libtorch"
_CONFIG = Path("share/cmake/Torch/TorchConfig.cmake")
_BUILD_SECONDS = 900
# A PATH among these variables is a folder to add to the user's.
_TOOLKIT_VARIABLES = ByVendor[Callable[..., dict[str, str]] | None](
    {"nvidia": libtorch_nvidia.build_variables, "amd": libtorch_amd.build_variables, "intel": None}
)
_NO_TOOLKIT = re.compile(r"cannot\s+find\s+the\s+CUDA|No CMAKE_CUDA_COMPILER|Failed to find nvcc")


class ProgramBuildError(GpuupError):
    """The check did not build, which fails verification."""


def _find_libtorch(environment: Environment | None, prefix: Path | None) -> Path:
    if prefix is not None:
        # The zip unpacks to libtorch/, and people also pass the folder that they give to CMake.
        for folder in (prefix, prefix / "libtorch", prefix / "torch", *list(prefix.absolute().parents)[:3]):
            if os.path.isfile(folder / _CONFIG):
                return folder.absolute()
        raise InputError(f"{prefix} has no {_CONFIG}", hint="Pass the folder that holds libtorch's lib and share.")
    if environment:
        for site_packages in environment.site_packages:
            if os.path.isfile(Path(site_packages, "torch", _CONFIG)):
                return Path(site_packages, "torch")
    raise ProgramBuildError(
        "the environment has no torch wheel to take libtorch from; install one, or pass --libtorch PREFIX"
    )


@contextmanager
def built_program(
    given_prefix: Path | None, snapshot: Snapshot, variables: Mapping[str, str], dialog: Dialog
) -> Iterator[Path]:
    """Yield the check, built against the libtorch at `given_prefix`, or else against the torch wheel's."""
    prefix = _find_libtorch(snapshot.environment, given_prefix)
    variables = _build_variables(prefix, snapshot, variables)
    cmake = shutil.which("cmake", path=variables["PATH"])
    if cmake is None:
        raise ProgramBuildError("CMake is not installed; install cmake and a C++ compiler such as g++")
    with tempfile.TemporaryDirectory(prefix="gpuup-libtorch-") as folder:
        configure = [cmake, "-S", str(PROBES_FOLDER / "verify" / "libtorch"), "-B", folder]
        configure += [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DTorch_DIR={(prefix / _CONFIG).parent}"]
        configure += [f"-DLIBTORCH_CXX_STANDARD={_cxx_standard(prefix)}", *libtorch_nvidia.bundled_libraries(prefix)]
        if not shutil.which("make", path=variables["PATH"]) and shutil.which("ninja", path=variables["PATH"]):
            configure += ["-GNinja"]
        with dialog.task("Building a C++ program against libtorch"):
            _build_step("CMake's find_package(Torch)", configure, variables, dialog)
            _build_step("compiling against libtorch", [cmake, "--build", folder], variables, dialog)
        yield Path(folder, "check")


def _build_step(what: str, command: list[str], variables: Mapping[str, str], dialog: Dialog) -> None:
    dialog.detail(shlex.join(command))
    outcome = run(command, timeout=_BUILD_SECONDS, variables=variables, on_line=dialog.detail)
    if outcome.ok:
        return
    if _NO_TOOLKIT.search(outcome.stderr):
        why = "a CUDA build of libtorch needs the CUDA toolkit; install it, or set CUDA_HOME to it"
    elif "No CMAKE_CXX_COMPILER" in outcome.stderr:
        why = "there is no C++ compiler; install one such as g++"
    else:
        why = f"cmake {outcome.ending}"
    raise ProgramBuildError(f"{what} failed: {why}", details=last_output(outcome.stderr or outcome.stdout).splitlines())


def _cxx_standard(prefix: Path) -> int:
    """Older releases set the standard on their own target, where it does not reach the program."""
    standards = re.findall(r"(?:cxx_std_|CXX_STANDARD )(\d\d)", read_text(prefix / _CONFIG, "libtorch's CMake file"))
    return max(map(int, standards), default=17)


def _build_variables(prefix: Path, snapshot: Snapshot, variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables with the places of the toolkits, where the user has not said."""
    path = [variables.get("PATH", os.defpath)]
    if snapshot.environment:
        path.append(os.path.join(snapshot.environment.prefix, "bin"))
    toolkits = snapshot.toolkits if snapshot.origin == "live" else ()
    newest_first = sorted(toolkits, key=lambda found: version_numbers(found.version or ""), reverse=True)
    defaults: dict[str, str] = {}
    # A libtorch needs its vendor's toolkit even on a machine with no such GPU.
    for vendor, build_variables in _TOOLKIT_VARIABLES.items():
        own = [toolkit for toolkit in newest_first if toolkit.kind == vendor_record(vendor).platform]
        defaults |= build_variables(prefix, snapshot, own, variables) if build_variables else {}
        if folder := defaults.pop("PATH", None):
            path.append(folder)
    return {**defaults, **with_settings(snapshot.environment, variables), "PATH": os.pathsep.join(path)}
