"""Measures a list of cases in one framework at one place, falling back where a tuned loop cannot run."""

import json
import os
import re
import shlex
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from gpuup.bench.power import Meter
from gpuup.bench.result import BenchCase, BenchRun, Deviation, Latency, LossPoint, Spread, Workload
from gpuup.bench.session import Method, Place, Session
from gpuup.process.probe import probe_command
from gpuup.process.records import read_records
from gpuup.process.run import Outcome, run
from gpuup.support.dialog import Task
from gpuup.support.errors import InputError
from gpuup.support.text import format_size, printable, shortened
from gpuup.survey.machine.sensors.sampling import sampling
from gpuup.verification.launch import NO_PREALLOCATION

COMPILATION, GRAPH_REPLAY, RESIDENT = "compilation", "graph replay", "data on the device"
TORCH_WAYS_ON_GPU = ((COMPILATION, GRAPH_REPLAY), (GRAPH_REPLAY,), (COMPILATION,))  # The fastest is first.

_LONGEST_REASON = 200
_BUSY_PERCENT = 20
NO_MEMORY = re.compile(
    r"out.?of.?memory|RESOURCE.?EXHAUSTED|ALLOC_FAILED|ErrorMemoryAllocation|\bMemoryError|bad_alloc"
    r"|(?:can't|cannot|failed to|unable to) allocate",
    re.IGNORECASE,
)

Ladder = tuple[BenchCase, ...]  # These are ways to measure one thing, the best first.


class _Record(Struct, frozen=True, kw_only=True):
    """One event of the probe."""

    event: str
    version: str | None = None
    device: str = "unknown"
    on_gpu: bool = False
    share: float = 0
    kind: str = "error"  # A failure may also be of "device", "numbers" or "input".
    message: str = ""
    warm_up_seconds: float = 0
    started: float = 0
    ended: float = 0
    items: float = 0
    rates: tuple[float, ...] = ()
    ranks: int = 1
    accuracy: float | None = None
    losses: tuple[LossPoint, ...] = ()
    latency_ms: Latency | None = None
    deviation: Deviation | None = None


class _Pending(Struct):
    ladder: list[BenchCase]
    notes: list[str] = []  # There is one for each fallback.


class Series:
    def __init__(self, session: Session, place: Place, workload: Workload, framework: str) -> None:
        self._session, self._place, self._workload, self._framework = session, place, workload, framework
        self._gpu = place.gpus[0] if place.gpus else None
        elsewhere = "GPUs on other nodes are not read" if place.on_gpu else "it is read only from GPUs"
        self._meter = Meter("its sensors gave too few readings in the timed part" if place.gpus else elsewhere)
        self._opened = _Record(event="opened")
        self._pending: list[_Pending] = []
        self._runs: list[BenchRun] = []
        self._failure: _Record | None = None
        self._in_case = False  # Otherwise the probe is setting up what all cases need.

    def measure(self, ladders: Sequence[Ladder], inputs: Mapping[str, object]) -> list[BenchRun]:
        """Return one run for each ladder, in their order; after Ctrl-C, only those that had finished."""
        self._pending = [_Pending(list(ladder)) for ladder in ladders]
        where = "on all ranks" if self._place.parallel else f"on GPU {self._gpu.index}" if self._gpu else ""
        if self._session.interrupted:
            return []
        try:
            with (
                sampling(self._place.gpus, self._meter.take, self._meter.fail),
                self._session.dialog.task(f"Measuring {self._framework} {where}".strip(), total=len(ladders)) as task,
            ):
                while self._pending:
                    self._launch(inputs, task)
        except KeyboardInterrupt:
            self._session.interrupted = True
        return self._runs

    def unsupported(self, case: BenchCase, why: str) -> BenchRun:
        return self._run(_Pending([case]), status="unsupported", message=why)

    def _launch(self, inputs: Mapping[str, object], task: Task) -> None:
        """Start a probe for the pending cases. It ends at the first that fails."""
        place, method = self._place, self._session.method
        cases = [pending.ladder[0] for pending in self._pending]
        probe = probe_arguments(self._workload, self._framework, place, method, inputs, cases)
        self._failure, self._in_case = None, False
        launcher = place.launcher or self._start_child
        outcome, ending = launcher(probe, {**NO_PREALLOCATION, **place.variables}, lambda line: self._hear(line, task))
        if re.search(r"^Timeout \(", outcome.stderr, re.MULTILINE):
            ending = f"it made no progress for {method.timeout:g} s"
        if self._pending:
            failure = self._failure or _Record(event="failed", message=ending or "the probe ended early")
            self._after_failure(failure, outcome.stderr)

    def _start_child(
        self, probe: Sequence[str], variables: Mapping[str, str], on_line: Callable[[str], None]
    ) -> tuple[Outcome, str]:
        command = probe_command(self._session.environment.python, *probe)
        self._session.dialog.detail(shlex.join([*map("=".join, variables.items()), *command]))
        outcome = run(command, timeout=None, variables={**os.environ, **variables}, on_line=on_line)
        return outcome, f"the probe {outcome.ending}"

    def _hear(self, line: str, task: Task) -> None:
        record = next(read_records(line, _Record), None)
        if record is None:
            if line:
                self._session.dialog.detail(line)
        elif record.event == "opened":
            self._opened = record
        elif record.event == "failed":
            self._failure = self._failure or record
        elif record.event in ("case", "progress"):
            self._in_case, case = True, self._pending[0].ladder[0]
            status = " ".join(filter(None, (case.loop or case.test, case.precision)))
            task.update(done=len(self._runs) + record.share, status=status)
        elif record.event in ("measured", "unsupported"):
            self._in_case = False
            self._runs.append(self._finished(self._pending.pop(0), record))

    def _after_failure(self, failure: _Record, log: str) -> None:
        """Move the pending cases down their ladders, or count as failed those that cannot be measured."""
        if failure.kind == "input":
            raise InputError(failure.message, hint="Fetch the files again, or name others.")
        # XLA's autotuner can fail for want of memory, and say so only in its log.
        said = f"{failure.message}\n{log[-4000:]}" if "autotun" in failure.message.lower() else failure.message
        kind = "memory" if failure.kind == "error" and NO_MEMORY.search(said) else failure.kind
        failed, reason = self._pending[0].ladder[0], shortened(printable(failure.message), _LONGEST_REASON)
        if kind == "error" and self._in_case and self._pending[0].ladder[1:]:
            for pending in self._pending:
                case = pending.ladder[0]
                if pending.ladder[1:] and (case.techniques, case.precision) == (failed.techniques, failed.precision):
                    pending.notes.append(_fallback_note(pending.ladder.pop(0), pending.ladder[0], reason))
            return
        environment = f"--python {shlex.quote(self._session.environment.python)}"
        message, hint = printable(failure.message), f"`gpuup verify {self._framework} {environment}` tests the stack."
        if kind == "device":
            hint = f"`gpuup doctor {environment}` says why. --cpu measures the CPU."
        elif kind == "memory":
            message, hint = self._too_little_memory(failed.batch if self._in_case else None, reason)
        lines = [line for line in log.splitlines() if line.strip()][-25:]
        output = printable("\n".join(lines)) if kind == "error" else ""
        lost = 1 if self._in_case and kind != "device" else len(self._pending)
        for _ in range(lost):
            self._runs.append(
                self._run(self._pending.pop(0), status="failed", message=message, hint=hint, output=output)
            )

    def _too_little_memory(self, batch: int | None, reason: str) -> tuple[str, str]:
        """Return a message and a hint. Other programs are blamed only if the device reported their memory."""
        message = f"{'the GPU' if self._place.on_gpu else 'this machine'} has too little free memory"
        hints = []
        if batch:
            message += f" for batch {batch}"
            hints.append("Pass a smaller --batch.")
        if self._gpu and (used := self._gpu.memory_used_bytes or 0) >= 1 << 30:
            hints.append(f"Other programs held {format_size(used)} of it beforehand: end them.")
        return f"{message} ({reason})", " ".join(hints) or "Free some memory, and try again."

    def _finished(self, pending: _Pending, record: _Record) -> BenchRun:
        if record.event == "unsupported":
            return self._run(pending, status="unsupported", message=record.message)
        power, rates = self._meter.power(record.started, record.ended, record.items), record.rates
        busiest = max((gpu.busy_percent or 0 for gpu in self._place.gpus), default=0)
        if power and self._gpu and self._gpu.partition is not None:
            self._session.notes.append(f"GPU {self._gpu.index} is a partition, and power is the whole card's.")
        elif power and self._gpu and self._gpu.integrated:
            self._session.notes.append(f"GPU {self._gpu.index} is integrated, so its power may include the CPU's.")
        return self._run(
            pending,
            status="measured",
            ranks=record.ranks,
            throughput=Spread(median=statistics.median(rates), low=min(rates), high=max(rates), repeats=len(rates)),
            seconds=record.ended - record.started,
            warm_up_seconds=round(record.warm_up_seconds, 2),
            power=power,
            why_no_power="" if power else self._meter.problem,
            conditions=self._meter.conditions(record.started, record.ended),
            busy_percent=busiest if busiest >= _BUSY_PERCENT else None,
            accuracy=record.accuracy,
            losses=record.losses,
            latency_ms=record.latency_ms,
            deviation=record.deviation,
        )

    def _run(self, pending: _Pending, **fields: Any) -> BenchRun:
        opened, gpu = self._opened, self._gpu
        return BenchRun(
            **asdict(pending.ladder[0]),
            framework=self._framework,
            version=opened.version or None,
            device=gpu.name if gpu and opened.on_gpu else opened.device,  # Some engines know only a provider's name.
            on_gpu=opened.on_gpu,
            gpu=gpu.index if gpu else None,
            fell_back=bool(pending.notes),
            notes=tuple(pending.notes),
            **fields,
        )


def probe_arguments(
    workload: str,
    framework: str,
    place: Place,
    method: Method,
    inputs: Mapping[str, object],
    cases: Sequence[BenchCase],
) -> list[str]:
    """Return the module and the arguments of the probe that runs these cases."""
    job = {
        "workload": workload,
        "framework": framework,
        "inputs": inputs,
        "on_gpu": place.on_gpu,
        "vendor": place.gpus[0].vendor if place.gpus else None,
        "parallel": place.parallel,
        "repeats": method.repeats,
        "seconds": method.seconds,
        "timeout": method.timeout,
    }
    return ["bench.main", *(json.dumps(msgspec.to_builtins(value)) for value in (job, cases))]


def _fallback_note(failed: BenchCase, following: BenchCase, reason: str) -> str:
    tried = " and ".join(failed.techniques)
    instead = "the plain loop" if following.loop == "plain" else " and ".join(following.techniques)
    return f"The tuned loop could not run with {tried}, so it fell back to {instead}: {reason}"
