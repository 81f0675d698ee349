"""The `gpuup` command: finds the subcommand, and turns every failure into a message and an exit status."""

import errno
import gc
import importlib
import io
import os
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

import click

from gpuup.report.json import to_json
from gpuup.report.output.error import Output, error_of
from gpuup.report.page import LABEL_WIDTH, Page
from gpuup.support.errors import GpuupError, InputError
from gpuup.support.version import __version__

# Each is the `command` of the module of that name, imported only when it is used. It returns its exit status.
_GROUPS = {
    "Get it running": ("install", "verify", "run"),
    "Keep it running": ("status", "lock", "uninstall", "undo", "clean"),
    "It fails, or is slow": ("doctor", "why", "explain", "watch", "snapshot"),
    "Look at hardware and files": ("detect", "inspect"),
    "Drivers, images and source builds": ("host", "image", "build"),
    "Measure": ("bench", "cluster"),
    "Scripting": ("completion", "schema"),
}
COMMANDS = tuple(name for names in _GROUPS.values() for name in names)
INTERRUPTED = 130

_OS_ERROR_HINTS = {
    errno.ENOSPC: "Free some disk space and run the command again.",
    errno.EDQUOT: "Free some of your disk quota and run the command again.",
    errno.EROFS: "Choose a place that can be written to.",
    errno.EACCES: "Check its permissions, or choose another place.",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"gpuup.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the commands by what the user wants, each with the whole of its first paragraph."""
        width = max(map(len, COMMANDS))
        for title, names in _GROUPS.items():
            helps = ((name, getattr(self.get_command(ctx, name), "help", "")) for name in names)
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), text.partition("\n\n")[0]) for name, text in helps])


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="gpuup", message="%(prog)s %(version)s")
def gpuup() -> None:
    """Get PyTorch, JAX, TensorFlow, ONNX Runtime or MIGraphX running on your GPU, and prove it.

    \b
    Examples:
      gpuup install torch jax
      gpuup doctor
      gpuup explain train.log
    """


def execute(arguments: Sequence[str]) -> int:
    own_arguments = arguments[: arguments.index("--")] if "--" in arguments else arguments
    as_json = "--json" in own_arguments
    try:
        _require_linux()
        _require_working_folder()
        _refuse_repeats(gpuup, list(arguments))
        return gpuup.main(list(arguments), prog_name="gpuup", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        hint = f"See `{context.command_path if context else 'gpuup'} --help`."
        return _report(InputError(error.format_message(), hint=hint, code="usage"), as_json)
    except (click.Abort, KeyboardInterrupt):
        _report(GpuupError("interrupted", code="interrupted"), as_json)
        return INTERRUPTED
    except Exception as error:
        if os.environ.get("GPUUP_TRACEBACK"):
            raise
        return _report(_explained(error), as_json)


def main() -> NoReturn:
    # Schedulers and closed terminals then get the same clean-up as Ctrl-C. A signal that nohup ignores stays ignored.
    for name in ("SIGTERM", "SIGHUP"):
        if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    threading.stack_size(8 << 20)  # Under a huge `ulimit -s`, which may be the fault, no thread would start.
    _prepare_streams()
    # Collecting garbage, while modules load and again at the exit, would take a fifth of a quick command's time.
    gc.set_threshold(50_000)
    status = execute(sys.argv[1:])
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:  # Python would try again as it exits, and print a traceback.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    gc.freeze()
    sys.exit(status)


def _prepare_streams() -> None:
    """Give each closed standard stream /dev/null, or the next file that is opened would take its number."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
            os.set_inheritable(getattr(sys, name).fileno(), True)
    if isinstance(sys.stdout, io.TextIOWrapper):  # The locale may lack some characters.
        sys.stdout.reconfigure(errors="backslashreplace")


def _refuse_repeats(command: click.Command, arguments: list[str]) -> None:
    """Raise if an option that takes one value is given twice. Click would keep the last and drop the others."""
    context = click.Context(command, resilient_parsing=True, **command.context_settings)
    _, rest, given = command.make_parser(context).parse_args(arguments)
    for option in given:
        is_single = isinstance(option, click.Option) and not (option.multiple or option.is_flag or option.count)
        if is_single and given.count(option) > 1:
            raise InputError(f"{option.opts[-1]} was given more than once", hint="Pass it once.", code="usage")
    if isinstance(command, click.Group) and rest and (inner := command.get_command(context, rest[0])):
        _refuse_repeats(inner, rest[1:])


def _require_linux() -> None:
    system, processor = sys.platform, os.uname().machine if hasattr(os, "uname") else "this processor"
    if system != "linux" or processor not in ("x86_64", "aarch64"):
        raise GpuupError(
            f"gpuup runs on Linux on x86-64 and aarch64, not on {system} on {processor}",
            hint="On Windows, run it inside WSL2.",
        )


def _require_working_folder() -> None:
    try:
        os.getcwd()
    except FileNotFoundError:
        raise InputError("the working folder no longer exists", hint="Change to another, and run this again.") from None


def _explained(error: Exception) -> GpuupError:
    if isinstance(error, GpuupError):
        return error
    if isinstance(error, OSError) and error.strerror:
        place = f": {error.filename}" if error.filename else ""
        hint = _OS_ERROR_HINTS.get(error.errno or 0, "Put that right and run the command again.")
        return GpuupError(f"{error.strerror}{place}", hint=hint, code="system")
    if isinstance(error, UnicodeEncodeError):
        return InputError(
            f"a name holds characters that are not valid {error.encoding.upper()}",
            details=[ascii(error.object[max(0, error.start - 60) : error.end + 60])],
            hint="Rename that file or folder, or set LANG to the locale in which it was named.",
        )
    return GpuupError(
        f"internal error: {type(error).__name__}: {error}",
        hint="This is a bug in gpuup. Run again with GPUUP_TRACEBACK=1 and report the output.",
        code="internal",
    )


def _report(error: GpuupError, as_json: bool) -> int:
    if as_json:
        with suppress(OSError):  # The error may be that standard output cannot be written.
            click.echo(to_json(Output(error=error_of(error))))
    page = Page(sys.stderr)
    page.labelled("error", error.message)
    for line in error.details:
        page.verbatim(line, indent=LABEL_WIDTH)
    if error.hint:
        page.labelled("hint", error.hint)
    return error.exit_code
