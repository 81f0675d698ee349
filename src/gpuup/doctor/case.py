"""A snapshot as the checks see it, and the shape of a check."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal

from msgspec import Struct

from gpuup.catalog.finding import Finding, Remedy
from gpuup.catalog.packages import package_record
from gpuup.catalog.startups import Startup, startup_of
from gpuup.catalog.terms import Framework, Severity, Vendor
from gpuup.catalog.vendors import vendor_record
from gpuup.support.text import listed
from gpuup.survey.environment.evidence import RuntimeAnswer, Stack, Surroundings
from gpuup.survey.environment.facts import Distribution
from gpuup.survey.environment.settings import Settings
from gpuup.survey.machine.facts import DeviceNode, Gpu
from gpuup.survey.selection import effective_variables, target_id, visible_gpus
from gpuup.survey.snapshot import Snapshot

# What the user is about to do. A fault that touches only another purpose is at most a note or a warning.
Purpose = Literal["run", "collectives", "build"]
# From the ground up. Among findings of one severity, this is the order in which they are shown.
Area = Literal[
    "driver",
    "access",
    "visibility",
    "runtime",
    "variables",
    "packages",
    "builds",
    "libraries",
    "collectives",
    "toolchain",
    "compilers",
]


class Case:
    def __init__(self, snapshot: Snapshot, purpose: Purpose = "run") -> None:
        self.snapshot = snapshot
        self.purpose = purpose
        self.host = snapshot.host
        self.environment = snapshot.environment
        self.settings = (self.environment and self.environment.settings) or Settings()
        self.site_packages = self.environment.site_packages if self.environment else ()
        self.stacks = snapshot.stacks
        self.around = snapshot.surroundings or Surroundings()
        self.variables = effective_variables(snapshot)
        self.visible = visible_gpus(snapshot, self.variables)
        self.vendors = self._vendors_in_use()

    def gpus(self, vendor: Vendor | None) -> list[Gpu]:
        """None of a vendor that is not in use, such as the integrated GPU beside an NVIDIA card."""
        return [gpu for gpu in self.snapshot.gpus if gpu.vendor == vendor and vendor in self.vendors]

    def working_gpus(self, vendor: Vendor | None) -> list[Gpu]:
        """Those that programs compute on: the visible ones, or else those that they would once nothing hides them."""
        gpus = [gpu for gpu in self.visible if gpu.vendor == vendor and vendor in self.vendors] or self.gpus(vendor)
        return [gpu for gpu in gpus if not gpu.integrated] or gpus

    @property
    def first_gpu(self) -> Gpu | None:
        """The working GPU that a finding names. None if this machine computes on none."""
        return self.working_gpus(min(self.vendors))[0] if self.vendors else None

    def working_targets(self, vendor: Vendor | None) -> dict[str | None, Gpu]:
        """Return one working GPU for each target that the runtime will look for."""
        return {target_id(gpu, self.variables): gpu for gpu in self.working_gpus(vendor)}

    def runtime_answers(self, vendor: Vendor) -> list[RuntimeAnswer]:
        """Return how the runtime of each of the vendor's builds started, or else how the driver's library did."""
        bare = self.snapshot.cuda if vendor_record(vendor).driver_limits_builds else None
        answers = [stack.hip or stack.cuda or bare for stack in self.stacks_for(vendor)]
        return list(filter(None, answers or [bare]))

    def startup(self, stack: Stack) -> Startup:
        return startup_of(stack.framework, stack.vendor, stack.build)

    def stacks_for(self, vendor: Vendor) -> list[Stack]:
        return [stack for stack in self.stacks if stack.vendor == vendor]

    def stacks_in_use(self, vendor: Vendor) -> list[Stack]:
        """None unless this machine computes on that vendor's GPUs."""
        return self.stacks_for(vendor) if vendor in self.vendors else []

    def stack(self, framework: Framework) -> Stack | None:
        return next((stack for stack in self.stacks if stack.framework == framework), None)

    def package(self, name: str) -> Distribution | None:
        return self.environment.distribution(name) if self.environment else None

    def compiled_package(self, stack: Stack) -> Distribution | None:
        return self.package(package_record(stack.framework).compiled_part or stack.package)

    @property
    def packages(self) -> tuple[Distribution, ...]:
        return self.environment.distributions if self.environment else ()

    def node(self, path: str) -> DeviceNode | None:
        return next((node for node in self.host.device_nodes if node.path == path), None)

    def lacks_node(self, path: str) -> bool:
        """False where /dev was not looked at."""
        was_read = self.snapshot.surroundings is not None or bool(self.host.device_nodes)
        return was_read and self.node(path) is None

    def _vendors_in_use(self) -> frozenset[Vendor]:
        gpus = self.snapshot.gpus
        if built_for := frozenset(gpu.vendor for gpu in gpus if self.stacks_for(gpu.vendor)):
            return built_for
        if self.stacks and all(self.settings.is_for_cpu(stack.framework) for stack in self.stacks):
            return frozenset()
        if discrete := frozenset(gpu.vendor for gpu in gpus if not gpu.integrated):
            return discrete
        is_cpu_work = self.stacks and all(stack.vendor is None for stack in self.stacks)
        return frozenset(gpu.vendor for gpu in gpus if not is_cpu_work)


Check = Callable[[Case], Iterator[Finding]]
Checks = dict[Area, tuple[Check, ...]]


class Fix(Struct, frozen=True):
    text: str
    commands: tuple[str, ...] = ()
    remedies: tuple[Remedy, ...] = ()

    def otherwise(self, *remedies: Remedy) -> "Fix":
        """With further remedies for `--fix` to try if these fail."""
        return Fix(self.text, self.commands, (*self.remedies, *remedies))

    def after(self, *remedies: Remedy) -> "Fix":
        """With remedies for `--fix` to try before these."""
        return Fix(self.text, self.commands, (*remedies, *self.remedies))


def finding(
    cause: str, summary: str, *evidence: str, fix: Fix | str, severity: Severity = "error", stacks: Iterable[Stack] = ()
) -> Finding:
    """Empty lines of evidence are dropped, so that callers can pass optional ones."""
    fix = Fix(fix) if isinstance(fix, str) else fix
    return Finding(
        id=cause,
        severity=severity,
        summary=summary,
        evidence=tuple(filter(None, evidence)),
        fix=fix.text,
        commands=fix.commands,
        remedies=fix.remedies,
        frameworks=tuple(dict.fromkeys(stack.framework for stack in stacks)),
    )


def titles(stacks: Sequence[Stack]) -> str:
    return listed(stack.title for stack in stacks) if stacks else "programs"


def named(gpu: Gpu) -> str:
    return f"{gpu.name} ({gpu.target})" if gpu.target and gpu.target not in gpu.name else gpu.name


def short_path(case: Case, path: str) -> str:
    for folder in case.site_packages:
        if path.startswith(f"{folder}/"):
            return f"the environment's {path.removeprefix(f'{folder}/')}"
    return path


def runtime_major(stack: Stack) -> str:
    return (stack.runtime or "").partition(".")[0]


def nvidia_cards(nodes: Iterable[DeviceNode]) -> list[DeviceNode]:
    """/dev/nvidia0 and its like."""
    return [node for node in nodes if node.path.removeprefix("/dev/nvidia").isdecimal()]
