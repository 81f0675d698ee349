"""Runs gpuup as a user does."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property

from tests.helpers.schemas import check_output

GPUUP = (sys.executable, "-m", "gpuup")


@dataclass(frozen=True)
class Ran:
    status: int
    stdout: str
    stderr: str
    arguments: tuple

    @cached_property
    def json(self):
        """Every test that reads a command's JSON thus holds it to the schema and the manual."""
        return check_output([str(argument) for argument in self.arguments], json.loads(self.stdout))

    @property
    def text(self):
        return self.stdout + self.stderr


def run_gpuup(*arguments, cwd=None, env=None, stdin=b"", prefix=(), timeout=600):
    """`env` adds variables, and removes those given as None. `prefix` is a wrapper command."""
    variables = {name: str(value) for name, value in {**os.environ, **(env or {})}.items() if value is not None}
    done = subprocess.run(
        [*map(str, prefix), *GPUUP, *map(str, arguments)],
        cwd=cwd,
        env=variables,
        input=stdin.encode() if isinstance(stdin, str) else stdin,
        capture_output=True,
        timeout=timeout,
        check=False,
    )
    ran = Ran(done.returncode, done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace"), arguments)
    assert "internal error" not in ran.stderr, ran.stderr
    return ran
