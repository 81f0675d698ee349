"""One lock serves many machines, and installing from it changes none of the project's files."""

import os
import re
import shutil

import pytest

from gpuup.install.lockfile import LOCK_NAME, read_lock
from gpuup.support.files import parse_toml
from tests.helpers.checkouts import make_checkout
from tests.helpers.environments import versions
from tests.helpers.fake_frameworks import fake_torch
from tests.helpers.mirrors import use_mirrors
from tests.helpers.real_parts import uv
from tests.helpers.trees import contents

A100, RADEON, CPU = ("--for-gpu", "A100"), ("--for-gpu", "RX 7900 XTX"), ("--cpu",)
ARC = ("--for-gpu", "Arc A770")


def lock(here, *words):
    ran = here("lock", *words, "--yes", "--json")
    assert ran.status == 0, ran.text
    return {machine["name"]: machine["resolved"] for machine in ran.json["machines"]}


def test_one_lock_gives_each_machine_its_build_and_the_same_other_packages(here, vendors, project, tmp_path):
    lock(here, *A100)
    vendors.add("default", "colorama", "2.0")
    lock(here, *RADEON)
    assert list(lock(here, *CPU)) == ["cuda", "rocm", "cpu"]
    text, before = (project / LOCK_NAME).read_text(), contents(project)
    assert sorted(path.name for path in project.iterdir()) == [LOCK_NAME, "requirements.txt"]
    assert not re.search(rf"127\.0\.0\.1|{tmp_path}|VISIBLE", text)

    for machine, build in ((A100, "2.14.1"), (RADEON, "2.15.0+rocm10.2.0"), (CPU, "2.14.1+cpu")):
        ran = here("install", *machine)
        installed = versions(project / ".venv")
        assert (ran.status, installed["torch"], installed["colorama"]) == (0, build, "1.0"), ran.text
        assert here("status", "--json").json["drift"] == []
        shutil.rmtree(project / ".venv")
        assert contents(project) == before
    assert not any(vendors.downloads().count(name) > 1 for name in vendors.downloads() if "rocm" in name)


def test_a_lock_serves_an_intel_gpu_and_shows_the_caution(here, vendors, project):
    index, version = "download.pytorch.org/whl/xpu", "2.16.0+xpu"
    vendors.add(index, "torch", version, files=fake_torch(version=version), requires=["intel-sycl-rt==2026.1.0"])
    for place in (index, "default"):
        vendors.add(place, "intel-sycl-rt", "2026.1.0")
    assert here("lock", *A100, "--json").json["cautions"] == []
    assert "never been run on an Intel GPU" in here("lock", *ARC, "--yes").stdout
    assert len(here("lock", "--check", "--json").json["cautions"]) == 1

    ran = here("install", *ARC)
    installed = versions(project / ".venv")
    assert (ran.status, installed["torch"], installed["intel-sycl-rt"]) == (0, version, "2026.1.0"), ran.text
    assert "nvidia-cudnn-cu13" not in installed


@pytest.mark.parametrize("pin", ["", "==2.8.10+xpu"])
def test_intels_extension_holds_torch_to_its_series_and_comes_from_intel(gpuup, vendors, project, pin):
    extension, intels = "intel-extension-for-pytorch", "pytorch-extension.intel.com"
    for version in ("2.8.0+xpu", "2.16.0+xpu"):
        vendors.add("download.pytorch.org/whl/xpu", "torch", version, files=fake_torch(version=version))
    vendors.add("default", extension, "2.8.0")
    vendors.add(f"{intels}/release-whl/stable/xpu/us", extension, "2.8.10+xpu")
    (project / "requirements.txt").write_text(f"torch\n{extension}{pin}\n")
    mirrors = f"{os.environ['GPUUP_INDEX_MIRRORS']} https://{intels}={vendors.url}/{intels}"
    ran = gpuup("lock", *ARC, "--yes", "--json", cwd=project, env={"GPUUP_INDEX_MIRRORS": mirrors})
    assert ran.status == 0, ran.text
    assert ran.json["machines"][0]["resolved"] == {"torch": "2.8.0+xpu", extension: "2.8.10+xpu"}


def test_on_an_unknown_machine_only_the_gpu_packages_change(here, vendors, project):
    lock(here, *A100)
    vendors.add("default", "colorama", "2.0")
    before = contents(project)
    ran = here("install", "--for-gpu", "RX 6800", "--json")
    installed = versions(project / ".venv")
    assert (installed["colorama"], "amd-torch-device-gfx1030" in installed) == ("1.0", True), ran.text
    assert any("- nvidia-cudnn-cu13 9.20" in note for note in ran.json["plan"]["notes"])
    assert contents(project, without=[".venv"]) == before
    assert here("status").status == 0

    shutil.move(LOCK_NAME, "../elsewhere.toml")
    ran = here("install", "--from-lock", "../elsewhere.toml", "--env", "laptop", "--cpu")
    assert versions(project / "laptop") == {"torch": "2.14.1+cpu", "tqdm": "1.0", "colorama": "1.0"}, ran.text


def test_pins_move_only_when_named_and_check_follows_the_projects_files(here, vendors, project):
    lock(here, *A100)
    lock(here, *CPU)
    vendors.add("default", "colorama", "2.0")
    vendors.add("default", "tqdm", "2.0", requires=["colorama"])
    vendors.add("default", "six", "1.0")
    (project / "requirements.txt").write_bytes(b"# Ours\r\ntqdm\r\ntorch >= 2\r\n")
    assert here("lock", "--check").status == 0
    (project / "requirements.txt").write_text("torch>=2\ntqdm\nsix\n")
    ran = here("lock", "--check", "--json")
    assert (ran.status, ran.json["stale"]) == (1, ["+ six"])

    def others(machines):
        return [(each["tqdm"], each["colorama"], each["six"]) for each in machines.values()]

    assert others(lock(here, *CPU)) == [("1.0", "1.0", "1.0")] * 2
    assert others(lock(here, "--upgrade", "colorama")) == [("1.0", "2.0", "1.0")] * 2
    assert here("lock", "--check").status == 0
    machines = lock(here, "--for-gpu", "H100")
    assert (list(machines), read_lock(project / LOCK_NAME).header.machines[0].targets) == (
        ["cuda", "cpu"],
        ("sm_80", "sm_90"),
    )


def test_a_downloaded_folder_installs_alone(here, vendors, project, tmp_path, monkeypatch):
    make_checkout(project / "library", "library")
    (project / "requirements.txt").write_text("torch>=2\ntqdm\n-e ./library\n")
    lock(here, *RADEON, "--download", "bundle")
    assert here("lock", "--download", ".").status == 2
    shutil.move("bundle", tmp_path / "carried")
    monkeypatch.chdir(tmp_path / "carried")
    shutil.rmtree(project)
    shutil.rmtree(tmp_path.parent / "uv-cache", ignore_errors=True)
    vendors.requests.clear()
    ran = here("install", *RADEON)
    assert {"library", "tqdm", "amd-torch-device-gfx1100"} <= versions(tmp_path / "carried/.venv").keys(), ran.text
    assert vendors.requests == []


def test_a_uv_project_gets_an_extra_for_each_machine(here, vendors, project, monkeypatch):
    monkeypatch.delenv("UV_NO_CONFIG")
    (project / "requirements.txt").unlink()
    (project / "pyproject.toml").write_text(
        '[project]\nname = "paper"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = ["torch>=2", "tqdm"]\n\n'
        "[tool.uv]\nenvironments = [\"sys_platform == 'linux' and platform_machine == 'x86_64'\"]\n"
    )
    for machine in (A100, RADEON, CPU):
        lock(here, *machine)
    text, before = (project / "pyproject.toml").read_text(), contents(project)
    assert parse_toml(text)["tool"]["uv"]["conflicts"] == [[{"extra": "cuda"}, {"extra": "rocm"}, {"extra": "cpu"}]]
    assert "127.0.0.1" not in text
    assert here("lock", "--check").status == 0
    ran = here("install", "--for-gpu", "RX 6800")
    assert (ran.status, contents(project, without=[".venv"])) == (0, before), ran.text

    use_mirrors(project)
    for extra, build in (("rocm", "2.15.0+rocm10.2.0"), ("cpu", "2.14.1+cpu"), ("cuda", "2.14.1")):
        uv("sync", "--quiet", "--locked", "--extra", extra)
        assert versions(project / ".venv")["torch"] == build
        assert not list(project.rglob("placeholder.py"))
    assert list(project.rglob("gpuup-settings.json"))


@pytest.fixture
def written(here, project):
    lock(here, *A100)
    return project / LOCK_NAME


def test_a_damaged_lock_gets_its_line_and_cause(here, written, project):
    text = written.read_text()
    digest = re.findall(r'sha256 = "(\w+)"', text)[1]
    edits = {
        "merge conflict": ('name = "tqdm"', '<<<<<<< HEAD\nname = "tqdm"\n=======\n>>>>>>> theirs'),
        "not valid TOML": ('name = "tqdm"', 'name = "tqdm'),
        "its file is that of 9.20": ('version = "9.20"', 'version = "9.21"'),
        "is not a hash": (digest, digest[:-3]),
        "Expected `str | null`": ('version = "9.20"', "version = 9.20"),
        "Expected `array`": ("targets = [", "targets = 1\nwas = ["),
        "were edited": (re.search(r'digest = "\w+"', text)[0], 'digest = "0000"'),
    }
    for cause, (old, new) in edits.items():
        written.write_text(text.replace(old, new, 1))
        before, line = contents(project), text.count("\n", 0, text.index(old)) + 1
        for command in (("install", *A100), ("lock", *A100), ("lock", "--check")):
            error = here(*command, "--json").json["error"]
            assert (error["code"], cause in error["message"]) == ("bad-lock", True), error
            assert re.search(rf"line {line}\b", error["message"]), error
        assert contents(project) == before
    written.write_text(text.replace(digest, digest[::-1]))
    assert "were edited" in here("install", *A100).stderr


def test_several_snapshots_get_one_build_or_are_told_apart(here, project, tmp_path):
    nodes = tmp_path / "nodes"
    for name, gpu, driver in (("a1", "A100", "535"), ("h1", "H100", "580")):
        here("snapshot", "--for-gpu", gpu, "--for-driver", driver, "-o", nodes / f"{name}.json")
    dry = ("install", "torch", "--dry-run", "--offline", "--json", "--from", nodes)
    plan = here(*dry).json["plan"]
    assert (plan["targets"], "cu12" in plan["choices"][0]["build"]) == (["sm_80", "sm_90"], True)
    here("snapshot", *RADEON, "-o", tmp_path / "r1.json")
    error = here(*dry, "--from", tmp_path / "r1.json").json["error"]
    assert (error["code"], error["message"]) == ("nodes-differ", "no one build serves both a1, h1 and r1")
    assert list(lock(here, "--from", nodes / "h1.json", "--from", tmp_path / "r1.json")) == ["cuda", "rocm"]
