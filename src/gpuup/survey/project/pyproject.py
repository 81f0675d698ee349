"""Reads pyproject.toml's standard tables, and uv's."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct, field
from packaging.dependency_groups import resolve_dependency_groups
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuup.support.errors import InputError
from gpuup.survey.project.declared import (
    Declared,
    Location,
    Selection,
    bad_entry,
    chosen,
    parsed,
    path_line,
    typed,
    typed_toml,
    with_extras,
    with_markers,
)
from gpuup.survey.project.locks import with_lock


class ProjectMetadata(Struct, rename="kebab"):
    name: str = ""
    version: str = ""
    requires_python: str = ""
    dependencies: list[str] = []
    optional_dependencies: dict[str, list[str]] = {}
    dynamic: list[str] = []


class Pyproject(Struct, rename="kebab"):
    project: ProjectMetadata = field(default_factory=ProjectMetadata)
    dependency_groups: dict[str, list[Any]] = {}
    build_system: dict[str, Any] = {}
    tool: dict[str, Any] = {}


class _Source(Location):
    index: str | None = None
    editable: bool = False
    workspace: bool = False
    marker: str = ""
    extra: str | None = None
    group: str | None = None


class _Index(Struct):
    url: str
    name: str = ""
    explicit: bool = False
    default: bool = False
    format: str = "simple"


class _Uv(Struct, rename="kebab"):
    sources: dict[str, _Source | list[_Source]] = {}
    index: list[_Index] = []
    index_url: str | None = None
    extra_index_url: list[str] = []
    find_links: list[str] = []
    dev_dependencies: list[str] = []
    default_groups: list[str] | str | None = None
    constraint_dependencies: list[str] = []
    override_dependencies: list[str] = []
    workspace: dict[str, list[str]] = {}
    package: bool | None = None


def pyproject_in(folder: Path) -> Pyproject:
    """Return the folder's pyproject.toml, or an empty one if it has none."""
    file = folder / "pyproject.toml"
    return typed_toml(file, Pyproject) if file.is_file() else Pyproject()


def read_pyproject(file: Path, selection: Selection) -> Declared:
    """Return what `uv sync` would install with these extras and groups, or `pip install .` where uv is not used."""
    document = typed_toml(file, Pyproject)
    metadata, uv = document.project, typed(document.tool.get("uv", {}), _Uv, file)
    uses_uv = "uv" in document.tool or file.with_name("uv.lock").is_file()
    default_groups = uv.default_groups if uv.default_groups is not None else ["dev"]
    if default_groups == "all":
        default_groups = ["dev", *document.dependency_groups]
    usual = [name for name in document.dependency_groups if name in list(default_groups)]
    has_defaults = uses_uv and not selection.is_dependency
    groups = [*usual, *selection.groups] if has_defaults else list(selection.groups)
    texts = list(group_requirements(document, groups, file))
    texts += uv.dev_dependencies if has_defaults and "dev" in default_groups else []
    lines, tied = list(_index_lines(uv, file.parent)), {}
    for requirement in own_requirements(metadata, selection.extras, file, also=texts):
        name = canonicalize_name(requirement.name)
        sources = [source for source in _sources_of(name, uv) if _applies(source, selection.extras, groups)]
        lines += _lines(requirement, [source for source in sources if not source.index], uv, file)
        if source := next((source for source in sources if source.index and _suits_linux(source, selection)), None):
            (index,) = chosen([str(source.index)], {index.name: index for index in uv.index}, "index", file)
            tied[str(name)] = _located(index.url, file.parent)
    files, gaps = _dynamic_files(document, selection, file)
    can_build = document.build_system or file.with_name("setup.py").is_file()
    declared = Declared(
        file=file,
        tool="uv" if uses_uv else "pip",
        name=metadata.name,
        version=metadata.version,
        python=metadata.requires_python,
        lines=tuple(dict.fromkeys((*lines, *(f"-r {path.as_uri()}" for path in files)))),
        constraints=tuple(str(parsed(text, file)) for text in uv.constraint_dependencies),
        overrides=tuple(str(parsed(text, file)) for text in uv.override_dependencies),
        tied=tied,
        extras=tuple(metadata.optional_dependencies),
        is_package=bool(metadata.name and can_build) if uv.package is None else uv.package,
        also_read=tuple(files),
        gaps=tuple(gaps),
    )
    return declared if selection.is_dependency else with_lock(declared, file.with_name("uv.lock"))


def own_requirements(
    metadata: ProjectMetadata, extras: Sequence[str], file: Path, *, also: Sequence[str] = ()
) -> Iterator[Requirement]:
    """Yield the dependencies with those of the extras. An extra that names the project's other extras is followed."""
    offered = metadata.optional_dependencies
    asked = [] if "optional-dependencies" in metadata.dynamic else chosen(extras, offered, "extra", file)
    waiting = [parsed(text, file) for texts in (metadata.dependencies, *asked, also) for text in texts]
    followed: set[str] = set()
    while waiting:
        requirement = waiting.pop(0)
        if canonicalize_name(requirement.name) != canonicalize_name(metadata.name):
            yield requirement
            continue
        for extra in sorted(requirement.extras - followed):
            followed.add(extra)
            for inner in (parsed(text, file) for text in chosen([extra], offered, "extra", file)[0]):
                waiting.append(Requirement(with_markers(_unmarked(inner), [inner.marker, requirement.marker])))


def group_requirements(document: Pyproject, groups: Sequence[str], file: Path) -> tuple[str, ...]:
    chosen(groups, document.dependency_groups, "dependency group", file)
    try:
        return resolve_dependency_groups(document.dependency_groups, *groups)
    except Exception as error:  # packaging raises a group of errors, whose class Python 3.10 lacks.
        cause = getattr(error, "exceptions", [error])[0]
        raise InputError(f"{file} has a bad dependency group: {cause}", hint="Correct that group.") from None


def _unmarked(requirement: Requirement) -> str:
    name = with_extras(requirement.name, requirement.extras)
    return f"{name} @ {requirement.url}" if requirement.url else f"{name}{requirement.specifier}"


def _sources_of(name: str, uv: _Uv) -> list[_Source]:
    found = next((sources for key, sources in uv.sources.items() if canonicalize_name(key) == name), [])
    return found if isinstance(found, list) else [found]


def _applies(source: _Source, extras: Sequence[str], groups: Sequence[str]) -> bool:
    conditions = ((source.extra, extras), (source.group, groups))
    return all(canonicalize_name(name) in map(canonicalize_name, names) for name, names in conditions if name)


def _suits_linux(source: _Source, selection: Selection) -> bool:
    marker = Requirement(with_markers("any", [source.marker])).marker
    system = {"sys_platform": "linux", "platform_system": "Linux", "platform_machine": selection.architecture}
    return marker is None or marker.evaluate(system)


def _lines(requirement: Requirement, sources: Sequence[_Source], uv: _Uv, file: Path) -> Iterator[str]:
    """Yield a line for each source. The plain requirement serves where none applies, and binds the version too."""
    name, extras = requirement.name, requirement.extras
    for source in sources:
        if source.workspace:
            line = path_line(name, extras, _member(name, uv, file), editable=True)
        elif source.path:
            line = path_line(name, extras, file.parent / source.path, editable=source.editable)
        else:
            line = f"{with_extras(name, extras)} @ {source.address}"
        yield with_markers(line, [requirement.marker, source.marker])
    if all(source.marker for source in sources):
        yield str(requirement)


def _member(name: str, uv: _Uv, file: Path) -> Path:
    for pattern in uv.workspace.get("members", []):
        for member in sorted(file.parent.glob(f"{pattern}/pyproject.toml")):
            if canonicalize_name(typed_toml(member, Pyproject).project.name) == canonicalize_name(name):
                return member.parent
    raise bad_entry(name, file, "is not a member of this folder's workspace")


def _index_lines(uv: _Uv, folder: Path) -> Iterator[str]:
    searched = [index for index in uv.index if not index.explicit]
    default = next((index.url for index in searched if index.default), uv.index_url)
    others = [index for index in searched if not index.default]
    # Of a requirements file's extra indexes, the last is searched first.
    places = {
        "--index-url": [default] if default else [],
        "--extra-index-url": [*(index.url for index in others if index.format != "flat"), *uv.extra_index_url][::-1],
        "--find-links": [*(index.url for index in others if index.format == "flat"), *uv.find_links],
    }
    return (f"{option} {_located(url, folder)}" for option, urls in places.items() for url in urls)


def _located(place: str, folder: Path) -> str:
    return place if "://" in place else (folder / place).resolve().as_uri()


def _dynamic_files(document: Pyproject, selection: Selection, file: Path) -> tuple[list[Path], list[str]]:
    """Return the requirements files from which the build backend fills the dependencies, and what stays unknown."""
    dynamic = document.tool.get("setuptools", {}).get("dynamic", {})
    hatch = document.tool.get("hatch", {}).get("metadata", {}).get("hooks", {}).get("requirements_txt", {})
    tables, gaps = [], []
    if "dependencies" in dynamic:
        tables.append(dynamic["dependencies"])
    elif "files" in hatch:
        tables.append({"file": hatch["files"]})
    elif "dependencies" in document.project.dynamic:
        gaps.append(f"{file.name} leaves its dependencies to the project's build code, which was not run.")
    if "optional-dependencies" in document.project.dynamic:
        tables += chosen(selection.extras, dynamic.get("optional-dependencies", {}), "extra", file)
    listed = (table["file"] for table in typed(tables, list[dict[str, str | list[str]]], file) if "file" in table)
    lists = ([entry] if isinstance(entry, str) else entry for entry in listed)
    return [(file.parent / name).resolve() for names in lists for name in names], gaps
