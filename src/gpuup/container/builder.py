"""`gpuup image build`: tries the planner's candidates in turn. An image gets its name only from its verdict."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from gpuup.container.apptainer import DEFINITION_FILE, Apptainer, Definition
from gpuup.container.base import Base, look_into, with_digest
from gpuup.container.containerfile import Containerfile
from gpuup.container.contents import LIST_SECRET, containerfile_for, has_requirements, write_lock, write_requirements
from gpuup.container.engine import Engine, candidate_name, find_image_engine
from gpuup.container.network import network_options, network_secrets, secret_files
from gpuup.container.order import DEFAULT_TAG, BuiltImage, ImageOrder
from gpuup.container.planning import choose, on_base, plan_image, ready_made
from gpuup.container.proof import ImageChecks, Verified
from gpuup.container.tool import WriteTool
from gpuup.install.files import fetch_unhashed
from gpuup.install.job import Job, checked_order
from gpuup.install.judging import resolve_plan
from gpuup.install.lockfile import Locked
from gpuup.install.order import Attempt, CandidateError, ConflictError
from gpuup.install.planning import next_job
from gpuup.install.proof import failed_verification, not_at_hand, targets_of
from gpuup.install.resolve import Resolution
from gpuup.planner.plan import GpuPackage, Plan
from gpuup.process.run import run
from gpuup.steps.locking import hold, is_empty
from gpuup.steps.ownership import OwnFolder
from gpuup.steps.step import Context
from gpuup.steps.trees import STATE_FOLDER
from gpuup.support.dialog import Dialog
from gpuup.support.errors import GpuupError, InputError, NoPlanError
from gpuup.support.text import in_words
from gpuup.verification.candidates import Tried, try_candidates
from gpuup.verification.verdict import Verdict, verdict_of

_Try = Tried[Job, tuple[BuiltImage, CandidateError | None]]


def build_image(order: ImageOrder, dialog: Dialog) -> BuiltImage:
    contents, context = checked_order(order.contents), _checked_context(order.context)
    engine = find_image_engine(order.engine, order.tag)
    order = replace(order, contents=contents, tag=engine.image_name(order.tag), context=context)
    if order.will_build:
        engine.require()
        for name in (order.tag, candidate_name(order.tag)):
            engine.check_replaceable(name)
        if contents.sources.offline and isinstance(engine, Apptainer):
            hint = "Build the image where there is a network, and copy its file."
            raise InputError("--offline needs the layers of an earlier build, and Apptainer keeps none", hint=hint)
    given_base = look_into(order.base, engine, dialog, may_pull=order.may_pull) if order.base else None
    first = plan_image(order, given_base, dialog)
    is_native = first.snapshot.host.architecture == os.uname().machine
    if order.will_build and not is_native:
        raise NoPlanError(
            f"that machine is {first.snapshot.host.architecture}, and this one is not",
            hint="Write the context with --no-build, and build it there.",
        )

    def attempt(job: Job) -> _Try:
        plan, base = choose(job, order, given_base)
        if is_native:  # A digest may name one architecture's image.
            base = with_digest(base, engine, dialog, may_pull=order.may_pull)
        return _ImageBuild(order, engine, on_base(job, base), plan, base, dialog).attempt(job)

    def following(failures: Sequence[_Try]) -> Job | None:
        built, error = failures[-1].value
        if error is None or built.blames_machine:
            return None
        job = next_job(failures[-1].candidate, built.plan, error, dialog)
        if job is None or not job.plans[0].packages:
            return None
        dialog.warn(error.message)
        if order.will_build and not failures[-1].is_free:  # Otherwise its gigabytes would stay, without a name.
            engine.remove_image(candidate_name(order.tag))
        return job

    tries = [tried.value for tried in try_candidates(first, attempt, following, limit=contents.attempts)]
    attempts = tuple(
        Attempt(builds=built.plan.summary, reason=error.message, details=error.details)
        for built, error in tries[:-1]
        if error
    )
    built, error = tries[-1]
    if error and not error.results:
        error.details += tuple(f"Before it, {attempt.builds}: {attempt.reason}" for attempt in attempts)
        error.hint = error.hint or "Ask for another version, or build from source with `gpuup build`."
        raise error
    return replace(built, attempts=attempts)


class _ImageBuild(Struct, frozen=True):
    """One candidate, from its resolution to its name."""

    order: ImageOrder
    engine: Engine
    job: Job
    plan: Plan
    base: Base
    dialog: Dialog

    @property
    def checks(self) -> ImageChecks:
        gpus = tuple(gpu for gpu in self.job.snapshot.gpus if self.plan.vendor and gpu.index in self.plan.gpus)
        frameworks = tuple(choice.framework for choice in self.plan.choices)
        return ImageChecks(engine=self.engine, image=candidate_name(self.order.tag), frameworks=frameworks, gpus=gpus)

    @property
    def is_elsewhere(self) -> bool:
        """Whether the image is for the GPU of a described or saved machine."""
        return bool(self.plan.vendor) and self.job.snapshot.origin != "live"

    @property
    def name_without_proof(self) -> str:
        image = ready_made(self.plan.image)
        return candidate_name(self.order.tag) if image and image.known_for_wrong_numbers else self.order.tag

    def attempt(self, candidate: Job) -> _Try:
        order, job, plan = self.order, self.job, self.plan
        # A context that is only written is built by hand, without this machine's secrets.
        secrets = network_secrets(job) if order.build else {}
        if order.build and job.sources.credentials and (plan.packages or has_requirements(job)):
            secrets[LIST_SECRET] = b""
        form = Definition if isinstance(self.engine, Apptainer) else Containerfile
        built = self._planned(containerfile_for(job, plan, self.base, secrets, form))
        try:
            resolution = resolve_plan(job, plan, self.dialog) if plan.packages and job.may_resolve else Resolution()
            packages = resolution.packages
            _refuse_extensions(resolution.gpu_packages or plan.gpu_packages)
            if not order.contents.dry_run:
                with hold(order.context, self.dialog):
                    context = Context(self.dialog, order.context / STATE_FOLDER / "logs")
                    built = self._carry_out(replace(built, log=str(context.log_path)), packages, secrets, context)
        except CandidateError as error:
            is_free = isinstance(error, ConflictError)
            return Tried(candidate=candidate, verdict=Verdict.FAILED, value=(built, error), is_free=is_free)
        verdict = verdict_of(built.results)
        failure = failed_verification(built.results, built.findings) if verdict is Verdict.FAILED else None
        return Tried(candidate=candidate, verdict=verdict, value=(built, failure))

    def _planned(self, containerfile: str) -> BuiltImage:
        order, folder = self.order, self.order.context
        name = self.name_without_proof if self.is_elsewhere or not order.build else order.tag
        steps = [f"Write the {self.engine.recipe_name}, the packages and a copy of gpuup into {folder}"]
        if order.build:
            steps.append(f"Build the image: {shlex.join(self._build_command({}))}")
            if targets := targets_of(self.job.snapshot, self.plan):
                steps.append(f"Read the kernels of the image's libraries for {', '.join(targets)}")
            verify = f"Verify {', '.join(self.checks.frameworks)} inside it"
            steps.append("Leave `gpuup image run` to verify it where the GPU is" if self.is_elsewhere else verify)
            steps.append(f"Name it {name}")
        by_hand = (
            () if order.build else (tuple(self.engine.build_command(folder, folder / self.engine.recipe_name, name)),)
        )
        return BuiltImage(
            outcome="planned",
            image=name,
            engine=self.engine.name,
            context=str(folder),
            containerfile=containerfile,
            plan=self.plan,
            steps=tuple(steps),
            next_commands=(*by_hand, _run_command(order, name)),
        )

    def _carry_out(
        self, built: BuiltImage, packages: Sequence[Locked], secrets: dict[str, bytes], context: Context
    ) -> BuiltImage:
        """A failure leaves the context as it is, to be looked into. The engine keeps the layers that were finished."""
        plan, dialog = self.plan, self.dialog
        for note in (f"Trying {plan.summary} on {plan.image}", *plan.notes):
            dialog.note(note)
        for warning in filter(None, (*plan.warnings, plan.blocker)):
            dialog.warn(warning)
        listing = self._write_context(built.containerfile, packages, context)
        revealed = self.job.sources.credentials.reveal(listing)
        if not self.order.build:
            if revealed != listing:
                dialog.warn("Some packages need a login or a token, which the context lacks. A plain build will fail.")
            return replace(built, outcome="written")
        self._build({**secrets, LIST_SECRET: revealed.encode()} if LIST_SECRET in secrets else secrets, context)
        verified, candidate = self._prove(), self.checks.image
        built = replace(
            built, results=verified.results, findings=verified.findings, blames_machine=verified.blames_machine
        )
        verdict = verdict_of(verified.results)
        if verdict.is_success(elsewhere=self.is_elsewhere):
            if built.image != candidate:
                self.engine.name_image(candidate, built.image)
            return replace(built, outcome="built")
        look = (*_run_command(self.order, candidate), "--", "gpuup", "doctor")
        if verdict is Verdict.FAILED:
            return replace(built, outcome="failed", image=candidate, next_commands=(look,))
        return replace(built, outcome="unproven", image=candidate, next_commands=())

    def _write_context(self, containerfile: str, packages: Sequence[Locked], context: Context) -> str:
        """Write the context, and return the text of its list of packages."""
        job, plan, folder = self.job, self.plan, self.order.context
        listing = ""
        context.apply([WriteTool(folder=str(folder))])
        if plan.packages:
            listing = write_lock(folder, fetch_unhashed(packages, job, plan, self.dialog), job, plan, self.dialog)
        elif has_requirements(job):
            listing = write_requirements(folder, job, plan, self.dialog)
        own = OwnFolder(folder, self.dialog)
        # The engine is sent nothing else that the user keeps in the folder.
        own.write(folder / ".dockerignore", "*\n!gpuup\n!packages\n!settings\n")
        own.write(folder / self.engine.recipe_name, containerfile)
        return listing

    def _build_command(self, secrets: Mapping[str, Path]) -> list[str]:
        options = network_options(self.job, self.plan, self.engine)
        engine, folder = replace(self.engine, arguments=(*options, *self.engine.arguments)), self.order.context
        return engine.build_command(folder, folder / self.engine.recipe_name, self.checks.image, secrets=secrets)

    def _build(self, secrets: Mapping[str, bytes], context: Context) -> None:
        offline = self.job.sources.offline
        if offline and self.engine.labels_of(self.base.reference, must_answer=True) is None:
            raise GpuupError(
                f"--offline cannot pull {self.base.reference}", hint="Pull it, or leave out --offline.", code="offline"
            )
        with secret_files(secrets) as files, self.dialog.task("Building the image") as task:

            def follow(line: str) -> None:
                context.log(line)
                if line.lower().startswith("step ") or line.partition(" ")[2].startswith("["):
                    task.update(status=line[:60])

            # Docker before 23 has secrets only when asked to, and builds without the buildx plugin only when not.
            variables = {**({"DOCKER_BUILDKIT": "1"} if secrets else {}), **os.environ}
            outcome = run(self._build_command(files), timeout=None, variables=variables, on_line=follow)
        if not outcome.ok:
            error = self.engine.failure("could not build the image", outcome)
            if offline:
                error.hint = "Only the layers of an earlier build can be had with no network. Leave out --offline."
            raise error

    def _prove(self) -> Verified:
        checks, snapshot = self.checks, self.job.snapshot
        if targets := targets_of(snapshot, self.plan):
            for framework in checks.frameworks:
                for kernels in checks.kernels(framework, targets, snapshot, self.dialog):
                    if kernels.serves is False:
                        message = f"{framework} does not serve {kernels.target}: {kernels.reason}"
                        raise CandidateError(message, frameworks=[framework])
        if self.is_elsewhere or (checks.gpus and self.plan.blocker):
            return Verified(
                not_at_hand(checks.frameworks, shlex.join(_run_command(self.order, self.name_without_proof)))
            )
        return checks.run_with_causes(snapshot, os.environ, self.dialog)


def _refuse_extensions(rows: Sequence[GpuPackage]) -> None:
    """An image's build has no GPU compiler, and would quietly make CPU code of these."""
    if names := [row.name for row in rows if row.verdict == "build"]:
        options = shlex.join(word for name in names for word in ("--without", name))
        raise NoPlanError(
            f"{in_words(names)} would have to be compiled for the GPU, which `image build` does not do",
            hint=f"Build a wheel with `gpuup install` and name its folder with --find-links, or add {options}.",
        )


def _run_command(order: ImageOrder, tag: str) -> tuple[str, ...]:
    words = ["gpuup", "image", "run", *(("--tag", tag) if tag != DEFAULT_TAG else ())]
    words += ("--engine", order.engine.name) if order.engine.name else ()
    words += (f"--engine-arg={argument}" for argument in order.engine.arguments)
    return (*words, *(word for device in order.contents.machine.devices for word in ("--device", device)))


def _checked_context(folder: Path) -> Path:
    """Return the folder's absolute path. It must be new or an earlier context, and not a folder of other things."""
    folder = Path(os.path.abspath(os.path.expanduser(folder)))
    ours = {STATE_FOLDER, DEFINITION_FILE, "Containerfile", ".dockerignore", "gpuup", "packages", "settings"}
    is_unfinished = (folder / STATE_FOLDER).is_dir() and set(os.listdir(folder)) <= ours
    if is_empty(folder) or is_unfinished or (folder / "gpuup" / "set-up" / "set_up.sh").is_file():
        return folder
    raise InputError(f"{folder} holds other things than an image's context", hint="Name a new folder with -o.")
