"""What source builds need on a machine, and which ROCm suits which GPU."""

from functools import cache

from msgspec import Struct

from gpuup.catalog.loading import load_section
from gpuup.catalog.recipes import allows
from gpuup.catalog.vendors import vendors


class Need(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """It is there if any one of its programs, CMake packages or files is."""

    name: str
    source: str
    programs: tuple[str, ...] = ()
    cmake: tuple[str, ...] = ()
    files: tuple[str, ...] = ()  # patterns under an installation prefix
    python_files: tuple[str, ...] = ()  # among the headers or the standard library of the build's Python
    rocm: bool = False  # part of ROCm, so a development image has it
    beside_compiler: bool = False  # the vendor's compiler looks for it only in its toolkit and the system's folders
    kernels: str = ""  # the library behind it that must have code for the GPU
    cause: str = ""  # of its absence, if not the usual one for its kind
    apt: tuple[str, ...] = ()  # alternatives, best first
    dnf: str = ""
    pacman: str = ""
    then: tuple[str, ...] = ()  # a command, as root, after those packages

    @property
    def is_of_toolkit(self) -> bool:
        return self.rocm or any(vendor.compiler == self.name for vendor in vendors())


class RocmLine(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    versions: str
    source: str
    serves: tuple[str, ...]  # patterns of the targets that its binary libraries have kernels for
    rejects: tuple[str, ...] = ()  # those that its runtime refuses, whatever is rebuilt
    image: str = ""  # for development
    image_version: str = ""


@cache
def needs() -> dict[str, Need]:
    return {need.name: need for need in load_section("build_needs", Need, key="name")}


@cache
def rocm_lines() -> tuple[RocmLine, ...]:
    """Preferred first."""
    return load_section("rocm_lines", RocmLine, key="versions")


def rocm_line(version: str) -> RocmLine | None:
    return next((line for line in rocm_lines() if allows(line.versions, version)), None)
