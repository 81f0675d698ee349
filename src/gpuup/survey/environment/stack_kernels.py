"""Whether the GPU code of an installed framework, or of an extension, runs on this machine's GPUs."""

from collections.abc import Sequence

from gpuup.binaries.inventory import Inventory
from gpuup.binaries.scan import scan
from gpuup.binaries.verdict import judge
from gpuup.catalog.startups import provider_of
from gpuup.catalog.targets import vendor_of
from gpuup.catalog.terms import Framework
from gpuup.catalog.vendors import vendor_record
from gpuup.survey.environment.evidence import Kernels, Stack
from gpuup.survey.environment.installed_code import InstalledCode
from gpuup.survey.selection import effective_variables, target_id
from gpuup.survey.snapshot import Snapshot


def framework_kernels(stack: Stack, snapshot: Snapshot, code: InstalledCode) -> tuple[Kernels, ...]:
    targets = _targets(stack, snapshot)
    if not targets or snapshot.environment is None:
        return ()
    folders = snapshot.environment.site_packages
    own = [library.path for library in stack.libraries if provider_of(library.name)]
    is_narrow = stack.vendor is not None and vendor_record(stack.vendor).toolkits_lack_targets
    outside = tuple(path for path in own if is_narrow and not path.startswith(folders))
    inventory = code.inventory(stack.framework, outside)
    return tuple(judged_kernels(inventory, target, snapshot, stack.framework) for target in targets)


def extension_kernels(files: Sequence[str], stack: Stack, snapshot: Snapshot) -> tuple[Kernels, ...]:
    targets = _targets(stack, snapshot)
    if not targets or not files:
        return ()
    inventory = scan(files)
    return tuple(judged_kernels(inventory, target, snapshot) for target in targets if inventory.targets)


def _targets(stack: Stack, snapshot: Snapshot) -> list[str]:
    """Each GPU as it poses and as it is, so that an override can be told from a gap in the build."""
    variables = effective_variables(snapshot)
    plain = {name: value for name, value in variables.items() if not name.startswith("HSA_OVERRIDE")}
    gpus = [gpu for gpu in snapshot.gpus if gpu.vendor == stack.vendor]
    return list(dict.fromkeys(filter(None, (target_id(gpu, given) for gpu in gpus for given in (variables, plain)))))


def judged_kernels(
    inventory: Inventory, target: str, snapshot: Snapshot, framework: Framework | None = None
) -> Kernels:
    driver = snapshot.driver_version(vendor_of(target))
    verdict = judge(inventory, target, driver=driver, framework=framework)
    gap = next(iter(verdict.gaps), None)
    return Kernels(
        target=target,
        level=verdict.level,
        serves=verdict.serves,
        reason=verdict.reason,
        built_for=gap.targets if gap else inventory.targets,
        library=gap.name if gap else None,
        override=verdict.override,
        refused=verdict.refused,
        ptx_refused=gap.ptx_refused if gap else None,
        device_package_missing=any(row.kpack_missing for row in verdict.gaps),
    )
