"""Finds the files that declare a project's dependencies, and reads them. None of the project's code is run."""

from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from gpuup.support.errors import InputError
from gpuup.support.files import read_text
from gpuup.support.text import in_words
from gpuup.survey.project.conda_files import read_environment_file, read_pixi
from gpuup.survey.project.declared import Declared, Selection
from gpuup.survey.project.poetry import read_poetry
from gpuup.survey.project.pyproject import pyproject_in, read_pyproject
from gpuup.survey.project.setup_files import read_setup

_Reader = Callable[[Path, Selection], Declared]
_LISTINGS = ("*requirements*.txt", "requirements/*.txt", "env*.y*ml", "conda*.y*ml")
_DECLARING = (
    *(*_LISTINGS, "constraints*.txt", "pixi.toml", "pyproject.toml", "setup.py", "setup.cfg"),
    *("Pipfile", "*.lock"),
)


class Project(Struct, frozen=True, kw_only=True):
    folder: Path
    declared: tuple[Declared, ...]  # The first is the leading file's. A second is the package's own, if that adds any.
    not_read: tuple[Path, ...]  # They declare dependencies too, and a requirements file may include some of them.
    python_version: str | None = None  # It is from .python-version.


def read_project(folder: Path, selection: Selection, *, leading: Path | None = None) -> Project:
    """Return what the project declares. Unless a `leading` file is named, the one that describes most is followed."""
    folder = folder.resolve()
    package = next(_package_files(folder), None)
    candidates = [*_environment_files(folder), *filter(None, [package])] or _other_files(folder)
    if leading:
        named = folder / leading.name
        other = read_pyproject if named.suffix == ".toml" else read_environment_file
        candidates = [next((entry for entry in candidates if entry[0] == named), (named, other))]
    if not candidates:
        hint = "Run this in a project's folder, pass -r FILE, or name packages, as in `gpuup install torch`."
        raise InputError(f"nothing was named, and {folder} has no project's files", hint=hint, code="no-project")
    file, read = candidates[0]
    declared = [read(file, selection)]
    if read in (read_pixi, read_environment_file, _read_requirements):
        # Such a file has no extras and, pixi's aside, no groups. They are the package's.
        rest = replace(selection, groups=()) if read is read_pixi else selection
        is_wanted = read is not read_pixi or rest.extras or file.name == "pyproject.toml" or _names_itself(declared[0])
        if package and is_wanted:
            declared.append(package[1](package[0], rest))
        elif rest.extras or rest.groups:
            raise InputError(f"{file} has no extras or dependency groups", hint="Leave that option out.")
    was_read = {path for part in declared for path in (part.file, *part.also_read)}
    present = {path for pattern in _DECLARING for path in folder.glob(pattern) if path.is_file()}
    pinned = folder / ".python-version"
    versions = read_text(pinned, "the file").splitlines() if pinned.is_file() else []
    return Project(
        folder=folder,
        declared=tuple(declared),
        not_read=tuple(sorted(present - was_read)),
        python_version=next((line.strip() for line in versions if line.strip() and not line.startswith("#")), None),
    )


def read_package(folder: Path, selection: Selection) -> Declared | None:
    """Return what the folder's own package declares, or None if it has none."""
    return next((read(file, selection) for file, read in _package_files(folder)), None)


def is_project_file(path: Path) -> bool:
    """Return whether this file is read as a project's, and not as a requirements file."""
    is_known = path.name in ("pyproject.toml", "pixi.toml", "setup.py", "setup.cfg")
    return (is_known or path.suffix in (".yml", ".yaml")) and path.is_file()


def _other_files(folder: Path) -> list[tuple[Path, _Reader]]:
    """Return a file with a less usual name, if there is just one to choose."""
    found = sorted({path for pattern in _LISTINGS for path in folder.glob(pattern) if path.is_file()})
    if found[1:]:
        names = in_words(str(path.relative_to(folder)) for path in found)
        raise InputError(f"this project has several lists of packages: {names}", hint="Choose with -r FILE.")
    return [(path, _read_requirements if path.suffix == ".txt" else read_environment_file) for path in found]


def _environment_files(folder: Path) -> Iterator[tuple[Path, _Reader]]:
    """Yield the files that describe a whole environment, the most exact first."""
    pyproject = folder / "pyproject.toml"
    tools = pyproject_in(folder).tool
    if (folder / "pixi.toml").is_file():
        yield folder / "pixi.toml", read_pixi
    if "pixi" in tools:
        yield pyproject, read_pixi
    if (folder / "poetry.lock").is_file() and pyproject.is_file():
        yield pyproject, read_poetry
    if (folder / "uv.lock").is_file() and pyproject.is_file():
        yield pyproject, read_pyproject
    for name, read in (
        ("environment.yml", read_environment_file),
        ("environment.yaml", read_environment_file),
        ("requirements.txt", _read_requirements),
    ):
        if (folder / name).is_file():
            yield folder / name, read


def _package_files(folder: Path) -> Iterator[tuple[Path, _Reader]]:
    """Yield the files that may hold the metadata of the project's own package."""
    pyproject = folder / "pyproject.toml"
    document = pyproject_in(folder)
    setuptools = document.tool.get("setuptools", {})
    is_left_to_setup = "dependencies" in document.project.dynamic and "dynamic" not in setuptools
    # Many a setup.cfg only holds the settings of linters.
    marks = {folder / "setup.py": "setup", folder / "setup.cfg": "[options"}
    scripts = [path for path, mark in marks.items() if path.is_file() and mark in read_text(path, "the project file")]
    if "poetry" in document.tool:
        yield pyproject, read_poetry
    if (document.project.name and not (is_left_to_setup and scripts)) or (document.dependency_groups and not scripts):
        yield pyproject, read_pyproject
    yield from ((path, read_setup) for path in scripts)


def _read_requirements(file: Path, selection: Selection) -> Declared:
    return Declared(file=file, tool="pip", lines=(f"-r {file.as_uri()}",))


def _names_itself(declared: Declared) -> bool:
    own = declared.file.parent.as_uri()
    return any(line.rpartition(" ")[2].strip("'").partition("[")[0] == own for line in declared.lines)
