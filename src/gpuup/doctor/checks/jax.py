"""JAX's parts, its GPU plugins and its choice of platform."""

import re
from collections.abc import Iterator

from gpuup.catalog.drivers import driver_runs
from gpuup.catalog.finding import Finding, Remedy
from gpuup.catalog.targets import toolkit_serves
from gpuup.catalog.vendors import vendor_record, vendors
from gpuup.doctor.case import Case, Checks, finding, runtime_major
from gpuup.doctor.checks.builds import cpu_build_finding
from gpuup.doctor.checks.packages import unmet
from gpuup.doctor.fixes import change_packages, change_variables, or_replan, setting
from gpuup.support.text import listed, version_numbers
from gpuup.survey.environment.evidence import Stack
from gpuup.survey.environment.facts import Distribution
from gpuup.survey.machine.facts import Gpu

_JAX_PART = re.compile(r"jax-((cuda|rocm)\d+)-(plugin|pjrt)")


def jax_platforms(case: Case) -> Iterator[Finding]:
    stack = case.stack("jax")
    for name in ("JAX_PLATFORMS", "JAX_PLATFORM_NAME"):
        if stack and (value := case.variables.get(name)):
            yield from _judge_platforms(case, stack, name, value.split(",") if name == "JAX_PLATFORMS" else [value])


def _judge_platforms(case: Case, stack: Stack, name: str, platforms: list[str]) -> Iterator[Finding]:
    # Without its plugin, a backend that fits the machine is not the variable's fault.
    in_use = {stack.vendor} & case.vendors or case.vendors
    backends = {vendor_record(vendor).platform for vendor in in_use if vendor}
    known = {"cpu", *backends, *(["gpu"] if backends else [])}
    if case.host.login_node:
        known |= {"gpu", *(vendor.platform for vendor in vendors())}
    if case.package("libtpu"):
        known.add("tpu")
    fix = change_variables(case, {name: None})
    # JAX passes over CUDA, and only CUDA, where it sees no device node of NVIDIA's.
    has_nvidia = any(gpu.vendor == "nvidia" for gpu in case.snapshot.gpus)  # names: JAX's own rule.
    skipped = {"cuda"} if not has_nvidia and len(platforms) > 1 else set()
    if unknown := [platform for platform in platforms if platform not in known | skipped]:
        yield finding(
            "jax-platforms-wrong",
            f"{setting(case, name)} makes {stack.title} fail as it starts",
            f"It has no backend {unknown[0]!r} on this machine, only {listed(sorted(known - {'gpu'}))}.",
            fix=fix,
            stacks=[stack],
        )
    elif platforms[0] == "cpu" and backends:
        summary = f"{setting(case, name)} makes {stack.title} run on the CPU, without a word"
        yield finding("jax-platforms-cpu", summary, fix=fix, stacks=[stack])
    elif "gpu" in platforms and name == "JAX_PLATFORMS" and has_nvidia:
        yield finding(
            "jax-platforms-wrong",
            f"{setting(case, name)} makes {stack.title} fail as it starts",
            "Here `gpu` stands for every vendor's backend, and each one that is named must start.",
            fix=fix,
            stacks=[stack],
        )


def jax_versions(case: Case) -> Iterator[Finding]:
    stack, jax, jaxlib = case.stack("jax"), case.package("jax"), case.package("jaxlib")
    if stack is None or jax is None:
        return
    parts = [package for package in case.packages if _JAX_PART.fullmatch(package.name)]
    installed = f"Installed: {listed(f'{each.name} {each.version}' for each in filter(None, (jax, jaxlib, *parts)))}."
    release = _release(jax)
    if jaxlib is None or _release(jaxlib) > release or any(name == "jaxlib" for name, _, _ in unmet(case, jax)):
        wanted = [f"{name}=={'.'.join(map(str, release))}" for name in ("jaxlib", *(part.name for part in parts))]
        fix = change_packages(case, "Bring them to one version:", install=wanted)
        summary = f"{stack.title} cannot be imported " + (
            f"with jaxlib {jaxlib.version}" if jaxlib else "without jaxlib"
        )
        yield finding(
            "jax-package-version-mismatch", summary, installed, fix=or_replan(case, fix, stack), stacks=[stack]
        )
        return
    kinds = sorted({part.name.split("-")[1] for part in parts})
    wanted = [f"jax-{kind}-{half}" for kind in kinds for half in ("plugin", "pjrt")]
    stale = [name for name in wanted if not (part := case.package(name)) or _release(part) != _release(jaxlib)]
    if stale and stack.vendor in (*case.vendors, None) and case.vendors and len(kinds) == 1:
        absent = [name for name in stale if not case.package(name)]
        # JAX loads a ROCm plugin of any release, which works while their interface holds.
        takes_any_release = kinds[0].startswith("rocm")  # names: JAX's own rule.
        fix = change_packages(case, "Match them to jaxlib:", install=[f"{name}=={jaxlib.version}" for name in stale])
        yield finding(
            "jax-package-version-mismatch",
            f"{stack.title} lacks {absent[0]}, one half of its GPU plugin"
            if absent
            else f"the GPU plugin of {stack.title} is from another release than jaxlib",
            installed,
            fix=or_replan(case, fix, stack),
            severity="warning" if takes_any_release and not absent else "error",
            stacks=[stack],
        )
    rivals = [kind for kind in kinds if stack.vendor and kind.startswith(vendor_record(stack.vendor).platform)]
    if len(rivals) > 1 and stack.vendor in case.vendors:
        newest = max(rivals, key=version_numbers)
        extra = [part.name for part in parts if part.name.split("-")[1] in set(rivals) - {newest}]
        yield finding(
            "jax-plugin-mismatch",
            f"{stack.title} has plugins for {listed(rivals)}, which claim the same backend",
            installed,
            fix=or_replan(case, change_packages(case, "Keep one:", uninstall=extra), stack),
            severity="warning",
            stacks=[stack],
        )


def _release(package: Distribution) -> tuple[int, ...]:
    return version_numbers(package.version)[:3]


def plugin_missing(case: Case) -> Iterator[Finding]:
    stack, jaxlib = case.stack("jax"), case.package("jaxlib")
    gpu, driver = case.first_gpu, case.snapshot.nvidia_version
    if stack is None or gpu is None:
        return
    record = vendor_record(gpu.vendor)
    name, remedies = f"jax-{record.platform}*", []
    where = ""
    if record.driver_limits_builds and driver and not driver_runs(driver, "12.0"):
        where = f"The plugins need CUDA 12, which driver {driver} does not run. JAX up to 0.4.25 has CUDA 11 builds."
    elif record.driver_limits_builds:
        name = f"jax-cuda{_cuda_major(case, gpu)}"
        if jaxlib and jaxlib.installer != "conda":
            pjrt = f"{name}-pjrt=={jaxlib.version}"
            remedies = [
                Remedy(install=(f"{name}-plugin{extra}=={jaxlib.version}", pjrt)) for extra in ("", "[with-cuda]")
            ]
    where = where or f"{record.platform_title} support comes in the packages {name}-plugin and -pjrt."
    start = f"{stack.title} has no GPU plugin, so it runs on the CPU and not on the"
    yield from cpu_build_finding(case, stack, start, where, first=remedies)


def _cuda_major(case: Case, gpu: Gpu) -> str:
    """Return the major version that is already there, or else the newest that driver and GPU allow."""
    driver = case.snapshot.nvidia_version
    if (driver and not driver_runs(driver, "13.0")) or not toolkit_serves("13.0", gpu.target or "sm_90"):
        return "12"
    return next((runtime_major(stack) for stack in case.stacks_for(gpu.vendor) if stack.runtime), "13")


CHECKS: Checks = {"variables": (jax_platforms,), "packages": (jax_versions,), "builds": (plugin_missing,)}
