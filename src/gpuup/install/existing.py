"""Changes the packages of an environment that exists, for repairs. The caller asks, and proves."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from gpuup.install.changes import Changes
from gpuup.install.destination import existing_destination
from gpuup.install.files import measure
from gpuup.install.job import Job
from gpuup.install.judging import resolve_plan
from gpuup.install.lockfile import LOCK_NAME, Locked, read_lock_if_any
from gpuup.install.locks.settling import settle
from gpuup.install.order import ConflictError, Order
from gpuup.install.planning import choose_builds
from gpuup.install.proof import settings_for, with_verified
from gpuup.install.record import write_locks
from gpuup.install.wheels import apply_changes
from gpuup.planner.plan import Package, Plan
from gpuup.steps.change import Change
from gpuup.steps.settings import write_settings
from gpuup.steps.uv import UnresolvableError
from gpuup.support.dialog import Dialog
from gpuup.support.errors import NoPlanError
from gpuup.support.text import minor_version
from gpuup.survey.environment.facts import Environment
from gpuup.survey.environment.interpreter import framework_distributions, installed_frameworks, read_environment
from gpuup.survey.environment.settings import Settings
from gpuup.survey.indexes.sources import Sources, find_sources
from gpuup.survey.project.requirements import name_of
from gpuup.survey.snapshot import Snapshot
from gpuup.verification.result import Result


class Update(Struct, frozen=True, kw_only=True):
    """Exact packages for an environment, with the plan that they come from."""

    plan: Plan
    packages: tuple[Locked, ...] = ()
    settings: Settings | None = None  # None leaves them as they are.


def locked_update(environment: Environment) -> Update:
    """Return what the environment's lock holds, which is nothing if it has none."""
    stack, packages = read_lock_if_any(Path(environment.prefix, LOCK_NAME))
    python = minor_version(environment.python_version)
    if stack is None:
        return Update(plan=Plan(route="wheels", vendor=None, evidence="ran without a GPU", python=python))
    return Update(plan=replace(stack.as_plan(), python=python), packages=packages)


def replanned_update(frameworks: Sequence[str], snapshot: Snapshot, sources: Sources, dialog: Dialog) -> Update:
    """Return the builds of these frameworks that `gpuup install` would try first."""
    job = _job(snapshot, sources)
    job = choose_builds(replace(job, order=replace(job.order, frameworks=tuple(frameworks))), dialog)
    plan = job.plans[0]
    if plan.route != "wheels" or plan.blocker:
        raise NoPlanError(plan.blocker or f"no wheel serves this GPU; `gpuup install` names the {plan.route} route")
    job, resolution = settle(job, dialog)
    return Update(plan=job.plans[0], packages=resolution.packages, settings=settings_for(job, job.plans[0]))


def resolved_update(
    requirements: Sequence[str], snapshot: Snapshot, sources: Sources, dialog: Dialog, *, removing: Collection[str] = ()
) -> Update:
    """Resolve requirements, each from the index that the lock names for it. Other frameworks stay as they are."""
    job, environment = _job(snapshot, sources), _environment(snapshot)
    earlier = locked_update(environment).plan
    known = {name_of(package.requirement): package for package in earlier.packages}
    asked = {
        name_of(line): replace(known.get(name_of(line), Package(requirement=line)), requirement=line, optional=False)
        for line in requirements
    }
    touched = {*asked, *removing}
    kept = [
        framework
        for framework in installed_frameworks(environment)
        if touched.isdisjoint(found.name for found in framework_distributions(environment, framework))
    ]
    plan = replace(earlier, packages=tuple(asked.values()), kept=tuple(kept))
    # The lock is written from the plan, and must not forget its other packages.
    whole = replace(earlier, packages=tuple((known | asked).values()))
    if sources.find_links:  # They may be all that this machine can reach.
        with suppress(ConflictError, UnresolvableError):
            packages = _packages_for(job, replace(plan, no_index=True), dialog)
            return Update(plan=replace(whole, no_index=True), packages=packages)
    return Update(plan=whole, packages=_packages_for(job, plan, dialog))


def _packages_for(job: Job, plan: Plan, dialog: Dialog) -> tuple[Locked, ...]:
    """Return what the plan resolves to. The GPU packages that it brings are taken as they come: the proof judges."""
    try:
        return resolve_plan(job, plan, dialog).packages
    except ConflictError as error:
        if error.found is None:
            raise
        return resolve_plan(replace(job, found=error.found), plan, dialog).packages


def install_changes(change: Change, changes: Changes, snapshot: Snapshot, sources: Sources, plan: Plan) -> None:
    """Check the disk space, and apply what `changes.compare` found to the snapshot's environment."""
    job = _job(snapshot, sources)
    apply_changes(change, changes, measure(changes.install, job, plan), job, plan)


def record_update(
    change: Change, update: Update | None, snapshot: Snapshot, sources: Sources, results: Sequence[Result]
) -> None:
    """Store which frameworks the results prove, and bring the environment's own lock up to date."""
    environment = read_environment(Path(_environment(snapshot).python))
    settings = with_verified(environment, update.plan.packages if update else (), results)
    write_settings(change, settings)
    if update and update.plan.choices:
        write_locks(change, _job(snapshot, sources), update.plan, update.packages, settings, copies=False)


def _environment(snapshot: Snapshot) -> Environment:
    assert snapshot.environment is not None
    return snapshot.environment


def _job(snapshot: Snapshot, sources: Sources) -> Job:
    destination = existing_destination(_environment(snapshot))
    found = find_sources(sources, os.environ, prefix=destination.prefix)
    return Job(order=Order(sources=sources), destination=destination, snapshot=snapshot, sources=found)
