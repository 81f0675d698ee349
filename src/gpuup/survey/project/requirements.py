"""Reads the user's own requirements as pip does, so that the planner sees their pins and uv sees the rest."""

import optparse
import os
import re
import shlex
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NoReturn
from urllib.parse import urljoin

from msgspec import Struct, field
from msgspec.structs import replace
from packaging.markers import InvalidMarker, Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from gpuup.catalog.builds import projects_of
from gpuup.catalog.packages import frameworks
from gpuup.support.dialog import Dialog
from gpuup.support.errors import InputError
from gpuup.support.files import read_text
from gpuup.support.text import listed, shortened
from gpuup.survey.indexes.credentials import VARIABLE, Credentials, expand
from gpuup.survey.indexes.pip_settings import Option, pip_options
from gpuup.survey.indexes.sources import Sources, as_url, find_sources, local_path
from gpuup.survey.project.declared import Declared
from gpuup.survey.project.hashes import ALGORITHM_BY_LENGTH

MAX_FILE_BYTES = 4 << 20

_COMMENT = re.compile(r"(?:^|\s)#.*")
_URL = re.compile(r"\b[\w+.-]{1,20}://\S+")
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\ufeff\x1a"), None) | {0xA0: " "}
_ARCHIVES = (".whl", ".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz", ".tar.xz", ".txz")
_OPTIONS_WITH_VALUES = (
    *("-i --index-url --pypi-url", "--extra-index-url", "-f --find-links", "--trusted-host"),
    *("-r --requirement", "-c --constraint", "-e --editable", "--no-binary", "--only-binary"),
    *("--all-releases", "--only-final", "--use-feature", "--hash", "-C --config-settings", "--global-option"),
)
_FLAGS = ("--no-index", "--pre", "--prefer-binary", "--require-hashes", "--no-require-hashes")

_FROZEN_RUNTIME = re.compile(
    r"(?:nvidia[-_](?:cu(?:blas|da|dnn|fft|file|rand|solver|sparse)|nccl|nvjitlink|nvshmem|nvtx|nvvm)[\w-]*"
    r"|cuda[-_](?:toolkit|bindings)|(?:pytorch[-_])?triton(?:[-_]rocm)?|jax[-_](?:cuda|rocm)\d+[-_](?:plugin|pjrt)"
    r"|rocm(?:[-_]sdk[\w-]*)?|amd[-_]\w+[-_]device[\w-]*)(?:\[.*\])?==",
    re.IGNORECASE,
)
_FROZEN_PHANTOM = re.compile(r"pkg[-_]resources==0\.0\.0$")  # Debian's and Ubuntu's venvs list it.
_BUILD_LABEL = re.compile(r"(?<=\d)\+(?:cpu|xpu|cu\d|cuda\d|rocm\d)[\w.]*(?=$|[;,])")


class UserRequirements(Struct, frozen=True, kw_only=True):
    """What the user asks for beside the frameworks. No string in it holds a secret."""

    named: list[str] = []  # PEP 508.
    unnamed: list[str] = []  # Folders, archives, URLs and editables, as lines of a requirements file.
    constraints: list[str] = []
    overrides: list[str] = []  # They replace what other packages ask for.
    tied: dict[str, str] = {}  # For a project, the only index that it may come from.
    files: list[str] = []  # The requirements files that were read.
    hashes: dict[str, list[str]] = {}  # The allowed digests, by project or by the line of `unnamed`.
    require_hashes: bool = False  # The user said --require-hashes.
    hashes_are_optional: bool = False  # The user said --no-require-hashes, so one hash does not call for all.


def name_of(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def read_request(
    given: Sequence[str],
    files: Sequence[Path],
    sources: Sources,
    variables: Mapping[str, str],
    *,
    prefix: Path | None = None,
    uv_project: bool = False,
    declared: Sequence[Declared] = (),
) -> tuple[UserRequirements, Sources]:
    """Read --with, -r, a project's declarations and pip's settings. Return the requirements and where to search."""
    configured = [] if uv_project else pip_options(variables, prefix)
    reader = _Reader(variables=variables, offline=sources.offline)
    for part in declared:
        reader.read_declared(part)
    for line in given:
        reader.read_line(line.strip(), "--with", "--with")
    for path in files:
        # A path has lost one slash of a URL.
        reader.read_file(re.sub(r"^(https?|file):/+", _scheme_with_slashes, str(path)))
    for name, value in configured:
        if name == "constraint":
            reader.read_file(value, as_constraints=True)
    if any(part.tool in ("uv", "poetry", "pixi") for part in declared):  # These take the first index that has a name.
        variables = {"UV_INDEX_STRATEGY": "first-index", **variables}
    # A lock's hashes bind its own packages, and call for no others.
    reader.options += [("no-require-hashes", "") for part in declared if part.hashes]
    names = {name for name, _ in (*configured, *reader.options)}
    user = replace(
        reader.found, require_hashes="require-hashes" in names, hashes_are_optional="no-require-hashes" in names
    )
    sources = replace(sources, credentials=sources.credentials | reader.credentials)
    return user, find_sources(
        sources,
        variables,
        prefix=prefix,
        uv_project=uv_project,
        from_files=reader.options,
        for_own_packages=bool(user.named or user.unnamed),
    )


def named_lines(declared: Declared) -> list[str]:
    """Return the declaration's requirements that have a name, with those of the files that it includes."""
    reader = _Reader(variables=os.environ, offline=True)
    reader.read_declared(declared)
    return reader.found.named


def without_gpu_pins(user: UserRequirements, dialog: Dialog) -> UserRequirements:
    """Leave out what `pip freeze` recorded of another machine's GPU build, which would fight the planned one."""
    lines = (*user.named, *user.constraints)
    if dropped := [line for line in lines if _FROZEN_RUNTIME.match(line)]:
        dialog.note(f"The GPU build brings its own libraries, so these are left out: {listed(dropped, 3)}.")
    # Another package's label stays, since without it a stranger's release of that name would do.
    relabelled = {line: _BUILD_LABEL.sub("", line) for line in lines if _BUILD_LABEL.search(line) and _is_planned(line)}
    if relabelled:
        dialog.note(f"The versions of {', '.join(relabelled)} are kept; their builds are chosen for this GPU.")

    def kept(lines: list[str]) -> list[str]:
        real = (line for line in lines if line not in dropped and not _FROZEN_PHANTOM.match(line))
        return [relabelled.get(line, line) for line in real]

    return replace(user, named=kept(user.named), constraints=kept(user.constraints))


def _is_planned(requirement: str) -> bool:
    name = name_of(requirement)
    return any(framework.includes(name) or name in projects_of(framework.name) for framework in frameworks())


def _scheme_with_slashes(start: re.Match[str]) -> str:
    return "file:///" if start[1] == "file" else f"{start[1]}://"


class _OptionParser(optparse.OptionParser):
    """Parses a line's options with the library that pip uses, so that abbreviations and quoting agree."""

    def __init__(self) -> None:
        super().__init__(add_help_option=False)
        for spellings in _OPTIONS_WITH_VALUES:
            self.add_option(*spellings.split(), type="string", action="callback", callback=self._record)
        for flag in _FLAGS:
            self.add_option(flag, action="callback", callback=self._record)

    def options_of(self, text: str) -> list[Option]:
        self._found: list[Option] = []
        self.parse_args(shlex.split(text))
        return self._found

    def error(self, message: str) -> NoReturn:
        raise ValueError(message)

    def _record(self, option: optparse.Option, _spelling: str, value: str | None, _parser: object) -> None:
        self._found.append((option.get_opt_string().removeprefix("--"), value or ""))


class _Reader(Struct, kw_only=True):
    """Collects the requirements, options and secrets of lines and of the files that they include."""

    variables: Mapping[str, str]
    offline: bool
    found: UserRequirements = field(default_factory=UserRequirements)
    options: list[Option] = []
    credentials: Credentials = field(default_factory=Credentials)
    open_files: list[str] = []
    parser: _OptionParser = field(default_factory=_OptionParser)

    def read_declared(self, declared: Declared) -> None:
        file = str(declared.file)
        for line in declared.lines:
            self.read_line(_COMMENT.sub("", line).strip(), file, file)
        for line in declared.constraints:
            self.read_line(line, file, file, as_constraint=True)
        self.found.overrides.extend(map(self._without_secrets, declared.overrides))
        self.found.hashes.update({name: list(digests) for name, digests in declared.hashes.items() if digests})
        for name, url in declared.tied.items():
            self.found.tied[canonicalize_name(name)] = self.credentials.take(url, self.variables, is_index=True)

    def read_file(self, file: str, *, as_constraints: bool = False) -> None:
        is_remote = file.startswith(("http://", "https://"))
        file = self.credentials.take(file, self.variables) if is_remote else str(local_path(file))
        identity = file if is_remote else os.path.realpath(file)
        if identity in self.open_files:
            raise InputError(f"the requirements file {file} includes itself", hint="Remove the circular -r or -c line.")
        if file.endswith((".toml", ".yml", ".yaml")):
            hint = "Name a project's file with -r itself, and a lock with --from-lock."
            raise InputError(f"{file} is not a requirements.txt file", hint=hint)
        text = self._fetch(file) if is_remote else read_text(Path(file), "the requirements file", limit=MAX_FILE_BYTES)
        self.open_files.append(identity)
        self.found.files.append(file)
        for number, line in _logical_lines(text):
            self.read_line(line, file, f"{file}, line {number}", as_constraint=as_constraints)
        self.open_files.pop()

    def read_line(self, line: str, file: str, place: str, *, as_constraint: bool = False) -> None:
        # Variables inside a URL are left for `credentials`, which must know which parts they filled.
        pieces = re.split(f"({_URL.pattern})", line)
        line = "".join(piece if _URL.fullmatch(piece) else expand(piece, self.variables) for piece in pieces)
        requirement, *rest = re.split(r"(?:^|\s)(?=-)", line, maxsplit=1)
        try:
            options = self.parser.options_of(rest[0]) if rest else []
        except ValueError as error:
            raise InputError(f"{place}: {error}", hint="Correct or remove that line.") from None
        values = dict(reversed(options))
        if "editable" in values:
            requirement = values["editable"]
            self._add_line_options(self._add_unnamed(requirement, place, prefix="-e "), options, place)
        elif requirement or not options:
            # As in pip, an index option beside a requirement has no effect.
            self._add_line_options(self._add(requirement.strip(), place, as_constraint), options, place)
        elif included := values.get("requirement") or values.get("constraint"):
            self.read_file(_beside(file, included), as_constraints="requirement" not in values)
        else:
            for name, value in sorted(options, key=lambda option: option[0] != "index-url"):
                if name == "find-links" and os.path.exists(_beside(file, value)):
                    self.options.append((name, _beside(file, value)))
                elif name not in ("config-settings", "hash"):
                    self.options.append((name, value))

    def _add(self, text: str, place: str, as_constraint: bool) -> str:
        """Add a requirement, and return the key of its hashes."""
        name, at, url = (part.strip() for part in text.partition("@"))
        if at and re.fullmatch(r"[\w.-]+\s*(?:\[.*\])?", name):
            url, marker = _split_marker(url, place)
            text = f"{name} @ {self._address(url, place)}{marker}"
        elif _is_location(text):
            if as_constraint:
                raise InputError(f"{place}: a constraint needs a name", hint="Write it as NAME @ URL.")
            return self._add_unnamed(text, place)
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            hint = f"Write it as NAME, NAME==VERSION, a path or a URL. {_likely_slip(text)}".strip()
            shown = shortened(self._without_secrets(text), 80)
            raise InputError(f"{place}: {shown!r} is not a requirement", hint=hint) from None
        (self.found.constraints if as_constraint else self.found.named).append(str(requirement))
        return canonicalize_name(requirement.name)

    def _add_unnamed(self, text: str, place: str, *, prefix: str = "") -> str:
        location, marker = _split_marker(text, place)
        extras = ""
        if "#" not in location and (with_extras := re.fullmatch(r"(.+)(\[[^\]]*\])", location)):
            location, extras = with_extras[1].strip(), with_extras[2]
        if prefix and (named := re.fullmatch(r"[\w.-]+\s*(\[.*\])?\s*@\s*(\S+:.+)", location)):
            location, extras = named[2], named[1] or ""
        address = self._address(location, place)
        if prefix and address.startswith("file:") and not local_path(address).is_dir():
            raise InputError(f"{place}: {location!r} is not a folder", hint="Paths start at the working folder.")
        if not address.startswith("file:"):
            prefix = ""  # uv installs a repository's code, but keeps no checkout to edit.
        line = f"{prefix}{address}{extras}{marker}"
        self.found.unnamed.append(line)
        return _project_of_wheel(address) or line

    def _without_secrets(self, line: str) -> str:
        return _URL.sub(lambda url: self.credentials.take(url[0], self.variables), line)

    def _address(self, location: str, place: str) -> str:
        """Return a printable URL for a URL or a path."""
        if "://" in location and not location.startswith("file:"):
            address = self.credentials.take(location, self.variables)
            if unset := VARIABLE.search(expand(location, self.variables)):
                raise InputError(f"{place} needs {unset[0]}, which is not set", hint=f"Set {unset[1]}.")
            return address
        location = expand(location, self.variables)
        if re.search(r"_\d{10,}/work\b", location) and not local_path(location).exists():
            raise InputError(
                f"{place} names a folder in which conda built a package, so its source is unknown",
                hint="Write NAME==VERSION instead. `pip list --format=freeze` writes a whole file in that way.",
            )
        fragment = location.partition("#")[2] if location.startswith("file:") else ""
        return as_url(str(local_path(location))) + (f"#{fragment}" if fragment else "")

    def _add_line_options(self, key: str, options: Sequence[Option], place: str) -> None:
        for name, value in options:
            if name == "hash":
                algorithm, _, digest = value.partition(":")
                if ALGORITHM_BY_LENGTH.get(len(digest)) != algorithm:
                    hint = "Write it as sha256:DIGEST, with the whole digest. sha384 and sha512 work too."
                    raise InputError(f"{place}: {shortened(value, 30)!r} is not a hash", hint=hint)
                self.found.hashes.setdefault(key, []).append(digest.lower())
            elif name in ("config-settings", "global-option"):
                setting = value if name == "config-settings" else f"--global-option={value}"
                is_named = "://" not in key
                option = ("config-settings-package", f"{key}:{setting}") if is_named else ("config-settings", setting)
                self.options.append(option)

    def _fetch(self, url: str) -> str:
        if self.offline:
            raise InputError(f"--offline cannot read {url}", hint="Download that file and name it by its path.")
        from gpuup.support.network import download

        settings = find_sources(Sources(), self.variables, from_files=self.options).uv_variables()
        with tempfile.TemporaryDirectory(prefix="gpuup-") as folder:
            download(self.credentials.reveal(url), Path(folder, "requirements.txt"), variables=settings)
            return read_text(Path(folder, "requirements.txt"), f"{url}, saved as", limit=MAX_FILE_BYTES)


def _beside(file: str, name: str) -> str:
    if "://" in name or name.startswith("file:"):
        return name
    return urljoin(file, name) if "://" in file else os.path.join(os.path.dirname(file), os.path.expanduser(name))


def _is_location(text: str) -> bool:
    """Return whether pip takes `text` for a URL or a path. A bare name is a project's, even if a folder has it."""
    location = re.split(r"[\[;]", text)[0].strip()
    if re.match(r"file:|[\w+]+://", text) or location.lower().endswith(_ARCHIVES):
        return True
    return ("/" in location or location.startswith(".")) and os.path.exists(os.path.expanduser(location))


def _split_marker(text: str, place: str) -> tuple[str, str]:
    """Split a location from its marker, which is returned as it follows a URL. A URL may hold a semicolon."""
    location, *marker = re.split(r";\s|\s;" if "://" in text else ";", text, maxsplit=1)
    try:
        return location.strip(), f" ; {Marker(marker[0].strip())}" if marker and marker[0].strip() else ""
    except InvalidMarker:
        raise InputError(f"{place}: its marker is not valid", hint="Correct what follows the semicolon.") from None


def _project_of_wheel(address: str) -> str | None:
    try:
        return parse_wheel_filename(local_path(f"file:{address.partition(':')[2]}").name)[0]
    except ValueError:
        return None


def _likely_slip(line: str) -> str:
    if slip := re.fullmatch(r"([\w.-]+)(?:=|\s+)(\d[\w.]*)(?:=\S+)?", line):
        return f"Did you mean {shlex.quote(f'{slip[1]}=={slip[2]}')}?"
    return ""


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line that says something, with its continuations joined, and its number."""
    parts: list[str] = []
    for number, raw in enumerate([*text.translate(_INVISIBLE).splitlines(), ""], 1):
        is_comment = raw.lstrip().startswith("#")
        parts.append(f" {raw}" if is_comment else raw.rstrip().removesuffix("\\"))
        if is_comment or not raw.rstrip().endswith("\\"):
            if line := _COMMENT.sub("", "".join(parts)).strip():
                yield number - len(parts) + 1, line
            parts = []
