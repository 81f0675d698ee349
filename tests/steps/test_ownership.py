import os
import shutil

import pytest

from gpuup.steps.ownership import OwnFolder, is_own_output, write_output
from gpuup.support.files import write_atomically
from tests.helpers.dialog import Recorder
from tests.helpers.trees import contents

ODD_NAME = os.fsdecode(b"caf\xe9")


@pytest.fixture
def own(tmp_path):
    """A folder that gpuup filled, in which the user has edited one file and added another."""
    folder = OwnFolder(tmp_path / "out", Recorder())
    write_atomically(tmp_path / "out/lib/earlier", "mine")
    with folder.filling(folder.folder / "lib"):
        for name in ("plain", "deep/plain", "edited", ODD_NAME):
            write_atomically(folder.folder / "lib" / name, "gpuup's")
    (folder.folder / "lib/edited").write_text("my edit")
    return OwnFolder(folder.folder, Recorder())


def files(folder, **options):
    return {name: value for name, value in contents(folder, **options).items() if value is not None}


def others(own):
    return sorted(name for name in own.files(own.folder) if not own.is_own(own.folder / name))


def test_removing_leaves_the_users_files_in_place(own):
    assert others(own) == ["lib/earlier", "lib/edited"]
    own.remove(own.folder)
    assert contents(own.folder, without=[".gpuup"]) == {"lib": None, "lib/earlier": b"mine", "lib/edited": b"my edit"}


def test_emptying_moves_the_users_files_and_names_them(own):
    dialog = Recorder()
    OwnFolder(own.folder, dialog).empty(own.folder / "lib")
    assert not (own.folder / "lib").exists()
    assert files(own.folder / ".gpuup/kept") == {"1/lib/earlier": b"mine", "1/lib/edited": b"my edit"}
    assert "lib/earlier and lib/edited" in dialog.said[0]


def test_one_kept_copy_never_replaces_another(own):
    for text in ("first", "second"):
        (own.folder / "lib/plain").write_text(text)
        own.write(own.folder / "lib/plain", "new")
    own.write(own.folder / "lib/plain", "newer")
    assert files(own.folder / ".gpuup/kept") == {"1/lib/plain": b"first", "2/lib/plain": b"second"}


def test_no_link_is_followed(own, tmp_path):
    (own.folder / "lib").rename(tmp_path / "elsewhere")
    (own.folder / "lib").symlink_to(tmp_path / "elsewhere")
    before = contents(tmp_path / "elsewhere")
    own.remove(own.folder / "lib/deep")
    own.write(own.folder / "lib/plain", "new")
    assert contents(tmp_path / "elsewhere") == before


def test_a_copy_of_the_folder_knows_its_own_files(own, tmp_path):
    copy = shutil.copytree(own.folder, tmp_path / "copy", copy_function=shutil.copy)
    assert others(OwnFolder(copy, Recorder())) == ["lib/earlier", "lib/edited"]


def test_a_single_output_is_own_until_it_is_edited(tmp_path):
    path = tmp_path / "result.json"
    path.write_text("result")
    assert not is_own_output(path)
    write_output(path, "result")
    assert is_own_output(path)
    path.write_text("edited")
    assert not is_own_output(path)
