"""Shows and frees the space that gpuup's caches and an environment's undo history hold."""

import os
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

from msgspec import Struct

from gpuup.install.destination import destination_folder
from gpuup.steps.change import recover
from gpuup.steps.journal import JOURNAL_FILE, JOURNAL_VERSION, changes_folder, records, summary_of
from gpuup.steps.locking import hold
from gpuup.support.dialog import Dialog
from gpuup.support.errors import InputError
from gpuup.support.folders import cache_folder, state_folder
from gpuup.support.text import count, format_size
from gpuup.survey.environment.facts import EnvironmentChoice

# GPUUP_CACHE_DIR may name a folder that holds other things, so only these are gpuup's to remove.
_DIGEST = "[0-9a-f]" * 16
_CACHES = {
    f"wheels/{_DIGEST}": "wheels from indexes that list no hashes",
    f"sources/{_DIGEST}*": "source archives",
    f"extensions/*/{_DIGEST}": "compiled extensions",
    f"build-tools/{_DIGEST}": "tools for building extensions",
    f"cifar10/{_DIGEST}": "the benchmark's data",
    "micromamba": "micromamba",
}


class Space(Struct, frozen=True, kw_only=True):
    what: str
    path: Path
    size: int  # Files that an environment or uv's cache also links to free nothing, and are not counted.
    parts: tuple[Path, ...]


class Cleaning(Struct, frozen=True, kw_only=True):
    spaces: tuple[Space, ...]
    freed: bool


def clean(where: EnvironmentChoice, dialog: Dialog, *, dry_run: bool) -> Cleaning:
    prefix = destination_folder(where)
    if where.env and not prefix.is_dir():
        raise InputError(f"there is no environment at {prefix}", hint="Check the path.", code="no-environment")
    with ExitStack() as stack:
        if records(prefix) and not dry_run:
            stack.enter_context(hold(prefix, dialog))
            recover(prefix, dialog)
        spaces = tuple(_spaces(prefix))
        if dry_run or not spaces:
            return Cleaning(spaces=spaces, freed=False)
        lines = [f"{format_size(space.size):>10}  {space.what}" for space in spaces]
        dialog.require_consent("Remove these?", lines)
        for path in (part for space in spaces for part in space.parts):
            _remove(path)
    return Cleaning(spaces=spaces, freed=True)


def _spaces(prefix: Path) -> Iterator[Space]:
    places = [(cache_folder(), pattern, what) for pattern, what in _CACHES.items()]
    for folder, pattern, what in (*places, (state_folder(), "logs/*.log", "logs")):
        # A folder at the top is never gpuup's: ~/micromamba holds the user's environments.
        if parts := tuple(path for path in folder.glob(pattern) if "/" in pattern or path.is_file()):
            yield Space(what=what, path=folder / pattern.partition("/")[0], size=_freed_by(parts), parts=parts)
    # The backups of an older or a damaged journal may be the only copy of the user's edits.
    summaries = {record: summary_of(record) for record in records(prefix)}
    done = tuple(
        record for record, each in summaries.items() if each and each.schema == JOURNAL_VERSION and each.finished
    )
    if done:
        what = f"undo history; {count(len(done), 'change')} can then no longer be taken back"
        yield Space(what=what, path=changes_folder(prefix), size=_freed_by(done), parts=done)


def _freed_by(paths: Iterable[Path]) -> int:
    links: Counter[tuple[int, int, int, int]] = Counter()
    for path in paths:
        inside = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
        files = inside if path.is_dir() and not path.is_symlink() else [str(path)]
        for status in map(os.lstat, files):
            links[status.st_dev, status.st_ino, status.st_nlink, status.st_size] += 1
    return sum(size for (_, _, total, size), seen in links.items() if seen == total)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        (path / JOURNAL_FILE).unlink(missing_ok=True)  # Half of a change's backups must never be restored.
        shutil.rmtree(path)
    else:
        path.unlink()
