"""What the user asks for, and what the planner answers."""

from typing import Literal

from msgspec import Struct

from gpuup.catalog.packages import PackageVerdict, package_record
from gpuup.catalog.targets import OVERRIDE_VARIABLE
from gpuup.catalog.terms import Evidence, Framework, Route, Vendor
from gpuup.survey.environment.facts import EnvironmentChoice
from gpuup.survey.snapshot import MachineChoice


class Wanted(Struct, frozen=True, kw_only=True):
    framework: Framework
    specifier: str = ""  # "==0.10.2"
    cxx: bool = False  # It was asked for by its other interface, as torch is by "libtorch".

    @property
    def name(self) -> str:
        return package_record(self.framework).interfaces[0] if self.cxx else self.framework


class Request(Struct, frozen=True, kw_only=True):
    frameworks: tuple[Wanted, ...]
    # The user's other requirements, from --with and -r. Their pins on a framework's packages bind the plan.
    requirements: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()  # they bind too, but ask for nothing
    via: Literal["wheels", "conda"] = "wheels"
    runtime: str = ""  # Among the builds of one release, those for this CUDA or ROCm ("12" or "12.1") come first.
    runtimes: tuple[str, ...] = ()  # The add-ons serve only these, so they come before a newer release for another.
    cpu: bool = False
    require_gpu: bool = False
    devices: tuple[str, ...] = ()
    # "X.Y" of the Pythons that may be used, preferred first. One entry if the user or an environment fixes it.
    pythons: tuple[str, ...] = ()
    excluded: tuple[tuple[str, str | None], ...] = ()  # the build and version of choices that were tried and failed
    # These three are only repeated in the commands that a plan suggests.
    machine: MachineChoice = MachineChoice()
    where: EnvironmentChoice = EnvironmentChoice()
    is_project: bool = False  # The command named nothing, and took the project in the working folder.
    requirement_options: tuple[str, ...] = ()  # ("-r", "requirements.txt")


class Package(Struct, frozen=True, kw_only=True):
    requirement: str
    index: str | None = None  # None is the user's default index. Never holds credentials.
    flat: bool = False  # `index` is a page of links, not a simple index
    companions: tuple[str, ...] = ()  # patterns of the dependencies that must come from `index` too: "rocm-sdk-*"
    build: str | None = None  # for conda, a pattern of its build string
    framework: Framework | None = None
    optional: bool = False  # left out, with a note, if no release fits


class Choice(Struct, frozen=True, kw_only=True):
    """The build chosen for one framework."""

    framework: Framework
    build: str  # the catalog's id
    version: str | None
    runtime: str = ""  # The release of the vendor's platform, if the catalog knows it.
    why: str
    assumed: bool = False  # the catalog does not know this release, so only its binaries and a run can vouch for it


class Rejection(Struct, frozen=True, kw_only=True):
    framework: Framework
    build: str
    reason: str


class GpuPackage(Struct, frozen=True, kw_only=True):
    """What becomes of one package that can use a GPU."""

    name: str
    version: str | None = None
    verdict: PackageVerdict
    reason: str
    stand_in: str | None = None  # The distribution that is installed in its place.


class Plan(Struct, frozen=True, kw_only=True):
    route: Route
    vendor: Vendor | None  # None for CPU builds
    evidence: Evidence
    python: str
    targets: tuple[str, ...] = ()  # of the GPUs served
    gpus: tuple[int, ...] = ()  # their indexes in the snapshot
    choices: tuple[Choice, ...] = ()
    packages: tuple[Package, ...] = ()
    runtime: str = ""  # The CUDA or ROCm release that add-ons are chosen and compiled for.
    gpu_packages: tuple[GpuPackage, ...] = ()
    env: dict[str, str] = {}  # these three become the environment's `Settings`
    library_folders: tuple[str, ...] = ()
    preload: dict[str, tuple[str, ...]] = {}
    install_env: dict[str, str] = {}  # set only while resolving and installing
    displaces: tuple[str, ...] = ()  # patterns of distributions that would overwrite the plan's, or be loaded instead
    no_index: bool = False  # --find-links alone must serve
    kept: tuple[Framework, ...] = ()  # already installed, and left as they are
    rejected: tuple[Rejection, ...] = ()
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()  # where the plan gives less than was asked for
    blocker: str | None = None  # what the host lacks before the GPU can run anything
    image: str | None = None  # the container route's base, in which `packages` are installed; None for a plain one
    next_commands: tuple[tuple[str, ...], ...] = ()  # what carries out a container or source route

    @property
    def summary(self) -> str:
        """One line that tells it from the other candidates."""
        names = ", ".join(
            f"{each.framework} {each.version or ''}".strip() + f" ({each.build})" for each in self.choices
        )
        posing = any(name.startswith(OVERRIDE_VARIABLE) for name in self.env)
        return f"{names} with an override" if posing else names
