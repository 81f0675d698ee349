"""Variables, the entries of search paths, and resource limits."""

import os
import re
import resource
import shlex
from collections.abc import Iterator, Sequence
from functools import partial

from gpuup.catalog.finding import Remedy
from gpuup.doctor.fixes import origin_of, shell_line
from gpuup.experiment.private_values import SEARCH_PATHS, is_path, may_show
from gpuup.experiment.suspects.folders import entries_of
from gpuup.experiment.suspects.imports import shadowing_modules
from gpuup.experiment.suspects.scene import Scene, has_word, troubles_of
from gpuup.experiment.variation import Variation, varied
from gpuup.support.files import list_folder, text_of
from gpuup.support.text import in_words
from gpuup.survey.environment.assignments import find_assignments
from gpuup.survey.environment.variables import read_variables

_OF_ANY_SHELL = ("USER", "LOGNAME", "SHELL", "PWD", "OLDPWD", "SHLVL", "_", "HOSTNAME", "VIRTUAL_ENV_PROMPT")
_STANDARD_PROGRAMS = ("/usr/local/bin", "/usr/bin", "/bin")
_UNLIMITED = resource.RLIM_INFINITY
# Each limit has its option of `ulimit`, that option's unit in bytes, a value that is ample, and its meaning.
_LIMITS = {
    "RLIMIT_AS": ("-v", 1024, _UNLIMITED, "virtual memory (address space)"),
    "RLIMIT_DATA": ("-d", 1024, _UNLIMITED, "data memory"),
    "RLIMIT_FSIZE": ("-f", 1024, _UNLIMITED, "file size"),
    "RLIMIT_CPU": ("-t", 1, _UNLIMITED, "CPU time"),
    "RLIMIT_MEMLOCK": ("-l", 1024, _UNLIMITED, "locked memory"),
    "RLIMIT_NOFILE": ("-n", 1, 65536, "open files"),
    "RLIMIT_NPROC": ("-u", 1, 16384, "processes and threads"),
    "RLIMIT_STACK": ("-s", 1024, 8 << 20, "stack size"),
}
_MAY_RAISE_LIMITS = 1 << 24  # This is CAP_SYS_RESOURCE.


def whole_variables(scene: Scene, *, of_any_shell: bool) -> Iterator[Variation]:
    """Yield either the variables that a clean shell has too, or the others.

    Unsetting one of the former seldom mends a fault. More often it switches off the code that has one.
    """
    program = scene.program
    known = read_variables(program.variables)
    origins = _origins(scene, list(program.variables))
    for name, value in program.variables.items():
        if name in SEARCH_PATHS or (name == "HOME" and os.path.isdir(value)):
            continue
        if of_any_shell != _is_usual(scene, name):
            continue
        is_shown = may_show(name, value)
        troubles = troubles_of(value) if is_shown and is_path(name, value) and not _is_file(value) else []
        yield Variation(
            id="variable",
            change=f"without {name}={shlex.quote(value)}" if is_shown else f"without {name}",
            evidence=(f"{value} is {in_words(troubles)}.",) if troubles else (),
            fix=f"Correct {name}, or unset it. {origins(name, value)}",
            commands=(shell_line(name, None),) if name.isidentifier() else (),
            remedy=Remedy(shell_variables={name: None}),
            variables={name: None},
            is_suspect=scene.names(name)
            or ("_" in name and scene.names(name.lower()))
            or (len(name) > 2 and has_word(scene.code, name)),
            try_alone=name in known or scene.names(name),
            finer=partial(_parts_of, scene, name) if is_shown else tuple,
        )


def _is_usual(scene: Scene, name: str) -> bool:
    value, environment = scene.program.variables[name], scene.program.environment
    if name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        return environment is not None and os.path.realpath(value) == os.path.realpath(environment.prefix)
    return name in _OF_ANY_SHELL


def _is_file(path: str) -> bool:
    return os.path.exists(path) and not os.path.isdir(path)


def _parts_of(scene: Scene, name: str) -> list[Variation]:
    """Return the entries of the cache that a variable names, or else the options in its value."""
    value = scene.program.variables[name]
    if os.path.isdir(value) and re.search("CACHE|TE?MP", name):
        return entries_of(scene, os.path.realpath(value), f"{name} names {value}.")
    separator = " " if value.startswith("-") else ","
    options = [option for option in dict.fromkeys(value.split(separator)) if option]
    if len(options) < 2 or not all(re.search("^-|[:=]", option) for option in options):
        return []
    return [_without_entry(scene, name, separator, option, "variable") for option in options]


def path_entries(scene: Scene) -> Iterator[Variation]:
    variables, environment = scene.program.variables, scene.program.environment
    # Another interpreter would be another environment, which is no cure unless it is the one that was activated.
    own = os.path.join(variables["VIRTUAL_ENV"], "bin") if "VIRTUAL_ENV" in variables else None
    own = own or (os.path.dirname(environment.python) if environment else "")
    for name in filter(variables.get, SEARCH_PATHS):
        separator = " " if name == "LD_PRELOAD" and ":" not in variables[name] else ":"
        for entry in dict.fromkeys(variables[name].split(separator)):
            is_needed = name == "PATH" and os.path.normpath(entry) in (own, *_STANDARD_PROGRAMS)
            if not is_needed and (name == "LD_PRELOAD" or os.path.exists(entry or ".")):
                yield _without_entry(scene, name, separator, entry, "search-path")


def missing_path_entries(scene: Scene) -> Iterator[Variation]:
    """Yield the system's program folder, the environment's and the user's, where PATH lacks them."""
    entries, environment = scene.program.variables.get("PATH", os.defpath).split(":"), scene.program.environment
    own = [os.path.dirname(environment.python)] if environment else []
    for folder in ("/usr/bin", *own, f"{scene.program.home}/.local/bin"):
        if folder not in entries and os.path.isdir(folder):
            value = ":".join((*entries, folder))
            yield Variation(
                id="search-path",
                change=f"with {folder} on PATH",
                fix=f"Add {folder} to PATH.",
                commands=(f'export PATH="$PATH":{shlex.quote(folder)}',),
                remedy=Remedy(shell_variables={"PATH": value}),
                variables={"PATH": value},
            )


def _without_entry(scene: Scene, name: str, separator: str, entry: str, kind: str) -> Variation:
    dropped = ((name, separator, entry),)
    value = varied(scene.program.variables, [Variation(id=kind, change="", fix="", dropped=dropped)]).get(name)
    shown = entry or "the empty entry, which means the working folder,"
    hiding = _what_it_hides(scene, name, os.path.join(scene.program.folder, entry)) if kind == "search-path" else []
    named = [file for file in hiding if scene.names(file) or scene.names(file.removesuffix(".py"))]
    files = in_words((named or hiding)[:5])
    return Variation(
        id=kind,
        change=f"without {shown} {'on' if kind == 'search-path' else 'in'} {name}",
        evidence=(f"That folder's {files} can take the place of the usual one.",) if hiding else (),
        fix=f"Take {shown} out of {name}. {_origins(scene, [name])(name, entry, is_part=True)}",
        commands=(shell_line(name, value),),
        remedy=Remedy(shell_variables={name: value}),
        dropped=dropped,
        is_suspect=bool(named) or (name != "PATH" and scene.names(entry)),
        try_alone=name != "PATH" or bool(named),
    )


def _what_it_hides(scene: Scene, name: str, folder: str) -> list[str]:
    if name == "PYTHONPATH":
        return [os.path.basename(path) for path in shadowing_modules(scene, folder)]
    if name == "PATH":
        entries = scene.program.variables[name].split(":")
        holders = {
            file: [entry for entry in entries if os.path.exists(f"{entry}/{file}")] for file in list_folder(folder)
        }
        return [file for file, found in holders.items() if len(set(found)) > 1 and found[0] == folder]
    return [file for file in list_folder(folder) if ".so" in file]


def _origins(scene: Scene, names: Sequence[str]) -> "partial[str]":
    environment = scene.program.environment
    return partial(origin_of, find_assignments(names, environment.prefix if environment else None))


def resource_limits() -> Iterator[Variation]:
    """Yield one for each limit that is tight. One without `limits` cannot be raised by this user."""
    rights = re.search(r"CapEff:\s*(\w+)", text_of("/proc/self/status"))
    may_raise = bool(rights and int(rights[1], 16) & _MAY_RAISE_LIMITS)
    for name, (option, unit, ample, meaning) in _LIMITS.items():
        soft, hard = resource.getrlimit(getattr(resource, name))
        # Each thread gets a stack of this size, so a huge one does harm too.
        is_huge_stack = name == "RLIMIT_STACK" and soft > 32 * ample
        if not _is_less(soft, ample) and not is_huge_stack:
            continue
        wanted = hard if _is_less(hard, ample) and not may_raise and hard != soft else ample
        can_set = may_raise or not _is_less(hard, wanted)
        yield Variation(
            id="resource-limit",
            change=f"without the limit on {meaning}, `ulimit {option} {soft // unit}` ({name})",
            fix="Raise it where it is set: a start-up file, /etc/security/limits.conf, the job or the container.",
            commands=(f"ulimit {option} {'unlimited' if wanted == _UNLIMITED else wanted // unit}",) if can_set else (),
            limits={name: (wanted, wanted if _is_less(hard, wanted) else hard)} if can_set else {},
            is_suspect=name != "RLIMIT_MEMLOCK" and (ample == _UNLIMITED or soft < min(ample, 1024) or unit > 1),
        )


def _is_less(limit: int, other: int) -> bool:
    return limit != _UNLIMITED and (other == _UNLIMITED or limit < other)
