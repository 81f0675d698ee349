"""Intel's kernel driver, render nodes and compute runtime."""

from collections.abc import Iterator

from gpuup.catalog.finding import Finding
from gpuup.catalog.targets import target_info
from gpuup.doctor.case import Case, Checks, finding, named, titles
from gpuup.doctor.checks.access import barred_finding
from gpuup.doctor.checks.driver import HOST_PLAN, distinct_models, none_usable
from gpuup.doctor.checks.visibility import gpus_seen
from gpuup.doctor.fixes import as_root
from gpuup.support.text import listed, version_numbers
from gpuup.survey.selection import closed_nodes

_INTEL = "intel"


def no_kernel_driver(case: Case) -> Iterator[Finding]:
    for gpu in distinct_models(case.working_gpus(_INTEL)):
        if gpu.driver is not None:
            continue
        needed, running = target_info(gpu.target or "").first_kernel or "", case.host.kernel or ""
        fix = as_root("This prints what the machine needs:", HOST_PLAN, reboot=True)
        if running and version_numbers(running) < version_numbers(needed):
            summary = f"the {named(gpu)} needs the driver of Linux {needed}, and this is {running}"
            yield finding("intel-driver-too-old", summary, fix=fix)
        else:
            yield finding("no-gpu", f"neither xe nor i915 drives the {named(gpu)}", fix=fix)


def render_node_unreachable(case: Case) -> Iterator[Finding]:
    gpus = [gpu for gpu in case.working_gpus(_INTEL) if gpu.render_node]
    if gpus and (closed := closed_nodes(case.snapshot, gpus)):
        yield barred_finding(case, "render-node-permission", closed, titles(case.stacks_for(_INTEL)))
    elif gpus and case.host.container and all(case.lacks_node(gpu.render_node or "") for gpu in gpus):
        summary = f"this container was not given {listed(gpu.render_node or '' for gpu in gpus)}"
        yield finding("container-gpu-not-passed", summary, fix="Start the container with `--device /dev/dri`.")


def compute_runtime_fails(case: Case) -> Iterator[Finding]:
    if not case.gpus(_INTEL) or none_usable(case, _INTEL):
        return
    stacks = case.stacks_for(_INTEL)
    on_opencl = [stack for stack in stacks if stack.library("libopenvino")]
    on_level_zero = [stack for stack in stacks if stack not in on_opencl]
    fix = as_root("Install a current release of Intel's compute runtime. This prints the steps:", HOST_PLAN)
    drivers = case.around.opencl_drivers
    if on_opencl and drivers is not None and not any(_INTEL in path for path in drivers):
        summary = f"Intel's OpenCL driver is not installed, so {titles(on_opencl)} cannot use the GPU"
        evidence = "/etc/OpenCL/vendors has no file of Intel's."
        yield finding("intel-compute-runtime-missing", summary, evidence, fix=fix, stacks=on_opencl)
    answer = case.around.runtimes.get(_INTEL)
    if answer is None or answer.devices or (on_opencl and not on_level_zero):
        return
    outcome = f"so {titles(on_level_zero)} cannot use the GPU"
    if answer.failure:
        summary = f"Intel's Level Zero driver does not start, {outcome}"
        yield finding("intel-compute-runtime-missing", summary, answer.failure, fix=fix, stacks=on_level_zero)
    elif gpus_seen(case, _INTEL, case.variables) and not any(render_node_unreachable(case)):
        summary = f"Level Zero does not know the {listed(map(named, case.working_gpus(_INTEL)))}, {outcome}"
        evidence = f"zeInit answered {answer.status or 0:#x}, although the kernel drives the GPU and its node is open."
        yield finding("intel-driver-too-old", summary, evidence, answer.output, fix=fix, stacks=on_level_zero)


CHECKS: tuple[Checks, ...] = (
    {"driver": (no_kernel_driver,), "access": (render_node_unreachable,), "runtime": (compute_runtime_fails,)},
)
