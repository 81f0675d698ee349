"""Finds the interpreter of the environment that the user means."""

import os
import re
import shlex
import shutil
from pathlib import Path

from gpuup.support.errors import InputError
from gpuup.support.files import list_folder
from gpuup.survey.environment.facts import EnvironmentChoice

DEFAULT_FOLDER = Path(".venv")
_INTERPRETER = re.compile(r"(?:python|pypy|graalpy)[\d.]*t?")


def locate_environment(where: EnvironmentChoice, *, for_install: bool = False) -> Path | None:
    """Return the interpreter. None, only `for_install`, means that `where.env or DEFAULT_FOLDER` is to be created."""
    python = _chosen_interpreter(where, for_install)
    is_chosen = python is not None
    if python is None and where.env is None:
        if not _is_vacant(DEFAULT_FOLDER) and (for_install or _is_environment(DEFAULT_FOLDER)):
            python = _interpreter_of(DEFAULT_FOLDER)
        elif not for_install:
            python = _interpreter_on_path()
    if for_install:
        refuse_others_environment(python or Path(os.path.expanduser(where.env or DEFAULT_FOLDER), "bin", "python"))
    elif python and not is_chosen and (path := another_users_part(python)):
        raise InputError(
            f"{path} belongs to another user, so gpuup did not start {python}",
            hint=f"If you trust it, name it: --python {shlex.quote(str(python))}",
            code="another-users-environment",
        )
    return python


def another_users_part(python: Path) -> Path | None:
    """Return a part of the interpreter's environment that belongs neither to this user nor to root."""
    trusted = {0, os.getuid(), int(os.environ.get("SUDO_UID", "0")) if os.getuid() == 0 else 0}
    prefix = python.parent.parent
    for path in (prefix, python.parent, python, prefix / "pyvenv.cfg", *prefix.glob("lib/python*/site-packages")):
        # An environment of the user's own may link to an interpreter that an administrator keeps.
        looks = (os.lstat,) if path == python else (os.lstat, os.stat)
        if os.path.exists(path) and any(look(path).st_uid not in trusted for look in looks):
            return path
    return None


def trusted_search_path() -> str:
    """Return PATH without the folders that hold another user's Python. uv starts each one that it comes across."""

    def is_trusted(folder: str) -> bool:
        names = (name for name in list_folder(folder) if _INTERPRETER.fullmatch(name))
        return not any(another_users_part(Path(folder, name)) for name in names)

    return os.pathsep.join(filter(is_trusted, map(os.path.abspath, os.get_exec_path())))


def refuse_others_environment(python: Path) -> None:
    """Raise unless gpuup may change this environment. Its owner could run code as whoever installs into it."""
    if path := another_users_part(python):
        raise InputError(
            f"{path} belongs to another user, so gpuup does not change that environment",
            hint="Name a folder of your own with --env DIR.",
            code="another-users-environment",
        )


def _chosen_interpreter(where: EnvironmentChoice, for_install: bool) -> Path | None:
    """Return the interpreter that the user named or activated."""
    if where.env is not None and where.python is not None:
        raise InputError("--env and --python both name an environment", hint="Pass only one of them.")
    if where.python is not None:
        return _named_interpreter(where.python)
    if where.env is not None:
        folder = Path(os.path.expanduser(where.env))
        return None if for_install and _is_vacant(folder) else _interpreter_of(folder)
    for variable in _activation_variables():
        folder = Path(os.environ[variable])
        if not os.path.isdir(folder):
            raise InputError(
                f"the active environment {folder} ({variable}) no longer exists",
                hint="Deactivate it, or name another with --env DIR.",
            )
        if not (for_install and variable == "CONDA_PREFIX" and _is_conda_base(folder)):
            return _interpreter_of(folder)
    return None


def _activation_variables() -> list[str]:
    """With a venv and a conda environment both active, the one whose `python` the shell finds comes first."""
    search_path = [os.path.normpath(entry) for entry in os.get_exec_path()]

    def position(variable: str) -> int:
        folder = os.path.normpath(os.path.join(os.environ[variable], "bin"))
        return search_path.index(folder) if folder in search_path else len(search_path)

    return sorted(filter(os.environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX")), key=position)


def _is_conda_base(folder: Path) -> bool:
    return os.environ.get("CONDA_DEFAULT_ENV") == "base" or os.path.isdir(folder / "condabin")


def _is_vacant(folder: Path) -> bool:
    """An undone or failed install leaves only gpuup's own journal behind."""
    return not os.path.lexists(folder) or (os.path.isdir(folder) and set(os.listdir(folder)) <= {".gpuup"})


def _is_environment(folder: Path) -> bool:
    return os.path.isfile(folder / "pyvenv.cfg") or os.path.isdir(folder / "conda-meta")


def _interpreter_of(folder: Path) -> Path:
    for name in ("python", "python3"):
        if os.path.isfile(folder / "bin" / name):
            return Path(os.path.abspath(folder / "bin" / name))
    quoted = shlex.quote(str(folder))
    if os.path.isfile(folder / "pyvenv.cfg"):
        link = folder / "bin" / "python"
        raise InputError(
            f"the environment {folder} has lost its interpreter",
            details=[f"{link} leads to {os.path.realpath(link)}, which is gone"] if os.path.islink(link) else [],
            hint="Install that Python again, or move the folder away and make a new environment with `gpuup install`.",
            code="damaged-environment",
        )
    if os.path.isdir(folder / "conda-meta"):
        raise InputError(
            f"the conda environment {folder} has no Python", hint=f"Add one: `conda install -p {quoted} python`."
        )
    if not os.path.lexists(folder):
        raise InputError(
            f"there is no environment at {folder}",
            hint="Check the path. Only `gpuup install` creates environments.",
            code="no-environment",
        )
    raise InputError(
        f"{folder} is not a venv or a conda environment",
        hint="Pass --env the folder that holds bin/python, or --python an interpreter. "
        "A new environment needs a new or empty folder.",
        code="no-environment",
    )


def _named_interpreter(name: str) -> Path:
    path = Path(os.path.expanduser(name))
    if found := shutil.which(path if "/" not in name else os.path.abspath(path)):
        return Path(os.path.abspath(found))
    if name and os.path.isdir(path):
        return _interpreter_of(path)
    if os.path.islink(path) and not os.path.exists(path):
        raise InputError(
            f"{path} leads to {os.path.realpath(path)}, which is gone",
            hint="Install that Python again, or make a new environment with `gpuup install`.",
            code="damaged-environment",
        )
    raise InputError(
        f"--python {name!r} is not a program", hint="Pass an interpreter's path, or a name that is on PATH."
    )


def _interpreter_on_path() -> Path:
    if found := shutil.which("python3") or shutil.which("python"):
        return Path(os.path.abspath(found))
    raise InputError(
        "no environment is active, and there is no .venv here and no python3 on PATH",
        hint="Name one with --env DIR.",
        code="no-environment",
    )
