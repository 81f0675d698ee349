"""How much of one library's code runs on one GPU."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from gpuup.binaries.inventory import Group
from gpuup.catalog.libraries import Library
from gpuup.catalog.targets import FITS, Fit, base_target, best_fit, target_version
from gpuup.support.text import version_numbers

Level = Literal["native", "compatible", "jit", "override", "partly", "none", "unknown"]

# A set of targets that fewer of a library's containers share is a stray, and not what the library was built for.
_MAIN_SHARE = 0.02


class TargetGpu(Struct, frozen=True, kw_only=True):
    target: str
    newest_ptx: str | None = None  # None takes any
    toolkit: str | None = None


class Coverage(Struct, frozen=True, kw_only=True):
    level: Level
    serves: bool | None  # None: it cannot be told
    served: int = 0  # containers
    total: int = 0
    ptx_needed: str | None = None  # the newest PTX that the driver has to compile
    ptx_refused: str | None = None  # PTX that would serve, were the driver newer


def coverage(groups: Sequence[Group], library: Library | None, device: TargetGpu) -> Coverage:
    fits = {group: _fit(group, device, device.newest_ptx) for group in groups}
    counted = [group for group in groups if fits[group] != "none" or not _is_special(group, groups)]
    served = [group for group in counted if fits[group] != "none"]
    missing = [group for group in counted if fits[group] == "none"]
    picks = bool(library and library.picks_kernels)
    level: Level
    if not served:
        level, serves = "none", False
    elif picks or not missing:
        level, serves = (min if picks else max)((fits[group] for group in served), key=FITS.index), True
    else:
        level, serves = "partly", None
    refused = [group for group in missing if _fit(group, device, None) == "jit"]
    return Coverage(
        level=level,
        serves=_gaps_are_harmless(served, missing, library) if level == "partly" else serves,
        served=_containers(served),
        total=_containers(served if picks and served else counted),
        ptx_needed=_newest_ptx([group for group in served if fits[group] == "jit"]) if level == "jit" else None,
        ptx_refused=None if serves else _newest_ptx(refused),
    )


def _fit(group: Group, device: TargetGpu, newest_ptx: str | None) -> Fit:
    codes = group.targets
    if newest_ptx and version_numbers(group.ptx_version or "") > version_numbers(newest_ptx):
        codes = tuple(code for code in codes if not code.startswith("compute_"))
    return best_fit(codes, device.target, toolkit=device.toolkit)


def _is_special(group: Group, groups: Sequence[Group]) -> bool:
    """Whether these are kernels for one architecture, which the library calls only there, beside general ones."""
    return _is_narrow(group) and not all(map(_is_narrow, groups))


def _is_narrow(group: Group) -> bool:
    # AMD's names may end in these letters too: gfx90a.
    only_suffixed = all(code.startswith(("sm_", "compute_")) and code.endswith(("a", "f")) for code in group.targets)
    return only_suffixed or (group.on_demand and _width(group) == 1 and _is_machine_code(group))


def _is_machine_code(group: Group) -> bool:
    return not any(code.startswith("compute_") for code in group.targets)


def _gaps_are_harmless(served: list[Group], missing: list[Group], library: Library | None) -> bool | None:
    """Known libraries hold kernels that only some architectures call. Of others, any kernel may be needed."""
    if library is None:
        return False
    for on_demand in (False, True):
        alike = [group for group in (*missing, *served) if group.on_demand == on_demand]
        if alike and _main_group(alike) in missing:
            return False
    return True if _containers(served) > _containers(missing) else None


def _main_group(groups: list[Group]) -> Group:
    """The one with the list of targets that the library was built for: the widest that is no stray."""
    floor = max(2, _MAIN_SHARE * _containers(groups))
    common = [group for group in groups if group.containers >= floor]
    return max(common or groups, key=lambda group: (_width(group), group.containers))


def _width(group: Group) -> int:
    return len({target_version(code) or base_target(code) for code in group.targets})


def _containers(groups: Sequence[Group]) -> int:
    return sum(group.containers for group in groups)


def _newest_ptx(groups: Sequence[Group]) -> str | None:
    return max((group.ptx_version for group in groups if group.ptx_version), key=version_numbers, default=None)
