"""What ends every route: store the settings, read the binaries, and run the frameworks."""

import os
import shlex
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from gpuup.binaries.installed import scan_framework
from gpuup.binaries.verdict import CodeVerdict, judge
from gpuup.catalog.finding import Finding
from gpuup.catalog.packages import framework_names, frameworks_among, package_including
from gpuup.doctor.failures import causes_of
from gpuup.install.job import Job
from gpuup.install.order import CandidateError
from gpuup.install.upkeep.proofs import note_proofs, still_to_prove
from gpuup.planner.plan import Package, Plan
from gpuup.steps.change import Change
from gpuup.steps.settings import describe_settings, site_packages, write_settings
from gpuup.support.dialog import Dialog
from gpuup.survey.environment.facts import Environment
from gpuup.survey.environment.interpreter import framework_distributions, installed_frameworks, read_environment
from gpuup.survey.environment.settings import Settings
from gpuup.survey.project.requirements import name_of
from gpuup.survey.selection import refitted, select_gpus, target_id
from gpuup.survey.snapshot import Snapshot
from gpuup.verification.addons import addons_to_verify
from gpuup.verification.launch import PackageChecks
from gpuup.verification.result import Result, untried
from gpuup.verification.verdict import Verdict, verdict_of


def describe_proof(job: Job, plan: Plan) -> list[str]:
    lines = [describe_settings(settings_for(job, plan))]
    if targets := targets_of(job.snapshot, plan):
        lines.append(f"Read the installed libraries' kernels for {', '.join(targets)}")
    if frameworks := _frameworks_to_prove(job, plan):
        is_here = _can_run_here(job, plan)
        lines.append(
            f"Verify {', '.join(frameworks)}" if is_here else "Leave `gpuup verify` to the machine with the GPU"
        )
    serving = [row.name for row in plan.gpu_packages if row.verdict in ("ready", "build", "replaced")]
    if _can_run_here(job, plan) and any(name in job.asked and not frameworks_among([name]) for name in serving):
        lines.append("Verify the other GPU packages")
    return lines


def prove(change: Change, job: Job, plan: Plan) -> tuple[tuple[Result, ...], Settings]:
    """Return the results, and the settings that were stored. Raise CandidateError if the verdict is "failed"."""
    write_settings(change, settings_for(job, plan))
    for_gpu = [choice.framework for choice in plan.choices if choice.framework not in cpu_frameworks(job, plan)]
    # Rebuilt libraries stand in for the packages' own copies, which may lack the GPU's kernels.
    if plan.packages and (targets := targets_of(job.snapshot, plan)):
        driver = job.snapshot.driver_version(plan.vendor)
        for framework in for_gpu:
            inventory = scan_framework([site_packages(job.destination.prefix)], framework)
            for target in targets:
                coverage = judge(inventory, target, driver=driver, framework=framework)
                refuse_unless_served(framework, coverage, change.log)
    environment = read_environment(job.interpreter)
    snapshot = replace(job.snapshot, environment=environment)
    frameworks = (*_frameworks_to_prove(job, plan), *_addons_to_prove(job, plan, snapshot, change.dialog))
    frameworks = still_to_prove(frameworks, [*(choice.framework for choice in plan.choices), *job.asked], snapshot)
    if frameworks and _can_run_here(job, plan):
        checks = PackageChecks(packages=frameworks, devices=_devices(job, plan), quick=job.order.quick)
        results = checks.run(snapshot, os.environ, change.dialog)
        if verdict_of(results) is Verdict.FAILED:
            findings = causes_of(results, snapshot, cpu=job.order.cpu)
            if job.order.find_cause:
                findings = job.order.find_cause(findings, checks, results, environment, change.dialog)
            raise failed_verification(results, findings)
    else:
        where = ("--env", str(job.destination.prefix)) if job.order.where.env or job.order.where.python else ()
        results = not_at_hand(frameworks, shlex.join(("gpuup", "verify", *where)))
    settings = with_verified(environment, plan.packages, results)
    write_settings(change, settings)
    note_proofs(results, snapshot)
    return results, settings


def targets_of(snapshot: Snapshot, plan: Plan) -> tuple[str, ...]:
    """Return what the runtime will look for under the plan's settings."""
    found = (target_id(gpu, plan.env) for gpu in snapshot.gpus if gpu.index in plan.gpus and plan.vendor)
    return tuple(dict.fromkeys(filter(None, found)))


def cpu_frameworks(job: Job, plan: Plan) -> tuple[str, ...]:
    """Return the plan's frameworks for which the user said --cpu, now or when the lock was made."""
    return tuple(choice.framework for choice in plan.choices) if job.order.cpu else job.on_cpu


def refuse_unless_served(framework: str, coverage: CodeVerdict, log: Callable[[str], None]) -> None:
    """Raise CandidateError if the binaries rule the GPU out. Where they cannot tell, the proof decides."""
    log(f"{framework} on {coverage.target}: {coverage.level}: {coverage.reason}")
    if coverage.serves is False:
        raise CandidateError(f"{framework} does not serve {coverage.target}: {coverage.reason}", frameworks=[framework])


def not_at_hand(frameworks: Sequence[str], command: str) -> tuple[Result, ...]:
    why = f"its GPU is not at hand; run `{command}` on that machine"
    return tuple(untried(name, "skipped", why) for name in frameworks)


def failed_verification(results: tuple[Result, ...], findings: tuple[Finding, ...]) -> CandidateError:
    failed = [result for result in results if result.status == "failed"]
    message = f"{failed[0].framework} failed verification: {failed[0].message}"
    frameworks = [result.framework for result in failed]
    return CandidateError(message, frameworks=frameworks, results=results, findings=findings)


def settings_for(job: Job, plan: Plan) -> Settings:
    """Return the plan's settings, over what the environment's other frameworks were given."""
    environment, order = job.destination.environment, job.order
    others = _others(environment, plan)
    stored = (environment.settings if environment else None) or Settings()
    earlier = stored if others or not plan.choices else Settings()
    if plan.vendor:  # These cards will be recorded, so what was stored for others must not pass for theirs.
        earlier = refitted(earlier, job.snapshot)
    versions = {choice.framework: choice.version for choice in plan.choices}
    on_cpu = {*cpu_frameworks(job, plan), *filter(stored.is_for_cpu, others)}
    still_verified = {
        name: packages
        for name, packages in stored.verified.items()
        if name in others or versions.get(name) in [version.partition("+")[0] for version in packages.values()]
        if stored.is_for_cpu(name) == (name in on_cpu)
    }
    others_are_cpu_builds = earlier.cpu or on_cpu.issuperset(others)
    return Settings(
        variables={**earlier.variables, **plan.env, **order.variables},
        library_folders=tuple(dict.fromkeys((*order.library_folders, *plan.library_folders, *earlier.library_folders))),
        preload={**{name: found for name, found in earlier.preload.items() if name in others}, **plan.preload},
        verified=still_verified,
        on_cpu=tuple(sorted(on_cpu)),
        cards=earlier.cards,
        cpu=plan.vendor is None and others_are_cpu_builds if plan.choices else earlier.cpu,
    )


def with_verified(environment: Environment, packages: Sequence[Package], results: Sequence[Result]) -> Settings:
    """Return the environment's settings, with the versions of each framework that the results prove."""
    settings = environment.settings or Settings()
    verified = dict(settings.verified)
    for framework in framework_names():
        if verdict_of([result for result in results if result.framework == framework]) is Verdict.PROVEN:
            own = (package for package in packages if package.framework == framework and not package.optional)
            names = [*(name_of(package.requirement) for package in own), *verified.get(framework, ())]
            found = [*framework_distributions(environment, framework), *map(environment.distribution, names)]
            verified[framework] = {distribution.name: distribution.version for distribution in found if distribution}
    return replace(settings, verified=verified)


def _frameworks_to_prove(job: Job, plan: Plan) -> tuple[str, ...]:
    """What the user's packages need must work, and so must what was proven before."""
    settings = settings_for(job, plan)
    needed = {*settings.verified, *frameworks_among(job.plain)}
    others = [name for name in _others(job.destination.environment, plan) if name in needed or job.order.require_gpu]
    if job.order.cpu:  # The GPU may not be at hand now.
        others = [name for name in others if not settings.needs_gpu(name)]
    return (*(choice.framework for choice in plan.choices), *others)


def _addons_to_prove(job: Job, plan: Plan, snapshot: Snapshot, dialog: Dialog) -> list[str]:
    """Return the other packages of this install that should use the GPU. Those of a lock have no verdicts."""
    if plan.vendor is None:
        return []
    names = [row.name for row in plan.gpu_packages if row.verdict in ("ready", "build", "replaced", "unknown")]
    names += [*job.unbuilt, *(package.name for package in job.locked or ())]
    among = {record.name if (record := package_including(name)) else name for name in names}
    return addons_to_verify(snapshot, dialog, among=among, asked=job.asked)


def _can_run_here(job: Job, plan: Plan) -> bool:
    is_for_cpu = bool(plan.choices) and plan.vendor is None
    return job.snapshot.origin == "live" or (is_for_cpu and job.snapshot.origin != "file")


def _devices(job: Job, plan: Plan) -> tuple[str, ...]:
    """With no GPU named, the proof takes those that a plain `python` would, unless the plan serves only some."""
    if plan.vendor is None:
        return job.order.machine.devices
    serves_all = {gpu.index for gpu in select_gpus(job.snapshot)} <= set(plan.gpus)
    return () if serves_all and not job.order.machine.devices else tuple(map(str, plan.gpus))


def _others(environment: Environment | None, plan: Plan) -> list[str]:
    planned = {choice.framework for choice in plan.choices}
    return [name for name in installed_frameworks(environment) if name not in planned] if environment else []
