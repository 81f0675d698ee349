"""`gpuup host`."""

import sys
from pathlib import Path

import click

from gpuup.cli.options import PATH, machine_options, terminal_options
from gpuup.report.terminal import Terminal
from gpuup.support.text import printable
from gpuup.survey.snapshot import MachineChoice


@click.command("host")
@click.option(
    "--rocm", metavar="VERSION", help="Add ROCm and the tools for source builds: 6.4.4, 10.1, auto or distro."
)
@click.option("--dkms", is_flag=True, help="Use AMD's DKMS driver even where the kernel's own would do.")
@click.option(
    "--containers/--no-containers",
    default=None,
    help="Add NVIDIA's container toolkit [default: if Docker or Podman is installed].",
)
@click.option(
    "--script",
    type=PATH,
    metavar="[FILE]",
    is_flag=False,
    flag_value="-",
    help="Write the plan as a shell script, to FILE or standard output.",
)
@click.option("--apply", is_flag=True, help="Carry the plan out through sudo, after asking (Debian and Ubuntu).")
@click.option("--for-os", metavar="NAME", help='Describe the distribution: "ubuntu 22.04", "rocky 9.6", arch, wsl.')
@machine_options(devices=False)
@terminal_options(asks=True)
def command(
    rocm: str | None,
    dkms: bool,
    containers: bool | None,
    script: Path | None,
    apply: bool,
    for_os: str | None,
    machine: MachineChoice,
    terminal: Terminal,
) -> int:
    """Work out the driver, groups and system ROCm that a machine needs.

    It prints the least that will do, with reasons, and changes nothing without --apply. It never removes a working
    driver. After a reboot, a new login or a failure, run it again: it carries on from there.

    --for-gpu plans for a fresh Ubuntu 24.04 with that card; with --apply, for this machine with that card.

    \b
    Examples:
      gpuup host
      gpuup host --apply
      gpuup host --rocm 6.4.4 --for-gpu "RX 470"
      gpuup host --for-gpu "RTX 5090" --for-os "rocky 9.6" --script setup.sh
    """
    from gpuup.host.plan import HostOrder
    from gpuup.host.setup import set_up_host
    from gpuup.report.host import render_host
    from gpuup.report.output.host import output_of

    order = HostOrder(rocm=rocm, dkms=dkms, containers=containers, system=for_os)
    setup = set_up_host(machine, order, terminal, script=script, apply=apply)
    if setup.script and not terminal.as_json:
        click.echo(printable(setup.script) if sys.stdout.isatty() else setup.script, nl=False, color=True)
    else:
        terminal.show(setup, render_host, output_of)
    return 0 if setup.ok else 1
