"""`gpuup build` from start to end: plan, preflight, build, install, and the commands to run next."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from gpuup.build.container import ContainerBuild, base_image
from gpuup.build.findings import blocks
from gpuup.build.installing import check_destination, importable, install_artefacts, proof_subjects
from gpuup.build.layout import VARIABLES_FILE
from gpuup.build.local import build_here, outline
from gpuup.build.order import BuildOrder, as_image, check_options, command_line
from gpuup.build.plan import BuildPlan, make_plan
from gpuup.build.preflight import announce, preflight
from gpuup.build.preflight_toolkit import in_container
from gpuup.build.result import BuildResult, BuildStep, RecipeResult, UsedToolkit, failed
from gpuup.support.dialog import Dialog
from gpuup.support.errors import GpuupError
from gpuup.support.secrets import hide_secrets
from gpuup.survey.environment.facts import EnvironmentChoice
from gpuup.survey.look import take_snapshot
from gpuup.survey.snapshot import MachineChoice
from gpuup.verification.verdict import Verdict

Extent = Literal["plan", "preflight", "all"]


def build(order: BuildOrder, dialog: Dialog, extent: Extent = "all") -> BuildResult:
    check_options(order)
    machine = take_snapshot(order.machine)
    plan = make_plan(order, machine, machine if machine.origin == "live" else take_snapshot(MachineChoice()))
    check_destination(plan)
    steps = list(outline(plan))
    with dialog.task("Preflight"):
        result = replace(_described(plan), findings=preflight(plan))
    if extent == "plan":
        return _dry_run(plan, result, steps)
    if blocks(result.findings):
        return replace(result, outcome="blocked")
    if order.in_container:
        result = ContainerBuild(plan).run(result, dialog, only_preflight=extent == "preflight")
    elif extent == "preflight":
        result = replace(result, outcome="ready")
    else:
        announce(result.findings, dialog)
        plan, result = build_here(plan, result, dialog)
        if order.install and result.outcome == "built":
            try:
                result = install_artefacts(plan, result, dialog)
            except GpuupError as error:  # What was built must still be reported.
                result = failed(result, error, None)
    if result.outcome == "ready" or (result.verdict is Verdict.NOT_PROVEN and not result.ok):
        return replace(result, next_commands=(command_line(order),))
    return replace(result, next_commands=tuple(_afterwards(plan)) if result.ok else ())


def _dry_run(plan: BuildPlan, result: BuildResult, steps: list[BuildStep]) -> BuildResult:
    """Return the plan's steps, and the command that starts it: in a container, if that cures what would stop it."""
    start, other = plan.order, in_container(plan)
    cures = [command for found in result.findings if found.severity == "error" for command in found.commands]
    if plan.order.in_container:
        start, steps = as_image(plan.order), list(ContainerBuild(plan).outline(steps))
    elif other and command_line(other) in cures:
        start = other
    if plan.order.install:
        steps.append(BuildStep(kind="install", description="Install the artefacts, and verify them"))
    jobs = {job.name: plan.parallel_jobs(job) for job in plan.jobs}
    steps = [step.with_jobs(jobs[step.recipe]) if step.stage else step for step in steps]
    commands = (command_line(start), *_afterwards(replace(plan, order=start)))
    return replace(result, steps=tuple(steps), next_commands=commands)


def _described(plan: BuildPlan) -> BuildResult:
    chain = (
        RecipeResult(
            name=job.name,
            version=job.version,
            source=hide_secrets(job.repository),
            ref=None if job.tree else job.ref,
            jobs=plan.parallel_jobs(job),
            tested=job.recipe.tested,
            options_read=job.revision is not None and job.revision.read,
            prefix=str(job.prefix),
        )
        for job in plan.jobs
    )
    sdk, is_here = plan.sdk, any(gpu.target in plan.goal.targets for gpu in plan.here.gpus)
    return BuildResult(
        outcome="planned",
        platform=plan.goal.platform,
        targets=plan.goal.targets,
        march=plan.goal.march,
        toolkit=UsedToolkit(sdk.record.platform_title, sdk.version, sdk.root, sdk.found) if sdk else None,
        python=plan.python.version if plan.python else None,
        recipes=tuple(chain),
        base_image=base_image(plan) if plan.order.in_container else None,
        elsewhere=plan.machine.origin != "live" and bool(plan.goal.targets) and not is_here,
    )


def _afterwards(plan: BuildPlan) -> Iterator[str]:
    """Yield the commands that use what was built."""
    order, frameworks, subjects = plan.order, importable(plan), proof_subjects(plan)
    on_cpu = ["--cpu"] if order.cpu else []
    check = ["gpuup", "verify", *on_cpu, *subjects] if subjects else plan.jobs[-1].recipe.first_command
    if order.tag:
        start = ["gpuup", "image", "run", "--tag", order.tag]
        start += ["--engine", order.engine.name] if order.engine.name else []
        start += [f"--engine-arg={argument}" for argument in order.engine.arguments]
        inside = ["--", *check] if check else ["--cpu", "--", "gpuup", "inspect", str(plan.jobs[-1].prefix)]
        yield shlex.join([*start, *inside])
        for name, job in frameworks.items():
            yield shlex.join([*start, "--", "gpuup", "bench", job.recipe.benchmark, name, *on_cpu])
    elif order.in_container:
        yield command_line(as_image(order))
    elif not frameworks:
        yield shlex.join([".", str(plan.jobs[-1].prefix / VARIABLES_FILE)])
        if check and not order.install:
            yield shlex.join(check)
    elif not order.install:
        where = order.where
        if where.python and plan.python and not plan.python.has_environment:  # gpuup never installs into the system's.
            where = EnvironmentChoice(env=Path(f".venv-{plan.python.version}"), python_version=plan.python.version)
        yield command_line(replace(order, install=True, where=where))
