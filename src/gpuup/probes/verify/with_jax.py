"""JAX, from 0.3."""

from __future__ import annotations

import contextlib
import functools
import os
from typing import Any, Sequence

import jax
import numpy as np
from jax import numpy as jnp

from ..channel import describe
from .backend import LEARNING_RATE, TRAINING_STEPS, Array, Backend, Device, WrongDeviceError, as_list

VERSION = jax.__version__

_GPU_PLATFORMS = ("gpu", "cuda", "rocm")


def open_backend(wanted: str) -> Backend:
    # The default device, not jax.devices("gpu"): it is where the user's program will run.
    place = jax.devices()[0]
    if place.platform not in _GPU_PLATFORMS:  # names: these are JAX's own words for its backends.
        return Jax(place, _in_place_of_the_gpu() if wanted == "gpu" else Device(place.platform.upper()))
    if wanted == "cpu":
        return Jax(jax.devices("cpu")[0], Device("CPU"), is_default=False)
    runtime = f"{place!r} {place.client.platform_version}".lower()
    vendor = "amd" if "rocm" in runtime else "nvidia"  # names: JAX has these two GPU backends alone.
    return Jax(place, Device(place.device_kind, vendor))


def _in_place_of_the_gpu() -> Device:
    for name in ("JAX_PLATFORMS", "JAX_PLATFORM_NAME"):
        if os.environ.get(name, "").startswith("cpu"):
            return Device("CPU", why_not_gpu=f"{name} is {os.environ[name]!r}", tried_gpu=False)
    try:
        jax.devices("gpu")
    except Exception as error:
        return Device("CPU", why_not_gpu=describe(error))
    return Device("CPU", why_not_gpu="JAX sees a GPU, but its default device is the CPU", tried_gpu=False)


class Jax(Backend):
    # Every build has them. "UNIMPLEMENTED" then means that the plugin with their kernels was not loaded.
    may_lack_libraries = False
    compiles_in_threads = True

    def __init__(self, place: Any, device: Device, *, is_default: bool = True) -> None:
        self.place = place
        self.is_default = is_default
        self.device = device

    def run(self, operation: str, arrays: Sequence[Array], dtype: str, **options: int) -> list[Array]:
        # Compiled whole, since op by op JAX would compile each primitive apart.
        compiled = jax.jit(functools.partial(getattr(self, operation), **options))
        # No device is named, as in most programs, so that a setting such as JAX_DEFAULT_DEVICE has its effect.
        with contextlib.nullcontext() if self.is_default else jax.default_device(self.place):
            results = as_list(compiled(*(jax.device_put(a.astype(getattr(jnp, dtype)), None) for a in arrays)))
        for result in results:
            places = result.devices() if hasattr(result, "devices") else [result.device()]
            if self.place.platform not in {place.platform for place in places}:
                raise WrongDeviceError(f"the result was computed on {places}, not on {self.place}")
        return [np.asarray(result).astype(np.float32) for result in results]

    def add(self, a: Any, b: Any) -> Any:
        return a + b

    def matmul(self, a: Any, b: Any) -> Any:
        return jnp.matmul(a, b)

    def reductions(self, x: Any) -> Any:
        return x.sum(0), x.max(1), x.sum()

    def solve(self, a: Any, b: Any) -> Any:
        return jnp.linalg.solve(a, b)

    def fft(self, x: Any) -> Any:
        spectrum = jnp.fft.rfft(x)
        return spectrum.real, spectrum.imag

    def random(self, count: int) -> Any:
        first, second = jax.random.split(jax.random.PRNGKey(20))
        return jax.random.uniform(first, (count,)), jax.random.normal(second, (count,))

    def attention(self, q: Any, k: Any, v: Any) -> Any:
        return jax.nn.softmax(q @ k.swapaxes(-1, -2) / q.shape[-1] ** 0.5) @ v

    def convolution(self, x: Any, w: Any, stride: int = 1) -> Any:
        margin = w.shape[-1] // 2
        return jax.lax.conv_general_dilated(x, w, (stride, stride), [(margin, margin)] * 2)

    def convolution_gradients(self, x: Any, w: Any, weights: Any) -> Any:
        return jax.grad(lambda x, w: (self.convolution(x, w) * weights).sum(), argnums=(0, 1))(x, w)

    def gradients(self, x: Any, y: Any, w1: Any, w2: Any) -> Any:
        return jax.grad(lambda w1, w2: ((jnp.tanh(x @ w1) @ w2 - y) ** 2).mean(), argnums=(0, 1))(w1, w2)

    def train(self, x: Any, y: Any, w1: Any, w2: Any) -> Any:
        def step(_: Any, weights: Any) -> Any:
            return [w - LEARNING_RATE * slope for w, slope in zip(weights, self.gradients(x, y, *weights))]

        weights = jax.lax.fori_loop(0, TRAINING_STEPS, step, [w1, w2])
        return weights[0] - w1, weights[1] - w2

    def fused(self, x: Any, w: Any) -> Any:
        return (jnp.tanh(x @ w) * x + 1).sum(1)
