"""The one record of a machine that every decision is made from."""

from pathlib import Path
from typing import Literal

from msgspec import Struct, field

from gpuup.catalog.terms import Vendor
from gpuup.catalog.vendors import ByVendor, vendor_record
from gpuup.survey.environment.evidence import RuntimeAnswer, Stack, Surroundings
from gpuup.survey.environment.facts import Environment
from gpuup.survey.machine.facts import AmdDriver, Gap, Gpu, Host, Network, NvidiaDriver, Toolkit

SNAPSHOT_VERSION = 1
_DRIVER_FIELDS = ByVendor[str | None]({"nvidia": "nvidia_driver", "amd": "amd_driver", "intel": None})


class Snapshot(Struct, frozen=True, kw_only=True):
    # Only a "live" snapshot's paths may be opened or run.
    origin: Literal["live", "sysroot", "described", "file"]
    gpus: tuple[Gpu, ...] = ()
    unserved_gpus: tuple[str, ...] = ()  # The names of graphics that no build serves. They are not among `gpus`.
    host: Host = field(default_factory=Host)
    nvidia_driver: NvidiaDriver | None = None
    amd_driver: AmdDriver | None = None
    network: Network = field(default_factory=Network)
    toolkits: tuple[Toolkit, ...] = ()
    variables: dict[str, str] = {}  # those that bear on GPU stacks
    environment: Environment | None = None
    gaps: tuple[Gap, ...] = ()
    # `survey.environment.stacks.add_stacks` fills these three. Until then `surroundings` is None.
    stacks: tuple[Stack, ...] = ()
    cuda: RuntimeAnswer | None = None
    surroundings: Surroundings | None = None

    @property
    def nvidia_version(self) -> str | None:
        return self.nvidia_driver.version if self.nvidia_driver else None

    def reported_driver(self, vendor: Vendor) -> str | None:
        """Return the version of the vendor's driver, if it has one of its own."""
        name = _DRIVER_FIELDS.get(vendor)
        driver: NvidiaDriver | AmdDriver | None = getattr(self, name) if name else None
        return driver.version if driver else None

    def driver_version(self, vendor: Vendor | None) -> str | None:
        """Return the version of the vendor's driver, if that decides which builds can start."""
        return self.reported_driver(vendor) if vendor and vendor_record(vendor).driver_limits_builds else None


class MachineChoice(Struct, frozen=True, kw_only=True):
    """The --from, --sysroot, --for-gpu, --for-driver and --device options. The default is this machine."""

    snapshot_file: Path | None = None
    snapshot_group: tuple[Path, ...] = ()  # Where --from names several, these are all of them.
    sysroot: Path | None = None
    for_gpus: tuple[str, ...] = ()
    for_driver: str | None = None
    devices: tuple[str, ...] = ()

    def words(self) -> tuple[str, ...]:
        """The options that name this machine again, without --device."""
        saved = [("--from", path) for path in self.snapshot_group or (self.snapshot_file,)]
        named = [*saved, ("--sysroot", self.sysroot), ("--for-driver", self.for_driver)]
        options = [*named, *(("--for-gpu", gpu) for gpu in self.for_gpus)]
        return tuple(word for name, value in options if value is not None for word in (name, str(value)))
