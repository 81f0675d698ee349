"""What `gpuup doctor` answers."""

import shlex

from msgspec import Struct
from msgspec.structs import replace

from gpuup.catalog.finding import Finding
from gpuup.catalog.vendors import cautions_for
from gpuup.doctor.diagnose import diagnose
from gpuup.survey.environment.evidence import RuntimeAnswer, Stack
from gpuup.survey.machine.facts import Gpu, NvidiaDriver
from gpuup.survey.snapshot import MachineChoice, Snapshot


class Diagnosis(Struct, frozen=True, kw_only=True):
    findings: tuple[Finding, ...]
    gpus: tuple[Gpu, ...] = ()
    nvidia_driver: NvidiaDriver | None = None
    cuda: RuntimeAnswer | None = None
    environment: str | None = None  # its folder
    python_version: str | None = None
    stacks: tuple[Stack, ...] = ()

    @property
    def cautions(self) -> tuple[str, ...]:
        return cautions_for(gpu.vendor for gpu in self.gpus)

    @property
    def has_error(self) -> bool:
        return any(finding.severity == "error" for finding in self.findings)

    @property
    def can_be_repaired(self) -> bool:
        """Whether `--fix` has something to try."""
        remedies = (remedy for found in self.findings if found.severity == "error" for remedy in found.remedies)
        return any(not (remedy.needs_root or remedy.needs_reboot) for remedy in remedies)

    def is_sound(self, stack: Stack) -> bool:
        """An error of the whole machine counts against it; a warning only if it names this framework."""
        return not any(
            stack.framework in found.frameworks or (root.severity == "error" and not found.frameworks)
            for root in self.findings
            if root.severity != "note"
            for found in (root, *root.consequences)
        )


def diagnosis_of(snapshot: Snapshot) -> Diagnosis:
    environment = snapshot.environment
    return Diagnosis(
        findings=diagnose(snapshot),
        gpus=snapshot.gpus,
        nvidia_driver=snapshot.nvidia_driver,
        cuda=snapshot.cuda,
        environment=environment.prefix if environment else None,
        python_version=environment.python_version if environment else None,
        stacks=snapshot.stacks,
    )


def for_machine(diagnosis: Diagnosis, machine: MachineChoice) -> Diagnosis:
    """With commands that plan for a described machine too. Those for a saved snapshot are run on its own machine."""
    if machine.snapshot_file or not machine.words():
        return diagnosis

    def aimed(command: str) -> str:
        plans = command.startswith(("gpuup install", "gpuup host", "gpuup build")) and " --for-gpu " not in command
        return f"{command} {shlex.join(machine.words())}" if plans else command

    findings = (replace(found, commands=tuple(map(aimed, found.commands))) for found in diagnosis.findings)
    return replace(diagnosis, findings=tuple(findings))
