"""What one rerun must leave to the next, and what its witness sees."""

import subprocess
import sys
from pathlib import Path

import pytest

from gpuup.experiment.copies import Copies
from gpuup.experiment.running import TrialProgram
from gpuup.experiment.variation import Variation
from gpuup.probes import allocations, witness
from gpuup.support.errors import GpuupError
from gpuup.survey.environment.interpreter import read_environment
from tests.helpers.real_parts import uv


def test_a_run_that_cannot_start_puts_a_hidden_file_back(tmp_path):
    prefix, work, scratch = tmp_path / "env", tmp_path / "work", tmp_path / "scratch"
    uv("venv", "--quiet", "--python", sys.executable, prefix)
    work.mkdir()
    scratch.mkdir()
    needed = f"{prefix}/pyvenv.cfg"
    environment = read_environment(prefix / "bin/python")
    program = TrialProgram(
        words=("/bin/cat", needed), folder=str(work), variables={"HOME": str(work)}, environment=environment
    )
    copies = Copies(program, scratch)
    impossible = Variation(id="test", change="", fix="", files={needed: None}, limits={"RLIMIT_NOFILE": (2, 1)})
    with pytest.raises(GpuupError, match="could not be set up"):
        copies.run([impossible], 30, {})
    assert copies.run([], 30, {}).status == 0


def test_the_witness_does_not_take_pretrain_for_train(tmp_path):
    (tmp_path / "pretrain.py").write_text("first = 1\nsecond = 2\nthird = 3\n")
    (tmp_path / "train.py").write_text("import pretrain\nif not pretrain:\n    work = 3\n")
    code = f"{Path(witness.__file__).read_text()}\nwatch('train.py', 3)\nimport train"
    seen = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert seen.stderr.splitlines() == [witness.STARTED]


# This stands in for JAX, with one GPU whose peak is the program's argument.
ON_A_GPU = """
import atexit, json, sys, types
gpu = types.SimpleNamespace(memory_stats=lambda: json.loads(sys.argv[1]))
backends = {"cuda": types.SimpleNamespace(platform="gpu", local_devices=lambda: [gpu])}
sys.modules.update({"jax": sys, "jax._src.xla_bridge": types.SimpleNamespace(_backends=backends)})
sys.modules.update(dict.fromkeys(sys.argv[2:], sys))
atexit.register(backends.clear)
"""


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (['{"peak_bytes_in_use": 0}'], allocations.UNUSED),
        (['{"peak_bytes_in_use": 256}'], allocations.USED),
        (["null"], allocations.UNKNOWN),
        (['{"peak_bytes_in_use": 0}', "cupy"], allocations.UNKNOWN),
    ],
)
def test_a_gpu_is_called_unused_only_if_every_framework_says_so(arguments, said):
    code = f"{Path(allocations.__file__).read_text()}\nwatch(['jax', 'torch', 'cupy'])\n{ON_A_GPU}"
    assert (
        subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, check=True).stderr
        == said
    )
