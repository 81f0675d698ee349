"""Fetches a build's tools into folders of gpuup's own, so that the user's environment does not get them."""

import fcntl
import hashlib
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from gpuup.extensions.goal import Site
from gpuup.steps.basic import RunCommand
from gpuup.steps.conda_program import conda_program
from gpuup.steps.step import Context
from gpuup.steps.uv import run_uv
from gpuup.support.errors import GpuupError, NetworkError
from gpuup.support.folders import cache_folder, state_folder
from gpuup.survey.indexes.conda import conda_command

_FINISHED = ".gpuup-finished"


def from_wheels(
    what: str, requirements: Sequence[str], site: Site, context: Context, *, without: Sequence[str] = ()
) -> Path:
    """Return a folder with these packages, for the import path. The dependencies in `without` are left out."""

    def fetch(folder: Path) -> None:
        excludes = folder / "excludes.txt"
        excludes.write_text("\n".join(without))
        arguments = ["pip", "install", "--python", site.environment.python, "--target", str(folder)]
        arguments += ["--excludes", str(excludes), *requirements]
        with context.dialog.task(f"Fetching {what}") as task:
            try:
                run_uv(f"get {what}", arguments, context.log, sources=site.sources, progress=task)
            except NetworkError:
                # Even offline, uv's cached page of an index can name a newer release than the folder holds.
                if not site.sources.find_links or site.sources.no_index:
                    raise
                alone = replace(site.sources, no_index=True)
                run_uv(f"get {what} from --find-links alone", arguments, context.log, sources=alone, progress=task)

    # The scripts in such a folder start the interpreter that they were installed for.
    return _once(
        cache_folder() / "build-tools", [site.environment.python, site.environment.python_version, *requirements], fetch
    )


def from_conda(what: str, specifications: Sequence[str], site: Site, context: Context) -> Path:
    """Return the prefix of a conda environment with these packages."""

    def fetch(prefix: Path) -> None:
        if site.sources.offline:
            hint = "Install it, or run this once with a network."
            raise GpuupError(f"the build needs {what}, and --offline forbids fetching it", hint=hint, code="offline")
        (prefix / "conda-meta").mkdir()
        (prefix / "conda-meta" / "history").touch()
        command = conda_command(conda_program(site.sources, context.dialog), "install", str(prefix), offline=False)
        RunCommand(purpose=f"Fetching {what} from conda-forge", command=(*command, *specifications)).apply(context)

    # What is compiled may load this prefix's libraries, so it must outlast the cache.
    return _once(state_folder() / "compilers", specifications, fetch)


def digest_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="surrogateescape")).hexdigest()[:16]


@contextmanager
def held(folder: Path) -> Iterator[None]:
    """Keep other runs of gpuup out of a folder that several environments share."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f".{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _once(parent: Path, key: Sequence[str], fetch: Callable[[Path], None]) -> Path:
    folder = parent / digest_of(*key)
    with held(folder):
        if not (folder / _FINISHED).exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fetch(folder)
            (folder / _FINISHED).touch()
    return folder
