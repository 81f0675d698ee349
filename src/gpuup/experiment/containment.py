"""Runs a program under variations, so that neither it nor they change the user's files."""

import os
import stat
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from gpuup.experiment.copies import Copies
from gpuup.experiment.running import IDLE_SECONDS, TrialProgram, TrialRun, job_for, supervised
from gpuup.experiment.variation import Variation
from gpuup.support.errors import GpuupError

_MOST_FOLDERS = 2000
_LARGEST_ADOPTED = 1 << 30


class Overlays:
    """Contains every write to a file, in a mount namespace."""

    name = "overlays"
    stops_all_writes = True
    caveat = "Its writes to files are thrown away. What it does through the network or other services is not contained."

    def __init__(self, program: TrialProgram, scratch: Path) -> None:
        self._program = program
        self._stage = scratch / "view"
        self._stage.mkdir(exist_ok=True)
        self._named: list[str] = []
        self._adopted: list[str] = []
        if os.getuid():  # Only root's overlay can write in a folder of another user or group, such as a team's.
            below = (folder for folder, _, _ in islice(os.walk(program.folder), _MOST_FOLDERS))
            self._adopted = [folder for folder in below if _is_foreign(folder) and os.access(folder, os.W_OK)]
        self._considered = set(self._adopted)

    def can_vary(self, variation: Variation) -> bool:
        return True

    def admit(self, paths: Sequence[str]) -> bool:
        """Open to later runs those of a failure's paths that only the overlay refused. Tell whether there were any."""
        nearest = {next(filter(os.path.exists, map(str, (path, *Path(path).parents)))) for path in paths}
        new = sorted(nearest - self._considered) if os.getuid() else []
        self._considered |= nearest
        writable = [path for path in new if os.access(path, os.W_OK) and os.path.getsize(path) < _LARGEST_ADOPTED]
        refused = [path for path in writable if _is_foreign(path) or not self._can_write(path)]
        self._adopted += refused
        self._named += refused
        return bool(refused)

    def own_fault(self, error: str) -> str:
        """Return why the error may come from the overlay and not from the program, or "" if it does not."""
        reasons = {
            "Invalid cross-device link": "rename a folder that was there before the run",
            "Value too large for defined data type": "change a file of another user or group",
        }
        found = next((action for words, action in reasons.items() if words in error), None)
        return f"Only as root can an overlay {found}." if found and os.getuid() else ""

    def _can_write(self, path: str) -> bool:
        """Tell whether a run may write in the folder of `path`. A change of time needs what any write does."""
        words = ("/bin/touch", "-c", "--", path if os.path.isdir(path) else os.path.dirname(path))
        job = job_for(replace(self._program, words=words, until=""), (), IDLE_SECONDS, {})
        return supervised({**job, "view": self._view(())}).status == 0

    def run(self, variations: Sequence[Variation], timeout: float, mapped: Mapping[str, str]) -> TrialRun:
        return supervised({**job_for(self._program, variations, timeout, mapped), "view": self._view(variations)})

    def _view(self, variations: Sequence[Variation]) -> dict[str, object]:
        program = self._program
        named = [word for word in (*program.words, *program.variables.values(), *self._named) if word.startswith("/")]
        places = (program.folder, program.home, "/tmp", "/var/tmp", *named, *map(os.path.dirname, named))
        return {
            "stage": str(self._stage),
            "files": {_real(path): source for each in variations for path, source in each.files.items()},
            "mended": [folder for variation in variations for folder in variation.mended_folders],
            "places": [os.path.realpath(place) for place in places],
            "adopted": self._adopted,
        }


def contain(program: TrialProgram, scratch: Path) -> Overlays | Copies:
    """Return the best containment that this system allows."""
    nothing = TrialProgram(words=("/bin/sh", "-c", ":"), folder=program.folder, variables={})
    with suppress(GpuupError):
        if Overlays(nothing, scratch).run((), IDLE_SECONDS, {}).ending == "exited":
            return Overlays(program, scratch)
    return Copies(program, scratch)


def _is_foreign(path: str) -> bool:
    try:
        status = os.stat(path)
    except OSError:
        return False
    is_plain = stat.S_ISDIR(status.st_mode) or stat.S_ISREG(status.st_mode)
    return is_plain and (status.st_uid, status.st_gid) != (os.getuid(), os.getgid())


def _real(path: str) -> str:
    """Resolve the links on the way to a file, but not the file itself."""
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
