"""`gpuup why`."""

import re
import resource
import sys

import click
from msgspec.structs import replace

from gpuup.cli.options import environment_options, source_options, terminal_options
from gpuup.report.terminal import Terminal
from gpuup.support.errors import InputError
from gpuup.survey.environment.facts import EnvironmentChoice
from gpuup.survey.indexes.sources import Sources


@click.command("why", context_settings={"allow_interspersed_args": False})
@click.argument("words", nargs=-1, required=True, metavar="-- CMD...")
@click.option("--timeout", type=click.IntRange(1, 86400), metavar="SECONDS", help="Stop each run after this long.")
@click.option("--until", default="", metavar="PATTERN", help="A run has worked once it prints this regular expression.")
@click.option("--cpu", is_flag=True, help="The program need not use the GPU.")
@environment_options()
@source_options()
@terminal_options(asks=True)
def command(
    words: tuple[str, ...],
    timeout: int | None,
    until: str,
    cpu: bool,
    where: EnvironmentChoice,
    sources: Sources,
    terminal: Terminal,
) -> int:
    """Find by experiment why a command fails, hangs or leaves the GPU unused.

    It reruns the command with things changed, until it has the smallest change that cures it. What the runs write to
    files is thrown away; where the system cannot ensure that, it asks first. The status is 0 only if the command works
    as it is.

    \b
    Examples:
      gpuup why -- python train.py
      gpuup why --yes --until 'step 10' -- python train.py
      gpuup why --env .venv --timeout 60 -- pytest -x
    """
    # Under a limit on the size of files, which may be the fault, Python would leave truncated bytecode behind.
    sys.dont_write_bytecode = sys.dont_write_bytecode or resource.getrlimit(resource.RLIMIT_FSIZE)[0] >= 0
    import psutil

    from gpuup.experiment.why import find_why, program_of
    from gpuup.report.output.why import output_of
    from gpuup.report.why import render_answer

    try:
        re.compile(until)
    except re.error as error:
        hint = "Put a backslash before each of ( ) [ ] * + ? that stands for itself."
        raise InputError(f"--until is not a regular expression: {error}", hint=hint) from error
    # Start-up code on PYTHONPATH has run in this process too, and what it set is not the shell's.
    program = replace(program_of(words, where, psutil.Process().environ()), timeout=timeout, until=until)
    answer = find_why(program, sources, terminal, cpu=cpu)
    terminal.show(answer, render_answer, output_of)
    return int(answer.verdict != "works")
