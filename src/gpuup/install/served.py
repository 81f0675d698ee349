"""The GPUs and the runtime that a plan's add-ons must serve, also where the plan installs no framework."""

import re

from msgspec import Struct
from packaging.specifiers import SpecifierSet

from gpuup.catalog.builds import builds
from gpuup.catalog.drivers import driver_runs
from gpuup.catalog.packages import Way, package_record
from gpuup.catalog.targets import all_match, base_target, best_fit, target_version
from gpuup.catalog.terms import Framework, Vendor
from gpuup.catalog.vendors import vendor_record
from gpuup.install.job import Job
from gpuup.install.lockfile import LOCK_NAME, read_lock_if_any
from gpuup.planner.installed import installed_framework
from gpuup.planner.plan import Package, Plan, Request
from gpuup.planner.situation import driver_of, gpus_to_serve, groups_of
from gpuup.support.text import version_numbers
from gpuup.survey.project.requirements import name_of
from gpuup.survey.selection import target_id


class HostBuild(Struct, frozen=True, kw_only=True):
    """The build of a framework that add-ons go with."""

    version: str
    runtime: str = ""
    index: str | None = None
    is_for_cpu: bool = False


class Served(Struct, frozen=True, kw_only=True):
    vendor: Vendor | None = None  # None stands for the CPU.
    gpus: tuple[int, ...] = ()
    targets: tuple[str, ...] = ()  # As the runtime will see them.
    runtime: str = ""
    usable_runtimes: tuple[str, ...] = ()  # The GPUs and their driver run these. The newest is first.

    def allows(self, way: Way) -> bool:
        """Return whether the way's conditions on the machine hold."""
        if way.vendor not in (None, self.vendor) or (way.targets and not all_match(self.targets, way.targets)):
            return False
        if way.oldest_gpu and any(target_version(target) < target_version(way.oldest_gpu) for target in self.targets):
            return False
        return not way.runtime or SpecifierSet(way.runtime).contains(self.runtime or "0")


def served_by(job: Job, plan: Plan | None) -> Served:
    """Return what the plan serves. With no plan, or one for no GPU, that is what a plan for this machine would."""
    order, snapshot = job.order, job.snapshot
    if plan and plan.vendor:
        gpus = tuple(gpu for gpu in snapshot.gpus if gpu.index in plan.gpus)
    else:
        request = Request(frameworks=(), cpu=order.cpu, require_gpu=order.require_gpu, devices=order.machine.devices)
        gpus = groups_of(gpus_to_serve(snapshot, request), all_or_none=bool(request.devices))[0]
    if not gpus:
        return Served()
    seen = (target_id(gpu, plan.env if plan else {}) for gpu in gpus)
    targets = tuple(dict.fromkeys(base_target(target) for target in seen if target))
    driver, architecture = driver_of(snapshot, gpus), snapshot.host.architecture
    runtimes = {
        build.runtime
        for build in builds()
        if build.vendor == gpus[0].vendor and build.runtime and (not driver or driver_runs(driver, build.runtime))
        if all(best_fit(build.targets_on(architecture), target) not in ("none", "jit") for target in targets)
    }
    usable = sorted(runtimes, key=version_numbers, reverse=True)
    planned = [choice.runtime for choice in plan.choices if choice.runtime] if plan else []
    wished = [runtime for runtime in usable if job.reading.runtime and runtime.startswith(job.reading.runtime)]
    return Served(
        vendor=gpus[0].vendor,
        gpus=tuple(gpu.index for gpu in gpus),
        targets=targets,
        runtime=next(iter((*planned, *wished, *usable)), ""),
        usable_runtimes=tuple(usable),
    )


def host_build(framework: Framework, job: Job, plan: Plan, vendor: Vendor | None) -> HostBuild | None:
    """Return the framework's build that the plan installs, or else the one that is in place."""
    if choice := next((choice for choice in plan.choices if choice.framework == framework), None):
        is_for_cpu = plan.vendor is None or framework in job.on_cpu
        index = _index_of(framework, plan.packages) or _own_index(framework, choice.runtime, plan.vendor)
        return HostBuild(version=choice.version or "", runtime=choice.runtime, index=index, is_for_cpu=is_for_cpu)
    environment = job.destination.environment
    installed = installed_framework(environment, framework) if environment else None
    if not environment or not installed:
        return None
    stack, _ = read_lock_if_any(job.destination.prefix / LOCK_NAME)
    locked = [choice.runtime for choice in stack.choices if choice.framework == framework] if stack else []
    needed = re.findall(r"\d+(?:\.\d+)?", installed.needs.get(vendor_record(vendor).platform, "")) if vendor else []
    runtime = next(filter(None, (*locked, *needed)), "")
    return HostBuild(
        version=installed.version.partition("+")[0],
        runtime=runtime,
        index=_index_of(framework, stack.packages if stack else ()) or _own_index(framework, runtime, vendor),
        is_for_cpu=bool(environment.settings and environment.settings.is_for_cpu(framework)),
    )


def _index_of(framework: Framework, packages: tuple[Package, ...]) -> str | None:
    own = (package for package in packages if package_record(framework).is_provided_by(name_of(package.requirement)))
    return next((package.index for package in own), None)


def _own_index(framework: Framework, runtime: str, vendor: Vendor | None) -> str | None:
    """Return the framework's index for this runtime, whose add-ons also suit its build on the default index."""
    alike = (build for build in builds(framework) if (build.vendor, build.runtime) == (vendor, runtime))
    return next((build.index for build in alike if build.index and not build.flat), None)
