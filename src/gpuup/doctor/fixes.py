"""Fixes written for one machine: where a variable is set, its environment's installer, its package manager."""

import glob
import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from msgspec.structs import replace

from gpuup.catalog.finding import Finding, Remedy
from gpuup.doctor.case import Case, Fix
from gpuup.support.text import listed
from gpuup.survey.environment.evidence import Assignment, Stack
from gpuup.survey.environment.facts import Environment

AnyFinding = TypeVar("AnyFinding", bound=Finding)

_FROM_THE_SHELL = "No start-up file sets it, so it comes from this shell or from what started it."
_MANAGERS = {
    "apt": (("debian", "ubuntu"), "sudo apt-get install"),
    "dnf": (("fedora", "rhel", "centos", "amzn"), "sudo dnf install"),
    "zypper": (("suse", "opensuse", "sles"), "sudo zypper install"),
    "pacman": (("arch",), "sudo pacman -S"),
}


def setting(case: Case, name: str) -> str:
    """As a shell would take it: NAME=value."""
    return f"{name}={shlex.quote(case.variables.get(name, ''))}"


def _where_set(case: Case, name: str, entry: str = "") -> str:
    """A sentence. `entry` is the part of the value that is at fault, for variables that several lines add to."""
    if name not in case.snapshot.variables:
        return f"{name} is in the environment's stored settings."
    if name in case.around.container_variables:
        otherwise = "The container was started with it: see the image's ENV lines and the -e options."
    else:
        otherwise = "" if case.snapshot.surroundings is None else _FROM_THE_SHELL
    value = entry or case.variables[name]
    return origin_of(case.around.assignments, name, value, is_part=bool(entry), otherwise=otherwise)


def origin_of(
    assignments: Sequence[Assignment], name: str, value: str, *, is_part: bool = False, otherwise: str = _FROM_THE_SHELL
) -> str:
    """Return a sentence that names the line which gives a variable this value, or this part of its value."""
    lines = [line for line in assignments if line.variable == name]
    if exact := [line for line in lines if _gives(line.value, value, is_part=is_part)]:
        return f"It is set in {exact[-1].file}, line {exact[-1].line}."
    computed = [line for line in lines if re.search(rf"\$(?!\{{?{name}\b)|`", line.value)]
    if computed and otherwise in ("", _FROM_THE_SHELL):
        return f"It may come from {computed[-1].file}, line {computed[-1].line}."
    return otherwise


def _gives(written: str, wanted: str, *, is_part: bool) -> bool:
    value = written.replace('"', "").replace("'", "")
    if not is_part:
        return value == wanted
    # "$HOME/old/lib" gives "/home/me/old/lib".
    tails = [re.sub(r"^(?:~|\$\w+|\$\{[^}]*\})", "", part).rstrip("/") for part in re.split("[: ]", value)]
    return any(tail and wanted.rstrip("/").endswith(tail) for tail in tails)


def change_variables(case: Case, changes: Mapping[str, str | None], text: str = "", *, entry: str = "") -> Fix:
    """None unsets. A variable of the shell's must change there; any other goes in the environment's settings."""
    in_shell = {name: value for name, value in changes.items() if name in case.snapshot.variables}
    stored = {name: value for name, value in changes.items() if name not in in_shell}
    text = text or " ".join(
        f"Unset {name}." if value is None else f"Set {name} to {value}." for name, value in changes.items()
    )
    places = [_where_set(case, name, entry) for name in changes if name in case.variables]
    commands = [shell_line(name, value) for name, value in changes.items()]
    if any(name in case.variables for name in stored):
        commands = [gpuup_command(case, "doctor", "--fix")]
    remedies = [Remedy(shell_variables=in_shell, stored_variables=stored)]
    # Some variables are read before the settings, and some environments cannot be given any.
    if stored and None not in stored.values():
        remedies.append(Remedy(shell_variables=dict(changes)))
    return Fix(" ".join(filter(None, (text, *dict.fromkeys(places)))), tuple(commands), tuple(remedies))


def correct_or_unset(case: Case, name: str) -> Fix:
    return change_variables(case, {name: None}, "Correct it or unset it.")


def path_starting_with(case: Case, name: str, *folders: str) -> str:
    """The value of a search path, with these folders first."""
    return ":".join(filter(None, (*folders, case.variables.get(name))))


def shell_line(name: str, value: str | None) -> str:
    return f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}"


def take_off_path(case: Case, name: str, culprits: Iterable[str]) -> Fix:
    """Without the entries of a search path that lead to these folders or files."""
    unwanted = {os.path.normpath(culprit) for culprit in culprits}
    entries = re.split("[: ]" if name == "LD_PRELOAD" else "[:;]", case.variables.get(name, ""))
    dropped = [entry for entry in entries if _leads_to(entry, unwanted)]
    if not dropped:
        return Fix(f"Take {listed(sorted(unwanted))} off {name}.").otherwise(Remedy(shell_variables={name: None}))
    kept = ":".join(entry for entry in entries if entry and entry not in dropped)
    shown = listed(entry or "the empty entry, which means the working folder," for entry in dropped)
    return change_variables(case, {name: kept or None}, f"Take {shown} off {name}.", entry=dropped[0])


def _leads_to(entry: str, places: set[str]) -> bool:
    tidy = os.path.normpath(entry)
    return tidy in places or (not entry.startswith("/") and any(place.endswith(f"/{tidy}") for place in places))


def gpuup_command(case: Case, *words: str) -> str:
    return shlex.join(("gpuup", *words, *(_naming(case.environment) if case.environment else ())))


def aimed_at(environment: Environment | None, finding: AnyFinding) -> AnyFinding:
    """The catalog's commands name no environment, and would act on whichever is the default where they are run."""
    if environment is None:
        return finding
    verbs = "doctor|verify" if environment.kind == "system" else "doctor|verify|install"  # see `replan`
    bare = re.compile(rf"gpuup (?:{verbs})\b(?!.* --(?:env|python) )")
    where = shlex.join(_naming(environment))
    return replace(
        finding, commands=tuple(f"{line} {where}" if bare.match(line) else line for line in finding.commands)
    )


def _naming(environment: Environment) -> tuple[str, str]:
    return ("--python", environment.python) if environment.kind == "system" else ("--env", environment.prefix)


def replan(case: Case, frameworks: Sequence[str], text: str) -> Fix:
    """A system's Python is left alone: the new build goes in an environment of its own."""
    is_system = case.environment is not None and case.environment.kind == "system"
    command = (
        shlex.join(("gpuup", "install", *frameworks)) if is_system else gpuup_command(case, "install", *frameworks)
    )
    return Fix(text, (command,), (Remedy(replan=tuple(frameworks)),))


def or_replan(case: Case, fix: Fix, stack: Stack) -> Fix:
    return fix.otherwise(*replan(case, [stack.framework], "").remedies)


def preloading(case: Case, stacks: Sequence[Stack], paths: Sequence[str]) -> Remedy:
    """Return a remedy whose paths start at site-packages where they can, so that it holds in a clone too."""
    own = "".join(f"{folder}/" for folder in case.site_packages[:1])
    patterns = tuple(glob.escape(path.removeprefix(own)) for path in paths)
    return Remedy(preload={stack.framework: patterns for stack in stacks})


def change_packages(
    case: Case, text: str, *, install: Sequence[str] = (), uninstall: Sequence[str] = (), again: bool = False
) -> Fix:
    """`again` installs files anew whose packages are already there."""
    assert case.environment is not None
    python, commands = case.environment.python, []
    own = case.around.programs.get("gpuup's uv")
    uv = own.path if own else "uv"
    if case.package("pip"):
        remove, add = [python, "-m", "pip", "uninstall", "-y"], [python, "-m", "pip", "install"]
    else:
        remove, add = [uv, "pip", "uninstall", "--python", python], [uv, "pip", "install", "--python", python]
    if uninstall:
        commands.append(shlex.join([*remove, *uninstall]))
    if install:
        commands.append(shlex.join([*add, *(("--force-reinstall", "--no-deps") if again else ()), *install]))
    if not (case.package("pip") or own or "uv" in case.around.programs):
        commands = [gpuup_command(case, "doctor", "--fix")]
    return Fix(text, tuple(commands), (Remedy(install=tuple(install), uninstall=tuple(uninstall)),))


def as_root(text: str, *commands: str | None, reboot: bool = False) -> Fix:
    return Fix(text, tuple(filter(None, commands)), (Remedy(needs_root=True, needs_reboot=reboot),))


def conda_program(case: Case) -> str:
    return next((name for name in ("conda", "mamba", "micromamba") if name in case.around.programs), "conda")


def package_manager(case: Case) -> str | None:
    names = {case.host.distribution, *case.host.distribution_like}
    by_name = (manager for manager, (family, _) in _MANAGERS.items() if names.intersection(family))
    by_program = (manager for manager in _MANAGERS if manager.replace("apt", "apt-get") in case.around.programs)
    return next(by_name, None) or next(by_program, None)


def system_install(case: Case, packages: Mapping[str, str]) -> str | None:
    """`packages` gives the name for each package manager. None where this machine's is not among them."""
    manager = package_manager(case)
    if manager is None or manager not in packages:
        return None
    line = f"{_MANAGERS[manager][1]} {shlex.join(packages[manager].split())}"
    return line.removeprefix("sudo ") if case.host.is_root else line
