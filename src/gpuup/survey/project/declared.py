"""What one of a project's files declares, in terms that do not depend on its tool."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gpuup.support.errors import InputError
from gpuup.support.files import read_text, read_toml
from gpuup.support.secrets import hide_secrets
from gpuup.support.text import in_words, shortened

T = TypeVar("T")


class Selection(Struct, frozen=True, kw_only=True):
    """The parts of a project that the user asks for, beside those that its tool installs by default."""

    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()  # Dependency groups, or pixi's features.
    architecture: str = "x86_64"
    is_dependency: bool = False  # Another project installs it, so its groups and its lock do not count.


class DeclaredCondaPackage(Struct, frozen=True, kw_only=True):
    name: str
    specifier: str = ""  # PEP 440.


class Declared(Struct, frozen=True, kw_only=True):
    """Its lines and addresses are the file's own, and may hold logins until `read_request` has taken them."""

    file: Path
    tool: str
    name: str = ""  # These two are those of the project's own package, where they are stated.
    version: str = ""
    python: str = ""  # A PEP 440 specifier.
    lines: tuple[str, ...] = ()  # They are lines of a requirements file, with absolute paths.
    constraints: tuple[str, ...] = ()
    locked: tuple[str, ...] = ()  # The versions of its lock, as constraints.
    overrides: tuple[str, ...] = ()  # They replace what packages ask for.
    hashes: dict[str, tuple[str, ...]] = {}  # A lock's SHA-256 digests, by project.
    tied: dict[str, str] = {}  # For a project, the only index that it may come from.
    conda: tuple[DeclaredCondaPackage, ...] = ()
    extras: tuple[str, ...] = ()  # These are all that the file offers.
    is_package: bool = False  # Its tool also installs the project itself, which runs the project's build code.
    also_read: tuple[Path, ...] = ()
    gaps: tuple[str, ...] = ()  # Each is a sentence about something that could not be read or expressed.


class Location(Struct):
    """The keys by which uv, Poetry and pixi all take a dependency from somewhere other than an index."""

    git: str | None = None
    rev: str | None = None
    tag: str | None = None
    branch: str | None = None
    subdirectory: str | None = None
    url: str | None = None
    path: str | None = None

    @property
    def address(self) -> str | None:
        return git_url(self.git, self.rev or self.tag or self.branch, self.subdirectory) if self.git else self.url


def typed(value: Any, kind: type[T], file: Path) -> T:
    """Return part of a parsed file as `kind`, or raise an error that names the key."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"{file} cannot be read: {error}", hint="Correct that entry.") from None


def typed_toml(file: Path, kind: type[T]) -> T:
    return typed(read_toml(file, "the project file"), kind, file)


def parsed(text: str, file: Path) -> Requirement:
    """Return the requirement, or raise an error with the line on which it stands."""
    try:
        return Requirement(text)
    except InvalidRequirement:
        raise bad_entry(text, file, "is not a requirement") from None


def bad_entry(text: str, file: Path, fault: str) -> InputError:
    lines = read_text(file, "the project file").splitlines()
    place = next((f"{file}, line {number}" for number, line in enumerate(lines, 1) if text in line), file)
    return InputError(f"{place}: {shortened(hide_secrets(text), 80)!r} {fault}", hint="Correct that line.")


def with_markers(line: str, markers: Iterable[object]) -> str:
    """Return the line with a marker that holds where all of `markers` do. Empty ones are passed over."""
    conditions = [f"({marker})" for marker in markers if marker]
    return f"{line} ; {' and '.join(conditions)}" if conditions else line


def with_extras(name: str, extras: Iterable[str]) -> str:
    listed = ",".join(sorted(extras))
    return f"{name}[{listed}]" if listed else name


def path_line(name: str, extras: Iterable[str], path: Path, *, editable: bool) -> str:
    url = path.resolve().as_uri()
    return f"-e {with_extras(url, extras)}" if editable else f"{with_extras(name, extras)} @ {url}"


def git_url(repository: str, revision: str | None, subdirectory: str | None) -> str:
    if "://" not in repository:  # This is git's short form, as in git@host:team/repository.
        repository = f"ssh://{repository.replace(':', '/', 1)}"
    url = f"git+{repository.removeprefix('git+')}" + (f"@{revision}" if revision else "")
    return f"{url}#subdirectory={subdirectory}" if subdirectory else url


def chosen(wanted: Sequence[str], offered: dict[str, T], what: str, file: Path) -> list[T]:
    """Return the entries of these names, however they are spelt, and refuse a name that the file lacks."""
    by_name = {canonicalize_name(name): entry for name, entry in offered.items()}
    if missing := [name for name in wanted if canonicalize_name(name) not in by_name]:
        hint = f"It has {in_words(offered)}." if offered else "Leave that option out."
        raise InputError(f"{file} has no {what} called {missing[0]}", hint=hint)
    return [by_name[canonicalize_name(name)] for name in wanted]
