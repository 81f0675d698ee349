"""What the kernel's own GPU drivers have in common: DRM's counters for each process, hwmon and the PCIe link."""

import os
import re
import time
from collections.abc import Collection, Iterator

from gpuup.survey.machine.facts import Gpu
from gpuup.survey.machine.pci import DEVICES, PCIE_GENERATIONS
from gpuup.survey.machine.sensors.readings import UNCORRECTED_LINK, Client
from gpuup.survey.machine.tree import Tree, to_number

RENDER_NODES = "/dev/dri/"
_UNITS = {"KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}
_ENGINE = re.compile(r"drm-(?:engine|cycles)-(gfx|compute|render|copy|rcs|ccs|bcs)")
# A card's own memory comes first. An integrated GPU has only the system's.
_MEMORY_KEYS = (r"drm-total-(vram|local)\d*", r"drm-memory-vram", r"drm-total-(system|gtt)\d*")


class DrmCounters:
    """Turns the running totals in /proc/PID/fdinfo into each process's use since the call before."""

    def __init__(self, gpu: Gpu, tree: Tree) -> None:
        self._address, self._tree = gpu.pci_address, tree
        self._before: dict[tuple[str, str], tuple[int, int]] = {}  # for a client and an engine, its work and its clock

    def clients(self, pids: Collection[int]) -> dict[int, Client] | None:
        """Return those of `pids` that hold memory on the GPU or have worked there.

        None means that the kernel is too old, or that none was found and one keeps its files from us.
        """
        owned: dict[int, list[dict[str, str]]] = {}
        seen = set()
        for pid in sorted(pids):
            for fields in self._open_files(pid):
                if "drm-client-id" not in fields:
                    return None
                # A duplicated or inherited descriptor repeats its client's figures.
                if fields.get("drm-pdev") == self._address and fields["drm-client-id"] not in seen:
                    seen.add(fields["drm-client-id"])
                    owned.setdefault(pid, []).append(fields)
        totals = {pid: dict(each for fields in files for each in _totals(fields)) for pid, files in owned.items()}
        found = {}
        for pid, files in owned.items():
            memory = sum(map(_memory, files))
            if memory or any(work for work, _ in totals[pid].values()):
                found[pid] = Client(memory_bytes=memory or None, busy_percent=self._busy(totals[pid]))
        self._before = {key: value for some in totals.values() for key, value in some.items()}
        return None if not found and any(map(self._is_private, pids)) else found

    def _is_private(self, pid: int) -> bool:
        folder = self._tree.locate(f"/proc/{pid}/fd")
        return os.path.isdir(folder) and not os.access(folder, os.R_OK)

    def _open_files(self, pid: int) -> Iterator[dict[str, str]]:
        for number in self._tree.names(f"/proc/{pid}/fd"):
            is_gpu = re.fullmatch(r"(renderD|card)\d+", self._tree.link_name(f"/proc/{pid}/fd/{number}") or "")
            if is_gpu and (fields := self._tree.fields(f"/proc/{pid}/fdinfo/{number}", ":")):
                yield fields

    def _busy(self, totals: dict[tuple[str, str], tuple[int, int]]) -> float | None:
        shares = []
        for key, (work, clock) in totals.items():
            work_before, clock_before = self._before.get(key, (work, clock))
            if clock > clock_before:
                shares.append(100 * max(0, work - work_before) / (clock - clock_before))
        return min(100, sum(shares)) if shares else None


def _totals(fields: dict[str, str]) -> Iterator[tuple[tuple[str, str], tuple[int, int]]]:
    """Yield each engine's work beside the clock that it is counted by: the GPU's cycles in xe, else nanoseconds."""
    for key, value in fields.items():
        if engine := _ENGINE.fullmatch(key):
            cycles = fields.get(f"drm-total-cycles-{engine[1]}")
            yield (fields["drm-client-id"], key), (_amount(value), _amount(cycles) if cycles else time.monotonic_ns())


def _memory(fields: dict[str, str]) -> int:
    sums = (sum(_amount(fields[key]) for key in fields if re.fullmatch(pattern, key)) for pattern in _MEMORY_KEYS)
    return next(filter(None, sums), 0)


def _amount(text: str) -> int:
    number, _, unit = text.partition(" ")
    return (to_number(number) or 0) * _UNITS.get(unit, 1)


def hottest(tree: Tree, hwmon: str) -> tuple[float | None, float | None]:
    """Return the temperature of the sensor that is nearest to its critical one, and that limit."""
    readings = []
    for number in (1, 2, 3):
        if now := tree.number(f"{hwmon}/temp{number}_input"):
            limit = tree.number(f"{hwmon}/temp{number}_crit")
            readings.append((now / 1000, limit / 1000 if limit and limit > 0 else None))
    return min(readings, key=lambda reading: (reading[1] or 1000) - reading[0], default=(None, None))


def narrowest_link(tree: Tree, device: str) -> tuple[int | None, int | None]:
    """Return the generation and width up to the CPU, since a GPU's link to its card's own bridge reads as full."""
    generations, widths = [], []
    folder = tree.resolve(device)
    while width := tree.number(f"{folder}/current_link_width"):
        speed = re.match(r"[0-9]+(\.[0-9])?", tree.text(f"{folder}/current_link_speed"))
        if speed and (generation := PCIE_GENERATIONS.get(float(speed[0]))):
            generations.append(generation)
        widths.append(width)
        folder = folder.rpartition("/")[0]
    return min(generations, default=None), min(widths, default=None)


def link_errors(tree: Tree, gpu: Gpu) -> dict[str, int]:
    """Return the kernel's PCIe error counters, which any vendor's card may have."""
    counters: dict[str, int] = {}
    for kind, name in (
        ("correctable", "corrected PCIe errors"),
        ("nonfatal", UNCORRECTED_LINK),
        ("fatal", UNCORRECTED_LINK),
    ):
        if total := re.search(r"TOTAL_ERR_\w+ (\d+)", tree.text(f"{DEVICES}/{gpu.pci_address}/aer_dev_{kind}")):
            counters[name] = counters.get(name, 0) + int(total[1])
    return counters
