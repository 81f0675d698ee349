"""The bundled recipes as they are planned, and recipes of the user's. Planning a recipe does not test it."""

import os
import re
import shlex
from unittest.mock import Mock

import pytest

from gpuup.build.amd import RocmSdk
from gpuup.build.preflight_source import option_names
from gpuup.catalog.build_needs import needs
from gpuup.catalog.causes import causes_by_name
from gpuup.catalog.recipes import recipes
from gpuup.report.output import build as build_output
from gpuup.survey.snapshot_file import save_snapshot
from tests.helpers.gpu_code import write, write_files
from tests.helpers.machines import Sysroot, machine
from tests.helpers.real_parts import ROOT
from tests.source_builds.stand_ins import causes, fake_rocm

WITH_SOURCE = [name for name, recipe in recipes().items() if recipe.repository]
REFUSED = ("build-needs-patches", "error")


def planned(here, *arguments):
    ran = here("build", "--dry-run", "--json", *arguments)
    assert ran.status == 0, ran.text
    return ran.json


def stage(plan, recipe, name):
    return next(step for step in plan["steps"] if (step.get("recipe"), step.get("stage")) == (recipe, name))


def followed(here, plan):
    """The plan of the command that it advises first."""
    return planned(here, *shlex.split(plan["next_commands"][0])[2:])


@pytest.mark.parametrize("name", recipes())
def test_a_recipe_says_where_its_options_come_from_and_how_far_it_was_run(name):
    recipe = recipes()[name]
    for option in recipe.options:
        assert option.tool or (option.files and option_names(option)), option
    assert all(need in needs() for requirement in recipe.needs for need in requirement.names)
    assert all(caution.cause in causes_by_name() for caution in recipe.cautions)
    assert recipe.tested
    assert any(revision.read for revision in recipe.revisions) or not recipe.repository


@pytest.mark.parametrize("name", ["jax", "tensorflow", "migraphx", "rocblas", "miopen"])
def test_a_revision_that_was_read_is_chosen_where_it_suits_and_another_is_marked(here, name):
    for revision in (one for one in recipes()[name].revisions if one.read):
        rocm = re.search(r"\d+\.\d+", revision.rocm)[0]
        python = ["--python-version=3.11"] if name == "tensorflow" else []
        plan = planned(here, name, "--for-gpu=gfx90a", f"--image=localhost/rocm:{rocm}", *python)
        assert (plan["recipes"][0]["ref"], plan["recipes"][0]["options_read"]) == (revision.ref, True)
    unread = next(one for one in recipes()[name].revisions if not one.read)
    assert (
        "not read" in here("build", name, "--ref", unread.ref, "--for-gpu=gfx906", "--in-container", "--dry-run").text
    )


@pytest.mark.parametrize(("python", "ref"), [("3.12", "v2.6.0"), ("3.14", "v2.14.0")])
def test_a_newer_revision_that_was_not_read_is_chosen_only_if_no_other_suits(here, python, ref):
    plan = planned(here, "torch", "--for-gpu=sm_61", "--image=localhost/cuda:12.6", "--python-version", python)
    assert plan["recipes"][0]["ref"] == ref


@pytest.mark.parametrize(
    ("name", "target", "rocm", "read"),
    [("rocblas", "gfx906", "6.3.3", False), ("rocblas", "gfx1030", "6.4.4", True), ("jax", "gfx1030", "7.1.1", True)],
)
def test_of_images_that_serve_the_gpu_alike_one_with_a_read_revision_is_chosen(here, name, target, rocm, read):
    plan = planned(here, name, "--for-gpu", target, "--in-container")
    assert (plan["toolkit"]["version"], plan["recipes"][0]["options_read"]) == (rocm, read)


@pytest.mark.parametrize("name", ["rocblas", "miopen", "migraphx"])
@pytest.mark.parametrize(("target", "uses_it"), [("gfx90a", True), ("gfx906", False)])
def test_hipblaslt_is_either_asked_for_or_switched_off(here, tmp_path, name, target, uses_it):
    plan = planned(here, name, "--for-gpu", target, "--toolkit", fake_rocm(tmp_path / "rocm", "6.3.3"))
    is_off = any(word.endswith("HIPBLASLT=OFF") for word in stage(plan, name, "configure")["command"])
    is_missed = any("hipblaslt" in finding["summary"] for finding in plan["findings"])
    assert (is_missed, is_off) == (uses_it, not uses_it)


@pytest.mark.parametrize(
    ("name", "ref", "repository"),
    [
        ("jax", "rocm-jaxlib-v0.11.0", "ROCm/jax"),
        ("rocblas", "rocm-6.4.1", "ROCm/rocBLAS"),
        ("rocblas", "rocm-7.2.0", "ROCm/rocm-libraries"),
    ],
)
def test_a_ref_is_fetched_from_where_its_release_lives(here, name, ref, repository):
    plan = planned(here, name, "--ref", ref, "--for-gpu=gfx1030", "--image=localhost/rocm:7.2")
    assert plan["recipes"][0]["source"].endswith(f"/{repository}.git")


def test_jaxs_tests_get_the_built_plugin_and_never_the_released_one(here):
    plan = planned(here, "jax", "--for-gpu=gfx1030", "--in-container", "--test")
    (command,) = [step["command"] for step in plan["steps"] if "jax-rocm7-plugin" in " ".join(step.get("command", ()))]
    assert "--no-index" in command


@pytest.mark.parametrize("ref", ["rocm-jaxlib-v0.11.2", "jax-v0.11.0"])
def test_jax_gets_the_file_that_defines_its_rocm_configuration(here, ref):
    plan = planned(here, "jax", "--ref", ref, "--for-gpu=gfx1100", "--in-container")
    assert any("rocm.bazelrc" in word for word in stage(plan, "jax", "compile")["command"])


@pytest.mark.parametrize(
    ("name", "target", "ref", "rocm"),
    [
        ("jax", "gfx1100", "jax-v0.11.0", "7.1.1"),
        ("jax", "gfx906", "rocm-jaxlib-v0.5.0", "6.3.3"),
        ("torch", "gfx1010", "v2.14.0", "10.2.0"),
        ("tensorflow", "gfx1031", "v2.20.0-rocm-enhanced", "7.1.1"),
    ],
)
def test_the_revision_is_one_that_takes_both_the_gpu_and_the_toolkit(here, name, target, ref, rocm):
    plan = planned(here, name, "--for-gpu", target, "--in-container")
    assert (plan["recipes"][0]["ref"], plan["toolkit"]["version"]) == (ref, rocm)
    assert "build-needs-patches" not in causes(plan)


@pytest.mark.parametrize(
    ("order", "nearest"),
    [("jax --for-gpu=gfx1031", "--for-gpu gfx1030"), ("torch --ref=v2.6.0 --for-gpu=gfx1010", "build torch --for-gpu")],
)
def test_a_build_that_would_refuse_the_gpu_is_turned_down_with_the_nearest_that_would_not(here, order, nearest):
    def refusals(plan):
        return [found for found in plan["findings"] if (found["id"], found["severity"]) == REFUSED]

    (refusal,) = refusals(planned(here, *order.split(), "--in-container"))
    assert nearest in refusal["commands"][0]
    assert not refusals(planned(here, *shlex.split(refusal["commands"][0])[2:]))


@pytest.mark.parametrize("order", ["jax --for-gpu=gfx1010", "migraphx --for-gpu=gfx803"])
def test_a_build_that_is_known_to_fail_goes_on_only_with_a_patch(here, tmp_path, order):
    write(tmp_path / "fix.patch")
    for patch, is_refused in (([], True), (["--patch=fix.patch"], False)):
        findings = planned(here, *order.split(), "--in-container", *patch)["findings"]
        assert (REFUSED in [(found["id"], found["severity"]) for found in findings]) == is_refused


@pytest.mark.parametrize(
    ("order", "name", "word", "is_passed"),
    [
        ("miopen --for-gpu=gfx906 --in-container", "configure", "-DBoost_USE_STATIC_LIBS=OFF", True),
        ("rocblas --for-gpu=gfx906 --in-container", "configure", "-DCMAKE_C_COMPILER=/opt/rocm/llvm/bin/clang", True),
        ("torch --for-gpu=gfx1010 --in-container", "compile", "USE_ROCM_CK_GEMM=0", True),
        ("torch --for-gpu=gfx942 --image=a/rocm:7.2", "compile", "USE_ROCM_CK_GEMM=0", False),
        ("libtorch --cpu", "compile", "USE_ROCM=0", True),
        ("torch --cpu", "compile", "USE_CUDA=0", True),
        ("torch --for-gpu=gfx803 --image=a/rocm:5.7 --test", "test", "ROC_ENABLE_PRE_VEGA=1", True),
        ("torch --for-gpu=gfx803 --image=a/rocm:6.4 --test", "test", "ROC_ENABLE_PRE_VEGA=1", False),
        (
            "jax --for-gpu=gfx1100 --in-container --march=znver3",
            "compile",
            "--bazel_options=--copt=-march=znver3",
            True,
        ),
        ("migraphx --for-gpu=gfx906 --image=a/rocm:6.0", "configure", "-DMIGRAPHX_USE_COMPOSABLEKERNEL=OFF", False),
    ],
)
def test_an_option_is_passed_where_it_is_needed(here, order, name, word, is_passed):
    step = stage(planned(here, *order.split()), order.split()[0], name)
    assert (word in [*step["command"], *map("=".join, step["variables"].items())]) == is_passed


@pytest.mark.parametrize(("name", "need"), [("rocblas", "roctracer"), ("miopen", "half/half.hpp")])
def test_preflight_asks_for_what_the_last_link_needs(here, tmp_path, name, need):
    plan = planned(here, name, "--for-gpu=gfx906", "--toolkit", fake_rocm(tmp_path / "rocm", "6.4.4"))
    assert any(need in found["summary"] for found in plan["findings"])


def test_migraphx_is_not_built_for_a_python_that_it_would_give_no_module(here, monkeypatch):
    output_of = Mock(wraps=build_output.output_of)
    monkeypatch.setattr(build_output, "output_of", output_of)
    planned(here, "migraphx", "--for-gpu=gfx906", "--image=a/rocm:5.2", "--python-version=3.9")
    (result,) = output_of.call_args.args
    (step,) = [step for step in result.steps if (step.recipe, step.stage) == ("migraphx", "configure")]
    assert re.search(step.stop_at[0], "-- Python 3.9 not found.")
    assert all(revision.python for revision in recipes()["migraphx"].revisions)


def test_rocblas_for_gfx803_gets_the_remedy_for_wrong_products(shop):
    logic = "library/src/blas3/Tensile/Logic/asm_full"
    text = b"    WorkGroupMapping: 8\n    WorkGroupMappingType: B\n    WorkGroupMapping: -4\n"
    write_files(
        shop.folder / "rocblas", {"CMakeLists.txt": b"", f"{logic}/r9nano/a.yaml": text, f"{logic}/hip/b.yaml": text}
    )
    stages = '[[recipes.stages]]\nname = "configure"\ncommand = ["false"]\n'
    shop.recipe("mine", f'[[recipes]]\nname = "mine"\nsource = "me"\nextends = "rocblas"\ndisk_gib = 0.1\n{stages}')
    overruled = ("--ignore=rocm-dev-package-missing", "--ignore=build-tool-missing", "--ignore=compiler-missing")
    ran = shop.build("mine", "--source=rocblas", *overruled, gpu="gfx803")
    assert "configure failed" in ran.stdout, ran.text
    edited = [path.read_text().split()[1::2] for path in (shop.output / "work/mine/source" / logic).glob("*/*.yaml")]
    assert edited == [["1", "B", "1"]] * 2


def test_libtorch_uses_the_objects_of_torch(here):
    torch, libtorch = (stage(planned(here, name, "--cpu"), name, "compile") for name in ("torch", "libtorch"))
    assert (torch["command"], torch["variables"]) == (libtorch["command"], libtorch["variables"])


def test_debian_13s_device_libraries_are_named_to_hipcc(tmp_path):
    clang = write(tmp_path / "lib/llvm-17/bin/clang")
    for version in (16, 17):
        write(tmp_path / f"lib/llvm-{version}/lib/clang/{version}/amdgcn/bitcode/ocml.bc")
    variables = RocmSdk(root=str(tmp_path), version="5.7", clang=str(clang)).variables(["gfx803"])
    assert variables["HIP_DEVICE_LIB_PATH"] == f"{tmp_path}/lib/llvm-17/lib/clang/17/amdgcn/bitcode"


def test_an_image_is_verified_before_it_is_named(here):
    plan = planned(here, "rocblas", "libtorch", "--for-gpu=gfx803", "--tag=localhost/mine")
    assert plan["steps"][-1]["description"] == "Verify inside that image, and then name it localhost/mine:latest"
    assert all(step["kind"] for step in plan["steps"])


def test_the_documented_keys_are_there(here):
    assert {"outcome", "findings", "causes", "error", "verdict", "results"} <= set(planned(here, "torch", "--cpu"))


def test_every_need_has_a_known_cause():
    assert all(need.cause in causes_by_name() for need in needs().values() if need.cause)


@pytest.mark.parametrize("name", [name for name in WITH_SOURCE if "amd" in recipes()[name].platforms])
def test_every_revision_can_be_planned(here, name):
    revisions = recipes()[name].revisions
    for revision in {revision.version.partition(".")[0]: revision for revision in revisions}.values():
        plan = planned(here, name, "--ref", revision.ref, "--for-gpu=gfx906", "--in-container", "--test")
        assert plan["recipes"][0]["version"] == revision.version
        stages = [step for step in plan["steps"] if step.get("stage") in ("configure", "compile")]
        passed = [word for step in stages for word in (*step["command"], step["variables"].get("PYTORCH_ROCM_ARCH"))]
        assert any(word and word.endswith("gfx906") for word in passed)


@pytest.mark.parametrize("given_by", ["--sysroot", "--from"])
def test_tensorflow_for_two_old_cards_on_a_cpu_without_avx(here, tmp_path, given_by):
    celeron = Sysroot(tmp_path / "celeron", cpu_flags="pni ssse3 sse4_1 sse4_2 popcnt").amd("RX Vega 56").amd("RX 580")
    save_snapshot(tmp_path / "celeron.json", celeron.snapshot())
    place = celeron.root if given_by == "--sysroot" else "celeron.json"
    old_rocm = fake_rocm(tmp_path / "rocm", "5.2.3")
    plan = followed(here, planned(here, "tensorflow", given_by, place, "--toolkit", old_rocm, "--install"))
    assert [recipe["name"] for recipe in plan["recipes"]] == ["rocblas", "tensorflow"]
    assert plan["base_image"].endswith(":6.3.3-complete")
    if os.uname().machine == "x86_64":
        assert stage(plan, "tensorflow", "configure")["variables"]["CC_OPT_FLAGS"].startswith("-march=x86-64-v2 ")
    assert "--repo_env=TF_ROCM_AMDGPU_TARGETS=gfx900,gfx803" in stage(plan, "tensorflow", "compile")["command"]
    assert any("list of supported GPUs" in line for step in plan["steps"] for line in step["details"])
    assert here(*shlex.split(plan["next_commands"][1])[1:5], "--dry-run", "--", "true").status == 0


def test_libtorch_for_a_card_that_has_no_driver_yet(here, tmp_path):
    server = Sysroot(tmp_path / "server").amd("RX 470", driver=None)
    plan = planned(here, "rocblas", "miopen", "libtorch", "--sysroot", server.root, "--tag", "localhost/torch")
    variables = stage(plan, "libtorch", "compile")["variables"]
    output = tmp_path / "gpuup-build"
    assert "gfx803-wrong-results" in causes(plan)
    assert (variables["PYTORCH_ROCM_ARCH"], variables["USE_FLASH_ATTENTION"]) == ("gfx803", "0")
    assert "-DBUILD_WITH_HIPBLASLT=OFF" in stage(plan, "rocblas", "configure")["command"]
    assert stage(plan, "libtorch", "compile")["search_paths"]["CMAKE_PREFIX_PATH"][:2] == [
        f"{output}/miopen",
        f"{output}/rocblas",
    ]
    assert plan["next_commands"][1].endswith(f"-- gpuup verify libtorch --libtorch {output}/libtorch")


def test_migraphx_for_a_radeon_vii_with_its_tests(here):
    plan = planned(here, "migraphx", "--for-gpu", "Radeon VII", "--test", "--in-container")
    configure = stage(plan, "migraphx", "configure")["command"]
    assert plan["toolkit"]["version"] == "6.3.3"  # the last whose rocBLAS has gfx906
    assert {"-DGPU_TARGETS=gfx906", "-DBUILD_TESTING=ON", "-DMIGRAPHX_ENABLE_PYTHON=ON"} <= set(configure)
    assert [word for word in configure if "CXX_COMPILER" in word] == ["-DCMAKE_CXX_COMPILER=/opt/rocm/llvm/bin/clang++"]
    assert stage(plan, "migraphx", "test")["command"][-1] == "check"


def test_the_tests_of_rocblas_use_the_blas_that_preflight_asks_for(here, tmp_path):
    plan = planned(here, "rocblas", "--for-gpu=gfx906", "--test", "--toolkit", fake_rocm(tmp_path / "rocm", "6.4.4"))
    assert "-DLINK_BLIS=OFF" in stage(plan, "rocblas", "configure")["command"]
    assert "rocm-smi" in causes(plan)["rocm-dev-package-missing"]["summary"]


def test_migraphx_for_the_cpu_needs_no_rocm(here):
    plan = planned(here, "migraphx", "--cpu")
    assert plan["toolkit"] is None and "-DMIGRAPHX_ENABLE_GPU=OFF" in stage(plan, "migraphx", "configure")["command"]


def test_torch_for_cuda_gets_its_architectures(here, tmp_path):
    write(tmp_path / "cuda/bin/nvcc", b"#!/bin/sh\necho 'release 13.0, V13.0.88'\n").chmod(0o755)
    plan = planned(here, "torch", "--for-gpu=sm_61", "--for-gpu=sm_86", "--toolkit=cuda", "--", "-DUSE_MKLDNN=0")
    variables = stage(plan, "torch", "compile")["variables"]
    assert (variables["TORCH_CUDA_ARCH_LIST"], variables["USE_MKLDNN"]) == ("6.1;8.6", "0")
    assert "CUDA 12.9" in causes(plan)["nvcc-dropped-gpu"]["fix"]


@pytest.mark.parametrize(("ref", "operators"), [("v1.13.1", "0"), ("v2.6.0", None)])
def test_caffe2_is_left_out_of_releases_that_have_it(here, ref, operators):
    plan = planned(here, "torch", "--ref", ref, "--for-gpu=gfx906", "--in-container")
    assert stage(plan, "torch", "compile")["variables"].get("BUILD_CAFFE2_OPS") == operators


def test_bazels_arguments_reach_it_through_jaxs_script(here):
    arguments = ("--override_repository=xla=/src/xla", "--local_xla_path=/src/xla")
    plan = planned(here, "jax", "--for-gpu=gfx1030", "--in-container", "--", *arguments)
    assert stage(plan, "jax", "compile")["command"][-2:] == [f"--bazel_options={arguments[0]}", arguments[1]]


def test_a_python_that_the_revision_does_not_take_gets_a_command(here, tmp_path):
    rocm = fake_rocm(tmp_path / "rocm", "7.1.1")
    plan = planned(here, "jax", "--for-gpu=gfx1030", "--toolkit", rocm, "--python-version=3.8")
    assert causes(plan)["python-version-unsupported"]["commands"][0].count("--python-version 3.12") == 1


def test_an_override_that_would_hide_the_new_code_is_warned_of(here, tmp_path):
    save_snapshot(tmp_path / "m.json", machine("gfx1031", variables={"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}))
    assert "wrong-gfx-override" in causes(planned(here, "rocblas", "--from=m.json", "--in-container"))


def test_a_recipe_of_the_users_extends_a_bundled_one(shop, here):
    shop.recipe("rocfft", (ROOT / "docs/build-recipes.md").read_text().split("```toml")[1].split("```")[0])
    plan = planned(here, "rocfft", "--for-gpu=gfx803", "--image=docker.io/rocm/dev-ubuntu-24.04:6.4.4-complete")
    assert "-DBUILD_CLIENTS_TESTS=OFF" in stage(plan, "rocfft", "configure")["command"]
    assert "rocfft" in here("build", "--list").stdout


@pytest.mark.parametrize("words", ["--jobs 2", "--for-gpu gfx906", "--output elsewhere", "--dry-run", "--yes"])
def test_the_list_refuses_an_option_that_it_would_ignore(here, words):
    ran = here("build", "--list", *words.split())
    assert ran.status == 2 and f"{words.split()[0]} has no effect on --list" in ran.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('extends = "nothing"', "extends 'nothing'"),
        ("", "has no stages"),
        ('extends = "cmake"\ncaches = ["{work}/../.."]', "would delete"),
        ('extends = "cmake"\nneeds = [{ names = ["unheard of"] }]', "not among the [[build_needs]]"),
        ('stages = [{ name = "make", command = ["make", "{tragets}"] }]', "uses {tragets}"),
        ('stages = [{ name = "make" }]', "either `command` or `collect`"),
        ('extends = "cmake"\nrevisions = [{ ref = "v1", version = "1", rocm = "six" }]', "bad [[recipes]] entry"),
    ],
)
def test_a_faulty_recipe_is_refused_before_anything_is_made(shop, text, message):
    write(shop.folder / "mine/CMakeLists.txt")
    shop.recipe("mine", f'[[recipes]]\nname = "mine"\nsource = "me"\n{text}\n')
    ran = shop.build("mine", "--source=mine")
    assert ran.status == 2 and message in ran.stderr and not shop.output.exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "no recipe is named"),
        ("pytorch", "there is no recipe 'pytorch'"),
        ("torch torch", "named twice"),
        ("cmake --for-gpu gfx906", "no source of its own"),
        ("cmake --source absent --for-gpu gfx906", "is not a folder"),
        ("torch --source . --for-gpu gfx906", "no source tree for the recipe torch"),
        ("torch --patch absent --for-gpu gfx906", "no patch file"),
        ("torch --ref=--upload-pack=x --for-gpu gfx906", "no name of a revision"),
        ("jax --for-gpu sm_86", "gpuup install jax"),
        ("torch --for-gpu sm_86 --for-gpu gfx906", "both AMD and NVIDIA"),
        ("torch --for-gpu gfx906 --in-container --install", "--tag"),
        ("torch --for-gpu gfx906 --in-container --ignore nonsense", "names no cause"),
        ("torch --for-gpu gfx906 --in-container -- -j4", "takes variables"),
        ("torch --for-gpu gfx906 --toolkit .", "has no bin/hipcc"),
        ("torch --cpu --toolkit .", "--cpu contradicts"),
        ("torch --for-gpu sm_86 --for-driver 550", "does not depend on the driver"),
        ("torch --cpu --engine podman", "need --in-container"),
        ("miopen --for-gpu gfx906 --env mine", "use no Python"),
        ("torch --cpu --preflight", "exclude each other"),
        ("torch --for-gpu gfx906 -o a:b", "cannot work in a path"),
    ],
)
def test_bad_usage_is_refused_with_its_cause(here, arguments, message):
    ran = here("build", "--dry-run", *arguments.split())
    assert ran.status == 2 and message in ran.stderr
