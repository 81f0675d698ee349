"""Keeps the end of a program's error output, while the program sees the kind of stream that it would have seen."""

import fcntl
import os
import stat
import subprocess
import sys
import tempfile
import termios
import tty
from contextlib import suppress

from gpuup.probes.relay import KEPT_BYTES
from gpuup.process.probe import PROBES_FOLDER

_STDOUT, _STDERR = 1, 2
_DRAIN_SECONDS = 2  # A background process may keep the stream open for ever.


class KeptOutput:
    """A file is left to the program and read back. A pipe or a terminal gets another of its kind, and a relay."""

    def __init__(self) -> None:
        self.stdout: int | None = None  # The program gets these descriptors, where they are set.
        self.stderr: int | None = None
        self.relay: subprocess.Popen[bytes] | None = None
        self._terminal: int | None = None
        status = os.fstat(_STDERR)
        self._start = status.st_size
        if stat.S_ISREG(status.st_mode):
            return
        if os.isatty(_STDERR):
            source, self.stderr = os.openpty()
            modes = termios.tcgetattr(self.stderr)
            modes[tty.OFLAG] &= ~termios.OPOST  # The real terminal translates the line ends.
            termios.tcsetattr(self.stderr, termios.TCSANOW, modes)
            self._terminal = source
            self.copy_window_size()
        else:
            source, self.stderr = os.pipe()
            if os.path.sameopenfile(_STDOUT, _STDERR):  # Sharing one pipe keeps their lines in order.
                self.stdout = self.stderr
        self._kept = tempfile.TemporaryFile()  # noqa: SIM115
        self.relay = subprocess.Popen(
            [sys.executable, "-I", "-S", PROBES_FOLDER / "relay.py", str(self._kept.fileno())],
            stdin=source,
            stdout=_STDERR,
            stderr=subprocess.DEVNULL,
            pass_fds=[self._kept.fileno()],
            start_new_session=True,
        )
        if self._terminal is None:
            os.close(source)

    def hand_over(self) -> None:
        """Close our end once the program has its own."""
        if self.stderr is not None:
            os.close(self.stderr)

    def copy_window_size(self) -> None:
        if self._terminal is not None:
            with suppress(OSError):
                fcntl.ioctl(self._terminal, termios.TIOCSWINSZ, fcntl.ioctl(_STDERR, termios.TIOCGWINSZ, bytes(8)))

    def finish(self) -> bytes:
        """Wait for the output to be passed on, and return its end."""
        if self.relay:
            with suppress(subprocess.TimeoutExpired):
                self.relay.wait(_DRAIN_SECONDS)
            with self._kept:
                return _end_of(self._kept.fileno(), 0)
        try:
            with open(f"/proc/self/fd/{_STDERR}", "rb") as file:
                return _end_of(file.fileno(), self._start)
        except OSError:
            return b""


def _end_of(descriptor: int, start: int) -> bytes:
    return os.pread(descriptor, KEPT_BYTES, max(start, os.fstat(descriptor).st_size - KEPT_BYTES))
