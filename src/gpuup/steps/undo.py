"""Takes back a change, finished or not. It deletes only files that are as gpuup left them, and moves all others.

Undo may be killed at any point and run again.
"""

import filecmp
import os
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from gpuup.steps.dependents import still_needed
from gpuup.steps.effects import edited_backups, is_bytecode, is_known, linked_folders, saved_files
from gpuup.steps.journal import (
    JOURNAL_FILE,
    RESERVE_FILE,
    UNDOING_FILE,
    Journal,
    ProjectFile,
    history,
    place_of,
    records,
)
from gpuup.steps.locking import hold
from gpuup.steps.marks import UNKNOWN, mark_of, matches, status_of
from gpuup.steps.migration import load_journal
from gpuup.steps.ownership import KeptFiles
from gpuup.steps.packages import RecordedPackage, describe_changes, recorded_packages, site_folders
from gpuup.steps.trees import PACKAGE_FOLDERS, remove_empty_folders, walk
from gpuup.support.dialog import Dialog
from gpuup.support.errors import GpuupError
from gpuup.support.files import list_folder, remove_partial_writes, write_atomically
from gpuup.survey.environment.locating import refuse_others_environment

# Taking back only one of these would leave the project at odds with its lock.
UV_PROJECT_FILES = ("pyproject.toml", "uv.lock")


class LeftFile(Struct, frozen=True, kw_only=True):
    path: str
    reason: str
    earlier: str | None  # The file as it was before the change is kept here.
    difference: tuple[str, ...]


class Undone(Struct, frozen=True, kw_only=True):
    """All that undo does. The dry run and the real one print the same value."""

    environment: str
    title: str
    started: str
    was_finished: bool
    removed_environment: bool
    changes: tuple[str, ...]  # These are of packages.
    staying: dict[str, str]  # These are the change's packages that stay, each with the reason.
    restored: tuple[str, ...]  # These two hold the files that belong to no package.
    removed: tuple[str, ...]
    moved: tuple[str, ...]  # These were edited or in the way, and go to `kept_in`.
    kept_in: str
    left: tuple[LeftFile, ...]
    dry_run: bool = False

    def notices(self) -> list[str]:
        """Returns a sentence for each thing that is not simply as it was before the change."""
        lines = [f"{name} stays: {reason}." for name, reason in self.staying.items()]
        lines += [f"{name} may have been edited, and is kept in {self.kept_in}" for name in self.moved]
        for file in self.left:
            earlier = f" Its earlier version is kept as {file.earlier}" if file.earlier else ""
            lines.append(f"{file.path} stays as it is: {file.reason}.{earlier}")
        return lines


def undo(prefix: Path, dialog: Dialog, *, dry_run: bool = False) -> Undone:
    prefix = Path(os.path.abspath(prefix))
    nothing = GpuupError(f"gpuup has made no change to {prefix} that it can undo", hint="Name another with --env.")
    if not records(prefix):
        raise nothing
    refuse_others_environment(prefix / "bin" / "python")
    with hold(prefix, dialog, remove_if_empty=True):
        found = records(prefix)
        journal = load_journal(prefix, found[-1]) if found else None
        if journal is None or not history(prefix):
            raise nothing
        reversal = Reversal(prefix, found[-1], journal)
        if not dry_run:
            reversal.apply()
    return replace(reversal.outcome, dry_run=dry_run)


class Reversal:
    """Decides what becomes of each file of a change. Only `apply` changes anything."""

    def __init__(self, prefix: Path, record: Path, journal: Journal, folders: Sequence[Path] = ()) -> None:
        """Project files are sought in `folders`, and above the environment and the working folder."""
        self._prefix, self._record, self._journal = prefix, record, journal
        self._kept = KeptFiles(prefix)
        self._delete: list[str] = []
        self._move: list[str] = []
        self._restore: dict[str, Path] = {}
        self._revert: dict[Path, Path | None] = {}
        self._keep_earlier: dict[str, Path] = {}
        self._check_backups()
        now = recorded_packages(prefix)
        staying = self._decide_packages(now)
        edits = self._decide_other_backups()
        left = self._decide_project_files(folders)
        self._removes_environment = journal.made_environment and self._decide_environment()
        own = {name for name, file in journal.files.items() if not file.package}
        restored = [*(prefix / name for name in own & self._restore.keys()), *filter(self._revert.get, self._revert)]
        removed = {*(prefix / name for name in own.intersection(self._delete)), *self._revert}.difference(restored)
        self.outcome = Undone(
            environment=str(prefix),
            title=journal.title,
            started=journal.started,
            was_finished=journal.state == "done",
            removed_environment=self._removes_environment,
            changes=self._package_changes(now),
            staying=staying,
            restored=tuple(sorted(map(str, restored))),
            removed=tuple(sorted(map(str, removed))),
            moved=tuple(sorted((*self._move, *edits))),
            kept_in=str(self._kept.place),
            left=left,
        )

    def apply(self) -> None:
        (self._record / RESERVE_FILE).unlink(missing_ok=True)
        with suppress(OSError):
            (self._record / UNDOING_FILE).touch()
        for path in self._written:
            remove_partial_writes(path)
        # Records go and come last, so that a run after a kill still finds the rest of their files.
        for name in sorted(self._delete, key=_is_record):
            (self._prefix / name).unlink(missing_ok=True)
        for name in self._move:
            self._kept.move(name)
        self._tidy_folders(
            [*self._journal.files, *(self._journal.environment_files if self._removes_environment else ())]
        )
        for name in sorted(self._restore, key=_is_record):
            (self._prefix / name).parent.mkdir(parents=True, exist_ok=True)
            remove_empty_folders(self._prefix / name)
            shutil.move(self._restore[name], self._prefix / name)
        for name, saved in self._keep_earlier.items():
            self._kept.move(name, saved)
        for path, earlier in self._revert.items():
            _put_back(path, earlier)
        if self._removes_environment:
            for name in (*PACKAGE_FOLDERS, "conda-meta"):
                remove_empty_folders(self._prefix / name)
        (self._record / JOURNAL_FILE).unlink()
        shutil.rmtree(self._record)

    def _check_backups(self) -> None:
        folders = {file.saved.partition("/")[0] for file in self._journal.files.values() if file.saved and file.package}
        if gone := [name for name in folders if not (self._record / name).exists()]:
            hint = f"Move {self._record} away, then run `gpuup install` again."
            raise GpuupError(f"the backup {self._record / gone[0]} is gone", hint=hint)

    def _decide_packages(self, now: Sequence[RecordedPackage]) -> dict[str, str]:
        """Returns the packages of the change that stay, each with the reason."""
        prefix, journal = self._prefix, self._journal
        own = [package for package in now if is_known(prefix, package, journal.installed)]
        later = [package for package in now if self._is_later(package)]
        touched = {file.package for file in journal.files.values()}
        reasons = {package.name: "it was changed since" for package in later if package.name in touched}
        # A link that has replaced a package's folder may lead to the user's checkout.
        usual = {*journal.linked_folders, *linked_folders(prefix, (f"{site}/" for site in site_folders(prefix)))}
        self._links = links = tuple(f"{link}/" for link in linked_folders(prefix, journal.files) - usual)
        for name, file in journal.files.items():
            if name.startswith(links) and file.package:
                reasons[file.package] = "its folder is now a link"
        earlier = {release.name: release.version for release in journal.before.values()}
        users = [*later, *(package for package in own if package.name in reasons)]
        for name, user in still_needed(prefix, users, own, earlier).items():
            reasons.setdefault(name, f"{user} needs it")
        staying = {name for package in now if package.name in reasons for name in package.files}
        staying.update(name for package in later for name in package.files)
        for name, file in journal.files.items():
            if file.package not in reasons and name not in staying and not name.startswith(links):
                self._decide_file(name, self._record / file.saved if file.saved else None, file.mark)
        return dict(sorted(reasons.items()))

    def _is_later(self, package: RecordedPackage) -> bool:
        before, installed = self._journal.before, self._journal.installed
        # A killed installer or undo leaves a metadata folder without its record.
        is_half = not _is_record(package.record) and package.record in self._journal.files
        return not (is_half or is_known(self._prefix, package, before) or is_known(self._prefix, package, installed))

    def _decide_file(self, name: str, saved: Path | None, mark: str | None) -> None:
        path = self._prefix / name
        if saved and not status_of(saved):
            return  # An undo that was killed has put it back.
        if matches(path, mark) or (is_bytecode(name) and path.is_file()):
            self._delete.append(name)
        elif saved and _are_alike(path, saved):
            return
        elif path.is_symlink() or path.is_file():
            self._move.append(name)
        if saved:
            self._restore[name] = saved
            self._clear_way(name)

    def _clear_way(self, name: str) -> None:
        """Moves what is not the change's own, where a folder has taken a file's place or a file a folder's."""
        path = self._prefix / name
        if path.is_dir() and not path.is_symlink():
            inner = [file for file, is_folder in walk(self._prefix, f"{name}/") if not is_folder]
        elif not path.parent.is_dir():
            inner = [str(above) for above in Path(name).parents if mark_of(self._prefix / above, UNKNOWN)]
            inner = [above for above in inner if not (self._prefix / above).is_dir()]
        else:
            return
        self._move += [file for file in inner if file not in self._journal.files and file not in self._move]

    def _decide_other_backups(self) -> list[str]:
        """Keeps the user's edits among the backups that are not put back, and returns their names."""
        saved = {name: file.saved for name, file in self._journal.files.items() if file.saved}
        saved = {name: place for name, place in saved.items() if status_of(self._record / place)}
        saved |= saved_files(self._record)
        unused = saved.keys() - self._restore.keys()
        different = (name for name in unused if not _are_alike(self._prefix / name, self._record / saved[name]))
        for name in edited_backups(self._prefix, self._record, saved, different):
            self._keep_earlier[f"{name}.earlier"] = self._record / saved[name]
        return list(self._keep_earlier)

    def _decide_project_files(self, folders: Sequence[Path]) -> tuple[LeftFile, ...]:
        starts = [self._prefix, self._prefix.resolve()]
        with suppress(OSError):  # The working folder may be gone.
            starts.append(Path.cwd())
        candidates = [*folders, *(folder for start in starts for folder in (start, *start.parents))]
        places = {place_of(folder, self._prefix): folder for folder in reversed(candidates)}
        paths = {
            file: places[file.place] / file.name
            for file in self._journal.project_files
            if file.place in places and not linked_folders(places[file.place], [file.name])
        }
        self._written = [
            *paths.values(),
            *(self._prefix / name for name, file in self._journal.files.items() if not file.package),
        ]
        changed = [file for file in self._journal.project_files if not self._is_back(file, paths.get(file))]
        reasons = {
            file: "it was edited since" for file in changed if file in paths and not _is_as_left(file, paths[file])
        }
        reasons |= {
            file: "it is not in this project; the environment has moved" for file in changed if file not in paths
        }
        if edited := [file.name for file in reasons if Path(file.name).name in UV_PROJECT_FILES]:
            pair = (file for file in changed if Path(file.name).name in UV_PROJECT_FILES)
            reasons = dict.fromkeys(pair, f"it belongs with {edited[0]}") | reasons
        left = []
        for file in changed:
            saved = self._record / file.saved if file.saved else None
            if file not in reasons:
                self._revert[paths[file]] = saved
                continue
            kept_as = f"{file.name}.{file.saved}"
            if saved:
                self._keep_earlier[kept_as] = saved
            earlier = str(self._kept.place / kept_as) if saved else None
            path = str(paths.get(file, file.name))
            left.append(LeftFile(path=path, reason=reasons[file], earlier=earlier, difference=file.difference))
        return tuple(left)

    def _is_back(self, file: ProjectFile, path: Path | None) -> bool:
        if file.saved is None:
            return path is not None and not status_of(path)
        saved = self._record / file.saved
        return not saved.exists() or (path is not None and _are_alike(path, saved))

    def _decide_environment(self) -> bool:
        """A new environment goes only if nothing else would be left in its folder. Otherwise it stays, and works."""
        own = self._journal.environment_files
        going = {*self._delete, *self._move}
        going.update(os.path.relpath(path, self._prefix) for path, saved in self._revert.items() if not saved)
        rest = []
        for name, is_folder in walk(self._prefix):
            if is_folder or name in going or self._is_partial_write(name):
                continue
            if not (is_bytecode(name) or own.get(name) == UNKNOWN or matches(self._prefix / name, own.get(name))):
                return False
            rest.append(name)
        for name in rest:
            (self._move if own.get(name) == UNKNOWN else self._delete).append(name)
        return True

    def _is_partial_write(self, name: str) -> bool:
        return name.endswith(".partial") and any(f"/.{path.name}." in f"/{name}" for path in self._written)

    def _package_changes(self, now: Sequence[RecordedPackage]) -> tuple[str, ...]:
        going = {*self._delete, *self._move}
        old = {package.name: package.version for package in now if package.record in going}
        new = {release.name: release.version for name, release in self._journal.before.items() if name in self._restore}
        again = [f"~ {name} {version} (its earlier files)" for name, version in old.items() if new.get(name) == version]
        return (*describe_changes(old, new), *again)

    def _tidy_folders(self, names: Iterable[str]) -> None:
        """Removes the bytecode of the files that went, then the folders that are empty."""
        gone = {name for name in names if not status_of(self._prefix / name) and not name.startswith(self._links)}
        folders = {os.path.dirname(name) for name in gone}
        for folder in folders:
            for name in list_folder(self._prefix / folder / "__pycache__"):
                if name.endswith(".pyc") and f"{folder}/{name.partition('.')[0]}.py" in gone:
                    (self._prefix / folder / "__pycache__" / name).unlink()
        above = {str(parent) for folder in folders for parent in Path(folder, "__pycache__", "_").parents}
        for folder in sorted(above - {".", *self._journal.empty_folders, *site_folders(self._prefix)}, reverse=True):
            with suppress(OSError):
                (self._prefix / folder).rmdir()


def _is_record(name: str) -> bool:
    return name.endswith(".dist-info/RECORD") or name.startswith("conda-meta/")


def _is_as_left(file: ProjectFile, path: Path) -> bool:
    return matches(path, file.mark) if file.mark else not status_of(path)


def _are_alike(path: Path, saved: Path) -> bool:
    if path.is_symlink() or saved.is_symlink():
        return mark_of(path) == mark_of(saved)
    return path.is_file() and (path.samefile(saved) or filecmp.cmp(path, saved, shallow=False))


def _put_back(path: Path, saved: Path | None) -> None:
    if saved is None:
        path.unlink()
        return
    try:
        saved.replace(path)  # This needs no room on the disk.
    except OSError:  # The project is on another file system.
        write_atomically(path, saved.read_bytes(), mode=saved.stat().st_mode & 0o7777)
