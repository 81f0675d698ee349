"""What a build needs to know of a vendor's toolkit."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple

from msgspec import Struct

from gpuup.catalog.finding import Finding
from gpuup.catalog.vendors import VendorRecord, vendor_record
from gpuup.survey.snapshot import Snapshot


class Refusal(NamedTuple):
    cause: str
    summary: str
    instead: str  # The toolkit to install.


class Sdk(Struct, frozen=True, kw_only=True):
    """An installation of a toolkit with its compiler. Each vendor has a subclass."""

    vendor: ClassVar[str]
    library_folder: ClassVar[str] = "lib"

    root: str
    version: str
    found: bool = True  # It is False for a toolkit that a plan only assumes.
    clang: str = ""  # The compiler behind the vendor's, if that is a wrapper.
    image: str = ""  # A development image that has it.

    @classmethod
    def at(cls, root: str, here: Snapshot) -> "Sdk | None":
        """Return the installation in `root`, if its compiler runs."""
        raise NotImplementedError

    @classmethod
    def assumed(cls, version: str) -> "Sdk":
        return cls(root=vendor_record(cls.vendor).toolkit_folder or "/usr", version=version, found=False)

    @classmethod
    def releases(cls, targets: Sequence[str]) -> list["Sdk"]:
        """Return those that a plan may assume, the preferred one first."""
        raise NotImplementedError

    @classmethod
    def packaged_roots(cls) -> list[str]:
        """Return the roots of installations that came as Python packages."""
        return []

    @property
    def record(self) -> VendorRecord:
        return vendor_record(self.vendor)

    @property
    def title(self) -> str:
        return f"{self.record.platform_title} {self.version}"

    @property
    def compiler(self) -> str:
        return f"{self.root}/bin/{self.record.compiler}"

    @property
    def own_libraries(self) -> str:
        """The folder of its libraries. It is empty for a distribution's packages, which the loader finds unaided."""
        return "" if self.root == "/usr" else f"{self.root}/{self.library_folder}"

    def refusals(self, targets: Sequence[str]) -> list[Refusal]:
        """Return one for each target that nothing built with this toolkit can run on."""
        raise NotImplementedError

    def unserved(self, targets: Sequence[str]) -> list[str]:
        """Return the targets that the libraries of this release have no kernels for."""
        return []

    def cautions(self, targets: Sequence[str]) -> list[Finding]:
        return []

    def variables(self, targets: Sequence[str]) -> dict[str, str]:
        """Return the variables that every stage gets."""
        raise NotImplementedError

    def placeholders(self, targets: Sequence[str], shims: Path) -> dict[str, str]:
        raise NotImplementedError

    def shims(self) -> dict[str, str]:
        """Return the names and contents of CMake files that make this installation findable."""
        return {}

    def kernel_options(self, targets: Sequence[str]) -> list[str]:
        """Return the compiler's options for a shared library with code for `targets`."""
        raise NotImplementedError
