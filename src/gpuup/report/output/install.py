"""The JSON of `gpuup install`."""

from collections.abc import Iterable

from msgspec import Struct, convert
from msgspec.structs import asdict

from gpuup.catalog.packages import PackageVerdict
from gpuup.catalog.terms import Evidence, Route
from gpuup.install.order import Attempt, Installation, Outcome
from gpuup.planner.plan import Plan, Rejection
from gpuup.report.output.finding import FindingOutput, findings_output
from gpuup.report.output.verify import ResultOutput, results_output
from gpuup.verification.verdict import Verdict, verdict_of


class PackageOutput(Struct, frozen=True, kw_only=True):
    requirement: str
    index: str | None


class ChoiceOutput(Struct, frozen=True, kw_only=True):
    framework: str
    build: str
    version: str | None
    why: str


class GpuPackageOutput(Struct, frozen=True, kw_only=True):
    name: str
    version: str | None
    verdict: PackageVerdict
    reason: str
    stand_in: str | None


class ProjectOutput(Struct, frozen=True, kw_only=True):
    read: tuple[str, ...]
    not_read: tuple[str, ...]


class StepOutput(Struct, frozen=True):
    description: str


class PlanOutput(Struct, frozen=True, kw_only=True):
    route: Route
    vendor: str | None
    python: str
    targets: tuple[str, ...]
    choices: tuple[ChoiceOutput, ...]
    packages: tuple[PackageOutput, ...]
    env: dict[str, str]
    evidence: Evidence
    rejected: tuple[Rejection, ...]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    blocker: str | None
    image: str | None
    next_commands: tuple[tuple[str, ...], ...]
    steps: tuple[StepOutput, ...]


class Output(Struct, frozen=True, kw_only=True):
    outcome: Outcome
    verdict: Verdict | None
    environment: str
    plan: PlanOutput
    project: ProjectOutput | None
    gpu_packages: tuple[GpuPackageOutput, ...]
    resolved: dict[str, str | None] | None
    changes: tuple[str, ...]
    fallbacks: tuple[str, ...]
    attempts: tuple[Attempt, ...]
    results: tuple[ResultOutput, ...]
    findings: tuple[FindingOutput, ...]
    locks: tuple[str, ...]
    rolled_back: bool
    log: str | None


def plan_output(plan: Plan, steps: Iterable[str]) -> PlanOutput:
    return convert({**asdict(plan), "steps": list(map(StepOutput, steps))}, PlanOutput, from_attributes=True)


def output_of(installation: Installation) -> Output:
    verdict = verdict_of(installation.results) if installation.results else None
    return Output(
        outcome=installation.outcome,
        verdict=Verdict.FAILED if installation.outcome in ("failed", "impossible") else verdict,
        environment=installation.environment,
        plan=plan_output(installation.plan, installation.steps),
        project=ProjectOutput(read=installation.read, not_read=installation.not_read) if installation.read else None,
        gpu_packages=convert(installation.plan.gpu_packages, tuple[GpuPackageOutput, ...], from_attributes=True),
        resolved=installation.resolved,
        changes=installation.changes,
        fallbacks=installation.fallbacks,
        attempts=installation.attempts,
        results=results_output(installation.results),
        findings=findings_output(installation.findings),
        locks=installation.locks,
        rolled_back=installation.rolled_back,
        log=installation.log,
    )
