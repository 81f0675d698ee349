"""What lies around the frameworks: start-up files, compilers, limits, and the kernel's side of a failed driver."""

import glob
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

from gpuup.catalog.packages import frameworks
from gpuup.catalog.vendors import ByVendor, vendors
from gpuup.process.run import run
from gpuup.process.uv_program import uv_program
from gpuup.support.errors import GpuupError
from gpuup.support.files import text_of
from gpuup.survey.environment import amd, nvidia
from gpuup.survey.environment.absence import module_off_path
from gpuup.survey.environment.addon_code import read_addon_code
from gpuup.survey.environment.addons import AddOn
from gpuup.survey.environment.assignments import find_assignments
from gpuup.survey.environment.evidence import Program, Surroundings
from gpuup.survey.environment.interpreter import installed_frameworks
from gpuup.survey.environment.jupyter import read_kernels
from gpuup.survey.environment.locked_settings import missing_settings
from gpuup.survey.environment.programs import program_at
from gpuup.survey.machine.runtimes import ask_runtime
from gpuup.survey.selection import effective_variables
from gpuup.survey.snapshot import Snapshot

_PATH_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "ROCM_PATH", "ROCM_HOME", "HIP_PATH", "HIP_DEVICE_LIB_PATH")
_PROGRAM_VARIABLES = ("CC", "CXX", "CUDACXX", "CUDAHOSTCXX", "TRITON_PTXAS_PATH")
_ONLY_LOCATED = ("apt-get", "dnf", "zypper", "pacman", "conda", "mamba", "micromamba", "uv", "cc", "clang", "hipcc")
_KERNEL_LINE = re.compile(r"NVRM|nvidia|nouveau|amdgpu|kfd|Lockdown|unsigned module|BAR \d+.*(?:no space|fail)", re.I)
_ALARMING = re.compile(r"NVRM|error|fail|skip|reject|unable|not support|restricted|invalid|no space|timeout", re.I)
_MOST_KERNEL_LINES = 30


_VENDOR_READERS = ByVendor[Callable[[Surroundings, Mapping[str, str]], Surroundings] | None](
    {"nvidia": nvidia.add_surroundings, "amd": amd.add_surroundings, "intel": None}
)


def read_surroundings(snapshot: Snapshot, addons: Sequence[AddOn] = ()) -> Surroundings:
    variables = effective_variables(snapshot)
    environment = snapshot.environment
    lacks_driver = any(gpu.runtime_index is None for gpu in snapshot.gpus) and not snapshot.host.wsl
    modules = f"/lib/modules/{snapshot.host.kernel}"
    has_modules = lacks_driver and os.path.isfile(f"{modules}/modules.dep")
    found = Surroundings(
        assignments=find_assignments(snapshot.variables, environment.prefix if environment else None),
        container_variables=_container_variables(snapshot.variables) if snapshot.host.container else (),
        absent_paths=tuple(_absent_paths(variables)),
        programs=dict(_programs(variables)),
        runtimes={
            vendor.name: ask_runtime(vendor.platform, vendor.runtime_library, variables)
            for vendor in vendors()
            if vendor.runtime_library and any(gpu.vendor == vendor.name for gpu in snapshot.gpus)
        },
        opencl_drivers=None if "OCL_ICD_VENDORS" in variables else tuple(glob.glob("/etc/OpenCL/vendors/*.icd")),
        wanted_bazel=text_of(".bazelversion").strip().partition("\n")[0][:40] or None,
        shadowing_modules=dict(_shadowing_modules(snapshot)),
        system_migraphx=next(filter(None, (module_off_path(each, snapshot) for each in frameworks())), None),
        uv_project=bool(environment and os.path.isfile(os.path.join(os.path.dirname(environment.prefix), "uv.lock"))),
        missing_settings=missing_settings(snapshot),
        addons=tuple(read_addon_code(addons, snapshot, variables)),
        jupyter_kernels=read_kernels(environment, os.environ) if environment else (),
        kernel_messages=_kernel_messages() if lacks_driver else (),
        module_files=_module_files(modules) if has_modules else None,
        has_kernel_headers=os.path.isdir(f"{modules}/build") if has_modules else None,
    )
    for add in _VENDOR_READERS.values():
        # A compiler of one vendor's can get in the way of another's.
        found = add(found, variables) if add and snapshot.gpus else found
    return found


def _programs(variables: Mapping[str, str]) -> Iterator[tuple[str, Program]]:
    which = partial(shutil.which, path=variables.get("PATH"))
    for name in _ONLY_LOCATED:
        if path := which(name):
            yield name, Program(path=path)
    if not which("uv"):
        with suppress(GpuupError):
            yield "gpuup's uv", Program(path=uv_program())
    compiler = which(variables.get("CUDAHOSTCXX") or variables.get("CXX") or "g++")
    is_gcc = bool(compiler) and "clang" not in os.path.realpath(compiler or "")
    found = {
        "g++": program_at(compiler, "-dumpversion") if is_gcc else None,
        "cmake": program_at(which("cmake")) if os.path.isfile("CMakeLists.txt") else None,
        "bazel": _bazel(which("bazel")) if os.path.isfile(".bazelversion") else None,
    }
    yield from ((name, program) for name, program in found.items() if program)


def _bazel(path: str | None) -> Program | None:
    """Bazelisk is not run: it would download the wanted release."""
    if path is None or "bazelisk" in os.path.realpath(path) or os.path.getsize(path) < 30 << 20:
        return Program(path=path) if path else None
    return program_at(path)


def _absent_paths(variables: Mapping[str, str]) -> Iterator[str]:
    yield from (name for name in _PATH_VARIABLES if variables.get(name) and not os.path.isdir(variables[name]))
    flags = variables.get("XLA_FLAGS", "")
    if flags.strip() and not flags.lstrip().startswith("--") and not os.path.isfile(flags):
        yield "XLA_FLAGS"
    for name in _PROGRAM_VARIABLES:
        if (words := variables.get(name, "").split()) and not shutil.which(words[0], path=variables.get("PATH")):
            yield name


def _container_variables(variables: Mapping[str, str]) -> tuple[str, ...]:
    at_start = set(text_of("/proc/1/environ").split("\0"))
    return tuple(name for name, value in variables.items() if f"{name}={value}" in at_start)


def _shadowing_modules(snapshot: Snapshot) -> Iterator[tuple[str, str]]:
    """Files that `import` finds ahead of the installed package. A script's folder comes first of all."""
    if (environment := snapshot.environment) is None:
        return
    helpers = [name for name in ("numpy", "jaxlib") if environment.distribution(name)]
    for module in (*installed_frameworks(environment), *helpers):
        for folder in filter(os.path.isdir, (".", *environment.import_path)):
            if os.path.abspath(folder) in environment.site_packages and os.path.isdir(f"{folder}/{module}"):
                break
            if path := next(filter(os.path.isfile, (f"{folder}/{module}/__init__.py", f"{folder}/{module}.py")), ""):
                yield module, os.path.abspath(path)
                break


def _kernel_messages() -> tuple[str, ...]:
    for command in (["dmesg", "--notime"], ["journalctl", "--dmesg", "--boot", "--quiet", "--output=cat"]):
        try:
            lines = run(command, timeout=5).stdout.splitlines()
        except GpuupError:
            continue
        if lines:
            found = (line[:300] for line in lines if _KERNEL_LINE.search(line) and _ALARMING.search(line))
            return tuple(dict.fromkeys(found))[-_MOST_KERNEL_LINES:]
    return ()


def _module_files(folder: str) -> dict[str, str]:
    listing = text_of(f"{folder}/modules.dep", 16 << 20)
    found = re.findall(r"^(\S*/(nvidia|amdgpu)(?:-current)?(?:-open)?\.ko[.\w]*):", listing, re.MULTILINE)
    return {name: path for path, name in found}
