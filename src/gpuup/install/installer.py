"""The pipeline: read the request, resolve, choose builds, resolve again, judge, show the difference, apply, prove.

Only applying changes anything. It is one change for each candidate, which is rolled back if its proof fails.
"""

import shlex
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from gpuup.install.conda import propose_conda, with_conda_environment, with_xla_folder
from gpuup.install.destination import destination_folder, find_destination
from gpuup.install.job import Job
from gpuup.install.jupyter import describe_kernel, register_kernel
from gpuup.install.order import (
    Attempt,
    CandidateError,
    ConflictError,
    ImpossibleError,
    Installation,
    Order,
    refuse_impossible,
)
from gpuup.install.planning import blames_machine, next_job
from gpuup.install.prepare import prepare
from gpuup.install.project import project_difference, write_project
from gpuup.install.proof import describe_proof, prove
from gpuup.install.record import check_lock_file, describe_locks, write_locks
from gpuup.install.resolve import Resolution
from gpuup.install.unlisted import judge_installed
from gpuup.install.wheels import Proposal, propose_wheels
from gpuup.planner.plan import Plan
from gpuup.steps.change import Change, recover
from gpuup.steps.locking import hold, is_empty
from gpuup.steps.settings import site_packages
from gpuup.steps.trees import STATE_FOLDER
from gpuup.support.dialog import Dialog
from gpuup.support.secrets import hide_credentials
from gpuup.support.text import count
from gpuup.survey.environment.locating import refuse_others_environment
from gpuup.verification.candidates import Tried, try_candidates
from gpuup.verification.verdict import Verdict, verdict_of

_ROUTES = {"wheels": propose_wheels, "conda": propose_conda}

_Try = Tried[Job, tuple[Installation, CandidateError | None]]


def install(order: Order, dialog: Dialog) -> Installation:
    if order.dry_run:
        return _try_builds(prepare(order, dialog), dialog)
    folder = destination_folder(order.where)
    if not _is_ours_to_lock(folder):
        find_destination(order.where)  # This says what is wrong with it.
    if (folder / "bin" / "python").exists():
        refuse_others_environment(folder / "bin" / "python")
    # The environment is read under the lock, so that a run that had to wait plans for what it then finds.
    with hold(folder, dialog):
        recover(folder, dialog)
        return _try_builds(prepare(order, dialog), dialog)


def _try_builds(first: Job, dialog: Dialog) -> Installation:
    said: set[str] = set()

    def attempt(job: Job) -> _Try:
        return _attempt(job, with_xla_folder(job, job.plans[0]), said, dialog)

    def following(failures: Sequence[_Try]) -> Job | None:
        job, (outcome, error) = failures[-1].candidate, failures[-1].value
        if error is None or not outcome.rolled_back:
            return None
        (dialog.detail if isinstance(error, ConflictError) else dialog.warn)(error.message)
        return next_job(job, outcome.plan, error, dialog)

    tries = try_candidates(first, attempt, following, limit=first.order.attempts)
    # A conflict is a step of choosing, not a build that failed.
    attempts = tuple(attempt for tried in tries if not tried.is_free for attempt in tried.value[0].attempts)
    last = tries[-1].value[0]
    is_other_route = last.outcome == "elsewhere" or last.plan.route not in _ROUTES
    if last.outcome != "failed" and (len(tries) == 1 or not is_other_route):
        return replace(last, attempts=attempts)
    failures = [tried.value[0] for tried in tries if tried.verdict is Verdict.FAILED and not tried.is_free]
    if not failures:
        raise next(error for _, error in (tried.value for tried in tries) if error)
    # A failed proof, which comes with a diagnosis, tells more than a later candidate's missing kernels.
    telling = next((failure for failure in reversed(failures) if failure.results), failures[-1])
    way_out = last.plan.next_commands if is_other_route else ()
    return replace(telling, attempts=attempts, plan=replace(telling.plan, next_commands=way_out))


def _attempt(job: Job, plan: Plan, said: set[str], dialog: Dialog) -> _Try:
    outcome = Installation(
        outcome="planned",
        environment=str(job.destination.prefix),
        plan=plan,
        read=job.reading.read,
        not_read=job.reading.not_read,
    )
    try:
        return _carry_out(job, plan, outcome, said, dialog)
    except ImpossibleError as error:
        resolved = {name: pin.version for name, pin in job.plain.items()} or None
        outcome = replace(
            outcome, outcome="impossible", plan=replace(plan, gpu_packages=error.packages), resolved=resolved
        )
        return Tried(candidate=job, verdict=Verdict.NOT_PROVEN, value=(outcome, None))


def _carry_out(job: Job, plan: Plan, outcome: Installation, said: set[str], dialog: Dialog) -> _Try:
    is_blocked = plan.blocker and job.snapshot.origin == "live" and not job.order.dry_run
    if plan.route not in _ROUTES or is_blocked:
        outcome = outcome if job.order.dry_run else replace(outcome, outcome="elsewhere")
        return Tried(candidate=job, verdict=Verdict.NOT_PROVEN, value=(outcome, None))
    refuse_impossible(plan.gpu_packages)
    try:
        proposal = with_conda_environment(_ROUTES[plan.route](job, plan, dialog), job, plan)
    except CandidateError as error:
        return _failed(job, replace(outcome, rolled_back=True), error)
    if proposal.resolution and proposal.resolution.gpu_packages:
        plan = replace(plan, gpu_packages=proposal.resolution.gpu_packages)
    steps = [*(action.description for action in proposal.actions), *describe_proof(job, plan)]
    steps += [f"Once it is proven, update {job.project} and its uv.lock"] if job.project else []
    steps += [describe_kernel(job.destination.prefix)] if job.order.jupyter else []
    outcome = replace(
        outcome,
        plan=plan,
        steps=(*steps, describe_locks(job, plan)),
        resolved=proposal.versions,
        changes=proposal.changes,
        size=proposal.size.describe() if proposal.changes else "",
    )
    if job.order.dry_run:
        fallbacks = tuple(other.summary for other in job.plans[1:] if other.route in _ROUTES)
        outcome = replace(outcome, fallbacks=fallbacks[: job.order.attempts - 1])
        return Tried(candidate=job, verdict=Verdict.NOT_PROVEN, value=(outcome, None))
    _announce(plan, said, dialog)
    _ask(job, plan, proposal, dialog)
    return apply_plan(job, plan, proposal, outcome, dialog)


def _ask(job: Job, plan: Plan, proposal: Proposal, dialog: Dialog) -> None:
    check_lock_file(job, plan, dialog)
    lines = [*proposal.changes, proposal.size.describe()] if proposal.changes else []
    if difference := project_difference(proposal.resolution or Resolution()):
        question = f"This is a uv project, where `uv sync` would undo a plain install. Edit {job.project}?"
        dialog.require_consent(question, [*lines, *difference])
    elif proposal.question or (lines and job.destination.environment):
        dialog.require_consent(proposal.question or f"Change {job.destination.prefix}?", lines)
    elif lines:
        dialog.note(f"{count(len(proposal.changes), 'package')}. {lines[-1]}")
    else:
        dialog.note("The packages are already in place.")


def apply_plan(job: Job, plan: Plan, proposal: Proposal, outcome: Installation, dialog: Dialog) -> _Try:
    """Apply and prove a proposal as one change. Only a proven one gets its project files and its lock."""
    try:
        with Change(job.destination.prefix, _title(job), dialog) as change:
            outcome = replace(outcome, log=str(change.log_path))
            for action in proposal.actions:
                change.log(f"== {action.description}")
                action.apply(change)
            if proposal.resolution:
                rows = judge_installed(job, plan, proposal.resolution, site_packages(job.destination.prefix))
                refuse_impossible(rows)
                plan = replace(plan, gpu_packages=rows)
                outcome = replace(outcome, plan=plan)
            try:
                results, settings = prove(change, job, plan)
            except CandidateError as error:
                if _is_kept(job, error):
                    return _failed(job, outcome, error)
                raise
            verdict = verdict_of(results)
            outcome = replace(outcome, outcome="unproven", results=results)
            # Packages that need no framework leave nothing to prove.
            if not results or verdict.is_success(elsewhere=job.snapshot.origin != "live"):
                outcome = replace(outcome, outcome="installed")
            if outcome.ok and proposal.resolution is not None:
                write_project(change, proposal.resolution)
                if job.order.jupyter:
                    register_kernel(change, job.destination.prefix)
                outcome = replace(outcome, locks=write_locks(change, job, plan, proposal.resolution.packages, settings))
    except CandidateError as error:
        return _failed(job, replace(outcome, rolled_back=True), error)
    return Tried(candidate=job, verdict=verdict, value=(outcome, None))


def _title(job: Job) -> str:
    """Return the command by which the history names the change."""
    order = job.order
    if job.locking.source:
        return f"gpuup install {'--exact' if order.exact else f'--from-lock {job.locking.source.name}'}"
    files = (word for path in order.requirement_files for word in ("-r", path.name))
    words = (*(["--upgrade"] if order.upgrade else []), *order.frameworks, *order.requirements, *files)
    return hide_credentials(shlex.join(("gpuup", "install", *words)))


def _failed(job: Job, outcome: Installation, error: CandidateError) -> _Try:
    given_up = Attempt(builds=outcome.plan.summary, reason=error.message, details=error.details)
    outcome = replace(outcome, outcome="failed", attempts=(given_up,), results=error.results, findings=error.findings)
    outcome = replace(outcome, changes=()) if outcome.rolled_back else outcome
    is_free = isinstance(error, ConflictError)
    return Tried(candidate=job, verdict=Verdict.FAILED, value=(outcome, error), is_free=is_free)


def _announce(plan: Plan, said: set[str], dialog: Dialog) -> None:
    for say, lines in ((dialog.note, plan.notes), (dialog.warn, plan.warnings)):
        for line in (line for line in lines if line not in said):
            say(line)
    if plan.choices and plan.summary not in said:
        dialog.note(f"{'Trying instead' if said else 'Chosen'}: {plan.summary}")
    verdicts = {
        f"{row.name} ({row.verdict}): {row.reason}.": row for row in plan.gpu_packages if row.verdict != "ready"
    }
    for line, row in verdicts.items():
        if line not in said and plan.vendor:
            (dialog.warn if row.verdict in ("cpu_only", "left_out") else dialog.note)(line)
    said.update((*plan.notes, *plan.warnings, *verdicts, plan.summary))


def _is_kept(job: Job, error: CandidateError) -> bool:
    """A new environment that only the machine holds back is what `gpuup doctor --fix` needs to work on."""
    is_new = job.destination.environment is None and job.project is None
    return bool(error.results) and (job.order.keep_failed or (is_new and blames_machine(error.findings)))


def _is_ours_to_lock(folder: Path) -> bool:
    """Nothing, not even a lock, is written into a system's prefix or a folder of other things."""
    return is_empty(folder) or any((folder / mark).exists() for mark in ("pyvenv.cfg", "conda-meta", STATE_FOLDER))
