"""amdgpu, its compute part KFD, their device nodes, and what HIP answered."""

import shlex
from collections.abc import Iterator

from msgspec.structs import replace

from gpuup.catalog.finding import Finding
from gpuup.catalog.targets import target_info
from gpuup.catalog.vendors import vendor_record
from gpuup.doctor.case import Case, Checks, Fix, finding, named, titles
from gpuup.doctor.checks.access import barred_finding, groups_to_join
from gpuup.doctor.checks.collectives import joins_gpus
from gpuup.doctor.checks.driver import HOST_PLAN, distinct_models, is_confined, module_not_loaded, none_usable
from gpuup.doctor.fixes import as_root, change_variables, replan
from gpuup.support.text import listed, version_numbers
from gpuup.survey.machine.facts import Gpu

_FIRST_HIP_TO_FIND_DXG = (7, 13)


def amdgpu_not_loaded(case: Case) -> Iterator[Finding]:
    if case.snapshot.amd_driver is None:
        yield from module_not_loaded(case, "amd", was_installed=True)


def amdgpu_without_modesetting(case: Case) -> Iterator[Finding]:
    options = [option for option in case.host.kernel_options if option in vendor_record("amd").barring_options]
    if options and none_usable(case, "amd"):
        yield finding(
            "amdgpu-nomodeset",
            f"the kernel was started with {options[0]}, which keeps amdgpu off every GPU",
            fix=as_root(
                f"Take {options[0]} out of GRUB_CMDLINE_LINUX in /etc/default/grub, update GRUB and reboot.",
                reboot=True,
            ),
        )


def amd_gpu_refused(case: Case) -> Iterator[Finding]:
    """amdgpu is loaded, but its compute side, KFD, did not take the GPU."""
    if case.snapshot.amd_driver is None or case.host.wsl:
        return
    gpus = case.gpus("amd")
    is_alone = all(gpu.kfd_node is None and gpu.runtime_index is None for gpu in gpus if not gpu.integrated)
    for gpu in distinct_models(gpus):
        if gpu.kfd_node is not None or gpu.runtime_index is not None or gpu.driver not in (None, "amdgpu"):
            continue
        if is_confined(case) and not is_alone:
            continue
        if gpu.integrated and len(gpus) > 1:
            continue
        yield replace(_why_refused(case, gpu), severity="error" if is_alone else "warning")


def _why_refused(case: Case, gpu: Gpu) -> Finding:
    info = target_info(gpu.target) if gpu.target else None
    kernel, driver = case.host.kernel, case.snapshot.amd_driver
    in_tree = driver is not None and driver.version is None
    if info and kernel and in_tree and version_numbers(kernel) < version_numbers(info.first_kernel or ""):
        return finding(
            "kernel-too-old-for-gpu",
            f"Linux {kernel} is too old for the {named(gpu)}, which needs {info.first_kernel}",
            fix=as_root("Install a newer kernel or AMD's own driver. This prints the steps:", HOST_PLAN, reboot=True),
        )
    if info and info.needs_pcie_atomics and gpu.driver == "amdgpu":
        return finding(
            "pcie-atomics",
            f"amdgpu drives the {named(gpu)} but not for compute: its slot most likely lacks PCIe atomics",
            "`sudo dmesg | grep atomics` confirms it by showing: PCI rejects atomics.",
            fix=as_root("Move the card to a PCIe 3.0 slot that is wired to the CPU, without a riser.", reboot=True),
        )
    return finding(
        "driver-did-not-take-gpu",
        f"amdgpu is loaded but does not offer the {named(gpu)} for compute",
        fix=as_root("The kernel's log has the reason:", "sudo dmesg | gpuup explain"),
    )


def amd_nodes_missing(case: Case) -> Iterator[Finding]:
    gpus = case.gpus("amd")
    if not gpus or case.host.wsl or case.snapshot.amd_driver is None:
        return
    renders = [gpu.render_node for gpu in gpus if gpu.render_node]
    missing = ["/dev/kfd"] if case.lacks_node("/dev/kfd") else []
    missing += renders if all(map(case.lacks_node, renders)) else []
    if missing and case.host.container:
        extra = " --group-add keep-groups" if case.host.container == "podman" else " --group-add video"
        yield finding(
            "container-missing-devices",
            f"this container was started without {listed(missing)}",
            fix=f"Start it again with `--device /dev/kfd --device /dev/dri{extra}`.",
        )
    elif missing and any(gpu.kfd_node is not None for gpu in gpus):
        yield finding(
            "container-missing-devices",
            f"amdgpu runs, but {listed(missing)} cannot be seen from here",
            fix=as_root("In a sandbox, bind /dev/kfd and /dev/dri into it. Otherwise:", "sudo udevadm trigger"),
        )


def amd_nodes_barred(case: Case) -> Iterator[Finding]:
    gpus = case.gpus("amd")
    if not gpus or case.host.wsl:
        return
    wanted = [gpu for gpu in gpus if not gpu.integrated] or gpus
    renders = [node for gpu in wanted if gpu.render_node and (node := case.node(gpu.render_node))]
    kfd = case.node("/dev/kfd")
    barred = [kfd] if kfd and not kfd.accessible else []
    barred += renders if not any(node.accessible for node in renders) else []
    if barred:
        cause = "container-gpu-group" if case.host.container and groups_to_join(case, barred) else "kfd-permission"
        yield barred_finding(case, cause, barred, titles(case.stacks_for("amd")))


def wsl_hsa_runtime(case: Case) -> Iterator[Finding]:
    for stack in case.stacks_for("amd"):
        library = stack.library("libhsa-runtime64")
        if not case.host.wsl or library is None or (stack.hip and stack.hip.devices):
            continue
        version = version_numbers(stack.runtime or "")
        if "/torch/lib/" in library.path and version < (7, 2):
            yield finding(
                "wsl-bundled-hsa-runtime",
                f"{stack.title} brings an HSA runtime that looks for /dev/kfd, which WSL does not have",
                fix=Fix(
                    "Move it aside, so that the WSL build in /opt/rocm/lib is loaded:",
                    (shlex.join(("mv", library.path, f"{library.path}.bundled")),),
                ),
                stacks=[stack],
            )
        elif version < _FIRST_HIP_TO_FIND_DXG and case.variables.get("HSA_ENABLE_DXG_DETECTION") != "1":
            yield finding(
                "wsl-gpu-not-exposed",
                f"the ROCm of {stack.title} does not look for WSL's GPU unless it is told to",
                fix=change_variables(case, {"HSA_ENABLE_DXG_DETECTION": "1"}, "Install AMD's librocdxg, and set:"),
                stacks=[stack],
            )


def hip_does_not_start(case: Case) -> Iterator[Finding]:
    for stack in case.stacks_in_use("amd"):
        answer = stack.hip
        # A runtime that a bare process cannot load may still load after the framework's own preloads.
        if answer and answer.library and not answer.devices:
            said = answer.failure or f"hipGetDeviceCount gave {answer.status_name or answer.status}"
            yield finding(
                "runtime-does-not-start",
                f"the HIP runtime of {stack.title} finds no GPU: {said}",
                f"The runtime is {answer.library}.",
                answer.output,
                fix=replan(case, [stack.framework], "This ROCm may not know the GPU. Install a build that does:"),
                stacks=[stack],
            )


def iommu_translates(case: Case) -> Iterator[Finding]:
    options = case.host.kernel_options
    is_on = any(option in ("amd_iommu=on", "intel_iommu=on") for option in options)
    if is_on and "iommu=pt" not in options and "amd" in case.vendors and joins_gpus(case):
        yield finding(
            "iommu-blocks-peer-access",
            "the IOMMU is on without iommu=pt, and RCCL can hang then",
            fix=as_root(
                "Add iommu=pt to GRUB_CMDLINE_LINUX in /etc/default/grub, update GRUB and reboot.", reboot=True
            ),
            severity="warning",
        )


CHECKS: Checks = {
    "driver": (amdgpu_without_modesetting, amdgpu_not_loaded, amd_gpu_refused),
    "access": (amd_nodes_missing, amd_nodes_barred, wsl_hsa_runtime),
    "runtime": (hip_does_not_start,),
    "collectives": (iommu_translates,),
}
