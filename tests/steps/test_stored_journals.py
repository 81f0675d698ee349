"""Stored journals. The archives hold projects, recorded as gpuup left them with each version of the journal."""

import json
import shutil
import tarfile

import pytest

from gpuup.steps.basic import RunCommand
from gpuup.steps.journal import history, records, unfinished_change
from gpuup.steps.ownership import OwnFolder
from gpuup.steps.resume import Resumable
from gpuup.steps.undo import undo
from gpuup.support.dialog import SILENT
from gpuup.support.files import write_atomically
from tests.helpers import environments
from tests.helpers.dialog import Recorder
from tests.helpers.real_parts import FIXTURES
from tests.helpers.trees import contents

FIRST = dict.fromkeys(("jax", "jaxlib", "jax-cuda12-plugin"), "0.6.1")


def unpack(name, folder):
    with tarfile.open(FIXTURES / "formats" / name) as archive:
        archive.extraction_filter = getattr(tarfile, "tar_filter", None)
        archive.extractall(folder)


@pytest.fixture
def projects(tmp_path):
    unpack("journal-1-recorded.tar.xz", tmp_path)
    return tmp_path


@pytest.mark.parametrize(("name", "left"), [("new", {}), ("uv-project", {}), ("upgraded", FIRST), ("killed", FIRST)])
def test_packages_go_and_all_that_the_user_wrote_stays(name, left, projects):
    prefix = projects / name / ".venv"
    site = next(prefix.glob("lib/*/site-packages"))
    planted = [prefix / ".git/HEAD", prefix / "share/a", site / "mine.py", site / "mine-1.0.dist-info/RECORD"]
    for path in (*planted, site / "jax/__init__.py"):
        write_atomically(path, f"my {path.name}")
    assert bool(unfinished_change(prefix)) == (name == "killed")
    assert "lib/python3.11/site-packages/jax/__init__.py" in undo(prefix, SILENT).moved
    assert environments.versions(prefix) == {**left, "mine": "1.0"}
    assert all(path.read_text() == f"my {path.name}" for path in planted)
    assert b"my __init__.py" in contents(prefix / ".gpuup/kept").values()
    assert not left or "0.6.1" in (site / "jax/__init__.py").read_text()


def test_a_copy_takes_back_its_own_project_files_and_not_the_originals(projects):
    original = projects / "uv-project"
    journal = records(original / ".venv")[0] / "journal.json"
    assert "/tmp/projects/uv-project/pyproject.toml" in [
        file["path"] for file in json.loads(journal.read_text())["backups"]
    ]
    journal.write_text(journal.read_text().replace("/tmp/projects", str(projects)))
    copy = shutil.copytree(original, projects / "copy", symlinks=True)
    before = contents(original)
    undo(copy / ".venv", SILENT)
    assert contents(original) == before
    assert "jax" not in (copy / "pyproject.toml").read_text() + (copy / "uv.lock").read_text()


def test_the_synthetic_sample_is_undone(tmp_path):
    prefix = shutil.copytree(FIXTURES / "formats" / "journal-1", tmp_path / "env")
    (prefix / "state").rename(prefix / ".gpuup")
    assert [change.title for change in history(prefix)] == ["gpuup install jax"]
    assert undo(prefix, SILENT).changes == ("~ six 1.17.0 -> 1.16.0",)
    assert (prefix / "lib/python3.12/site-packages/six.txt").read_text() == "1.16.0\n"
    assert (prefix / "note.txt").read_text() == "before\n"


def test_the_second_format_is_undone_and_its_ledger_and_stamps_open(tmp_path):
    unpack("journal-2-recorded.tar.xz", tmp_path)
    undone = undo(tmp_path / "project/.venv", SILENT)
    assert (undone.changes, undone.moved) == (("- arrays 1", "~ frame 2 -> 1"), ())
    assert (tmp_path / "project/pyproject.toml").read_text() == "earlier"
    assert OwnFolder(tmp_path / "project/out", SILENT).is_own(tmp_path / "project/out/file")
    with Resumable(tmp_path / "project/out", dialog := Recorder()) as run:
        run.apply([RunCommand(purpose="Pass", command=("true",))])
    assert dialog.said == ["Already done: Pass: true"]
