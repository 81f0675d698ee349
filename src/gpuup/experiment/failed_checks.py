"""Searches for the cause of a failed verification, with the array checks as the program."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from gpuup.catalog.finding import Finding
from gpuup.experiment.running import TrialProgram
from gpuup.support.dialog import Dialog
from gpuup.support.errors import GpuupError
from gpuup.survey.environment.facts import Environment
from gpuup.survey.environment.interpreter import read_environment
from gpuup.survey.indexes.sources import Sources
from gpuup.survey.look import take_snapshot
from gpuup.survey.snapshot import MachineChoice
from gpuup.verification.launch import PackageChecks
from gpuup.verification.result import Result
from gpuup.verification.verdict import verdict_of

# The working folder and the user's PYTHON variables reach the framework's interpreter, but not this one.
_START = ("-E", "-c", f"import sys; del sys.path[0]; from {__name__} import main; sys.exit(main(*sys.argv[1:]))")


def failures(results: Sequence[Result]) -> set[str]:
    """Return the frameworks that failed any check, also an optional one such as torch.compile."""
    return {
        result.framework
        for result in results
        if result.status == "failed" or any(check.status == "failed" for check in result.checks)
    }


def is_worth_a_search(results: Sequence[Result]) -> bool:
    """Tell whether reruns may help. They cannot with wrong numbers, a CPU build or no GPU, and a hang is too slow."""
    checks = [check for result in results for check in result.checks if check.status == "failed"]
    is_settled = any(check.wrong_numbers or (check.conclusive and check.name == "device") for check in checks)
    return not is_settled and not any("timed out" in result.message for result in results)


def checks_program(checks: PackageChecks, environment: Environment, variables: Mapping[str, str]) -> TrialProgram:
    words = (sys.executable, *_START, environment.python, msgspec.json.encode(checks).decode())
    return TrialProgram(words=words, folder=os.getcwd(), variables=dict(variables), environment=environment)


def with_proved_cause(
    findings: tuple[Finding, ...],
    checks: PackageChecks,
    results: Sequence[Result],
    environment: Environment,
    dialog: Dialog,
) -> tuple[Finding, ...]:
    """Return the findings of a failed verification. If none is an error, the shell's variables are searched first."""
    failed = [result for result in results if result.status == "failed"]
    if (
        not failed
        or not is_worth_a_search(failed)
        or checks.libtorch
        or any(finding.severity == "error" for finding in findings)
    ):
        return findings
    from gpuup.experiment.why import find_why

    program = checks_program(replace(checks, packages=(failed[0].framework,), quick=True), environment, os.environ)
    try:
        answer = find_why(program, Sources(offline=True), dialog, cpu=True, ask=False, brief=True)
    except GpuupError as error:
        dialog.detail(f"No experiment could be made: {error.message}")
        return findings
    return tuple(replace(finding, frameworks=(failed[0].framework,)) for finding in answer.findings) or findings


def main(python: str, job: str) -> int:
    """Run the checks, print what failed, and return an exit status."""
    try:
        snapshot = take_snapshot(MachineChoice(), read_environment(Path(python)))
        results = PackageChecks(**json.loads(job)).run(snapshot, os.environ)
    except GpuupError as error:
        print(*error.details, f"Error: {error.message}", sep="\n", file=sys.stderr)
        return 1
    for result in results:
        messages = [check.message for check in result.checks if check.status == "failed"]
        if messages or result.message:
            print(result.output, f"Error: {result.message or messages[0]}", sep="\n", file=sys.stderr)
    return int(bool(failures(results)) or not verdict_of(results).is_success())
