"""The numbers by which AMD's code objects name their processor."""

from functools import cache

from msgspec import Struct

from gpuup.catalog.loading import load_section


class ProcessorFamily(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str
    numbers: dict[str, int]  # target -> the low byte of the ELF header's e_flags
    source: str


@cache
def processors() -> dict[int, str]:
    families = load_section("processors", ProcessorFamily, key="name")
    return {number: target for family in families for target, number in family.numbers.items()}
