"""ROCm's device libraries, MIOpen's folders, hipcc and CMake."""

from collections.abc import Iterator

from gpuup.catalog.finding import Finding
from gpuup.catalog.vendors import vendor_record
from gpuup.doctor.case import Case, Checks, Fix, finding
from gpuup.doctor.checks.compilers import build_severity, target_list_unfit
from gpuup.doctor.fixes import (
    as_root,
    change_variables,
    path_starting_with,
    replan,
    setting,
    shell_line,
    system_install,
)
from gpuup.support.text import listed, version_numbers

_FIRST_CMAKE_WITH_HIP = (3, 21)
_AMD_TARGET_VARIABLES = ("PYTORCH_ROCM_ARCH", "TF_ROCM_AMDGPU_TARGETS", "AMDGPU_TARGETS", "GPU_TARGETS")


def miopen_cannot_write(case: Case) -> Iterator[Finding]:
    stacks = [stack for stack in case.stacks_for("amd") if stack.library("libMIOpen")]
    if stacks and "amd" in case.vendors and (folder := case.around.unwritable_miopen_folder):
        lines = (
            shell_line(name, "/tmp/miopen") + '-"$(id -u)"'
            for name in ("MIOPEN_USER_DB_PATH", "MIOPEN_CUSTOM_CACHE_DIR")
        )
        yield finding(
            "miopen-db-not-writable",
            f"MIOpen cannot write to {folder}, so convolutions may fail",
            fix=Fix("Give it a folder that it can write to:", tuple(lines)),
            severity="warning",
            stacks=stacks,
        )


def rocm_device_libraries_missing(case: Case) -> Iterator[Finding]:
    for stack in case.stacks_in_use("amd"):
        if stack.xla and stack.xla.searched and stack.xla.libdevice is None:
            roots = stack.xla.unused_toolkits
            yield finding(
                "xla-rocm-path-not-found",
                f"{stack.title} may fail to compile: XLA finds no ROCm device libraries",
                f"It looks for amdgcn/bitcode under {listed(stack.xla.searched)}.",
                fix=change_variables(case, {"ROCM_PATH": roots[0]})
                if roots
                else replan(case, [stack.framework], "Install it together with ROCm:"),
                severity="warning",
                stacks=[stack],
            )


def hipcc_unfit(case: Case) -> Iterator[Finding]:
    programs = case.around.programs
    if "amd" not in case.vendors or "hipcc" not in programs:
        return
    platform = case.variables.get("HIP_PLATFORM")
    is_for_nvcc = platform in ("nvidia", "nvcc")  # names: these are HIP_PLATFORM's values.
    if is_for_nvcc or (platform is None and "nvcc" in programs and case.purpose == "build"):
        yield finding(
            "hip-platform-nvcc",
            f"hipcc {'will' if platform else 'may'} hand its work to nvcc and compile for NVIDIA",
            setting(case, "HIP_PLATFORM")
            if platform
            else f"HIP_PLATFORM is unset, and {programs['nvcc'].path} exists.",
            fix=change_variables(case, {"HIP_PLATFORM": "amd"}),
            severity=build_severity(case) if platform else "warning",
        )
    if version := case.around.gcc_without_headers:
        install = system_install(case, {"apt": f"libstdc++-{version}-dev", "dnf": "libstdc++-devel"})
        summary = f"hipcc takes its C++ headers from the newest GCC, {version}, and they are not installed"
        yield finding(
            "missing-libstdcxx-dev", summary, fix=as_root("Install them.", install), severity=build_severity(case)
        )


def cmake_unfit(case: Case) -> Iterator[Finding]:
    """CMake is looked at only in a folder that has a CMakeLists.txt."""
    cmake = case.around.programs.get("cmake")
    if cmake is None or cmake.version is None or "amd" not in case.vendors:
        return
    if version_numbers(cmake.version) < _FIRST_CMAKE_WITH_HIP:
        summary = f"CMake {cmake.version} does not know HIP as a language; 3.21 does"
        yield finding(
            "cmake-too-old", summary, fix="Install a newer one: `pip install cmake`.", severity=build_severity(case)
        )
    roots = [toolkit.path for toolkit in case.snapshot.toolkits if toolkit.kind == "rocm" and toolkit.path != "/usr"]
    prefixes = case.variables.get("CMAKE_PREFIX_PATH", "")
    if roots and "rocm" not in prefixes and "hipcc" not in case.around.programs:
        fix = change_variables(case, {"CMAKE_PREFIX_PATH": path_starting_with(case, "CMAKE_PREFIX_PATH", roots[0])})
        summary = f"find_package(hip) does not look in {roots[0]}"
        yield finding(
            "cmake-cannot-find-hip", summary, fix=fix, severity="warning" if case.purpose == "build" else "note"
        )


def targets_unfit(case: Case) -> Iterator[Finding]:
    pattern = f"all|native|({vendor_record('amd').target_pattern})(:[a-z]+[+-])*"
    for name in _AMD_TARGET_VARIABLES:
        yield from target_list_unfit(case, name, ";, ", pattern, cause="hip-target-unknown", example="gfx1030;gfx1100")


CHECKS: Checks = {
    "libraries": (miopen_cannot_write, rocm_device_libraries_missing),
    "toolchain": (hipcc_unfit,),
    "compilers": (targets_unfit, cmake_unfit),
}
