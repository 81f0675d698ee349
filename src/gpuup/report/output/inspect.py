"""The JSON of `gpuup inspect`."""

from msgspec import Struct, convert

from gpuup.binaries.coverage import Level
from gpuup.binaries.inventory import Group
from gpuup.survey.inspection import Inspection


class FileOutput(Struct, frozen=True, kw_only=True):
    path: str
    targets: tuple[str, ...]
    accepts: tuple[str, ...]
    formats: tuple[str, ...]
    groups: tuple[Group, ...]
    code_object_versions: tuple[int, ...]


class ProblemOutput(Struct, frozen=True, kw_only=True):
    path: str
    message: str


class LibraryOutput(Struct, frozen=True, kw_only=True):
    name: str
    path: str
    level: Level
    serves: bool | None
    required: bool
    reason: str


class VerdictOutput(Struct, frozen=True, kw_only=True):
    index: int
    name: str
    target: str
    level: Level
    serves: bool | None
    loads: bool | None
    reason: str
    override: str | None
    libraries: tuple[LibraryOutput, ...]


class Output(Struct, frozen=True, kw_only=True):
    targets: tuple[str, ...]
    files: tuple[FileOutput, ...]
    problems: tuple[ProblemOutput, ...]
    unseen: tuple[str, ...]
    verdicts: tuple[VerdictOutput, ...]
    notes: tuple[str, ...]


def output_of(inspection: Inspection) -> Output:
    return convert(inspection, Output, from_attributes=True)
