"""Fills a recipe's prefix with what this build made and nothing else, and checks that it serves the GPU."""

import base64
import glob
import hashlib
import os
import shutil
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from gpuup.binaries.scan import scan
from gpuup.binaries.verdict import judge
from gpuup.build.earlier import EarlierFiles, is_binary
from gpuup.build.findings import BuildError, finding
from gpuup.build.manifest import Artefact, load_manifest
from gpuup.build.plan import RecipeJob
from gpuup.catalog.targets import best_fit
from gpuup.steps.locking import is_empty
from gpuup.steps.marks import mark_of, matches
from gpuup.steps.ownership import KeptFiles, OwnFolder
from gpuup.steps.trees import files_under, remove_empty_folders
from gpuup.support.dialog import Dialog
from gpuup.support.digests import file_digest
from gpuup.support.errors import GpuupError, InputError

WRONG_TARGET = "build-target-not-set"


@contextmanager
def refilling(prefix: Path, dialog: Dialog) -> Iterator[None]:
    """Give the block an empty prefix. The user's files go back afterwards, unless an artefact has taken the name."""
    output = prefix.parent
    own, kept = OwnFolder(output, dialog), KeptFiles(output)
    earlier = EarlierFiles(own)
    earlier.hold_back(prefix)
    own.remove(prefix)
    others = files_under(output, prefix.name)
    for name in others:
        kept.move(name)
    remove_empty_folders(prefix)
    if others:  # After a kill they stay there.
        dialog.note(f"While {prefix} is filled, your files are {kept.describe(others)}")
    try:
        with own.filling(prefix):
            yield
    finally:
        for name in others:
            if not os.path.lexists(output / name):
                with suppress(OSError):  # An artefact has the name of one of its folders.
                    os.renames(kept.place / name, output / name)
            elif matches(kept.place / name, mark_of(output / name, file_digest(output / name))):
                (kept.place / name).unlink()
        remove_empty_folders(kept.place)
        if displaced := files_under(kept.place, "."):
            dialog.warn(f"Files that were edited, or that gpuup did not write, are {kept.describe(displaced)}")
    earlier.settle(prefix, dialog)


def recorded_times(prefix: Path) -> dict[Artefact, int]:
    """Return the artefacts of the last build that are still there, each with its time."""
    with suppress(InputError):
        listed = (artefact for artefact in load_manifest(prefix).artefacts if (prefix / artefact.path).is_file())
        return {artefact: (prefix / artefact.path).stat().st_mtime_ns for artefact in listed}
    return {}


def list_artefacts(prefix: Path, earlier: dict[Artefact, int]) -> Iterator[Artefact]:
    """Yield the prefix's files. Only changed ones get a new time, by which later builds know what to compile again."""
    for name in sorted(files_under(prefix, ".")):
        path = prefix / name
        if not path.is_symlink():
            artefact = Artefact(path=name, size=path.stat().st_size, sha256=file_digest(path) or "")
            if artefact in earlier:
                os.utime(path, ns=(earlier[artefact], earlier[artefact]))
            else:
                os.utime(path)
            yield artefact


def collect(job: RecipeJob, pattern: str, unpack: Sequence[str]) -> None:
    """Copy the matching files into the prefix, or take the folders `unpack` out of a matching wheel.

    A folder stands in for missing install rules: if nothing was installed, its programs and libraries are taken.
    """
    found = sorted(map(Path, glob.glob(pattern.replace(str(job.work), glob.escape(str(job.work))))))
    if not found:
        raise GpuupError(
            f"the build of {job.name} ended well, but made no {pattern}",
            hint="This revision may put it elsewhere: see the log, and correct `collect` in a recipe of your own.",
        )
    for path in found:
        if unpack:
            _unpack(path, unpack, job.prefix)
        elif not path.is_dir():
            _copy(path, job.prefix / path.name)
        elif is_empty(job.prefix):
            for name in map(Path, files_under(path, ".")):
                if not {"CMakeFiles", "_deps"} & set(name.parts) and name.suffix != ".o" and is_binary(path / name):
                    _copy(path / name, job.prefix / name)


def write_pointing_wheel(job: RecipeJob, version: str) -> None:
    """Write a wheel that points to a module in the prefix, so that it is listed, locked and undone like any other."""
    name = (job.recipe.framework or job.name).replace("-", "_")
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}.pth": f"{job.prefix / job.recipe.module_folder}\n".encode(),
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n".encode(),
        f"{info}/WHEEL": b"Wheel-Version: 1.0\nGenerator: gpuup\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = f"{info}/RECORD,,\n"
    with zipfile.ZipFile(job.prefix / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        for path, content in files.items():
            archive.writestr(zipfile.ZipInfo(path), content)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
            record += f"{path},sha256={digest},{len(content)}\n"
        archive.writestr(zipfile.ZipInfo(f"{info}/RECORD"), record)


def check_artefacts(job: RecipeJob, targets: Sequence[str], dialog: Dialog) -> None:
    """Raise an error unless the artefacts are there, and hold code for `targets` as `gpuup inspect` reads it."""
    for pattern in job.recipe.artefacts or ("*",):
        if not any(job.prefix.glob(pattern)):
            raise GpuupError(
                f"the build of {job.name} ended well, but there is no {job.prefix}/{pattern}",
                hint="Its log shows what it left out, and why.",
            )
    if not targets:
        return
    inventory, gaps = scan([job.prefix], dialog=dialog), []
    for target in targets:
        verdict = judge(inventory, target, framework=job.recipe.framework)
        if verdict.serves is False:
            gaps.append(verdict.reason)
        elif best_fit(inventory.targets, target) == "none":
            gaps.append(f"no file has code for {target}")
        elif verdict.serves is None:
            dialog.warn(f"{job.name} has code for {target}, but {verdict.reason}.")
    if not gaps:
        return
    if inventory.targets:
        summary = f"{job.name} was built for {' '.join(inventory.targets)}, not for {' '.join(targets)}"
        fix = "The project sets targets of its own. Pass its option for them after --, or change them with --patch."
    else:
        summary = f"{job.name} was built without GPU code"
        fix = f"Look in the log for why. If it compiles its kernels at run time, add --ignore {WRONG_TARGET}."
    raise BuildError(f"the artefacts of {job.name} do not serve the GPU", [finding(WRONG_TARGET, summary, gaps, fix)])


def _unpack(wheel: Path, folders: Sequence[str], prefix: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            folder = next((name for name in folders if member.filename.startswith(f"{name}/")), None)
            if folder is not None and not member.is_dir():
                member.filename = os.path.relpath(member.filename, os.path.dirname(folder) or ".")
                os.chmod(archive.extract(member, prefix), member.external_attr >> 16 & 0o777 | 0o644)


def _copy(path: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(path, target)
    target.chmod(path.stat().st_mode & 0o777 | 0o600)  # Bazel's outputs are read-only.
