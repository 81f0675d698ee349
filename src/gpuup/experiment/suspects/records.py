"""Reads an installed package's RECORD, and compares files with it."""

import base64
import hashlib
import os
import re

from msgspec import Struct

from gpuup.binaries.metadata import record_rows
from gpuup.support.digests import file_digest
from gpuup.support.files import text_of
from gpuup.survey.environment.facts import Distribution

# Installers rewrite scripts and metadata, and bytecode comes and goes.
_REWRITTEN = re.compile(r"^\.\./|\.dist-info/(?!entry_points)|\.pyc$")
_LARGE_FILE = 4 << 20


class RecordedFile(Struct, frozen=True):
    path: str
    digest: str
    size: int
    installed_at: float


def read_record(package: Distribution) -> list[RecordedFile]:
    record = os.path.join(package.location, "RECORD")
    if not os.path.isfile(record):
        return []
    folder, installed_at = os.path.dirname(package.location), os.path.getmtime(record)
    return [
        RecordedFile(
            os.path.normpath(os.path.join(folder, path)),
            # conda rewrites its prefix in files.
            "" if _REWRITTEN.search(path) or package.installer == "conda" else digest,
            int(size) if size.isdigit() else -1,
            installed_at,
        )
        for path, digest, size in record_rows(package.location)
    ]


def damage_of(file: RecordedFile) -> str:
    """Return words that complete "The file ...", or "" if it is intact."""
    try:
        status = os.stat(file.path)
    except OSError:
        return "is missing"
    if not os.access(file.path, os.R_OK):
        return "cannot be read"
    if file.size not in (status.st_size, -1):
        return f"was changed: it has {status.st_size} bytes, not {file.size}"
    may_differ = status.st_size < _LARGE_FILE or status.st_mtime > file.installed_at
    if may_differ and not has_content(file.path, file):
        return "was changed: its hash differs"
    if os.path.dirname(file.path).endswith("/bin") and not status.st_mode & 0o111 and "ELF" in text_of(file.path, 4):
        return "is no longer executable"
    return ""


def has_content(path: str, file: RecordedFile) -> bool:
    algorithm, _, expected = file.digest.partition("=")
    if algorithm not in hashlib.algorithms_guaranteed or not os.access(path, os.R_OK):
        return False
    if (digest := file_digest(path, algorithm)) is None:
        return False
    return expected.rstrip("=") in (base64.urlsafe_b64encode(bytes.fromhex(digest)).decode().rstrip("="), digest)
