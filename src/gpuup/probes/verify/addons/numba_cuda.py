"""A kernel that Numba compiles, against NumPy."""

from typing import Any

import numba
import numpy
from numba import cuda

from ..backend import Backend, Device
from .common import CPU, AddOnBackend, Margin, compare, first_gpu, version_of

VERSION = version_of(numba)


def _scale_and_add(x: Any, y: Any) -> None:
    index = cuda.grid(1)
    y[index] += 3 * x[index]


def kernel(place: int) -> Margin:
    x, y = numpy.random.default_rng(20).standard_normal((2, 128 * 256), dtype="float32")
    total = cuda.to_device(y)
    cuda.jit(_scale_and_add)[128, 256](cuda.to_device(x), total)
    return compare(total.copy_to_host(), y + 3 * x)


def open_backend(wanted: str) -> Backend:
    if numba.config.ENABLE_CUDASIM:
        return AddOnBackend(Device("CPU", why_not_gpu="NUMBA_ENABLE_CUDASIM is set", tried_gpu=False), None, ())
    if wanted == "cpu":
        return AddOnBackend(CPU, None, ())
    cuda.get_current_device()
    return AddOnBackend(first_gpu(), 0, (kernel,))
