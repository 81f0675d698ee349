"""How each kind of build loads its libraries, and which packages provide those libraries."""

from functools import cache
from typing import Literal

from msgspec import Struct

from gpuup.catalog.checking import check_patterns
from gpuup.catalog.loading import load_section
from gpuup.catalog.terms import Framework, Vendor


class Load(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Paths are glob patterns under a folder of the import path."""

    # A "preload" may fail without harm.
    stake: Literal["preload", "import", "gpu", "feature", "several-gpus"]
    needed_for: str = ""
    files: tuple[str, ...] = ()  # loaded by path; a pattern without a match is skipped
    required: bool = False  # unless this is set
    from_wheels: tuple[str, ...] = ()  # providers' libraries, loaded by path from NVIDIA's wheels
    by_name: tuple[str, ...] = ()  # providers' libraries, which `caller` passes to dlopen
    caller: tuple[str, ...] = ()  # the first that exists
    parts_of: str = ""  # a loaded library that passes these `files`, which lie beside it, to dlopen by name
    # The Python file that does the loading. Releases differ, so `from_wheels` and `rescue` load only the libraries
    # that it names, and nothing is loaded unless it holds `code_text`.
    code: str = ""
    code_text: str = ""
    rescue: tuple[str, ...] = ()  # folders from which the framework loads what a first attempt failed on


class Startup(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    id: str
    framework: Framework
    vendor: Vendor | None = None
    marker: str  # a file that only this kind of build has
    marker_text: str = ""  # a regular expression that the file must match; its group is the CUDA or HIP version
    package: str = ""  # a regular expression for the distribution that holds the GPU's part, if not the framework's
    loads: tuple[Load, ...] = ()
    xla: tuple[str, ...] = ()  # the files that hold XLA's list of flags
    runtime_title: str = ""  # What the version in `marker_text` is of, if not of the vendor's platform.
    is_default_build: bool = False  # A plain `pip install` gives it.
    helper_package: str = ""  # Under this name, other packages pull it in for small jobs.
    takes_plugins: bool = False  # Further packages, not another build, give it a GPU.
    falls_back: bool = True  # Without its GPU libraries it runs on the CPU.
    without_gpu: str = ""  # What it does when it sees no GPU, if that misleads.
    takes_single_wheels: bool = False  # It finds a vendor's library as soon as that wheel is installed.
    program_may_preload: str = ""  # How a program can load those wheels for it.
    refuses_older_libraries: bool = False  # It stops when a library is older than the one it was built with.
    needs_c_compiler: bool = False  # It compiles code as it runs.
    needs_ptxas: bool = False  # It cannot fall back on the driver's compiler.
    toolkit_variable: str = ""  # It takes the CUDA toolkit from this variable or its own wheels, not from XLA's flag.
    causes: dict[str, str] = {}  # These replace the vendor's.
    source: str

    def check(self) -> None:
        check_patterns(self.marker_text, self.package)


class Provider(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    library: str  # "libcublas"
    title: str
    vendor: Vendor | None = None
    sonames: dict[str, str] = {}  # CUDA major version -> the library's own; "*" for any
    # Where its version is independent of CUDA's, a group of this finds it in a framework's version and requirements.
    version_pattern: str = ""
    wheel: str = ""  # up to CUDA 12 its name ends in -cuNN
    keeps_suffix: bool = False  # and from CUDA 13 too
    folder: str = ""  # under nvidia/, before the wheels shared nvidia/cuNN
    packages: dict[str, str] = {}  # package manager -> the system's package
    causes: dict[str, str] = {}  # These replace the vendor's when only this library is at fault.
    source: str

    def check(self) -> None:
        check_patterns(self.version_pattern)

    def soname(self, cuda_major: str) -> str | None:
        version = self.sonames.get(cuda_major) or self.sonames.get("*")
        return f"{self.library}.so.{version}" if version else None

    def wheel_for(self, cuda_major: str) -> str | None:
        if not self.wheel or not cuda_major.isdecimal():
            return None
        return f"{self.wheel}-cu{cuda_major}" if self.keeps_suffix or int(cuda_major) < 13 else self.wheel


@cache
def startups() -> tuple[Startup, ...]:
    """Of one framework's, GPU builds come first."""
    return tuple(sorted(load_section("startups", Startup, key="id"), key=lambda startup: startup.vendor is None))


def startup_of(framework: Framework, vendor: Vendor | None, build: str | None) -> Startup:
    """Return the entry whose id is `build`, or else the first for that framework and vendor, or else a blank one."""
    alike = [each for each in startups() if (each.framework, each.vendor) == (framework, vendor)]
    alike.sort(key=lambda each: each.id != build)
    return alike[0] if alike else Startup(id="", framework=framework, marker="", source="")


@cache
def providers() -> dict[str, Provider]:
    return {provider.library: provider for provider in load_section("providers", Provider, key="library")}


def provider_of(soname: str) -> Provider | None:
    """Parts such as libcudnn_ops belong to the library whose name they extend."""
    stem = soname.partition(".so")[0]
    return providers().get(stem) or providers().get(stem.partition("_")[0]) or providers().get(stem.partition("-")[0])
