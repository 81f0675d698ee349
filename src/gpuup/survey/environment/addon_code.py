"""Reads what GPU code the installed add-ons have, and whether the vendor's libraries that they need are here."""

import os
from collections.abc import Iterator, Mapping, Sequence

from gpuup.binaries.loader import Process
from gpuup.binaries.loader_search import SystemLibraries
from gpuup.binaries.scan import scan
from gpuup.binaries.verdict import units_of
from gpuup.catalog.startups import provider_of
from gpuup.survey.environment.addons import AddOn, gpus_to_serve, is_meant_for_gpu
from gpuup.survey.environment.evidence import AddOnCode
from gpuup.survey.environment.stack_kernels import judged_kernels
from gpuup.survey.environment.startup import find_files, spare_folders
from gpuup.survey.selection import target_id
from gpuup.survey.snapshot import Snapshot


def read_addon_code(addons: Sequence[AddOn], snapshot: Snapshot, variables: Mapping[str, str]) -> Iterator[AddOnCode]:
    """Yield the add-ons that should have code for one of the machine's GPUs."""
    if snapshot.environment is None or not snapshot.gpus:
        return
    for addon in addons:
        gpus = gpus_to_serve(addon, snapshot)
        inventory = scan(addon.libraries)
        is_expected = addon.is_cpu_variant or is_meant_for_gpu(addon)
        if is_expected and (gpus or inventory.targets) and not inventory.problems:
            targets = dict.fromkeys(filter(None, (target_id(gpu, variables) for gpu in gpus)))
            yield AddOnCode(
                name=addon.name,
                distribution=addon.distribution.name,
                version=addon.distribution.version,
                host=addon.host,
                folder=addon.folder,
                has_gpu_code=bool(units_of(inventory))
                or any("vulkan" in os.path.basename(path) for path in addon.libraries),
                built_for=inventory.targets,
                kernels=tuple(judged_kernels(inventory, target, snapshot) for target in targets if inventory.targets),
                runtime_libraries=dict(_runtime_libraries(addon, snapshot, variables)) if not addon.host else {},
            )


def _runtime_libraries(addon: AddOn, snapshot: Snapshot, variables: Mapping[str, str]) -> Iterator[tuple[str, bool]]:
    """Yield the vendor's libraries that an add-on is linked to, each with whether any copy is at hand."""
    assert snapshot.environment is not None
    # Such packages look in the vendor's wheels and toolkits by themselves.
    folders = [*spare_folders(snapshot.environment, snapshot.toolkits), *find_files(snapshot.environment, "*.libs")]
    with SystemLibraries() as system:
        for path in addon.libraries:
            if (file := system.usable(path)) is None:
                continue
            names = [name for name in file.needed if (found := provider_of(name)) and found.vendor]
            problems = Process(system, None, variables).dlopen(path) if names else ()
            unfound = {problem.name for problem in problems if problem.trouble == "missing"}
            for name in names:
                yield name, name not in unfound or any(os.path.exists(f"{folder}/{name}") for folder in folders)
