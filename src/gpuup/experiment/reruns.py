"""Reruns one program under variations, judges each run, and keeps the record of all."""

import inspect
import os
import re
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from gpuup.catalog.packages import frameworks, packages
from gpuup.experiment.containment import Overlays
from gpuup.experiment.copies import Copies
from gpuup.experiment.private_values import masked
from gpuup.experiment.reduction import Group
from gpuup.experiment.running import DEFAULT_TIMEOUT, TrialProgram, TrialRun
from gpuup.experiment.symptoms import GPU, SKIPS, complaint, failing_statement, paths_in_error, signature
from gpuup.experiment.variation import Variation
from gpuup.probes import allocations, witness
from gpuup.support.dialog import Dialog, Task
from gpuup.support.errors import GpuupError
from gpuup.survey.machine.facts import Gpu
from gpuup.survey.machine.sensors.use import noting_gpu_use

# A process maps one of these once it has a context on a GPU. That serves where the driver names no process.
_GPU_MEMORY = r"/dev/(nvidia-uvm|kfd|dri/render|dxg)"
# A rerun gets this many times as long as the failure took, and these seconds more, to get past it.
_PATIENCE, _EXTRA_SECONDS = 3, 30
_MOST_ADMISSIONS = 5
_ABOUT_ARRAYS = (allocations.USED, allocations.UNUSED, allocations.UNKNOWN)


class Experiment(Struct, frozen=True, kw_only=True):
    changes: tuple[str, ...]
    outcome: Literal["passes", "fails", "fails as before", "fails differently"]
    symptom: str
    seconds: float


class Reruns:
    def __init__(
        self, program: TrialProgram, gpus: Sequence[Gpu], containment: Overlays | Copies, scratch: Path, dialog: Dialog
    ) -> None:
        """Run the program for the first time. If it loads a framework, it has to use one of `gpus`."""
        self._program = program
        self._gpus = gpus
        self._scratch = scratch
        self._dialog = dialog
        self.task = Task()
        self.containment = containment
        modules = [record.module or record.name.replace("-", "_") for record in packages().values() if not record.host]
        self._counting = self._at_start(allocations, modules) if gpus else None
        self.first = self._run((), program.timeout or DEFAULT_TIMEOUT)
        self.failure = complaint(self.first, program, needs_gpu=bool(gpus))
        outcome: Literal["passes", "fails"] = "fails" if self.failure else "passes"
        self.experiments = [Experiment(changes=(), outcome=outcome, symptom=self.failure, seconds=self.first.seconds)]
        self.complaints: dict[Group, str] = {}

    def symptom(self, variations: Group) -> str:
        try:
            run = self._run(variations, self._time_limit())
        except GpuupError as error:
            return self._noted(variations, ": ".join((error.message, *error.details)), 0)
        return self._noted(variations, self._complaint(run), run.seconds)

    def symptom_of_cure(self, variations: Group) -> str | None:
        """Run with a witness, which tells whether the statement that failed is still carried out."""
        statement = failing_statement(self.first, self._program.scripts)
        # Without a cache's entry, a program rightly computes where it would have read.
        is_cache = any("cache" in path.lower() for variation in variations for path in variation.files)
        watching = statement and not is_cache and self._at_start(witness, os.path.basename(statement[0]), statement[1])
        if not watching:
            return self.symptom(variations)
        run = self._run((*variations, watching), self._time_limit() * _PATIENCE)
        if witness.STARTED in run.stderr and witness.REACHED not in run.stderr:
            self._noted(variations, SKIPS, run.seconds)
            return None
        if self._complaint(run):  # Tracing may have upset it.
            return self.symptom(variations)
        return self._noted(variations, "", run.seconds)

    def _at_start(self, probe: ModuleType, *arguments: object) -> Variation | None:
        """Return the variation by which Python calls the probe's `watch` as it starts, if that can be arranged."""
        if (environment := self._program.environment) is None:
            return None
        name, code = probe.__name__.rpartition(".")[2], f"{inspect.getsource(probe)}\nwatch(*{arguments!r})"
        try:
            (self._scratch / name).write_text(f"import sys; exec({code!a}, {{}})\n")
        except OSError:  # A limit on the size of files may be the fault.
            return None
        files: dict[str, str | None] = {
            f"{environment.site_packages[0]}/zz_gpuup_{name}.pth": str(self._scratch / name)
        }
        variation = Variation(id=name, change="", fix="", files=files)
        return variation if self.containment.can_vary(variation) else None

    def _time_limit(self) -> float:
        if self.first.ending == "stopped":
            return self.first.seconds
        return self._program.timeout or self.first.seconds * _PATIENCE + _EXTRA_SECONDS

    def _complaint(self, run: TrialRun) -> str:
        return complaint(run, self._program, needs_gpu=bool(self._gpus), first=self.first)

    def _run(self, variations: Group, timeout: float) -> TrialRun:
        """Run once, and again if the containment was what kept the program from a file."""
        run = self._run_once(variations, timeout)
        for _ in range(_MOST_ADMISSIONS):
            if not self.containment.admit(paths_in_error(run, self._program.folder)):
                break
            run = self._run_once(variations, timeout)
        variables = self._program.variables
        return replace(run, stdout=masked(run.stdout, variables), stderr=masked(run.stderr, variables))

    def _run_once(self, variations: Group, timeout: float) -> TrialRun:
        folders = {each.name: re.escape(each.compiled_part or each.module or each.name) for each in frameworks()}
        loaded = {name: rf"-packages/{folder}/|/lib{folder}\w*\.so" for name, folder in folders.items()}
        patterns = {GPU: _GPU_MEMORY, **loaded} if self._gpus else {}
        counting = [self._counting] if self._counting else []
        with noting_gpu_use(self._gpus) as noted:
            run = self.containment.run([*variations, *counting], timeout, patterns)
        is_used = GPU in run.mapped if noted.used is None else noted.used
        said = {line for line in _ABOUT_ARRAYS if line in run.stderr}
        if allocations.USED in said or said == {allocations.UNUSED}:  # The frameworks know better than the driver.
            is_used = allocations.USED in said
        stderr = re.sub("|".join(_ABOUT_ARRAYS), "", run.stderr)
        others = tuple(name for name in run.mapped if name != GPU)
        lines = run.lines - run.stderr.count("\n") + stderr.count("\n")
        return replace(run, stderr=stderr, lines=lines, mapped=(*others, GPU) if is_used else others)

    def _noted(self, variations: Group, symptom: str, seconds: float) -> str:
        changes = tuple(variation.change for variation in variations)
        experiment = Experiment(changes=changes, outcome="passes", symptom=symptom, seconds=seconds)
        if symptom:
            is_same = signature(symptom) == signature(self.failure)
            experiment = replace(experiment, outcome="fails as before" if is_same else "fails differently")
        self.experiments.append(experiment)
        self.complaints[variations] = symptom
        what = "; ".join(changes) if len(changes) < 3 else f"{len(changes)} changes"
        self._dialog.detail(f"run {len(self.experiments)}, {what or 'unchanged'}: {experiment.outcome} {symptom}")
        self.task.update(status=f"{len(self.experiments)} runs")
        return signature(symptom)
