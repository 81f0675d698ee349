"""Knows which files gpuup wrote and nobody has changed since. Only those are ever removed or replaced."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import count
from pathlib import Path
from urllib.parse import quote

import msgspec
from msgspec import Struct

from gpuup.steps.marks import mark_of, mark_of_content, matches, signature
from gpuup.steps.trees import STATE_FOLDER, files_under, remove_empty_folders
from gpuup.support import stored
from gpuup.support.dialog import Dialog
from gpuup.support.files import text_of, write_atomically
from gpuup.support.folders import state_folder
from gpuup.support.text import listed

LEDGER_VERSION = 1
_MOST_NAMED = 10


class Ledger(Struct, frozen=True):
    marks: dict[str, str]  # The keys are relative paths, quoted as in a URL.


class KeptFiles:
    """A new folder under `FOLDER/.gpuup/kept` for the user's files that are in the way. gpuup never empties it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        candidates = (folder / STATE_FOLDER / "kept" / str(number) for number in count(1))
        self.place = next(path for path in candidates if not os.path.lexists(path))

    def move(self, relative: str, source: Path | None = None) -> None:
        shutil.move(source or self._folder / relative, self._target(relative))

    def copy(self, relative: str, source: Path) -> None:
        shutil.copy2(source, self._target(relative), follow_symlinks=False)

    def describe(self, names: Iterable[str]) -> str:
        """Returns the end of a sentence that says where these files are."""
        return f"kept in {self.place}: {listed(sorted(names), _MOST_NAMED)}"

    def _target(self, relative: str) -> Path:
        target = self.place / relative
        target.parent.mkdir(parents=True, exist_ok=True)
        return target


class OwnFolder:
    """A folder that gpuup fills, and in which the user may keep files too. All paths lie under it."""

    def __init__(self, folder: Path, dialog: Dialog) -> None:
        self.folder = Path(os.path.abspath(folder))
        self._dialog = dialog
        self._ledger = self.folder / STATE_FOLDER / "own.json"

    def is_own(self, path: Path) -> bool:
        return self._is_own(self._relative(path))

    def files(self, path: Path) -> list[str]:
        """Returns the files and links under `path`, relative to the folder. No link is followed."""
        name = self._relative(path)
        return [] if self._link_above(name) else files_under(self.folder, name)

    def write(self, path: Path, content: str | bytes) -> None:
        """Writes the file, after moving away any other content that is not gpuup's own."""
        name = self._relative(path)
        data = content.encode(errors="surrogateescape") if isinstance(content, str) else content
        self._move_links_above(name)
        if not matches(path, mark_of_content(data)):
            self.empty(path)
        self._update({name: mark_of_content(data)})
        write_atomically(path, data)

    @contextmanager
    def filling(self, path: Path) -> Iterator[None]:
        """Takes the files that appear or change under `path` during the block as gpuup's own, even if it fails."""
        before = {name: signature(self.folder / name) for name in self.files(path)}
        try:
            yield
        finally:
            written = (name for name in self.files(path) if signature(self.folder / name) != before.get(name))
            self._update({name: mark_of(self.folder / name) for name in written})

    def remove(self, path: Path) -> None:
        """Removes gpuup's own files under `path`, and the folders that this empties."""
        own = [name for name in self.files(path) if self._is_own(name)]
        for name in own:
            (self.folder / name).unlink()
        if not self._link_above(self._relative(path)):
            remove_empty_folders(path)
        if own:
            self._update(dict.fromkeys(own))

    def empty(self, path: Path) -> None:
        """Removes gpuup's own files under `path`, and moves all others to a place that it names."""
        self._move_links_above(self._relative(path))
        self.remove(path)
        self._move_away(self.files(path))
        remove_empty_folders(path)

    @cached_property
    def _marks(self) -> dict[str, str]:
        try:
            return msgspec.json.decode(self._ledger.read_bytes(), type=Ledger).marks
        except (OSError, ValueError):  # Without a ledger, nothing is gpuup's own.
            return {}

    def _update(self, marks: dict[str, str | None]) -> None:
        self.__dict__.pop("_marks", None)  # Another OwnFolder may have written the ledger.
        merged = self._marks | {quote(os.fsencode(name)): mark for name, mark in marks.items()}
        self._marks = {name: mark for name, mark in merged.items() if mark}
        with suppress(OSError):  # On a full disk these files then count as the user's, which loses nothing.
            stored.save(self._ledger, Ledger(self._marks), version=LEDGER_VERSION)

    def _is_own(self, name: str) -> bool:
        return matches(self.folder / name, self._marks.get(quote(os.fsencode(name))))

    def _relative(self, path: Path) -> str:
        return str(Path(os.path.abspath(path)).relative_to(self.folder))

    def _link_above(self, name: str) -> str | None:
        parents = reversed(Path(name).parents[:-1])
        return next((str(parent) for parent in parents if (self.folder / parent).is_symlink()), None)

    def _move_links_above(self, name: str) -> None:
        if link := self._link_above(name):
            self._move_away([link])

    def _move_away(self, names: list[str]) -> None:
        if names:
            kept = KeptFiles(self.folder)
            for name in names:
                kept.move(name)
            self._dialog.warn(f"Files that gpuup did not write, or that were edited, are {kept.describe(names)}")


def write_output(path: Path, content: str | bytes) -> None:
    """Writes a single file anywhere, and remembers it for `is_own_output`."""
    write_atomically(path, content)
    if path.is_file():
        with suppress(OSError):
            write_atomically(_output_note(path), mark_of(path.resolve()) or "")


def is_own_output(path: Path) -> bool:
    """Tells whether the file is as `write_output` left it."""
    return matches(path.resolve(), text_of(str(_output_note(path))) or None)


def _output_note(path: Path) -> Path:
    return state_folder() / "outputs" / mark_of_content(os.fsencode(path.resolve()))
