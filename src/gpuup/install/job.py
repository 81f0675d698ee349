"""The pipeline's first stage: reads the request, the machine and the environment. It changes nothing."""

import os
import re
import shlex
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from gpuup.catalog.packages import framework_names, package_called
from gpuup.install.destination import (
    Destination,
    existing_destination,
    find_destination,
    new_destination,
)
from gpuup.install.lockfile import LOCK_NAME, Locked, Locking, Table
from gpuup.install.order import Order
from gpuup.install.request import RequestReading, read_requested
from gpuup.install.resolve import Pin
from gpuup.install.unbuilt import name_by_place
from gpuup.install.uv_project import allows_python, enclosing_project, environment_of, find_project, pinned_python
from gpuup.planner.plan import Plan, Request
from gpuup.planner.wanted import given_wheels, pins_of
from gpuup.support.dialog import Dialog
from gpuup.support.errors import InputError
from gpuup.support.folders import can_write
from gpuup.support.text import normalise_name, version_numbers
from gpuup.survey.environment.interpreter import OBTAINABLE_PYTHONS
from gpuup.survey.indexes.client import IndexFacts
from gpuup.survey.indexes.pages import IndexFile
from gpuup.survey.indexes.sources import Sources
from gpuup.survey.look import take_snapshot
from gpuup.survey.project.requirements import UserRequirements
from gpuup.survey.project.source import SourceProject, needs_build_to_lock
from gpuup.survey.snapshot import Snapshot


class Job(Struct, frozen=True, kw_only=True, dict=True):
    """Everything that an install knows before it changes anything."""

    order: Order  # Its `frameworks` are frameworks only.
    destination: Destination
    snapshot: Snapshot
    user: UserRequirements = UserRequirements()
    sources: Sources = Sources()  # The order's, with those of the requirements files and of pip's settings.
    project: Path | None = None  # The pyproject.toml of the uv project that owns the environment.
    platform: str | None = None  # uv's name for a system whose interpreter cannot be run from here.
    locked: tuple[Locked, ...] | None = None  # From --from-lock.
    on_cpu: tuple[str, ...] = ()  # The frameworks that stay on the CPU on purpose.
    reading: RequestReading = RequestReading()
    locking: Locking = Locking()
    # Choosing the builds adds the rest.
    on_cpu_because: dict[str, str] = {}  # Why each of `on_cpu` is there, where the request put it there.
    found: dict[str, Pin] = {}  # What uv gave beside an earlier plan's builds.
    consents: dict[str, bool] = {}  # Whether the user agreed to each third party's index. It is filled in place.
    plain: dict[str, Pin] = {}  # What uv gives for the user's packages alone.
    held: dict[str, str] = {}  # Of those, the versions that the frameworks must fit.
    request: Request | None = None  # None if there is no other candidate to ask the planner for.
    facts: IndexFacts = IndexFacts()
    plans: tuple[Plan, ...] = ()  # The best comes first.

    @property
    def interpreter(self) -> Path:
        return self.destination.prefix / "bin" / "python"

    @property
    def may_resolve(self) -> bool:
        """A dry run with --offline plans from the catalog alone."""
        return not (self.order.dry_run and self.sources.offline)

    @property
    def unbuilt(self) -> dict[str, SourceProject]:
        """Return the sources that were read, and that uv does not build in order to resolve."""
        return self.reading.unbuilt

    @cached_property
    def placed(self) -> dict[str, str]:
        """Return the lines that name a package by its path or URL, each under the package's name."""
        by_line = {source.line: name for name, source in self.unbuilt.items()}
        # A folder's name says little of its package.
        telling = (line for line in self.user.unnamed if line in by_line or "file:" not in line or ".whl" in line)
        lines = (*self.user.named, *telling)
        return {name: line for line in lines if (name := by_line.get(line) or name_by_place(line))}

    @cached_property
    def wheels(self) -> tuple[IndexFile, ...]:
        """Return the wheels that the user names by path or URL."""
        return given_wheels(Request(frameworks=(), requirements=(*self.user.named, *self.user.unnamed)))

    @cached_property
    def asked(self) -> dict[str, SpecifierSet]:
        """Return the packages that the user or the project names, with all the pins on each."""
        named = (*self.order.frameworks, *self.user.named, *self.reading.declared)
        request = Request(frameworks=(), requirements=named, constraints=tuple(self.user.constraints))
        pins = pins_of(request, self.destination.pythons[0], self.snapshot.host.architecture)
        names = dict.fromkeys(
            (*(name for name in pins.specifiers if name in pins.required), *self.placed, *self.unbuilt)
        )
        direct = [
            name for name in names if name not in self.unbuilt or self.unbuilt[name].line or name in pins.required
        ]
        return {name: pins.specifiers.get(name, SpecifierSet()) for name in direct}

    @property
    def assumed(self) -> dict[str, str | None]:
        """Return what the project's lock names, where no resolver may be asked what is needed."""
        return {} if self.may_resolve else self.reading.locked

    def file_of(self, package: Locked, plan: Plan) -> Table | None:
        return package.file_for(plan.python, self.snapshot.host)


def read_job(order: Order, dialog: Dialog) -> Job:
    order = checked_order(order)
    snapshot, destination = _look(order)
    project = find_project(destination.prefix) if order.via == "wheels" and snapshot.origin != "file" else None
    if project and destination.environment is None and not order.where.python_version:
        destination = _with_projects_python(destination, project)
    is_default = order.via == "wheels" and not (order.where.env or order.where.python or order.machine.snapshot_file)
    if is_default and not project and (nearby := enclosing_project(Path.cwd())):
        option = shlex.join(["--env", str(environment_of(nearby))])
        dialog.warn(f"`uv run` here does not use {destination.prefix}. To install for it, pass {option}.")
    if project and order.dry_run and needs_build_to_lock(project.parent):
        dialog.note(f"uv would run build code to lock {project}, so this dry run leaves out the edits to it.")
        order, project = replace(order, takes_project=True), None
    architecture = snapshot.host.architecture
    platform = None if architecture == os.uname().machine else f"{architecture}-manylinux_2_28"
    job = Job(order=order, destination=destination, snapshot=snapshot, project=project, platform=platform)
    job = with_request(job, dialog)
    if project and job.user.unnamed:
        raise InputError(f"{project} manages this environment", hint="Add folders and URLs to it with `uv add`.")
    return job


def with_request(job: Job, dialog: Dialog) -> Job:
    """Return the job with what its order asks for, and with only the Pythons that the project allows."""
    order, destination = job.order, job.destination
    user, sources, reading = read_requested(
        order, job.snapshot.host.architecture, dialog, prefix=destination.prefix, uv_project=job.project
    )
    allowed, is_allowed = SpecifierSet(reading.python), reading.allows_python
    pythons, warnings = tuple(filter(is_allowed, destination.pythons)), reading.warnings
    is_fixed = destination.environment or order.where.python_version or job.project
    if pinned := list(filter(reading.pins_python, pythons)):
        pythons = tuple(pinned)
    elif not pythons and is_fixed:
        pythons = destination.pythons
        warnings += (f"The project asks for Python {allowed}, and this environment has {pythons[0]}.",)
    elif not pythons:
        oldest, *_, newest = sorted(OBTAINABLE_PYTHONS, key=version_numbers)
        pythons = (oldest if any(is_allowed(f"3.{minor}") for minor in range(8)) or is_allowed("2.7") else newest,)
        warnings += (f"The project asks for Python {allowed}. gpuup needs {oldest} or later, and takes {pythons[0]}.",)
    return replace(
        job,
        user=user,
        sources=sources,
        destination=replace(destination, pythons=pythons),
        reading=replace(reading, warnings=warnings),
    )


def checked_order(order: Order) -> Order:
    """Refuse options that contradict each other. Return the order with its other packages among `requirements`."""
    if order.cpu and (order.require_gpu or order.machine.devices):
        raise InputError("--cpu contradicts --require-gpu and --device", hint="Leave one of them out.")
    if order.lock_file and (order.lock_file.is_dir() or not can_write(order.lock_file.absolute().parent)):
        hint = f"Name a file in a folder that you can write to, such as {LOCK_NAME}."
        raise InputError(f"--lock {order.lock_file} cannot be written", hint=hint)
    if order.from_lock and order.names_packages:
        hint = "Add frameworks and packages with a second command."
        raise InputError("--from-lock installs exactly what the lock holds", hint=hint)
    others = [word for word in order.frameworks if not _names_framework(word)]
    frameworks = tuple(word for word in order.frameworks if word not in others)
    return replace(order, frameworks=frameworks, requirements=(*others, *order.requirements))


def _names_framework(word: str) -> bool:
    """A slip in a framework's name is refused, since on a public index that name may be a stranger's."""
    name = normalise_name(re.split(r"[^\w./:-]", word.strip())[0])
    if record := package_called(name):
        return record.kind == "framework" and "@" not in word
    close = get_close_matches(name[:80], framework_names(), n=1, cutoff=0.8)
    if close and close[0] not in name:
        raise InputError(f"did you mean {close[0]}, not {name}?", hint=f"If you do mean {name}, put --with before it.")
    return False


def _with_projects_python(destination: Destination, project: Path) -> Destination:
    """Return the new environment with only the Pythons that `uv sync` will keep."""
    if pinned := pinned_python(project):
        return new_destination(destination.prefix, pinned)
    allowed = tuple(python for python in destination.pythons if allows_python(project, python))
    return replace(destination, pythons=allowed or destination.pythons)


def _look(order: Order) -> tuple[Snapshot, Destination]:
    """A dry run for a saved snapshot plans for the snapshot's environment, unless another is named."""
    where = order.where
    if order.dry_run and order.machine.snapshot_file and not (where.env or where.python or where.python_version):
        snapshot = take_snapshot(order.machine)
        if (environment := snapshot.environment) and environment.kind != "system":
            # That interpreter is on another machine.
            return snapshot, replace(existing_destination(environment), interpreters={})
        return replace(snapshot, environment=None), new_destination(find_destination(where).prefix, None)
    destination = find_destination(where, dry_run=order.dry_run)
    snapshot = take_snapshot(order.machine, destination.environment)
    return replace(snapshot, environment=destination.environment), destination
