"""A BERT encoder's shape and weights as NumPy arrays, under the names that Hugging Face checkpoints use."""

from __future__ import annotations

import json
import math
import os
import struct
from typing import Any, Iterator, NamedTuple

import numpy as np

from .job import BadInputError

EMBEDDINGS = ("word", "position", "token_type")
_STORED_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}


class Shape(NamedTuple):
    """The fields of config.json that matter. The defaults are BERT-base's."""

    vocab_size: int = 30522
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    layer_norm_eps: float = 1e-12


class BertModel(NamedTuple):
    shape: Shape
    weights: dict[str, Any]


def layer_prefixes(shape: Shape) -> list[str]:
    return [f"encoder.layer.{number}." for number in range(shape.num_hidden_layers)]


def _expected(shape: Shape) -> Iterator[tuple[str, tuple[int, ...]]]:
    width, inner = shape.hidden_size, shape.intermediate_size
    yield "embeddings.word_embeddings.weight", (shape.vocab_size, width)
    yield "embeddings.position_embeddings.weight", (shape.max_position_embeddings, width)
    yield "embeddings.token_type_embeddings.weight", (shape.type_vocab_size, width)
    parts: dict[str, tuple[int, ...]] = {"embeddings.LayerNorm": (width,)}
    for layer in layer_prefixes(shape):
        for name in ("self.query", "self.key", "self.value", "output.dense"):
            parts[f"{layer}attention.{name}"] = (width, width)
        parts[f"{layer}attention.output.LayerNorm"] = parts[f"{layer}output.LayerNorm"] = (width,)
        parts[f"{layer}intermediate.dense"] = (inner, width)
        parts[f"{layer}output.dense"] = (width, inner)
    for name, size in parts.items():
        yield f"{name}.weight", size
        yield f"{name}.bias", size[:1]


def encode(model: BertModel, tokens: Any) -> Any:
    """Return the encoder's output for one sequence, computed in NumPy."""
    shape, weights = model

    def dense(x: Any, name: str) -> Any:
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(x: Any, name: str) -> Any:
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + shape.layer_norm_eps)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    words, positions, segments = (weights[f"embeddings.{name}_embeddings.weight"] for name in EMBEDDINGS)
    x = norm(words[tokens] + positions[: len(tokens)] + segments[0], "embeddings.LayerNorm")
    for layer in layer_prefixes(shape):
        query, key, value = (
            dense(x, f"{layer}attention.self.{name}").reshape(len(x), shape.num_attention_heads, -1).swapaxes(0, 1)
            for name in ("query", "key", "value")
        )
        scores = query @ key.swapaxes(1, 2) / query.shape[2] ** 0.5
        shares = np.exp(scores - scores.max(2, keepdims=True))
        mixed = (shares / shares.sum(2, keepdims=True) @ value).swapaxes(0, 1).reshape(x.shape)
        x = norm(x + dense(mixed, f"{layer}attention.output.dense"), f"{layer}attention.output.LayerNorm")
        wide = dense(x, f"{layer}intermediate.dense")
        wide *= (1 + np.vectorize(math.erf, [np.float32])(wide / 2**0.5)) / 2
        x = norm(x + dense(wide, f"{layer}output.dense"), f"{layer}output.LayerNorm")
    return x


def random_model(shape: Shape) -> BertModel:
    random = np.random.default_rng(0)
    weights = {}
    for name, size in _expected(shape):
        weights[name] = random.standard_normal(size, dtype=np.float32) * np.float32(0.02)
        if name.endswith("LayerNorm.weight"):
            weights[name] += 1
    return BertModel(shape, weights)


def load_model(shape: Shape, path: str) -> BertModel:
    """Read safetensors here, so that the environment needs no package for it."""
    try:
        with open(path, "rb") as file:
            (length,) = struct.unpack("<Q", file.read(8))
            if length > os.path.getsize(path):
                raise ValueError("it is cut short, or not a safetensors file")
            entries = {_usual_name(name): entry for name, entry in json.loads(file.read(length)).items()}
        data = np.memmap(path, np.uint8, "r", offset=8 + length)
        return BertModel(shape, {name: _tensor(data, entries, name, size) for name, size in _expected(shape)})
    except (OSError, ValueError, KeyError, TypeError, AttributeError, struct.error) as error:
        raise BadInputError(f"cannot read the weights in {path}: {error}") from error


def _usual_name(name: str) -> str:
    name = name[len("bert.") :] if name.startswith("bert.") else name
    return name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")


def _tensor(data: Any, entries: dict[str, Any], name: str, size: tuple[int, ...]) -> Any:
    if name not in entries:
        raise ValueError(f"it lacks {name}")
    entry = entries[name]
    start, end = entry["data_offsets"]
    if end > len(data):
        raise ValueError("it is cut short")
    if tuple(entry["shape"]) != size or entry["dtype"] not in _STORED_TYPES:
        raise ValueError(f"{name} is {entry['dtype']} {entry['shape']}, where config.json implies floats {list(size)}")
    values = np.frombuffer(data[start:end], _STORED_TYPES[entry["dtype"]]).reshape(size)
    if values.ndim == 2 and not values.any():
        raise ValueError(f"{name} is all zeros, as a failed download leaves it")
    return (values.astype(np.uint32) << 16).view(np.float32) if entry["dtype"] == "BF16" else values.astype(np.float32)
