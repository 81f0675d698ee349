"""What `gpuup cluster check --json` prints."""

from msgspec import Struct, convert

from gpuup.cluster.compare import ClusterCheck, NodeGroup, NodeStatus
from gpuup.report.output.bench_soak import CardOutput
from gpuup.report.output.finding import FindingOutput
from gpuup.report.output.verify import ResultOutput
from gpuup.verification.verdict import Verdict


class NodeFindingOutput(FindingOutput, frozen=True, kw_only=True):
    nodes: tuple[str, ...]


class NodeOutput(Struct, kw_only=True):
    name: str
    status: NodeStatus
    verdict: Verdict | None  # It is null where nothing was verified.
    message: str
    results: tuple[ResultOutput, ...]
    soak: tuple[CardOutput, ...]


class Output(Struct, kw_only=True):
    ok: bool
    nodes: tuple[NodeOutput, ...]
    groups: tuple[NodeGroup, ...]
    usual: dict[str, str]
    findings: tuple[NodeFindingOutput, ...]
    cautions: tuple[str, ...]


def output_of(check: ClusterCheck) -> Output:
    return convert(check, Output, from_attributes=True)
