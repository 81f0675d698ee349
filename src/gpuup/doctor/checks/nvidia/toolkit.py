"""CUDA's kernels, libraries and compilers, as the installed builds and their extensions need them."""

import os
import re
from collections.abc import Iterator

from gpuup.catalog.drivers import driver_for_ptx
from gpuup.catalog.finding import Finding, Remedy
from gpuup.catalog.targets import target_info, target_version
from gpuup.catalog.terms import Severity
from gpuup.doctor.case import Case, Checks, Fix, finding, named, runtime_major
from gpuup.doctor.checks.builds import kernels_missing
from gpuup.doctor.checks.compilers import build_severity, target_list_unfit
from gpuup.doctor.checks.libraries import how_taken
from gpuup.doctor.fixes import (
    as_root,
    change_packages,
    change_variables,
    replan,
    setting,
    system_install,
    take_off_path,
)
from gpuup.support.text import listed, version_numbers
from gpuup.survey.environment.evidence import Kernels, Stack
from gpuup.survey.machine.facts import Gpu

_SHARE_PATHS = ("nvidia-cudnn", "nvidia-nccl", "nvidia-cusparselt", "nvidia-nvshmem")


def no_kernels(case: Case) -> Iterator[Finding]:
    return kernels_missing(case, "nvidia", _advice)


def _advice(case: Case, stack: Stack, gpu: Gpu, kernels: Kernels) -> tuple[str, Fix] | None:
    if kernels.ptx_refused:
        needed = driver_for_ptx(kernels.ptx_refused) or "a newer one"
        text = f"Upgrade the driver to {needed}, or install a build that needs no PTX:"
        return "driver-too-old-for-ptx", replan(case, [stack.framework], text)
    built, own = [target_version(target) for target in kernels.built_for], target_version(kernels.target)
    if not built or min(built) <= own <= max(built):
        return None
    cause = "gpu-too-old-for-wheel" if own < min(built) else "gpu-too-new-for-wheel"
    return cause, replan(case, [stack.framework], "Install the newest build that serves it:")


def mixed_cuda_wheels(case: Case) -> Iterator[Finding]:
    for name in _SHARE_PATHS:
        copies = [package for package in case.packages if re.fullmatch(rf"{name}-cu\d+", package.name)]
        stacks = case.stacks_in_use("nvidia")
        if len(copies) < 2 or not stacks:
            continue
        majors = {f"{name}-cu{runtime_major(stack)}" for stack in stacks}
        keep = [copy for copy in copies if copy.name in majors]
        fix = replan(case, [stack.framework for stack in stacks], "Install builds that agree on one CUDA version:")
        if len(keep) == 1:
            names, wanted = [copy.name for copy in copies], [f"{keep[0].name}=={keep[0].version}"]
            fix = change_packages(case, f"Keep only {keep[0].name}:", uninstall=names, install=wanted)
        yield finding(
            "mixed-cuda-major-wheels",
            f"{listed(copy.name for copy in copies)} install the same files, and the last one installed wins",
            fix=fix,
            severity="warning",
            stacks=stacks,
        )


def cudnn_too_old(case: Case) -> Iterator[Finding]:
    for stack in case.stacks_in_use("nvidia"):
        library = stack.library("libcudnn.so")
        major = runtime_major(stack)
        wheel = case.package(f"nvidia-cudnn-cu{major}")
        if library is None:
            continue
        version = wheel.version if wheel and "/nvidia/cudnn/" in library.path else stack.file_versions.get(library.name)
        askers = filter(None, (case.package(stack.package), case.package(f"{stack.framework}-cuda{major}-plugin")))
        texts = "\n".join(text for asker in askers for text in asker.requires)
        floor = re.search(rf"nvidia-cudnn-cu{re.escape(major)}[^;\n]*?[>=]=\s*(\d+\.\d+)", texts)
        if version and floor and version_numbers(version)[:2] < version_numbers(floor[1]):
            wanted = f"nvidia-cudnn-cu{major}>={floor[1]},<{version_numbers(floor[1])[0] + 1}"
            yield finding(
                "cudnn-older-than-compiled",
                f"{stack.title} was built with cuDNN {floor[1]} or later, and loads {version}",
                how_taken(case, library, None),
                fix=take_off_path(case, library.via, [os.path.dirname(library.path)])
                if library.via == "LD_LIBRARY_PATH" and library.shadowed
                else change_packages(case, "Upgrade it:", install=[wanted]),
                severity="error" if case.startup(stack).refuses_older_libraries else "warning",
                stacks=[stack],
            )


def ptxas_unfit(case: Case) -> Iterator[Finding]:
    for stack in case.stacks_in_use("nvidia"):
        if stack.xla is None:
            continue
        ptxas = stack.xla.ptxas
        # Without a ptxas, TensorFlow falls back on the driver's compiler.
        severity: Severity = "error" if case.startup(stack).needs_ptxas else "warning"
        if ptxas is None:
            yield finding(
                "ptxas-missing",
                f"{stack.title} will find the GPU and then fail to compile for it: there is no ptxas",
                f"XLA looks on PATH and under {listed(stack.xla.searched)}.",
                fix=_supply(case, stack),
                severity=severity,
                stacks=[stack],
            )
            continue
        for gpu in {gpu.target: gpu for gpu in case.working_gpus("nvidia") if gpu.target}.values():
            first = target_info(gpu.target or "").first_toolkit
            if first and ptxas.version and version_numbers(ptxas.version) < version_numbers(first):
                yield finding(
                    "ptxas-too-old",
                    f"{stack.title} compiles with ptxas {ptxas.version}, and the {named(gpu)} needs {first}",
                    f"It takes {ptxas.path}.",
                    fix=_supply(case, stack),
                    severity=severity,
                    stacks=[stack],
                )


def libdevice_missing(case: Case) -> Iterator[Finding]:
    for stack in case.stacks_in_use("nvidia"):
        if stack.xla and stack.xla.libdevice is None:
            yield finding(
                "libdevice-not-found",
                f"{stack.title} cannot compile functions such as exp and sin: there is no libdevice",
                f"XLA looks for nvvm/libdevice/libdevice.10.bc under {listed(stack.xla.searched)}.",
                fix=_supply(case, stack),
                stacks=[stack],
            )


def _supply(case: Case, stack: Stack) -> Fix:
    assert stack.xla is not None
    major = runtime_major(stack) or "12"
    wheel = f"nvidia-cuda-nvcc=={major}.*" if version_numbers(major) >= (13,) else f"nvidia-cuda-nvcc-cu{major}"
    install = change_packages(case, "Install NVIDIA's compiler into the environment:", install=[wheel])
    if stack.xla.from_triton:  # for a machine that reaches no index
        root = f"nvidia/cu{major}" if version_numbers(major) >= (13,) else "nvidia/cuda_nvcc"
        places = (f"{root}/bin/ptxas", f"{root}/nvvm/libdevice/libdevice.10.bc")
        install = install.otherwise(Remedy(copies=dict(zip(places, stack.xla.from_triton, strict=True))))
    variable = case.startup(stack).toolkit_variable
    if case.variables.get(variable):
        text = f"{setting(case, variable)} leads {stack.framework} away from the environment's own toolkit. Unset it."
        return change_variables(case, {variable: None}, text).otherwise(*install.remedies)
    if stack.xla.unused_toolkits:
        root = stack.xla.unused_toolkits[0]
        flags = f"{case.variables.get('XLA_FLAGS', '')} --xla_gpu_cuda_data_dir={root}".strip()
        change = {variable: root} if variable else {"XLA_FLAGS": flags}
        return change_variables(case, change, f"Point XLA to the toolkit in {root}.").otherwise(*install.remedies)
    return install


def nvcc_unfit(case: Case) -> Iterator[Finding]:
    nvcc, gcc = case.around.programs.get("nvcc"), case.around.programs.get("g++")
    if nvcc is None or nvcc.version is None or "nvidia" not in case.vendors:
        return
    release, found, severity = version_numbers(nvcc.version), f"nvcc is {nvcc.path}.", build_severity(case)
    for host in case.stacks_for("nvidia"):
        cause = case.startup(host).causes.get("compiler_other_version")
        if cause and host.runtime and version_numbers(host.runtime)[:1] != release[:1]:
            summary = (
                f"extensions cannot be compiled: nvcc is CUDA {nvcc.version}, and {host.title} is CUDA {host.runtime}"
            )
            fix = f"Install the CUDA {host.runtime} toolkit and point CUDA_HOME to it."
            yield finding(cause, summary, found, fix=fix, severity=severity)
    for gpu in {gpu.target: gpu for gpu in case.working_gpus("nvidia") if gpu.target}.values():
        info = target_info(gpu.target or "")
        summary = f"nvcc {nvcc.version} cannot compile for the {named(gpu)}"
        if release < version_numbers(info.first_toolkit or "0"):
            fix = f"Install the CUDA toolkit {info.first_toolkit} or later and point CUDA_HOME to it."
            yield finding("nvcc-too-old-for-gpu", summary, found, fix=fix, severity=severity)
        elif release > version_numbers(info.last_toolkit or "999"):
            fix = f"Install the CUDA toolkit {info.last_toolkit} and point CUDA_HOME to it."
            yield finding("nvcc-dropped-gpu", summary, found, fix=fix, severity=severity)
    newest = case.around.newest_gcc_for_nvcc
    if gcc and gcc.version and newest and version_numbers(gcc.version)[:1] > (newest,):
        yield finding(
            "gcc-unsupported-by-nvcc",
            f"nvcc {nvcc.version} takes GCC up to {newest}, and {gcc.path} is {gcc.version}",
            fix=as_root(
                f"Install GCC {newest}, and set CC=gcc-{newest}, CXX=g++-{newest} and CUDAHOSTCXX=g++-{newest}.",
                system_install(case, {"apt": f"g++-{newest}", "zypper": f"gcc{newest}-c++"}),
            ),
            severity=severity,
        )


def architectures_unfit(case: Case) -> Iterator[Finding]:
    pattern = r"(\d{1,2}\.\d[af]?|[A-Z][A-Za-z+]+)(\+PTX)?"
    return target_list_unfit(
        case, "TORCH_CUDA_ARCH_LIST", "; ", pattern, cause="bad-variable-value", example="8.6;9.0+PTX"
    )


CHECKS: Checks = {
    "packages": (mixed_cuda_wheels,),
    "builds": (no_kernels,),
    "libraries": (cudnn_too_old, ptxas_unfit, libdevice_missing),
    "toolchain": (nvcc_unfit,),
    "compilers": (architectures_unfit,),
}
