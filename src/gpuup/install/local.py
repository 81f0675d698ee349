"""Installs wheels that were built on this machine."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatch
from pathlib import Path

from gpuup.install.destination import existing_destination, find_destination
from gpuup.install.installer import apply_plan, install
from gpuup.install.job import Job
from gpuup.install.order import Installation, Order
from gpuup.install.wheels import Proposal
from gpuup.planner.plan import Choice, Plan
from gpuup.support.dialog import Dialog
from gpuup.support.errors import InputError
from gpuup.support.text import minor_version
from gpuup.survey.environment.facts import Environment, EnvironmentChoice
from gpuup.survey.environment.interpreter import installed_frameworks
from gpuup.survey.environment.settings import Settings
from gpuup.survey.look import take_snapshot
from gpuup.survey.selection import select_gpus
from gpuup.survey.snapshot import MachineChoice


def install_wheels(
    wheels: Sequence[Path],
    where: EnvironmentChoice,
    dialog: Dialog,
    *,
    requirements: Sequence[str] = (),
    variables: Mapping[str, str] | None = None,
    library_folders: Sequence[str] = (),
    machine: MachineChoice | None = None,
    cpu: bool = False,
) -> Installation:
    """Install and prove the wheels. There is one attempt: whoever built a wheel wants no other in its place."""
    order = Order(
        requirements=(*(str(wheel.absolute()) for wheel in wheels), *requirements),
        where=where,
        machine=machine or MachineChoice(),
        cpu=cpu,
        variables=dict(variables or {}),
        library_folders=tuple(library_folders),
        attempts=1,
    )
    return install(order, dialog) if order.requirements else _install_settings(order, dialog)


def environment_with_framework(where: EnvironmentChoice) -> Environment:
    """Return the environment that is to use rebuilt libraries. Raise if nothing in it would."""
    environment = find_destination(where).environment
    if environment is None or not installed_frameworks(environment):
        raise InputError(
            "there is no framework in the environment to use these libraries",
            hint="Name an environment that has one with --env, build one too, or leave out --install.",
        )
    return environment


def _install_settings(order: Order, dialog: Dialog) -> Installation:
    """Make the environment's frameworks use rebuilt libraries, and prove them."""
    environment = environment_with_framework(order.where)
    snapshot = take_snapshot(order.machine, environment)
    gpus = () if order.cpu else select_gpus(snapshot, order.machine.devices)
    choices = (
        Choice(framework=name, build="installed", version=None, why="it is to use the rebuilt libraries")
        for name in installed_frameworks(environment)
    )
    earlier = environment.settings or Settings()
    plan = Plan(
        route="wheels",
        vendor=gpus[0].vendor if gpus else None,
        evidence="ran without a GPU",
        python=minor_version(environment.python_version),
        gpus=tuple(gpu.index for gpu in gpus),
        choices=tuple(choices),
        env=earlier.variables,
        library_folders=earlier.library_folders,
        preload=_not_rebuilt(earlier.preload, order.library_folders),
    )
    job = Job(
        order=order,
        destination=existing_destination(environment),
        snapshot=snapshot,
        on_cpu=earlier.on_cpu,
    )
    dialog.require_consent(f"Make {environment.prefix} use these libraries?", order.library_folders)
    outcome = Installation(outcome="planned", environment=environment.prefix, plan=plan)
    return apply_plan(job, plan, Proposal(), outcome, dialog).value[0]


def _not_rebuilt(preload: Mapping[str, Sequence[str]], folders: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """A preloaded copy would take the place of the rebuilt library."""
    rebuilt = [path.name for folder in folders for path in Path(folder).glob("*.so*")]
    kept = {
        module: tuple(glob for glob in patterns if not any(fnmatch(name, Path(glob).name) for name in rebuilt))
        for module, patterns in preload.items()
    }
    return {module: patterns for module, patterns in kept.items() if patterns}
