"""Ready-made container images for GPUs that no wheel serves."""

from functools import cache

from msgspec import Struct

from gpuup.catalog.loading import load_section
from gpuup.catalog.terms import Evidence, Framework


class Image(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    reference: str
    publisher: str
    third_party: bool = False  # from neither the GPU's nor the framework's maker
    known_for_wrong_numbers: bool = False  # An image built on it gets its tag only after a proof on the GPU.
    frameworks: dict[Framework, str]  # those that it holds, and their versions
    targets: tuple[str, ...]
    python: str
    needs_avx: bool = False
    env: dict[str, str] = {}  # to set when it runs
    evidence: Evidence = "from vendor documentation"
    note: str = ""
    source: str


@cache
def images() -> tuple[Image, ...]:
    """Return the images, the preferred first."""
    return load_section("images", Image, key="reference")
