"""An extension that the catalog lacks. The probe's second argument describes it, as `UnlistedExtension` in JSON.

Its functions are unknown, so its libraries are linked and their kernels are loaded onto the GPU. Only its project's own
check can compare numbers.
"""

from __future__ import annotations

import ctypes
import importlib
import json
import mmap
import os
import re
import subprocess
import sys
from contextlib import suppress
from typing import NamedTuple, Sequence

from ...channel import describe
from ..backend import Backend, UnsupportedError
from .common import CPU, AddOnBackend, require
from .driver import Driver

# These begin a fatbin, and an offload bundle in its plain and compressed forms.
_CONTAINER = re.compile(rb"\x50\xed\x55\xba\x01\x00\x10\x00|__CLANG_OFFLOAD_BUNDLE__|CCOB[\x01-\x03]\x00")


class UnlistedExtension(NamedTuple):
    version: str
    host: str | None  # This framework's libraries must be loaded first.
    libraries: Sequence[str]
    folder: str | None
    check: Sequence[str]


_SUBJECT = UnlistedExtension(**json.loads(sys.argv[2]))
VERSION = _SUBJECT.version
if _SUBJECT.host:
    importlib.import_module(_SUBJECT.host)
# Linking them now shows which runtime they use, and lets a library that needs its neighbour find it later.
for _path in _SUBJECT.libraries:
    with suppress(OSError):
        ctypes.CDLL(_path)


def linking(driver: Driver | None) -> None:
    for path in _SUBJECT.libraries:
        ctypes.CDLL(path)


def kernels_load(driver: Driver) -> None:
    outcomes = {path: _load_kernels(path, driver) for path in _SUBJECT.libraries}
    require(any(outcomes.values()), "it runs on the CPU only: its libraries have no GPU code")
    for path, errors in outcomes.items():
        # Relocatable code cannot be loaded by itself, so one container of a library is enough.
        require(not errors or "" in errors, f"the GPU refuses the kernels of {path}: {''.join(errors[:1])}")


def numbers(driver: Driver | None) -> None:
    if not _SUBJECT.check:
        raise UnsupportedError("its functions are unknown; give its project a `check` under [tool.gpuup]")
    path = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    ran = subprocess.run(_SUBJECT.check, cwd=_SUBJECT.folder, env={**os.environ, "PATH": path}, check=False)
    if ran.returncode:
        raise RuntimeError(f"`{' '.join(_SUBJECT.check)}` exited with status {ran.returncode}")


def _load_kernels(path: str, driver: Driver) -> list[str]:
    """Return what the driver says to each container of GPU code in a file, until it takes one, which gives ""."""
    answers: list[str] = []
    with open(path, "rb") as file:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    for found in _CONTAINER.finditer(content):
        try:
            image = ctypes.byref(ctypes.c_char.from_buffer(content, found.start()))
            driver.call("ModuleLoadData", ctypes.byref(ctypes.c_void_p()), image)
            return [*answers, ""]
        except RuntimeError as error:
            answers.append(describe(error))
    return answers


def open_backend(wanted: str) -> Backend:
    if wanted != "gpu":
        return AddOnBackend(CPU, None, (linking,))
    driver = Driver()
    return AddOnBackend(driver.device, driver, (linking, kernels_load, numbers))
