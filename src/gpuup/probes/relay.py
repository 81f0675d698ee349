"""usage: relay.py DESCRIPTOR

Copies standard input to standard output, and keeps its end in the open file DESCRIPTOR. As a process of its own it
goes on serving a watched program after gpuup has ended.
"""

import os
import sys
import termios
import tty
from contextlib import suppress
from select import select

KEPT_BYTES = 1 << 20
_SECONDS_BETWEEN_LOOKS = 0.1


def wait_for_output() -> None:
    """Pass the user's keys on while a program awaits them at its error output, as pagers do."""
    users_modes = None
    try:
        while True:
            awaits_keys = not termios.tcgetattr(0)[tty.LFLAG] & termios.ICANON
            if awaits_keys and not users_modes:
                users_modes = termios.tcgetattr(1)
                tty.setcbreak(1, termios.TCSANOW)
            ready = select([0, 1] if awaits_keys else [0], [], [], _SECONDS_BETWEEN_LOOKS)[0]
            if 1 in ready:
                os.write(0, os.read(1, 1024))
            if 0 in ready or (users_modes and not awaits_keys):
                return
    finally:
        if users_modes:
            termios.tcsetattr(1, termios.TCSANOW, users_modes)


def relay(kept: int) -> None:
    while True:
        while os.isatty(0) and not select([0], [], [], 0)[0]:
            wait_for_output()
        if not (data := os.read(0, 1 << 16)):
            return
        with suppress(OSError):  # A full disk must not stop the program's output.
            os.write(kept, data)
            size = os.lseek(kept, 0, os.SEEK_CUR)
            if size > 2 * KEPT_BYTES:
                end = os.pread(kept, KEPT_BYTES, size - KEPT_BYTES)
                os.ftruncate(kept, 0)
                os.lseek(kept, 0, os.SEEK_SET)
                os.write(kept, end)
        while data:
            select([], [1], [])
            with suppress(BlockingIOError):
                data = data[os.write(1, data) :]


if __name__ == "__main__":
    with suppress(OSError, termios.error):  # A terminal ends its input so, and a reader that has gone ends the output.
        relay(int(sys.argv[1]))
