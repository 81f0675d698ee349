"""Values of variables that the frameworks and runtimes refuse, or that do harm."""

import re
from collections.abc import Mapping
from functools import cache

from msgspec import Struct

from gpuup.catalog.checking import check_patterns, check_templates
from gpuup.catalog.loading import load_section
from gpuup.catalog.terms import Framework, Severity, Vendor


class VariableRule(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """`names`, `valid` and `harmful` are regular expressions for a whole name or value."""

    id: str
    names: str
    frameworks: tuple[Framework, ...] = ()  # those that read it; empty for all
    vendors: tuple[Vendor, ...] = ()  # it matters only to their GPU builds; empty for any build
    valid: str = "(?s).*"
    harmful: str | None = None
    only_with: str | None = None  # another variable that must be set too
    effect: str  # completes "NAME=value ...", and may hold {frameworks}
    takes: str = ""
    cause: str = "bad-variable-value"
    severity: Severity = "error"
    source: str

    def check(self) -> None:
        check_patterns(self.names, self.valid, self.harmful)
        check_templates([self.effect], "frameworks")

    def objects_to(self, value: str, variables: Mapping[str, str]) -> bool:
        if self.only_with and not variables.get(self.only_with):
            return False
        return not re.fullmatch(self.valid, value) or bool(self.harmful and re.fullmatch(self.harmful, value))


@cache
def variable_rules() -> tuple[VariableRule, ...]:
    return load_section("variables", VariableRule, key="id")
