"""What a lock was asked for: noting it, reading it again, and telling whether the project's files still say so."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from msgspec import convert
from msgspec.structs import asdict, replace
from packaging.requirements import InvalidRequirement

from gpuup.catalog.builds import projects_of
from gpuup.catalog.vendors import is_runtime_distribution
from gpuup.install.job import Job, read_job
from gpuup.install.lockfile import Lock
from gpuup.install.locks.header import Asked
from gpuup.install.order import Order, ProjectChoice
from gpuup.install.uv_project import PROJECT_FILE, requirements_by_section
from gpuup.support.dialog import Dialog
from gpuup.support.secrets import hide_credentials
from gpuup.support.text import matches
from gpuup.survey.indexes.sources import Sources, as_url, local_path
from gpuup.survey.project.requirements import name_of, read_request

_IN = " (in "  # This begins the place of a declared line, unless that is among the plain dependencies.


def options_of(order: Order) -> dict[str, bool | tuple[str, ...]]:
    return {name: value for name, value in asdict(order.project).items() if value}


def without_parts(asked: Asked) -> dict[str, bool | tuple[str, ...]]:
    """Return the options without those that choose among the parts of a project's files."""
    return {name: value for name, value in asked.options.items() if name not in ("extras", "groups")}


def key_of(line: str) -> str:
    """Return a requirement's name, or the line itself if it is a path or a URL."""
    try:
        return name_of(line.partition(_IN)[0])
    except InvalidRequirement:
        return line


def asked_of(job: Job, *, takes_project: bool) -> Asked:
    order, lines = job.order, (*job.user.named, *job.user.unnamed)
    takes_project = takes_project or bool(order.project.extras or order.project.groups)
    given = lines if order.requirements else ()
    if given and (order.requirement_files or takes_project):
        # Reading them takes out their logins, and makes their paths whole.
        alone, _ = read_request(order.requirements, (), Sources(offline=True), os.environ, uv_project=True)
        given = (*alone.named, *alone.unnamed)
    return Asked(
        frameworks=order.frameworks,
        requirements=given,
        requirement_files=tuple(hide_credentials(as_url(str(path))) for path in order.requirement_files),
        takes_project=takes_project,
        options=options_of(order),
        requires=lines,
        constraints=tuple(job.user.constraints),
        declared=tuple(sorted(set(_declared(job)))),
    )


def joined(earlier: Asked | None, later: Asked) -> Asked:
    """Return both requests as one. What the later says of a package replaces what the earlier said."""
    if earlier is None:
        return later
    return Asked(
        frameworks=_replaced(earlier.frameworks, later.frameworks),
        requirements=_replaced(earlier.requirements, later.requirements),
        requirement_files=_replaced(earlier.requirement_files, later.requirement_files),
        conda=tuple(dict.fromkeys((*earlier.conda, *later.conda))),
        takes_project=earlier.takes_project or later.takes_project,
        options=earlier.options | later.options,
        requires=_replaced(earlier.requires, later.requires),
        constraints=_replaced(earlier.constraints, later.constraints),
        declared=tuple(sorted(_replaced(earlier.declared, later.declared))),
    )


def without(asked: Asked, names: Collection[str]) -> Asked:
    fields = ("frameworks", "requirements", "requires")
    asked = replace(asked, conda=tuple(spec for spec in asked.conda if re.split(r"[^\w.-]", spec)[0] not in names))
    return replace(
        asked, **{key: tuple(line for line in getattr(asked, key) if key_of(line) not in names) for key in fields}
    )


def asked_in(lock: Lock) -> Asked:
    """Return a lock's request. That of version 1 is taken to be its frameworks, and its packages that are no GPU's."""
    if lock.header.asked:
        return lock.header.asked
    stack = lock.header.machines[0]
    tied = [pattern for package in stack.packages if package.index for pattern in package.companions]
    tied += [project for choice in stack.choices for project in projects_of(choice.framework)]
    lines = []
    for package in lock.packages[stack.name]:
        if checkout := package.table.get("directory"):
            lines.append(f"{'-e ' if checkout.get('editable') else ''}{as_url(checkout['path'])}")
        elif not (is_runtime_distribution(package.name) or matches(package.name, tied)):
            lines.append(f"{package.name}=={package.version}")
    frameworks = tuple(choice.framework for choice in stack.choices)
    return Asked(frameworks=frameworks, requirements=tuple(lines), requires=tuple(lines))


def read_again(asked: Asked, order: Order, dialog: Dialog) -> Job:
    """Return the job for a request, from its files as they are now. Its `locking.asked` is what they say."""
    files = tuple(local_path(url) if url.startswith("file:") else Path(url) for url in asked.requirement_files)
    order = replace(order, frameworks=asked.frameworks, requirements=asked.requirements, requirement_files=files)
    project = convert(asked.options, ProjectChoice)
    job = read_job(replace(order, from_lock=None, project=project, takes_project=asked.takes_project), dialog)
    now = replace(asked_of(job, takes_project=asked.takes_project), conda=asked.conda)
    return replace(job, locking=replace(job.locking, asked=now))


def read_as_locked(asked: Asked, order: Order, dialog: Dialog) -> Job:
    """Return the job for a request as it was when it was locked, which needs none of its files."""
    frozen = Asked(frameworks=asked.frameworks, requirements=asked.requires, options=without_parts(asked))
    job = read_again(frozen, order, dialog)
    user = replace(job.user, constraints=[*job.user.constraints, *asked.constraints])
    return replace(job, user=user, locking=replace(job.locking, asked=asked))


def differences(locked: Asked, now: Asked) -> list[str]:
    """Return what the files have gained (+) and lost (-) since they were locked."""
    before, after = (
        {*asked.frameworks, *asked.requires, *asked.declared, *(f"{line} (constraint)" for line in asked.constraints)}
        for asked in (locked, now)
    )
    return [*(f"- {line}" for line in sorted(before - after)), *(f"+ {line}" for line in sorted(after - before))]


def has_other_python(locked: Asked, job: Job, python: str) -> bool:
    """Return whether the project's files have moved away from the lock's Python since it was written."""
    changed = differences(locked, job.locking.asked or locked)
    return not job.reading.suits_python(python) and any(key_of(line[2:]) == "python" for line in changed)


def _replaced(earlier: Iterable[str], later: Collection[str]) -> tuple[str, ...]:
    names = set(map(key_of, later))
    return (*(line for line in earlier if key_of(line) not in names), *later)


def _declared(job: Job) -> Iterator[str]:
    places = (line.removeprefix("-e ").partition("[")[0].partition(" ;")[0] for line in job.user.unnamed)
    files = [local_path(place) / PROJECT_FILE for place in places if place.startswith("file:")]
    for path in filter(os.path.isfile, (*files, *filter(None, [job.project]))):
        for section, line in requirements_by_section(path):
            yield hide_credentials(f"{line}{_IN}{section})" if section else line)
    if job.reading.python:
        yield f"python{job.reading.python}{_IN}the project)"
    if job.reading.python_version:
        yield f"python=={job.reading.python_version}{_IN}.python-version)"
