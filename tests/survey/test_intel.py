"""Intel's GPUs through every layer. All machines here are synthetic."""

import os
import runpy
import sys
from unittest.mock import Mock

import pytest
from msgspec import structs

from gpuup.catalog.gpu_names import find_model, is_unserved, parse_gpu
from gpuup.doctor.diagnose import diagnose
from gpuup.probes.distributed import join
from gpuup.survey.environment.evidence import RuntimeAnswer, Stack, Surroundings
from gpuup.survey.machine.runtimes import ask_runtime
from gpuup.survey.selection import select_gpus, variables_for
from tests.helpers.machines import Sysroot, machine
from tests.helpers.plans import plan_for, refusal, requirements
from tests.host.planned import advice, commands, fresh, installed, planned

A770, B580, MAX_1550 = "8086:56a0", "8086:e20b", "8086:0bd5"
METEOR_LAKE, IRIS_XE, NPU = "8086:7d55", "8086:9a49", "8086:7d1d"
LIBRARY_PATH = {"LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")}
XPU_TORCH = Stack(framework="torch", package="torch", version="2.16.0+xpu", build="torch-xpu", vendor="intel")


def with_intel(root, pci_id, *, driver="i915", minor=140, mode=0o666, **files):
    root.card(pci_id, driver=driver, **files)
    if driver:
        root.write(f"{root.folder}/drm/renderD{minor}/dev").write(f"dev/dri/renderD{minor}", mode=mode)
    return root


def causes(snapshot, *, stacks=(XPU_TORCH,), answer=None, **variables):
    around = Surroundings(runtimes={"intel": answer} if answer else {})
    found = diagnose(structs.replace(snapshot, stacks=stacks, surroundings=around, variables=variables))
    return [each.id for each in found if each.severity == "error"]


@pytest.mark.parametrize(
    ("text", "target"),
    [
        ("Arc A770", "dg2"),
        ("Intel(R) Arc(TM) A750 Graphics", "dg2"),
        ("ASRock Intel Arc B580 Challenger 12GB OC", "bmg"),
        ("03:00.0 VGA compatible controller: Intel Corporation Device e20b", "bmg"),
        ("Intel Corporation Meteor Lake-P [Intel Arc Graphics] (rev 08)", "mtl-h"),
        ("Intel(R) Data Center GPU Max 1100", "pvc"),
        ("Intel(R) Graphics [0xe20b]", "bmg"),
        ("Mesa Intel(R) Graphics (BMG G21)", "bmg"),
        ("Intel Corporation Arrow Lake-P [Intel Graphics] (rev 03)", "arl-h"),
        ("Arc 140V", "lnl-m"),
        ("Arc Pro A40", "dg2"),
        ("A40", "sm_86"),
        ("Intel Core i7, Intel UHD Graphics, RTX 3060", "sm_86"),
    ],
)
def test_names(text, target):
    assert parse_gpu(text).target == target
    assert not is_unserved(text)


@pytest.mark.parametrize("name", ["Intel(R) Graphics", "Intel(R) Arc(TM) Graphics", "AMD Radeon(TM) Graphics"])
def test_a_name_that_many_gpus_share_gets_no_plan(here, name):
    ran = here("install", "torch", "--for-gpu", name, "--dry-run", "--offline")
    assert ran.status == 2 and "does not say which GPU it is" in ran.stderr and "lspci -nn" in ran.stderr


@pytest.mark.parametrize("name", ["Iris Xe", "Intel(R) UHD Graphics 770", "Intel(R) Graphics [0x9a49]", IRIS_XE])
def test_older_graphics_are_named_and_get_cpu_builds(name):
    plan = plan_for(machine(name), "torch")
    assert requirements(plan)[0].endswith("+cpu")
    assert f"{name} is not served." in plan.notes


def test_detection_sets_older_graphics_aside_and_ignores_the_npu(tmp_path):
    root = with_intel(Sysroot(tmp_path), IRIS_XE).card(NPU, pci_class="0x120000")
    root.write("usr/share/misc/pci.ids", "#\n8086  Intel Corporation\n\t9a49  TigerLake-LP GT2 [Iris Xe Graphics]")
    snapshot = root.snapshot()
    assert (snapshot.gpus, snapshot.gaps) == ((), Sysroot(tmp_path / "bare").snapshot().gaps)
    assert snapshot.unserved_gpus == ("Intel TigerLake-LP GT2 [Iris Xe Graphics]",)
    assert requirements(plan_for(snapshot, "torch"))[0].endswith("+cpu")


def test_discrete_cards_and_their_tiles_are_numbered_first(tmp_path):
    tiles = {f"drm/card1/gt/gt{number}/id": number for number in (0, 1)}
    snapshot = with_intel(with_intel(Sysroot(tmp_path), METEOR_LAKE, **tiles), MAX_1550, minor=141, **tiles).snapshot()
    assert [(gpu.target, gpu.runtime_index, gpu.render_node[-3:]) for gpu in snapshot.gpus] == [
        ("pvc", 0, "141"),
        ("pvc", 1, "141"),
        ("mtl-h", 2, "140"),
    ]
    assert variables_for(snapshot.gpus[1:2], snapshot) == {"ZE_AFFINITY_MASK": "1"}


@pytest.mark.parametrize("integrated", [METEOR_LAKE, IRIS_XE])
@pytest.mark.parametrize(
    "with_card",
    [
        lambda root: root.nvidia("RTX 3090"),
        lambda root: root.nvidia("RTX 3090", driver="nouveau"),
        lambda root: root.amd("RX 6800"),
        lambda root: with_intel(root, B580, driver="xe", minor=128),
    ],
)
def test_an_integrated_gpu_changes_no_plan(tmp_path, with_card, integrated):
    root = with_card(Sysroot(tmp_path))
    before = plan_for(root.snapshot(), "torch"), commands(planned(root))
    with_intel(root, integrated)
    assert (plan_for(root.snapshot(), "torch"), commands(planned(root))) == before


def test_a_hidden_card_is_not_replaced_by_the_integrated_gpu():
    snapshot = machine("RTX 3090", "Arc 140V", variables={"CUDA_VISIBLE_DEVICES": ""})
    assert "hidden by CUDA_VISIBLE_DEVICES" in refusal(snapshot, "torch").message


def test_a_container_without_the_render_node(tmp_path):
    def container(name, pci_id):
        root = with_intel(Sysroot(tmp_path / name), pci_id).write(".dockerenv")
        (root.root / "dev/dri/renderD140").unlink()
        return root.snapshot()

    assert requirements(plan_for(container("laptop", METEOR_LAKE), "torch"))[0].endswith("+cpu")
    assert causes(container("desktop", A770)) == ["container-gpu-not-passed"]


def test_an_image_gets_the_compute_runtime(gpuup):
    shown = gpuup("image", "build", "torch", "--for-gpu", "Arc A770", "--dry-run", "--offline").stdout
    assert "FROM docker.io/library/ubuntu:26.04" in shown
    assert "libze-intel-gpu1" in shown


def test_an_empty_mask_hides_nothing():
    assert len(select_gpus(machine("Arc A770", variables={"ZE_AFFINITY_MASK": ""}))) == 1


def test_both_frameworks_are_planned_together_with_the_caution():
    plan = plan_for(machine("Arc A770"), "torch", "onnxruntime")
    assert plan.packages[0].requirement.endswith("+xpu")
    assert plan.packages[0].index.endswith("/whl/xpu")
    assert any(line.startswith("onnxruntime-ep-openvino") for line in requirements(plan))
    assert any("never been run on an Intel GPU" in note for note in plan.notes)


def test_doctor_finds_each_fault_of_the_driver(tmp_path):
    healthy = with_intel(Sysroot(tmp_path / "healthy"), A770).snapshot()
    assert causes(healthy, answer=RuntimeAnswer(status=0, devices=1)) == []
    assert causes(healthy, answer=RuntimeAnswer(failure="no libze_loader")) == ["intel-compute-runtime-missing"]
    finds_none = RuntimeAnswer(status=0x78000001, devices=0)
    assert causes(healthy, answer=finds_none) == ["intel-driver-too-old"]
    assert causes(healthy, answer=finds_none, ZE_AFFINITY_MASK="1") == ["visible-devices-hides-gpu"]
    assert causes(healthy, ONEAPI_DEVICE_SELECTOR="opencl:cpu") == ["visible-devices-hides-gpu"]
    assert causes(healthy, ONEAPI_DEVICE_SELECTOR="level_zero:0") == []
    assert causes(healthy, ONEAPI_DEVICE_SELECTOR="!opencl:*") == []
    for selector in ("level_zero:1", "!level_zero:*"):
        assert causes(healthy, ONEAPI_DEVICE_SELECTOR=selector) == ["visible-devices-hides-gpu"]
    beside_iris = with_intel(with_intel(Sysroot(tmp_path / "two"), A770), IRIS_XE, minor=141).snapshot()
    assert causes(beside_iris, ONEAPI_DEVICE_SELECTOR="level_zero:1") == []
    sandboxed = structs.replace(healthy, host=structs.replace(healthy.host, device_nodes=()))
    assert causes(sandboxed, answer=finds_none) == ["render-node-permission"]
    assert causes(Sysroot(tmp_path / "wedged").card(A770, driver="i915").snapshot(), answer=finds_none) == ["no-gpu"]
    closed = with_intel(Sysroot(tmp_path / "closed"), A770, mode=0o660).user().snapshot()
    assert causes(closed, answer=finds_none) == ["render-node-permission"]
    assert causes(with_intel(Sysroot(tmp_path / "old"), B580, driver=None).snapshot()) == ["intel-driver-too-old"]


@pytest.mark.parametrize(
    ("gpu", "version", "is_doubted"),
    [("Arc B390", "2.8.0", True), ("Arc B390", "2.10.0", False), ("Arc B580", "2.6.0", True), ("B580", "2.99", False)],
)
def test_doctor_doubts_a_release_that_is_older_than_the_gpus_first(gpu, version, is_doubted):
    stacks = (structs.replace(XPU_TORCH, version=f"{version}+xpu"),)
    found = diagnose(structs.replace(machine(gpu), stacks=stacks), areas=("builds",))
    assert [(each.id, each.severity) for each in found] == ([("intel-gpu-not-served", "warning")] if is_doubted else [])


@pytest.mark.parametrize(("version", "expected"), [("2.16.0+xpu", ["extension-torch-mismatch"]), ("2.8.0+xpu", [])])
def test_doctor_knows_that_intels_extension_needs_its_own_torch(version, expected):
    snapshot = machine("Arc A770", packages={"torch": version, "intel-extension-for-pytorch": "2.8.10+xpu"})
    stacks = (structs.replace(XPU_TORCH, version=version),)
    assert [each.id for each in diagnose(structs.replace(snapshot, stacks=stacks), areas=("packages",))] == expected


def test_doctor_names_graphics_that_are_not_served(here):
    assert "Iris Xe is not served" in here("doctor", "--python", sys.executable, "--for-gpu", "Iris Xe").stdout


def test_the_openvino_package_is_planned_only_where_it_is_named(here):
    def plan(*words):
        return here("install", *words, "--for-gpu", "Arc A770", "--dry-run", "--offline", "--json").json["plan"]

    named = plan("onnxruntime-openvino", "--python-version", "3.12")
    assert [each["requirement"] for each in named["packages"]] == ["onnxruntime-openvino==1.24.1"]
    assert [each["reason"] for each in named["rejected"]] == ["you asked for onnxruntime-openvino"]
    assert plan("onnxruntime")["packages"][-1]["requirement"].startswith("onnxruntime-ep-openvino")


def test_refusals_keep_the_caution_and_the_other_frameworks_gpu(here):
    install = ("install", "--for-gpu", "Arc A770", "--dry-run", "--offline", "torch")
    assert "never been run on an Intel GPU" in here(*install, "flash-attn").stdout
    assert "`--on-cpu jax`" in here(*install, "jax").stderr
    assert here(*install, "jax", "--on-cpu", "jax").status == 0


@pytest.mark.parametrize("gpu", ["RX 6800", "RTX 3090"])
def test_another_vendors_plan_replaces_intels_triton(here, gpu):
    ran = here("install", "torch", "pytorch-triton-xpu==3.5.0", "--for-gpu", gpu, "--dry-run", "--offline", "--json")
    assert {row["name"]: row["verdict"] for row in ran.json["gpu_packages"]}["pytorch-triton-xpu"] == "replaced"


def test_doctor_asks_for_the_xpu_build_only_where_one_exists():
    def cpu_stack(name):
        return Stack(framework=name, package=name, version="2.0", build=f"{name}-cpu")

    cuda_torch = structs.replace(XPU_TORCH, build="torch-cuda", vendor="nvidia")
    assert causes(machine("Arc A770"), stacks=(cuda_torch,)) == ["torch-cpu-only-build"]
    assert causes(machine("Arc A770"), stacks=(cpu_stack("torch"),)) == ["torch-cpu-only-build"]
    assert causes(machine("Arc A770"), stacks=(cpu_stack("tensorflow"),)) == []


def test_doctor_offers_the_cpu_for_a_framework_with_no_xpu_build():
    cuda_jax = Stack(framework="jax", package="jax", version="0.10.2", build="jax-cuda", vendor="nvidia")
    [found] = diagnose(structs.replace(machine("Arc A770"), stacks=(cuda_jax,)), areas=("builds",))
    assert (found.commands, found.remedies) == (("gpuup install jax --cpu",), ())


def test_doctor_shows_the_caution(here):
    doctor = ("doctor", "--python", sys.executable, "--for-gpu")
    assert "never been run on an Intel GPU" in here(*doctor, "Arc A770").stdout
    assert "Intel" not in here(*doctor, "RTX 3090").stdout


@pytest.mark.parametrize("command", [("detect",), ("doctor", "--python", sys.executable)])
def test_the_json_holds_the_caution(here, command):
    [caution] = here(*command, "--json", "--for-gpu", "Arc A770").json["cautions"]
    assert "never been run on an Intel GPU" in caution
    assert here(*command, "--json", "--for-gpu", "RTX 3090").json["cautions"] == []


def test_a_cluster_check_shows_the_caution(here, tmp_path):
    (tmp_path / "nodes").mkdir()
    for name in ("a", "b"):
        (tmp_path / "nodes" / f"{name}.json").write_text(here("detect", "--json", "--for-gpu", "Arc A770").stdout)
    assert "never been run on an Intel GPU" in here("cluster", "check", "--from", "nodes").stdout
    assert len(here("cluster", "check", "--from", "nodes", "--json").json["cautions"]) == 1


def test_the_ranks_refuse_a_stand_in_torch_for_xpu(monkeypatch):
    torch = Mock(**{"version.xpu": "20250301"})
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setitem(sys.modules, "torch.distributed", torch.distributed)
    monkeypatch.setenv("LOCAL_RANK", "0")
    with pytest.raises(RuntimeError, match="cannot join Intel's"):
        join(on_gpu=True)


@pytest.mark.parametrize(
    ("text", "target"),
    [
        ("Intel(R) Core(TM) Ultra 7 155H", "mtl-h"),
        ("Core Ultra 7 258V", "lnl-m"),
        ("Core Ultra 9 285H, GeForce RTX 5070 Ti", "sm_120"),
        ("Core Ultra 9 285HX", None),
    ],
)
def test_a_processor_names_its_graphics(text, target):
    assert getattr(find_model(text), "target", None) == target


def test_host_plans_the_kernel_and_the_runtime():
    noble = commands(fresh("Arc B580"))
    assert noble.index("linux-generic-hwe-24.04") < noble.index("ppa:kobuk-team") < noble.index("libze-intel-gpu1")
    assert "hwe" not in commands(fresh("Arc A770"))
    assert "intel-level-zero" in commands(fresh("Arc A770", on="fedora 44"))
    assert "upgrade the distribution" in advice(fresh("Arc B580", on="ubuntu 22.04"))
    assert "knows no packages" in advice(fresh("Arc A770", on="debian 13"))


@pytest.mark.parametrize(("version", "has_steps"), [("23.43.27642", True), ("26.18.38308", False)])
def test_host_replaces_only_an_outdated_runtime(tmp_path, version, has_steps):
    root = with_intel(Sysroot(tmp_path), A770)
    installed(root, "libze1", "libze-intel-gpu1", "intel-opencl-icd", version=version)
    assert bool(planned(root).steps) == has_steps


@pytest.mark.parametrize(
    ("gpu", "version", "is_old"), [(A770, "22.43", True), (A770, "25.1", False), (MAX_1550, "23.43", False)]
)
def test_host_warns_of_an_outdated_runtime_that_it_cannot_replace(tmp_path, gpu, version, is_old):
    root = with_intel(Sysroot(tmp_path), gpu).write("etc/os-release", 'ID=debian\nVERSION_ID="12"')
    installed(root, "libze-intel-gpu1", version=version)
    assert ("is too old" in advice(planned(root))) == is_old


def test_host_replaces_the_runtime_of_ubuntu_22_04(tmp_path):
    root = with_intel(Sysroot(tmp_path), A770).write("etc/os-release", 'ID=ubuntu\nVERSION_ID="22.04"')
    installed(root, "libze1", "libze-intel-gpu1", "intel-opencl-icd", version="22.14")
    typed = commands(planned(root))
    assert typed.index("repositories.intel.com") < typed.index("libze-intel-gpu1")


def test_the_real_loader_answers_without_a_gpu():
    answer = ask_runtime("xpu", "libze_loader.so.1", LIBRARY_PATH)
    if answer.library is None or os.path.exists("/dev/dri"):
        pytest.skip("needs libze1, and no GPU")
    assert (answer.status, answer.devices) == (0x78000001, 0)  # ZE_RESULT_ERROR_UNINITIALIZED


@pytest.mark.parametrize(("is_available", "place", "vendor"), [(True, "xpu", "intel"), (False, "cpu", None)])
def test_the_proof_opens_the_xpu_of_a_stand_in_torch(monkeypatch, is_available, place, vendor):
    torch = Mock(__version__="2.16.0+xpu", version=Mock(cuda=None, hip=None, xpu="20260102"))
    torch.xpu.is_available.return_value = is_available
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setitem(sys.modules, "torch.nn", torch.nn)
    backend = runpy.run_module("gpuup.probes.verify.with_torch")["open_backend"]("gpu")
    assert (backend.place, backend.device.vendor) == (place, vendor)


def test_the_proof_takes_only_a_gpu_from_a_stand_in_openvino(monkeypatch):
    provider = "OpenVINOExecutionProvider"
    devices = [Mock(ep_name=provider, ep_metadata={"ov_device": name}) for name in ("CPU", "GPU.0", "GPU.1", "NPU")]
    runtime = Mock(get_ep_devices=lambda: devices)
    monkeypatch.setitem(sys.modules, "onnxruntime", runtime)
    monkeypatch.setitem(sys.modules, "onnxruntime_ep_openvino", Mock(__spec__=Mock(), get_ep_name=lambda: provider))
    runtime.InferenceSession().get_providers.return_value = [provider]
    runpy.run_module("gpuup.probes.onnx_session")["open_session"](b"", provider)
    assert runtime.SessionOptions().add_provider_for_devices.call_args.args[0] == [devices[2]]


@pytest.mark.parametrize(("devices", "chosen"), [(["CPU", "GPU.0", "GPU.1", "NPU"], "GPU.1"), (["CPU"], None)])
def test_the_proof_takes_only_a_gpu_from_a_stand_in_openvino_that_is_built_in(monkeypatch, devices, chosen):
    provider = "OpenVINOExecutionProvider"
    runtime = Mock(get_available_providers=lambda: [provider, "CPUExecutionProvider"])
    runtime.capi._pybind_state.get_available_openvino_device_ids.return_value = devices
    runtime.InferenceSession().get_providers.return_value = [provider]
    monkeypatch.setitem(sys.modules, "onnxruntime", runtime)
    probe = runpy.run_module("gpuup.probes.onnx_session")
    if chosen is None:
        with pytest.raises(probe["CpuFallbackError"]):
            probe["gpu_provider"]()
        return
    probe["open_session"](b"", probe["gpu_provider"]())
    assert runtime.InferenceSession.call_args.kwargs["providers"] == [
        (provider, {"device_type": chosen, "precision": "FP32"})
    ]
