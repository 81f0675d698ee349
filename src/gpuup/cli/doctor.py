"""`gpuup doctor`."""

from functools import partial
from importlib import import_module

import click

from gpuup.catalog.packages import framework_names, package_called
from gpuup.catalog.terms import Framework
from gpuup.cli.options import (
    environment_options,
    frameworks_argument,
    machine_options,
    source_options,
    terminal_options,
)
from gpuup.doctor.examination import examine
from gpuup.report.page import Page
from gpuup.report.terminal import Terminal
from gpuup.support.errors import InputError
from gpuup.support.text import in_words, normalise_name
from gpuup.survey.environment.facts import EnvironmentChoice
from gpuup.survey.indexes.sources import Sources
from gpuup.survey.snapshot import MachineChoice


@click.command("doctor")
@frameworks_argument(metavar="[FRAMEWORK]...")
@click.option("--markdown", is_flag=True, help="Print a report for an issue, without names or tokens.")
@click.option("--libraries", is_flag=True, help="List the copy of every library that each framework will load.")
@click.option("--fix", "repairs", is_flag=True, help="Try repairs, and apply those that make verification pass.")
@environment_options()
@machine_options(devices=False)
@source_options()
@terminal_options(asks=True)
def command(
    frameworks: tuple[Framework, ...],
    markdown: bool,
    libraries: bool,
    repairs: bool,
    where: EnvironmentChoice,
    machine: MachineChoice,
    sources: Sources,
    terminal: Terminal,
) -> int:
    """Find what keeps the frameworks off the GPU, without importing them.

    An error means that it will fail, and gives exit status 1. A warning is a risk.

    \b
    Examples:
      gpuup doctor
      gpuup doctor --fix
      gpuup doctor jax --env .venv --libraries
      gpuup doctor --markdown > report.md
      gpuup doctor --from snapshot.json
      gpuup doctor --for-gpu "GTX 1080"
    """
    frameworks = tuple(map(_framework_called, frameworks))
    if markdown and (terminal.as_json or libraries):
        raise InputError("--markdown, --json and --libraries are forms of one report", hint="Pass only one of them.")
    if (sources.index_url or sources.find_links) and not repairs:
        raise InputError("only --fix fetches packages", hint="Add --fix, or leave out --index-url and --find-links.")
    if repairs:
        if markdown or libraries or machine != MachineChoice():
            hint = "Leave out --markdown, --libraries and any other machine."
            raise InputError("--fix runs its trials on this machine, and prints only what they showed", hint=hint)
        return _fix(frameworks, where, sources, terminal)
    snapshot = examine(machine, where, frameworks, meanwhile=_load_checks)

    from gpuup.doctor.diagnosis import Diagnosis, diagnosis_of, for_machine
    from gpuup.report.diagnosis import render_all_libraries, render_diagnosis
    from gpuup.report.output.doctor import output_of
    from gpuup.survey.environment.absence import not_installed

    if absent := sorted(set(frameworks) - {stack.framework for stack in snapshot.stacks}):
        raise not_installed(absent[0], snapshot, where.words())
    if markdown:
        from gpuup.survey.redaction import redacted

        snapshot = redacted(snapshot)

    def render(page: Page, diagnosis: Diagnosis) -> None:
        if markdown:
            from gpuup.report.diagnosis_markdown import to_markdown

            page.verbatim(to_markdown(diagnosis, snapshot))
            return
        if libraries:
            render_all_libraries(page, diagnosis)
        render_diagnosis(
            page, diagnosis, verbose=terminal.verbose, options=where.words() if snapshot.origin == "live" else None
        )

    diagnosis = for_machine(diagnosis_of(snapshot), machine)
    terminal.show(diagnosis, render, output_of)
    return int(diagnosis.has_error)


def _load_checks() -> None:
    """Whatever is loaded while the driver wakes costs no time."""
    for module in ("gpuup.report.diagnosis", "gpuup.steps.journal", "packaging.requirements"):
        import_module(module)


def _framework_called(word: str) -> Framework:
    package = package_called(normalise_name(word))
    if package is None or package.kind != "framework":
        raise InputError(f"{word!r} is not a framework", hint=f"Name {in_words(framework_names(), 'or')}.")
    return package.name


def _fix(frameworks: tuple[Framework, ...], where: EnvironmentChoice, sources: Sources, terminal: Terminal) -> int:
    from gpuup.experiment.fix import fix
    from gpuup.report.output.doctor_fix import output_of
    from gpuup.report.repairs import render_repairs

    outcome = fix(frameworks, where, sources, terminal)
    terminal.show(outcome, partial(render_repairs, options=where.words()), output_of)
    return int(not outcome.ok)
