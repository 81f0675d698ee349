"""NVIDIA without NVML, and the host, in synthetic trees."""

import os

import pytest

from gpuup.support.errors import InputError
from gpuup.survey.machine import wsl
from gpuup.survey.machine.tree import Tree
from gpuup.survey.snapshot_group import snapshot_files
from tests.helpers.machines import Sysroot


def test_proc_stands_in_for_nvml(tmp_path):
    snapshot = Sysroot(tmp_path).nvidia("RTX 3090", version="470.82.01", module="proprietary").snapshot()
    (gpu,) = snapshot.gpus
    assert (gpu.name, gpu.target, gpu.runtime_index) == ("NVIDIA GeForce RTX 3090", "sm_86", 0)
    driver = snapshot.nvidia_driver
    assert (driver.version, driver.cuda_version, driver.module, driver.loaded) == (
        "470.82.01",
        "11.4",
        "proprietary",
        True,
    )


def test_a_folder_in_place_of_a_file_leaves_nothing_open(tmp_path):
    (tmp_path / "etc").mkdir()
    before = len(os.listdir("/proc/self/fd"))
    assert Tree(str(tmp_path)).data("/etc") is None
    assert len(os.listdir("/proc/self/fd")) <= before


def test_hidden_files_are_no_snapshots(tmp_path):
    (tmp_path / "._node.json").touch()
    with pytest.raises(InputError, match="holds no snapshot"):
        snapshot_files([tmp_path])


def test_proc_may_not_know_the_model(tmp_path):
    root = Sysroot(tmp_path).nvidia("RTX 5090")
    root.write(
        f"proc/driver/nvidia/gpus/{root.address}/information", "Model: \t Unknown\nGPU UUID: \t GPU-????????-????"
    )
    (gpu,) = root.snapshot().gpus
    assert (gpu.name, gpu.target, gpu.uuid) == ("NVIDIA GeForce RTX 5090", "sm_120", None)


@pytest.mark.parametrize("driver", [None, "nouveau"])
def test_an_nvidia_card_without_its_driver(tmp_path, driver):
    snapshot = Sysroot(tmp_path).nvidia("GTX 1080 Ti", driver=driver).snapshot()
    assert [(gpu.target, gpu.driver, gpu.runtime_index) for gpu in snapshot.gpus] == [("sm_61", driver, None)]
    assert snapshot.nvidia_driver is None


def test_the_systems_id_list_names_what_the_catalog_knows_only_by_chip(tmp_path):
    listing = "\n1002  AMD\n\t249d  Other\n10de  NVIDIA Corporation\n\t249d  GA104M [GeForce RTX 3070 Mobile]\n10df  X"
    (gpu,) = Sysroot(tmp_path).card("10de:249d").write("usr/share/hwdata/pci.ids", listing).snapshot().gpus
    assert (gpu.name, gpu.target) == ("NVIDIA GA104M [GeForce RTX 3070 Mobile]", "sm_86")


def with_library(root, version):
    folder = "usr/lib/x86_64-linux-gnu"
    root.write(f"{folder}/libnvidia-ml.so.{version}")
    return root.link(f"{folder}/libnvidia-ml.so.1", f"/{folder}/libnvidia-ml.so.{version}")


def test_libraries_newer_than_the_loaded_module(tmp_path):
    driver = with_library(Sysroot(tmp_path).nvidia("A100", version="570.86.10"), "580.95.05").snapshot().nvidia_driver
    assert (driver.version, driver.library_version, driver.module) == ("570.86.10", "580.95.05", "open")


def test_a_driver_that_is_installed_and_not_loaded(tmp_path):
    driver = with_library(Sysroot(tmp_path).nvidia("A100", driver=None), "580.95.05").snapshot().nvidia_driver
    assert (driver.version, driver.loaded, driver.library_version) == ("580.95.05", False, None)


def test_jetson(tmp_path):
    root = Sysroot(tmp_path).write("etc/nv_tegra_release", "# R36 (release), REVISION: 4.3, GCID: 1, BOARD: generic")
    root.write("proc/device-tree/compatible", b"nvidia,p3768\0nvidia,tegra234\0")
    snapshot = root.write("proc/device-tree/model", b"NVIDIA Jetson Orin Nano Developer Kit\0").snapshot()
    assert [(gpu.target, gpu.integrated, gpu.memory_bytes) for gpu in snapshot.gpus] == [("sm_87", True, 32 << 30)]
    assert (snapshot.host.jetson, snapshot.host.architecture) == ("36.4.3", "aarch64")
    assert snapshot.nvidia_driver.cuda_version.startswith("12.")


def test_wsl_says_that_it_cannot_see_amd_gpus(tmp_path):
    snapshot = Sysroot(tmp_path, kernel="5.15.167.4-microsoft-standard-WSL2").write("dev/dxg").snapshot()
    assert snapshot.host.wsl
    assert any(gap.fact == "gpus" and "--for-gpu" in gap.reason for gap in snapshot.gaps)


def test_wsl_asks_windows(tmp_path, monkeypatch):
    answer = r"Instance ID:   PCI\VEN_1002&DEV_744C&SUBSYS_0E3B1002&REV_C8\6&1b0c&0&00000009"
    Sysroot(tmp_path).write("pnputil.exe", f"#!/bin/sh\nprintf '%s\\r\\n' '{answer}'", mode=0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    assert [(gpu.name, gpu.runtime_index) for gpu in wsl.read_wsl_gpus(Tree())] == [("AMD Radeon RX 7900 XTX", 0)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_derivative_distribution(tmp_path, encoding):
    text = 'ID=linuxmint\r\nID_LIKE="ubuntu debian"\r\n# a comment\r\nVERSION_ID="22"\r\nUBUNTU_CODENAME=noble\r\n'
    host = Sysroot(tmp_path).write("etc/os-release", text.encode(encoding)).snapshot().host
    assert (host.distribution, host.distribution_like) == ("linuxmint", ("ubuntu", "debian"))
    assert (host.distribution_version, host.base_codename) == ("22", "noble")


def test_the_host(tmp_path):
    root = Sysroot(tmp_path, cpu_flags="pni ssse3 sse4_2").write("run/.containerenv").write("etc/slurm/slurm.conf")
    root.write("usr/lib64/libc.so.6", b"\x7fELF\0GNU C Library (GNU libc) stable release version 2.34.\n")
    root.write("sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c", b"\6\0\0\0\1")
    root.write("proc/cmdline", "root=UUID=1 nomodeset modprobe.blacklist=radeon,snd")
    root.write("etc/modprobe.d/a.conf", "blacklist amdgpu\n# blacklist nvidia\ninstall nvidia-drm /bin/false")
    root.write("lib/modprobe.d/b.conf", "blacklist nouveau").write("etc/modprobe.d/b.conf", "")
    host = root.snapshot().host
    assert (host.glibc, host.cpu_features, host.container) == ("2.34", ("sse3", "ssse3", "sse4_2"), "podman")
    assert (host.scheduler, host.login_node, host.secure_boot) == ("slurm", True, True)
    assert (host.blacklisted_modules, host.kernel_options) == (("amdgpu", "radeon", "nvidia_drm"), ("nomodeset",))


@pytest.mark.parametrize(
    ("login", "accessible", "pending"),
    [({}, False, ()), ({"member_of": ["render"]}, False, ("render",)), ({"groups": ["render"]}, True, ())],
)
def test_access_to_the_device_nodes(tmp_path, login, accessible, pending):
    snapshot = Sysroot(tmp_path).amd("RX 6800", node_mode=0o660).user(**login).snapshot()
    assert [(node.path, node.accessible, node.group) for node in snapshot.host.device_nodes] == [
        ("/dev/kfd", accessible, "render"),
        ("/dev/dri/renderD128", accessible, "render"),
    ]
    assert (snapshot.host.pending_groups, snapshot.gpus[0].runtime_index) == (pending, 0)


def test_every_toolkit_is_listed_once(tmp_path):
    root = Sysroot(tmp_path).write("opt/rocm-6.4.1/.info/version", "6.4.1-83")
    root.write("opt/rocm/core-10.1/bin/hipcc").link("opt/rocm/bin", "core-10.1/bin").link("opt/rocm/core", "core-10.1")
    root.write("usr/local/cuda-12.4/version.json", '{"cuda": {"name": "CUDA SDK", "version": "12.4.1"}}')
    root.link("usr/local/cuda", "/etc/alternatives/cuda").link("etc/alternatives/cuda", "/usr/local/cuda-12.4")
    root.write("opt/cuda/include/cuda.h", "#define CUDA_VERSION 11080").write("usr/local/cuda-9.0/leftover")
    root.link("usr/bin/hipcc", "/opt/rocm/bin/hipcc").write("usr/bin/ptxas", "#!/bin/sh\nexec /opt/cuda/bin/ptxas")
    assert {(kit.kind, kit.path, kit.version) for kit in root.snapshot().toolkits} == {
        ("rocm", "/opt/rocm-6.4.1", "6.4.1"),
        ("rocm", "/opt/rocm/core-10.1", "10.1"),
        ("cuda", "/usr/local/cuda-12.4", "12.4.1"),
        ("cuda", "/opt/cuda", "11.8"),
    }


def test_the_network(tmp_path):
    root = Sysroot(tmp_path).rdma_port().rdma_port("mlx5_1", layer="Ethernet", active=False, rate="2.5 Gb/sec (1X SDR)")
    for name, kind, speed in (("ib0", 32, 200000), ("docker0", 1, -1), ("veth12ab", 1, 10000)):
        root.write(f"sys/class/net/{name}/type", kind).write(f"sys/class/net/{name}/speed", speed)
    root.write("proc/self/limits", "Max locked memory         65536                65536                bytes")
    network = root.write("proc/mounts", "shm /dev/shm tmpfs rw,nosuid,size=65536k 0 0").snapshot().network
    assert [(port.kind, port.active, port.rate_gbps) for port in network.ports] == [
        ("InfiniBand", True, 200),
        ("RoCE", False, 2.5),
    ]
    assert [(item.name, item.kind, item.speed_mbps) for item in network.interfaces] == [
        ("docker0", "virtual", None),
        ("ib0", "infiniband", 200000),
    ]
    assert (network.memlock_bytes, network.shm_bytes) == (64 << 10, 64 << 20)


def test_variables_leave_secrets_out(tmp_path, monkeypatch):
    settings = {"NCCL_SOCKET_IFNAME": "ib0", "CUDA_VISIBLE_DEVICES": "", "NVIDIA_API_KEY": "x", "TF_VAR_db": "x"}
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    variables = Sysroot(tmp_path).snapshot().variables
    assert settings.keys() & variables.keys() == {"NCCL_SOCKET_IFNAME", "CUDA_VISIBLE_DEVICES"}


def test_garbage_in_any_file_is_survived(tmp_path):
    root = Sysroot(tmp_path).amd("MI300X").nvidia("H100").user().rdma_port()
    for path in [path for path in tmp_path.rglob("*") if path.is_file()]:
        original = path.read_bytes()
        for garbage in (b"", b"\xff\xfe\x00\xd8 -1", original.replace(b" ", b" -"), original.replace(b"1", b"9" * 19)):
            path.write_bytes(garbage)
            assert root.snapshot().origin == "sysroot"
        path.write_bytes(original)


def test_links_and_pipes_cannot_trap_it(tmp_path):
    root = Sysroot(tmp_path).link("proc/cmdline", "cmdline")
    (tmp_path / "etc/os-release").unlink()
    root.link("etc/os-release", "../../../../../../../../usr/lib/os-release")
    os.mkfifo(tmp_path / "proc/modules")
    assert root.snapshot().host.distribution is None
