"""Makes outside text safe to show, and formats quantities."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache, lru_cache

from gpuup.support.secrets import hide_secrets

_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\))")
# Controls other than tab and newline, bidirectional overrides, and the surrogates of undecodable file names.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Return `text` without secrets, and without anything that could act on a terminal."""
    plain = _ESCAPE_SEQUENCE.sub("", text).replace("\r\n", "\n")
    return hide_secrets(_UNPRINTABLE.sub("\ufffd", plain))


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.0f} {unit}" if unit == "B" or size >= 100 else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.1f} TiB"


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number} {noun if number == 1 else plural or noun + 's'}"


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."


def continued_lines(words: Iterable[str], width: int) -> str:
    """Shell words, already quoted, as one command on lines of at most `width` where the words allow it."""
    lines = [""]
    for word in words:
        if lines[-1] and len(lines[-1]) + len(word) + len("  \\") > width:
            lines.append(" ")
        lines[-1] += f" {word}" if lines[-1] else word
    return " \\\n".join(lines)


@lru_cache(maxsize=1024)
def version_numbers(version: str) -> tuple[int, ...]:
    """The leading numbers of a driver, kernel or toolkit version, for comparison: `6.8.0-45` gives (6, 8, 0)."""
    found = re.search(r"\d+(?:\.\d+)*", version)
    return tuple(map(int, found[0].split("."))) if found else ()


def in_words(words: Iterable[str], conjunction: str = "and") -> str:
    """As in a sentence: "torch, jax and tensorflow"."""
    *first, last = [*words] or [""]
    return f"{', '.join(first)} {conjunction} {last}" if first else last


def listed(words: Iterable[str], most: int = 6) -> str:
    """Without repeats, as in "a, b and 3 more"."""
    distinct = list(dict.fromkeys(words)) or ["none"]
    return in_words([*distinct[:most], f"{len(distinct) - most} more"] if len(distinct) > most else distinct)


def normalise_name(project: str) -> str:
    """As PEP 503 spells a distribution's name. Importing `packaging` for this would slow `doctor` down."""
    return re.sub(r"[-_.]+", "-", project).lower()


@cache
def project_in(requirement: str) -> str:
    """Return the normalised name with which a requirement starts."""
    return normalise_name(re.split(r"[^\w.-]", requirement, maxsplit=1)[0])


def minor_version(version: str) -> str:
    return ".".join(version.split(".")[:2])


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Return whether the name fits one of these glob patterns."""
    return any(fnmatchcase(name, pattern) for pattern in patterns)
