"""Reads Poetry's tables of pyproject.toml, in their first form and beside a [project] table."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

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
from gpuup.survey.project.pyproject import Pyproject, group_requirements, own_requirements
from gpuup.survey.project.versions import from_poetry


class _Dependency(Location):
    version: str = "*"
    extras: list[str] = []
    optional: bool = False
    python: str = "*"
    platform: str = ""
    markers: str = ""
    source: str | None = None
    develop: bool = False


_Dependencies = dict[str, str | _Dependency | list[_Dependency]]


class _Group(Struct):
    optional: bool = False
    dependencies: _Dependencies = {}


class _Source(Struct):
    name: str
    url: str | None = None  # The default index has none.
    priority: str = "primary"
    secondary: bool = False


class _Poetry(Struct, rename="kebab"):
    name: str = ""
    version: str = ""
    package_mode: bool = True
    dependencies: _Dependencies = {}
    dev_dependencies: _Dependencies = {}
    group: dict[str, _Group] = {}
    extras: dict[str, list[str]] = {}
    source: list[_Source] = []


def read_poetry(file: Path, selection: Selection) -> Declared:
    """Return what `poetry install` would install with these extras and groups."""
    document = typed_toml(file, Pyproject)
    metadata, poetry = document.project, typed(document.tool.get("poetry", {}), _Poetry, file)
    groups = {**dict.fromkeys(document.dependency_groups, _Group()), **poetry.group}
    chosen(selection.groups, groups, "dependency group", file)
    asked = set(map(canonicalize_name, selection.groups))
    wanted = [name for name, group in groups.items() if not group.optional or canonicalize_name(name) in asked]
    wanted, for_development = ([], {}) if selection.is_dependency else (wanted, poetry.dev_dependencies)
    standard_groups = group_requirements(
        document, [name for name in wanted if name in document.dependency_groups], file
    )
    standard_extras = () if poetry.extras else selection.extras
    standard = list(own_requirements(metadata, standard_extras, file, also=standard_groups))
    extras = chosen(selection.extras, poetry.extras, "extra", file) if poetry.extras else []
    optional = {canonicalize_name(name) for names in extras for name in names}
    if not poetry.extras and not selection.is_dependency:  # No option could choose them.
        optional = set(map(canonicalize_name, poetry.dependencies))
    # Where [project] has dependencies, Poetry's own table only adds sources to them.
    listed = {canonicalize_name(requirement.name) for requirement in standard}
    main = {
        name: entry
        for name, entry in poetry.dependencies.items()
        if name != "python" and (not metadata.dependencies or canonicalize_name(name) in listed)
    }
    lines, tied, gaps = [*_index_lines(poetry.source), *map(str, standard)], {}, []
    for table in (main, for_development, *(groups[name].dependencies for name in wanted)):
        for name, dependency in _entries(table):
            if dependency.optional and canonicalize_name(name) not in optional:
                continue
            lines.append(_line(name, dependency, file))
            if "|" in dependency.version:
                gaps.append(f"{name} {dependency.version} is taken as the one range that holds its alternatives.")
            if dependency.source and dependency.platform in ("", "linux") and dependency.source.lower() != "pypi":
                (source,) = chosen([dependency.source], {each.name: each for each in poetry.source}, "source", file)
                tied[str(canonicalize_name(name))] = str(source.url)
    python = poetry.dependencies.get("python")
    declared = Declared(
        file=file,
        tool="poetry",
        name=metadata.name or poetry.name,
        version=metadata.version or poetry.version,
        python=_specifier(python, file) if isinstance(python, str) else metadata.requires_python,
        lines=tuple(dict.fromkeys(lines)),
        tied=tied,
        extras=(*metadata.optional_dependencies, *poetry.extras),
        is_package=poetry.package_mode and bool(document.build_system),
        gaps=tuple(gaps),
    )
    return declared if selection.is_dependency else with_lock(declared, file.with_name("poetry.lock"))


def _entries(table: _Dependencies) -> Iterator[tuple[str, _Dependency]]:
    for name, entry in table.items():
        if isinstance(entry, list):
            yield from ((name, dependency) for dependency in entry)
        else:
            yield name, _Dependency(version=entry) if isinstance(entry, str) else entry


def _line(name: str, dependency: _Dependency, file: Path) -> str:
    line = with_extras(name, dependency.extras)
    if dependency.path:
        line = path_line(name, dependency.extras, file.parent / dependency.path, editable=dependency.develop)
    else:
        line += f" @ {dependency.address}" if dependency.address else _specifier(dependency.version, file)
    pythons = sorted(SpecifierSet(_specifier(dependency.python, file)), key=str)
    markers = [f"{_python_variable(clause.version)} {clause.operator} '{clause.version}'" for clause in pythons]
    markers += [dependency.platform and f"sys_platform == '{dependency.platform}'", dependency.markers]
    line = with_markers(line, markers)
    return line if line.startswith("-e ") else str(parsed(line, file))


def _python_variable(version: str) -> str:
    return "python_version" if version.count(".") < 2 else "python_full_version"


def _specifier(constraint: str, file: Path) -> str:
    try:
        return from_poetry(constraint)
    except ValueError:
        raise bad_entry(constraint, file, "is not a version constraint") from None


def _index_lines(sources: list[_Source]) -> Iterator[str]:
    """Yield the index options. A primary source turns the default index off, unless that is listed too."""
    searched = [source for source in sources if source.priority != "explicit"]
    primary = [source for source in searched if source.priority in ("primary", "default") and not source.secondary]
    default = primary[0] if primary and all(source.url for source in searched) else None
    if default:
        yield f"--index-url {default.url}"
    yield from (f"--extra-index-url {source.url}" for source in searched if source.url and source is not default)
