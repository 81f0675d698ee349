"""What `gpuup detect --json` prints: the machine's part of a stored snapshot, so that --from reads it back."""

from msgspec import Struct, convert
from msgspec.structs import replace

from gpuup.catalog.vendors import cautions_for
from gpuup.survey.machine.facts import AmdDriver, Gap, Gpu, Host, Network, NvidiaDriver, Toolkit
from gpuup.survey.snapshot import Snapshot


class Output(Struct, frozen=True, kw_only=True):
    origin: str
    gpus: tuple[Gpu, ...]
    unserved_gpus: tuple[str, ...]
    host: Host
    nvidia_driver: NvidiaDriver | None
    amd_driver: AmdDriver | None
    network: Network
    toolkits: tuple[Toolkit, ...]
    variables: dict[str, str]
    gaps: tuple[Gap, ...]
    cautions: tuple[str, ...] = ()


def output_of(snapshot: Snapshot) -> Output:
    cautions = cautions_for(gpu.vendor for gpu in snapshot.gpus)
    return replace(convert(snapshot, Output, from_attributes=True), cautions=cautions)
