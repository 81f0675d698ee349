"""GPU instruction sets, and the one rule for "does this code run on that GPU"."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import Literal, NamedTuple

from msgspec import Struct, structs

from gpuup.catalog.loading import load_section
from gpuup.catalog.terms import Vendor
from gpuup.catalog.vendors import vendors
from gpuup.support.text import version_numbers

Fit = Literal["native", "compatible", "jit", "none"]
OverrideVerdict = Literal["needless", "safe", "unsafe", "wrong"]
Module = Literal["open", "proprietary"]

FITS: tuple[Fit, ...] = ("native", "compatible", "jit", "none")  # best first
OVERRIDE_VARIABLE = "HSA_OVERRIDE_GFX_VERSION"

_GFX = re.compile(r"gfx([1-9][0-9]?)([0-9a-f])([0-9a-f])")
_SM = re.compile(r"(sm|compute)_([1-9][0-9]?)([0-9])([af]?)")
_SPIRV = "amdgcnspirv"
_RENAMED_CAPABILITIES = {(10, 1): (11, 0)}  # Thor, by CUDA 13
_JETSONS_JOINED_IN = (13, 2)


class Target(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str
    family: str
    precisions: tuple[Literal["fp16", "bf16", "tf32"], ...] = ()  # those that it has instructions for
    slow_fp16: bool = False  # it runs fp16 no faster than fp32
    integrated: bool = False  # every GPU of this target is
    # AMD
    features: tuple[Literal["sramecc", "xnack"], ...] = ()
    generic: str | None = None
    safe_overrides: tuple[str, ...] = ()  # targets that it may pose as, best first
    unsafe_overrides: tuple[str, ...] = ()  # popular, and right for only some kernels
    needs_pcie_atomics: bool = False
    first_kernel: str | None = None  # the first Linux whose own amdgpu serves it for compute
    # NVIDIA
    first_toolkit: str | None = None
    last_toolkit: str | None = None
    first_driver: int | None = None
    last_driver: int | None = None
    modules: tuple[Module, ...] = ()  # the kernel module flavours that drive it, best first
    source: str
    known: bool = True  # False when inferred from an older relative

    def driver_needed(self, branch: int) -> str | None:
        """As in "570 or newer"; None if NVIDIA's driver of this branch drives it."""
        if self.first_driver and branch < self.first_driver:
            return f"{self.first_driver} or newer"
        return f"{self.last_driver} or older" if self.last_driver and branch > self.last_driver else None


class _Cuda(NamedTuple):
    is_ptx: bool
    capability: tuple[int, int]
    suffix: str


@cache
def targets() -> dict[str, Target]:
    return {target.name: target for target in load_section("targets", Target, key="name")}


def base_target(target: str) -> str:
    """Without a triple or features: "gfx90a" for "amdgcn-amd-amdhsa--gfx90a:xnack-"."""
    return target.rpartition("--")[2].partition(":")[0].lower()


@cache
def vendor_of(target: str) -> Vendor | None:
    """Return the vendor whose instruction sets are named so, or None for text that is no target."""
    return next((vendor.name for vendor in vendors() if re.fullmatch(vendor.target_pattern, base_target(target))), None)


def target_version(target: str) -> tuple[int, ...]:
    """(9, 0, 10) for gfx90a, (8, 6) for sm_86 or compute_86, and () for anything else."""
    if found := _GFX.fullmatch(base_target(target)):
        return int(found[1]), int(found[2], 16), int(found[3], 16)
    cuda = _parse_cuda(target)
    return cuda.capability if cuda else ()


def gfx_name(major: int, minor: int, stepping: int) -> str:
    return f"gfx{major}{minor:x}{stepping:x}"


def target_info(target: str) -> Target:
    """For a target that the catalog lacks, what follows from the next older one, with `known` False."""
    version, vendor = target_version(target), vendor_of(target)
    name = f"sm_{version[0]}{version[1]}" if _parse_cuda(target) else base_target(target)
    if name in targets():
        return targets()[name]
    unknown = Target(name=name, family="unknown", source="inferred", known=False)
    older = [
        known
        for known in targets().values()
        if vendor_of(known.name) == vendor and target_version(known.name) < version and not known.integrated
    ]
    if not older:
        return unknown
    relative = max(older, key=lambda known: target_version(known.name))
    return structs.replace(
        unknown,
        precisions=relative.precisions,
        slow_fp16=relative.slow_fp16,
        first_toolkit=relative.first_toolkit,
        first_driver=relative.first_driver,
        modules=relative.modules,
    )


def toolkit_serves(cuda: str, gpu: str) -> bool:
    """Whether this CUDA release can compile machine code for that GPU."""
    info, release = target_info(gpu), (*version_numbers(cuda), 0)[:2]
    return version_numbers(info.first_toolkit or "0") <= release <= version_numbers(info.last_toolkit or "999")


def fit(code: str, gpu: str, *, toolkit: str | None = None) -> Fit:
    """How code built for one target runs on a GPU. `toolkit`, the CUDA that built it, matters only to Jetsons.

    A feature that either side leaves open matches both of its modes.
    """
    vendor = vendor_of(gpu)
    if vendor is None or vendor_of(code) != vendor:
        return "none"
    if _parse_cuda(code):
        return _cuda_fit(code, gpu, toolkit)
    modes = _modes(gpu)
    if any(modes.get(feature, mode) != mode for feature, mode in _modes(code).items()):
        return "none"
    base = base_target(code)
    if base == base_target(gpu):
        return "native"
    if base == _SPIRV:
        return "jit"
    return "compatible" if base == target_info(gpu).generic else "none"


def best_fit(codes: Iterable[str], gpu: str, *, toolkit: str | None = None) -> Fit:
    return min((fit(code, gpu, toolkit=toolkit) for code in codes), key=FITS.index, default="none")


def all_match(names: Iterable[str], patterns: Sequence[str]) -> bool:
    """Return whether each target matches one of these glob patterns."""
    return all(any(fnmatchcase(name, pattern) for pattern in patterns) for name in names)


def safe_overrides(gpu: str) -> tuple[str, ...]:
    """The targets whose code this GPU runs rightly when it poses as them, best first."""
    return target_info(gpu).safe_overrides


def relatives(gpu: str) -> tuple[str, ...]:
    """Return the targets to pose as where a framework refuses this GPU by name: the safe ones, then the popular."""
    info = target_info(gpu)
    return (*info.safe_overrides, *info.unsafe_overrides)


def override_verdict(gpu: str, posed: str) -> OverrideVerdict:
    """Return "needless" for its own target, "safe" if it has all those instructions, and "unsafe" if it lacks a few."""
    info, posed_info = target_info(gpu), target_info(posed)
    if info.name == posed_info.name:
        return "needless"
    if posed_info.name in info.safe_overrides:
        return "safe"
    # Within RDNA 2 every target has the same instructions, whichever way round they pose.
    if info.generic == posed_info.generic == "gfx10-3-generic":
        return "safe"
    same_generation = target_version(gpu)[:1] == target_version(posed)[:1] == (11,)
    return "unsafe" if posed_info.name in info.unsafe_overrides or same_generation else "wrong"


def override_value(target: str) -> str:
    """What HSA_OVERRIDE_GFX_VERSION takes: "9.0.10" for gfx90a."""
    return ".".join(map(str, target_version(target)))


def parse_override(value: str) -> str | None:
    """The target that HSA_OVERRIDE_GFX_VERSION names, or None for a value that the runtime rejects."""
    found = re.fullmatch(r"\s*([0-9]{1,2})\.([0-9]{1,2})\.([0-9]{1,2})", value)
    if not found:
        return None
    major, minor, stepping = map(int, found.groups())
    return gfx_name(major, minor, stepping) if 0 < major < 64 and minor < 16 and stepping < 16 else None


def _modes(target: str) -> dict[str, str]:
    return dict(re.findall(r":([a-z]+)([+-])", target.lower()))


@cache
def _parse_cuda(target: str) -> _Cuda | None:
    found = _SM.fullmatch(base_target(target))
    if not found:
        return None
    capability = int(found[2]), int(found[3])
    return _Cuda(found[1] == "compute", _RENAMED_CAPABILITIES.get(capability, capability), found[4])


def _cuda_fit(code: str, gpu: str, toolkit: str | None) -> Fit:
    built, device = _parse_cuda(code), target_version(gpu)
    assert built is not None
    if built.capability == device:
        return "jit" if built.is_ptx else "native"
    if built.suffix == "a" or built.capability > device:
        return "none"
    same_major = built.capability[0] == device[0]
    if built.is_ptx:
        return "jit" if same_major or not built.suffix else "none"
    if not same_major or target_info(code).integrated:
        return "none"
    needs_own_code = target_info(gpu).integrated and version_numbers(toolkit or "") < _JETSONS_JOINED_IN
    return "none" if needs_own_code else "compatible"
