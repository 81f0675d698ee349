"""Every way to install one framework in a situation, ranked, and why the other builds are out."""

from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

from gpuup.catalog.builds import Build, builds, layout_of, projects_of
from gpuup.catalog.packages import package_record
from gpuup.catalog.rehearsals import Rehearsal
from gpuup.catalog.targets import Fit
from gpuup.catalog.terms import Framework
from gpuup.planner import fitness
from gpuup.planner.listings import Candidate, lead_listing
from gpuup.planner.needs import Needs, describe, unmet
from gpuup.planner.parts import Parts, parts_for
from gpuup.planner.situation import Situation
from gpuup.planner.vendors.rules import release_line
from gpuup.support.text import version_numbers
from gpuup.survey.machine.facts import Toolkit


class Rank(NamedTuple):
    """What counts against an option. An earlier field outweighs all later ones, and the lowest rank wins."""

    not_supplied_by_user: int = 0
    not_the_named_variant: int = 0
    stands_in: int = 0
    compiles_at_first_use: int = 0
    repeats_a_failure: int = 0
    fails_add_ons: int = 0
    not_installed: int = 0
    shares_runtime_with_failure: int = 0
    shares_series_with_failure: int = 0
    not_launched_on_system_runtime: int = 0
    newer_releases: int = 0
    other_major_runtime: int = 0
    other_runtime: int = 0
    not_launched: int = 0
    unknown_to_catalog: int = 0
    catalog_row: int = 0


@dataclass(frozen=True)
class Option:
    candidate: Candidate
    parts: Parts
    needs: Needs
    fit: Fit
    toolkit: Toolkit | None
    is_installed: bool
    unreachable: str | None  # why a page that it needs could not be read
    launches: tuple[Rehearsal, ...]
    rank: Rank = field(default_factory=Rank)

    @property
    def launched_on_system_runtime(self) -> bool:
        if not (self.build.system_runtime and self.toolkit and self.launches):
            return False
        return all(release_line(each.runtime) == release_line(self.toolkit.version or "") for each in self.launches)

    @property
    def build(self) -> Build:
        return self.candidate.build

    @property
    def name(self) -> str:
        return f"{self.build.framework} {self.candidate.version}"


@dataclass(frozen=True)
class Ranking:
    options: list[Option]  # best first
    misfits: dict[str, str]  # by build, for those without an option


def ranking_for(framework: Framework, situation: Situation) -> Ranking:
    options, misfits = [], {}
    pinned = [version for name in _version_names(framework) for version in situation.pins.exact(name)]
    for build in builds(framework):
        candidates = situation.listings.candidates(build, pinned) if build.vendor == situation.vendor else None
        if candidates is None or (build.role == "own" and not candidates):
            continue
        reason = fitness.host_misfit(build, situation)
        judged = [] if reason else [_judge(candidate, situation) for candidate in candidates]
        options += [each for each in judged if isinstance(each, Option)]
        if not any(isinstance(each, Option) for each in judged):
            reasons = [each for each in judged if isinstance(each, str)]
            # A pin rules out most releases; what speaks against the pinned one says more.
            reasons.sort(key=lambda each: each.startswith("you asked for"))
            misfits[build.id] = reason or next(iter(reasons), _unlisted(build, situation))
    return Ranking(_ranked(framework, options, situation), misfits)


@cache
def _version_names(framework: Framework) -> list[str]:
    """The projects that carry the framework's own version, so that a pin on any of them binds every build."""
    return sorted(name for name in projects_of(framework) if name == framework or name.startswith(f"{framework}-"))


def _judge(candidate: Candidate, situation: Situation) -> Option | str:
    build, listings = candidate.build, situation.listings
    needs = fitness.needs_of(candidate, situation)
    if reason := fitness.gpu_misfit(candidate, needs, situation) or _unwanted(candidate, needs, situation):
        return reason
    toolkit = fitness.toolkit_for(build, situation)
    if build.system_runtime and not toolkit:
        return f"it needs {fitness.runtime_name(build, build.system_runtime.removeprefix('=='))} on the system"
    if build.system_runtime and toolkit and (reason := fitness.packaged_runtime_misfit(candidate, toolkit, situation)):
        return reason
    parts = parts_for(candidate, situation)
    if reason := parts.misfit or (None if parts.lead_seen else fitness.python_misfit(candidate, situation)):
        return reason
    if build.role == "listed" and not parts.lead_seen and not situation.assume_published:
        return "not all of its packages were published when the catalog was last refreshed"
    present = situation.environment.distribution(layout_of(build).lead) if situation.environment else None
    return Option(
        candidate=candidate,
        parts=parts,
        needs=needs,
        fit=fitness.fit_of(build.targets_on(situation.architecture), candidate.runtime, situation),
        toolkit=toolkit,
        is_installed=present is not None and present.version == str(candidate.full),
        unreachable=next(filter(None, map(listings.failure, parts.listings)), None),
        launches=fitness.launches_of(candidate, situation),
    )


def _unwanted(candidate: Candidate, needs: Needs, situation: Situation) -> str | None:
    build = candidate.build
    for name in _version_names(build.framework):
        version = str(candidate.full) if name == layout_of(build).lead else candidate.version
        if broken := situation.pins.against(name, version):
            return f"you asked for {broken}"
    pins = {key: str(situation.pins.specifiers[key]) for key in needs if key in situation.pins.specifiers}
    if key := unmet(needs, pins):
        return f"{candidate.version} needs {describe(key, needs)}, and you asked for {key}{pins[key]}"
    if (candidate.version, candidate.runtime) in _failures(situation, build.framework) or (
        (build.id, candidate.version) in situation.excluded
    ):
        return f"{candidate.version} was tried, and failed"
    return None


def _failures(situation: Situation, framework: Framework) -> set[tuple[str | None, str]]:
    """By version and runtime, since two indexes may serve the same binaries."""
    tried = [build for build in builds(framework) if build.runtime and not build.system_runtime]
    return {(version, build.runtime) for name, version in situation.excluded for build in tried if build.id == name}


def _unlisted(build: Build, situation: Situation) -> str:
    place = "--find-links" if situation.listings.facts.no_index else build.index or "the default index"
    return f"{place} has no {lead_listing(build).project} of this build"


def _ranked(framework: Framework, options: list[Option], situation: Situation) -> list[Option]:
    versions = sorted({option.candidate.full.release for option in options}, reverse=True)
    rows = [build.id for build in sorted(builds(framework), key=lambda build: build.role == "own")]
    # A failure may be the runtime's or the release's, so what follows the first one differs in both if it can.
    # A release that the catalog lacks casts no such doubt on the known ones.
    failed = [
        (candidate.full.release[:2], candidate.runtime)
        for name, version in situation.excluded
        for build in builds(framework)
        if build.id == name
        for candidate in situation.listings.candidates(build)
        if candidate.version == version and not candidate.assumed
    ]
    first_series, first_runtime = failed[0] if failed else (None, None)
    preferred = version_numbers(situation.preferred_runtime)
    # Variants differ in how a program reaches the GPU, so a program needs the one that it names.
    named_variants = situation.pins.required.intersection(package_record(framework).gpu_variants)

    def rank(option: Option) -> Rank:
        build, candidate = option.build, option.candidate
        series, runtime = candidate.full.release[:2], version_numbers(candidate.runtime)
        return Rank(
            not_supplied_by_user=not candidate.in_folder,
            not_the_named_variant=layout_of(build).lead not in named_variants,
            stands_in=build.role == "stand-in" and not option.is_installed,
            compiles_at_first_use=option.fit == "jit",
            repeats_a_failure=(series, candidate.runtime) in failed,
            fails_add_ons=bool(situation.add_on_runtimes) and candidate.runtime not in situation.add_on_runtimes,
            not_installed=not option.is_installed,
            shares_runtime_with_failure=candidate.runtime == first_runtime,
            shares_series_with_failure=series == first_series,
            not_launched_on_system_runtime=not option.launched_on_system_runtime,
            newer_releases=versions.index(candidate.full.release),
            other_major_runtime=runtime[: len(preferred[:1])] != preferred[:1],
            other_runtime=runtime[: len(preferred)] != preferred,
            not_launched=not option.launches,
            unknown_to_catalog=candidate.assumed and not candidate.in_folder,
            catalog_row=rows.index(build.id),
        )

    return sorted((replace(option, rank=rank(option)) for option in options), key=lambda option: option.rank)
