"""Finds, fetches and checks the CIFAR-10 batches."""

import hashlib
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from gpuup.bench import cifar_formats as formats
from gpuup.bench.cifar_formats import BATCH_NAMES, PICKLE_NAMES, TAKES, Member
from gpuup.bench.result import Input
from gpuup.support.dialog import Dialog
from gpuup.support.digests import file_digest
from gpuup.support.errors import InputError, NetworkError
from gpuup.support.files import write_atomically
from gpuup.support.folders import cache_folder

OFFICIAL_NAME = "cifar-10-binary.tar.gz"
OFFICIAL_URL = f"https://www.cs.toronto.edu/~kriz/{OFFICIAL_NAME}"
OFFICIAL_SHA256 = "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
OFFICIAL_BYTES = 170_052_171

_FOLDERS_DOWN = ("", "*/", "*/*/")  # Keras keeps it two folders below its `datasets`
_ARCHIVES = ("cifar*10*.tar*", "cifar*10*.tgz", "cifar*10*.zip")


class CifarData(Struct, frozen=True, kw_only=True):
    input: Input
    files: tuple[str, ...] = ()  # the test batch last


SYNTHETIC = CifarData(input=Input(kind="synthetic", description="synthetic data"))


def official_data(dialog: Dialog, *, url: str | None = None, offline: bool = False) -> CifarData:
    """Return the official data, or raise NetworkError if it is neither in the cache nor to be downloaded."""
    folder = cache_folder() / "cifar10" / OFFICIAL_SHA256[:16]
    if cached := _from_cache(folder, official=True):
        return cached
    if offline:
        raise NetworkError("it is not in the cache, and --offline forbids downloading it")
    from gpuup.support.network import download

    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        archive = Path(scratch) / OFFICIAL_NAME
        download(url or OFFICIAL_URL, archive, sha256=OFFICIAL_SHA256, dialog=dialog)
        return _from_archive(archive, dialog)


def local_data(path: Path, dialog: Dialog) -> CifarData:
    if path.is_dir():
        return _from_tree(path, dialog)
    if not path.is_file():
        raise InputError(f"there is no data at {path}", hint=TAKES)
    if path.name in BATCH_NAMES:
        return _from_folder(path.parent, official=False)
    return _from_loose_files(path.parent, dialog) if path.name in PICKLE_NAMES else _from_archive(path, dialog)


def _from_tree(root: Path, dialog: Dialog) -> CifarData:
    """Take the nearest copy that is unpacked, or else an archive."""
    for down in _FOLDERS_DOWN:
        if batch := min(root.glob(f"{down}data_batch_?.bin"), default=None):
            return _from_folder(batch.parent, official=False)
        if batch := min(root.glob(f"{down}data_batch_?"), default=None):
            return _from_loose_files(batch.parent, dialog)
        for first_class in ("[Aa]irplane", "0"):
            if images := min(root.glob(f"{down}[Tt]rain*/{first_class}"), default=None):
                return _from_loose_files(images.parent.parent, dialog)
    archives = [
        path for pattern in _ARCHIVES for path in root.glob(pattern) if path.is_file() and "100" not in path.name
    ]
    if not archives:
        raise InputError(f"{root} holds no CIFAR-10 data", hint=TAKES)
    return _from_archive(min(archives), dialog)


def _from_loose_files(folder: Path, dialog: Dialog) -> CifarData:
    with dialog.task(f"Reading {folder}"):
        members = formats.folder_members(folder)
    digest = hashlib.sha256()
    for member in members:
        digest.update(os.fsencode(member.name) + hashlib.sha256(member.content).digest())
    return _converted(folder, members, digest.hexdigest(), dialog)


def _from_folder(folder: Path, *, official: bool) -> CifarData:
    digest = hashlib.sha256()
    paths = [folder.absolute() / name for name in BATCH_NAMES]
    if missing := [path.name for path in paths if not path.is_file()]:
        raise InputError(f"{folder} lacks {', '.join(missing)}", hint=TAKES)
    for path in paths:
        formats.check_size(str(path), path.stat().st_size)
        content = path.read_bytes()
        formats.check_batch(str(path), content)
        digest.update(content)
    description = "the official CIFAR-10 data" if official else "data in CIFAR-10's layout, from --data"
    found = Input(kind="official" if official else "custom", description=description, sha256=digest.hexdigest())
    return CifarData(input=found, files=tuple(map(str, paths)))


def _from_cache(folder: Path, *, official: bool) -> CifarData | None:
    """Return None if the folder is absent, or was damaged since it was filled."""
    try:
        expected = (folder / "sha256").read_text(errors="replace")
        data = _from_folder(folder, official=official)
    except (InputError, OSError):
        return None
    return data if data.input.sha256 == expected else None


def _from_archive(archive: Path, dialog: Dialog) -> CifarData:
    size = archive.stat().st_size
    formats.require_small(archive, size)
    sha256 = file_digest(archive) or ""
    if archive.name == OFFICIAL_NAME and sha256 != OFFICIAL_SHA256:
        short = f"is cut short ({size:,} of {OFFICIAL_BYTES:,} bytes), and " if size < OFFICIAL_BYTES else ""
        raise InputError(
            f"{archive} {short}has the wrong checksum",
            details=[f"expected SHA-256 {OFFICIAL_SHA256}", f"found SHA-256    {sha256}"],
            hint="Download it again. If it is meant to differ from the official archive, give it another name.",
        )
    return _converted(archive, formats.archive_members(archive), sha256, dialog)


def _converted(source: Path, members: Iterable[Member], sha256: str, dialog: Dialog) -> CifarData:
    """Write six files with names of our own to the cache, so that an archive cannot choose where anything goes."""
    folder, official = cache_folder() / "cifar10" / sha256[:16], sha256 == OFFICIAL_SHA256
    if cached := _from_cache(folder, official=official):
        return cached
    with dialog.task(f"Unpacking {source.name}"):
        for name, content in formats.to_batches(source, members).items():
            formats.check_batch(f"{name} from {source}", content)
            write_atomically(folder / name, content)
    data = _from_folder(folder, official=official)
    write_atomically(folder / "sha256", data.input.sha256 or "")
    return data
