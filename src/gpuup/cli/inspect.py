"""`gpuup inspect`: the GPU targets inside libraries, wheels and folders."""

import functools
import os

import click

from gpuup.binaries.inventory import Inventory
from gpuup.binaries.scan import is_required_somewhere, is_url, scan
from gpuup.catalog.packages import framework_names
from gpuup.catalog.terms import Framework
from gpuup.cli.options import environment_options, machine_options, terminal_options
from gpuup.report.inventory import render_inspection
from gpuup.report.output.inspect import output_of
from gpuup.report.terminal import Terminal
from gpuup.support.errors import InputError
from gpuup.survey.environment.facts import Environment, EnvironmentChoice
from gpuup.survey.inspection import Inspection, inspection_of
from gpuup.survey.snapshot import MachineChoice, Snapshot


@click.command("inspect")
@click.argument("sources", nargs=-1, metavar="[PATH|URL]...", type=click.Path(readable=False))
@click.option(
    "--framework", type=click.Choice(framework_names()), help="Count only the libraries that this one requires."
)
@click.option("--download", is_flag=True, help="Download a wheel URL and read all of it.")
@click.option("--no-verdict", is_flag=True, help="List the targets, and judge them for no GPU.")
@environment_options()
@machine_options()
@terminal_options()
def command(
    sources: tuple[str, ...],
    framework: Framework | None,
    download: bool,
    no_verdict: bool,
    where: EnvironmentChoice,
    machine: MachineChoice,
    terminal: Terminal,
) -> int:
    """Show which GPUs the code in libraries and wheels runs on.

    Takes libraries, programs, folders, environments, wheels and wheel URLs; with none, the Python environment. It
    needs no vendor tool, and runs nothing that it reads. Of a URL it reads only the file list and metadata.

    Exits with 1 if a GPU is not served or that cannot be told, and with 2 if a named file cannot be read.

    \b
    Examples:
      gpuup inspect .venv
      gpuup inspect libtorch_hip.so --for-gpu "RX 6700 XT"
      gpuup inspect dist/*.whl --for-gpu sm_120 --for-driver 570.26
      gpuup inspect --framework jax --json
    """
    environment = None
    if not sources or where != EnvironmentChoice():
        from gpuup.survey.environment.interpreter import find_environment

        environment = find_environment(where)
    if no_verdict and machine != MachineChoice():
        raise InputError("--no-verdict judges for no GPU, so it takes no options that name one", hint="Leave one out.")
    if download and not any(map(is_url, sources)):
        raise InputError("--download reads wheel URLs, and none was named", hint="Name one, or leave it out.")
    snapshot = None if no_verdict else _look(machine, environment, framework)
    inventory = _read(sources, environment, framework, download, terminal, snapshot)
    unreadable = [problem for problem in inventory.problems if problem.named]
    if len(unreadable) == len(sources) > 0 and not inventory.files[len(unreadable) :] and not inventory.targets:
        first, *others = (f"cannot read {problem.path}: {problem.message}" for problem in unreadable)
        raise InputError(
            first, details=others, hint="Name a library, a program, a folder or a wheel, whole and readable."
        )
    has_code = any(file.targets or file.unread or file.kpack_paths for file in inventory.files) or inventory.unseen
    is_asked = has_code or machine != MachineChoice()
    inspection = inspection_of(inventory, snapshot if is_asked else None, machine.devices, framework)
    terminal.show(inspection, functools.partial(render_inspection, verbose=terminal.verbose), output_of)
    return _exit_status(inspection)


def _read(
    sources: tuple[str, ...],
    environment: Environment | None,
    framework: Framework | None,
    download: bool,
    terminal: Terminal,
    snapshot: Snapshot | None,
) -> Inventory:
    if environment and framework:
        from gpuup.binaries.installed import scan_framework

        stacks = snapshot.stacks if snapshot else ()
        loaded = [each.path for stack in stacks if stack.framework == framework for each in stack.libraries]
        # A system's libraries may be built for fewer GPUs than the framework that loads them.
        required = [path for path in loaded if is_required_somewhere(os.path.basename(path))]
        return scan_framework(environment.site_packages, framework, quick=False, also=(*sources, *required))
    if environment:
        sources = (
            *sources,
            *([environment.prefix] if environment.kind != "system" else ()),
            *environment.site_packages,
        )
    return scan(sources, download=download, dialog=terminal)


def _look(machine: MachineChoice, environment: Environment | None, framework: Framework | None) -> Snapshot:
    """Return the machine. On this very machine, that includes the libraries that the framework would load."""
    from gpuup.survey.look import take_snapshot

    snapshot = take_snapshot(machine, environment)
    if not (environment and framework and snapshot.origin == "live"):
        return snapshot
    from gpuup.survey.environment.stacks import add_stacks

    return add_stacks(snapshot, frameworks=(framework,))


def _exit_status(inspection: Inspection) -> int:
    if any(problem.named for problem in inspection.problems):
        return 2
    is_served = not inspection.all_hidden and all(verdict.serves for verdict in inspection.verdicts)
    return int(bool(inspection.problems) or not is_served)
