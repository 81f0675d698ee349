"""What `gpuup install` is asked to do, and what came of it."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct

from gpuup.catalog.finding import Finding
from gpuup.install.resolve import Pin
from gpuup.planner.plan import GpuPackage, Plan
from gpuup.support.errors import GpuupError
from gpuup.support.text import in_words
from gpuup.survey.environment.facts import EnvironmentChoice
from gpuup.survey.indexes.sources import Sources
from gpuup.survey.snapshot import MachineChoice
from gpuup.verification.result import Result

DEFAULT_ATTEMPTS = 3

# "unproven": the packages are in place, but the GPU could not be tried. "elsewhere": the plan names another route.
# "impossible": a package cannot work here, so nothing was installed.
Outcome = Literal["planned", "installed", "unproven", "failed", "elsewhere", "impossible"]


class ProjectChoice(Struct, frozen=True, kw_only=True):
    """Which parts of a project are installed, and what may give way."""

    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    without: tuple[str, ...] = ()  # These packages are left out, even if others need them.
    on_cpu: tuple[str, ...] = ()  # These packages stay on the CPU on purpose.
    relax: bool = False  # Pins that no build for the GPU meets move to the nearest releases.


class Order(Struct, frozen=True, kw_only=True):
    frameworks: tuple[str, ...] = ()  # The command's arguments: frameworks ("jax==0.10.2") and any other packages.
    requirements: tuple[str, ...] = ()
    requirement_files: tuple[Path, ...] = ()
    project: ProjectChoice = ProjectChoice()
    takes_project: bool = False  # The working folder's project is installed beside the named packages.
    where: EnvironmentChoice = EnvironmentChoice()
    machine: MachineChoice = MachineChoice()
    sources: Sources = Sources()
    via: Literal["wheels", "conda"] = "wheels"
    via_is_named: bool = False  # Otherwise the environment's earlier route is taken.
    upgrade: bool = False  # The named packages, or with none named all of them, move to their newest.
    exact: bool = False  # What the lock lacks is removed.
    cpu: bool = False
    require_gpu: bool = False
    variables: dict[str, str] = {}  # These two are stored with the plan's own settings.
    library_folders: tuple[str, ...] = ()
    from_lock: Path | None = None
    lock_file: Path | None = None  # Where the lock is copied to. None is the working folder.
    attempts: int = DEFAULT_ATTEMPTS
    jupyter: bool = False  # The environment is registered as a Jupyter kernel.
    keep_failed: bool = False
    quick: bool = False  # The proof leaves out the optional compilers.
    dry_run: bool = False
    # After a failed proof, this may find a better cause. It takes findings, checks, results, environment and dialog.
    find_cause: Callable[..., tuple[Finding, ...]] | None = None

    @property
    def names_packages(self) -> bool:
        return bool(self.frameworks or self.requirements or self.requirement_files)


class CandidateError(GpuupError):
    """This build does not serve. Another may, unless `findings` blame the machine."""

    def __init__(
        self,
        message: str,
        *,
        frameworks: Iterable[str] = (),
        details: Iterable[str] = (),
        results: tuple[Result, ...] = (),
        findings: tuple[Finding, ...] = (),
    ) -> None:
        super().__init__(message, details=details, code="build-does-not-serve")
        self.frameworks = tuple(frameworks)  # Those whose builds are at fault, if that is known.
        self.results = results
        self.findings = findings


class ConflictError(CandidateError):
    """The plan does not fit the user's packages. That is found before any download."""

    def __init__(
        self,
        cause: GpuupError,
        *,
        frameworks: Iterable[str] = (),
        unplanned: Iterable[str] = (),
        found: dict[str, Pin] | None = None,
    ) -> None:
        super().__init__(cause.message, frameworks=frameworks, details=cause.details)
        self.hint, self.code = cause.hint, cause.code
        self.unplanned = tuple(unplanned)  # Frameworks that the packages need, and that the plan lacks.
        self.found = found  # A resolution with GPU packages that the plan has yet to judge.


class ImpossibleError(GpuupError):
    """Some of these packages cannot work here, whichever build is chosen."""

    def __init__(self, packages: Iterable[GpuPackage]) -> None:
        self.packages = tuple(packages)
        refused = [package for package in self.packages if package.verdict == "impossible"]
        super().__init__(
            f"{in_words(package.name for package in refused)} cannot work here",
            details=[f"{package.name}: {package.reason}" for package in refused],
            hint=f"To go on, add {' '.join(f'--without {package.name}' for package in refused)}.",
            code="package-impossible",
        )


def refuse_impossible(packages: Sequence[GpuPackage]) -> None:
    if any(package.verdict == "impossible" for package in packages):
        raise ImpossibleError(packages)


class Attempt(Struct, frozen=True, kw_only=True):
    """A candidate that was tried and given up."""

    builds: str
    reason: str
    details: tuple[str, ...] = ()


class Installation(Struct, frozen=True, kw_only=True):
    outcome: Outcome
    environment: str
    plan: Plan
    read: tuple[str, ...] = ()  # These two are the project's files.
    not_read: tuple[str, ...] = ()
    steps: tuple[str, ...] = ()
    resolved: dict[str, str | None] | None = None  # Each package's version. None if no index was asked.
    changes: tuple[str, ...] = ()
    size: str = ""
    fallbacks: tuple[str, ...] = ()
    attempts: tuple[Attempt, ...] = ()
    results: tuple[Result, ...] = ()
    findings: tuple[Finding, ...] = ()
    locks: tuple[str, ...] = ()
    rolled_back: bool = False
    log: str | None = None

    @property
    def ok(self) -> bool:
        return self.outcome in ("planned", "installed")
