"""The gpuup commands that plans and errors suggest. Each repeats what the user said, so that it works as printed."""

import shlex
from collections.abc import Iterable, Sequence

from gpuup.planner.plan import Request, Wanted
from gpuup.planner.situation import Situation
from gpuup.support.secrets import hide_credentials
from gpuup.survey.snapshot import Snapshot

Command = tuple[str, ...]


def machine_words(
    snapshot: Snapshot, request: Request, situation: Situation, *, driver: bool = True, several: bool = False
) -> Command:
    """Return the options that name the machine again. `several` is for a command that takes --from many times."""
    machine = request.machine
    words: list[str] = []
    if several and machine.snapshot_group:
        words += _repeated("--from", map(str, machine.snapshot_group))
    elif machine.snapshot_file:
        words += ["--from", str(machine.snapshot_file)]
    if machine.sysroot:
        words += ["--sysroot", str(machine.sysroot)]
    described = machine.for_gpus or (situation.targets if not words and snapshot.origin != "live" else ())
    words += _repeated("--for-gpu", described)
    if driver and situation.driver and (machine.for_driver or described):
        words += ["--for-driver", situation.driver]
    return tuple(words)


def selection_words(request: Request) -> Command:
    return ("--cpu",) if request.cpu else _repeated("--device", request.devices)


def _repeated(name: str, values: Iterable[str]) -> Command:
    return tuple(word for value in values for word in (name, value))


def wanted_words(frameworks: Iterable[Wanted]) -> Command:
    return tuple(each.name + each.specifier for each in frameworks)


def host_commands(snapshot: Snapshot, request: Request, situation: Situation) -> tuple[Command, ...]:
    return (("gpuup", "host", *machine_words(snapshot, request, situation, driver=False)),)


def install_command(
    snapshot: Snapshot, request: Request, situation: Situation, frameworks: Sequence[str], *more: str
) -> str:
    """In backquotes, for a hint."""
    machine = (*machine_words(snapshot, request, situation, several=True), *selection_words(request))
    return f"`{hide_credentials(shlex.join(('gpuup', 'install', *frameworks, *more, *machine)))}`"
