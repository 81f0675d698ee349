"""Real wheels, held against simulated AMD GPUs and a stand-in for NVIDIA's driver. No kernel runs."""

import glob
import re
import subprocess
import sys

import pytest
from msgspec.structs import replace

from gpuup.catalog.startups import startups
from gpuup.survey.environment.interpreter import read_environment
from gpuup.survey.environment.stacks import add_stacks
from gpuup.survey.environment.startup import find_files
from gpuup.survey.environment.xla import refused_flags
from tests.doctor.cases import alarms
from tests.doctor.elf_files import fake_libcuda, library
from tests.helpers.gpu_code import fatbin
from tests.helpers.gpu_faults import FAULTS, stage
from tests.helpers.machines import machine
from tests.helpers.real_parts import REAL_CACHE, real_environment
from tests.helpers.simulator import on_simulated

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def rocm_env():
    packages = ("jax==0.10.2", "jax-rocm7-plugin==0.10.2", "jax-rocm7-pjrt==0.10.2", "onnxruntime-migraphx==1.27.1")
    return real_environment(REAL_CACHE / "rocm", packages)


@pytest.fixture
def on_amd(gpuup):
    def errors(targets, *arguments, inside=(), **variables):
        prefix = (*on_simulated(*targets.split()), *inside)
        ran = gpuup("doctor", "--json", *arguments, prefix=prefix, env=variables)
        return [found["id"] for found in ran.json["findings"] if found["severity"] == "error"]

    return errors


def test_a_cuda_wheel_on_an_amd_machine(on_amd, cuda_env):
    assert on_amd("gfx1100", "--env", cuda_env) == ["cuda-wheel-on-amd"] * 2


def test_a_rocm_plugin_without_its_libraries(on_amd, rocm_env):
    assert on_amd("gfx1100", "jax", "--env", rocm_env) == ["rocm-lib-not-installed"]


def test_onnxruntime_without_migraphx(on_amd, rocm_env):
    assert on_amd("gfx1100", "onnxruntime", "--env", rocm_env) == ["migraphx-not-installed"]


def test_no_access_to_kfd(on_amd, rocm_env, tmp_path):
    (tmp_path / "kfd").touch(mode=0o060)
    without_privilege = ("bwrap", "--dev-bind", "/", "/", "--bind", tmp_path / "kfd", "/dev/kfd", "--cap-drop", "ALL")
    assert on_amd("gfx1100", "--env", rocm_env, inside=without_privilege)[0] in (
        "kfd-permission",
        "container-gpu-group",
    )


@pytest.mark.parametrize(("value", "cause"), [("11.0.0", "wrong-gfx-override"), ("gfx1030", "malformed-gfx-override")])
def test_a_wrong_override(value, cause, on_amd, rocm_env):
    assert on_amd("gfx1031", "--env", rocm_env, HSA_OVERRIDE_GFX_VERSION=value)[0] == cause


def test_an_integrated_gpu_first(on_amd, rocm_env):
    assert on_amd("gfx1035 gfx1030", "--env", rocm_env)[0] == "igpu-selected"
    assert "igpu-selected" not in on_amd("gfx1035 gfx1030", "--env", rocm_env, ROCR_VISIBLE_DEVICES="1")


def test_the_real_hip_runtime_is_asked(on_amd, tmp_path, monkeypatch):
    """A synthetic torch, linked against the system's HIP."""
    hip = next(iter(glob.glob("/usr/lib/*/libamdhip64.so.?")), None) or pytest.skip("needs Debian's libamdhip64")
    library(tmp_path / "site/torch/lib/libtorch_global_deps.so", needs=[hip])
    (tmp_path / "site/torch/version.py").write_text("hip = '5.2.0'")
    (tmp_path / "site/torch-2.9.dist-info").mkdir()
    (tmp_path / "site/torch-2.9.dist-info/METADATA").write_text("Name: torch\nVersion: 2.9\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    arguments = ("torch", "--python", sys.executable)
    assert on_amd("gfx1030", *arguments) == []
    assert on_amd("gfx1030", *arguments, HIP_VISIBLE_DEVICES="1") == ["visible-devices-hides-gpu"]
    assert on_amd("gfx1100", *arguments) == ["runtime-does-not-start"]  # HIP 5.2 does not know it


@pytest.fixture
def on_nvidia(tmp_path):
    def findings(env, gpu="H100", variables=(), **driver):
        variables = dict(variables)
        fake_libcuda(tmp_path / "driver", **driver)
        variables["LD_LIBRARY_PATH"] = f"{variables.get('LD_LIBRARY_PATH', '')}:{tmp_path}/driver".lstrip(":")
        snapshot = replace(
            machine(gpu), origin="live", variables=variables, environment=read_environment(env / "bin/python")
        )
        return alarms(add_stacks(snapshot))

    return findings


def test_healthy_wheels_raise_no_alarm(on_nvidia, cuda_env):
    assert on_nvidia(cuda_env, "RTX 3090") == []


def test_the_kernels_in_the_wheels_decide(on_nvidia, cuda_env):
    found = on_nvidia(cuda_env, "GTX 1080")
    assert [(one.id, one.frameworks) for one in found] == [
        ("gpu-too-old-for-wheel", (name,)) for name in ("torch", "jax")
    ]


def test_a_variable_that_upsets_the_driver_is_found_by_trial(on_nvidia, cuda_env):
    variables = {"CUDA_DEVICE_ORDER": "pci", "CUDA_CACHE_DISABLE": "1"}
    (found,) = on_nvidia(cuda_env, variables=variables, upset_by="CUDA_DEVICE_ORDER")
    assert found.commands == ("unset CUDA_DEVICE_ORDER",)


def test_the_flags_called_unknown_are_those_that_xla_refuses(cuda_env):
    environment = read_environment(cuda_env / "bin/python")
    descriptor = next(cuda_env.glob("lib/*/site-packages/jaxlib/libjax_common.so")).read_bytes()
    descriptor = descriptor.partition(b"\x0cDebugOptions\x12")[2][:100_000]
    retired = [name[: size[0]].decode() for size, name in re.findall(rb"R(.)(?=(xla_\w+))", descriptor, re.DOTALL)]
    flags = " ".join(f"--{name}=1" for name in (*retired[::3], "xla_gpu_autotune_level", "xla_dump_hlo_as_text"))
    startup = next(one for one in startups() if one.id == "jax-cpu")
    unknown = refused_flags(flags, find_files(environment, *startup.xla))[0]
    variables = {"XLA_FLAGS": flags, "JAX_PLATFORMS": "cpu"}
    command = [environment.python, "-c", "import jax; jax.devices()"]
    said = subprocess.run(command, env=variables, capture_output=True, text=True, check=False).stderr
    assert len(unknown) > 20
    assert set(unknown) == set(re.findall(r"--\w+=1", said.partition("Unknown flags")[2]))


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [("JAX_ENABLE_X64", "ON", "enabled"), ("JAX_DEFAULT_MATMUL_PRECISION", "highest", "fp32")],
)
def test_the_values_called_bad_are_those_that_jax_refuses(name, good, bad, on_nvidia, cuda_env):
    assert on_nvidia(cuda_env, variables={name: good}) == []
    assert [found.commands for found in on_nvidia(cuda_env, variables={name: bad})] == [(f"unset {name}",)]
    command = [cuda_env / "bin/python", "-c", "import jax"]
    assert "ValueError" in subprocess.run(command, env={name: bad}, capture_output=True, text=True, check=False).stderr


def test_a_driver_that_crashes_is_a_finding(on_nvidia, cuda_env):
    (found,) = on_nvidia(cuda_env, crash=True)
    assert "SIGSEGV" in found.summary


@pytest.mark.parametrize(
    "name",
    [
        "stub-libcuda",
        "removed-xla-flag",
        "xla-flag-bad-value",
        "allocator-option",
        "torch-logs",
        "harmless-tuning",
        "harmless-cudnn",
    ],
)
def test_faults_that_need_no_gpu_to_stage(name, on_nvidia, cuda_env, tmp_path):
    staged = stage(FAULTS[name], cuda_env, tmp_path / "fault", clone=False)
    assert tuple(found.id for found in on_nvidia(cuda_env, variables=staged.variables)) == FAULTS[name].causes


@pytest.mark.parametrize(
    ("symbol", "cause"),
    [
        ("_ZN3c1019UndefinedTensorImpl10_singletonE", None),
        ("_ZN3c104cuda18OnlyInAnotherTorchEi", "extension-torch-mismatch"),
        ("_ZN3c105ErrorC2ENS_14SourceLocationESs", "cxx11-abi-mismatch"),
    ],
)
def test_an_extension_against_the_real_torch(symbol, cause, on_nvidia, cuda_env, tmp_path, monkeypatch):
    core = next(cuda_env.glob("lib/*/site-packages/torch/lib/libc10.so"))
    kernels = f'__attribute__((section(".nv_fatbin"))) char kernels[] = {{{",".join(map(str, fatbin(["sm_90"])))}}};'
    source = f"extern int {symbol}; void *p = &{symbol}; {kernels}"
    extension = library(tmp_path / "site/flash_attn_2_cuda.abi3.so", source, needs=[core])
    (tmp_path / "site/flash_attn-2.8.3.dist-info").mkdir()
    (tmp_path / "site/flash_attn-2.8.3.dist-info/METADATA").write_text("Name: flash-attn\nVersion: 2.8.3\n")
    monkeypatch.setenv("PYTHONPATH", str(extension.parent))
    code = f"import ctypes; ctypes.CDLL({str(core)!r}, ctypes.RTLD_GLOBAL); ctypes.CDLL({str(extension)!r})"
    really_loads = subprocess.run([cuda_env / "bin/python", "-c", code], check=False).returncode == 0
    assert [found.id for found in on_nvidia(cuda_env)] == ([] if really_loads else [cause])
    assert really_loads == (cause is None)
