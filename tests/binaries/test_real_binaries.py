"""Published wheels and Debian's libraries, and what LLVM's and NVIDIA's own tools say of the same files."""

import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from gpuup.binaries.installed import scan_framework
from gpuup.binaries.scan import scan
from gpuup.binaries.verdict import judge
from tests.helpers.inspecting import COMPILED, SOURCES, entries, only_file
from tests.helpers.real_parts import REAL_CACHE, require, uv

pytestmark = pytest.mark.heavy

SUPPORTED = "908 90a 942 1030 1100 1101 1200 1201"
ALL = (
    "900 906 908 90a 942 950 1010 1011 1012 1030 1031 1032 1033 1034 1035 1036 1100 1101 1102 1103 1150 1151 1152 1153"
)
ALL += " 1200 1201"


def gfx(names):
    return {f"gfx{name}" for name in names.split()}


def output(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def by_llvm(path):
    return Counter(re.findall(r"^hip\S*--(gfx\S+)", output("llvm-readobj-22", "--offloading", path), re.MULTILINE))


def unpacked(requirement):
    folder = REAL_CACHE / "unpacked" / requirement
    uv("pip", "install", "--quiet", "--no-deps", "--python-version=3.12", "--target", folder, requirement)
    return folder


@pytest.fixture(scope="module")
def site_packages(cuda_env):
    return next(cuda_env.glob("lib/*/site-packages"))


@pytest.mark.parametrize(
    ("requirement", "form", "bundles", "targets"),
    [
        ("jax-rocm7-plugin==0.7.1", "bundle", 3, f"{SUPPORTED} 906 950"),
        ("jax-rocm7-plugin==0.10.2", "CCOB v3", 4, f"{ALL} 90c"),
        ("jax-rocm10-plugin==0.12.1.post1", "CCOB v3", 6, f"{ALL} 1250"),
        ("onnxruntime-rocm==1.22.2.post3", "bundle", 95, SUPPORTED),
        ("onnxruntime-migraphx==1.27.1", None, 0, ""),
    ],
)
def test_published_rocm_wheels(requirement, form, bundles, targets):
    require("llvm-readobj-22")
    inventory = scan([unpacked(requirement)])
    assert not inventory.problems
    assert set(inventory.targets) == gfx(targets)
    assert sum(file.containers for file in inventory.files) == bundles
    for file in inventory.files:
        assert file.formats == (form,)
        assert entries(file) == by_llvm(file.path)


def test_debians_rocrand():
    require("llvm-readobj-22", "dpkg")
    listed = subprocess.run(["dpkg", "--listfiles", "librocrand1"], capture_output=True, text=True, check=False).stdout
    if not (paths := re.findall(r"/\S+/librocrand\.so\.1$", listed, re.MULTILINE)):
        require("librocrand1")
    file = only_file(paths[0])
    assert entries(file) == by_llvm(paths[0])
    assert gfx("803 900:xnack- 906:xnack- 908:xnack- 90a:xnack+ 90a:xnack- 1030") <= set(file.targets)


@pytest.mark.parametrize("version", [None, "2", "3"], ids=["plain", "CCOB v2", "CCOB v3"])
def test_freshly_compiled_libraries_read_as_llvm_reads_them(tmp_path, monkeypatch, version):
    require("clang++-22", "ld.lld-22", "llvm-readobj-22")
    monkeypatch.setenv("COMPRESSED_BUNDLE_FORMAT_VERSION", version or "3")
    compile_hip = ["clang++-22", "-x", "hip", "-nogpuinc", "-nogpulib", "-fPIC", "-c", SOURCES / "kernel.hip"]
    lists = ["gfx803,gfx906:xnack-,gfx90a:sramecc+:xnack+,gfx1201", "gfx9-4-generic,gfx11-generic,gfx1201", "gfx1250"]
    for number, targets in enumerate(lists):
        options = [f"-DKERNEL=k{number}", f"--offload-arch={targets}", *(["--offload-compress"] if version else [])]
        output(*compile_hip, *options, "-o", tmp_path / f"{number}.o")
    output("gcc", "-shared", *tmp_path.glob("*.o"), "-o", tmp_path / "libk.so")
    file = only_file(tmp_path / "libk.so")
    assert entries(file) == by_llvm(tmp_path / "libk.so") == Counter(",".join(lists).split(","))
    assert file.formats == (f"CCOB v{version}" if version else "bundle",)


def test_cuda_libraries_read_as_cuobjdump_reads_them(site_packages):
    cuobjdump = next(unpacked("nvidia-cuda-cuobjdump").glob("nvidia/*/bin/cuobjdump"))
    patterns = ("torch/lib/libtorch_cuda*.so", "jax_cuda*_plugin/*.so", "jax_plugins/*/xla_cuda_plugin.so")
    found = [list(site_packages.glob(pattern)) for pattern in patterns]
    assert all(found)
    for path in (COMPILED / "cuda.so", COMPILED / "compressed.fatbin", *(path for paths in found for path in paths)):
        listing = subprocess.run([cuobjdump, "-lelf", "-lptx", path], capture_output=True, text=True, check=False)
        listed = re.findall(r"\.sm_(\d+a?)f?\.(cubin|ptx)$", listing.stdout, re.MULTILINE)
        theirs = Counter(("sm_" if kind == "cubin" else "compute_") + number for number, kind in listed)
        ours = Counter(target.removesuffix("f") for target in entries(only_file(path)).elements())  # it lists no f
        assert ours == theirs, Path(path).name


def test_the_default_torch_serves_current_gpus_and_not_pascal(site_packages):
    inventory = scan_framework([site_packages], "torch")
    verdicts = {gpu: judge(inventory, gpu, framework="torch") for gpu in ("sm_61", "sm_86", "sm_89", "sm_90", "sm_120")}
    assert [gpu for gpu, verdict in verdicts.items() if verdict.serves] == ["sm_86", "sm_89", "sm_90", "sm_120"]
    assert verdicts["sm_61"].serves is False
    assert verdicts["sm_61"].reason.startswith("libtorch_cuda.so has no code for sm_61")


def test_a_whole_real_environment_has_no_false_damage(cuda_env):
    inventory = scan([cuda_env])
    assert not inventory.problems
    assert judge(inventory, "sm_90", framework="jax").serves


def test_frameworks_that_share_their_reading_get_the_same_inventories(cuda_env):
    folders, shared = list(Path(cuda_env).glob("lib/python*/site-packages")), {}
    torch = scan_framework(folders, "torch", already_read=shared)
    read_for_torch = set(shared)
    jax = scan_framework(folders, "jax", already_read=shared)
    assert any(file.path in read_for_torch and file.targets for file in jax.files)
    assert (torch, jax) == (scan_framework(folders, "torch"), scan_framework(folders, "jax"))
