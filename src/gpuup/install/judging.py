"""Resolves a plan together with the user's packages, and judges the result before anything is downloaded."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.version import Version

from gpuup.binaries.verdict import judge_wheels
from gpuup.catalog.builds import projects_of
from gpuup.catalog.packages import frameworks_among, package_provided_by, package_record
from gpuup.install.add_ons import wanted_versions
from gpuup.install.changes import is_broken, needs_of_others, own_distributions
from gpuup.install.files import demands_hashes, enforce_hashes, from_cache, list_files
from gpuup.install.job import Job
from gpuup.install.lockfile import Locked, file_name, location
from gpuup.install.order import CandidateError, ConflictError, refuse_impossible
from gpuup.install.planning import users_problem
from gpuup.install.project import lock_project
from gpuup.install.proof import cpu_frameworks, refuse_unless_served, targets_of
from gpuup.install.resolve import Resolution, ResolutionProblem, dependents, resolve
from gpuup.install.unlisted import judge_unlisted
from gpuup.planner.clashes import conflicts, rivals_of
from gpuup.planner.plan import GpuPackage, Plan
from gpuup.steps.uv import UnresolvableError
from gpuup.support.dialog import Dialog
from gpuup.support.errors import GpuupError
from gpuup.support.text import in_words, matches
from gpuup.survey.project.requirements import name_of


def resolve_plan(job: Job, plan: Plan, dialog: Dialog, *, present: dict[str, str] | None = None) -> Resolution:
    """Return the plan's exact packages and files. Raise CandidateError if another plan might do better.

    `present` holds the versions that conda supplies.
    """
    refuse_impossible(plan.gpu_packages)
    if job.locked is not None:
        resolution = Resolution(packages=job.locked)
    else:
        with dialog.task("Resolving"):
            resolution = _resolved(job, plan, problem_of(job, plan, present or {}), dialog)
    for group in conflicts([package.name for package in resolution.packages]):
        if not job.plain.keys() >= set(group):
            raise CandidateError(f"{in_words(group)} would both be installed, and they overwrite each other")
        dialog.warn(f"Your packages ask for both {in_words(group)}, which may overwrite each other.")
    # The project's own folder is no download.
    own = [
        package
        for package in resolution.packages
        if package.table.get("directory", {}).get("path") == job.reading.folder
    ]
    packages = (*enforce_hashes([package for package in resolution.packages if package not in own], job, plan), *own)
    _read_file_lists(packages, job, plan, dialog)
    for requirement in resolution.left_out:
        dialog.note(f"{requirement} is left out: no release of it fits.")
    if older := _held_back(job, plan, resolution):
        dialog.warn(f"No build for this machine fits the newest releases, so these are older: {', '.join(older)}.")
    resolution = replace(resolution, packages=packages)
    rows = judge_unlisted(job, replace(plan, gpu_packages=tuple(_as_resolved(job, plan, resolution))), resolution)
    refuse_impossible(rows)
    return replace(resolution, gpu_packages=rows)


def _as_resolved(job: Job, plan: Plan, resolution: Resolution) -> Iterator[GpuPackage]:
    """Yield the verdicts with the resolved versions, without those on packages that are no longer needed."""
    packages = {package.name: package for package in resolution.packages}
    for row in plan.gpu_packages:
        package = packages.get(row.stand_in or row.name)
        if package is None:
            if row.name in job.asked or row.verdict in ("left_out", "replaced"):
                yield row
        elif row.verdict == "build" and file_name(job.file_of(package, plan) or {}).endswith(".whl"):
            yield replace(row, version=package.version, verdict="ready", reason="your sources have a wheel of it")
        else:
            yield replace(row, version=package.version or row.version)


def problem_of(job: Job, plan: Plan, present: dict[str, str]) -> ResolutionProblem:
    problem, installed = users_problem(job, plan.python), own_distributions(job.destination.environment)
    planned = {name_of(package.requirement) for package in plan.packages}
    # Another build's pins, and a planned package's checkout, give way to the plan.
    displaced = {name for name in map(name_of, job.user.named) if matches(name, plan.displaces)}
    displaced |= {name for name in plan.displaces if not set(name) & set("*?[")}
    kept: dict[str, str] = {}
    for framework in plan.kept:
        own = [name for name in installed if package_record(framework).includes(name) or name in projects_of(framework)]
        kept |= {name: installed[name].version for name in own if name not in planned}
        # A dependency on onnxruntime must not replace the onnxruntime-gpu that is to stay.
        displaced |= set(rivals_of(framework, installed)) if own else set()
    displaced |= {row.name for row in plan.gpu_packages if row.verdict == "left_out"}
    # A source that the catalog named gives way to a wheel that it has found since.
    from_index = {name_of(package.requirement) for package in plan.packages if package.index and not package.framework}
    dropped = {line for name, line in job.placed.items() if name in from_index}
    problem = replace(
        problem,
        user=replace(problem.user, named=[line for line in problem.user.named if line not in dropped]),
        unbuilt={name: source for name, source in problem.unbuilt.items() if name not in from_index},
    )
    packages = plan.packages
    if demands_hashes(job.user):
        packages = tuple(each for each in packages if not each.optional or name_of(each.requirement) in job.user.hashes)
    found = sorted((Version(file.version), file.project) for file in job.facts.found)
    at_hand = {project: str(version) for version, project in found if not version.is_prerelease}
    plain = {name: pin.version for name, pin in job.plain.items() if pin.version}
    return replace(
        problem,
        packages=packages,
        sources=replace(job.sources, no_index=job.sources.no_index or plan.no_index),
        variables=plan.install_env,
        excluded=tuple(sorted(displaced - planned - present.keys())),
        preferred={**plain, **at_hand, **problem.preferred},
        present=kept | present,
        follows_dependencies=job.order.from_lock is None,
    )


def _resolved(job: Job, plan: Plan, problem: ResolutionProblem, dialog: Dialog) -> Resolution:
    held = job.held if plan.python == job.destination.pythons[0] else {}
    # An add-on's own index may have it under a label.
    held = {
        name: version
        for name, version in held.items()
        if name not in map(name_of, (each.requirement for each in plan.packages))
    }
    problem = problem.constrained(f"{name}=={version}" for name, version in held.items())
    try:
        resolution = _plain_if_it_serves(job, plan, problem) or resolve(problem, dialog.detail)
        resolution = _considerate(job, problem, resolution, dialog)
        if job.project:
            resolution = lock_project(job, plan, replace(problem, packages=resolution.tied), dialog)
    except UnresolvableError as error:
        raise ConflictError(error, frameworks=_to_blame(job, plan, problem, dialog)) from error
    if moved := [name for name in held if name in resolution.pins and resolution.pins[name].version != held[name]]:
        cause = GpuupError(f"{plan.summary} would hold {in_words(moved)} back")
        raise ConflictError(cause, frameworks=[choice.framework for choice in plan.choices])
    named = frameworks_among(name_of(package.requirement) for package in plan.packages)
    known = {*plan.kept, *named, *(choice.framework for choice in plan.choices)}
    if unplanned := [name for name in frameworks_among(resolution.pins) if name not in known]:
        cause = GpuupError(f"the packages also need {in_words(unplanned)}", hint="Name that in the command.")
        raise ConflictError(cause, unplanned=unplanned)
    if _calls_for_another_plan(job, plan, resolution):
        raise ConflictError(GpuupError("the resolution has GPU packages to judge"), found=resolution.pins)
    if job.project:
        return resolution
    built = replace(
        resolution, pins={name: pin for name, pin in resolution.pins.items() if name not in resolution.unbuilt}
    )
    sources = [
        Locked(table={"name": name, **source.origin} | ({"version": source.version} if not source.line else {}))
        for name, source in resolution.unbuilt.items()
    ]
    packages = (*list_files(replace(problem, unbuilt={}), built, dialog), *sources)
    return replace(resolution, packages=tuple(sorted(packages, key=lambda package: package.name)))


def _calls_for_another_plan(job: Job, plan: Plan, resolution: Resolution) -> bool:
    """Return whether the resolution holds an add-on that was not judged, or was judged at another release."""
    judged, planned = wanted_versions(job), {name_of(package.requirement) for package in plan.packages}
    settled = {row.name for row in plan.gpu_packages if row.verdict == "replaced"}
    for name, pin in resolution.pins.items():
        record = package_provided_by(name)
        is_open = record and record.ways and name not in planned | settled and not matches(name, _companions(plan))
        if is_open and (name not in judged or (pin.version and judged[name] != pin.version)):
            return True
    return False


def _companions(plan: Plan) -> list[str]:
    return [pattern for package in plan.packages for pattern in package.companions]


def _plain_if_it_serves(job: Job, plan: Plan, problem: ResolutionProblem) -> Resolution | None:
    """Return the first resolution if the plan asks for nothing but what that holds, from where it has it."""
    if not job.plain or plan.python != job.destination.pythons[0] or job.project or plan.install_env or plan.no_index:
        return None
    if job.plain.keys() & {*problem.excluded, *problem.present}:
        return None
    # The first resolution knew neither the installed builds' labels nor the wheels at hand.
    has_moved = any(problem.preferred.get(name) != pin.version for name, pin in job.plain.items())
    if job.destination.environment and (has_moved or not problem.follows_dependencies):
        return None
    for package in problem.packages:
        wanted, pin = Requirement(package.requirement), job.plain.get(name_of(package.requirement))
        if package.index or wanted.extras or not pin or "+" in (pin.version or "+"):
            return None
        if not wanted.specifier.contains(str(pin.version), prereleases=True):
            return None
    unbuilt = {name: source for name, source in problem.unbuilt.items() if name in job.plain}
    return Resolution(pins=job.plain, tied=problem.packages, unbuilt=unbuilt)


def _considerate(job: Job, problem: ResolutionProblem, resolution: Resolution, dialog: Dialog) -> Resolution:
    """Also meet the requirements of the environment's other packages, if the plan allows it."""
    versions = {name: pin.version for name, pin in resolution.pins.items()}
    pinned = {name_of(package.requirement) for package in problem.packages if "==" in package.requirement}
    needs = [need for _, need in needs_of_others(versions, job.destination.environment)]
    needs = [need for need in needs if name_of(need.name) not in pinned]
    if not any(is_broken(need, versions) for need in needs):
        return resolution
    try:
        stricter = resolve(problem.constrained(f"{need.name}{need.specifier}" for need in needs), dialog.detail)
    except UnresolvableError:
        return resolution
    return stricter if stricter.left_out == resolution.left_out else resolution


def _to_blame(job: Job, plan: Plan, problem: ResolutionProblem, dialog: Dialog) -> list[str]:
    """Return the frameworks that fail alone beside the user's packages. Raise if those fail with no framework."""
    names = [choice.framework for choice in plan.choices]
    if not job.plain and (problem.user.named or problem.user.unnamed):
        builds = tuple(project for name in names for project in projects_of(name))
        resolve(replace(problem, packages=(), excluded=(*problem.excluded, *builds)), dialog.detail)
    if len(names) == 1:
        return names
    failing = []
    for name in names:
        own = tuple(package for package in problem.packages if package.framework == name)
        others = tuple(project for other in names if other != name for project in projects_of(other))
        try:
            resolve(replace(problem, packages=own, excluded=(*problem.excluded, *others)), dialog.detail)
        except UnresolvableError:
            failing.append(name)
    return failing or names


def _held_back(job: Job, plan: Plan, resolution: Resolution) -> list[str]:
    """Return the packages that need a framework, and that come older than plain uv gives them."""
    planned = {name_of(package.requirement) for package in plan.packages}
    older = []
    for name in sorted(dependents(job.plain, frameworks_among(job.plain)) & resolution.pins.keys() - planned):
        plain, taken = job.plain[name].version if name in job.plain else None, resolution.pins[name].version
        if plain and taken and Version(taken) < Version(plain):
            older.append(f"{name} {taken} (not {plain})")
    return older


def _read_file_lists(packages: Sequence[Locked], job: Job, plan: Plan, dialog: Dialog) -> None:
    """Refuse a build whose wheels plainly lack the GPU's kernels. Range requests read their lists of files."""
    installed = {name: found.version for name, found in own_distributions(job.destination.environment).items()}
    for framework in (choice.framework for choice in plan.choices if choice.framework not in cpu_frameworks(job, plan)):
        own = [package for package in plan.packages if package.framework == framework]
        patterns = [pattern for package in own for pattern in (name_of(package.requirement), *package.companions)]
        chosen = [package for package in packages if matches(package.name, patterns)]
        files = filter(None, (job.file_of(from_cache(package), plan) for package in chosen))
        places = [job.sources.credentials.reveal(place) for place in map(location, files) if place.endswith(".whl")]
        is_in_place = all(installed.get(package.name) == package.version for package in chosen)
        if not places or is_in_place or (job.sources.offline and any("://" in place for place in places)):
            continue
        for target in targets_of(job.snapshot, plan):
            driver, variables = job.snapshot.driver_version(plan.vendor), job.sources.uv_variables()
            coverage = judge_wheels(places, target, driver=driver, framework=framework, variables=variables)
            refuse_unless_served(framework, coverage, dialog.detail)
