"""Intel's kernel driver, render nodes and compute runtime."""

import re
from collections.abc import Iterator

from gpuup.catalog.builds import builds, known_versions
from gpuup.catalog.finding import Finding
from gpuup.catalog.targets import target_info
from gpuup.catalog.vendors import vendor_record
from gpuup.doctor.case import Case, Checks, finding, named, titles
from gpuup.doctor.checks.access import barred_finding
from gpuup.doctor.checks.driver import HOST_PLAN, distinct_models, none_usable
from gpuup.doctor.checks.visibility import gpus_seen
from gpuup.doctor.fixes import as_root, change_variables, replan, setting
from gpuup.support.text import count, listed, version_numbers
from gpuup.survey.environment.evidence import Stack
from gpuup.survey.selection import closed_nodes

_INTEL = "intel"
_SELECTOR = "ONEAPI_DEVICE_SELECTOR"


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
    gpus = [gpu for gpu in case.working_gpus(_INTEL) if gpu.driver in vendor_record(_INTEL).kernel_drivers]
    nodes = [gpu.render_node for gpu in gpus if gpu.render_node]
    is_absent = bool(nodes) and all(map(case.lacks_node, nodes))
    if nodes and (closed := closed_nodes(case.snapshot, gpus)):
        yield barred_finding(case, "render-node-permission", closed, titles(case.stacks_for(_INTEL)))
    elif is_absent and case.host.container:
        summary = f"this container was not given {listed(nodes)}"
        yield finding("container-gpu-not-passed", summary, fix="Start the container with `--device /dev/dri`.")
    elif is_absent:
        summary = f"{gpus[0].driver} runs, but {listed(nodes)} cannot be seen from here"
        fix = as_root("In a sandbox, bind /dev/dri into it. Otherwise:", "sudo udevadm trigger")
        yield finding("render-node-permission", summary, fix=fix)
    elif gpus and not nodes and case.snapshot.origin != "described":
        summary = f"{gpus[0].driver} has taken the {named(gpus[0])}, and has made no render node for it"
        fix = as_root("The kernel's log says why it gave up:", f"sudo dmesg | grep {gpus[0].driver}")
        yield finding("no-gpu", summary, fix=fix)


def selector_names_no_gpu(case: Case) -> Iterator[Finding]:
    chosen = re.fullmatch(r"level_zero:(\d{1,4}(?:,\d{1,4})*)", case.variables.get(_SELECTOR, ""))
    if chosen is None:
        return
    stacks, seen = _on_level_zero(case), gpus_seen(case, _INTEL, case.variables)
    # Level Zero also numbers the graphics that no build serves.
    offered = len(seen) + len(case.snapshot.unserved_gpus)
    if stacks and seen and min(map(int, chosen[1].split(","))) >= offered:
        yield finding(
            "visible-devices-hides-gpu",
            f"{setting(case, _SELECTOR)} hides every GPU from {titles(stacks)}",
            f"Level Zero offers {count(offered, 'GPU')}, numbered from 0.",
            fix=change_variables(case, {_SELECTOR: None}),
            stacks=stacks,
        )


def release_too_old(case: Case) -> Iterator[Finding]:
    """gpuup cannot read the kernels of these builds, so the catalog's word stands in, and gives only a warning."""
    for stack in _on_level_zero(case):
        for gpu in distinct_models(case.working_gpus(_INTEL)):
            serving = (build for build in builds(stack.framework) if gpu.target in build.targets)
            first = min((known_versions(build)[0] for build in serving), default=None)
            if first and version_numbers(stack.version)[:2] < first.release[:2]:
                yield finding(
                    "intel-gpu-not-served",
                    f"{stack.title} probably does not work on the {named(gpu)}",
                    f"The first release that is known to serve it is {first}.",
                    fix=replan(case, [f"{stack.framework}>={first}"], "Install a newer one:"),
                    severity="warning",
                    stacks=[stack],
                )


def _on_level_zero(case: Case) -> list[Stack]:
    """Return the frameworks that do not reach the GPU through OpenVINO, and so through OpenCL."""
    return [stack for stack in case.stacks_for(_INTEL) if not stack.library("libopenvino")]


def compute_runtime_fails(case: Case) -> Iterator[Finding]:
    if not case.gpus(_INTEL) or none_usable(case, _INTEL):
        return
    on_level_zero = _on_level_zero(case)
    on_opencl = [stack for stack in case.stacks_for(_INTEL) if stack not in on_level_zero]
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
    {
        "driver": (no_kernel_driver,),
        "access": (render_node_unreachable,),
        "runtime": (compute_runtime_fails,),
        "visibility": (selector_names_no_gpu,),
        "builds": (release_too_old,),
    },
)
