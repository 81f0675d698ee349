"""Whether each framework's build is the right kind for this machine, and has code for its GPUs."""

from collections.abc import Callable, Iterator, Sequence

from gpuup.catalog.builds import builds
from gpuup.catalog.finding import Finding, Remedy
from gpuup.catalog.packages import package_record
from gpuup.catalog.terms import Vendor
from gpuup.catalog.vendors import vendor_record
from gpuup.doctor.case import Case, Checks, Fix, finding, named, titles
from gpuup.doctor.fixes import gpuup_command, replan
from gpuup.support.text import listed
from gpuup.survey.environment.evidence import Kernels, Stack
from gpuup.survey.machine.facts import Gpu

# It takes a build without code for a GPU, and returns the id of the cause and a fix, if it knows a better one.
KernelAdvice = Callable[[Case, Stack, Gpu, Kernels], tuple[str, Fix] | None]


def nothing_installed(case: Case) -> Iterator[Finding]:
    if case.environment and case.snapshot.surroundings is not None and not case.stacks:
        fix = replan(case, ["torch"], "Name another environment with --env DIR, or install one:")
        yield finding(
            "framework-not-installed",
            f"no framework is installed in {case.environment.prefix}",
            fix=Fix(fix.text, fix.commands),  # no remedy: only the user knows which framework is wanted
            severity="note",
        )


def cpu_lacks_avx(case: Case) -> Iterator[Finding]:
    features = case.host.cpu_features
    if case.host.architecture != "x86_64" or not features or "avx" in features:
        return
    for stack in case.stacks:
        package = case.compiled_package(stack)
        if package_record(stack.framework).needs_avx and package and package.installer != "conda":
            yield finding(
                "cpu-missing-avx",
                f"the published builds of {stack.title} need AVX, which this CPU lacks",
                f"The CPU is {case.host.cpu_name}." if case.host.cpu_name else "",
                fix=Fix(
                    "In a virtual machine, pass the host's CPU type through. Otherwise build it for this CPU:",
                    (gpuup_command(case, "build", stack.framework, "--install"),),
                ),
                severity="warning" if "+" in package.version or "dev" in package.version else "error",
                stacks=[stack],
            )


def gpu_gone(case: Case) -> Iterator[Finding]:
    stacks = [stack for stack in case.stacks if stack.vendor and case.settings.needs_gpu(stack.framework)]
    if stacks and not case.snapshot.gpus and not case.host.login_node:
        cards = listed(card.name for card in case.settings.cards) if case.settings.cards else "GPU"
        yield finding(
            "no-gpu",
            f"{titles(stacks)} was set up for the {cards}, and this machine shows no GPU",
            fix=Fix(
                "Run it where the GPU is, or give the container or job the GPU. To use the CPU on purpose:",
                (gpuup_command(case, "install", *(stack.framework for stack in stacks), "--cpu"),),
            ),
            stacks=stacks,
        )


def wrong_vendor(case: Case) -> Iterator[Finding]:
    present, gpu = {gpu.vendor for gpu in case.snapshot.gpus}, case.first_gpu
    for stack in case.stacks:
        if gpu is None or stack.vendor is None or stack.vendor in present or case.settings.is_for_cpu(stack.framework):
            continue
        cause = vendor_record(stack.vendor).causes.get(f"build_on_{gpu.vendor}")
        yield finding(
            cause or package_record(stack.framework).causes.get("cpu_build", "no-gpu"),
            f"{stack.title} is a {vendor_record(stack.vendor).platform_title} build, and cannot use the {named(gpu)}",
            f"This machine has no {vendor_record(stack.vendor).title} GPU.",
            "A plain `pip install` gives that build." if case.startup(stack).is_default_build else "",
            fix=_build_for(case, stack, gpu),
            stacks=[stack],
        )


def _build_for(case: Case, stack: Stack, gpu: Gpu) -> Fix:
    maker = vendor_record(gpu.vendor)
    if any(build.vendor == gpu.vendor for build in builds(stack.framework)):
        return replan(case, [stack.framework], f"Install the {maker.platform_title} build:")
    return Fix(
        f"There is no build of {stack.framework} for {maker.title} GPUs. To use the CPU on purpose:",
        (gpuup_command(case, "install", stack.framework, "--cpu"),),
    )


def cpu_build(case: Case) -> Iterator[Finding]:
    for stack in case.stacks:
        if not case.startup(stack).takes_plugins:
            yield from cpu_build_finding(case, stack, f"{stack.title} is a CPU build, and cannot use the")


def cpu_build_finding(
    case: Case, stack: Stack, start: str, *evidence: str, first: Sequence[Remedy] = ()
) -> Iterator[Finding]:
    """Yield a finding if this is a CPU build beside a GPU. The GPU's name completes `start`."""
    cause = package_record(stack.framework).causes.get("cpu_build")
    if stack.vendor or stack.build is None or case.first_gpu is None or not cause:
        return
    if not any(build.vendor in case.vendors for build in builds(stack.framework)):
        return
    settings = case.settings
    is_helper = stack.package == case.startup(stack).helper_package and any(other.vendor for other in case.stacks)
    is_meant = settings.is_for_cpu(stack.framework) or (is_helper and stack.framework not in settings.verified)
    yield finding(
        cause,
        f"{start} {case.first_gpu.name}",
        *evidence,
        fix=replan(case, [stack.framework], "Install the build for this GPU:").after(*first),
        severity="note" if is_meant else "error",
        stacks=[stack],
    )


def kernels_missing(case: Case, vendor: Vendor, advice: KernelAdvice) -> Iterator[Finding]:
    cause = vendor_record(vendor).causes["no_kernels"]
    for stack in case.stacks_for(vendor):
        for target, gpu in case.working_targets(vendor).items():
            kernels = stack.kernels_for(target)
            if kernels is None:
                continue
            reason = f"{kernels.reason.rstrip('.')}." if kernels.reason else ""
            if kernels.serves is False:
                afresh = replan(case, [stack.framework], "Install the newest build that serves it:")
                named_cause, fix = advice(case, stack, gpu, kernels) or (cause, afresh)
                summary = f"{stack.title} has no code that the {named(gpu)} can run"
                summary = f"{stack.title} refuses the {named(gpu)}" if kernels.refused else summary
                yield finding(named_cause, summary, reason, fix=fix, stacks=[stack])
            elif kernels.level == "partly":
                summary = f"only some of the kernels of {stack.title} run on the {named(gpu)}"
                fix = Fix("See whether they are enough:", (gpuup_command(case, "verify", stack.framework),))
                yield finding(cause, summary, reason, fix=fix, severity="warning", stacks=[stack])


CHECKS: Checks = {"builds": (nothing_installed, cpu_lacks_avx, gpu_gone, wrong_vendor, cpu_build)}
