"""What the add-ons' scripts share."""

from __future__ import annotations

import faulthandler
import functools
import math
import os
import traceback
from types import ModuleType
from typing import Any, Callable, Iterator, Sequence

from ...channel import describe
from ..backend import Backend, Device, UnsupportedError, WrongDeviceError, WrongResultError
from ..schedule import Margin as Margin

Check = Callable[[Any], "Margin | None"]
CPU = Device("CPU")


class AddOnBackend(Backend):
    """Each check is given `place`, which names the device in the package's own terms."""

    has_arrays = False

    def __init__(self, device: Device, place: Any, checks: Sequence[Check]) -> None:
        self.device = device
        self._checks = {check.__name__.replace("_", "-"): functools.partial(_run, check, place) for check in checks}

    def own_checks(self) -> dict[str, Callable[[], Any]]:
        return dict(self._checks)


def version_of(module: ModuleType) -> str | None:
    return getattr(module, "__version__", None)


def compare(got: Any, want: Any, tolerance: float = 1e-4) -> Margin:
    """Return the distance between two arrays, relative to the length of the right one. Raise if it is too large."""
    numbers, right = list(_flat(got)), list(_flat(want))
    if len(numbers) != len(right):
        raise WrongResultError(f"wrong numbers: {len(numbers)} came, where the reference has {len(right)}")
    error = math.dist(numbers, right) / math.hypot(*right)
    if not error <= tolerance:
        raise WrongResultError(f"wrong numbers: the error is {error:.2g}, and {tolerance:g} is allowed")
    return Margin(error, tolerance)


def require(condition: object, otherwise: str) -> None:
    """Fail with these words if the package would quietly compute on the CPU."""
    if not condition:
        raise WrongDeviceError(otherwise, conclusive=True)


def allow_compiling() -> None:
    """Lift this check's time limit, since its first run compiles for minutes. The whole probe's limit still holds."""
    faulthandler.cancel_dump_traceback_later()


def first_gpu() -> Device:
    """Return the device of a package that does not name it, by the runtime that the package has loaded."""
    with open("/proc/self/maps") as maps:
        return Device("device 0", "amd" if "libamdhip64" in maps.read() else "nvidia", is_model=False)


def no_gpu(why: str) -> Device:
    return Device("CPU", why_not_gpu=why)


def _run(check: Check, place: Any) -> Margin | None:
    try:
        return check(place)
    except (AttributeError, TypeError) as error:
        # A call that this release does not have says nothing about its kernels.
        if os.path.dirname(traceback.extract_tb(error.__traceback__)[-1].filename) != os.path.dirname(__file__):
            raise
        raise UnsupportedError(f"the proof does not fit this release: {describe(error)}") from error


def _flat(values: Any) -> Iterator[float]:
    values = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(values, (list, tuple)):
        for value in values:
            yield from _flat(value)
    else:
        yield float(values)
