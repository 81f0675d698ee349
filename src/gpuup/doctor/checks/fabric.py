"""InfiniBand and RoCE: ports that should carry traffic and cannot, and settings that keep NCCL and RCCL off them."""

import re
from collections.abc import Iterable, Iterator

from gpuup.catalog.finding import Finding
from gpuup.doctor.case import Case, Checks, Fix, finding
from gpuup.doctor.fixes import as_root, change_variables, setting
from gpuup.support.text import listed
from gpuup.survey.machine.facts import RdmaPort


def _active_ports(case: Case) -> list[RdmaPort]:
    return [port for port in case.snapshot.network.ports if port.active and port.kind != "other"]


def _names(ports: Iterable[RdmaPort]) -> str:
    return listed(f"{port.device}:{port.port}" for port in ports)


def _report(case: Case, cause: str, summary: str, *evidence: str, fix: Fix | str) -> Finding:
    """These faults touch only work across nodes."""
    return finding(cause, summary, *evidence, fix=fix, severity="warning" if case.purpose == "collectives" else "note")


def port_not_active(case: Case) -> Iterator[Finding]:
    """A port without a cable is no fault, unless it is the only kind there is."""
    ports = [port for port in case.snapshot.network.ports if port.kind == "InfiniBand"]
    if waiting := [port for port in ports if port.state in ("INIT", "ARMED")]:
        summary = f"the link of {_names(waiting)} is up, but no subnet manager has activated it"
        fix = as_root("Start a subnet manager on the switch, or opensm on one node of the fabric.")
        yield _report(case, "rdma-port-not-active", summary, fix=fix)
    elif ports and not _active_ports(case):
        states = listed(port.physical_state or port.state for port in ports)
        summary = "no InfiniBand port is active, so traffic between nodes goes over TCP"
        fix = as_root("Check the cables and the switch's ports.")
        yield _report(case, "rdma-port-not-active", summary, f"The state of {_names(ports)} is {states}.", fix=fix)


def port_slower_than_others(case: Case) -> Iterator[Finding]:
    ports = [port for port in _chosen_ports(case) if port.kind == "InfiniBand" and port.rate_gbps]
    fastest = max((port.rate_gbps or 0 for port in ports), default=0)
    slow = [port for port in ports if port.rate_gbps != fastest]
    if slow:
        rates = listed(f"{port.rate_gbps:g}" for port in slow)
        yield _report(
            case,
            "rdma-port-slow",
            f"{_names(slow)} runs at {rates} Gb/s, and other InfiniBand ports at {fastest:g} Gb/s",
            fix="Unless it is meant for storage, reseat or replace its cable. Else leave it out of NCCL_IB_HCA.",
        )


def verbs_out_of_reach(case: Case) -> Iterator[Finding]:
    ports, nodes = _active_ports(case), case.snapshot.network.verbs_nodes
    if not ports or any(node.accessible for node in nodes):
        return
    if nodes:
        why, fix = "may not be opened by this user", as_root("Install rdma-core, whose udev rules open them to all.")
    elif case.host.container:
        why, fix = "are missing", Fix("Start the container with `--device /dev/infiniband`.")
    else:
        why, fix = "are missing", as_root("Load their module:", "sudo modprobe ib_uverbs")
    summary = f"the devices /dev/infiniband/uverbs* {why}, so traffic between nodes goes over TCP"
    yield _report(case, "rdma-device-unusable", summary, f"Active: {_names(ports)}.", fix=fix)


def rdma_turned_off(case: Case) -> Iterator[Finding]:
    ports = _active_ports(case)
    culprits = {
        "NCCL_IB_DISABLE": case.variables.get("NCCL_IB_DISABLE", "0").strip() not in ("", "0"),
        "NCCL_NET": case.variables.get("NCCL_NET", "").lower() == "socket",
        "NCCL_IB_HCA": not _chosen_ports(case),
    }
    for name in (name for name, applies in culprits.items() if applies and ports):
        summary = f"{setting(case, name)} leaves no {ports[0].kind} port, so traffic between nodes goes over TCP"
        fix = change_variables(case, {name: None}, "Unless it works around a fault, unset it.")
        yield _report(case, "rdma-turned-off", summary, f"Active: {_names(ports)}.", fix=fix)


def _chosen_ports(case: Case) -> list[RdmaPort]:
    """NCCL_IB_HCA lists prefixes, each with an optional port; a leading ^ excludes them, and = asks for whole names."""
    value = case.variables.get("NCCL_IB_HCA", "")
    names = value.removeprefix("^")
    entries = re.findall(r"([^,:]+)(?::([0-9]*))?[^,]*", names.removeprefix("="))

    def is_listed(port: RdmaPort) -> bool:
        return any(
            (port.device == name if names.startswith("=") else port.device.startswith(name))
            and number in ("", str(port.port))
            for name, number in entries
        )

    return [port for port in _active_ports(case) if not entries or is_listed(port) != value.startswith("^")]


CHECKS: Checks = {"collectives": (port_not_active, verbs_out_of_reach, rdma_turned_off, port_slower_than_others)}
