"""CuPy against NumPy, in three ways: a kernel compiled now, the vendor's BLAS, and one compiled with the package."""

import cupy
import numpy

from ..backend import Backend, Device
from .common import CPU, AddOnBackend, Margin, compare, version_of

VERSION = version_of(cupy)
_NUMBERS = numpy.random.default_rng(20).standard_normal((64, 64), dtype="float32")


def elementwise(place: int) -> Margin:
    return compare(cupy.tanh(cupy.asarray(_NUMBERS)) * 3, numpy.tanh(_NUMBERS) * 3)


def matmul(place: int) -> Margin:
    return compare(cupy.asarray(_NUMBERS) @ cupy.asarray(_NUMBERS), _NUMBERS @ _NUMBERS, 2e-3)


def sort(place: int) -> Margin:
    return compare(cupy.sort(cupy.asarray(_NUMBERS)), numpy.sort(_NUMBERS))


def open_backend(wanted: str) -> Backend:
    if wanted == "cpu":
        return AddOnBackend(CPU, None, ())
    name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    return AddOnBackend(Device(name, "amd" if cupy.cuda.runtime.is_hip else "nvidia"), 0, (elementwise, matmul, sort))
