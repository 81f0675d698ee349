"""Libraries that are missing, shadowed or unfit, as the loader model found them."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence

from gpuup.binaries.loader_result import LoadProblem, TakenLibrary
from gpuup.catalog.finding import Finding, Remedy
from gpuup.catalog.startups import provider_of
from gpuup.catalog.terms import Severity
from gpuup.catalog.vendors import vendor_record
from gpuup.doctor.case import Case, Checks, Fix, finding, runtime_major, short_path
from gpuup.doctor.fixes import (
    as_root,
    change_packages,
    conda_program,
    path_starting_with,
    preloading,
    replan,
    shell_line,
    system_install,
    take_off_path,
)
from gpuup.support.text import listed
from gpuup.survey.environment.evidence import Failure, Stack

_BY_VARIABLE = ("LD_LIBRARY_PATH", "LD_PRELOAD")


def libraries_unfit(case: Case) -> Iterator[Finding]:
    for stack in case.stacks:
        for failure in _that_matter(case, stack):
            if failure.problem.trouble != "missing":
                yield _unfit(case, stack, failure)


def libraries_missing(case: Case) -> Iterator[Finding]:
    """One finding for each cause: a missing ROCm is one fault, however many of its libraries are asked for."""
    for stack in case.stacks:
        groups: dict[str, list[Failure]] = {}
        missing = [failure for failure in _that_matter(case, stack) if failure.problem.trouble == "missing"]
        for failure in missing:
            groups.setdefault(_why_missing(case, stack, failure, missing), []).append(failure)
        for cause, failures in sorted(groups.items(), key=lambda group: group[0] != "migraphx-not-installed"):
            names = listed((failure.problem.name for failure in failures), 4)
            asker = failures[0].problem.needed_by
            # A program can load these itself.
            in_wheels = all("/nvidia/" in "".join(failure.elsewhere[:1]) for failure in failures)
            may_preload = case.startup(stack).program_may_preload and in_wheels
            yield finding(
                cause,
                f"{_outcome(case, stack, failures[0])}: {names} cannot be found",
                f"{os.path.basename(asker)} needs {failures[0].problem.name}." if asker else "",
                *_whereabouts(case, failures),
                case.startup(stack).program_may_preload if may_preload else "",
                fix=_supply(case, stack, cause, failures),
                severity="warning" if may_preload else _severity(case, stack, failures[0]),
                stacks=[stack],
            )


def _that_matter(case: Case, stack: Stack) -> Iterator[Failure]:
    is_in_use = stack.vendor in case.vendors or case.host.login_node
    several = case.purpose == "collectives" or len(case.working_gpus(stack.vendor)) > 1
    for failure in stack.failures:
        matters = failure.stake == "import" or (is_in_use and (failure.stake != "several-gpus" or several))
        if matters and failure.problem.name != "libcuda.so.1":
            yield failure


def _severity(case: Case, stack: Stack, failure: Failure) -> Severity:
    if failure.stake == "import" or (failure.stake == "gpu" and stack.vendor in case.vendors):
        return "error"
    if failure.stake == "feature" and stack.vendor in case.vendors and failure.problem.trouble != "missing":
        return "error"
    return "error" if failure.stake == "several-gpus" and case.purpose == "collectives" else "warning"


def _outcome(case: Case, stack: Stack, failure: Failure) -> str:
    return {
        "import": f"{stack.title} cannot be imported",
        "gpu": f"{stack.title} will run on the CPU"
        if case.startup(stack).falls_back
        else f"{stack.title} cannot use the GPU",
        "feature": f"{stack.title} cannot do {failure.needed_for}",
        "several-gpus": f"{stack.title} cannot join several GPUs",
    }[failure.stake]


def _why_missing(case: Case, stack: Stack, failure: Failure, all_missing: Sequence[Failure]) -> str:
    """Return the cause, as the narrowest of the library's, the framework's and the vendor's records names it."""
    name = failure.problem.name
    provider = provider_of(name)
    if provider is None:
        is_own = "/" in name or name.startswith(("libc10", "libshm", f"lib{stack.framework}"))
        return "broken-install" if is_own else "system-lib-missing"
    if provider.vendor is None:
        return "system-lib-missing"
    if "library_missing" in provider.causes and not failure.elsewhere:
        return provider.causes["library_missing"]
    providers = {other.problem.name: provider_of(other.problem.name) for other in all_missing}
    kin = [
        other for other in all_missing if (found := providers[other.problem.name]) and found.vendor == provider.vendor
    ]
    causes = vendor_record(provider.vendor).causes | case.startup(stack).causes
    if all(providers[other.problem.name] == provider for other in kin):
        causes |= provider.causes
    if all(other.elsewhere for other in kin):
        role = "library_off_path"
    elif 2 * sum(bool(other.other_versions) for other in kin) > len(kin):
        role = "library_other_version"
    else:
        role = "library_missing"
    return causes.get(role) or causes["library_missing"]


def _whereabouts(case: Case, failures: Sequence[Failure]) -> Iterator[str]:
    if copies := [failure.elsewhere[0] for failure in failures if failure.elsewhere]:
        folders = listed(short_path(case, os.path.dirname(copy)) for copy in copies)
        yield f"{listed(map(os.path.basename, copies), 3)} can be had in {folders}, where the loader does not look."
    if others := [
        failure.other_versions[0] for failure in failures if failure.other_versions and not failure.elsewhere
    ]:
        yield f"Only another version is installed: {listed((short_path(case, path) for path in others), 2)}."


def _supply(case: Case, stack: Stack, cause: str, failures: Sequence[Failure]) -> Fix:
    afresh = replan(case, [stack.framework], "Install a build that comes with its libraries:")
    providers = [provider for failure in failures if (provider := provider_of(failure.problem.name))]
    if all(failure.elsewhere for failure in failures):
        return _point_to(case, stack, [failure.elsewhere[0] for failure in failures]).otherwise(*afresh.remedies)
    if cause == "broken-install":
        return _reinstall(case, stack, failures[0].problem.needed_by or "")
    if cause == "system-lib-missing":
        commands = (system_install(case, provider.packages) for provider in providers)
        return as_root(f"Install the system's package that provides {failures[0].problem.name}.", *commands)
    if cause == "migraphx-not-installed":
        line = system_install(case, providers[0].packages)
        text = f"The wheel does not bring MIGraphX. Add it to a system's ROCm{f' (`{line}`)' if line else ''}, or:"
        return Fix(text, afresh.commands, afresh.remedies)
    major = runtime_major(stack)
    wheels = list(dict.fromkeys(provider.wheel_for(major) for provider in providers))
    package = case.package(stack.package)
    if not all(wheels) or not case.startup(stack).takes_single_wheels or (package and package.installer == "conda"):
        return afresh
    pinned = [_pinned(case, stack, wheel) for wheel in wheels if wheel]
    is_there = all(case.package(wheel) for wheel in wheels if wheel)
    text = "Their files are gone. Install them again:" if is_there else "Install NVIDIA's wheels for them:"
    return change_packages(case, text, install=pinned, again=is_there).otherwise(*afresh.remedies)


def _pinned(case: Case, stack: Stack, wheel: str) -> str:
    """In the installed version, or else in the one that a package of the environment asks for."""
    if installed := case.package(wheel):
        return f"{wheel}=={installed.version}"
    pattern = re.compile(rf"{re.escape(wheel)}\s*\(?([<>=~][^;)]*)")
    askers = sorted(case.packages, key=lambda package: package.name not in (stack.package, "cuda-toolkit"))
    found = (pattern.match(text) for package in askers for text in package.requires)
    return wheel + next((match[1].replace(" ", "") for match in found if match), "")


def _point_to(case: Case, stack: Stack, copies: Sequence[str]) -> Fix:
    folders = list(dict.fromkeys(map(os.path.dirname, copies)))
    value = path_starting_with(case, "LD_LIBRARY_PATH", *folders)
    return Fix(
        f"Put {listed(folders)} on LD_LIBRARY_PATH, or let --fix have the environment load them.",
        (shell_line("LD_LIBRARY_PATH", value),),
        (preloading(case, [stack], copies), Remedy(shell_variables={"LD_LIBRARY_PATH": value})),
    )


def _reinstall(case: Case, stack: Stack, path: str) -> Fix:
    """Return a fix that installs again the package that the file at `path` belongs to."""
    provider = provider_of(os.path.basename(path))
    wheel = provider.wheel_for(runtime_major(stack)) if provider and "/nvidia/" in path else None
    part = re.search(r"/(jaxlib)/|/xla_(\w+\d+)/|/(jax_\w+_plugin)/", path)
    if part and not wheel:
        wheel = part[1] or (f"jax-{part[2]}-pjrt" if part[2] else part[3].replace("_", "-"))
    package = case.package(wheel or stack.package)
    afresh = replan(case, [stack.framework], "Install it again:")
    if package is None or package.installer == "conda":
        return afresh
    wanted = [f"{package.name}=={package.version}"]
    again = change_packages(case, f"Install {package.name} again:", install=wanted, again=True)
    # A version with a local part, as in +rocm7.2, is not on the default index.
    return afresh.after(*again.remedies) if "+" in package.version else again


def _unfit(case: Case, stack: Stack, failure: Failure) -> Finding:
    problem, taken = failure.problem, failure.problem.taken
    better = problem.better or (next(iter(failure.elsewhere), None) if taken and taken.via in _BY_VARIABLE else None)
    evidence = [
        f"{os.path.basename(problem.needed_by)} needs {problem.name}." if problem.needed_by and taken else "",
        f"{how_taken(case, taken, better)} {_flaw(problem)}" if taken else _flaw(problem),
    ]
    cause, fix = _remedy_for_unfit(case, stack, failure, better)
    summary = f"{_outcome(case, stack, failure)}: " + {
        "shadowed-library": f"the wrong copy of {problem.name} is loaded",
        "execstack-glibc-241": f"glibc {case.host.glibc} refuses to load {problem.name}",
        "broken-install": f"{problem.name} is damaged",
    }.get(cause, f"{problem.name} is too old" if problem.trouble == "version" else f"{problem.name} does not fit")
    return finding(cause, summary, *evidence, fix=fix, severity=_severity(case, stack, failure), stacks=[stack])


def _remedy_for_unfit(case: Case, stack: Stack, failure: Failure, better: str | None) -> tuple[str, Fix]:
    problem, taken = failure.problem, failure.problem.taken
    afresh = replan(case, [stack.framework], "Install a build that fits this machine:")
    if problem.trouble == "executable-stack":
        value = ":".join(filter(None, (case.variables.get("GLIBC_TUNABLES"), "glibc.rtld.execstack=2")))
        remedies = (*afresh.remedies, Remedy(shell_variables={"GLIBC_TUNABLES": value}))
        text = "Install a newer build, or allow executable stacks in this shell:"
        return "execstack-glibc-241", Fix(text, (shell_line("GLIBC_TUNABLES", value),), remedies)
    if problem.name.startswith("libstdc++") and taken and problem.trouble == "version":
        return _old_libstdcxx(case, stack, taken, better)
    if taken and taken.via in _BY_VARIABLE and (better or problem.trouble != "version"):
        fix = take_off_path(case, taken.via, [taken.path if taken.via == "LD_PRELOAD" else os.path.dirname(taken.path)])
        first = [preloading(case, [stack], [better])] if better and taken.via == "LD_LIBRARY_PATH" else []
        return "shadowed-library", fix.after(*first)
    if better:
        return "shadowed-library", _point_to(case, stack, [better])
    if any(lack.startswith("GLIBC_") for lack in problem.lacks):
        return "glibc-too-old", afresh
    if problem.trouble in ("damaged", "wrong-machine"):
        return "broken-install", _reinstall(case, stack, taken.path if taken else problem.needed_by or "")
    provider = provider_of(problem.name)
    if provider and provider.vendor:
        return vendor_record(provider.vendor).causes["library_too_old"], afresh
    if any(lack.startswith("iJIT_") for lack in problem.lacks):
        return "mkl-too-new", Fix(
            "Hold MKL back with `conda install 'mkl<2024.1'`, or:", afresh.commands, afresh.remedies
        )
    return "broken-install", afresh


def _old_libstdcxx(case: Case, stack: Stack, taken: TakenLibrary, better: str | None) -> tuple[str, Fix]:
    environment = case.environment
    if taken.via == "LD_LIBRARY_PATH" and better:
        return "shadowed-library", take_off_path(case, taken.via, [os.path.dirname(taken.path)])
    is_own = environment and environment.kind == "conda" and taken.path.startswith(environment.prefix)
    if is_own or re.search("conda|mamba|miniforge", taken.path):
        prefix = os.path.dirname(os.path.dirname(taken.path))
        command = f"{conda_program(case)} install -p {shlex.quote(prefix)} -c conda-forge 'libstdcxx-ng>=13'"
        remedies = (preloading(case, [stack], [better]),) if better else ()
        return "conda-old-libstdcxx", Fix("Update conda's copy:", (command,), remedies)
    if better:
        return "libstdcxx-too-old", _point_to(case, stack, [better])
    return "libstdcxx-too-old", replan(case, [stack.framework], "Upgrade the distribution, or install a build for it:")


def how_taken(case: Case, taken: TakenLibrary, better: str | None) -> str:
    if better:
        return f"{taken.via} puts {short_path(case, taken.path)} ahead of {short_path(case, better)}."
    return f"The loader takes {short_path(case, taken.path)}" + ("." if taken.via == "path" else f", by {taken.via}.")


def _flaw(problem: LoadProblem) -> str:
    return {
        "version": f"That copy lacks the symbol version {listed(problem.lacks, 2)}.",
        "symbol": f"That copy lacks {listed(problem.lacks, 2)}."
        if problem.taken
        else f"Nothing defines {listed(problem.lacks, 2)}, which {problem.name} needs.",
        "stub": "That copy is a stub, only for linking against.",
        "executable-stack": "It asks for an executable stack, which glibc refuses from 2.41 on.",
    }.get(problem.trouble, f"That copy cannot be loaded: {problem.detail}.")


def displaced_libraries(case: Case) -> Iterator[Finding]:
    """A copy from outside that loads in place of the environment's own, and may be asked for more later."""
    for stack in case.stacks:
        if stack.vendor not in case.vendors or any(failure.problem.trouble != "missing" for failure in stack.failures):
            continue
        if displaced := [library for library in stack.libraries if library.name in stack.displaced]:
            lacks = [symbol for library in displaced for symbol in stack.displaced[library.name]]
            via, names = displaced[0].via, listed((library.name for library in displaced), 3)
            places = [each.path if via == "LD_PRELOAD" else os.path.dirname(each.path) for each in displaced]
            fix = take_off_path(case, via, places)
            own = preloading(case, [stack], [library.shadowed[0] for library in displaced])
            yield finding(
                "shadowed-library",
                f"{stack.title} loads {names} from {listed(places)}, not its own",
                f"It loads, but is older: unlike the environment's copy it lacks {listed(lacks[:2])}."
                if lacks
                else "It has every symbol of the environment's copy.",
                fix=fix.after(own),
                severity="warning" if lacks else "note",
                stacks=[stack],
            )


CHECKS: Checks = {"libraries": (libraries_unfit, libraries_missing, displaced_libraries)}
