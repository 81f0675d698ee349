"""NVIDIA's GPUs and driver: from NVML where it answers, else from /proc and the PCI bus."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec import structs

from gpuup.catalog.drivers import cuda_of_driver
from gpuup.catalog.gpus import Model
from gpuup.survey.machine.facts import Gpu, Host, NvidiaDriver, PcieLink
from gpuup.survey.machine.pci import PciCard, bare_gpu
from gpuup.survey.machine.tree import Tree
from gpuup.survey.snapshot import Snapshot

if TYPE_CHECKING:
    from gpuup.survey.machine.nvml import NvmlAnswer, NvmlDevice

AskNvml = Callable[[], "NvmlAnswer"]

_PROC = "/proc/driver/nvidia"
_LIBRARY = "libnvidia-ml.so.1"
_LIBRARY_FOLDERS = (
    *("/usr/lib/wsl/lib", "/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64", "/usr/lib"),
    *("/usr/lib/aarch64-linux-gnu/nvidia", "/usr/local/nvidia/lib64", "/run/opengl-driver/lib"),
)
# Failures that a library left over from a removed card does not give.
_DRIVER_IS_THERE = "version mismatch|Insufficient Permissions|GPU is lost|timed out"
_VERSION = r"[0-9]{2,4}\.[0-9]+(?:\.[0-9]+)?"
# The CUDA driver that each Jetson Linux major release brings, where NVML does not say.
_JETSON_DRIVERS = {"32": "440.33", "34": "470.42.01", "35": "470.42.01", "36": "540.0", "38": "580.0"}
_JETSON_CHIPS = {"210": "Tegra X1", "186": "Tegra X2", "194": "Xavier", "234": "Orin", "264": "Thor"}


def ask_this_machines_nvml(variables: Mapping[str, str]) -> "NvmlAnswer":
    from gpuup.survey.machine.nvml import ask_nvml

    return ask_nvml(_LIBRARY, *filter(None, [_find_library(Tree(variables=variables))]))


def add_gpus(snapshot: Snapshot, tree: Tree, cards: Sequence[PciCard], nvml: AskNvml | None = None) -> Snapshot:
    """Return `snapshot`, which has no GPUs yet, with NVIDIA's. `nvml` gives an answer that was asked for earlier."""
    host, library = snapshot.host, _find_library(tree)
    answer = None
    if tree.live and (library or cards or tree.exists(_PROC) or tree.exists("/dev/nvidiactl")):
        answer = nvml() if nvml else ask_this_machines_nvml(tree.variables)
    if answer and answer.devices:
        gpus = _from_nvml(tree, answer, host)
    elif answer and answer.problem is None:  # /proc would list the GPUs of other jobs
        gpus = _jetson_gpus(tree, host)
    else:
        gpus = _from_proc(tree, cards) or _jetson_gpus(tree, host)
    if answer:
        for failure in answer.failures:
            tree.note("gpus", "unreadable", failure)
        if not gpus and not cards and re.search(_DRIVER_IS_THERE, answer.problem or ""):
            tree.note("gpus", "unreadable", f"NVML: {answer.problem}")
    others = [card for card in cards if card.address not in {gpu.pci_address for gpu in gpus}]
    withheld = [card for card in others if card.driver == "nvidia"]
    if gpus and withheld and (host.container or (host.scheduler and not host.login_node)):
        tree.note(
            "gpus", "unreadable", f"this container or job is not given {len(withheld)} of the machine's NVIDIA GPUs"
        )
        others = [card for card in others if card not in withheld]
    for card in others:
        gpus.append(bare_gpu(tree, card, len(gpus)))
    return structs.replace(snapshot, gpus=tuple(gpus), nvidia_driver=_read_driver(tree, answer, library, host))


def _find_library(tree: Tree) -> str | None:
    search_path = tree.variables.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    paths = (f"{folder}/{_LIBRARY}" for folder in (*filter(None, search_path), *_LIBRARY_FOLDERS))
    return next(filter(tree.exists, paths), None)


def _read_driver(tree: Tree, answer: "NvmlAnswer | None", library: str | None, host: Host) -> NvidiaDriver | None:
    banner = tree.text(f"{_PROC}/version", "nvidia_driver.version").partition("\n")[0]
    in_banner = re.search(rf"\s({_VERSION})(\s|$)", banner)
    running = (answer and answer.driver) or (in_banner and in_banner[1]) or tree.text("/sys/module/nvidia/version")
    in_name = re.search(rf"\.so\.({_VERSION})$", tree.resolve(library)) if library else None
    installed = in_name[1] if in_name else None
    if host.jetson and not (answer and answer.driver):
        running = _JETSON_DRIVERS.get(host.jetson.partition(".")[0], running)
        tree.note("nvidia_driver.version", "unknown", f"inferred from Jetson Linux {host.jetson}")
    version = running or installed
    if not version:
        if answer and answer.problem and library:
            tree.note("nvidia_driver", "unreadable", f"{library}: {answer.problem}")
        return None
    cuda = f"{answer.cuda // 1000}.{answer.cuda % 1000 // 10}" if answer and answer.cuda else cuda_of_driver(version)
    return NvidiaDriver(
        version=version,
        cuda_version=cuda,
        module=None if not in_banner else "open" if "Open Kernel Module" in banner else "proprietary",
        # WSL2's libraries are numbered apart from the Windows driver.
        library_version=installed if installed != version and not host.wsl and not host.jetson else None,
        loaded=bool(running),
        problem=answer.problem if answer else None,
    )


def _from_nvml(tree: Tree, answer: "NvmlAnswer", host: Host) -> list[Gpu]:
    gpus: list[Gpu] = []
    idle: set[int] = set()
    for device in answer.devices:
        whole = _whole_gpu(device, len(gpus), host)
        for field, reason in device.errors.items():
            if not (device.instances and field.startswith("memory")):
                tree.note(f"gpus[{whole.index}].{field}", "unreadable", f"NVML: {reason}")
        if device.instances is None:
            gpus.append(whole)
        elif not device.instances:  # CUDA cannot use a GPU in MIG mode that has no instances
            idle.add(whole.index)
            gpus.append(structs.replace(whole, partition_mode="MIG"))
        for number, instance in enumerate(device.instances or ()):
            gpus.append(
                structs.replace(
                    whole,
                    index=len(gpus),
                    name=instance.name or whole.name,
                    uuid=instance.uuid,
                    parent_uuid=whole.uuid,
                    memory_bytes=instance.memory,
                    memory_used_bytes=instance.memory_used,
                    partition=number,
                    partition_mode="MIG",
                )
            )
    order = _cuda_order(tree, [gpu for gpu in gpus if gpu.index not in idle])
    return [structs.replace(gpu, runtime_index=order.get(gpu.index)) for gpu in gpus]


def _whole_gpu(device: "NvmlDevice", index: int, host: Host) -> Gpu:
    name = device.name or "NVIDIA GPU"
    target = "sm_{}{}".format(*device.capability) if device.capability else None
    if target is None and (model := _model_named(name)):
        target = model.target
    integrated = "nvgpu" in name or target in ("sm_87", "sm_110", "sm_121")
    generation, width, max_generation, max_width = device.link
    link = PcieLink(generation=generation, width=width, max_generation=max_generation, max_width=max_width)
    return Gpu(
        index=index,
        vendor="nvidia",
        name=name,
        target=target,
        integrated=integrated,
        memory_bytes=device.memory or (host.memory_bytes if integrated else None),
        memory_used_bytes=device.memory_used,
        uuid=device.uuid,
        pci_address=device.address,
        pci_id=f"10de:{device.device_id}" if device.device_id else None,
        driver="dxg" if host.wsl else "nvidia",
        temperature_celsius=device.temperature,
        power_watts=None if device.milliwatts is None else device.milliwatts / 1000,
        power_cap_watts=None if device.cap_milliwatts is None else device.cap_milliwatts / 1000,
        busy_percent=device.busy,
        pcie=link if any(device.link) and not integrated else None,
        exclusive=device.exclusive,
    )


def _cuda_order(tree: Tree, gpus: list[Gpu]) -> dict[int, int]:
    """NVML counts along the bus. Unless told to do likewise, CUDA puts what it takes for the fastest first."""
    if len({gpu.pci_id for gpu in gpus}) > 1 and tree.variables.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        gpus = sorted(gpus, key=lambda gpu: (-int((gpu.target or "sm_0")[3:]), -(gpu.memory_bytes or 0)))
        reason = "CUDA numbers unlike GPUs by its own guess at their speed; CUDA_DEVICE_ORDER=PCI_BUS_ID settles it"
        tree.note("gpus[].runtime_index", "unknown", reason)
    return {gpu.index: number for number, gpu in enumerate(gpus)}


def _from_proc(tree: Tree, cards: Sequence[PciCard]) -> list[Gpu]:
    by_address = {card.address: card for card in cards}
    loaded = tree.exists(f"{_PROC}/version") or tree.exists("/sys/module/nvidia/version")
    addresses = tree.names(f"{_PROC}/gpus") or [
        card.address or "" for card in cards if card.driver == "nvidia" and loaded
    ]
    gpus: list[Gpu] = []
    for address in addresses:
        fields = tree.fields(f"{_PROC}/gpus/{address}/information", ":")
        name, uuid = fields.get("Model", "Unknown"), fields.get("GPU UUID", "?")
        model, card = _model_named(name), by_address.get(address.lower())
        if card and not model:
            gpu = bare_gpu(tree, card, len(gpus))
        else:
            gpu = Gpu(
                index=len(gpus),
                vendor="nvidia",
                name=name,
                target=model.target if model else None,
                integrated=bool(model and model.integrated),
                pci_address=address.lower(),
                pci_id=card.pci_id if card else None,
            )
        if gpu.target is None:
            tree.note(f"gpus[{gpu.index}].target", "unknown", "NVML did not answer, and the catalog lacks this GPU")
        tree.note(f"gpus[{gpu.index}].memory_bytes", "unknown", "only NVML tells")
        usable = sum(other.runtime_index is not None for other in gpus)
        gpus.append(
            structs.replace(
                gpu,
                name=gpu.name if name == "Unknown" else name,
                uuid=None if "?" in uuid else uuid,
                driver="nvidia",
                runtime_index=None if fields.get("GPU Excluded") == "Yes" else usable,
            )
        )
    return gpus


def _jetson_gpus(tree: Tree, host: Host) -> list[Gpu]:
    found = re.search(r"nvidia,tegra([0-9]{3})", tree.text("/proc/device-tree/compatible"))
    model = _model_named(_JETSON_CHIPS.get(found[1], "")) if found else None
    if model is None:
        return []
    return [
        Gpu(
            index=0,
            vendor="nvidia",
            name=tree.text("/proc/device-tree/model") or model.name,
            target=model.target,
            integrated=True,
            memory_bytes=host.memory_bytes,
            driver="nvgpu",
            runtime_index=0,
        )
    ]


def _model_named(name: str) -> Model | None:
    from gpuup.catalog.gpu_names import find_model

    model = find_model(name)
    return model if model and model.vendor == "nvidia" else None
