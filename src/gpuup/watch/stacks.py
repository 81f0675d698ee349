"""Reads a Python process's stack with py-spy, without pausing it, and says what it is doing."""

import linecache
import os
import re
import resource
import shutil
import subprocess
import sysconfig
import time
from collections.abc import Sequence
from typing import Literal

import msgspec
import psutil
from msgspec import Struct

from gpuup.catalog.packages import frameworks
from gpuup.support.text import shortened

# "preparing" is work on the host's arrays, images or text. It may feed the GPU, or be done in its place.
Activity = Literal["compiling", "importing", "loading", "preparing", "other"]

_LIBRARY = re.compile(r"/(site|dist)-packages/|/lib(64)?/python3[^/]*/|^<frozen |^<eval_with_key|/torchinductor_")
# These are matched against "FILE:FUNCTION". Compiled code runs through other files of the same packages.
_COMPILING = (
    r"triton/compiler/compiler\.py:compile|autotun\w+\.py:\w*bench|triton_heuristics\.py:\w*(bench|compile)"
    r"|numba/core/compiler|cupy/cuda/compiler"
)
_LOADING = r"-packages/(datasets|grain|webdataset)/"
_LOADING_FUNCTION = re.compile(
    r"(?<![a-z])(load|read|fetch|prefetch|augment|preprocess|collate)|loader|dataset|batches"
    r"|(next|get|make|sample)_batch|__getitem__|__next__"
)
_PREPARING_LIBRARY = re.compile(r"-packages/(numpy|scipy|pandas|PIL|cv2|h5py|pyarrow|tokenizers|albumentations)/")
# A call into C leaves no frame, so the user's own line is all that tells of it.
_PREPARING_LINE = re.compile(r"\b(np|numpy|pd|cv2|Image|json|pickle|rng|random)\.\w|\.read\w*\(|\bopen\(|tokeniz")
_MOST_REFUSALS = 5
_LONGEST_SOURCE = 100
_MOST_CPU_SHARE = 0.01  # Where no core is spare, py-spy takes its time from the job, so it gets no more than this.
_LONGEST_REST_SECONDS = 10
_SPARE_CORE_PERCENT = 50


class Frame(Struct, frozen=True):
    name: str
    filename: str
    line: int


class _Thread(Struct, frozen=True):
    frames: list[Frame]  # The innermost is first.
    thread_name: str | None = None
    active: bool = False


class CallStack(Struct, frozen=True):
    activity: Activity
    place: str  # It is the innermost line of the user's own code: "train.py:12: x = next(batches)".


class StackReader:
    def __init__(self) -> None:
        self._program = shutil.which("py-spy", path=sysconfig.get_path("scripts")) or shutil.which("py-spy")
        self.problem = ""  # It says why no stack could be read.
        self._pid, self._refusals = 0, 0
        self._last: CallStack | None = None
        self._rests_until = 0.0

    def read(self, pid: int) -> CallStack | None:
        """Return the stack of the thread that works, or None. A process that keeps refusing is left alone.

        While py-spy rests to leave the CPU to the job, the last activity is returned, with no place.
        """
        if pid != self._pid:
            self._pid, self._refusals, self._last = pid, 0, None
        if self._refusals >= _MOST_REFUSALS:
            return None
        if not _has_spare_core() and time.monotonic() < self._rests_until:
            return CallStack(self._last.activity, "") if self._last else None
        before = _children_cpu_seconds()
        self._last = self._dump(pid)
        cost = _children_cpu_seconds() - before
        self._rests_until = time.monotonic() + min(cost / _MOST_CPU_SHARE, _LONGEST_REST_SECONDS)
        return self._last

    def _dump(self, pid: int) -> CallStack | None:
        try:
            command = [self._program or "py-spy", "dump", "--nonblocking", "--json", "--pid", str(pid)]
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=5, check=False)
            threads = msgspec.json.decode(done.stdout, type=list[_Thread])
        except (OSError, subprocess.TimeoutExpired):
            self.problem = "py-spy does not run here"
            self._refusals += 1
            return None
        except ValueError:
            # Reading a stack while it changes fails now and then, which is no refusal.
            if re.search(rb"permission|not permitted", done.stderr, re.IGNORECASE):
                self.problem = "the system does not allow it (ptrace)"
                self._refusals += 1
            elif re.search(rb"python (version|interpreter)|unsupported", done.stderr, re.IGNORECASE):
                self.problem = "py-spy finds no Python that it knows in the process"
                self._refusals += 1
            return None
        self._refusals, self.problem = 0, ""
        own = [thread for thread in threads if not all(_LIBRARY.search(frame.filename) for frame in thread.frames)]
        chosen = max(
            own or threads, key=lambda thread: (thread.thread_name == "MainThread", thread.active), default=None
        )
        return describe(chosen.frames, f"/proc/{pid}/cwd") if chosen and chosen.frames else None


def _has_spare_core() -> bool:
    """Return whether the cores that we may use have had idle time since this was last asked."""
    loads = psutil.cpu_percent(percpu=True)
    return sum(100 - loads[core] for core in os.sched_getaffinity(0) if core < len(loads)) >= _SPARE_CORE_PERCENT


def _children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def describe(frames: Sequence[Frame], folder: str) -> CallStack:
    """Return what these frames are doing. Relative file names start at `folder`."""
    own = [frame for frame in frames if not _LIBRARY.search(frame.filename)]
    innermost = (own or frames)[0]
    called = frames[: frames.index(innermost)]
    path = os.path.join(folder, innermost.filename)
    source = linecache.getline(path, innermost.line).strip() if os.path.isfile(path) else ""
    compiling = "|".join((_COMPILING, *(each for record in frameworks() for each in record.compiling_frames)))
    loading = "|".join((_LOADING, *(each for record in frameworks() for each in record.loading_files)))
    activity: Activity = "other"
    if any(re.search(compiling, f"{frame.filename}:{frame.name}") for frame in frames):
        activity = "compiling"
    elif any("importlib" in frame.filename for frame in called):
        activity = "importing"
    elif any(re.search(loading, frame.filename) for frame in frames) or any(
        _LOADING_FUNCTION.search(frame.name) for frame in own
    ):
        activity = "loading"
    elif any(_PREPARING_LIBRARY.search(frame.filename) for frame in called) or (
        not called and _PREPARING_LINE.search(source)
    ):
        activity = "preparing"
    place = f"{os.path.basename(innermost.filename)}:{innermost.line}"
    return CallStack(activity, f"{place}: {shortened(source, _LONGEST_SOURCE)}" if source else place)
