"""Carries a log's values (target, library, versions) into a cause's sentences and commands."""

import re
import shlex
from collections.abc import Mapping, Sequence

from gpuup.catalog.drivers import minimum_driver
from gpuup.catalog.packages import package_called
from gpuup.catalog.startups import provider_of
from gpuup.catalog.targets import override_value, safe_overrides, target_info, vendor_of
from gpuup.catalog.vendors import vendor_record
from gpuup.explain.log_templates import fill, value_names


def with_derived(values: Mapping[str, str]) -> dict[str, str]:
    """Return `values`, and what the catalog knows of the targets, libraries and modules that they name."""
    found = dict(values)
    if code := found.pop("driver_code", ""):
        found["driver_cuda"] = f"{int(code) // 1000}.{int(code) % 1000 // 10}"
    if capability := found.get("capability"):
        found.setdefault("target", "sm_" + capability.replace(".", ""))
    lookups = {"target": _of_target, "library": _of_library, "module": _of_module, "cuda": _of_toolkit}
    derived = [look_up(found[name]) for name, look_up in lookups.items() if name in found]
    return {name: value for facts in derived for name, value in facts.items() if value} | found


def filled_sentences(sentences: Sequence[str], values: Mapping[str, str]) -> list[str]:
    """Return each sentence whose values are known and not all used by an earlier one. Later ones are fallbacks."""
    said: set[str] = set()
    filled = []
    for sentence in sentences:
        names = value_names(sentence)
        if not (names and names <= said) and (text := fill(sentence, values)):
            filled.append(text)
            said |= names
    return filled


def first_command(commands: Sequence[str], values: Mapping[str, str]) -> tuple[str, ...]:
    quoted = {name: shlex.quote(value) for name, value in values.items()}
    return tuple(filter(None, (fill(command, quoted) for command in commands)))[:1]


def _of_target(target: str) -> dict[str, str | None]:
    if vendor_of(target) is None:
        return {}
    relatives = safe_overrides(target)
    return {
        "override": override_value(relatives[0]) if relatives else None,
        "first_toolkit": target_info(target).first_toolkit if target_info(target).known else None,
    }


def _of_toolkit(version: str) -> dict[str, str | None]:
    return {"minimum_driver": minimum_driver(version)}


def _of_library(library: str) -> dict[str, str | None]:
    library = re.sub(r"^(\w+)64_(\d+)\.dll$", r"lib\1.so.\2", library)  # The catalog has only Linux's names.
    if (provider := provider_of(library)) is None:
        return {}
    facts = {"library_title": provider.title, "system_package": provider.packages.get("apt")}
    # A library's own number need not be its toolkit's: cuFFT 11 comes with CUDA 12.
    number = library.partition(".so.")[2].partition(".")[0]
    majors = [major for major, own in provider.sonames.items() if major != "*" and own.partition(".")[0] == number]
    if provider.vendor and len(majors) == 1:
        facts["library_release"] = f"{vendor_record(provider.vendor).platform_title} {majors[0]}"
        facts["wheel"] = provider.wheel_for(majors[0])
    return facts


def _of_module(module: str) -> dict[str, str | None]:
    if (package := package_called(module.replace("_", "-"))) is None:
        return {}
    return (
        {"framework": package.name}
        if package.kind == "framework"
        else {"framework": package.host, "add_on": package.name}
    )
