"""A lock's sources are compiled against its framework and for its GPUs. The toolkit and the kernels are synthetic."""

import inspect
import shutil
import subprocess

import pytest

from gpuup.binaries.scan import scan
from gpuup.extensions import toolkits
from gpuup.survey.machine.facts import Toolkit
from gpuup.survey.project.source import read_source
from tests.helpers import index
from tests.helpers.extensions import site_of
from tests.helpers.gpu_code import library, write
from tests.helpers.projects import write_files

A100 = ("--for-gpu", "A100")
PYPROJECT = """\
[build-system]
requires = [{needs!r}]
build-backend = "backend"
backend-path = ["."]

[project]
name = "splat"
version = "1.0"
"""
BACKEND = """
def build_wheel(folder, *_, **__):
    import importlib.util, os
    assert importlib.util.find_spec("torch")
    kernels = Path(os.environ.get("KERNELS") or os.environ["CUDAARCHS"]).read_bytes()
    return make_wheel(folder, "splat", "1.0", files={"splat/_C.abi3.so": kernels}, tag="py3-none-linux_x86_64").name
"""


@pytest.fixture
def part(project, vendors, tmp_path, monkeypatch):
    """An extension that the catalog lacks, outside the project."""
    for name in ("setuptools", "wheel", "packaging", "ninja", "numpy"):
        vendors.add("default", name, "1.0")
    for name in ("cuda/bin/nvcc", "g++"):
        write(tmp_path / name, b"#!/bin/sh\necho 12\n").chmod(0o755)
    write(tmp_path / "cuda/include/cuda_runtime.h")
    monkeypatch.setenv("CXX", str(tmp_path / "g++"))
    found = [Toolkit(kind="cuda", path=str(tmp_path / "cuda"), version="13.0")]
    monkeypatch.setattr(toolkits, "read_toolkits", lambda tree: found)
    folder = tmp_path / "part"
    files = {"pyproject.toml": PYPROJECT.format(needs="torch"), "backend.py": inspect.getsource(index) + BACKEND}
    write_files(folder, {**files, "setup.py": "import torch\nCUDAExtension('splat._C', ['splat.cu'])\n"})
    write(folder / "80", library(["sm_80"]))
    write(folder / "90;80", library(["sm_80", "sm_90"]))
    write(folder / "none", library())
    return folder


def test_a_locked_repository_is_compiled_against_the_locks_framework(here, project, part):
    for words in (["init"], ["add", "."], ["-c", "user.name=a", "-c", "user.email=a@a", "commit", "-m", "a"]):
        subprocess.run(["git", *words], cwd=part, check=True, capture_output=True)
    (project / "requirements.txt").write_text(f"torch\ngit+{part.as_uri()}\n")
    assert here("lock", *A100).status == 0
    ran = here("install", *A100)
    assert ran.status == 0, ran.text
    assert scan([site_of(project / ".venv") / "splat"]).targets == ("sm_80",)


def test_a_download_holds_a_wheel_for_the_locks_gpus(here, project, part):
    (project / "requirements.txt").write_text("torch\n../part\n")
    assert here("lock", "--for-gpu", "H100").status == 0
    ran = here("lock", *A100, "--download", "bundle")
    assert ran.status == 0, ran.text
    shutil.rmtree(part)
    ran = here("install", "--from-lock", "bundle", "--offline", *A100, "--json")
    assert scan([site_of(project / ".venv") / "splat"]).targets == ("sm_80", "sm_90"), ran.text
    assert "splat" in [result["framework"] for result in ran.json["results"]]


def test_a_download_refuses_a_build_that_made_no_gpu_code(here, project, part, monkeypatch):
    monkeypatch.setenv("KERNELS", "none")
    (project / "requirements.txt").write_text("torch\n../part\n")
    ran = here("lock", *A100, "--download", "bundle", "--json")
    assert (ran.status, ran.json["error"]["code"]) == (1, "cpu-only-build")
    assert not list(project.glob("bundle/**/splat*"))


@pytest.mark.parametrize(
    ("needs", "text", "language"),
    [
        ("scikit-build-core", "project(splat LANGUAGES CXX CUDA)", "CUDA"),
        ("scikit-build-core", "PROJECT(splat\r\n  VERSION 1.0\r\n  LANGUAGES HIP\r\n)", "HIP"),
        ("cmake", "project(splat CXX)\nenable_language(CUDA)", "CUDA"),
        ("cmake", "project(splat CXX)\nif(WITH_GPU)\n  enable_language(CUDA)\nendif()", None),
        ("cmake", 'project(splat DESCRIPTION "Like CUDA but slower" LANGUAGES CXX)  # no CUDA here', None),
        ("hatchling", "project(splat CUDA)", None),
    ],
)
def test_a_cmake_project_with_no_framework_is_seen_to_have_kernels(tmp_path, needs, text, language):
    write_files(tmp_path, {"pyproject.toml": PYPROJECT.format(needs=needs), "CMakeLists.txt": text})
    source = read_source(tmp_path)
    assert (source.language, source.compiles) == (language, language is not None)


@pytest.mark.parametrize(("gpu", "verdict"), [("A100", "build"), ("RX 6800", "impossible")])
def test_such_a_project_is_compiled_only_for_its_vendor(here, vendors, tmp_path, gpu, verdict):
    write_files(tmp_path, {"pyproject.toml": PYPROJECT.format(needs="cmake"), "CMakeLists.txt": "project(splat CUDA)"})
    ran = here("install", "--dry-run", "--for-gpu", gpu, "--json")
    assert [(row["name"], row["verdict"]) for row in ran.json["gpu_packages"]] == [("splat", verdict)]
