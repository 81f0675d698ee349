"""Runs checks one by one, announcing each first, so that a crash or a hang can be pinned on it."""

from __future__ import annotations

import faulthandler
import os
import re
import time
import traceback
from typing import Callable, NamedTuple, Sequence

from ..channel import MARK, Channel, describe
from .backend import UnsupportedError, WrongDeviceError, WrongResultError

# How frameworks say that a build or a device never had a feature, as opposed to having a broken one.
_LACKING = re.compile(
    r"not implemented|not_implemented|unimplemented|unsupported (data|type|dtype)|type \S+ not supported"
    r"|requires compiling|not compiled with|library not found in compilation|could not find device for node"
    r"|no registered '\w+' opkernel|invalid_graph|fallback to cpu ep has been explicitly disabled"
    r"|official support for domain|unknown operator|could not satisfy device specification",
    re.IGNORECASE,
)


class ProofJob(NamedTuple):
    proof: str  # The module of this package that opens the backend.
    device: str  # It is "gpu", "cpu", or "default" for whichever the framework picks.
    timeout: float  # It limits each check.
    vendor: str | None = None  # It made the GPU that is wanted.
    precisions: Sequence[str] = ("tf32", "float16", "bfloat16")
    quick: bool = False


class Margin(NamedTuple):
    error: float
    tolerance: float


class ScheduledCheck(NamedTuple):
    name: str
    action: Callable[[], Margin | None]
    core: bool = True
    may_lack: bool = False


def perform(task: ScheduledCheck, channel: Channel, timeout: float) -> bool:
    """Run one check, report it, and return whether it passed."""
    channel.send("start", name=task.name, core=task.core)
    os.write(2, f"\n{MARK}{task.name}\n".encode())  # It tells which check a library's messages belong to.
    # Its thread needs no interpreter lock, so it ends even a hang inside a driver.
    faulthandler.dump_traceback_later(timeout, exit=True)
    started = time.perf_counter()
    record: dict[str, object]
    try:
        margin = task.action()
        record = {"status": "passed", "core": task.core, **(margin._asdict() if margin else {})}
    except WrongResultError as error:
        record = {"status": "failed", "core": True, "message": str(error), "wrong_numbers": True}
    except WrongDeviceError as error:
        record = {"status": "failed", "core": True, "message": str(error), "conclusive": error.conclusive}
    except UnsupportedError as error:
        record = {"status": "unsupported", "core": False, "message": str(error)}
    except Exception as error:
        if (task.may_lack or not task.core) and _LACKING.search(f"{type(error).__name__}: {error}"):
            record = {"status": "unsupported", "core": False, "message": describe(error)}
        else:
            traceback.print_exc()
            record = {"status": "failed", "core": task.core, "message": describe(error)}
    channel.send("check", name=task.name, seconds=round(time.perf_counter() - started, 3), **record)
    return record["status"] == "passed"
