"""What a benchmark measured. The file and the --json output are the same document."""

import re
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from gpuup.catalog.terms import Vendor
from gpuup.support import stored

RESULT_VERSION = 1

Workload = Literal["cifar10", "bert", "limits"]
Loop = Literal["plain", "tuned"]
LOOPS: tuple[Loop, ...] = ("plain", "tuned")
Unit = Literal["examples", "sequences", "operations", "bytes"]
Positive = Annotated[float, Meta(ge=1e-30, le=1e30)]
Real = Annotated[float, Meta(ge=-1e39, le=1e39)]
Count = Annotated[int, Meta(ge=1, le=1 << 62)]


class Spread(Struct, frozen=True, kw_only=True):
    """Over the repeats."""

    median: Positive
    low: Positive
    high: Positive
    repeats: Count

    @property
    def range(self) -> float:
        """Return the distance from the slowest repeat to the fastest, as a share of the median."""
        return (self.high - self.low) / self.median


class Power(Struct, frozen=True, kw_only=True):
    """Of the whole card, or of all that took part, during the timed part."""

    watts: Positive
    cap_watts: Positive | None = None
    items_per_joule: Positive
    source: str
    trace: tuple[Real, ...] = ()  # watts, in equal slices of the timed part


class Conditions(Struct, frozen=True, kw_only=True):
    """What the card said of itself under load."""

    throttled_by: tuple[str, ...] = ()  # "power cap", "temperature", "power supply", "clock setting"
    pcie_generation: int | None = None
    pcie_width: int | None = None


class Latency(Struct, frozen=True, kw_only=True):
    p50: Positive
    p90: Positive
    p99: Positive
    requests: Count


class Deviation(Struct, frozen=True, kw_only=True):
    """Of the first sequence's output, from the same engine's in plain fp32."""

    relative: Real  # the norm of the difference over the reference's
    largest: Real
    cosine: Real


class LossPoint(Struct, frozen=True, kw_only=True):
    step: Count
    loss: Real


class BenchCase(Struct, frozen=True, kw_only=True):
    """One thing to measure."""

    test: str  # "training", "inference", "matrix", "memory", "host to device", "device to host"
    unit: Unit
    precision: str | None = None
    loop: Loop | None = None
    techniques: tuple[str, ...] = ()
    batch: Count | None = None  # of each rank
    steps: Count | None = None
    seed: int | None = None


class BenchRun(BenchCase, frozen=True, kw_only=True):
    """A case as it really ran, after any fallback."""

    framework: str
    version: str | None = None
    device: str
    on_gpu: bool
    gpu: int | None = None  # its index in the machine
    ranks: Count = 1
    status: Literal["measured", "unsupported", "failed"]
    message: str = ""  # why it was not measured
    hint: str = ""
    output: str = ""  # the end of what a failed probe printed
    notes: tuple[str, ...] = ()
    fell_back: bool = False  # The loop that was asked for could not run.
    busy_percent: int | None = None  # It is set if the GPU reported other work beforehand.
    throughput: Spread | None = None  # units a second
    seconds: Positive | None = None  # of the timed part
    warm_up_seconds: Real | None = None  # compilation included
    power: Power | None = None
    why_no_power: str = ""
    conditions: Conditions | None = None
    accuracy: Annotated[float, Meta(ge=0, le=1)] | None = None  # on the test set
    losses: tuple[LossPoint, ...] = ()
    scaling_efficiency: Positive | None = None  # throughput over that of one rank times `ranks`
    latency_ms: Latency | None = None
    deviation: Deviation | None = None
    rated: Positive | None = None  # units a second


class Input(Struct, frozen=True, kw_only=True):
    """The data or the weights."""

    kind: Literal["official", "custom", "synthetic", "pretrained", "random"]
    description: str
    sha256: str | None = None
    tokens: Count | None = None  # in each sequence
    configuration: str | None = None  # What shapes a model's work, besides its weights.


class MeasuredGpu(Struct, frozen=True, kw_only=True):
    index: int
    vendor: Vendor
    name: str
    target: str | None = None
    memory_bytes: int | None = None
    driver: str | None = None


class BenchMachine(Struct, frozen=True, kw_only=True):
    """Where gpuup ran. It holds no host or user name, so that results can be shared."""

    gpus: tuple[MeasuredGpu, ...] = ()
    cpu: str | None = None
    system: str | None = None
    kernel: str | None = None


class BenchStack(Struct, frozen=True, kw_only=True):
    python: str
    packages: dict[str, str] = {}  # the frameworks and their GPU libraries
    variables: dict[str, str] = {}  # those that tune them


class BenchResult(Struct, frozen=True, kw_only=True):
    workload: Workload
    created: str  # ISO 8601, in UTC
    gpuup: str
    machine: BenchMachine
    stack: BenchStack
    input: Input | None = None
    runs: Annotated[tuple[BenchRun, ...], Meta(max_length=2000)]
    notes: tuple[str, ...] = ()


def load_result(path: Path) -> BenchResult:
    hint = "Pass a file that `gpuup bench` wrote with --output."
    result = stored.load(path, BenchResult, "the result", version=RESULT_VERSION, hint=hint)
    # The first release told of a fallback and of a busy GPU only in notes.
    busy = dict(re.findall(r"GPU (\d+) was (\d{1,3})% busy beforehand", "\n".join(result.notes)))
    runs = [
        replace(
            run,
            fell_back=run.fell_back or any("so it fell back to" in note for note in run.notes),
            busy_percent=run.busy_percent or int(busy.get(str(run.gpu), 0)) or None,
        )
        for run in result.runs
    ]
    return replace(result, runs=tuple(runs))


def encode_result(result: BenchResult) -> bytes:
    return stored.encode(result, version=RESULT_VERSION)
