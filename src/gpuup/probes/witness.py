"""Tells on standard error whether a program reaches one line of its script. A .pth file runs this text."""

from __future__ import annotations

import os
import sys
from typing import Any

STARTED = "gpuup: the script has started"
REACHED = "gpuup: the line was reached"


def watch(name: str, line: int) -> None:
    def trace(frame: Any, event: str, _: object) -> Any:
        if event == "call":
            if frame.f_code.co_filename.rpartition("/")[2] != name:
                return None
            if frame.f_code.co_name == "<module>":
                os.write(2, f"{STARTED}\n".encode())
        elif event == "line" and frame.f_lineno == line:
            os.write(2, f"{REACHED}\n".encode())
            sys.settrace(None)
        return trace

    sys.settrace(trace)
