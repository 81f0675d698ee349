"""The JSON of `gpuup doctor --fix`."""

from msgspec import Struct, convert

from gpuup.experiment.fix import Repairs, RepairStatus
from gpuup.report.output.finding import FindingOutput
from gpuup.report.output.verify import ResultOutput
from gpuup.verification.verdict import Verdict


class RepairOutput(Struct, frozen=True, kw_only=True):
    id: str
    status: RepairStatus
    summary: str
    repair: str
    reason: str
    commands: tuple[str, ...]


class Output(Struct, frozen=True, kw_only=True):
    environment: str
    ok: bool
    verdict: Verdict
    repairs: tuple[RepairOutput, ...]
    changes: tuple[str, ...]
    results: tuple[ResultOutput, ...]
    findings: tuple[FindingOutput, ...]


def output_of(repairs: Repairs) -> Output:
    return convert(repairs, Output, from_attributes=True)
