"""Resolves a job for its machine while keeping a lock's versions, and installs nothing."""

from collections.abc import Mapping

from msgspec.structs import replace

from gpuup.catalog.packages import package_record
from gpuup.install.job import Job
from gpuup.install.judging import resolve_plan
from gpuup.install.order import CandidateError, ConflictError
from gpuup.install.planning import choose_builds, next_job
from gpuup.install.resolve import Resolution
from gpuup.planner.decide import decide
from gpuup.planner.gather import gather_facts
from gpuup.planner.plan import Plan
from gpuup.support.dialog import Dialog
from gpuup.support.errors import GpuupError, NoPlanError


def choose_with_pins(job: Job, pins: Mapping[str, str], dialog: Dialog) -> Job:
    """Return the job with its plans. The frameworks keep the pinned releases if those have builds for the machine."""
    job = choose_builds(replace(job, locking=replace(job.locking, preferred=dict(pins))), dialog)
    best, request = job.plans[0], job.request
    if request is None:
        return job
    releases = {
        choice.framework: pins[name].partition("+")[0]
        for choice in best.choices
        for name in pins
        if package_record(choice.framework).is_provided_by(name)
    }
    moved = [
        choice.framework for choice in best.choices if releases.get(choice.framework) not in (None, choice.version)
    ]
    for framework in moved:
        pinned = replace(request, constraints=(*request.constraints, f"{framework}=={releases[framework]}"))
        try:
            facts = gather_facts(job.snapshot, pinned, job.sources, dialog, known=job.facts)
            plans = decide(job.snapshot, pinned, facts)
        except GpuupError:
            continue
        if _is_no_worse(plans[0], best):
            # The job keeps its request, so other releases remain candidates should this one fail.
            job, request = replace(job, facts=facts, plans=plans), pinned
    return job


def settle(job: Job, dialog: Dialog) -> tuple[Job, Resolution]:
    """Return the job at its first candidate that resolves and has the GPU's kernels, and that one's packages."""
    failures = 0
    while True:
        plan = job.plans[0]
        if plan.route != "wheels":
            raise NoPlanError(
                f"no wheels serve {', '.join(plan.targets) or 'this machine'}, so there is nothing to lock for it",
                hint=f"`gpuup install --dry-run` shows its {plan.route} route.",
            )
        try:
            return job, resolve_plan(job, plan, dialog)
        except CandidateError as error:
            if not isinstance(error, ConflictError):
                failures += 1
                dialog.warn(error.message)
            following = next_job(job, plan, error, dialog) if failures < job.order.attempts else None
            if following is None:
                raise
            job = following


def _is_no_worse(plan: Plan, best: Plan) -> bool:
    return (plan.route, plan.gpus) == (best.route, best.gpus) and len(plan.warnings) <= len(best.warnings)
