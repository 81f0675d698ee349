"""Makes the job of an order: from a lock where one applies, and else from the request."""

import os
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from gpuup.catalog.packages import frameworks
from gpuup.install.changes import own_distributions
from gpuup.install.conda import plan_of_conda_packages
from gpuup.install.conda_habits import with_conda_habits
from gpuup.install.conda_lock import CONDA_LOCK_NAME, CondaLock, own_header, own_lock_path, read_any_lock
from gpuup.install.destination import destination_folder, find_destination
from gpuup.install.from_lock import job_from_lock
from gpuup.install.job import Job, read_job
from gpuup.install.lockfile import LOCK_NAME, Lock, read_lock
from gpuup.install.locks.asked import asked_in, asked_of, differences, has_other_python, key_of, options_of, read_again
from gpuup.install.locks.header import Asked, Header
from gpuup.install.locks.settling import choose_with_pins
from gpuup.install.order import Order
from gpuup.install.planning import choose_builds
from gpuup.install.record import is_copy, team_lock
from gpuup.install.remarks import against_poetry
from gpuup.install.upkeep.status import lock_of
from gpuup.planner.installed import has_gpu_build
from gpuup.support.dialog import SILENT, Dialog
from gpuup.support.errors import GpuupError, InputError
from gpuup.survey.indexes.sources import find_sources
from gpuup.survey.look import take_snapshot
from gpuup.survey.selection import effective_target
from gpuup.survey.snapshot import MachineChoice
from gpuup.survey.snapshot_group import apart, nodes_with


def prepare(order: Order, dialog: Dialog) -> Job:
    """Return the job with its plans. This changes nothing."""
    _refuse_contradictions(order)
    is_bare, prefix = not order.names_packages, destination_folder(order.where)
    header = own_header(prefix)
    order = _with_remembered_machine(order, header, dialog)
    if order.from_lock:
        return _for_all_nodes(job_from_lock(order, _named_lock(order.from_lock), dialog))
    if order.exact:
        if not (path := lock_of(prefix) or _lock_in(Path.cwd())):
            raise InputError("--exact found no lock to match", hint="Write one with `gpuup lock`.", code="no-lock")
        _warn_if_stale(order, path, dialog)
        return _for_all_nodes(job_from_lock(order, path, dialog))
    path = _lock_in(Path.cwd()) if is_bare and not order.upgrade else None
    if path and (job := _job_from_folders_lock(order, path, prefix, dialog)):
        return _for_all_nodes(job)
    order, specs = with_conda_habits(order, prefix)
    if is_bare and order.upgrade and (asked := _asked_of_environment(prefix)):
        job = read_again(asked, order, dialog)
    else:
        job = read_job(order, dialog) if is_bare or order.names_packages else _job_without_wheels(order)
        asked = replace(asked_of(job, takes_project=is_bare), conda=specs)
        job = replace(job, locking=replace(job.locking, asked=asked))
    return _for_all_nodes(_planned(job, is_bare, dialog))


def _planned(job: Job, is_bare: bool, dialog: Dialog) -> Job:
    order, environment = job.order, job.destination.environment
    has_specs = bool(job.locking.asked and job.locking.asked.conda)
    if has_specs and environment and environment.kind != "conda":
        hint = "Name a conda environment with -n NAME, or a new folder with --env."
        raise InputError(
            f"{environment.prefix} is not a conda environment, so it cannot hold conda's packages", hint=hint
        )
    if order.upgrade:
        job = _upgrading(job, () if is_bare else (*order.frameworks, *job.user.named))
    pins = read_lock(team).pins() | _installed(job) if not order.upgrade and (team := team_lock()) else None
    try:
        job = choose_with_pins(job, pins, dialog) if pins else choose_builds(job, dialog)
    except GpuupError as error:
        if error.code != "no-framework-for-conda":
            raise
        return replace(job, plans=(plan_of_conda_packages(job),))
    return replace(job, plans=(plan_of_conda_packages(job),)) if has_specs and not job.plans[0].choices else job


def _job_without_wheels(order: Order) -> Job:
    destination = find_destination(order.where, dry_run=order.dry_run)
    snapshot = replace(take_snapshot(order.machine, destination.environment), environment=destination.environment)
    sources = find_sources(order.sources, os.environ, prefix=destination.prefix)
    return Job(order=order, destination=destination, snapshot=snapshot, sources=sources)


def _asked_of_environment(prefix: Path) -> Asked | None:
    path = own_lock_path(prefix)
    lock = read_any_lock(path) if path else None
    if lock is None or lock.header.asked:
        return lock.header.asked if lock else None
    # Version 1 does not tell which of its packages were asked for.
    names = lock.pins() if isinstance(lock, Lock) else {}
    asked = asked_in(lock) if isinstance(lock, Lock) else Asked()
    lines = tuple(key_of(line) if key_of(line) in names else line for line in asked.requirements)
    return Asked(frameworks=tuple(choice.framework for choice in lock.header.machines[0].choices), requirements=lines)


def _for_all_nodes(job: Job) -> Job:
    """Refuse a plan that serves only some of the machines that --from names."""
    paths, plan = job.order.machine.snapshot_group, job.plans[0]
    if paths and plan.vendor:
        targets = {gpu.target for gpu in job.snapshot.gpus if gpu.target and not gpu.integrated}
        # An override names one machine's GPUs, and would be wrong on the others.
        posing = {gpu.target for gpu in job.snapshot.gpus if effective_target(gpu, plan.env) != gpu.target}
        lost = targets - set(plan.targets) or (targets & posing if len(targets) > 1 else set())
        if lost:
            groups = filter(None, (sorted(targets - lost), sorted(lost)))
            raise apart({", ".join(group): nodes_with(paths, group) for group in groups})
    return job


def _refuse_contradictions(order: Order) -> None:
    if order.upgrade and (order.from_lock or order.exact):
        hint = "`gpuup lock --upgrade` moves the lock."
        raise InputError("--upgrade contradicts --from-lock and --exact", hint=hint, code="usage")
    if (order.exact or order.from_lock) and (order.names_packages or options_of(order)):
        option, hint = "--from-lock" if order.from_lock else "--exact", "Add other packages with a second command."
        raise InputError(f"{option} installs exactly what the lock holds", hint=hint, code="usage")


def _named_lock(path: Path) -> Path:
    return _lock_in(path) or (path / LOCK_NAME if path.is_dir() else path)


def _lock_in(folder: Path) -> Path | None:
    return next((path for path in (folder / LOCK_NAME, folder / CONDA_LOCK_NAME) if path.is_file()), None)


def _with_remembered_machine(order: Order, header: Header | None, dialog: Dialog) -> Order:
    """An environment that was made for a cluster's nodes stays theirs when it is changed on the login node."""
    stack = header.machines[0] if header else None
    if not header or not stack or not stack.targets or order.cpu or order.machine != MachineChoice():
        return order
    here = take_snapshot(order.machine)
    is_elsewhere = header.placement and header.placement.is_elsewhere
    if any(gpu.target in stack.targets for gpu in here.gpus) or not (is_elsewhere or here.host.login_node):
        return order
    dialog.note(f"The environment is for {stack.title}, and stays so. --for-gpu, --device or --cpu changes that.")
    return replace(order, machine=MachineChoice(for_gpus=stack.targets, for_driver=stack.driver))


def _job_from_folders_lock(order: Order, path: Path, prefix: Path, dialog: Dialog) -> Job | None:
    """Return the job of a bare install beside a lock, or None if the lock is only this environment's own record."""
    lock = read_any_lock(path)
    asked = lock.header.asked
    if order.via_is_named and (order.via == "conda") != isinstance(lock, CondaLock):
        return None
    if is_copy(path, prefix / path.name) and not (asked and (asked.takes_project or asked.requirement_files)):
        with suppress(InputError):
            read_job(order, SILENT)
            return None
    if asked is None:
        return job_from_lock(order, path, dialog)
    wanted = replace(asked, options=asked.options | options_of(order))
    if wanted == asked and not (asked.takes_project or asked.requirement_files or asked.declared):
        return job_from_lock(order, path, dialog)
    python, via = lock.header.machines[0].python, "conda" if isinstance(lock, CondaLock) else "wheels"
    where = replace(order.where, python_version=order.where.python_version or python)
    job = read_again(wanted, replace(order, where=where, via=via), SILENT)
    changed = differences(asked, job.locking.asked or Asked())
    if wanted == asked and not changed:
        locked = job_from_lock(order, path, dialog)
        plan = locked.plans[0]
        warnings = against_poetry(plan) if job.reading.tool == "poetry" and locked.locked else []
        return replace(locked, plans=(replace(plan, warnings=(*plan.warnings, *warnings)), *locked.plans[1:]))
    if has_other_python(asked, job, python):
        job = read_again(wanted, replace(order, via=via), SILENT)
    if not is_copy(path, prefix / path.name):
        why = _changed_since(changed) if changed else "these options differ"
        dialog.warn(
            f"{path.name} does not fit: {why}. Its versions are kept where they can be. `gpuup lock` updates it."
        )
        job = replace(job, locking=replace(job.locking, source=path))
    pins = lock.pins() if isinstance(lock, Lock) else {}
    return choose_with_pins(job, _installed(job) | pins, dialog)


def _warn_if_stale(order: Order, path: Path, dialog: Dialog) -> None:
    asked = read_any_lock(path).header.asked
    if asked and (asked.takes_project or asked.requirement_files) and path.parent.samefile("."):
        with suppress(InputError):
            if changed := differences(asked, read_again(asked, order, SILENT).locking.asked or asked):
                dialog.warn(f"{path.name} does not fit: {_changed_since(changed)}. `gpuup lock` updates it.")


def _changed_since(changed: list[str]) -> str:
    return f"the project's files have changed since ({', '.join(changed[:5])})"


def _installed(job: Job) -> dict[str, str]:
    return {name: found.version for name, found in own_distributions(job.destination.environment).items()}


def _upgrading(job: Job, lines: tuple[str, ...]) -> Job:
    """Return the job with no liking for the installed versions of these packages, or with none named, of any."""
    installed, named = _installed(job), tuple(map(key_of, lines))
    moving = set(named or installed)
    for record in (record for record in frameworks() if record.name in moving):
        moving |= set(filter(record.includes, installed))
    preferred = {name: version for name, version in installed.items() if name not in moving}
    job = replace(job, locking=replace(job.locking, preferred=preferred, upgraded=named))
    environment = job.snapshot.environment
    # The planner keeps a build that it sees in place. With no GPU here, it must still see one that needs a GPU.
    if environment and (job.snapshot.gpus or not any(has_gpu_build(environment, each.name) for each in frameworks())):
        staying = tuple(found for found in environment.distributions if found.name not in moving)
        job = replace(job, snapshot=replace(job.snapshot, environment=replace(environment, distributions=staying)))
    return job
