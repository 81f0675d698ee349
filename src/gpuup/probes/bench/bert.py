"""Times BERT inference in any engine, one request at a time."""

from __future__ import annotations

import importlib
import time
from typing import Any, Protocol

import numpy as np

from ..verify.backend import WrongResultError
from .bert_model import BertModel, Shape, encode, load_model, random_model
from .bert_text import Text
from .job import Figures, Progress, WorkloadCase, WorkloadJob
from .timing import require_close, time_calls

# int8 does BERT real harm, so it fails only where zeros would be as near.
_TOLERANCES = {"fp32": 0.02, "fp16": 0.2, "int8": 0.99}


class Runner(Protocol):
    """An engine that is ready for one batch of tokens."""

    def run(self) -> None:
        """Return when the device has finished."""

    def output(self) -> Any: ...


class Workload:
    def __init__(self, job: WorkloadJob) -> None:
        self._job = job
        self._engine = importlib.import_module(f"{__package__}.bert_{job.framework}")
        inputs, shape = job.inputs, Shape(**job.inputs["shape"])
        self._model: BertModel | str = inputs["onnx"] or (
            load_model(shape, inputs["weights"]) if inputs["weights"] else random_model(shape)
        )
        self._text = Text(inputs["vocabulary"], shape.vocab_size, inputs["tokens"])
        self._reference: Any = None

    def measure(self, case: WorkloadCase, progress: Progress) -> Figures:
        if self._reference is None:
            self._reference = self._checked_reference(case._replace(precision="fp32", techniques=()))
            progress(0)
        began = time.monotonic()
        runner = self._runner(case, self._job.on_gpu)
        progress(0)
        timed, calls = time_calls(runner.run, case.batch, self._job, began)
        latency = {f"p{rank}": 1000 * float(np.percentile(calls, rank)) for rank in (50, 90, 99)}
        output, reference = _first_output(runner), self._reference
        deviation = {
            "relative": require_close(output, reference, _TOLERANCES[str(case.precision)], "its output"),
            "largest": float(np.abs(output - reference).max()),
            "cosine": float(output @ reference / (np.linalg.norm(output) * np.linalg.norm(reference))),
        }
        return {**timed, "latency_ms": {**latency, "requests": len(calls)}, "deviation": deviation}

    def _checked_reference(self, case: WorkloadCase) -> Any:
        """Return the engine's plain fp32 output, if NumPy gives the same. For an ONNX file, its CPU code must."""
        found = _first_output(self._runner(case, self._job.on_gpu))
        if not isinstance(self._model, str):
            expected = encode(self._model, self._text.batch(1)[0]).ravel()
        elif self._job.on_gpu:
            expected = _first_output(self._runner(case, False))
        else:
            return found
        require_close(found, expected, _TOLERANCES["fp32"], "its fp32 output")
        return found

    def _runner(self, case: WorkloadCase, on_gpu: bool) -> Runner:
        runner: Runner = self._engine.Runner(self._model, self._text, case, on_gpu)
        return runner


def _first_output(runner: Runner) -> Any:
    """Return the output for the first sequence, which is the same in every batch."""
    output = np.asarray(runner.output(), np.float64)
    if not np.isfinite(output).all():
        raise WrongResultError("its output holds NaN or infinity")
    if not all(sequence.any() for sequence in output):
        raise WrongResultError("its output is all zeros")
    return output[0].ravel()
