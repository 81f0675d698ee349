"""`gpuup install`."""

import shlex
from functools import partial
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from gpuup.cli.options import (
    PATH,
    contents_options,
    environment_options,
    machine_options,
    source_options,
    terminal_options,
)
from gpuup.cli.project_options import project_options
from gpuup.experiment.failed_checks import with_proved_cause
from gpuup.install.installer import install
from gpuup.install.order import DEFAULT_ATTEMPTS, Order
from gpuup.report.installation import render_installation
from gpuup.report.output.install import output_of
from gpuup.report.terminal import Terminal


@click.command("install")
@contents_options()
@project_options()
@environment_options(creates=True)
@click.option("--via", type=click.Choice(["wheels", "conda"]), default="wheels", help="Wheels, or conda-forge.")
@click.option("--from-lock", type=PATH, metavar="FILE", help="Reproduce this lock.")
@click.option(
    "--lock", "lock_file", type=PATH, metavar="FILE", help="Write the lock here [default: pylock.gpuup.toml]."
)
@click.option("-U", "--upgrade", is_flag=True, help="Move the named packages, or all, to their newest.")
@click.option("--exact", is_flag=True, help="Match the lock, and remove what it lacks.")
@click.option("--jupyter", is_flag=True, help="Register the environment as a Jupyter kernel.")
@click.option("--dry-run", is_flag=True, help="Resolve, show the plan and the changes, and change nothing.")
@click.option(
    "--attempts",
    type=click.IntRange(1, 10),
    default=DEFAULT_ATTEMPTS,
    metavar="N",
    show_default=True,
    help="How many builds to try.",
)
@click.option("--keep-failed", is_flag=True, help="Keep an install that fails verification.")
@click.option("--quick", is_flag=True, help="Verify without torch.compile and TensorFlow's XLA.")
@machine_options(several=True)
@source_options()
@terminal_options(asks=True)
def command(terminal: Terminal, files: tuple[Path, ...], **options: Any) -> int:
    """Install the builds that fit this GPU, and prove them on it.

    With nothing named, it installs the project in this folder.
    FRAMEWORK is torch, jax, tensorflow, onnxruntime or migraphx, with or without a version, or any other package:
    the frameworks that it needs are chosen to fit it. A build that lacks the GPU's kernels or fails verification is
    rolled back, and the next one is tried.

    \b
    Examples:
      gpuup install
      gpuup install torch jax
      gpuup install timm
      gpuup install 'jax==0.10.2' -r requirements.txt --env ~/envs/paper
      gpuup install torch --for-gpu "RX 6700 XT" --dry-run
      gpuup install --from-lock pylock.gpuup.toml
    """
    context = click.get_current_context()
    via_is_named = context.get_parameter_source("via") is ParameterSource.COMMANDLINE
    installation = install(
        Order(requirement_files=files, via_is_named=via_is_named, find_cause=with_proved_cause, **options), terminal
    )
    again = shlex.join(_words_as_given(context))
    render = partial(render_installation, verbose=terminal.verbose, finish=again)
    terminal.show(installation, render, output=output_of)
    return 0 if installation.ok else 1


def _words_as_given(context: click.Context) -> list[str]:
    """Return the command again, which finishes an install that could not be proven."""
    words = ["gpuup", "install"]
    for parameter in context.command.params:
        value = context.params.get(str(parameter.name))
        if context.get_parameter_source(str(parameter.name)) is not ParameterSource.COMMANDLINE:
            continue
        option = [parameter.opts[-1]] if isinstance(parameter, click.Option) else []
        items = value if isinstance(value, tuple) else [value]
        for item in items:
            words += option if isinstance(item, bool) else [*option, str(item)]
    return words
