"""A mark is a short text by which a file is later known to be unchanged, also in a copy of its folder."""

import hashlib
import os
import stat
from pathlib import Path

from gpuup.support.digests import file_digest

UNKNOWN = "unknown"  # This mark matches no file.
LARGE_FILE = 4 << 20


def mark_of_content(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def mark_of(path: Path | str, digest: str | None = None) -> str | None:
    """Returns the mark of a file or link, or None if there is neither. A `digest` that is known saves reading it.

    A large file is also known by its size and time, since reading gigabytes would slow every install.
    """
    status = status_of(path)
    if status is None or stat.S_ISDIR(status.st_mode):
        return None
    if stat.S_ISLNK(status.st_mode):
        return mark_of_content(b"link to " + os.fsencode(os.readlink(path)))
    if status.st_size >= LARGE_FILE:
        return f"{digest or UNKNOWN} {status.st_size} {status.st_mtime_ns}"
    return digest or file_digest(path) or UNKNOWN


def matches(path: Path | str, mark: str | None) -> bool:
    """Tells whether the file or link is as it was when it was marked."""
    status = status_of(path)
    if status is None or mark is None:
        return False
    digest, _, size_and_time = mark.partition(" ")
    if stat.S_ISLNK(status.st_mode):
        return mark_of(path) == mark
    if size_and_time == f"{status.st_size} {status.st_mtime_ns}":
        return True
    return digest != UNKNOWN and os.access(path, os.R_OK) and file_digest(path) == digest


def status_of(path: Path | str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def signature(path: Path | str) -> tuple[int, int, int] | None:
    """Returns what changes when a file is written or replaced. Unlike a mark, it holds only within one run."""
    status = status_of(path)
    return (status.st_ino, status.st_size, status.st_mtime_ns) if status else None
