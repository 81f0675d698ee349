"""Makes a job of a lock: its very packages if it knows the machine, and else the nearest that serve."""

import os
import shlex
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from gpuup.install.conda_lock import CondaLock, read_any_lock
from gpuup.install.destination import find_destination
from gpuup.install.job import Job, checked_order
from gpuup.install.lockfile import (
    LOCK_NAME,
    Lock,
    Locked,
    Locking,
    file_name,
    is_remote,
    location,
    read_lock_if_any,
    versions_of,
)
from gpuup.install.locks.asked import asked_in, differences, read_again, read_as_locked
from gpuup.install.locks.damage import RESTORE
from gpuup.install.locks.header import LockedStack
from gpuup.install.locks.serving import best_first, plan_from
from gpuup.install.locks.settling import choose_with_pins, settle
from gpuup.install.locks.sharing import relocated
from gpuup.install.order import Order
from gpuup.planner.conda import check_conda_lock
from gpuup.planner.plan import Choice, Plan
from gpuup.steps.packages import describe_changes
from gpuup.support.dialog import SILENT, Dialog
from gpuup.support.errors import GpuupError, InputError
from gpuup.survey.indexes.sources import find_sources
from gpuup.survey.look import take_snapshot


def job_from_lock(order: Order, path: Path, dialog: Dialog) -> Job:
    order, lock = checked_order(replace(order, from_lock=path)), read_any_lock(path)
    if order.via == "conda" and isinstance(lock, Lock):
        raise InputError(f"the lock {path} holds wheels, not conda's packages", hint="Leave out --via conda.")
    if order.via_is_named and order.via != "conda" and isinstance(lock, CondaLock):
        raise InputError(f"the lock {path} holds conda's packages, not wheels", hint="Leave out --via.")
    python = lock.header.machines[0].python
    where = replace(order.where, python_version=order.where.python_version or python)
    if where.python_version != python:
        raise InputError(f"the lock {path} is for Python {python}", hint="Leave out --python-version.")
    destination = find_destination(where, dry_run=order.dry_run, asked_by="the lock")
    job = Job(
        order=order,
        destination=destination,
        snapshot=replace(take_snapshot(order.machine, destination.environment), environment=destination.environment),
        sources=find_sources(order.sources, os.environ, prefix=destination.prefix),
        locking=Locking(asked=lock.header.asked, source=path.absolute()),
    )
    stacks, reasons = best_first(lock.header.machines, job.snapshot), []
    for stack in stacks:
        plan = plan_from(stack, job.snapshot, order)
        if isinstance(plan, Plan):
            job = replace(
                job, plans=(plan,), on_cpu=stack.settings.on_cpu, locking=replace(job.locking, name=stack.name)
            )
            if isinstance(lock, CondaLock):
                return _conda_job(lock, job)
            packages = relocated(lock.packages[stack.name], stack, job, _seen_before(lock, path, job))
            if lacking := [each.name for each in packages if each.files and not job.file_of(each, plan)]:
                plan = f"it has no file of {lacking[0]} for this system"
            else:
                return replace(job, locked=tuple(_checked(package, path, job) for package in packages))
        reasons.append(plan)
    if isinstance(lock, CondaLock):
        command = shlex.join(["gpuup", "install", *map(_pinned, stacks[0].choices), "--via", "conda"])
        hint = f"Plan for this machine instead: {command}"
        raise GpuupError(f"the lock does not serve this machine: {reasons[0]}", hint=hint, code="lock-does-not-serve")
    dialog.note(f"The lock does not know this machine: {reasons[0]}. Its other versions are kept.")
    return _adapted(lock, stacks[0], path, replace(order, where=where), dialog)


def _seen_before(lock: Lock, path: Path, job: Job) -> list[Locked]:
    """Return the packages of the environments' own locks, which hold the local addresses that a shared one lacks."""
    prefixes = (path.parent / (lock.header.environment or ".venv"), job.destination.prefix)
    return [package for prefix in prefixes for package in read_lock_if_any(prefix / LOCK_NAME)[1]]


def _pinned(choice: Choice) -> str:
    return f"{choice.framework}=={choice.version}" if choice.version else choice.framework


def _conda_job(lock: CondaLock, job: Job) -> Job:
    plan = replace(job.plans[0], route="conda")
    check_conda_lock(lock.stack.choices, job.snapshot, [gpu for gpu in job.snapshot.gpus if gpu.index in plan.gpus])
    return replace(job, plans=(plan,), user=lock.wheel_requirements())


def _adapted(lock: Lock, nearest: LockedStack, path: Path, order: Order, dialog: Dialog) -> Job:
    """Plan the lock's request for this machine, with all of the lock's versions that fit."""
    asked, before = asked_in(lock), lock.versions(nearest.name)
    # The lock's folder may hold its files, and the project's files may name indexes.
    links = [str(folder) for folder in (path.parent, path.parent / nearest.name) if any(folder.glob("*.whl"))]
    order = replace(order, sources=replace(order.sources, find_links=(*order.sources.find_links, *links)))
    job = None
    if path.parent.samefile(".") and (asked.takes_project or asked.requirement_files):
        with suppress(InputError):
            job = read_again(asked, order, SILENT)
    if job is None or differences(asked, job.locking.asked or asked):
        job = read_as_locked(asked, order, dialog)
    locking = Locking(asked=asked, source=path.absolute(), name=nearest.name, nearest=before)
    job = choose_with_pins(replace(job, locking=locking), lock.pins(nearest.name), dialog)
    if not job.may_resolve or job.plans[0].route != "wheels":
        return job
    job, resolution = settle(job, dialog)
    changes = describe_changes(before, versions_of(resolution.packages))
    note = f"These differ from the lock's packages for {nearest.title}: {', '.join(changes) or 'none'}."
    first = replace(job.plans[0], notes=(*job.plans[0].notes, note, "`gpuup lock` adds this machine to the lock."))
    return replace(job, plans=(first, *job.plans[1:]))


def _checked(package: Locked, path: Path, job: Job) -> Locked:
    """Return the package with only the files that have a hash. Refuse it if none of them can serve."""
    if "vcs" in package.table and package.table["vcs"].get("commit-id"):
        return package
    if checkout := package.table.get("directory"):
        if not os.path.isdir(location(checkout)):
            message = f"the lock takes {package.name} from {location(checkout)}, which is not here"
            raise InputError(message, hint="Move the lock with its project.", code="locked-file-missing")
        return package
    package = package.without_unhashed()
    if at_hand := [file for file in package.files if is_remote(file) or os.path.exists(location(file))]:
        package = package.with_only(*at_hand)
    file = job.file_of(package, job.plans[0])
    if not file or not file.get("hashes"):
        problem = "no hash for" if file else "no file for this machine of"
        raise InputError(f"the lock {path} has {problem} {package.name}", hint=RESTORE, code="bad-lock")
    if not is_remote(file) and not os.path.exists(location(file)):
        raise InputError(
            f"the lock takes {package.name} from {file_name(file)}, which is not here or on this machine's indexes",
            hint="Name the folder that holds it with --find-links, or its index with --index-url.",
            code="locked-file-missing",
        )
    return package
