"""Which library falls short, and when that counts. All binaries here are synthetic."""

import pytest

from gpuup.binaries.installed import scan_framework
from gpuup.binaries.scan import scan
from gpuup.binaries.verdict import judge
from tests.helpers import gpu_code as code


@pytest.fixture
def verdict(tmp_path):
    def judged(files, target, **options):
        return judge(scan([code.write_files(tmp_path, files)]), target, **options)

    return judged


def rocm_torch(*, own, rocblas, hipblaslt=("gfx942",)):
    return {
        "torch/lib/libtorch_hip.so": code.library(own),
        "torch/lib/librocblas.so": code.library(own),
        "torch/lib/libhipblaslt.so": code.library(list(hipblaslt)),
        **code.rocblas_files("torch/lib", rocblas),
        **{f"torch/lib/hipblaslt/library/TensileLibrary_lazy_{target}.dat": b"x" for target in hipblaslt},
    }


@pytest.mark.parametrize(
    ("built", "gpu", "level", "serves"),
    [
        ("sm_86", "sm_86", "native", True),
        ("sm_80", "sm_89", "compatible", True),
        ("sm_89", "sm_86", "none", False),
        ("sm_80", "sm_90", "none", False),
        ("sm_80 compute_80", "sm_120", "jit", True),
        ("compute_90", "sm_86", "none", False),
        ("sm_90a compute_90a", "sm_100", "none", False),
        ("sm_100f", "sm_103", "compatible", True),
        ("sm_100f compute_100f", "sm_120", "none", False),
        ("gfx1030", "gfx1030", "native", True),
        ("gfx11-generic", "gfx1151", "compatible", True),
        ("gfx1030", "gfx1031", "override", False),
        ("gfx1100", "gfx1103", "none", False),
        ("gfx900", "gfx906", "none", False),
        ("gfx90a:xnack+", "gfx90a:sramecc+:xnack-", "none", False),
        ("gfx90a", "gfx90a:sramecc+:xnack+", "native", True),
        ("sm_90", "gfx942", "none", False),
    ],
)
def test_one_library(verdict, built, gpu, level, serves):
    found = verdict({"libk.so": code.library(built.split())}, gpu)
    assert (found.level, found.serves) == (level, serves)
    assert "libk.so" in found.reason


def test_the_override_is_named(verdict):
    found = verdict(rocm_torch(own=["gfx1030"], rocblas=["gfx1030"]), "gfx1032")
    assert found.override == "gfx1030"
    assert "HSA_OVERRIDE_GFX_VERSION=10.3.0" in found.reason


def test_the_xnack_mode_that_would_serve_is_named(verdict):
    assert "HSA_XNACK=1" in verdict({"libk.so": code.library(["gfx90a:xnack+"])}, "gfx90a:sramecc+:xnack-").reason
    assert "HSA_XNACK" not in verdict({"libk.so": code.library(["gfx90a:sramecc-"])}, "gfx90a:sramecc+:xnack-").reason


def test_no_override_is_offered_that_another_library_would_fail(verdict):
    found = verdict(rocm_torch(own=["gfx1030"], rocblas=["gfx1031"]), "gfx1031")
    assert (found.level, found.override) == ("none", None)


@pytest.mark.parametrize(("driver", "serves"), [("570.26", False), ("580.95.05", True), (None, True)])
def test_ptx_needs_a_driver_that_compiles_it(verdict, driver, serves):
    found = verdict({"libk.so": code.library(["compute_80"], ptx="9.0")}, "sm_90", driver=driver)
    assert found.serves is serves
    assert "driver 580" in found.reason


def test_machine_code_needs_a_driver_of_its_cuda_release(verdict):
    files = code.distribution("torch", "2.16.0+cu132", {"torch/lib/libtorch_cuda.so": code.library(["sm_86"])})
    old = verdict(files, "sm_86", driver="550.54.14")
    assert (old.serves, old.gaps) == (False, ())
    assert "CUDA 13.2" in old.reason
    assert verdict(files, "sm_86", driver="580.95.05").serves


def test_another_frameworks_cuda_release_does_not_count(verdict):
    files = code.distribution("torch", "2.16.0+cu132", {"torch/lib/libtorch_cuda.so": code.library(["sm_86"])})
    files |= code.distribution("jax-cuda12-pjrt", "0.12.1", {"jax_plugins/xla_cuda_plugin.so": code.library(["sm_80"])})
    assert verdict(files, "sm_86", driver="550.54.14", framework="jax").serves


def test_a_listed_target_without_rocblas_kernels_is_not_served(verdict):
    found = verdict(rocm_torch(own=["gfx900", "gfx1030"], rocblas=["gfx1030"]), "gfx900")
    assert [row.name for row in found.gaps] == ["rocBLAS kernel files"]
    assert found.serves is False


def test_fallback_kernels_without_an_index_do_not_serve(verdict):
    files = rocm_torch(own=["gfx1010", "gfx1030"], rocblas=["gfx1030"])
    files["torch/lib/rocblas/library/Kernels.so-000-gfx1010.hsaco"] = code.code_object("gfx1010")
    assert verdict(files, "gfx1010").serves is False


def test_hipblaslt_counts_only_where_it_is_required(verdict):
    files = rocm_torch(own=["gfx90a", "gfx1030"], rocblas=["gfx90a", "gfx1030"])
    assert verdict(files, "gfx1030").level == "native"
    assert [row.name for row in verdict(files, "gfx90a").gaps] == ["hipBLASLt kernel files"]


def test_one_stray_container_does_not_make_a_library_serve(verdict):
    library = code.library(*[["sm_90", "sm_100"]] * 60, ["sm_89", "sm_90", "sm_100"])
    found = verdict({"libtorch_cuda.so": library}, "sm_89")
    assert (found.level, found.serves) == ("partly", False)
    assert "1 of 61" in found.reason


def test_kernels_for_one_architecture_are_no_gap(verdict):
    library = code.library(*[["sm_80", "sm_90"]] * 3, ["sm_90a"])
    assert verdict({"libk.so": library}, "sm_80").level == "native"


def test_any_missing_container_of_an_unknown_library_counts(verdict):
    library = code.library(*[["gfx90a", "gfx1030"]] * 9, ["gfx90a"])
    found = verdict({"libk.so": library}, "gfx1030")
    assert (found.level, found.serves) == ("partly", False)


def test_a_framework_may_keep_some_kernels_for_other_gpus(verdict):
    library = code.library(*[["gfx942", "gfx1030"]] * 9, ["gfx942"])
    found = verdict({"libtorch_hip.so": library}, "gfx1030")
    assert (found.level, found.serves) == ("partly", True)


def test_the_other_vendors_build_is_named(verdict):
    found = verdict(
        {"libtorch_cuda.so": code.library(["sm_90"]), "librocrand.so": code.library(["gfx1100"])}, "gfx1100"
    )
    assert (found.serves, found.reason) == (False, "libtorch_cuda.so is built for NVIDIA GPUs")


def test_a_missing_device_package_is_named(verdict):
    files = {
        "torch/lib/libtorch_hip.so": code.kpack_host("lib/libtorch_hip.so", "../.kpack/torch_@GFXARCH@.kpack"),
        "torch/.kpack/torch_gfx1100.kpack": code.kpack("lib/libtorch_hip.so", "gfx1100"),
    }
    assert verdict(files, "gfx1100").level == "native"
    (gap,) = verdict(files, "gfx1151").gaps
    assert gap.kpack_missing
    assert "device-gfx1151" in gap.reason


@pytest.mark.parametrize(
    "files",
    [
        {"libk.so": code.library()},
        {"libk.so": code.library(["gfx1030"]), "libcut.so": code.library(["gfx1030"])[:100]},
        {**rocm_torch(own=["gfx1030"], rocblas=["gfx1030"]), "torch/lib/librocblas.so": b""},
    ],
    ids=["no code", "a cut library", "an empty required library"],
)
def test_unknown_is_never_fine(verdict, files):
    found = verdict(files, "gfx1030")
    assert (found.level, found.serves) == ("unknown", None)


def test_an_installed_framework_is_read_with_its_dependencies_and_no_neighbours(tmp_path):
    needs = ["Requires-Dist: nvidia-cublas==13.4"]
    for files in (
        code.distribution("torch", "2.16.0", {"torch/lib/libtorch_cuda.so": code.library(["sm_80"])}, metadata=needs),
        code.distribution("nvidia-cublas", "13.4", {"nvidia/libcublas.so.13": code.library(["sm_90"])}),
        code.distribution("jax-cuda13-pjrt", "0.12.1", {"jax_plugins/xla_cuda_plugin.so": code.library(["sm_75"])}),
    ):
        code.write_files(tmp_path, files)
    inventory = scan_framework([tmp_path], "torch")
    assert inventory.targets == ("sm_80", "sm_90")
    assert [row.name for row in judge(inventory, "sm_80", framework="torch").gaps] == ["libcublas.so.13"]


def test_a_recorded_library_that_is_gone_leaves_the_verdict_open(tmp_path):
    code.write_files(tmp_path, code.distribution("torch", "2.9.1", rocm_torch(own=["gfx1030"], rocblas=["gfx1030"])))
    assert judge(scan_framework([tmp_path], "torch"), "gfx1030", framework="torch").serves
    (tmp_path / "torch/lib/librocblas.so").unlink()
    assert judge(scan_framework([tmp_path], "torch"), "gfx1030", framework="torch").serves is None


def test_a_release_with_renamed_libraries_is_still_judged(tmp_path):
    code.write_files(tmp_path, code.distribution("torch", "9.0", {"torch/lib/libnew.so": code.library(["sm_120"])}))
    inventory = scan_framework([tmp_path], "torch")
    assert [judge(inventory, gpu, framework="torch").serves for gpu in ("sm_120", "sm_86")] == [True, False]


def test_a_neighbours_libraries_do_not_speak_for_a_cpu_build(verdict):
    files = {**code.distribution("jaxlib", "1.0", {}), "nvidia/lib/libcublas.so.13": code.library(["sm_86"])}
    assert verdict(files, "sm_86").serves is None
    files |= {"torch/lib/libtorch_cuda.so": code.library(["sm_86"]), "other/libk.so": code.library(["sm_86"])}
    assert verdict(files, "sm_86", framework="torch").serves
    for framework in ("jax", "tensorflow"):
        found = verdict(files, "sm_86", framework=framework)
        assert (found.serves, found.reason) == (None, f"no GPU code of {framework} itself was found")


def test_rocblas_without_its_kernel_files_is_not_called_fine(verdict):
    found = verdict(dict.fromkeys(("libtorch_hip.so", "librocblas.so"), code.library(["gfx1030"])), "gfx1030")
    assert (found.serves, found.reason) == (None, "no rocBLAS kernel files were found beside rocBLAS")


@pytest.mark.parametrize("link", ["lib", "site-packages/torch"])
def test_libraries_behind_a_link_are_judged(tmp_path, link):
    code.write_library(tmp_path / "store/libtorch_cuda.so", ["sm_90"])
    code.write_library(tmp_path / "outside.so", ["sm_75"])
    code.write_library(tmp_path / "env/site-packages/libcublas.so", ["sm_86"])
    (tmp_path / "env" / link).symlink_to(tmp_path / "store")
    (tmp_path / "env/lib64").symlink_to(tmp_path)
    assert scan([tmp_path / "env"]).targets == ("sm_86", "sm_90")


@pytest.mark.parametrize(
    ("target", "torch", "serves"),
    [
        ("gfx1201", "2.9.1", False),
        ("gfx1100", "2.13.0", True),
        ("gfx1100", "2.14.0", False),
        ("gfx1030", "2.14.0", True),
    ],
)
def test_hipblaslts_kernels_count_where_that_torch_prefers_it(tmp_path, target, torch, serves):
    code.write_files(tmp_path, code.distribution("torch", torch, rocm_torch(own=[target], rocblas=[target])))
    for inventory in (scan([tmp_path]), scan_framework([tmp_path], "torch")):
        assert judge(inventory, target).serves is serves


def test_a_windows_library_is_named_as_one(tmp_path):
    (problem,) = scan([code.write(tmp_path / "DirectML.dll", b"MZ" + bytes(200))]).problems
    assert "Windows" in problem.message
