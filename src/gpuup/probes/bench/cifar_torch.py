"""CIFAR-10 in PyTorch, as one would first write it: eager, float32, with the data on the device."""

from __future__ import annotations

from typing import Any, Callable, Sequence

import torch
from torch import nn
from torch.nn import functional

from . import cifar_recipe as recipe
from .cifar_recipe import Array, Weights
from .torch_tools import device as device
from .torch_tools import staged

# From the recipe's order of axes to PyTorch's, by their number.
_TO_TORCH = {1: (0,), 2: (1, 0), 4: (3, 2, 0, 1)}
_FROM_TORCH = {1: (0,), 2: (1, 0), 4: (2, 3, 1, 0)}


def augment(images: Array, labels: Array, draws: Array) -> tuple[Array, Array]:
    index, top, left, flip = draws[:, : recipe.BRIGHTNESS].long().unbind(1)
    span = torch.arange(recipe.CROP, device=images.device)
    rows = top[:, None] + span
    columns = left[:, None] + torch.where(flip[:, None] > 0, recipe.CROP - 1 - span, span)
    crops = images[index[:, None, None], rows[:, :, None], columns[:, None, :]].float()
    crops = crops + draws[:, recipe.BRIGHTNESS, None, None, None]
    colour = crops.mean((1, 2), keepdim=True)
    crops = (crops - colour) * draws[:, recipe.CONTRAST, None, None, None] + colour
    deviation, mean = torch.std_mean(crops, (1, 2, 3), unbiased=False, keepdim=True)
    return (crops - mean) / deviation.clamp(min=recipe.LEAST_DEVIATION), labels[index]


def _normalise(x: Array) -> Array:
    size = 2 * recipe.LRN_RADIUS + 1  # PyTorch divides alpha by it
    return functional.local_response_norm(x, size, recipe.LRN_ALPHA * size, recipe.LRN_BETA, 1.0)


def _pool(x: Array) -> Array:
    return functional.max_pool2d(x, 3, 2, ceil_mode=True)  # pads the far edges only, as SAME does here


class CifarNetwork(nn.Module):  # type: ignore[misc]
    def __init__(self, weights: Weights) -> None:
        super().__init__()
        for name, array in weights.items():
            self.register_parameter(name, nn.Parameter(torch.tensor(array.transpose(_TO_TORCH[array.ndim]).copy())))

    def forward(self, images: Array) -> Array:
        x = images.permute(0, 3, 1, 2).contiguous()
        x = _normalise(_pool(functional.conv2d(x, self.conv1, self.conv1_bias, padding=2).relu()))
        x = _pool(_normalise(functional.conv2d(x, self.conv2, self.conv2_bias, padding=2).relu()))
        x = functional.linear(x.permute(0, 2, 3, 1).flatten(1), self.dense1, self.dense1_bias).relu()
        x = functional.linear(x, self.dense2, self.dense2_bias).relu()
        return functional.linear(x, self.dense3, self.dense3_bias)


def scorer(weights: Weights, place: Any) -> Callable[[Array], Array]:
    network = CifarNetwork(weights).to(place).requires_grad_(False)
    return lambda images: network(torch.from_numpy(images).to(place)).cpu().numpy()


class PlainTrainer:
    def __init__(self, weights: Weights, images: Array, labels: Array, place: Any, *, parallel: bool = False) -> None:
        self._device = place
        torch.backends.cudnn.benchmark = True
        self._images, self._labels = torch.from_numpy(images).to(place), torch.from_numpy(labels).long().to(place)
        self._network = CifarNetwork(weights).to(place)
        self._forward = nn.parallel.DistributedDataParallel(self._network) if parallel else self._network
        named = dict(self._network.named_parameters())
        decayed = {"params": [named.pop(name) for name in recipe.DECAYED], "weight_decay": recipe.WEIGHT_DECAY}
        self._optimiser = torch.optim.SGD([decayed, {"params": list(named.values())}], lr=recipe.LEARNING_RATE)

    def train(self, draws: Array, rates: Array) -> Array:
        losses = []
        for batch, rate in zip(staged(draws, self._device).to(self._device, non_blocking=True), rates.tolist()):
            images, labels = augment(self._images, self._labels, batch)
            loss = functional.cross_entropy(self._forward(images), labels)
            self._optimiser.zero_grad(set_to_none=True)
            loss.backward()
            for group in self._optimiser.param_groups:
                group["lr"] = rate
            self._optimiser.step()
            losses.append(loss.detach())
        return torch.stack(losses)

    def fetch(self, losses: Sequence[Array]) -> Array:
        return torch.cat(list(losses)).cpu().numpy()

    def weights(self) -> Weights:
        found = self._network.state_dict().items()
        return {name: tensor.cpu().numpy().transpose(_FROM_TORCH[tensor.ndim]) for name, tensor in found}
