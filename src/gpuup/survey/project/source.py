"""Reads what a package's source says of itself, without running it. A resolver would run its build code for that."""

import ast
import re
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from importlib.metadata import PathDistribution
from pathlib import Path, PurePosixPath
from typing import Any

from msgspec import Struct
from packaging.version import InvalidVersion, Version

from gpuup.catalog.packages import framework_names, package_provided_by
from gpuup.catalog.terms import Framework
from gpuup.support.errors import InputError
from gpuup.support.files import read_text, text_of
from gpuup.support.text import normalise_name, project_in
from gpuup.survey.project.declared import Declared, Selection
from gpuup.survey.project.pyproject import pyproject_in
from gpuup.survey.project.reading import read_package
from gpuup.survey.project.requirements import named_lines

_COMPILES = re.compile(r"CUDAExtension|SyclExtension|\.(?:cu|hip)['\"]|\bnvcc\b")
# Only a language that CMake always enables counts. An indented call is usually behind an option.
_CMAKE_LANGUAGE = re.compile(r"(?m)^(?i:project\s*\(\s*\S+|enable_language\s*\()[^)]*?\b(CUDA|HIP)(?=[\s)])")
_DESCRIBING = re.compile(r"(?:/CMakeLists\.txt|/pyproject\.toml|/setup\.py|/setup\.cfg|/PKG-INFO|requir.*\.txt)$")
_LARGEST_DESCRIPTION = 1 << 20
_DEFAULT_BUILD_REQUIREMENTS = ("setuptools", "wheel")


class SourceProject(Struct, frozen=True, kw_only=True):
    name: str
    version: str | None = None
    requires: tuple[str, ...] = ()
    build_requires: tuple[str, ...] = ()
    host: Framework | None = None  # The framework that its build imports.
    compiles: bool = False  # Its build makes GPU code.
    language: str | None = None  # CMake's name for its kernels' language, if no framework's tools compile them.
    is_static: bool = False  # A resolver can read it too without running anything.
    gaps: tuple[str, ...] = ()  # Each is a sentence about something that only running it would tell.
    line: str | None = None  # The requirement that names it by its place. None if it comes from an index.
    origin: dict[str, Any] = {}  # Where it is, as a lock has it: "directory", "vcs", "archive" or "sdist".

    @property
    def needs_toolchain(self) -> bool:
        """Return whether a plain build would lack its framework, or not know the GPUs."""
        return self.host is not None or self.compiles


def read_source(folder: Path, extras: Sequence[str] = ()) -> SourceProject | None:
    """Return None if the folder holds no package."""
    published = _published_metadata(folder)
    declared = read_package(folder, Selection(extras=() if published else tuple(extras), is_dependency=True))
    if declared is None:
        return None
    document, script = pyproject_in(folder), folder / "setup.py"
    code = read_text(script, "the project file") if script.is_file() else ""
    build_requires = tuple(map(str, document.build_system.get("requires", _DEFAULT_BUILD_REQUIREMENTS)))
    needed = {*_imports(code), *map(project_in, build_requires)}
    name, version, requires, gaps = _described(declared, published)
    record, names_folders = package_provided_by(name), any("file://" in line for line in declared.lines)
    host = next((framework for framework in framework_names() if framework in needed), None)
    language = None if host else _cmake_language(folder, build_requires, code)
    for_host = host and (_COMPILES.search(code) or (not code and (record or any(folder.rglob("*.cu")))))
    return SourceProject(
        name=name,
        version=version,
        requires=requires,
        build_requires=build_requires,
        host=host,
        compiles=bool(language or for_host),
        language=language,
        is_static=bool(document.project.name) and not document.project.dynamic and not names_folders,
        gaps=gaps,
    )


def needs_build_to_lock(folder: Path, seen: frozenset[Path] = frozenset()) -> bool:
    """Return whether locking the project runs build code: its own, a member's, or that of a folder which it names."""
    document = pyproject_in(folder)
    settings = document.tool.get("uv", {})
    if document.project.dynamic or not (document.project.name or "workspace" in settings):
        return True
    listed = (entry if isinstance(entry, list) else [entry] for entry in settings.get("sources", {}).values())
    paths = [folder / str(source["path"]) for sources in listed for source in sources if "path" in source]
    patterns = (str(pattern) for pattern in settings.get("workspace", {}).get("members", ()))
    paths += [path.parent for pattern in patterns for path in folder.glob(f"{pattern.lstrip('/')}/pyproject.toml")]
    seen |= {folder.resolve()}
    return any(
        needs_build_to_lock(path, seen) for path in paths if path.suffix != ".whl" and path.resolve() not in seen
    )


def read_archive(path: Path, extras: Sequence[str] = ()) -> SourceProject | None:
    """Read a source archive. Only the few files that describe it are unpacked."""
    with tempfile.TemporaryDirectory(prefix="gpuup-") as temporary:
        try:
            for name, content in _descriptions(path):
                target = Path(temporary, *PurePosixPath(name).parts[1:])
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(content)
        except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
            raise InputError(f"{path} is not a source archive: {error}", hint="Replace that file.") from None
        return read_source(Path(temporary), extras)


def _descriptions(archive: Path) -> Iterator[tuple[str, bytes]]:
    def is_wanted(name: str, size: int) -> bool:
        parts = PurePosixPath(name).parts
        is_near = 2 <= len(parts) <= 4 and ".." not in parts and not name.startswith("/")
        return is_near and size <= _LARGEST_DESCRIPTION and bool(_DESCRIBING.search(name))

    if zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            names = (member.filename for member in zipped.infolist() if is_wanted(member.filename, member.file_size))
            yield from ((name, zipped.read(name)) for name in names)
        return
    with tarfile.open(archive) as packed:
        for member in packed:
            if member.isfile() and is_wanted(member.name, member.size) and (file := packed.extractfile(member)):
                yield member.name, file.read()


def _published_metadata(folder: Path) -> PathDistribution | None:
    """Return what a source archive's maker recorded. Older archives list the dependencies only in their egg-info."""
    if not (folder / "PKG-INFO").is_file():
        return None
    places = (folder, *folder.glob("*.egg-info"), *folder.glob("*/*.egg-info"))
    found = [PathDistribution(place) for place in places if (place / "PKG-INFO").is_file()]
    return next((distribution for distribution in found if distribution.requires), found[0])


def _described(
    declared: Declared, published: PathDistribution | None
) -> tuple[str, str | None, tuple[str, ...], tuple[str, ...]]:
    """Return the name, the version, the dependencies, and what is unknown about them."""
    if published:
        return normalise_name(published.metadata["Name"]), published.version, tuple(published.requires or ()), ()
    try:
        version = str(Version(declared.version))
    except InvalidVersion:
        version = None
    name = re.sub(r"[^a-z0-9]+", "-", (declared.name or declared.file.parent.name).lower()).strip("-")
    return name or "project", version, tuple(named_lines(declared)), declared.gaps


def _cmake_language(folder: Path, build_requires: Sequence[str], script: str) -> str | None:
    """Return the GPU language of the folder's CMake project, if building the package runs CMake."""
    if not re.search(r"(?i)cmake|scikit.build", " ".join((*build_requires, script))):
        return None
    text = re.sub(r'"[^"]*"|#.*', "", text_of(str(folder / "CMakeLists.txt"), _LARGEST_DESCRIPTION))
    found = _CMAKE_LANGUAGE.search(text)
    return found[1] if found else None


def _imports(code: str) -> set[str]:
    try:
        nodes = list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError, RecursionError):
        return set()
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    return {module.partition(".")[0] for module in modules}
