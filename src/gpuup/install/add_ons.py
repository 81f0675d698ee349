"""Judges each GPU package from the catalog, before any download, and amends the plan to carry the verdicts out."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuup.catalog.builds import projects_of
from gpuup.catalog.packages import (
    PackageRecord,
    PackageVerdict,
    Way,
    package_called,
    package_including,
    package_provided_by,
    package_record,
)
from gpuup.catalog.startups import providers
from gpuup.catalog.vendors import vendor_record
from gpuup.install.compiling import describe_build
from gpuup.install.job import Job
from gpuup.install.labels import host_series_of, named_runtime
from gpuup.install.served import HostBuild, Served, host_build, served_by
from gpuup.planner.plan import GpuPackage, Package, Plan
from gpuup.support.dialog import Dialog
from gpuup.support.text import in_words, matches, minor_version, normalise_name, version_numbers
from gpuup.survey.indexes.client import Listing, fetch_facts
from gpuup.survey.project.requirements import name_of

NEWEST = "9999"  # It stands for a package's newest release.
_SOUNDS_LIKE_GPU = re.compile(r"cuda|gpu|rocm|nvidia|-cu\d")


def with_add_ons(job: Job, plan: Plan, dialog: Dialog) -> Plan:
    """Return the plan with a verdict on each GPU package, and with the packages and settings that those need."""
    versions = wanted_versions(job)
    records = filter(None, map(package_including, versions))
    needs_gpus = plan.vendor or job.unbuilt or any(record.kind == "add-on" for record in records)
    served = served_by(job, plan) if needs_gpus else Served()
    on_gpus = replace(plan, vendor=served.vendor, gpus=served.gpus, targets=plan.targets or served.targets)
    judge = _Judge(job, replace(on_gpus, runtime=served.runtime), served, versions, dialog)
    left_out = dict.fromkeys(map(normalise_name, job.order.project.without))
    rows = [GpuPackage(name=name, verdict="left_out", reason="you left it out with --without") for name in left_out]
    rows += filter(None, (judge.row_for(name) for name in versions if name not in left_out))
    uses_gpus = plan.vendor or any(row.verdict in ("ready", "build", "replaced") for row in rows)
    plan = judge.plan if uses_gpus else plan
    # `uv sync` would bring back what is only left out of this resolution.
    removed = [row.name for row in rows if row.stand_in or (row.verdict == "left_out" and job.project)]
    planned = {name_of(package.requirement) for package in plan.packages}
    return replace(
        plan,
        gpu_packages=tuple(rows),
        packages=(*plan.packages, *(each for each in judge.packages if name_of(each.requirement) not in planned)),
        displaces=tuple(dict.fromkeys((*plan.displaces, *removed))),
        env={**plan.env, **judge.env},
        preload={**plan.preload, **judge.preload},
    )


def wanted_versions(job: Job) -> dict[str, str | None]:
    """Return all packages that are known to be needed, the user's own first, each with its version if that is known."""
    versions: dict[str, str | None] = dict.fromkeys(
        choice.framework for plan in job.plans[:1] for choice in plan.choices
    )
    for name, specifier in job.asked.items():
        exact = (clause.version for clause in specifier if clause.operator == "==" and "*" not in clause.version)
        versions[name] = next(exact, None)
    versions |= {name: source.version for name, source in job.unbuilt.items()}
    versions |= {name: versions.get(name) or version for name, version in job.assumed.items()}
    for pins in (job.plain, job.found):
        versions |= {name: pin.version or versions.get(name) for name, pin in pins.items() if " " not in name}
    return versions


@dataclass
class _Judge:
    """Gives one package at a time its verdict, and collects what the plan must gain."""

    job: Job
    plan: Plan
    served: Served
    versions: dict[str, str | None]
    dialog: Dialog
    packages: list[Package] = field(default_factory=list)
    limits: dict[str, str] = field(default_factory=dict)  # The specifiers that the framework's release imposes.
    env: dict[str, str] = field(default_factory=dict)
    preload: dict[str, tuple[str, ...]] = field(default_factory=dict)

    def row_for(self, name: str) -> GpuPackage | None:
        """Return None for a package that has nothing to do with a GPU, or that is only a part of another."""
        record, is_asked = package_including(name), name in self.job.asked
        if record is None:
            return self._unlisted(name)
        if not record.is_provided_by(name) and (not is_asked or any(map(record.is_provided_by, self.versions))):
            return None
        if record.kind == "framework":
            return self._framework(name, record)
        host = host_build(record.host, self.job, self.plan, self.served.vendor) if record.host else None
        if host and (limit := record.for_host.get(minor_version(host.version))):
            self._hold_to(name, limit)
        row = self._settled_already(name, record, host) or self._by_ways(name, record, host)
        if row.verdict == "impossible" and record.dispensable and not is_asked:
            return replace(row, verdict="left_out", reason=f"{row.reason}. What depends on it works without it")
        return row

    def _hold_to(self, name: str, limit: str) -> None:
        """Keep an add-on that the user has not pinned to the releases that fit the framework."""
        version, is_open = self.versions[name], self.job.asked.get(name, SpecifierSet()).contains(NEWEST)
        if not is_open or name in self.job.placed:
            return
        self.limits[name] = limit
        if not (version and SpecifierSet(limit).contains(version)):
            self.versions[name] = None
            self.packages.append(Package(requirement=name + limit))

    def _allowed(self, name: str) -> SpecifierSet:
        return self.job.asked.get(name, SpecifierSet()) & self.limits.get(name, "")

    def _row(self, name: str, verdict: PackageVerdict, reason: str, stand_in: str | None = None) -> GpuPackage:
        return GpuPackage(name=name, version=self.versions[name], verdict=verdict, reason=reason, stand_in=stand_in)

    def _framework(self, name: str, record: PackageRecord) -> GpuPackage | None:
        choice = next((choice for choice in self.plan.choices if choice.framework == record.name), None)
        host = host_build(record.name, self.job, self.plan, self.served.vendor)
        own = [name_of(package.requirement) for package in self.plan.packages]
        installed = next((other for other in own if record.is_provided_by(other)), name)
        if name not in self.job.asked and any(map(record.is_provided_by, self.job.asked)):
            return None
        stand_in = installed if installed != name else None
        if host is None or host.is_for_cpu or not self.job.snapshot.gpus:
            reason = self.job.on_cpu_because.get(record.name, "this plan is for the CPU")
            row = self._row(name, "cpu_only", reason, stand_in)
        elif stand_in and name in self.job.asked.keys() | self.job.plain.keys():
            row = self._row(name, "replaced", f"{stand_in} is its build for this GPU", stand_in)
        else:
            row = self._row(name, "ready", choice.why if choice else "the installed build stays")
        return replace(row, version=host.version if host else row.version)

    def _unlisted(self, name: str) -> GpuPackage | None:
        source, vendor = self.job.unbuilt.get(name), self.served.vendor
        if source and source.compiles:
            if vendor is None:
                return self._row(name, "cpu_only", "it is compiled without its GPU kernels, if it allows that")
            if source.language not in (None, vendor_record(vendor).cmake_language):
                return self._row(name, "impossible", f"its kernels are in {source.language}, not for {self._gpus}")
            if source.host and vendor not in package_record(source.host).target_variables:
                return self._row(name, "impossible", f"its kernels cannot be compiled for {self._gpus}. Use the CPU")
            return self._row(name, "build", describe_build(name, self.job, self.plan))
        if name not in self.job.asked or any(name == name_of(package.requirement) for package in self.plan.packages):
            return None
        foreign = [provider.wheel for provider in providers().values() if provider.vendor not in (None, vendor)]
        if vendor and name.startswith(tuple(filter(None, foreign))):
            return self._row(name, "left_out", "it is a library for another maker's GPUs")
        if vendor and (maker := named_runtime(name)) and maker[0] != vendor:
            title = vendor_record(maker[0]).platform_title
            return self._row(name, "impossible", f"it is a {title} build. Look for its makers' build for {self._gpus}")
        if _SOUNDS_LIKE_GPU.search(name) or (name in self.job.placed and not self.job.may_resolve and not source):
            return self._row(name, "unknown", "the catalog lacks it, so its binaries will be read")
        return None

    def _settled_already(self, name: str, record: PackageRecord, host: HostBuild | None) -> GpuPackage | None:
        """Return the verdict where the framework's build, or the user's own words, leave nothing to choose."""
        if name in record.cpu_variants:
            rivals = (other for other in self.versions if other not in record.cpu_variants)
            if rival := next(filter(record.is_provided_by, rivals), None):
                return self._row(name, "replaced", f"it would overwrite {rival}, which runs on the CPU too", rival)
            return self._row(name, "cpu_only", "this is its distribution for the CPU")
        if self.served.vendor is None or (host and host.is_for_cpu) or self._stays_on_cpu(name, record):
            if record.needs_gpu and (name in self.job.unbuilt or name == record.name) and name not in self._own_wheels:
                return self._row(name, "impossible", f"it cannot be built for the CPU. Use {record.instead}")
            return self._row(name, "cpu_only", "it stays on the CPU" if self.served.vendor else "no GPU is planned for")
        brought = [pattern for package in self.plan.packages if package.framework for pattern in package.companions]
        if host and (matches(name, self.plan.displaces) or matches(name, brought)):
            return self._row(name, "replaced", f"{record.host}'s build for this GPU brings its own")
        if record.host and name in projects_of(record.host):
            return replace(self._row(name, "ready", f"it comes with {record.host}'s build"), version=None)
        return self._own_wheel(name, record, host)

    def _stays_on_cpu(self, name: str, record: PackageRecord) -> bool:
        words = set(map(normalise_name, self.job.order.project.on_cpu))
        return name in words or any(package_called(word) == record for word in words)

    @property
    def _own_wheels(self) -> dict[str, str]:
        """Return the versions of the wheels that the user supplies."""
        found = {file.project: file.version for file in self.job.facts.found if file.tags}
        offered = {name: version for name, version in found.items() if self.versions.get(name) in (None, version)}
        return offered | {file.project: file.version for file in self.job.wheels}

    def _own_wheel(self, name: str, record: PackageRecord, host: HostBuild | None) -> GpuPackage | None:
        if (version := self._own_wheels.get(name)) is None:
            return None
        maker, series = named_runtime(version), host_series_of(version)
        if maker and maker[0] != self.served.vendor:
            reason = f"your wheel is a {vendor_record(maker[0]).platform_title} build. Name the package, not the file"
            return self._row(name, "impossible", reason)
        if host and series and not f"{host.version}.".startswith(f"{series}."):
            reason = f"your wheel is for {record.host} {series}, not {host.version}. Name the package, not the file"
            return self._row(name, "impossible", reason)
        can_serve = not record.ways or any(map(self.served.allows, record.ways))
        return self._row(name, "ready", "it comes from your own wheel") if maker and can_serve else None

    def _by_ways(self, name: str, record: PackageRecord, host: HostBuild | None) -> GpuPackage:
        served, named = self.served, named_runtime(name)
        # A distribution for another CUDA than the framework's can stay, since their libraries have other names.
        own = [
            each for each in served.usable_runtimes if named and named[0] == served.vendor and each.startswith(named[1])
        ]
        served = replace(served, runtime=next(filter(None, (*own[:1], host and host.runtime, served.runtime)), ""))
        numbers = version_numbers(served.runtime)
        values = {
            "runtime": served.runtime,
            "major": "".join(map(str, numbers[:1])),
            "digits": "".join(map(str, numbers[:2])),
            "host": host.version if host else "",
            "series": minor_version(host.version) if host else "",
        }
        for way in record.ways:
            if served.allows(way) and self._suits_version(name, way):
                if way.index and (index := host and host.index if way.index == "host" else way.index.format(**values)):
                    if row := self._from_index(name, way, index, way.label.format(**values)):
                        return row
                elif not way.index:
                    return self._taken(name, record, way, values, keeps_name=bool(own))
        if not record.ways:
            return self._row(name, "unknown", "the catalog does not say which GPUs it serves, so its binaries decide")
        instead = f". Use {record.instead}" if record.instead else ""
        return self._row(name, "impossible", f"no build of it serves {self._gpus}{instead}")

    def _suits_version(self, name: str, way: Way) -> bool:
        version = self.versions[name] or _newest_allowed(self._allowed(name), name)
        return SpecifierSet(way.versions).contains(version, prereleases=True)

    def _taken(
        self, name: str, record: PackageRecord, way: Way, values: Mapping[str, str], *, keeps_name: bool
    ) -> GpuPackage:
        verdict, reasons, stand_in = way.verdict, [way.reason], None
        wanted = way.distribution.format(**values) if way.distribution else name
        if name_of(wanted) != name and not keeps_name and name not in self.job.placed:
            stand_in = name_of(wanted)
            verdict = "replaced" if verdict == "ready" else verdict
            reasons.insert(0, f"{stand_in} stands in")
            # The other distribution may lack the pinned release.
            limits = [re.sub(r"^==(.*?)(?:\.\*)?$", r">=\1", str(clause)) for clause in self._allowed(name)]
            self.packages.append(Package(requirement=wanted + ",".join(limits).partition("+")[0]))
        elif name_of(wanted) == name != wanted:
            self.packages.append(Package(requirement=wanted))
        source = self.job.unbuilt.get(name)
        if verdict == "ready" and source and source.compiles and (source.line or record.libraries):
            verdict, reasons = "build", []
        if verdict == "build":
            reasons.insert(0, describe_build(stand_in or name, self.job, self.plan))
        self._add_settings(way)
        return self._row(name, verdict, "; ".join(filter(None, reasons)) or f"its wheel serves {self._gpus}", stand_in)

    def _from_index(self, name: str, way: Way, index: str, label: str) -> GpuPackage | None:
        """Return the verdict if this index has a wheel that fits. A third party's is read only if the user agrees."""
        job, record = self.job, package_including(name)
        repository = (record.repository or "").partition("#")[0] if record else ""
        is_from_catalog = bool(repository) and repository in job.placed.get(name, "")
        if (name in job.placed and not is_from_catalog) or name in job.user.tied or job.sources.no_index:
            return None
        is_assumed = not job.may_resolve and not way.third_party
        origin = f"it comes from {index}" + (", if that has a wheel that fits" if is_assumed else "")
        reason = "; ".join(filter(None, (origin, way.reason)))
        if is_assumed:
            self.packages.append(Package(requirement=name, index=index, flat=way.flat, companions=way.companions))
            return self._row(name, way.verdict, reason)
        if job.sources.offline or (way.third_party and not self._may_use(index, way.third_party, name)):
            return None
        listing, host = Listing(project=name, index=index, flat=way.flat), job.snapshot.host
        page = fetch_facts([listing], job.sources, self.dialog, known=job.facts).pages[listing]
        if page.state == "unreachable":
            self.dialog.warn(f"{name} may have a ready wheel on an index that did not answer: {page.error}")
        version = None if is_from_catalog else self.versions[name]
        allowed = SpecifierSet(f"=={Version(version).public}") if version else self._allowed(name)
        listed = (
            file for file in page.files if file.tags and file.runs_on(self.plan.python, host.architecture, host.glibc)
        )
        fitting = [each for file in listed if fnmatchcase((each := Version(file.version)).local or "", label)]
        # An index may number its builds of a series otherwise than the default index does.
        of_series = self._allowed(name).filter(fitting) if name in self.limits else ()
        if (best := max(allowed.filter(fitting), default=None) or max(of_series, default=None)) is None:
            return None
        self.packages.append(
            Package(requirement=f"{name}=={best}", index=index, flat=way.flat, companions=way.companions)
        )
        self._add_settings(way)
        return replace(self._row(name, way.verdict, reason), version=str(best))

    def _may_use(self, index: str, owner: str, name: str) -> bool:
        if owner not in self.job.consents:
            question = f"{index} may have a ready wheel of {name}. It is run by {owner}, a third party. Use it?"
            self.job.consents[owner] = self.dialog.confirm(question)
        return self.job.consents[owner]

    def _add_settings(self, way: Way) -> None:
        self.packages += [Package(requirement=line) for line in way.adds]
        self.env |= way.env
        self.preload |= way.preload

    @property
    def _gpus(self) -> str:
        return in_words(self.served.targets)


def _newest_allowed(specifier: SpecifierSet, name: str) -> str:
    """Return a version that stands for the newest which the specifier allows, where no index was asked."""
    record = package_provided_by(name)
    if record and record.last_on_index and specifier.contains(record.last_on_index):
        return record.last_on_index
    candidates = [NEWEST]
    for bound in (clause.version.removesuffix(".*") for clause in specifier):
        *leading, last = version_numbers(re.sub(r"(\.0)+$", "", bound)) or (0,)
        just_below = ".".join(map(str, (*leading, max(last - 1, 0), 99)))
        candidates += [bound, just_below]
    return str(max(specifier.filter(candidates), key=Version, default=NEWEST))
