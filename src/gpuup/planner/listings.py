"""Which releases of a build there are: those that the catalog knows, and those that indexes and folders list."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from operator import itemgetter

from packaging.version import Version

from gpuup.catalog.builds import Build, builds, known_versions, layout_of
from gpuup.catalog.vendors import vendors
from gpuup.planner.vendors import rules_for
from gpuup.support.text import version_numbers
from gpuup.survey.indexes.client import IndexFacts, Listing
from gpuup.survey.indexes.pages import IndexFile

Files = dict[Version, list[IndexFile]]
_RUNTIME_LABEL = re.compile(r"[a-z]+(\d+(?:\.\d+)+)")


@dataclass(frozen=True)
class Candidate:
    """One release of one build."""

    build: Build
    full: Version  # of its lead project: 0.12.1.post1+rocm10.2.0
    runtime: str
    assumed: bool = False  # the catalog does not know it
    in_folder: bool = False

    @cached_property
    def version(self) -> str:
        return self.full.base_version


class Listings:
    """The files of each project, as the pages that were read and the user's own sources list them."""

    def __init__(self, facts: IndexFacts, given: Iterable[IndexFile] = ()) -> None:
        self.facts = facts
        self._given = {file.project: file for file in given}
        self._found = (*facts.found, *self._given.values())
        self._indexed: dict[Listing | str, Files] = {}
        self._listed: dict[str, list[Candidate]] = {}

    def in_folder(self, project: str) -> Files:
        """What the user supplies: --find-links, wheels by path, and vendors' builds mirrored on the default index."""
        if project not in self._indexed:
            page = self.facts.pages.get(Listing(project=project))
            mirrored = [file for file in page.files if "+" in file.version] if page else []
            self._indexed[project] = _by_version(file for file in (*self._found, *mirrored) if file.project == project)
        return self._indexed[project]

    def on_index(self, listing: Listing) -> Files | None:
        """None if nothing is known of it."""
        if self.facts.no_index:
            return {}
        page = self.facts.pages.get(listing)
        if page is None or page.state != "read":
            return None
        if listing not in self._indexed:
            self._indexed[listing] = _by_version(page.files)
        return self._indexed[listing]

    def failure(self, listing: Listing) -> str | None:
        page = self.facts.pages.get(listing)
        return page.error if page and page.state == "unreachable" and not self.facts.no_index else None

    def candidates(self, build: Build, pinned: Iterable[Version] = ()) -> list[Candidate]:
        """Newest first. Where its index was not read, a release that the user pinned is taken to exist."""
        if build.id not in self._listed:
            self._listed[build.id] = [*self._from_folder(build), *self._from_index(build)]
        found = self._listed[build.id]
        if build.role != "own" and self.on_index(lead_listing(build)) is None:
            labelled = (version if version.local else _labelled(build, version) for version in pinned)
            found = [*found, *filter(None, (_recognise(build, full, seen=False) for full in labelled))]
        unique = {candidate.full: candidate for candidate in reversed(found)}
        return sorted(unique.values(), key=lambda candidate: candidate.full, reverse=True)

    def _from_folder(self, build: Build) -> Iterator[Candidate]:
        lead = layout_of(build).lead
        for full in self.in_folder(lead):
            if build.role == "stand-in" and _stands_in(build, full):
                yield Candidate(build, full, "", in_folder=True)
            elif build.role == "own":
                is_given = lead in self._given and not full.local and lead != build.framework
                if is_given or re.fullmatch(build.local, full.local or ""):
                    yield Candidate(build, full, "", assumed=True, in_folder=True)
            elif known := _recognise(build, full, seen=True):
                yield Candidate(build, full, known.runtime, known.assumed, in_folder=True)
            elif runtime := _newer_runtime(build, full.local or ""):
                yield Candidate(build, full, runtime, assumed=True, in_folder=True)

    def _from_index(self, build: Build) -> Iterator[Candidate]:
        if build.role == "own":
            return
        listed = self.on_index(lead_listing(build))
        if listed is None:
            yield from (Candidate(build, _labelled(build, known), build.runtime) for known in known_versions(build))
        else:
            yield from filter(None, (_recognise(build, full, seen=True) for full in listed if not full.is_prerelease))


def _stands_in(build: Build, full: Version) -> bool:
    """Return whether a file has no label, or one of the vendor whose builds the default index holds."""
    if not full.local:
        return True
    on_default = {row.vendor for row in builds(build.framework) if not row.index and row.role == "normal"}
    others = [vendor.version_label for vendor in vendors() if vendor.name not in on_default and vendor.version_label]
    return not full.local.startswith(tuple(others))


def lead_listing(build: Build) -> Listing:
    return Listing(project=layout_of(build).lead, index=build.index, flat=build.flat)


def _by_version(files: Iterable[IndexFile]) -> Files:
    grouped: Files = {}
    for file in files:
        grouped.setdefault(Version(file.version), []).append(file)
    return grouped


@cache
def _base(version: Version) -> Version:
    return Version(version.base_version)


def _labelled(build: Build, version: Version) -> Version:
    return Version(f"{version}+{build.local.format(runtime=build.runtime)}") if build.local else version


def _recognise(build: Build, full: Version, *, seen: bool) -> Candidate | None:
    """The candidate, if a file of this version would belong to this build."""
    runtime = _runtime_of(build, full.local or "")
    if runtime is None:
        return None
    known = [_base(version) for version in known_versions(build)]
    version = _base(full)
    if version in known:
        return Candidate(build, full, runtime, assumed=runtime != build.runtime or full.is_prerelease)
    is_patch = any(other.release[:2] == version.release[:2] for other in known)
    is_later = version > known[-1] and not build.ended
    # A label names the build beyond doubt, whatever the catalog believes of its versions.
    may_belong = is_patch or is_later or known[0] < version < known[-1] or (seen and build.local)
    if may_belong and _nearest_row(build, version) is build:
        return Candidate(build, full, runtime, assumed=True)
    return None


def _runtime_of(build: Build, label: str) -> str | None:
    if "{runtime}" not in build.local:
        return build.runtime if label == build.local else None
    found = _RUNTIME_LABEL.fullmatch(label)
    if not found or label != build.local.format(runtime=found[1]):
        return None
    theirs, ours = version_numbers(found[1])[:2], version_numbers(build.runtime)[:2]
    return found[1] if theirs == ours or (theirs > ours and not build.ended) else None


def _newer_runtime(build: Build, label: str) -> str | None:
    """The runtime in a label that no row has ("cu140"), if this build is its nearest forerunner."""
    if not build.vendor:
        return None
    rules = rules_for(build.vendor)
    prefix = rules.record.version_label
    found = re.fullmatch(rf"{prefix}(\d+(?:\.\d+)*)", label)
    rows = [row for row in builds(build.framework) if row.local.startswith(prefix) and row.runtime]
    if not prefix or not found or any(_runtime_of(row, label) for row in rows):
        return None
    runtime = rules.runtime_in_label(found[1])
    earlier = [row for row in rows if version_numbers(row.runtime) < version_numbers(runtime)]
    return runtime if max(earlier, key=lambda row: version_numbers(row.runtime), default=None) is build else None


def _nearest_row(build: Build, version: Version) -> Build:
    """Of the rows whose files look alike, the one with the latest release that is not after this one."""
    neighbours = (row for row in builds(build.framework) if row.index == build.index and row.role != "own")
    traits = _file_traits(build)
    rows = [row for row in neighbours if _file_traits(row) == traits]
    known = [(each, row) for row in rows for each in known_versions(row)]
    earlier = [pair for pair in known if pair[0].release <= version.release]
    return (max(earlier, key=itemgetter(0)) if earlier else min(known, key=itemgetter(0)))[1]


def _file_traits(row: Build) -> tuple[object, ...]:
    label = row.local.format(runtime=row.runtime)
    return layout_of(row).lead, row.index, label, row.vendor, row.role == "stand-in", bool(row.system_runtime)
