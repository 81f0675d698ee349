"""Real compilers, against the real torch. Nothing here runs on a GPU."""

import pytest

from gpuup.binaries.scan import scan
from gpuup.catalog.packages import package_record
from gpuup.extensions.builder import Source, build
from gpuup.extensions.goal import ExtensionGoal, Site
from gpuup.extensions.toolkits import Platform
from gpuup.steps.change import Change
from gpuup.support.dialog import SILENT
from gpuup.survey.environment.addons import installed_addons
from gpuup.survey.environment.interpreter import read_environment
from gpuup.survey.indexes.sources import Sources
from tests.helpers.environments import make_environment
from tests.helpers.extensions import borrowing_environment, site_of, write_lock, write_project
from tests.helpers.gpu_code import write
from tests.helpers.real_parts import require

pytestmark = pytest.mark.heavy

CMAKE_PROJECT = {
    "pyproject.toml": """\
[build-system]
requires = ["scikit-build-core"]
build-backend = "scikit_build_core.build"
[project]
name = "scaler"
version = "1.0"
""",
    "CMakeLists.txt": """\
cmake_minimum_required(VERSION 3.21)
project(scaler CXX)
if(GGML_HIP)
  set(CMAKE_HIP_ARCHITECTURES ${GPU_TARGETS})
  enable_language(HIP)
  add_library(scale SHARED scale.hip)
  install(TARGETS scale DESTINATION scaler)
endif()
""",
    "scale.hip": "#include <hip/hip_runtime.h>\n__global__ void times_three(float* x) { x[0] *= 3; }\n",
}


def test_a_project_is_compiled_by_a_fetched_nvcc_for_one_gpu(tmp_path, cuda_env, monkeypatch, here):
    monkeypatch.setattr(Platform, "on_machine", lambda *_: None)
    prefix, project = borrowing_environment(tmp_path / "env", cuda_env / "bin/python"), write_project(tmp_path / "code")
    environment = read_environment(prefix / "bin/python")
    runtime = environment.distribution("cuda-toolkit").version
    goal = ExtensionGoal(vendor="nvidia", targets=("sm_86",), runtime=runtime, host="torch")
    source = Source(name="scaler", version="1.0")
    lock = write_lock(project, "scaler", editable=True)

    with Change(prefix, "build", SILENT) as change:
        build(source, goal, Site(environment=environment, sources=Sources()), change, lock=lock, identity="")

    [scaler] = [addon for addon in installed_addons(read_environment(prefix / "bin/python")) if not addon.record]
    assert (scaler.host, scan(scaler.libraries).targets) == ("torch", ("sm_86",))
    assert not (project / "build").exists()
    assert here("verify", "scaler", "--cpu", "--env", prefix).status == 0


def test_llama_cpps_options_make_cmake_compile_for_a_radeon(tmp_path):
    require("hipcc", "cmake")
    prefix = make_environment(tmp_path / "env")
    for name, text in CMAKE_PROJECT.items():
        write(tmp_path / "code" / name, text.encode())
    lock, compilation = write_lock(tmp_path / "code", "scaler"), package_record("llama-cpp-python").compilation
    source = Source(name="scaler", version="1.0", compilation=compilation)
    site = Site(environment=read_environment(prefix / "bin/python"), sources=Sources())

    with Change(prefix, "build", SILENT) as change:
        build(source, ExtensionGoal(vendor="amd", targets=("gfx1030",)), site, change, lock=lock, identity="")

    assert scan([site_of(prefix) / "scaler"]).targets == ("gfx1030",)
