"""Puts a trial in force without touching the environment: variables for child processes, and packages in a clone."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import msgspec

from gpuup.catalog.finding import Finding
from gpuup.doctor.diagnose import diagnose
from gpuup.experiment.clone import clone_environment, unshare_files
from gpuup.experiment.trial import Trial, apply_trial
from gpuup.steps.change import Change
from gpuup.steps.trees import TRIAL_FOLDER
from gpuup.support.dialog import SILENT, Dialog
from gpuup.support.errors import GpuupError
from gpuup.support.redaction import map_strings
from gpuup.survey.environment.facts import Environment
from gpuup.survey.environment.interpreter import read_environment
from gpuup.survey.environment.stacks import add_stacks
from gpuup.survey.indexes.sources import Sources
from gpuup.survey.look import take_snapshot
from gpuup.survey.snapshot import MachineChoice, Snapshot
from gpuup.verification.launch import PackageChecks
from gpuup.verification.result import Result, failure_log

T = TypeVar("T")


class Sandbox:
    """Runs proofs and diagnoses for trials. The caller holds the environment's lock, and closes this."""

    def __init__(
        self, environment: Environment, variables: Mapping[str, str], sources: Sources, dialog: Dialog
    ) -> None:
        self.original = environment
        self.sources = sources
        self._variables = variables
        self._dialog = dialog
        # It lies inside the environment, since hard links do not cross file systems.
        self._clone = Path(environment.prefix, TRIAL_FOLDER)
        self._cloned_for: object = None

    def close(self) -> None:
        if self.original.kind != "system" and self._clone.exists():
            shutil.rmtree(self._clone)
        self._cloned_for = None

    def look(self, trial: Trial, *, in_place: bool = False) -> Snapshot:
        """Returns the machine as the trial leaves it. With `in_place`, the environment is the original."""
        is_cloned = trial.changes_environment and not in_place
        return self._snapshot(self._prepared_clone(trial) if is_cloned else Path(self.original.python), trial)

    def prove(self, proof: PackageChecks, trial: Trial, snapshot: Snapshot) -> tuple[Result, ...]:
        variables = trial.variables(self._variables)
        if snapshot.environment and snapshot.environment.prefix == self.original.prefix:
            variables["PYTHONDONTWRITEBYTECODE"] = "1"
        return self._for_original(proof.run(snapshot, variables, self._dialog), tuple[Result, ...])

    def diagnose(
        self, frameworks: Sequence[str], trial: Trial, snapshot: Snapshot, results: Sequence[Result] = ()
    ) -> tuple[Finding, ...]:
        examined = add_stacks(snapshot, frameworks=frameworks, variables=trial.variables(self._variables))
        return self._for_original(diagnose(examined, log=failure_log(results)), tuple[Finding, ...])

    def _snapshot(self, python: Path, trial: Trial) -> Snapshot:
        variables = trial.variables(self._variables)
        return take_snapshot(MachineChoice(), read_environment(python, variables), variables=variables)

    def _for_original(self, value: T, kind: type[T]) -> T:
        """Returns the value with the clone's paths turned into the original's."""
        document = map_strings(msgspec.to_builtins(value), lambda s: s.replace(str(self._clone), self.original.prefix))
        return msgspec.convert(document, kind)

    def _prepared_clone(self, trial: Trial) -> Path:
        python = self._clone / "bin" / "python"
        wanted = (trial.settings, trial.update, trial.reinstall, trial.remove, trial.copies, trial.discards)
        if wanted != self._cloned_for:
            self.close()
            try:
                clone_environment(Path(self.original.prefix), self._clone)
                with Change(self._clone, "trial", self._dialog) as change:
                    apply_trial(change, trial, self._snapshot(python, trial), self.sources)
                    change.dialog = SILENT  # What becomes of the clone's files is of no interest to the user.
                unshare_files(self._clone)
            except OSError as error:
                raise GpuupError(f"the environment cannot be cloned: {error.strerror}") from error
            self._cloned_for = wanted
        return python
