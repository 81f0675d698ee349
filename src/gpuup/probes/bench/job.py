"""What gpuup asks of a benchmark probe, and the ways in which a case can go wrong."""

from __future__ import annotations

from typing import Any, Callable, Dict, NamedTuple, Sequence

COMPILATION, GRAPH_REPLAY, RESIDENT = "compilation", "graph replay", "data on the device"

Figures = Dict[str, Any]
Progress = Callable[[float], None]


class WorkloadCase(NamedTuple):
    test: str
    unit: str
    precision: str | None
    loop: str | None
    techniques: Sequence[str]
    batch: int
    steps: int
    seed: int


class WorkloadJob(NamedTuple):
    workload: str
    framework: str
    on_gpu: bool
    vendor: str | None
    parallel: bool
    repeats: int
    seconds: float  # the least that the timed part of a case lasts
    timeout: float  # without progress
    inputs: dict[str, Any]  # each workload has its own


class BadInputError(Exception):
    """No other loop or precision would do better with these files."""
