"""NVIDIA's driver: a branch and a module flavour that drive all of the machine's cards."""

import re
from collections.abc import Sequence

from msgspec import structs

from gpuup.catalog.drivers import branch_of, cuda_of_driver, cuda_releases
from gpuup.catalog.systems import DriverOffer
from gpuup.catalog.targets import target_info, toolkit_serves
from gpuup.host.containers import plan_container_toolkit
from gpuup.host.draft import Draft
from gpuup.host.kernel import await_reboot, prepare_module_build, unblock, warn_of_secure_boot
from gpuup.host.offers import take_offer
from gpuup.host.steps import PutFile, RootCommand
from gpuup.support.text import version_numbers
from gpuup.survey.machine.facts import Gpu, NvidiaDriver

_MODULE_PACKAGE = re.compile(r"nvidia-driver-\d+.*|(kmod-|linux-modules-)?nvidia.*-(open|dkms)(-.*)?")


def plan_driver(draft: Draft, gpus: Sequence[Gpu]) -> None:
    if draft.host.wsl:
        draft.say("note", "Under WSL2 the driver is Windows's. Update it there, and install no Linux driver.")
    elif draft.host.jetson or any(gpu.integrated and gpu.target != "sm_121" for gpu in gpus):
        draft.say("note", "A Jetson's driver is part of JetPack, and is updated with it.")
    else:
        _plan_module(draft, gpus)


def plan_software(draft: Draft, gpus: Sequence[Gpu]) -> None:
    if gpus and not draft.host.container:
        plan_container_toolkit(draft)
    elif draft.order.containers:
        draft.say(
            "note", "Only a host with NVIDIA's GPUs needs a container toolkit, so --containers adds nothing here."
        )


def _plan_module(draft: Draft, gpus: Sequence[Gpu]) -> None:
    driver = draft.snapshot.nvidia_driver
    working = [gpu for gpu in gpus if gpu.runtime_index is not None or gpu.partition_mode]
    for gpu in gpus:
        if gpu.driver == "vfio-pci":
            draft.say("warning", f"The {gpu.name} is set aside for virtual machines (vfio-pci), and is left so.")
    gpus = [gpu for gpu in gpus if gpu.driver != "vfio-pci"]
    if not gpus:
        return
    if driver and driver.loaded and driver.library_version:
        text = f"The running driver is {driver.version} and its libraries are {driver.library_version}: it was updated."
        draft.say("note", text)
        draft.needs("reboot")
    elif driver and working:
        _keep(draft, gpus, driver)
    elif draft.changes_kernel:
        draft.later.append("install NVIDIA's driver for the new kernel")
    elif driver and _drives(gpus, branch_of(driver.version), driver.module or _installed_module(draft)):
        _repair(draft, gpus, driver)
    else:
        _install(draft, gpus, driver)
    if draft.facts.has_nvswitch and not any("fabric" in name for name in draft.facts.packages):
        text = "This machine has NVSwitches: CUDA starts only once Fabric Manager, of the driver's very version, runs."
        draft.say("warning", text)


def _drives(gpus: Sequence[Gpu], branch: int, module: str | None) -> bool:
    infos = [target_info(gpu.target or "") for gpu in gpus]
    return all(
        not info.driver_needed(branch) and (module is None or not info.modules or module in info.modules)
        for info in infos
    )


def _installed_module(draft: Draft) -> str | None:
    names = [name for name in draft.facts.packages if _MODULE_PACKAGE.fullmatch(name)]
    return "open" if any("open" in name.split("-") for name in names) else "proprietary" if names else None


def _best_offer(draft: Draft, gpus: Sequence[Gpu]) -> DriverOffer | None:
    offers = draft.system.nvidia if draft.system else ()
    return next((offer for offer in offers if _drives(gpus, int(offer.version), offer.module)), None)


def _requirement(gpus: Sequence[Gpu]) -> str:
    sentences = []
    for gpu in {gpu.name: gpu for gpu in gpus}.values():
        info = target_info(gpu.target or "")
        branch = f"{info.last_driver} or older" if info.last_driver else f"{info.first_driver} or newer"
        module = f", with the {info.modules[0]} kernel module" if len(info.modules) == 1 else ""
        known = info.first_driver or info.last_driver
        sentences.append(f"The {gpu.name} needs {f'driver {branch}' if known else 'a current driver'}{module}.")
    return " ".join(sentences)


def _install(draft: Draft, gpus: Sequence[Gpu], unfit: NvidiaDriver | None) -> None:
    offer = _best_offer(draft, gpus)
    reason = _requirement(gpus) + (f" The installed driver, {unfit.version}, drives no GPU here." if unfit else "")
    if offer is None:
        draft.say("error", f"{reason} gpuup knows of no such package for this system: see NVIDIA's installation guide.")
    elif offer.aur:
        draft.say("error", f"{reason} Arch has it only in the AUR: build {offer.packages[0]} from there, and reboot.")
    elif _add_offer(draft, offer, reason, replaces=unfit is not None):
        draft.needs("reboot")
    else:
        await_reboot(draft, "NVIDIA's driver")


def _add_offer(draft: Draft, offer: DriverOffer, reason: str, *, replaces: bool) -> bool:
    if not replaces and all(map(draft.has, offer.packages)):
        return False
    if offer.prebuilt and (draft.facts.kernel_flavour or not draft.facts.packages):
        offer = structs.replace(offer, packages=(offer.prebuilt, *offer.packages))
        reason += " Its modules come signed, so Secure Boot accepts them."
    else:
        prepare_module_build(draft, "NVIDIA's driver")
    which = "NVIDIA's newest driver" if offer.follows_newest else f"NVIDIA's driver {offer.version}"
    take_offer(draft, f"Install {which}, with the {offer.module} module", reason, offer, replaces=replaces)
    if offer.built_by == "akmods":
        reason = "Otherwise it is built in the background, and an early reboot finds none."
        draft.steps.append(RootCommand(title="Build the kernel module", reason=reason, command=("akmods", "--force")))
    return True


def _keep(draft: Draft, gpus: Sequence[Gpu], driver: NvidiaDriver) -> None:
    """A working driver stays. Where another would do more, the commands are only shown."""
    if driver.problem:
        draft.say(
            "error", f"The driver is loaded, but its management library fails: {driver.problem}.", draft.gpuup("doctor")
        )
    offer = _best_offer(draft, gpus)
    idle = [gpu for gpu in gpus if gpu.runtime_index is None and not gpu.partition_mode]
    if idle or not _drives(gpus, branch_of(driver.version), driver.module):
        text = f"Driver {driver.version} does not drive every GPU here. {_requirement(gpus)}"
    elif _cuda_major(driver.version) < _usable_cuda_major(gpus):
        text = f"Driver {driver.version} works, with builds up to CUDA {_cuda_major(driver.version)}."
        offer = offer if offer and _cuda_major(offer.version) > _cuda_major(driver.version) else None
    else:
        return
    other = Draft(draft.snapshot, draft.facts, draft.order, draft.system)
    if offer is None:
        text += " gpuup knows of no package for this system that does more: see NVIDIA's installation guide."
    elif offer.aur:
        text += f" To move on, build {offer.packages[0]} from the AUR, and reboot."
    else:
        _add_offer(other, offer, "", replaces=True)
        text += " gpuup never replaces a working driver. To move on yourself, run this and reboot:"
    draft.say("warning" if idle else "note", text, *(line for step in other.steps for line in step.by_hand(draft.sudo)))
    for advice in other.advice:  # Secure Boot
        draft.say("note", advice.text, *advice.commands)


def _usable_cuda_major(gpus: Sequence[Gpu]) -> int:
    """Of the newest CUDA that serves one of the cards. 0 if none is known to."""
    releases = (
        row.cuda for row in cuda_releases() for gpu in gpus if gpu.target and toolkit_serves(row.cuda, gpu.target)
    )
    return max((version_numbers(cuda)[0] for cuda in releases), default=0)


def _cuda_major(driver: str) -> int:
    return next(iter(version_numbers(cuda_of_driver(driver) or "")), 0)


def _repair(draft: Draft, gpus: Sequence[Gpu], driver: NvidiaDriver) -> None:
    """A fitting driver is installed, and is not running."""
    explained = unblock(draft, "nvidia")
    # Some packages bar it on the kernel's command line, which shows only after a reboot.
    may_be_barred = "nouveau" in draft.host.blacklisted_modules or draft.facts.changed_since_boot
    if any(gpu.driver == "nouveau" for gpu in gpus) and not may_be_barred:
        draft.steps.append(
            PutFile(
                title="Keep nouveau from loading",
                reason="It takes the card before NVIDIA's driver can.",
                path="/etc/modprobe.d/gpuup-disable-nouveau.conf",
                lines=("blacklist nouveau", "options nouveau modeset=0"),
                then=draft.rebuild_initramfs,
            )
        )
        draft.needs("reboot")
    running = version_numbers((draft.host.kernel or "").replace("-", "."))
    awaits_kernel = any(version_numbers(kernel.replace("-", ".")) > running for kernel in draft.facts.kernels)
    is_unbuilt = draft.facts.modules is not None and "nvidia" not in draft.facts.modules
    if draft.system and is_unbuilt and not (awaits_kernel and draft.facts.changed_since_boot):
        _build_module(draft, driver)
    elif not explained and not draft.due:
        if not _prebuilt_package(draft):
            warn_of_secure_boot(draft, "NVIDIA's driver")
        await_reboot(draft, "NVIDIA's driver")


def _prebuilt_package(draft: Draft) -> str | None:
    """Ubuntu's signed modules, up to the kernel's name."""
    found = (re.match(r"linux-modules-nvidia-\d+(-server)?(-open)?", name) for name in draft.facts.packages)
    return max((match[0] for match in found if match), default=None)


def _build_module(draft: Draft, driver: NvidiaDriver) -> None:
    reason = f"Driver {driver.version} has no module for the running kernel."
    if prebuilt := _prebuilt_package(draft):
        draft.install("Install the kernel module", reason, [f"{prebuilt}-{{kernel}}"])
    else:
        prepare_module_build(draft, "NVIDIA's driver")
        uses_akmods = any(name.startswith("akmod-nvidia") for name in draft.facts.packages)
        command = ("akmods", "--force") if uses_akmods else ("dkms", "autoinstall")
        draft.steps.append(RootCommand(title="Build the kernel module", reason=reason, command=command))
    draft.needs("reboot")
