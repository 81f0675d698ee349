"""Looks at a machine and an environment for `doctor` and `snapshot`. The slow questions are asked side by side."""

import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gpuup.catalog.terms import Framework
from gpuup.process.together import in_background
from gpuup.support.errors import InputError
from gpuup.survey.environment.facts import Environment, EnvironmentChoice
from gpuup.survey.machine.cuda import CudaQuestion
from gpuup.survey.snapshot import MachineChoice, Snapshot

if TYPE_CHECKING:
    from gpuup.survey.machine.nvml import NvmlAnswer


def examine(
    machine: MachineChoice,
    where: EnvironmentChoice,
    frameworks: Collection[Framework] = (),
    *,
    variables: Mapping[str, str] = os.environ,
    meanwhile: Callable[[], object] = lambda: None,
) -> Snapshot:
    """Return a snapshot with all that `diagnose` reads. Nothing that a saved snapshot names is opened or run.

    `meanwhile` is called while the interpreter and the driver are being asked.
    """
    is_saved = machine.snapshot_file is not None
    if is_saved and (where.env or where.python):
        raise InputError("a snapshot brings its own environment", hint="Leave out --env and --python, or --from.")
    is_here = not (is_saved or machine.sysroot or machine.for_gpus or machine.for_driver)
    asked = CudaQuestion(variables) if is_here and os.path.exists("/dev/nvidiactl") else None
    nvml = in_background(_ask_nvml, variables) if asked else None
    environment = in_background(_environment, None if is_saved else where, variables)

    from gpuup.survey.environment.installed_code import InstalledCode
    from gpuup.survey.environment.stacks import add_stacks, read_stacks
    from gpuup.survey.look import take_snapshot

    meanwhile()
    found = environment()
    code = InstalledCode(found) if found else None
    if code and asked:
        code.read_ahead(frameworks or None)
    snapshot = take_snapshot(machine, found, variables=variables, nvml=nvml)
    if is_here:
        return _with_unfinished_change(
            add_stacks(snapshot, frameworks=frameworks or None, variables=variables, asked=asked, code=code)
        )
    if found:  # this machine's files, held against another machine's GPUs
        return replace(snapshot, stacks=read_stacks(snapshot, frameworks or None, code=code))
    return replace(
        snapshot, stacks=tuple(stack for stack in snapshot.stacks if not frameworks or stack.framework in frameworks)
    )


def _with_unfinished_change(snapshot: Snapshot) -> Snapshot:
    from gpuup.steps.journal import unfinished_change

    if (
        snapshot.environment
        and snapshot.surroundings
        and (change := unfinished_change(Path(snapshot.environment.prefix)))
    ):
        words = f"`{change.title}` of {change.started}"
        return replace(snapshot, surroundings=replace(snapshot.surroundings, unfinished_change=words))
    return snapshot


def _environment(where: EnvironmentChoice | None, variables: Mapping[str, str]) -> Environment | None:
    from gpuup.survey.environment.interpreter import find_environment

    return find_environment(where, variables) if where else None


def _ask_nvml(variables: Mapping[str, str]) -> "NvmlAnswer":
    from gpuup.survey.machine.nvidia import ask_this_machines_nvml

    return ask_this_machines_nvml(variables)
