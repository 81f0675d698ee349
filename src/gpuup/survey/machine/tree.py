"""Reads a machine's sys, proc, dev and etc, at / or under a folder, and keeps a list of what could not be learned."""

import os
import re
import stat
from collections.abc import Mapping
from typing import Literal

from gpuup.support.files import without_blocking
from gpuup.survey.machine.facts import Gap

_MOST_BYTES = 4 << 20
_MOST_LINKS = 40


class Tree:
    """Paths are the machine's own: "/sys/class/kfd". Nothing here raises for a file that is missing or odd."""

    def __init__(self, root: str | None = None, variables: Mapping[str, str] = os.environ) -> None:
        self.live = root is None
        # This process's variables say nothing of a machine under a folder.
        self.variables = variables if self.live else {}
        self._root = os.path.realpath(root).rstrip("/") if root else ""
        self.gaps: list[Gap] = []

    def note(self, fact: str, state: Literal["unreadable", "unknown"], reason: str) -> None:
        if (gap := Gap(fact=fact, state=state, reason=reason)) not in self.gaps:
            self.gaps.append(gap)

    def resolve(self, path: str) -> str:
        """Without links. Under a folder, an absolute link starts again at that folder."""
        if not self._root:
            return os.path.realpath(path)
        done, rest, links = "", path.split("/")[::-1], 0
        while rest:
            part = rest.pop()
            if part == "..":
                done = done.rpartition("/")[0]
            elif part not in ("", "."):
                try:
                    target = os.readlink(f"{self._root}{done}/{part}")
                except (OSError, ValueError):
                    done += f"/{part}"
                    continue
                if (links := links + 1) > _MOST_LINKS:
                    return "/proc/self/too-many-links"
                if target.startswith("/"):
                    done, target = "", target.removeprefix(f"{self._root}/")
                rest += target.split("/")[::-1]
        return done or "/"

    def locate(self, path: str) -> str:
        """Where this process finds it."""
        return self._root + self.resolve(path) if self._root else path

    def exists(self, path: str) -> bool:
        return os.path.exists(self.locate(path))

    def names(self, folder: str, pattern: str = ".+") -> list[str]:
        """The entries that match, with numbers in their natural order."""
        try:
            found = [name for name in os.listdir(self.locate(folder)) if re.fullmatch(pattern, name)]
        except (OSError, ValueError):
            return []
        return sorted(found, key=lambda name: (len(name) if name.isdecimal() else 0, name))

    def link_name(self, path: str) -> str | None:
        folder, _, name = path.rpartition("/")
        try:
            return os.path.basename(os.readlink(f"{self.locate(folder)}/{name}").rstrip("/"))
        except (OSError, ValueError):
            return None

    def data(self, path: str, fact: str | None = None, *, limit: int = _MOST_BYTES) -> bytes | None:
        """A file that is there but cannot be read leaves a gap for `fact`."""
        try:
            with open(self.locate(path), "rb", opener=without_blocking) as file:
                return file.read(limit) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else None
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
            return None
        except OSError as error:
            if fact:
                self.note(fact, "unreadable", f"{path}: {error.strerror}")
            return None

    def text(self, path: str, fact: str | None = None, *, limit: int = _MOST_BYTES) -> str:
        """Stripped; empty if it is absent."""
        data = self.data(path, fact, limit=limit) or b""
        return data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").strip("\0 \t\r\n")

    def number(self, path: str, fact: str | None = None) -> int | None:
        return to_number(self.text(path, fact))

    def fields(self, path: str, separator: str | None, fact: str | None = None) -> dict[str, str]:
        """The lines "key SEPARATOR value". Of a repeated key, the first."""
        pairs = [line.split(separator, 1) for line in self.text(path, fact).splitlines()]
        return {pair[0].strip(): pair[1].strip() for pair in reversed(pairs) if len(pair) == 2}


def to_number(text: str) -> int | None:
    """Decimal, or hexadecimal after 0x."""
    if re.fullmatch(r"0x[0-9a-fA-F]{1,16}", text):
        return int(text, 16)
    return int(text) if re.fullmatch(r"-?[0-9]{1,20}", text) else None
