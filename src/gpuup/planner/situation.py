"""The facts that builds are judged against, and which of a machine's GPUs a plan is for."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from gpuup.catalog.builds import builds
from gpuup.catalog.packages import framework_names
from gpuup.catalog.targets import safe_overrides
from gpuup.catalog.terms import Framework, Vendor
from gpuup.catalog.vendors import vendor_record, vendors, visibility_variables
from gpuup.planner.installed import Installed, has_gpu_build, installed_framework
from gpuup.planner.listings import Listings
from gpuup.planner.plan import Request
from gpuup.planner.vendors import rules_for
from gpuup.planner.vendors.rules import Rules
from gpuup.planner.wanted import Pins, frameworks_of, pins_of
from gpuup.support.errors import NoGpuError, NoPlanError
from gpuup.support.text import in_words, minor_version
from gpuup.survey.environment.facts import Environment
from gpuup.survey.machine.facts import Gpu, Toolkit
from gpuup.survey.selection import effective_variables, select_gpus
from gpuup.survey.snapshot import Snapshot

DEFAULT_PYTHON = "3.12"
_CPU_HINT = "Pass --cpu for CPU builds."


@dataclass(frozen=True)
class Situation:
    """None stands for what is unknown, and is then taken to be good enough."""

    gpus: tuple[Gpu, ...]  # of one vendor; none for CPU builds
    posed: tuple[str, ...]  # the target that each will report: its own, or an override's
    python: str
    frameworks: tuple[Framework, ...]
    pins: Pins
    listings: Listings
    architecture: str
    distributions: tuple[str, ...]  # The system's own ID, and those of the distributions that it is like.
    glibc: str | None
    has_avx: bool | None
    driver: str | None
    toolkits: tuple[Toolkit, ...]
    environment: Environment | None
    excluded: tuple[tuple[str, str | None], ...]
    preferred_runtime: str = ""
    add_on_runtimes: tuple[str, ...] = ()
    kept: tuple[Installed, ...] = ()
    # Installed ones that are planned anew, and their versions.
    moved: dict[Framework, str] = field(default_factory=dict)
    assume_published: bool = False  # While pages are being read, a "listed" build is taken to be listed.

    @property
    def vendor(self) -> Vendor | None:
        return self.gpus[0].vendor if self.gpus else None

    def has_packaged_runtime(self, toolkit: Toolkit, distribution: str) -> bool:
        """Return whether this runtime comes from that distribution's own packages, and not from the vendor's."""
        return toolkit.path == "/usr" and distribution in self.distributions

    @property
    def rules(self) -> Rules | None:
        return rules_for(self.vendor) if self.vendor else None

    @property
    def targets(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(gpu.target for gpu in self.gpus if gpu.target))

    @property
    def is_posing(self) -> bool:
        return self.posed != tuple(gpu.target for gpu in self.gpus)

    @property
    def python_abi(self) -> str:
        return f"{self.python}t" if self.environment and self.environment.free_threaded else self.python


def situation_of(
    snapshot: Snapshot, request: Request, listings: Listings, gpus: tuple[Gpu, ...], python: str
) -> Situation:
    host = snapshot.host
    pins = pins_of(request, python, host.architecture)
    frameworks = frameworks_of(request, pins)
    environment = snapshot.environment
    others = [each for each in framework_names() if each not in frameworks and builds(each)]
    return Situation(
        gpus=gpus,
        posed=tuple(gpu.target or "" for gpu in gpus),
        python=python,
        frameworks=frameworks,
        pins=pins,
        listings=listings,
        architecture=host.architecture,
        distributions=tuple(filter(None, (host.distribution, *host.distribution_like))),
        glibc=host.glibc,
        has_avx="avx" in host.cpu_features if host.cpu_features and host.architecture == "x86_64" else None,
        driver=driver_of(snapshot, gpus),
        toolkits=snapshot.toolkits,
        environment=environment,
        excluded=request.excluded,
        preferred_runtime=request.runtime,
        add_on_runtimes=request.runtimes,
        kept=tuple(filter(None, (installed_framework(environment, each) for each in others))) if environment else (),
    )


def driver_of(snapshot: Snapshot, gpus: tuple[Gpu, ...]) -> str | None:
    """Return the version of these GPUs' driver, if it decides which builds can start."""
    return snapshot.driver_version(gpus[0].vendor) if gpus else None


def posings(situation: Situation) -> Iterator[Situation]:
    """Yield the GPUs as they are, then under each override. One holds for all of an environment's frameworks."""
    yield situation
    own = situation.posed
    rows = [build for framework in situation.frameworks for build in builds(framework)]
    # Where no safe override helps, a build may name one that is known to work for it.
    others = {
        target: list(
            dict.fromkeys([*safe_overrides(target), *(row.poses[target] for row in rows if target in row.poses)])
        )
        for target in own
    }
    choices = [{target: other} for target in others for other in others[target]]
    if len(others) > 1:
        choices.append({target: others[target][0] for target in others if others[target]})
    for choice in choices:
        yield replace(situation, posed=tuple(choice.get(target, target) for target in own))


def pythons_of(snapshot: Snapshot, request: Request) -> tuple[str, ...]:
    if request.pythons:
        return request.pythons
    return (minor_version(snapshot.environment.python_version) if snapshot.environment else DEFAULT_PYTHON,)


def gpus_to_serve(snapshot: Snapshot, request: Request) -> tuple[Gpu, ...]:
    """Empty for CPU builds. Raises rather than let a machine end up on the CPU by accident."""
    if request.cpu:
        return ()
    if not snapshot.gpus:
        select_gpus(snapshot, request.devices)
        _allow_cpu(snapshot, request)
        return ()
    gpus = select_gpus(snapshot, request.devices)
    if not request.devices:
        # A card that waits for its driver is still the one to plan for, and beats a working integrated GPU.
        waiting = tuple(gpu for gpu in snapshot.gpus if gpu.runtime_index is None and gpu.target)
        discrete = tuple(gpu for gpu in waiting if not gpu.integrated)
        if not gpus:
            _refuse_if_hidden(snapshot)
        gpus = discrete if discrete and all(gpu.integrated for gpu in gpus) else gpus or waiting
    known = tuple(gpu for gpu in gpus if gpu.target)
    if not known or (request.devices and known != gpus):
        unknown = next(gpu for gpu in (*gpus, *snapshot.gpus) if not gpu.target)
        raise NoPlanError(
            f"the instruction set of {unknown.name} is unknown, so no build can be chosen for it",
            hint=f"`gpuup host` sets up the driver that would tell. {_CPU_HINT}",
        )
    return known


def groups_of(gpus: tuple[Gpu, ...], *, all_or_none: bool) -> list[tuple[Gpu, ...]]:
    """What one environment might serve, best first: one vendor's GPUs, then those of one target."""
    by_vendor = [group for vendor in vendors() if (group := tuple(gpu for gpu in gpus if gpu.vendor == vendor.name))]
    if all_or_none or not gpus:
        if len(by_vendor) > 1:
            titles = sorted(vendor_record(group[0].vendor).title for group in by_vendor)
            raise NoPlanError(
                f"one environment cannot serve {in_words(titles)} GPUs together",
                hint="Make one for each, with its own --env and --device.",
            )
        return [gpus]
    targets = dict.fromkeys(gpu.target for gpu in gpus)
    without_one = [tuple(gpu for gpu in group if gpu.target != target) for group in by_vendor for target in targets]
    by_target = [tuple(gpu for gpu in gpus if gpu.target == target) for target in targets]
    groups = {tuple(gpu.index for gpu in group): group for group in (*by_vendor, *without_one, *by_target) if group}
    return sorted(groups.values(), key=lambda group: (-len(group), -sum(gpu.memory_bytes or 0 for gpu in group)))


def _refuse_if_hidden(snapshot: Snapshot) -> None:
    variables = effective_variables(snapshot)
    if any(gpu.runtime_index is not None for gpu in snapshot.gpus):
        settings = [f"{name}={variables[name]!r}" for name in visibility_variables() if name in variables]
        raise NoGpuError(
            f"this machine's GPUs are hidden by {in_words(settings)}",
            hint=f"Unset it, or name a GPU with --device. {_CPU_HINT}",
        )


def _allow_cpu(snapshot: Snapshot, request: Request) -> None:
    if request.require_gpu:
        raise NoGpuError(
            "this machine has no GPU that gpuup serves, and --require-gpu was given",
            hint="`gpuup doctor` looks for the reason. Describe another machine's GPU with --for-gpu.",
        )
    if gap := next((gap for gap in snapshot.gaps if gap.fact == "gpus"), None):
        raise NoGpuError(
            f"this machine may have a GPU that cannot be seen: {gap.reason}",
            hint=f"`gpuup doctor` says what to do about it. {_CPU_HINT}",
        )
    if snapshot.host.login_node:
        raise NoGpuError(
            "this looks like a cluster's login node: it has no GPU, but the jobs' nodes may",
            hint=f"Run this inside a job, or describe their GPU with --for-gpu and --for-driver. {_CPU_HINT}",
        )
    pins = pins_of(request, pythons_of(snapshot, request)[0], snapshot.host.architecture)
    for framework in frameworks_of(request, pins):
        if snapshot.environment and has_gpu_build(snapshot.environment, framework):
            raise NoGpuError(
                f"no GPU was found, and a CPU build would replace this environment's GPU build of {framework}",
                hint="`gpuup doctor` looks for the reason. Pass --cpu to replace it all the same.",
            )
