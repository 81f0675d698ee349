"""The same training in PyTorch, arranged for speed. A step is some fifty tiny kernels, so their number matters most."""

from __future__ import annotations

from typing import Any, Callable, Sequence

import numpy as np
import torch
from torch.nn import functional

from . import cifar_recipe as recipe
from .cifar_recipe import Array, Weights
from .cifar_torch import augment
from .job import COMPILATION, GRAPH_REPLAY, WorkloadCase
from .torch_tools import TYPES, as_graph, staged


class _RectifiedPool(torch.autograd.Function):  # type: ignore[misc]
    """ReLU and 3x3 max-pooling at stride 2, channels last. One byte for each output remembers the winner."""

    @staticmethod
    def forward(context: Any, x: Array) -> Array:
        side = x.shape[1]
        padded = functional.pad(x, (0, 0, 0, 1, 0, 1))
        best = torch.zeros_like(x[:, ::2, ::2])
        winner = torch.full_like(best, -1, dtype=torch.int8)
        for row in range(3):
            for column in range(3):
                candidate = padded[:, row : row + side : 2, column : column + side : 2]
                winner = torch.where(candidate > best, 4 * row + column, winner)
                best = torch.maximum(candidate, best)
        context.save_for_backward(winner)
        return best

    @staticmethod
    def backward(context: Any, gradient: Array) -> Array:
        (winner,) = context.saved_tensors
        batch, side, _, channels = gradient.shape
        parity = torch.arange(2, device=gradient.device)
        place = (4 * parity[:, None, None] + parity)[..., None]
        gradient, winner = (functional.pad(tensor, (0, 0, 1, 0, 1, 0)) for tensor in (gradient, winner))
        total: Array = 0
        for up in range(2):  # each 2x2 block of inputs lies in its own window, and in those above and to the left
            for left in range(2):
                window = (slice(None), slice(1 - up, 1 - up + side), None, slice(1 - left, 1 - left + side), None)
                total = total + torch.where(winner[window] == place + 8 * up + 2 * left, gradient[window], 0)
        return total.reshape(batch, 2 * side, 2 * side, channels)


def _compiled_pool(x: Array) -> Array:
    return _RectifiedPool.apply(x)


def _library_pool(x: Array) -> Array:
    """Uncompiled, `_RectifiedPool` would be some forty kernels."""
    return functional.max_pool2d(x.permute(0, 3, 1, 2), 3, 2, ceil_mode=True).permute(0, 2, 3, 1).relu()


def _normalise(x: Array, band: Array) -> Array:
    wide = x.float()
    neighbours = (wide * wide * recipe.LRN_ALPHA).to(x.dtype) @ band
    root = torch.rsqrt(1 + neighbours.float())
    return (wide * root * root.sqrt()).to(x.dtype)  # to the power of -0.75


def _first_layer(weights: Weights, images: Array, table: Array) -> Array:
    patches = images[:, table].reshape(-1, recipe.PATCH)
    return (patches @ weights["conv1"]).view(-1, recipe.CROP, recipe.CROP, recipe.CHANNELS)


def _head(weights: Weights, x: Array) -> Array:
    return (x.float()[:, :, None] * weights["dense3"].float()).sum(1) + weights["dense3_bias"].float()


def _loss(weights: Weights, images: Array, labels: Array, table: Array, band: Array, pool: Any) -> Array:
    x = _normalise(pool(_first_layer(weights, images, table)), band)
    x = functional.conv2d(x.permute(0, 3, 1, 2), weights["conv2"].permute(0, 3, 1, 2), padding=2).permute(0, 2, 3, 1)
    x = pool(_normalise((x + weights["conv2_bias"]).relu(), band)).flatten(1)
    x = torch.addmm(weights["dense1_bias"], x, weights["dense1"]).relu()
    x = torch.addmm(weights["dense2_bias"], x, weights["dense2"]).relu()
    return functional.cross_entropy(_head(weights, x), labels)


def _prepare(images: Array, labels: Array, draws: Array, kind: Any) -> tuple[Array, Array]:
    """Flat images for `patch_table`, padded so that each starts on a 16-byte boundary."""
    crops, chosen = augment(images, labels, draws)
    tail = torch.arange(8, device=crops.device).expand(len(crops), 8)
    return torch.cat([crops.flatten(1).to(kind), tail.to(kind)], 1), chosen


def _descend(master: Array, working: Array, gradient: Array, decayed: int, rate: Array, scale: float) -> None:
    place = torch.arange(len(master), device=master.device)
    decay = torch.where(place < decayed, recipe.WEIGHT_DECAY, 0.0)
    updated = master - rate * (gradient.float() / scale + decay * master)
    master.copy_(updated)
    working.copy_(updated)


class TunedTrainer:
    """Keeps all weights in one float32 vector, beside a copy in the working precision."""

    def __init__(
        self,
        weights: Weights,
        images: Array,
        labels: Array,
        device: Any,
        case: WorkloadCase,
        chunk: int,
        *,
        parallel: bool = False,
    ) -> None:
        torch.backends.cudnn.benchmark = True
        precision, compiled = str(case.precision), COMPILATION in case.techniques
        self._device, self._kind, self._parallel = device, TYPES[precision], parallel
        self._images, self._labels = torch.from_numpy(images).to(device), torch.from_numpy(labels).long().to(device)
        self._table = torch.from_numpy(recipe.patch_table()).to(device)
        self._band = torch.from_numpy(recipe.lrn_band()).to(device, self._kind)
        self._scale = recipe.LOSS_SCALES[precision]
        self._loss_gradient = torch.tensor(self._scale, device=device)
        self._lay_out(recipe.to_tuned_layout(weights))
        self._draws = torch.zeros(chunk * case.batch, 6, device=device)
        self._rates = torch.zeros(chunk, 4, device=device)  # compiled kernels want 16-byte alignment
        functions: list[Any] = [_prepare, _loss, _descend]
        if compiled:
            functions = [torch.compile(function, dynamic=False) for function in functions]
        self._prepare, self._loss, self._descend = functions
        self._pool = _compiled_pool if compiled else _library_pool
        self._run: Callable[[], Array] = as_graph(self._steps) if GRAPH_REPLAY in case.techniques else self._steps

    def _lay_out(self, weights: Weights) -> None:
        names = [*recipe.DECAYED, *(name for name in weights if name not in recipe.DECAYED)]
        self._shapes = {name: weights[name].shape for name in names}
        self._decayed = sum(weights[name].size for name in recipe.DECAYED)
        self._master = torch.from_numpy(np.concatenate([weights[name].ravel() for name in names])).to(self._device)
        self._working = self._master.to(self._kind, copy=True)
        self._leaves = {name: view.detach().requires_grad_() for name, view in self._views(self._working).items()}

    def _views(self, vector: Array) -> Weights:
        pieces = vector.split([int(np.prod(shape)) for shape in self._shapes.values()])
        return {name: piece.view(shape) for (name, shape), piece in zip(self._shapes.items(), pieces)}

    def _steps(self) -> Array:
        steps = len(self._rates)
        images, labels = self._prepare(self._images, self._labels, self._draws, self._kind)
        losses = []
        for batch, answers, rate in zip(images.chunk(steps), labels.chunk(steps), self._rates[:, 0]):
            loss = self._loss(self._leaves, batch, answers, self._table, self._band, self._pool)
            gradients = torch.autograd.grad(loss, list(self._leaves.values()), self._loss_gradient)
            gradient = torch.cat([piece.reshape(-1) for piece in gradients])
            if self._parallel:
                gradient = gradient.float() / torch.distributed.get_world_size()
                torch.distributed.all_reduce(gradient)
            self._descend(self._master, self._working, gradient, self._decayed, rate, self._scale)
            losses.append(loss.detach())
        return torch.stack(losses)

    def train(self, draws: Array, rates: Array) -> Array:
        self._draws.copy_(staged(draws.reshape(-1, 6), self._device), non_blocking=True)
        self._rates.copy_(staged(rates[:, None].repeat(4, 1), self._device), non_blocking=True)
        return self._run().clone()

    def fetch(self, losses: Sequence[Array]) -> Array:
        return torch.cat(list(losses)).cpu().numpy()

    def weights(self) -> Weights:
        return recipe.from_tuned_layout({name: view.numpy() for name, view in self._views(self._master.cpu()).items()})
