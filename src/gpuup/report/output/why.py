"""The JSON of `gpuup why`."""

from msgspec import Struct
from msgspec.structs import asdict

from gpuup.experiment.reruns import Experiment
from gpuup.experiment.why import Answer, WhyVerdict
from gpuup.report.output.finding import FindingOutput, findings_output


class CauseOutput(FindingOutput, frozen=True, kw_only=True):
    proved: bool


class Output(Struct, frozen=True, kw_only=True):
    verdict: WhyVerdict
    failure: str
    findings: tuple[CauseOutput, ...]
    experiments: tuple[Experiment, ...]
    ruled_out: tuple[str, ...]
    not_tried: tuple[str, ...]
    containment: str


def output_of(answer: Answer) -> Output:
    findings = enumerate(findings_output(answer.findings))
    return Output(
        verdict=answer.verdict,
        failure=answer.failure,
        findings=tuple(CauseOutput(**asdict(finding), proved=place < len(answer.cure)) for place, finding in findings),
        experiments=answer.experiments,
        ruled_out=tuple(variation.change for variation in answer.ruled_out),
        not_tried=answer.not_tried,
        containment=answer.containment,
    )
