"""Says on which line a lock was damaged by a merge or an edit, and how."""

import re
from collections.abc import Iterator
from pathlib import Path

from gpuup.support.errors import InputError

RESTORE = "Restore it from version control. To change a version, change the project's files and run `gpuup lock`."

_CONFLICT_MARK = re.compile(r"^(?:<{7}|={7}|>{7}|\|{7})(?: |$)", re.MULTILINE)


def damaged(path: Path, line: int, cause: str, hint: str = RESTORE) -> InputError:
    return InputError(f"the lock {path}, line {line}: {cause}", hint=hint, code="bad-lock")


def refuse_conflict_marks(text: str, path: Path) -> None:
    if mark := _CONFLICT_MARK.search(text):
        hint = "Take either side whole, as `git checkout --ours FILE` does. `gpuup lock` then adds what it lacks."
        raise damaged(path, text.count("\n", 0, mark.start()) + 1, "it holds the marks of a merge conflict", hint)


def line_of(text: str, *steps: str | int) -> int:
    """Return the line that is reached by finding each text after the last. A number repeats the search before it."""
    position, sought = 0, ""
    for step in steps:
        if isinstance(step, str):
            sought, position = step, max(position, text.find(step, position))
        else:
            for _ in range(step):
                position = max(position, text.find(sought, position + 1))
    return text.count("\n", 0, position) + 1


def steps_to(message: str) -> Iterator[str | int]:
    """Yield the steps of `line_of` for the place that msgspec's message ends with, such as `$.machines[1].name`."""
    place = message.rpartition("`$")[2] if "`$" in message else ""
    for key, number in re.findall(r"\.([\w-]+)(?:\[(\d+)\])?", place):
        if number and key in ("packages", "machines"):
            yield from (f"{key}]]", int(number))
        else:
            yield key
