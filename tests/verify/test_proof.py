"""Proofs as values, the verdict, and the loop over candidates."""

import pytest

from gpuup.survey.snapshot import Snapshot
from gpuup.verification.candidates import Tried, try_candidates
from gpuup.verification.launch import PackageChecks
from gpuup.verification.result import untried
from gpuup.verification.verdict import Verdict, describe_verdict, verdict_of

HERE = Snapshot(origin="live")


@pytest.mark.parametrize(
    ("results", "verdict"),
    [
        ("torch:passed jax:passed", Verdict.PROVEN),
        ("torch:passed torch:unsupported", Verdict.PROVEN),
        ("torch:skipped jax:failed", Verdict.FAILED),
        ("torch:passed torch:skipped", Verdict.NOT_PROVEN),
        ("torch:passed jax:unsupported", Verdict.NOT_PROVEN),
        ("", Verdict.NOT_PROVEN),
    ],
)
def test_the_verdict(results, verdict):
    assert verdict_of([untried(*word.split(":"), "why") for word in results.split()]) is verdict


def test_only_work_for_another_machine_succeeds_unproven():
    assert [verdict.exit_status() for verdict in Verdict] == [0, 1, 1]
    assert [verdict.is_success(elsewhere=True) for verdict in Verdict] == [True, False, True]


def test_a_package_without_a_proof_is_not_proven():
    results = PackageChecks(packages=("no-such-record",)).run(HERE, {})
    assert describe_verdict(results) == "Not proven: no-such-record (the catalog names no proof for it)."


@pytest.mark.parametrize(
    ("endings", "tried"),
    [
        (["failed", "proven", "proven"], 2),
        (["failed", "not proven", "proven"], 2),
        (["failed", "failed", "proven"], 2),
        (["free", "free", "failed", "proven"], 4),
        (["free"] * 9, 5),
        (["failed"], 1),
    ],
)
def test_the_loop_ends(endings, tried):
    def attempt(number):
        is_free = endings[number] == "free"
        verdict = Verdict.FAILED if is_free else Verdict(endings[number])
        return Tried(candidate=number, verdict=verdict, value=None, is_free=is_free)

    def following(tries):
        return len(tries) if len(tries) < len(endings) else None

    assert len(try_candidates(0, attempt, following, limit=2)) == tried
