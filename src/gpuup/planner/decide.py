"""The decision: from a snapshot, a request and index facts to plans. It reads and changes nothing."""

from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from gpuup.catalog.builds import projects_of
from gpuup.planner.assemble import wheel_plan
from gpuup.planner.conda import conda_answer
from gpuup.planner.listings import Listings
from gpuup.planner.no_plan import NoPlan
from gpuup.planner.other_routes import image_plan, ready_image_plans, solve_in_image, source_plan, without_framework
from gpuup.planner.plan import Plan, Request
from gpuup.planner.search import Solution, solve
from gpuup.planner.situation import Situation, gpus_to_serve, groups_of, pythons_of, situation_of
from gpuup.planner.wanted import given_wheels
from gpuup.support.errors import GpuupError, InputError
from gpuup.survey.environment.interpreter import OBTAINABLE_PYTHONS
from gpuup.survey.indexes.client import IndexFacts
from gpuup.survey.machine.facts import Gpu
from gpuup.survey.snapshot import Snapshot

MOST_PLANS = 4
_NO_FACTS = IndexFacts()


def decide(snapshot: Snapshot, request: Request, facts: IndexFacts = _NO_FACTS) -> tuple[Plan, ...]:
    """The best plan, then its fallbacks. Raises GpuupError, with the way out, if there is none."""
    if request.via == "wheels":
        return _wheel_plans(snapshot, request, facts)
    conda = conda_answer(snapshot, request, facts)
    if conda.plans:
        return tuple(conda.plans)
    reasons = "; ".join(dict.fromkeys(rejection.reason for rejection in conda.rejected))
    try:
        plans = _wheel_plans(snapshot, request, facts)
    except GpuupError as error:
        error.details = (f"conda-forge cannot serve: {reasons}", *error.details)
        raise
    way_out = " These wheels can go into the conda environment instead." if plans[0].route == "wheels" else ""
    warning = f"conda-forge cannot serve: {reasons}.{way_out}"
    return tuple(
        structs.replace(plan, warnings=(warning, *plan.warnings), rejected=(*conda.rejected, *plan.rejected))
        for plan in plans
    )


def _wheel_plans(snapshot: Snapshot, request: Request, facts: IndexFacts) -> tuple[Plan, ...]:
    listings = Listings(facts, given_wheels(request))
    best = best_solution(snapshot, request, listings)
    if best is None:
        return _without_wheels(snapshot, request, listings)
    passed_over = []
    if best.unreachable:
        other = within_reach(best)
        if other is None:
            raise NoPlan(snapshot, request, [best.situation]).unreachable(best)
        if request.excluded:
            passed_over.append(f"A better candidate was passed over: {best.unreachable}")
        best = other
    first, *rest = (wheel_plan(snapshot, request, each) for each in (best, *_fallbacks(best)))
    return (structs.replace(first, warnings=(*first.warnings, *passed_over)), *rest)


def best_solution(
    snapshot: Snapshot, request: Request, listings: Listings, *, assume_published: bool = False
) -> Solution | None:
    for gpus in _groups(snapshot, request):
        for situation in _situations(snapshot, request, listings, gpus, pythons_of(snapshot, request)):
            if solution := solve(replace(situation, assume_published=assume_published)):
                return solution
    return None


def within_reach(best: Solution) -> Solution | None:
    """A GPU build never changes because of the network, unless the user was already told of a failure."""
    situation = best.situation
    return None if situation.gpus and not situation.excluded else best.again(lambda option: not option.unreachable)


def _groups(snapshot: Snapshot, request: Request) -> list[tuple[Gpu, ...]]:
    return groups_of(gpus_to_serve(snapshot, request), all_or_none=bool(request.devices))


def _situations(
    snapshot: Snapshot, request: Request, listings: Listings, gpus: tuple[Gpu, ...], pythons: Sequence[str]
) -> list[Situation]:
    """One for each Python. One that the frameworks' wheels in --find-links are built for comes first."""
    situations = [situation_of(snapshot, request, listings, gpus, python) for python in pythons]
    if situations and not situations[0].frameworks:
        raise InputError("no framework was named", hint="Name one, as in `gpuup install torch`.")

    def lacks_wheels(situation: Situation) -> bool:
        projects = [project for each in situation.frameworks for project in projects_of(each)]
        folders = [[file for files in listings.in_folder(each).values() for file in files] for each in projects]
        return not all(
            any(file.runs_on(situation.python_abi, situation.architecture, None) for file in files)
            for files in folders
            if files
        )

    return sorted(situations, key=lacks_wheels)


def _fallbacks(best: Solution) -> list[Solution]:
    """What `Request.excluded` would lead to, were each of the choices to fail in turn."""
    found = [best]
    for failed in found:  # it grows as it is walked
        for option in failed.options:
            if len(found) == MOST_PLANS:
                return found[1:]
            excluded = (*failed.situation.excluded, (option.build.id, option.candidate.version))
            other = solve(replace(best.origin, excluded=excluded))
            other = other and within_reach(other)
            if other and _identity(other) not in map(_identity, found):
                found.append(other)
    return found[1:]


def _identity(solution: Solution) -> list[object]:
    return [(option.build.id, option.candidate.full) for option in solution.options]


def _without_wheels(snapshot: Snapshot, request: Request, listings: Listings) -> tuple[Plan, ...]:
    gpus, pythons = _groups(snapshot, request)[0], pythons_of(snapshot, request)
    situations = _situations(snapshot, request, listings, gpus, pythons)
    untried = [each for each in OBTAINABLE_PYTHONS if each not in pythons]
    others = _situations(snapshot, request, listings, gpus, untried)
    no_plan, first = NoPlan(snapshot, request, situations), situations[0]
    if error := no_plan.exhausted() or no_plan.python(others) or no_plan.not_listed() or no_plan.driver():
        raise error
    ready = list(ready_image_plans(snapshot, request, first))
    if in_image := solve_in_image([*situations, *others]):
        return (image_plan(snapshot, request, first, *in_image), *ready)[:MOST_PLANS]
    if not ready and (error := no_plan.apart() or no_plan.pins()):
        raise error
    source = [plan for plan in [source_plan(snapshot, request, first)] if plan]
    # An image's libraries are of no use to a C++ program outside it.
    plans = [*source, *ready] if any(wanted.cxx for wanted in request.frameworks) else [*ready, *source]
    other_uses = without_framework(snapshot, request, first)
    if not plans:
        error = no_plan.nothing()
        error.hint = " ".join((error.hint or "", *other_uses))
        raise error
    return tuple(structs.replace(plan, notes=(*plan.notes, *other_uses)) for plan in plans[:MOST_PLANS])
