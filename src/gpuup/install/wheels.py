"""The route of wheels: the difference that a plan makes to an environment, and the steps that apply it."""

import os
from collections.abc import Callable, Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from gpuup.catalog.packages import frameworks_among
from gpuup.install.changes import Changes, compare, is_broken, needs_of_others, own_distributions
from gpuup.install.compiling import build_packages, is_outdated, needs_compiling
from gpuup.install.files import Size, check_space, fetch_unhashed, from_cache, measure, temporary_lock
from gpuup.install.job import Job
from gpuup.install.judging import resolve_plan
from gpuup.install.lockfile import LOCK_NAME, Locked, file_name, read_lock_if_any, rebuilt
from gpuup.install.own_pip import write_pip
from gpuup.install.resolve import Resolution, dependents
from gpuup.install.upkeep.additions import add_small_packages
from gpuup.planner.plan import Plan
from gpuup.steps.basic import CommandError
from gpuup.steps.change import Change
from gpuup.steps.step import Context
from gpuup.steps.uv import run_uv, uninstall
from gpuup.support.dialog import Dialog
from gpuup.support.errors import GpuupError, NetworkError
from gpuup.support.text import count, in_words
from gpuup.survey.project.requirements import name_of


class Action(Struct, frozen=True):
    """One step of applying a plan. A dry run prints the descriptions of the very actions that a real run takes."""

    description: str
    apply: Callable[[Change], object]


class Proposal(Struct, frozen=True, kw_only=True):
    """A resolved and judged plan, ready to be shown and applied."""

    resolution: Resolution | None = None  # None if no index may be asked.
    versions: dict[str, str | None] | None = None
    changes: tuple[str, ...] = ()
    size: Size = Size()
    actions: tuple[Action, ...] = ()
    question: str = ""  # What the user must agree to even for a new environment.


def propose_wheels(job: Job, plan: Plan, dialog: Dialog) -> Proposal:
    environment = job.destination.environment
    is_resolved = job.may_resolve or job.locked is not None
    resolution = resolve_plan(job, plan, dialog) if is_resolved else Resolution()
    planned = {name_of(package.requirement) for package in plan.packages}
    condas = {name for name, found in own_distributions(environment).items() if found.installer == "conda"}
    changes = Changes()
    job = replace(job, reading=replace(job.reading, unbuilt={**job.unbuilt, **resolution.unbuilt}))
    to_build = _to_build(resolution, job, plan)
    if is_resolved:
        reinstall = (condas & planned) | _without_known_hash(resolution.packages, job, plan)
        if job.locked:
            in_place = read_lock_if_any(job.destination.prefix / LOCK_NAME)[1]
            reinstall |= {package.name for package in rebuilt(job.locked, in_place)}
        reinstall |= _to_build_again(to_build, resolution, job, plan)
        changes = compare(
            resolution.packages, environment, displaces=plan.displaces, reinstall=reinstall, exact=job.order.exact
        )
    arriving = {package.name: package.version for package in changes.install}
    settled = {*(package.name for package in resolution.packages), *changes.remove}
    for owner, need in needs_of_others(settled, environment):
        if is_broken(need, arriving):
            dialog.warn(f"{owner} needs {need.name}{need.specifier}, which this plan replaces")
    if taken := sorted(condas & {*arriving, *changes.remove}):
        dialog.warn(f"conda installed {in_words(taken)}, and will not know of this change. --via conda avoids that.")
    size = measure(changes.install, job, plan)
    actions = []
    if environment is None and job.order.via == "wheels":
        origin = "" if plan.python in job.destination.interpreters else ", which uv will download"
        description = f"Create {job.destination.prefix} with Python {plan.python}{origin}"
        actions.append(Action(description, partial(_create_environment, job=job, python=plan.python)))
    description = "Check disk space, then install the packages with uv, checking their hashes"
    ready = replace(changes, install=tuple(package for package in changes.install if package.name not in to_build))
    actions.append(Action(description, partial(apply_changes, changes=ready, size=size, job=job, plan=plan)))
    # What others need comes first, and a project's folders last.
    sources = sorted(
        (package for package in changes.install if package.name in to_build),
        key=lambda package: (-len(dependents(resolution.pins, [package.name])), "directory" in package.table),
    )
    if names := [package.name for package in sources] if is_resolved else to_build:
        description = f"Build {in_words(names)} in the environment, without isolation, against what it then holds"
        actions.append(Action(description, partial(build_packages, packages=sources, job=job, plan=plan)))
    return Proposal(
        resolution=resolution if is_resolved else None,
        versions={package.name: package.version for package in resolution.packages} if is_resolved else None,
        changes=changes.lines,
        size=size,
        actions=tuple(actions),
    )


def _to_build(resolution: Resolution, job: Job, plan: Plan) -> list[str]:
    """Return the packages that are built once the others are in place."""
    rows = resolution.gpu_packages or plan.gpu_packages
    names = [row.stand_in or row.name for row in rows if row.verdict == "build"]
    names += [name for name, source in job.unbuilt.items() if source.needs_toolchain]
    names += [package.name for package in job.locked or () if needs_compiling(package, job, plan)]
    files = {package.name: job.file_of(package, plan) or {} for package in resolution.packages}
    return [name for name in dict.fromkeys(names) if not file_name(files.get(name, {})).endswith(".whl")]


def _to_build_again(names: Sequence[str], resolution: Resolution, job: Job, plan: Plan) -> set[str]:
    """Return those whose installed copy was not built by gpuup for these GPUs and these frameworks."""
    stack, earlier = read_lock_if_any(job.destination.prefix / LOCK_NAME)
    installed = own_distributions(job.destination.environment)
    is_moved = any(
        package.name not in installed or installed[package.name].version != package.version
        for package in resolution.packages
        if frameworks_among([package.name])
    )
    if is_moved or stack is None or stack.targets != plan.targets:
        return set(names)
    outdated = (each.name for each in resolution.packages if each.name in names and is_outdated(each, job, plan))
    return (set(names) - {package.name for package in earlier}).union(outdated)


def apply_changes(change: Change, changes: Changes, size: Size, job: Job, plan: Plan) -> None:
    if not changes.lines:
        return
    prefix = job.destination.prefix
    try:
        check_space(prefix, size.unpacked)
    except GpuupError:
        # Asking uv what its cache holds takes time, and matters only now.
        if not all(package.is_hashed for package in changes.install):
            raise
        told = _run_install(changes.install, job, plan, change, dry_run=True)
        check_space(prefix, size.unpacked, in_cache="Would download" in told)
    packages = fetch_unhashed(changes.install, job, plan, change.dialog)
    if not changes.remove and add_small_packages(change, packages, size, job, plan):
        return
    with change.installing(arriving={package.name: package.version for package in packages}, leaving=changes.remove):
        if changes.remove:
            uninstall(prefix, changes.remove, change.log)
        if packages:
            _run_install([from_cache(package) for package in packages], job, plan, change)


def _without_known_hash(packages: Sequence[Locked], job: Job, plan: Plan) -> set[str]:
    """Return the packages that the lock needs a download of, even if they are in place, to learn their hashes."""
    _, earlier = read_lock_if_any(job.destination.prefix / LOCK_NAME)
    known = {(package.name, package.version) for package in earlier if package.is_hashed}
    files = {
        package.name: job.file_of(package, plan) for package in packages if (package.name, package.version) not in known
    }
    return {name for name, file in files.items() if file and not file.get("hashes")}


def _create_environment(change: Change, job: Job, python: str) -> None:
    interpreter = job.destination.interpreters.get(python)
    arguments = ["venv", "--no-project", "--allow-existing", "--python", interpreter or python]
    try:
        with change.installing():
            run_uv(
                f"make an environment with Python {python}",
                [*arguments, job.destination.prefix],
                change.log,
                sources=job.sources,
            )
            write_pip(change)
    except (CommandError, NetworkError) as error:
        if interpreter:
            raise
        hint = f"Install Python {python} with your package manager, conda or pyenv, and put it on PATH."
        raise GpuupError(f"could not download Python {python}", details=error.details, hint=hint) from error


def _run_install(packages: Sequence[Locked], job: Job, plan: Plan, context: Context, *, dry_run: bool = False) -> str:
    # The sources also serve the build requirements of source archives.
    sources = replace(job.sources, no_index=job.sources.no_index or plan.no_index)
    title = "Checking uv's cache" if dry_run else f"Installing {count(len(packages), 'package')}"
    with temporary_lock(packages, sources) as lock, context.dialog.task(title) as task:
        arguments = ["pip", "install", "--preview-features=pylock", "--python", str(job.interpreter), "-r", str(lock)]
        present = own_distributions(job.destination.environment)
        arguments += [f"--reinstall-package={package.name}" for package in packages if package.name in present]
        arguments += ["--dry-run"] if dry_run else []
        # The proof imports most of a framework, on one core. With many cores, compiling all of it first is quicker.
        arguments += ["--compile-bytecode"] if len(os.sched_getaffinity(0)) >= 8 and not dry_run else []
        return run_uv(
            "install the packages", arguments, context.log, variables=plan.install_env, sources=sources, progress=task
        ).stderr
