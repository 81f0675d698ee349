"""Looks at a job's processes and GPUs, one moment at a time."""

import time
from collections.abc import Sequence
from contextlib import suppress

import psutil
from msgspec import Struct

from gpuup.catalog.packages import frameworks
from gpuup.catalog.vendors import vendors
from gpuup.support.files import text_of
from gpuup.survey.machine.sensors.use import GpuUse, UseReader
from gpuup.watch.stacks import CallStack, StackReader

WELL_FED_PERCENT = 60  # Above this load nothing is said to hold the GPU back, and no stack is read.

_HOST_COMPILERS = {"cc1plus", "cc1", "clang", "clang++", "ld.lld"}
# These hand the work to processes that are not their descendants.
_CLIENTS = {"docker", "podman", "nerdctl", "kubectl", "srun", "sbatch", "qsub", "bsub", "ssh", "systemd-run"}
_SUSPENDED_SECONDS = 20
_MOST_MAPS_BYTES = 4 << 20


class Moment(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Rates are means since the moment before."""

    at: float  # It counts the seconds since watching began.
    gpus: dict[int, GpuUse] = {}
    cores: float = 0  # All processes together kept so many busy.
    holder_cores: float = 0  # So many were kept busy by the processes that are on a GPU.
    wants_cpu: bool = False  # A process on a GPU runs or waits for a core, which a crowded host may not give it.
    disk_rate: float = 0  # It is in bytes a second.
    waits_for_disk: bool = False
    runs_compiler: bool = False
    reserves_memory: bool = False  # Its framework takes nearly all of a GPU's memory, whatever it needs.
    client: str = ""  # It names a program of the job whose work is done elsewhere.
    stack: CallStack | None = None


class Observer:
    def __init__(self, reader: UseReader) -> None:
        self.stacks = StackReader()
        self._reader = reader
        self._compilers = _HOST_COMPILERS.union(*(vendor.compiling_programs for vendor in vendors()))
        self._reserving = [record.reserving_library for record in frameworks() if record.reserving_library]
        self._began = self._then = time.monotonic()
        self._totals: tuple[float, float] | None = None
        self._cpu_seconds: dict[int, float] = {}
        self._holder, self._reserves_memory = 0, False

    def look(self, processes: Sequence[psutil.Process]) -> Moment:
        cpu_seconds, names, states = {}, set(), {}
        all_cpu_seconds = disk_bytes = 0.0
        for process in processes:
            with suppress(psutil.Error, OSError, ValueError, AttributeError), process.oneshot():
                times = process.cpu_times()
                cpu_seconds[process.pid] = times.user + times.system
                # A child that has ended is counted on in its parent.
                all_cpu_seconds += times.user + times.system + times.children_user + times.children_system
                names.add(process.name())
                states[process.pid] = process.status()
                counters = process.io_counters()
                disk_bytes += counters.read_bytes + counters.write_bytes
        now = time.monotonic()
        seconds = now - self._then
        if seconds > _SUSPENDED_SECONDS:  # One look says nothing of the time for which the job was stopped.
            self._began += seconds - 1
        cpu_before, disk_before = self._totals or (all_cpu_seconds, disk_bytes)
        # The files of a process that has ended belong to root, so it would seem to hide them.
        gpus = self._reader.read({pid for pid, state in states.items() if state != psutil.STATUS_ZOMBIE})
        holders = {pid for use in gpus.values() for pid in use.pids}
        spent = {pid: cpu_seconds[pid] - self._cpu_seconds.get(pid, cpu_seconds[pid]) for pid in holders}
        self._then, self._totals, self._cpu_seconds = now, (all_cpu_seconds, disk_bytes), cpu_seconds
        holder = self._holder if self._holder in holders else min(holders, default=0)
        if holder != self._holder:
            self._holder = holder
            maps = text_of(f"/proc/{holder}/maps", _MOST_MAPS_BYTES)
            self._reserves_memory = any(library in maps for library in self._reserving)
        is_fed = any((use.busy_percent or 0) >= WELL_FED_PERCENT for use in gpus.values())
        return Moment(
            at=round(now - self._began, 3),
            gpus=gpus,
            cores=round(max(0, all_cpu_seconds - cpu_before) / seconds, 2),
            holder_cores=round(sum(spent.values()) / seconds, 2),
            wants_cpu=any(states.get(pid) == psutil.STATUS_RUNNING for pid in holders),
            disk_rate=round(max(0, disk_bytes - disk_before) / seconds),
            waits_for_disk=psutil.STATUS_DISK_SLEEP in states.values(),
            runs_compiler=bool(names & self._compilers),
            reserves_memory=self._reserves_memory,
            client=min(names & _CLIENTS, default=""),
            stack=self.stacks.read(holder) if holder and not is_fed else None,
        )
