"""What a plan must tell about the project: where it departs from the files, and what the project's tool would undo."""

import shlex

from gpuup.catalog.vendors import vendor_record
from gpuup.install.job import Job
from gpuup.install.resolve import index_name
from gpuup.install.uv_project import find_project
from gpuup.planner.plan import Plan
from gpuup.support.text import in_words, version_numbers
from gpuup.survey.project.requirements import name_of


def remarks_on(job: Job, plan: Plan) -> tuple[list[str], list[str]]:
    """Return the notes and the warnings."""
    reading = job.reading
    notes, warnings = list(reading.notes), list(reading.warnings)
    if plan.vendor and reading.runtime and version_numbers(reading.runtime)[:1] != version_numbers(plan.runtime)[:1]:
        title = vendor_record(plan.vendor).platform_title
        notes.append(
            f"The files name builds for {reading.runtime_word}. The plan takes {title} {plan.runtime},"
            " which serves this GPU and meets the pins."
        )
    on_gpu = [choice.framework for choice in plan.choices if choice.framework not in job.on_cpu]
    if plan.vendor and on_gpu[1:] and not job.order.frameworks:
        notes.append(f"{in_words(on_gpu)} all get the GPU. If one only reads data, --on-cpu NAME keeps it off.")
    if not job.may_resolve and (reading.read or job.user.named):
        notes.append("With --offline, only the packages that are named were judged, and not what they depend on.")
    if reading.tool == "poetry":
        warnings += against_poetry(plan)
    elif reading.tool == "uv" and not find_project(job.destination.prefix):
        notes.append(f"`uv sync` and `uv run` use the project's own environment, not {job.destination.prefix}.")
    elif reading.tool in ("pixi", "conda"):
        notes.append(
            f"This installs wheels into {job.destination.prefix}. {reading.tool}'s own environment is separate."
        )
    return notes, warnings


def against_poetry(plan: Plan) -> list[str]:
    """Poetry puts back whatever its lock names, unless the project's sources name the same builds."""
    tied = [package for package in plan.packages if package.index and not package.flat]
    commands = [
        ["poetry", "source", "add", "--priority=supplemental", index_name(index), index]
        for index in dict.fromkeys(str(package.index) for package in tied)
    ]
    commands += [["poetry", "add", f"--source={index_name(str(each.index))}", each.requirement] for each in tied]
    undone = [name_of(package.requirement) for package in tied]
    undone += [row.name for row in plan.gpu_packages if row.stand_in or row.verdict == "left_out"]
    if not undone:
        return []
    lasting = f", or record the builds: {' && '.join(map(shlex.join, commands))}" if commands else "."
    return [
        f"`poetry install` and `poetry sync` would put back the lock's builds of {in_words(dict.fromkeys(undone))}."
        f" Run `gpuup install` in their place{lasting}"
    ]
