"""Times matrix products, memory and host transfers, in any framework."""

from __future__ import annotations

import importlib
import time
from typing import Any, Callable

import numpy as np

from .job import Figures, Progress, WorkloadCase, WorkloadJob
from .timing import require_close, seconds_of, time_calls

Start = Callable[[], Any]  # queues one operation, and gives its result without waiting
Check = Callable[[Any], None]

_FIRST_SIDE, _LAST_SIDE = 512, 8192
_LONG_ENOUGH_SECONDS = 0.005  # beside it, the cost of a launch and a wait is lost
_MOST_QUEUED = 4  # each may hold a result in memory
# The checked rows and elements are spread over the whole result. Primes fall on every lane in turn.
_ROW_STRIDE, _ELEMENT_STRIDE = 127, 1021
_TRANSFER_BYTES = 128 << 20
_TOLERANCES = {"fp64": 1e-9, "fp32": 1e-4, "tf32": 1e-2, "fp16": 2e-2, "bf16": 5e-2, "fp8": 0.15, "int8": 0.0}


class Workload:
    def __init__(self, job: WorkloadJob) -> None:
        self._job = job
        self.operations = importlib.import_module(f"{__package__}.limits_{job.framework}").Operations(job.on_gpu)
        self._random = np.random.default_rng(0)

    def measure(self, case: WorkloadCase, progress: Progress) -> Figures:
        began = time.monotonic()
        start, items, check = self.matrix(str(case.precision)) if case.test == "matrix" else self._bytes(case.test)
        queued = min(_MOST_QUEUED, 1 + int(_LONG_ENOUGH_SECONDS / self._seconds(start)))

        def work() -> None:
            for _ in range(queued - 1):
                start()
            self.operations.wait(start())

        timed, _ = time_calls(work, queued * items, self._job, began)
        result = start()
        self.operations.wait(result)
        check(result)
        return timed

    def _seconds(self, start: Start) -> float:
        return min(seconds_of(lambda: self.operations.wait(start())) for _ in range(3))

    def matrix(self, precision: str) -> tuple[Start, float, Check]:
        """Use random numbers: zeros draw less power, and so run faster than any real work."""
        tiles = self._random.standard_normal((2, _FIRST_SIDE, _FIRST_SIDE), np.float32)
        if precision == "int8":
            tiles = (tiles * 32).clip(-127, 127).astype(np.int8)
        side = _FIRST_SIDE
        while True:
            left, right = (np.tile(tile, (side // _FIRST_SIDE,) * 2) for tile in tiles)
            start = self.operations.product(left, right, precision)
            if side == _LAST_SIDE or self._seconds(start) > _LONG_ENOUGH_SECONDS:
                break
            side *= 2

        def check(result: Any) -> None:
            rows = slice(None, None, _ROW_STRIDE)
            tile = left[rows].astype(np.float64) @ right[:, :_FIRST_SIDE].astype(np.float64)
            found, expected = self.operations.to_numpy(result[rows]), np.tile(tile, side // _FIRST_SIDE)
            require_close(found, expected, _TOLERANCES[precision], f"the {precision} product")

        return start, 2.0 * side**3, check

    def _bytes(self, test: str) -> tuple[Start, float, Check]:
        size = self._job.inputs["memory_bytes"] if test == "memory" else _TRANSFER_BYTES
        array = np.resize(self._random.random(1 << 20, np.float32), size // 4)
        operation, sign, passes = {
            "memory": (self.operations.negation, -1, 2),
            "host to device": (self.operations.upload, 1, 1),
            "device to host": (self.operations.download, 1, 1),
        }[test]
        expected = sign * array[::_ELEMENT_STRIDE]

        def check(result: Any) -> None:
            require_close(self.operations.to_numpy(result[::_ELEMENT_STRIDE]), expected, 0, f"the {test} result")

        return operation(array), array.nbytes * passes, check
