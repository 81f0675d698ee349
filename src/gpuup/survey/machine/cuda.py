"""Asks NVIDIA's driver to start, in the background, and finds the variable that keeps it from a GPU."""

import re
from collections.abc import Mapping

from msgspec.structs import replace

from gpuup.process.together import in_background
from gpuup.survey.environment.evidence import RuntimeAnswer
from gpuup.survey.machine.runtimes import ask_runtime

_FOR_TOOLS = re.compile(r"_(HOME|PATH|ROOT|VERSION|ARCH\w*)$")
_MOST_TRIALS = 8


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
