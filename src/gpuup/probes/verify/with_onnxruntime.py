"""ONNX Runtime."""

from __future__ import annotations

import onnxruntime

from ..onnx_graph import Graph
from ..onnx_session import CPU_PROVIDER, GPU_PROVIDERS, CpuFallbackError, gpu_provider, open_session
from .backend import Array, Backend, Device, WrongDeviceError
from .onnx_backend import OnnxBackend

VERSION = onnxruntime.__version__


def open_backend(wanted: str) -> Backend:
    if wanted != "gpu":
        return OnnxRuntime(CPU_PROVIDER, Device("CPU"))
    graph = Graph()
    graph.output("y", graph.node("Relu", graph.input("x", "float32", [4])), "float32")
    provider = None
    try:
        provider = gpu_provider()
        open_session(graph.serialize(), provider)
    except CpuFallbackError as error:
        return OnnxRuntime(CPU_PROVIDER, Device("CPU", why_not_gpu=str(error), tried_gpu=provider is not None))
    return OnnxRuntime(provider, Device(provider, GPU_PROVIDERS[provider], is_model=False))


class OnnxRuntime(OnnxBackend):
    def __init__(self, provider: str, device: Device) -> None:
        self.provider = provider
        self.device = device
        self.runs_on_migraphx = provider == "MIGraphXExecutionProvider"

    def execute(self, model: bytes, inputs: dict[str, Array]) -> list[Array]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 2  # by default it pins a thread to every core, even outside a job's own
        try:
            return list(open_session(model, self.provider, strict=True, options=options).run(None, inputs))
        except CpuFallbackError as error:
            raise WrongDeviceError(f"it fell back to the CPU: {error}") from error
