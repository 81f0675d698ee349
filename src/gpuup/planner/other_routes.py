"""The container and source routes, for when no wheel can serve the machine as it is."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from msgspec import structs

from gpuup.catalog.builds import system_builds
from gpuup.catalog.images import Image, images
from gpuup.catalog.packages import framework_names
from gpuup.catalog.recipes import ANY_GPU, recipes
from gpuup.catalog.targets import all_match
from gpuup.planner.assemble import bare_plan, wheel_plan
from gpuup.planner.commands import Command, machine_words, selection_words, wanted_words
from gpuup.planner.fitness import runtime_name
from gpuup.planner.listings import Listings
from gpuup.planner.options import ranking_for
from gpuup.planner.plan import Choice, Plan, Rejection, Request
from gpuup.planner.search import Solution, solve
from gpuup.planner.situation import Situation
from gpuup.planner.vendors.rules import RuntimeImage, SourceRoute
from gpuup.support.secrets import hide_credentials
from gpuup.support.text import in_words
from gpuup.survey.indexes.client import IndexFacts
from gpuup.survey.snapshot import Snapshot

_IMAGE_GLIBC = "2.39"  # Ubuntu 24.04's, on which the images are built


def solve_in_image(situations: Sequence[Situation]) -> tuple[Solution, RuntimeImage | None] | None:
    """Return wheels that need only a newer glibc or a system runtime of their time, with the image that has it."""
    rules = situations[0].rules
    with_runtime = rules.images() if rules else []
    for image in (None, *with_runtime):
        toolkits = (image.toolkit,) if image else ()
        for situation in situations:
            inside = replace(situation, glibc=_IMAGE_GLIBC, toolkits=toolkits, environment=None, kept=())
            if (solution := solve(inside)) and (not image or all_match(solution.situation.posed, image.serves)):
                return solution, image
    return None


def image_plan(
    snapshot: Snapshot, request: Request, situation: Situation, solution: Solution, image: RuntimeImage | None
) -> Plan:
    plan = wheel_plan(snapshot, request, solution)
    lack = runtime_name(solution.options[0].build, image.toolkit.version or "") if image else "a newer glibc"
    return structs.replace(
        plan,
        route="container",
        image=image.reference if image else None,
        rejected=rejections_in(situation),
        notes=(f"These wheels need {lack}, which an image brings without a change to this system.", *plan.notes),
        next_commands=(
            *plan.next_commands,
            *_image_commands(snapshot, request, situation, "--python-version", plan.python),
        ),
    )


def ready_image_plans(snapshot: Snapshot, request: Request, situation: Situation) -> Iterator[Plan]:
    plan = bare_plan(snapshot, request, situation)
    for image in filter(lambda image: _suits(image, situation), images()):
        why = f"no wheel serves {in_words(situation.targets)}, and this image holds a build that does"
        origin = f"The image is a third party's ({image.publisher}), so it is used only with --third-party."
        consent = ("--third-party",) if image.third_party else ()
        yield structs.replace(
            plan,
            route="container",
            evidence=image.evidence,
            python=image.python,
            choices=tuple(
                Choice(framework=each, build="image", version=image.frameworks[each], why=why)
                for each in situation.frameworks
            ),
            env={**plan.env, **image.env},
            image=image.reference,
            rejected=rejections_in(situation),
            notes=(*plan.notes, *filter(None, (image.note, origin if image.third_party else ""))),
            next_commands=(*plan.next_commands, *_image_commands(snapshot, request, situation, *consent)),
        )


def _suits(image: Image, situation: Situation) -> bool:
    holds = all(
        each in image.frameworks and not situation.pins.against(each, image.frameworks[each])
        for each in situation.frameworks
    )
    runs = situation.architecture == "x86_64" and not (image.needs_avx and situation.has_avx is False)
    return holds and runs and bool(situation.gpus) and all_match(situation.targets, image.targets)


def _image_commands(snapshot: Snapshot, request: Request, situation: Situation, *more: str) -> tuple[Command, ...]:
    machine = (*machine_words(snapshot, request, situation, several=True), *selection_words(request))
    requirements = map(hide_credentials, request.requirement_options)
    return (
        ("gpuup", "image", "build", *wanted_words(request.frameworks), *requirements, *machine, *more),
        ("gpuup", "image", "run"),
    )


def source_plan(snapshot: Snapshot, request: Request, situation: Situation) -> Plan | None:
    """Return None if a framework has no recipe for this kind of GPU, or no runtime would start on it."""
    as_cxx = {wanted.framework: wanted.name for wanted in request.frameworks if wanted.cxx}
    names = [as_cxx.get(each, each) for each in situation.frameworks]
    if not all(name in recipes() and (situation.vendor or "cpu") in recipes()[name].platforms for name in names):
        return None
    for name in names:
        revisions = recipes()[name].revisions
        if revisions and all(each.targets and not all_match(situation.targets, each.targets) for each in revisions):
            return None  # The framework refuses these GPUs by name, however it is built.
    route = situation.rules.source_route(situation.toolkits, situation.targets) if situation.rules else SourceRoute()
    if route is None:
        return None
    manner = () if set(as_cxx) == set(situation.frameworks) else ("--install", *request.where.words())
    notes = ["A source build takes hours. With --dry-run, `gpuup build` shows its steps and what it needs."]
    if request.requirement_options:
        notes.append("That command leaves out your other requirements: install them beside its result.")
    if route.first:
        notes.append(f"{in_words(route.first)} must be rebuilt first, to get kernels for this GPU.")
    if route.in_image:
        manner = ("--tag", f"localhost/gpuup-{names[-1]}")
        notes.append("No suitable runtime is installed, so it is built in the vendor's image, and ends as an image.")
    packaged = [
        row.note
        for row in system_builds()
        if row.framework in situation.frameworks and row.distribution in situation.distributions
    ]
    selection = selection_words(request) if situation.gpus else ("--cpu",)
    machine = (*machine_words(snapshot, request, situation, driver=False), *selection)
    plan = bare_plan(snapshot, request, situation)
    served = in_words(situation.targets) or "this machine"
    why = f"no wheel serves {served}{' on a CPU without AVX' if situation.has_avx is False else ''}"
    return structs.replace(
        plan,
        route="source",
        choices=tuple(Choice(framework=each, build="source", version=None, why=why) for each in situation.frameworks),
        rejected=rejections_in(situation),
        notes=(*plan.notes, *packaged, *notes),
        next_commands=(*plan.next_commands, ("gpuup", "build", *route.first, *names, *machine, *manner)),
    )


def without_framework(snapshot: Snapshot, request: Request, situation: Situation) -> list[str]:
    """Return a sentence for each job that a GPU with no framework build can still do."""
    by_catalog = replace(situation, listings=Listings(IndexFacts()))
    if not situation.gpus or any(ranking_for(name, by_catalog).options for name in framework_names()):
        return []
    machine = (*machine_words(snapshot, request, situation, driver=False), *selection_words(request))
    commands: dict[str, list[str]] = {}
    for recipe in recipes().values():
        if recipe.without_framework and {situation.vendor, ANY_GPU} & set(recipe.platforms):
            command = shlex.join(("gpuup", "build", recipe.name, *machine, "--dry-run"))
            commands.setdefault(recipe.without_framework, []).append(f"`{command}`")
    return [f"To {job}, no framework is needed: see {' or '.join(ways)}." for job, ways in commands.items()]


def rejections_in(situation: Situation) -> tuple[Rejection, ...]:
    return tuple(
        Rejection(framework=framework, build=build, reason=reason)
        for framework in situation.frameworks
        for build, reason in ranking_for(framework, situation).misfits.items()
    )
