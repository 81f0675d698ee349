"""What is known when the first run has failed."""

import os
import re
import shlex
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from gpuup.catalog.finding import Finding
from gpuup.experiment.running import TrialProgram
from gpuup.support.files import text_of
from gpuup.support.text import format_size

# How Python words a path that it could not use. The groups are the reason and the path.
REFUSED_PATH = re.compile(
    r"(Permission denied|Read-only file system|No space left on device|(?:Disk )?quota exceeded): '([^']+)'"
)
_LITTLE_ROOM = 1 << 30
_FEW_INODES = 1000


class Scene(Struct, frozen=True, kw_only=True, dict=True):
    program: TrialProgram
    output: str
    findings: tuple[Finding, ...]  # They are doctor's and explain's.
    scratch: Path

    def names(self, word: str) -> bool:
        """Tell whether the failure or an error of doctor's names this word."""
        errors = [finding for finding in self.findings if finding.severity == "error"]
        texts = (self.output, *(text for finding in errors for text in (finding.summary, *finding.evidence)))
        return len(word) > 2 and any(has_word(text, word) for text in texts)

    @cached_property
    def code(self) -> str:
        """Return the command's words and the text of its scripts."""
        return "\n".join((*self.program.words, *map(text_of, self.program.scripts)))


def has_word(text: str, word: str) -> bool:
    return word in text and bool(re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", text))


def troubles_of(folder: str) -> list[str]:
    """Return what keeps a program from using the folder for its own files. Each completes "It is ..."."""
    if not os.path.isdir(folder):
        return ["not a folder" if os.path.lexists(folder) else "missing"]
    disk = os.statvfs(folder)
    free = disk.f_bavail * disk.f_frsize
    troubles = {
        "read-only": not os.access(folder, os.W_OK),
        "mounted noexec": bool(disk.f_flag & os.ST_NOEXEC),
        f"full or too small, with {format_size(free)} free": disk.f_blocks > 0 and free < _LITTLE_ROOM,
        "out of inodes": disk.f_files > 0 and disk.f_favail < _FEW_INODES,
    }
    return [words for words, holds in troubles.items() if holds]


def holds_any(folder: str, paths: Sequence[str]) -> bool:
    return any(path == folder or path.startswith(f"{folder}/") for path in paths)


def moving_aside(path: str) -> str:
    return shlex.join(("mv", "-n", path, f"{path}.off"))
