"""BERT as an ONNX model, in the operators and patterns that exporters write and engines fuse."""

from __future__ import annotations

import math
from typing import Any, Mapping

import numpy as np

from ..onnx_graph import Graph
from .bert_model import EMBEDDINGS, BertModel, layer_prefixes
from .job import BadInputError


def serialize(model: BertModel, batch: int, tokens: int, precision: str) -> bytes:
    """int8 means int8 weights in the dense layers, with activations quantised as they come."""
    return _Builder(model, batch, tokens, precision).build()


def feeds(types: Mapping[str, str], tokens: Any) -> dict[str, Any]:
    """The inputs of anyone's BERT export. `types` holds the engine's name for the type of each."""
    found = {}
    for name, kind in types.items():
        words = name.lower()
        if "mask" in words:
            values = np.ones_like(tokens)
        elif "type" in words or "segment" in words:
            values = np.zeros_like(tokens)
        elif "position" in words:
            values = np.broadcast_to(np.arange(tokens.shape[1]), tokens.shape)
        elif "ids" in words or (len(types) == 1 and "int" in kind):
            values = tokens
        else:
            raise BadInputError(f"the model has an input {name!r}, which is not one of BERT's")
        dtype = next((dtype for dtype in ("int32", "int64", "bool") if dtype in kind), "float32")
        found[name] = np.ascontiguousarray(values, dtype)
    return found


class _Builder:
    def __init__(self, model: BertModel, batch: int, tokens: int, precision: str) -> None:
        self._shape, self._weights = model
        self._batch, self._tokens = batch, tokens
        self._dtype, self._quantised = "float16" if precision == "fp16" else "float32", precision == "int8"
        self._graph = Graph()
        self._node = self._graph.node

    def build(self) -> bytes:
        words, positions, segments = (self._weights[f"embeddings.{name}_embeddings.weight"] for name in EMBEDDINGS)
        tokens = self._graph.input("input_ids", "int64", [self._batch, self._tokens])
        x = self._node("Gather", self._real(words), tokens)
        x = self._node("Add", x, self._real(positions[: self._tokens] + segments[0]))
        x = self._norm(x, "embeddings.LayerNorm")
        for layer in layer_prefixes(self._shape):
            attended = self._dense(self._attention(x, layer), f"{layer}attention.output.dense")
            x = self._norm(self._node("Add", attended, x), f"{layer}attention.output.LayerNorm")
            fed = self._dense(self._gelu(self._dense(x, f"{layer}intermediate.dense")), f"{layer}output.dense")
            x = self._norm(self._node("Add", fed, x), f"{layer}output.LayerNorm")
        self._graph.output("last_hidden_state", x, self._dtype, [self._batch, self._tokens, self._shape.hidden_size])
        return self._graph.serialize()

    def _real(self, value: Any, dtype: str = "") -> str:
        return self._graph.constant(np.asarray(value, dtype or self._dtype))

    def _reshape(self, x: str, *last: int) -> str:
        return self._node("Reshape", x, self._real([self._batch, self._tokens, *last], "int64"))

    def _dense(self, x: str, name: str) -> str:
        weight = self._weights[f"{name}.weight"].T
        product = self._int8_product(x, weight) if self._quantised else self._node("MatMul", x, self._real(weight))
        return self._node("Add", product, self._real(self._weights[f"{name}.bias"]))

    def _int8_product(self, x: str, weight: Any) -> str:
        # Up to 64 rather than 127: without VNNI, x86 adds pairs of products in 16 bits, which would saturate.
        scales = np.maximum(np.abs(weight).max(0), 1e-12) / 64
        # A few tokens have huge activations. With one scale for all, the others would lose most of their bits.
        peaks = self._node("Add", self._node("ReduceMax", self._node("Abs", x), axes=[-1]), self._real(1e-12))
        quantised, scale, zero = self._graph.outputs_of("DynamicQuantizeLinear", 3, self._node("Div", x, peaks))
        product = self._node("MatMulInteger", quantised, self._real(np.rint(weight / scales), "int8"), zero)
        real = self._node("Mul", self._graph.cast(product, "float32"), self._node("Mul", scale, self._real(scales)))
        return self._node("Mul", real, peaks)

    def _attention(self, x: str, layer: str) -> str:
        heads = self._shape.num_attention_heads
        width = self._shape.hidden_size // heads

        def by_head(name: str, order: list[int]) -> str:
            projected = self._dense(x, f"{layer}attention.self.{name}")
            return self._node("Transpose", self._reshape(projected, heads, width), perm=order)

        scores = self._node("MatMul", by_head("query", [0, 2, 1, 3]), by_head("key", [0, 2, 3, 1]))
        shares = self._node("Softmax", self._node("Div", scores, self._real(math.sqrt(width))), axis=3)
        mixed = self._node("MatMul", shares, by_head("value", [0, 2, 1, 3]))
        return self._reshape(self._node("Transpose", mixed, perm=[0, 2, 1, 3]), heads * width)

    def _gelu(self, x: str) -> str:
        step = self._node("Add", self._node("Erf", self._node("Div", x, self._real(math.sqrt(2)))), self._real(1))
        return self._node("Mul", self._node("Mul", x, step), self._real(0.5))

    def _norm(self, x: str, name: str) -> str:
        """Spelt out, since LayerNormalization is newer than some engines. Squares would overflow float16."""
        narrow = self._dtype != "float32"
        x = self._graph.cast(x, "float32") if narrow else x
        centred = self._node("Sub", x, self._node("ReduceMean", x, axes=[-1]))
        variance = self._node("ReduceMean", self._node("Pow", centred, self._real(2, "float32")), axes=[-1])
        epsilon = self._real(self._shape.layer_norm_eps, "float32")
        x = self._node("Div", centred, self._node("Sqrt", self._node("Add", variance, epsilon)))
        weight, bias = (self._real(self._weights[f"{name}.{part}"], "float32") for part in ("weight", "bias"))
        x = self._node("Add", self._node("Mul", x, weight), bias)
        return self._graph.cast(x, self._dtype) if narrow else x
