"""AMD's kernel driver: the kernel's own where that is new enough, else a newer kernel, else DKMS."""

import re
from collections.abc import Sequence

from gpuup.catalog.systems import rocm_packages
from gpuup.catalog.targets import target_info
from gpuup.host.draft import Draft
from gpuup.host.kernel import await_reboot, install_newer_kernel, prepare_module_build, unblock
from gpuup.host.offers import take_offer
from gpuup.host.repositories import add_repository
from gpuup.host.rocm import plan_rocm, suggest_rocm
from gpuup.support.errors import InputError
from gpuup.support.text import version_numbers
from gpuup.survey.machine.facts import Gpu

DKMS_PACKAGE = "amdgpu-dkms"


def plan_driver(draft: Draft, gpus: Sequence[Gpu]) -> None:
    if draft.host.wsl:
        _plan_wsl(draft)
        return
    idle = [gpu for gpu in gpus if gpu.kfd_node is None and gpu.runtime_index is None]
    newest = max(gpus, key=lambda gpu: version_numbers(_first_kernel(gpu)))
    has_dkms = DKMS_PACKAGE in draft.facts.packages or bool(
        draft.snapshot.amd_driver and draft.snapshot.amd_driver.version
    )
    if draft.order.dkms and not has_dkms:
        _install_dkms(draft, gpus, "You asked for it.")
    elif not has_dkms and _kernel_is_too_old(draft, newest, is_idle=bool(idle)):
        _update_driver(draft, gpus, newest, works=not idle)
    elif not has_dkms:
        _advise_newer_kernel(draft, gpus)
    if idle:
        _plan_idle_gpus(draft, idle)


def plan_software(draft: Draft, gpus: Sequence[Gpu]) -> None:
    if draft.order.dkms and not gpus:
        raise InputError(
            "--dkms is for AMD's GPUs, and none was found", hint="Leave it out, or add --for-gpu 'RX 6800'."
        )
    if draft.order.rocm is not None:
        plan_rocm(draft, gpus or [gpu for gpu in draft.snapshot.gpus if gpu.vendor == "amd"], draft.order.rocm)
        return
    suggest_rocm(draft, gpus)
    # Without a list of the installed packages, a full system is assumed.
    if gpus and draft.facts.packages:
        needed = rocm_packages()[-1].prerequisites.get(draft.manager or "", ())
        draft.install("Install the libraries that ROCm's wheels use", "Importing torch can fail without them.", needed)


def _plan_wsl(draft: Draft) -> None:
    draft.say("note", "Under WSL2 the driver is Windows's: it needs Windows 11 and a current Adrenalin release.")
    if draft.manager == "apt":
        add_repository(draft, "rocdxg")
    else:
        draft.say("error", "AMD packages its bridge to Windows, ROCDXG, only for Ubuntu. Use an Ubuntu 24.04 in WSL2.")


def _first_kernel(gpu: Gpu) -> str:
    return target_info(gpu.target or "").first_kernel or ""


def _kernel_is_too_old(draft: Draft, gpu: Gpu, *, is_idle: bool) -> bool:
    needed = version_numbers(_first_kernel(gpu))
    if draft.system and draft.system.family == "rhel":
        # Its drivers are backported, so only a failure tells. Without a real machine, AMD's advice stands.
        is_recent = needed > (5, 14) and not gpu.integrated
        return is_idle and is_recent and (gpu.driver is None or draft.snapshot.origin == "described")
    running = version_numbers(_as_mainline(draft, draft.kernel))
    return bool(running) and running < needed


def _as_mainline(draft: Draft, kernel: str) -> str:
    """Return the mainline release whose amdgpu fixes this kernel has, since distributions backport them."""
    backports = draft.system.backports if draft.system else ()
    numbers = tuple(map(int, re.findall(r"\d+", kernel)))
    alike = (each.like for each in backports if kernel.endswith(each.flavour) and numbers >= each.since)
    return max((kernel, *alike), key=version_numbers)


def _advise_newer_kernel(draft: Draft, gpus: Sequence[Gpu]) -> None:
    """Warn where the kernel drives a GPU, but AMD supports only a later one for it."""
    if (system := draft.system) is None or system.newer_kernel is None:
        return
    for gpu in gpus:
        wanted = system.supported_kernels.get(gpu.target or "", "")
        if () < version_numbers(draft.kernel) < version_numbers(wanted):
            text = f"AMD supports the {gpu.name} only from Linux {wanted} on. If it misbehaves, install a newer kernel:"
            draft.say("warning", text, (*draft.sudo, "apt-get", "install", *system.newer_kernel.packages))


def _update_driver(draft: Draft, gpus: Sequence[Gpu], gpu: Gpu, *, works: bool) -> None:
    needed, system = _first_kernel(gpu), draft.system
    reason = f"The {gpu.name} needs the driver of Linux {needed}, and this system has {draft.kernel or 'an older one'}."
    newer = system.newer_kernel if system else None
    is_instinct = target_info(gpu.target or "").family.startswith("CDNA")
    if any(_reaches(_as_mainline(draft, kernel), needed) for kernel in draft.facts.kernels):
        draft.say("note", f"{reason} A new enough kernel is installed, and has yet to be booted.")
    elif _has_dkms_packages(draft, gpus) and (
        is_instinct or not newer or newer.caution or not _reaches(newer.version, needed)
    ):
        _install_dkms(draft, gpus, reason)
        return
    elif newer and draft.manager and _reaches(newer.version, needed):
        install_newer_kernel(draft, newer, reason)
    else:
        text = f"{reason} gpuup knows of no such kernel for this release: upgrade the distribution."
        draft.say("warning" if works else "error", text)
        return
    draft.changes_kernel = True
    draft.needs("reboot")


def _reaches(version: str, needed: str) -> bool:
    return version_numbers(version) >= version_numbers(needed)


def _has_dkms_packages(draft: Draft, gpus: Sequence[Gpu]) -> bool:
    """AMD supports its APUs only with the kernel's own driver."""
    system = draft.system
    is_packaged = bool(system and system.suite and system.has_amdgpu_dkms) and draft.host.architecture == "x86_64"
    return is_packaged and not all(gpu.integrated and gpu.target != "gfx942" for gpu in gpus)


def _install_dkms(draft: Draft, gpus: Sequence[Gpu], reason: str) -> None:
    if not _has_dkms_packages(draft, gpus):
        draft.say("error", "AMD has no DKMS driver for this GPU on this distribution. Leave --dkms out.")
        return
    assert draft.system is not None
    prepare_module_build(draft, "AMD's driver")
    add_repository(draft, "amdgpu")
    if draft.system.family == "ubuntu" and _lacks_module(draft):
        draft.install(
            "Install the kernel's graphics modules", "AMD's driver builds on them.", draft.system.amdgpu_module
        )
    draft.install("Install AMD's driver", f"{reason} The kernel's own stays installed.", [DKMS_PACKAGE])
    draft.needs("reboot")


def _lacks_module(draft: Draft) -> bool:
    return draft.facts.modules is not None and "amdgpu" not in draft.facts.modules


def _plan_idle_gpus(draft: Draft, idle: Sequence[Gpu]) -> None:
    """For cards that ROCm cannot see."""
    for gpu in idle:
        if gpu.driver not in (None, "amdgpu"):
            draft.say("error", f"{gpu.driver} holds the {gpu.name}, so amdgpu cannot. Change that in /etc/modprobe.d.")
    unbound = [gpu for gpu in idle if gpu.driver is None]
    if unbound:
        _complete_driver(draft)
    for gpu in idle:
        atomics = "PCIe atomics, which as a rule only a PCIe 3 slot wired to the CPU has"
        if gpu.driver == "amdgpu" and not draft.due:
            cause = f"It needs {atomics}. " if target_info(gpu.target or "").needs_pcie_atomics else ""
            text = f"amdgpu has the {gpu.name}, but its compute part refused it. {cause}The kernel's log says why."
            draft.say("error", text, draft.gpuup("doctor"))
        elif target_info(gpu.target or "").needs_pcie_atomics:
            draft.say("note", f"The {gpu.name} needs {atomics}.")


def _complete_driver(draft: Draft) -> None:
    system, facts = draft.system, draft.facts
    explained = unblock(draft, "amd")
    planned = len(draft.steps)
    if system and _lacks_module(draft) and not draft.changes_kernel:
        draft.install("Install the kernel's graphics modules", "This kernel came without amdgpu.", system.amdgpu_module)
    # Of the distributions, only Debian leaves it out of a fresh installation.
    has_firmware = (
        not (system and system.family == "debian") if facts.has_amd_firmware is None else facts.has_amd_firmware
    )
    if system and system.amd_firmware and not has_firmware and not draft.has(DKMS_PACKAGE):
        take_offer(draft, "Install the GPU's firmware", "amdgpu cannot start a GPU without it.", system.amd_firmware)
    if draft.steps[planned:]:
        draft.needs("reboot")
    if explained or draft.due or draft.is_blocked:
        return
    if draft.snapshot.origin == "described":
        draft.say("note", "The kernel's own amdgpu driver serves this GPU, and needs no set-up.")
    else:
        await_reboot(draft, "amdgpu")
