"""Proves packages on devices, each pair in a process of its own."""

import json
import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from gpuup.catalog.packages import package_called
from gpuup.catalog.targets import target_info
from gpuup.process.probe import probe_command
from gpuup.process.records import MARK, last_record
from gpuup.process.run import run
from gpuup.process.together import as_finished
from gpuup.support.dialog import SILENT, Dialog, Task
from gpuup.support.errors import InputError
from gpuup.survey.environment.activation import with_settings
from gpuup.survey.environment.variables import read_variables
from gpuup.survey.look import take_snapshot
from gpuup.survey.machine.facts import Gpu
from gpuup.survey.selection import effective_target, effective_variables
from gpuup.survey.snapshot import MachineChoice, Snapshot
from gpuup.verification import libtorch
from gpuup.verification.addons import UNLISTED_PROOF, describe_unlisted, with_caveats
from gpuup.verification.judge import ROOM_FOR_A_PROBE, Record, judge, unless_busy
from gpuup.verification.placement import Placement, placements
from gpuup.verification.result import Result, untried

DEFAULT_TIMEOUT = 180.0
NO_PREALLOCATION = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
# The probe times each check itself. This many limits end one that cannot, such as a stopped process.
_LIMITS_IN_ALL = 5
_MOST_AT_ONCE = 8
_CORES_FOR_A_PROBE = 2
_HOST_MEMORY_FOR_A_PROBE = 4 << 30
_PRECISIONS = {"tf32": "tf32", "fp16": "float16", "bf16": "bfloat16"}
_OTHER_VENDOR = "this build serves another vendor's GPUs"
# For an interface of a package, what builds the program that proves it.
_BUILDERS = {libtorch.NAME: libtorch.built_program}


class PackageChecks(Struct, frozen=True, kw_only=True):
    """The proof that each package's catalog record names: the array checks for a framework, else a small script."""

    packages: tuple[str, ...]
    devices: tuple[str, ...] = ()  # They are as --device takes them. The default is what the plain interpreter sees.
    cpu: bool = False  # All run on the CPU. Without it, only those in the settings' `on_cpu` do.
    quick: bool = False  # Optional compilers are left out.
    timeout: float = DEFAULT_TIMEOUT  # It limits each check.
    libtorch: Path | None = None  # This prefix is used in place of the torch wheel's.

    def run(self, snapshot: Snapshot, variables: Mapping[str, str], dialog: Dialog = SILENT) -> tuple[Result, ...]:
        """Return one result for each package on each selected GPU."""
        if snapshot.origin == "file":
            raise InputError("a saved snapshot cannot be verified", hint="Run `gpuup verify` on that machine.")
        snapshot = replace(snapshot, variables=read_variables(variables))
        with ExitStack() as programs:
            return _Launcher(self, snapshot, variables, dialog, programs).prove()


class _Probe(Struct, frozen=True):
    package: str
    place: Placement


class _Launcher:
    def __init__(
        self, checks: PackageChecks, snapshot: Snapshot, variables: Mapping[str, str], dialog: Dialog, stack: ExitStack
    ) -> None:
        self._checks = checks
        self._snapshot = snapshot
        self._variables = {**variables, **NO_PREALLOCATION}
        self._dialog = dialog
        self._stack = stack
        self._programs: dict[str, Path] = {}
        self._unlisted: dict[str, str] = {}  # For each extension that the catalog lacks, this describes it.

    def prove(self) -> tuple[Result, ...]:
        results = {name: self._prepare(name) for name in self._checks.packages}
        probes = [_Probe(name, place) for name in results if not results[name] for place in self._placements(name)]
        with self._dialog.task(f"Verifying {', '.join(results)}") as task:
            for result in self._run_all([probe for probe in probes if not probe.place.unpinned], task):
                results[result.framework].append(result)
            results = {name: self._excuse_other_vendors(own) for name, own in results.items()}
            work_alone = {name for name, own in results.items() if {r.status for r in own} <= {"passed", "unsupported"}}
            for result in self._run_all([p for p in probes if p.place.unpinned and p.package in work_alone], task):
                if result.status != "passed":
                    message = f"each GPU works alone, but with all visible ones in view: {result.message}"
                    results[result.framework].append(replace(result, message=message))
        return tuple(with_caveats(result) for own in results.values() for result in own)

    def _prepare(self, name: str) -> list[Result]:
        """Build the program that an interface needs. Return a result only if the package cannot be tried."""
        package = package_called(name)
        if package is None and (subject := describe_unlisted(name, self._snapshot.environment)):
            self._unlisted[name] = subject
        elif package is None or package.proof is None:
            return [untried(name, "skipped", "the catalog names no proof for it", step="proof")]
        if name in _BUILDERS:
            building = _BUILDERS[name](self._checks.libtorch, self._snapshot, self._variables, self._dialog)
            try:
                self._programs[name] = self._stack.enter_context(building)
            except libtorch.ProgramBuildError as error:
                return [replace(untried(name, "failed", error.message, step="build"), output="\n".join(error.details))]
        return []

    def _placements(self, name: str) -> list[Placement]:
        package = package_called(name)
        framework = package.name if package else name
        return placements(self._snapshot, self._checks.devices, cpu=self._checks.cpu, framework=framework)

    def _run_all(self, probes: Sequence[_Probe], task: Task) -> list[Result]:
        finished: dict[int, Result] = {}
        for numbers in self._rounds(probes):
            finished |= as_finished(lambda number: self._run(probes[number], task), numbers, at_once=self._at_once())
        results = [finished[number] for number in range(len(probes))]
        if not any(result.status == "failed" and result.gpu is not None for result in results):
            return results
        # Another program may have come since the snapshot was taken, and by now the probes have left the GPU.
        now = take_snapshot(MachineChoice()).gpus if self._snapshot.origin == "live" else ()
        readings = (*self._snapshot.gpus, *now)
        return [
            unless_busy(result, [gpu for gpu in readings if gpu.index == result.gpu and result.status == "failed"])
            for result in results
        ]

    def _rounds(self, probes: Sequence[_Probe]) -> list[list[int]]:
        """Return the probes' numbers in groups that may run side by side: all, or else one package's at a time."""
        if all(_admits(gpu, len(self._checks.packages)) for gpu in self._gpus_of(probes)):
            return [list(range(len(probes)))]
        return [[n for n, probe in enumerate(probes) if probe.package == name] for name in self._checks.packages]

    def _gpus_of(self, probes: Sequence[_Probe]) -> Sequence[Gpu]:
        if any(probe.place.unpinned for probe in probes):
            return self._snapshot.gpus
        return [probe.place.gpu for probe in probes if probe.place.gpu]

    def _at_once(self) -> int:
        by_cores = len(os.sched_getaffinity(0)) // _CORES_FOR_A_PROBE
        by_memory = (self._snapshot.host.memory_bytes or 0) // _HOST_MEMORY_FOR_A_PROBE
        return max(1, min(_MOST_AT_ONCE, by_cores, by_memory))

    def _run(self, probe: _Probe, task: Task) -> Result:
        name, place, timeout = probe.package, probe.place, self._checks.timeout
        if place.obstacle:
            return untried(name, "failed", place.obstacle, gpu=place.gpu.index if place.gpu else None)

        def follow(line: str) -> None:
            if (record := last_record(line, Record)) and record.event == "start":
                task.update(status=f"{name}{f' on GPU {place.gpu.index}' if place.gpu else ''}: {record.name}")
            elif line and MARK not in line:
                self._dialog.detail(line)

        environment, variables = self._snapshot.environment, {**self._variables, **place.variables}
        if name in self._programs:  # No start-up hook gives a C++ program the settings, and it has no watchdog.
            command, limit = [str(self._programs[name]), place.device], timeout
            variables = with_settings(environment, variables)
        elif environment:
            command = probe_command(environment.python, "verify.main", self._job(probe), self._unlisted.get(name, ""))
            limit = timeout * _LIMITS_IN_ALL
        else:
            raise InputError(
                f"there is no environment to verify {name} in", hint="Name one with --env.", code="no-environment"
            )
        self._dialog.detail(shlex.join([*map("=".join, place.variables.items()), *command]))
        return judge(name, run(command, timeout=limit, variables=variables, on_line=follow), place.gpu, timeout=timeout)

    def _job(self, probe: _Probe) -> str:
        package, place = package_called(probe.package), probe.place
        job: dict[str, object] = {
            "proof": package.proof if package else UNLISTED_PROOF,
            "device": place.device,
            "timeout": self._checks.timeout,
            "quick": self._checks.quick or place.unpinned,
        }
        if place.gpu:
            job["vendor"] = place.gpu.vendor
            variables = effective_variables(
                replace(self._snapshot, variables=self._snapshot.variables | place.variables)
            )
            if target := effective_target(place.gpu, variables):
                job["precisions"] = [_PRECISIONS[name] for name in target_info(target).precisions]
        elif place.device == "gpu":  # It is not known which GPU it will be.
            job["precisions"] = ["tf32"]
        return json.dumps(job)

    def _excuse_other_vendors(self, results: Sequence[Result]) -> list[Result]:
        """Mark as unsupported the GPUs that one package's build cannot open, if it serves another vendor's."""
        vendors: dict[int | None, str] = {gpu.index: gpu.vendor for gpu in self._snapshot.gpus}
        served = {vendors.get(result.gpu) for result in results if result.on_gpu and result.status == "passed"}
        excused = []
        for result in results:
            cannot_open = any(check.name == "device" and check.status != "passed" for check in result.checks)
            if served and vendors.get(result.gpu) not in served and cannot_open:
                excused.append(replace(result, status="unsupported", message=_OTHER_VENDOR, output=""))
            else:
                excused.append(result)
        return excused


def _admits(gpu: Gpu, probes: int) -> bool:
    """Return whether the GPU is known to have room for this many probes at once."""
    if gpu.exclusive or gpu.memory_bytes is None or gpu.memory_used_bytes is None:
        return False
    return gpu.memory_bytes - gpu.memory_used_bytes >= probes * ROOM_FOR_A_PROBE
