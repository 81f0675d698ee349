"""`doctor --fix`: finds repairs in trials, then applies those that made verification pass."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from gpuup.catalog.finding import Finding, Remedy
from gpuup.doctor.fixes import shell_line
from gpuup.experiment.failed_checks import checks_program, failures, is_worth_a_search
from gpuup.experiment.sandbox import Sandbox
from gpuup.experiment.search import RepairSearch, Setback, TrialOutcome, obstacle_to, passing
from gpuup.experiment.trial import Repair, apply_trial, package_changes
from gpuup.experiment.variation import Variation
from gpuup.experiment.why import find_why
from gpuup.install.existing import record_update
from gpuup.steps.change import Change, recover
from gpuup.steps.locking import hold
from gpuup.support.dialog import Dialog
from gpuup.support.errors import GpuupError
from gpuup.support.folders import can_write
from gpuup.survey.environment.facts import Environment, EnvironmentChoice
from gpuup.survey.environment.interpreter import find_environment, installed_frameworks, read_environment
from gpuup.survey.environment.locating import refuse_others_environment
from gpuup.survey.indexes.sources import Sources
from gpuup.verification.launch import PackageChecks
from gpuup.verification.result import Result
from gpuup.verification.verdict import Verdict, verdict_of

# A "proven" repair passed its trial, and only the user can make it.
RepairStatus = Literal["fixed", "proven", "untried", "failed"]


class RepairOutcome(Struct, frozen=True, kw_only=True):
    """What became of one finding."""

    id: str
    status: RepairStatus
    summary: str
    repair: str
    reason: str = ""  # This says why it failed or was not tried, or where to make a proven one.
    commands: tuple[str, ...] = ()  # These are quoted shell lines.


class Repairs(Struct, frozen=True, kw_only=True):
    environment: str
    repairs: tuple[RepairOutcome, ...]
    changes: tuple[str, ...] = ()  # These are of packages.
    # These two hold with the fixed and the proven repairs in force.
    results: tuple[Result, ...]
    findings: tuple[Finding, ...]

    @property
    def verdict(self) -> Verdict:
        """It is of the environment as it stands, which a repair that only the user can make leaves unproven."""
        tried = verdict_of(self.results)
        is_pending = any(repair.status == "proven" for repair in self.repairs)
        return Verdict.NOT_PROVEN if is_pending and tried is Verdict.PROVEN else tried

    @property
    def ok(self) -> bool:
        """Tells whether a plain `python` now works."""
        return self.verdict.is_success() and not any(finding.severity == "error" for finding in self.findings)


def fix(frameworks: Sequence[str], where: EnvironmentChoice, sources: Sources, dialog: Dialog) -> Repairs:
    environment = find_environment(where)
    prefix = Path(environment.prefix)
    with ExitStack() as stack:
        if environment.kind != "system" and can_write(prefix):
            refuse_others_environment(Path(environment.python))
            stack.enter_context(hold(prefix, dialog))
            recover(prefix, dialog)
            if Path(environment.python).exists():
                environment = read_environment(Path(environment.python))
        installed = installed_frameworks(environment) if Path(environment.python).exists() else ()
        if not installed:
            raise GpuupError(
                f"no framework is installed in {prefix}, so no repair can be proven there",
                hint="Name another environment with --env, or install one: `gpuup install torch`.",
            )
        # The proof is of the original's frameworks, so that removing one is never a repair.
        proof = PackageChecks(packages=tuple(frameworks or installed))
        others = tuple(name for name in installed if name not in proof.packages)
        guard = PackageChecks(packages=others, quick=True) if others else None
        with closing(Sandbox(environment, os.environ, sources, dialog)) as sandbox:
            search = RepairSearch(sandbox, proof, proof.packages, guard, dialog)
            outcome, left = _with_experiments(search.run(), search, sandbox, dialog)
        trial, changes = outcome.trial, package_changes(outcome.trial, environment).lines
        if trial.changes_environment:
            question = f"With this, {', '.join(sorted(passing(outcome.results)))} passed verification. Change {prefix}?"
            dialog.require_consent(question, [*(repair.describe() for repair in trial.repairs), *changes])
            results = _apply(outcome, proof, sandbox, dialog)
            findings = sandbox.diagnose(proof.packages, trial, sandbox.look(trial, in_place=True), results)
            outcome = TrialOutcome(trial=trial, findings=findings, results=results)
    return Repairs(
        environment=environment.prefix,
        repairs=(*map(_made, trial.repairs), *left, *_not_made(outcome, search.setbacks, environment)),
        changes=changes,
        results=outcome.results,
        findings=outcome.findings,
    )


def _with_experiments(
    outcome: TrialOutcome, search: RepairSearch, sandbox: Sandbox, dialog: Dialog
) -> tuple[TrialOutcome, list[RepairOutcome]]:
    """Search as `why` does for what the rules' repairs leave failing. Also return the cures that gpuup cannot make."""
    environment = sandbox.original
    left: list[RepairOutcome] = []
    for framework in sorted(failures(outcome.results)):
        own = [result for result in outcome.results if result.framework == framework]
        if not failures(own) or not is_worth_a_search(own):  # An earlier cure may have served it too.
            continue
        checks = PackageChecks(packages=(framework,), quick=verdict_of(own) is Verdict.FAILED)
        program = checks_program(checks, environment, outcome.trial.variables(os.environ))
        try:
            answer = find_why(program, sandbox.sources, dialog, cpu=True, ask=False)
        except GpuupError as error:
            dialog.warn(f"No experiment could be made: {error.message}")
            break
        findings = [replace(finding, frameworks=(framework,)) for finding in answer.findings]
        repairs = [_repair_for(*proved, environment) for proved in zip(answer.cure, findings, strict=False)]
        if repairs and all(repairs):
            outcome = search.with_cure(outcome, list(filter(None, repairs)))
        else:
            left += map(_left_to_the_user, findings[: len(answer.cure)])
    return outcome, left


def _repair_for(variation: Variation, finding: Finding, environment: Environment) -> Repair | None:
    if variation.remedy:
        return None if obstacle_to(variation.remedy, environment) else Repair(finding=finding, remedy=variation.remedy)
    paths = list(map(Path, variation.files))
    is_own = environment.kind != "system" and can_write(Path(environment.prefix))
    is_inside = all(path.is_relative_to(environment.prefix) and not path.is_symlink() for path in paths)
    if not (is_own and paths and is_inside):
        return None
    discards = tuple(str(path.relative_to(environment.prefix)) for path in paths)
    return Repair(finding=finding, remedy=Remedy(), discards=discards)


def _left_to_the_user(finding: Finding) -> RepairOutcome:
    return RepairOutcome(
        id=finding.id,
        status="proven",
        summary=finding.summary,
        repair=finding.fix,
        reason=finding.fix,
        commands=finding.commands,
    )


def _apply(outcome: TrialOutcome, proof: PackageChecks, sandbox: Sandbox, dialog: Dialog) -> tuple[Result, ...]:
    """Makes the trial's changes to the environment itself, and returns the results of the proof there."""
    trial = outcome.trial
    with Change(Path(sandbox.original.prefix), "gpuup doctor --fix", dialog) as change:
        apply_trial(change, trial, sandbox.look(trial, in_place=True), sandbox.sources)
        snapshot = sandbox.look(trial, in_place=True)
        results = sandbox.prove(proof, trial, snapshot)
        if not passing(results) >= passing(outcome.results):
            failed = next((result.message for result in results if result.status != "passed"), "")
            raise GpuupError(f"the repair passed its trial, but not in place: {failed}", hint="It was rolled back.")
        record_update(change, trial.update, snapshot, sandbox.sources, results)
    return results


def _made(repair: Repair) -> RepairOutcome:
    finding, variables = repair.finding, repair.remedy.shell_variables
    lines = tuple(shell_line(name, value) for name, value in variables.items())
    is_the_stated_fix = bool(variables) and (repair.remedy == finding.remedies[0] or lines == finding.commands)
    return RepairOutcome(
        id=finding.id,
        status="proven" if variables else "fixed",
        summary=finding.summary,
        repair=repair.describe(),
        reason=finding.fix if is_the_stated_fix else "",
        commands=lines,
    )


def _not_made(outcome: TrialOutcome, setbacks: Sequence[Setback], environment: Environment) -> Iterator[RepairOutcome]:
    usual_reason = {
        Verdict.FAILED: "gpuup cannot try it",
        Verdict.PROVEN: "verification passes without it",
        Verdict.NOT_PROVEN: "verification could not be run to its end",
    }[verdict_of(outcome.results)]
    for finding in (finding for finding in outcome.findings if finding.severity == "error"):
        own = [setback for setback in setbacks if setback.repair.finding.id == finding.id]
        obstacle = next(filter(None, (obstacle_to(remedy, environment) for remedy in finding.remedies)), None)
        for repair, reason in dict.fromkeys((setback.repair.describe(), setback.reason) for setback in own):
            yield RepairOutcome(id=finding.id, status="failed", summary=finding.summary, repair=repair, reason=reason)
        if obstacle or not own:
            yield RepairOutcome(
                id=finding.id,
                status="untried",
                summary=finding.summary,
                repair=finding.fix,
                reason=obstacle or usual_reason,
                commands=finding.commands,
            )
