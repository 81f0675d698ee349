"""The makers of GPUs, and the table by which a layer picks its code for one."""

from collections.abc import Iterable
from functools import cache
from typing import Annotated, TypeVar

from msgspec import Meta, Struct

from gpuup.catalog.checking import check_patterns
from gpuup.catalog.loading import load_section
from gpuup.catalog.terms import Vendor
from gpuup.support.errors import GpuupError, InputError
from gpuup.support.text import matches

T = TypeVar("T")


class VendorRecord(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: Annotated[str, Meta(pattern="^[a-z][a-z0-9]*$")]  # Its chips are in the section NAME_gpus.
    title: str
    platform: str  # Its compute platform, as builds and toolkits name it: "cuda".
    platform_title: str
    pci_id: Annotated[str, Meta(pattern="^[0-9a-f]{4}$")]
    target_pattern: str  # A regular expression for the names of its instruction sets.
    brands: tuple[str, ...] = ()  # Words in a product's name that tell its maker.
    unserved_pattern: str | None = None  # A regular expression for the lower-case names of GPUs that no build serves.
    caution: str = ""  # It is shown wherever its GPUs are.
    kernel_drivers: tuple[str, ...] = ()  # The modules that drive its GPUs for compute.
    rival_drivers: tuple[str, ...] = ()  # Its other modules, which take a GPU when an option names its id.
    barring_options: tuple[str, ...] = ()  # On the kernel's command line, each keeps its driver off every GPU.
    control_node: str | None = None  # The device node that all of its GPUs share.
    uses_render_nodes: bool = False  # Compute also needs the GPU's own /dev/dri/renderD*.
    runtime_library: str | None = None  # The system's library that `doctor` asks to start.
    prefers_discrete: bool = False  # Its runtime passes over an integrated GPU, so that need not be hidden.
    driver_limits_builds: bool = False  # The driver's version decides which builds can start.
    visibility_variables: tuple[str, ...] = ()  # In the order in which its runtime applies them.
    version_label: str = ""  # How the local part of a wheel's version starts: "cu" in 2.9.0+cu130.
    runtime_version_pattern: str = ""  # Its group finds the major version in the names of files and packages.
    runtime_distributions: tuple[str, ...] = ()  # Glob patterns of the wheels that hold its libraries.
    pinned_distributions: tuple[str, ...] = ()  # Glob patterns of its wheels whose releases a framework's build picks.
    wheel_folders: tuple[str, ...] = ()  # Glob patterns of the folders where its wheels put their libraries.
    compiler: str | None = None
    compiling_programs: tuple[str, ...] = ()  # While a process of this name runs, kernels are being compiled.
    cmake_language: str | None = None  # CMake's name for the language of its kernels.
    toolkit_variables: tuple[str, ...] = ()  # They name the folder of its toolkit.
    toolkit_folder: str | None = None  # Where the toolkit usually lies.
    toolkits_lack_targets: bool = False  # A system's toolkit may serve fewer GPUs than the wheels that use it.
    process_list_command: str | None = None  # It shows who uses the GPU.
    causes: dict[str, str] = {}  # For a fault that all vendors share, the id of this vendor's cause.
    source: str

    def check(self) -> None:
        check_patterns(self.target_pattern, self.unserved_pattern, self.runtime_version_pattern)


class ByVendor(dict[Vendor, T]):
    """A layer's one table of code for each vendor. A test holds that every such table has all bundled vendors."""

    def __missing__(self, vendor: Vendor) -> T:
        raise GpuupError(
            f"this part of gpuup has no code for GPUs made by {vendor_record(vendor).title}",
            hint="A catalog file is enough to plan ready-made wheels for a new vendor. All else needs code in gpuup.",
            code="vendor-not-handled",
        )


@cache
def vendors() -> tuple[VendorRecord, ...]:
    """Return all vendors. Where a machine has discrete GPUs of several, a plan serves the earliest."""
    return load_section("vendors", VendorRecord, key="name")


def vendor_record(name: Vendor) -> VendorRecord:
    for vendor in vendors():
        if vendor.name == name:
            return vendor
    raise InputError(f"the catalog has no vendor called {name!r}", hint="Add a [[vendors]] entry to a catalog file.")


def cautions_for(names: Iterable[Vendor | None]) -> tuple[str, ...]:
    """Return what must be said wherever these vendors' GPUs are shown."""
    shown = set(names)
    return tuple(vendor.caution for vendor in vendors() if vendor.caution and vendor.name in shown)


def vendor_of_platform(platform: str) -> VendorRecord | None:
    return next((vendor for vendor in vendors() if vendor.platform == platform), None)


def is_runtime_distribution(name: str) -> bool:
    """Return whether the distribution of this normalised name holds some vendor's libraries."""
    return any(matches(name, vendor.runtime_distributions) for vendor in vendors())


def vendor_of_pinned(name: str) -> VendorRecord | None:
    """Return the vendor that has this normalised name among its `pinned_distributions`."""
    return next((vendor for vendor in vendors() if matches(name, vendor.pinned_distributions)), None)


def visibility_variables() -> tuple[str, ...]:
    """Return every variable by which a user or a scheduler chooses GPUs."""
    return tuple(dict.fromkeys(name for vendor in vendors() for name in vendor.visibility_variables))
