"""Hashes files of any size."""

import hashlib
import os
from pathlib import Path


def file_digest(path: Path | str, algorithm: str = "sha256") -> str | None:
    """Return the file's digest in hexadecimal, or None if it is not a file."""
    if not os.path.isfile(path):
        return None
    digest = hashlib.new(algorithm)
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
