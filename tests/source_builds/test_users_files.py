"""What the user writes in a build's folders is never lost, and the manifest says what was really built."""

import os

import pytest

from tests.helpers.gpu_code import write
from tests.helpers.real_parts import require
from tests.source_builds.stand_ins import contents, fake_rocm, git

INSTALL = 'mkdir -p "$PREFIX"; cp ready.so "$PREFIX/libdemo.so"; cp note.txt "$PREFIX"'


@pytest.fixture(params=["fetched", "copied"])
def build(shop, request):
    """Builds a project that installs its note.txt, and writes into its source as it compiles."""
    require("git")
    tree = shop.project(compile='echo $$ > generated.h; echo object > "$BUILD/a.o"', install=INSTALL)
    (tree / "note.txt").write_text("old\n")
    for words in (("init",), ("add", "."), ("commit", "-m", "first"), ("tag", "v1")):
        git(tree, *words)
    ref = ["--ref=v1"] if request.param == "fetched" else []

    def run(*arguments):
        ran = shop.demo(*ref, *arguments)
        assert ran.status == 0, ran.text
        return ran

    run()
    return run


def is_somewhere(shop, text):
    return any(content == text for content, _ in contents(shop.output).values())


def test_an_edit_in_the_work_folder_is_built_and_recorded(shop, build):
    build()
    assert shop.manifest()["source"]["modified"] is False
    note = shop.output / "work/demo/source/note.txt"
    for text in ("one\n", "two\n"):
        os.utime(write(note, text.encode()), (1, 1))
        assert "up to date" not in build().stderr
        assert (shop.output / "demo/note.txt").read_text() == text and note.stat().st_mtime > 1
        assert (shop.manifest()["source"]["modified"], shop.manifest()["source"]["changed_files"]) == (
            True,
            ["note.txt"],
        )
    note.write_text("old\n")
    build()
    assert shop.manifest()["source"]["modified"] is False


def test_edits_are_kept_and_named_each_time_that_the_source_is_made_afresh(shop, build):
    source = shop.output / "work/demo/source"
    for word in ("first", "second"):
        write(source / "note.txt", f"{word} edit".encode())
        write(source / "new/idea.txt", f"{word} idea".encode())
        patch = write(source / "fix.patch", f"--- a/note.txt\n+++ b/note.txt\n@@ -1 +1 @@\n-old\n+{word}\n".encode())
        assert "new/idea.txt and note.txt" in " ".join(build("--patch", patch).stderr.split())
        assert (shop.output / "demo/note.txt").read_text() == f"{word}\n" and patch.exists()
        assert shop.manifest()["source"]["modified"] is False
    assert all(
        is_somewhere(shop, f"{word} {what}".encode()) for word in ("first", "second") for what in ("edit", "idea")
    )


def test_a_patch_that_does_not_apply_loses_no_edit(shop, build):
    write(shop.output / "work/demo/source/note.txt", b"an afternoon")
    write(shop.folder / "bad.patch", b"--- a/note.txt\n+++ b/note.txt\n@@ -1 +1 @@\n-absent\n+new\n")
    assert shop.demo("--patch=bad.patch").status == 1 and is_somewhere(shop, b"an afternoon")


def test_a_link_in_place_of_a_folder_is_not_written_through(shop, build):
    write(shop.folder / "demo/sub/file.c", b"upstream's")
    mine = write(shop.folder / "mine/file.c", b"mine")
    (shop.output / "work/demo/source/sub").symlink_to(mine.parent)
    shop.demo()
    assert mine.read_bytes() == b"mine"


def test_files_in_the_prefix_stay_and_are_not_in_the_manifest(shop, build):
    write(shop.output / "demo/results/run.csv", b"figures")
    write(shop.output / "demo/note.txt", b"edited")
    assert "demo/note.txt" in build().stderr
    assert (shop.output / "demo/results/run.csv").read_bytes() == b"figures" and is_somewhere(shop, b"edited")
    assert [artefact["path"] for artefact in shop.manifest()["artefacts"]] == ["libdemo.so", "note.txt"]


def test_an_artefact_that_is_no_longer_made_is_gone_also_where_the_recipe_forgets_nothing(shop):
    stage = '{ name = "make", command = ["sh", "-c", "mkdir -p $0; cp * $0", "{prefix}"] }'
    shop.recipe("demo", f'[[recipes]]\nname = "demo"\nsource = "me"\nhas_kernels = false\nstages = [{stage}]')
    old = write(shop.folder / "demo/old.txt")
    shop.demo()
    old.rename(old.with_name("new.txt"))
    shop.demo()
    assert [artefact["path"] for artefact in shop.manifest()["artefacts"]] == ["new.txt"]
    assert not (shop.output / "demo/old.txt").exists()


def test_a_file_that_is_saved_into_the_prefix_while_a_stage_writes_there_outlives_later_builds(shop):
    shop.project(install=f'{INSTALL}; cp "$CALLS.saved"/* "$PREFIX" || true')
    write(shop.folder / "demo/note.txt", b"upstream's")
    saved = write(shop.folder / "calls.saved/results.csv", b"figures")
    assert shop.demo().status == 0
    saved.unlink()
    script = shop.folder / "demo/install.sh"
    working = script.read_text()
    script.write_text("exit 1")
    assert shop.demo().status == 1
    script.write_text(working)
    assert "demo/results.csv" in shop.demo().stderr
    kept = contents(shop.output / ".gpuup/kept")
    assert [(path.name, content) for path, (content, _) in kept.items()] == [("results.csv", b"figures")]


def test_a_file_that_is_saved_into_the_build_folder_during_a_compile_outlives_a_fresh_start(shop):
    shop.project(compile='echo object > "$BUILD/a.o"; cp -R "$CALLS.saved"/* "$BUILD" || true')
    saved = write(shop.folder / "calls.saved/results/gfx906/monday/run.csv", b"figures")
    assert shop.demo().status == 0
    saved.unlink()
    fake_rocm(shop.rocm, "6.4.4")
    assert "build/results/gfx906/monday/run.csv" in shop.demo().stderr
    kept = contents(shop.output / "work/demo/.gpuup/kept")
    assert [(path.name, content) for path, (content, _) in kept.items()] == [("run.csv", b"figures")]


def test_no_file_beside_the_source_is_overwritten(shop, build):
    work = shop.output / "work/demo"
    names = [path.name for path in work.iterdir() if path.is_file()]
    for name in names:
        write(work / name, f"my {name}".encode())
    build()
    assert names and all(is_somewhere(shop, f"my {name}".encode()) for name in names)


def test_a_recipes_edit_is_not_written_through_a_link(shop):
    edit = '[[recipes.edits]]\nwhy = "a fix"\nfiles = ["shared/*.h"]\nfind = "old"\nreplace = "new"\n'
    mine = write(shop.folder / "mine/a.h", b"old")
    (shop.project(more=edit) / "shared").symlink_to(mine.parent)
    assert "not done: a fix" in shop.demo().text and mine.read_bytes() == b"old"


def test_emptying_the_caches_keeps_only_the_users_files(shop, build):
    write(shop.output / "work/demo/build/profile.txt", b"measured")
    fake_rocm(shop.rocm, "6.4.4")
    build()
    kept = contents(shop.output / "work/demo/.gpuup/kept")
    assert [(path.name, content) for path, (content, _) in kept.items()] == [("profile.txt", b"measured")]


@pytest.mark.parametrize(
    "name", ["CPATH", "CPPFLAGS", "LIBRARY_PATH", "HIPCC_COMPILE_FLAGS_APPEND", "NVCC_APPEND_FLAGS"]
)
def test_a_variable_that_compilers_read_empties_the_caches(shop, monkeypatch, name):
    shop.project()
    shop.demo()
    monkeypatch.setenv(name, "/new")
    assert f"these have changed: {name}" in shop.demo().stderr and shop.manifest()["toolchain"][name] == "/new"


def test_secrets_in_flags_and_arguments_reach_no_output_or_file(shop, monkeypatch):
    shop.project(compile='echo "$@" "$CXXFLAGS"')
    monkeypatch.setenv("CXXFLAGS", "-DAPI_TOKEN=hunter2flag")
    ran = shop.demo(
        "--json", "-v", "--", "-DMIRROR=https://me:hunter2word@example.org/x", "-DLICENCE_PASSWORD=hunter2x"
    )
    assert ran.status == 0 and "hunter2" not in ran.text
    assert not [path for path, (content, _) in contents(shop.output).items() if b"hunter2" in content]
