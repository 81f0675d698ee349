"""Verification results as terminal text."""

from collections import defaultdict
from collections.abc import Sequence

from gpuup.report.page import LABEL_WIDTH, Page
from gpuup.support.text import count
from gpuup.verification.judge import library_lines, without_middle
from gpuup.verification.result import NO_DEVICE, Check, Result

_OUTPUT_LINES = 8
_MOST_PROBLEMS = 3


def render_results(page: Page, results: Sequence[Result], *, verbose: bool = False) -> None:
    for result in results:
        page.labelled(result.status, _headline(result))
        if result.message:
            page.text(result.message if verbose else without_middle(result.message), indent=LABEL_WIDTH)
        if verbose:
            _render_every_check(page, result.checks)
        elif result.status in ("passed", "failed"):
            _render_other_problems(page, result)
            page.verbatim("\n".join(f"| {line}" for line in _telling_lines(result)), indent=LABEL_WIDTH)


def _headline(result: Result) -> str:
    name = " ".join(filter(None, (result.framework, result.version)))
    if result.on_gpu and result.status != "unsupported":
        name += f" on {result.device}" if result.gpu is None else f" on GPU {result.gpu}, {result.device}"
    elif result.gpu is not None:
        name += f" for GPU {result.gpu}"
    elif result.device != NO_DEVICE:
        name += f" on the {result.device}"
    if result.status != "passed":
        return name
    passed = count(sum(check.status == "passed" for check in result.checks), "check")
    return f"{name}: {passed}" + ("" if result.import_seconds is None else f", import {result.import_seconds:.1f} s")


def _render_other_problems(page: Page, result: Result) -> None:
    """Show what the result's message leaves out. Checks that share a reason share a line."""
    others = [check for check in result.checks if check.status != "passed" and check is not result.first_failure]
    also_failed = [check for check in others if check.status == "failed" and result.status == "failed"]
    if names := [check.name for check in also_failed if not check.ended_process]:
        page.text(f"also failed: {', '.join(names)}", indent=LABEL_WIDTH)
    for check in also_failed:
        if check.ended_process:
            page.text(f"{check.name}: {check.message}", indent=LABEL_WIDTH)
    if names := [check.name for check in others if check.status == "skipped"]:
        page.text(f"{count(len(names), 'check')} never ran: {', '.join(names)}", indent=LABEL_WIDTH)
    optional = [check for check in others if check.status == "failed" and not check.core]
    if result.status == "passed":
        for check in optional[:_MOST_PROBLEMS]:
            page.labelled("warning", f"{check.name} is optional, and failed: {check.message}", indent=LABEL_WIDTH)
    lacking = defaultdict(list)
    for check in others:
        if check.status == "unsupported" and result.status == "passed":
            lacking[check.message if len(check.message) < 90 else "this build has no such kernel"].append(check.name)
    for reason, names in lacking.items():
        page.text(f"unsupported: {', '.join(names)} ({reason})", indent=LABEL_WIDTH)


def _render_every_check(page: Page, checks: Sequence[Check]) -> None:
    for check in checks:
        margin = "" if check.error is None else f"error {check.error:.1e} of {check.tolerance:.0e} allowed"
        seconds = "" if check.seconds is None else f"{check.seconds:.2f} s"
        text = f"{check.name:<17}{seconds:>8}  {check.message or margin}"
        page.labelled(check.status, text, width=12, indent=LABEL_WIDTH)


def _telling_lines(result: Result) -> list[str]:
    """Return the libraries' messages that have not been shown. Wrong numbers come with none that matter."""
    failures = [check for check in result.checks if check.status == "failed"]
    if result.status != "failed" or all(check.wrong_numbers for check in failures):
        return []
    shown = [without_middle(result.message), *(check.message for check in failures if check.ended_process)]
    lines = [line for line in library_lines(result.output) if not any(line[-80:] in message for message in shown)]
    # The cause of a crash is among the last lines, unless an earlier error led to it.
    if all(check.wrong_numbers or check.ended_process for check in failures):
        return lines[-_OUTPUT_LINES:]
    return lines[:_OUTPUT_LINES]
