"""Builds in a development image, by running `gpuup build` in it, and can finish as an image that runs the result.

The output folder has the same path inside as outside, and in the final image, so that paths in the artefacts hold.
"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from gpuup.build.expansion import Expansion
from gpuup.build.installing import built_wheels, companions, importable, proof_subjects
from gpuup.build.local import FLAG_VARIABLES
from gpuup.build.manifest import digest_of
from gpuup.build.order import command_words
from gpuup.build.plan import BuildPlan
from gpuup.build.result import BuildFailure, BuildResult, BuildStep, failed
from gpuup.catalog.loading import extension_files
from gpuup.container import engine as engines
from gpuup.container.containerfile import Containerfile
from gpuup.container.devices import gpu_options
from gpuup.container.labels import labels_for
from gpuup.container.proof import ImageChecks
from gpuup.container.tool import UV, WriteTool, add_dependencies, add_gpuup, refilled
from gpuup.process.run import run
from gpuup.steps.locking import hold
from gpuup.steps.ownership import OwnFolder
from gpuup.steps.step import Context
from gpuup.steps.trees import STATE_FOLDER, files_under, link_or_copy
from gpuup.support import stored
from gpuup.support.dialog import Dialog
from gpuup.support.errors import GpuupError
from gpuup.support.text import matches
from gpuup.survey.machine.facts import Host
from gpuup.survey.selection import select_gpus
from gpuup.survey.snapshot import SNAPSHOT_VERSION, MachineChoice, Snapshot
from gpuup.verification.verdict import verdict_of

_IMAGE_WITHOUT_TOOLKIT = "docker.io/library/ubuntu:24.04"
_ALWAYS_INSTALLED = ("ca-certificates", "ccache", "python3")
_ENVIRONMENT = "/opt/venv"


class _Refusal(msgspec.Struct):
    error: BuildFailure


class ContainerBuild:
    def __init__(self, plan: BuildPlan) -> None:
        self._plan = plan
        self._engine = engines.find_engine(plan.order.engine)
        self._folder = plan.layout.container
        self._certificates = engines.own_certificates()
        self._name = f"gpuup-build-{digest_of(str(plan.layout.output))[:12]}"
        self._builder = f"localhost/{self._name}"
        self._gpus = tuple(gpu for gpu in select_gpus(plan.here) if gpu.target in plan.goal.targets)

    def outline(self, inner_steps: Sequence[BuildStep]) -> Iterator[BuildStep]:
        """Yield the steps of `run`."""
        plan, tag = self._plan, self._plan.order.tag
        lines = tuple(self._development_file().text().splitlines())
        yield BuildStep(kind="image", description="Build the development image", details=lines)
        yield BuildStep(kind="container", description="Run the build in it", command=self._inner_command(()))
        yield from (replace(step, in_container=True) for step in inner_steps)
        if tag:
            wheels = [
                job.prefix / name for job in plan.jobs if job.recipe.makes_wheels for name in job.recipe.artefacts
            ]
            lines = tuple(self._runnable_file(plan, wheels).text().splitlines())
            yield BuildStep(kind="image", description="Build an image that has it installed", details=lines)
            action = "Verify inside that image, and then name it" if proof_subjects(plan) else "Name that image"
            yield BuildStep(kind="name", description=f"{action} {tag}")

    def run(self, result: BuildResult, dialog: Dialog, *, only_preflight: bool) -> BuildResult:
        self._plan.layout.claim()
        context, development = Context(dialog, self._folder / STATE_FOLDER / "logs"), self._folder / "development"
        try:
            with hold(self._folder, dialog):
                OwnFolder(self._folder, dialog).write(self._folder / "machine.json", self._machine())
                WriteTool(folder=str(development)).apply(context)
                self._build_image(self._development_file(), development, self._builder, context)
                result = _as_seen_outside(
                    self._build_inside(["--preflight"] if only_preflight else [], context), result
                )
                if result.outcome == "built" and self._plan.order.tag:
                    return self._finish_as_image(result, self._plan.order.tag, context)
        except GpuupError as error:
            return failed(result, error, str(context.log_path))
        return result

    def _build_inside(self, options: Sequence[str], context: Context) -> BuildResult:
        def relay(line: str) -> None:
            if line and not line.startswith(("{", "}", "  ")):  # Those are the result.
                context.log(line)
                context.dialog.note(line)

        self._engine.remove_container(self._name)  # One that outlived a killed run would still be compiling.
        try:
            outcome = run(self._inner_command(options), timeout=None, on_line=relay)
        finally:
            self._engine.remove_container(self._name)
        answer = outcome.stdout[max(0, outcome.stdout.find('{\n  "schema"')) :]  # An entry point may print first.
        try:
            return msgspec.json.decode(answer, type=BuildResult)
        except msgspec.ValidationError:
            refusal = msgspec.json.decode(answer, type=_Refusal).error
            raise GpuupError(refusal.message, details=refusal.details, hint=refusal.hint, code=refusal.code) from None
        except msgspec.DecodeError:
            raise self._engine.failure("the build in the container failed", outcome) from None

    def _finish_as_image(self, built: BuildResult, tag: str, context: Context) -> BuildResult:
        """Make the runnable image, which gets its name only if the verdict allows."""
        plan, dialog, folder = self._plan, context.dialog, self._folder / "runnable"
        # The image's toolkit and Python may have led to other revisions than were assumed.
        jobs = (replace(job, version=recipe.version) for job, recipe in zip(plan.jobs, built.recipes, strict=True))
        plan, own = replace(plan, jobs=tuple(jobs)), OwnFolder(plan.layout.output, dialog)
        if plan.sdk and built.toolkit:
            plan = replace(plan, sdk=replace(plan.sdk, root=built.toolkit.root, version=built.toolkit.version))
        for job in plan.jobs:
            with refilled(folder, job.name, dialog):
                for name in files_under(own.folder, job.name):
                    if own.is_own(own.folder / name):
                        (folder / name).parent.mkdir(parents=True, exist_ok=True)
                        link_or_copy(own.folder / name, folder / name)
        candidate = engines.candidate_name(tag)
        self._build_image(self._runnable_file(plan, built_wheels(plan)), folder, candidate, context)
        if subjects := proof_subjects(plan):
            if self._gpus or plan.order.cpu:
                proof = ImageChecks(engine=self._engine, image=candidate, frameworks=subjects, gpus=self._gpus)
                built = replace(built, results=proof.run(plan.here, os.environ, dialog))
            built = replace(built, verdict=verdict_of(built.results))
        if not built.ok:
            return replace(built, image=candidate)
        self._engine.name_image(candidate, tag)
        return replace(built, image=tag)

    def _build_image(self, containerfile: Containerfile, folder: Path, tag: str, context: Context) -> None:
        OwnFolder(folder, context.dialog).write(folder / "Containerfile", containerfile.text())
        secrets = {engines.CERTIFICATE_SECRET: self._certificates} if self._certificates else {}
        command = self._engine.build_command(folder, folder / "Containerfile", tag, secrets=secrets)
        variables = {**os.environ, "DOCKER_BUILDKIT": "1"} if secrets else None
        with context.dialog.task(f"Build the image {tag}"):
            outcome = run(command, timeout=None, variables=variables, on_line=context.log)
        if not outcome.ok:
            raise self._engine.failure(f"could not build the image {tag}", outcome)

    def _development_file(self) -> Containerfile:
        plan = self._plan
        needs = dict.fromkeys(need for job in plan.jobs for need in plan.needs(job))
        wanted = [need for need in needs if not (need.is_of_toolkit and plan.sdk)]
        packages = dict.fromkeys([*_ALWAYS_INSTALLED, *(" | ".join(need.apt) for need in wanted if need.apt)])
        install = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "satisfy", "-y", "--no-install-recommends"]
        file = Containerfile(base_image(plan), certificates=self._certificates is not None)
        file.become_root()
        file.run(["apt-get", "update"], [*install, *packages])
        add_dependencies(file)
        for need in wanted:
            if need.then:
                file.run(need.then, downloads=True)
        add_gpuup(file)
        return file

    def _runnable_file(self, plan: BuildPlan, wheels: Sequence[Path]) -> Containerfile:
        file = Containerfile(self._builder, certificates=self._certificates is not None)
        for job in plan.jobs:
            file.copy(job.name, str(job.prefix))
        if wheels or proof_subjects(plan):
            commands = [[UV, "venv", "--python", plan.order.where.python_version or "python3", _ENVIRONMENT]]
            if requirements := [*map(str, wheels), *companions(plan)]:
                commands.append([UV, "pip", "install", "--no-cache", "--python", _ENVIRONMENT, "--", *requirements])
            file.run(*commands, downloads=True)
            file.set_variables({"VIRTUAL_ENV": _ENVIRONMENT})
            file.prepend_paths("PATH", [f"{_ENVIRONMENT}/bin"])
        last = Expansion(plan, plan.jobs[-1])
        file.set_variables(last.run_variables())
        paths = last.run_paths()
        if (sdk := plan.sdk) and sdk.own_libraries:
            paths["LD_LIBRARY_PATH"] = (*paths.get("LD_LIBRARY_PATH", ()), sdk.own_libraries)
            paths["CMAKE_PREFIX_PATH"] = (*paths.get("CMAKE_PREFIX_PATH", ()), sdk.root)
        for name, folders in paths.items():
            file.prepend_paths(name, folders)
        file.label(labels_for(sdk.vendor if sdk else None, plan.goal.targets, list(importable(plan))))
        return file

    def _machine(self) -> bytes:
        """Return a snapshot of the GPUs and the CPU to build for, since the container need not see them."""
        host, architecture = self._plan.machine.host, self._plan.here.host.architecture
        bare = Host(
            architecture=architecture, cpu_features=host.cpu_features if host.architecture == architecture else ()
        )
        gpus = tuple(replace(gpu, integrated=False, runtime_index=None) for gpu in self._plan.goal.gpus)
        return stored.encode(Snapshot(origin="file", gpus=gpus, host=bare), version=SNAPSHOT_VERSION)

    def _inner_command(self, extra_options: Sequence[str]) -> tuple[str, ...]:
        plan, output = self._plan, str(self._plan.layout.output)
        items = tuple(
            replace(item, source=item.source and job.repository, patches=tuple(map(str, job.patches)))
            for item, job in zip(plan.order.items, plan.jobs, strict=True)
        )
        machine = MachineChoice(snapshot_file=self._folder / "machine.json")
        inner = replace(plan.order, items=items, output=plan.layout.output, machine=machine)
        inner = replace(inner, in_container=False, image=None, tag=None, engine=engines.EngineChoice())
        if plan.python is None:
            inner = replace(inner, where=replace(inner.where, python_version=None))
        catalogs = [os.path.abspath(path) for path in extension_files()]
        read = [*catalogs, *(path for item in items for path in (item.source or "", *item.patches))]
        variables: dict[str, str | None] = {"HOME": str(self._folder / "home"), "GPUUP_CATALOG": ":".join(catalogs)}
        variables |= {name: None for name in os.environ if matches(name, (*engines.NETWORK_VARIABLES, *FLAG_VARIABLES))}
        if self._certificates:
            read.append(str(self._certificates))
            variables |= dict.fromkeys(engines.CERTIFICATE_VARIABLES, str(self._certificates))
        mounts = [
            engines.Mount(source=path, target=path, read_only=True) for path in sorted({*read}) if path[:1] == "/"
        ]
        mounts.append(engines.Mount(source=output, target=output))
        options = [f"--name={self._name}", f"--workdir={self._folder}", *self._engine.own_files_options()]
        if plan.order.test and self._gpus:
            options += gpu_options(plan.here, self._gpus, self._engine)
        elif plan.here.host.selinux:
            options.append("--security-opt=label=disable")
        words = ["gpuup", *command_words(inner, "--json", *extra_options)]
        return tuple(
            self._engine.run_command(self._builder, words, mounts=mounts, variables=variables, options=options)
        )


def _as_seen_outside(inner: BuildResult, outer: BuildResult) -> BuildResult:
    """Return the container's result without its commands, which are of no use in the user's shell."""
    known = {found.id: found.commands for found in outer.findings}
    findings = []
    for found in inner.findings:
        is_of_image = found.commands and found.severity == "error" and found.id not in known
        fix = "Name an image that has what it takes with --image." if is_of_image else found.fix
        findings.append(replace(found, commands=known.get(found.id, ()), fix=fix))
    return replace(inner, base_image=outer.base_image, elsewhere=outer.elsewhere, findings=tuple(findings))


def base_image(plan: BuildPlan) -> str:
    return plan.order.image or (plan.sdk.image if plan.sdk else _IMAGE_WITHOUT_TOOLKIT)
