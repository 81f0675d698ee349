"""Variables whose values a framework, XLA or a runtime refuses."""

import re
import shlex
from collections.abc import Iterator

from gpuup.catalog.finding import Finding
from gpuup.catalog.variables import variable_rules
from gpuup.doctor.case import Case, Checks, finding, titles
from gpuup.doctor.fixes import change_variables, correct_or_unset, setting
from gpuup.support.text import listed


def refused_on_import(case: Case) -> Iterator[Finding]:
    for stack in case.stacks:
        for name, takes in stack.refused_variables.items():
            summary = f"{setting(case, name)} makes the import of {stack.title} fail"
            fix = correct_or_unset(case, name)
            yield finding("bad-variable-value", summary, f"It takes {takes}.", fix=fix, stacks=[stack])


def xla_flags(case: Case) -> Iterator[Finding]:
    stacks = [stack for stack in case.stacks if stack.xla and (stack.xla.unknown_flags or stack.xla.bad_values)]
    unknown = [flag for stack in stacks if stack.xla for flag in stack.xla.unknown_flags]
    bad = [flag for stack in stacks if stack.xla for flag in stack.xla.bad_values]
    if not stacks:
        return
    kept = case.variables.get("XLA_FLAGS", "")
    for flag in (*unknown, *bad):
        kept = re.sub(rf"(?<!\S){re.escape(flag)}(?:\s+|$)", "", kept)
    names = listed(flag.partition("=")[0] for flag in (*unknown, *bad))
    yield finding(
        "unknown-xla-flag" if unknown else "bad-variable-value",
        f"XLA_FLAGS makes {titles(stacks)} exit as it starts",
        f"This release of XLA does not take {listed(unknown)}. Flags are often removed." if unknown else "",
        f"It cannot read the value of {listed(bad)}." if bad else "",
        fix=change_variables(
            case, {"XLA_FLAGS": kept.strip() or None}, f"Take {names} out.", entry=(unknown or bad)[0]
        ),
        stacks=stacks,
    )


def xla_flags_without_dashes(case: Case) -> Iterator[Finding]:
    stacks = [stack for stack in case.stacks if stack.xla]
    if stacks and "XLA_FLAGS" in case.around.absent_paths:
        yield finding(
            "bad-variable-value",
            f"{setting(case, 'XLA_FLAGS')} makes {titles(stacks)} exit as it starts",
            "A value that does not start with -- is taken for the name of a file, and there is no such file.",
            fix=change_variables(case, {"XLA_FLAGS": None}, "Start each flag with --, or unset it."),
            stacks=stacks,
        )


def catalogued_values(case: Case) -> Iterator[Finding]:
    proven = case.snapshot.cuda.starts_without if case.snapshot.cuda else None  # it has a finding already
    for rule in variable_rules():
        stacks = [
            stack
            for stack in case.stacks
            if (not rule.frameworks or stack.framework in rule.frameworks)
            and (not rule.vendors or stack.vendor in case.vendors.intersection(rule.vendors))
        ]
        for name, value in case.variables.items():
            if stacks and name != proven and re.fullmatch(rule.names, name) and rule.objects_to(value, case.variables):
                yield finding(
                    rule.cause,
                    f"{name}={shlex.quote(value)} {rule.effect.format(frameworks=titles(stacks))}",
                    rule.takes and f"It takes {rule.takes}.",
                    fix=change_variables(case, {name: None}, "Correct it or unset it." if rule.takes else ""),
                    severity=rule.severity,
                    stacks=stacks,
                )


CHECKS: Checks = {"variables": (refused_on_import, xla_flags, xla_flags_without_dashes, catalogued_values)}
