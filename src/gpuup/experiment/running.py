"""A program that experiments rerun, and one supervised run of it."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

from gpuup.experiment.variation import Variation, varied
from gpuup.process.probe import probe_command
from gpuup.support.errors import GpuupError
from gpuup.survey.environment.facts import Environment

DEFAULT_TIMEOUT = 600.0
IDLE_SECONDS = 30.0  # A program that neither prints nor computes for this long hangs.


class TrialProgram(Struct, frozen=True, kw_only=True):
    words: tuple[str, ...]
    folder: str
    variables: dict[str, str]
    environment: Environment | None = None
    input: str = os.devnull
    timeout: float | None = None
    until: str = ""  # A run has worked as soon as its output matches this.

    @property
    def home(self) -> str:
        return os.path.realpath(self.variables.get("HOME") or os.path.expanduser("~"))

    @property
    def scripts(self) -> list[str]:
        """Return the Python files that the command names."""
        paths = (os.path.join(self.folder, word) for word in self.words if word.endswith(".py"))
        return [os.path.realpath(path) for path in paths if os.path.isfile(path)]


class TrialRun(Struct, frozen=True, kw_only=True):
    ending: Literal["exited", "matched", "stalled", "stopped"]
    status: int  # A signal's number is negative.
    stdout: str
    stderr: str
    lines: int
    seconds: float
    quiet_seconds: float  # This long before the end it printed for the last time.
    mapped: tuple[str, ...]  # These are the names of the patterns that a process's memory map matched.
    problem: str = ""  # It says why the run could not be set up.

    @property
    def output(self) -> str:
        return f"{self.stdout}\n{self.stderr}"


def job_for(
    program: TrialProgram, variations: Sequence[Variation], timeout: float, mapped: Mapping[str, str]
) -> dict[str, Any]:
    return {
        "words": [*(word for variation in variations for word in variation.wrapper), *program.words],
        "folder": program.folder,
        # Buffered output would be lost when a run is stopped.
        "variables": {**varied(program.variables, variations), "PYTHONUNBUFFERED": "1"},
        "input": program.input,
        "limits": {name: limits for variation in variations for name, limits in variation.limits.items()},
        "view": None,
        "timeout": timeout,
        "patience": program.timeout or IDLE_SECONDS,
        "until": program.until,
        "mapped": mapped,
    }


def supervised(job: Mapping[str, Any]) -> TrialRun:
    python, *arguments = probe_command(sys.executable, "supervise", isolated=True)
    command = [python, "-B", *arguments]
    own = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "LANG", "LC_ALL") if name in os.environ}
    # The job goes through a pipe, since a limit on the size of files may be the fault.
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=own, start_new_session=True) as child:
        try:
            answer, errors = child.communicate(json.dumps(job).encode())
        finally:
            child.terminate()
            child.wait()
    ran = None if child.returncode else msgspec.json.decode(answer, type=TrialRun)
    if ran is None or ran.problem:
        details = [ran.problem] if ran else errors.decode(errors="replace").splitlines()[-5:]
        raise GpuupError("an experiment could not be set up", details=details)
    return ran
