"""Reads what is to be installed: the named packages and files, or else the project in the working folder."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from gpuup.catalog.builds import builds, projects_of
from gpuup.catalog.packages import frameworks, frameworks_among, package_called, package_including
from gpuup.catalog.vendors import vendor_of_pinned
from gpuup.install.destination import allows_minor_version
from gpuup.install.order import Order
from gpuup.install.unbuilt import find_unbuilt, name_by_place, with_repositories
from gpuup.install.uv_project import our_lines, project_text
from gpuup.support.dialog import Dialog
from gpuup.support.errors import InputError
from gpuup.support.text import in_words, listed, normalise_name
from gpuup.survey.indexes.sources import Sources, local_path
from gpuup.survey.project.conda_names import is_needless, runtime_of, wheel_line
from gpuup.survey.project.declared import Declared, Selection, path_line
from gpuup.survey.project.reading import Project, is_project_file, read_project
from gpuup.survey.project.requirements import UserRequirements, name_of, read_request, without_gpu_pins
from gpuup.survey.project.source import SourceProject, read_source

# As in a build's label or index (cu121, rocm6.2), or in a wheel's name (cupy-cuda12x, tensorrt-cu12).
_RUNTIME = re.compile(r"[-+/](?:cu(?:da)?-?(1\d)(\d)?|rocm(\d+)\.(\d+))(?![a-w])")
_MOST_NAMED = 8


class RequestReading(Struct, frozen=True, kw_only=True):
    """What the request's files say beside their requirements."""

    folder: str = ""  # The project's, if one was read.
    read: tuple[str, ...] = ()
    not_read: tuple[str, ...] = ()
    tool: str | None = None  # The project's own installer.
    python: str = ""  # A specifier.
    python_version: str | None = None  # It is from .python-version.
    runtime: str = ""  # The CUDA or ROCm release that the files are written for: "12" or "12.1".
    runtime_word: str = ""  # How they name it: "cu121".
    declared: tuple[str, ...] = ()  # The requirements of a uv project, which uv reads by itself.
    locked: dict[str, str | None] = {}  # The versions in the project's own lock.
    unbuilt: dict[str, SourceProject] = {}
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def allows_python(self, python: str) -> bool:
        return allows_minor_version(SpecifierSet(self.python), python)

    def pins_python(self, python: str) -> bool:
        return f"{self.python_version}.".startswith(f"{python}.")

    def suits_python(self, python: str) -> bool:
        return self.allows_python(python) and (self.python_version is None or self.pins_python(python))


def read_requested(
    order: Order, architecture: str, dialog: Dialog, *, prefix: Path | None = None, uv_project: Path | None = None
) -> tuple[UserRequirements, Sources, RequestReading]:
    """Return the requirements, the places to search, and the rest. uv reads a `uv_project` by itself."""
    project = _project_of(order, architecture, uv_project)
    is_uvs = bool(project and project.declared[0].file == uv_project)
    parts = [_as_wheels(part, order) for part in project.declared] if project else []
    parts, absent = _without_absent(parts, order)
    given = (*order.requirements, *(["ipykernel"] if order.jupyter else []))
    files = [file for file in order.requirement_files if not is_project_file(file)]
    user, sources = read_request(
        given,
        files,
        order.sources,
        os.environ,
        prefix=prefix,
        uv_project=bool(uv_project),
        declared=() if is_uvs else parts,
    )
    reading = RequestReading()
    whole = user
    if project:
        whole = read_request((), (), order.sources, os.environ, declared=parts)[0] if is_uvs else user
        reading = _describe(project, whole, dialog)
    runtime, runtime_word = _runtime_named(whole, sources, project)
    reading = replace(reading, runtime=runtime, runtime_word=runtime_word)
    user = _without(without_gpu_pins(user, dialog), order.project.without)
    user = user if uv_project else with_repositories(user)
    unbuilt = {**absent, **find_unbuilt(user, sources, dry_run=order.dry_run)}
    if project and (own := _own_package(project, user, order)):
        user = user if uv_project else replace(user, unnamed=[*user.unnamed, str(own.line)])
        # Only the build code knows what a gap hides, and a real run may ask it.
        if own.host or order.dry_run or not own.gaps:
            unbuilt[own.name] = own
    if is_uvs and uv_project:
        # The pins that an earlier plan wrote were for its machine, and are not the user's.
        ours = {str(Requirement(line)) for line in our_lines(project_text(uv_project))}
        lines = _without(whole, order.project.without).named
        users = [line for line in lines if str(Requirement(line)) not in ours]
        reading = replace(
            reading, declared=(*users, *frameworks_among(name_of(line) for line in lines if line not in users))
        )
    gaps = [
        f"{source.name}: {gap}" for source in unbuilt.values() for gap in source.gaps if gap not in reading.warnings
    ]
    return user, sources, replace(reading, unbuilt=unbuilt, warnings=(*reading.warnings, *gaps))


def _project_of(order: Order, architecture: str, uv_project: Path | None) -> Project | None:
    choice = order.project
    selection = Selection(extras=choice.extras, groups=choice.groups, architecture=architecture)
    named = [file for file in order.requirement_files if is_project_file(file)]
    if named[1:]:
        raise InputError(f"{in_words(map(str, named))} each describe a whole environment", hint="Name one of them.")
    if named:
        return read_project(named[0].parent, selection, leading=named[0])
    if order.names_packages and not (order.takes_project or choice.extras or choice.groups):
        return None
    try:
        return read_project(uv_project.parent if uv_project else Path.cwd(), selection, leading=uv_project)
    except InputError as error:
        if order.jupyter and error.code == "no-project":
            return None
        raise


def _as_wheels(part: Declared, order: Order) -> Declared:
    """Return the part with wheels for its conda packages, and without what binds a GPU package to one build."""
    indexes = tuple(build.index.rpartition("/whl")[0] for build in builds() if build.index and "/whl" in build.index)
    is_locked = not (order.upgrade or order.project.relax)
    return replace(
        part,
        lines=(*filter(None, map(wheel_line, part.conda)), *part.lines),
        tied={name: url for name, url in part.tied.items() if not (url.startswith(indexes) or _is_frameworks(name))},
        constraints=(*part.constraints, *(() if order.upgrade else part.locked)),
        hashes={name: digests for name, digests in part.hashes.items() if is_locked and not _has_builds(name)},
    )


def _is_frameworks(name: str) -> bool:
    return any(record.includes(name) or name in projects_of(record.name) for record in frameworks())


def _has_builds(name: str) -> bool:
    """Return whether the plan may take another file of this package than the project's lock has."""
    return _is_frameworks(name) or bool(package_including(name) or vendor_of_pinned(name))


def _without_absent(parts: Sequence[Declared], order: Order) -> tuple[list[Declared], dict[str, SourceProject]]:
    """Take out the submodules that were not checked out. A dry run plans to build them, and a real one stops."""
    absent: dict[str, SourceProject] = {}
    for line in (line for part in parts for line in part.lines):
        found = re.fullmatch(r"(?:-e '?)?(file://[^\[';]+)'?", line)
        folder = local_path(found[1]) if found else None
        if folder and not folder.is_file() and not any(folder.glob("*")):
            hint = "If it is a submodule, run `git submodule update --init --recursive`."
            if not order.dry_run:
                raise InputError(f"the project names {folder}, which is empty or missing", hint=hint)
            name, gap = name_by_place(folder.as_uri()) or folder.name, f"{folder} is empty or missing. {hint}"
            absent[name] = SourceProject(name=name, compiles=True, gaps=(gap,), line=line)
    lines = {source.line for source in absent.values()}
    return [replace(part, lines=tuple(line for line in part.lines if line not in lines)) for part in parts], absent


def _own_package(project: Project, user: UserRequirements, order: Order) -> SourceProject | None:
    """Return the project's own package, unless a line names it. Its dependencies are among the lines already."""
    if any(
        re.search(rf"{re.escape(project.folder.as_uri())}/?(?:$|[\[ #])", line) for line in (*user.named, *user.unnamed)
    ):
        return None
    source = read_source(project.folder) if any(part.is_package for part in project.declared) else None
    if source is None or source.name in map(normalise_name, order.project.without):
        return None
    extras = order.project.extras if source.gaps else ()
    line = path_line(source.name, extras, project.folder, editable=True)
    origin = {"directory": {"path": str(project.folder), "editable": True}}
    return replace(source, requires=(), line=line, origin=origin)


def _without(user: UserRequirements, names: Sequence[str]) -> UserRequirements:
    left_out = {normalise_name(name) for name in names}
    left_out |= {record.name for name in left_out if (record := package_called(name))}
    named = [line for line in user.named if name_of(line) not in left_out]
    return replace(user, named=named, unnamed=[line for line in user.unnamed if name_by_place(line) not in left_out])


def _describe(project: Project, user: UserRequirements, dialog: Dialog) -> RequestReading:
    def shown(paths: Sequence[Path]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(os.path.relpath(path) for path in paths))

    included = [Path(file).resolve() for file in user.files if "://" not in file]
    read = shown([*(path for part in project.declared for path in (part.file, *part.also_read)), *included])
    not_read = shown([path for path in project.not_read if path not in included])
    passed_over = f" Not read: {listed(not_read, _MOST_NAMED)}; -r FILE takes one." if not_read else ""
    dialog.note(f"Read {in_words(read)}.{passed_over}")
    warnings = [gap for part in project.declared for gap in part.gaps]
    conda = [package for part in project.declared for package in part.conda]
    if lacking := [package.name for package in conda if not (wheel_line(package) or is_needless(package))]:
        warnings.append(
            f"No wheel is known for these conda packages, so they are left out: {listed(lacking, _MOST_NAMED)}."
            " Add those that are Python packages with --with."
        )
    extras = [extra for part in project.declared for extra in part.extras]
    return RequestReading(
        folder=str(project.folder),
        read=read,
        not_read=not_read,
        locked={name_of(line): _exact_version(line) for part in project.declared for line in part.locked},
        tool=project.declared[0].tool,
        python=_python_of(project),
        python_version=project.python_version,
        notes=(f"The project has the extras {listed(extras, _MOST_NAMED)}; --extra NAME adds one.",) if extras else (),
        warnings=tuple(warnings),
    )


def _exact_version(line: str) -> str | None:
    return next((clause.version for clause in Requirement(line).specifier), None)


def _python_of(project: Project) -> str:
    for part in project.declared:
        try:
            SpecifierSet(part.python)
        except InvalidSpecifier:
            raise InputError(f"{part.file} asks for Python {part.python!r}", hint="Write it as >=3.10.") from None
    return ",".join(part.python for part in project.declared if part.python)


def _runtime_named(user: UserRequirements, sources: Sources, project: Project | None) -> tuple[str, str]:
    """Return the release of the runtime that the request is written for, and the word that tells it."""
    parts = project.declared if project else ()
    if conda := next(filter(None, (runtime_of(package) for part in parts for package in part.conda)), None):
        return conda, f"CUDA {conda}"
    wanted = [Requirement(line) for line in (*user.named, *user.constraints)]
    places = [url for part in parts for url in part.tied.values()]
    texts = [
        *(f"-{extra}" for requirement in wanted for extra in requirement.extras),
        *(str(requirement.specifier) for requirement in wanted),
        *filter(None, (*places, sources.index_url, *sources.extra_indexes, *sources.other_links)),
        *(normalise_name(requirement.name) for requirement in wanted),
    ]
    found = max(
        filter(None, map(_RUNTIME.search, texts)), key=lambda match: len([*filter(None, match.groups())]), default=None
    )
    return (".".join(filter(None, found.groups())), found[0][1:]) if found else ("", "")
