"""Writes a plan into the text of a uv project's pyproject.toml, keeping the user's lines and comments."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from gpuup.catalog.packages import package_record
from gpuup.install.job import Job
from gpuup.install.resolve import index_name, index_tables
from gpuup.install.uv_project import OURS, OVERRIDES, allows_python, our_lines
from gpuup.planner.clashes import conflicts
from gpuup.planner.plan import Package, Plan
from gpuup.support.files import parse_toml
from gpuup.support.text import matches
from gpuup.survey.indexes.sources import Sources, as_url, find_sources, local_path
from gpuup.survey.project.requirements import name_of


def with_users_packages(text: str, job: Job) -> str:
    """Add the user's requirements, and the places that they were told to come from."""
    import tomlkit

    document: Any = tomlkit.parse(text)
    for line in job.user.named:
        if line not in _dependencies(document):
            _dependencies(document).add_line(line)
            _dependencies(document).multiline(True)
    # Without these, the next `uv sync` would look for the same names on the default index.
    sources = job.sources
    for place in map(as_url, (*sources.find_links, *sources.other_links)):
        link = place if place.startswith("http") else str(local_path(place))
        if job.project and Path(link).is_relative_to(job.project.parent):
            link = os.path.relpath(link, job.project.parent)
        if link not in _settings(document).setdefault("find-links", []):
            _settings(document)["find-links"].append(link)
    for url in sources.extra_indexes:
        _add_index(document, {"name": index_name(url), "url": url})
    if job.user.named and sources.index_url and sources.index_url != _standing_index(job):
        table: dict[str, Any] = {"name": index_name(sources.index_url), "url": sources.index_url}
        has_default = any(index.get("default") for index in _settings(document).get("index", []))
        _add_index(document, table if has_default else {**table, "default": True})
    return text if document.as_string() == text else _dumped(document)


def with_plan(text: str, packages: Sequence[Package], job: Job, plan: Plan, extra: str | None) -> str:
    """Return the project with these packages among its dependencies, or in an `extra` that excludes the others."""
    import tomlkit

    text = without_plan(text) if extra and not our_extras(text) else text
    document: Any = tomlkit.parse(text)
    had_settings = "uv" in document.get("tool", {})
    marker = _marker(job, plan)
    dependencies = _extras(document).setdefault(extra, tomlkit.array()) if extra else _dependencies(document)
    planned = [package_record(choice.framework) for choice in plan.choices]
    names = {name_of(package.requirement) for package in packages}
    wanted = [f"{package.requirement}; {marker}" for package in packages]
    for line in our_lines(text):
        name = name_of(line)
        is_replaced = name in names or matches(name, plan.displaces) or any(record.includes(name) for record in planned)
        if planned and (is_replaced or not plan.kept) and line not in wanted and line in dependencies:
            dependencies.remove(line)
    for line in wanted:
        if line not in dependencies:
            dependencies.add_line(line, comment=OURS)
    dependencies.multiline(True)
    _set_sources(document, packages, marker, {extra_kind(document): extra} if extra else {})
    if extra:
        _drop_unused_sources(document, {extra_kind(document): extra}, set(map(name_of, dependencies)))
        _set_conflicts(document, names)
    settings, ours = _settings(document), _our_names(document, (*our_lines(text), *wanted))
    for line in our_lines(text):
        if line in settings.get(OVERRIDES, ()) and not _is_rival(name_of(line), ours, plan):
            settings[OVERRIDES].remove(line)
    if settings.get(OVERRIDES) == []:
        del settings[OVERRIDES]
    if not settings and not had_settings:
        del document["tool"]["uv"]
    return _dumped(document)


def without_plan(text: str) -> str:
    """Return the project as it is without the pins and sources of earlier installs."""
    import tomlkit

    document: Any = tomlkit.parse(text)
    settings = _settings(document)
    for lines in (*_lists(document), settings.get(OVERRIDES, [])):
        for line in set(our_lines(text)).intersection(lines):
            lines.remove(line)
    for name, sources in settings.get("sources", tomlkit.table()).unwrap().items():
        if isinstance(sources, list) and any(map(_is_ours, sources)):
            _store_sources(settings, name, [source for source in sources if not _is_ours(source)])
    return _dumped(document)


def our_extras(text: str) -> list[str]:
    """Return the extras that hold the builds for a kind of machine."""
    document, ours = parse_toml(text), set(our_lines(text))
    extras = _extras_if_any(document).items()
    return [name for name, lines in extras if name != "dev" and any(str(line) in ours for line in lines)]


def users_extras(text: str) -> list[str]:
    ours = set(our_lines(text))
    return [name for name, lines in _extras_if_any(parse_toml(text)).items() if set(map(str, lines)) - ours]


def extra_kind(document: Any) -> str:
    """Return "extra", or "group" where the project cannot have extras. uv treats the two alike."""
    has_extras = "project" in document and "optional-dependencies" not in document["project"].get("dynamic", ())
    return "extra" if has_extras else "group"


def without_rivals(text: str, locked: Sequence[str], job: Job, plan: Plan) -> str:
    """Keep out those of the locked packages that would overwrite the GPU builds, wherever ours are installed."""
    import tomlkit

    document: Any = tomlkit.parse(text)
    ours = _our_names(document, our_lines(text))
    rivals = [name for name in locked if _is_rival(name, ours, plan)]
    if not rivals:
        return text
    overrides = _settings(document).setdefault(OVERRIDES, tomlkit.array())
    for name in rivals:
        overrides.add_line(f"{name}; {_outside(_marker(job, plan))}", comment=OURS)
    overrides.multiline(True)
    return _dumped(document)


def _is_rival(name: str, ours: Collection[str], plan: Plan) -> bool:
    clashes = any(name in group for group in conflicts([name, *ours]))
    return name not in ours and (clashes or matches(name, plan.displaces))


def _our_names(document: Any, lines: Sequence[str]) -> set[str]:
    return {name_of(line) for line in lines if any(line in each for each in _lists(document))}


def _lists(document: Any) -> list[Any]:
    return [_dependencies(document), *_extras_if_any(document).values()]


def _extras_if_any(document: Any) -> Any:
    if extra_kind(document) == "extra":
        return document["project"].get("optional-dependencies", {})
    return document.get("dependency-groups", {})


def _extras(document: Any) -> Any:
    import tomlkit

    if extra_kind(document) == "extra":
        return document["project"].setdefault("optional-dependencies", tomlkit.table())
    return document.setdefault("dependency-groups", tomlkit.table())


def _set_conflicts(document: Any, names: Collection[str]) -> None:
    """Tell uv that no two machines' extras go together, nor one of them with the user's own for these packages."""
    import tomlkit

    kind, settings = extra_kind(document), _settings(document)
    members = [{kind: name} for name in our_extras(document.as_string())]
    sources = settings.get("sources", tomlkit.table()).unwrap()
    for source in (source for name in sorted(names) for source in sources.get(name, ())):
        member = {key: source[key] for key in ("extra", "group") if key in source}
        members += [member] if member and member not in members else []
    sets = settings.get("conflicts", tomlkit.array()).unwrap()
    if len(members) > 1 and not any(all(member in each for member in members) for each in sets):
        kept = [each for each in sets if not all(member in members for member in each)]
        settings["conflicts"] = tomlkit.array()
        settings["conflicts"].extend(map(_inline_tables, (*kept, members)))


def _dependencies(document: Any) -> Any:
    """Where there is no list to add to, the dev group serves: `uv sync` installs that too."""
    import tomlkit

    if "project" in document and "dependencies" not in document["project"].get("dynamic", ()):
        return document["project"].setdefault("dependencies", tomlkit.array())
    return document.setdefault("dependency-groups", tomlkit.table()).setdefault("dev", tomlkit.array())


def _settings(document: Any) -> Any:
    import tomlkit

    return document.setdefault("tool", tomlkit.table(is_super_table=True)).setdefault("uv", tomlkit.table())


def _dumped(document: Any) -> str:
    return str(document.as_string()).rstrip("\n") + "\n"


def _set_sources(document: Any, packages: Sequence[Package], marker: str, scope: dict[str, str]) -> None:
    """Tie each package to its index. `scope` names the extra in which that holds, if it is one."""
    indexes, settings = index_tables(packages, Sources()), _settings(document)
    for package in packages:
        name = name_of(package.requirement)
        sources = _elsewhere(settings.get("sources", {}).get(name), marker, scope)
        if package.index:
            sources.append({"index": indexes[package.index]["name"], "marker": marker, **scope})
        _store_sources(settings, name, sources)
    for table in indexes.values():
        _add_index(document, table)


def _drop_unused_sources(document: Any, scope: dict[str, str], names: Collection[str]) -> None:
    """uv refuses a source for an extra that does not name the package."""
    import tomlkit

    settings = _settings(document)
    for name, sources in settings.get("sources", tomlkit.table()).unwrap().items():
        if name not in names and isinstance(sources, list):
            used = [source for source in sources if not (_is_ours(source) and source.items() >= scope.items())]
            if used != sources:
                _store_sources(settings, name, used)


def _store_sources(settings: Any, name: str, sources: Sequence[dict[str, Any]]) -> None:
    import tomlkit

    if sources:
        settings.setdefault("sources", tomlkit.table())[name] = _inline_tables(sources).multiline(len(sources) > 1)
    else:
        settings.get("sources", {}).pop(name, None)


def _inline_tables(tables: Sequence[dict[str, Any]]) -> Any:
    import tomlkit

    array = tomlkit.array()
    for table in tables:
        entry = tomlkit.inline_table()
        entry.update(table)
        array.append(entry)
    return array


def _add_index(document: Any, table: dict[str, Any]) -> None:
    import tomlkit

    if all(known.get("name") != table["name"] for known in _settings(document).get("index", [])):
        _settings(document).setdefault("index", tomlkit.aot()).append(table)


def _standing_index(job: Job) -> str | None:
    """Return the default index of pip's settings, which is the machine's own business and not the project's."""
    return find_sources(Sources(), os.environ, prefix=job.destination.prefix, uv_project=True).index_url


def _elsewhere(sources: Any, marker: str, scope: dict[str, str]) -> list[dict[str, Any]]:
    """Return a package's other sources, narrowed to where the new one does not apply: uv refuses any overlap."""
    outside = _outside(marker)
    plain = [] if sources is None else sources.unwrap()
    listed = plain if isinstance(plain, list) else [plain]
    narrowed = []
    for source in listed:
        own = source.get("marker")
        if scope and source.keys() & {"extra", "group"} and not source.items() >= scope.items():
            narrowed.append(source)
        elif not _is_ours(source):
            both = own if own and outside in own else f"({own}) and ({outside})"
            narrowed.append({**source, "marker": both if own else outside})
    return narrowed


def _is_ours(source: dict[str, Any]) -> bool:
    return str(source.get("index", "")).startswith(f"{OURS}-")


def _marker(job: Job, plan: Plan) -> str:
    """uv locks for every system and Python that the project allows, and these builds are not for all of them."""
    allows_older = job.project and allows_python(job.project, f"3.{int(plan.python.partition('.')[2]) - 1}")
    return "sys_platform == 'linux'" + (f" and python_version >= '{plan.python}'" if allows_older else "")


def _outside(marker: str) -> str:
    return marker.replace("==", "!=").replace(">=", "<").replace(" and ", " or ")
