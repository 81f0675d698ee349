"""What `gpuup status` prints."""

from msgspec import Struct

from gpuup.install.upkeep.status import Drift, PackageStatus, Status
from gpuup.report.page import Page
from gpuup.support.text import count, in_words


class ProofOutput(Struct, frozen=True, kw_only=True):
    time: str
    passed: bool
    gpus: tuple[str, ...]
    driver: str | None


class PackageStatusOutput(Struct, frozen=True, kw_only=True):
    name: str
    version: str
    build: str | None
    proof: ProofOutput | None
    holds: bool
    reason: str | None


class ChangeOutput(Struct, frozen=True, kw_only=True):
    title: str
    started: str
    finished: bool


class Output(Struct, frozen=True, kw_only=True):
    environment: str
    gpu_packages: tuple[PackageStatusOutput, ...]
    lock: str | None
    drift: tuple[Drift, ...]
    changes: tuple[ChangeOutput, ...]


def output_of(status: Status) -> Output:
    changes = (ChangeOutput(title=each.title, started=each.started, finished=each.finished) for each in status.changes)
    return Output(
        environment=status.environment.prefix,
        gpu_packages=tuple(map(_package_output, status.gpu_packages)),
        lock=str(status.lock) if status.lock else None,
        drift=status.drift,
        changes=tuple(changes),
    )


def render_status(page: Page, status: Status) -> None:
    environment = status.environment
    made_for = f", set up for {status.made_for}" if status.made_for else ""
    page.labelled("env", f"{environment.prefix} (Python {environment.python_version}){made_for}")
    for package in status.gpu_packages:
        build = f" ({package.build})" if package.build else ""
        page.labelled("due" if package.doubt else "ok", f"{package.name} {package.version}{build}: {_proof(package)}")
    if any(package.doubt for package in status.gpu_packages):
        page.command(("gpuup", "verify", "--env", environment.prefix))
        page.text("If the project's files have changed, run `gpuup lock` first.")
    if status.lock is None:
        page.labelled("lock", "There is none to compare with.")
    elif not status.drift:
        page.labelled("lock", f"It matches {status.lock}.")
    else:
        page.labelled("drift", f"It differs from {status.lock} in {count(len(status.drift), 'package')}.")
        rows = [(drift.name, drift.installed or "none", _locked(drift)) for drift in status.drift]
        page.table(("Package", "Installed", "Locked"), rows)
        page.command(("gpuup", "install", "--exact", "--env", environment.prefix))
    for change in status.changes:
        page.labelled("undo", f"{change.title}, {change.started}{'' if change.finished else ', unfinished'}")


def _locked(drift: Drift) -> str:
    return "none" if drift.locked is None else drift.locked or "a folder"


def _proof(package: PackageStatus) -> str:
    proof = package.proof
    if proof is None:
        return f"{package.doubt}."
    if not proof.passed:
        return f"it failed at its last proof, {proof.time}."
    place = f"{in_words(proof.gpus)}, driver {proof.driver}" if proof.gpus else "the CPU"
    return f"proven {proof.time} on {place}" + (f", but {package.doubt}." if package.doubt else ". That still holds.")


def _package_output(package: PackageStatus) -> PackageStatusOutput:
    proof = package.proof
    return PackageStatusOutput(
        name=package.name,
        version=package.version,
        build=package.build,
        proof=ProofOutput(time=proof.time, passed=proof.passed, gpus=proof.gpus, driver=proof.driver)
        if proof
        else None,
        holds=package.doubt is None,
        reason=package.doubt,
    )
