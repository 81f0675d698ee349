"""Which target a Radeon poses as, whether the builds have code for it, and an integrated GPU in the way."""

from collections.abc import Iterator

from gpuup.catalog.finding import Finding, Remedy
from gpuup.catalog.targets import (
    OVERRIDE_VARIABLE,
    base_target,
    override_value,
    override_verdict,
    parse_override,
    target_version,
)
from gpuup.catalog.vendors import visibility_variables
from gpuup.doctor.case import Case, Checks, Fix, finding, named, titles
from gpuup.doctor.checks.builds import kernels_missing
from gpuup.doctor.checks.visibility import gpus_seen
from gpuup.doctor.fixes import change_variables, gpuup_command, replan, setting
from gpuup.support.text import listed
from gpuup.survey.environment.evidence import Kernels, Stack
from gpuup.survey.machine.facts import Gpu
from gpuup.survey.selection import override_variable, runtime_gpus, target_id


def integrated_gpu_in_the_way(case: Case) -> Iterator[Finding]:
    seen = gpus_seen(case, "amd", case.variables) if "amd" in case.vendors else []
    discrete = [gpu for gpu in runtime_gpus(case.snapshot, "amd") if not gpu.integrated]
    integrated = next((gpu for gpu in seen if gpu.integrated), None)
    if integrated is None or not discrete:
        return
    stacks = case.stacks_for("amd")
    verdicts = [stack.kernels_for(target_id(integrated, case.variables)) for stack in stacks]
    unserved = [stack for stack, kernels in zip(stacks, verdicts, strict=True) if kernels and kernels.serves is False]
    is_first, is_chosen = seen[0].integrated, all(gpu.integrated for gpu in seen)
    if not unserved and (not is_first or is_chosen):
        return
    changes: dict[str, str | None] = {name: None for name in visibility_variables() if name in case.variables}
    wanted = [gpu for gpu in seen if gpu in discrete] or discrete
    changes["ROCR_VISIBLE_DEVICES"] = ",".join(str(gpu.runtime_index) for gpu in wanted)
    # Ray refuses to start with the first variable alone.
    changes["HIP_VISIBLE_DEVICES"] = ",".join(map(str, range(len(wanted))))
    yield finding(
        "igpu-selected",
        f"the integrated {named(integrated)} is device 0, so {titles(stacks)} will not use the {discrete[0].name}"
        if is_first
        else f"the integrated {named(integrated)} is visible beside the {named(discrete[0])}",
        f"{titles(unserved)} has no code for it, and some HIP releases then fail on every GPU." if unserved else "",
        fix=change_variables(case, changes, "Hide the integrated GPU."),
        severity="error" if is_first and stacks else "warning",
        stacks=stacks,
    )


def override_unfit(case: Case) -> Iterator[Finding]:
    for gpu in {gpu.target: gpu for gpu in case.working_gpus("amd")}.values():
        name = override_variable(gpu, case.variables)
        if name is None or gpu.target is None:
            continue
        stacks, posed = case.stacks_for("amd"), parse_override(case.variables[name])
        fix = _override_fix(case, gpu, name)
        if posed is None:
            example = override_value(case.variables[name] if target_version(case.variables[name]) else gpu.target)
            summary = f"{setting(case, name)} is not a version such as {example}, so ROCm does not start"
            yield finding("malformed-gfx-override", summary, fix=fix, stacks=stacks)
            continue
        verdict = override_verdict(gpu.target, posed)
        if verdict == "unsafe" and any(_needs_to_pose(stack, gpu, posed, case) for stack in stacks):
            continue
        harmed = [stack for stack in stacks if _is_harmed(stack, gpu, case)]
        if verdict in ("wrong", "unsafe") or (verdict == "safe" and harmed):
            yield finding(
                "wrong-gfx-override",
                f"{setting(case, name)} makes the {named(gpu)} pose as {posed}",
                {
                    "wrong": f"It cannot run {posed}'s instructions: programs crash, hang or give wrong numbers.",
                    "unsafe": f"It runs only some of {posed}'s kernels: the others crash or give wrong numbers.",
                }.get(verdict, ""),
                f"{titles(harmed)} has code for {gpu.target} and none for {posed}." if harmed else "",
                fix=fix,
                severity="warning" if verdict == "unsafe" and not harmed else "error",
                stacks=stacks,
            )


def _own_kernels(stack: Stack, gpu: Gpu, case: Case) -> Kernels | None:
    plain = {name: value for name, value in case.variables.items() if not name.startswith(OVERRIDE_VARIABLE)}
    return stack.kernels_for(target_id(gpu, plain))


def _needs_to_pose(stack: Stack, gpu: Gpu, posed: str, case: Case) -> bool:
    """Return whether this build works on the GPU only as `posed`, by its binary or by the catalog."""
    from gpuup.catalog.builds import builds

    own, release = _own_kernels(stack, gpu, case), stack.version.partition("+")[0]
    known = (build.poses.get(gpu.target or "") for build in builds(stack.framework) if release in build.versions)
    return (own is not None and own.override == posed) or posed in known


def _is_harmed(stack: Stack, gpu: Gpu, case: Case) -> bool:
    own, posing = _own_kernels(stack, gpu, case), stack.kernels_for(target_id(gpu, case.variables))
    return bool(own and posing and own.serves is not False and posing.serves is False)


def _override_fix(case: Case, gpu: Gpu, name: str) -> Fix:
    needs = (_own_kernels(stack, gpu, case) for stack in case.stacks_for("amd"))
    if better := next((kernels.override for kernels in needs if kernels and kernels.override), None):
        return change_variables(case, {name: override_value(better)}).otherwise(Remedy(shell_variables={name: None}))
    return change_variables(case, {name: None})


def no_kernels(case: Case) -> Iterator[Finding]:
    return kernels_missing(case, "amd", _advice)


def _advice(case: Case, stack: Stack, gpu: Gpu, kernels: Kernels) -> tuple[str, Fix] | None:
    afresh = replan(case, [stack.framework], "Install the newest build that serves it:")
    if kernels.device_package_missing:
        text = f"Install it with its device-{gpu.target} extra:"
        return "rocm-device-package-missing", replan(case, [stack.framework], text)
    if kernels.override:
        is_alone = len({other.target for other in runtime_gpus(case.snapshot, "amd")}) <= 1
        name = override_variable(gpu, case.variables) or OVERRIDE_VARIABLE + ("" if is_alone else f"_{gpu.kfd_node}")
        text = f"It runs {kernels.override}'s code, which this build has. Let it pose as that:"
        fix = change_variables(case, {name: override_value(kernels.override)}, text)
        return "gfx-override-needed", fix.otherwise(*afresh.remedies)
    if any(base_target(built) == base_target(kernels.target) and ":" in built for built in kernels.built_for):
        unset = change_variables(case, {"HSA_XNACK": None}).otherwise(*afresh.remedies)
        return "xnack-mismatch", unset if "HSA_XNACK" in case.variables else afresh
    return None


def gfx803_results(case: Case) -> Iterator[Finding]:
    stacks = case.stacks_for("amd")
    if stacks and (cards := [gpu.name for gpu in case.working_gpus("amd") if gpu.target == "gfx803"]):
        unproven = [stack for stack in stacks if stack.framework not in case.settings.verified]
        if unproven:
            yield finding(
                "gfx803-wrong-results",
                f"on the {listed(cards)}, plain builds of rocBLAS and MIOpen give wrong numbers without an error",
                fix=Fix("Compare this build with the CPU's results:", (gpuup_command(case, "verify"),)),
                severity="warning",
                stacks=unproven,
            )


CHECKS: Checks = {"visibility": (override_unfit, integrated_gpu_in_the_way), "builds": (no_kernels, gfx803_results)}
