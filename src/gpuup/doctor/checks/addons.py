"""Add-ons whose builds do not serve this machine, and Jupyter kernels that run another interpreter."""

import re
from collections.abc import Iterator

from gpuup.catalog.drivers import driver_runs
from gpuup.catalog.finding import Finding
from gpuup.catalog.packages import packages
from gpuup.catalog.targets import vendor_of
from gpuup.catalog.vendors import vendor_record
from gpuup.doctor.case import Case, Checks, Fix, finding
from gpuup.doctor.fixes import gpuup_command
from gpuup.support.text import listed, minor_version
from gpuup.survey.environment.evidence import AddOnCode

# These have the major release of CUDA in their names.
_NUMBERED_LIKE_CUDA = re.compile(r"lib(?:cudart|cublas|nvrtc)\.so\.(\d+)")


def addon_builds(case: Case) -> Iterator[Finding]:
    for addon in case.around.addons:
        host = case.stack(addon.host) if addon.host else None
        is_framework_at_fault = addon.host and not (host and host.vendor in case.vendors)
        if case.vendors and not is_framework_at_fault:
            yield from _faults(case, addon)


def _faults(case: Case, addon: AddOnCode) -> Iterator[Finding]:
    title, record = f"{addon.distribution} {addon.version}", packages().get(addon.name)
    makers = {vendor for target in addon.built_for if (vendor := vendor_of(target))}
    built_for = f"It is built for {listed(addon.built_for, 10)}."
    if not addon.has_gpu_code:
        # A package with "cpu" for a name was chosen for that.
        is_chosen = record is not None and addon.distribution in record.cpu_variants
        summary = f"{title} has no GPU code, so it runs only on the CPU"
        yield finding("extension-cpu-only", summary, fix=_anew(case, addon), severity="note" if is_chosen else "error")
    elif makers and not makers & case.vendors:
        # Packages that also compute on the CPU come with one vendor's code whatever the machine.
        if addon.kernels:
            summary = f"{title} has code only for GPUs made by {listed(vendor_record(name).title for name in makers)}"
            yield finding("extension-for-other-vendor", summary, built_for, fix=_anew(case, addon))
    elif not addon.host:  # The checks of its framework cover the others.
        yield from _unfit_alone(case, addon, title, built_for)


def _unfit_alone(case: Case, addon: AddOnCode, title: str, built_for: str) -> Iterator[Finding]:
    record, driver = packages().get(addon.name), case.snapshot.nvidia_version
    cause = (record.causes if record else {}).get("runtime_mismatch", "library-version-mismatch")
    releases = (found[1] for name in addon.runtime_libraries if (found := _NUMBERED_LIKE_CUDA.fullmatch(name)))
    if too_new := [release for release in releases if driver and not driver_runs(driver, f"{release}.0")]:
        summary = f"{title} is built for CUDA {too_new[0]}, which driver {driver} cannot run"
        yield finding(cause, summary, fix=_anew(case, addon))
    elif missing := [name for name, is_here in addon.runtime_libraries.items() if not is_here]:
        summary = f"{title} needs {listed(missing, 3)}, which neither this environment nor a toolkit has"
        yield finding(cause, summary, fix=_anew(case, addon))
    for kernels in addon.kernels:
        if kernels.serves is False and vendor_of(kernels.target) in case.vendors:
            summary = f"{title} has no code that {kernels.target} can run"
            yield finding("extension-no-kernels", summary, built_for, fix=_anew(case, addon))


def _anew(case: Case, addon: AddOnCode) -> Fix:
    return Fix("Install the build for this GPU:", (gpuup_command(case, "install", addon.folder or addon.name),))


def addons_for_another_series(case: Case) -> Iterator[Finding]:
    """Yield a finding for each add-on that needs another release of its framework, though its metadata allows any."""
    for record in (record for record in packages().values() if record.host and record.for_host):
        addon, host = case.package(record.name), case.stack(record.host or "")
        if not addon or not host or any(each.name == addon.name and each.problems for each in host.extensions):
            continue
        if (series := record.host_series_for(addon.version)) and series != minor_version(host.version):
            yield finding(
                record.causes.get("host_mismatch", "extension-torch-mismatch"),
                f"{addon.name} {addon.version} works only with {host.framework} {series}, not with {host.version}",
                fix=Fix("Uninstall it, or install a pair that fits:", (gpuup_command(case, "install", addon.name),)),
                stacks=[host],
            )


def jupyter_kernels(case: Case) -> Iterator[Finding]:
    kernels, environment = case.around.jupyter_kernels, case.environment
    if environment is None or environment.kind == "system":
        return
    # With no kernel for it, an environment that was set up for notebooks is not the one that they run in.
    is_unreachable = case.package("ipykernel") is not None and not any(kernel.runs_environment for kernel in kernels)
    for kernel in kernels:
        if kernel.runs_environment or not (
            kernel.is_own or kernel.notebooks or (is_unreachable and kernel.name == "python3")
        ):
            continue
        asked = f" {listed(kernel.notebooks, 3)} must then be switched to it." if kernel.notebooks else ""
        yield finding(
            "jupyter-other-interpreter",
            f"the Jupyter kernel {kernel.name} runs {kernel.python}, not this environment",
            f"It is described in {kernel.file}.",
            f"It is the kernel of {listed(kernel.notebooks, 3)}." if kernel.notebooks else "",
            fix=Fix(f"Register this environment as a kernel.{asked}", (gpuup_command(case, "install", "--jupyter"),)),
            severity="warning",
        )


CHECKS: Checks = {"builds": (addon_builds,), "packages": (addons_for_another_series, jupyter_kernels)}
