"""Changes made with the real uv, and taken back."""

import os
import shutil
import signal
import sys
from contextlib import suppress
from itertools import count

import pytest

from gpuup.steps.change import KEPT_CHANGES, Change, recover
from gpuup.steps.journal import history, records, unfinished_change
from gpuup.steps.undo import undo
from gpuup.support.dialog import SILENT, Dialog
from gpuup.support.errors import GpuupError, InputError
from gpuup.support.files import write_atomically
from tests.helpers import environments
from tests.helpers.dialog import Recorder
from tests.helpers.environments import make_environment
from tests.helpers.index import make_wheel
from tests.helpers.real_parts import uv
from tests.helpers.trees import contents, packages_state

SITE = "lib/python{}.{}/site-packages".format(*sys.version_info)


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    make_wheel(folder, "frame", "1", files={"frame/__init__.py": "1", "frame/old.py": "", "frame/part": "a file"})
    files = {"frame/__init__.py": "2", "frame/part/new.py": "", "frame-2.data/data/share/frame/manual": "text"}
    make_wheel(folder, "frame", "2", files=files, requires=["arrays"])
    make_wheel(folder, "frame", "3")
    make_wheel(folder, "rival", "1", files={"frame/__init__.py": "the rival's"})
    make_wheel(folder, "arrays", "1", requires=["base"])
    make_wheel(folder, "base", "1")
    make_wheel(folder, "tables", "1", requires=["arrays"])
    make_wheel(folder, "tolerant", "1", requires=["frame"])
    make_wheel(folder, "strict", "1", requires=["frame>=2"])
    return folder


@pytest.fixture(autouse=True)
def offline(wheels, tmp_path, monkeypatch):
    for name, value in {"OFFLINE": 1, "NO_CONFIG": 1, "FIND_LINKS": wheels, "CACHE_DIR": tmp_path / "cache"}.items():
        monkeypatch.setenv(f"UV_{name}", str(value))


@pytest.fixture
def prefix(tmp_path):
    return make_environment(tmp_path / "project" / ".venv", "frame==1")


def pip(prefix, *words):
    uv("pip", *words, "--quiet", "--python", prefix)


def upgrade(prefix, dialog=SILENT, during=lambda change: None):
    with Change(prefix, "upgrade", dialog) as change:
        with change.installing({"frame": "2", "arrays": "1", "base": "1"}):
            pip(prefix, "install", "frame==2")
        change.write(prefix / SITE / "gpuup-settings.json", "{}")
        during(change)


def killed(work):
    """Runs `work` in a child process, and tells whether SIGKILL ended it."""
    if not (child := os.fork()):
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def kept(prefix):
    return [value for value in contents(prefix / ".gpuup/kept").values() if value is not None]


def test_undo_restores_every_byte_and_its_dry_run_says_the_same(prefix):
    before = contents(prefix.parent)
    upgrade(prefix, during=lambda change: change.write(prefix.parent / "lock", "locked"))
    changed = contents(prefix.parent)
    planned = undo(prefix, SILENT, dry_run=True)
    assert contents(prefix.parent) == changed
    assert planned.changes == ("- arrays 1", "- base 1", "~ frame 2 -> 1")
    assert planned.removed == (str(prefix / SITE / "gpuup-settings.json"), str(prefix.parent / "lock"))
    done = undo(prefix, SILENT)
    assert (done.changes, done.removed, contents(prefix.parent)) == (planned.changes, planned.removed, before)


def test_a_failure_is_rolled_back_though_the_terminal_has_gone(prefix):
    class Gone(Dialog):
        def note(self, message):
            raise BrokenPipeError

    def interrupt(change):
        raise KeyboardInterrupt

    before = contents(prefix)
    with pytest.raises(KeyboardInterrupt):
        upgrade(prefix, Gone(), interrupt)
    assert contents(prefix) == before


def test_further_signals_do_not_stop_a_rollback(prefix):
    def hang_up_at_every_action(change):
        sys.addaudithook(lambda event, _: event == "os.rename" and os.kill(os.getpid(), signal.SIGHUP))
        raise KeyboardInterrupt

    def work():
        with suppress(KeyboardInterrupt):
            upgrade(prefix, during=hang_up_at_every_action)

    before = contents(prefix)
    assert not killed(work)
    assert contents(prefix) == before


def test_half_a_package_is_removed_when_its_installer_fails(prefix, tmp_path):
    before = contents(prefix)
    with pytest.raises(OSError, match="full"), Change(prefix, "test", SILENT) as change, change.installing():
        (prefix / SITE / "frame/old.py").unlink()
        (prefix / SITE / "half").mkdir()
        write_atomically(tmp_path / "cached", "half")
        os.link(tmp_path / "cached", prefix / SITE / "half/linked.py")
        raise OSError("full")
    assert contents(prefix) == before


@pytest.mark.parametrize("name", ["train.py", ".git/HEAD", "share/frame/notes", "etc/a", f"{SITE}/arrays/mine.py"])
def test_a_planted_file_stays_in_a_new_environment_which_still_works(name, tmp_path):
    prefix = tmp_path / "new"
    with Change(prefix, "create", SILENT) as change, change.installing():
        uv("venv", "--quiet", "--no-project", "--allow-existing", "--python", sys.executable, prefix)
        pip(prefix, "install", "frame==2")
    write_atomically(prefix / name, "mine")
    assert not undo(prefix, SILENT).removed_environment
    pip(prefix, "install", "base")
    assert ((prefix / name).read_text(), environments.versions(prefix)) == ("mine", {"base": "1"})


def test_an_untouched_new_environment_is_removed(tmp_path):
    with Change(tmp_path / "new", "create", SILENT) as change, change.installing():
        uv("venv", "--quiet", "--no-project", "--allow-existing", "--python", sys.executable, tmp_path / "new")
        pip(tmp_path / "new", "install", "--compile-bytecode", "frame==2")
    assert undo(tmp_path / "new", SILENT).removed_environment
    assert not (tmp_path / "new").exists()


def test_each_edit_is_kept_and_named(prefix):
    for text in ("first", "second"):
        upgrade(prefix)
        write_atomically(prefix / SITE / "frame/__init__.py", text)
        assert undo(prefix, SILENT).moved == (f"{SITE}/frame/__init__.py",)
    assert (sorted(kept(prefix)), (prefix / SITE / "frame/__init__.py").read_text()) == ([b"first", b"second"], "1")


def test_files_in_the_way_of_an_earlier_file_are_kept(prefix):
    upgrade(prefix)
    write_atomically(prefix / SITE / "frame/part/mine.py", "mine")
    undo(prefix, SILENT)
    assert (kept(prefix), (prefix / SITE / "frame/part").read_text()) == ([b"mine"], "a file")


@pytest.mark.parametrize("mode", ["hardlink", "copy"])
def test_what_an_install_replaces_of_the_users_outlives_its_backup(mode, prefix, monkeypatch):
    monkeypatch.setenv("UV_LINK_MODE", mode)
    write_atomically(prefix / SITE / "frame/old.py", "my patch")
    write_atomically(prefix / SITE / "base/__init__.py", "my module")
    upgrade(prefix, dialog := Recorder())
    for number in range(KEPT_CHANGES):
        with Change(prefix, "later", SILENT) as change:
            change.write(prefix / "note", str(number))
    assert len(history(prefix)) == KEPT_CHANGES
    assert sorted(kept(prefix)) == [b"my module", b"my patch"]
    assert "frame/old.py" in dialog.said[0]


def test_a_file_at_the_top_that_a_wheels_data_replaces_comes_back(prefix, tmp_path):
    wheel = make_wheel(tmp_path / "careless", "careless", "1", files={"careless-1.data/data/README.md": "the wheel's"})
    (prefix / "README.md").write_text("my notes")
    with Change(prefix, "add", SILENT) as change, change.installing({"careless": "1"}):
        pip(prefix, "install", wheel)
    assert kept(prefix) == [b"my notes"]
    undo(prefix, SILENT)
    assert (prefix / "README.md").read_text() == "my notes"


def test_a_package_with_no_record_comes_back_with_the_users_files_in_it(tmp_path):
    """`setup.py install` left such packages, and uv removes their folders whole."""
    prefix = make_environment(tmp_path / "project" / ".venv")
    files = {"frame/__init__.py": "0", "frame/data/results.csv": "figures", "frame-0.egg-info/top_level.txt": "frame"}
    for name, text in (files | {"frame-0.egg-info/PKG-INFO": "Metadata-Version: 1.1\nName: frame\nVersion: 0"}).items():
        write_atomically(prefix / SITE / name, f"{text}\n")
    before = packages_state(prefix)
    upgrade(prefix)
    assert b"figures\n" in kept(prefix)
    undo(prefix, SILENT)
    assert packages_state(prefix).items() >= before.items()


@pytest.mark.parametrize("name", [f"{SITE}/gpuup-settings.json", "pylock.gpuup.toml"])
def test_an_edit_of_one_of_gpuups_own_files_is_kept_when_it_is_replaced(name, prefix):
    for content in ("first", "second", "third"):
        if content == "third":
            (prefix / name).write_text("my edit")
        with Change(prefix, "test", SILENT) as change:
            change.write(prefix / name, content)
    assert kept(prefix) == [b"my edit"]


def test_an_edit_that_a_killed_install_replaced_is_kept_though_its_package_stays(prefix):
    write_atomically(prefix / SITE / "frame/old.py", "my patch")
    assert killed(lambda: upgrade(prefix, during=die))
    pip(prefix, "install", "strict")
    recover(prefix, SILENT)
    assert kept(prefix) == [b"my patch"]


def test_a_file_that_another_package_overwrote_comes_back(prefix):
    before = contents(prefix)
    with Change(prefix, "test", SILENT) as change, change.installing():
        pip(prefix, "install", "rival")
    undo(prefix, SILENT)
    assert contents(prefix) == before


@pytest.mark.parametrize(
    ("later", "left"),
    [
        ("tables", {"frame": "1", "tables": "1", "arrays": "1", "base": "1"}),
        ("tolerant", {"frame": "1", "tolerant": "1"}),
        ("strict", {"frame": "2", "strict": "1", "arrays": "1", "base": "1"}),
        ("frame==3", {"frame": "3"}),
    ],
)
@pytest.mark.parametrize("ending", ["finished", "killed in the proof", "killed in the installer"])
def test_later_packages_stay_with_what_they_need(later, left, ending, prefix):
    def killed_installer():
        with (
            Change(prefix, "upgrade", SILENT) as change,
            change.installing({"frame": "2", "arrays": None, "base": "1"}),
        ):
            pip(prefix, "install", "frame==2")
            die()

    if ending == "finished":
        upgrade(prefix)
    else:
        assert killed(killed_installer if "installer" in ending else lambda: upgrade(prefix, during=die))
        assert unfinished_change(prefix).title == "upgrade"
    pip(prefix, "install", later)
    undo(prefix, SILENT) if ending == "finished" else recover(prefix, SILENT)
    assert (environments.versions(prefix), unfinished_change(prefix)) == (left, None)
    assert (prefix / SITE / "frame/old.py").exists() == (left["frame"] == "1")
    pip(prefix, "check")


def test_an_undo_that_is_killed_at_any_point_can_be_finished(prefix, tmp_path):
    (prefix.parent / "lock").write_text("earlier")
    before = packages_state(prefix.parent)
    upgrade(prefix, during=lambda change: change.write(prefix.parent / "lock", "later"))

    def undo_until(copy, last):
        actions = count()
        events = ("os.rename", "os.remove", "os.rmdir", "os.mkdir")
        sys.addaudithook(lambda event, _: event in events and next(actions) == last and die())
        undo(copy, SILENT)

    for last in count():
        copy = shutil.copytree(prefix.parent, tmp_path / str(last), symlinks=True) / ".venv"
        if not killed(lambda: undo_until(copy, last)):  # noqa: B023
            break
        with suppress(GpuupError):  # It may have been killed while tidying up.
            undo(copy, SILENT)
        assert (packages_state(copy.parent), kept(copy)) == (before, [b"earlier"]), last
    assert last > 20


def edit_project(prefix):
    for name in ("pyproject.toml", "uv.lock"):
        (prefix.parent / name).write_text("a = 1\n")
    with Change(prefix, "test", SILENT) as change:
        change.write(prefix.parent / "pyproject.toml", "a = 1\nframe = 2\n")
        with change.writing(prefix.parent / "uv.lock"):
            (prefix.parent / "uv.lock").write_text("locked")


def test_an_edited_project_stays_with_its_lock_and_the_way_back_is_shown(prefix, here):
    edit_project(prefix)
    (prefix.parent / "pyproject.toml").write_text("a = 1\nframe = 2\nmine = 3\n")
    assert "-frame = 2" in here("undo", "--env", prefix, "--dry-run").stdout
    left = here("undo", "--env", prefix, "--json").json["left"]
    assert [file["reason"] for file in left] == ["it was edited since", "it belongs with pyproject.toml"]
    assert "mine" in (prefix.parent / "pyproject.toml").read_text()
    assert ((prefix.parent / "uv.lock").read_text(), kept(prefix)) == ("locked", [b"a = 1\n"] * 2)


@pytest.mark.parametrize("place", ["copy", "project/copy"])
def test_undo_in_a_copy_changes_the_copy_alone(place, prefix, tmp_path, monkeypatch):
    edit_project(prefix)
    assert str(tmp_path) not in (records(prefix)[0] / "journal.json").read_text()
    before = contents(prefix.parent)
    copy = shutil.copytree(prefix.parent, tmp_path / "moving", symlinks=True, copy_function=shutil.copy)
    monkeypatch.chdir(prefix.parent)
    undo(copy.rename(tmp_path / place) / ".venv", SILENT)
    assert contents(prefix.parent, without=["copy"]) == before
    assert (tmp_path / place / "uv.lock").read_text() == "a = 1\n"


def test_a_second_copy_of_the_environment_leaves_the_project_alone(prefix):
    edit_project(prefix)
    assert len(undo(shutil.copytree(prefix, prefix.with_name("spare"), symlinks=True), SILENT).left) == 2
    assert (prefix.parent / "uv.lock").read_text() == "locked"


def test_a_link_that_replaced_a_package_is_not_followed(prefix, tmp_path):
    upgrade(prefix)
    (prefix / SITE / "frame").symlink_to((prefix / SITE / "frame").rename(tmp_path / "checkout"))
    before = contents(tmp_path / "checkout")
    assert undo(prefix, SILENT).staying["frame"] == "its folder is now a link"
    assert contents(tmp_path / "checkout") == before
    pip(prefix, "check")


@pytest.mark.parametrize("moved", ["lib", SITE])
def test_packages_on_another_disk_are_taken_back(moved, prefix, tmp_path):
    (prefix / moved).symlink_to((prefix / moved).rename(tmp_path / "disk"))
    before = contents(tmp_path / "disk")
    with Change(prefix, "test", SILENT) as change, change.installing():
        pip(prefix, "install", "frame==3")
    undo(prefix, SILENT)
    assert contents(tmp_path / "disk") == before


def test_a_change_that_is_being_made_is_not_unfinished(prefix):
    with Change(prefix, "test", SILENT):
        assert killed(lambda: sys.modules["gpuup.steps.locking"]._held.clear() or unfinished_change(prefix) or die())


ESCAPES = b'{"schema": 2, "title": "", "started": "", "files": {"../../victim": {"mark": "unknown"}}}'


@pytest.mark.parametrize("damage", [b"", b"[]", b'{"schema": 1}', b'{"schema": 99}', b"\xff\xfe\x00", ESCAPES])
def test_a_damaged_journal_is_named_and_blocks_no_later_change(damage, tmp_path):
    with Change(tmp_path, "test", SILENT) as change:
        change.write(tmp_path / "note", "first")
    (records(tmp_path)[0] / "journal.json").write_bytes(damage)
    with pytest.raises(InputError, match="journal"):
        undo(tmp_path, SILENT)
    with Change(tmp_path, "next", Recorder()) as change:
        change.write(tmp_path / "note", "second")
    assert (undo(tmp_path, SILENT).title, (tmp_path / "note").read_text()) == ("next", "first")
