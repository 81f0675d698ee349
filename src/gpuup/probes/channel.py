"""Streams records to gpuup on a descriptor that frameworks cannot print to."""

from __future__ import annotations

import faulthandler
import functools
import json
import os
import signal

# Start-up hooks may print before the channel is opened, so records are marked too.
MARK = "@gpuup "
_LONGEST_MESSAGE = 600


class Channel:
    """Takes over standard output. Whatever else is printed from then on goes to standard error."""

    def __init__(self) -> None:
        self._descriptor = _take_standard_output()

    def send(self, event: str, **fields: object) -> None:
        os.write(self._descriptor, f"\n{MARK}{json.dumps({'event': event, **fields})}\n".encode())


@functools.lru_cache(maxsize=None)
def _take_standard_output() -> int:
    descriptor = os.dup(1)
    os.dup2(2, 1)
    # A crash, and the signal that ends a hang, then leave a Python stack in the output.
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGTERM, all_threads=False, chain=True)
    return descriptor


def describe(error: BaseException) -> str:
    text = " ".join(str(error).split())
    if len(text) > _LONGEST_MESSAGE:  # the cause is as often last as first
        text = f"{text[: _LONGEST_MESSAGE // 2]} ... {text[-_LONGEST_MESSAGE // 2 :]}"
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
