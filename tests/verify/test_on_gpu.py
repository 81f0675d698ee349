"""For owners of a GPU with PyTorch and JAX."""

import subprocess

import pytest

from tests.helpers.gpu_faults import base_environment
from tests.helpers.gpu_wheels import WHEELS

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("framework", ["torch", "jax", "libtorch"])
def test_it_passes_with_room_to_spare(gpuup, gpu_python, framework):
    ran = gpuup("verify", framework, "--python", gpu_python, "--require-gpu", "--json")
    assert ran.status == 0, ran.text
    for result in ran.json["results"]:
        assert (result["status"], result["on_gpu"]) == ("passed", True)
        margins = [check for check in result["checks"] if check["error"] is not None and check["name"] != "random"]
        assert margins
        assert [check for check in margins if check["error"] > check["tolerance"] / 3] == []


@pytest.mark.parametrize(
    ("framework", "variables"),
    [
        ("jax", {"JAX_PLATFORMS": "cpu"}),
        ("jax", {"CUDA_VISIBLE_DEVICES": "-1", "HIP_VISIBLE_DEVICES": "-1"}),
        ("torch", {"CUDA_VISIBLE_DEVICES": "-1", "HIP_VISIBLE_DEVICES": "-1"}),
    ],
)
def test_a_fallback_to_the_cpu_is_caught(gpuup, gpu_python, framework, variables):
    ran = gpuup("verify", framework, "--python", gpu_python, "--json", env=variables)
    assert ran.status == 1
    for result in ran.json["results"]:
        assert (result["status"], result["on_gpu"]) == ("failed", False)
        assert result["message"].startswith("it runs on the CPU, not the GPU")


HOLD = """
import sys, torch
held = []
for size in (1 << 30, 1 << 26, 1 << 22):
    try:
        while True:
            held.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
    except RuntimeError:
        pass
print("full", flush=True)
sys.stdin.read()
"""


@pytest.mark.alone
def test_a_gpu_whose_memory_is_held_proves_nothing_until_it_is_freed(gpuup, gpu_python, tmp_path):
    """It installs the torch that the environment has."""
    version = subprocess.check_output([gpu_python, "-c", "import torch; print(torch.__version__)"], text=True)
    lock, prefix = tmp_path / "pylock.gpuup.toml", base_environment(gpu_python, tmp_path / "env")
    verify = ("verify", "torch", "jax", "--env", prefix, "--quick", "--json")
    install = ("install", f"torch=={version.partition('+')[0].strip()}", "--env", prefix, "--quick", "--yes", *WHEELS)
    with subprocess.Popen([gpu_python, "-c", HOLD], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"full\n"
        verified, installed = gpuup(*verify), gpuup(*install, "--json")
    assert (verified.status, verified.json["verdict"]) == (1, "not proven"), verified.text
    assert (installed.status, installed.json["verdict"], lock.exists()) == (1, "not proven", False), installed.text
    assert gpuup(*verify).status == 0
    installed = gpuup(*install)
    assert (installed.status, lock.exists()) == (0, True), installed.text


def test_jax_told_to_default_to_the_cpu_fails(gpuup, gpu_python):
    ran = gpuup("verify", "jax", "--python", gpu_python, "--json", env={"JAX_DEFAULT_DEVICE": "cpu"})
    assert (ran.status, ran.json["verdict"]) == (1, "failed")
