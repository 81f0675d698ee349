"""What `gpuup host --json` prints."""

from msgspec import Struct, convert

from gpuup.host.plan import Advice
from gpuup.host.setup import HostSetup, ShownStep


class Output(Struct, frozen=True, kw_only=True):
    system: str
    gpus: tuple[str, ...]
    steps: tuple[ShownStep, ...]
    advice: tuple[Advice, ...]
    due: str | None
    later: tuple[str, ...]
    evidence: str
    ok: bool
    can_apply: bool
    applied: bool
    log: str | None
    script: str | None
    script_path: str | None


def output_of(setup: HostSetup) -> Output:
    return convert(setup, Output, from_attributes=True)
