"""`gpuup detect`."""

import click
from msgspec import structs

from gpuup.cli.options import machine_options, terminal_options
from gpuup.report.output.detect import output_of
from gpuup.report.page import Page
from gpuup.report.terminal import Terminal
from gpuup.survey.look import take_snapshot
from gpuup.survey.snapshot import MachineChoice, Snapshot


@click.command("detect")
@machine_options()
@terminal_options()
def command(machine: MachineChoice, terminal: Terminal) -> int:
    """Show the GPUs, their driver and the host.

    It needs no ROCm, CUDA toolkit or root, and changes nothing.

    \b
    Examples:
      gpuup detect
      gpuup detect -v --device 0
      gpuup detect --json
      gpuup detect --for-gpu "RX 6800"
    """
    snapshot = take_snapshot(machine)
    chosen = snapshot.gpus
    if machine.devices:
        from gpuup.survey.selection import select_gpus

        chosen = select_gpus(snapshot, machine.devices)

    def render(page: Page, _: Snapshot) -> None:
        from gpuup.report.machine import render_machine

        render_machine(page, snapshot, chosen, verbose=terminal.verbose)

    terminal.show(structs.replace(snapshot, gpus=chosen), render, output_of)
    return 0
