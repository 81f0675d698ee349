"""What an install plans or did."""

import os
import shlex
from pathlib import Path

from gpuup.catalog.packages import framework_names
from gpuup.catalog.vendors import cautions_for
from gpuup.install.order import Installation
from gpuup.report.findings import render_findings
from gpuup.report.page import LABEL_WIDTH, Page
from gpuup.report.plan import render_gpu_packages, render_plan
from gpuup.report.verification import render_results
from gpuup.support.text import count, in_words
from gpuup.verification.verdict import describe_verdict


def render_installation(page: Page, installation: Installation, *, verbose: bool = False, finish: str = "") -> None:
    """Render an install. `finish` is the command that completes one which could not be proven."""
    if installation.outcome in ("planned", "elsewhere"):
        _render_intent(page, installation, verbose)
        return
    if installation.outcome == "impossible":
        _render_impossible(page, installation, finish)
        return
    if verbose:
        render_plan(page, installation.plan, verbose=True)
        page.blank()
    for attempt in installation.attempts:
        page.labelled("tried", f"{attempt.builds}: {attempt.reason}")
        if verbose:
            page.verbatim("\n".join(attempt.details), indent=LABEL_WIDTH)
    if any(row.name not in framework_names() for row in installation.plan.gpu_packages) and not verbose:
        render_gpu_packages(page, installation.plan)
        page.blank()
    render_results(page, installation.results, verbose=verbose)
    if installation.findings:
        page.blank()
        render_findings(page, installation.findings)
    page.blank()
    if installation.outcome == "unproven":
        page.text(f"The packages are in {_short(installation.environment)}, and no lock was written.")
        page.verbatim(describe_verdict(installation.results, finish=finish))
    elif installation.ok:
        _render_success(page, installation)
    else:
        _render_failure(page, installation)


def _render_impossible(page: Page, installation: Installation, command: str) -> None:
    render_gpu_packages(page, installation.plan)
    for caution in cautions_for([installation.plan.vendor]):
        page.labelled("note", caution)
    names = [row.name for row in installation.plan.gpu_packages if row.verdict == "impossible"]
    page.blank()
    page.text(f"Nothing was installed, since {in_words(names)} cannot work here. To install the rest:")
    page.command([*shlex.split(command or "gpuup install"), *(word for name in names for word in ("--without", name))])


def _render_intent(page: Page, installation: Installation, verbose: bool) -> None:
    if installation.plan.choices or installation.plan.gpu_packages or installation.read:
        render_plan(page, installation.plan, verbose=verbose)
    for attempt in installation.attempts:
        page.labelled("not", f"{attempt.builds}: {attempt.reason}")
    if installation.resolved is not None:
        page.blank()
        page.heading("Changes")
        lines = (*installation.changes, installation.size or "The packages are already in place.")
        page.verbatim("\n".join(lines), indent=2)
    if installation.steps:
        page.blank()
        page.heading("Steps")
        for number, step in enumerate(installation.steps, 1):
            page.labelled(f"{number}.", step, width=4)
    if installation.fallbacks:
        page.blank()
        page.heading("If its binaries or verification fail")
        for fallback in installation.fallbacks:
            page.labelled("-", fallback, width=4)
    page.blank()
    page.text("This was a dry run." if installation.outcome == "planned" else "Nothing was installed.")


def _render_success(page: Page, installation: Installation) -> None:
    place = _short(installation.environment)
    verdict = describe_verdict(installation.results) if installation.results else "Nothing needed a new proof."
    page.text(f"Installed {installation.plan.summary or 'the packages'} in {place}. {verdict}")
    for name, value in installation.plan.env.items():
        page.labelled("set", f"{name}={value}")
    if installation.locks:
        page.labelled("lock", _short(installation.locks[-1]))
    if installation.environment not in (os.environ.get("VIRTUAL_ENV"), os.environ.get("CONDA_PREFIX")):
        page.verbatim(f"{'use':{LABEL_WIDTH}}{shlex.join(_way_in(installation.environment))}")


def _way_in(prefix: str) -> tuple[str, ...]:
    if Path(prefix, "pyvenv.cfg").exists():
        return ("source", f"{_short(prefix)}/bin/activate")
    # `activate` works only in a shell that conda or mamba has been hooked into, and the hook sets these.
    if program := os.environ.get("CONDA_EXE") or os.environ.get("MAMBA_EXE"):
        return (Path(program).name, "activate", prefix)
    return ("gpuup", "run", "--env", _short(prefix), "--", "python")


def _render_failure(page: Page, installation: Installation) -> None:
    place, tried = _short(installation.environment), count(len(installation.attempts), "candidate")
    if installation.rolled_back:
        log = f" The log is {installation.log}" if installation.log else ""
        page.text(f"{tried} tried and none proven, so {place} is as it was.{log}")
        commands = installation.plan.next_commands
        if commands:
            page.text("What is left:")
        elif installation.results:
            page.text("To keep a failed install and look into it, add --keep-failed.")
    else:
        page.text(f"The packages are in {place}, unproven. Try repairs, or take the install back:")
        commands = (("gpuup", "doctor", "--fix", "--env", place), ("gpuup", "undo", "--env", place))
    for command in commands:
        page.command(command)


def _short(path: str) -> str:
    relative = os.path.relpath(path)
    return path if relative.startswith(("..", "-")) else relative
