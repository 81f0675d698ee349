"""BERT inference in MIGraphX: parse, quantise, compile, run. Written from its documentation and Python bindings."""

from __future__ import annotations

from typing import Any

import migraphx
import numpy as np

from ..verify.backend import UnsupportedError
from .bert_model import BertModel
from .bert_onnx import feeds, serialize
from .bert_text import Text
from .job import RESIDENT, WorkloadCase


class Runner:
    def __init__(self, model: BertModel | str, text: Text, case: WorkloadCase, on_gpu: bool) -> None:
        if case.techniques and not on_gpu:
            raise UnsupportedError("its tuned loop is only for GPUs")
        tokens = text.batch(case.batch)
        self._program = program = _parse(model, tokens)
        self._types = {name: shape.type_string() for name, shape in program.get_parameter_shapes().items()}
        self._arrays: list[Any] = []  # an argument points into its array, and does not keep it alive
        target = migraphx.get_target("gpu" if on_gpu else "ref")
        if case.precision == "fp16":
            migraphx.quantize_fp16(program)
        elif case.precision == "int8":
            migraphx.quantize_int8(program, target, [self._arguments(batch) for batch in text.calibration(case.batch)])
        self._resident = RESIDENT in case.techniques
        program.compile(target, offload_copy=not self._resident)
        given = self._arguments(tokens)
        # Without offload_copy, the outputs are parameters too. Inputs that nothing reads may be gone.
        self._parameters = {
            name: self._placed(given[name]) if name in given else migraphx.allocate_gpu(shape)
            for name, shape in program.get_parameter_shapes().items()
        }

    def _arguments(self, tokens: Any) -> dict[str, Any]:
        arrays = feeds(self._types, tokens)
        self._arrays += arrays.values()
        return {name: migraphx.argument(array) for name, array in arrays.items()}

    def _placed(self, argument: Any) -> Any:
        return migraphx.to_gpu(argument) if self._resident else argument

    def run(self) -> None:
        self._results = self._program.run(self._parameters)
        if self._resident:
            migraphx.gpu_sync()

    def output(self) -> Any:
        self.run()
        return np.array(migraphx.from_gpu(self._results[0]) if self._resident else self._results[0])


def _parse(model: BertModel | str, tokens: Any) -> Any:
    batch, length = tokens.shape
    if not isinstance(model, str):
        return migraphx.parse_onnx_buffer(serialize(model, batch, length, "fp32"))
    names = migraphx.parse_onnx(model).get_parameter_names()
    return migraphx.parse_onnx(model, map_input_dims={name: [batch, length] for name in names})
