"""Changes an environment, and writes down how to take each part back before that part is done."""

import difflib
import os
import shutil
import signal
import stat
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from gpuup.steps import effects
from gpuup.steps.journal import (
    JOURNAL_FILE,
    JOURNAL_VERSION,
    RESERVE_FILE,
    SAVED_FILES,
    Expected,
    FileChange,
    Journal,
    ProjectFile,
    changes_folder,
    place_of,
    records,
    save_journal,
    summary_of,
)
from gpuup.steps.locking import hold, is_empty
from gpuup.steps.marks import LARGE_FILE, UNKNOWN, mark_of, mark_of_content, matches, signature, status_of
from gpuup.steps.migration import load_journal
from gpuup.steps.ownership import KeptFiles
from gpuup.steps.packages import RecordedPackage, recorded_packages, site_folders
from gpuup.steps.step import Context
from gpuup.steps.trees import PACKAGE_FOLDERS, link_or_copy, remove_empty_folders
from gpuup.steps.undo import UV_PROJECT_FILES, Reversal
from gpuup.support.dialog import Dialog
from gpuup.support.errors import InputError
from gpuup.support.files import list_folder, text_of, write_atomically
from gpuup.support.folders import state_folder
from gpuup.support.text import normalise_name, printable

KEPT_CHANGES = 5
_RESERVE_BYTES = 256 << 10
_MOST_NOTICES = 10


class Change(Context):
    """One change to an environment, under its lock: `with Change(prefix, title, dialog) as change: ...`.

    An exception rolls it back at once. After a kill, `gpuup undo` or the next change does.
    """

    def __init__(self, prefix: Path, title: str, dialog: Dialog) -> None:
        super().__init__(dialog, state_folder() / "logs")
        self.folder = Path(os.path.abspath(prefix))
        self._title = printable(title)
        self._project_folders: list[Path] = []
        self._edited: dict[str, str] = {}  # These are the backups of the user's edits, by the names to keep them under.
        self._journal: Journal

    def __enter__(self) -> "Change":
        with ExitStack() as stack:
            stack.enter_context(hold(self.folder, self.dialog))
            recover(self.folder, self.dialog)
            earlier = records(self.folder)
            for leftover in set(changes_folder(self.folder).glob("[0-9]*")) - set(earlier):
                shutil.rmtree(leftover)
            self._record = changes_folder(self.folder) / f"{int(earlier[-1].name) + 1 if earlier else 1:04}"
            self._save(
                Journal(
                    title=self._title,
                    started=time.strftime("%Y-%m-%d %H:%M:%S %z"),
                    made_environment=is_empty(self.folder),
                    before=effects.releases(self.folder, recorded_packages(self.folder, with_files=False)),
                    empty_folders=tuple(filter(self._is_empty_folder, PACKAGE_FOLDERS)),
                )
            )
            self._lock = stack.pop_all()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._lock:
            if error is not None:
                self._roll_back()
                return
            try:
                self._finish()
            except BaseException:
                self._roll_back()
                raise
            self._prune()

    @contextmanager
    def installing(self, arriving: Mapping[str, str | None] = {}, leaving: Iterable[str] = ()) -> Iterator[None]:
        """Covers a block in which uv or conda changes the environment.

        The packages' records show what it did. Only after a kill do the names tell its work from the user's.
        """
        prefix = self.folder
        with ExitStack() as stack:
            if (prefix / effects.CONDA_HISTORY).exists() and not self._journal.made_environment:
                stack.enter_context(self.writing(prefix / effects.CONDA_HISTORY))
            earlier = recorded_packages(prefix)
            signatures = self._back_up(earlier)
            versions = {normalise_name(name): version for name, version in arriving.items()}
            expected = Expected(arriving=versions, leaving=tuple(map(normalise_name, leaving)))
            self._save(replace(self._journal, installing=expected))
            try:
                yield
                journal = self._with_effects(earlier, signatures, failed=False)
            except BaseException:
                with _uninterrupted(), suppress(OSError):  # A full disk must not hide the failure.
                    self._save(self._with_effects(earlier, signatures, failed=True))
                raise
            self._save(journal)
            for name in signatures.keys() - self._journal.files.keys():
                (self._record / SAVED_FILES / name).unlink(missing_ok=True)
            for name in list_folder(self._record / SAVED_FILES):
                remove_empty_folders(self._record / SAVED_FILES / name)

    def add_packages(self, install_into: Callable[[Path], object]) -> bool:
        """Lets an installer fill an empty prefix, and moves the packages in. Returns False if a file is in the way."""
        stage = self._record / "stage"
        try:
            install_into(stage)
            arrived = recorded_packages(stage)
            names = [name for package in arrived for name in package.files if status_of(stage / name)]
            is_alike = site_folders(stage) == site_folders(self.folder)
            if not is_alike or any(status_of(self.folder / name) for name in names):
                return False
            journal = effects.with_packages(self._journal, stage, {}, (), arrived, mark_of)
            self._save(replace(journal, linked_folders=tuple(effects.linked_folders(self.folder, journal.files))))
            # Undo knows a package by its record, so that comes first.
            for name in sorted(names, key=lambda name: name not in journal.installed):
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(stage / name, self.folder / name)
            return True
        finally:
            shutil.rmtree(stage, ignore_errors=True)

    def write(self, path: Path, content: bytes | str | None, mode: int | None = None) -> None:
        """Writes the file, or removes it for None, unless it is so already."""
        data = content.encode(errors="surrogateescape") if isinstance(content, str) else content
        if (path.read_bytes() if path.is_file() else None) == data:
            return
        if path.exists() and not path.is_file():  # A device or a pipe is written to, and cannot be taken back.
            path.write_bytes(data or b"")
            return
        self._note_file(path, None if data is None else mark_of_content(data), data)
        if data is None or (path.is_symlink() and self._package_path(path)):
            path.unlink()
        if data is not None:
            write_atomically(path, data, mode=mode)

    @contextmanager
    def writing(self, path: Path) -> Iterator[None]:
        """Covers a block in which another program writes this file."""
        self._note_file(path, UNKNOWN)
        try:
            yield
        finally:
            with suppress(OSError):  # The journal in memory serves the rollback.
                self._note_file(path, mark_of(path.resolve()))

    def _back_up(self, packages: Sequence[RecordedPackage]) -> dict[str, object]:
        """Saves each file that an installer might replace, and returns the signatures of all that were there."""
        listed = {name for package in packages for name in package.files}
        signatures: dict[str, object] = {}
        folders = set()
        for name in effects.package_area(self.folder) | effects.top_files(self.folder) | listed:
            source, target = f"{self.folder}/{name}", f"{self._record}/{SAVED_FILES}/{name}"
            if (status := status_of(source)) is None or stat.S_ISDIR(status.st_mode):
                continue
            signatures[name] = signature(source)
            if name in self._journal.files or not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
                continue
            if (folder := os.path.dirname(target)) not in folders:
                os.makedirs(folder, exist_ok=True)
                folders.add(folder)
            with suppress(PermissionError, FileNotFoundError, FileExistsError):
                # An installer removes a package's files first, but may write into any other file that is in its way.
                if name in listed or status.st_size >= LARGE_FILE:
                    link_or_copy(source, target)
                else:
                    shutil.copy2(source, target, follow_symlinks=False)
        return signatures

    def _with_effects(
        self, earlier: Sequence[RecordedPackage], signatures: Mapping[str, object], *, failed: bool
    ) -> Journal:
        prefix, saved = self.folder, effects.saved_files(self._record)

        def has_changed(name: str) -> bool:
            return signature(f"{prefix}/{name}") != signatures.get(name)

        def stray_mark(path: Path) -> str | None:
            # A failed installer leaves half a package, and conda's scripts write files that no record lists.
            if not (failed or (prefix / effects.CONDA_HISTORY).exists()):
                return None
            return mark_of(path) if failed and path.lstat().st_nlink > 1 else UNKNOWN

        arrived = [package for package in recorded_packages(prefix) if has_changed(package.record)]
        gone = [old for old in earlier if has_changed(old.record) or (failed and any(map(has_changed, old.files)))]
        gone = effects.with_swept_files(gone, prefix, signatures)
        journal = effects.with_packages(self._journal, prefix, saved, gone, arrived, mark_of)
        journal = effects.with_unlisted_files(journal, prefix, signatures, stray_mark, mark_of)
        return replace(journal, linked_folders=tuple(effects.linked_folders(prefix, journal.files)))

    def _note_file(self, path: Path, mark: str | None, content: bytes | None = None) -> None:
        journal = self._journal
        if name := self._package_path(path):
            saved = journal.files[name].saved if name in journal.files else self._copy(path, f"{SAVED_FILES}/{name}")
            if saved and not matches(self._record / saved, self._earlier_marks.get((name, ""))):
                self._edited[name] = saved
            self._save(replace(journal, files=journal.files | {name: FileChange(saved=saved, mark=mark)}))
            return
        path = path.resolve()
        near = (self.folder.resolve(), self.folder.parent.resolve(), path.parent)
        folder = next(folder for folder in near if path.is_relative_to(folder))
        self._project_folders.append(folder)
        name, place = str(path.relative_to(folder)), place_of(folder, self.folder)
        files = {(file.name, file.place): file for file in journal.project_files}
        saved = files[name, place].saved if (name, place) in files else self._copy(path, f"before-{len(files)}")
        # An edit of pyproject.toml keeps what was there, and other programs' files are not gpuup's to keep.
        is_replaced = content is not None and path.name not in UV_PROJECT_FILES
        if saved and is_replaced and not matches(self._record / saved, self._earlier_marks.get((name, place))):
            self._edited[f"{name}.{saved}"] = saved
        difference: Iterable[str] = ()
        if saved and content and path.name == "pyproject.toml":
            lines = (content.decode(errors="replace").splitlines(), text_of(f"{self._record}/{saved}").splitlines())
            difference = map(printable, difflib.unified_diff(*lines, name, name, lineterm="", n=1))
        files[name, place] = ProjectFile(name=name, place=place, saved=saved, mark=mark, difference=tuple(difference))
        self._save(replace(journal, project_files=tuple(files.values())))

    def _package_path(self, path: Path) -> str | None:
        """Returns the path relative to the prefix, if it lies among the packages. Their folder may be a link."""
        real = path.parent.resolve() / path.name
        for folder in (*site_folders(self.folder), "bin"):
            if real.is_relative_to(root := (self.folder / folder).resolve()):
                return f"{folder}/{real.relative_to(root)}"
        return None

    @cached_property
    def _earlier_marks(self) -> dict[tuple[str, str], str | None]:
        """Returns what earlier changes left in the files that belong to no package, by name and place."""
        marks: dict[tuple[str, str], str | None] = {}
        for record in records(self.folder)[:-1]:
            with suppress(InputError):
                journal = load_journal(self.folder, record)
                marks |= {(name, ""): file.mark for name, file in journal.files.items() if not file.package}
                marks |= {(file.name, file.place): file.mark for file in journal.project_files}
        return marks

    def _copy(self, path: Path, saved: str) -> str | None:
        if not status_of(path):
            return None
        target = self._record / saved
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        shutil.copy2(path, target, follow_symlinks=False)
        return saved

    def _is_empty_folder(self, name: str) -> bool:
        return (self.folder / name).is_dir() and not list_folder(self.folder / name)

    def _save(self, journal: Journal) -> None:
        self._journal = journal
        save_journal(self._record, journal)
        if not (self._record / RESERVE_FILE).exists() and (journal.installing or journal.files):
            with suppress(OSError):
                (self._record / RESERVE_FILE).write_bytes(os.urandom(_RESERVE_BYTES))  # Zeros may be compressed away.

    def _roll_back(self) -> None:
        with _uninterrupted():
            journal = effects.after_a_kill(self._journal, self.folder, self._record)
            reversal = Reversal(self.folder, self._record, journal, self._project_folders)
            reversal.apply()
        with suppress(OSError):  # The terminal or the pipe may have gone.
            if reversal.outcome.changes:
                self.dialog.note(f"Rolled back. The log is {self.log_path}")
            _tell(reversal.outcome.notices(), self.dialog)

    def _finish(self) -> None:
        # Backups are pruned in time, so the user's edits among them get a lasting copy.
        saved = {name: file.saved for name, file in self._journal.files.items() if file.saved}
        replaced = (name for name in saved if self._journal.files[name].package)
        self._edited |= {
            name: saved[name] for name in effects.edited_backups(self.folder, self._record, saved, replaced)
        }
        kept = KeptFiles(self.folder)
        for name, place in self._edited.items():
            kept.copy(name, self._record / place)
        self._save(replace(self._journal, state="done"))
        if self._edited:
            with suppress(OSError):
                self.dialog.warn(f"Replaced files that may hold your edits are {kept.describe(self._edited)}")

    def _prune(self) -> None:
        journal = self._journal
        if journal.files or journal.project_files or journal.environment_files:
            # Nothing says whether the backups of an older or a damaged journal hold edits, so those stay.
            summaries = {record: summary_of(record) for record in records(self.folder)[:-KEPT_CHANGES]}
            stale = [record for record, summary in summaries.items() if summary and summary.schema == JOURNAL_VERSION]
        else:  # A change that touched nothing must not stand between the user and the last real one.
            stale = [self._record]
        for record in stale:
            (record / JOURNAL_FILE).unlink()
            shutil.rmtree(record)


def recover(prefix: Path, dialog: Dialog) -> None:
    """Rolls back a change that was killed midway. The caller holds the environment's lock."""
    prefix = Path(os.path.abspath(prefix))
    if not (found := records(prefix)):
        return
    record = found[-1]
    if (summary := summary_of(record)) and summary.finished:
        return
    try:
        reversal = Reversal(prefix, record, load_journal(prefix, record))
    except InputError as error:
        dialog.warn(f"{error.message}. That change can no longer be undone; its backups stay in {record}.")
        return
    reversal.apply()
    undone = reversal.outcome
    dialog.note(
        "\n".join([f"`{undone.title}` of {undone.started} did not finish, and is rolled back.", *undone.changes])
    )
    _tell(undone.notices(), dialog)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ignores a second Ctrl-C, and the further signals that a closing terminal or a scheduler sends."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGHUP, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, signal.SIG_IGN))
        yield


def _tell(notices: Sequence[str], dialog: Dialog) -> None:
    for notice in notices[:_MOST_NOTICES]:
        dialog.warn(notice)
    if len(notices) > _MOST_NOTICES:
        dialog.warn(f"There are {len(notices) - _MOST_NOTICES} more of these, which -v shows.")
    for notice in notices[_MOST_NOTICES:]:
        dialog.detail(notice)
