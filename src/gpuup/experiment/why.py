"""Finds by experiment why a program fails, hangs or leaves the GPU unused."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from gpuup.catalog.finding import Finding
from gpuup.doctor.diagnose import diagnose
from gpuup.experiment.containment import contain
from gpuup.experiment.observed import observed
from gpuup.experiment.reduction import MOST_RUNS, CauseSearch, FlakyError, Group
from gpuup.experiment.reruns import Experiment, Reruns
from gpuup.experiment.running import TrialProgram
from gpuup.experiment.suspects import folders, imports, variables
from gpuup.experiment.suspects.packages import InstalledPackages
from gpuup.experiment.suspects.scene import Scene, has_word, troubles_of
from gpuup.experiment.symptoms import OFF_GPU, SKIPS, signature
from gpuup.experiment.variation import Variation
from gpuup.support.dialog import Dialog
from gpuup.support.errors import GpuupError, InputError
from gpuup.support.text import count
from gpuup.survey.environment.activation import activated
from gpuup.survey.environment.distributions import all_distributions, first_copies
from gpuup.survey.environment.facts import Environment, EnvironmentChoice
from gpuup.survey.environment.interpreter import read_environment
from gpuup.survey.environment.locating import locate_environment
from gpuup.survey.environment.stacks import add_stacks
from gpuup.survey.indexes.sources import Sources
from gpuup.survey.look import take_snapshot
from gpuup.survey.snapshot import MachineChoice, Snapshot

_BRIEF_RUNS = 4

WhyVerdict = Literal["works", "proved", "flaky", "unexplained"]


class Answer(Struct, frozen=True, kw_only=True):
    verdict: WhyVerdict
    failure: str = ""
    cure: Group = ()
    findings: tuple[Finding, ...] = ()  # Those of the cure come first. No other is proved.
    experiments: tuple[Experiment, ...]
    ruled_out: tuple[Variation, ...] = ()
    not_tried: tuple[str, ...] = ()
    containment: str


def program_of(words: Sequence[str], where: EnvironmentChoice, users: Mapping[str, str]) -> TrialProgram:
    """Return the command as the user's shell would start it, or as `gpuup run` would if `where` names a place."""
    started = shutil.which(words[0], path=users.get("PATH"))
    is_named = where != EnvironmentChoice()
    python = None if is_named or not started else _interpreter_beside(Path(os.path.abspath(started)))
    with suppress(*([] if is_named else [InputError])):
        python = python or locate_environment(where)
    environment = _environment_of(python, users) if python else None
    given = activated(environment, users) if environment and (is_named or not started) else dict(users)
    if not shutil.which(words[0], path=given.get("PATH")):
        raise InputError(f"there is no program {words[0]} to run", hint="Put the whole command after --.")
    source = os.path.realpath("/proc/self/fd/0")  # Only a file can be read once for each run.
    return TrialProgram(
        words=tuple(words),
        folder=os.getcwd(),
        variables=given,
        environment=environment,
        input=source if os.path.isfile(source) else os.devnull,
    )


def _interpreter_beside(program: Path) -> Path | None:
    if program.name.startswith("python"):
        return program
    is_environment = any((program.parent.parent / name).exists() for name in ("pyvenv.cfg", "conda-meta"))
    return program.with_name("python") if is_environment else None


def _environment_of(python: Path, users: Mapping[str, str]) -> Environment:
    """Read an environment, also one whose interpreter the fault keeps from starting."""
    with suppress(InputError):
        return read_environment(python, users)
    with suppress(InputError):
        return read_environment(python, {"PATH": os.defpath})
    prefix = python.parent.parent
    sites = tuple(map(str, prefix.glob("lib/python*/site-packages"))) or (str(prefix / "lib"),)
    return Environment(
        prefix=str(prefix),
        python=str(python),
        python_version=Path(sites[0]).parent.name.removeprefix("python"),
        kind="venv" if (prefix / "pyvenv.cfg").exists() else "system",
        site_packages=sites,
        import_path=sites,
        distributions=first_copies(all_distributions(sites)),
    )


def find_why(
    program: TrialProgram, sources: Sources, dialog: Dialog, *, cpu: bool = False, ask: bool = True, brief: bool = False
) -> Answer:
    """Run the program, and search if it fails. With `cpu` it need not use a GPU. `brief` varies only the shell."""
    snapshot = take_snapshot(MachineChoice(), program.environment, variables=program.variables)
    is_for_cpu = cpu or all(gpu.integrated for gpu in snapshot.gpus)
    with _scratch_folder() as scratch:
        containment = contain(program, scratch)
        if ask and not containment.stops_all_writes:
            dialog.require_consent("Run it?", (containment.caveat,))
        with dialog.task("Running it once"):
            reruns = Reruns(program, () if is_for_cpu else snapshot.gpus, containment, scratch, dialog)
        answer = Answer(verdict="works", experiments=tuple(reruns.experiments), containment=reruns.containment.name)
        if not reruns.failure:
            return replace(answer, findings=_doubts(snapshot, program, reruns.first.mapped))
        if reason := containment.own_fault(reruns.failure):
            return replace(answer, verdict="unexplained", failure=reruns.failure, findings=(_not_contained(reason),))
        if ask:
            details = (f"It failed after {reruns.first.seconds:.0f} s: {reruns.failure}", reruns.containment.caveat)
            dialog.require_consent(f"Run it again, usually 15 and at most about {MOST_RUNS} times?", details)
        known = () if brief else _doctors_findings(snapshot, program, reruns.first.output)
        scene = Scene(program=program, output=reruns.first.output, findings=known, scratch=scratch)
        with dialog.task("Looking for the change that cures it") as reruns.task:
            answer = _Inquiry(scene, reruns, sources, dialog, brief).answer(replace(answer, failure=reruns.failure))
        return replace(answer, experiments=tuple(reruns.experiments))


def _not_contained(reason: str) -> Finding:
    return Finding(
        id="cannot-be-contained",
        severity="error",
        summary="This failure may come from the way in which the runs are kept from your files, so nothing was tried",
        evidence=(reason,),
        fix="Run the command yourself, and give its output to `gpuup explain`.",
    )


@contextmanager
def _scratch_folder() -> Iterator[Path]:
    """Yield a private folder. The usual place for one may be the very fault."""
    places = [place for place in (os.environ.get("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm") if place]
    writable = [place for place in places if os.path.isdir(place) and os.access(place, os.W_OK)]
    best = min(writable, key=lambda place: len(troubles_of(place)), default=None)
    with tempfile.TemporaryDirectory(prefix="gpuup-why-", dir=best) as folder:
        yield Path(folder).resolve()


def _doctors_findings(snapshot: Snapshot, program: TrialProgram, output: str) -> tuple[Finding, ...]:
    try:
        return diagnose(add_stacks(snapshot, variables=program.variables), log=output)
    except GpuupError:  # The search does not depend on them.
        return ()


def _doubts(snapshot: Snapshot, program: TrialProgram, loaded: Sequence[str]) -> tuple[Finding, ...]:
    """Return doctor's warnings for a run that passed: a framework can hold GPU memory and compute on the CPU."""
    findings = _doctors_findings(snapshot, program, "") if loaded else ()
    return tuple(
        replace(finding, severity="warning")
        for finding in findings
        if finding.severity == "error" and "on the CPU" in finding.summary and set(finding.frameworks) & set(loaded)
    )


class _Inquiry:
    def __init__(self, scene: Scene, reruns: Reruns, sources: Sources, dialog: Dialog, brief: bool) -> None:
        self._scene = scene
        self._reruns = reruns
        self._brief = brief
        environment = scene.program.environment
        self._packages = InstalledPackages(scene, environment, sources, dialog) if environment else None
        self._untried: list[Variation] = []

    def answer(self, answer: Answer) -> Answer:
        groups, patience = map(self._feasible, self._groups()), _BRIEF_RUNS if self._brief else MOST_RUNS
        search = CauseSearch(self._reruns, signature(self._reruns.failure), groups, patience)
        try:
            cure = search.find()
        except FlakyError:
            return replace(answer, verdict="flaky")
        if cure:
            findings = tuple(self._proved(variation, cure) for variation in cure)
            return replace(answer, verdict="proved", cure=cure, findings=findings)
        not_tried = [variation.change for variation in self._untried]
        if search.ran_out:
            not_tried.append(f"anything beyond {MOST_RUNS} runs")
        return replace(
            answer,
            verdict="unexplained",
            findings=() if self._brief else tuple(self._unproved(search)),
            ruled_out=tuple(search.ruled_out()),
            not_tried=tuple(not_tried),
        )

    def _groups(self) -> Iterator[list[Variation]]:
        """Yield the groups, those that are cheap to list first, and among them those that hold a suspect."""
        scene = self._scene
        shell = [[*variables.whole_variables(scene, of_any_shell=False)], [*variables.path_entries(scene)]]
        if self._brief:
            yield [replace(variation, try_alone=variation.is_suspect) for group in shell for variation in group]
            return
        shell += [[*imports.picked_up(scene)], [*variables.resource_limits(), *folders.troubled_folders(scene)]]
        yield from sorted(shell, key=lambda group: not any(variation.is_suspect for variation in group))
        if self._packages:
            yield [*self._packages.damaged_files()]
            yield [*self._packages.wrong_releases()]
            yield [*self._packages.stray_files()]
            yield [*self._packages.unrequested()]
        yield [*folders.leftovers(scene)]
        yield [*imports.bytecode(scene)]
        yield [*variables.whole_variables(scene, of_any_shell=True)]
        yield from ([variation] for variation in (*variables.missing_path_entries(scene), *self._doctors_remedies()))
        if self._packages:
            yield from ([variation] for variation in self._packages.newer_releases())

    def _feasible(self, group: Sequence[Variation]) -> list[Variation]:
        feasible = [each for each in group if each.has_effect and self._reruns.containment.can_vary(each)]
        self._untried += [variation for variation in group if variation not in feasible]
        return feasible

    def _doctors_remedies(self) -> Iterator[Variation]:
        """Yield what doctor would add, since no difference to a clean state shows what is absent."""
        for finding in (finding for finding in self._scene.findings if finding.severity == "error"):
            for remedy in finding.remedies[:3]:
                values = remedy.stored_variables | remedy.shell_variables
                if self._packages and (remedy.install or remedy.uninstall):
                    change = self._packages.installing(remedy.install, remedy.uninstall, finding.summary)
                    yield replace(change, id=finding.id, variables=values)
                elif given := [f"{name}={value}" for name, value in values.items() if value is not None]:
                    yield Variation(
                        id=finding.id,
                        change=f"with {' '.join(given)}",
                        evidence=(finding.summary, *finding.evidence),
                        fix=finding.fix,
                        commands=finding.commands,
                        remedy=remedy,
                        variables=values,
                    )

    def _proved(self, variation: Variation, cure: Group) -> Finding:
        changes = tuple(part.change for part in cure)
        runs = self._reruns.experiments
        passed = sum(set(run.changes) == set(changes) and not run.symptom for run in runs)
        failed = sum(variation.change not in run.changes and bool(run.symptom) for run in runs)
        evidence = [*variation.evidence]
        if self._packages and variation.id == "start-up-file":
            owner = self._packages.owner_of(next(iter(variation.files)))
            evidence.append(f"It belongs to {owner.name} {owner.version}." if owner else "No package owns it.")
        evidence += [
            f"That is not enough alone: it must also run {other}." for other in changes if other != variation.change
        ]
        evidence.append(
            f"It passed {count(passed, 'time')} with this change, and failed {count(failed, 'time')} without."
        )
        return _finding(replace(variation, evidence=tuple(evidence)), f"It works {variation.change}")

    def _unproved(self, search: CauseSearch) -> Iterator[Finding]:
        scene, reruns = self._scene, self._reruns
        damaged = [each for each in self._untried if each.is_suspect or each.id == "damaged-package"]
        yield from (_finding(each, f"It may work {each.change}") for each in damaged if each.is_suspect)
        yield from (finding for finding in scene.findings if finding.severity == "error")
        yield from observed(reruns.first, reruns.containment)
        # Nothing ties these to the failure, and many sound environments have an edited file.
        others = (_finding(each, f"It was not tried {each.change}") for each in damaged if not each.is_suspect)
        yield from (replace(finding, severity="note") for finding in others)
        for variation in dict.fromkeys((*search.evasions, *search.leads)):
            if (result := reruns.complaints.get((variation,))) in (OFF_GPU, SKIPS):
                advice = "If it is meant for the CPU, pass --cpu." if result == OFF_GPU else ""
                summary = f"The error goes {variation.change}, but then {result}, so that is no cure"
                yield Finding(id="no-cure", severity="note", summary=summary, evidence=(), fix=advice)
            elif result and any(self._is_quoted(name) for name in variation.variables):
                summary = f"The error quotes a variable's value, and becomes another {variation.change}"
                yield replace(_finding(variation, summary), severity="warning", commands=(), remedies=())

    def _is_quoted(self, name: str) -> bool:
        value = self._scene.program.variables.get(name, "")
        return any(len(word) > 2 and has_word(self._reruns.failure, word) for word in (value, f"${name}"))


def _finding(variation: Variation, summary: str) -> Finding:
    return Finding(
        id=variation.id,
        severity="error",
        summary=summary,
        evidence=variation.evidence,
        fix=variation.fix,
        commands=variation.commands,
        remedies=(variation.remedy,) if variation.remedy else (),
    )
