"""What a rank that torchrun started needs: joining the others, and saying how far it has come."""

from __future__ import annotations

import os
from typing import Any

from .channel import Channel

STORE_VARIABLE = "GPUUP_RANKS_STORE"  # On one machine, it names the file in which the ranks meet.


def arrive(place: str) -> None:
    """Say that this rank is about to wait for the others. After a hang, those that did not say so are named."""
    Channel().send("rank-arrival", rank=int(os.environ["RANK"]), text=place)


def refuse_xpu() -> None:
    import torch

    if getattr(torch.version, "xpu", None):
        raise RuntimeError("gpuup joins GPUs through NCCL or RCCL, and so cannot join Intel's")


def join(on_gpu: bool) -> Any:
    """Form the process group, over NCCL or RCCL on GPUs and over gloo on CPUs. Return this rank's device."""
    import torch
    import torch.distributed

    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpu else torch.device("cpu")
    if on_gpu:
        refuse_xpu()
        if not torch.distributed.is_nccl_available():
            raise RuntimeError("this build of PyTorch has neither NCCL nor RCCL, through which gpuup joins GPUs")
        torch.cuda.set_device(device)
    arrive("the rendezvous")
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    store = torch.distributed.FileStore(os.environ[STORE_VARIABLE], size) if STORE_VARIABLE in os.environ else None
    torch.distributed.init_process_group("nccl" if on_gpu else "gloo", store=store, rank=rank, world_size=size)
    return device


def combine(value: float, operation: str, device: Any) -> float:
    """Return the "MAX" or the "SUM" of all ranks' values."""
    import torch

    shared = torch.tensor([value], dtype=torch.float64, device=device)
    torch.distributed.all_reduce(shared, getattr(torch.distributed.ReduceOp, operation))
    return float(shared.item())
