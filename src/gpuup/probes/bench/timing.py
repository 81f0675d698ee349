"""Times work, and checks its result.

time.monotonic is the same in every process of a machine, so gpuup can match power readings to it.
"""

from __future__ import annotations

import time
from typing import Any, Callable, Sequence

import numpy as np

from ..verify.backend import WrongResultError
from .job import Figures, WorkloadJob


def require_close(found: Any, expected: Any, tolerance: float, what: str) -> float:
    """Return the norm of the difference over that of `expected`, or raise WrongResultError if it is too large."""
    error = float(np.linalg.norm(found - expected) / np.linalg.norm(expected))
    if not error <= tolerance:
        raise WrongResultError(f"{what} is wrong: its relative error is {error:.2g}")
    return error


def warm_up_seconds(job: WorkloadJob) -> float:
    """Return the seconds of steady work for clocks and averaging power sensors to settle."""
    return min(0.5, job.seconds / 4)


def seconds_of(work: Callable[[], object]) -> float:
    started = time.monotonic()
    work()
    return time.monotonic() - started


def figures(began: float, started: float, repeats: Sequence[tuple[float, float]]) -> Figures:
    """Return the figures of a timed part that ends now. `repeats` holds the items done in each, and its seconds."""
    return {
        "warm_up_seconds": started - began,
        "started": started,
        "ended": time.monotonic(),
        "items": sum(items for items, _ in repeats),
        "rates": [items / seconds for items, seconds in repeats],
    }


def time_calls(work: Callable[[], object], items: float, job: WorkloadJob, began: float) -> tuple[Figures, list[float]]:
    """Return the figures, and the seconds of each timed call. `work` does `items` and waits for the device."""
    work()
    _calls_for(work, warm_up_seconds(job))
    started = time.monotonic()
    repeats = [_calls_for(work, job.seconds / job.repeats) for _ in range(job.repeats)]
    timed = figures(began, started, [(items * len(calls), sum(calls)) for calls in repeats])
    return timed, [call for calls in repeats for call in calls]


def _calls_for(work: Callable[[], object], seconds: float) -> list[float]:
    deadline = time.monotonic() + seconds
    calls = [seconds_of(work)]
    while time.monotonic() < deadline:
        calls.append(seconds_of(work))
    return calls
