"""What `doctor` and `verify` make of installed add-ons. The libraries are synthetic."""

import ast
import json
import os
import time

import pytest
from msgspec.structs import replace

from gpuup.catalog.packages import packages
from gpuup.doctor.case import Case
from gpuup.doctor.checks.addons import addon_builds
from gpuup.install.compiling import is_outdated
from gpuup.install.destination import Destination
from gpuup.install.job import Job
from gpuup.install.lockfile import Locked
from gpuup.install.order import Order
from gpuup.planner.plan import Plan
from gpuup.probes.verify.addons.common import CPU, AddOnBackend, compare
from gpuup.probes.verify.backend import UnsupportedError, WrongResultError
from gpuup.process.probe import PROBES_FOLDER
from gpuup.support.errors import InputError
from gpuup.survey.environment.addon_code import read_addon_code
from gpuup.survey.environment.addons import installed_addons
from gpuup.survey.environment.distributions import all_distributions
from gpuup.survey.environment.evidence import Stack, Surroundings
from gpuup.survey.environment.settings import Settings
from gpuup.verification.addons import addons_to_verify, describe_unlisted
from tests.helpers.extensions import write_project
from tests.helpers.gpu_code import library, write
from tests.helpers.machines import environment, machine

LLAMA, THRUST = "llama_cpp/lib/libggml-cuda.so", "cupy/cuda/thrust.abi3.so"


def install(site, name, files=(), *, requires=(), folder=None):
    info = site / f"{name.replace('-', '_')}-1.0.dist-info"
    lines = [f"Name: {name}", "Version: 1.0", *(f"Requires-Dist: {line}" for line in requires)]
    write(info / "METADATA", "\n".join(lines).encode())
    write(info / "RECORD", "".join(f"{path},,\n" for path in files).encode())
    if folder:
        write(info / "direct_url.json", json.dumps({"url": folder.as_uri(), "dir_info": {}}).encode())
    for path in files:
        write(site / path, library(*files[path]))


def snapshot_of(site, gpu="RTX 4090", **fields):
    found = replace(environment(), site_packages=(str(site),), distributions=tuple(all_distributions([site])), **fields)
    return replace(machine(gpu, driver="580.95" if "TX" in gpu and "RX" not in gpu else None), environment=found)


def findings(snapshot):
    torch = Stack(framework="torch", package="torch", version="2.11.0", vendor=snapshot.gpus[0].vendor)
    around = Surroundings(addons=tuple(read_addon_code(installed_addons(snapshot.environment), snapshot, {})))
    return [(f.id, f.severity) for f in addon_builds(Case(replace(snapshot, surroundings=around, stacks=(torch,))))]


@pytest.mark.parametrize(
    ("name", "files", "gpu", "found"),
    [
        ("llama-cpp-python", {LLAMA: [["sm_89"]]}, "RTX 4090", []),
        ("llama-cpp-python", {"llama_cpp/lib/libggml-vulkan.so": []}, "RTX 4090", []),
        ("llama-cpp-python", {"llama_cpp/lib/libggml.so": []}, "RTX 4090", [("extension-cpu-only", "error")]),
        ("llama-cpp-python", {LLAMA: [["sm_89"]]}, "RTX 5090", [("extension-no-kernels", "error")]),
        ("cupy-cuda13x", {THRUST: [["sm_89"]]}, "RX 7900 XTX", [("extension-for-other-vendor", "error")]),
        ("xgboost", {"xgboost/lib/libxgboost.so": [["sm_89"]]}, "RX 7900 XTX", []),
        ("faiss-cpu", {"faiss/libfaiss.so": []}, "RTX 4090", [("extension-cpu-only", "note")]),
        ("faiss-cpu", {"faiss/libfaiss.so": []}, "RX 7900 XTX", []),
        ("torchvision", {"torchvision/_C_stable.so": []}, "RTX 4090", [("extension-cpu-only", "error")]),
        ("torch-scatter", {"torch_scatter/_scatter_cpu.so": []}, "RTX 4090", [("extension-cpu-only", "error")]),
    ],
)
def test_doctor_tells_a_wrong_build_from_the_best_that_there_is(tmp_path, name, files, gpu, found):
    install(tmp_path, name, files)
    assert findings(snapshot_of(tmp_path, gpu)) == found


def test_an_unlisted_extension_must_have_gpu_code_only_if_its_project_declares_some(tmp_path):
    project = write_project(tmp_path / "code")
    install(tmp_path, "scaler", {"scaler/_C.abi3.so": []}, requires=["torch"], folder=project)
    assert findings(snapshot_of(tmp_path)) == [("extension-cpu-only", "error")]
    assert addons_to_verify(snapshot_of(tmp_path)) == ["scaler"]
    (project / "setup.py").write_text("# CUDAExtension(...) is for later.\nsetup(ext_modules=[CppExtension()])\n")
    assert (findings(snapshot_of(tmp_path)), addons_to_verify(snapshot_of(tmp_path))) == ([], [])


def test_a_projects_check_is_read_as_words(tmp_path):
    project = write_project(tmp_path / "code")
    install(tmp_path, "scaler", {"scaler/_C.abi3.so": [["sm_89"]]}, folder=project)
    assert json.loads(describe_unlisted("scaler", snapshot_of(tmp_path).environment))["check"] == ["python", "check.py"]
    (project / "pyproject.toml").write_text("[tool.gpuup]\ncheck = 3\n")
    with pytest.raises(InputError, match="is not a command"):
        describe_unlisted("scaler", snapshot_of(tmp_path).environment)


def test_verify_takes_the_add_ons_that_should_work_here(tmp_path):
    install(tmp_path, "torch", requires=["triton"])
    for name in ("triton", "cupy-cuda13x", "faiss-cpu", "nvidia-ml-py", "torchvision", "gsplat", "kernels"):
        install(tmp_path, name)
    assert addons_to_verify(snapshot_of(tmp_path)) == ["cupy", "nvidia-ml-py", "torchvision"]
    assert addons_to_verify(snapshot_of(tmp_path, "RX 7900 XTX"), asked=["triton"]) == ["cupy", "torchvision", "triton"]
    assert "torchvision" not in addons_to_verify(snapshot_of(tmp_path, settings=Settings(on_cpu=("torch",))))


def test_each_script_belongs_to_a_record_and_opens_a_backend():
    folder = PROBES_FOLDER / "verify/addons"
    named = {record.proof.removeprefix("addons.") for record in packages().values() if "." in (record.proof or "")}
    assert {path.stem for path in folder.glob("*.py")} - named == {
        "__init__",
        "common",
        "driver",
        "unlisted",
        "with_tensors",
    }
    for name in named:
        body = ast.parse((folder / f"{name}.py").read_text()).body
        defined = {
            getattr(node, "name", None) or getattr(node.targets[0], "id", None)
            for node in body
            if isinstance(node, ast.FunctionDef | ast.Assign)
        }
        assert {"VERSION", "open_backend"} <= defined, name


@pytest.mark.parametrize("got", [[0.0, 0.0], [1.0, float("nan")], [1.0], [1.0, 2.01]])
def test_wrong_numbers_never_compare(got):
    with pytest.raises(WrongResultError):
        compare(got, [1.0, 2.0])


def test_only_an_error_in_the_script_itself_is_put_down_to_another_release():
    def calls_wrongly(place):
        return compare(None, [1.0])

    def fails_inside(place):
        raise AttributeError("the compiled module has no such kernel")

    checks = AddOnBackend(CPU, "cpu", (calls_wrongly, fails_inside)).own_checks()
    with pytest.raises(UnsupportedError):
        checks["calls-wrongly"]()
    with pytest.raises(AttributeError):
        checks["fails-inside"]()


def test_an_installed_build_is_outdated_by_a_newer_source_or_by_the_wrong_code(tmp_path):
    project, site = write_project(tmp_path / "code"), tmp_path / "site"
    install(site, "scaler", {"scaler/_C.abi3.so": [["sm_89"]]}, folder=project)
    snapshot = snapshot_of(site)
    destination = Destination(prefix=tmp_path, environment=snapshot.environment, pythons=("3.12",))
    job = Job(order=Order(), destination=destination, snapshot=snapshot)
    plan = Plan(
        route="wheels", vendor="nvidia", evidence="from vendor documentation", python="3.12", targets=("sm_89",)
    )
    package = Locked(table={"name": "scaler", "directory": {"path": str(project), "editable": True}})
    assert not is_outdated(package, job, plan)
    assert is_outdated(package, job, replace(plan, targets=("sm_120",)))
    os.utime(project / "csrc/scale.cu", (time.time() + 5,) * 2)
    assert is_outdated(package, job, plan)
