"""Says why each winner won and each rival lost, and how sure that is."""

from collections.abc import Iterator
from typing import get_args

from packaging.version import Version

from gpuup.catalog.builds import builds, known_versions, layout_of
from gpuup.catalog.rehearsals import rehearsals
from gpuup.catalog.targets import target_info
from gpuup.catalog.terms import Evidence
from gpuup.planner.fitness import runtime_name
from gpuup.planner.options import Option
from gpuup.planner.plan import Choice, Rejection
from gpuup.planner.search import Solution, clash
from gpuup.planner.situation import Situation
from gpuup.support.text import in_words

_STRONGEST_FIRST: tuple[Evidence, ...] = get_args(Evidence)
_KERNELS = {
    "native": "with native kernels for {}",
    "compatible": "with kernels for {}",
    "jit": "that runs on {}, by compiling its PTX at first use",
    "none": "that may serve {}",
}


def choice_of(option: Option, solution: Solution) -> Choice:
    candidate = option.candidate
    return Choice(
        framework=option.build.framework,
        build=option.build.id,
        version=candidate.version,
        runtime=candidate.runtime,
        why=_why(option, solution),
        assumed=candidate.assumed,
    )


def _why(option: Option, solution: Solution) -> str:
    build, candidate, situation = option.build, option.candidate, solution.situation
    if build.role == "own":
        return f"your own wheel, {candidate.full}"
    kind = "build" if build.role == "stand-in" else "CPU build"
    if build.vendor:
        kernels = _KERNELS[option.fit].format(in_words(dict.fromkeys(situation.posed)))
        kind = f"build {kernels} ({runtime_name(build, candidate.runtime)})"
    if candidate.in_folder or option.is_installed:
        return f"{'your own sources have' if candidate.in_folder else 'the environment already has'} this {kind}"
    limits = [f"Python {situation.python}"]
    limits += [f"driver {situation.driver}"] if situation.driver else []
    limits += ["your pins"] if any(situation.pins.specifiers.values()) else []
    better = [each for each in solution.rankings[build.framework].options if each.rank < option.rank]
    better = [each for each in better if not each.unreachable]
    if any(clash(each, _others(option, solution), situation.kept) for each in better):
        limits.append("the other frameworks")
    if option.launched_on_system_runtime:
        limits.append(f"the system's {runtime_name(build, '')}")
    return f"the {'next' if situation.excluded else 'newest'} {kind} that suits {in_words(limits)}"


def _others(option: Option, solution: Solution) -> list[Option]:
    return [other for other in solution.options if other.build.framework != option.build.framework]


def rejections_of(solution: Solution) -> tuple[Rejection, ...]:
    """One for each rival build, the one with the newest release first."""
    found = []
    for winner in solution.options:
        framework = winner.build.framework
        ranking = solution.rankings[framework]
        reasons: dict[str, str] = {}
        for rival in ranking.options:
            if rival.build is not winner.build and rival.build.id not in reasons:
                reasons[rival.build.id] = _why_not(rival, winner, solution)
        reasons |= ranking.misfits
        rivals = [build for build in builds(framework) if build.id in reasons]
        rivals.sort(key=lambda build: max(known_versions(build), default=winner.candidate.full), reverse=True)
        found += [Rejection(framework=framework, build=build.id, reason=reasons[build.id]) for build in rivals]
    return tuple(found)


def _why_not(rival: Option, winner: Option, solution: Solution) -> str:
    if reason := rival.unreachable or clash(rival, _others(rival, solution), solution.situation.kept):
        return reason
    if rival.rank < winner.rank:
        return "it would hold another framework back"
    if winner.candidate.in_folder and not rival.candidate.in_folder:
        return "it is not in --find-links or on your own index"
    if rival.rank.not_the_named_variant > winner.rank.not_the_named_variant:
        return f"you asked for {layout_of(winner.build).lead}"
    if rival.build.role == "stand-in":
        return "it brings GPU libraries that would not be used"
    if rival.fit == "jit" and winner.fit != "jit":
        return "it has only PTX for this GPU"
    if winner.is_installed:
        return "the installed build serves"
    if winner.launched_on_system_runtime and not rival.launched_on_system_runtime:
        return f"{winner.name} was rehearsed on the runtime that is installed here"
    if rival.candidate.full.release < winner.candidate.full.release:
        return f"its newest release that fits is older: {rival.candidate.version}"
    return f"it has nothing newer, and {winner.build.id} is preferred"


def evidence_of(solution: Solution) -> Evidence:
    """That of the least proven choice."""
    return max((_evidence(option, solution.situation) for option in solution.options), key=_STRONGEST_FIRST.index)


def _evidence(option: Option, situation: Situation) -> Evidence:
    build = option.build
    undocumented = build.documented is not None and not set(situation.posed) <= set(build.documented)
    is_unusual = situation.is_posing or undocumented or option.fit == "none"
    families = {target_info(target).family for target in build.ran_on.get(option.candidate.version, ())}
    has_run = situation.gpus and all(target_info(target).family in families for target in situation.targets)
    if has_run and not is_unusual and not option.candidate.assumed:
        return "ran on this GPU family"
    if option.launches and not option.candidate.full.local:
        return "launched on a simulated GPU"
    if is_unusual:
        return "community report"
    if option.candidate.assumed:
        return max((build.evidence, "from vendor documentation"), key=_STRONGEST_FIRST.index)
    return build.evidence


def rehearsal_notes(option: Option, situation: Situation) -> Iterator[str]:
    """Yield why a plan is not for the newest release, and what exactly was rehearsed."""
    build, candidate = option.build, option.candidate
    newer = [
        each for each in rehearsals() if each.subject == build.framework and Version(each.version) > candidate.full
    ]
    if failures := [each for each in newer if each.target in situation.posed and each.is_fault_of_build]:
        versions = in_words(sorted({each.version for each in failures}, key=Version))
        first = failures[0]
        yield f"This is not the newest {build.framework}: {versions} {first.outcome} on a simulated {first.target}."
    if option.launches:
        whose = f"The default index's build of {option.name}" if candidate.full.local else option.name
        yield (
            f"{whose} launched its kernels on a simulated {in_words(dict.fromkeys(situation.posed))}, with Debian's "
            f"{runtime_name(build, option.launches[0].runtime)}. No real card has confirmed its results."
        )
