"""Carries out a plan on this machine. Whether there is work is for the project's build system to say."""

import json
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from gpuup.build import artefacts
from gpuup.build.checkout import Checkout
from gpuup.build.earlier import EarlierFiles
from gpuup.build.expansion import TOOLCHAIN_FILE, Expansion
from gpuup.build.findings import blocks, finding
from gpuup.build.layout import MANIFEST_FILE
from gpuup.build.manifest import Manifest, StageRecord, digest_of, load_manifest, write_manifest
from gpuup.build.plan import BuildPlan, RecipeJob, version_in, with_fetched_versions
from gpuup.build.preflight import announce, ranked
from gpuup.build.preflight_source import source_findings
from gpuup.build.result import BuildResult, BuildStep, failed
from gpuup.build.stages import StageRunner
from gpuup.build.upstream_tests import SuiteResult, SuiteTally
from gpuup.catalog.finding import Finding
from gpuup.steps.locking import hold
from gpuup.steps.ownership import OwnFolder
from gpuup.steps.step import Context
from gpuup.steps.trees import STATE_FOLDER, walk
from gpuup.support.dialog import Dialog
from gpuup.support.errors import GpuupError, InputError
from gpuup.support.files import text_of, write_atomically
from gpuup.support.secrets import hide_secrets
from gpuup.support.text import matches
from gpuup.support.version import __version__
from gpuup.survey.environment.programs import program_at

# Compilers read these by themselves, so a build system does not see a change in them.
FLAG_VARIABLES = ("C*FLAGS", "LDFLAGS", "HIPFLAGS", "HIPCC_*", "NVCC_*", "CCC_OVERRIDE_OPTIONS", "CMAKE_GENERATOR")
_PATH_VARIABLES = ("CPATH", "*_INCLUDE_PATH", "LIBRARY_PATH", "LD_RUN_PATH", "COMPILER_PATH", "GCC_EXEC_PREFIX")
_COMPILER_VARIABLES = (*FLAG_VARIABLES, *_PATH_VARIABLES, "HIP_*PATH", "CUDAHOSTCXX", "FC", "SOURCE_DATE_EPOCH")
# These differ between two terminals, and mean nothing to a build.
_TERMINAL_VARIABLES = ("*TERM*", "TMUX*", "STY", "WINDOW*", "*DISPLAY", "COLUMNS", "LINES")
_SESSION_VARIABLES = (*_TERMINAL_VARIABLES, "_", "*PWD", "SHLVL", "SSH_*", "*SESSION*")


def build_here(plan: BuildPlan, result: BuildResult, dialog: Dialog) -> tuple[BuildPlan, BuildResult]:
    """Build and test the chain. Return the plan with the versions that its sources state, and the result."""
    plan.layout.claim()
    builds: list[RecipeBuild] = []
    current = None
    try:
        with hold(plan.layout.work, dialog):
            # All sources come first, so that a bad patch for the last recipe does not wait for the first one's compile.
            for job in plan.jobs:
                builds.append(current := RecipeBuild(plan, job, dialog))
                current.prepare_source()
            plan = with_fetched_versions(plan)
            for build, job in zip(builds, plan.jobs, strict=True):
                build.plan, build.job = plan, job
            found = ranked(plan, [found for build in builds for found in build.source_findings()])
            result = replace(result, findings=(*found, *result.findings))
            if blocks(found):
                return plan, replace(result, outcome="blocked")
            announce(found, dialog)
            recipes = list(result.recipes)
            for at, current in enumerate(builds):
                current.build()
                manifest = str(current.job.prefix / MANIFEST_FILE)
                recipes[at] = replace(recipes[at], version=current.job.version, manifest=manifest, log=current.log)
                result = replace(result, recipes=tuple(recipes))
            for current in builds:
                if suite := current.test():
                    result = replace(result, tests=(*result.tests, suite), log=current.log)
    except KeyboardInterrupt:
        dialog.note("The same command goes on from here.")
        raise
    except InputError:
        raise
    except GpuupError as error:
        return plan, failed(result, error, current.log if current else None)
    return plan, replace(result, outcome="built")


def outline(plan: BuildPlan) -> Iterator[BuildStep]:
    """Yield the steps of `build_here`. Making them also shows a fault in a recipe before anything is fetched."""
    for job in plan.jobs:
        details = [f"and apply {patch}" for patch in job.patches]
        details += [f"and edit it: {edit.why}" for edit in Expansion(plan, job).edits()]
        yield BuildStep(kind="source", description=_fetching(job), details=tuple(details))
    for job in plan.jobs:
        expansion, targets = Expansion(plan, job), " ".join(_kernel_targets(plan, job))
        expansion.caches()
        yield from expansion.build_steps()
        what = f"have code for {targets}" if targets else "are there"
        yield BuildStep(
            kind="check", description=f"{job.name}: Check that the artefacts {what}, and write the manifest"
        )
    for job in plan.jobs:
        yield from Expansion(plan, job).test_steps()


class RecipeBuild:
    def __init__(self, plan: BuildPlan, job: RecipeJob, dialog: Dialog) -> None:
        self.plan = plan
        self.job = job
        self._dialog = dialog
        self._context = Context(dialog, plan.layout.work / job.name / STATE_FOLDER / "logs")
        self.log = str(self._context.log_path)
        self._own = OwnFolder(job.work, dialog)
        self._caches = [path for path in Expansion(plan, job).caches() if job.work in path.parents]
        self._checkout = Checkout(job, self._caches, self._context)

    def prepare_source(self) -> None:
        self._context.log(f"== {_fetching(self.job)}")
        with self._dialog.task(_fetching(self.job)):
            self._checkout.prepare(Expansion(self.plan, self.job).edits())

    def source_findings(self) -> Iterator[Finding]:
        if missed := [f"not done: {why}" for why in self._checkout.record.missed]:
            summary = f"The recipe's changes do not fit this source of {self.job.name}"
            fix = "If the source needs them, make them with --patch."
            yield finding("build-needs-patches", summary, missed, fix, severity="warning")
        if not self.job.tree:  # Preflight has read the user's own.
            yield from source_findings(self.plan, self.job, self.job.checkout)

    def build(self) -> None:
        plan, job = self.plan, self.job
        self._dialog.note(f"{job.name}: The log is {self.log}")
        if plan.sdk:
            for name, content in plan.sdk.shims().items():
                if text_of(str(plan.layout.shims / name)) != content:
                    OwnFolder(plan.layout.work, self._dialog).write(plan.layout.shims / name, content)
        if plan.before(job):  # Their builds may have taken hours.
            self._checkout.look()
        toolchain = _toolchain_facts(plan, job)
        self._empty_stale_caches(toolchain)
        steps, earlier = Expansion(plan, job).build_steps(), artefacts.recorded_times(job.prefix)
        # The last build's artefacts stay in use for as long as the recipe shows that they are not in the way.
        first_to_install = next((at for at, step in enumerate(steps) if self._fills_prefix(step)), 0)
        runner = self._runner()
        self._run_unless_done(steps[:first_to_install], toolchain, runner)
        with artefacts.refilling(job.prefix, self._dialog):
            for step in steps[first_to_install:]:
                self._run(step, runner)
            artefacts.check_artefacts(job, _kernel_targets(plan, job), self._dialog)
            if job.recipe.module_folder:
                version = version_in(job.source, job.recipe.module_version_in) or job.version or "0"
                artefacts.write_pointing_wheel(job, f"{version}+{Expansion(plan, job).values['label']}")
            manifest = replace(self._manifest(steps), toolchain=toolchain)
            manifest = replace(manifest, artefacts=tuple(artefacts.list_artefacts(job.prefix, earlier)))
            write_manifest(job.prefix, manifest)
        EarlierFiles(self._own).settle(job.work, self._dialog)
        if manifest.artefacts == tuple(earlier):
            self._dialog.note(f"{job.name} is up to date: its build gave the same artefacts.")

    def test(self) -> SuiteResult | None:
        if not (steps := Expansion(self.plan, self.job).test_steps()):
            return None
        runner, tally = self._runner(), SuiteTally()
        for step in steps[:-1]:
            self._run(step, runner)
        with self._watching(steps[-1]):
            outcome = runner.execute(steps[-1], tally.read)
        if not outcome.ok and not tally.failures:
            raise runner.failure(steps[-1], outcome.ending)
        return tally.result(self.job.name, runner.explain)

    def _runner(self) -> StageRunner:
        targets = self.plan.goal.targets
        known = {"recipe": self.job.name, **({"target": targets[0]} if len(targets) == 1 else {})}
        return StageRunner(self._context, self.job.source, self.plan.parallel_jobs(self.job), known)

    def _fills_prefix(self, step: BuildStep) -> bool:
        return "*" in step.collect or any(Path(path).is_relative_to(self.job.prefix) for path in step.outputs)

    def _run_unless_done(self, steps: Sequence[BuildStep], toolchain: dict[str, str], runner: StageRunner) -> None:
        """Run the steps. Those that prepare for a build system are skipped while all that they read is the same."""
        file = self.job.work / STATE_FOLDER / "prepared"
        finished = text_of(str(file)).split()
        variables = {name: value for name, value in os.environ.items() if not matches(name, _SESSION_VARIABLES)}
        earlier = [load_manifest(job.prefix).artefacts for job in self.plan.before(self.job)]
        inputs = digest_of([self._checkout.record.stamp, toolchain, variables, earlier])
        stamps = [digest_of([inputs, replace(step, recipe="", description="")]) for step in steps]
        preparing = next((at for at, step in enumerate(steps) if step.kind == "build"), 0)
        for at, step in enumerate(steps):
            if at < preparing and finished[: at + 1] == stamps[: at + 1] and self._is_intact(step):
                self._dialog.note(f"Already done: {step.description}")
                continue
            finished = []
            write_atomically(file, "\n".join(stamps[: min(at, preparing)]))
            self._run(step, runner)

    def _is_intact(self, step: BuildStep) -> bool:
        paths = [*map(Path, step.outputs), *self._caches]
        return all(path.is_dir() or self._own.is_own(path) for path in paths)

    def _run(self, step: BuildStep, runner: StageRunner) -> None:
        self._context.log(f"== {step.description}")
        if step.collect:
            artefacts.collect(self.job, step.collect, step.unpack)
        else:
            with self._watching(step):
                runner.run(step)

    @contextmanager
    def _watching(self, step: BuildStep) -> Iterator[None]:
        """Empty the step's outputs, and note what the block writes, so that it is not taken for the user's work."""
        outputs = [path for path in map(Path, step.outputs) if self.job.work in path.parents]
        for path in outputs:
            self._empty(path)
        paths = {*outputs, *self._caches}
        with ExitStack() as stack:
            stack.callback(self._checkout.look, step.kind)
            for path in paths:
                if paths.isdisjoint(path.parents):
                    stack.enter_context(self._own.filling(path))
            yield

    def _empty(self, path: Path) -> None:
        for name, is_folder in walk(path):
            if is_folder and not os.access(path / name, os.W_OK):  # Bazel leaves such folders.
                (path / name).chmod(0o700)
        EarlierFiles(self._own).hold_back(path)
        self._own.empty(path)

    def _empty_stale_caches(self, toolchain: dict[str, str]) -> None:
        """Empty the caches if the toolchain has changed, since CMake and Bazel would go on with the old one."""
        job, before = self.job, {}
        now = {**toolchain, "build folder": str(job.work), "source": hide_secrets(job.repository)}
        if moved := self._checkout.record.moved_links:
            now["links in the source"] = str(moved)
        with suppress(ValueError, TypeError):
            before = dict(json.loads(text_of(str(job.work / TOOLCHAIN_FILE))))
        changed = [name for name in now | before if before.get(name) != now.get(name)]
        if changed and any(path.exists() for path in self._caches):
            self._dialog.note(f"{job.name}: Starting afresh, since these have changed: {', '.join(changed)}.")
            for path in self._caches:
                self._empty(path)
        self._own.write(job.work / TOOLCHAIN_FILE, json.dumps(now, indent=2))

    def _manifest(self, steps: Sequence[BuildStep]) -> Manifest:
        plan, job, source = self.plan, self.job, self._checkout.record
        stages = (
            StageRecord(
                name=step.stage,
                command=tuple(map(hide_secrets, step.command)),
                variables={name: _shown(name, value) for name, value in step.variables.items()},
            )
            for step in steps
            if step.command
        )
        return Manifest(
            recipe=job.name,
            version=job.version,
            platform=plan.goal.platform,
            targets=plan.goal.targets,
            source=self._checkout.origin,
            built_against=tuple(str(earlier.prefix) for earlier in plan.before(job)),
            stages=tuple(stages),
            run_variables=Expansion(plan, job).run_variables(),
            run_paths=Expansion(plan, job).run_paths(),
            inputs=digest_of({name: source.seen.get(name) for name in (*source.prepared, *source.edited)}),
            gpuup=__version__,
            finished=time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        )


def _fetching(job: RecipeJob) -> str:
    what = f"Copy {job.repository}" if job.tree else f"Fetch {job.ref} of {job.repository}"
    return hide_secrets(f"{job.name}: {what}")


def _kernel_targets(plan: BuildPlan, job: RecipeJob) -> tuple[str, ...]:
    return plan.goal.targets if job.recipe.has_kernels and artefacts.WRONG_TARGET not in plan.order.ignore else ()


def _shown(name: str, value: str) -> str:
    """Return a variable's value without its secrets, which its name may give away too."""
    return hide_secrets(f"{name}={value}").partition("=")[2]


def _toolchain_facts(plan: BuildPlan, job: RecipeJob) -> dict[str, str]:
    """Return all that a cache of CMake or Bazel may have been made for."""
    facts = {"targets": " ".join(plan.goal.targets), "march": plan.goal.march, "ninja": str(plan.tools.ninja).lower()}
    for name, value in sorted(os.environ.items()):
        if value and matches(name, _COMPILER_VARIABLES):
            facts[name] = value if _shown(name, value) == value else f"{_shown(name, value)} {digest_of(value)[:4]}"
    compilers = {"C compiler": plan.tools.cc, "C++ compiler": plan.tools.cxx}
    if plan.sdk:
        facts[plan.sdk.record.platform_title] = f"{plan.sdk.version} {plan.sdk.root}"
        compilers["clang"] = plan.sdk.clang
    if job.recipe.python and plan.python:
        facts["Python"] = f"{plan.python.version} {plan.python.base or ''}".strip()
    for name, compiler in compilers.items():
        if (path := shutil.which(compiler)) and (program := program_at(path)):
            facts[name] = f"{program.version} {os.path.realpath(path)}"
    return facts
