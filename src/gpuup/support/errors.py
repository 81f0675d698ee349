"""Failures that the user can act on. The command line catches them once, in `cli.main`."""

from collections.abc import Iterable


class GpuupError(Exception):
    """The work failed: `message` gives the cause, `details` the evidence and `hint` the next step.

    `code` is a stable name of the kind of failure, for scripts.
    """

    exit_code = 1
    code = "failed"

    def __init__(self, message: str, *, hint: str = "", details: Iterable[str] = (), code: str = "") -> None:
        super().__init__(message)
        self.code = code or self.code
        self.message = message
        self.hint = hint
        self.details = tuple(details)


class InputError(GpuupError):
    """Bad usage, or input that cannot be read."""

    exit_code = 2
    code = "bad-input"


class NoPlanError(GpuupError):
    """No build serves the request on this machine."""

    code = "no-plan"


class NoGpuError(GpuupError):
    """The work needs a GPU, and none can be used."""

    code = "no-gpu"


class NetworkError(GpuupError):
    """A server could not be reached, stalled or answered with an error."""

    code = "network"


class DeclinedError(GpuupError):
    """The user did not agree to a change, or could not be asked."""

    code = "declined"
