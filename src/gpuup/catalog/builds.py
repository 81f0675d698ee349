"""The frameworks' releases, the builds of each, and the packages that make up a build."""

import re
from functools import cache
from itertools import chain
from typing import Literal

from msgspec import Struct
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from gpuup.catalog.checking import check_patterns, check_templates
from gpuup.catalog.clashes import clashes
from gpuup.catalog.loading import load_section
from gpuup.catalog.terms import Evidence, Framework, Vendor
from gpuup.support.errors import InputError


class CatalogRelease(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What all builds of some neighbouring versions share."""

    id: str
    framework: Framework
    versions: tuple[str, ...]
    pythons: tuple[str, str]  # first and last
    glibc: str = "2.17"
    # Package -> its version for each of `versions`, or one for them all.
    partners: dict[str, tuple[str, ...]] = {}
    needs: dict[str, str] = {}  # what other frameworks may need too -> specifier; "cudnn" and "nccl" bind CUDA builds
    source: str

    def __post_init__(self) -> None:
        _check(versions=(*self.versions, *self.pythons), needs=self.needs)
        if not self.versions or any(len(row) not in (1, len(self.versions)) for row in self.partners.values()):
            raise ValueError("a release needs versions, and each partner either one version or one for each")

    def partner(self, name: str, version: str) -> str | None:
        row = self.partners.get(name)
        if not row:
            return None
        return row[self.versions.index(version)] if len(row) > 1 and version in self.versions else row[-1]


class Part(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A package of a layout. Its fields are described in data/layouts.toml."""

    requirement: str
    index: str = "default"
    partner: bool = False
    optional: bool = False
    implied: bool = False
    companions: tuple[str, ...] = ()
    for_targets: tuple[str, ...] = ()

    @property
    def project(self) -> str:
        return re.split(r"[^\w.-]", self.requirement, maxsplit=1)[0]


class Layout(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    id: str
    lead: str  # the project whose files tell which versions of a build exist
    parts: tuple[Part, ...]
    with_parts_of: tuple[str, ...] = ()
    folder_needs: tuple[str, ...] = ()
    displaces: tuple[str, ...] = ()
    needs_avx: bool = False
    env: dict[str, str] = {}
    install_env: dict[str, str] = {}
    library_folders: tuple[str, ...] = ()
    preload: dict[str, tuple[str, ...]] = {}
    source: str

    def check(self) -> None:
        names = ("version", "full", "runtime", "major", "devices")
        check_templates((part.requirement for part in self.parts), *names)
        check_templates(chain(self.env.values(), *self.preload.values()), *names, "toolkit")


class Build(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One line of wheels: a framework, for one runtime, from one index. See docs/planning.md."""

    id: str
    framework: Framework
    layout: str
    versions: tuple[str, ...] = ()  # "2.14.0", or "2.6.0..2.14.1" for the catalog's releases in between
    vendor: Vendor | None = None
    runtime: str = ""  # the CUDA or ROCm release
    index: str | None = None
    flat: bool = False
    sdk_index: str | None = None
    local: str = ""  # the versions' local label; "{runtime}" stands for `runtime`
    # "own": a wheel in --find-links whose local label matches the pattern in `local`.
    # "listed": offered only if its index confirms it. "stand-in": used only if the better ones are out of reach.
    role: Literal["normal", "own", "listed", "stand-in"] = "normal"
    ended: bool = True  # later releases are not like these, or do not exist
    targets: tuple[str, ...] = ()
    aarch64_targets: tuple[str, ...] = ()
    accepts: tuple[str, ...] | None = None  # The framework's own list of targets, if it refuses to start on others.
    poses: dict[str, str] = {}  # For a GPU that it cannot serve and that has no safe override, one that works.
    architectures: tuple[str, ...] = ("x86_64",)  # of a CPU build
    documented: tuple[str, ...] | None = None  # those of `targets` that the vendor vouches for, if not all
    system_runtime: str | None = None  # a specifier: it uses such a ROCm or CUDA installation
    pythons: tuple[str, str] | None = None
    skips_pythons: tuple[str, ...] = ()
    glibc: str | None = None
    partners: dict[str, str | dict[str, str]] = {}  # A package's version, or its version for each of `versions`.
    needs: dict[str, str] = {}
    evidence: Evidence = "from vendor documentation"
    ran_on: dict[str, tuple[str, ...]] = {}  # version -> the targets on which it passed verification
    note: str = ""
    source: str

    def __post_init__(self) -> None:
        ends = [end for entry in self.versions for end in entry.split("..", 1)]
        _check(versions=(*ends, *(self.pythons or ())), needs={**self.needs, "": self.system_runtime or ""})
        if not self.versions and self.role != "own":
            raise ValueError("a build needs versions")
        if self.vendor and self.role != "own":
            _check(versions=(self.runtime,), needs={})

    def check(self) -> None:
        if self.role == "own":
            check_patterns(self.local)
        else:
            check_templates([self.local], "runtime")

    def targets_on(self, architecture: str) -> tuple[str, ...]:
        return {"x86_64": self.targets, "aarch64": self.aarch64_targets}.get(architecture, ())

    def partner(self, name: str, version: str) -> str | None:
        paired = self.partners.get(name)
        return paired.get(version) if isinstance(paired, dict) else paired

    def refuses(self, target: str) -> bool:
        """Return whether it has kernels for the target, and yet does not start on it."""
        return self.accepts is not None and target in self.targets and target not in self.accepts


class Workaround(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Variables that a plan stores where all of the conditions hold."""

    id: str
    frameworks: tuple[Framework, ...] = ()  # It is for all frameworks if none is named.
    targets: tuple[str, ...]  # Glob patterns.
    runtime: str = ""  # A specifier for the build's runtime.
    packaged_by: str | None = None  # The build uses the system's runtime, from this distribution or one like it.
    env: dict[str, str]
    note: str
    source: str

    def __post_init__(self) -> None:
        _check(versions=(), needs={"": self.runtime})


class SystemBuild(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A framework that a Linux distribution packages, which a plan points to before it proposes a source build."""

    id: str
    framework: Framework
    distribution: str  # The ID in os-release, of this system or of one that it is like.
    note: str
    source: str


@cache
def system_builds() -> tuple[SystemBuild, ...]:
    return load_section("system_builds", SystemBuild, key="id")


@cache
def workarounds() -> tuple[Workaround, ...]:
    return load_section("workarounds", Workaround, key="id")


@cache
def builds(framework: Framework | None = None) -> tuple[Build, ...]:
    """Among builds of one version, the preferred comes first."""
    if framework:
        return tuple(build for build in builds() if build.framework == framework)
    return load_section("builds", Build, key="id")


@cache
def releases(framework: Framework) -> dict[Version, CatalogRelease]:
    """Oldest first."""
    rows = [row for row in _releases() if row.framework == framework]
    return dict(sorted(((Version(version), row) for row in rows for version in row.versions), key=lambda pair: pair[0]))


@cache
def release_like(framework: Framework, version: Version) -> CatalogRelease:
    """This version's row, or else that of the nearest older one."""
    known = releases(framework)
    if not known:  # A user's catalog file may leave releases to the builds.
        return CatalogRelease(
            id=framework, framework=framework, versions=("0",), pythons=("3.8", "3.99"), source="assumed"
        )
    if version in known:
        return known[version]
    return known[max((other for other in known if other <= version), default=next(iter(known)))]


def known_versions(build: Build) -> tuple[Version, ...]:
    """Oldest first."""
    return _expanded(build.framework, build.versions)


@cache
def _expanded(framework: Framework, entries: tuple[str, ...]) -> tuple[Version, ...]:
    found: set[Version] = set()
    for entry in entries:
        first, _, last = entry.partition("..")
        low, high = Version(first), Version(last or first)
        found.update((low, high), (version for version in releases(framework) if low <= version <= high))
    return tuple(sorted(found))


def layout_of(build: Build) -> Layout:
    return _layout(build.layout, build.id)


def parts_of(build: Build) -> tuple[Part, ...]:
    layout = layout_of(build)
    return (*layout.parts, *(part for other in layout.with_parts_of for part in _layout(other, layout.id).parts))


@cache
def projects_of(framework: Framework) -> frozenset[str]:
    """The distributions whose presence, in an environment or a list of requirements, means this framework."""
    leads = {layout_of(build).lead for build in builds(framework)}
    partners = {name for release in releases(framework).values() for name in release.partners}
    rivals = {name for clash in clashes() if clash.framework == framework for name in clash.names}
    return frozenset({framework, *leads, *partners, *rivals})


def _layout(name: str, user: str) -> Layout:
    if name not in _layouts():
        raise InputError(
            f"the catalog entry {user} names an unknown layout: {name}",
            hint=f"Add it, or use one of {', '.join(_layouts())}.",
        )
    return _layouts()[name]


@cache
def _layouts() -> dict[str, Layout]:
    return {layout.id: layout for layout in load_section("layouts", Layout, key="id")}


@cache
def _releases() -> tuple[CatalogRelease, ...]:
    return load_section("releases", CatalogRelease, key="id")


def _check(*, versions: tuple[str, ...], needs: dict[str, str]) -> None:
    try:
        for version in versions:
            Version(version)
        for specifier in needs.values():
            SpecifierSet(specifier)
    except (InvalidVersion, InvalidSpecifier) as error:
        raise ValueError(str(error)) from None
