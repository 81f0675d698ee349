"""Reads which files each package of an environment owns, from pip's and conda's records. No interpreter is needed."""

import base64
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from gpuup.binaries.metadata import record_rows
from gpuup.steps.trees import STATE_FOLDER, files_under
from gpuup.support.files import text_of
from gpuup.support.text import normalise_name


class RecordedPackage(Struct, frozen=True, kw_only=True):
    name: str
    version: str
    record: str  # All paths are relative to the prefix.
    files: dict[str, str | None]  # Each has its SHA-256, if the record gives one.
    conda_needs: tuple[str, ...] | None = None  # A wheel has None.


class _CondaPath(Struct, rename={"path": "_path"}):
    path: str
    sha256: str | None = None
    sha256_in_prefix: str | None = None


class _CondaPaths(Struct):
    paths: tuple[_CondaPath, ...] = ()


class _CondaRecord(Struct):
    files: tuple[str, ...] = ()
    depends: tuple[str, ...] = ()
    paths_data: _CondaPaths | None = None


def site_folders(prefix: Path) -> list[str]:
    """Returns the site-packages folders, relative to the prefix, without conda's link from python3.1 to python3.12."""
    found = sorted(prefix.glob("lib/*/site-packages"), key=lambda path: path.parent.is_symlink(), reverse=True)
    return list({path.resolve(): str(path.relative_to(prefix)) for path in found}.values())


def recorded_packages(prefix: Path, *, with_files: bool = True) -> list[RecordedPackage]:
    """Returns the installed packages. Without `with_files`, a wheel has only its metadata, which is much quicker."""
    packages = [_conda_package(path) for path in sorted(prefix.glob("conda-meta/*-*-*.json"))]
    from_conda = {name for package in packages for name in package.files}
    for site in site_folders(prefix):
        for folder in sorted((prefix / site).glob("*-info")):
            metadata = files_under(prefix, f"{site}/{folder.name}")
            installer = text_of(f"{folder}/INSTALLER").strip()
            is_condas = not from_conda.isdisjoint(metadata) and installer not in ("uv", "pip")
            if metadata and folder.suffix in (".dist-info", ".egg-info") and not is_condas:
                packages.append(_wheel_package(site, folder, metadata, with_files=with_files))
    return packages


def describe_changes(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    lines = []
    for name in sorted(before.keys() | after.keys()):
        if name not in before:
            lines.append(f"+ {name} {after[name]}")
        elif name not in after:
            lines.append(f"- {name} {before[name]}")
        elif before[name] != after[name]:
            lines.append(f"~ {name} {before[name]} -> {after[name]}")
    return lines


def is_inside(path: str) -> bool:
    """Tells whether a path from a record or a journal stays in its folder, and out of gpuup's state."""
    return "\0" not in path and {"", ".", "..", STATE_FOLDER}.isdisjoint(path.split("/"))


def package_of_record(name: str, file: Path) -> RecordedPackage | None:
    """Reads `file`, a backup of the path `name` in an environment. Returns None if that is not a package's record."""
    is_stand_in = name.endswith(".dist-info/METADATA") and not file.with_name("RECORD").exists()
    if name.endswith(".dist-info/RECORD") or is_stand_in:
        return _wheel_package(str(Path(name).parents[1]), file.parent, [name])
    return _conda_package(file) if Path(name).match("conda-meta/*-*-*.json") else None


def _wheel_package(site: str, folder: Path, metadata: list[str], *, with_files: bool = True) -> RecordedPackage:
    name, _, version = folder.stem.partition("-")
    # An installer removes this folder whole, and a killed one leaves it without its record.
    files: dict[str, str | None] = dict.fromkeys(metadata)
    if with_files:
        for listed, digest, _ in record_rows(folder):
            if is_inside(path := os.path.normpath(os.path.join(site, listed))):
                files[path] = _hexadecimal(digest)
    record = f"{site}/{folder.name}/RECORD"
    return RecordedPackage(
        name=normalise_name(name),
        version=version.partition("-")[0],
        record=record if record in metadata else min(metadata),
        files=files,
    )


def _hexadecimal(recorded: str) -> str | None:
    algorithm, _, value = recorded.partition("=")
    with suppress(ValueError):
        if algorithm == "sha256":  # Some wheels hold hexadecimal, against the standard.
            return value if len(value) == 64 else base64.urlsafe_b64decode(f"{value}==").hex()
    return None


def _conda_package(path: Path) -> RecordedPackage:
    name, version, _ = path.stem.rsplit("-", 2)
    try:
        record = msgspec.json.decode(path.read_bytes(), type=_CondaRecord)
    except (OSError, ValueError):
        record = _CondaRecord()
    listed = (record.paths_data or _CondaPaths()).paths
    digests = {entry.path: entry.sha256_in_prefix or entry.sha256 for entry in listed}
    own = f"conda-meta/{path.name}"
    return RecordedPackage(
        name=normalise_name(name),
        version=version,
        record=own,
        files={file: digests.get(file) for file in (*record.files, own) if is_inside(file)},
        conda_needs=tuple(normalise_name(line.partition(" ")[0]) for line in record.depends),
    )
