"""usage: runtime.py cuda|rocm|xpu LIBRARY

Initialises a GPU runtime and sends what it answers. It creates no context, so it takes no GPU memory.
"""

from __future__ import annotations

import ctypes
import os
import sys

from .channel import Channel

_ZE_INIT_FLAG_GPU_ONLY = 1
_answer: dict[str, object] = {}


def say(key: str, value: object) -> None:
    """Send all that is known so far, since the next call may crash."""
    _answer[key] = value
    Channel().send("runtime", **_answer)


def loaded_file(library: ctypes.CDLL) -> str:
    """As the loader found it, with its links unresolved. A handle is a link_map, whose second field is the name."""
    name = ctypes.c_char_p.from_address(library._handle + ctypes.sizeof(ctypes.c_void_p)).value
    return os.path.abspath((name or b"").decode(errors="replace"))


def ask_cuda(library: ctypes.CDLL) -> None:
    number, name = ctypes.c_int(), ctypes.c_char_p()
    if library.cuDriverGetVersion(ctypes.byref(number)) == 0:
        say("cuda_version", f"{number.value // 1000}.{number.value % 1000 // 10}")
    status = library.cuInit(0)
    say("status", status)
    if library.cuGetErrorName(status, ctypes.byref(name)) == 0 and name.value:
        say("status_name", name.value.decode(errors="replace"))
    if status == 0 and library.cuDeviceGetCount(ctypes.byref(number)) == 0:
        say("devices", number.value)


def ask_hip(library: ctypes.CDLL) -> None:
    number = ctypes.c_int()
    library.hipInit(0)  # the count's status says more
    status = library.hipGetDeviceCount(ctypes.byref(number))
    say("status", status)
    library.hipGetErrorName.restype = ctypes.c_char_p
    say("status_name", (library.hipGetErrorName(status) or b"").decode(errors="replace"))
    say("devices", number.value if status == 0 else 0)


def ask_level_zero(library: ctypes.CDLL) -> None:
    status = library.zeInit(_ZE_INIT_FLAG_GPU_ONLY)
    say("status", status)
    drivers, count, devices = (ctypes.c_void_p * 16)(), ctypes.c_uint32(16), 0
    if status == 0 and library.zeDriverGet(ctypes.byref(count), drivers) == 0:
        for driver in drivers[: count.value]:
            number = ctypes.c_uint32(0)
            library.zeDeviceGet(ctypes.c_void_p(driver), ctypes.byref(number), None)
            devices += number.value
    say("devices", devices)
    try:
        ctypes.CDLL("libze_intel_gpu.so.1")
    except OSError as error:  # The loader answers alike whether its driver is missing or finds no GPU.
        say("failure", str(error))


def main(kind: str, name: str) -> None:
    try:
        library = ctypes.CDLL(name)
        say("library", loaded_file(library))
        {"cuda": ask_cuda, "rocm": ask_hip, "xpu": ask_level_zero}[kind](library)
    except (OSError, AttributeError) as error:
        say("failure", str(error))
    os._exit(0)  # the runtimes' own clean-up is slow


if __name__ == "__main__":
    main(*sys.argv[1:])
