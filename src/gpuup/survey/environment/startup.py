"""Simulates a framework's start in the loader model."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from gpuup.binaries.loader import Process
from gpuup.binaries.loader_result import LoadProblem
from gpuup.binaries.loader_search import SystemLibraries
from gpuup.catalog.packages import frameworks
from gpuup.catalog.startups import Load, Startup, providers
from gpuup.catalog.vendors import vendors
from gpuup.support.files import list_folder, text_of
from gpuup.survey.environment.evidence import Failure
from gpuup.survey.environment.facts import Distribution, Environment
from gpuup.survey.environment.settings import Settings
from gpuup.survey.machine.facts import Toolkit

_TOOLKIT_FOLDERS = ("lib64", "lib", "extras/CUPTI/lib64", "lib/migraphx/lib", "lib/rocm_sysdeps/lib")
_DRIVER_FOLDERS = ("/usr/lib/wsl/lib", "/usr/local/nvidia/lib64", "/usr/lib64-nvidia", "/run/opengl-driver/lib")
_DEEPEST_RESCUE = 8


def find_files(environment: Environment, *patterns: str) -> list[str]:
    """Each pattern's matches in the first folder of the import path that has any."""
    found = []
    for pattern in patterns:
        for folder in environment.import_path or environment.site_packages:
            if matches := sorted(glob.glob(os.path.join(glob.escape(folder), pattern))):
                found += matches
                break
    return found


def spare_folders(environment: Environment, toolkits: Sequence[Toolkit]) -> list[str]:
    """Where GPU libraries lie without the loader knowing."""
    of_toolkits = [os.path.join(toolkit.path, folder) for toolkit in toolkits for folder in _TOOLKIT_FOLDERS]
    of_wheels = [folder for vendor in vendors() for folder in vendor.wheel_folders]
    of_wheels += [folder for framework in frameworks() for folder in framework.wheel_folders]
    folders = [*find_files(environment, *of_wheels), f"{environment.prefix}/lib", *of_toolkits, *_DRIVER_FOLDERS]
    return list({os.path.realpath(folder): folder for folder in folders if os.path.isdir(folder)}.values())


class Start:
    """One framework's start in one modelled process."""

    def __init__(
        self, process: Process, environment: Environment, cuda_major: str, packages: Sequence[Distribution]
    ) -> None:
        self._process = process
        self._environment = environment
        self._cuda_major = cuda_major
        self._packages = packages

    def simulate(self, startup: Startup) -> Iterator[Failure]:
        yield from (Failure(problem=problem, stake="import") for problem in self._process.start_problems)
        self._apply_stored_preloads(startup.framework)
        seen = set()
        for load in startup.loads:
            problems = list(self._load_parts(load) if load.parts_of else self._load(load))
            for problem in problems:
                if load.stake != "preload" and problem.name not in seen:
                    seen.add(problem.name)
                    yield Failure(problem=problem, stake=load.stake, needed_for=load.needed_for)
            if problems and load.stake == "import":
                return

    def _apply_stored_preloads(self, module: str) -> None:
        """As `probes.settings_hook` does: in rounds, since a library can need one later in the list."""
        settings = self._environment.settings or Settings()
        waiting = [
            path
            for pattern in settings.preload.get(module, ())
            for path in sorted(glob.glob(os.path.join(glob.escape(self._environment.site_packages[0]), pattern)))
        ]
        while waiting:
            failed = [path for path in waiting if self._process.dlopen(path)]
            waiting = failed if len(failed) < len(waiting) else []

    def _load(self, load: Load) -> Iterator[LoadProblem]:
        files = find_files(self._environment, *load.files)
        if load.required and not files:
            yield LoadProblem(trouble="missing", name=load.files[0])
        code = "".join(map(text_of, find_files(self._environment, load.code)[-1:])) if load.code else None
        if load.code_text not in (code or ""):
            return
        for path in (*files, *self._in_wheels(name for name in load.from_wheels if _is_named(name, code))):
            problems = self._rescued(path, load.rescue, code, _DEEPEST_RESCUE)
            yield from problems
            if problems and load.stake == "import":
                return
        caller = next(iter(find_files(self._environment, *load.caller)), None)
        for soname in filter(None, map(self._soname, load.by_name)):
            yield from self._process.dlopen(soname, caller=caller)

    def _load_parts(self, load: Load) -> Iterator[LoadProblem]:
        for whole in (library.path for library in self._process.libraries if library.name.startswith(load.parts_of)):
            for pattern in load.files:
                for path in sorted(glob.glob(os.path.join(glob.escape(os.path.dirname(whole)), pattern))):
                    yield from self._process.dlopen(os.path.basename(path), caller=whole)

    def _rescued(self, path: str, folders: Sequence[str], code: str | None, depth: int) -> tuple[LoadProblem, ...]:
        tried = {path}
        problems = self._process.dlopen(path)
        while problems and depth:
            names = [glob.escape(problem.name) for problem in problems if _is_named(problem.name, code)]
            patterns = [f"{folder}/{name}" for name in names for folder in folders]
            copies = [copy for copy in find_files(self._environment, *patterns) if copy not in tried]
            if not copies:
                break
            for copy in copies:
                self._rescued(copy, folders, code, depth - 1)
            tried.update(copies)
            problems = self._process.dlopen(path)
        return problems

    def _in_wheels(self, libraries: Iterable[str]) -> Iterator[str]:
        for provider in (providers()[library] for library in libraries):
            name = self._soname(provider.library) or f"{provider.library}.so.*[0-9]"
            folders = (provider.folder, f"cu{self._cuda_major}")
            yield from find_files(self._environment, *(f"nvidia/{folder}/lib/{name}" for folder in folders))[:1]

    def _soname(self, library: str) -> str | None:
        if pattern := providers()[library].version_pattern:
            texts = [text for package in self._packages for text in (package.version, *package.requires)]
            if found := re.search(pattern, "\n".join(texts)):
                return f"{library}.so.{found[found.lastindex or 0]}"
        return providers()[library].soname(self._cuda_major)


def _is_named(library: str, code: str | None) -> bool:
    return code is None or f"{library.partition('.so')[0]}.so" in code


def with_alternatives(failure: Failure, system: SystemLibraries, folders: Sequence[str]) -> Failure:
    """Adds what lies off the search path."""
    problem = failure.problem
    taken = system.usable(problem.taken.path) if problem.taken else None
    copies = {copy: path for folder in folders if (copy := system.usable(path := f"{folder}/{problem.name}"))}
    stem = problem.name.partition(".so")[0]
    pattern = re.compile(re.escape(stem) + r"\.so\.\d+")
    is_versioned = problem.trouble == "missing" and problem.name != "libcuda.so.1"
    siblings = (
        f"{folder}/{name}"
        for folder in (*folders, *system.default_folders[:1])
        for name in list_folder(folder)
        if pattern.fullmatch(name) and not problem.name.startswith(name)
    )
    elsewhere = tuple(path for copy, path in copies.items() if copy is not taken)
    return replace(failure, elsewhere=elsewhere, other_versions=tuple(siblings) if is_versioned else ())
