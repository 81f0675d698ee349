"""usage: allreduce JOB

One rank of an all-reduce of each size in JOB, a JSON object with `on_gpu` and `sizes` in bytes.
"""

from __future__ import annotations

import json
import os
import sys
import time
from typing import Any

import torch
from torch import distributed

from .channel import Channel
from .distributed import arrive, combine, join

_SECONDS_FOR_A_SIZE = 0.25
_FEWEST_REPEATS, _MOST_REPEATS = 3, 200
_PERIOD = 251  # a prime, so that a chunk that lands in the wrong place shows


class TimedAllReduce:
    def __init__(self, device: Any) -> None:
        self.device = device
        self.rank, self.ranks = distributed.get_rank(), distributed.get_world_size()

    def count_wrong_sums(self, buffer: Any) -> int:
        """Add small whole numbers, whose sums float32 holds exactly in any order. No rank's share is zero."""
        period = torch.arange(_PERIOD)
        shares = [(period + 1 + rank) % _PERIOD + 1 + rank % 7 for rank in range(self.ranks)]
        whole = len(buffer) // _PERIOD * _PERIOD
        rows, rest = buffer[:whole].view(-1, _PERIOD), buffer[whole:]
        own = shares[self.rank].float().to(self.device)
        rows[:], rest[:] = own, own[: len(rest)]
        distributed.all_reduce(buffer)
        right = torch.stack(shares).sum(0).float().to(self.device)
        # It counts the right ones, since a GPU that computes nothing would find no wrong ones either.
        # A comparison takes more memory than its input, so it goes in pieces.
        matches = sum((part == right).sum() for part in rows.split(1 << 14)) + (rest == right[: len(rest)]).sum()
        return abs(len(buffer) - int(matches))

    def seconds_each(self, buffer: Any, repeats: int) -> float:
        """Return the slowest rank's time, so that all ranks get the same figure."""
        combine(0.0, "MAX", self.device)  # This lines the ranks up.
        started = time.perf_counter()
        for _ in range(repeats):
            distributed.all_reduce(buffer)
        if buffer.is_cuda:
            torch.cuda.synchronize()
        return combine((time.perf_counter() - started) / repeats, "MAX", self.device)

    def measure(self, size: int, channel: Channel) -> None:
        buffer = torch.empty(size // 4, dtype=torch.float32, device=self.device)
        arrive(f"the all-reduce of {size} bytes")
        if wrong := self.count_wrong_sums(buffer):
            channel.send("wrong", rank=self.rank, bytes=size, wrong=wrong)
        buffer.zero_()  # or repeated sums would overflow
        estimate = max(self.seconds_each(buffer, 2), 1e-6)
        repeats = int(min(_MOST_REPEATS, max(_FEWEST_REPEATS, _SECONDS_FOR_A_SIZE / estimate)))
        seconds = self.seconds_each(buffer, repeats)
        if self.rank == 0:
            channel.send("size", bytes=size, seconds=seconds)


def _library(on_gpu: bool) -> str:
    if not on_gpu:
        return "gloo"
    version = torch.cuda.nccl.version()
    numbers = ".".join(map(str, version[:3])) if isinstance(version, tuple) else version
    return f"{'RCCL' if getattr(torch.version, 'hip', None) else 'NCCL'} {numbers}"


def main(on_gpu: bool, sizes: list[int]) -> None:
    channel = Channel()
    os.environ.pop("NCCL_DEBUG_FILE", None)  # the transport is read from the log
    device = join(on_gpu)
    work = TimedAllReduce(device)
    name = torch.cuda.get_device_name(device) if on_gpu else "CPU"
    channel.send("rank", rank=work.rank, device=name, library=_library(on_gpu))
    for size in sizes:
        work.measure(size, channel)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
