"""A GPU that its kernel driver does not serve, or that has no room."""

from collections.abc import Iterator, Sequence

from gpuup.catalog.finding import Finding
from gpuup.catalog.terms import Vendor
from gpuup.catalog.vendors import vendor_record
from gpuup.doctor.case import Case, Checks, finding, named
from gpuup.doctor.fixes import as_root, system_install
from gpuup.support.text import format_size, listed
from gpuup.survey.machine.facts import Gpu

HOST_PLAN = "gpuup host"
_LEAST_FREE_MEMORY = 512 << 20  # a context and the libraries' handles take about this


def no_gpu(case: Case) -> Iterator[Finding]:
    if case.snapshot.gpus or case.host.wsl:
        return
    if case.host.login_node:
        fix = "Run it inside a job that has a GPU, for example under `srun --gpus=1`."
        yield finding("no-gpu", "this is a login node without a GPU", fix=fix, severity="note")
    elif case.host.container and case.snapshot.nvidia_driver is None and "NVIDIA_VISIBLE_DEVICES" in case.variables:
        yield finding(
            "container-gpu-not-passed",
            "this container's image is made for an NVIDIA GPU, and none is to be seen",
            fix="If the host has one, start the container with `--gpus all`.",
            severity="note",
        )
    else:
        unserved = case.snapshot.unserved_gpus
        why = f"{unserved[0]} is not served" if unserved else "this machine has no GPU"
        yield finding("no-gpu", f"{why}, so everything runs on the CPU", fix="", severity="note")


def kernel_complaints(case: Case) -> Iterator[Finding]:
    """The kernel's own words, where a GPU is out of action."""
    if not case.around.kernel_messages or not any(none_usable(case, vendor) for vendor in case.vendors):
        return
    from gpuup.explain.reading import explain_text

    for found in explain_text("\n".join(case.around.kernel_messages)).findings:
        if found.certainty == "certain" and found.severity == "error":
            quotes = (f"kernel log: {line.partition(': ')[2]}" for line in found.evidence)
            yield finding(found.id, found.summary, *quotes, fix=as_root(found.fix))


def held_by_another_driver(case: Case) -> Iterator[Finding]:
    for vendor in sorted(case.vendors):
        for gpu in distinct_models(case.gpus(vendor)):
            if gpu.driver in ("vfio-pci", "pci-stub", *vendor_record(vendor).rival_drivers):
                yield finding(
                    "gpu-bound-to-vfio",
                    f"{gpu.driver} holds the {gpu.name}, so {vendor_record(vendor).kernel_drivers[0]} cannot",
                    f"PCI device {gpu.pci_address}" if gpu.pci_address else "",
                    fix=as_root(
                        f"Take its id out of the {gpu.driver} options in /etc/modprobe.d and on the kernel's command "
                        "line, and reboot.",
                        reboot=True,
                    ),
                    severity="error" if none_usable(case, vendor) else "note",
                )


def module_not_loaded(case: Case, vendor: Vendor, *, was_installed: bool, evidence: str = "") -> Iterator[Finding]:
    """Yield the reasons why the vendor's kernel module is not running, and then that finding itself."""
    if case.host.wsl or case.host.jetson or not none_usable(case, vendor):
        return
    record = vendor_record(vendor)
    module, cause = record.kernel_drivers[0], record.causes["module_not_loaded"]
    yield from _reasons_for_no_module(case, vendor, was_installed)
    gpus = listed(named(gpu) for gpu in case.gpus(vendor))
    where = " on the host, outside this container" if case.host.container else ""
    if was_installed or module in (case.around.module_files or {}):
        text = f"Load it{where}. If that fails, `sudo dmesg | gpuup explain` names the reason."
        summary = f"the {module} kernel module is not loaded, so nothing drives the {gpus}"
        yield finding(cause, summary, evidence, fix=as_root(text, f"sudo modprobe {module}"))
    else:
        fix = as_root(f"Install the driver{where}. This prints the steps:", HOST_PLAN, reboot=True)
        yield finding(cause, f"no {record.title} driver is installed for the {gpus}", fix=fix)


def _reasons_for_no_module(case: Case, vendor: Vendor, was_installed: bool) -> Iterator[Finding]:
    module, host, files = vendor_record(vendor).kernel_drivers[0], case.host, case.around.module_files
    file = (files or {}).get(module, "")
    if module in host.blacklisted_modules:
        yield finding(
            vendor_record(vendor).causes["module_blacklisted"],
            f"the {module} kernel module is blacklisted",
            fix=as_root(
                "Delete the line that bars it, in /etc/modprobe.d or on the kernel's command line; then load it:",
                f"grep -rn 'blacklist {module}' /etc/modprobe.d /usr/lib/modprobe.d",
                f"sudo modprobe {module}",
            ),
        )
    elif files is not None and not file and was_installed:
        yield from _not_built(case, module)
    elif host.secure_boot and (was_installed or file) and not file.startswith("kernel/drivers/gpu/"):
        yield finding(
            "secure-boot-unsigned-module",
            f"Secure Boot is on and the {module} module did not load: most likely its signing key is not enrolled",
            f"The module is {file}." if file else "",
            f"`sudo modprobe {module}` confirms it by answering: Key was rejected by service.",
            fix=as_root(
                "Enrol the key that signs locally built modules, reboot, and confirm it on the blue MOK screen.",
                f"sudo mokutil --import {_signing_key(case)}",
                reboot=True,
            ),
        )


def _not_built(case: Case, module: str) -> Iterator[Finding]:
    kernel = case.host.kernel
    headers = {"apt": f"linux-headers-{kernel}", "dnf": f"kernel-devel-{kernel}", "pacman": "linux-headers"}
    rebuild = ("sudo dkms autoinstall", f"sudo modprobe {module}")
    summary = f"there is no {module} module for the running kernel, {kernel}"
    if case.around.has_kernel_headers is False:
        install = system_install(case, headers | {"zypper": "kernel-default-devel"})
        fix = as_root("Install this kernel's headers, then build and load the module:", install, *rebuild)
        yield finding("kernel-headers-missing", summary, "Its headers are missing, so DKMS cannot build one.", fix=fix)
    else:
        text = "Build and load it. If the build fails, this kernel is too new for the driver: boot the previous one."
        yield finding("module-not-built-for-kernel", summary, fix=as_root(text, *rebuild))


def _signing_key(case: Case) -> str:
    family = {case.host.distribution, *case.host.distribution_like}
    if "ubuntu" in family:
        return "/var/lib/shim-signed/mok/MOK.der"
    return "/etc/pki/akmods/certs/public_key.der" if case.host.distribution == "fedora" else "/var/lib/dkms/mok.pub"


def gpu_is_full(case: Case) -> Iterator[Finding]:
    if gpu := case.first_gpu:
        total, used = gpu.memory_bytes or 0, gpu.memory_used_bytes or 0
        tool = vendor_record(gpu.vendor).process_list_command
        if not gpu.integrated and total - used < min(_LEAST_FREE_MEMORY, total // 10):
            yield finding(
                "gpu-out-of-memory",
                f"other programs hold {format_size(used)} of the {format_size(total)} of GPU {gpu.index}",
                fix=f"`{tool}` shows which. JAX and TensorFlow take most of a GPU's memory as they start.",
                severity="warning",
            )


def none_usable(case: Case, vendor: Vendor) -> bool:
    """Return whether the vendor has GPUs here, and no driver offers one of them to programs."""
    gpus = case.gpus(vendor)
    return bool(gpus) and all(gpu.runtime_index is None for gpu in gpus)


def is_confined(case: Case) -> bool:
    """A container or a job sees the host's other GPUs on the bus, and is not meant to use them."""
    return bool(case.host.container or case.host.scheduler)


def distinct_models(gpus: Sequence[Gpu]) -> list[Gpu]:
    return list({(gpu.name, gpu.driver, gpu.runtime_index is None): gpu for gpu in gpus}.values())


CHECKS: Checks = {"driver": (no_gpu, kernel_complaints, held_by_another_driver), "runtime": (gpu_is_full,)}
