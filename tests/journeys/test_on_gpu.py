"""The NVIDIA pages of docs/how-to, on a real GPU."""

import os
import shutil

import pytest

from tests.helpers.extensions import CHECK, write_project
from tests.helpers.gpu_faults import FAULTS, PROGRAMS, stage
from tests.helpers.gpu_wheels import WHEELS

pytestmark = pytest.mark.gpu


def test_jax_falls_back_to_the_cpu(page, gpuup, gpu_base, tmp_path):
    step = page("jax-falls-back-to-the-cpu")
    staged = stage(FAULTS["no-pjrt"], gpu_base, tmp_path / "staged")
    (tmp_path / "train.py").write_text(PROGRAMS["jax"])
    active = {**staged.variables, "VIRTUAL_ENV": staged.env, "PATH": f"{staged.env}/bin:{os.environ['PATH']}"}

    def run(*options):
        command, *rest = step()
        return gpuup(command, *options, *rest, env=active)

    assert "never-used-gpu" in run().stderr
    assert run("--yes", "--json", *WHEELS).json["verdict"] == "proved"
    assert run("--yes", *WHEELS).status == 0
    assert staged.outcome("jax") == "gpu"
    assert run("--yes").status == 0
    assert staged.outcome("jax") == "cpu"


def test_a_project_with_an_extension(page, gpuup, tmp_path):
    step = page("a-project-with-an-extension")
    mine, theirs = write_project(tmp_path / "mine"), tmp_path / "theirs"
    (mine / "train.py").write_text(CHECK)
    shutil.copytree(mine, theirs)

    def run(*options, folder=mine):
        ran = gpuup(*step(), *options, cwd=folder)
        assert ran.status == 0, ran.text
        return ran

    first = run("--json", *WHEELS)
    run()
    run(*WHEELS)
    run(*WHEELS)
    shutil.copy(mine / "pylock.gpuup.toml", theirs)
    second = run("--for-gpu", "RTX 3090", "--json", *WHEELS, folder=theirs)
    assert second.json["resolved"] == first.json["resolved"]
    [library] = theirs.glob("scaler/_C*.so")
    assert gpuup("inspect", library, "--json").json["targets"] == ["sm_86"]
    assert (mine / "pylock.gpuup.toml").read_text() == (theirs / "pylock.gpuup.toml").read_text()
