"""BERT inference in PyTorch."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from ..verify.backend import UnsupportedError
from .bert_model import EMBEDDINGS, BertModel, layer_prefixes
from .bert_text import Text
from .job import COMPILATION, GRAPH_REPLAY, WorkloadCase
from .torch_tools import TYPES, as_graph, device, wait

Tensor = Any


def _filled(module: Any, weight: Any, bias: Any) -> Any:
    module.weight, module.bias = (nn.Parameter(torch.from_numpy(array), False) for array in (weight, bias))
    return module


def _linear(model: BertModel, *names: str) -> Any:
    """Several names give one layer with their outputs side by side."""
    weight, bias = (np.concatenate([model.weights[f"{name}.{part}"] for name in names]) for part in ("weight", "bias"))
    return _filled(nn.Linear(*weight.shape[::-1], device="meta"), weight, bias)


def _norm(model: BertModel, name: str) -> Any:
    norm = nn.LayerNorm(model.shape.hidden_size, model.shape.layer_norm_eps)
    return _filled(norm, model.weights[f"{name}.weight"], model.weights[f"{name}.bias"])


def _attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    if hasattr(functional, "scaled_dot_product_attention"):
        return functional.scaled_dot_product_attention(query, key, value)
    return (query @ key.transpose(2, 3) * query.shape[-1] ** -0.5).softmax(-1) @ value  # before PyTorch 2


class _Layer(nn.Module):  # type: ignore[misc]
    def __init__(self, model: BertModel, prefix: str, *, fused: bool) -> None:
        super().__init__()
        self.heads = model.shape.num_attention_heads
        names = [f"{prefix}attention.self.{name}" for name in ("query", "key", "value")]
        self.projections = nn.ModuleList([_linear(model, *names)] if fused else [_linear(model, n) for n in names])
        self.merge = _linear(model, f"{prefix}attention.output.dense")
        self.attention_norm = _norm(model, f"{prefix}attention.output.LayerNorm")
        self.widen = _linear(model, f"{prefix}intermediate.dense")
        self.narrow = _linear(model, f"{prefix}output.dense")
        self.output_norm = _norm(model, f"{prefix}output.LayerNorm")

    def forward(self, x: Tensor) -> Tensor:
        batch, tokens, width = x.shape
        parts = [projection(x) for projection in self.projections]
        parts = parts[0].chunk(3, -1) if len(parts) == 1 else parts
        attended = _attend(*(part.view(batch, tokens, self.heads, -1).transpose(1, 2) for part in parts))
        x = self.attention_norm(x + self.merge(attended.transpose(1, 2).reshape(batch, tokens, width)))
        return self.output_norm(x + self.narrow(functional.gelu(self.widen(x))))


def _apply(layer: Any, x: Tensor) -> Tensor:
    return layer(x)


class _Encoder(nn.Module):  # type: ignore[misc]
    def __init__(self, model: BertModel, *, fused: bool, compiled: bool) -> None:
        super().__init__()
        self.words, self.positions, self.segments = (
            nn.Embedding.from_pretrained(torch.from_numpy(model.weights[f"embeddings.{name}_embeddings.weight"]))
            for name in EMBEDDINGS
        )
        self.norm = _norm(model, "embeddings.LayerNorm")
        self.layers = nn.ModuleList(_Layer(model, prefix, fused=fused) for prefix in layer_prefixes(model.shape))
        # The layers are alike, so one is compiled and serves for all.
        self.apply_layer = torch.compile(_apply, dynamic=False) if compiled else _apply

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.norm(self.words(tokens) + self.positions.weight[: tokens.shape[1]] + self.segments.weight[0])
        for layer in self.layers:
            x = self.apply_layer(layer, x)
        return x


def _quantised(encoder: Any) -> Any:
    try:
        from torch.ao import quantization

        return quantization.quantize_dynamic(
            encoder, {nn.Linear: quantization.per_channel_dynamic_qconfig}, inplace=True
        )
    except (ImportError, AttributeError) as error:
        raise UnsupportedError("this release has no quantiser of its own") from error


class Runner:
    """Holds one batch of tokens on the device."""

    def __init__(self, model: BertModel | str, text: Text, case: WorkloadCase, on_gpu: bool) -> None:
        if isinstance(model, str):
            raise UnsupportedError("PyTorch does not run ONNX files")
        self._device = device(on_gpu)
        if case.precision == "int8" and on_gpu:
            raise UnsupportedError("its own quantised layers run only on the CPU")
        compiled, replayed = COMPILATION in case.techniques, GRAPH_REPLAY in case.techniques
        if compiled:
            torch.compiler.reset()  # after eight shapes and types it would stop compiling, with only a warning
        encoder = _Encoder(model, fused=bool(case.techniques), compiled=compiled).eval()
        encoder = (
            _quantised(encoder) if case.precision == "int8" else encoder.to(self._device, TYPES[str(case.precision)])
        )
        on_device = torch.from_numpy(text.batch(case.batch)).to(self._device)

        def infer() -> Tensor:
            with torch.no_grad():
                return encoder(on_device)

        self._infer: Callable[[], Tensor] = as_graph(infer) if replayed else infer
        self._kept = infer  # a graph does not keep its inputs alive

    def run(self) -> None:
        self._infer()
        wait(self._device)

    def output(self) -> Any:
        return self._infer().float().cpu().numpy()
