"""usage: verify.main JOB

JOB is a `schedule.ProofJob` in JSON. Nothing heavy is imported before the package, whose import is timed.
"""

from __future__ import annotations

import importlib
import json
import os
import sys
from importlib.machinery import PathFinder
from types import ModuleType

from ..channel import Channel
from .backend import Backend, WrongDeviceError
from .checks import tasks
from .schedule import ProofJob, ScheduledCheck, perform


class ProofRun:
    proof: ModuleType
    backend: Backend

    def __init__(self, job: ProofJob, channel: Channel) -> None:
        self.job = job
        self.channel = channel

    def run(self) -> None:
        opening = (ScheduledCheck("import", self.load), ScheduledCheck("device", self.open_device))
        if all(perform(task, self.channel, self.job.timeout) for task in opening):
            planned = list(tasks(self.backend, self.job))
            self.channel.send("plan", planned={task.name: task.core for task in planned})
            for task in planned:
                perform(task, self.channel, self.job.timeout)
        self.channel.send("end")

    def load(self) -> None:
        _forget_shadowed_modules()
        self.proof = importlib.import_module(f"{__package__}.{self.job.proof}")
        self.channel.send("version", version=str(self.proof.VERSION or "") or None)

    def open_device(self) -> None:
        self.backend = self.proof.open_backend(self.job.device)
        device = self.backend.device
        self.channel.send("device", name=device.name, on_gpu=device.vendor is not None, is_model=device.is_model)
        if self.job.device != "gpu":
            return
        if device.vendor is None:
            message = f"it runs on the CPU, not the GPU: {device.why_not_gpu}"
            raise WrongDeviceError(message, conclusive=not device.tried_gpu)
        if self.job.vendor and device.vendor != self.job.vendor:
            raise WrongDeviceError(f"it runs on {device.name}, which is another maker's GPU")


def _forget_shadowed_modules() -> None:
    """Let the package find what it would in the user's program, even if that is a random.py on PYTHONPATH."""
    library = os.path.dirname(os.__file__)
    ahead = sys.path[: sys.path.index(library)] if library in sys.path else []
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__file__", "")).startswith(library):
            shadow = PathFinder.find_spec(name.partition(".")[0], ahead)
            if shadow and shadow.loader and shadow.origin:
                del sys.modules[name]


if __name__ == "__main__":
    ProofRun(ProofJob(**json.loads(sys.argv[1])), Channel()).run()
