"""Compares a file with the hashes that a requirements file allows."""

import tempfile
from collections.abc import Collection
from pathlib import Path

from gpuup.support.digests import file_digest
from gpuup.support.errors import InputError
from gpuup.survey.indexes.sources import Sources, local_path

ALGORITHM_BY_LENGTH = {64: "sha256", 96: "sha384", 128: "sha512"}


def allowed_sha256(digests: Collection[str], place: str, listed: str | None, sources: Sources) -> str | None:
    """Return the SHA-256 of the file at `place` if one of `digests` is its hash, and otherwise None.

    `listed` is the SHA-256 that its index gives, which uv checks on download. Without one, the file is read.
    """
    algorithms = {ALGORITHM_BY_LENGTH[len(digest)] for digest in digests} | {"sha256"}
    if listed and (listed in digests or algorithms == {"sha256"}):
        return listed if listed in digests else None
    if not place.startswith(("http://", "https://")):
        found = _digests_of(local_path(place), algorithms)
    elif sources.offline:
        raise InputError(f"--offline cannot check the hash of {place}", hint="Put the file in a --find-links folder.")
    else:
        from gpuup.support.network import download

        with tempfile.TemporaryDirectory(prefix="gpuup-") as folder:
            download(sources.credentials.reveal(place), Path(folder, "file"), variables=sources.uv_variables())
            found = _digests_of(Path(folder, "file"), algorithms)
    return found["sha256"] if any(digest in digests for digest in found.values()) else None


def _digests_of(path: Path, algorithms: Collection[str]) -> dict[str, str | None]:
    if not path.is_file():
        raise InputError(f"cannot check the hash of {path}, which is no file", hint="Correct that path.")
    return {name: file_digest(path, name) for name in algorithms}
