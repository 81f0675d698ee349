"""What `gpuup watch -o FILE.json` writes."""

from typing import Annotated

from msgspec import Meta, Struct

from gpuup.explain.reading import Explanation
from gpuup.report.output.finding import FindingOutput, findings_output
from gpuup.survey.machine.sensors.timeline import merged
from gpuup.watch.verdicts import VERDICTS
from gpuup.watch.watcher import Watched


class GpuUseOutput(Struct, frozen=True, kw_only=True):
    index: int
    name: str
    busy_percent: float | None  # It is the job's own mean over the whole time, or null if that is unknown.
    peak_memory_bytes: int | None


class Output(Struct, frozen=True, kw_only=True):
    verdict: Annotated[str, Meta(extra_json_schema={"enum": list(VERDICTS)})]
    on_gpu: bool | None
    findings: tuple[FindingOutput, ...]  # The verdict's is first, and those from the program's output are last.
    seconds: float
    exit_status: int | None  # It is the program's own, or the negative of the signal that ended it.
    gpus: tuple[GpuUseOutput, ...]


def output_of(watched: Watched, explanation: Explanation | None) -> Output:
    whole, judgement = merged(watched.timeline.spans), watched.judgement
    gpus = []
    for gpu in watched.setting.gpus:
        busy, memory = whole.figure("busy", gpu.index), whole.figure("memory", gpu.index)
        gpus.append(
            GpuUseOutput(
                index=gpu.index,
                name=gpu.name,
                busy_percent=round(busy.mean, 1) if busy and judgement.verdict != "unknown" else None,
                peak_memory_bytes=int(memory.high) if memory else None,
            )
        )
    return Output(
        verdict=judgement.verdict,
        on_gpu=judgement.on_gpu,
        findings=findings_output((*judgement.findings, *(explanation.findings if explanation else ()))),
        seconds=round(watched.seconds, 1),
        exit_status=watched.status,
        gpus=tuple(gpus),
    )
