"""Finds the installed add-ons: those that the catalog knows, and the extensions that it does not."""

import os
import re
from collections.abc import Iterator

from msgspec import Struct

from gpuup.binaries.loader_search import SystemLibraries
from gpuup.binaries.metadata import direct_url, recorded_files
from gpuup.binaries.scan import scan
from gpuup.catalog.packages import PackageRecord, Way, frameworks, package_including, package_provided_by
from gpuup.catalog.targets import all_match, base_target, target_version
from gpuup.catalog.terms import Framework
from gpuup.catalog.vendors import is_runtime_distribution
from gpuup.support.files import text_of
from gpuup.support.text import project_in
from gpuup.survey.environment.facts import Distribution, Environment
from gpuup.survey.environment.settings import Settings
from gpuup.survey.environment.startup import find_files
from gpuup.survey.machine.facts import Gpu
from gpuup.survey.snapshot import Snapshot

_GPU_BUILD = re.compile(
    r"^[^#\n]*(?:CUDAExtension\s*[(\n]|(?:enable_language|project)\s*\([^)]*\b(?:CUDA|HIP)\b)", re.M
)
_BUILD_FILES = ("setup.py", "CMakeLists.txt")
_NOT_SOURCE = re.compile(r"\..*|__pycache__|build|dist|node_modules|.*\.egg-info")


class AddOn(Struct, frozen=True, kw_only=True):
    name: str  # It is the catalog's, or else the distribution's.
    distribution: Distribution
    record: PackageRecord | None = None
    host: Framework | None = None
    libraries: tuple[str, ...] = ()
    folder: str | None = None  # It was installed from this source folder.
    is_built_here: bool = False  # It is no wheel from an index.

    @property
    def is_cpu_variant(self) -> bool:
        return self.record is not None and self.distribution.name in self.record.cpu_variants


def installed_addons(environment: Environment) -> list[AddOn]:
    found = []
    with SystemLibraries() as system:
        for distribution in environment.distributions:
            record = package_provided_by(distribution.name)
            if record and record.kind == "add-on":
                found.append(
                    AddOn(
                        name=record.name,
                        distribution=distribution,
                        record=record,
                        host=record.host,
                        libraries=listed_libraries(record, environment),
                    )
                )
            elif not record and (extension := _unlisted(distribution, system)):
                found.append(extension)
    return found


def listed_libraries(record: PackageRecord, environment: Environment, runtime: str = "*") -> tuple[str, ...]:
    """Return an add-on's files. `runtime` picks the library of a package that has one for each, as in "cuda128"."""
    return tuple(find_files(environment, *(pattern.replace("{runtime}", runtime) for pattern in record.libraries)))


def compiled_files(distribution: Distribution) -> tuple[str, ...]:
    """Return the distribution's shared libraries, with those that an editable install left in its source folder."""
    files = recorded_files(distribution.location, r"\.so")
    folder = direct_url(distribution.location).editable_folder
    if folder and os.path.isfile(f"{folder}/setup.py"):
        # The folder may also hold what was built for other Pythons.
        python = re.search(r"/python3\.(\d+)t?/", distribution.location)
        own = rf"[^.]+(\.abi3|\.cpython-3{python[1] if python else '[0-9]+'}t?-[^.]+)?\.so"
        files += [path for path in _package_files(folder) if re.fullmatch(own, os.path.basename(path))]
    return tuple(files)


def is_meant_for_gpu(addon: AddOn) -> bool:
    """Return whether the add-on's libraries have GPU code, or should have some."""
    if addon.record:
        return bool(addon.libraries)
    return bool((addon.folder and _builds_gpu_code(addon.folder)) or scan(addon.libraries).targets)


def gpus_to_serve(addon: AddOn, snapshot: Snapshot) -> list[Gpu]:
    """Return the GPUs for which the add-on has some build, unless it or its framework is kept on the CPU."""
    environment = snapshot.environment
    settings = (environment.settings if environment else None) or Settings()
    if settings.cpu or settings.is_for_cpu(addon.host) or settings.is_for_cpu(addon.name):
        return []
    ways = addon.record.ways if addon.record else ()
    serving = [way for way in ways if way.verdict in ("ready", "build", "replaced")]
    gpus = [gpu for gpu in snapshot.gpus if not gpu.integrated] or snapshot.gpus
    return [gpu for gpu in gpus if not ways or any(_is_for(way, gpu, addon.distribution.version) for way in serving)]


def _is_for(way: Way, gpu: Gpu, version: str) -> bool:
    from packaging.specifiers import SpecifierSet

    target = base_target(gpu.target or "")
    return (
        way.vendor in (None, gpu.vendor)
        and (not way.targets or all_match([target], way.targets))
        and (not way.oldest_gpu or target_version(target) >= target_version(way.oldest_gpu))
        and (not way.versions or SpecifierSet(way.versions).contains(version, prereleases=True))
    )


def _builds_gpu_code(folder: str) -> bool:
    """Return whether the build files in a source folder declare a part for the GPU."""
    return any(_GPU_BUILD.search(text_of(os.path.join(folder, name))) for name in _BUILD_FILES)


def is_source_folder(path: str) -> bool:
    """Return whether a folder inside a project is neither a build's output nor an environment."""
    is_environment = any(os.path.exists(os.path.join(path, mark)) for mark in ("pyvenv.cfg", "conda-meta"))
    return not (is_environment or _NOT_SOURCE.fullmatch(os.path.basename(path)))


def _unlisted(distribution: Distribution, system: SystemLibraries) -> AddOn | None:
    """Return the distribution as an add-on if it has GPU code, is meant to have some, or is linked to a framework."""
    hosts = [record for record in frameworks() if record.linked_library]
    stated = set(map(project_in, distribution.requires))
    required = next((record.name for record in hosts if record.name in stated), None)
    # Opening the libraries of every wheel would take longer than all the rest of `doctor`.
    origin = direct_url(distribution.location)
    is_built_here = bool(origin.url) or "-linux_" in text_of(os.path.join(distribution.location, "WHEEL"))
    if not (required or is_built_here) or package_including(distribution.name):
        return None
    files, folder = compiled_files(distribution), origin.folder
    needed = {name for file in filter(None, map(system.usable, files)) for name in file.needed}
    host = next((record.name for record in hosts if record.linked_library in needed), None)
    if host or (folder and _builds_gpu_code(folder)) or (is_built_here and _has_own_kernels(distribution, files)):
        return AddOn(
            name=distribution.name,
            distribution=distribution,
            host=host or required,
            libraries=files,
            folder=folder,
            is_built_here=is_built_here,
        )
    return None


def _has_own_kernels(distribution: Distribution, files: tuple[str, ...]) -> bool:
    if not files or is_runtime_distribution(distribution.name):
        return False
    # A package with no module loads its libraries itself, as with ctypes.
    return bool(scan([file for file in files if ".cpython-" in file or ".abi3." in file] or files).targets)


def _package_files(root: str) -> Iterator[str]:
    """Yield the files of a project's packages, without going far into its data or into the projects inside it."""
    for folder, subfolders, names in os.walk(root):
        is_other_project = folder != root and ("setup.py" in names or "pyproject.toml" in names)
        holds_code = folder == root or any(name.endswith((".py", ".so")) for name in names)
        goes_on = (holds_code or os.path.basename(folder) in ("src", "lib", "python")) and not is_other_project
        subfolders[:] = [name for name in subfolders if goes_on and is_source_folder(os.path.join(folder, name))]
        if not is_other_project:
            yield from (os.path.join(folder, name) for name in names)
