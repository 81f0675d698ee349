"""Watches a job to its end, and speaks up as soon as it seems to have fallen back to the CPU."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress

import psutil
from msgspec import Struct
from msgspec.structs import replace

from gpuup.catalog.packages import frameworks
from gpuup.catalog.vendors import visibility_variables
from gpuup.support.dialog import Dialog
from gpuup.survey.machine.sensors.timeline import Timeline, duration
from gpuup.survey.machine.sensors.use import UseReader
from gpuup.survey.machine.tree import Tree
from gpuup.survey.selection import visible_gpus
from gpuup.survey.snapshot import Snapshot
from gpuup.watch.history import History
from gpuup.watch.jobs import WatchedJob, is_alive
from gpuup.watch.moments import Moment, Observer
from gpuup.watch.rules import Judgement, Setting, judge

_ANNOUNCED_AFTER_SECONDS = 10
_LATER_STALL_SECONDS = 300  # A job that has worked on the GPU may evaluate or save on the CPU for a while.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 1.0
_SECONDS_FOR_A_LOOK = 25  # It covers stopping a job by force.
_SECONDS_FOR_HELPERS = 0.5  # A program's helpers, such as those of multiprocessing, end just after it.


class Watched(Struct, frozen=True, kw_only=True):
    judgement: Judgement
    setting: Setting
    timeline: Timeline
    seconds: float
    status: int | None  # It is the program's exit status, or the negative of the signal that ended it.
    stopped: bool  # It used up its grace on the CPU.


class Watcher:
    def __init__(
        self,
        job: WatchedJob,
        snapshot: Snapshot,
        dialog: Dialog,
        *,
        tree: Tree | None = None,
        grace: float | None = None,
    ) -> None:
        """The job is given up once it has computed for `grace` seconds on the CPU, and never on a GPU."""
        self._job, self._snapshot, self._dialog = job, snapshot, dialog
        self._grace = grace
        self._reader = UseReader(snapshot.gpus, tree)
        self._history, self._ended = History(), threading.Event()
        self._variables = job.variables
        self._variables_pid = 0
        platforms = (name for record in frameworks() for name in record.platform_variables)
        self._device_variables = (*visibility_variables(), *platforms)
        self._is_announced = self._stopped = False

    def run(self) -> Watched:
        if not self._snapshot.gpus:
            self._announce("This machine shows no GPU, so the program can only run on the CPU.")
        self._reader.read(())  # What is on the GPUs now is not the work of a program that has yet to start.
        self._job.start()
        self._observer = Observer(self._reader)
        thread = threading.Thread(target=self._follow, daemon=True)
        thread.start()
        status = self._job.wait()
        self._ended.set()
        thread.join(_SECONDS_FOR_A_LOOK)  # A driver call can hang.
        history, setting = self._history, self._setting()
        if status == 0 and not self._stopped:
            setting = replace(setting, left_running=self._left_running())
        return Watched(
            judgement=judge(history, setting),
            setting=setting,
            timeline=history.timeline,
            seconds=history.seconds,
            status=status,
            stopped=self._stopped,
        )

    def _left_running(self) -> tuple[int, ...]:
        if self._job.processes():
            time.sleep(_SECONDS_FOR_HELPERS)
        return tuple(sorted(process.pid for process in self._job.processes() if is_alive(process)))

    def _follow(self) -> None:
        """Look often at first, so that a short job is seen too."""
        history = self._history
        while not self._ended.wait(min(_LONGEST_PAUSE, _SHORTEST_PAUSE + history.seconds / 60)):
            processes = self._job.processes()
            if not processes:
                continue
            moment = self._observer.look(processes)
            history.add(moment)
            self._note_variables(processes, moment)
            self._speak_up(moment)

    def _note_variables(self, processes: Sequence[psutil.Process], moment: Moment) -> None:
        """Keep the variables of a process on the GPU or, until there is one, of the newest, since scripts set some."""
        holders = {pid for use in moment.gpus.values() for pid in use.pids}
        if self._variables_pid in holders or (self._variables_pid and not holders):
            return
        chosen = max(processes, key=lambda process: (process.pid in holders, process.pid))
        with suppress(psutil.Error, OSError):
            self._variables = chosen.environ() or self._variables
            self._variables_pid = chosen.pid if holders else 0

    def _speak_up(self, moment: Moment) -> None:
        seconds = self._history.cpu_only_seconds
        if self._is_announced and any(use.busy_percent for use in moment.gpus.values()):
            self._is_announced = False
            self._dialog.note("gpuup watch: The program now uses the GPU.")
        is_due = seconds >= _ANNOUNCED_AFTER_SECONDS and not self._is_announced
        is_over = self._grace is not None and seconds >= self._grace and not self._stopped
        if not (is_due or is_over):
            return
        is_off_gpu = judge(self._history, self._setting()).on_gpu is False
        message = f"The program has computed on the CPU for {duration(seconds)}, with no work on a GPU."
        if is_over and is_off_gpu:
            self._announce(f"{message} That fails --require-gpu.")
            self._stopped = True
            self._job.give_up()
        elif is_due and (is_off_gpu or seconds >= _LATER_STALL_SECONDS):
            self._announce(message)

    def _announce(self, message: str) -> None:
        self._is_announced = True
        self._dialog.warn(f"gpuup watch: {message}")

    def _setting(self) -> Setting:
        variables = self._variables
        return Setting(
            gpus=self._snapshot.gpus,
            visible=tuple(gpu.index for gpu in visible_gpus(self._snapshot, variables)),
            variables={name: variables[name] for name in self._device_variables if name in variables},
            why_no_stacks=self._observer.stacks.problem,
        )
