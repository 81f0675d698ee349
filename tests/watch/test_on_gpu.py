"""Real programs on a real GPU that nothing else uses. GPUUP_TEST_RECORDINGS names a folder that keeps the samples."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.watch.staged import PROGRAMS, STAGED

pytestmark = [pytest.mark.gpu, pytest.mark.alone]


@pytest.mark.parametrize("name", STAGED)
def test_a_staged_program_gets_its_verdict(name, gpu_python, tmp_path):
    verdict, on_gpu, line = STAGED[name]
    recording = Path(os.environ.get("GPUUP_TEST_RECORDINGS", tmp_path)) / f"{name}.jsonl"
    program = [gpu_python, PROGRAMS / f"{name}.py"]
    with ExitStack() as stack:
        if verdict == "shared-gpu":
            stack.callback(stack.enter_context(subprocess.Popen([*program, "60"])).kill)
        watch = [sys.executable, PROGRAMS.with_name("record.py"), recording, "-o", "verdict.json", "--"]
        subprocess.run([*watch, *program], cwd=tmp_path, check=True)
    found = json.loads((tmp_path / "verdict.json").read_text())
    assert found["verdict"] == verdict
    assert on_gpu is None or found["on_gpu"] is on_gpu
    assert line in " ".join(found["findings"][0]["evidence"])
