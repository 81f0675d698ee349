"""The search, on subjects that are functions."""

import random

import pytest

from gpuup.experiment.reduction import CauseSearch, FlakyError
from gpuup.experiment.variation import Variation


class Subject:
    def __init__(self, symptom_without, evasion=None):
        self._symptom_without = symptom_without
        self._evasion = evasion
        self.runs = 1

    def symptom(self, variations):
        self.runs += 1
        return self._symptom_without({int(variation.change) for variation in variations})

    def symptom_of_cure(self, variations):
        return None if str(self._evasion) in [each.change for each in variations] else self.symptom(variations)


def cure_of(subject, *sizes):
    numbers = iter(range(sum(sizes)))
    groups = [[Variation(id="", change=str(next(numbers)), fix="") for _ in range(size)] for size in sizes]
    return sorted(int(variation.change) for variation in CauseSearch(subject, "broken", groups).find())


def test_any_one_fault_among_200_takes_at_most_15_runs():
    for culprit in range(200):
        subject = Subject(lambda gone, culprit=culprit: "" if culprit in gone else "broken")
        assert (cure_of(subject, 200), subject.runs) == ([culprit], 15)


@pytest.mark.parametrize("pair", [(3, 30), (3, 45), (44, 45)])
@pytest.mark.parametrize("second", ["broken", "another error"])
def test_two_causes_are_found_together(pair, second):
    subject = Subject(lambda gone: "broken" if pair[0] not in gone else "" if pair[1] in gone else second)
    assert cure_of(subject, 40, 10) == list(pair)


def test_what_the_program_needs_does_not_hide_the_cause():
    subject = Subject(lambda gone: "no data" if gone & {2, 20, 22} else "" if 21 in gone else "broken")
    assert cure_of(subject, 40) == [21]


def test_a_change_that_avoids_the_work_gives_way_to_the_cure():
    assert cure_of(Subject(lambda gone: "" if gone & {1, 30} else "broken", evasion=1), 40) == [30]


@pytest.mark.parametrize("failure_rate", [0.2, 0.5, 0.8])
def test_chance_is_almost_never_taken_for_a_cure(failure_rate):
    chance, proofs = random.Random(0), 0
    for _ in range(500):
        subject = Subject(lambda _: "broken" if chance.random() < failure_rate else "")
        try:
            proofs += bool(cure_of(subject, 50, 5, 3))
        except FlakyError:
            continue
    assert proofs <= 5


def test_a_suspect_that_changes_the_failure_is_followed_before_the_unlikely_ones():
    unlikely = [Variation(id="", change=str(number), fix="", try_alone=True) for number in range(30)]
    first, second = (Variation(id="", change=str(number), fix="", is_suspect=True) for number in (30, 31))
    subject = Subject(lambda gone: "broken" if 30 not in gone else "" if 31 in gone else "another error")
    assert set(CauseSearch(subject, "broken", [[first], [second], unlikely]).find()) == {first, second}
    assert subject.runs <= 15
