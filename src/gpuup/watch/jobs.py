"""The job that is watched: a command that gpuup starts, or a process that was running already."""

import ctypes
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Protocol

import psutil

from gpuup.support.errors import InputError
from gpuup.survey.machine.tree import Tree
from gpuup.watch.output import KeptOutput

_PASSED_ON = {
    *(signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGWINCH),
    *(signal.SIGXCPU, signal.SIGPWR, signal.SIGURG, *range(signal.SIGRTMIN, signal.SIGRTMAX + 1)),
}
_PR_SET_CHILD_SUBREAPER, _PR_SET_PTRACER = 36, 0x59616D61
_SECONDS_TO_END = 10


class WatchedJob(Protocol):
    output: bytes  # It is the end of the error output, once the job has ended.
    variables: Mapping[str, str]  # They stand until those of its processes have been read.

    def start(self) -> None: ...

    def processes(self) -> list[psutil.Process]:
        """Return the job's living processes."""

    def wait(self) -> int | None:
        """Wait until there is no more to watch. Return the exit status, if known, or the negative of a signal."""

    def give_up(self) -> None:
        """Make `wait` return. Another thread may call this."""


class Command:
    """A command that keeps gpuup's streams, terminal and process group. Make it before any thread is started."""

    def __init__(self, words: Sequence[str]) -> None:
        self.output = b""
        self.variables: Mapping[str, str] = os.environ
        self._words = words
        self._helpers: set[int] = set()
        self._users_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*_PASSED_ON, signal.SIGCHLD})
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it were ignored, the exit status would be lost.

    def start(self) -> None:
        prctl, watcher = ctypes.CDLL(None).prctl, os.getpid()
        prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))  # Orphans then stay in our tree.

        def prepare() -> None:
            signal.pthread_sigmask(signal.SIG_SETMASK, self._users_mask)
            prctl(_PR_SET_PTRACER, ctypes.c_ulong(watcher))  # Yama then lets py-spy, a sibling, read its stack.

        self._kept = kept = KeptOutput()
        self._helpers = {kept.relay.pid} if kept.relay else set()
        try:
            self._child = subprocess.Popen(
                self._words,
                stdout=kept.stdout,
                stderr=kept.stderr,
                close_fds=False,
                preexec_fn=prepare,  # noqa: PLW1509
            )
        except OSError as error:
            hint = "Check its name, and that it may be executed. A script can be run as `python SCRIPT`."
            raise InputError(f"cannot run {self._words[0]}: {error.strerror}", hint=hint) from error
        finally:
            kept.hand_over()
        self._start_witness()

    def processes(self) -> list[psutil.Process]:
        return [process for process in psutil.Process().children(recursive=True) if process.pid not in self._helpers]

    def wait(self) -> int:
        while (status := self._reap()) is None:
            number = signal.sigwait({*_PASSED_ON, signal.SIGCHLD})
            if number == signal.SIGWINCH:
                self._kept.copy_window_size()
            if number != signal.SIGCHLD and not self._reached_the_program(number):
                with suppress(PermissionError):
                    os.kill(self._child.pid, number)
        self._child.returncode = status
        self._stop_witness()
        self.output = self._kept.finish()
        return status

    def give_up(self) -> None:
        """End the whole job, by force if it does not heed SIGTERM."""
        for number in (signal.SIGTERM, signal.SIGKILL):
            processes = self.processes()
            for process in processes:
                with suppress(psutil.Error):
                    process.send_signal(number)
            deadline = time.monotonic() + _SECONDS_TO_END
            while any(map(is_alive, processes)) and time.monotonic() < deadline:
                time.sleep(0.05)

    def _reap(self) -> int | None:
        """Collect the children that have ended, orphans too, and return the program's status if it is one."""
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == self._child.pid:
                return os.waitstatus_to_exitcode(ended[1])
        return None

    def _reached_the_program(self, number: int) -> bool:
        """Return whether the signal went to our whole group, as Ctrl-C does. The program must not get it twice."""
        time.sleep(0.02)
        pending = Tree().fields(f"/proc/{self._witness.pid}/status", ":").get("ShdPnd", "0")
        if not int(pending, 16) >> (number - 1) & 1:
            return False
        if not signal.sigpending() & _PASSED_ON:
            self._stop_witness()
            self._start_witness()
        return os.getpgid(self._child.pid) == os.getpgrp()

    def _start_witness(self) -> None:
        """Start an idle member of the group. It inherits our mask, so what is sent to the group stays pending there."""
        quiet = subprocess.DEVNULL
        cat = shutil.which("cat", path=os.defpath) or "cat"  # A shell would clear the mask.
        self._witness = subprocess.Popen([cat], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet)
        self._helpers.add(self._witness.pid)

    def _stop_witness(self) -> None:
        self._witness.communicate()
        self._helpers.discard(self._witness.pid)


class RunningProcess:
    """A process of someone else's starting. It is only read, and never sent a signal."""

    def __init__(self, pid: int) -> None:
        self.output = b""
        self.variables: Mapping[str, str] = {}
        self._is_given_up = False
        try:
            self._known = {psutil.Process(pid)}
        except psutil.Error as error:
            raise InputError(f"there is no process {pid}", hint="`ps x` lists your processes.") from error

    def start(self) -> None:
        """There is nothing to start."""

    def processes(self) -> list[psutil.Process]:
        living = {process.pid for process in self._known}
        for process in list(self._known):
            with suppress(psutil.Error):
                if process.ppid() not in living:  # It is the root, or an orphan that may have children of its own.
                    self._known.update(process.children(recursive=True))
        self._known = {process for process in self._known if process.pid != os.getpid() and is_alive(process)}
        return list(self._known)

    def wait(self) -> None:
        with suppress(KeyboardInterrupt):
            while any(map(is_alive, tuple(self._known))) and not self._is_given_up:
                time.sleep(0.1)

    def give_up(self) -> None:
        self._is_given_up = True


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
