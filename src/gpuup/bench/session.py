"""One `gpuup bench` command: where it measures, and the result that it has gathered so far."""

import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timezone

from msgspec import Struct

from gpuup.bench.result import BenchMachine, BenchResult, BenchRun, BenchStack, Input, MeasuredGpu, Workload
from gpuup.catalog.packages import frameworks
from gpuup.catalog.targets import target_info
from gpuup.catalog.vendors import is_runtime_distribution, vendor_of_pinned
from gpuup.process.run import Outcome
from gpuup.support.dialog import SILENT, Dialog
from gpuup.support.errors import GpuupError, InputError
from gpuup.support.redaction import Redactor
from gpuup.support.version import __version__
from gpuup.survey.environment.facts import Environment
from gpuup.survey.machine.facts import Gpu
from gpuup.survey.selection import effective_target, effective_variables
from gpuup.survey.snapshot import Snapshot
from gpuup.verification.placement import placements

# Other variables hold paths and names, which a shared result should not.
_TUNING_VARIABLES = re.compile(
    r"HSA_OVERRIDE|HSA_XNACK|HSA_ENABLE|MIOPEN_FIND|NVIDIA_TF32|CUDA_LAUNCH|XLA_FLAGS|PYTORCH_\w*ALLOC_CONF$"
)

# It starts a probe (its module and arguments) with added variables, and passes on each line of its output.
# It returns the outcome, and words for a bad ending.
Launcher = Callable[[Sequence[str], Mapping[str, str], Callable[[str], None]], tuple[Outcome, str]]


class Method(Struct, frozen=True, kw_only=True):
    repeats: int = 5
    seconds: float = 3.0  # A timed part lasts at least this long.
    timeout: float = 900  # A probe ends after this long without progress.
    cpu: bool = False


class Place(Struct, frozen=True, kw_only=True):
    """Where one probe runs."""

    on_gpu: bool
    gpus: tuple[Gpu, ...] = ()  # There are none on the CPU, on other nodes, and when the GPUs are hidden.
    variables: dict[str, str] = {}
    precisions: tuple[str, ...] = ()  # It has instructions for these, beyond fp32.
    launcher: Launcher | None = None  # Without one, the probe is a child process.
    parallel: bool = False  # The launcher's ranks train together.


class Session(Struct, kw_only=True):
    snapshot: Snapshot
    frameworks: tuple[str, ...]
    devices: tuple[str, ...] = ()
    method: Method = Method()
    dialog: Dialog = SILENT
    notes: list[str] = []
    interrupted: bool = False  # After Ctrl-C nothing more is started, and the finished runs make the result.

    @property
    def environment(self) -> Environment:
        assert self.snapshot.environment is not None
        return self.snapshot.environment

    def each_place(self, framework: str) -> list[Place]:
        """Return a place for each GPU that is selected, or the CPU."""
        found = placements(self.snapshot, self.devices, cpu=self.method.cpu, framework=framework)
        if obstacle := next((each.obstacle for each in found if each.obstacle), None):
            raise GpuupError(obstacle, hint="`gpuup doctor` says how to mend that. --cpu measures the CPU.")
        if found[0].device == "gpu":
            return [self.on_gpus([each.gpu] if each.gpu else [], each.variables) for each in found if not each.unpinned]
        if self.devices:
            raise InputError(f"{framework} was installed for the CPU", hint="Leave --device out.")
        if not self.method.cpu:
            why = "It was installed for the CPU" if self.snapshot.gpus else "This machine has no GPU"
            self.dialog.note(f"{why}, so {framework} is measured on the CPU.")
        # One framework may import another.
        variables = {name: value for record in frameworks() for name, value in record.cpu_variables.items()}
        return [Place(on_gpu=False, variables=variables)]

    def distinct_places(self) -> list[tuple[Place, str]]:
        """Return each framework with the first GPU of each model, or with all that the user named."""
        places = [(place, framework) for framework in self.frameworks for place in self.each_place(framework)]
        models: dict[tuple[str, ...], tuple[Place, str]] = {}
        for place, framework in places:
            models.setdefault((framework, *(gpu.name for gpu in place.gpus)), (place, framework))
        if self.devices or len(models) == len(places):
            return places
        self.dialog.note("Of each model of GPU, the first is measured. --device chooses others.")
        return list(models.values())

    def on_gpus(self, gpus: Sequence[Gpu], variables: dict[str, str]) -> Place:
        targets = [effective_target(gpu, effective_variables(self.snapshot)) for gpu in gpus]
        each = [set[str](target_info(target).precisions) for target in targets if target]
        precisions = tuple(sorted(set.intersection(*each))) if each else ("fp16",)
        return Place(on_gpu=True, gpus=tuple(gpus), variables=variables, precisions=precisions)

    def result(
        self, workload: Workload, runs: Sequence[BenchRun], source: Input | None = None, hosts: Sequence[str] = ()
    ) -> BenchResult:
        """Put the runs together with the machine and the stack, redacted for sharing."""
        snapshot, host = self.snapshot, self.snapshot.host
        cards = tuple(
            MeasuredGpu(
                index=gpu.index,
                vendor=gpu.vendor,
                name=gpu.name,
                target=gpu.target,
                memory_bytes=gpu.memory_bytes,
                driver=snapshot.reported_driver(gpu.vendor),
            )
            for gpu in snapshot.gpus
        )
        variables, installed = effective_variables(snapshot), self.environment.distributions
        stack = BenchStack(
            python=self.environment.python_version,
            packages={package.name: package.version for package in installed if _affects_speed(package.name)},
            variables={
                name: re.sub(r"/\S+", "PATH", variables[name]) for name in variables if _TUNING_VARIABLES.match(name)
            },
        )
        if self.interrupted:
            self.notes.append("The benchmark was interrupted, and these are the runs that had finished.")
        result = BenchResult(
            workload=workload,
            created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
            gpuup=__version__,
            machine=BenchMachine(gpus=cards, cpu=host.cpu_name, system=host.distribution_name, kernel=host.kernel),
            stack=stack,
            input=source,
            runs=tuple(runs),
            notes=tuple(dict.fromkeys(self.notes)),
        )
        logins = [host.rpartition("@") for host in hosts]
        return Redactor([user for user, _, _ in logins], [host for _, _, host in logins]).value(result)


def _affects_speed(distribution: str) -> bool:
    is_library = is_runtime_distribution(distribution) or vendor_of_pinned(distribution) is not None
    is_frameworks = any(record.includes(distribution) for record in frameworks())
    return is_library or is_frameworks or distribution == "numpy" or "triton" in distribution
