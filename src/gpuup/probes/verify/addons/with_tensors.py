"""What the scripts of torch's add-ons share."""

from __future__ import annotations

from typing import Any, Callable

import torch

from .. import with_torch
from ..backend import Backend
from .common import AddOnBackend, Check


def on_torch(*checks: Check) -> Callable[[str], Backend]:
    """Return the `open_backend` of an add-on whose checks take the name of a torch device."""

    def open_backend(wanted: str) -> Backend:
        host = with_torch.open_backend(wanted)
        assert isinstance(host, with_torch.Torch)
        torch.manual_seed(20)
        return AddOnBackend(host.device, host.place, checks)

    return open_backend


def normal(*shape: int) -> Any:
    """Return float32 numbers on the CPU that lose nothing in half precision."""
    return torch.randn(*shape).bfloat16().float()


def attention(q: Any, k: Any, v: Any, *, heads: int) -> Any:
    """Return the attention of tensors whose heads are along the axis `heads`, which is -2 or -3."""
    q, k, v = (tensor.double().transpose(heads, -3) for tensor in (q, k, v))
    return ((q @ k.transpose(-1, -2) / q.shape[-1] ** 0.5).softmax(-1) @ v).transpose(heads, -3)


def rms_norm(x: Any, weight: Any, epsilon: float) -> Any:
    return x * (x.square().mean(-1, keepdim=True) + epsilon).rsqrt() * weight
