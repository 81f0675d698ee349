"""Drivers, device nodes, containers, WSL2 and visibility, on synthetic machines."""

import pytest
from msgspec.structs import replace

from gpuup.binaries.loader_result import TakenLibrary
from gpuup.doctor.diagnose import diagnose
from gpuup.survey.environment.evidence import Assignment, RuntimeAnswer
from gpuup.survey.environment.settings import Settings
from gpuup.survey.machine.facts import DeviceNode, NvidiaDriver
from gpuup.survey.snapshot import Snapshot
from tests.doctor.cases import SITE, alarms, cuda_says, examined, missing, only, served, stack, unserved
from tests.helpers.machines import Sysroot, machine, with_gpu

TORCH, ROCM_TORCH = stack("torch"), stack("torch", "amd")
NO_LIBCUDA = RuntimeAnswer(failure="libcuda.so.1: cannot open shared object file")


def on_host(snapshot, **fields):
    return replace(snapshot, host=replace(snapshot.host, **fields))


def without_module(gpu, driver=None, **host):
    base = with_gpu(machine(gpu, host={"kernel": "6.8.0-45", **host}), driver=driver, runtime_index=None, kfd_node=None)
    installed = base.nvidia_driver and replace(base.nvidia_driver, loaded=False)
    return on_host(replace(base, nvidia_driver=installed, amd_driver=None), device_nodes=())


@pytest.mark.parametrize(
    "snapshot",
    [
        examined(["RTX 3090"], TORCH, stack("jax")),
        examined(["RX 6800"], ROCM_TORCH),
        examined(["H100"] * 8, TORCH, variables={"CUDA_VISIBLE_DEVICES": "3,1", "SLURM_JOB_ID": "1"}),
        examined(["RTX 3090"], TORCH, stack("onnxruntime", None)),
        examined(["RTX 3090"], stack("torch", None), env={"settings": Settings(cpu=True, on_cpu=("torch",))}),
        examined(["RTX 3090"]),
        examined(["gfx1036"], stack("torch", None)),
        examined(["gfx1151"], ROCM_TORCH),
        examined(["RX 6800", "gfx1036"], ROCM_TORCH),
        examined(["RX 6700 XT"], ROCM_TORCH, variables={"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}),
        examined(with_gpu(machine("RTX 3090", "gfx1036"), 1, runtime_index=None, kfd_node=None), TORCH),
        examined(with_gpu(machine("RTX 3090", "RTX 3090"), 1, runtime_index=None, driver="vfio-pci"), TORCH),
        examined(machine("RTX 3090", host={"secure_boot": True, "container": "docker"}), TORCH),
        examined(Snapshot(origin="file"), stack("torch", None), stack("jax", None)),
        examined(Snapshot(origin="file"), stack("tensorflow", failures=(missing("libcudart.so.12"),))),
        examined(
            on_host(Snapshot(origin="file"), login_node=True), stack("torch", failures=(missing("libcuda.so.1"),))
        ),
        examined(on_host(Snapshot(origin="file"), wsl=True), stack("torch", None)),
    ],
)
def test_a_healthy_machine_gets_no_error_or_warning(snapshot):
    assert alarms(snapshot) == []


@pytest.mark.parametrize(
    ("base", "around", "cause"),
    [
        (without_module("RTX 3090"), {}, "nvidia-driver-not-loaded"),
        (replace(without_module("RTX 3090", secure_boot=True), nvidia_driver=None), {}, "nvidia-driver-not-loaded"),
        (without_module("RTX 3090", "nouveau"), {}, "nouveau-in-use"),
        (without_module("RTX 3090", "vfio-pci"), {}, "gpu-bound-to-vfio"),
        (without_module("RTX 3090", secure_boot=True), {}, "secure-boot-unsigned-module"),
        (without_module("RTX 3090", blacklisted_modules=("nvidia",)), {}, "nvidia-module-blacklisted"),
        (without_module("RTX 3090"), {"module_files": {}, "has_kernel_headers": False}, "kernel-headers-missing"),
        (without_module("RTX 3090"), {"module_files": {}, "has_kernel_headers": True}, "module-not-built-for-kernel"),
        (replace(without_module("GTX 1080"), nvidia_driver=NvidiaDriver(version="595.1")), {}, "driver-dropped-gpu"),
        (
            replace(without_module("RTX 5090"), nvidia_driver=NvidiaDriver(version="580.1", module="proprietary")),
            {},
            "nvidia-open-module-needed",
        ),
        (without_module("RX 6800"), {}, "amdgpu-not-loaded"),
        (without_module("RX 6800", kernel_options=("nomodeset",)), {}, "amdgpu-nomodeset"),
        (without_module("RX 6800", blacklisted_modules=("amdgpu",)), {}, "amdgpu-blacklisted"),
        (
            without_module("RX 6800", secure_boot=True),
            {"module_files": {"amdgpu": "updates/dkms/amdgpu.ko"}},
            "secure-boot-unsigned-module",
        ),
        (
            without_module("RX 6800", secure_boot=True),
            {"module_files": {"amdgpu": "kernel/drivers/gpu/drm/amd/amdgpu/amdgpu.ko"}},
            "amdgpu-not-loaded",
        ),
        (
            without_module("RX 6800"),
            {"kernel_messages": ("kfd kfd: amdgpu: skipped device 1002:73bf, PCI rejects atomics 0<92",)},
            "pcie-atomics",
        ),
    ],
)
def test_the_reason_for_a_missing_module_comes_first_and_the_rest_folds_under_it(base, around, cause):
    is_nvidia = base.gpus[0].vendor == "nvidia"
    built = stack("torch", failures=(missing("libcuda.so.1"),), runtime="12.6") if is_nvidia else ROCM_TORCH
    found = only(examined(base, built, around=around, cuda=NO_LIBCUDA if is_nvidia else None), cause)
    assert all(remedy.needs_root for remedy in found.remedies)
    assert not is_nvidia or "libcuda-missing" in [consequence.id for consequence in found.consequences]


@pytest.mark.parametrize(
    ("distribution", "command"),
    [("ubuntu", "sudo apt-get install linux-headers-6.8.0-45"), ("fedora", "sudo dnf install kernel-devel-6.8.0-45")],
)
def test_a_fix_uses_this_machines_package_manager_and_kernel(distribution, command):
    base = without_module("RTX 3090", distribution=distribution, distribution_like=())
    snapshot = examined(base, around={"module_files": {}, "has_kernel_headers": False})
    assert only(snapshot, "kernel-headers-missing").commands[0] == command


def test_a_card_that_kfd_skipped(tmp_path):
    only(Sysroot(tmp_path / "a").amd("RX 580", kfd=False).snapshot(), "pcie-atomics")
    only(Sysroot(tmp_path / "b").amd("RX 6800", kfd=False).snapshot(), "driver-did-not-take-gpu")
    only(Sysroot(tmp_path / "c", kernel="5.15.0").amd("RX 9070", kfd=False).snapshot(), "kernel-too-old-for-gpu")


def test_groups(tmp_path):
    def login(name, **user):
        return Sysroot(tmp_path / name).amd("RX 6800", node_mode=0o660).user(**user).snapshot()

    assert alarms(login("member", groups=["render"])) == []
    assert only(login("outsider"), "kfd-permission").commands == ('sudo usermod -aG render "$USER"',)
    assert only(login("stale", member_of=["render"]), "kfd-permission").commands == ("newgrp render",)
    in_docker = on_host(login("docker"), container="docker")
    assert f"--group-add {in_docker.host.device_nodes[0].group_id}" in only(in_docker, "container-gpu-group").fix


def closed(snapshot, mode):
    nodes = (
        DeviceNode(path=node.path, accessible=False, mode=mode, group="video") for node in snapshot.host.device_nodes
    )
    return on_host(snapshot, device_nodes=tuple(nodes), groups=("ada",))


@pytest.mark.parametrize(
    ("base", "cause"),
    [
        (machine("RX 6800", host={"container": "docker", "device_nodes": ()}), "container-missing-devices"),
        (machine("RTX 3090", host={"container": "docker", "device_nodes": ()}), "container-gpu-not-passed"),
        (closed(machine("RTX 3090", host={"container": "docker"}), 0o666), "container-cgroup-reload"),
        (closed(machine("RTX 3090", host={"container": "podman", "selinux": True}), 0o666), "container-selinux"),
        (closed(machine("RTX 3090"), 0o660), "nvidia-device-permission"),
    ],
)
def test_device_nodes(base, cause):
    only(examined(base, cuda=cuda_says(100)), cause)


def test_wsl():
    dxg = {"wsl": True, "device_nodes": (DeviceNode(path="/dev/dxg", accessible=True),)}
    nvidia, amd = machine("RTX 3090", host=dxg), machine("RX 7900 XTX", host=dxg)
    assert alarms(examined(nvidia, TORCH)) == []
    only(examined(nvidia, TORCH, cuda=cuda_says(100)), "wsl-linux-driver-installed")
    lost = stack("torch", failures=(missing("libcuda.so.1", elsewhere=("/usr/lib/wsl/lib/libcuda.so.1",)),))
    found = only(examined(nvidia, lost, cuda=NO_LIBCUDA), "wsl-libcuda-not-found")
    assert found.commands == ("export LD_LIBRARY_PATH=/usr/lib/wsl/lib",)
    bundled = TakenLibrary(name="libhsa-runtime64.so", path=f"{SITE}/torch/lib/libhsa-runtime64.so", via="RPATH")
    built = stack("torch", "amd", runtime="6.4", libraries=(bundled,))
    only(examined(amd, built, packages={"typing-extensions": "4.12"}), "wsl-bundled-hsa-runtime")


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (cuda_says(802), "fabric-manager-not-running"),
        (cuda_says(803), "driver-library-mismatch"),
        (cuda_says(803, "/usr/local/cuda/compat/libcuda.so.550"), "cuda-compat-shadows-driver"),
        (cuda_says(804, "/usr/local/cuda/compat/libcuda.so.550"), "forward-compat-unsupported-gpu"),
        (cuda_says(999), "uvm-broken-after-suspend"),
        (cuda_says(46), "gpu-busy"),
        (cuda_says(34), "stub-libcuda"),
        (cuda_says(3), "runtime-does-not-start"),
        (RuntimeAnswer(library="/lib/libcuda.so.1", failure="it timed out after 45 s"), "runtime-does-not-start"),
    ],
)
def test_what_cuinit_answers(answer, cause):
    only(examined(["H100"], TORCH, cuda=answer), cause)


def test_the_path_of_a_libcuda_to_preload_is_not_taken_for_a_pattern():
    lost = stack("torch", failures=(missing("libcuda.so.1", elsewhere=("/opt/lib[64]/libcuda.so.1",)),))
    found = only(examined(["H100"], lost, cuda=RuntimeAnswer(failure="it is not found")), "libcuda-missing")
    assert found.remedies[0].preload == {"torch": ("/opt/lib[[]64]/libcuda.so.1",)}


def test_an_old_driver_counts_unless_a_compatibility_package_makes_up_for_it():
    old = machine("A100", driver="535.183.01")
    assert "580" in only(examined(old, TORCH), "driver-too-old").fix
    assert alarms(examined(old, stack("torch", runtime="12.8"))) == []
    assert alarms(examined(old, TORCH, cuda=replace(cuda_says(0), devices=1, cuda_version="13.0"))) == []


def test_a_full_gpu_is_a_risk_and_a_busy_one_is_not():
    def using(size):
        return examined(with_gpu(machine("RTX 3090"), memory_bytes=24 << 30, memory_used_bytes=size), TORCH)

    only(using((24 << 30) - (100 << 20)), "gpu-out-of-memory", "warning")
    assert alarms(using(20 << 30)) == []


@pytest.mark.parametrize(
    ("variables", "unset"),
    [
        ({"HIP_VISIBLE_DEVICES": "2"}, ["HIP_VISIBLE_DEVICES"]),
        ({"CUDA_VISIBLE_DEVICES": "-1"}, ["CUDA_VISIBLE_DEVICES"]),
        ({"ROCR_VISIBLE_DEVICES": "1", "HIP_VISIBLE_DEVICES": "1"}, ["HIP_VISIBLE_DEVICES"]),
        ({"ROCR_VISIBLE_DEVICES": "7", "HIP_VISIBLE_DEVICES": "0"}, ["ROCR_VISIBLE_DEVICES"]),
        ({"ROCR_VISIBLE_DEVICES": "7", "HIP_VISIBLE_DEVICES": "7"}, ["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"]),
    ],
)
def test_only_the_variables_at_fault_are_unset(variables, unset):
    found = only(examined(["RX 6800"] * 2, ROCM_TORCH, variables=variables), "visible-devices-hides-gpu")
    assert found.remedies[0].shell_variables == dict.fromkeys(unset)


def test_a_schedulers_choice_of_gpus_is_never_undone():
    snapshot = examined(
        ["H100"], TORCH, variables={"CUDA_VISIBLE_DEVICES": "", "SLURM_JOB_ID": "7"}, cuda=cuda_says(100)
    )
    found = only(snapshot, "visible-devices-hides-gpu")
    assert "--gpus" in found.fix
    assert not found.remedies


def test_a_job_that_asked_for_no_gpu():
    base = with_gpu(machine("H100", host={"scheduler": "slurm"}), runtime_index=None)
    assert "--gpus" in only(examined(base, TORCH, variables={"SLURM_JOB_ID": "7"}, cuda=cuda_says(100)), "no-gpu").fix


def test_the_fix_says_where_the_variable_is_set():
    def fix(**fields):
        return only(examined(["H100"], TORCH, cuda=cuda_says(100), **fields), "visible-devices-hides-gpu")

    hidden = {"CUDA_VISIBLE_DEVICES": "3"}
    lines = [
        Assignment(variable="CUDA_VISIBLE_DEVICES", value=value, file="/home/user/.bashrc", line=line)
        for value, line in (('"3"', 41), ("0", 50))
    ]
    assert "/home/user/.bashrc, line 41" in fix(variables=hidden, around={"assignments": lines}).fix
    assert "container was started" in fix(variables=hidden, around={"container_variables": tuple(hidden)}).fix
    stored = examined(["H100"], stack("jax"), env={"settings": Settings(variables={"JAX_PLATFORMS": "cpu"})})
    assert only(stored, "jax-platforms-cpu").remedies[0].stored_variables == {"JAX_PLATFORMS": None}


def test_an_integrated_gpu_first():
    found = only(examined(["gfx1036", "RX 7900 XTX"], ROCM_TORCH), "igpu-selected")
    assert found.remedies[0].stored_variables == {"ROCR_VISIBLE_DEVICES": "1", "HIP_VISIBLE_DEVICES": "0"}
    assert alarms(examined(["gfx1036", "RX 7900 XTX"], ROCM_TORCH, variables={"HIP_VISIBLE_DEVICES": "1"})) == []
    without_its_code = stack("torch", "amd", kernels=(unserved("gfx1036", "gfx1100"), served("gfx1100")))
    only(examined(["RX 7900 XTX", "gfx1036"], without_its_code), "igpu-selected", "warning")


@pytest.mark.parametrize(
    ("gpu", "value", "cause", "severity"),
    [
        ("RX 6800", "11.0.0", "wrong-gfx-override", "error"),
        ("RX 5700 XT", "10.3.0", "wrong-gfx-override", "error"),
        ("RX 7600", "11.0.0", "wrong-gfx-override", "warning"),
        ("RX 6700 XT", "gfx1030", "malformed-gfx-override", "error"),
    ],
)
def test_overrides(gpu, value, cause, severity):
    only(examined([gpu], ROCM_TORCH, variables={"HSA_OVERRIDE_GFX_VERSION": value}), cause, severity)


def test_a_wrong_override_is_replaced_by_the_one_that_the_build_needs():
    built = stack("torch", "amd", kernels=(unserved("gfx1031", "gfx1030", override="gfx1030"), unserved("gfx1100")))
    found = only(
        examined(["RX 6700 XT"], built, variables={"HSA_OVERRIDE_GFX_VERSION": "11.0.0"}), "wrong-gfx-override"
    )
    assert found.commands == ("export HSA_OVERRIDE_GFX_VERSION=10.3.0",)
    assert [consequence.id for consequence in found.consequences] == ["no-kernels-for-arch"]


def test_no_gpu_is_a_note():
    assert [(found.id, found.severity) for found in diagnose(Snapshot(origin="file"))] == [("no-gpu", "note")]
