"""What `gpuup lock` prints."""

import os

from msgspec import Struct

from gpuup.install.locks.update import LockReport
from gpuup.report.page import Page
from gpuup.support.text import count, in_words


class MachineOutput(Struct, frozen=True, kw_only=True):
    name: str
    vendor: str | None
    targets: tuple[str, ...]
    architecture: str
    builds: str
    resolved: dict[str, str]
    changes: tuple[str, ...]


class Output(Struct, frozen=True, kw_only=True):
    lock: str
    python: str
    machines: tuple[MachineOutput, ...]
    written: tuple[str, ...]
    stale: tuple[str, ...]
    downloaded: str | None
    cautions: tuple[str, ...]


def output_of(report: LockReport) -> Output:
    machines = (
        MachineOutput(
            name=stack.name,
            vendor=stack.vendor,
            targets=stack.targets,
            architecture=stack.architecture,
            builds=stack.as_plan().summary,
            resolved=report.lock.versions(stack.name),
            changes=tuple(report.changes.get(stack.name, ())),
        )
        for stack in report.lock.header.machines
    )
    return Output(
        lock=str(report.path),
        python=report.lock.header.machines[0].python,
        machines=tuple(machines),
        written=tuple(map(str, report.written)),
        stale=report.stale,
        downloaded=str(report.downloaded.absolute()) if report.downloaded else None,
        cautions=report.cautions,
    )


def render_lock_report(page: Page, report: LockReport) -> None:
    name = os.path.relpath(report.path)
    if report.stale:
        page.text(f"{name} no longer fits the project's files:")
        page.verbatim("\n".join(report.stale), indent=2)
        page.text("`gpuup lock` brings it up to date.")
        return
    rows = [
        (stack.name, stack.title, stack.as_plan().summary, str(len(report.lock.packages[stack.name])))
        for stack in report.lock.header.machines
    ]
    page.table(("Machine", "For", "Builds", "Packages"), rows, right=(3,))
    for caution in report.cautions:
        page.labelled("note", caution)
    for machine, changes in report.changes.items():
        if changes and len(changes) == len(report.lock.packages[machine]) and all(line[0] == "+" for line in changes):
            page.text(f"{machine} is new, with {count(len(changes), 'package')}.")
        elif changes:
            page.text(f"{machine} has changed:")
            page.verbatim("\n".join(changes), indent=2)
    page.text(
        f"Wrote {in_words(map(os.path.relpath, report.written))}." if report.written else f"{name} is up to date."
    )
    if report.downloaded:
        page.text(f"Its files are in {report.downloaded}. With no network, this installs them:")
        page.command(("gpuup", "install", "--from-lock", str(report.downloaded), "--offline"))
