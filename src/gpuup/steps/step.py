"""A step is one change to the machine, as a value: a dry run prints the very steps that a real run applies."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from gpuup.support.dialog import Dialog
from gpuup.support.text import printable

KEPT_LOGS = 20


class Context:
    """Applies steps, and gives them the user's dialog and a log."""

    def __init__(self, dialog: Dialog, logs: Path | None = None) -> None:
        """The log is a new file in the folder `logs`. Without one, its lines are only shown."""
        self.dialog = dialog
        self.log_path = Path(os.devnull)
        if logs:
            self.log_path = logs / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.log"
            for old in sorted(logs.glob("*.log"))[:-KEPT_LOGS]:
                old.unlink(missing_ok=True)

    def apply(self, steps: Iterable["Step"]) -> None:
        for step in steps:
            self.log(f"== {step.describe()}")
            step.apply(self)

    def log(self, line: str) -> None:
        """Appends a line to the log on disk, and shows it with -v."""
        self.dialog.detail(line)
        with suppress(OSError):  # A full disk is reported by the step that it stops.
            self.log_path.parent.mkdir(parents=True, exist_ok=True)
            with self.log_path.open("a", encoding="utf-8") as log:
                log.write(f"{printable(line)}\n")


class Step(Struct, frozen=True, kw_only=True, tag_field="kind", tag=True):
    def describe(self) -> str:
        """Returns one imperative line."""
        raise NotImplementedError

    def apply(self, context: Context) -> None:
        """Makes the change, or raises GpuupError."""
        raise NotImplementedError

    def still_done(self) -> bool:
        """Tells whether what an earlier, interrupted run made is still there, so that resuming may skip this step."""
        return True
