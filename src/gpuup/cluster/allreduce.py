"""Runs an all-reduce of each size through torchrun, and judges its sums, its speed and its transport."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from gpuup.catalog.causes import cause
from gpuup.catalog.finding import Finding
from gpuup.cluster.compare import NodeFinding, findings_of, on_nodes, shared_findings
from gpuup.cluster.launchers.hostlist import compress
from gpuup.cluster.launchers.nodes import Nodes
from gpuup.cluster.launchers.roll_call import StartedRank, name_ranks
from gpuup.cluster.launchers.torchrun import Launch, torchrun
from gpuup.cluster.node import NodeAnswer
from gpuup.cluster.transport import LOGGING, Transport, read_transports, why_not_rdma
from gpuup.doctor.case import finding
from gpuup.explain.reading import explain_text
from gpuup.process.records import read_records
from gpuup.support.dialog import SILENT, Dialog
from gpuup.support.text import format_size, listed

SMALLEST_MESSAGE = 1 << 10
_SIZE_STEP = 4
# AMD's builds leave RCCL out for these APUs (ROCm/TheRock, cmake/therock_amdgpu_targets.cmake).
_WITHOUT_RCCL = ("gfx1103", "gfx1150", "gfx1152", "gfx1153")


class MessageTiming(Struct, frozen=True, kw_only=True):
    bytes: int
    seconds: float  # for one all-reduce, on the slowest rank
    algorithm_gb_per_second: float | None  # Wrong sums have no rates, and neither has one rank, which moves nothing.
    bus_gb_per_second: float | None
    wrong_sums: int


class AllReduce(Struct, frozen=True, kw_only=True):
    status: Literal["passed", "failed"]
    message: str = ""
    library: str | None = None  # "NCCL 2.28.9", "gloo"
    devices: tuple[str, ...] = ()  # the kinds that ran
    nodes: tuple[str, ...]
    ranks: tuple[StartedRank, ...]
    absent: tuple[StartedRank, ...] = ()
    transports: tuple[Transport, ...] = ()
    sizes: tuple[MessageTiming, ...] = ()
    peak_bus_gb_per_second: float | None = None
    findings: tuple[NodeFinding, ...] = ()

    @property
    def ok(self) -> bool:
        return self.status == "passed" and not any(finding.severity == "error" for finding in self.findings)


class _Record(Struct, frozen=True, kw_only=True):
    event: Literal["rank", "size", "wrong"]
    rank: int = 0
    device: str = ""
    library: str = ""
    bytes: int = 0
    seconds: float = 0
    wrong: int = 0


def message_sizes(largest: int) -> list[int]:
    sizes = [SMALLEST_MESSAGE]
    while sizes[-1] < largest // 4 * 4:
        sizes.append(min(sizes[-1] * _SIZE_STEP, largest // 4 * 4))
    return sizes


def run_allreduce(
    python: str,
    nodes: Nodes,
    *,
    on_gpu: bool,
    ranks_per_node: int | None,
    sizes: Sequence[int],
    variables: Mapping[str, str],
    timeout: float,
    dialog: Dialog = SILENT,
) -> Launch:
    with dialog.task("Running the all-reduce", total=len(sizes)) as task:

        def follow(line: str) -> None:
            record = next(read_records(line, _Record), None)
            if record is None:
                dialog.detail(line)
            elif record.event == "size":
                task.update(done=sizes.index(record.bytes) + 1, status=format_size(record.bytes))

        return torchrun(
            python,
            "allreduce",
            json.dumps({"on_gpu": on_gpu, "sizes": sizes}),
            nodes=nodes,
            ranks_per_node=ranks_per_node,
            variables={**LOGGING, **variables},
            timeout=timeout,
            on_line=follow,
        )


def judge_allreduce(
    launch: Launch, ask: Callable[[], Sequence[NodeAnswer]], *, least_bandwidth: float | None = None
) -> AllReduce:
    """Judge what the ranks reported. `ask` gets the nodes' snapshots, and is called only to explain a fault."""
    records = list(read_records(launch.outcome.stdout, _Record))
    started = [record for record in records if record.event == "rank"]
    wrong = [record for record in records if record.event == "wrong"]
    sizes = tuple(_size(record, len(launch.ranks), wrong) for record in records if record.event == "size")
    peak = max((size.bus_gb_per_second for size in sizes if size.bus_gb_per_second), default=None)
    library = listed(record.library for record in started) if started else None
    nodes = tuple(launch.logs)
    transports = read_transports(launch.logs)
    if library == "gloo" and len(launch.ranks) > 1:
        transports = (Transport(kind="TCP", name="gloo", nodes=nodes),)
    miscount = _wrong_sums(wrong, launch.ranks)
    message = "; ".join(filter(None, (miscount, launch.problem))) or _too_slow(peak, least_bandwidth)
    result = AllReduce(
        status="failed" if message or not sizes else "passed",
        message=message or ("" if sizes else "the ranks ended without a result"),
        library=library,
        devices=tuple(dict.fromkeys(record.device for record in started)),
        nodes=nodes,
        ranks=launch.ranks,
        absent=launch.absent,
        transports=transports,
        sizes=sizes,
        peak_bus_gb_per_second=peak,
    )
    over_tcp = [node for transport in transports if transport.kind == "TCP" for node in transport.nodes]
    if result.status == "passed" and not (over_tcp and (nodes[1:] or library != "gloo")):
        return result
    answers = ask()
    findings = [*_unused_ports(answers, over_tcp, launch.logs, is_gloo=library == "gloo")]
    if wrong:
        findings.append(on_nodes(_from_catalog("allreduce-wrong-sums", miscount), nodes))
    if findings or result.status == "failed":
        findings += shared_findings({answer.node: _explained(answer, launch) for answer in answers})
    targets = [gpu.target for answer in answers if answer.snapshot for gpu in answer.snapshot.gpus]
    if launch.problem and library != "gloo" and (lacking := [name for name in _WITHOUT_RCCL if name in targets]):
        result = replace(
            result, message=f"{message}; the likely cause is that AMD builds no RCCL for {listed(lacking)}"
        )
    return replace(result, findings=tuple(findings))


def _size(record: _Record, ranks: int, wrong: Sequence[_Record]) -> MessageTiming:
    """The bus bandwidth is that of NVIDIA's nccl-tests: what each link carries, whatever the number of ranks."""
    wrong_sums = sum(report.wrong for report in wrong if report.bytes == record.bytes)
    speed = record.bytes / record.seconds / 1e9 if ranks > 1 and not wrong_sums else None
    return MessageTiming(
        bytes=record.bytes,
        seconds=record.seconds,
        algorithm_gb_per_second=speed,
        bus_gb_per_second=speed * 2 * (ranks - 1) / ranks if speed else None,
        wrong_sums=wrong_sums,
    )


def _wrong_sums(wrong: Sequence[_Record], ranks: Sequence[StartedRank]) -> str:
    if not wrong:
        return ""
    numbers = {record.rank for record in wrong}
    who = name_ranks([rank for rank in ranks if rank.rank in numbers])
    return f"{who} got wrong sums, first in the message of {format_size(min(record.bytes for record in wrong))}"


def _too_slow(peak: float | None, least: float | None) -> str:
    if least is None or (peak or 0) >= least:
        return ""
    if peak is None:
        return "one rank has no bus bandwidth to compare with --min-bandwidth"
    return f"the bus bandwidth reached {peak:.3g} GB/s, less than the {least:g} GB/s asked for"


def _unused_ports(
    answers: Sequence[NodeAnswer], over_tcp: Sequence[str], logs: Mapping[str, str], *, is_gloo: bool
) -> list[NodeFinding]:
    active = {
        answer.node: ports
        for answer in answers
        if answer.snapshot and answer.node in over_tcp
        if (ports := [port for port in answer.snapshot.network.ports if port.active and port.kind != "other"])
    }
    if not active:
        return []
    node, ports = next(iter(active.items()))
    names = listed(
        f"{port.device}:{port.port}" + (f" ({port.rate_gbps:g} Gb/s)" if port.rate_gbps else "") for port in ports
    )
    evidence = [f"Active on {node}: {names}."]
    kinds = listed(port.kind for port in ports)
    if is_gloo:
        summary, fix = f"gloo always uses TCP, so {kinds} was not tried", "Run it on the GPUs, without --cpu."
        return [on_nodes(finding("nccl-tcp-fallback", summary, *evidence, fix=fix, severity="note"), active)]
    if without := [answer.node for answer in answers if answer.snapshot and answer.node not in active]:
        evidence.append(f"No port is active on {compress(without)}.")
    evidence += [f"The library says: {line}" for line in why_not_rdma(logs[node])[:3]]
    summary = f"the data went over TCP although {kinds} is active"
    return [on_nodes(_from_catalog("nccl-tcp-fallback", summary, *evidence), active)]


def _from_catalog(name: str, summary: str, *evidence: str) -> Finding:
    return finding(name, summary, *evidence, fix=cause(name).fix)


def _explained(answer: NodeAnswer, launch: Launch) -> list[Finding]:
    """Return the node's own faults and, without a grave one, what its log shows for certain."""
    state = [found for found in findings_of(answer) if found.severity != "note"]
    if not launch.problem or launch.absent or any(found.severity == "error" for found in state):
        return state
    told = explain_text(launch.logs.get(answer.node, ""), confirmed=state).findings
    return [*(found for found in told if found.severity == "error" and found.certainty != "possible"), *state]
