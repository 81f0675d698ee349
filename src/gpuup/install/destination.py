"""The environment that an install goes into, and the Pythons that it may have."""

import glob
import os
import re
import shlex
import sys
from pathlib import Path

from msgspec import Struct
from packaging.specifiers import SpecifierSet

from gpuup.support.errors import InputError
from gpuup.support.text import minor_version, version_numbers
from gpuup.survey.environment.facts import Environment, EnvironmentChoice
from gpuup.survey.environment.interpreter import OBTAINABLE_PYTHONS, OLDEST_PYTHON, read_environment
from gpuup.survey.environment.locating import DEFAULT_FOLDER, another_users_part, locate_environment


class Destination(Struct, frozen=True, kw_only=True):
    prefix: Path
    environment: Environment | None = None  # None: it is to be created
    pythons: tuple[str, ...]  # "X.Y", preferred first
    interpreters: dict[str, str] = {}  # those of `pythons` that are installed


def destination_folder(where: EnvironmentChoice) -> Path:
    """Find the folder without starting its interpreter, so that it can be locked and recovered before it is read."""
    if where.env is not None and where.python is None:
        return Path(os.path.abspath(os.path.expanduser(where.env)))
    is_chosen = where.python or os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    python = locate_environment(where, for_install=True) if is_chosen else None
    return python.parent.parent if python else DEFAULT_FOLDER.absolute()


def find_destination(
    where: EnvironmentChoice, *, dry_run: bool = False, asked_by: str = "--python-version"
) -> Destination:
    version = checked_python(where.python_version) if where.python_version else None
    python = locate_environment(where, for_install=True)
    if python is None:
        return new_destination(destination_folder(where), version)
    environment = read_environment(python)
    own = minor_version(environment.python_version)
    if environment.kind == "system":
        raise InputError(
            f"{python} is a system Python, which gpuup never installs into",
            hint=f"Make an environment with it: --env .venv --python-version {own}",
        )
    if version and version != own:
        elsewhere = f".venv-{version}"
        if dry_run and not (where.env or where.python):
            return new_destination(Path(elsewhere).absolute(), version)
        raise InputError(
            f"{environment.prefix} has Python {own}, and {asked_by} asks for {version}",
            hint=f"An environment keeps its Python. Name a new folder: --env {shlex.quote(elsewhere)}",
        )
    return existing_destination(environment)


def existing_destination(environment: Environment) -> Destination:
    version = minor_version(environment.python_version)
    return Destination(
        prefix=Path(environment.prefix),
        environment=environment,
        pythons=(version,),
        interpreters={version: environment.python},
    )


def new_destination(prefix: Path, version: str | None) -> Destination:
    installed = installed_pythons()
    own = next(iter(installed))
    pythons = (version,) if version else (own, *sorted(OBTAINABLE_PYTHONS, key=lambda other: other not in installed))
    return Destination(prefix=prefix, pythons=tuple(dict.fromkeys(pythons)), interpreters=installed)


def allows_minor_version(specifier: SpecifierSet, python: str) -> bool:
    """Return whether the specifier allows some release of the Python "X.Y"."""
    return any(specifier.contains(f"{python}.{patch}") for patch in range(30))


def installed_pythons() -> dict[str, str]:
    """Find Pythons by their names alone, gpuup's own first. Starting each would take longer than planning does."""
    found = {"{}.{}".format(*sys.version_info): os.path.realpath(sys.executable)}
    pyenv = os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv")
    # pyenv's shims exist for versions that are not active, and then fail.
    folders = [glob.escape(folder) for folder in os.get_exec_path() if not folder.endswith("/shims")]
    for folder in (*folders, f"{glob.escape(pyenv)}/versions/3.*/bin"):
        for path in sorted(glob.glob(f"{folder}/python3.*"), reverse=True):
            name = re.fullmatch(r"python(3\.\d+)", os.path.basename(path))
            if name and os.access(path, os.X_OK) and not another_users_part(Path(path)):
                found.setdefault(name[1], path)
    return found


def checked_python(version: str) -> str:
    if not (found := re.fullmatch(r"(?:python)?(3\.\d{1,2})(?:\.\d+)?", version.strip())):
        raise InputError(f"--python-version {version!r} is not a version", hint="Write it as 3.12.")
    if version_numbers(found[1]) < OLDEST_PYTHON:
        raise InputError(f"gpuup works with Python 3.8 and later, not {version}", hint="Choose a later one.")
    return found[1]
