"""Stages, resuming, chains and the checks after a build, with synthetic projects."""

import hashlib
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from gpuup.build.manifest import load_manifest
from tests.helpers.command import GPUUP
from tests.helpers.gpu_code import write_library
from tests.helpers.real_parts import FIXTURES
from tests.source_builds.stand_ins import causes, fake_rocm

ALL_STAGES = ["demo configure", "demo compile", "demo install"]


def test_a_build_records_its_flags_and_hashes(shop):
    shop.project(compile='echo "arguments: $*"')
    ran = shop.demo("--json", "--", "-DONE=a b", "$(false)")
    manifest = shop.manifest()
    library = (shop.output / "demo/lib/libdemo.so").read_bytes()
    assert (ran.status, ran.json["outcome"]) == (0, "built")
    assert manifest["artefacts"] == [
        {"path": "lib/libdemo.so", "size": len(library), "sha256": hashlib.sha256(library).hexdigest()}
    ]
    assert manifest["targets"] == ["gfx906"]
    assert manifest["stages"][1]["command"][-2:] == ["-DONE=a b", "$(false)"]
    assert "arguments: -DONE=a b $(false)" in Path(ran.json["recipes"][0]["log"]).read_text()


def test_a_manifest_of_format_1_opens(tmp_path):
    shutil.copy(FIXTURES / "formats/build-manifest-1.json", tmp_path / "gpuup-manifest.json")
    manifest = load_manifest(tmp_path)
    assert (manifest.recipe, manifest.targets) == ("cmake", ("gfx906",))
    assert manifest.source.patches[0].path.endswith("fix.patch")
    assert manifest.artefacts[0].path == "bin/devices"


def test_a_dry_run_changes_nothing_and_prints_the_commands_that_run(shop):
    shop.project()
    planned = shop.demo("--dry-run", "--json", "--jobs=3").json
    assert not shop.output.exists() and not shop.calls()
    shop.demo("--jobs=3")
    commands = [step["command"] for step in planned["steps"] if step.get("stage")]
    assert commands == [stage["command"] for stage in shop.manifest()["stages"]]


def test_the_build_system_is_always_asked_and_preparing_is_repeated_only_after_a_change(shop, monkeypatch):
    tree = shop.project()
    shop.demo()
    assert shop.calls() == ALL_STAGES
    assert "demo is up to date" in shop.demo("--jobs=7").stderr and shop.calls() == ALL_STAGES[1:]
    (tree / "new.h").write_text("")
    shop.demo()
    assert shop.calls() == ALL_STAGES
    monkeypatch.setenv("READ_BY_THE_PROJECT", "1")
    shop.demo()
    assert shop.calls() == ALL_STAGES


def test_a_failure_is_explained_and_the_build_goes_on_from_it(shop):
    message = "nvcc fatal   : Unknown option '--offload-arch=gfx906'"
    shop.project(compile=f'[ -f "$CALLS.mended" ] || {{ echo "{message}"; seq 40; exit 1; }}')
    ran = shop.demo("--json")
    cause = causes(ran.json, "causes")["hip-platform-nvcc"]
    assert (ran.status, ran.json["error"]["message"]) == (1, "demo: compile failed: sh exited with status 1")
    line = Path(ran.json["log"]).read_text().splitlines().index(message) + 1
    assert cause["evidence"][0].startswith(f"line {line}:")
    shop.calls()
    (shop.folder / "calls.mended").touch()
    assert shop.demo().status == 0
    assert shop.calls() == ["demo compile", "demo install"]


def test_a_stage_whose_output_was_deleted_runs_again(shop):
    shop.project(compile="exit 1")
    shop.demo()
    shop.calls()
    (shop.output / "work/demo/build").rmdir()
    shop.demo()
    assert shop.calls() == ["demo configure", "demo compile"]


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_build_leaves_no_compiler_and_resumes(shop, blow):
    shop.project(
        compile='[ -f "$BUILD/pid" ] || { sleep 60 & echo $! > "$BUILD/new"; mv "$BUILD/new" "$BUILD/pid"; wait; }'
    )
    command = [*GPUUP, *map(str, shop.words("demo", "--source", "demo"))]
    marker = shop.output / "work/demo/build/pid"
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as child:
        while not marker.exists():
            assert child.poll() is None
            time.sleep(0.05)
        compiler = psutil.Process(int(marker.read_text()))
        child.send_signal(blow)
    deadline = time.monotonic() + 30
    with pytest.raises(psutil.NoSuchProcess):
        while time.monotonic() < deadline:
            if compiler.status() == psutil.STATUS_ZOMBIE:
                raise psutil.NoSuchProcess(compiler.pid)
            time.sleep(0.05)
    shop.calls()
    assert shop.demo().status == 0
    assert shop.calls() == ["demo compile", "demo install"]


def test_jobs_are_halved_until_the_memory_suffices(shop):
    killed = "c++: fatal error: Killed signal terminated program cc1plus"
    shop.project(compile=f'echo "jobs $JOBS" >> "$CALLS"; [ "$JOBS" -le 2 ] || {{ echo "{killed}"; exit 1; }}')
    ran = shop.demo("--jobs=8")
    assert ran.status == 0 and "Going on with 2 jobs" in ran.stderr
    assert [call for call in shop.calls() if call.startswith("jobs")] == ["jobs 8", "jobs 4", "jobs 2"]


def test_memory_that_does_not_suffice_for_one_job_is_named(shop):
    shop.project(compile='echo "c++: fatal error: Killed signal terminated program cc1plus"; exit 1')
    assert "compiler-oom" in causes(shop.demo("--jobs=2", "--json").json, "causes")
    assert shop.calls().count("demo compile") == 2


def test_caches_are_emptied_when_the_toolchain_changes_and_only_then(shop):
    script = 'ls "$BUILD/../bazel" >> "$CALLS"; mkdir -p "$BUILD/../bazel/old/x"; chmod 500 "$BUILD/../bazel/old"'
    shop.project(compile=script)
    recipe = shop.folder / "catalog/demo.toml"
    shop.recipe("demo", recipe.read_text().replace('caches = ["{build}"]', 'caches = ["{work}/bazel"]'))
    shop.demo()
    shop.demo("--", "-DOTHER=1")
    assert "old" in shop.calls()
    fake_rocm(shop.rocm, "6.4.4")
    assert "these have changed: ROCm" in shop.demo().stderr
    assert "old" not in shop.calls()


def test_a_chain_builds_each_against_those_before(shop):
    shop.project("base", fields='provides = ["rocblas"]')
    top = shop.project(
        "top", fields='needs = [{ names = ["rocblas"] }]', compile='echo "$CMAKE_PREFIX_PATH" >> "$CALLS"'
    )
    assert "rocm-dev-package-missing" in shop.build("top", "--source=top").stdout
    chain = ("base", "top", "--source=base=base", "--source=top")
    assert shop.build(*chain).status == 0
    assert f"{shop.output}/base:{shop.rocm}" in shop.calls()
    script = f". {shop.output}/top/gpuup-env.sh; echo $LD_LIBRARY_PATH"
    assert subprocess.check_output(["sh", "-c", script], env={}, text=True).split() == [
        f"{shop.output}/top/lib:{shop.output}/base/lib"
    ]
    (top / "new.h").write_text("")
    shop.build(*chain)
    assert "base configure" not in shop.calls()
    write_library(shop.folder / "base/ready.so", ["gfx906", "gfx900"])
    shop.build(*chain)
    assert {"base configure", "top configure"} <= set(shop.calls())


def test_artefacts_for_another_gpu_fail_the_build(shop):
    shop.project(targets=["gfx803"])
    ran = shop.demo()
    assert ran.status == 1 and "demo was built for gfx803, not for gfx906" in ran.stdout
    assert not (shop.output / "demo/gpuup-manifest.json").exists()


def test_artefacts_without_kernels_pass_only_when_that_is_overruled(shop):
    shop.project(targets=[])
    assert "built without GPU code" in shop.demo().stdout
    assert shop.demo("--ignore", "build-target-not-set").status == 0


def test_a_build_that_drops_the_gpu_is_stopped_at_once(shop):
    option = "[[recipes.options]]\nvariables = ['USE_ROCM=1']\nstop_at = 'USE_ROCM +: OFF'\n"
    shop.project(more=option, compile='echo "--   USE_ROCM   : OFF"; sleep 600')
    ran = shop.demo()
    assert ran.status == 1 and "would not build what was asked" in ran.stdout


def test_failed_tests_are_grouped_and_keep_the_artefacts(shop):
    output = """\
1/3 Test #1: test_gpu_add .....***Failed    0.10 sec
Missing metadata for __global__ function: _ZN8migraphx3add
2/3 Test #2: test_ref .........   Passed    0.01 sec
3/3 Test #3: test_gpu_mul .....Subprocess aborted***Exception:   0.20 sec
Missing metadata for __global__ function: _ZN8migraphx3mul
"""
    shop.project(test=f"cat <<'END'\n{output}END\nexit 8")
    ran = shop.demo("--test")
    assert ran.status == 1 and shop.manifest()
    assert "2 of 3 tests, in 1 group" in ran.stdout
    assert "2 tests: test_gpu_add and test_gpu_mul" in ran.stdout and "[no-kernels-for-arch]" in ran.stdout


def test_folders_of_the_users_are_never_taken_over(shop):
    shop.project()
    (shop.folder / "mine/demo").mkdir(parents=True)
    (shop.folder / "mine/demo/thesis.tex").write_text("years")
    ran = shop.demo("-o", "mine")
    assert ran.status == 2 and "gpuup did not make it" in ran.stderr
    assert (shop.folder / "mine/demo/thesis.tex").read_text() == "years"
