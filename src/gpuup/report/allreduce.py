"""An all-reduce as terminal text."""

from gpuup.cluster.allreduce import AllReduce, MessageTiming
from gpuup.cluster.transport import Transport
from gpuup.report.cluster import hosts, render_node_findings
from gpuup.report.page import Page
from gpuup.support.text import count, format_size, listed

_WIDTH = len("transport  ")


def render_allreduce(page: Page, result: AllReduce, *, verbose: bool = False) -> None:
    if result.library:
        place = f"{count(len(result.ranks), 'rank')} on {hosts(result.nodes, whole=verbose)}"
        page.labelled("ranks", f"{place}: {listed(result.devices)}, {result.library}", width=_WIDTH)
    for transport in result.transports:
        page.labelled("transport", _describe(transport, result), width=_WIDTH)
    if result.sizes:
        if not result.transports:
            why = "none: one rank has nobody to talk to" if len(result.ranks) == 1 else "the library's log names none"
            page.labelled("transport", why, width=_WIDTH)
        page.blank()
        page.table(("size", "time", "algorithm", "bus", "sums"), map(_row, result.sizes), right=range(4))
        page.blank()
    peak = result.peak_bus_gb_per_second
    speed = f"; the bus bandwidth reaches {_speed(peak)}" if peak else ""
    page.labelled(result.status, result.message or f"every sum is right{speed}")
    render_node_findings(page, result.findings, verbose=verbose)


def _describe(transport: Transport, result: AllReduce) -> str:
    text = transport.name if transport.kind == "other" else f"{transport.kind} ({transport.name})"
    text += f" through {listed(transport.devices, 8)}" if transport.devices else ""
    if transport.kind in ("InfiniBand", "RoCE", "RDMA"):
        text += f", {'with' if transport.gpu_direct else 'without'} GPUDirect"
    return text if len(transport.nodes) == len(result.nodes) else f"{text}, on {hosts(transport.nodes)}"


def _row(size: MessageTiming) -> tuple[str, ...]:
    time = f"{size.seconds * 1e6:.1f} us" if size.seconds < 1e-3 else f"{size.seconds * 1e3:.1f} ms"
    speeds = [_speed(speed) if speed else "-" for speed in (size.algorithm_gb_per_second, size.bus_gb_per_second)]
    return format_size(size.bytes), time, *speeds, f"{size.wrong_sums} wrong" if size.wrong_sums else "ok"


def _speed(gb_per_second: float) -> str:
    return f"{gb_per_second:.1f} GB/s" if gb_per_second >= 1 else f"{gb_per_second * 1e3:.1f} MB/s"
