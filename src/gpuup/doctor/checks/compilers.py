"""Compilers and build tools. Nothing here stops an installed framework, so outside a build these are notes."""

import re
from collections.abc import Iterator

from gpuup.catalog.finding import Finding
from gpuup.catalog.terms import Severity
from gpuup.catalog.vendors import vendors
from gpuup.doctor.case import Case, Checks, finding
from gpuup.doctor.fixes import as_root, correct_or_unset, setting, system_install
from gpuup.support.text import listed, version_numbers


def build_severity(case: Case) -> Severity:
    return "error" if case.purpose == "build" else "note"


def variable_leads_nowhere(case: Case) -> Iterator[Finding]:
    for name in (name for name in case.around.absent_paths if name != "XLA_FLAGS"):
        is_toolkit = name.endswith(("_HOME", "_PATH", "_ROOT")) and name != "TRITON_PTXAS_PATH"
        breaks_triton = name in ("CC", "TRITON_PTXAS_PATH") and _compiles_as_it_runs(case)
        yield finding(
            _cause_for_toolkit(name) if is_toolkit else "compiler-missing",
            f"{setting(case, name)} names a {'folder' if is_toolkit else 'program'} that does not exist",
            "torch.compile will fail." if breaks_triton else "",
            fix=correct_or_unset(case, name),
            severity="warning" if breaks_triton and case.purpose != "build" else build_severity(case),
        )


def _cause_for_toolkit(variable: str) -> str:
    """Return the cause of the vendor whose platform or language starts this variable's name."""
    stem = variable.partition("_")[0]
    owners = (vendor for vendor in vendors() if stem in (vendor.platform.upper(), vendor.cmake_language))
    return next((vendor.causes.get("compiler_missing") for vendor in owners), None) or "compiler-missing"


def no_c_compiler(case: Case) -> Iterator[Finding]:
    needed = case.purpose == "build" or _compiles_as_it_runs(case)
    has_one = {"cc", "clang", "g++"} & set(case.around.programs) or case.variables.get("CC")
    if needed and case.snapshot.surroundings is not None and not has_one:
        install = system_install(case, {"apt": "g++", "dnf": "gcc-c++", "zypper": "gcc-c++", "pacman": "gcc"})
        summary = "there is no C compiler, which torch.compile and extensions need"
        yield finding("compiler-missing", summary, fix=as_root("Install one.", install), severity=build_severity(case))


def bazel_unfit(case: Case) -> Iterator[Finding]:
    bazel, wanted = case.around.programs.get("bazel"), case.around.wanted_bazel
    if bazel and bazel.version and wanted and version_numbers(wanted) not in ((), version_numbers(bazel.version)):
        yield finding(
            "bazel-version",
            f"this folder's .bazelversion asks for Bazel {wanted}, and {bazel.path} is {bazel.version}",
            fix="Install Bazelisk as `bazel`: it fetches the release that each project asks for.",
            severity=build_severity(case),
        )


def _compiles_as_it_runs(case: Case) -> bool:
    return any(case.startup(stack).needs_c_compiler and stack.vendor in case.vendors for stack in case.stacks)


def target_list_unfit(
    case: Case, name: str, separators: str, pattern: str, *, cause: str, example: str
) -> Iterator[Finding]:
    """Yield a finding if an entry of the variable that names a build's GPU targets does not match `pattern`."""
    entries = filter(None, re.split(f"[{separators}]", case.variables.get(name, "")))
    if bad := [repr(entry) for entry in entries if not re.fullmatch(pattern, entry)]:
        summary = f"{setting(case, name)} makes builds fail: {listed(bad)} is no target"
        fix = correct_or_unset(case, name)
        yield finding(cause, summary, f"It takes a list such as {example}.", fix=fix, severity=build_severity(case))


CHECKS: Checks = {"toolchain": (variable_leads_nowhere,), "compilers": (no_c_compiler, bazel_unfit)}
