"""conda's environments by name, and its list of them."""

import os
import re
from contextlib import suppress
from pathlib import Path

import msgspec

from gpuup.process.run import run
from gpuup.support.errors import InputError
from gpuup.support.files import text_of
from gpuup.support.folders import can_write
from gpuup.survey.environment.facts import EnvironmentChoice
from gpuup.survey.indexes.conda import find_conda

_INFO_SECONDS = 60


class NamedEnvironment(EnvironmentChoice, frozen=True, kw_only=True):
    """One that -n named. If it does not exist yet, conda is to make it."""


class _Info(msgspec.Struct):
    """conda and mamba name the same things differently."""

    envs_dirs: list[str] = []
    root_prefix: str | None = None
    directories: list[str] = msgspec.field(default_factory=list, name="envs directories")
    base: str | None = msgspec.field(default=None, name="base environment")


def folder_named(name: str) -> Path:
    """Return the environment that `conda activate NAME` would take, or else where conda would make it."""
    if not re.fullmatch(r"\w[\w.+@-]*", name):
        raise InputError(
            f"-n {name!r} is not the name of an environment", hint="Name a folder with --env.", code="usage"
        )
    info, program = _Info(), find_conda()
    if program:
        answer = run([program, "info", "--json"], timeout=_INFO_SECONDS).stdout
        with suppress(msgspec.MsgspecError):
            info = msgspec.json.decode(answer[answer.find("{") :], type=_Info)
    if name == "base":
        if not (root := info.root_prefix or info.base):
            raise InputError("there is no conda here, and so no base environment", hint="Choose another name.")
        return Path(root)
    # Every conda also searches the last of these.
    parents = (*map(Path, (*info.envs_dirs, *info.directories)), _list_file().with_name("envs"))
    folders = [parent / name for parent in parents]
    existing = next((folder for folder in folders if (folder / "conda-meta").is_dir()), None)
    return existing or next(filter(can_write, folders), folders[-1])


def add_to_list(prefix: Path) -> None:
    """Make `conda env list` show the environment. conda passes over a line whose folder has gone."""
    text = text_of(str(_list_file()))
    with suppress(OSError):  # The home folder may be read-only.
        if str(prefix) not in text.splitlines():
            _list_file().parent.mkdir(exist_ok=True)
            with _list_file().open("ab") as file:
                file.write(os.fsencode(f"{prefix}\n" if text[-1:] in ("", "\n") else f"\n{prefix}\n"))


def _list_file() -> Path:
    return Path(os.path.expanduser("~/.conda/environments.txt"))
