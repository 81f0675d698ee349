"""What NVML says of the GPU, against the driver. Other programs' allocations would spoil a reading of used memory."""

from __future__ import annotations

import ctypes
import uuid

import pynvml

from ..backend import Backend
from .common import CPU, AddOnBackend, Margin, compare, version_of
from .driver import Driver

VERSION = version_of(pynvml)


def memory(driver: Driver) -> Margin | None:
    identity, total = ctypes.create_string_buffer(16), ctypes.c_size_t()
    driver.call("DeviceGetUuid_v2", identity, 0)
    driver.call("DeviceTotalMem_v2", ctypes.byref(total), 0)
    pynvml.nvmlInit()
    kind = "MIG" if "MIG" in driver.device.name else "GPU"
    handle = pynvml.nvmlDeviceGetHandleByUUID(f"{kind}-{uuid.UUID(bytes=identity.raw)}".encode())
    try:
        return compare([pynvml.nvmlDeviceGetMemoryInfo(handle).total], [total.value], 0.15)
    except pynvml.NVMLError_NotSupported:  # A GPU that shares the host's memory has no figure, but it was found.
        return None


def open_backend(wanted: str) -> Backend:
    if wanted == "cpu":
        return AddOnBackend(CPU, None, ())
    driver = Driver()
    return AddOnBackend(driver.device, driver, (memory,))
