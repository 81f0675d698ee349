"""Judges the GPU packages that the catalog lacks, by their binaries: their kernels and the libraries that they need."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from gpuup.binaries.dynamic import Dynamic
from gpuup.binaries.elf import DamagedError, open_elf
from gpuup.binaries.metadata import recorded_files
from gpuup.binaries.verdict import judge
from gpuup.catalog.packages import frameworks, package_including
from gpuup.catalog.startups import Provider, provider_of
from gpuup.catalog.terms import Framework
from gpuup.catalog.vendors import is_runtime_distribution, vendor_of_pinned, vendor_record
from gpuup.install.files import from_cache
from gpuup.install.job import Job
from gpuup.install.labels import host_series_of
from gpuup.install.lockfile import Locked, file_name, is_remote, location
from gpuup.install.resolve import Resolution
from gpuup.install.served import host_build, served_by
from gpuup.planner.plan import GpuPackage, Plan
from gpuup.support.text import matches, normalise_name
from gpuup.survey.project.requirements import name_of

_UNREAD = "the catalog lacks it, so its binaries will be read once they are here"


def judge_unlisted(job: Job, plan: Plan, resolution: Resolution) -> tuple[GpuPackage, ...]:
    """Return the plan's verdicts, with those on the compiled wheels that the catalog lacks. Local ones are read."""
    rows = {row.name: row for row in plan.gpu_packages}
    users = {user for name, pin in resolution.pins.items() if _is_gpu_base(name) for user in pin.needed_by}
    for package in _candidates(resolution.packages, job, plan):
        file = job.file_of(from_cache(package), plan) or {}
        unknown = GpuPackage(name=package.name, version=package.version, verdict="unknown", reason=_UNREAD)
        if not is_remote(file):
            row = _judged(unknown, [location(file)], job, plan, _host_of(package.name, resolution))
            rows |= {package.name: row} if row else {}
        elif package.name in users and not file_name(file).endswith("-any.whl"):
            rows[package.name] = unknown
    return tuple(rows.values())


def judge_installed(job: Job, plan: Plan, resolution: Resolution, site_packages: Path) -> tuple[GpuPackage, ...]:
    """Return the plan's verdicts, now that the binaries of the packages that the catalog lacks can be read."""
    rows = {row.name: row for row in plan.gpu_packages}
    present = job.destination.environment.distributions if job.destination.environment else ()
    unchanged = {(found.name, found.version) for found in present}
    for package in _candidates(resolution.packages, job, plan):
        if (package.name, package.version) in unchanged and package.name not in rows:
            continue
        unknown = GpuPackage(name=package.name, version=package.version, verdict="unknown", reason=_UNREAD)
        files = list(_libraries_of(package.name, site_packages))
        if row := _judged(unknown, files, job, plan, _host_of(package.name, resolution)):
            rows[package.name] = _with_needs(row, files, job, plan, site_packages)
        elif package.name in rows:
            rows[package.name] = replace(unknown, verdict="ready", reason="it holds no GPU kernels of its own")
            rows[package.name] = _with_needs(rows[package.name], files, job, plan, site_packages)
    return tuple(rows.values())


def _candidates(packages: Sequence[Locked], job: Job, plan: Plan) -> Iterator[Locked]:
    """Yield the compiled wheels that neither the catalog nor the framework's build accounts for."""
    if job.order.cpu or not job.snapshot.gpus:
        return
    accounted = [pattern for each in plan.packages for pattern in (name_of(each.requirement), *each.companions)]
    for package in packages:
        name = file_name(job.file_of(package, plan) or {})
        is_compiled = name.endswith(".whl") and not name.endswith("-any.whl")
        is_listed = package_including(package.name) or _is_gpu_base(package.name) or matches(package.name, accounted)
        if (is_compiled or package.name in job.asked) and name.endswith(".whl") and not is_listed:
            yield package


def _is_gpu_base(name: str) -> bool:
    is_library = is_runtime_distribution(name) or vendor_of_pinned(name) is not None
    return is_library or any(record.includes(name) for record in frameworks())


def _host_of(name: str, resolution: Resolution) -> Framework | None:
    needed = [other for other, pin in resolution.pins.items() if name in pin.needed_by]
    return next((record.name for record in frameworks() if any(map(record.is_provided_by, needed))), None)


def _judged(row: GpuPackage, paths: list[str], job: Job, plan: Plan, host: Framework | None) -> GpuPackage | None:
    """Return the verdict of the kernels in these files, or None if they hold none."""
    from gpuup.binaries.scan import scan

    inventory = scan(paths) if paths else None
    if not inventory or not inventory.targets:
        return None
    served = served_by(job, plan)
    build, series = host and host_build(host, job, plan, served.vendor), host_series_of(row.version or "")
    if build and series and not f"{build.version}.".startswith(f"{series}."):
        return replace(
            row, verdict="impossible", reason=f"it was built for {host} {series}. Take its build for {build.version}"
        )
    verdicts = [
        judge(inventory, target, driver=job.snapshot.driver_version(served.vendor)) for target in served.targets
    ]
    if gap := next((verdict for verdict in verdicts if verdict.serves is False), None):
        if any(library.serves for library in gap.libraries):  # It may choose among its libraries.
            return replace(row, verdict="unknown", reason=f"some of its libraries serve this GPU, but {gap.reason}")
        # A framework's extension is there for its kernels. Another package may have a path for the CPU.
        if host and _must_serve(row, job):
            return replace(row, verdict="impossible", reason=f"{gap.reason}. Name its source, which is then compiled")
        return replace(row, verdict="cpu_only", reason=gap.reason)
    doubt = next((verdict for verdict in verdicts if verdict.serves is None), None)
    return replace(row, verdict="unknown" if doubt else "ready", reason=(doubt or verdicts[0]).reason)


def _with_needs(row: GpuPackage, files: Sequence[str], job: Job, plan: Plan, site_packages: Path) -> GpuPackage:
    """Return the verdict, made worse if each of the package's GPU libraries needs another that it will not find."""
    vendor, own = served_by(job, plan).vendor, set(map(os.path.basename, files))

    def lack_of(soname: str, provider: Provider) -> str | None:
        if provider.vendor and provider.vendor != vendor:
            return f"it needs {soname}, a library for {vendor_record(provider.vendor).title} GPUs"
        if provider.wheel and not _is_present(soname, job, site_packages):
            return f"it needs {soname}, which is not here. Take its build for this framework's runtime"
        return None

    # A wheel may hold a library for each vendor or runtime, of which only one has to load.
    lacks = []
    for path in files:
        needs = {name: provider for name in _needed_by(path) if name not in own and (provider := provider_of(name))}
        if needs := {name: provider for name, provider in needs.items() if provider.vendor}:
            lacks.append(next(filter(None, (lack_of(name, provider) for name, provider in needs.items())), None))
    if not lacks or not all(lacks) or row.verdict == "impossible":
        return row
    return replace(row, verdict="impossible" if _must_serve(row, job) else "cpu_only", reason=str(lacks[0]))


def _must_serve(row: GpuPackage, job: Job) -> bool:
    return row.name in job.asked and row.name not in job.order.project.on_cpu


def _is_present(soname: str, job: Job, site_packages: Path) -> bool:
    in_wheels = (path for pattern in ("*/lib", "*/*/lib") for path in site_packages.glob(f"{pattern}/{soname}"))
    in_toolkits = (path for toolkit in job.snapshot.toolkits for path in Path(toolkit.path).glob(f"lib*/**/{soname}"))
    return any(in_wheels) or any(in_toolkits) or any(Path("/usr").glob(f"lib*/*-gnu/{soname}"))


def _needed_by(path: str) -> tuple[str, ...]:
    with suppress(OSError, DamagedError), open_elf(path) as elf:
        return Dynamic(elf).needed
    return ()


def _libraries_of(name: str, site_packages: Path) -> Iterator[str]:
    for record in site_packages.glob("*.dist-info/RECORD"):
        if normalise_name(record.parent.name.partition("-")[0]) == name:
            yield from recorded_files(record.parent, r"\.(?:so(?:\.\d+)*|cubin|hsaco)")
