"""Compiles the packages whose verdict is `build`: after the framework, against it, and for the plan's GPUs."""

import math
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from gpuup.catalog.packages import Compilation, package_provided_by
from gpuup.catalog.targets import base_target
from gpuup.catalog.terms import Framework
from gpuup.extensions.builder import Source, build, build_wheel, jobs_for, lack_of_gpu_code
from gpuup.extensions.cache import has_changed_since, source_files, source_state
from gpuup.extensions.fetching import digest_of, held
from gpuup.extensions.goal import ExtensionGoal, Site
from gpuup.extensions.toolchain import describe_compiler
from gpuup.install.files import fetch_unhashed, from_cache, temporary_lock
from gpuup.install.job import Job
from gpuup.install.lockfile import Locked, file_name
from gpuup.install.proof import cpu_frameworks, targets_of
from gpuup.install.unbuilt import read_locked
from gpuup.planner.plan import Plan
from gpuup.steps.basic import CommandError
from gpuup.steps.change import Change
from gpuup.steps.step import Context
from gpuup.steps.uv import run_uv
from gpuup.support.errors import GpuupError
from gpuup.support.folders import cache_folder
from gpuup.support.text import count
from gpuup.survey.environment.addons import compiled_files
from gpuup.survey.environment.interpreter import read_environment
from gpuup.survey.project.source import SourceProject

_COMPILER_ERROR = re.compile(r"\berror\b ?[:#]|\bfatal\b|Error: |undefined reference|\bKilled\b")
_MOST_ERROR_LINES = 8


def describe_build(name: str, job: Job, plan: Plan) -> str:
    """Return with what the package will be compiled, and for about how long. This changes and downloads nothing."""
    goal, compilation = _goal(name, job.unbuilt.get(name), job, plan), _compilation(name)
    if goal.vendor is None:
        return f"it is built against the environment's {goal.host}" if goal.host else "it is compiled for the CPU"
    jobs = jobs_for(compilation, os.environ)
    minutes = math.ceil(_core_minutes(name, job) * len(goal.targets) / jobs)
    effort = f"{count(jobs, 'job')} at once, in about {count(minutes, 'minute')}"
    return f"it is compiled for {', '.join(goal.targets)} with {describe_compiler(goal, os.environ)}, {effort}"


def needs_compiling(package: Locked, job: Job, plan: Plan) -> bool:
    """Return whether a locked package is a source whose build needs a framework, or makes GPU code."""
    if file_name(job.file_of(package, plan) or {}).endswith(".whl"):
        return False
    record = package_provided_by(package.name)
    if record and any(way.verdict == "build" for way in record.ways):
        return True
    project = _project(package, job, plan)
    return project is not None and project.needs_toolchain


def build_packages(change: Change, packages: Sequence[Locked], job: Job, plan: Plan) -> None:
    """Compile and install the packages. All the others of the plan are in place by now."""
    for package in fetch_unhashed(packages, job, plan, change.dialog):
        folder = package.table.get("directory")
        source, goal = _source_and_goal(package, job, plan)
        state = source_state(folder["path"], editable=folder.get("editable", False)) if folder else None
        site = Site(environment=read_environment(job.interpreter), sources=job.sources)
        with temporary_lock([from_cache(package)], job.sources) as lock, _explaining(package.name, change):
            build(source, goal, site, change, lock=lock, identity=repr((package.table, state)))


def compile_wheel(package: Locked, place: Path, beside: Sequence[Path], job: Job, context: Context, to: Path) -> Path:
    """Return a wheel in `to` of the source at `place`. It is built against the wheels `beside`, if it needs them."""
    source, goal = _source_and_goal(package, job, job.plans[0])
    python = job.destination.interpreters.get(job.plans[0].python, job.plans[0].python)
    # The build's tools are kept for an interpreter's path, so that is always the same.
    prefix = cache_folder() / "build-tools" / digest_of("environment")
    with held(prefix), ExitStack() as afterwards:
        afterwards.callback(shutil.rmtree, prefix, ignore_errors=True)
        arguments = ["venv", "--no-project", "--clear", "--python", python, str(prefix)]
        run_uv("make an environment to build in", arguments, context.log, sources=job.sources)
        if goal.host:
            arguments = ["pip", "install", "--no-deps", "--python", str(prefix), *map(str, beside)]
            with context.dialog.task(f"Unpacking {goal.host}, which {package.name} is built against"):
                run_uv(f"unpack {goal.host}", arguments, context.log, sources=job.sources)
        site = Site(environment=read_environment(prefix / "bin" / "python"), sources=job.sources)
        with _explaining(package.name, context):
            return build_wheel(source, goal, site, context, place=place, folder=to)


def is_outdated(package: Locked, job: Job, plan: Plan) -> bool:
    """Return whether the installed copy lacks the GPUs' code, or is older than its source or its framework."""
    environment = job.destination.environment
    if environment is None or (installed := environment.distribution(package.name)) is None:
        return True
    (source, goal), folder = _source_and_goal(package, job, plan), package.table.get("directory")
    built = os.path.getmtime(installed.location)
    host = environment.distribution(goal.host) if goal.host else None
    if host and os.path.getmtime(host.location) > built:
        return True
    if folder and has_changed_since(folder["path"], built, editable=folder.get("editable", False)):
        return True
    return source.needs_gpu_code and lack_of_gpu_code(package.name, compiled_files(installed), goal) is not None


def _source_and_goal(package: Locked, job: Job, plan: Plan) -> tuple[Source, ExtensionGoal]:
    project, compilation = _project(package, job, plan), _compilation(package.name)
    goal = _goal(package.name, project, job, plan)
    source = Source(
        name=package.name,
        version=package.version,
        compilation=compilation,
        build_requires=project.build_requires if project else (),
        variables=plan.env,
        needs_gpu_code=goal.vendor is not None and compilation.without_kernels not in plan.env,
    )
    return source, goal


def _project(package: Locked, job: Job, plan: Plan) -> SourceProject | None:
    return job.unbuilt.get(package.name) or read_locked(package, job.file_of(package, plan), job.sources)


def _core_minutes(name: str, job: Job) -> int:
    """Return the catalog's estimate. For an unlisted folder, it is a minute for each file that a compiler gets."""
    folder = job.unbuilt[name].origin.get("directory") if name in job.unbuilt else None
    if folder is None or package_provided_by(name):
        return _compilation(name).core_minutes
    return sum(path.endswith((".cu", ".hip", ".cpp", ".cc")) for path in source_files(folder["path"])) or 1


def _compilation(name: str) -> Compilation:
    record = package_provided_by(name)
    return record.compilation if record else Compilation()


def _goal(name: str, project: SourceProject | None, job: Job, plan: Plan) -> ExtensionGoal:
    record = package_provided_by(name)
    host: Framework | None = (record.host if record else None) or (project.host if project else None)
    ways = record.ways if record else ()
    compiles = any(way.verdict == "build" for way in ways) or project is None or project.compiles
    if plan.vendor is None or not compiles or host in cpu_frameworks(job, plan):
        return ExtensionGoal(host=host)
    return ExtensionGoal(
        vendor=plan.vendor,
        targets=tuple(map(base_target, targets_of(job.snapshot, plan) or plan.targets)),
        runtime=next((choice.runtime for choice in plan.choices if choice.framework == host), "") or plan.runtime,
        host=host,
        host_index=next((package.index for package in plan.packages if package.framework == host), None),
        driver=job.snapshot.driver_version(plan.vendor),
    )


@contextmanager
def _explaining(name: str, context: Context) -> Iterator[None]:
    try:
        yield
    except CommandError as error:
        if not error.message.startswith(f"could not build {name}"):  # Fetching its tools failed.
            raise
        raise _explained(name, error, context) from error


def _explained(name: str, error: CommandError, context: Context) -> GpuupError:
    """Return the failure with the first errors of the build, which its last lines do not show, and their cause."""
    from gpuup.explain.reading import explain_text

    output = re.sub(r"(?m)^DEBUG ", "", f"{error.outcome.stdout}\n{error.outcome.stderr}")
    errors = dict.fromkeys(line.strip()[:300] for line in output.splitlines() if _COMPILER_ERROR.search(line))
    cause = next((found for found in explain_text(output).findings if found.severity == "error"), None)
    return GpuupError(
        f"could not build {name}",
        details=[*(list(errors)[:_MOST_ERROR_LINES] or error.details), f"Its whole output is in {context.log_path}."],
        hint=f"{cause.summary} {cause.fix}" if cause else "The first error above is the one to mend.",
        code="build-failed",
    )
