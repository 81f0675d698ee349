"""pylock.gpuup.toml: a PEP 751 lock, with a dependency group for each kind of machine and a [tool.gpuup] table."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import msgspec
import tomli_w
from msgspec import Struct
from msgspec.structs import replace
from packaging.version import InvalidVersion, Version

from gpuup.install.locks.damage import RESTORE, damaged, line_of, refuse_conflict_marks, steps_to
from gpuup.install.locks.header import LOCK_VERSION, Asked, Header, LockedStack, from_version_1
from gpuup.support.errors import InputError
from gpuup.support.files import parse_toml, read_text
from gpuup.support.secrets import hide_credentials
from gpuup.support.stored import check_version
from gpuup.survey.indexes.pages import parse_name
from gpuup.survey.machine.facts import Host

LOCK_NAME = "pylock.gpuup.toml"

_GROUP = re.compile(r"'([^']+)' in dependency_groups")
_FILE_URL = re.compile(r"(?<![\w+])file:([^\s\[;#]+)")

Table = dict[str, Any]


class Locking(Struct, frozen=True, kw_only=True):
    """What a lock, or --upgrade, has to say about one install."""

    preferred: dict[str, str] | None = None  # The versions to keep where they fit. None keeps the installed ones.
    upgraded: tuple[str, ...] | None = None  # The packages that --upgrade names. With none named, it moves all.
    asked: Asked | None = None
    source: Path | None = None  # The lock that is being installed, which stays as it is.
    name: str | None = None  # The machine in it that serves, or else the nearest.
    nearest: dict[str, str] | None = None  # That machine's versions, if it does not serve.
    # While `gpuup lock` runs in a uv project, these are pyproject.toml and uv.lock as they stand so far.
    project_texts: tuple[str, str] | None = None


class Locked(Struct, frozen=True, kw_only=True):
    """One [[packages]] entry. The table is kept whole, and its local paths are absolute."""

    table: Table

    @classmethod
    def of_files(cls, name: str, version: str | None, files: Sequence[Table]) -> "Locked":
        wheels = [file for file in files if file_name(file).endswith(".whl")]
        sdist = next((file for file in files if file not in wheels), None)
        table = {"name": name, "version": version, "sdist": sdist, "wheels": wheels}
        return cls(table={key: value for key, value in table.items() if value})

    @property
    def name(self) -> str:
        return str(self.table["name"])

    @property
    def version(self) -> str | None:
        """A folder or a repository may have none."""
        return self.table.get("version")

    @property
    def is_direct(self) -> bool:
        """It is named by a path or a URL, so its version does not tell whether it has changed."""
        return bool(self.table.keys() & {"archive", "directory", "vcs"})

    @property
    def files(self) -> list[Table]:
        return [*self.table.get("wheels", ()), *filter(None, map(self.table.get, ("archive", "sdist")))]

    @property
    def is_hashed(self) -> bool:
        return all(file.get("hashes") for file in self.files)

    def files_for(self, python: str, host: Host) -> list[Table]:
        """Return the wheels that suit, the compiled ones first, and then the archive or source distribution."""
        suitable = []
        for wheel in self.table.get("wheels", ()):
            parsed = parse_name(file_name(wheel), "")
            if parsed and parsed.runs_on(python, host.architecture, host.glibc):
                suitable.append(wheel)
        suitable.sort(key=lambda wheel: file_name(wheel).endswith("-any.whl"))
        return [*suitable, *filter(None, map(self.table.get, ("archive", "sdist")))]

    def file_for(self, python: str, host: Host) -> Table | None:
        return next(iter(self.files_for(python, host)), None)

    def with_only(self, *files: Table) -> "Locked":
        """Return the package with these in place of its files."""
        if "archive" in self.table:
            return Locked(table={**self.table, "archive": files[0]})
        others = {key: value for key, value in self.table.items() if key not in ("wheels", "sdist")}
        return Locked(table=others | self.of_files(self.name, self.version, files).table)

    def without_unhashed(self) -> "Locked":
        hashed = [file for file in self.files if file.get("hashes")]
        return self.with_only(*hashed) if hashed else self


class Lock(Struct, frozen=True, kw_only=True):
    header: Header
    packages: dict[str, tuple[Locked, ...]]  # By the name of the machine.

    def versions(self, machine: str) -> dict[str, str]:
        return versions_of(self.packages[machine])

    def pins(self, first: str | None = None) -> dict[str, str]:
        """Return a version of every package, that of the `first` machine where it has one."""
        names = sorted(self.packages, key=lambda name: name != first)
        return {name: pin for machine in reversed(names) for name, pin in self.versions(machine).items() if pin}

    def render(self, folder: Path) -> str:
        """Return the text for a file in `folder`. A package that every machine has is written once, with no marker."""
        rows: dict[str, tuple[Locked, list[str]]] = {}
        for machine, packages in self.packages.items():
            for package in packages:
                table = {key: value for key, value in package.table.items() if key != "marker"}
                rows.setdefault(repr(sorted(table.items())), (Locked(table=table), []))[1].append(machine)
        marked = []
        for package, machines in sorted(rows.values(), key=lambda row: row[0].name):
            marker = " or ".join(f"'{machine}' in dependency_groups" for machine in machines)
            is_common = len(machines) == len(self.packages)
            marked.append(package if is_common else Locked(table={**package.table, "marker": marker}))
        stacks = tuple(replace(stack, digest=_digest(self.packages[stack.name])) for stack in self.header.machines)
        document = _document(marked, folder) | {
            "requires-python": f"=={stacks[0].python}.*",
            "dependency-groups": [stack.name for stack in stacks],
            "default-groups": [stacks[0].name],
            "tool": {"gpuup": msgspec.to_builtins(relative_header(replace(self.header, machines=stacks), folder))},
        }
        return tomli_w.dumps(_without_nulls(document))


class _File(Struct):
    url: str = ""
    path: str = ""
    size: int = 0
    hashes: dict[str, str] = {}


class _Entry(Struct):
    name: str
    version: str | None = None
    marker: str = ""
    wheels: list[_File] = []
    sdist: _File | None = None
    archive: _File | None = None
    directory: _File | None = None


class _Document(Struct):
    packages: list[_Entry] = []


def rebuilt(packages: Iterable[Locked], earlier: Iterable[Locked]) -> Iterator[Locked]:
    """Yield the packages that have the version of an earlier one, and yet none of its files."""

    def digests(package: Locked) -> set[str | None]:
        return {file.get("hashes", {}).get("sha256") for file in package.files} - {None}

    before = {(package.name, package.version): digests(package) for package in earlier}
    for package in packages:
        own, others = digests(package), before.get((package.name, package.version))
        if own and others and own.isdisjoint(others):
            yield package


def versions_of(packages: Sequence[Locked]) -> dict[str, str]:
    """Return each package's version, which is empty for a folder that states none."""
    return {package.name: package.version or "" for package in packages}


def location(file: Table) -> str:
    """Return a URL, or the path of a local file."""
    place = str(file.get("url") or file.get("path") or "")
    return unquote(urlsplit(place).path) if place.startswith("file:") else place


def is_remote(file: Table) -> bool:
    return "://" in location(file)


def file_name(file: Table) -> str:
    return str(file.get("name") or unquote(location(file).partition("?")[0].rpartition("/")[2]))


def parse_packages(text: str, folder: Path) -> tuple[Locked, ...]:
    """Return the packages of a lock that uv wrote, whose relative paths start at `folder`."""
    return _anchored(parse_toml(text).get("packages", []), folder)


def read_lock(path: Path) -> Lock:
    """Return the lock, or raise InputError with the line at which it is damaged."""
    return _parsed(read_text(path, "the lock"), path, path.absolute().parent)


@lru_cache(maxsize=8)
def _parsed(text: str, path: Path, folder: Path) -> Lock:
    """An install asks for the same locks many times."""
    refuse_conflict_marks(text, path)
    try:
        document = parse_toml(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the lock {path} is not valid TOML: {error}", hint=RESTORE, code="bad-lock") from error
    hint = "Use a lock that gpuup wrote. Other locks install with `uv pip install -r`."
    tool = document.get("tool")
    table = tool.get("gpuup") if isinstance(tool, dict) else None
    if not isinstance(table, dict):
        raise InputError(f"the lock {path} has no [tool.gpuup] table", hint=hint, code="bad-lock")
    check_version(table.get("schema"), LOCK_VERSION, f"the lock {path}", hint=hint)
    start: tuple[str, ...] = ()
    try:
        msgspec.convert(document, _Document)
        start = ("[tool.gpuup]",)
        header = msgspec.convert(table if table["schema"] == LOCK_VERSION else from_version_1(table), Header)
    except msgspec.ValidationError as error:
        raise damaged(path, line_of(text, *start, *steps_to(str(error))), f"it is damaged: {error}") from error
    rows = _anchored(document.get("packages", []), folder)
    for number, package in enumerate(rows):
        for cause, words in _faults(package):
            raise damaged(path, line_of(text, "[[packages]]", number, words), cause)
    lock = Lock(
        header=anchored_header(header, folder),
        packages={stack.name: tuple(_packages_of(stack.name, rows)) for stack in header.machines},
    )
    for stack in header.machines:
        if stack.digest and stack.digest != _digest(lock.packages[stack.name]):
            cause = f"the packages, versions or hashes for {stack.name} were edited, and no longer fit this digest"
            raise damaged(path, line_of(text, "[tool.gpuup]", stack.digest), cause)
    return lock


def lock_if_any(path: Path) -> Lock | None:
    try:
        return read_lock(path)
    except InputError:
        return None


def read_lock_if_any(path: Path) -> tuple[LockedStack | None, tuple[Locked, ...]]:
    """Return the one machine of an environment's own lock, and its packages."""
    lock = lock_if_any(path)
    return (lock.header.machines[0], lock.packages[lock.header.machines[0].name]) if lock else (None, ())


def render_lock(packages: Sequence[Locked], *, folder: Path) -> str:
    """Return a lock of these packages alone, for uv to install from `folder`."""
    return tomli_w.dumps(_without_nulls(_document(packages, folder)))


def relative_header(header: Header, folder: Path) -> Header:
    return _with_paths(header, lambda path: f"file:{quote(os.path.relpath(path, folder))}")


def anchored_header(header: Header, folder: Path) -> Header:
    return _with_paths(header, lambda path: Path(os.path.abspath(folder / path)).as_uri())


def with_files(package: Locked, change: Callable[[Table], Table]) -> Locked:
    table = dict(package.table)
    for key in table.keys() & {"sdist", "archive", "directory"}:
        table[key] = change(table[key])
    if "wheels" in table:
        table["wheels"] = [change(wheel) for wheel in table["wheels"]]
    return Locked(table=table)


def with_path(file: Table, path: str) -> Table:
    return {**{key: value for key, value in file.items() if key != "url"}, "path": path}


def without_credentials(package: Locked) -> Locked:
    """Return the package without the logins that uv's own settings, which gpuup does not read, may have added."""

    def cleaned(file: Table) -> Table:
        # ssh://git@host names an account, not a secret, and does not work without it.
        is_web = str(file.get("url", "")).startswith("http")
        return {**file, "url": hide_credentials(file["url"])} if is_web else file

    table = with_files(package, cleaned).table
    if "vcs" in table:
        table["vcs"] = cleaned(table["vcs"])
    if "index" in table:
        table["index"] = hide_credentials(table["index"])
    return Locked(table=table)


def _document(packages: Sequence[Locked], folder: Path) -> Table:
    """Project folders, and files below `folder`, get relative paths and can move with the lock."""

    def relative(file: Table) -> Table:
        place = location(file)
        is_beside = os.path.isabs(place) and Path(place).is_relative_to(folder)
        return with_path(file, os.path.relpath(place, folder)) if is_beside else file

    tables = []
    for package in packages:
        table = with_files(package, relative).table
        if checkout := package.table.get("directory"):
            table["directory"] = with_path(checkout, os.path.relpath(checkout["path"], folder))
        tables.append(table)
    return {"lock-version": "1.0", "created-by": "gpuup", "packages": tables}


def _with_paths(header: Header, change: Callable[[str], str]) -> Header:
    def changed(lines: Sequence[str]) -> tuple[str, ...]:
        return tuple(_FILE_URL.sub(lambda url: change(location({"url": url[0]})), line) for line in lines)

    if header.asked is None:
        return header
    fields = ("requirements", "requirement_files", "requires", "constraints")
    return replace(header, asked=replace(header.asked, **{key: changed(getattr(header.asked, key)) for key in fields}))


def _packages_of(machine: str, rows: Sequence[Locked]) -> Iterator[Locked]:
    for package in rows:
        groups = _GROUP.findall(package.table.get("marker", ""))
        if not groups or machine in groups:
            yield Locked(table={key: value for key, value in package.table.items() if key != "marker"})


def _digest(packages: Sequence[Locked]) -> str:
    rows = sorted(
        (package.name, package.version or "", sorted(each for file in package.files for each in _hashes(file)))
        for package in packages
    )
    return hashlib.sha256(msgspec.json.encode(rows)).hexdigest()[:16]


def _hashes(file: Table) -> list[str]:
    return list(file.get("hashes", {}).values())


def _faults(package: Locked) -> Iterator[tuple[str, str]]:
    """Yield what no program would have written, each with words from its line."""
    try:
        version = Version(package.version) if package.version else None
    except InvalidVersion:
        yield f"{package.version!r} is not a version", "version"
        return
    for file in package.files:
        parsed = parse_name(file_name(file), "") if file_name(file).endswith(".whl") else None
        if parsed and version and Version(parsed.version).public != version.public:
            yield f"{package.name} is given as {version}, but its file is that of {parsed.version}", "version"
        for digest in _hashes(file):
            if not re.fullmatch(r"(?:[0-9a-fA-F]{8}){4,}", digest):
                yield f"{digest[:80]!r} is not a hash of {package.name}", digest or "hashes"


def _anchored(tables: Sequence[Table], folder: Path) -> tuple[Locked, ...]:
    def anchored(file: Table) -> Table:
        return {**file, "path": os.path.abspath(folder / file["path"])} if "path" in file else file

    return tuple(with_files(Locked(table=table), anchored) for table in tables)


def _without_nulls(value: Any) -> Any:
    """TOML has no null."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list | tuple) else value
