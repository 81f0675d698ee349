"""Reads files as people save them, and writes files so that a crash never leaves half of one."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpuup.support.errors import InputError
from gpuup.support.text import format_size

MAX_TEXT_BYTES = 32 << 20


def read_text(path: Path, what: str, *, limit: int = MAX_TEXT_BYTES) -> str:
    """A user's text file, with plain newlines. `what` names it in errors: "the snapshot"."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(
            f"cannot read {what} {path}: {error.strerror}", hint="Check the path and its permissions."
        ) from error
    if len(data) > limit:
        raise InputError(f"{what} {path} is larger than {format_size(limit)}", hint="Check that it is the right file.")
    return data.decode(json.detect_encoding(data), errors="replace").replace("\r\n", "\n").replace("\r", "\n")


def without_blocking(path: str, flags: int) -> int:
    """An `opener` for `open` that does not wait for a pipe's writer."""
    return os.open(path, flags | os.O_NONBLOCK)


def read_start(path: str, limit: int) -> bytes:
    """For a file that is only looked at: empty if it cannot be read. A pipe does not block."""
    try:
        with open(path, "rb", opener=without_blocking) as file:
            # A read sets aside as much memory as it asks for. Files in /proc give no size.
            return file.read(min(limit, os.fstat(file.fileno()).st_size or limit)) or b""
    except (OSError, ValueError):
        return b""


def text_of(path: str, limit: int = 1 << 18) -> str:
    """`read_start`, as text."""
    return read_start(path, limit).decode(errors="replace")


def list_folder(folder: str | os.PathLike[str]) -> list[str]:
    """Sorted names; none if the folder cannot be read."""
    try:
        return sorted(os.listdir(folder))
    except (OSError, ValueError):
        return []


def parse_toml(text: str) -> dict[str, Any]:
    """Raises ValueError for bad TOML."""
    import tomli  # Its wheels are compiled, and read the catalog twice as fast as tomllib.

    return tomli.loads(text)


def read_toml(path: Path, what: str, *, hint: str = "Correct that line and try again.") -> dict[str, Any]:
    try:
        return parse_toml(read_text(path, what))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{what} {path} is not valid TOML: {error}", hint=hint) from error


def remove_partial_writes(path: Path) -> None:
    """What a `write_atomically` that was killed left beside the file."""
    path = Path(os.path.realpath(path))
    for name in list_folder(path.parent):
        if name.startswith(f".{path.name}.") and name.endswith(".partial"):
            path.with_name(name).unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes, *, mode: int | None = None) -> None:
    """Replaces the file with a new one, so that hard links to the old one keep the old content."""
    data = content.encode(errors="surrogateescape") if isinstance(content, str) else content
    if path.exists() and not path.is_file():  # /dev/stdout or a pipe must be written to, not replaced
        path.write_bytes(data)
        return
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    if mode is None and path.exists():
        mode = path.stat().st_mode & 0o7777
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        with suppress(OSError):  # on a read-only disk, even for a file that is not there
            partial.unlink()
