"""A bare `gpuup install`, and the verdicts on GPU packages, against synthetic wheels on loopback."""

import io
import subprocess
import tarfile

import pytest

from gpuup.planner.clashes import conflicts
from tests.helpers.checkouts import make_checkout
from tests.helpers.environments import python_says
from tests.helpers.gpu_code import library
from tests.helpers.index import make_wheel
from tests.helpers.projects import write_files

H100 = ("--for-gpu", "H100")
DRY = ("install", "--dry-run", "--json")
COMPILED = "py3-none-manylinux_2_28_x86_64"
EXTENSION = """\
open({ran!r}, "w")
import torch
from setuptools import setup
from torch.utils.cpp_extension import CUDAExtension
setup(name="{name}", version="1.2", install_requires=["helper"], ext_modules=[CUDAExtension("x", ["x.cu"])])
"""


def verdicts(ran):
    assert "gpu_packages" in ran.json, ran.text
    return {row["name"]: row["verdict"] for row in ran.json["gpu_packages"]}


def test_the_project_here_is_installed_with_nothing_that_it_does_not_use(here, vendors, tmp_path):
    vendors.cuda_torch("2.14.1", ["sm_90"])
    vendors.add("default", "torchvision", "0.29.1", requires=["torch"])
    make_checkout(tmp_path, "mine", requires=["torch"])
    write_files(tmp_path, {"requirements-docs.txt": "sphinx\n"})
    ran = here("install", *H100, "--json")
    assert ran.json["project"] == {"read": ["pyproject.toml"], "not_read": ["requirements-docs.txt"]}, ran.text
    assert set(ran.json["resolved"]) == {"mine", "torch", "nvidia-cudnn-cu13"}
    assert python_says(tmp_path / ".venv", "import mine; print(mine.__file__)") == str(tmp_path / "mine.py")


@pytest.mark.parametrize("place", ["own", "folder", "archive", "repository"])
def test_a_source_that_imports_torch_is_read_and_never_run_to_plan(here, vendors, tmp_path, place):
    vendors.cuda_torch("2.14.1", ["sm_90"])
    vendors.add("default", "helper", "1.0")
    script, ran_file = EXTENSION.format(name="splat", ran=str(tmp_path / "ran")), tmp_path / "ran"
    write_files(tmp_path, {"setup.py" if place == "own" else "part/setup.py": script})
    line = {"own": "", "folder": "./part", "archive": "./s.tar.gz", "repository": f"git+{tmp_path.as_uri()}/part"}
    write_files(tmp_path, {"requirements.txt": line[place]})
    if place == "archive":
        with tarfile.open(tmp_path / "s.tar.gz", "w:gz") as archive:
            archive.add(tmp_path / "part", "splat-1.2")
    if place == "repository":
        for words in (["init"], ["add", "."], ["-c", "user.name=a", "-c", "user.email=a@a", "commit", "-m", "a"]):
            subprocess.run(["git", *words], cwd=tmp_path / "part", check=True, capture_output=True)
    ran = here(*DRY, *H100)
    assert verdicts(ran) == {"torch": "ready", "splat": "build"}
    assert ("helper" in ran.json["resolved"], ran_file.exists()) == (True, False)
    steps = [step["description"].split()[0] for step in ran.json["plan"]["steps"]]
    assert steps.index("Check") < steps.index("Build")


def test_an_indexs_source_archive_resolves_without_torch_and_a_third_party_is_asked_for(
    here, vendors, tmp_path, monkeypatch
):
    vendors.cuda_torch("2.14.1", ["sm_90"])
    vendors.add("default", "einops", "1.0")
    files = {
        "PKG-INFO": "Metadata-Version: 2.1\nName: flash_attn\nVersion: 2.8.3\nRequires-Dist: einops\n",
        "pyproject.toml": '[build-system]\nrequires = ["torch"]\n',
        "setup.py": EXTENSION.format(name="flash_attn", ran=str(tmp_path / "ran")),
    }
    (tmp_path / "links").mkdir()
    with tarfile.open(tmp_path / "links/flash_attn-2.8.3.tar.gz", "w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"flash_attn-2.8.3/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    for series in ("2.13", "2.14"):
        vendors.add("wheels.astral.sh/simple/cu130", "flash-attn", f"2.8.3+cu.13.0.torch.{series}", requires=["torch"])
    mirrors = vendors.variables()["GPUUP_INDEX_MIRRORS"]
    monkeypatch.setenv("GPUUP_INDEX_MIRRORS", f"{mirrors} https://wheels.astral.sh={vendors.url}/wheels.astral.sh")
    ran = here(*DRY, *H100, "flash-attn", "--find-links", "links")
    assert (verdicts(ran)["flash-attn"], "einops" in ran.json["resolved"]) == ("build", True)
    assert (vendors.downloads(), [path for _, path, _ in vendors.requests if "astral" in path]) == ([], [])
    ran = here(*DRY, *H100, "flash-attn", "--find-links", "links", "--yes")
    assert (verdicts(ran)["flash-attn"], ran.json["resolved"]["flash-attn"]) == ("replaced", "2.8.3+cu.13.0.torch.2.14")


def test_an_impossible_package_stops_the_install_until_it_is_left_out(here, vendors, tmp_path):
    vendors.rocm_torch("2.15.0", "10.2.0", ["gfx1100"])
    vendors.add("default", "torch", "2.15.0")
    vendors.add("default", "flashinfer-python", "0.7", requires=["torch"])
    vendors.add("default", "vllm", "0.36.0", requires=["torch"])
    vendors.add("default", "trainer", "1.0", requires=["vllm", "flashinfer-python"])
    ran = here("install", "trainer", "--for-gpu", "gfx1100")
    assert (ran.status, (tmp_path / ".venv").exists(), vendors.downloads()) == (1, False, []), ran.text
    ran = here(*ran.stdout.splitlines()[-1].split()[1:], "--json")
    assert verdicts(ran) == {"vllm": "left_out", "flashinfer-python": "left_out", "torch": "ready"}
    assert (ran.status, {"trainer", "vllm", "flashinfer-python"} & set(ran.json["resolved"])) == (0, {"trainer"})


def test_another_distribution_stands_in_for_the_cards_cuda(here, vendors):
    for name in ("cupy-cuda12x", "cupy-cuda13x"):
        vendors.add("default", name, "13.6")
    for gpu, taken in (("H100", "cupy-cuda13x"), ("GTX 1080", "cupy-cuda12x")):
        ran = here(*DRY, "cupy-cuda13x", "--for-gpu", gpu)
        assert list(ran.json["resolved"]) == [taken], ran.text
    assert verdicts(ran) == {"cupy-cuda13x": "replaced"}


@pytest.mark.parametrize(
    ("version", "target", "verdict"),
    [("1.0", "sm_90", "ready"), ("1.0", "sm_70", "impossible"), ("1.0+torch2.4", "sm_90", "impossible")],
)
def test_an_unlisted_wheel_at_hand_is_judged_by_its_binaries(here, vendors, tmp_path, version, target, verdict):
    vendors.cuda_torch("2.14.1", ["sm_90"])
    wheel = make_wheel(
        tmp_path, "odd", version, files={"odd/_C.so": library([target])}, requires=["torch"], tag=COMPILED
    )
    assert verdicts(here(*DRY, *H100, wheel))["odd"] == verdict


def test_an_unlisted_wheel_on_an_index_is_read_once_it_is_here(here, vendors, tmp_path):
    vendors.cuda_torch("2.14.1", ["sm_90"])
    vendors.add("default", "odd", "1.0", files={"odd/_C.so": library(["sm_70"])}, requires=["torch"], tag=COMPILED)
    assert verdicts(here(*DRY, *H100, "odd"))["odd"] == "unknown"
    ran = here("install", "odd", *H100, "--json")
    assert (verdicts(ran)["odd"], ran.status, (tmp_path / ".venv").exists()) == ("impossible", 1, False)


def test_relax_is_offered_and_lists_each_pin_that_it_moves(here, vendors, tmp_path):
    vendors.add("default", "torch", "1.12.1")
    vendors.add("default", "torch", "2.7.1")
    vendors.cuda_torch("2.7.1+cu128", ["sm_120"], index="download.pytorch.org/whl/cu128")
    for version, needs in (("1.0", "torch<2"), ("1.5", "torch"), ("2.0", "torch")):
        vendors.add("default", "layers", version, requires=[needs])
    for version in ("0.3", "0.8"):
        vendors.add("default", "einops", version)
    write_files(tmp_path, {"requirements.txt": "torch==1.12.1\nlayers==1.0\neinops==0.3\n"})
    ran = here(*DRY, "--for-gpu", "RTX 5090")
    assert (ran.status, "--relax" in ran.json["error"]["hint"]) == (1, True), ran.text
    ran = here(*DRY, "--for-gpu", "RTX 5090", "--relax")
    assert [ran.json["resolved"][name] for name in ("torch", "layers", "einops")] == ["2.7.1+cu128", "1.5", "0.3"]
    assert "torch==1.12.1 to 2.7.1; layers==1.0 to 1.5." in ran.json["plan"]["warnings"][-1]


def test_one_framework_stays_on_the_cpu_on_purpose(here, vendors, tmp_path):
    vendors.cuda_torch("2.14.1", ["sm_90"])
    vendors.jax("0.8.1")
    write_files(tmp_path, {"requirements.txt": "torch\njax\n"})
    ran = here("install", *H100, "--on-cpu", "jax", "--json")
    assert (verdicts(ran), ran.status) == ({"torch": "ready", "jax": "cpu_only"}, 0), ran.text
    assert verdicts(here(*DRY, *H100))["jax"] == "cpu_only"
    assert here(*DRY, *H100, "--on-cpu", "jaks").status == 2


def test_only_an_older_release_serves_an_old_card(here, tmp_path):
    ran = here(*DRY, "--offline", "tensorrt", "--for-gpu", "V100")
    assert (verdicts(ran), "tensorrt<10.5" in ran.json["plan"]["warnings"][0]) == ({"tensorrt": "ready"}, True)


def test_a_real_run_stops_at_a_submodule_that_is_not_checked_out(here, tmp_path):
    write_files(tmp_path, {"environment.yml": "dependencies:\n  - pip:\n    - parts/kernel\n"})
    ran = here("install", "--offline", *H100)
    assert (ran.status, "git submodule update" in ran.stderr, (tmp_path / ".venv").exists()) == (2, True, False)


def test_only_wheels_that_share_paths_clash():
    names = [f"nvidia-{name}-cu{major}" for name in ("cutlass-dsl-libs", "cudnn") for major in (12, 13)]
    assert conflicts(names) == (("nvidia-cudnn-cu12", "nvidia-cudnn-cu13"),)


@pytest.mark.parametrize("dynamic", ["version", "dependencies"])
def test_a_dry_run_of_a_uv_project_does_not_start_its_build_backend(here, vendors, tmp_path, dynamic):
    stated = {"version": "dependencies = []", "dependencies": "version = '1'"}[dynamic]
    backend = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n"
    project = f"[project]\nname = 'mine'\ndynamic = ['{dynamic}']\n{stated}\n[tool.uv]\n{backend}"
    write_files(tmp_path, {"pyproject.toml": project, "backend.py": f"open({str(tmp_path / 'ran')!r}, 'w')"})
    ran = here(*DRY, *H100)
    assert (ran.status, (tmp_path / "ran").exists()) == (0, False), ran.text


def test_an_add_on_that_declares_no_torch_is_held_to_the_releases_that_fit_it(here, vendors):
    vendors.cuda_torch("2.8.0", ["sm_90"])
    for version in ("0.7.0", "1.0.0"):
        vendors.add("default", "torchcodec", version)
    assert here(*DRY, *H100, "torch==2.8.0", "torchcodec").json["resolved"]["torchcodec"] == "0.7.0"
    assert here(*DRY, *H100, "torch", "torchcodec==0.7.0").json["resolved"]["torch"] == "2.8.0"
