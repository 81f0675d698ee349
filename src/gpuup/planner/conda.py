"""The conda route: specs that hold the solver to GPU builds which this driver and card can run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import get_args

from msgspec import structs
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpuup.catalog.builds import projects_of
from gpuup.catalog.conda import CHANNEL, PLATFORMS, CondaBuild, conda_builds
from gpuup.catalog.drivers import cuda_of_driver, cuda_releases
from gpuup.catalog.targets import target_version, toolkit_serves
from gpuup.catalog.terms import Evidence
from gpuup.planner.assemble import bare_plan
from gpuup.planner.listings import Listings
from gpuup.planner.plan import Choice, Package, Plan, Rejection, Request
from gpuup.planner.situation import Situation, gpus_to_serve, groups_of, pythons_of, situation_of
from gpuup.planner.vendors import rules_for
from gpuup.support.errors import GpuupError, InputError
from gpuup.support.text import in_words, version_numbers
from gpuup.survey.indexes.client import IndexFacts
from gpuup.survey.indexes.conda import CondaProblem, CondaSolution
from gpuup.survey.machine.facts import Gpu
from gpuup.survey.snapshot import Snapshot

_TURING = (7, 5)
_PYTHONS_TRIED = 4


@dataclass
class CondaAnswer:
    plans: list[Plan] = field(default_factory=list)  # empty if conda-forge cannot serve
    question: CondaProblem | None = None  # what the solver must be asked before the first plan is certain
    rejected: list[Rejection] = field(default_factory=list)


def conda_answer(snapshot: Snapshot, request: Request, facts: IndexFacts) -> CondaAnswer:
    _check_environment(snapshot)
    gpus = groups_of(gpus_to_serve(snapshot, request), all_or_none=bool(request.devices))[0]
    pythons = pythons_of(snapshot, request)
    situation = situation_of(snapshot, request, Listings(facts), gpus, pythons[0])
    answer = CondaAnswer()
    for builds in _fitting_builds(situation, answer.rejected):
        for python in pythons[:_PYTHONS_TRIED]:
            plan = _plan(snapshot, request, situation, builds, python)
            solution = facts.conda.get(problem_of(plan, snapshot))
            if solution and solution.conflict:
                continue
            plan, question = _with_optional(plan, builds, snapshot, facts)
            answer.question = answer.question if answer.plans else question
            answer.plans.append(structs.replace(plan, rejected=tuple(answer.rejected)))
            break
        else:
            wanted = " with ".join(spec_of(each) for each in plan.packages if each.framework and each.index)
            reason = f"the solver finds no `{wanted}` for Python {' or '.join(pythons[:_PYTHONS_TRIED])}"
            answer.rejected += [Rejection(framework=each.framework, build=each.id, reason=reason) for each in builds]
    return answer


def problem_of(plan: Plan, snapshot: Snapshot) -> CondaProblem:
    return CondaProblem(
        specs=tuple(spec_of(package) for package in plan.packages if package.index == CHANNEL),
        variables=tuple(plan.install_env.items()),
        prefix=snapshot.environment.prefix if snapshot.environment and snapshot.origin != "file" else None,
    )


def spec_of(package: Package) -> str:
    """In the form that conda, mamba and micromamba all read alike: "jaxlib >=0.4,<1 cuda12*"."""
    requirement = Requirement(package.requirement)
    clauses = sorted(str(each).partition("+")[0] for each in requirement.specifier)
    versions = ",".join(each.removeprefix("==") if "*" in each else each for each in clauses) or "*"
    return f"{requirement.name} {versions} {package.build or ''}".removesuffix(" * ").strip()


def check_conda_lock(choices: Sequence[Choice], snapshot: Snapshot, gpus: Sequence[Gpu]) -> None:
    _check_environment(snapshot)
    for build in filter(None, (conda_builds().get(choice.build) for choice in choices)):
        driver = snapshot.driver_version(build.vendor)
        if reason := _cuda_misfit(build, [gpu.target for gpu in gpus if gpu.target], driver):
            raise GpuupError(
                f"the lock's {build.framework} does not suit this machine: {reason}",
                hint=f"Plan for it instead: `gpuup install {' '.join(each.framework for each in choices)} --via conda`",
                code="lock-does-not-serve",
            )


def _check_environment(snapshot: Snapshot) -> None:
    if (environment := snapshot.environment) and environment.kind != "conda":
        raise InputError(
            f"{environment.prefix} is not a conda environment",
            hint="Name a conda environment or a new folder with --env, or leave out --via conda.",
        )


def _fitting_builds(situation: Situation, rejected: list[Rejection]) -> Iterator[list[CondaBuild]]:
    """One build for each framework, all for one CUDA version."""
    rows = [row for row in conda_builds().values() if row.framework in situation.frameworks]
    rows = [row for row in rows if row.vendor == situation.vendor]
    for framework in (each for each in situation.frameworks if each not in {row.framework for row in rows}):
        kind = f"{situation.rules.record.platform_title} build" if situation.rules else "build"
        rejected.append(Rejection(framework=framework, build=CHANNEL, reason=f"it has no {kind} of {framework}"))
    for cuda in sorted({row.cuda for row in rows}, key=lambda major: major or 0, reverse=True):
        builds = {row.framework: row for row in reversed(rows) if row.cuda == cuda}
        missing = next((each for each in situation.frameworks if each not in builds), None)
        reason = next(
            filter(None, (_cuda_misfit(build, situation.targets, situation.driver) for build in builds.values())), None
        )
        if reason := reason or (missing and f"{CHANNEL} has no matching build of {missing}"):
            rejected += [Rejection(framework=row.framework, build=row.id, reason=reason) for row in builds.values()]
        else:
            yield [builds[framework] for framework in situation.frameworks]


def _cuda_misfit(build: CondaBuild, targets: Sequence[str], driver: str | None) -> str | None:
    if build.cuda is None or build.vendor is None:
        return None
    for target in targets:
        if not _toolkits(build.cuda, [target]):
            return f"CUDA {build.cuda} cannot serve {target}"
        if build.oldest_target and target_version(target) < target_version(build.oldest_target):
            return f"it has no kernels for {target}"
    toolkits = _toolkits(build.cuda, targets)
    if not toolkits:
        return "no CUDA release serves all these GPUs"
    return rules_for(build.vendor).driver_misfit(toolkits[0], driver)


def _toolkits(major: int, targets: Sequence[str]) -> list[str]:
    releases = [row.cuda for row in cuda_releases() if version_numbers(row.cuda)[0] == major]
    return [cuda for cuda in releases if all(toolkit_serves(cuda, target) for target in targets)]


def _plan(snapshot: Snapshot, request: Request, situation: Situation, builds: list[CondaBuild], python: str) -> Plan:
    packages = [package for build in builds for package in _packages(build, situation, request)]
    variables = {"CONDA_OVERRIDE_CUDA": "", "CONDA_SUBDIR": PLATFORMS.get(situation.architecture, "linux-64")}
    if situation.glibc:
        variables["CONDA_OVERRIDE_GLIBC"] = situation.glibc
    if cuda := builds[0].cuda:
        toolkits = _toolkits(cuda, situation.targets)
        packages.append(Package(requirement=f"cuda-version>={toolkits[0]},<{cuda + 1}", index=CHANNEL))
        if any(target_version(target) < _TURING for target in situation.targets):  # which later cuDNNs leave out
            packages.append(Package(requirement="cudnn<9.11", index=CHANNEL))
        variables["CONDA_OVERRIDE_CUDA"] = (situation.driver and cuda_of_driver(situation.driver)) or toolkits[-1]
    packages.append(Package(requirement=f"python=={python}.*", index=CHANNEL))
    kind = f"CUDA {cuda} build that suits the driver and {in_words(situation.targets)}" if cuda else "CPU build"
    why = f"{CHANNEL}'s newest {kind}"
    return structs.replace(
        bare_plan(snapshot, request, situation),
        route="conda",
        python=python,
        evidence=max((build.evidence for build in builds), key=get_args(Evidence).index),
        choices=tuple(Choice(framework=build.framework, build=build.id, version=None, why=why) for build in builds),
        packages=tuple({package.requirement: package for package in packages}.values()),
        install_env=variables,
        displaces=tuple(sorted(name for build in builds for name in projects_of(build.framework))),
        kept=tuple(each.framework for each in situation.kept),
    )


def _packages(build: CondaBuild, situation: Situation, request: Request) -> Iterator[Package]:
    pins = situation.pins.specifiers
    for name, pattern in build.packages.items():
        specifier = pins.get(build.framework if name == build.lead else name, SpecifierSet())
        if name == build.lead:
            failed = [version for other, version in request.excluded if other == build.id and version]
            specifier &= SpecifierSet(",".join(f"!={version}" for version in failed))
        yield Package(requirement=f"{name}{specifier}", index=CHANNEL, build=pattern or None, framework=build.framework)
    # Left to pip, these would bring a second copy of the framework or of NumPy.
    for name in (each for each in (*build.optional, "numpy") if each in situation.pins.required):
        yield Package(requirement=f"{name}{pins[name]}", index=CHANNEL, framework=build.framework)
    yield from (Package(requirement=name, framework=build.framework) for name in build.wheels)


def _with_optional(
    plan: Plan, builds: list[CondaBuild], snapshot: Snapshot, facts: IndexFacts
) -> tuple[Plan, CondaProblem | None]:
    """Adds each optional package that leaves the frameworks' versions as they are."""
    solution = facts.conda.get(problem_of(plan, snapshot))
    if solution is None:
        return plan, problem_of(plan, snapshot)
    plan = _solved(plan, builds, solution, snapshot)
    named = {Requirement(package.requirement).name for package in plan.packages}
    for name, framework in {name: each.framework for each in builds for name in each.optional}.items():
        if name in named:
            continue
        package = Package(requirement=name, index=CHANNEL, framework=framework, optional=True)
        larger = structs.replace(plan, packages=(*plan.packages, package))
        solution = facts.conda.get(problem_of(larger, snapshot))
        if solution is None:
            return plan, problem_of(larger, snapshot)
        if not solution.conflict and _solved(larger, builds, solution, snapshot).choices == plan.choices:
            plan = larger
        else:
            plan = structs.replace(plan, notes=(*plan.notes, f"Left out, since no build fits: {name}."))
    return plan, None


def _solved(plan: Plan, builds: list[CondaBuild], solution: CondaSolution, snapshot: Snapshot) -> Plan:
    """With the versions and build strings that the solver chose, or left in place."""
    records = dict(snapshot.environment.conda_packages) if snapshot.environment else {}
    records |= {each.name: f"{each.version} {each.build_string}" for each in solution.added}
    choices = []
    for choice, build in zip(plan.choices, builds, strict=True):
        found = {name: records.get(name, "").partition(" ") for name in build.packages}
        shown = [f"{name} {text}" for name, (_, _, text) in found.items() if fnmatchcase(text, build.packages[name])]
        why = f"{choice.why.partition(' (')[0]} ({', '.join(shown)})"
        choices.append(structs.replace(choice, version=found[build.lead][0] or None, why=why))
    return structs.replace(plan, choices=tuple(choices))
