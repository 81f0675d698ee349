"""`gpuup lock`: adds a kind of machine to the shared lock, keeps the others in step, and installs nothing."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace
from packaging.version import Version

from gpuup.catalog.builds import projects_of
from gpuup.catalog.packages import frameworks, package_provided_by
from gpuup.catalog.vendors import cautions_for, is_runtime_distribution
from gpuup.install.destination import checked_python, installed_pythons, new_destination
from gpuup.install.files import fetch_unhashed
from gpuup.install.job import Job, read_job
from gpuup.install.lockfile import (
    LOCK_NAME,
    Lock,
    Locked,
    Locking,
    file_name,
    read_lock,
    with_files,
    without_credentials,
)
from gpuup.install.locks.asked import (
    asked_in,
    asked_of,
    differences,
    has_other_python,
    joined,
    key_of,
    options_of,
    read_again,
    without,
)
from gpuup.install.locks.header import CPU, Asked, Header
from gpuup.install.locks.machines import MachineToLock, described, machines_named, placed
from gpuup.install.locks.settling import choose_with_pins, settle
from gpuup.install.locks.sharing import shared_packages, shared_stack
from gpuup.install.order import Order
from gpuup.install.project import UV_LOCK, edited_files, project_difference, project_texts
from gpuup.install.project_edits import our_extras, users_extras, without_plan
from gpuup.install.proof import settings_for
from gpuup.install.record import exclusively, stack_of
from gpuup.install.resolve import Resolution
from gpuup.install.uv_project import enclosing_project, environment_of
from gpuup.planner.no_plan import OtherPythonError
from gpuup.steps.packages import describe_changes
from gpuup.support.dialog import SILENT, Dialog
from gpuup.support.errors import GpuupError, InputError
from gpuup.support.files import parse_toml, write_atomically
from gpuup.support.text import in_words, matches
from gpuup.survey.environment.facts import EnvironmentChoice
from gpuup.survey.snapshot import MachineChoice


class LockReport(Struct, frozen=True, kw_only=True):
    path: Path
    lock: Lock
    changes: dict[str, list[str]] = {}  # By the name of the machine.
    written: tuple[Path, ...] = ()
    stale: tuple[str, ...] = ()  # What --check found.
    downloaded: Path | None = None
    asked_for: tuple[str, ...] = ()  # The machines that the command's options name.

    @property
    def cautions(self) -> tuple[str, ...]:
        return cautions_for(stack.vendor for stack in self.lock.header.machines)


def check_lock(order: Order) -> LockReport:
    """Compare the lock with the project's files. It asks no index."""
    path = _path(order)
    if not path.is_file():
        raise GpuupError(f"there is no lock at {path}", hint="Write one with `gpuup lock`.", code="no-lock")
    lock = read_lock(path)
    if lock.header.asked is None:
        stale = ["It does not say what it was made from, since an earlier release wrote it."]
        return LockReport(path=path, lock=lock, stale=tuple(stale))
    job = read_again(lock.header.asked, _nowhere(replace(order, machine=MachineChoice())), SILENT)
    stale = differences(lock.header.asked, job.locking.asked or Asked())
    if job.project:
        stale += _not_in_uv_lock(lock, project_texts(job.project)[1])
    return LockReport(path=path, lock=lock, stale=tuple(stale))


def update_lock(order: Order, dialog: Dialog, *, adds_this_machine: bool) -> LockReport:
    """Write the lock. Without `adds_this_machine`, one that exists only gains the machines that the options name."""
    path = _path(order)
    with exclusively(path.parent):
        earlier = read_lock(path) if path.exists() else None
        job = _job(order, earlier, dialog)
        is_changed = earlier is not None and _is_changed(job, earlier)
        stacks = earlier.header.machines if earlier else ()
        is_named = order.cpu or order.machine != MachineChoice()
        named = machines_named(order) if adds_this_machine or is_named or not earlier else []
        taken = users_extras(project_texts(job.project)[0]) if job.project else []
        waiting, asked_for = placed(named, stacks, order, taken)
        if is_changed:
            waiting = [*waiting, *(described(each) for each in stacks if each.name not in {m.name for m in waiting})]
        locker = _Locker(job, earlier, path, dialog, is_anew=is_changed)
        for machine in waiting:
            locker.add(machine)
        if len(waiting) == len(locker.stacks):
            locker.converge(waiting)
        # Packages that need no GPU are the same on every machine.
        names = dict.fromkeys(name if name in locker.stacks else CPU for name in asked_for)
        return replace(locker.write(), asked_for=tuple(names))


class _Locker:
    """Resolves one machine after another, each with the versions of those before it."""

    def __init__(self, job: Job, earlier: Lock | None, path: Path, dialog: Dialog, *, is_anew: bool) -> None:
        self._job, self._earlier, self._path, self._dialog = job, earlier, path, dialog
        self.stacks = {stack.name: stack for stack in earlier.header.machines} if earlier else {}
        self._packages = dict(earlier.packages) if earlier else {}
        self._fresh: dict[str, str] = {}
        self._pythons = job.destination.pythons
        self._resolution = Resolution()
        self._texts = project_texts(job.project) if job.project else None
        if self._texts and is_anew:  # The old pins of one machine's extra must not bind another's.
            self._texts = (without_plan(self._texts[0]), self._texts[1])

    def add(self, machine: MachineToLock, common: dict[str, str] | None = None) -> None:
        job = replace(
            self._job,
            order=replace(self._job.order, cpu=machine.cpu, machine=machine.choice),
            destination=replace(self._job.destination, pythons=self._pythons),
            snapshot=machine.snapshot,
            platform=machine.platform,
            locking=replace(self._job.locking, name=machine.name, project_texts=self._texts),
        )
        self._dialog.note(f"Locking {machine.name}.")
        try:
            job = choose_with_pins(job, self._pins(machine.name) | (common or {}), self._dialog)
        except OtherPythonError as error:
            error.hint = (
                f"Python {error.python} has one. Add --python-version {error.python}, which moves the whole lock."
            )
            raise
        job, self._resolution = settle(job, self._dialog)
        plan = job.plans[0]
        machine.require_all_served(plan)
        for warning in plan.warnings:
            self._dialog.warn(warning)
        judged = replace(plan, gpu_packages=self._resolution.gpu_packages)
        stack = shared_stack(stack_of(job, judged, settings_for(job, plan)), job)
        stack = stack if plan.vendor or not machine.targets else replace(stack, name=CPU)
        hashed = fetch_unhashed(self._with_known_hashes(self._resolution.packages), job, plan, self._dialog)
        known = Lock(header=Header(machines=(stack,)), packages=self._packages) if self._keeps_entries else None
        packages = shared_packages(list(map(without_credentials, hashed)), job, self._path.parent, known)
        self.stacks[stack.name], self._packages[stack.name], self._pythons = stack, packages, (plan.python,)
        self._fresh = {package.name: package.version for package in packages if package.version} | self._fresh
        if self._texts:
            project, lock = (after for _, after in self._resolution.project_files.values())
            self._texts = (project, lock)

    def converge(self, machines: Sequence[MachineToLock]) -> None:
        """Where one machine's builds hold a package back, give the others that version too, if they can take it."""
        oldest = {name: min(versions, key=Version) for name, versions in split_versions(self._lock()).items()}
        for machine in machines:
            own = self._lock().versions(machine.name) if machine.name in self.stacks else {}
            if any(own.get(name, version) != version for name, version in oldest.items()):
                self.add(machine, oldest)

    def write(self) -> LockReport:
        lock, earlier = self._lock(), self._earlier
        if split := split_versions(lock):
            names = in_words(f"{name} ({', '.join(sorted(split[name]))})" for name in split)
            self._dialog.warn(f"The machines' builds need different versions of {names}.")
        files = edited_files(self._resolution)
        if difference := project_difference(self._resolution):
            self._dialog.require_consent(f"Write an extra for each machine into {self._job.project}?", difference)
        changes = {
            name: describe_changes(earlier.versions(name) if earlier and name in earlier.packages else {}, now)
            for name, now in ((name, lock.versions(name)) for name in lock.packages)
        }
        if earlier is None or lock.render(self._path.parent) != earlier.render(self._path.parent):
            files[self._path] = lock.render(self._path.parent)
        for path, text in files.items():
            write_atomically(path, text)
        return LockReport(path=self._path, lock=lock, changes=changes, written=tuple(files))

    @property
    def _keeps_entries(self) -> bool:
        """A lock of version 1 may hold local places."""
        return self._earlier is None or self._earlier.header.asked is not None

    def _lock(self) -> Lock:
        header = Header(asked=self._job.locking.asked, machines=tuple(self.stacks.values()))
        return Lock(header=header, packages=self._packages)

    def _pins(self, machine: str) -> dict[str, str]:
        upgraded = self._job.locking.upgraded
        pins = self._earlier.pins(machine) if self._earlier and upgraded != () else {}
        records = [record for record in frameworks() if record.name in (upgraded or ())]
        moving = {*(upgraded or ()), *(name for name in pins if any(record.includes(name) for record in records))}
        return self._fresh | {name: version for name, version in pins.items() if name not in moving}

    def _with_known_hashes(self, packages: Sequence[Locked]) -> list[Locked]:
        """Fill in what the lock knows of files whose index lists no hash, to spare their download."""
        files = (file for each in self._packages.values() for package in each for file in package.files)
        known = {file_name(file): file["hashes"] for file in files if file.get("hashes")}
        return [
            with_files(package, lambda file: {**file, "hashes": file.get("hashes") or known.get(file_name(file), {})})
            if package.files
            else package
            for package in packages
        ]


def split_versions(lock: Lock) -> dict[str, set[str]]:
    """Return the packages that are not tied to a GPU, and yet have several versions."""
    versions: dict[str, set[str]] = {}
    tied: list[str] = []
    for stack in lock.header.machines:
        own = (package for package in stack.packages if package.index or not package.framework)
        tied += [pattern for package in own for pattern in (key_of(package.requirement), *package.companions)]
        tied += [project for choice in stack.choices for project in projects_of(choice.framework)]
        for name, version in lock.versions(stack.name).items():
            versions.setdefault(name, set()).add(version)
    return {
        name: found
        for name, found in sorted(versions.items())
        if len(found) > 1 and all(found)
        if not (is_runtime_distribution(name) or matches(name, tied) or package_provided_by(name))
    }


def _path(order: Order) -> Path:
    return (order.lock_file or Path(LOCK_NAME)).absolute()


def _nowhere(order: Order) -> Order:
    """Return the order for no environment that exists, or else for the uv project's."""
    project = enclosing_project(Path.cwd())
    folder = environment_of(project) if project else Path(f".venv-{os.getpid()}-never-made")
    return replace(order, where=EnvironmentChoice(env=folder), lock_file=None)


def _job(order: Order, earlier: Lock | None, dialog: Dialog) -> Job:
    """Return the job for the lock's whole request, with no environment and no machine of its own yet."""
    python = order.where.python_version
    order, asked = _nowhere(replace(order, machine=MachineChoice())), asked_in(earlier) if earlier else None
    upgraded: tuple[str, ...] = ()
    if order.names_packages:
        named = asked_of(read_job(order, SILENT), takes_project=False)
        upgraded = tuple(map(key_of, (*named.frameworks, *named.requirements)))
        # To be upgraded is not to be asked for by name.
        plain = {*order.frameworks, *order.requirements} & earlier.pins().keys() if earlier and order.upgrade else set()
        asked = joined(asked, without(named, plain))
    elif asked is None or (
        earlier and earlier.header.environment and not asked.requirement_files and _has_project(order)
    ):
        # The pins of a lock of version 1 were never asked for.
        asked = replace(asked if asked and earlier and earlier.header.asked else Asked(), takes_project=True)
    asked = replace(asked, options=asked.options | options_of(order))
    job = read_again(asked, replace(order, upgrade=False), dialog)
    destination = replace(job.destination, environment=None, interpreters=installed_pythons())
    locking = Locking(asked=job.locking.asked, upgraded=upgraded if order.upgrade else None)
    if earlier and not python:
        python = earlier.header.machines[0].python
        if earlier.header.asked and has_other_python(earlier.header.asked, job, python):
            python = next(filter(job.reading.suits_python, new_destination(destination.prefix, None).pythons), python)
    if python:
        destination = new_destination(destination.prefix, checked_python(python))
    return replace(job, destination=destination, locking=locking)


def _has_project(order: Order) -> bool:
    with suppress(InputError):
        return bool(read_job(order, SILENT))
    return False


def _is_changed(job: Job, earlier: Lock) -> bool:
    """Return whether every machine of the lock must be resolved again."""
    before, now = earlier.header.asked, job.locking.asked
    if before is None or now is None or job.locking.upgraded is not None:
        return True
    is_other = before.options != now.options or job.destination.pythons != (earlier.header.machines[0].python,)
    if job.project:
        text, lock = project_texts(job.project)
        has_builds = {stack.name for stack in earlier.header.machines if stack.packages}
        is_other = is_other or bool(_not_in_uv_lock(earlier, lock)) or not has_builds <= set(our_extras(text))
    return is_other or bool(differences(before, now))


def _not_in_uv_lock(lock: Lock, text: str) -> list[str]:
    try:
        present = {(entry["name"], entry.get("version", "")) for entry in parse_toml(text).get("package", ())}
    except (ValueError, LookupError) as error:
        hint = "Restore it from version control."
        raise InputError(f"{UV_LOCK} is damaged: {error}", hint=hint, code="bad-lock") from error
    locked = {(package.name, package.version) for each in lock.packages.values() for package in each if package.version}
    return [f"{UV_LOCK} does not have {name} {version}" for name, version in sorted(locked - present)]
