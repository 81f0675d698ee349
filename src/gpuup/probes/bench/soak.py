"""Multiplies matrices for a set time, with patterns in the rest of the memory, and checks every bit of both."""

from __future__ import annotations

import re
import time
from typing import Any

import numpy as np

from ..verify.backend import WrongResultError
from . import limits
from .job import Figures, Progress, WorkloadCase, WorkloadJob

_ROUND_SECONDS = 0.1  # Products are queued for about so long before their checksums are read.
_MOST_QUEUED = 16  # Each may hold a result in memory.
_MEMORY_SHARE = 0.02  # So much of the time goes to the patterns, since the products make the heat.
_SPARE_BYTES = 512 << 20  # It is given back for working space if the memory runs out early.


class Patterns:
    """Blocks of random words. Each pass checks a block and writes it anew, every second time with all bits inverted."""

    def __init__(self, operations: Any, size: int) -> None:
        self._operations = operations
        self._random = np.random.default_rng(1)
        self.block_bytes = min(max(size // 256, 1 << 20), 256 << 20) >> 20 << 20
        self._base = operations.on_device(self._random.integers(-(2**31), 2**31, self.block_bytes // 4, np.int32))
        self._blocks: list[Any] = []
        self._keys: list[int] = []
        self._checked = 0
        self._fill(size // self.block_bytes)

    @property
    def size(self) -> int:
        return len(self._blocks) * self.block_bytes

    @property
    def passes(self) -> int:
        return self._checked // len(self._blocks)

    def check_next(self) -> None:
        operations, number = self._operations, self._checked % len(self._blocks)
        key = self._keys[number]
        wrong = operations.count_unlike(operations.exclusive_or(self._blocks[number], key), self._base)
        if wrong:
            where = f"block {number + 1} of {len(self._blocks)}"
            raise WrongResultError(f"memory did not keep its pattern: {wrong} of the words in {where} changed")
        self._keys[number] = self._new_key() if self.passes % 2 else ~key
        self._blocks[number] = None  # The allocator then gives the same memory to the new pattern.
        self._blocks[number] = operations.exclusive_or(self._base, self._keys[number])
        self._checked += 1

    def finish(self) -> None:
        """Check each block once more, and twice in all, so that both values of each bit have been read."""
        blocks = len(self._blocks)
        for _ in range(max(blocks, 2 * blocks - self._checked)):
            self.check_next()

    def _fill(self, blocks: int) -> None:
        try:
            for _ in range(blocks):
                self._keys.append(self._new_key())
                self._blocks.append(self._operations.exclusive_or(self._base, self._keys[-1]))
                self._operations.wait(self._blocks[-1])
        except Exception as error:
            spare = max(4, _SPARE_BYTES // self.block_bytes)
            if len(self._blocks) <= spare or not re.search(r"(?i)out.?of.?memory|exhausted|\bOOM\b|alloc", repr(error)):
                raise
            del self._blocks[-spare:]

    def _new_key(self) -> int:
        return int(self._random.integers(-(2**31), 2**31))


class Workload:
    def __init__(self, job: WorkloadJob) -> None:
        self._job = job
        self._limits = limits.Workload(job)
        self._operations = self._limits.operations

    def measure(self, case: WorkloadCase, progress: Progress) -> Figures:
        """The first product is checked against NumPy's, and every later one must have the same checksum."""
        operations, seconds = self._operations, self._job.seconds
        self._start, items, check = self._limits.matrix(str(case.precision))
        first = self._start()
        check(first)
        self._expected, self._products = int(operations.checksum(first)), 0
        del first
        self._multiply(_MOST_QUEUED // 4)  # Its working space is then taken before the patterns take the rest.
        before = time.monotonic()
        self._multiply(1)
        queued = min(_MOST_QUEUED, 1 + int(_ROUND_SECONDS / (time.monotonic() - before)))
        patterns = Patterns(operations, self._job.inputs["memory_bytes"])
        patterns.check_next()
        started, rounds, memory_seconds, reported = time.monotonic(), 0, 0.0, -1.0
        while (elapsed := time.monotonic() - started) < seconds:
            if elapsed - reported >= 1:
                reported = elapsed
                progress(elapsed / seconds)
            self._multiply(queued)
            rounds += 1
            while memory_seconds < _MEMORY_SHARE * elapsed:
                before = time.monotonic()
                patterns.check_next()
                memory_seconds += time.monotonic() - before
        patterns.finish()
        return {
            "rate": rounds * queued * items / elapsed,
            "products": self._products,
            "memory_bytes": patterns.size,
            "passes": patterns.passes,
        }

    def _multiply(self, times: int) -> None:
        for checksum in [self._operations.checksum(self._start()) for _ in range(times)]:
            self._products += 1
            if int(checksum) != self._expected:
                raise WrongResultError(f"matrix product {self._products} differs from the first, of the same numbers")
