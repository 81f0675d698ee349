"""Reruns one program under variations, judges each run, and keeps the record of all."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from gpuup.catalog.packages import frameworks
from gpuup.experiment.containment import Overlays
from gpuup.experiment.copies import Copies
from gpuup.experiment.private_values import masked
from gpuup.experiment.reduction import Group
from gpuup.experiment.running import DEFAULT_TIMEOUT, TrialProgram, TrialRun
from gpuup.experiment.symptoms import GPU, SKIPS, complaint, failing_statement, paths_in_error, signature
from gpuup.experiment.variation import Variation
from gpuup.probes import witness
from gpuup.support.dialog import Dialog, Task
from gpuup.support.errors import GpuupError
from gpuup.survey.machine.facts import Gpu
from gpuup.survey.machine.sensors.use import noting_gpu_use

# A process maps one of these once it has a context on a GPU. That serves where the driver names no process.
_GPU_MEMORY = r"/dev/(nvidia-uvm|kfd|dri/render|dxg)"
# A rerun gets this many times as long as the failure took, and these seconds more, to get past it.
_PATIENCE, _EXTRA_SECONDS = 3, 30
_MOST_ADMISSIONS = 5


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
        statement, environment = failing_statement(self.first, self._program.scripts), self._program.environment
        # Without a cache's entry, a program rightly computes where it would have read.
        is_cache = any("cache" in path.lower() for variation in variations for path in variation.files)
        if statement is None or environment is None or is_cache:
            return self.symptom(variations)
        code = f"{Path(witness.__file__).read_text()}\nwatch({os.path.basename(statement[0])!r}, {statement[1]})"
        try:
            (self._scratch / "witness").write_text(f"import sys; exec({code!a}, {{}})\n")
        except OSError:  # A limit on the size of files may be the fault.
            return self.symptom(variations)
        place = f"{environment.site_packages[0]}/zz_gpuup_witness.pth"
        watching = Variation(id="witness", change="", fix="", files={place: str(self._scratch / "witness")})
        if not self.containment.can_vary(watching):
            return self.symptom(variations)
        run = self._run((*variations, watching), self._time_limit() * _PATIENCE)
        if witness.STARTED in run.stderr and witness.REACHED not in run.stderr:
            self._noted(variations, SKIPS, run.seconds)
            return None
        if self._complaint(run):  # Tracing may have upset it.
            return self.symptom(variations)
        return self._noted(variations, "", run.seconds)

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
        with noting_gpu_use(self._gpus) as noted:
            run = self.containment.run(variations, timeout, patterns)
        if noted.used is None:
            return run
        return replace(run, mapped=(*(name for name in run.mapped if name != GPU), *([GPU] if noted.used else [])))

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
