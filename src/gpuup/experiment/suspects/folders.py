"""Temporary, shared-memory and cache folders: their state, and what is left in them."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

from gpuup.experiment.suspects.scene import REFUSED_PATH, Scene, holds_any, moving_aside, troubles_of
from gpuup.experiment.variation import Variation
from gpuup.support.files import list_folder

_TEMPORARY = ("/tmp", "/var/tmp", "/dev/shm")
_DEEPEST_ENTRY = 3
_CACHE = re.compile(r"/(?:\.[^/]+|[^/]*cache[^/]*)$", re.IGNORECASE)
_MOST_ENTRIES = 5000
_ERROR_LENGTH = 4000


def troubled_folders(scene: Scene) -> Iterator[Variation]:
    for folder in dict.fromkeys(map(os.path.realpath, _places_to_write(scene))):
        if os.path.isdir(folder) and (troubles := troubles_of(folder)):
            yield Variation(
                id="unusable-folder",
                change=f"when {folder} is no longer {', or '.join(troubles)}",
                fix=f"Give the program a {folder} that has room, takes writes and lets programs run."
                + (" A container gets one with --shm-size." if folder == "/dev/shm" else ""),
                mended_folders=(folder,),
                is_suspect=scene.names(folder),
            )


def _places_to_write(scene: Scene) -> Iterator[str]:
    """Yield the usual folders, those in them whose state is their own, and those of the files that the error names."""
    program = scene.program
    yield from (*_TEMPORARY, program.folder, program.home)
    for parent in (program.folder, program.home, f"{program.home}/.cache"):
        inherited = troubles_of(parent)
        with suppress(OSError), os.scandir(parent) as entries:
            folders = (entry.path for entry in islice(entries, _MOST_ENTRIES) if os.path.isdir(entry))
            yield from [folder for folder in folders if troubles_of(folder) != inherited]
    for _, path in REFUSED_PATH.findall(scene.output[-_ERROR_LENGTH:]):
        if not path.endswith("/"):  # The root has no parent.
            yield str(next(folder for folder in Path(program.folder, path).parents if os.path.isdir(folder)))


def leftovers(scene: Scene) -> Iterator[Variation]:
    """Yield the caches and settings in the home and the working folder, and the user's temporary files."""
    home, folder = scene.program.home, scene.program.folder
    if folder != home:
        yield from (entry for entry in entries_of(scene, folder) if _CACHE.search(next(iter(entry.files))))
    yield from (entry for entry in entries_of(scene, home) if os.path.basename(next(iter(entry.files)))[0] == ".")
    if holds_any(f"{home}/.cache", _needed_paths(scene)):
        yield from entries_of(scene, f"{home}/.cache")
    for temporary in _TEMPORARY:
        yield from entries_of(scene, temporary)


def entries_of(scene: Scene, folder: str, *evidence: str, depth: int = 1) -> list[Variation]:
    """Return a variation that hides each of the user's entries there, unless the command itself needs it."""
    needed = _needed_paths(scene)
    return [
        Variation(
            id="damaged-cache",
            change=f"without {path}",
            evidence=evidence,
            fix="It is a damaged or stale cache entry or setting. Move it aside:",
            commands=(moving_aside(path),),
            files={path: None},
            is_suspect=path in scene.output,
            finer=partial(entries_of, scene, path, *evidence, depth=depth + 1) if depth < _DEEPEST_ENTRY else tuple,
        )
        for path in (os.path.join(folder, name) for name in list_folder(folder))
        if not holds_any(path, needed) and _is_own(path)
    ]


def _needed_paths(scene: Scene) -> list[str]:
    program = scene.program
    paths = [program.folder, program.home, str(scene.scratch), __file__, sys.executable, *program.scripts]
    paths += [word for word in program.words if word.startswith("/")]
    if program.environment:
        paths += [program.environment.python, program.environment.prefix, *program.environment.import_path]
    return [*paths, *map(os.path.realpath, paths)]


def _is_own(path: str) -> bool:
    try:
        return os.lstat(path).st_uid == os.getuid()
    except OSError:
        return False
