"""The JSON of `gpuup image build`."""

from msgspec import Struct

from gpuup.container.order import BuiltImage, Outcome
from gpuup.install.order import Attempt
from gpuup.report.output.finding import FindingOutput, findings_output
from gpuup.report.output.install import PlanOutput, plan_output
from gpuup.report.output.verify import ResultOutput, results_output
from gpuup.verification.verdict import Verdict, verdict_of


class Output(Struct, frozen=True, kw_only=True):
    outcome: Outcome
    verdict: Verdict | None  # It is null where nothing was built.
    image: str
    engine: str
    context: str
    containerfile: str
    plan: PlanOutput
    attempts: tuple[Attempt, ...]
    results: tuple[ResultOutput, ...]
    findings: tuple[FindingOutput, ...]
    next_commands: tuple[tuple[str, ...], ...]
    log: str | None


def output_of(built: BuiltImage) -> Output:
    return Output(
        outcome=built.outcome,
        verdict=None if built.outcome in ("planned", "written") else verdict_of(built.results),
        image=built.image,
        engine=built.engine,
        context=built.context,
        containerfile=built.containerfile,
        plan=plan_output(built.plan, built.steps),
        attempts=built.attempts,
        results=results_output(built.results),
        findings=findings_output(built.findings),
        next_commands=built.next_commands,
        log=built.log,
    )
