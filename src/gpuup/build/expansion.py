"""Turns a recipe's templates into the steps of one build."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from gpuup.build.plan import BuildPlan, RecipeJob
from gpuup.build.result import JOBS, BuildStep
from gpuup.catalog.recipes import AT_RUN_TIME, PLACEHOLDER, Edit, RecipeOption, Stage, bad_recipe
from gpuup.process.uv_program import uv_program
from gpuup.support.errors import InputError
from gpuup.support.files import text_of
from gpuup.support.text import version_numbers

TOOLCHAIN_FILE = "toolchain.json"


class Expansion:
    def __init__(self, plan: BuildPlan, job: RecipeJob) -> None:
        self._plan = plan
        self._job = job
        self.options = [option for option in job.recipe.options if plan.holds(option.when, job)]
        self.values = _placeholders(plan, job)

    def fill(self, template: str) -> str:
        def value(found: re.Match[str]) -> str:
            if found[1] not in self.values:
                raise bad_recipe(self._job.name, f"uses {found[0]}, which is no placeholder for this platform")
            return self.values[found[1]]

        return PLACEHOLDER.sub(value, template)

    def edits(self) -> list[Edit]:
        chosen = (edit for edit in self._job.recipe.edits if self._plan.holds(edit.when, self._job))
        return [replace(edit, replace=self.fill(edit.replace)) for edit in chosen]

    def caches(self) -> list[Path]:
        venv = ["{venv}"] if self._job.recipe.python else []
        return list(map(Path, self._own_paths([*self._job.recipe.caches, *venv])))

    def build_steps(self) -> list[BuildStep]:
        return [self._step(stage) for stage in self._stages() if stage.kind != "test"]

    def test_steps(self) -> list[BuildStep]:
        """Return the steps of --test. The last is the suite, and any before it fetch what that needs."""
        steps = (self._step(stage) for stage in self._stages() if stage.kind == "test" and self._plan.order.test)
        return [replace(step, variables=step.variables | self.run_variables()) for step in steps]

    def run_variables(self) -> dict[str, str]:
        """Return the variables for programs that use the artefacts of this recipe and of those before it."""
        variables: dict[str, str] = {}
        for job in (*self._plan.before(self._job), self._job):
            expansion = Expansion(self._plan, job)
            variables |= expansion._assigned(option for option in expansion.options if option.stage == AT_RUN_TIME)
        return variables

    def run_paths(self) -> dict[str, tuple[str, ...]]:
        """Return where those programs find the artefacts. A wheel needs no path."""
        chain = [job for job in (self._job, *reversed(self._plan.before(self._job))) if not job.recipe.makes_wheels]
        paths = {
            "PATH": tuple(f"{job.prefix}/bin" for job in chain if job.recipe.first_command),
            "LD_LIBRARY_PATH": tuple(f"{job.prefix}/lib" for job in chain),
            "CMAKE_PREFIX_PATH": tuple(str(job.prefix) for job in chain),
            "PYTHONPATH": tuple(
                f"{job.prefix}/{job.recipe.module_folder}" for job in chain if job.recipe.module_folder
            ),
        }
        return {name: folders for name, folders in paths.items() if folders}

    def _stages(self) -> Iterator[Stage]:
        """Yield the recipe's stages, after those that put the build's tools into a venv of its own."""
        recipe, python = self._job.recipe, self._plan.python
        if recipe.python and python:
            make = ("{uv}", "venv", "--no-project", "--allow-existing", "--python", python.path or python.version)
            yield Stage(name="make a venv", command=(*make, "{venv}"))
            if recipe.python_packages:
                install = ("{uv}", "pip", "install", "--python", "{venv}", "--", *recipe.python_packages)
                yield Stage(name="fill the venv", command=install)
        yield from (stage for stage in recipe.stages if self._plan.holds(stage.when, self._job))

    def _step(self, stage: Stage) -> BuildStep:
        job = self._job
        step = BuildStep(kind=stage.kind, description=f"{job.name}: {stage.name}", recipe=job.name, stage=stage.name)
        if stage.collect:
            return replace(step, collect=self.fill(stage.collect), unpack=stage.unpack)
        words: list[str] = []
        for word in stage.command:
            borrowed = re.fullmatch(r"\{(\w+)_options\}", word)
            words += self._arguments(borrowed[1]) if borrowed else [self.fill(word)]
        variables = self._common_variables() | self._assigned(self._of_stage(stage.name))
        if job.recipe.arguments_as == "variables":
            variables |= dict(map(self._as_variable, self._users_arguments(stage.name)))
        return replace(
            step,
            command=(*words, *self._arguments(stage.name)),
            variables=variables,
            search_paths=self._search_paths(),
            outputs=self._own_paths(stage.forget),
            stop_at=tuple(self.fill(option.stop_at) for option in self._of_stage(stage.name) if option.stop_at),
        )

    def _own_paths(self, templates: Iterable[str]) -> tuple[str, ...]:
        """Fill in paths that get emptied, where a slip in a recipe must not reach anything else."""
        job, paths = self._job, tuple(os.path.normpath(self.fill(template)) for template in templates)
        for path in map(Path, paths):
            if job.work not in path.parents and not path.is_relative_to(job.prefix):
                raise bad_recipe(job.name, f"would delete {path}, which lies in neither {{work}} nor {{prefix}}")
        return paths

    def _search_paths(self) -> dict[str, tuple[str, ...]]:
        plan = self._plan
        earlier = [str(job.prefix) for job in reversed(plan.before(self._job))]
        toolkit = [plan.sdk.root] if plan.sdk else []
        programs = toolkit
        if self._job.recipe.python and plan.python:
            # MIGraphX finds a Python by its pythonX.Y-config, which a venv lacks.
            programs = [self.values["venv"], *toolkit, plan.python.base or "/usr"]
        paths = {
            "PATH": tuple(f"{root}/bin" for root in programs if root != "/usr"),
            "CMAKE_PREFIX_PATH": tuple(root for root in (*earlier, *toolkit) if root != "/usr"),
            "LD_LIBRARY_PATH": tuple(f"{prefix}/lib" for prefix in earlier),
        }
        return {name: folders for name, folders in paths.items() if folders}

    def _of_stage(self, name: str) -> list[RecipeOption]:
        return [option for option in self.options if option.stage in ("", name)]

    def _users_arguments(self, stage: str) -> tuple[str, ...]:
        is_theirs = self._job.name == self._plan.jobs[-1].name and self._job.recipe.arguments_to == stage
        return self._plan.order.arguments if is_theirs else ()

    def _arguments(self, stage: str) -> list[str]:
        recipe = self._job.recipe
        if stage not in (known.name for known in recipe.stages):
            return []
        given = (self.fill(word) for option in self._of_stage(stage) for word in option.arguments)
        # A recipe's -DNAME= replaces that of the recipe which it extends.
        keyed = {word.partition("=")[0] if word.startswith("-D") else at: word for at, word in enumerate(given)}
        words = list(keyed.values())
        if recipe.arguments_as != "variables":
            for word in self._users_arguments(stage):
                is_own = word.startswith(recipe.own_flags)
                words.append(word if is_own else recipe.arguments_as.replace("{argument}", word))
        return words

    def _assigned(self, options: Iterable[RecipeOption]) -> dict[str, str]:
        pairs = (text.partition("=") for option in options for text in option.variables)
        return {name: self.fill(value) for name, _, value in pairs}

    def _as_variable(self, argument: str) -> tuple[str, str]:
        if found := re.fullmatch(r"(?:-D)?([A-Za-z_]\w*)(?::[A-Z]+)?=(.*)", argument, re.DOTALL):
            return found[1], found[2]
        raise InputError(
            f"the build of {self._job.name} takes variables, and {argument!r} is none",
            hint="After --, write NAME=VALUE, as in USE_MKLDNN=0.",
        )

    def _common_variables(self) -> dict[str, str]:
        plan = self._plan
        variables = {
            "CMAKE_BUILD_PARALLEL_LEVEL": JOBS,
            "CMAKE_POLICY_VERSION_MINIMUM": "3.5",  # CMake 4 otherwise refuses the older sources.
            "GIT_CEILING_DIRECTORIES": str(self._job.work),  # The output folder may lie in another repository.
        }
        if plan.tools.ninja:
            variables["CMAKE_GENERATOR"] = os.environ.get("CMAKE_GENERATOR") or "Ninja"
        if plan.tools.ccache:
            variables |= {f"CMAKE_{language}_COMPILER_LAUNCHER": "ccache" for language in ("C", "CXX", "HIP", "CUDA")}
            # hipcc is a wrapper: ccache sees neither the compiler behind it nor the flags in its variables.
            variables["CCACHE_EXTRAFILES"] = str(self._job.work / TOOLCHAIN_FILE)
        if plan.order.march:
            for name in ("CFLAGS", "CXXFLAGS"):
                variables[name] = f"{os.environ.get(name, '')} -march={plan.order.march}".strip()
        return variables | (plan.sdk.variables(plan.goal.targets) if plan.sdk else {})


def with_search_paths(variables: Mapping[str, str], paths: Mapping[str, Sequence[str]]) -> dict[str, str]:
    joined = {name: os.pathsep.join(filter(None, (*paths[name], os.environ.get(name)))) for name in paths}
    return {**variables, **joined}


def bazel_version(job: RecipeJob) -> str:
    """Return what the source asks for, as far as that is known yet."""
    if job.revision and job.revision.bazel:
        return job.revision.bazel
    return "".join(text_of(f"{job.tree or job.source}/.bazelversion").split()[:1])


def find_bazel(job: RecipeJob) -> str | None:
    """Return one of exactly that version if there is one. Bazelisk is, since it downloads what is asked for."""
    return next(filter(None, map(shutil.which, (f"bazel-{bazel_version(job)}", "bazelisk", "bazel"))), None)


def _placeholders(plan: BuildPlan, job: RecipeJob) -> dict[str, str]:
    sdk, targets, inside = plan.sdk, plan.goal.targets, plan.order.in_container
    libraries = [f"{built.prefix}/lib" for built in (job, *reversed(plan.before(job)))]
    if sdk and sdk.own_libraries:
        libraries.append(sdk.own_libraries)
    label = sdk.record.version_label + "".join(map(str, version_numbers(sdk.version)[:2])) if sdk else "cpu"
    values = {
        "source": str(job.source),
        "work": str(job.work),
        "build": str(job.work / "build"),
        "venv": str(job.work / "venv"),
        "prefix": str(job.prefix),
        "shims": str(plan.layout.shims),
        "library_list": ";".join(libraries),
        "cc": plan.tools.cc,
        "cxx": plan.tools.cxx,
        "uv": "uv" if inside else uv_program(),
        "bazel": (not inside and find_bazel(job)) or "bazel",
        "version": job.version,
        "targets": ",".join(targets),
        "target_list": ";".join(targets),
        "quoted_targets": ", ".join(f'"{target}"' for target in targets),
        "cuda_capabilities": "",
        "cuda_architectures": "",
        "label": re.sub(r"[^a-z0-9.]", "", ".".join([label, *targets])),
        "march": plan.goal.march,
        "gpu": "ON" if sdk else "OFF",
        "tests": "ON" if plan.order.test else "OFF",
        "jobs": JOBS,
    }
    if plan.python:
        values |= {"python": str(job.work / "venv/bin/python"), "python_version": plan.python.version}
    return values | (sdk.placeholders(targets, plan.layout.shims) if sdk else {})
