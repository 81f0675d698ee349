"""Whether a set of libraries serves a GPU, and which one falls short. A pure function of an Inventory."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct, structs

from gpuup.binaries.coverage import Level, TargetGpu, coverage
from gpuup.binaries.inventory import GpuFile, Group, Inventory, PackageFacts, in_order, inner_path
from gpuup.binaries.metadata import is_framework
from gpuup.catalog.drivers import driver_for_ptx, driver_runs, minimum_driver, newest_ptx
from gpuup.catalog.libraries import Library, libraries
from gpuup.catalog.packages import framework_names
from gpuup.catalog.targets import (
    OVERRIDE_VARIABLE,
    base_target,
    best_fit,
    override_value,
    relatives,
    safe_overrides,
    target_info,
    vendor_of,
)
from gpuup.catalog.terms import Framework
from gpuup.catalog.vendors import vendor_record
from gpuup.support.text import listed, version_numbers

_BEST_FIRST: tuple[Level, ...] = ("native", "compatible", "jit", "partly", "override", "unknown", "none")
_MOST_TARGETS_NAMED = 12


class LibraryVerdict(Struct, frozen=True, kw_only=True):
    name: str
    path: str
    library: str | None = None  # its entry in the catalog
    level: Level
    serves: bool | None
    required: bool = False  # a gap in it counts against the build
    reason: str
    targets: tuple[str, ...] = ()
    containers: int = 0
    ptx_refused: str | None = None  # it would serve with a driver that compiles this PTX version
    refused: bool = False  # The target is not on the library's own list.
    kpack_missing: bool = False  # it would serve with the target's device package


class CodeVerdict(Struct, frozen=True, kw_only=True):
    target: str
    level: Level
    serves: bool | None  # as things are, without `override`. None: it cannot be told
    reason: str
    override: str | None = None  # the target that the GPU may safely pose as, if then it is served
    libraries: tuple[LibraryVerdict, ...] = ()

    @property
    def gaps(self) -> tuple[LibraryVerdict, ...]:
        """The required libraries that are known to fall short."""
        return tuple(row for row in self.libraries if row.required and row.serves is False)

    @property
    def refused(self) -> bool:
        """Whether the framework refuses the target by name, so that more kernels would not help."""
        return any(row.refused for row in self.gaps)


class Unit(Struct, frozen=True, kw_only=True):
    """One library: a file, or the files that it is cut into by target."""

    name: str
    file: GpuFile
    library: Library | None

    @property
    def vendors(self) -> set[str | None]:
        known = {self.library.vendor} if self.library else {"amd"} if self.file.kpack_paths else set()
        return {vendor_of(target) for target in self.file.targets} or set(known)


def judge(
    inventory: Inventory, target: str, *, driver: str | None = None, framework: Framework | None = None
) -> CodeVerdict:
    """`target` is what the runtime sees, after any override; `driver` is NVIDIA's version, which bounds PTX."""
    units = units_of(inventory)
    if absence := _absence(inventory, units, framework):
        rows = tuple(_row(unit, TargetGpu(target=target), False, None) for unit in units)
        return CodeVerdict(target=target, level="unknown", serves=None, reason=absence, libraries=rows)
    inventory = structs.replace(inventory, packages=_packages_of(inventory, framework))
    toolkit = max((each.cuda for each in inventory.packages if each.cuda), key=version_numbers, default=None)
    device = TargetGpu(target=target, newest_ptx=newest_ptx(driver) if driver else None, toolkit=toolkit)
    verdict = _judge(inventory, units, device, framework)
    if verdict.serves is not False and driver and (refusal := _refusal_by_driver(inventory.packages, target, driver)):
        return structs.replace(verdict, level="none", serves=False, reason=refusal)
    if verdict.serves is False:
        overrides = relatives(target) if verdict.refused else safe_overrides(target)
        for posed in overrides:
            features = [mode for mode in target.split(":")[1:] if mode[:-1] in target_info(posed).features]
            posing = _judge(inventory, units, TargetGpu(target=":".join([posed, *features])), framework)
            if posing.serves:
                return _with_override(verdict, posing, posed)
    return verdict


def judge_wheels(
    wheels: Iterable[str],
    target: str,
    *,
    driver: str | None = None,
    framework: Framework | None = None,
    variables: Mapping[str, str] | None = None,
) -> CodeVerdict:
    """Judge wheels that go together by their file lists and metadata. `variables` holds proxy and TLS settings."""
    from gpuup.binaries.scan import scan

    return judge(scan(wheels, list_only=True, variables=variables), target, driver=driver, framework=framework)


def units_of(inventory: Inventory) -> list[Unit]:
    series = defaultdict(list)
    for file in inventory.files:
        if not file.counted_in_host and (file.groups or file.accepts or file.unread or file.kpack_paths or file.series):
            series[file.series or file.path].append(file)
    units = []
    for key, files in series.items():
        library = libraries().get(files[0].library or "")
        name = library.name if library and library.folder else key.rpartition("/")[2] if files[1:] else files[0].name
        units.append(Unit(name=name, file=_joined(files), library=library))
    return units


def frameworks_without_code(inventory: Inventory, units: Sequence[Unit]) -> list[Framework]:
    """Those that are installed with no GPU code of their own, as their CPU builds are."""
    installed = (
        name for name in framework_names() if any(is_framework(each.name, name) for each in inventory.packages)
    )
    is_whole = not inventory.unseen and not inventory.problems
    return [name for name in installed if is_whole and not any(_is_own(unit, name) for unit in units)]


def missing_folders(units: Sequence[Unit]) -> list[Library]:
    """The kernel files that a library needs beside it, and that are not there."""
    present = {unit.library.name for unit in units if unit.library}
    return [
        each
        for each in libraries().values()
        if each.required_by and each.beside in present and each.name not in present
    ]


def _is_own(unit: Unit, framework: Framework) -> bool:
    if unit.library:
        return bool(unit.library.part_of) and unit.library.is_required(framework)
    # A release that is newer than the catalog may have libraries that the catalog lacks.
    return any(is_framework(folder, framework) for folder in inner_path(unit.file.path).split("/")[:-1])


def _absence(inventory: Inventory, units: list[Unit], framework: Framework | None) -> str | None:
    """What a neighbour brought, such as cuBLAS, says nothing of a framework that has no GPU code itself."""
    bare = frameworks_without_code(inventory, units)
    coded = [name for name in framework_names() if any(_is_own(unit, name) for unit in units)]
    if framework:
        names = [framework] if framework in bare or (coded and framework not in coded) else []
    else:
        names = bare if not coded and all(unit.library for unit in units) else []
    return f"no GPU code of {' or '.join(names)} itself was found" if names and units else None


def _packages_of(inventory: Inventory, framework: Framework | None) -> tuple[PackageFacts, ...]:
    """Those that speak for the build: where the framework's own are there, not their dependencies or neighbours."""
    own = tuple(package for package in inventory.packages if is_framework(package.name, framework))
    devices = tuple(package for package in inventory.packages if "-device-" in package.name)
    return (*own, *devices) if own or framework else inventory.packages


def _joined(files: list[GpuFile]) -> GpuFile:
    if len(files) == 1:
        return files[0]
    targets = in_order(target for file in files for target in file.targets)
    versions = [group.ptx_version for file in files for group in file.groups if group.ptx_version]
    group = Group(targets=targets, ptx_version=max(versions, key=version_numbers, default=None))
    unread = next((file.unread for file in files if file.unread), None)
    return structs.replace(files[0], targets=targets, groups=(group,) if targets else (), unread=unread)


def _judge(inventory: Inventory, units: list[Unit], device: TargetGpu, framework: Framework | None) -> CodeVerdict:
    releases = {package.name: package.version for package in inventory.packages}
    required = _required(units, device.target, framework, releases)
    unread_source = next((problem.path for problem in inventory.problems if problem.named), None)
    rows = tuple(_row(unit, device, unit.file.path in required, unread_source) for unit in units)
    counted = [row for row in rows if row.required]
    verdict = CodeVerdict(target=device.target, level="unknown", serves=None, reason="", libraries=rows)
    if gaps := sorted(verdict.gaps, key=lambda row: row.level != "none"):
        return structs.replace(verdict, level=gaps[0].level, serves=False, reason=_about(gaps))
    is_open = not counted or any(row.serves is None for row in counted)
    if is_open and (refusal := _refusal_in_metadata(inventory.packages, device.target)):
        return structs.replace(verdict, level="none", serves=False, reason=refusal)
    if doubts := [row for row in counted if row.serves is None]:
        level: Level = "partly" if all(row.level == "partly" for row in doubts) else "unknown"
        return structs.replace(verdict, level=level, reason=_about(doubts))
    if doubt := _doubt(inventory, units, required):
        return structs.replace(verdict, reason=doubt)
    for folder in missing_folders(units):
        users = [framework] if framework else [None, *folder.required_by]
        if folder.vendor == vendor_of(device.target) and _is_needed(folder, users, device.target, releases):
            return structs.replace(verdict, reason=f"no {folder.name} were found beside {folder.beside}")
    worst = max(counted, key=lambda row: _BEST_FIRST.index(row.level))
    reason = _about([row for row in counted if row.level == worst.level])
    if worst.level == "native" and len(counted) > 1:
        reason = f"all {len(counted)} required libraries have code for {base_target(device.target)}"
    return structs.replace(verdict, level=worst.level, serves=True, reason=reason)


def _required(units: list[Unit], target: str, framework: Framework | None, releases: dict[str, str]) -> set[str]:
    """The paths of the libraries whose gaps count.

    Beside a framework, those are the ones that the catalog names. Without one, any library may be what the user runs.
    """
    vendor = vendor_of(target)
    ours = [unit for unit in units if unit.vendors & {vendor, None} or not unit.vendors]
    own = [
        unit for unit in units if unit.library and unit.library.part_of and framework in (None, unit.library.part_of)
    ]
    served_frameworks = {unit.library.part_of for unit in ours if unit.library and vendor in unit.vendors}
    # A framework that is there only in the other vendor's build.
    foreign = [unit for unit in own if unit.library and unit.library.part_of not in served_frameworks]
    users = {unit.library.part_of for unit in own if unit.library} or {framework}
    required = [
        unit for unit in ours if (_is_needed(unit.library, users, target, releases) if unit.library else not own)
    ]
    if not required and not foreign:
        required = [unit for unit in ours or units if framework is None or unit.library is None]
    return {unit.file.path for unit in (*required, *foreign)}


def _is_needed(library: Library, users: Iterable[Framework | None], target: str, releases: dict[str, str]) -> bool:
    return any(library.is_required(user, base_target(target), releases.get(user or "")) for user in users)


def _row(unit: Unit, device: TargetGpu, required: bool, unread_source: str | None) -> LibraryVerdict:
    file, gpu = unit.file, base_target(device.target)
    found = coverage(file.groups, unit.library, device)
    level, serves = found.level, found.serves
    is_foreign = bool(unit.vendors - {None}) and vendor_of(gpu) not in unit.vendors
    is_packed = bool(file.kpack_paths) or file.name.endswith(".kpack")
    kpack_missing = False
    refused = bool(file.accepts) and not is_foreign and gpu not in file.accepts
    if is_foreign:
        reason = f"is built for {' and '.join(sorted(vendor_record(each).title for each in unit.vendors if each))} GPUs"
    elif refused:
        level, serves = "none", False
        reason = f"refuses to start on {gpu}: its own list of targets is {' '.join(file.accepts)}"
    elif file.unread:
        level, serves, reason = "unknown", None, f"was not read: {file.unread}"
    elif unread_source and not serves and (file.series or file.kpack_paths):
        level, serves = "unknown", None
        reason = f"may have its code for {gpu} in {unread_source}, which could not be read"
    elif found.ptx_refused:
        reason = f"needs PTX {found.ptx_refused} compiled for {gpu}, {_driver_for(found.ptx_refused)}"
    elif level == "none" and is_packed:
        reason, kpack_missing = f"has no kpack archive for {gpu}; the device-{gpu} package holds it", True
    elif level == "none":
        reason = _lack(file.targets, device.target)
    elif level == "partly":
        reason = f"has code for {gpu} in {found.served} of {found.total} containers"
        reason += "; the rest are for other architectures" if serves else ""
    elif level == "jit":
        needs = f" from PTX {found.ptx_needed}, {_driver_for(found.ptx_needed)}" if found.ptx_needed else ""
        reason = f"is compiled for {gpu} on first use{needs}"
    else:
        reason = f"has code for {gpu}" if level == "native" else f"has code that {gpu} is compatible with"
    return LibraryVerdict(
        name=unit.name,
        path=file.path,
        library=file.library,
        level=level,
        serves=serves,
        required=required,
        reason=reason,
        targets=file.targets,
        containers=found.total,
        ptx_refused=found.ptx_refused,
        refused=refused,
        kpack_missing=kpack_missing,
    )


def _with_override(verdict: CodeVerdict, posing: CodeVerdict, posed: str) -> CodeVerdict:
    setting = f"{OVERRIDE_VARIABLE}={override_value(posed)}"
    rows = tuple(
        structs.replace(row, level="override", reason=f"serves only with {setting}")
        if row.serves is False and other.serves
        else row
        for row, other in zip(verdict.libraries, posing.libraries, strict=True)
    )
    reason = f"{verdict.reason}. With {setting} the GPU poses as {posed}, which is served"
    return structs.replace(verdict, level="override", override=posed, reason=reason, libraries=rows)


def _refusal_in_metadata(packages: Sequence[PackageFacts], target: str) -> str | None:
    """What rules a GPU out without a look at the code."""
    info = target_info(target)
    for package in packages:
        name = f"{package.name} {package.version}"
        if package.cuda and info.last_toolkit:
            cuda = version_numbers(package.cuda)
            if cuda > version_numbers(info.last_toolkit)[: len(cuda)]:
                return f"{name} is built with CUDA {package.cuda}, which cannot compile for {info.name}"
        has_package = any(other.name.endswith(f"-device-{info.name}") for other in packages)
        if (
            package.needs_rocm_packages
            and package.device_extras
            and info.name not in package.device_extras
            and not has_package
        ):
            return f"{name} offers no device package for {info.name}{_instead(package.device_extras)}"
    return None


def _refusal_by_driver(packages: Sequence[PackageFacts], target: str, driver: str) -> str | None:
    vendor = vendor_of(target)
    if not vendor or not vendor_record(vendor).driver_limits_builds:
        return None
    for package in packages:
        if package.cuda and (floor := minimum_driver(package.cuda)) and not driver_runs(driver, package.cuda):
            built = f"{package.name} {package.version} is built with CUDA {package.cuda}"
            return f"{built}, which takes driver {floor} or newer, and this one is {driver}"
    return None


def _doubt(inventory: Inventory, units: list[Unit], required: set[str]) -> str | None:
    """Why the libraries that were read are not the whole story. Beside a framework, only its own files matter."""
    has_framework = any(unit.library and unit.library.part_of and unit.file.path in required for unit in units)
    known = {file.path for file in inventory.files if file.library}
    for problem in inventory.problems:
        if problem.named or (not has_framework and problem.path not in known):
            return f"{problem.path} could not be read"
    if inventory.unseen:
        return "the code inside the wheel's binaries was not read"
    return None if required else "no GPU code was found"


def _about(rows: Sequence[LibraryVerdict]) -> str:
    """Led by a framework's largest own library, whose name says most."""
    own = {library.name for library in libraries().values() if library.part_of}
    first, *others = sorted(rows, key=lambda row: (row.library not in own, -row.containers))
    return f"{first.name} {first.reason}" + (f" (also {listed((row.name for row in others), 3)})" if others else "")


def _lack(targets: Sequence[str], target: str) -> str:
    other_modes = [code for code in targets if base_target(code) == base_target(target)]
    if not other_modes:
        return f"has no code for {base_target(target)}{_instead(targets)}"
    helps = best_fit(other_modes, target.partition(":xnack")[0]) != "none"
    advice = f", which takes HSA_XNACK={int('xnack-' in target)}" if helps else ""
    return f"has no code for {target}{_instead(other_modes)}{advice}"


def _instead(targets: Sequence[str]) -> str:
    if len(targets) > _MOST_TARGETS_NAMED:
        return f", only for {len(targets)} others from {targets[0]} to {targets[-1]}"
    return f", only for {' '.join(targets)}" if targets else ""


def _driver_for(ptx: str) -> str:
    driver = driver_for_ptx(ptx)
    return f"which takes driver {driver} or newer" if driver else "which takes a newer driver than the catalog knows"
