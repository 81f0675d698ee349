"""`bench cifar10`: which loops train where, and on what data."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from gpuup.bench.cifar_data import SYNTHETIC, CifarData, local_data, official_data
from gpuup.bench.result import LOOPS, BenchCase, BenchResult, BenchRun, Loop
from gpuup.bench.series import COMPILATION, TORCH_WAYS_ON_GPU, Ladder, Series
from gpuup.bench.session import Place, Session
from gpuup.catalog.targets import target_info
from gpuup.support.errors import InputError, NetworkError

# These are the frameworks, each with the ways in which its tuned loop can run on a GPU.
FRAMEWORKS = {"torch": TORCH_WAYS_ON_GPU, "jax": ((COMPILATION,),), "tensorflow": ((COMPILATION,),)}
STANDARD_BATCH = 128


class Training(Struct, frozen=True, kw_only=True):
    data: str | None = None  # It is a path, or the URL of a copy of the official archive.
    synthetic: bool = False
    offline: bool = False
    steps: int | None = None
    batch: int = STANDARD_BATCH
    seeds: tuple[int, ...] = ()
    loops: tuple[Loop, ...] = ()
    precision: str | None = None  # Only the tuned loop has a choice.

    def __post_init__(self) -> None:
        if self.precision and self.loops == ("plain",):
            raise InputError("--precision is the tuned loop's; the plain one is fp32", hint="Leave one of them out.")
        if self.synthetic and self.data:
            raise InputError("--data contradicts --synthetic", hint="Leave one of them out.")

    def loops_at(self, place: Place) -> tuple[Loop, ...]:
        if self.loops:
            return self.loops
        if not place.on_gpu and not self.precision:  # The tuning is for GPUs.
            return ("plain",)
        return ("tuned",) if self.steps else LOOPS


def short_steps(place: Place) -> int:
    return 1000 if place.on_gpu else 100


def bench_cifar10(session: Session, training: Training) -> BenchResult:
    places, data = session.distinct_places(), choose_data(session, training)
    runs = [run for place, framework in places for run in train(session, training, place, framework, data)]
    return session.result("cifar10", runs, data.input)


def choose_data(session: Session, training: Training) -> CifarData:
    """Return the data that was asked for. Only a short run, which is about speed, goes on without the official data."""
    if training.synthetic:
        return SYNTHETIC
    if training.data and not training.data.startswith(("http://", "https://")):
        return local_data(Path(training.data).expanduser(), session.dialog)
    hint = "Pass --data PATH for a copy of it, or --synthetic to measure speed alone."
    try:
        return official_data(session.dialog, url=training.data, offline=training.offline)
    except NetworkError as error:
        if training.steps or training.data:
            raise NetworkError(f"the CIFAR-10 archive is not at hand: {error.message}", hint=hint) from error
        session.dialog.warn("The CIFAR-10 archive is not at hand, so the data is synthetic.")
        session.notes.append(f"The official archive was not at hand: {error.message}. {hint}")
        return SYNTHETIC


def train(session: Session, training: Training, place: Place, framework: str, data: CifarData) -> list[BenchRun]:
    seeds = training.seeds or (0,)
    ladders = [_ladder(training, place, framework, loop, seed) for loop in training.loops_at(place) for seed in seeds]
    return Series(session, place, "cifar10", framework).measure(ladders, {"files": data.files})


def _ladder(training: Training, place: Place, framework: str, loop: Loop, seed: int) -> Ladder:
    steps = training.steps or short_steps(place)
    plain = BenchCase(
        test="training", unit="examples", loop="plain", precision="fp32", batch=training.batch, steps=steps, seed=seed
    )
    if loop == "plain":
        return (plain,)
    ways: Sequence[tuple[str, ...]] = FRAMEWORKS[framework] if place.on_gpu else [(COMPILATION,)]
    precision = training.precision or _fast_precision(place)
    return (*(replace(plain, loop="tuned", precision=precision, techniques=way) for way in ways), plain)


def _fast_precision(place: Place) -> str:
    if "bf16" in place.precisions:
        return "bf16"
    slow = any(target_info(gpu.target).slow_fp16 for gpu in place.gpus if gpu.target)
    return "fp16" if "fp16" in place.precisions and not slow else "fp32"
