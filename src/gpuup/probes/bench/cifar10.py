"""Times training on CIFAR-10, in any framework, alone or as one rank of many."""

from __future__ import annotations

import importlib
import math
import os
import time
from typing import Any, Iterator, cast

import numpy as np

from ..distributed import combine, join
from ..verify.backend import WrongResultError
from . import cifar_recipe as recipe
from .cifar_check import check_step
from .cifar_data import read_batches, synthetic_examples
from .cifar_recipe import Array, Trainer, Weights
from .job import Figures, Progress, WorkloadCase, WorkloadJob
from .timing import figures, seconds_of, warm_up_seconds

_CURVE_POINTS = 100
_TEST_BATCH = 250


class _Team:
    """The ranks that train together. Without torchrun there is only one."""

    def __init__(self, job: WorkloadJob) -> None:
        self.rank, self.size, self._device = 0, 1, None
        if job.parallel:
            self._device = join(job.on_gpu)
            self.rank, self.size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])

    def largest(self, value: float) -> float:
        return combine(value, "MAX", self._device) if self._device else value

    def mean(self, value: float) -> float:
        return combine(value, "SUM", self._device) / self.size if self._device else value


class _Feeder:
    """Feeds a trainer its steps in chunks."""

    def __init__(self, trainer: Trainer, case: WorkloadCase, chunk: int, examples: int, team: _Team) -> None:
        self._trainer, self._case, self._chunk = trainer, case, chunk
        self._share = slice(team.rank * case.batch, (team.rank + 1) * case.batch)
        self._draws = recipe.draws(case.seed, examples, chunk, case.batch * team.size)
        self._idle_draws = recipe.draws(case.seed + 1, examples, chunk, case.batch * team.size)
        self.losses: list[float] = []

    def warm_up(self, chunks: int) -> None:
        """Run at a rate of zero, so that the length of the warm-up cannot change the result."""
        self._run(self._idle_draws, np.zeros((chunks, self._chunk), np.float32))

    def train(self, chunks: int) -> None:
        rates = recipe.learning_rates(len(self.losses), chunks * self._chunk, self._case.steps)
        self.losses += self._run(self._draws, rates.reshape(chunks, self._chunk)).tolist()

    def _run(self, draws: Iterator[Array], rates: Array) -> Array:
        losses = self._trainer.fetch([self._trainer.train(next(draws)[:, self._share], row) for row in rates])
        if not np.isfinite(losses).all():
            first = int(np.isfinite(losses).argmin())
            raise WrongResultError(f"the loss is {losses[first]} at step {len(self.losses) + first + 1}")
        return losses


class Workload:
    def __init__(self, job: WorkloadJob) -> None:
        self._job = job
        self._framework = importlib.import_module(f"{__package__}.cifar_{job.framework}")
        self._team = _Team(job)
        self._device = self._framework.device(job.on_gpu)
        files = job.inputs["files"]
        self._training = read_batches(files[:-1]) if files else synthetic_examples()
        self._test = read_batches(files[-1:]) if files else None

    def measure(self, case: WorkloadCase, progress: Progress) -> Figures:
        job, began = self._job, time.monotonic()
        chunk = max(1, min(25, 3200 // case.batch)) if job.on_gpu else 2
        trainer = self._trainer(case, chunk)
        check_step(trainer, case, chunk, *self._training)
        feeder = _Feeder(trainer, case, chunk, len(self._training[1]), self._team)
        feeder.warm_up(2)
        chunk_seconds = self._team.largest(seconds_of(lambda: feeder.warm_up(1)))
        if extra := int(warm_up_seconds(job) / chunk_seconds):
            chunk_seconds = self._team.largest(seconds_of(lambda: feeder.warm_up(extra)) / extra)
        each = math.ceil(max(case.steps / chunk, job.seconds / chunk_seconds) / job.repeats)
        between_reports = math.ceil(1 / chunk_seconds)

        def repeat() -> None:
            for done in range(0, each, between_reports):
                feeder.train(min(between_reports, each - done))
                progress(len(feeder.losses) / (job.repeats * each * chunk))

        started, examples = time.monotonic(), each * chunk * case.batch * self._team.size
        timed = figures(began, started, [(examples, seconds_of(repeat)) for _ in range(job.repeats)])
        weights = trainer.weights()
        self._require_agreement(weights)
        curve = _curve(feeder.losses[: case.steps], self._team)
        return {**timed, "ranks": self._team.size, "losses": curve, "accuracy": self._accuracy(weights, progress)}

    def _trainer(self, case: WorkloadCase, chunk: int) -> Trainer:
        arguments = (recipe.first_weights(case.seed), *self._training, self._device)
        options: dict[str, Any] = {"parallel": True} if self._job.parallel else {}
        if case.loop == "plain":
            return cast(Trainer, self._framework.PlainTrainer(*arguments, **options))
        tuned = importlib.import_module(f"{self._framework.__name__}_tuned")
        return cast(Trainer, tuned.TunedTrainer(*arguments, case, chunk, **options))

    def _require_agreement(self, weights: Weights) -> None:
        total = sum(float(np.abs(array).sum(dtype=np.float64)) for array in weights.values())
        if not math.isfinite(total):
            raise WrongResultError("the trained weights are not finite")
        if self._team.largest(total) + self._team.largest(-total) > 1e-6 * total:
            raise WrongResultError("the ranks ended with different weights, so their gradients were not shared")

    def _accuracy(self, weights: Weights, progress: Progress) -> float | None:
        if self._test is None:
            return None
        images, labels = self._test
        score, right = self._framework.scorer(weights, self._device), 0
        for first in range(0, len(labels), _TEST_BATCH):
            part = slice(first, first + _TEST_BATCH)
            right += int((score(recipe.centre_crops(images[part])).argmax(1) == labels[part]).sum())
            progress(1)
        return right / len(labels)


def _curve(losses: list[float], team: _Team) -> list[dict[str, float]]:
    """Return points that each hold the mean loss since the point before."""
    width = math.ceil(len(losses) / _CURVE_POINTS)
    return [
        {
            "step": min(first + width, len(losses)),
            "loss": round(team.mean(float(np.mean(losses[first : first + width]))), 4),
        }
        for first in range(0, len(losses), width)
    ]
