"""Asks a GPU driver or runtime to start, in a child process where a crash or a hang does no harm."""

import re
import sys
from collections.abc import Mapping

from msgspec.structs import replace

from gpuup.process.probe import probe_command
from gpuup.process.records import last_record
from gpuup.process.run import run
from gpuup.process.together import in_background
from gpuup.survey.environment.evidence import RuntimeAnswer

_FOR_TOOLS = re.compile(r"_(HOME|PATH|ROOT|VERSION|ARCH\w*)$")
_MOST_TRIALS = 8
_SECONDS = 45  # eight GPUs without persistence mode take a while


class CudaQuestion:
    """A `cuInit` under way. `variables` are all that the child gets."""

    def __init__(self, variables: Mapping[str, str], library: str = "libcuda.so.1") -> None:
        self._variables = dict(variables)
        self.answer = in_background(ask_runtime, "cuda", library, self._variables)

    def answer_with_culprit(self) -> RuntimeAnswer:
        """If the driver finds no GPU, it is asked again without each of the variables that it reads."""
        answer = self.answer()
        if answer.status is None or answer.devices:
            return answer
        names = [name for name in self._variables if name.startswith("CUDA_") and not _FOR_TOOLS.search(name)]
        trials = {
            name: CudaQuestion({other: value for other, value in self._variables.items() if other != name})
            for name in names[:_MOST_TRIALS]
        }
        culprits = [name for name, trial in trials.items() if trial.answer().devices]
        return replace(answer, starts_without=next(iter(culprits), None))

    def holds_for(self, variables: Mapping[str, str]) -> bool:
        names = [name for name in (*variables, *self._variables) if name.startswith(("CUDA_", "LD_"))]
        return all(variables.get(name) == self._variables.get(name) for name in names)


def ask_runtime(kind: str, library: str, variables: Mapping[str, str]) -> RuntimeAnswer:
    # gpuup's own interpreter, bare, so that this can start before the user's environment has been found.
    command = probe_command(sys.executable, "runtime", kind, library, isolated=True)
    outcome = run(command, timeout=_SECONDS, variables=variables)
    answer = last_record(outcome.stdout, RuntimeAnswer) or RuntimeAnswer()
    if not outcome.ok:
        answer = replace(answer, failure=f"it {outcome.ending}")
    said = "\n".join(outcome.stderr.strip().splitlines()[-12:])[-2000:]
    return replace(answer, output=said) if answer.failure or answer.status != 0 else answer
