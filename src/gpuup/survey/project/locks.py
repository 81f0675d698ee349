"""Reads the versions and hashes of uv.lock and poetry.lock."""

from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from msgspec import Struct
from msgspec.structs import replace
from packaging.utils import canonicalize_name

from gpuup.survey.project.declared import Declared, git_url, typed_toml, with_markers


class _File(Struct):
    hash: str = ""


class _Package(Struct, rename="kebab"):
    """The two formats share a shape. uv has the first three of the optional fields, and Poetry the last two."""

    name: str
    version: str = ""
    source: dict[str, Any] = {}
    resolution_markers: list[str] = []
    wheels: list[_File] = []
    sdist: _File | None = None
    markers: str | dict[str, str] = ""
    files: list[_File] = []


class _Lock(Struct):
    package: list[_Package] = []


def with_lock(declared: Declared, file: Path) -> Declared:
    """Return `declared` with the lock's pins as constraints, or as it is if there is no such file."""
    if not file.is_file():
        return declared
    pins: dict[tuple[str, str], set[str]] = {}
    hashes: dict[str, tuple[str, ...]] = {}
    for package in typed_toml(file, _Lock).package:
        name = canonicalize_name(package.name)
        if pin := _pin(package):
            pins.setdefault((name, _marker(package)), set()).add(pin)
        digests = (entry.hash for entry in (*package.wheels, *package.files, package.sdist) if entry)
        if found := [digest.removeprefix("sha256:") for digest in digests if digest.startswith("sha256:")]:
            hashes[name] = (*hashes.get(name, ()), *found)
    constraints, gaps = [], []
    for (project, marker), builds in pins.items():
        # Extras that exclude each other may have several builds of one release.
        releases = {pin.partition("+")[0] if pin.startswith("==") else pin for pin in builds}
        alternatives = builds if len(builds) == 1 else releases
        if len(alternatives) == 1:
            constraints.append(with_markers(project + min(alternatives), [marker]))
        else:
            gaps.append(f"{file.name} has several versions of {project}, so it is not pinned.")
    return replace(
        declared,
        locked=tuple(constraints),
        hashes=hashes,
        also_read=(*declared.also_read, file),
        gaps=(*declared.gaps, *gaps),
    )


def _pin(package: _Package) -> str | None:
    """Return what follows the name in a constraint, or None for a folder or a file, which its line pins."""
    source = package.source
    if "git" in source:
        url = urlsplit(source["git"])
        folder = parse_qs(url.query).get("subdirectory", [""])[0]
        return f" @ {git_url(url._replace(query='', fragment='').geturl(), url.fragment, folder)}"
    if source.get("type") == "git":
        return f" @ {git_url(source.get('url', ''), source.get('resolved_reference'), source.get('subdirectory'))}"
    is_from_index = not source or "registry" in source or source.get("type") == "legacy"
    return f"=={package.version}" if is_from_index and package.version else None


def _marker(package: _Package) -> str:
    markers = list(package.markers.values()) if isinstance(package.markers, dict) else [package.markers]
    markers = [*package.resolution_markers, *filter(None, markers)]
    # A constraint binds only what is installed anyway, and an installer cannot evaluate another project's extras.
    return "" if any("extra" in marker for marker in markers) else " or ".join(markers)
