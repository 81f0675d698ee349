"""What `gpuup doctor --json` prints."""

from msgspec import Struct, convert

from gpuup.doctor.diagnosis import Diagnosis
from gpuup.report.output.finding import FindingOutput


class GpuSummary(Struct, frozen=True, kw_only=True):
    index: int
    vendor: str
    name: str
    target: str | None


class CudaStart(Struct, frozen=True, kw_only=True):
    library: str | None
    status: int | None
    status_name: str
    devices: int | None


class LoadedLibrary(Struct, frozen=True, kw_only=True):
    name: str
    path: str


class StackSummary(Struct, frozen=True, kw_only=True):
    framework: str
    package: str
    version: str
    vendor: str | None
    runtime: str | None
    libraries: tuple[LoadedLibrary, ...]


class Output(Struct, frozen=True, kw_only=True):
    findings: tuple[FindingOutput, ...]
    gpus: tuple[GpuSummary, ...]
    cuda: CudaStart | None
    environment: str | None
    stacks: tuple[StackSummary, ...]
    cautions: tuple[str, ...]


def output_of(diagnosis: Diagnosis) -> Output:
    return convert(diagnosis, Output, from_attributes=True)
