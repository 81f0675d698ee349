"""conda-forge's builds of the frameworks."""

from functools import cache

from msgspec import Struct

from gpuup.catalog.loading import load_section
from gpuup.catalog.terms import Evidence, Framework, Vendor
from gpuup.catalog.vendors import vendor_of_platform

CHANNEL = "conda-forge"
PLATFORMS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}


class CondaBuild(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Its fields are described in data/conda.toml."""

    id: str
    framework: Framework
    cuda: int | None = None  # the major version; None for a CPU build
    packages: dict[str, str]
    optional: tuple[str, ...] = ()
    wheels: tuple[str, ...] = ()
    oldest_target: str | None = None
    xla_folder: str | None = None
    evidence: Evidence = "from vendor documentation"
    source: str

    def __post_init__(self) -> None:
        if not self.packages:
            raise ValueError("a build needs packages")

    @property
    def vendor(self) -> Vendor | None:
        """The channel's only GPU builds are for CUDA."""
        record = vendor_of_platform("cuda") if self.cuda else None
        return record.name if record else None

    @property
    def lead(self) -> str:
        return next(iter(self.packages))


@cache
def conda_builds() -> dict[str, CondaBuild]:
    return {build.id: build for build in load_section("conda", CondaBuild, key="id")}
