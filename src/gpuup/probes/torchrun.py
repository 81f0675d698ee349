"""usage: torchrun RANKS SECONDS [OPTION...] -- MODULE [ARGUMENT...]

Starts this node's ranks through torchrun, with these options. RANKS of 0 means one for each GPU.
Without options, this node is the only one, and nothing listens beyond loopback.
`python -m torch.distributed.run` would import a torch.py from the working folder.
"""

from __future__ import annotations

import importlib.util
import json
import os
import sys
import tempfile
import threading
import time
from contextlib import suppress
from typing import Any

from .channel import MARK, describe
from .distributed import STORE_VARIABLE, refuse_xpu


def send(event: str, **fields: Any) -> None:
    """Send a record without a Channel, since the ranks inherit standard output for their own."""
    os.write(1, f"\n{MARK}{json.dumps({'event': event, **fields})}\n".encode())


def keep_in_touch(seconds: float) -> None:
    """End this process once nobody listens: ssh stops no remote command when its connection breaks."""
    deadline = time.monotonic() + seconds
    with suppress(OSError):
        while time.monotonic() < deadline:
            os.write(2, b"\n")
            time.sleep(0.5)
    os._exit(1)


def keep_to_this_machine(folder: str) -> list[str]:
    """Return options under which all meet in files, since PyTorch's TCP store listens on every interface."""
    os.environ.update(NCCL_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo", TORCH_DISABLE_SHARE_RDZV_TCP_STORE="1")
    os.environ.pop("NCCL_COMM_ID", None)
    os.environ[STORE_VARIABLE] = os.path.join(folder, "ranks")
    store = os.path.join(folder, "agent")
    return ["--nnodes=1", "--rdzv_backend=c10d", "--rdzv_conf=store_type=file", f"--rdzv_endpoint={store}"]


def start(ranks: int, options: list[str], probe: list[str]) -> None:
    import torch

    if not torch.distributed.is_available() or not importlib.util.find_spec("torch.distributed.run"):
        raise RuntimeError(f"PyTorch {torch.__version__} has no torchrun; it takes 1.10 or later, built with it")
    ranks = ranks or torch.cuda.device_count()
    if not ranks:
        refuse_xpu()
        raise RuntimeError("PyTorch sees no GPU")
    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    send("node-arrival", ranks=ranks)
    launcher = os.path.join(os.path.dirname(__file__), "launch.py")
    try:
        run.main([f"--nproc_per_node={ranks}", "--max_restarts=0", *options, launcher, "rank", *probe])
    except ChildFailedError as error:
        rank, failure = error.get_first_failure()
        send("rank-exit", rank=rank, status=failure.exitcode)
        sys.exit(1)


if __name__ == "__main__":
    threading.Thread(target=keep_in_touch, args=(float(sys.argv[2]),), daemon=True).start()
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # as torchrun would, with a warning
    split = sys.argv.index("--")
    try:
        with tempfile.TemporaryDirectory(prefix="gpuup-ranks-") as scratch:
            start(int(sys.argv[1]), sys.argv[3:split] or keep_to_this_machine(scratch), sys.argv[split + 1 :])
    except Exception as error:
        send("node-failure", text=describe(error))
        raise
