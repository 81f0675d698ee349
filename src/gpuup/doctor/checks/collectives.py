"""What NCCL and RCCL need to join several GPUs."""

from collections.abc import Iterator

from gpuup.catalog.finding import Finding
from gpuup.doctor.case import Case, Checks, Fix, finding
from gpuup.doctor.fixes import as_root, change_variables, setting
from gpuup.support.text import format_size, listed

_SMALLEST_SHARED_MEMORY = 256 << 20  # a container's default is 64 MiB
_SMALLEST_LOCKED_MEMORY = 1 << 30


def joins_gpus(case: Case) -> bool:
    return case.purpose == "collectives" or any(len(case.working_gpus(vendor)) > 1 for vendor in case.vendors)


def shared_memory_small(case: Case) -> Iterator[Finding]:
    size = case.snapshot.network.shm_bytes
    if size is not None and size < _SMALLEST_SHARED_MEMORY and joins_gpus(case):
        yield finding(
            "nccl-shm-too-small",
            f"/dev/shm holds only {format_size(size)}, too little for several GPUs to exchange data through",
            fix=Fix("Start the container with `--ipc=host` or `--shm-size=8g`.")
            if case.host.container
            else as_root("Enlarge it:", "sudo mount -o remount,size=8G /dev/shm"),
            severity="warning",
        )


def no_such_interface(case: Case) -> Iterator[Finding]:
    interfaces = [interface.name for interface in case.snapshot.network.interfaces]
    for name in ("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"):
        value = case.variables.get(name)
        if value and interfaces and not any(_is_chosen(each, value, exactly=name[0] == "G") for each in interfaces):
            yield finding(
                "nccl-no-usable-interface",
                f"{setting(case, name)} matches no network interface, so distributed runs fail as they start",
                f"This machine has {listed(interfaces, 10)}.",
                fix=change_variables(case, {name: None}, "Name one of them, or unset it."),
                severity="error" if case.purpose == "collectives" else "warning",
            )


def _is_chosen(interface: str, value: str, *, exactly: bool) -> bool:
    """NCCL takes prefixes between commas; a leading ^ excludes them, and = asks for whole names."""
    names = value.removeprefix("^")
    entries = [entry.partition(":")[0] for entry in names.removeprefix("=").split(",") if entry]
    matches = interface in entries if exactly or names.startswith("=") else interface.startswith(tuple(entries))
    return matches != value.startswith("^")


def locked_memory_limited(case: Case) -> Iterator[Finding]:
    limit = case.snapshot.network.memlock_bytes if case.snapshot.network.verbs_nodes else None
    uses_infiniband = case.variables.get("NCCL_IB_DISABLE") != "1" and case.purpose == "collectives"
    if limit is not None and limit < _SMALLEST_LOCKED_MEMORY and uses_infiniband:
        yield finding(
            "memlock-limit",
            f"only {format_size(limit)} of memory may be locked, and InfiniBand must lock its buffers",
            fix=Fix("Start the container with `--ulimit memlock=-1`.")
            if case.host.container
            else as_root("Add `* - memlock unlimited` to /etc/security/limits.conf, and log in again."),
            severity="warning",
        )


def peer_access_off(case: Case) -> Iterator[Finding]:
    if case.variables.get("NCCL_P2P_DISABLE") == "1" and joins_gpus(case):
        summary = "NCCL_P2P_DISABLE=1 sends all traffic between GPUs through the host's memory"
        fix = change_variables(case, {"NCCL_P2P_DISABLE": None}, "Unless it works around a hang, unset it.")
        yield finding("debug-variable-left-on", summary, fix=fix, severity="note")


CHECKS: Checks = {"collectives": (no_such_interface, shared_memory_small, locked_memory_limited, peer_access_off)}
