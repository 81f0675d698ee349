"""The days after an install: small changes, status, drift and space."""

import subprocess

import pytest

from tests.helpers.environments import versions
from tests.helpers.real_parts import uv
from tests.helpers.trees import packages_state


@pytest.fixture
def proven(here, vendors, tmp_path):
    vendors.add("default", "helper", "1.0")
    vendors.add("default", "six", "1.0")
    vendors.jax("0.6.2", requires=["helper"], prelude="import helper\n")
    ran = here("install", "jax", "--cpu")
    assert ran.status == 0, ran.text
    return tmp_path / ".venv"


def changed(here, *words):
    ran = here(*words, "--yes", "--json")
    assert ran.status == 0, ran.text
    return ran.json["changes"], [result["framework"] for result in ran.json["results"]]


def test_only_what_a_change_could_affect_is_proven_again(here, vendors, proven):
    vendors.add("default", "helper", "2.0")
    vendors.add("default", "hook", "1.0", files={"hook.pth": "import os\n"})
    assert changed(here, "install", "six") == (["+ six 1.0"], [])
    vendors.add("default", "six", "2.0")
    assert changed(here, "install", "--upgrade", "six") == (["~ six 1.0 -> 2.0"], [])
    assert changed(here, "install", "hook") == (["+ hook 1.0"], ["jax"])
    assert changed(here, "uninstall", "six") == (["- six 2.0"], [])
    vendors.jax("0.7.0", requires=["helper"])
    moved = ["~ helper 1.0 -> 2.0", "~ jax 0.6.2 -> 0.7.0", "~ jaxlib 0.6.2 -> 0.7.0"]
    assert changed(here, "install", "--upgrade", "--cpu") == (moved, ["jax"])
    assert (here("status").status, here("lock", "--check").status) == (0, 0)


def test_an_addition_that_moves_nothing_is_resolved_once(here, proven):
    ran = here("install", "six", "--yes", "-v")
    assert (ran.status, ran.text.count("$ uv pip compile")) == (0, 1), ran.text


def test_an_addition_stays_within_the_bounds_of_what_is_installed(here, vendors, proven):
    vendors.add("default", "six", "2.0")
    vendors.add("default", "strict", "1.0", requires=["six<2"])
    uv("pip", "install", "--quiet", "--python", proven / "bin/python", "--no-deps", "strict")
    assert changed(here, "install", "six") == (["+ six 1.0"], [])


def test_a_removal_that_breaks_a_proven_package_is_rolled_back(here, proven):
    before = versions(proven)
    assert here("uninstall", "helper", "--yes", "--json").json["error"]["code"] == "still-needed"
    assert here("uninstall", "absent", "--json").json["error"]["code"] == "not-installed"
    assert changed(here, "uninstall", "jax") == (["- jax 0.6.2", "- jaxlib 0.6.2"], [])
    assert here("status").status == 0
    here("undo", "--yes")
    assert (versions(proven), here("status", "--json").json["gpu_packages"][0]["holds"]) == (before, True)


def test_status_shows_drift_and_exact_removes_it(here, vendors, proven):
    (package,) = here("status", "--json").json["gpu_packages"]
    assert (package["name"], package["holds"], package["proof"]["gpus"]) == ("jax", True, [])
    vendors.add("default", "helper", "2.0")
    uv("pip", "install", "--quiet", "--python", proven / "bin/python", "six", "helper==2.0")
    ran = here("status", "--json")
    assert (ran.status, [drift["name"] for drift in ran.json["drift"]]) == (1, ["helper", "six"])
    assert ran.json["gpu_packages"][0]["reason"] == "helper changed since"
    assert changed(here, "install", "--exact", "--cpu") == (["~ helper 2.0 -> 1.0", "- six 1.0"], ["jax"])
    ran = here("status", "--json")
    assert (ran.status, len(ran.json["changes"])) == (0, 2)


def test_clean_frees_only_what_gpuup_wrote(here, proven, tmp_path, monkeypatch):
    cache = tmp_path / "scratch"
    monkeypatch.setenv("GPUUP_CACHE_DIR", str(cache))
    (cache / "wheels" / ("0" * 16)).mkdir(parents=True)
    (cache / "wheels" / ("0" * 16) / "a.whl").write_bytes(bytes(1000))
    (cache / "wheels" / "mine.whl").write_text("mine")
    (cache / "thesis.tex").write_text("mine")
    before = versions(proven)
    assert here("clean", "--dry-run", "--json").json["spaces"][0]["bytes"] == 1000
    assert (here("clean").status, here("clean", "--yes").status) == (1, 0)
    assert sorted(path.name for path in cache.rglob("*") if path.is_file()) == ["mine.whl", "thesis.tex"]
    assert (versions(proven), here("status", "--json").json["changes"]) == (before, [])


def test_the_environment_remembers_its_target(here, vendors, tmp_path):
    vendors.cuda_torch("2.14.1", ["sm_90"])
    vendors.add("default", "timm", "1.0", requires=["torch"])
    assert here("install", "torch", "--for-gpu", "H100").status == 0
    ran = here("install", "torch", "timm", "--yes", "--json")
    assert (ran.json["changes"], ran.json["plan"]["targets"]) == (["+ timm 1.0"], ["sm_90"]), ran.text


def test_what_uv_has_downloaded_is_not_counted_or_fetched_again(here, vendors, tmp_path):
    vendors.add("default", "six", "1.0")
    assert "to download;" in here("install", "six", "--dry-run").stdout
    assert "Nothing to download" not in here("install", "six", "--dry-run").stdout
    uv("pip", "install", "--quiet", "--target", tmp_path / "other", "six")
    assert "Nothing to download" in here("install", "six", "--dry-run").stdout


@pytest.mark.heavy
def test_pip_is_the_environments_own(proven):
    answer = subprocess.run([proven / "bin/pip", "--version"], capture_output=True, text=True, check=True)
    assert str(proven) in answer.stdout


def test_a_small_addition_is_undone_and_one_that_overwrites_is_backed_up(here, vendors, proven):
    script = {
        "tool.py": "def main(): print('ran')",
        "tool-1.0.dist-info/entry_points.txt": "[console_scripts]\ntool=tool:main",
    }
    vendors.add("default", "tool", "1.0", files=script)
    vendors.add("default", "rude", "1.0", files={"helper/__init__.py": "rude = True"})
    before = packages_state(proven)
    assert changed(here, "install", "tool") == (["+ tool 1.0"], [])
    assert subprocess.check_output([proven / "bin/tool"], text=True) == "ran\n"
    assert changed(here, "install", "rude") == (["+ rude 1.0"], ["jax"])
    assert (here("undo", "--yes").status, here("undo", "--yes").status, packages_state(proven)) == (0, 0, before)
