"""The same training in TensorFlow, arranged for speed: mixed precision, and each step compiled by XLA."""

from __future__ import annotations

import tensorflow as tf

from . import cifar_recipe as recipe
from .cifar_recipe import Array, Weights
from .cifar_tensorflow import PlainTrainer, forward
from .job import COMPILATION, WorkloadCase
from .tensorflow_tools import TYPES


def _normalise(x: Array) -> Array:
    """tf.nn's own has no bfloat16 kernel on GPUs."""
    wide = tf.cast(x, tf.float32)
    squares = tf.cast(wide * wide * recipe.LRN_ALPHA, x.dtype)
    neighbours = tf.tensordot(squares, tf.cast(recipe.lrn_band(), x.dtype), 1)
    return tf.cast(wide * (1 + tf.cast(neighbours, tf.float32)) ** -recipe.LRN_BETA, x.dtype)


class TunedTrainer(PlainTrainer):
    def __init__(
        self, weights: Weights, images: Array, labels: Array, place: str, case: WorkloadCase, chunk: int
    ) -> None:
        super().__init__(weights, images, labels, place)
        self._kind, self._loss_scale = TYPES[str(case.precision)], recipe.LOSS_SCALES[str(case.precision)]
        if COMPILATION in case.techniques:
            self._traced_step = tf.function(self._step, autograph=False, jit_compile=True)

    def _scores(self, images: Array) -> Array:
        weights = {name: tf.cast(variable, self._kind) for name, variable in self._weights.items()}
        return tf.cast(forward(weights, tf.cast(images, self._kind), _normalise), tf.float32)
