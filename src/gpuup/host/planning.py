"""Works out the least that a machine needs. A pure function of its snapshot and facts, so it also says what is left."""

from collections.abc import Sequence
from typing import Protocol

from gpuup.catalog.vendors import ByVendor, cautions_for
from gpuup.host import amd, intel, nvidia
from gpuup.host.access import plan_access
from gpuup.host.distribution import find_system
from gpuup.host.draft import Draft
from gpuup.host.facts import HostFacts
from gpuup.host.plan import HostOrder, HostPlan
from gpuup.survey.machine.facts import Gpu
from gpuup.survey.snapshot import Snapshot


class _VendorPart(Protocol):
    def plan_driver(self, draft: Draft, gpus: Sequence[Gpu]) -> None:
        """Add what the kernel needs to drive these GPUs, of which there is at least one."""

    def plan_software(self, draft: Draft, gpus: Sequence[Gpu]) -> None:
        """Add the system's packages above the driver, and refuse the vendor's options if `gpus` is empty."""


_VENDORS = ByVendor[_VendorPart]({"amd": amd, "nvidia": nvidia, "intel": intel})


def plan_host(snapshot: Snapshot, facts: HostFacts, order: HostOrder) -> HostPlan:
    host = snapshot.host
    system, is_exact = (None, False) if facts.immutable else find_system(host)
    draft = Draft(snapshot, facts, order, system)
    gpus = [gpu for gpu in snapshot.gpus if not gpu.integrated] or list(snapshot.gpus)
    if not gpus:
        _explain_absence(draft)
    vendors = dict.fromkeys((*_VENDORS, *(gpu.vendor for gpu in gpus)))
    parts = [(_VENDORS[vendor], [gpu for gpu in gpus if gpu.vendor == vendor]) for vendor in vendors]
    for part, own in parts:
        if own and host.container and not host.wsl:
            is_idle = any(gpu.runtime_index is None for gpu in own) and snapshot.origin != "described"
            text = "This is a container, and the driver is its host's: run `gpuup host` there."
            draft.say("error" if is_idle else "note", text)
        elif own:
            part.plan_driver(draft, own)
    plan_access(draft, gpus)
    for part, own in parts:
        part.plan_software(draft, own)
    for caution in cautions_for(gpu.vendor for gpu in gpus):
        draft.say("note", caution)
    name = host.distribution_name or host.distribution or "an unknown distribution"
    if system and not is_exact and draft.steps:
        draft.say("warning", f"gpuup does not know {name}, and plans as for {system.name}.")
    return HostPlan(
        system=name + (" in WSL2" if host.wsl else ""),
        manager=draft.manager,
        gpus=tuple(dict.fromkeys(f"{gpu.name} ({gpu.target or 'target unknown'})" for gpu in gpus)),
        steps=tuple(draft.steps),
        advice=tuple(draft.advice),
        due=draft.due,
        later=tuple(draft.later),
        evidence="community report" if system and system.family in ("fedora", "arch") else "from vendor documentation",
        as_root=host.is_root,
        blocked=draft.is_blocked,
    )


def _explain_absence(draft: Draft) -> None:
    if draft.host.wsl:
        text = "Windows shows this WSL2 no GPU. Update the GPU's Windows driver, then run `wsl --update`."
        draft.say("error", text)
    elif draft.snapshot.unserved_gpus:
        draft.say("note", f"{draft.snapshot.unserved_gpus[0]} is not served, and CPU builds need no set-up.")
    else:
        text = "No GPU was found. To plan for one that is yet to come, or is elsewhere:"
        draft.say("note", text, ("gpuup", "host", "--for-gpu", "RTX 3090"))
