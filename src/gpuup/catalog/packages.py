"""The Python packages that use a GPU. A framework is one kind, and the others are add-ons."""

import re
from collections.abc import Iterable
from fnmatch import translate
from functools import cache
from typing import Literal

from msgspec import Struct
from packaging.specifiers import SpecifierSet

from gpuup.catalog.checking import check_patterns, check_templates
from gpuup.catalog.loading import load_section
from gpuup.catalog.terms import Framework, Vendor
from gpuup.support.errors import InputError

PackageVerdict = Literal["ready", "build", "replaced", "cpu_only", "left_out", "impossible", "unknown"]


class Way(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One way to get an add-on for a GPU. The first whose conditions all hold is taken.

    In its texts, {runtime} is the plan's CUDA or ROCm release (13.0), {major} its first number, {digits} the first
    two without the dot (130), and {host} the release of the add-on's framework.
    """

    verdict: PackageVerdict
    reason: str = ""
    # These are the conditions.
    vendor: Vendor | None = None
    versions: str = ""  # A specifier for the add-on's version. An unknown version counts as the newest.
    runtime: str = ""  # A specifier for the plan's runtime.
    targets: tuple[str, ...] = ()  # Glob patterns, one of which each GPU must match.
    oldest_gpu: str | None = None
    # These say what is installed. A way with an index holds only if that index lists a wheel that fits.
    distribution: str | None = None  # It takes the place of the one that was asked for.
    index: str | None = None  # A URL, or "host" for the index of the framework's build.
    flat: bool = False
    label: str = "*"  # A glob pattern of the wheel's local version. {series} is the framework's, as in 2.13.
    third_party: str | None = None  # Who runs the index, unless the makers of package, framework or GPU do.
    companions: tuple[str, ...] = ()  # Glob patterns of the dependencies that must come from that index too.
    adds: tuple[str, ...] = ()  # Requirements that its metadata lacks.
    env: dict[str, str] = {}
    preload: dict[str, tuple[str, ...]] = {}

    def __post_init__(self) -> None:
        SpecifierSet(self.versions)
        SpecifierSet(self.runtime)


class Compilation(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How an add-on is compiled from its source.

    In the variables, {targets} is the GPUs' targets (gfx1100;gfx90a), {numbers} their digits (80;90), {dotted} those
    with a dot (8.0;9.0), and {jobs} the number of compilers that may run at once. A framework's own variables are set
    for all its extensions, and in them {compiler} is the GPU's compiler.
    """

    variables: dict[str, str] = {}  # These are set beside the framework's `target_variables`.
    vendor_variables: dict[Vendor, dict[str, str]] = {}
    requirements: tuple[str, ...] = ()  # What its build imports without declaring it.
    core_minutes: int = 10  # A rough time for one target on one core.
    gigabytes_per_job: float = 2.5
    without_kernels: str | None = None  # Where this variable is set, its build rightly makes no GPU code.


class PackageRecord(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str
    kind: Literal["framework", "add-on"] = "add-on"
    aliases: tuple[str, ...] = ()  # Other names that users type for it.
    interfaces: tuple[str, ...] = ()  # Other ways to use it, each with a proof of that name: "libtorch".
    # Glob patterns of the other distributions that provide its module. Two in one environment overwrite each other.
    variants: tuple[str, ...] = ()
    parts: tuple[str, ...] = ()  # Glob patterns of distributions that hold its compiled code beside the module's.
    compiled_part: str | None = None  # The part that every build has, and whose version is the build's: "jaxlib".
    conda_names: tuple[str, ...] = ()  # The conda packages with its compiled code. The first tells the build.
    host: Framework | None = None  # The framework that an add-on is compiled against.
    cpu_variants: tuple[str, ...] = ()  # Those of its distributions that never use a GPU.
    gpu_variants: tuple[str, ...] = ()  # Those that lose the GPU when another one overwrites their `core_library`.
    core_library: str = ""  # A part of the file name of its compiled module.
    ways: tuple[Way, ...] = ()  # If there are some and none holds, the add-on cannot serve.
    instead: str = ""  # The nearest thing that works where it cannot serve.
    dispensable: bool = False  # The packages that depend on it also work without it.
    repository: str | None = None  # Where its source is, if the default index lacks it or has another project.
    last_on_index: str | None = None  # Up to this release, the default index has it all the same.
    newest_needs: str = ""  # Its newest release's pin on the host, for a plan that may ask no index.
    for_host: dict[str, str] = {}  # For a series of the host, its releases that fit, if its metadata does not say.
    needs_gpu: bool = False  # It can be neither built nor imported for the CPU.
    compilation: Compilation = Compilation()
    module: str | None = None  # What is imported, if that is not its name with underscores.
    proof: str | None = None  # The module of gpuup.probes.verify that proves it.
    proof_has_run: bool = False  # An add-on's proof has passed on a real GPU.
    # Without this, the proof runs only if it is named.
    proof_needs: Literal["compiler", "network", "video"] | None = None
    linked_library: str | None = None  # Every extension of a framework is linked to this library of it.
    wheel_folders: tuple[str, ...] = ()  # The folders where a framework's wheels carry a vendor's libraries.
    build_helper: str | None = None  # A framework's module that compiles extensions, and names their C++ standard.
    needs_avx: bool = False
    imports: tuple[str, ...] = ()  # The distributions without which it cannot be imported.
    first_for_numpy_2: str | None = None
    loose_module: str | None = None  # A glob pattern of its module, where system packages ship it without metadata.
    system_program: str | None = None  # A program that shows a system package of it, with or without the module.
    target_variables: dict[Vendor, str] = {}  # The variable that names the GPU targets when its add-ons are compiled.
    libraries: tuple[str, ...] = ()  # An add-on's compiled files. `{runtime}` is the host's, as in "cuda128".
    oldest_gpu: str | None = None
    platform_variables: tuple[str, ...] = ()  # They choose a framework's kind of device.
    cpu_variables: dict[str, str] = {}  # They keep a framework off the GPUs.
    reserving_library: str | None = None  # A process that has loaded it takes nearly all of a GPU's memory.
    compiling_frames: tuple[str, ...] = ()  # Regular expressions for the FILE:FUNCTION in which a framework compiles.
    loading_files: tuple[str, ...] = ()  # Regular expressions for the files in which it loads data.
    causes: dict[str, str] = {}  # For a fault that many packages share, the id of this package's cause.
    source: str

    def check(self) -> None:
        check_patterns(*self.compiling_frames, *self.loading_files)
        for specifier in (self.newest_needs, *self.for_host.values()):
            SpecifierSet(specifier)
        for way in self.ways:
            check_templates((way.distribution, way.index, way.label), "runtime", "major", "digits", "host", "series")
        names = ("compiler",) if self.kind == "framework" else ("targets", "numbers", "dotted", "jobs")
        for variables in (self.compilation.variables, *self.compilation.vendor_variables.values()):
            check_templates(variables.values(), *names)

    def is_provided_by(self, distribution: str) -> bool:
        """Return whether the distribution of this normalised name provides the package's module."""
        return bool(_any_of(self.name, *self.variants).match(distribution))

    def host_series_for(self, version: str) -> str | None:
        """Return the one series of the host that this release fits, where `for_host` tells it."""
        fitting = (series for series, fit in self.for_host.items() if SpecifierSet(fit).contains(version, True))
        return next(fitting, None)

    def includes(self, distribution: str) -> bool:
        """Return whether the distribution provides the package's module or one of its parts."""
        return bool(_any_of(self.name, *self.variants, *self.parts).match(distribution))


@cache
def packages() -> dict[str, PackageRecord]:
    return {package.name: package for package in load_section("packages", PackageRecord, key="name")}


def frameworks() -> tuple[PackageRecord, ...]:
    return tuple(package for package in packages().values() if package.kind == "framework")


def framework_names() -> tuple[Framework, ...]:
    return tuple(package.name for package in frameworks())


def frameworks_among(distributions: Iterable[str]) -> list[Framework]:
    found = (package.name for name in distributions for package in frameworks() if package.is_provided_by(name))
    return list(dict.fromkeys(found))


def package_record(name: str) -> PackageRecord:
    if name not in packages():
        raise InputError(
            f"the catalog has no package called {name!r}", hint="Add a [[packages]] entry to a catalog file."
        )
    return packages()[name]


def package_called(word: str) -> PackageRecord | None:
    """Return the package that a user means by its name, an alias or an interface, in normalised form."""
    found = (each for each in packages().values() if word in (each.name, *each.aliases, *each.interfaces))
    return next(found, None)


def package_including(distribution: str) -> PackageRecord | None:
    """Return the package that this distribution provides, or else the one that it is a part of."""
    holders = (package for package in _candidates(distribution) if package.includes(distribution))
    return package_provided_by(distribution) or next(holders, None)


def package_provided_by(distribution: str) -> PackageRecord | None:
    return next((package for package in _candidates(distribution) if package.is_provided_by(distribution)), None)


def _candidates(distribution: str) -> Iterable[PackageRecord]:
    """Most of an environment belongs to no package, and one pattern shows that quickly."""
    return packages().values() if _any_distribution().match(distribution) else ()


@cache
def _any_distribution() -> re.Pattern[str]:
    return _any_of(*(pattern for each in packages().values() for pattern in (each.name, *each.variants, *each.parts)))


@cache
def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, patterns)))
