"""The same training in JAX, arranged for speed: many steps in one compiled program."""

from __future__ import annotations

import functools
from typing import Any

import jax
from jax import lax
from jax import numpy as jnp

from . import cifar_recipe as recipe
from .cifar_jax import PlainTrainer, augment, cross_entropy, descend
from .cifar_recipe import Array, Weights
from .jax_tools import TYPES
from .job import WorkloadCase

# Keeps XLA from fusing across it, which would compute a window again for each of its readers. From JAX 0.4.33.
_barrier = getattr(lax, "optimization_barrier", lambda x: x)


def _pool_with_winners(x: Array) -> tuple[Array, Array]:
    """ReLU and 3x3 max-pooling at stride 2. XLA's own gradient, select-and-scatter, is many times slower."""
    batch, side, _, channels = x.shape
    padded = jnp.pad(x, ((0, 0), (0, 1), (0, 1), (0, 0)))
    best = jnp.zeros((batch, side // 2, side // 2, channels), x.dtype)
    winner = jnp.full(best.shape, -1, jnp.int8)
    for row in range(3):
        for column in range(3):
            candidate = lax.slice(
                padded, (0, row, column, 0), (batch, row + side - 1, column + side - 1, channels), (1, 2, 2, 1)
            )
            winner = jnp.where(candidate > best, jnp.int8(4 * row + column), winner)
            best = jnp.maximum(candidate, best)
    best, winner = _barrier((best, winner))
    return best, winner


def _pool_gradient(winner: Array, gradient: Array) -> tuple[Array]:
    batch, side, _, channels = gradient.shape
    parity = jnp.arange(2, dtype=jnp.int8)
    place = (4 * parity[:, None, None] + parity)[..., None]
    gradient, winner = (jnp.pad(array, ((0, 0), (1, 0), (1, 0), (0, 0))) for array in (_barrier(gradient), winner))
    total = jnp.zeros((), gradient.dtype)
    for up in range(2):  # each 2x2 block of inputs lies in its own window, and in those above and to the left
        for left in range(2):
            window = (slice(None), slice(1 - up, 1 - up + side), None, slice(1 - left, 1 - left + side), None)
            total = total + jnp.where(winner[window] == place + 8 * up + 2 * left, gradient[window], 0)
    return (_barrier(total.reshape(batch, 2 * side, 2 * side, channels)),)


_pool = jax.custom_vjp(lambda x: _pool_with_winners(x)[0])
_pool.defvjp(_pool_with_winners, _pool_gradient)


def _normalise(x: Array) -> Array:
    wide = x.astype(jnp.float32)
    neighbours = (wide * wide * recipe.LRN_ALPHA).astype(x.dtype) @ jnp.asarray(recipe.lrn_band(), x.dtype)
    root = lax.rsqrt(1 + neighbours.astype(jnp.float32))
    return (wide * root * jnp.sqrt(root)).astype(x.dtype)  # to the power of -0.75


def _first_layer(weights: Weights, images: Array) -> Array:
    tail = jnp.broadcast_to(jnp.arange(2, dtype=images.dtype), (len(images), 2))
    flat = jnp.concatenate([images.reshape(len(images), -1), tail], 1)
    patches = flat.at[:, recipe.patch_table()].get(mode="promise_in_bounds").reshape(-1, recipe.PATCH)
    return (patches @ weights["conv1"]).reshape(-1, recipe.CROP, recipe.CROP, recipe.CHANNELS)


def _loss(master: Weights, images: Array, labels: Array) -> Array:
    weights = {name: value.astype(images.dtype) for name, value in master.items()}
    x = _normalise(_pool(_first_layer(weights, images)))
    x = lax.conv_general_dilated(x, weights["conv2"], (1, 1), "SAME", dimension_numbers=("NHWC", "OHWI", "NHWC"))
    x = _pool(_normalise(jax.nn.relu(x + weights["conv2_bias"]))).reshape(len(images), -1)
    x = jax.nn.relu(x @ weights["dense1"] + weights["dense1_bias"])
    x = jax.nn.relu(x @ weights["dense2"] + weights["dense2_bias"])
    scores = (x.astype(jnp.float32)[:, :, None] * master["dense3"]).sum(1) + master["dense3_bias"]
    return cross_entropy(scores, labels)


def _steps(precision: str, weights: Weights, images: Array, labels: Array, draws: Array, rates: Array) -> Any:
    scale = recipe.LOSS_SCALES[precision]

    def step(weights: Weights, batch: tuple[Array, Array, Array]) -> tuple[Weights, Array]:
        crops, answers, rate = batch
        loss, gradients = jax.value_and_grad(lambda weights: scale * _loss(weights, crops, answers))(weights)
        return descend(weights, {name: value / scale for name, value in gradients.items()}, rate), loss / scale

    crops, answers = augment(images, labels, draws.reshape(-1, 6))
    crops = crops.astype(TYPES[precision]).reshape(*draws.shape[:2], *crops.shape[1:])
    return lax.scan(step, weights, (crops, answers.reshape(draws.shape[:2]), rates))


_compiled_steps = jax.jit(_steps, static_argnums=0, donate_argnums=1)


class TunedTrainer(PlainTrainer):
    def __init__(
        self, weights: Weights, images: Array, labels: Array, device: Any, case: WorkloadCase, chunk: int
    ) -> None:
        super().__init__(recipe.to_tuned_layout(weights), images, labels, device)
        self._steps = functools.partial(_compiled_steps, str(case.precision))

    def train(self, draws: Array, rates: Array) -> Array:
        self._weights, losses = self._steps(self._weights, self._images, self._labels, draws, rates)
        return losses

    def weights(self) -> Weights:
        return recipe.from_tuned_layout(super().weights())
