"""Compiles one package into an environment, and reads the result to see that it has the GPUs' code."""

import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from msgspec import Struct
from packaging.requirements import Requirement

from gpuup.binaries.metadata import record_text
from gpuup.binaries.scan import scan
from gpuup.binaries.verdict import judge, units_of
from gpuup.catalog.packages import Compilation, frameworks
from gpuup.catalog.targets import target_version
from gpuup.extensions.cache import build_cache, is_built, mark_built
from gpuup.extensions.fetching import digest_of, from_wheels
from gpuup.extensions.goal import ExtensionGoal, Site, search_path
from gpuup.extensions.toolchain import toolchain_variables
from gpuup.process.resources import measure
from gpuup.steps.change import Change
from gpuup.steps.step import Context
from gpuup.steps.uv import run_uv, uninstall
from gpuup.support.dialog import Task
from gpuup.support.errors import GpuupError
from gpuup.support.text import normalise_name
from gpuup.survey.environment.addons import compiled_files
from gpuup.survey.environment.distributions import all_distributions
from gpuup.survey.environment.facts import Distribution

# Builds that import a framework take these for granted. Without Ninja, one file is compiled at a time.
_USUAL_REQUIREMENTS = ("setuptools", "wheel", "packaging", "ninja", "numpy")
# These of the user's variables change what a build makes.
_USERS_OPTIONS = ("CMAKE_ARGS", "CFLAGS", "CXXFLAGS", "LDFLAGS", "NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS")


class Source(Struct, frozen=True, kw_only=True):
    """A package to compile."""

    name: str
    version: str | None
    compilation: Compilation = Compilation()
    build_requires: tuple[str, ...] = ()
    variables: dict[str, str] = {}  # These are the ones that it will run with.
    needs_gpu_code: bool = True


def jobs_for(compilation: Compilation, variables: Mapping[str, str]) -> int:
    """Return how many compilers run at once: the user's MAX_JOBS, or as many as the cores and free memory allow."""
    chosen = variables.get("MAX_JOBS", "")
    return int(chosen) if chosen.isdecimal() and int(chosen) else measure().jobs(compilation.gigabytes_per_job)


def build(source: Source, goal: ExtensionGoal, site: Site, change: Change, *, lock: Path, identity: str) -> None:
    """Install the package from its source, or from the cache. Raise if that gives no code for the goal's GPUs.

    `lock` is a pylock.toml that names it alone, and `identity` differs whenever its source does.
    """
    prefix = Path(site.environment.prefix)
    with (
        build_cache(source.name, (identity, _key(source, goal, site))) as cache,
        tempfile.TemporaryDirectory(prefix="gpuup-") as scratch,
    ):
        title = f"Installing {source.name} as it was compiled before" if is_built(cache) else f"Compiling {source.name}"
        variables = _variables(source, goal, site, Path(scratch), change) | {"UV_CACHE_DIR": str(cache / "uv")}
        arguments = ["pip", "install", "--verbose", "--preview-features=pylock", "--python", site.environment.python]
        arguments += ["-r", str(lock), *(["--no-build-isolation"] if goal.host else [])]
        with change.installing(arriving={source.name: source.version}), change.dialog.task(title) as task:
            if _installed(source.name, site):  # uv's own --reinstall would also compile it again.
                uninstall(prefix, [source.name], change.log)
            run_uv(
                f"build {source.name}", arguments, _follower(task, change), variables=variables, sources=site.sources
            )
        installed = _installed(source.name, site)
        files = compiled_files(installed) if installed else ()
        _require_gpu_code(source, files, goal, change)
        mark_built(cache, (path for path in files if not path.startswith(site.environment.site_packages)))


def build_wheel(
    source: Source, goal: ExtensionGoal, site: Site, context: Context, *, place: Path, folder: Path
) -> Path:
    """Compile the folder or archive at `place` into a wheel in the empty `folder`, and return that wheel."""
    with tempfile.TemporaryDirectory(prefix="gpuup-") as scratch:
        variables = _variables(source, goal, site, Path(scratch), context)
        arguments = ["build", "--verbose", "--wheel", "--python", site.environment.python, "--out-dir", str(folder)]
        arguments += [str(place), *(["--no-build-isolation"] if goal.host else [])]
        with context.dialog.task(f"Compiling {source.name}") as task:
            follow = _follower(task, context)
            run_uv(f"build {source.name}", arguments, follow, variables=variables, sources=site.sources)
    (wheel,) = folder.glob("*.whl")
    _require_gpu_code(source, (str(wheel),), goal, context)
    return wheel


def _follower(task: Task, context: Context) -> Callable[[str], None]:
    def follow(line: str) -> None:
        context.log(line)
        if (text := line.removeprefix("DEBUG ").strip()).startswith("["):  # Ninja's lines start "[3/40]".
            task.update(status=text.partition("]")[0].lstrip("["))

    return follow


def _require_gpu_code(source: Source, files: tuple[str, ...], goal: ExtensionGoal, context: Context) -> None:
    if source.needs_gpu_code and (fault := lack_of_gpu_code(source.name, files, goal)):
        fault.details = (f"The build's output is in {context.log_path}.",)
        raise fault


def _key(source: Source, goal: ExtensionGoal, site: Site) -> object:
    # Two builds of a framework can have one version number, but not one list of files.
    linked = [site.environment.distribution(name) for name in (goal.host, "numpy") if name and goal.host]
    records = [(found.version, _files_digest(found)) for found in linked if found]
    options = {name: os.environ.get(name) for name in _USERS_OPTIONS}
    python = (site.environment.python_version.rpartition(".")[0], site.environment.free_threaded)
    return source.compilation, source.variables, goal.targets, goal.runtime, records, options, python


def _files_digest(distribution: Distribution) -> str:
    lines = record_text(distribution.location).splitlines()
    return digest_of(sorted(line for line in lines if ".so," in line))


def _variables(source: Source, goal: ExtensionGoal, site: Site, scratch: Path, context: Context) -> dict[str, str]:
    inherited = {**source.variables, **os.environ}
    inherited["PATH"] = search_path([os.path.dirname(site.environment.python)], inherited.get("PATH"))
    variables = {**source.variables, "PATH": inherited["PATH"]}
    variables |= toolchain_variables(goal, site, inherited, scratch, context)
    if goal.host:
        tools = _build_requirements(source, site, context)
        variables["PYTHONPATH"] = search_path([tools], inherited.get("PYTHONPATH"))
        variables["PATH"] = search_path([tools / "bin"], variables["PATH"])
    # setuptools would take the objects in a project's build/ for up to date, whatever they were compiled for.
    (scratch / "build.cfg").write_text(f"[build]\nbuild_base = {scratch}/build\n[build_ext]\nforce = 1\n")
    jobs = str(jobs_for(source.compilation, inherited))
    variables |= {"DIST_EXTRA_CONFIG": f"{scratch}/build.cfg", "MAX_JOBS": jobs, "CMAKE_BUILD_PARALLEL_LEVEL": jobs}
    variables["RUST_LOG"] = "uv_build_frontend=debug"  # uv then passes on the build's lines, and few of its own.
    own = _own_variables(source.compilation, goal, jobs) if goal.vendor else {}
    # CMake takes the last value of an option, so the user's win.
    options = filter(None, (given.get("CMAKE_ARGS") for given in (variables, own, inherited)))
    return variables | own | {"CMAKE_ARGS": " ".join(options)}


def _own_variables(compilation: Compilation, goal: ExtensionGoal, jobs: str) -> dict[str, str]:
    versions = [list(map(str, target_version(target))) for target in goal.targets]
    values = {
        "targets": ";".join(goal.targets),
        "numbers": ";".join(map("".join, versions)),
        "dotted": ";".join(map(".".join, versions)),
        "jobs": jobs,
    }
    templates = compilation.variables | compilation.vendor_variables.get(goal.vendor or "", {})
    return {name: text.format(**values) for name, text in templates.items()}


def _build_requirements(source: Source, site: Site, context: Context) -> Path:
    """Return a folder with what the build imports. The frameworks and NumPy stay the environment's own."""
    kept = [record.name for record in frameworks()] + (["numpy"] if site.environment.distribution("numpy") else [])
    stated = [*source.compilation.requirements, *source.build_requires]
    names = {normalise_name(Requirement(line).name): line for line in stated}
    usual = [name for name in _USUAL_REQUIREMENTS if name not in names and not site.environment.distribution(name)]
    wanted = [line for line in (*stated, *usual) if normalise_name(Requirement(line).name) not in kept]
    return from_wheels(
        f"the build requirements of {source.name}", sorted(wanted or ["ninja"]), site, context, without=kept
    )


def _installed(name: str, site: Site) -> Distribution | None:
    return next((found for found in all_distributions(site.environment.site_packages[:1]) if found.name == name), None)


def lack_of_gpu_code(name: str, files: tuple[str, ...], goal: ExtensionGoal) -> GpuupError | None:
    """Return the error for a package whose libraries do not serve the goal's GPUs, or None if they do."""
    inventory = scan(files)
    if not units_of(inventory):
        return GpuupError(
            f"the build of {name} ended well, but made no GPU code",
            hint="See what its build script tests. If it needs a variable, set that. If it needs to see a GPU, install "
            "on the machine that has one.",
            code="cpu-only-build",
        )
    for target in goal.targets:
        verdict = judge(inventory, target, driver=goal.driver)
        if verdict.serves is False:
            hint = f"Add {target} to the targets that its build files name."
            return GpuupError(f"{name} was compiled, but {verdict.reason}", hint=hint, code="build-does-not-serve")
    return None
