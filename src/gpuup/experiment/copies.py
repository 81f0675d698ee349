"""Keeps a run from the user's files where the system allows no overlay."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from gpuup.experiment.clone import clone_environment, unshare_files
from gpuup.experiment.running import TrialProgram, TrialRun, job_for, supervised
from gpuup.experiment.variation import Variation
from gpuup.support.errors import GpuupError
from gpuup.support.files import list_folder
from gpuup.support.text import format_size

_LARGEST_WORKING_FOLDER = 2 << 30
_LARGEST_HOME_ENTRY = 32 << 20


class Copies:
    """Contains the writes to the working folder, the home folder and the environment, by running in copies."""

    name = "copies"
    stops_all_writes = False
    caveat = (
        "This system allows no overlay, so it runs in copies of the working folder, the home folder's settings and the "
        "environment. What it writes by a full path of its own, or does through the network, is not contained."
    )

    def __init__(self, program: TrialProgram, scratch: Path) -> None:
        self._program = program
        self._scratch = scratch
        self._root = f"{scratch}/run/files"  # The copies keep their places below it, so that ../data is still that.
        self._copies = {path: f"{self._root}{path}" for path in (program.home, program.folder)}
        self._admitted: list[str] = []
        self._too_large: list[str] = []
        self._output = ""  # It is the last run's, with the copies' own paths.
        self._prefix = ""
        if program.environment and program.environment.kind != "system":
            self._prefix = os.path.realpath(program.environment.prefix)
            clone_environment(Path(program.environment.prefix), scratch / "environment")
            unshare_files(scratch / "environment")
            self._copies |= dict.fromkeys((self._prefix, program.environment.prefix), f"{scratch}/environment")
        if not self._fits(program.folder):
            raise GpuupError(
                f"this system allows no overlay, and {program.folder} is too large to copy for each run",
                hint=f"Start in a folder under {format_size(_LARGEST_WORKING_FOLDER)}, or allow user namespaces.",
            )
        hidden = [f"{program.home}/{name}" for name in list_folder(program.home) if name.startswith(".")]
        self._settings = [path for path in hidden if not self._is_larger(path, _LARGEST_HOME_ENTRY)]
        roots = "|".join(map(re.escape, sorted({*self._copies, *self._settings}, key=len, reverse=True)))
        self._roots = re.compile(rf"(?<![\w./-])({roots})(?:(?<={re.escape(program.home)})$|(?![\w.-]))")

    def can_vary(self, variation: Variation) -> bool:
        return not variation.mended_folders and all(self._moved(path) != path for path in variation.files)

    def admit(self, paths: Sequence[str]) -> bool:
        """Copy for later runs those of a failure's paths that only the copies lacked. Tell whether there were any."""
        # A path that the program gave in full led to the real file.
        sought = (path for path in paths if self._root + path in self._output or path not in self._output)
        lacking = [path for path in sought if os.path.exists(path) and not os.path.lexists(self._root + path)]
        for path in (path for path in lacking if not path.startswith(f"{self._prefix or self._scratch}/")):
            # A program that needs one file of a folder will ask for the others.
            wanted = (os.path.dirname(path), path)
            fitting = [each for each in wanted if not os.path.lexists(self._root + each) and self._fits(each)]
            if not fitting:
                self._too_large.append(path)
            elif fitting[0] not in self._admitted:
                self._admitted.append(fitting[0])
                return True
        return False

    def own_fault(self, error: str) -> str:
        """Return why the error may come from the copies and not from the program, or "" if it does not."""
        path = next((path for path in self._too_large if os.path.basename(path) in error), None)
        return f"This system allows no overlay, and {path} is too large to copy." if path else ""

    def _fits(self, path: str) -> bool:
        return not self._is_larger(path, _LARGEST_WORKING_FOLDER)

    def run(self, variations: Sequence[Variation], timeout: float, mapped: Mapping[str, str]) -> TrialRun:
        program = self._program
        job = job_for(program, variations, timeout, mapped)
        job["words"] = [self._moved(word) for word in job["words"]]
        job["folder"] = self._copies[program.folder]
        job["variables"] = {name: self._moved(value) for name, value in job["variables"].items()}
        job["variables"].setdefault("PYTHONUSERBASE", self._moved(f"{program.home}/.local"))
        job["variables"]["PYTHONDONTWRITEBYTECODE"] = "1"
        shutil.rmtree(self._scratch / "run", ignore_errors=True)
        os.makedirs(self._copies[program.home])
        for path in (*self._settings, program.folder, *self._admitted):
            os.makedirs(os.path.dirname(self._root + path), exist_ok=True)
            self._copy(path, self._root + path)
        with self._replaced({path: source for each in variations for path, source in each.files.items()}):
            ran = supervised(job)
        self._output = ran.output
        return msgspec.structs.replace(ran, stdout=self._restored(ran.stdout), stderr=self._restored(ran.stderr))

    def _moved(self, text: str) -> str:
        """Return `text` with each path that has a copy turned into the copy's."""

        def copy_of(found: re.Match[str]) -> str:
            root, home = found[1], self._program.home
            if root == home != self._program.folder and found.end() < len(text):
                return root  # Only the home folder's settings have copies.
            return self._copies.get(root) or self._copies[home] + root.removeprefix(home)

        return self._roots.sub(copy_of, text)

    def _restored(self, text: str) -> str:
        environment = self._program.environment
        return text.replace(self._root, "").replace(
            f"{self._scratch}/environment", environment.prefix if environment else ""
        )

    def _copy(self, path: str, place: str) -> None:
        """Copy what a link leads to as well, since a write would otherwise go through it."""
        if os.path.realpath(path) == self._prefix:
            with suppress(FileExistsError):
                os.symlink(self._copies[self._prefix], place)
        elif os.path.isdir(path) and self._is_copied(path):
            os.makedirs(place, exist_ok=True)
            for name in list_folder(path):
                self._copy(f"{path}/{name}", f"{place}/{name}")
        elif os.path.isfile(path) and os.access(path, os.R_OK):
            shutil.copy2(path, place)

    def _is_copied(self, folder: str) -> bool:
        real = Path(folder).resolve()
        is_loop = any(parent.resolve().is_relative_to(real) for parent in Path(folder).parents)
        return not is_loop and real != self._scratch and str(real) != self._prefix

    def _is_larger(self, path: str, limit: int) -> bool:
        waiting = [path]
        while waiting and limit >= 0:
            path = waiting.pop()
            if os.path.isfile(path):
                limit -= os.path.getsize(path) + 4096
            elif os.path.isdir(path) and self._is_copied(path):
                waiting += [f"{path}/{name}" for name in list_folder(path)]
        return limit < 0

    @contextmanager
    def _replaced(self, files: Mapping[str, str | None]) -> Iterator[None]:
        """Replace files for one run. The environment's copy serves all runs, so they are put back."""
        places = {self._moved(path): source for path, source in sorted(files.items())}
        aside = {place: f"{self._scratch}/run/aside-{number}" for number, place in enumerate(places)}
        for place, source in places.items():
            if os.path.lexists(place):
                os.rename(place, aside[place])
            if source:
                os.makedirs(os.path.dirname(place), exist_ok=True)
                shutil.copy2(source, place)
        try:
            yield
        finally:
            for place in reversed(places):
                if os.path.isdir(place) and not os.path.islink(place):
                    shutil.rmtree(place)
                Path(place).unlink(missing_ok=True)
                if os.path.lexists(aside[place]):
                    os.renames(aside[place], place)
                elif places[place] and not os.listdir(os.path.dirname(place)):
                    os.removedirs(os.path.dirname(place))
