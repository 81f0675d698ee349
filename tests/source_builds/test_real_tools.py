"""Real hipcc, CMake, Ninja and GCC. Each trap is first shown to spring without gpuup."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from gpuup.binaries.scan import scan
from gpuup.build.cpu import features_used, own_features
from gpuup.catalog.recipes import recipes
from tests.helpers.command import GPUUP
from tests.helpers.gpu_code import write_files
from tests.helpers.real_parts import require
from tests.helpers.simulator import on_simulated
from tests.source_builds.stand_ins import PROJECTS, TARGETS, causes, contents

pytestmark = pytest.mark.heavy

HIP_PROJECT = "cmake_minimum_required(VERSION 3.17)\nproject(mine C CXX)\n"
KERNEL = (PROJECTS / "hip_module/scale.cpp").read_text()


@pytest.fixture(autouse=True)
def real_tools(tmp_path, monkeypatch, each_kernel_once):
    require("hipcc", "cmake", "ninja", "make", "gcc", "ccache")
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "ccache"))


@pytest.fixture
def cmake(here):
    return lambda source, *arguments: here("build", "cmake", "--source", source, "--json", *arguments)


def shell(*command, **variables):
    merged = {**os.environ, **variables}
    return subprocess.run(command, env=merged, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)


def project(folder, lists, **files):
    """A library with a kernel, and what `lists` adds."""
    text = f"{HIP_PROJECT}add_library(scale SHARED scale.cpp)\ninstall(TARGETS scale)\n{lists}"
    sources = {"CMakeLists.txt": text, "scale.cpp": KERNEL, **{name.replace("_", "."): files[name] for name in files}}
    write_files(folder, {name: content.encode() for name, content in sources.items()})
    return folder


def test_the_real_runtime_accepts_a_build_for_four_targets(cmake, tmp_path, monkeypatch):
    monkeypatch.setenv("HIP_PLATFORM", "nvidia")
    before = contents(PROJECTS / "saxpy")
    ran = cmake(PROJECTS / "saxpy", *(f"--for-gpu={target}" for target in TARGETS))
    assert ran.status == 0, ran.text
    assert contents(PROJECTS / "saxpy") == before
    monkeypatch.setenv("HSA_DISABLE_IMAGE", "1")  # the simulated gfx803 has no tiling tables for textures
    program = tmp_path / "gpuup-build/cmake/bin/devices"
    for target in TARGETS:
        assert "1 devices" in shell(*on_simulated(target), program).stdout
    assert "hipErrorNoBinaryForGpu" in shell(*on_simulated("gfx1031"), program).stdout


def test_gpu_tests_that_fail_alike_are_one_group_with_its_cause(gpuup):
    on_radeon_vii = on_simulated("gfx906")
    arguments = ("build", "cmake", "--source", PROJECTS / "saxpy", "--test", "--json")
    (suite,) = gpuup(*arguments, "--for-gpu=gfx900", prefix=on_radeon_vii).json["tests"]
    (group,) = suite["groups"]
    assert (suite["passed"], group["tests"]) == (1, ["first_gpu_test", "second_gpu_test"])
    assert group["cause"]["id"] == "no-kernels-for-arch"
    rebuilt = gpuup(*arguments, prefix=on_radeon_vii)
    assert (rebuilt.status, rebuilt.json["targets"], rebuilt.json["tests"][0]["passed"]) == (0, ["gfx906"], 3)


def test_hipcc_neither_calls_nvcc_nor_falls_back_to_its_default_target(cmake, tmp_path):
    source = project(tmp_path / "mine", "")
    bare = ("hipcc", "-fPIC", "-shared", source / "scale.cpp", "-o", tmp_path / "bare.so")
    if shutil.which("nvcc"):
        assert "nvcc fatal" in shell(*bare, "--offload-arch=gfx906").stdout
    shell(*bare, HIP_PLATFORM="amd")
    assert scan([tmp_path / "bare.so"]).targets == ("gfx803",)
    for target in ("gfx906", "gfx1030"):  # the second also shows that ccache does not answer with the first
        assert cmake(source, "--for-gpu", target).status == 0
        assert scan([tmp_path / "gpuup-build/cmake"]).targets == (target,)


def test_a_project_that_insists_on_its_own_target_is_caught(cmake, tmp_path):
    source = project(tmp_path / "mine", "target_compile_options(scale PRIVATE --offload-arch=gfx900)")
    found = causes(cmake(source, "--for-gpu=gfx906").json, "causes")
    assert found["build-target-not-set"]["summary"] == "cmake was built for gfx900, not for gfx906"


@pytest.mark.parametrize(("name", "complaint"), [("hip_module", "FindHIP.cmake"), ("hip_language", "CMake Error")])
def test_hip_is_found_by_either_name_and_as_a_language(cmake, tmp_path, name, complaint):
    bare = ("cmake", "-S", PROJECTS / name, "-B", tmp_path / "bare", "-DCMAKE_CXX_COMPILER=hipcc")
    assert complaint in shell(*bare, HIP_PLATFORM="amd").stdout
    ran = cmake(PROJECTS / name, "--for-gpu=gfx900", "-o", "with space")
    assert ran.status == 0, ran.text


def test_a_target_that_the_compiler_lacks_is_named_before_the_build(cmake):
    ran = cmake(PROJECTS / "saxpy", "--for-gpu=gfx906", "--for-gpu=gfx1201")
    assert ran.json["outcome"] == "blocked"
    assert causes(ran.json)["hip-target-unknown"]["summary"].endswith("cannot compile a kernel for gfx1201")


def test_instructions_that_would_kill_the_builds_own_tools_are_refused(cmake, tmp_path, monkeypatch):
    if os.uname().machine != "x86_64" or "fma4" in own_features():
        pytest.skip("needs an x86 CPU without FMA4")
    (tmp_path / "tool.c").write_text("int main(int n, char** v) { volatile double x = n; return x * x + x > 9; }")
    shell("gcc", "-O2", "-march=bdver1", tmp_path / "tool.c", "-o", tmp_path / "tool")
    assert shell(tmp_path / "tool").returncode == -signal.SIGILL
    assert "avx" not in features_used("g++", ["-march=x86-64-v2"])
    monkeypatch.setenv("CXXFLAGS", "-O2 -march=bdver1")
    ran = cmake(PROJECTS / "saxpy", "--for-gpu=gfx906")
    assert ran.json["outcome"] == "blocked" and "fma4" in causes(ran.json)["cpu-missing-avx"]["summary"]


def test_a_killed_compiler_makes_the_build_go_on_with_fewer_jobs(cmake, tmp_path, monkeypatch):
    """GCC's own cc1 gets the signal that the kernel's OOM killer sends."""
    monkeypatch.setenv("CMAKE_GENERATOR", "Unix Makefiles")
    monkeypatch.setenv("CCACHE_DISABLE", "1")
    wrapper = '[ "$CMAKE_BUILD_PARALLEL_LEVEL" = 1 ] || kill -KILL $$\nexec "$@"\n'
    lists = "add_library(big big.c)\ntarget_compile_options(big PRIVATE -wrapper sh,${CMAKE_SOURCE_DIR}/oom.sh)"
    ran = cmake(
        project(tmp_path / "mine", lists, big_c="int big;", oom_sh=wrapper),
        "--for-gpu=gfx906",
        "--jobs=2",
        "--",
        "-DCMAKE_C_COMPILER=gcc",
    )
    assert ran.status == 0 and "Going on with 1 job" in ran.stderr
    assert "Killed signal terminated program" in Path(ran.json["recipes"][0]["log"]).read_text()


def test_nothing_is_compiled_again_until_something_that_the_compiler_reads_has_changed(shop, here, monkeypatch):
    shop.recipe("plain", '[[recipes]]\nname = "plain"\nsource = "me"\nextends = "cmake"\nplatforms = ["cpu"]\n')
    files = {
        "mine/CMakeLists.txt": b"cmake_minimum_required(VERSION 3.17)\nproject(p C)\nadd_executable(sum sum.c)",
        "mine/sum.c": b'#include "common/a.h"\n#include <b.h>\nint main() { return A + B; }',
        **{f"{name}{value}/{name}.h": f"#define {name.upper()} {value}".encode() for name in "ab" for value in (1, 20)},
    }
    write_files(shop.folder, files)
    link = shop.folder / "mine/common"
    link.symlink_to("../a1")
    monkeypatch.setenv("CPATH", str(shop.folder / "b1"))

    def built():
        log = Path(here("build", "plain", "--source=mine", "--cpu", "--json").json["recipes"][0]["log"])
        compiled = "Building C" in log.read_text()
        log.unlink()
        return shell(shop.output / "plain/sum").returncode, compiled

    assert (built(), built()) == ((2, True), (2, False))
    (shop.folder / "a1/a.h").write_text("#define A 2")
    assert built() == (3, True)
    link.unlink()
    link.symlink_to("../a20")
    assert built() == (21, True)
    monkeypatch.setenv("CPATH", str(shop.folder / "b20"))
    assert built() == (40, True)


def test_c_files_get_a_compiler_that_knows_the_flags_of_hipcc(cmake, tmp_path):
    lists = "add_library(plain plain.c)\ntarget_compile_options(plain PRIVATE -Wunreachable-code-break)"
    ran = cmake(project(tmp_path / "mine", lists, plain_c="int plain;"), "--for-gpu=gfx906")
    assert ran.status == 0, ran.text


def test_ninja_killed_midway_leaves_no_process_and_keeps_its_objects(cmake, tmp_path):
    marker = tmp_path / "started"
    script = (
        f"[ -e {shlex.quote(str(marker))} ] || {{ echo $$ > {marker}.new; mv {marker}.new {marker}; exec sleep 99; }}"
    )
    lists = "add_custom_target(slow ALL sh ${CMAKE_SOURCE_DIR}/slow.sh DEPENDS scale)"
    source = project(tmp_path / "mine", lists, slow_sh=script)
    with subprocess.Popen([*GPUUP, "build", "cmake", "--source", source, "--for-gpu=gfx906"]) as child:
        while not marker.exists():
            assert child.poll() is None
            time.sleep(0.1)
        family = psutil.Process(child.pid).children(recursive=True)
        assert "ninja" in [process.name() for process in family]
        child.kill()
    _, alive = psutil.wait_procs(family, timeout=10)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)
    ran = cmake(source, "--for-gpu=gfx906")
    assert ran.status == 0 and "Already done: cmake: configure" in ran.stderr
    assert "Building CXX" not in Path(ran.json["recipes"][0]["log"]).read_text()


def test_a_cuda_project_builds_for_the_named_architecture(cmake, tmp_path):
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    lists = b"cmake_minimum_required(VERSION 3.18)\nproject(mine CUDA)\nadd_library(scale SHARED scale.cu)"
    write_files(
        tmp_path / "mine", {"CMakeLists.txt": lists, "scale.cu": b"__global__ void scale(float* x) { *x *= 2; }"}
    )
    ran = cmake("mine", "--for-gpu=sm_86")
    assert ran.status == 0, ran.text
    assert "sm_86" in scan([tmp_path / "gpuup-build/cmake"]).targets

    # The linker and the tests need this where ldconfig does not know the toolkit.
    [built] = (tmp_path / "gpuup-build/work").rglob("libscale.so")
    compiler = re.search(r"CMAKE_CUDA_COMPILER:\w+=(.*)", built.with_name("CMakeCache.txt").read_text())[1]
    toolkit = Path(compiler).resolve().parents[1]
    folders = re.findall(r"(/[^:\]]+)", shell("readelf", "-d", built).stdout)
    assert toolkit == Path("/usr") or any(Path(folder).resolve().parent == toolkit for folder in folders)


def test_a_cuda_program_links_on_a_machine_without_the_driver(cmake, tmp_path):
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    lists = """cmake_minimum_required(VERSION 3.18)
project(mine C CUDA)
add_library(backend SHARED backend.c scale.cu)
target_link_libraries(backend PRIVATE ${CMAKE_SOURCE_DIR}/libcuda.so)
add_executable(program program.c)
target_link_libraries(program backend)"""
    files = {
        "CMakeLists.txt": lists,
        "scale.cu": "__global__ void scale(float* x) { *x *= 2; }",
        "stub.c": "int cuInit(int flags) { return 34; }",
        "backend.c": "int cuInit(int); int start(void) { return cuInit(0); }",
        "program.c": "int start(void); int main(void) { return start(); }",
    }
    source = tmp_path / "mine"
    write_files(source, {name: text.encode() for name, text in files.items()})
    # Like the toolkit's stub, it bears the name of the driver's library.
    shell("gcc", "-shared", "-Wl,-soname,libcuda.so.1", source / "stub.c", "-o", source / "libcuda.so")
    ran = cmake("mine", "--for-gpu=sm_86")
    assert ran.status == 0, ran.text
    assert (tmp_path / "gpuup-build/cmake/program").exists()


@pytest.mark.parametrize("name", ["msgpack-cxx", "msgpackc-cxx"])
def test_migraphx_is_edited_to_find_msgpack_by_either_name(tmp_path, name):
    (edit,) = recipes()["migraphx-cmake"].edits
    lists = "cmake_minimum_required(VERSION 3.17)\nproject(p NONE)\nfind_package(msgpackc-cxx QUIET)\n"
    lists += 'if(NOT msgpackc-cxx_FOUND OR NOT TARGET msgpackc-cxx)\nmessage(FATAL_ERROR "absent")\nendif()\n'
    package = {f"lib/cmake/{name}/{name}-config.cmake": f"add_library({name} INTERFACE IMPORTED)".encode()}
    write_files(tmp_path, {"CMakeLists.txt": re.sub(edit.find, edit.replace, lists).encode(), **package})
    assert shell("cmake", "-S", tmp_path, "-B", tmp_path / "build", CMAKE_PREFIX_PATH=str(tmp_path)).returncode == 0
