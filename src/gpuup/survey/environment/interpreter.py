"""Reads a Python environment, without importing anything that is installed there."""

import os
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec import Struct

from gpuup.catalog.packages import framework_names, frameworks, package_record
from gpuup.catalog.terms import Framework
from gpuup.process.probe import probe_command
from gpuup.process.records import last_record
from gpuup.process.run import run
from gpuup.support.errors import InputError
from gpuup.support.files import list_folder
from gpuup.support.text import version_numbers
from gpuup.survey.environment.distributions import all_distributions, conda_packages, first_copies
from gpuup.survey.environment.facts import Distribution, Environment, EnvironmentChoice
from gpuup.survey.environment.locating import locate_environment
from gpuup.survey.environment.settings import read_settings

OLDEST_PYTHON = (3, 8)
# Best served by wheels first. uv or conda can fetch any of them.
OBTAINABLE_PYTHONS = ("3.12", "3.13", "3.11", "3.14", "3.10", "3.9", "3.8")

_START_SECONDS = 60  # network file systems are slow when cold


class _Facts(Struct, frozen=True, kw_only=True):
    prefix: str
    is_venv: bool
    version: str
    own_folders: list[str]
    import_path: list[str]
    user_site: str | None
    free_threaded: bool


def find_environment(where: EnvironmentChoice, variables: Mapping[str, str] = os.environ) -> Environment:
    python = locate_environment(where)
    assert python is not None
    return read_environment(python, variables)


def read_environment(python: Path, variables: Mapping[str, str] = os.environ) -> Environment:
    facts = _ask(python, variables)
    import_path = list(dict.fromkeys(os.path.abspath(entry) for entry in facts.import_path))
    copies = all_distributions(_distinct_folders(import_path))
    distributions = first_copies(copies)
    used = {distribution.location for distribution in distributions}
    site_packages = _distinct_folders([*facts.own_folders, *(os.path.dirname(copy.location) for copy in copies)])
    is_conda = not facts.is_venv and os.path.isdir(os.path.join(facts.prefix, "conda-meta"))
    return Environment(
        prefix=facts.prefix,
        python=os.path.abspath(python),
        python_version=facts.version,
        kind="venv" if facts.is_venv else "conda" if is_conda else "system",
        site_packages=tuple(site_packages),
        distributions=distributions,
        settings=read_settings(site_packages[0]),
        shadowed=tuple(copy for copy in copies if copy.location not in used),
        import_path=tuple(import_path),
        user_site=facts.user_site,
        loose_modules=_loose_modules(import_path),
        conda_packages=conda_packages(facts.prefix) if is_conda else {},
        free_threaded=facts.free_threaded,
    )


def framework_distributions(environment: Environment, framework: Framework) -> tuple[Distribution, ...]:
    """Return those that provide the framework's module. More than one means that they overwrote each other."""
    return tuple(found for found in environment.distributions if package_record(framework).is_provided_by(found.name))


def installed_frameworks(environment: Environment) -> tuple[Framework, ...]:
    return tuple(
        framework
        for framework in framework_names()
        if framework in environment.loose_modules or framework_distributions(environment, framework)
    )


def _ask(python: Path, variables: Mapping[str, str]) -> _Facts:
    hint = "Repair that Python, or name another environment with --env DIR."
    if not os.access(python, os.X_OK):
        raise InputError(f"the interpreter {python} is gone or cannot be run", hint=hint)
    variables = {**variables, "PYTHONDONTWRITEBYTECODE": "1"}  # looking changes nothing
    outcome = run(probe_command(python, "interpreter"), timeout=_START_SECONDS, variables=variables)
    if (facts := last_record(outcome.stdout, _Facts)) is None:
        ending = "did not answer as Python does" if outcome.ok else outcome.ending
        raise InputError(f"the interpreter {python} {ending}", details=outcome.last_lines(8), hint=hint)
    if version_numbers(facts.version) < OLDEST_PYTHON:
        raise InputError(
            f"{python} is Python {facts.version}; gpuup works with 3.8 and later",
            hint="Make a new environment: `gpuup install torch --env NEW_FOLDER`.",
        )
    return facts


def _distinct_folders(folders: Sequence[str]) -> list[str]:
    """A venv's lib64 is a link to its lib."""
    distinct: dict[str, str] = {}
    for folder in folders:
        distinct.setdefault(os.path.realpath(folder), folder)
    return list(distinct.values())


def _loose_modules(import_path: Sequence[str]) -> dict[str, str]:
    """Return the file of each framework's module that a system package put on the import path, with no metadata."""
    files = [(name, folder) for folder in reversed(import_path) for name in list_folder(folder)]
    return {
        package.name: os.path.join(folder, name)
        for package in frameworks()
        if package.loose_module
        for name, folder in files
        if fnmatchcase(name, package.loose_module)
    }
