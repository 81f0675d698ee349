"""Intel's driver: i915 or xe from a kernel that is new enough, and above it Level Zero and OpenCL."""

from collections.abc import Sequence

from gpuup.catalog.targets import target_info
from gpuup.catalog.vendors import vendor_record
from gpuup.host.draft import Draft
from gpuup.host.kernel import install_newer_kernel
from gpuup.host.offers import prepare_offer, take_offer
from gpuup.host.steps import RootCommand
from gpuup.support.text import version_numbers
from gpuup.survey.machine.facts import Gpu

_REASON = "PyTorch reaches the GPU through Level Zero, and OpenVINO through OpenCL. No wheel holds them."
_RUNTIME_PACKAGE = "libze-intel-gpu1"
# PyTorch's XPU builds began in 2024. Data Center Max has a long-term branch of the runtime, which lags behind.
_OLDEST_RUNTIME, _OLDEST_LONG_TERM_RUNTIME = "24", "23"


def plan_driver(draft: Draft, gpus: Sequence[Gpu]) -> None:
    if draft.host.wsl:
        draft.say("error", "gpuup does not find Intel's GPUs under WSL2.")
        return
    for gpu in gpus:
        if gpu.driver is None:
            _plan_kernel(draft, gpu)
        elif gpu.driver not in vendor_record(gpu.vendor).kernel_drivers:
            draft.say("error", f"{gpu.driver} holds the {gpu.name}. Change that in /etc/modprobe.d.")


def plan_software(draft: Draft, gpus: Sequence[Gpu]) -> None:
    if not gpus:
        return
    offer = draft.system.runtimes.get("intel") if draft.system else None
    oldest = (offer.version if offer else "") or _OLDEST_RUNTIME
    if any(gpu.target == "pvc" for gpu in gpus):
        offer, oldest = None, _OLDEST_LONG_TERM_RUNTIME
    installed = draft.facts.packages.get(_RUNTIME_PACKAGE)
    is_outdated = installed is not None and version_numbers(installed) < version_numbers(oldest)
    title = "Install Intel's compute runtime"
    if offer is None:
        if is_outdated or not draft.has(_RUNTIME_PACKAGE):
            state = f"Intel's compute runtime {installed} is too old" if installed else "Intel's runtime is missing"
            text = f"{state}, and gpuup knows no packages of it for this GPU on this system."
            draft.say("warning", f"{text} Follow dgpu-docs.intel.com. {_REASON}")
    elif not offer.command and is_outdated:
        prepare_offer(draft, offer)
        draft.install(title, _REASON, offer.packages, upgrades=True)
    elif not offer.command:
        take_offer(draft, title, _REASON, offer)
    elif is_outdated or not all(map(draft.has, offer.packages)):
        if offer.command[-1].removeprefix("ppa:") not in draft.facts.sources:
            draft.install("Install the tool for adding a repository", "It fetches the archive's key.", offer.first)
            reason = "The release's own packages are too old for current GPUs and frameworks."
            draft.steps.append(RootCommand(title="Add Intel's graphics archive", reason=reason, command=offer.command))
        draft.install(title, _REASON, offer.packages, upgrades=is_outdated)


def _plan_kernel(draft: Draft, gpu: Gpu) -> None:
    """Add what a GPU without a driver needs."""
    system, running, needed = draft.system, draft.kernel, target_info(gpu.target or "").first_kernel
    if needed is None:
        draft.say("error", f"gpuup knows no distribution's kernel that drives the {gpu.name}. See dgpu-docs.intel.com.")
    elif running and version_numbers(running) < version_numbers(needed):
        reason = f"The {gpu.name} needs the driver of Linux {needed}, and this system has {running}."
        newer = system.newer_kernel if system else None
        if any(version_numbers(kernel) >= version_numbers(needed) for kernel in draft.facts.kernels):
            draft.say("note", f"{reason} A new enough kernel is installed, and has yet to be booted.")
        elif newer is None or version_numbers(newer.version) < version_numbers(needed):
            draft.say("error", f"{reason} gpuup knows of no such kernel for this release: upgrade the distribution.")
            return
        elif not draft.changes_kernel:
            install_newer_kernel(draft, newer, reason)
        draft.changes_kernel = True
        draft.needs("reboot")
    elif draft.snapshot.origin == "described":
        draft.say("note", "The kernel's own driver serves this GPU, and needs no set-up.")
    else:
        text = f"Neither xe nor i915 took the {gpu.name} at boot. Look for a blacklist entry or missing firmware:"
        draft.say("error", text, "sudo dmesg | grep -E 'i915|xe '")
