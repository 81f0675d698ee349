"""A matrix product in the GPU backend of llama-cpp-python's ggml, against NumPy. A model would have to be fetched."""

import ctypes
import re
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

import llama_cpp
import numpy

from ..backend import CPU_BUILD, Backend, Device
from .common import CPU, AddOnBackend, Margin, compare, no_gpu, version_of

VERSION = version_of(llama_cpp)
_CPU, _GPU, _INTEGRATED_GPU = range(3)  # These are ggml's kinds of device.
_FLOAT32 = 0
_MAKERS = {"amd": "AMD|Radeon", "intel": "Intel", "nvidia": "NVIDIA|Tesla|Quadro|GeForce"}


class _Parameters(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


def _call(name: str, *arguments: Any, returns: Any = c_void_p) -> Any:
    # A library's handle also finds the functions of the libraries that it needs.
    function = getattr(llama_cpp.llama_cpp._lib, f"ggml_{name}")
    function.restype = returns
    result = function(*arguments)
    return c_void_p(result) if returns is c_void_p else result


def matmul(device: c_void_p) -> Margin:
    inputs = numpy.random.default_rng(20).standard_normal((2, 64, 64), dtype="float32")
    got, whole = numpy.zeros_like(inputs[0]), (c_size_t(0), c_size_t(inputs[0].nbytes))
    backend, context = _call("backend_dev_init", device, None), _call("init", _Parameters(1 << 20, None, True))
    factors = [_call("new_tensor_2d", context, _FLOAT32, c_int64(64), c_int64(64)) for _ in inputs]
    product, graph = _call("mul_mat", context, *factors), _call("new_graph", context)
    _call("build_forward_expand", graph, product)
    if not (backend and _call("backend_alloc_ctx_tensors", context, backend)):
        raise MemoryError("ggml could not allocate on the device")
    for tensor, values in zip(factors, inputs):
        _call("backend_tensor_set", tensor, c_void_p(values.ctypes.data), *whole)
    if status := _call("backend_graph_compute", backend, graph, returns=c_int):
        raise RuntimeError(f"ggml's computation ended with status {status}")
    _call("backend_tensor_get", product, c_void_p(got.ctypes.data), *whole)
    return compare(got, inputs[1] @ inputs[0].T, 1e-2)


def open_backend(wanted: str) -> Backend:
    llama_cpp.llama_backend_init()
    gpu = _call("backend_dev_by_type", _GPU) or _call("backend_dev_by_type", _INTEGRATED_GPU)
    name = _call("backend_dev_description", gpu, returns=c_char_p).decode() if gpu else ""
    vendor = next((vendor for vendor, pattern in _MAKERS.items() if re.search(pattern, name)), None)
    if vendor and wanted != "cpu":
        return AddOnBackend(Device(name, vendor), gpu, (matmul,))
    with open("/proc/self/maps") as maps:
        has_backend = re.search(r"libggml-(cuda|hip|vulkan|sycl)", maps.read())
    device = CPU if wanted == "cpu" else no_gpu("it finds no GPU") if has_backend else CPU_BUILD
    return AddOnBackend(device, _call("backend_dev_by_type", _CPU), (matmul,))
