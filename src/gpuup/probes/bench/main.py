"""usage: bench.main JOB CASES

Measures each case in turn, and ends at the first that fails: a failed compilation or graph capture can leave the
framework unusable, so gpuup starts a new process for the rest.
"""

from __future__ import annotations

import faulthandler
import importlib
import json
import os
import sys
import traceback
from typing import Any, Sequence

from ..channel import Channel, describe
from ..verify.backend import UnsupportedError, WrongDeviceError, WrongResultError
from .job import BadInputError, WorkloadCase, WorkloadJob

_KINDS = {WrongDeviceError: "device", WrongResultError: "numbers", BadInputError: "input"}


class WorkloadRun:
    def __init__(self, job: WorkloadJob) -> None:
        self._job = job
        self._channel = Channel()
        self._leads = not job.parallel or os.environ["RANK"] == "0"

    def run(self, cases: Sequence[WorkloadCase]) -> int:
        try:
            self._send("started", pid=os.getpid())
            self._open_device()
            workload = importlib.import_module(f"{__package__}.{self._job.workload}").Workload(self._job)
            for case in cases:
                self._send("case")
                try:
                    self._send("measured", **workload.measure(case, lambda share: self._send("progress", share=share)))
                except UnsupportedError as error:
                    self._send("unsupported", message=str(error))
        except Exception as error:
            kind = _KINDS.get(type(error))
            if kind is None:
                traceback.print_exc()
            self._channel.send("failed", kind=kind or "error", message=str(error) if kind else describe(error))
            return 1
        return 0

    def _open_device(self) -> None:
        job = self._job
        version = str(getattr(importlib.import_module(job.framework), "__version__", ""))
        adapter = importlib.import_module(f"..verify.with_{job.framework}", __package__)
        device = adapter.open_backend("gpu" if job.on_gpu else "cpu").device
        self._send("opened", version=version, device=device.name, on_gpu=device.vendor is not None)
        if job.on_gpu and device.vendor is None:
            raise WrongDeviceError(f"it would run on the CPU, not the GPU: {device.why_not_gpu}")
        if job.vendor and device.vendor != job.vendor:
            raise WrongDeviceError(f"it would run on {device.name}, not on the GPU that was chosen")

    def _send(self, event: str, **fields: Any) -> None:
        faulthandler.dump_traceback_later(self._job.timeout, exit=True)
        if self._leads:
            self._channel.send(event, **fields)


if __name__ == "__main__":
    status = WorkloadRun(WorkloadJob(**json.loads(sys.argv[1]))).run(
        [WorkloadCase(**case) for case in json.loads(sys.argv[2])]
    )
    sys.stdout.flush()
    os._exit(status)  # NCCL's own clean-up can hang while a graph holds one of its operations
