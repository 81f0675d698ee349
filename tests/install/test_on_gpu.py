"""A real install on a real GPU."""

import pytest

from tests.helpers.environments import python_says
from tests.helpers.gpu_wheels import WHEELS

pytestmark = pytest.mark.gpu


def test_torch_and_jax_are_installed_and_proven_on_the_gpu(gpuup, tmp_path):
    ran = gpuup("install", "torch", "jax", "--require-gpu", "--json", *WHEELS)
    assert ran.status == 0, ran.text
    assert {(one["framework"], one["status"], one["on_gpu"]) for one in ran.json["results"]} >= {
        ("torch", "passed", True),
        ("jax", "passed", True),
    }
    code = "import jax, torch; print(jax.default_backend(), torch.ones(1, device='cuda').item())"
    assert python_says(tmp_path / ".venv", code, XLA_PYTHON_CLIENT_PREALLOCATE="false") == "gpu 1.0"
    assert gpuup("verify", "libtorch", "--require-gpu").status == 0
