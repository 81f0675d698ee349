"""Tells on standard error, as a program ends, whether its frameworks ever put an array on a GPU.

A .pth file runs this text. The driver cannot tell: JAX holds memory on a GPU even while it computes on the CPU.
"""

from __future__ import annotations

import os
import sys
from typing import Any, Sequence

USED = "gpuup: an array was on a GPU\n"
UNUSED = "gpuup: no array was on a GPU\n"
UNKNOWN = "gpuup: an array may have been on a GPU\n"


def _peaks_of_jax(_: Any) -> list[int | None]:
    # Asking for the devices would start the back ends that the program has left alone.
    backends = sys.modules["jax._src.xla_bridge"]._backends.values()
    gpus = (device for backend in backends if backend.platform != "cpu" for device in backend.local_devices())
    return [(device.memory_stats() or {}).get("peak_bytes_in_use") for device in gpus]


def _peaks_of_torch(torch: Any) -> list[int | None]:
    # A program can reset torch's peak, so it tells nothing once a device has been started.
    return [None] if torch.cuda.is_initialized() or (hasattr(torch, "xpu") and torch.xpu.is_initialized()) else []


_PEAKS = {"jax": _peaks_of_jax, "torch": _peaks_of_torch}


def report(modules: Sequence[str]) -> None:
    """Each of the `modules` can use a GPU. One that was imported and cannot be asked may have done so."""
    peaks: list[int | None] = []
    for name in filter(sys.modules.get, modules):
        try:
            peaks += _PEAKS[name](sys.modules[name])
        except Exception:
            peaks.append(None)
    if any(peaks):
        os.write(2, USED.encode())
    elif peaks:
        os.write(2, (UNKNOWN if None in peaks else UNUSED).encode())


def watch(modules: Sequence[str]) -> None:
    import threading

    # These calls come before those of atexit, among which JAX forgets its devices.
    if hasattr(threading, "_register_atexit"):
        threading._register_atexit(report, modules)
