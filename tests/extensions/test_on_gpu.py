"""Add-ons on a real NVIDIA GPU. The tests are independent, and may run side by side.

GPUUP_TEST_PYTHON needs the packages that are named below. On a machine with no index, GPUUP_TEST_WHEELS names a folder
with the wheels of torch and setuptools' helpers.
"""

import re
import shutil
import struct
import subprocess
from pathlib import Path

import pytest

from gpuup.survey.environment.interpreter import read_environment
from tests.helpers.extensions import borrowing_environment, site_of, write_project
from tests.helpers.gpu_wheels import WHEELS

pytestmark = pytest.mark.gpu

INSTALL = ("install", "--yes", "--quick", "--json", *WHEELS)


@pytest.fixture
def prefix(tmp_path, gpu_python):
    return borrowing_environment(tmp_path / "env", gpu_python)


def own_copy(prefix, module):
    """Copy a borrowed package into the environment, so that it can be spoiled."""
    for folder in read_environment(prefix / "bin/python").import_path:
        for path in Path(folder).glob(f"{module}*") if Path(folder) != site_of(prefix) else ():
            if path.is_dir() and not (site_of(prefix) / path.name).exists():
                shutil.copytree(path, site_of(prefix) / path.name)
    return site_of(prefix)


def rewrite(path, content):
    path.unlink()
    path.write_bytes(content)


def label_for_another_gpu(path):
    """Make a library's kernels say that they are for sm_121, as in a build for that GPU alone."""
    content = bytearray(path.read_bytes())
    for found in re.finditer(rb"\x50\xed\x55\xba\x01\x00\x10\x00(.{8})", bytes(content), re.DOTALL):
        entry, end = found.end(), found.end() + int.from_bytes(found[1], "little")
        while entry < end <= len(content):
            struct.pack_into("<I", content, entry + 28, 121)
            entry += sum(struct.unpack_from("<IQ", content, entry + 4))
    rewrite(path, content)


def failure(gpuup, name, prefix, **variables):
    ran = gpuup("verify", name, "--env", prefix, "--json", env=variables)
    [result] = ran.json["results"]
    assert (ran.status, result["status"]) == (1, "failed")
    return result["message"]


def causes(gpuup, prefix, name):
    return [
        found["id"] for found in gpuup("doctor", "--env", prefix, "--json").json["findings"] if name in found["summary"]
    ]


def test_a_project_goes_from_a_bare_install_to_a_proven_kernel(tmp_path, gpuup):
    write_project(tmp_path)
    ran = gpuup(*INSTALL)
    assert ran.status == 0, ran.text
    [result] = [result for result in ran.json["results"] if result["framework"] == "scaler"]
    assert result["on_gpu"]
    assert {"kernels-load", "numbers"} <= {check["name"] for check in result["checks"] if check["status"] == "passed"}
    [library] = tmp_path.glob("scaler/_C*.so")
    [gpu, *_] = gpuup("detect", "--json").json["gpus"]
    assert gpuup("inspect", library, "--json").json["targets"] == [gpu["target"]]

    label_for_another_gpu(library)
    assert "refuses the kernels" in failure(gpuup, "scaler", tmp_path / ".venv")
    assert causes(gpuup, tmp_path / ".venv", "scaler") == ["extension-no-kernels"]


def test_a_kernel_with_wrong_numbers_fails_the_install(tmp_path, gpuup):
    write_project(tmp_path, factor=4)
    ran = gpuup(*INSTALL)
    assert ran.status == 1
    assert "`python check.py` exited with status 1" in ran.text


def test_a_build_that_leaves_the_kernel_out_fails_the_install(tmp_path, gpuup):
    write_project(tmp_path)
    ran = gpuup(*INSTALL, env={"SCALER_WITHOUT_GPU": "1"})
    assert (ran.status, ran.json["error"]["code"]) == (1, "cpu-only-build")


@pytest.mark.parametrize("name", ["cupy", "triton", "torchvision", "torchaudio", "nvidia-ml-py"])
def test_a_sound_package_is_proven(gpuup, prefix, name):
    ran = gpuup("verify", name, "--env", prefix, "--json")
    assert [(result["status"], result["on_gpu"]) for result in ran.json["results"]] == [("passed", True)], ran.text
    assert causes(gpuup, prefix, name) == []


@pytest.mark.parametrize(
    ("name", "pattern"),
    [("cupy", "cupy/cuda/thrust*.so"), ("torchvision", "torchvision/_C*.so"), ("torchaudio", "torchaudio/lib/lib*.so")],
)
def test_a_build_for_another_gpu_fails(gpuup, prefix, name, pattern):
    for library in own_copy(prefix, name).glob(pattern):
        label_for_another_gpu(library)
    assert failure(gpuup, name, prefix)
    assert causes(gpuup, prefix, name) == ["extension-no-kernels"]


def test_numbas_proof_agrees_with_a_plain_program(gpuup, prefix):
    """Some releases of numba-cuda cannot compile beside the newest NumPy, and the proof must then fail too."""
    program = "from numba import cuda; cuda.jit(lambda: None)[1, 1](); cuda.synchronize()"
    plain = subprocess.run([prefix / "bin/python", "-c", program], check=False)
    assert gpuup("verify", "numba-cuda", "--env", prefix).status == plain.returncode


def test_cupy_for_another_cuda_fails(gpuup, prefix):
    [library] = own_copy(prefix, "cupy").glob("cupy_backends/cuda/libs/cublas*.so")
    rewrite(library, re.sub(rb"libcublas\.so\.\d\d", b"libcublas.so.10", library.read_bytes()))
    assert "libcublas.so.10" in failure(gpuup, "cupy", prefix)
    assert causes(gpuup, prefix, "cupy") == ["cupy-package-mismatch"]


def test_triton_without_nvidias_assembler_fails(gpuup, prefix, tmp_path):
    shutil.rmtree(own_copy(prefix, "triton") / "triton/backends/nvidia/bin")
    assert "ptxas" in failure(gpuup, "triton", prefix, TRITON_CACHE_DIR=tmp_path / "triton")


@pytest.mark.parametrize(("name", "variable"), [("triton", "TRITON_INTERPRET"), ("numba-cuda", "NUMBA_ENABLE_CUDASIM")])
def test_a_simulator_on_the_cpu_does_not_pass(gpuup, prefix, name, variable):
    assert variable in failure(gpuup, name, prefix, **{variable: "1"})
