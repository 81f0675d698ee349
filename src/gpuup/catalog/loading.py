"""Loads a section of the catalog from the bundled TOML files and the user's extensions."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from gpuup.catalog.checking import check_entries
from gpuup.support.errors import InputError
from gpuup.support.files import read_toml
from gpuup.support.folders import config_folder
from gpuup.support.stored import check_version

CATALOG_VERSION = 1
DATA_FOLDER = Path(__file__).parent / "data"

T = TypeVar("T")

# Users' files may be older than these fields, so an entry that replaces another keeps what it does not set of them.
_LATER_FIELDS = {
    "vendors": "rival_drivers barring_options pinned_distributions wheel_folders compiling_programs causes",
    "packages": "gpu_variants core_library wheel_folders platform_variables cpu_variables reserving_library "
    "compiling_frames loading_files",
    "providers": "version_pattern",
    "targets": "slow_fp16",
}


def load_section(section: str, kind: type[T], *, key: str) -> tuple[T, ...]:
    """The `[[section]]` entries of `data/SECTION.toml` or `data/SECTION/*.toml`, and of the extensions.

    An extension's entry replaces the bundled one that has the same `key` field. Callers cache the result.
    """
    bundled = sorted((DATA_FOLDER / section).glob("*.toml")) or list(DATA_FOLDER.glob(f"{section}.toml"))
    entries: dict[object, T] = {}
    for path in (*bundled, *extension_files()):
        document = _read(path)
        try:
            found = msgspec.convert(document.get(section, []), list[kind])  # type: ignore[valid-type]
            if path not in bundled:
                check_entries(found)
        except (msgspec.ValidationError, ValueError) as error:
            raise InputError(
                f"the catalog file {path} has a bad [[{section}]] entry: {error}",
                hint="Correct the entry, or move the file away.",
            ) from error
        for entry, table in zip(found, document.get(section, []), strict=True):
            name = getattr(entry, key)
            assert name not in entries or path not in bundled, f"two bundled [[{section}]] entries are called {name}"
            entries[name] = _with_later_fields(entry, table, entries[name], section) if name in entries else entry
    return tuple(entries.values())


def _with_later_fields(entry: Any, table: dict[str, Any], replaced: Any, section: str) -> Any:
    kept = {}
    for name in _LATER_FIELDS.get(section, "").split():
        value = getattr(replaced, name)
        if isinstance(value, dict):
            kept[name] = value | getattr(entry, name)
        elif name not in table:
            kept[name] = value
    return msgspec.structs.replace(entry, **kept)


def extension_files() -> Iterator[Path]:
    """`catalog/*.toml` in the user's configuration, then the files and folders in GPUUP_CATALOG."""
    own = config_folder() / "catalog"
    if os.path.isdir(own):
        yield from sorted(own.glob("*.toml"))
    for entry in filter(None, os.environ.get("GPUUP_CATALOG", "").split(os.pathsep)):
        yield from sorted(Path(entry).glob("*.toml")) if os.path.isdir(entry) else [Path(entry)]


def _read(path: Path) -> dict[str, Any]:
    document = read_toml(path, "the catalog file", hint="Correct that line, or move the file away.")
    if DATA_FOLDER not in path.parents:
        check_version(
            document.pop("schema", CATALOG_VERSION), CATALOG_VERSION, f"the catalog file {path}", hint="Set schema = 1."
        )
        _migrate_extensions(document)
        sections = sorted(entry.stem for entry in DATA_FOLDER.iterdir())
        if unknown := sorted(name for name in document if name not in sections and not name.endswith("_gpus")):
            raise InputError(
                f"the catalog file {path} has an unknown section: {unknown[0]}",
                hint=f"The sections are {', '.join(sections)}.",
            )
    return document


def _migrate_extensions(document: dict[str, Any]) -> None:
    """Turn the [[extensions]] of a user's file, an earlier form of torch's add-ons, into [[packages]]."""
    renamed = {"package": "name", "files": "libraries"}
    for entry in document.pop("extensions", []):
        causes = {"host_mismatch": entry.pop("cause")} if "cause" in entry else {}
        package = {renamed.get(key, key): value for key, value in entry.items()}
        document.setdefault("packages", []).append({**package, "host": "torch", "causes": causes})
