"""The one verdict on a proof's results. Exit statuses, wording, locks, image names and node states follow from it."""

from collections.abc import Sequence
from enum import Enum

from gpuup.verification.result import Result


class Verdict(str, Enum):
    PROVEN = "proven"
    FAILED = "failed"
    NOT_PROVEN = "not proven"

    def is_success(self, *, elsewhere: bool = False) -> bool:
        """Return whether the work may exit with 0, write its lock and take its name.

        `elsewhere` means that the work is for a described or saved machine, whose GPU cannot be tried from here.
        """
        return self is Verdict.PROVEN or (elsewhere and self is Verdict.NOT_PROVEN)

    def exit_status(self) -> int:
        return 0 if self.is_success() else 1


def verdict_of(results: Sequence[Result]) -> Verdict:
    """Return "proven" only if every framework passed somewhere, and nothing failed or was left untried."""
    if any(result.status == "failed" for result in results):
        return Verdict.FAILED
    if not results or _unproven(results):
        return Verdict.NOT_PROVEN
    return Verdict.PROVEN


def describe_verdict(results: Sequence[Result], *, finish: str = "") -> str:
    """Return the verdict as a sentence. `finish` is the command that completes unproven work later."""
    verdict = verdict_of(results)
    if verdict is Verdict.PROVEN:
        return f"Proven: {_names(results)}."
    if verdict is Verdict.FAILED:
        return f"Failed: {_names([result for result in results if result.status == 'failed'])}."
    unproven = _unproven(results)
    what = f"{_names(unproven)} ({unproven[0].message})" if unproven else "nothing was checked"
    return f"Not proven: {what}." + (f" To finish, run `{finish}`." if finish else "")


def _unproven(results: Sequence[Result]) -> list[Result]:
    passed = {result.framework for result in results if result.status == "passed"}
    return [result for result in results if result.status == "skipped" or result.framework not in passed]


def _names(results: Sequence[Result]) -> str:
    return ", ".join(dict.fromkeys(result.framework for result in results))
