"""BERT inference in ONNX Runtime."""

from __future__ import annotations

import importlib.util
import os
import tempfile
from typing import Any

import onnxruntime

from ..onnx_session import CPU_PROVIDER, CpuFallbackError, gpu_provider, open_session
from ..verify.backend import UnsupportedError, WrongDeviceError
from .bert_model import BertModel
from .bert_onnx import feeds, serialize
from .bert_text import Text
from .job import RESIDENT, BadInputError, WorkloadCase

_UNREADABLE = ("InvalidProtobuf", "InvalidGraph", "NoSuchFile", "NoModel")
_BIND_AS_CUDA = ("CUDAExecutionProvider", "MIGraphXExecutionProvider", "ROCMExecutionProvider")


class Runner:
    def __init__(self, model: BertModel | str, text: Text, case: WorkloadCase, on_gpu: bool) -> None:
        tokens, precision = text.batch(case.batch), str(case.precision)
        provider = gpu_provider() if on_gpu else CPU_PROVIDER
        if precision == "fp16" and not on_gpu:
            raise UnsupportedError("its CPU provider would compute it in fp32")
        if RESIDENT in case.techniques and on_gpu and provider not in _BIND_AS_CUDA:
            raise UnsupportedError(f"gpuup cannot keep data on the device under {provider}")
        if isinstance(model, str):
            self._session = _open(_converted(model, precision), provider, precision)
        else:
            self._session = _open(serialize(model, case.batch, tokens.shape[1], precision), provider, precision)
        for value in self._session.get_inputs():
            if any(isinstance(size, int) and size != wanted for size, wanted in zip(value.shape, tokens.shape)):
                raise UnsupportedError(f"the model's input {value.name} has the fixed shape {value.shape}")
        self._feeds = feeds({value.name: value.type for value in self._session.get_inputs()}, tokens)
        self._name = self._session.get_outputs()[0].name
        self._binding = self._bind("cuda" if on_gpu else "cpu") if RESIDENT in case.techniques else None

    def _bind(self, place: str) -> Any:
        binding = self._session.io_binding()
        for name, array in self._feeds.items():
            binding.bind_cpu_input(name, array)  # copies it, once, to where the session needs it
        binding.bind_output(self._name, place)
        return binding

    def run(self) -> None:
        if self._binding is None:
            self._session.run([self._name], self._feeds)
        else:
            self._session.run_with_iobinding(self._binding)
            self._binding.synchronize_outputs()

    def output(self) -> Any:
        if self._binding is None:
            return self._session.run([self._name], self._feeds)[0]
        self.run()
        return self._binding.copy_outputs_to_cpu()[0]


def _open(model: bytes | str, provider: str, precision: str) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))  # by default it counts cores that are not ours
    try:
        return open_session(model, provider, strict=precision == "int8", options=options)
    except CpuFallbackError as error:
        raise WrongDeviceError(f"it fell back to the CPU: {error}") from error
    except Exception as error:
        if "fallback to CPU EP has been explicitly disabled" in str(error):
            raise UnsupportedError(f"{provider} would leave the int8 operators to the CPU") from error
        if isinstance(model, str) and type(error).__name__ in _UNREADABLE:
            raise BadInputError(f"{model} is cut short, or not an ONNX model: {error}") from error
        raise


def _converted(path: str, precision: str) -> bytes | str:
    if precision == "fp32":
        return path
    if not importlib.util.find_spec("onnx"):
        raise UnsupportedError("converting an ONNX file needs the onnx package in the environment")
    import onnx

    if precision == "fp16":
        from onnxruntime.transformers.float16 import convert_float_to_float16

        return bytes(convert_float_to_float16(onnx.load(path), keep_io_types=True).SerializeToString())
    from onnxruntime.quantization import quantize_dynamic

    with tempfile.TemporaryDirectory() as folder:
        # Given a path, the quantiser writes a scratch file beside it.
        target = os.path.join(folder, "int8.onnx")
        quantize_dynamic(onnx.load(path), target, ["MatMul"], per_channel=True, reduce_range=True)
        with open(target, "rb") as file:
            return file.read()
