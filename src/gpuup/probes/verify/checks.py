"""The checks, in the order in which they run: the simplest first, so that the first failure says the most."""

from __future__ import annotations

import functools
import importlib
import math
import operator
import os
from types import ModuleType
from typing import Callable, Iterator, NamedTuple, Sequence

from . import without_numpy
from .backend import Array, Backend, UnsupportedError, WrongResultError
from .schedule import Margin, ProofJob, ScheduledCheck

# The largest relative errors that pass. docs/verify.md says how they are measured.
TOLERANCES = {"float32": 2e-4, "tf32": 2e-2, "float16": 6e-2, "bfloat16": 6e-2}
# Winograd's method rounds transformed tiles and then magnifies that rounding, to 3e-2 in TF32 and fp16.
WINOGRAD_TOLERANCE = 0.1
# Older PyTorch keeps even the running sum in bf16 there.
BFLOAT16_ON_THE_CPU_TOLERANCE = 0.2
# It counts standard errors. Right random numbers exceed it once in 10^10 runs.
STATISTICAL_TOLERANCE = 7.0

_FEWEST_THREADS, _MOST_THREADS = 2, 6
_SHORT_NAMES = {"float16": "fp16", "bfloat16": "bf16"}


class OperationCase(NamedTuple):
    operation: str
    arrays: Sequence[Array]
    options: dict[str, int] = {}
    # Whether TF32, which keeps 10 bits of each factor, can change the answer.
    feels_tf32: bool = True
    # Libraries may choose Winograd's method for a 3x3 convolution with stride 1.
    suits_winograd: bool = False


def tasks(backend: Backend, job: ProofJob) -> Iterator[ScheduledCheck]:
    """Yield the array checks, if the package computes with arrays, and the package's own."""
    if not backend.has_arrays:
        yield from _own_tasks(backend)
        return
    first, *others = ArrayChecks(backend, job, _reference()).tasks()
    threads = min(_MOST_THREADS, len(os.sched_getaffinity(0)) // 2)
    yield first  # It runs alone, so that a stack which can do nothing fails in the simplest check.
    yield from _side_by_side(others, threads) if backend.compiles_in_threads and threads >= _FEWEST_THREADS else others


def _side_by_side(planned: Sequence[ScheduledCheck], threads: int) -> Iterator[ScheduledCheck]:
    """Yield tasks with the same results. The first to be performed starts them all, and each waits for its own."""
    from concurrent.futures import ThreadPoolExecutor

    results: list[Callable[[], Margin | None]] = []

    def result_of(number: int) -> Margin | None:
        if not results:
            pool = ThreadPoolExecutor(threads)
            results.extend(pool.submit(task.action).result for task in planned)
        return results[number]()

    for number, task in enumerate(planned):
        yield task._replace(action=functools.partial(result_of, number))


def _own_tasks(backend: Backend) -> Iterator[ScheduledCheck]:
    for name, action in backend.own_checks().items():
        yield ScheduledCheck(name, action, core=name not in backend.optional)


def _reference() -> ModuleType:
    """Return the module that makes inputs and knows the right answers. Plain Python's is slower by some seconds."""
    try:
        return importlib.import_module(f"{__package__}.reference")
    except Exception:  # A broken NumPy raises more than ImportError.
        return without_numpy


class ArrayChecks:
    def __init__(self, backend: Backend, job: ProofJob, reference: ModuleType) -> None:
        self._backend = backend
        self._job = job
        self._reference = reference
        self._data = reference.Data()
        self._on_gpu = backend.device.vendor is not None

    def tasks(self) -> Iterator[ScheduledCheck]:
        backend, exact = self._backend, self._data.exact
        products, convolutions, attention = self._products(), self._convolutions(), self._attention()
        yield self._task("copy", [OperationCase("add", self._arrays((1021, 257), (1021, 257)), feels_tf32=False)])
        yield self._task("matmul", products)
        yield self._task("matmul-small", self._small_products())
        yield self._task("convolution", convolutions)
        yield self._task("reductions", [OperationCase("reductions", self._arrays((517, 1031)), feels_tf32=False)])
        system = OperationCase("solve", [self._data.pivoting_matrix(67), self._data.normal((67, 3))])
        yield self._task("solve", [system])._replace(may_lack=backend.may_lack_libraries)
        signal = OperationCase("fft", self._arrays((4, 256)), feels_tf32=False)
        yield self._task("fft", [signal])._replace(may_lack=backend.may_lack_libraries)
        yield ScheduledCheck("random", self._check_random, core="random" not in backend.optional)
        yield self._task("attention", attention)
        network = [exact((64, 12)), exact((64, 4)), exact((12, 8), 1 / 4), exact((8, 4), 1 / 4)]
        filters = self._arrays((2, 4, 6, 7), (8, 4, 3, 3), (2, 8, 6, 7))
        gradients = [
            OperationCase("gradients", network),
            OperationCase("convolution_gradients", filters, suits_winograd=True),
        ]
        yield self._task("gradients", gradients)
        yield self._task("training", [OperationCase("train", network)])
        for dtype, short in _SHORT_NAMES.items():
            for name, cases in (("matmul", products[:2]), ("convolution", convolutions[:1]), ("attention", attention)):
                half = self._task(f"{name}-{short}", cases, dtype)
                yield half._replace(core=half.core and self._on_gpu, may_lack=backend.may_lack_libraries)
        yield from _own_tasks(backend)
        if not self._job.quick or "jit" not in backend.optional:
            yield self._task("jit", [OperationCase("fused", [exact((96, 64)), exact((64, 64), 1 / 8)])])

    def _arrays(self, *shapes: Sequence[int]) -> list[Array]:
        return [self._data.exact(shape) for shape in shapes]

    def _products(self) -> list[OperationCase]:
        # Libraries pick kernels by size: whole tiles, ragged tiles and batches all take different ones.
        shapes = (((512, 256), (256, 384)), ((127, 259), (259, 65)), ((3, 33, 47), (3, 47, 29)))
        cases = [OperationCase("matmul", self._arrays(*pair), feels_tf32=False) for pair in shapes]
        return [*cases, OperationCase("matmul", [self._data.normal((127, 259)), self._data.normal((259, 65))])]

    def _small_products(self) -> list[OperationCase]:
        sizes = ((2, 2, 2), (3, 5, 7), (1, 129, 17), (8, 8, 8))
        return [OperationCase("matmul", self._arrays((m, k), (k, n)), feels_tf32=False) for m, k, n in sizes]

    def _convolutions(self) -> list[OperationCase]:
        return [
            OperationCase(
                "convolution", self._arrays((4, 16, 19, 23), (32, 16, 3, 3)), {"stride": 1}, suits_winograd=True
            ),
            OperationCase("convolution", self._arrays((2, 3, 31, 31), (8, 3, 5, 5)), {"stride": 2}),
        ]

    def _attention(self) -> list[OperationCase]:
        shape = (2, 4, 80, 64)
        return [OperationCase("attention", [self._data.exact(shape, 1 / 2), *self._arrays(shape, shape)])]

    def _task(self, name: str, cases: Sequence[OperationCase], dtype: str = "float32") -> ScheduledCheck:
        return ScheduledCheck(
            name, functools.partial(self._check, cases, dtype), core=name not in self._backend.optional
        )

    def _check(self, cases: Sequence[OperationCase], dtype: str) -> Margin:
        if dtype != "float32" and dtype not in self._job.precisions:
            raise UnsupportedError(f"this GPU has no {_SHORT_NAMES[dtype]} arithmetic")
        reference, margins = self._reference, []
        for case in cases:
            tolerance = self._tolerance(case, dtype)
            got = self._run(case.operation, case.arrays, dtype, **case.options)
            want = getattr(reference, case.operation)(*map(reference.widened, case.arrays), **case.options)
            what = "inputs of " + ", ".join("x".join(map(str, array.shape)) for array in case.arrays)
            for part, right in enumerate(want if isinstance(want, tuple) else [want]):
                margins.append(Margin(reference.compare(got[part], right, tolerance, what), tolerance))
        return max(margins, key=lambda margin: margin.error / margin.tolerance)

    def _tolerance(self, case: OperationCase, dtype: str) -> float:
        if dtype == "bfloat16" and not self._on_gpu:
            return BFLOAT16_ON_THE_CPU_TOLERANCE
        may_use_tf32 = dtype == "float32" and case.feels_tf32 and self._on_gpu and "tf32" in self._job.precisions
        if case.suits_winograd and (may_use_tf32 or dtype != "float32"):
            return WINOGRAD_TOLERANCE
        return TOLERANCES["tf32" if may_use_tf32 else dtype]

    def _check_random(self) -> Margin:
        return Margin(compare_distributions(*self._run("random", [], "float32", count=100_003)), STATISTICAL_TOLERANCE)

    def _run(self, operation: str, arrays: Sequence[Array], dtype: str, **options: int) -> list[Array]:
        if not hasattr(self._backend, operation):
            raise UnsupportedError("an inference engine has no such operation")
        return self._backend.run(operation, [array.copy() for array in arrays], dtype, **options)


def compare_distributions(uniform: Array, normal: Array) -> float:
    """Return the largest deviation, in standard errors, from independent samples of U(0, 1) and N(0, 1)."""
    uniform, normal = (list(map(float, sample)) for sample in (uniform, normal))
    if not all(0 <= number <= 1 for number in uniform):
        raise WrongResultError("wrong random numbers: uniform ones lie outside 0 to 1, or are NaN")
    largest = 0.0
    standardised = [(number - 0.5) * math.sqrt(12) for number in uniform]
    for name, sample, kurtosis in (("uniform", standardised, 1.8), ("normal", normal, 3.0)):
        sums = {
            "mean": sum(sample),
            "variance": (sum(map(operator.mul, sample, sample)) - len(sample)) / math.sqrt(kurtosis - 1),
            "correlation of neighbours": sum(map(operator.mul, sample[1:], sample)),
        }
        for statistic, total in sums.items():
            deviation = abs(total) / math.sqrt(len(sample))
            if not deviation <= STATISTICAL_TOLERANCE:
                raise WrongResultError(
                    f"wrong random numbers: the {statistic} of {name} ones is {deviation:.0f} standard errors off"
                )
            largest = max(largest, deviation)
    return largest
