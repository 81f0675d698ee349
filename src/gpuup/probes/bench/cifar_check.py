"""Checks one step of a training loop, forwards and backwards, against the same network in NumPy."""

from __future__ import annotations

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..verify.backend import WrongResultError
from . import cifar_recipe as recipe
from .cifar_recipe import Array, Trainer, Weights
from .job import WorkloadCase
from .timing import require_close

_MOST_EXAMPLES = 8  # The batch repeats them, so that NumPy's work stays small.
_RATE, _NUDGE = 0.01, 1e-5
_LOSS_TOLERANCE, _GRADIENT_TOLERANCE = 0.01, 0.25  # They leave room for bfloat16.


def check_step(trainer: Trainer, case: WorkloadCase, chunk: int, images: Array, labels: Array) -> None:
    """Make a new trainer take one small step, and raise WrongResultError unless its loss and gradients are right.

    Along a right gradient, the slope of the loss equals the gradient's length. So NumPy needs no backward pass.
    """
    draws = next(recipe.draws(case.seed, len(labels), 1, math.gcd(case.batch, _MOST_EXAMPLES)))[0]
    rates = np.zeros(chunk, np.float32)
    rates[0] = _RATE
    found = trainer.fetch([trainer.train(np.tile(draws, (chunk, case.batch // len(draws), 1)), rates)])[0]
    before, after = recipe.first_weights(case.seed), trainer.weights()
    index = draws[:, recipe.INDEX].astype(int)
    crops, answers = np.stack([_augment(*pair) for pair in zip(images[index], draws)]), labels[index]
    loss = _loss(before, crops, answers)
    require_close(found, loss, _LOSS_TOLERANCE, "the first loss")
    for name in (name for name in before if not name.endswith("_bias")):
        weight = before[name].astype(np.float64)
        gradient = (weight - after[name]) / _RATE - (recipe.WEIGHT_DECAY * weight if name in recipe.DECAYED else 0)
        length = np.linalg.norm(gradient)
        if not 0 < length < math.inf:
            raise WrongResultError(f"the gradient of {name} is wrong: its length is {length}")
        slope = (_loss({**before, name: weight + _NUDGE * gradient / length}, crops, answers) - loss) / _NUDGE
        require_close(slope, length, _GRADIENT_TOLERANCE, f"the gradient of {name}")


def _augment(image: Array, draw: Array) -> Array:
    top, left = int(draw[recipe.TOP]), int(draw[recipe.LEFT])
    crop = image[top : top + recipe.CROP, left : left + recipe.CROP].astype(np.float64) + draw[recipe.BRIGHTNESS]
    crop = crop[:, ::-1] if draw[recipe.FLIP] else crop
    colour = crop.mean((0, 1))
    crop = (crop - colour) * draw[recipe.CONTRAST] + colour
    return (crop - crop.mean()) / max(crop.std(), recipe.LEAST_DEVIATION)


def _loss(weights: Weights, x: Array, labels: Array) -> float:
    def convolve(name: str, x: Array) -> Array:
        windows = sliding_window_view(np.pad(x, ((0, 0), (2, 2), (2, 2), (0, 0))), (5, 5), (1, 2))
        return np.maximum(np.tensordot(windows, weights[name], ((4, 5, 3), (0, 1, 2))) + weights[f"{name}_bias"], 0)

    def pool(x: Array) -> Array:
        windows = sliding_window_view(np.pad(x, ((0, 0), (0, 1), (0, 1), (0, 0))), (3, 3), (1, 2))
        return windows[:, ::2, ::2].max((4, 5))

    def normalise(x: Array) -> Array:
        return x * (1 + recipe.LRN_ALPHA * (x * x) @ recipe.lrn_band()) ** -recipe.LRN_BETA

    x = pool(normalise(convolve("conv2", normalise(pool(convolve("conv1", x)))))).reshape(len(x), -1)
    for name in ("dense1", "dense2"):
        x = np.maximum(x @ weights[name] + weights[f"{name}_bias"], 0)
    scores = x @ weights["dense3"] + weights["dense3_bias"]
    return float(np.mean(np.log(np.exp(scores).sum(1)) - scores[np.arange(len(labels)), labels]))
