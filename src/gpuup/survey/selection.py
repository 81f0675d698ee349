"""Which GPUs a program sees under given variables, and which variables make it see given GPUs."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal

from msgspec import Struct, to_builtins
from msgspec.structs import replace

from gpuup.catalog.targets import OVERRIDE_VARIABLE, parse_override, target_info
from gpuup.catalog.terms import Vendor
from gpuup.catalog.vendors import ByVendor, vendor_record, vendors
from gpuup.probes.settings_hook import APPLIED, JOB_VARIABLES, with_stored, without_applied
from gpuup.support.errors import GpuupError, InputError
from gpuup.survey.environment.activation import with_settings
from gpuup.survey.environment.settings import RecordedCard, Settings
from gpuup.survey.machine.facts import DeviceNode, Gpu
from gpuup.survey.snapshot import Snapshot

OnRepeat = Literal["void", "stop", "skip"]


class _Runtime(Struct, frozen=True, kw_only=True):
    """How a vendor's runtime departs from a plain list of GPU numbers."""

    on_repeat: OnRepeat = "skip"  # It says what naming a GPU twice does to the list in its first variable.
    unset_values: tuple[str, ...] = ()  # With these values, its first variable hides nothing.
    prefers_uuids: bool = False  # Its own order can differ from gpuup's.
    order_variables: dict[str, str] = {}  # They give it gpuup's order.
    override_variable: str | None = None
    node_prefix: tuple[str, ...] = ()  # Every program needs all of the device nodes that start so.


_RUNTIMES = ByVendor(
    {
        "nvidia": _Runtime(
            on_repeat="void",
            prefers_uuids=True,
            order_variables={"CUDA_DEVICE_ORDER": "PCI_BUS_ID"},
            node_prefix=("/dev/nv",),
        ),
        "amd": _Runtime(on_repeat="stop", override_variable=OVERRIDE_VARIABLE),
        "intel": _Runtime(unset_values=("", "default")),
    }
)


def _runtime(vendor: Vendor) -> _Runtime:
    """A vendor from a user's catalog file takes a plain list."""
    return _RUNTIMES.get(vendor, _Runtime())


def effective_variables(snapshot: Snapshot) -> dict[str, str]:
    """Return what the environment's plain `python` gets, once the start-up hook has run."""
    if snapshot.variables.get("GPUUP_NO_SETTINGS"):
        return dict(snapshot.variables)
    return with_settings(snapshot.environment, snapshot.variables, partial(_present, snapshot))


def refitted(settings: Settings, snapshot: Snapshot) -> Settings:
    """Return the settings for this machine's cards, without the overrides and GPU numbers that were for others."""
    variables = with_stored(to_builtins(settings), {}, partial(_present, snapshot))
    variables.pop(APPLIED, None)
    return replace(settings, variables=variables, cards=cards_of(snapshot))


def _present(snapshot: Snapshot, vendor: Vendor) -> list[dict[str, Any]]:
    return [to_builtins(card) for card in cards_of(snapshot) if card.vendor == vendor]


def runtime_gpus(snapshot: Snapshot, vendor: Vendor) -> tuple[Gpu, ...]:
    """Return what the vendor's runtime lists when no variable is set, in its order."""
    usable = [gpu for gpu in snapshot.gpus if gpu.vendor == vendor and gpu.runtime_index is not None]
    return tuple(sorted(usable, key=lambda gpu: gpu.runtime_index or 0))


def visible_gpus(snapshot: Snapshot, variables: Mapping[str, str]) -> tuple[Gpu, ...]:
    """Return each vendor's visible GPUs, in the order in which its runtime numbers them."""
    visible: list[Gpu] = []
    for vendor in vendors():
        gpus = runtime_gpus(snapshot, vendor.name)
        first, later = vendor.visibility_variables[:1], vendor.visibility_variables[1:]
        if first and first[0] in variables and variables[first[0]] not in _runtime(vendor.name).unset_values:
            gpus = _filter(gpus, variables[first[0]], _runtime(vendor.name).on_repeat)
        # The later variables count what the first one leaves, and only the earliest that is set is read.
        if name := next((name for name in later if name in variables), None):
            gpus = _filter(gpus, variables[name], "skip")
        visible += gpus
    return tuple(visible)


def select_gpus(snapshot: Snapshot, devices: Sequence[str] = ()) -> tuple[Gpu, ...]:
    """Return the named GPUs, or else the visible ones, without an integrated GPU beside a discrete one."""
    if devices:
        names = [name.strip() for device in devices for name in device.split(",")]
        return tuple({gpu.index: gpu for gpu in (_named(snapshot, name) for name in names)}.values())
    visible = visible_gpus(snapshot, effective_variables(snapshot))
    # To hide one vendor's cards is not to ask for another's integrated GPU.
    makers = {gpu.vendor for gpu in snapshot.gpus if not gpu.integrated and gpu.runtime_index is not None}
    integrated = tuple(gpu for gpu in visible if not makers or gpu.vendor in makers)
    return tuple(gpu for gpu in visible if not gpu.integrated) or integrated


def gpus_to_use(snapshot: Snapshot, devices: Sequence[str]) -> tuple[Gpu, ...]:
    """Return `select_gpus` for a program that is about to start. Refuse a GPU that it cannot or may not open."""
    gpus = select_gpus(snapshot, devices)
    is_in_job = any(name in snapshot.variables for name in JOB_VARIABLES)
    given = visible_gpus(snapshot, without_applied(snapshot.variables))
    for gpu in gpus:
        if gpu.runtime_index is None:
            raise GpuupError(f"no working driver offers GPU {gpu.index} to programs", hint="`gpuup doctor` says why.")
        if is_in_job and gpu not in given:
            numbers = ", ".join(str(other.index) for other in given) or "none"
            raise InputError(f"this job was not given GPU {gpu.index}", hint=f"Its GPUs are: {numbers}.")
    return gpus


def variables_for(gpus: Sequence[Gpu], snapshot: Snapshot) -> dict[str, str]:
    """Return variables that, set on top of the user's, make a child see exactly these GPUs, in this order."""
    chosen: dict[str, str] = {}
    for vendor in vendors():
        if not vendor.visibility_variables or not any(gpu.vendor == vendor.name for gpu in snapshot.gpus):
            continue
        runtime, (first, *later) = _runtime(vendor.name), vendor.visibility_variables
        own = [gpu for gpu in gpus if gpu.vendor == vendor.name and gpu.runtime_index is not None]
        if not own and "" in runtime.unset_values:
            continue
        if runtime.prefers_uuids and all(gpu.uuid for gpu in own):
            chosen[first] = ",".join(str(gpu.uuid) for gpu in own)
        else:
            chosen[first] = ",".join(str(gpu.runtime_index) for gpu in own)
            if len(runtime_gpus(snapshot, vendor.name)) > 1:
                chosen |= runtime.order_variables
        # Ray insists on the second variable, and the user's numbers in any other counted another list.
        for name in [*later[:1], *(name for name in later if name in snapshot.variables)]:
            chosen.setdefault(name, ",".join(map(str, range(len(own)))))
    return chosen


def cards_of(snapshot: Snapshot) -> tuple[RecordedCard, ...]:
    """Return the machine's GPUs as `Settings.cards` holds them."""
    usable = [gpu for gpu in snapshot.gpus if gpu.runtime_index is not None] or snapshot.gpus
    return tuple(
        RecordedCard(
            vendor=gpu.vendor,
            name=gpu.name,
            target=gpu.target,
            uuid=gpu.uuid,
            node=node_number(gpu),
            integrated=gpu.integrated,
            parent_uuid=gpu.parent_uuid,
            pci_address=gpu.pci_address,
            pci_id=gpu.pci_id,
        )
        for gpu in sorted(usable, key=lambda gpu: gpu.runtime_index or 0)
    )


def chosen_cards(settings: Settings, vendor: Vendor) -> list[RecordedCard]:
    """Return the vendor's recorded cards that the settings were made for."""
    cards = [card for card in settings.cards or () if card.vendor == vendor]
    name = next(iter(vendor_record(vendor).visibility_variables), "")
    if name not in settings.variables:
        return [card for card in cards if not card.integrated] or cards
    entries = settings.variables[name].split(",")
    return [card for number, card in enumerate(cards) if str(number) in entries or card.uuid in entries]


def closed_nodes(snapshot: Snapshot, gpus: Sequence[Gpu]) -> list[DeviceNode]:
    """Return the device nodes that these GPUs need and the user cannot open, without those of other jobs' GPUs."""
    paths = {vendor_record(gpu.vendor).control_node for gpu in gpus}
    paths |= {gpu.render_node for gpu in gpus if vendor_record(gpu.vendor).uses_render_nodes}
    prefixes = tuple(prefix for runtime in _RUNTIMES.values() for prefix in runtime.node_prefix)
    nodes = [node for node in snapshot.host.device_nodes if node.path in paths or node.path.startswith(prefixes)]
    has_own = any(node.accessible and node.path[-1].isdigit() for node in nodes)
    # A node that is open to all by its mode is closed by a cgroup.
    return [node for node in nodes if not node.accessible and not (has_own and (node.mode or 0) & 0o006 == 0o006)]


def node_number(gpu: Gpu) -> int:
    """Return the number by which an override names one GPU. On a described machine, the CPU is taken as node 0."""
    return gpu.kfd_node or gpu.index + 1


def override_variable(gpu: Gpu, variables: Mapping[str, str]) -> str | None:
    """Return the variable, if any, that makes this GPU pose as another target."""
    general = _runtime(gpu.vendor).override_variable
    names = (f"{general}_{node_number(gpu)}", general) if general else ()
    return next((name for name in names if name in variables), None)


def effective_target(gpu: Gpu, variables: Mapping[str, str]) -> str | None:
    """Return the target whose code the runtime will look for. A malformed override leaves the GPU's own."""
    name = override_variable(gpu, variables)
    return (parse_override(variables[name]) if name else None) or gpu.target


def target_id(gpu: Gpu, variables: Mapping[str, str]) -> str | None:
    """Return `effective_target` with its modes, for `fit`: "gfx90a:sramecc+:xnack-"."""
    target = effective_target(gpu, variables)
    if target is None:
        return None
    modes = {feature[:-1]: feature[-1] for feature in gpu.features}
    # Without the variable, an APU's mode depends on the kernel; a discrete GPU starts with it off.
    if "HSA_XNACK" in variables or not gpu.integrated:
        modes["xnack"] = "+" if variables.get("HSA_XNACK") == "1" else "-"
    return ":".join([target, *(name + modes[name] for name in target_info(target).features if name in modes)])


def _filter(gpus: Sequence[Gpu], value: str, on_repeat: OnRepeat) -> tuple[Gpu, ...]:
    """Return the GPUs that a variable names. Every runtime keeps the entries before the first bad one."""
    kept: list[Gpu] = []
    for entry in value.split(","):
        gpu = _entry(gpus, entry.strip())
        if gpu in kept and on_repeat == "void":
            return ()
        if gpu is None or (gpu in kept and on_repeat == "stop"):
            break
        if gpu not in kept:
            kept.append(gpu)
    return tuple(kept)


def _entry(gpus: Sequence[Gpu], entry: str) -> Gpu | None:
    if number := re.match(r"\+?[0-9]{1,9}", entry):
        return gpus[int(number[0])] if int(number[0]) < len(gpus) else None
    matches = _with_uuid(gpus, entry) if entry.upper().startswith(("GPU-", "MIG-")) else []
    return matches[0] if len(matches) == 1 else None


def _with_uuid(gpus: Sequence[Gpu], prefix: str) -> list[Gpu]:
    return [gpu for gpu in gpus if gpu.uuid and gpu.uuid.lower().startswith(prefix.lower())]


def _named(snapshot: Snapshot, name: str) -> Gpu:
    matches = [gpu for gpu in snapshot.gpus if name == str(gpu.index)]
    if not matches and len(name) > len("GPU-"):
        matches = _with_uuid(snapshot.gpus, name) or _with_uuid(snapshot.gpus, f"GPU-{name}")
    if len(matches) == 1:
        return matches[0]
    raise InputError(
        f"--device {name!r} names {'several GPUs' if matches else 'no GPU of this machine'}",
        details=[f"{gpu.index}  {gpu.name}  {gpu.uuid or ''}" for gpu in (matches or snapshot.gpus)[:16]],
        hint="Pass an index or a UUID that `gpuup detect -v` shows." if snapshot.gpus else "It has none.",
    )
