"""Repairs of a stand-in for JAX, found by the real checks and proven by the real probe."""

import pytest
from msgspec.structs import replace

from gpuup.catalog.finding import Remedy
from gpuup.doctor.case import finding
from gpuup.experiment.search import reason_of
from gpuup.experiment.trial import Repair, Trial, extend_trial
from gpuup.support.dialog import SILENT
from gpuup.support.errors import GpuupError
from gpuup.survey.environment.interpreter import read_environment
from gpuup.survey.environment.settings import Settings
from gpuup.survey.indexes.sources import Sources
from gpuup.survey.look import take_snapshot
from gpuup.survey.snapshot import MachineChoice
from tests.helpers.environments import make_environment, versions, with_mismatched_jaxlib
from tests.helpers.fake_frameworks import install_fake_torch
from tests.helpers.gpu_code import library
from tests.helpers.real_parts import uv
from tests.helpers.trees import contents, packages_state

pytestmark = pytest.mark.skipif(bool(take_snapshot(MachineChoice()).gpus), reason="the stand-in runs on the CPU")
NEEDS_A_KNOWN_PLATFORM = "if os.environ.get('JAX_PLATFORMS') == 'gpux': BEHAVIOUR.add('import-error')\n"
FIX = ("doctor", "--fix", "--json")


@pytest.fixture
def prefix(tmp_path):
    return tmp_path / ".venv"


def statuses(ran):
    return sorted(repair["status"] for repair in ran.json["repairs"])


def test_a_healthy_environment_is_left_alone(here, vendors, prefix):
    vendors.jax("0.6.2")
    before = contents(make_environment(prefix, "jax"))
    ran = here(*FIX, "--yes")
    assert (ran.status, statuses(ran), contents(prefix)) == (0, [], before)


def test_packages_are_tried_then_shown_then_applied_and_undone(here, vendors, prefix):
    before = contents(with_mismatched_jaxlib(vendors, prefix))
    refused = here(*FIX)
    assert (refused.status, contents(prefix)) == (1, before)
    assert "passed verification" in refused.stderr
    before = packages_state(prefix)
    ran = here(*FIX, "--yes")
    assert (ran.status, statuses(ran), ran.json["verdict"], ran.json["ok"]) == (0, ["fixed"], "proven", True), ran.text
    assert (here("verify").status, here("doctor").status) == (0, 0)
    here("undo")
    assert packages_state(prefix) == before


def test_a_shell_variable_is_proven_and_printed(here, vendors, prefix, monkeypatch):
    vendors.jax("0.6.2", prelude=NEEDS_A_KNOWN_PLATFORM)
    before = contents(make_environment(prefix, "jax"))
    monkeypatch.setenv("JAX_PLATFORMS", "gpux")
    ran = here("doctor", "--fix", "--yes")
    assert (ran.status, contents(prefix)) == (1, before)
    assert ran.stdout.startswith("proven")
    assert "unset JAX_PLATFORMS" in ran.stdout


def test_two_faults_are_repaired_together(here, vendors, prefix, monkeypatch):
    with_mismatched_jaxlib(vendors, prefix, prelude=NEEDS_A_KNOWN_PLATFORM)
    monkeypatch.setenv("JAX_PLATFORMS", "gpux")
    ran = here(*FIX, "--yes")
    assert (statuses(ran), ran.json["verdict"], ran.json["ok"]) == (["fixed", "proven"], "not proven", False)
    monkeypatch.delenv("JAX_PLATFORMS")
    assert here("verify").status == 0


@pytest.mark.heavy
def test_a_repair_that_does_not_make_verification_pass_changes_no_byte(here, vendors, prefix):
    before = contents(with_mismatched_jaxlib(vendors, prefix, prelude="BEHAVIOUR.add('wrong')"))
    ran = here(*FIX, "--yes")
    assert (ran.status, set(statuses(ran)), contents(prefix)) == (1, {"failed"}, before)


@pytest.mark.parametrize("moved", ["lib", "lib/python*/site-packages/jaxlib"])
def test_a_trial_does_not_write_through_a_linked_folder(moved, here, vendors, prefix, tmp_path):
    folder = next(with_mismatched_jaxlib(vendors, prefix).glob(moved))
    folder.symlink_to(folder.rename(tmp_path / "other-disk"))
    before = contents(tmp_path / "other-disk")
    assert "passed verification" in here(*FIX).stderr
    assert contents(tmp_path / "other-disk") == before


@pytest.mark.heavy
def test_one_framework_is_repaired_though_another_cannot_be(here, vendors, prefix, monkeypatch):
    with_mismatched_jaxlib(vendors, prefix, prelude="BEHAVIOUR.add('wrong')")
    install_fake_torch(prefix, prelude="if 'PYTHONPATH' in os.environ: BEHAVIOUR.add('import-error')")
    (prefix.parent / "scripts").mkdir()
    (prefix.parent / "scripts/torch.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(prefix.parent / "scripts"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_CACHE_DIR", str(prefix.parent / "empty-cache"))
    repairs = here(*FIX, "--yes").json["repairs"]
    assert [repair["commands"] for repair in repairs if repair["status"] == "proven"] == [["unset PYTHONPATH"]]


@pytest.mark.heavy
def test_a_framework_that_was_not_named_is_not_broken(here, vendors, prefix):
    with_mismatched_jaxlib(vendors, prefix)
    install_fake_torch(prefix, prelude="import jaxlib\nif jaxlib.__version__ != '0.6.2': BEHAVIOUR.add('wrong')")
    ran = here(*FIX, "jax", "--yes")
    assert "would break torch" in ran.stderr
    assert versions(prefix)["jaxlib"] == "0.6.2"


def test_the_lock_is_restored_before_anything_new_is_tried(here, vendors, prefix):
    with_mismatched_jaxlib(vendors, prefix)
    here("install", "jax==0.6.1", "--yes")
    uv("pip", "install", "--quiet", "--python", prefix, "jaxlib==0.6.2")
    ran = here(*FIX, "--yes")
    assert versions(prefix) == {"jax": "0.6.1", "jaxlib": "0.6.1"}
    assert "lock" in ran.json["repairs"][0]["repair"]


def test_a_repair_forgets_neither_the_locked_packages_nor_earlier_preloads(here, vendors, prefix):
    with_mismatched_jaxlib(vendors, prefix)
    here("install", "jax==0.6.1", "--yes")
    environment = replace(read_environment(prefix / "bin/python"), settings=Settings(preload={"jax": ("a.so",)}))
    remedy = Remedy(install=("jaxlib==0.6.1",), preload={"jax": ("b.so",)})
    repair = Repair(finding=finding("shadowed-library", "", fix=""), remedy=remedy)
    trial = extend_trial(Trial(), repair, take_snapshot(MachineChoice(), environment), Sources(), SILENT)
    assert trial.settings.preload == {"jax": ("b.so", "a.so")}
    assert "jax==0.6.1" in [package.requirement for package in trial.update.plan.packages]


def test_the_way_back_names_the_environment_that_was_repaired(here, vendors, tmp_path):
    with_mismatched_jaxlib(vendors, tmp_path / "paper")
    assert "`gpuup undo --env paper` takes" in here("doctor", "--fix", "--yes", "--env", "paper").stdout


@pytest.mark.parametrize("label", ["  cause: ", "  Caused by: ", ""])
def test_a_setback_quotes_the_root_cause_without_uvs_label(label):
    error = GpuupError("an index did not deliver", details=["error: Request failed", f"{label}no such host"])
    assert reason_of(error) == "an index did not deliver: no such host"


@pytest.mark.heavy
@pytest.mark.parametrize("words", [("verify",), ("install", "jax", "--yes", "--env", "new")])
def test_a_failed_proof_names_a_variable_that_no_rule_knows(words, here, vendors, prefix, monkeypatch):
    vendors.jax("0.6.2", prelude="if 'NEW_SWITCH' in os.environ: raise RuntimeError('NEW_SWITCH is odd')")
    make_environment(prefix, "jax")
    monkeypatch.setenv("NEW_SWITCH", "1")
    assert "It works without NEW_SWITCH=1" in here(*words).text


@pytest.mark.heavy
def test_a_cure_that_an_experiment_found_is_applied_and_undone(here, vendors, prefix):
    vendors.jax("0.6.2")
    stray = next(make_environment(prefix, "jax").glob("lib/*/site-packages")) / "stray.pth"
    stray.write_text("import sys; sys.modules['jax'] = None")
    ran = here(*FIX, "--yes")
    assert (ran.status, statuses(ran), stray.exists()) == (0, ["fixed"], False), ran.text
    here("undo")
    assert stray.exists()


def test_a_frameworks_own_damaged_file_is_restored(here, vendors, prefix):
    vendors.jax("0.6.2")
    [module] = make_environment(prefix, "jax").glob("lib/*/site-packages/jax/__init__.py")
    module.unlink()  # It is a hard link into uv's cache.
    module.write_text("raise OSError(5)")
    ran = here(*FIX, "--yes")
    assert (ran.status, statuses(ran), here("verify").status) == (0, ["fixed"], 0), ran.text


@pytest.mark.parametrize("remedy", [Remedy(replan=("torch",)), Remedy(install=("torch==2.14.1",))])
def test_a_framework_is_reinstalled_with_the_gpu_packages_that_it_brings(remedy, vendors, prefix):
    vendors.add("default", "triton", "3.6.0")
    files = {"torch/lib/libtorch_cuda.so": library(["sm_80"])}
    vendors.add("default", "torch", "2.14.1", files=files, requires=["triton"], tag="py3-none-manylinux_2_28_x86_64")
    environment = read_environment(make_environment(prefix) / "bin/python")
    snapshot = replace(take_snapshot(MachineChoice(for_gpus=("A100",))), environment=environment)
    repair = Repair(finding=finding("broken-install", "It is damaged", fix="Install it again."), remedy=remedy)
    trial = extend_trial(Trial(), repair, snapshot, Sources(), SILENT)
    assert {package.name for package in trial.update.packages} == {"torch", "triton"}
