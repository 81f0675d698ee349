"""`gpuup verify`."""

import os
from pathlib import Path

import click
from msgspec import Struct, convert
from msgspec.structs import replace

from gpuup.catalog.finding import Finding
from gpuup.catalog.packages import frameworks as framework_records
from gpuup.cli.options import PATH, environment_options, frameworks_argument, machine_options, terminal_options
from gpuup.doctor.failures import causes_of
from gpuup.install.upkeep.proofs import note_proofs
from gpuup.report.findings import render_findings
from gpuup.report.output.verify import Output
from gpuup.report.page import Page
from gpuup.report.terminal import Terminal
from gpuup.report.verification import render_results
from gpuup.steps.settings import refresh_hook
from gpuup.support.errors import InputError, NoGpuError
from gpuup.survey.environment.absence import not_installed
from gpuup.survey.environment.facts import EnvironmentChoice
from gpuup.survey.environment.interpreter import find_environment, installed_frameworks
from gpuup.survey.look import take_snapshot
from gpuup.survey.snapshot import MachineChoice
from gpuup.verification.launch import DEFAULT_TIMEOUT, PackageChecks
from gpuup.verification.libtorch import NAME as LIBTORCH
from gpuup.verification.names import packages_to_verify
from gpuup.verification.result import Result
from gpuup.verification.verdict import Verdict, describe_verdict, verdict_of


class Verification(Struct, frozen=True, kw_only=True):
    verdict: Verdict
    results: tuple[Result, ...]
    findings: tuple[Finding, ...]
    python: str | None

    @property
    def blames_machine(self) -> bool:
        from gpuup.install.planning import blames_machine

        return blames_machine(self.findings)


@click.command("verify")
@frameworks_argument(LIBTORCH, metavar="[FRAMEWORK]...")
@environment_options()
@machine_options(elsewhere=False)
@click.option("--cpu", is_flag=True, help="Verify on the CPU, even if there is a GPU.")
@click.option("--require-gpu", is_flag=True, help="Fail unless every framework passes on a GPU.")
@click.option("--libtorch", type=PATH, metavar="PREFIX", help="Verify this libtorch rather than the torch wheel's.")
@click.option("--quick", is_flag=True, help="Leave out the optional compilers: torch.compile and TensorFlow's XLA.")
@click.option(
    "--timeout",
    type=click.IntRange(1, 86400),
    default=int(DEFAULT_TIMEOUT),
    metavar="SECONDS",
    show_default=True,
    help="The time limit of each check.",
)
@terminal_options()
def command(
    frameworks: tuple[str, ...],
    where: EnvironmentChoice,
    machine: MachineChoice,
    cpu: bool,
    require_gpu: bool,
    libtorch: Path | None,
    quick: bool,
    timeout: int,
    terminal: Terminal,
) -> int:
    """Prove that frameworks compute right numbers on each GPU.

    FRAMEWORK is torch, jax, tensorflow, onnxruntime, migraphx, libtorch, or a GPU package such as cupy or your own
    extension. The default is each one that is installed; libtorch, which takes a C++ build, has to be named.

    \b
    Examples:
      gpuup verify
      gpuup verify torch jax --env .venv --device 1
      gpuup verify libtorch --libtorch ~/libtorch
    """
    if cpu and (require_gpu or machine.devices):
        raise InputError("--cpu contradicts --require-gpu and --device", hint="Leave one of them out.")
    names = [*frameworks, *([LIBTORCH] if libtorch else [])]
    stands_alone = libtorch and set(names) == {LIBTORCH} and where == EnvironmentChoice()
    environment = None if stands_alone else find_environment(where)
    snapshot = take_snapshot(machine, environment)
    names = packages_to_verify(names, snapshot, terminal, cpu=cpu)
    for package in framework_records():
        # A system may hold part of such a package, and a failed import would not say which.
        if environment and package.loose_module and package.name in set(names) - set(installed_frameworks(environment)):
            raise not_installed(package.name, snapshot, where.words())
    if require_gpu and not snapshot.gpus:
        raise NoGpuError("this machine has no GPU that gpuup serves", hint="`gpuup detect` shows what was found.")
    if environment:
        refresh_hook(environment)
    if environment and environment.settings and (require_gpu or machine.devices):
        # These options ask for the GPU, also of a framework that was installed with --cpu.
        snapshot = replace(
            snapshot, environment=replace(environment, settings=replace(environment.settings, on_cpu=()))
        )
    checks = PackageChecks(
        packages=tuple(names), devices=machine.devices, cpu=cpu, timeout=timeout, quick=quick, libtorch=libtorch
    )
    results = checks.run(snapshot, os.environ, terminal)
    note_proofs(results, replace(snapshot, environment=environment))
    if not snapshot.gpus and not cpu and any(result.status == "passed" for result in results):
        terminal.note("This machine has no GPU that gpuup serves, so the CPU is verified.")
    findings = causes_of(results, snapshot, cpu=cpu)
    if environment and verdict_of(results) is Verdict.FAILED:
        from gpuup.experiment.failed_checks import with_proved_cause

        findings = with_proved_cause(findings, checks, results, environment, terminal)
    verification = Verification(
        verdict=verdict_of(results),
        results=results,
        findings=findings,
        python=environment.python if environment else None,
    )
    terminal.show(
        verification,
        lambda page, value: _render(page, value, verbose=terminal.verbose),
        output=lambda value: convert(value, Output, from_attributes=True),
    )
    return verification.verdict.exit_status()


def _render(page: Page, verification: Verification, *, verbose: bool) -> None:
    render_results(page, verification.results, verbose=verbose)
    if verification.findings:
        page.blank()
        render_findings(page, verification.findings)
    elif verification.verdict is Verdict.FAILED and not verbose:
        page.labelled("hint", "`gpuup doctor --fix` searches further. With -v, all of the output is shown.")
    elif verification.verdict is Verdict.NOT_PROVEN:
        page.text(describe_verdict(verification.results))
