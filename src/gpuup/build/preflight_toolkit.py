"""Whether the toolkit and the revisions can serve the GPUs, and which build to run instead if they cannot."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from gpuup.binaries.scan import scan
from gpuup.binaries.verdict import judge
from gpuup.build.findings import errors_in, finding
from gpuup.build.order import BuildOrder, Item, as_image, command_line
from gpuup.build.plan import BuildPlan, RecipeJob, best_release, refused_targets, wanted_toolkit
from gpuup.build.sdk import Sdk
from gpuup.catalog.finding import Finding
from gpuup.catalog.recipes import Revision, recipes
from gpuup.catalog.targets import OVERRIDE_VARIABLE, best_fit, target_info, target_version
from gpuup.explain.reading import explain_text
from gpuup.extensions.hip_layout import existing
from gpuup.process.run import run
from gpuup.support.text import matches
from gpuup.survey.snapshot import MachineChoice

_KERNEL = "#include <cmath>\n__global__ void wave(float* x) { x[threadIdx.x] = sinf(x[threadIdx.x]); }\n"


def toolkit_findings(plan: BuildPlan) -> Iterator[Finding]:
    if (sdk := plan.sdk) is None:
        return
    yield from sdk.cautions(plan.goal.targets)
    for job in plan.jobs:
        if job.nearest:
            yield from _revision(plan, sdk, job, job.nearest)
    if not sdk.found and not plan.order.in_container:
        yield finding(
            sdk.record.causes["compiler_missing"],
            f"This machine has no {sdk.record.platform_title} with {sdk.record.compiler}",
            [f"It is neither on PATH nor in {sdk.root}. The plan assumes {sdk.title} there."],
            *other_toolkit(plan, f"{sdk.title} with its development packages"),
        )
    elif refusals := sdk.refusals(plan.goal.targets):
        for cause, summary, instead in refusals:
            yield finding(cause, summary, [sdk.root], *other_toolkit(plan, instead))
    else:
        yield from _tiny_kernel(plan, sdk)
        yield from _libraries(plan, sdk)


def in_container(plan: BuildPlan) -> BuildOrder | None:
    """Return the same build in a development image, with the libraries that it lacks, if the catalog has one."""
    sdk = best_release(plan.order, plan.goal) if plan.sdk and not plan.order.in_container else None
    if sdk is None or not sdk.image:
        return None
    return _with_libraries(as_image(plan.order), _lacking_kernels(plan, replace(sdk, found=False)))


def other_toolkit(plan: BuildPlan, instead: str) -> tuple[str, list[str]]:
    """Return a fix and its commands. `instead` names the toolkit to install."""
    if order := in_container(plan):
        return f"Build in a development image whose toolkit suits. Or install {instead}.", [command_line(order)]
    return f"Install {instead}, and name it with --toolkit DIR.", []


def _revision(plan: BuildPlan, sdk: Sdk, job: RecipeJob, revision: Revision) -> Iterator[Finding]:
    if refused := refused_targets(revision, plan.goal):
        yield finding(
            "build-needs-patches",
            f"{job.name} {job.version} does not compile for {' '.join(refused)}, or refuses it afterwards",
            [f"{revision.ref} takes {' '.join(revision.targets)}."],
            *_nearest_build(plan, job, revision),
            severity="warning" if job.is_patched else "error",
        )
    elif wanted := wanted_toolkit(revision, sdk):
        yield finding(
            "build-toolkit-unsuitable",
            f"{job.name} {job.version} is not known to build with {sdk.title}",
            [f"{revision.ref} takes {sdk.record.platform_title} {wanted}."],
            *other_toolkit(plan, f"{sdk.record.platform_title} {wanted}"),
            severity="error" if job.revision else "warning",  # The user's own tree may have been adapted.
        )


def _nearest_build(plan: BuildPlan, job: RecipeJob, revision: Revision) -> tuple[str, list[str]]:
    """Return a fix and its commands: another revision, or else a target that the GPU can pose as."""
    items = tuple(replace(item, ref=None) if item.recipe == job.name else item for item in plan.order.items)
    free = replace(plan.order, items=items, in_container=False, image=None)
    if not job.is_patched and (order := in_container(replace(plan, order=free))):
        return "Build another revision, in a development image whose toolkit suits it.", [command_line(order)]
    relatives = {}
    for target in refused_targets(revision, plan.goal):
        info = target_info(target)
        of_family = (other for other in info.unsafe_overrides if target_info(other).generic == info.generic)
        relatives[target] = next(
            (each for each in (*info.safe_overrides, *of_family) if matches(each, revision.targets)), ""
        )
    if not all(relatives.values()):
        return "No revision is known to serve it. Pass what it needs with --patch or --source.", []
    targets = tuple(dict.fromkeys(relatives.get(target, target) for target in plan.goal.targets))
    setting = f"{OVERRIDE_VARIABLE}={'.'.join(map(str, target_version(next(iter(relatives.values())))))}"
    command = command_line(replace(plan.order, machine=MachineChoice(for_gpus=targets)))
    return f"Build for {' '.join(targets)}, and let the GPU pose as that with {setting}.", [command]


def _tiny_kernel(plan: BuildPlan, sdk: Sdk) -> Iterator[Finding]:
    targets = plan.goal.targets
    if not sdk.found or not (together := _compile(sdk, targets)):
        return
    failures = {target: output for target in targets if targets[1:] and (output := _compile(sdk, [target]))}
    output = next(iter(failures.values()), together)
    lines = [line for line in output.splitlines() if "error" in line or "fatal" in line] or output.splitlines()
    cause, (fix, commands) = "build-toolkit-unsuitable", other_toolkit(plan, f"another {sdk.record.platform_title}")
    if known := errors_in(explain_text(output)):
        cause, fix = known[0].id, f"{known[0].fix} {fix}" if commands else known[0].fix
    summary = f"{sdk.compiler} cannot compile a kernel for {' '.join(failures or targets)}"
    yield finding(cause, summary, lines[:3], fix, commands)


def _compile(sdk: Sdk, targets: Sequence[str]) -> str | None:
    """Compile and link a kernel as the build will, read the result, and return what went wrong, if anything."""
    with tempfile.TemporaryDirectory(prefix="gpuup-kernel-") as folder:
        Path(folder, "kernel.cu").write_text(_KERNEL)
        command = [sdk.compiler, *sdk.kernel_options(targets), "-shared", "kernel.cu", "-o", "kernel.so"]
        outcome = run(command, timeout=600, variables={**os.environ, **sdk.variables(targets)}, cwd=Path(folder))
        if not outcome.ok:
            return "\n".join(outcome.last_lines(200)) or f"It {outcome.ending}."
        built = scan([f"{folder}/kernel.so"]).targets
    if all(best_fit(built, target) != "none" for target in targets):
        return None
    return f"It made code for {' '.join(built) or 'no GPU'} instead."


def _libraries(plan: BuildPlan, sdk: Sdk) -> Iterator[Finding]:
    """Check the libraries, since a rebuilt framework is of little use while they lack the GPU."""
    if gaps := _lacking_kernels(plan, sdk):
        order = _with_libraries(plan.order, gaps)
        others = "What uses them will fail. The cmake recipe builds any of them from --source."
        yield finding(
            "no-kernels-for-arch",
            f"Libraries of {sdk.title} that the result will call lack this GPU",
            [f"{name} has no kernels for {' '.join(targets)}" for name, targets in gaps.items()],
            others if order == plan.order else f"Put {order.names[0]} first in the chain.",
            [] if order == plan.order else [command_line(order)],
            severity="warning",
        )


def _lacking_kernels(plan: BuildPlan, sdk: Sdk) -> dict[str, list[str]]:
    """Return the targets that each needed library lacks. For a toolkit that is not here, the catalog says."""
    gaps = {}
    for need in dict.fromkeys(need for job in plan.jobs for need in plan.needs(job) if need.kernels):
        if sdk.found:
            inventory = scan(list(existing([sdk.root], [f"lib*/{need.kernels}", f"lib/*-linux-*/{need.kernels}"]))[:1])
            gaps[need.name] = [target for target in plan.goal.targets if judge(inventory, target).serves is False]
        elif need.name in recipes():
            gaps[need.name] = sdk.unserved(plan.goal.targets)
    return {name: targets for name, targets in gaps.items() if targets}


def _with_libraries(order: BuildOrder, gaps: dict[str, list[str]]) -> BuildOrder:
    """Return the order with the recipes of these libraries in front."""
    items = {item.recipe: item for item in order.items}
    first = {name: items.get(name, Item(recipe=name)) for name in gaps if name in recipes()}
    return replace(order, items=tuple((first | items).values()))
