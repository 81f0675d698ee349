"""Finds the smallest set of variations that cures a failure. It knows nothing of programs or GPUs."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from gpuup.experiment.variation import Variation

Group = tuple[Variation, ...]

MOST_RUNS = 80
# Confirmation gets the runs that are left of this many. A search that strayed beyond them gets the most.
_USUAL_RUNS = 15
_FEWEST_CONFIRMATIONS = 4
# True is a run with the cure. The order has no period, so a program that fails by turns cannot follow it.
_CONFIRMATIONS = (True, False, False, True, False, True, True, False, False, True)
_MOST_LEADS = 3


class Subject(Protocol):
    def symptom(self, variations: Group) -> str:
        """Run once, and return what is wrong, or "" if nothing is. Like failures give equal strings."""

    def symptom_of_cure(self, variations: Group) -> str | None:
        """Run once like `symptom`, and return None if the run passes only because it leaves the work out."""


class FlakyError(Exception):
    """Two runs with the same variations came out differently."""


class _OutOfRunsError(Exception):
    pass


class CauseSearch:
    def __init__(
        self, subject: Subject, symptom: str, groups: Iterable[Sequence[Variation]], patience: int = MOST_RUNS
    ) -> None:
        """`symptom` is that of the first run. Each of the `groups` is made only when the earlier ones have failed.

        The search ends after `patience` runs if none has passed.
        """
        self._patience = patience
        self._subject = subject
        self._unmade = iter(groups)
        self._groups: list[Group] = []
        self._symptoms: dict[frozenset[Variation], str] = {frozenset(): symptom}
        self._neutral: list[Variation] = []
        self._runs = 1
        self.leads: list[Variation] = []  # Each of these alone changes the failure into another.
        self.evasions: list[Variation] = []  # These make the program leave its work out.
        self.ran_out = False

    def find(self) -> Group:
        """Return the confirmed cure, or nothing. Raise FlakyError if the failure comes and goes by itself."""
        try:
            for group in self._passing_groups():
                if cure := self._cure_in(group):
                    return cure
        except _OutOfRunsError:
            self.ran_out = True
        return ()

    def ruled_out(self) -> list[Variation]:
        """Return the variations with which it still failed as at first."""
        return list(dict.fromkeys(self._neutral))

    def _cure_in(self, group: Group) -> Group:
        while group and self._passes(group):
            smallest = self._smallest(group)
            cure = self._refined(smallest)
            if self._is_confirmed(cure):
                return cure
            self.evasions += smallest
            group = tuple(variation for variation in group if variation not in smallest)
        return ()

    def _passing_groups(self) -> Iterator[Group]:
        for group in self._all_groups():
            yield from self._explore(group, ())
            yield from ((variation,) for variation in group if variation.try_alone and variation.is_suspect)
            yield from self._second_causes([lead for lead in self.leads if lead.is_suspect])
        for variation in (variation for group in self._groups for variation in group if variation.try_alone):
            yield from self._explore((variation,), ())
        # A second cause shows either as another failure once the first is cured, or as the same failure.
        yield from self._second_causes(sorted(self.leads, key=lambda lead: not lead.is_suspect))
        neutral = self.ruled_out()
        yield tuple(variation for variation in neutral if variation.is_suspect)
        yield tuple(variation for variation in neutral if variation.is_suspect or not variation.try_alone)
        yield tuple(neutral)

    def _second_causes(self, leads: Sequence[Variation]) -> Iterator[Group]:
        for lead in leads[:_MOST_LEADS]:
            for group in self._groups:
                yield from self._explore(tuple(other for other in group if other not in self.leads), (lead,))

    def _all_groups(self) -> Iterator[Group]:
        for group in self._unmade:
            self._groups.append(tuple(sorted(group, key=lambda variation: not variation.is_suspect)))
            yield self._groups[-1]

    def _explore(self, group: Group, base: Group) -> Iterator[Group]:
        """Yield the parts of `group` that pass. Another failure means that it holds something needed, or a lead."""
        if not group or any(variation in self.evasions for variation in (*base, *group)):
            return
        symptom = self._symptom((*base, *group))
        if not symptom:
            yield (*base, *group)
        elif symptom == self._symptom(base):
            self._neutral += () if base else group
        elif len(group) > 1:
            for half in _halves(group):
                yield from self._explore(half, base)
        elif not base and group[0] not in self.leads:
            self.leads.append(group[0])

    def _smallest(self, passing: Group) -> Group:
        if single := self._single(passing, ()):
            return single
        if self._run(passing) or not self._run(()):
            raise FlakyError
        return self._reduced(passing, ())

    def _single(self, group: Group, kept: Group) -> Group:
        """Return the one variation that is enough, if there is one. It lies in the second half if not in the first."""
        while len(group) > 1:
            first, second = _halves(group)
            group = first if self._passes((*kept, *first)) else second
        return group if self._passes((*kept, *group)) else ()

    def _reduced(self, group: Group, kept: Group) -> Group:
        if len(group) == 1:
            return group
        first, second = _halves(group)
        for half in (first, second):
            if self._passes((*kept, *half)):
                return self._reduced(half, kept)
        needed = self._reduced(first, (*kept, *second))
        return (*needed, *self._reduced(second, (*kept, *needed)))

    def _refined(self, cure: Group) -> Group:
        for variation in cure:
            others, parts = tuple(other for other in cure if other is not variation), tuple(variation.finer())
            if parts and self._passes((*others, *parts)) and (part := self._single(parts, others)):
                return self._refined((*others, *part))
        return cure

    def _is_confirmed(self, cure: Group) -> bool:
        """Run afresh with the cure, and without each part of it. Return False if it only avoids the work."""
        left = _USUAL_RUNS - self._runs
        turns = _CONFIRMATIONS[:left] if left >= _FEWEST_CONFIRMATIONS else _CONFIRMATIONS
        self._runs += 1
        symptom = self._subject.symptom_of_cure(cure)
        if symptom is None:
            return False
        if symptom:
            raise FlakyError
        controls = 0
        for with_cure in turns[1:]:
            left_out = None if with_cure else cure[controls % len(cure)]
            controls += not with_cure
            if with_cure == bool(self._run(tuple(variation for variation in cure if variation is not left_out))):
                raise FlakyError
        return True

    def _passes(self, group: Group) -> bool:
        return not any(variation in self.evasions for variation in group) and not self._symptom(group)

    def _symptom(self, group: Group) -> str:
        key = frozenset(group)
        if key not in self._symptoms:
            if self._runs >= (self._patience if all(self._symptoms.values()) else MOST_RUNS):
                raise _OutOfRunsError
            self._symptoms[key] = self._run(group)
        return self._symptoms[key]

    def _run(self, group: Group) -> str:
        self._runs += 1
        return self._subject.symptom(group)


def _halves(group: Group) -> tuple[Group, Group]:
    """Split into the suspects and the rest if it has both, and otherwise in the middle."""
    suspects = tuple(variation for variation in group if variation.is_suspect)
    if 0 < len(suspects) < len(group):
        return suspects, tuple(variation for variation in group if not variation.is_suspect)
    return group[: len(group) // 2], group[len(group) // 2 :]
