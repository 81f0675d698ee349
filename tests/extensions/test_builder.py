"""Builds through the real uv, with a stand-in toolkit and a build backend that copies a synthetic library."""

import json
import os

import pytest

from gpuup.catalog.packages import Compilation, package_record
from gpuup.extensions import builder, toolkits
from gpuup.extensions.builder import Source, build, jobs_for
from gpuup.extensions.cache import has_changed_since, source_state
from gpuup.extensions.fetching import from_wheels
from gpuup.extensions.goal import ExtensionGoal, Site
from gpuup.extensions.host_compiler import host_compiler
from gpuup.extensions.toolchain import describe_compiler
from gpuup.process.resources import GIB, Resources
from gpuup.steps.change import Change
from gpuup.support.dialog import SILENT
from gpuup.support.errors import GpuupError
from gpuup.survey.environment.interpreter import read_environment
from gpuup.survey.indexes.sources import Sources
from gpuup.survey.machine.facts import Toolkit
from tests.helpers.environments import make_environment
from tests.helpers.extensions import site_of, write_lock
from tests.helpers.gpu_code import library, write
from tests.helpers.index import Index, make_wheel
from tests.helpers.real_parts import uv

BACKEND = """\
import json, os, shutil

def build_wheel(folder, config_settings=None, metadata_directory=None):
    with open(os.environ["BUILDS"], "a") as log:
        print(json.dumps(dict(os.environ)), file=log)
    [name] = os.listdir(os.environ["WHEELS"])
    shutil.copy(os.path.join(os.environ["WHEELS"], name), folder)
    return name
"""


def script(path, output=""):
    write(path, f"#!/bin/sh\necho {output}\n".encode()).chmod(0o755)


@pytest.fixture
def toolkit(tmp_path, monkeypatch):
    """Adds a toolkit to a machine that has no others."""
    found = []
    monkeypatch.setattr(toolkits, "read_toolkits", lambda tree: found)

    def add(version, headers=("cuda_runtime.h", "cublas_v2.h", "nvml.h")):
        root = tmp_path / f"cuda-{version}"
        script(root / "bin/nvcc")
        for name in headers:
            write(root / "include" / name)
        found.append(Toolkit(kind="cuda", path=str(root), version=version))
        return root

    return add


class Rig:
    def __init__(self, folder, monkeypatch):
        self.folder, self.prefix = folder, make_environment(folder / "env")
        system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        write(folder / "code/pyproject.toml", system.encode())
        write(folder / "code/backend.py", BACKEND.encode())
        script(folder / "bin/g++", "12")
        monkeypatch.setenv("CXX", str(folder / "bin/g++"))
        monkeypatch.setenv("BUILDS", str(folder / "builds"))
        monkeypatch.setenv("WHEELS", str(folder / "wheels"))

    def build(self, target="sm_86", *, makes=None, compilation=None):
        code = library(*([[target]] if makes is None else makes))
        make_wheel(self.folder / "wheels", "scaler", "1.0", files={"scaler/_C.so": code})
        source = Source(name="scaler", version="1.0", compilation=compilation or Compilation())
        lock = write_lock(self.folder / "code", "scaler")
        identity = source_state(str(self.folder / "code"), editable=False)
        site = Site(environment=read_environment(self.prefix / "bin/python"), sources=Sources(offline=True))
        with Change(self.prefix, "build", SILENT) as change:
            build(
                source,
                ExtensionGoal(vendor="nvidia", targets=(target,), runtime="12.8"),
                site,
                change,
                lock=lock,
                identity=identity,
            )

    @property
    def builds(self):
        return [json.loads(line) for line in (self.folder / "builds").read_text().splitlines()]

    @property
    def installed(self):
        return site_of(self.prefix) / "scaler/_C.so"


@pytest.fixture
def rig(tmp_path, monkeypatch, toolkit):
    toolkit("12.8")
    return Rig(tmp_path, monkeypatch)


def test_a_wheel_is_reused_until_the_gpu_or_the_source_changes(rig):
    rig.build("sm_86")
    rig.build("sm_120")
    rig.build("sm_86")
    assert [variables["CUDAARCHS"] for variables in rig.builds] == ["86", "120"]
    assert rig.installed.read_bytes() == library(["sm_86"])
    write(rig.folder / "code/kernel.cu")
    rig.build("sm_86")
    assert len(rig.builds) == 3


@pytest.mark.parametrize(("makes", "code"), [([], "cpu-only-build"), ([["sm_70"]], "build-does-not-serve")])
def test_a_build_without_the_gpus_code_fails_and_is_neither_installed_nor_kept(rig, makes, code):
    with pytest.raises(GpuupError) as raised:
        rig.build(makes=makes)
    assert raised.value.code == code
    assert not rig.installed.exists()
    rig.build()
    assert rig.installed.read_bytes() == library(["sm_86"])


def test_llama_cpp_gets_its_cmake_options_ahead_of_the_users(rig, monkeypatch):
    monkeypatch.setenv("CMAKE_ARGS", "-DGGML_NATIVE=off")
    rig.build(compilation=package_record("llama-cpp-python").compilation)
    [variables] = rig.builds
    assert variables["CMAKE_ARGS"] == "-DGGML_CUDA=on -DCMAKE_CUDA_ARCHITECTURES=86 -DGGML_NATIVE=off"
    assert variables["CUDACXX"] == str(rig.folder / "cuda-12.8/bin/nvcc")


@pytest.mark.parametrize("offline", [True, False])
def test_tools_come_from_the_users_folder_when_the_index_names_what_it_cannot_deliver(tmp_path, monkeypatch, offline):
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    prefix = make_environment(tmp_path / "env")
    make_wheel(tmp_path / "links", "helper", "1.0")
    with Index(tmp_path / "index") as index:
        index.add("simple", "helper", "2.0")
        url = f"{index.url}/simple"
        (tmp_path / "wanted.txt").write_text("helper")
        uv("pip", "compile", "--quiet", "--index-url", url, tmp_path / "wanted.txt")  # This caches its page.
    sources = Sources(index_url=url, find_links=(str(tmp_path / "links"),), offline=offline)
    site = Site(environment=read_environment(prefix / "bin/python"), sources=sources)
    with Change(prefix, "build", SILENT) as change:
        folder = from_wheels("a helper", ["helper"], site, change)
    assert [path.name for path in folder.glob("*.dist-info")] == ["helper-1.0.dist-info"]


def test_jobs_fit_the_free_memory_unless_the_user_names_a_number(monkeypatch):
    monkeypatch.setattr(builder, "measure", lambda: Resources(cores=32, memory_bytes=16 * GIB))
    hungry = package_record("flash-attn").compilation
    assert (jobs_for(hungry, {}), jobs_for(hungry, {"MAX_JOBS": "8"}), jobs_for(hungry, {"MAX_JOBS": "0"})) == (3, 8, 3)


@pytest.mark.parametrize(
    ("runtime", "target", "host", "described"),
    [
        ("12.6", "sm_86", "torch", "nvcc 12.6 from /"),
        ("12.8", "sm_86", "torch", "nvcc 12.4 from /"),
        ("12.8", "sm_120", "torch", "nvcc 12.8 from conda-forge"),
        ("12.6", "sm_86", None, "nvcc 12.4 from /"),
        ("13.0", "sm_86", "torch", "nvcc 13.0 from NVIDIA's wheels"),
        ("11.8", "sm_86", "torch", "nvcc 11.8 (which you must install first)"),
    ],
)
def test_the_compiler_matches_the_framework_and_the_gpu(toolkit, runtime, target, host, described):
    toolkit("12.4")
    toolkit("12.6", headers=["cuda_runtime.h"])
    goal = ExtensionGoal(vendor="nvidia", targets=(target,), runtime=runtime, host=host)
    assert describe_compiler(goal, {}).startswith(described)


def test_an_older_gcc_is_taken_where_nvcc_refuses_the_default(tmp_path):
    for name, version in (("g++", 15), ("g++-13", 13), ("g++-9", 9)):
        script(tmp_path / name, version)
    site = Site(environment=None, sources=Sources(offline=True))
    assert host_compiler(20, 13, {"PATH": str(tmp_path)}, site, None)["CC"] == str(tmp_path / "gcc-13")
    with pytest.raises(GpuupError, match="needs GCC 11, and --offline"):
        host_compiler(20, 12, {"PATH": str(tmp_path)}, site, None)


def test_an_editable_projects_python_files_do_not_call_for_a_new_build(tmp_path):
    write(tmp_path / "csrc/kernel.cuh")
    before = source_state(str(tmp_path), editable=True)
    write(tmp_path / "train.py")
    write(tmp_path / ".venv/lib/other.h")
    assert source_state(str(tmp_path), editable=True) == before
    os.utime(tmp_path / "csrc/kernel.cuh", (1, 1))
    assert source_state(str(tmp_path), editable=True) != before
    assert [has_changed_since(str(tmp_path), moment, editable=True) for moment in (0, 2)] == [True, False]
