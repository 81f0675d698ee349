"""NVIDIA's kernel module and device nodes."""

from collections.abc import Iterator

from gpuup.catalog.drivers import branch_of
from gpuup.catalog.finding import Finding
from gpuup.catalog.targets import target_info
from gpuup.catalog.terms import Severity
from gpuup.doctor.case import Case, Checks, finding, named, nvidia_cards, titles
from gpuup.doctor.checks.access import barred_finding, groups_to_join
from gpuup.doctor.checks.driver import HOST_PLAN, distinct_models, is_confined, module_not_loaded, none_usable
from gpuup.doctor.fixes import as_root, change_variables, path_starting_with
from gpuup.support.text import listed


def nouveau_in_use(case: Case) -> Iterator[Finding]:
    for gpu in distinct_models(case.gpus("nvidia")):
        if gpu.driver in ("nouveau", "nova_core", "NovaCore"):
            text = "Install NVIDIA's driver, which also blacklists this one, and reboot. This prints the steps:"
            summary = f"{gpu.driver} drives the {gpu.name}, and CUDA cannot use that driver"
            yield finding("nouveau-in-use", summary, fix=as_root(text, HOST_PLAN, reboot=True))


def nvidia_not_loaded(case: Case) -> Iterator[Finding]:
    driver = case.snapshot.nvidia_driver
    if driver is None or not driver.loaded:
        installed = f"Driver {driver.version} is installed." if driver else ""
        yield from module_not_loaded(case, "nvidia", was_installed=driver is not None, evidence=installed)


def nvidia_driver_unfit(case: Case) -> Iterator[Finding]:
    driver = case.snapshot.nvidia_driver
    if driver is None or case.host.wsl or case.host.jetson:
        return
    branch = branch_of(driver.version)
    fix = as_root("Install a driver that supports it, and reboot. This prints the steps:", HOST_PLAN, reboot=True)
    severity: Severity = "error" if none_usable(case, "nvidia") else "warning"
    for gpu in distinct_models(case.gpus("nvidia")):
        if gpu.runtime_index is not None or gpu.target is None or not branch:
            continue
        info = target_info(gpu.target)
        if bound := info.driver_needed(branch):
            summary = f"driver {driver.version} does not support the {named(gpu)}, which needs branch {bound}"
            yield finding("driver-dropped-gpu", summary, fix=fix, severity=severity)
        elif driver.module and info.modules and driver.module not in info.modules:
            summary = (
                f"the {named(gpu)} needs the {info.modules[0]} kernel module, and the {driver.module} one is loaded"
            )
            yield finding("nvidia-open-module-needed", summary, fix=fix, severity=severity)


def nvidia_gpu_refused(case: Case) -> Iterator[Finding]:
    driver = case.snapshot.nvidia_driver
    if driver is None or not driver.loaded or case.host.wsl or case.host.jetson:
        return
    for gpu in distinct_models(
        [gpu for gpu in case.gpus("nvidia") if gpu.driver is None and gpu.runtime_index is None]
    ):
        is_alone = none_usable(case, "nvidia")
        if gpu.pci_address and (is_alone or not is_confined(case)):
            yield finding(
                "driver-did-not-take-gpu",
                f"the NVIDIA driver is loaded but did not take the {named(gpu)}",
                fix=as_root("The kernel's log has the reason:", "sudo dmesg | gpuup explain"),
                severity="error" if is_alone else "warning",
            )


def nvidia_not_passed(case: Case) -> Iterator[Finding]:
    driver = case.snapshot.nvidia_driver
    if not (case.host.container and case.gpus("nvidia")) or case.host.wsl or case.host.jetson:
        return
    was_bound = (driver and driver.loaded) or any(gpu.driver == "nvidia" for gpu in case.gpus("nvidia"))
    answer = case.snapshot.cuda
    if not was_bound or (answer and answer.devices):
        return
    nvml_answered = any(gpu.memory_used_bytes is not None for gpu in case.gpus("nvidia"))
    capabilities = case.variables.get("NVIDIA_DRIVER_CAPABILITIES", "all").split(",")
    has_card = bool(nvidia_cards(case.host.device_nodes))
    if not nvml_answered and (case.lacks_node("/dev/nvidiactl") or (case.node("/dev/nvidiactl") and not has_card)):
        option = "--device nvidia.com/gpu=all" if case.host.container == "podman" else "--gpus all"
        option = "--nv" if case.host.container in ("apptainer", "singularity") else option
        yield finding(
            "container-gpu-not-passed",
            "this container was started without the GPU",
            "The host's driver runs, but no /dev/nvidia0 is here.",
            fix=f"Start it again with `{option}`. The host needs the NVIDIA Container Toolkit; in Kubernetes, ask for "
            "the resource nvidia.com/gpu.",
        )
    elif answer and answer.library is None and not {"all", "compute", ""} & set(capabilities):
        yield finding(
            "container-gpu-not-passed",
            "this container was given the GPU without the driver's CUDA library",
            f"NVIDIA_DRIVER_CAPABILITIES is {','.join(capabilities)}.",
            fix="Start it again with `-e NVIDIA_DRIVER_CAPABILITIES=compute,utility`.",
        )


def nvidia_nodes_barred(case: Case) -> Iterator[Finding]:
    if not case.gpus("nvidia") or case.host.wsl:
        return
    nodes = [node for node in case.host.device_nodes if node.path.startswith(("/dev/nvidia", "/dev/nvmap"))]
    cards = nvidia_cards(nodes)
    shared = [node for node in nodes if node.path in ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvmap")]
    barred = [node for node in shared if not node.accessible]
    barred += cards if not any(node.accessible for node in cards) else []
    if not barred or (case.snapshot.cuda and case.snapshot.cuda.devices):
        return
    if case.host.container and not groups_to_join(case, barred) and not case.host.selinux:
        yield finding(
            "container-cgroup-reload",
            f"this container may no longer open {listed(node.path for node in barred)}",
            "The files' modes allow it, so the container's device cgroup is what refuses.",
            fix="Restart the container. To keep it from recurring, pass the GPU by CDI: `--device nvidia.com/gpu=all`.",
        )
    else:
        yield barred_finding(case, "nvidia-device-permission", barred, titles(case.stacks_for("nvidia")))


def wsl_linux_driver(case: Case) -> Iterator[Finding]:
    answer = case.snapshot.cuda
    if not (case.host.wsl and answer and answer.library and answer.status not in (0, None, 34)):
        return
    if not answer.library.startswith("/usr/lib/wsl/") and not case.host.container:
        yield finding(
            "wsl-linux-driver-installed",
            "a Linux driver's libcuda hides the one that Windows provides",
            f"{answer.library} was loaded, and cuInit gave {answer.status_name or answer.status}.",
            fix=change_variables(
                case,
                {"LD_LIBRARY_PATH": path_starting_with(case, "LD_LIBRARY_PATH", "/usr/lib/wsl/lib")},
                "Uninstall the package that owns that file: WSL needs no Linux driver. Until then:",
            ),
        )


CHECKS: Checks = {
    "driver": (nouveau_in_use, nvidia_driver_unfit, nvidia_not_loaded, nvidia_gpu_refused),
    "access": (nvidia_not_passed, nvidia_nodes_barred, wsl_linux_driver),
}
