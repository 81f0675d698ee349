"""Asks a GPU driver or runtime to start, in a child process where a crash or a hang does no harm."""

import sys
from collections.abc import Mapping

from msgspec.structs import replace

from gpuup.process.probe import probe_command
from gpuup.process.records import last_record
from gpuup.process.run import run
from gpuup.survey.environment.evidence import RuntimeAnswer

_SECONDS = 45  # eight GPUs without persistence mode take a while


def ask_runtime(kind: str, library: str, variables: Mapping[str, str]) -> RuntimeAnswer:
    # gpuup's own interpreter, bare, so that this can start before the user's environment has been found.
    command = probe_command(sys.executable, "runtime", kind, library, isolated=True)
    outcome = run(command, timeout=_SECONDS, variables=variables)
    answer = last_record(outcome.stdout, RuntimeAnswer) or RuntimeAnswer()
    if not outcome.ok:
        answer = replace(answer, failure=f"it {outcome.ending}")
    said = "\n".join(outcome.stderr.strip().splitlines()[-12:])[-2000:]
    return replace(answer, output=said) if answer.failure or answer.status != 0 else answer
