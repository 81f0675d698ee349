"""A snapshot's machine as text."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from gpuup.catalog.vendors import cautions_for, vendor_of_platform, vendor_record, visibility_variables
from gpuup.report.page import Page
from gpuup.support.text import count, format_size
from gpuup.survey.machine.facts import Gpu, Network
from gpuup.survey.selection import closed_nodes, effective_target, visible_gpus
from gpuup.survey.snapshot import Snapshot

_WIDTH = 10
_NETWORK_VARIABLES = ("NCCL_", "RCCL_", "GLOO_")
_CPU_LEVELS = ("avx512f", "avx2", "avx", "sve2", "sve")


def render_machine(page: Page, snapshot: Snapshot, gpus: Sequence[Gpu] | None = None, *, verbose: bool = False) -> None:
    """`gpus` are those to show, if not all."""

    def line(label: str, text: str) -> None:
        page.labelled(label, text, width=_WIDTH)

    if snapshot.origin == "described":
        line("note", "a described machine: what you did not say is assumed")
    for label, text in _gpu_lines(snapshot, gpus or snapshot.gpus, verbose):
        line(label, text)
    for text in _drivers(snapshot):
        line("driver", text)
    for label, text in _host_lines(snapshot, verbose):
        line(label, text)
    for toolkit in snapshot.toolkits:
        maker = vendor_of_platform(toolkit.kind)
        line(
            maker.platform_title if maker else toolkit.kind, f"{toolkit.version or 'unknown version'} in {toolkit.path}"
        )
    for label, text in _network_lines(snapshot.network, verbose):
        line(label, text)
    for name, value in snapshot.variables.items():
        if verbose or name in visibility_variables() or name.startswith(("HSA_OVERRIDE", *_NETWORK_VARIABLES)):
            line("set", f"{name}={value}")
    reasons: dict[str, list[str]] = {}
    for gap in snapshot.gaps:
        if verbose or gap.fact in ("gpus", "nvidia_driver", "nvidia_driver.version") or gap.fact.endswith(".target"):
            reasons.setdefault(gap.reason, []).append(gap.fact)
    for reason, facts in reasons.items():
        line("unknown", f"{facts[0]}{f' and {len(facts) - 1} more' if facts[1:] else ''}: {reason}")
    if any(gpu.runtime_index is None and gpu.partition_mode is None for gpu in snapshot.gpus) or _closed(snapshot):
        line("hint", "`gpuup host` works out what this machine needs.")


def _gpu_lines(snapshot: Snapshot, shown: Sequence[Gpu], verbose: bool) -> Iterator[tuple[str, str]]:
    if not snapshot.gpus:
        where = " on this login node; describe the compute nodes' with --for-gpu" if snapshot.host.login_node else ""
        yield "GPU", "none that gpuup serves" if snapshot.unserved_gpus else f"no GPU found{where}"
    visible = {gpu.index for gpu in visible_gpus(snapshot, snapshot.variables)}

    def card(gpu: Gpu) -> object:
        folds = gpu.partition is not None and not verbose
        return (gpu.pci_address, gpu.name, gpu.index in visible) if folds else gpu.index

    for _, group in groupby(shown, card):
        gpus = list(group)
        gpu = gpus[0]
        yield f"GPU {gpu.index}" + (f"-{gpus[-1].index}" if gpus[1:] else ""), _headline(gpus)
        if readings := _joined(*_readings(gpu)):
            yield "", readings
        if verbose and (details := _joined(*_details(gpu))):
            yield "", details
        if gpu.runtime_index is None:
            yield "", f"not usable: {_why_unusable(gpu, snapshot)}"
        elif gpu.index not in visible:
            yield "", "hidden by the variables below"
        if (posed := effective_target(gpu, snapshot.variables)) != gpu.target:
            yield "", f"poses as {posed}"
    yield from (("graphics", f"{name}: not served") for name in snapshot.unserved_gpus)
    yield from (("note", caution) for caution in cautions_for(gpu.vendor for gpu in shown))


def _headline(gpus: Sequence[Gpu]) -> str:
    gpu = gpus[0]
    memory = gpu.memory_bytes and format_size(gpu.memory_bytes)
    if gpus[1:]:
        memory = f"{len(gpus)} {gpu.partition_mode} partitions" + (f" of {memory}" if memory else "")
    elif gpu.partition is not None:
        memory = _joined(f"{gpu.partition_mode} partition {gpu.partition}", memory or None)
    return _joined(
        f"{gpu.name} ({gpu.target or 'target unknown'})", memory or None, "integrated" if gpu.integrated else None
    )


def _readings(gpu: Gpu) -> Iterator[str | None]:
    if gpu.pci_address:
        yield f"{gpu.pci_address}, driver {gpu.driver}" if gpu.driver else gpu.pci_address
    if gpu.temperature_celsius is not None:
        yield f"{gpu.temperature_celsius:.0f} C"
    if gpu.power_watts is not None:
        yield f"{gpu.power_watts:.0f} W" + (f" of {gpu.power_cap_watts:.0f} W" if gpu.power_cap_watts else "")
    elif gpu.power_cap_watts:
        yield f"capped at {gpu.power_cap_watts:.0f} W"
    yield f"{gpu.busy_percent}% busy" if gpu.busy_percent else None


def _details(gpu: Gpu) -> Iterator[str | None]:
    yield from (gpu.uuid, gpu.pci_id, gpu.render_node, *gpu.features)
    yield f"{gpu.compute_units} compute units" if gpu.compute_units else None
    yield f"{format_size(gpu.memory_used_bytes)} in use" if gpu.memory_used_bytes is not None else None
    if gpu.pcie and gpu.pcie.width:
        narrowed = f" of x{gpu.pcie.max_width}" if (gpu.pcie.max_width or 0) > gpu.pcie.width else ""
        yield f"PCIe {gpu.pcie.max_generation or '?'} x{gpu.pcie.width}{narrowed}"
    yield "one process at a time" if gpu.exclusive else None


def _why_unusable(gpu: Gpu, snapshot: Snapshot) -> str:
    if gpu.driver is None:
        return "no driver is bound to it"
    if gpu.partition_mode == "MIG":
        return "it is in MIG mode and has no instances"
    vendor = vendor_record(gpu.vendor)
    if gpu.driver not in vendor.kernel_drivers:
        return f"{gpu.driver} holds it, and offers no {vendor.platform_title}"
    if gpu.render_node is not None:
        return f"{gpu.render_node} is missing or closed to this user"
    return f"{gpu.driver} has it, but does not offer it for compute"


def _drivers(snapshot: Snapshot) -> Iterator[str]:
    if nvidia := snapshot.nvidia_driver:
        yield _joined(
            f"NVIDIA {nvidia.version}",
            nvidia.cuda_version and f"for CUDA {nvidia.cuda_version}",
            nvidia.module and f"{nvidia.module} module",
            None if nvidia.loaded else "installed but not loaded",
            nvidia.library_version and f"but its libraries are {nvidia.library_version}",
            nvidia.problem and f"NVML: {nvidia.problem}",
        )
    if amd := snapshot.amd_driver:
        yield f"amdgpu {amd.version or 'of the kernel'}" + ("" if amd.has_kfd else ", without its compute part (KFD)")


def _host_lines(snapshot: Snapshot, verbose: bool) -> Iterator[tuple[str, str]]:
    host = snapshot.host
    yield (
        "host",
        _joined(
            host.distribution_name or host.distribution,
            host.kernel and f"Linux {host.kernel}",
            host.glibc and f"glibc {host.glibc}",
            host.architecture,
            "WSL2" if host.wsl else None,
            host.jetson and f"Jetson Linux {host.jetson}",
            host.container and f"in a container ({host.container})",
            host.scheduler and f"{'outside any' if host.login_node else 'in a'} {host.scheduler} job",
            "Secure Boot on" if host.secure_boot else None,
        ),
    )
    level = next((feature.upper().removesuffix("F") for feature in _CPU_LEVELS if feature in host.cpu_features), None)
    if level is None and host.cpu_features and host.architecture == "x86_64":
        level = "no AVX"
    threads = count(host.cpu_count, "thread") if host.cpu_count else None
    memory = f"{format_size(host.memory_bytes)} RAM" if host.memory_bytes else None
    if cpu := _joined(host.cpu_name, threads, " ".join(host.cpu_features) if verbose else level, memory):
        yield "CPU", cpu
    if closed := _closed(snapshot):
        yield "access", f"denied to {_joined(*closed[:4])}" + (f" and {len(closed) - 4} more" if closed[4:] else "")
    elif usable := sum(node.accessible for node in host.device_nodes):
        yield "access", f"{count(usable, 'GPU device node')} open to this user"
    if host.pending_groups:
        yield "", f"membership of {' and '.join(host.pending_groups)} starts at the next login"
    if host.blacklisted_modules and verbose:
        yield "barred", _joined(*host.blacklisted_modules)
    if host.kernel_options and verbose:
        yield "boot", " ".join(host.kernel_options)


def _closed(snapshot: Snapshot) -> list[str]:
    nodes = closed_nodes(snapshot, snapshot.gpus)
    return [f"{node.path} (group {node.group or node.group_id})" for node in nodes]


def _network_lines(network: Network, verbose: bool) -> Iterator[tuple[str, str]]:
    alike: dict[str, list[str]] = {}
    for port in network.ports:
        rate = f"{port.rate_gbps:g} Gb/s" if port.rate_gbps and port.active else None
        state = _joined(f"{port.kind} {port.state.lower()}", rate if port.active else port.physical_state)
        alike.setdefault(state, []).append(f"{port.device}:{port.port}")
    for state, names in alike.items():
        yield "RDMA", f"{state}: {' '.join(names)}"
    shown = [item for item in network.interfaces if verbose or (item.up and item.kind not in ("loopback", "virtual"))]
    speeds = [f" {item.speed_mbps / 1000:g} Gb/s" if item.speed_mbps else "" if item.up else " down" for item in shown]
    if shown:
        yield "network", _joined(*(item.name + speed for item, speed in zip(shown, speeds, strict=True)))
    if network.shm_bytes:
        locked = "unlimited" if network.memlock_bytes is None else format_size(network.memlock_bytes)
        yield "limits", f"/dev/shm {format_size(network.shm_bytes)}, locked memory {locked}"


def _joined(*parts: str | None) -> str:
    return ", ".join(filter(None, parts))
