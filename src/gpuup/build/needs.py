"""Finds the programs and development packages that the recipes need, and says how to install what is missing."""

import glob
import os
import re
import shlex
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpuup.build.expansion import bazel_version, find_bazel
from gpuup.build.findings import finding
from gpuup.build.order import command_line
from gpuup.build.plan import BuildPlan, RecipeJob
from gpuup.build.preflight_toolkit import other_toolkit
from gpuup.catalog.build_needs import Need, needs
from gpuup.catalog.finding import Finding
from gpuup.catalog.recipes import allows
from gpuup.container.engine import find_engine
from gpuup.doctor.case import Case
from gpuup.doctor.fixes import package_manager, system_install
from gpuup.extensions.hip_layout import cmake_package, existing
from gpuup.process.run import run
from gpuup.process.uv_program import uv_program
from gpuup.support.files import read_start
from gpuup.support.text import version_numbers
from gpuup.survey.environment.facts import EnvironmentChoice
from gpuup.survey.environment.programs import program_at

_PYTHONS = ("3.12", "3.11", "3.13", "3.10", "3.14", "3.9", "3.8")  # The most widely served comes first.


def tool_findings(plan: BuildPlan) -> Iterator[Finding]:
    if plan.order.in_container:  # The image brings the rest, which is checked in there.
        if not find_engine(plan.order.engine).installed:
            yield _missing(plan, "build-tool-missing", [needs()[plan.order.engine.name or "podman"]])
        return
    missing: dict[str, list[Need]] = defaultdict(list)
    for job in plan.jobs:
        for need, lowest in plan.needs(job).items():
            if need.is_of_toolkit and plan.sdk and not plan.sdk.found:
                continue
            if (place := locate(need, plan)) is None:
                missing[need.cause or ("rocm-dev-package-missing" if need.rocm else "build-tool-missing")].append(need)
            elif lowest:
                yield from too_old(job, need, place, lowest)
        if job.revision and job.revision.bazel:
            yield from bazel_findings(plan, job)
        yield from _python(plan, job)
    yield from (_missing(plan, cause, list(dict.fromkeys(some))) for cause, some in missing.items())


def locate(need: Need, plan: BuildPlan) -> str | None:
    if need.name == "c++":
        return shutil.which(plan.tools.cxx)
    if need.python_files and (python := plan.python):
        if python.base is None or python.include is None:  # The Pythons that uv downloads are complete.
            return python.version
        folders = [python.include, *existing([python.base], [f"lib*/python{python.version}"])]
        return next(existing(folders, need.python_files), None)
    toolkit = [plan.sdk.root] if plan.sdk else []
    named = "" if need.beside_compiler else os.environ.get("CMAKE_PREFIX_PATH", "")
    prefixes = [*filter(None, named.split(os.pathsep)), *toolkit]
    if not (need.rocm and toolkit):  # A distribution's ROCm libraries do not go with a ROCm that lies elsewhere.
        prefixes += ["/usr/local", "/usr", "/opt/rocm"]
    search_path = os.pathsep.join([*(f"{root}/bin" for root in toolkit), *os.get_exec_path()])
    programs = (shutil.which(name, path=search_path) for name in need.programs)
    packages = (cmake_package(name, prefixes) for name in need.cmake)
    return next(filter(None, (*programs, *packages, *existing(prefixes, need.files))), None)


def too_old(job: RecipeJob, need: Need, place: str, lowest: str) -> Iterator[Finding]:
    program = program_at(place) if need.programs else None
    if program and program.version and version_numbers(program.version) < version_numbers(lowest):
        summary = f"{job.name} {job.version} needs {need.name} {lowest} or newer"
        evidence = [f"{place} is {program.version}"]
        if need.name == "cmake":
            command = shlex.join([uv_program(), "tool", "install", f"cmake>={lowest}"])
            yield finding("cmake-too-old", summary, evidence, "Put a newer one first on PATH.", [command])
        else:
            yield finding("compiler-too-old", summary, evidence, "Install a newer one, and name it in CC and CXX.")


def bazel_findings(plan: BuildPlan, job: RecipeJob) -> Iterator[Finding]:
    wanted, bazel = bazel_version(job), find_bazel(job)
    # Bazelisk is usually installed under the name bazel.
    if not wanted or not bazel or "bazelisk" in os.path.realpath(bazel) or b"BAZELISK_" in read_start(bazel, 16 << 20):
        return
    program = program_at(bazel)
    if not program or program.version != wanted:
        yield finding(
            "bazel-version",
            f"{job.name} {job.version} is built with Bazel {wanted}",
            [f"{bazel} is {program.version}" if program else f"{bazel} does not run"],
            "Install Bazelisk, which fetches the version that .bazelversion names.",
            _install_commands([needs()["bazel"]], plan)[0],
        )


def _missing(plan: BuildPlan, cause: str, missing: Sequence[Need]) -> Finding:
    commands, unpackaged = _install_commands(missing, plan)
    users = [job.name for job in plan.jobs if any(need in missing for need in plan.needs(job))]
    fix, evidence = "Install what is missing.", [f"needed by {', '.join(users) or '--in-container'}"]
    if names := ", ".join(need.name for need in unpackaged):
        evidence.append(f"This machine's repositories have no package that gives {names}.")
        is_part = any(need.beside_compiler for need in missing)
        fix = f"Install {names} by hand, in {'the toolkit' if is_part else 'a folder on PATH or CMAKE_PREFIX_PATH'}."
        fix += " This installs the rest." if commands else ""
        if plan.sdk and any(need.rocm for need in unpackaged):
            fix, commands = other_toolkit(plan, "a ROCm that has its development packages")
    return finding(cause, f"Not installed: {', '.join(need.name for need in missing)}", evidence, fix, commands)


def _install_commands(missing: Sequence[Need], plan: BuildPlan) -> tuple[list[str], list[Need]]:
    """Return shell lines for this distribution, and the needs that its repositories have no package for."""
    case = Case(plan.here, "build")
    manager = package_manager(case) or ""
    packages = _apt_packages(missing) if manager == "apt" else {need: getattr(need, manager, "") for need in missing}
    names = " ".join(dict.fromkeys(filter(None, packages.values())))
    as_root = [] if plan.here.host.is_root else ["sudo"]
    lines = [system_install(case, {manager: names}) if names else None]
    lines += [shlex.join([*as_root, *need.then]) for need in missing if need.then and packages[need]]
    return list(filter(None, lines)), [need for need in missing if not packages[need]]


def _apt_packages(missing: Sequence[Need]) -> dict[Need, str]:
    """Return, for each need, the first name that apt can install. One that is installed already would not help."""
    available = new = [name for need in missing for name in need.apt]
    if available and shutil.which("apt-cache") and glob.glob("/var/lib/apt/lists/*Packages*"):
        policy = run(["apt-cache", "policy", *available], timeout=120, variables={**os.environ, "LC_ALL": "C"}).stdout
        rows = re.findall(r"^([^\s:]+)\S*:\n  Installed: (.*)\n  Candidate: ([^(].*)", policy, re.MULTILINE)
        available, new = [row[0] for row in rows], [name for name, installed, offered in rows if installed != offered]
    return {
        need: next((name for name in need.apt if name in (available if need.then else new)), "") for need in missing
    }


def _python(plan: BuildPlan, job: RecipeJob) -> Iterator[Finding]:
    python, wanted = plan.python, job.nearest.python if job.nearest else ""
    if python and not allows(wanted, python.version):
        version = next((version for version in _PYTHONS if allows(wanted, version)), _PYTHONS[0])
        new_env = plan.layout.output.with_name(f".venv-{version}") if plan.order.install else None
        yield finding(
            "python-version-unsupported",
            f"{job.name} {job.version} needs Python {wanted}",
            [f"The build would be for Python {python.version}."],
            f"Build it for Python {version}.",
            [command_line(replace(plan.order, where=EnvironmentChoice(env=new_env, python_version=version)))],
        )
