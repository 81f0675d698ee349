"""The driver's own library, and what `cuInit` answered."""

import os
from collections.abc import Iterator

from gpuup.catalog.drivers import cuda_of_driver, driver_runs, minimum_driver
from gpuup.catalog.finding import Finding, Remedy
from gpuup.catalog.vendors import visibility_variables
from gpuup.doctor.case import Case, Checks, Fix, finding, titles
from gpuup.doctor.fixes import (
    as_root,
    change_variables,
    correct_or_unset,
    package_manager,
    path_starting_with,
    preloading,
    replan,
    setting,
    system_install,
    take_off_path,
)
from gpuup.support.text import version_numbers
from gpuup.survey.environment.evidence import Failure, RuntimeAnswer, Stack

# CUresult, from cuda.h.
_STUB, _BUSY, _NOT_READY, _MISMATCH, _COMPAT_REFUSED, _UNKNOWN = 34, 46, 802, 803, 804, 999
_OUT_OF_MEMORY = 2


def stub_libcuda(case: Case) -> Iterator[Finding]:
    if not case.gpus("nvidia"):
        return
    seen = [(stack, failure) for stack, failure in _libcuda_failures(case) if failure.problem.trouble == "stub"]
    answer = next((answer for answer in case.runtime_answers("nvidia") if answer.status == _STUB), None)
    taken = seen[0][1].problem.taken if seen else None
    path = taken.path if taken else answer.library if answer else None
    if path is None:
        return
    stacks = [stack for stack, _ in seen] or case.stacks_for("nvidia")
    real = next((failure.problem.better for _, failure in seen if failure.problem.better), None)
    if taken and taken.via not in ("LD_LIBRARY_PATH", "LD_PRELOAD"):
        fix = as_root(f"Delete {path}, or take its folder out of /etc/ld.so.conf.d; then:", "sudo ldconfig")
        if real:
            fix = fix.after(preloading(case, stacks, [real]))
    elif os.path.basename(path) in case.variables.get("LD_PRELOAD", ""):
        fix = take_off_path(case, "LD_PRELOAD", [path])
    else:
        fix = take_off_path(case, "LD_LIBRARY_PATH", [os.path.dirname(path)])
    yield finding(
        "stub-libcuda",
        f"the CUDA toolkit's stub is loaded in place of the driver, so {titles(stacks)} cannot use the GPU",
        f"libcuda.so.1 resolves to {path}" + (f", by {taken.via}." if taken else "."),
        "A stub is only for linking against: every call to it fails.",
        f"The driver's own is {real}." if real else "",
        fix=fix,
        stacks=stacks,
    )


def libcuda_unusable(case: Case) -> Iterator[Finding]:
    answer = case.snapshot.cuda
    if not case.gpus("nvidia") or answer is None:
        return
    failures = [pair for pair in _libcuda_failures(case) if pair[1].problem.trouble != "stub"]
    stacks = [stack for stack, _ in failures]
    if not failures and (answer.library or case.stacks_for("nvidia")):
        return
    taken = next((failure.problem.taken for _, failure in failures if failure.problem.taken), None)
    copy = next((path for _, failure in failures for path in failure.elsewhere), None)
    summary = f"the driver's libcuda.so.1 cannot be loaded, so {titles(stacks)} cannot use the GPU"
    if taken and taken.via == "LD_LIBRARY_PATH":
        fix = take_off_path(case, "LD_LIBRARY_PATH", [os.path.dirname(taken.path)])
        yield finding("shadowed-library", summary, f"{taken.path} is taken.", answer.failure, fix=fix, stacks=stacks)
        return
    if copy:
        folders = path_starting_with(case, "LD_LIBRARY_PATH", os.path.dirname(copy))
        fix = change_variables(case, {"LD_LIBRARY_PATH": folders}, f"Put {os.path.dirname(copy)} on LD_LIBRARY_PATH.")
        remedies = (preloading(case, stacks, [copy]), Remedy(shell_variables={"LD_LIBRARY_PATH": folders}))
        fix = Fix(fix.text, fix.commands, remedies)
    elif case.host.wsl:
        fix = Fix("Install NVIDIA's current driver on Windows and run `wsl --shutdown`. Install no driver inside WSL.")
    elif case.host.container:
        fix = Fix("Start the container with `--gpus all`, which mounts the host's driver libraries into it.")
    else:
        fix = as_root("Install the driver's CUDA library, in the driver's version.", _install_libcuda(case))
    yield finding(
        "wsl-libcuda-not-found" if case.host.wsl else "libcuda-missing",
        summary,
        answer.failure,
        f"It lies at {copy}, where the loader does not look." if copy else "",
        fix=fix,
        stacks=stacks,
    )


def _install_libcuda(case: Case) -> str | None:
    driver = case.snapshot.nvidia_driver
    if driver is None or package_manager(case) is None:
        return "gpuup host"
    is_ubuntu = "ubuntu" in (case.host.distribution, *case.host.distribution_like)
    apt = f"libnvidia-compute-{driver.version.partition('.')[0]}" if is_ubuntu else "libcuda1"
    dnf = "xorg-x11-drv-nvidia-cuda" if case.host.distribution == "fedora" else "nvidia-driver-cuda"
    return system_install(case, {"apt": apt, "dnf": dnf, "pacman": "nvidia-utils"}) or "gpuup host"


def driver_library_mismatch(case: Case) -> Iterator[Finding]:
    driver = case.snapshot.nvidia_driver
    if not case.gpus("nvidia"):
        return
    answer = next(
        (each for each in case.runtime_answers("nvidia") if each.status in (_MISMATCH, _COMPAT_REFUSED)), None
    )
    folder = os.path.dirname(answer.library or "") if answer else ""
    on_path = folder in map(os.path.normpath, case.variables.get("LD_LIBRARY_PATH", "").split(":"))
    stacks = case.stacks_for("nvidia")
    if answer and ("compat" in folder or on_path):
        refused = answer.status == _COMPAT_REFUSED
        taken = next((library for stack in stacks if (library := stack.library("libcuda.so"))), None)
        folder = os.path.dirname(taken.path) if taken else folder
        yield finding(
            "forward-compat-unsupported-gpu" if refused else "cuda-compat-shadows-driver",
            "another libcuda is loaded in place of the driver's, and "
            + ("only data-centre GPUs allow that" if refused else "it does not fit the kernel module"),
            f"{answer.library} was loaded; the kernel module is {driver.version if driver else 'another version'}.",
            _said(answer),
            fix=take_off_path(case, "LD_LIBRARY_PATH", [folder])
            if on_path or (taken and taken.via == "LD_LIBRARY_PATH")
            else as_root(f"Remove the cuda-compat package, or {folder} from /etc/ld.so.conf.d; then:", "sudo ldconfig"),
            stacks=stacks,
        )
    elif answer or (driver and driver.loaded and driver.library_version):
        works = bool(case.snapshot.cuda and case.snapshot.cuda.devices)
        yield finding(
            "driver-library-mismatch",
            "the NVIDIA driver was updated, and the old kernel module is still loaded",
            f"The module is {driver.version}; the libraries are {driver.library_version}."
            if driver and driver.library_version
            else "",
            _said(answer) if answer else "",
            fix=as_root("Reboot. If it remains, two versions are installed: remove the older one.", reboot=True),
            severity="warning" if works else "error",
        )


def driver_too_old(case: Case) -> Iterator[Finding]:
    driver = case.snapshot.nvidia_driver
    if driver is None or not case.gpus("nvidia") or case.host.jetson:
        return
    for stack in case.stacks_for("nvidia"):
        answer = stack.cuda or case.snapshot.cuda
        # A forward-compatibility package raises what libcuda serves above the kernel module's version.
        serves = answer.cuda_version if answer and answer.status == 0 else None
        if not stack.runtime or (
            version_numbers(serves)[:1] >= version_numbers(stack.runtime)[:1]
            if serves
            else driver_runs(driver.version, stack.runtime)
        ):
            continue
        floor = minimum_driver(stack.runtime)
        upgrade = f"upgrade the driver to {floor} or newer" if floor else "upgrade the driver"
        yield finding(
            "driver-too-old",
            f"{stack.title} is built for CUDA {stack.runtime}, which driver {driver.version} cannot run",
            f"This driver serves CUDA {serves or cuda_of_driver(driver.version) or 'releases'} and older.",
            fix=replan(case, [stack.framework], f"Either {upgrade}, or install the newest build that this one runs:"),
            stacks=[stack],
        )


def cuda_does_not_start(case: Case) -> Iterator[Finding]:
    if not case.gpus("nvidia"):
        return
    for answer in case.runtime_answers("nvidia"):
        if answer.library and answer.status not in (_STUB, _MISMATCH, _COMPAT_REFUSED) and not answer.devices:
            yield _cuda_failure(case, answer)
            return


def _cuda_failure(case: Case, answer: RuntimeAnswer) -> Finding:
    said = _said(answer)
    name = answer.starts_without
    # A value that hides every GPU by the documented rules has a finding of its own.
    if name and name in case.variables and any(gpu.vendor == "nvidia" for gpu in case.visible):
        stacks = case.stacks_for("nvidia")
        return finding(
            "visible-devices-hides-gpu" if name in visibility_variables() else "bad-variable-value",
            f"{setting(case, name)} keeps {titles(stacks)} off the GPU",
            f"{said} Without that variable it finds the GPU.",
            fix=correct_or_unset(case, name),
            stacks=stacks,
        )
    if answer.status == _NOT_READY:
        fix = as_root(
            "Install Fabric Manager in the driver's exact version, and start it:",
            "sudo systemctl enable --now nvidia-fabricmanager",
        )
        return finding("fabric-manager-not-running", "the GPUs' NVSwitch fabric is not up", said, fix=fix)
    if answer.status == _UNKNOWN and case.lacks_node("/dev/nvidia-uvm") and not case.host.wsl:
        fix = as_root("Load the module and make its node, on the host:", "sudo nvidia-modprobe -u -c=0")
        return finding("uvm-not-loaded", "/dev/nvidia-uvm is missing, and CUDA needs it", said, fix=fix)
    if answer.status == _UNKNOWN and not case.host.wsl:
        fix = as_root(
            "Close the programs that use CUDA and reload the module, or reboot:",
            "sudo rmmod nvidia_uvm",
            "sudo modprobe nvidia_uvm",
        )
        summary = "the driver runs but CUDA does not start, as when a suspend has left nvidia_uvm broken"
        return finding("uvm-broken-after-suspend", summary, said, fix=fix)
    if answer.status == _BUSY:
        return finding(
            "gpu-busy", "the GPU admits no further process", said, fix="`nvidia-smi` shows which one holds it."
        )
    if any(gpu.partition_mode == "MIG" and gpu.partition is None for gpu in case.gpus("nvidia")):
        fix = as_root("Create an instance, or turn MIG off. This lists the profiles:", "sudo nvidia-smi mig -lgip")
        return finding("mig-no-instance", "MIG is on, and the GPU has no instance to compute on", said, fix=fix)
    return finding(
        "runtime-does-not-start",
        f"CUDA {'finds no GPU' if answer.status in (0, 100) else 'does not start'}: {said.rstrip('.')}",
        f"The driver's library is {answer.library}.",
        "A limit on virtual memory (`ulimit -v`) has this effect." if answer.status == _OUT_OF_MEMORY else "",
        answer.output,
        fix=as_root("The kernel's log may have the reason:", "sudo dmesg | gpuup explain"),
    )


def _libcuda_failures(case: Case) -> list[tuple[Stack, Failure]]:
    pairs = ((stack, failure) for stack in case.stacks for failure in stack.failures)
    return [(stack, failure) for stack, failure in pairs if failure.problem.name == "libcuda.so.1"]


def _said(answer: RuntimeAnswer) -> str:
    if answer.status is None:
        return f"cuInit did not answer: {answer.failure}."
    return f"cuInit gave {answer.status_name or 'error'} ({answer.status})."


CHECKS: Checks = {
    "runtime": (stub_libcuda, driver_library_mismatch, libcuda_unusable, cuda_does_not_start, driver_too_old)
}
