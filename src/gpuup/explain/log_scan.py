"""Finds message templates in a log of any size, in one pass and in constant memory.

An automaton looks for every template's anchor in the squeezed text. Only the lines around a hit are decoded, cleaned
and matched, since cleaning each line in Python would take longer than all the rest.
"""

import bisect
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from ahocorasick_rs import BytesAhoCorasick, Implementation
from msgspec import Struct

from gpuup.explain.log_lines import clean, is_listed_source, joints, squeeze, without_escapes, without_prefix
from gpuup.explain.log_templates import expression, landmarks
from gpuup.support.secrets import hide_secrets

_OVERLAP = 2048  # repeated at the start of the next block, so that a message can span two
_BEFORE, _AFTER = 700, 1100  # bytes read around a hit
_STEP = 1024
_QUOTE_LENGTH = 240
# An anchor's first hits are all examined, later ones only if they look new; at either limit it rests until the end.
_ALWAYS_EXAMINED, _MOST_SHAPES, _MOST_HITS = 20, 200, 10_000
_COMMON_WORD, _MOST_SHAPES_OF_WORD = 9, 40  # an anchor this short is mostly noise
_MOST_SIGHTINGS = 60  # of one template, and as many again at the end
_TAIL_LINES = 2000
_BREAK = re.compile(r"(\r*\n|\r|\\n)")  # the last as in a log that was pasted as one JSON string


class Sighting(Struct, frozen=True, kw_only=True):
    line: int
    last_line: int
    text: str  # to quote
    words: str  # those that matched
    values: dict[str, str]

    def covers(self, other: "Sighting") -> bool:
        """Whether that is part of the same message. One enormous line can hold many."""
        is_within = self.line <= other.last_line and other.line <= self.last_line
        return is_within and (other.words in self.text or self.words in other.text)


class Scan(Struct, frozen=True, kw_only=True):
    sightings: dict[str, list[Sighting]]  # by template, in the log's order
    lines: int
    tail: list[str]  # the last lines


def scan(pieces: Iterable[bytes], templates: Collection[str], once: Collection[str] = ()) -> Scan:
    """Of the templates in `once` it only matters whether they occur."""
    block, first_line = b"", 1
    with ThreadPoolExecutor(1) as helper:
        search = _Search(templates, once, helper)
        for number, (piece, is_last) in enumerate(_marking_last(_whole_lines(pieces))):
            kept = block[-_OVERLAP:]
            kept = _from_boundary(kept) if len(block) > _OVERLAP else kept
            first_line += _newlines(block) - _newlines(kept)
            block = without_escapes(kept + piece)
            search.add(block, first_line)
            if is_last:  # the last errors matter too, however noisy the log was before them
                search.wake_all()
            if number == 0 or is_last:  # pasted logs are short, and there a prefix can stand in the middle of an anchor
                search.add(_cleaned(block), first_line, backwards=is_last)
        search.finish()
    lines = first_line + block.count(b"\n", 0, -1) if block else 0
    return Scan(sightings=search.sightings(), lines=lines, tail=_tail(block))


def _tail(block: bytes) -> list[str]:
    """Return the start of each of the last lines, as it stood after a progress bar's last redraw."""
    lines = block.removesuffix(b"\n").split(b"\n")[-_TAIL_LINES:] if block else []
    return [line.rstrip(b"\r").rpartition(b"\r")[2][:_AFTER].decode(errors="replace") for line in lines]


@dataclass(eq=False, slots=True)
class _Anchor:
    """A text that is searched for, and the templates that are tried where it occurs."""

    text: bytes
    templates: list[str]
    hits: int = 0
    shapes: set[bytes] = field(default_factory=set)

    def is_spent(self) -> bool:
        most_shapes = _MOST_SHAPES if len(self.text) > _COMMON_WORD else _MOST_SHAPES_OF_WORD
        return not self.templates or self.hits > _MOST_HITS or len(self.shapes) > most_shapes

    def candidates(self, squeezed: bytes, start: int) -> list[str]:
        """The templates worth trying at this hit: none if it looks like an earlier one but for its numbers."""
        self.hits += 1
        near = squeezed[max(start - _BEFORE, 0) : start + _AFTER]
        found = [template for template in self.templates if _has_landmarks(near, template)]
        if not found or self.hits <= _ALWAYS_EXAMINED:
            return found
        known = len(self.shapes)
        self.shapes.add(squeezed[max(start - 40, 0) : start + 60].translate(None, b"0123456789"))
        return found if len(self.shapes) > known else []


def _has_landmarks(squeezed: bytes, template: str) -> bool:
    return all(any(text in squeezed for text in group) for group in landmarks(template)[1:])


class _Block(NamedTuple):
    text: bytes
    squeezed: bytes
    first_line: int
    anchors: list[_Anchor]
    hits: Future[list[tuple[int, int, int]]]
    backwards: bool


class _Search:
    """The automaton runs without the interpreter's lock, so it searches one block while the next is squeezed."""

    def __init__(self, templates: Collection[str], once: Collection[str], helper: Executor) -> None:
        self._once = once
        self._helper = helper
        self._found: dict[str, dict[int, Sighting]] = {}
        self._most_sightings = _MOST_SIGHTINGS
        self._anchors = anchors = _by_anchor(tuple(templates))
        self._awake = [_Anchor(text, list(own)) for text, own in anchors.items()]
        self._automaton = _automaton(tuple(anchors))
        self._whole = self._awake, self._automaton
        self._wasted_hits = 0
        self._pending: _Block | None = None

    def add(self, text: bytes, first_line: int, *, backwards: bool = False) -> None:
        squeezed = squeeze(text)
        hits = self._helper.submit(self._automaton.find_matches_as_indexes, squeezed, overlapping=True)
        block = _Block(text, squeezed, first_line, self._awake, hits, backwards)
        self.finish()
        self._pending = block

    def finish(self) -> None:
        if self._pending:
            self._examine(self._pending)
        self._pending = None
        if self._wasted_hits > _MOST_HITS:
            self._wasted_hits = 0
            self._awake = [anchor for anchor in self._awake if not anchor.is_spent()]
            self._automaton = _automaton(tuple(anchor.text for anchor in self._awake))

    def wake_all(self) -> None:
        self.finish()
        self._awake, self._automaton = self._whole
        self._most_sightings += _MOST_SIGHTINGS
        for anchor in self._awake:
            anchor.templates = [
                own for own in self._anchors[anchor.text] if not (own in self._once and own in self._found)
            ]
            anchor.hits = 0
            anchor.shapes.clear()

    def sightings(self) -> dict[str, list[Sighting]]:
        return {template: [found[line] for line in sorted(found)] for template, found in self._found.items()}

    def _examine(self, block: _Block) -> None:
        places, direction = None, -1 if block.backwards else 1
        for number, start, _ in block.hits.result()[::direction]:
            anchor = block.anchors[number]
            if anchor.is_spent():
                self._wasted_hits += 1
            elif templates := anchor.candidates(block.squeezed, start):
                places = places or _Places(block.text, block.first_line)
                self._match(anchor, templates, _Window(block.text, *places.find(start)))

    def _match(self, anchor: _Anchor, templates: Iterable[str], window: "_Window") -> None:
        for template in templates:
            if sighting := window.find(template):
                found = self._found.setdefault(template, {})
                found.setdefault(sighting.line, sighting)
                if template in self._once or len(found) >= self._most_sightings:
                    anchor.templates.remove(template)


@lru_cache(maxsize=1)
def _by_anchor(templates: tuple[str, ...]) -> dict[bytes, list[str]]:
    found: dict[bytes, list[str]] = {}
    for template in templates:
        for text in landmarks(template)[0]:
            found.setdefault(text, []).append(template)
    return found


@lru_cache(maxsize=2)
def _automaton(anchors: tuple[bytes, ...]) -> BytesAhoCorasick:
    return BytesAhoCorasick(anchors, implementation=Implementation.DFA)


class _Places:
    """Maps positions in a squeezed block back to the block."""

    def __init__(self, block: bytes, first_line: int) -> None:
        self._steps = [block[start : start + _STEP] for start in range(0, len(block), _STEP)]
        self._kept = list(itertools.accumulate((len(squeeze(step)) for step in self._steps), initial=0))
        self._lines = list(itertools.accumulate((step.count(b"\n") for step in self._steps), initial=first_line))

    def find(self, position: int) -> tuple[int, int]:
        """The offset and its line number."""
        number = bisect.bisect_right(self._kept, position) - 1
        step = self._steps[number]
        offset = bisect.bisect_right(
            range(len(step)), position - self._kept[number], key=lambda end: len(squeeze(step[: end + 1]))
        )
        return number * _STEP + offset, self._lines[number] + step.count(b"\n", 0, offset)


class _Window:
    """The lines around a hit, joined in each of the ways in which they may once have been one."""

    def __init__(self, block: bytes, offset: int, line: int) -> None:
        before = _from_boundary(block[offset - _BEFORE : offset]) if offset > _BEFORE else block[:offset]
        after = block[offset : offset + _AFTER]
        if len(after) == _AFTER:  # half a URL could no longer be told to hold a password
            after = after[: max(after.rfind(b" "), after.rfind(b"\n"), _AFTER // 8)]
        head = before.decode(errors="replace")
        parts = _BREAK.split(head + after.decode(errors="replace"))
        raw = parts[::2]
        self._hit = len(_BREAK.findall(head))
        breaks = ("\n" in separator for separator in parts[1::2])
        self._numbers = list(itertools.accumulate(breaks, initial=line - head.count("\n")))
        whole, bare = zip(*map(_line_forms, raw), strict=True)
        glued = [""] * len(raw)
        seams = joints(raw)
        self._alone = _joined([text if number == self._hit else "" for number, text in enumerate(bare)], glued)
        versions = (bare, whole) if bare != whole else (bare,)
        self._readings = [_joined(lines, glue) for lines in versions for glue in (seams, glued)]

    def find(self, template: str) -> Sighting | None:
        pattern = expression(template)
        readings = [*self._readings, self._alone] if "{:$" in template else self._readings
        for text, starts in readings:
            if not pattern.search(text):
                continue
            own_start, own_end = starts[self._hit], starts[self._hit + 1]
            for found in itertools.chain(pattern.finditer(text, own_start), pattern.finditer(text)):
                if found.start() < own_end and found.end() > own_start:
                    return self._sighting(found, starts)
        return None

    def _sighting(self, found: re.Match[str], starts: list[int]) -> Sighting:
        start, end = found.start() + found[0].startswith(" "), found.start() + len(found[0].rstrip())
        first, last = bisect.bisect_right(starts, start) - 1, bisect.bisect_left(starts, end) - 1
        return Sighting(
            line=self._numbers[first],
            last_line=self._numbers[last],
            text=quote(found.string[starts[first] : starts[last + 1]].rstrip(), start - starts[first], end - start),
            words=found[0].strip(),
            values={name: value.strip(" .:,") for name, value in found.groupdict().items() if value},
        )


@lru_cache(maxsize=2048)
def _line_forms(line: str) -> tuple[str, str]:
    """Return the clean line with its prefix and without. Nearby hits ask for the same lines."""
    whole = clean(line)
    return ("", "") if is_listed_source(whole) else (whole, without_prefix(whole))


def _joined(lines: Sequence[str], glue: list[str]) -> tuple[str, list[int]]:
    """The text, and where each line starts in it."""
    pieces = [text and text + joint for text, joint in zip(lines, glue, strict=True)]
    return "".join(pieces), list(itertools.accumulate(map(len, pieces), initial=0))


def quote(text: str, start: int, length: int) -> str:
    """Return at most a few lines' worth of `text`, around the match."""
    # Secrets go first, since a cut could part one from the word that gives it away.
    start, text = len(hide_secrets(text[:start])), hide_secrets(text)
    spare = max(_QUOTE_LENGTH - length, 0)
    begin = max(min(start - spare // 4, len(text) - length - spare), 0)
    end = begin + length + spare
    return ("..." if begin else "") + text[begin:end] + ("..." if end < len(text) else "")


def _newlines(data: bytes) -> int:
    """Return how many there are. `replace` finds them with memchr, which makes it quicker than `count`."""
    return len(data) - len(data.replace(b"\n", b""))


def _from_boundary(data: bytes) -> bytes:
    """Without the broken line, or failing that the broken word, at its start."""
    newline = data.find(b"\n", 0, len(data) // 2)
    return data[(newline if newline >= 0 else data.find(b" ")) + 1 :]


def _cleaned(block: bytes) -> bytes:
    lines = block.decode(errors="replace").split("\n")
    return "\n".join(
        "\r".join(without_prefix(clean(part)) for part in _BREAK.split(line)[::2]) for line in lines
    ).encode()


def _whole_lines(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Ends each piece at the end of a line, or in an enormous line at the end of a word, where one is near."""
    held = b""
    for piece in pieces:
        data = held + piece
        near = max(len(data) - _OVERLAP, 0)
        end = data.rfind(b"\n", near) + 1 or data.rfind(b" ", near) + 1 or len(data)
        yield data[:end]
        held = data[end:]
    if held:
        yield held


def _marking_last(pieces: Iterator[bytes]) -> Iterator[tuple[bytes, bool]]:
    """The last two pieces go out as one, since the very last may be only a few bytes."""
    held = list(itertools.islice(pieces, 2))
    for piece in pieces:
        held.append(piece)
        yield held.pop(0), False
    yield b"".join(held), True
