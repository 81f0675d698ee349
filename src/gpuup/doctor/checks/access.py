"""Device nodes that are closed to the user, and jobs and virtual machines without a GPU."""

import shlex
from collections.abc import Iterator, Sequence

from gpuup.catalog.finding import Finding
from gpuup.catalog.vendors import vendor_record
from gpuup.doctor.case import Case, Checks, Fix, finding
from gpuup.doctor.fixes import as_root
from gpuup.support.text import listed
from gpuup.survey.machine.facts import DeviceNode

_GROUP_MAY_USE = 0o060
_UNMAPPED_GROUP = 65534


def barred_finding(case: Case, cause: str, nodes: Sequence[DeviceNode], users: str) -> Finding:
    modes = (
        f"{node.path} has mode {node.mode & 0o777:o} and group {node.group or node.group_id}."
        for node in nodes[:3]
        if node.mode is not None
    )
    if case.host.selinux and case.host.container and not groups_to_join(case, nodes):
        cause = "container-selinux"
    return finding(
        cause,
        f"this user may not open {listed(node.path for node in nodes)}, so {users} cannot reach the GPU",
        *modes,
        f"This login's groups: {listed(case.host.groups, 12)}.",
        fix=_access_fix(case, nodes),
    )


def groups_to_join(case: Case, nodes: Sequence[DeviceNode]) -> list[DeviceNode]:
    """Those that the members of their group may use, while this login is not one."""
    return [
        node
        for node in nodes
        if (node.mode is None or node.mode & 0o066 == _GROUP_MAY_USE) and node.group not in (*case.host.groups, "root")
    ]


def _access_fix(case: Case, nodes: Sequence[DeviceNode]) -> Fix:
    host, joinable = case.host, groups_to_join(case, nodes)
    groups = list(dict.fromkeys(node.group or str(node.group_id) for node in joinable))
    if host.container and joinable:
        if host.container == "podman" or any(node.group_id == _UNMAPPED_GROUP for node in joinable):
            return Fix("Start the container with `--group-add keep-groups`, as a user of the host who may use the GPU.")
        options = " ".join(
            dict.fromkeys(f"--group-add {node.group if node.group_id is None else node.group_id}" for node in joinable)
        )
        return Fix(f"Start the container with `{options}`: the host's number counts, not the group's name.")
    if host.container and host.selinux:
        return Fix("SELinux bars it. Start the container with `--security-opt label=disable`.")
    if groups and set(groups) <= set(host.pending_groups):
        text = f"You are in {listed(groups)}, but this login began before that. Log out and in again, or for one shell:"
        return Fix(text, (shlex.join(("newgrp", groups[0])),))
    if groups:
        command = f'sudo usermod -aG {shlex.quote(",".join(groups))} "$USER"'
        return as_root(f"Join {listed(groups)}, then log out and in again.", command)
    if "SLURM_JOB_ID" in case.variables:
        return Fix("The job's cgroup bars GPUs that it did not ask for. Ask for one: `srun --gpus=1`.")
    return as_root("No group gives access. This prints the udev rule and the groups that do:", "gpuup host")


def job_without_gpu(case: Case) -> Iterator[Finding]:
    gpus = [gpu for vendor in case.vendors for gpu in case.gpus(vendor)]
    is_withheld = all(
        gpu.runtime_index is None and gpu.driver in vendor_record(gpu.vendor).kernel_drivers for gpu in gpus
    )
    was_granted = any(name.startswith(("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS")) for name in case.variables)
    if gpus and is_withheld and "SLURM_JOB_ID" in case.variables and not was_granted:
        summary = "this job was given none of the node's GPUs"
        yield finding("no-gpu", summary, fix="Ask for one: `srun --gpus=1`, or `#SBATCH --gpus=1`.")


def wsl_without_gpu(case: Case) -> Iterator[Finding]:
    if case.host.wsl and (case.lacks_node("/dev/dxg") or not case.snapshot.gpus):
        passing = " Start the container with `--gpus all`, or `--device /dev/dxg`." if case.host.container else ""
        yield finding(
            "wsl-gpu-not-exposed",
            "WSL offers no GPU for compute",
            "/dev/dxg is missing." if case.lacks_node("/dev/dxg") else "/dev/dxg is there, but no vendor's library is.",
            fix=f"On Windows, install the GPU's current driver, then run `wsl --update` and `wsl --shutdown`.{passing}",
            severity="warning"
            if case.snapshot.gpus or any(stack.library("libamdhip64") for stack in case.stacks)
            else "note",
        )


CHECKS: Checks = {"access": (job_without_gpu, wsl_without_gpu)}
