"""The one reader of distributions' metadata, and what that says about their GPU code."""

import csv
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote, urlsplit

import msgspec
from msgspec import Struct

from gpuup.binaries.inventory import PackageFacts, in_order
from gpuup.catalog.packages import frameworks
from gpuup.catalog.terms import Framework
from gpuup.support.files import read_start, text_of
from gpuup.support.text import normalise_name, project_in

MAX_METADATA_BYTES = 1 << 20
_MAX_RECORD_BYTES = 256 << 20

_FIELD = re.compile(r"^(Name|Version|Requires-Dist|Provides-Extra):[ \t]*(.*)", re.MULTILINE | re.IGNORECASE)
_CUDA_RUNTIME = re.compile(r"(?:cuda-toolkit|nvidia-cuda-runtime)(?:-cu\d\d)?(?:\[[^]]*\])? ?\(?==(\d\d\.\d{1,2})\b")
_ROCM_WHEELS = re.compile(r"rocm(?![\w.-])")
_CUDA_IN_VERSION = re.compile(r"\+cu(\d\d)(\d)\b")
_CUDA_IN_NAME = re.compile(r"-cu(?:da)?(1\d)x?\b")


class Metadata(Struct, frozen=True, kw_only=True):
    name: str  # It is normalised, and empty if the file has none.
    version: str
    requirements: tuple[str, ...]
    extras: tuple[str, ...]

    @property
    def required_names(self) -> set[str]:
        """The projects that it or any of its extras requires."""
        return set(map(project_in, self.requirements))

    @property
    def package(self) -> PackageFacts:
        lines = [line.lower().replace("_", "-") for line in self.requirements]
        always = [line for line in lines if "extra" not in line.partition(";")[2]]
        return PackageFacts(
            name=self.name,
            version=self.version,
            cuda=_cuda_of(self.name, self.version, always),
            needs_rocm_packages=any(map(_ROCM_WHEELS.match, always)),
            device_extras=in_order(re.findall(r"device[-_](gfx[0-9a-f]{3,4})\b", " ".join(self.extras))),
        )


class _FolderInfo(Struct):
    editable: bool = False


class DirectUrl(Struct):
    """Where a distribution was installed from. It is empty for one that came from an index."""

    url: str = ""
    dir_info: _FolderInfo | None = None

    @property
    def folder(self) -> str | None:
        return unquote(urlsplit(self.url).path) if self.dir_info else None

    @property
    def editable_folder(self) -> str | None:
        return self.folder if self.dir_info and self.dir_info.editable else None


def read_metadata(content: bytes) -> Metadata:
    """Parse the headers of METADATA or PKG-INFO. The e-mail parser also reads each README, and is ten times slower."""
    head = re.split(rb"\n\r?\n", content, maxsplit=1)[0].decode("utf-8-sig", errors="replace")
    fields: dict[str, list[str]] = {"name": [], "version": [], "requires-dist": [], "provides-extra": []}
    for key, value in _FIELD.findall(head):
        fields[key.lower()].append(value.strip())
    return Metadata(
        name=normalise_name("".join(fields["name"][:1])),
        version="".join(fields["version"][:1]),
        requirements=tuple(fields["requires-dist"]),
        extras=tuple(fields["provides-extra"]),
    )


def installed_metadata(location: str) -> Metadata:
    """Read a .dist-info folder, or an .egg-info folder or file."""
    name = "METADATA" if location.endswith(".dist-info") else "PKG-INFO"
    path = os.path.join(location, name) if os.path.isdir(location) else location
    return read_metadata(read_start(path, MAX_METADATA_BYTES))


def direct_url(location: str) -> DirectUrl:
    """Read the direct_url.json of a .dist-info folder."""
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(text_of(f"{location}/direct_url.json"), type=DirectUrl)
    return DirectUrl()


def record_text(location: str | os.PathLike[str]) -> str:
    """Return the RECORD of a .dist-info folder, which is empty if it cannot be read."""
    return text_of(f"{location}/RECORD", _MAX_RECORD_BYTES)


def record_rows(location: str | os.PathLike[str], holding: str = "") -> Iterator[tuple[str, str, str]]:
    """Yield the path, digest and size of each recorded file, as far as the RECORD can be read.

    Only lines that match the pattern `holding` are parsed, since torch alone has 12,000.
    """
    with suppress(csv.Error):
        for path, *rest in csv.reader(filter(re.compile(holding or ".").search, record_text(location).splitlines())):
            if len(rest) in (1, 2):
                yield path, rest[0], "".join(rest[1:])


def recorded_files(location: str | os.PathLike[str], ending: str) -> list[str]:
    """Return the full paths of the recorded files whose names end in a match of this pattern."""
    paths = (path for path, _, _ in record_rows(location, f'(?:{ending})"?,'))
    return [os.path.normpath(os.path.join(os.path.dirname(location), path)) for path in paths]


def is_framework(distribution: str, framework: Framework | None = None) -> bool:
    """Return whether this distribution holds a framework's own binaries: that one's, or any's."""
    name = normalise_name(distribution)
    return any(
        each.includes(name) and not (each.compiled_part and name == each.name)
        for each in frameworks()
        if framework in (None, each.name)
    )


def _cuda_of(name: str, version: str, requirements: list[str]) -> str | None:
    if found := _CUDA_IN_VERSION.search(version):
        return f"{found[1]}.{found[2]}"
    for line in requirements:
        if found := _CUDA_RUNTIME.match(line):
            return found[1]
    return found[1] if (found := _CUDA_IN_NAME.search(name)) else None
