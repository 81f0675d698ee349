"""What each installed framework's files say of how it would start."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from gpuup.binaries.elf import DamagedError
from gpuup.binaries.loader import Process
from gpuup.binaries.loader_result import TakenLibrary
from gpuup.binaries.loader_search import SystemLibraries
from gpuup.binaries.metadata import direct_url, record_rows
from gpuup.catalog.packages import PackageRecord, package_record
from gpuup.catalog.startups import Startup, provider_of, startups
from gpuup.catalog.terms import Framework
from gpuup.catalog.vendors import ByVendor, vendor_record
from gpuup.support.files import text_of
from gpuup.survey.environment import amd, nvidia
from gpuup.survey.environment.addons import AddOn, listed_libraries
from gpuup.survey.environment.evidence import Extension, RuntimeAnswer, Stack, Xla
from gpuup.survey.environment.facts import Distribution, Environment
from gpuup.survey.environment.framework_options import with_refused_options
from gpuup.survey.environment.interpreter import framework_distributions, installed_frameworks
from gpuup.survey.environment.startup import Start, find_files, spare_folders, with_alternatives
from gpuup.survey.environment.xla import refused_flags
from gpuup.survey.machine.runtimes import ask_runtime
from gpuup.survey.snapshot import Snapshot

_XLA_TOOLS = ByVendor[Callable[..., Xla] | None]({"nvidia": nvidia.xla_tools, "amd": amd.xla_tools, "intel": None})


def read_stack_files(
    snapshot: Snapshot, frameworks: Collection[Framework] | None, variables: Mapping[str, str], addons: Sequence[AddOn]
) -> tuple[Stack, ...]:
    """Return the installed frameworks, or those named. `variables` are all that a program would start with."""
    if (environment := snapshot.environment) is None:
        return ()
    with SystemLibraries(cpu_features=snapshot.host.cpu_features) as system:
        return tuple(
            _Reader(snapshot, environment, variables, system).read(
                name, [addon for addon in addons if addon.host == name]
            )
            for name in installed_frameworks(environment)
            if frameworks is None or name in frameworks
        )


class _Reader:
    """Reads one framework, in a modelled process of its own."""

    def __init__(
        self, snapshot: Snapshot, environment: Environment, variables: Mapping[str, str], system: SystemLibraries
    ) -> None:
        self._snapshot = snapshot
        self._environment = replace(environment, settings=None) if variables.get("GPUUP_NO_SETTINGS") else environment
        self._variables = variables
        self._system = system
        # The name on PATH may be a script, such as pyenv's shim.
        program = next(filter(system.usable, (environment.python, f"{environment.prefix}/bin/python3")), None)
        self._process = Process(system, program, variables, glibc=snapshot.host.glibc)

    def read(self, framework: Framework, addons: Sequence[AddOn]) -> Stack:
        environment = self._environment
        own = framework_distributions(environment, framework)
        stack = Stack(
            framework=framework, package=own[0].name if own else framework, version=own[0].version if own else ""
        )
        startup, runtime = self._identify(framework)
        if startup is None:
            return replace(stack, editable=any(map(_is_editable, own)))
        if stack.version.endswith("+cpu"):  # Some frameworks' CPU builds have the same files as their GPU builds.
            startup = replace(startup, vendor=None)
        packages = [
            *own,
            *(package for package in environment.distributions if re.fullmatch(startup.package, package.name)),
        ]
        runtime = runtime or self._runtime_in_names(startup, packages)
        start = Start(self._process, environment, (runtime or "").partition(".")[0], packages)
        failures = list(start.simulate(startup))
        folders = spare_folders(environment, self._snapshot.toolkits) if failures else []
        libraries = self._process.libraries
        stack = replace(
            stack,
            version=self._full_version(startup) or stack.version,
            build=startup.id,
            vendor=startup.vendor,
            runtime=runtime,
            libraries=libraries,
            displaced=dict(self._displaced(libraries)),
            file_versions=dict(_file_versions(libraries)),
            failures=tuple(with_alternatives(failure, self._system, folders) for failure in failures),
            xla=self._xla(startup) if startup.xla else None,
        )
        imports = all(failure.stake != "import" for failure in failures)
        return replace(
            with_refused_options(stack, environment, self._variables, self._system),
            hip=self._ask_hip(stack),
            overwritten=len(own) > 1 and _is_overwritten(package_record(framework), own),
            extensions=tuple(self._extensions(stack, addons)) if imports else (),
        )

    def _identify(self, framework: Framework) -> tuple[Startup | None, str | None]:
        """Where builds for both vendors are installed, as JAX's plugins can be, the one for this machine."""
        present = {gpu.vendor for gpu in self._snapshot.gpus if not gpu.integrated}
        candidates = [startup for startup in startups() if startup.framework == framework]
        for startup in sorted(
            candidates, key=lambda candidate: (candidate.vendor is None, candidate.vendor not in present)
        ):
            for marker in find_files(self._environment, startup.marker)[-1:]:
                if not startup.marker_text:
                    return startup, None
                if found := re.search(startup.marker_text, text_of(marker), re.MULTILINE):
                    return startup, found[1] if found.groups() else None
        return None, None

    def _runtime_in_names(self, startup: Startup, packages: Sequence[Distribution]) -> str | None:
        """Return the runtime's major version, from a plugin's folder, a linked library or the required wheels."""
        if not (startup.vendor and (pattern := vendor_record(startup.vendor).runtime_version_pattern)):
            return None
        markers = find_files(self._environment, startup.marker)[-1:]
        needed = [name for path in markers if (file := self._system.usable(path)) for name in file.needed]
        names = [*(os.path.basename(os.path.dirname(path)) for path in markers), *needed]
        names += [text for package in packages for text in (package.version, *package.requires)]
        found = re.search(pattern, "\n".join(names))
        return found[1] if found else None

    def _displaced(self, libraries: Sequence[TakenLibrary]) -> Iterator[tuple[str, tuple[str, ...]]]:
        own_folders = self._environment.site_packages
        for library in libraries:
            provider = provider_of(library.name) if library.via in ("LD_LIBRARY_PATH", "LD_PRELOAD") else None
            own = next((path for path in library.shadowed if path.startswith(own_folders)), None)
            if provider and provider.vendor and own and not library.path.startswith(own_folders):
                taken, hidden = self._system.usable(library.path), self._system.usable(own)
                with suppress(DamagedError):
                    yield library.name, tuple(sorted(hidden.exports - taken.exports)[:3]) if taken and hidden else ()

    def _xla(self, startup: Startup) -> Xla:
        tools = Xla()
        if startup.vendor and (find_tools := _XLA_TOOLS[startup.vendor]):
            tools = find_tools(startup, self._environment, self._variables, self._snapshot.toolkits)
        unknown, bad = refused_flags(self._variables.get("XLA_FLAGS", ""), find_files(self._environment, *startup.xla))
        return replace(tools, unknown_flags=unknown, bad_values=bad)

    def _full_version(self, startup: Startup) -> str | None:
        """Return the version in the marker file, which has the +cu130 that an index's metadata leaves out."""
        files = [path for path in find_files(self._environment, startup.marker) if path.endswith(".py")]
        found = re.search(r"""^__version__ = ['"]([\w.+-]+)""", text_of(files[0]), re.MULTILINE) if files else None
        return found[1] if found else None

    def _ask_hip(self, stack: Stack) -> RuntimeAnswer | None:
        library = stack.library("libamdhip64")
        has_gpu = self._snapshot.origin == "live" and any(gpu.vendor == stack.vendor for gpu in self._snapshot.gpus)
        return ask_runtime("rocm", library.path, self._variables) if library and has_gpu else None

    def _extensions(self, stack: Stack, addons: Sequence[AddOn]) -> Iterator[Extension]:
        kind = vendor_record(stack.vendor).platform if stack.vendor else "cpu"
        runtime = kind + (self._variables.get("BNB_CUDA_VERSION") or (stack.runtime or "").replace(".", ""))
        for addon in addons:
            if addon.record and not addon.record.libraries:
                continue
            files = listed_libraries(addon.record, self._environment, runtime) if addon.record else addon.libraries
            by_file = [self._process.dlopen(path, thorough=True) for path in files]
            problems = tuple(problem for found in by_file for problem in found)
            # An unlisted wheel may hold a library for each release of the framework, or for each kind of GPU.
            if not (addon.record or addon.is_built_here or all(by_file)):
                continue
            yield Extension(
                name=addon.name,
                version=addon.distribution.version,
                files=files,
                problems=problems,
                other_string_abi=bool(problems) and self._differs_in_string_abi(stack, files[0]),
            )

    def _differs_in_string_abi(self, stack: Stack, path: str) -> bool:
        """c10::Error's constructor takes a std::string, so its mangled name shows the ABI on either side."""
        core = stack.library("libc10.so")
        own, torch = self._system.usable(path), self._system.usable(core.path) if core else None
        if own is None or torch is None:
            return False
        taking_strings = [
            symbol.name for symbol in own.imports() if re.match(r"_ZNK?3c10.*(?:St7__cxx11|Ss)", symbol.name)
        ]
        is_new = torch.elf.data.find(b"_ZN3c105ErrorC2ENS_14SourceLocationENSt7__cxx11") >= 0
        return bool(taking_strings) and is_new != any("St7__cxx11" in name for name in taking_strings)


def _is_overwritten(record: PackageRecord, copies: Sequence[Distribution]) -> bool:
    """Whether the GPU package's compiled module has another size than its own record says."""
    for package in (copy for copy in copies if copy.name in record.gpu_variants):
        for path, _, size in record_rows(package.location):
            if not (record.core_library in path and path.endswith(".so") and size.isdecimal()):
                continue
            file = os.path.join(os.path.dirname(package.location), path)
            if not os.path.isfile(file) or os.path.getsize(file) != int(size):
                return True
    return False


def _file_versions(libraries: Sequence[TakenLibrary]) -> Iterator[tuple[str, str]]:
    for library in libraries:
        if provider_of(library.name):
            version = os.path.basename(os.path.realpath(library.path)).partition(".so.")[2]
            if "." in version:
                yield library.name, version


def _is_editable(distribution: Distribution) -> bool:
    """Such a package's files lie in a source tree, which an import hook finds."""
    return bool(direct_url(distribution.location).editable_folder) or distribution.location.endswith(".egg-info")
