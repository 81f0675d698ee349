"""Calls uv, and tells its kinds of failure apart."""

import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from msgspec.structs import replace

from gpuup.process.run import Argument, Outcome, run
from gpuup.process.uv_program import usual_uv_cache, uv_program
from gpuup.steps.basic import CommandError
from gpuup.support.dialog import Task
from gpuup.support.errors import GpuupError, NetworkError
from gpuup.support.folders import cache_folder, can_write
from gpuup.survey.environment.locating import trusted_search_path
from gpuup.survey.indexes.sources import Sources

# They would choose a build, an environment or a strategy behind the plan's back.
_OVERRULED = (
    "UV_TORCH_BACKEND",
    "UV_SYSTEM_PYTHON",
    "UV_PYTHON",
    "UV_INDEX_STRATEGY",
    "UV_VENV_CLEAR",
    "UV_NO_SOURCES",
    "UV_FROZEN",
    "UV_LOCKED",
    "UV_NO_VERIFY_HASHES",
    "UV_NO_DEPS",
)
_UV_LOG = "uv_resolver=warn,uv_client::retry=trace"
_NETWORK_FAILURE = re.compile(
    r"error sending request|HTTP status (?:server|client) error|Request failed after|Failed to fetch|network timeout"
    r"|operation timed out|Network connectivity is disabled, but"
)
_REFUSED_LOGIN = re.compile(r"401 Unauthorized|403 Forbidden")
# When uv compares several indexes, it passes over one that refuses the login, and says so only in its trace.
_REFUSED_PAGE = re.compile(r"^TRACE .*HTTP (401|403) .*for `(\S+/)`", re.MULTILINE)
# uv's resolver passes over such a wheel for an older one, and says so only in its log.
_DAMAGED_WHEEL = re.compile(
    r"`?(\S+?)`? has an invalid package format|Failed to (?:unzip wheel:|extract archive:) (\S+)"
)


class UnresolvableError(GpuupError):
    """No set of releases meets the requirements."""


class _Downloads:
    """Without a terminal, uv announces the start and the end of each large download."""

    _UNITS = {"KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}

    def __init__(self, log: Callable[[str], None], task: Task) -> None:
        self._log = log
        self._task = task
        self._waiting: dict[str, float] = {}
        self._done = 0.0

    def read(self, line: str) -> None:
        self._log(line)
        if started := re.fullmatch(r"Downloading (\S+) \(([\d.]+)([KMG]iB)\)", line):
            self._waiting[started[1]] = float(started[2]) * self._UNITS[started[3]]
        elif ended := re.fullmatch(r" +Download(?:ed|ing) (\S+)", line):
            self._done += self._waiting.pop(ended[1], 0)
        else:
            return
        largest = sorted(self._waiting, key=self._waiting.__getitem__, reverse=True)[:3]
        total = self._done + sum(self._waiting.values())
        self._task.update(done=self._done, total=total, status=", ".join(largest) or "unpacking")


def uv_cache() -> Path:
    usual = usual_uv_cache()
    return usual if can_write(usual) else cache_folder() / "uv"


def run_uv(
    purpose: str,
    arguments: Sequence[Argument],
    log: Callable[[str], None],
    *,
    variables: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    sources: Sources | None = None,
    progress: Task | None = None,
) -> Outcome:
    """Run uv, and raise the error that names its kind of failure. `purpose` completes "could not ..."."""
    variables = {**(variables or {}), **(sources.uv_variables() if sources else {})}
    # Without an interpreter's path, uv starts every Python on PATH, which may be another user's.
    if not any(option == "--python" and os.path.isabs(value) for option, value in pairwise(arguments)):
        variables["PATH"] = trusted_search_path()
    if sources and arguments[0] == "pip":
        arguments = [*arguments, *sources.uv_arguments()]
    log(f"$ uv {shlex.join(map(str, arguments))}")
    command = [uv_program(), "--color", "never", *arguments]
    on_line = _Downloads(log, progress).read if progress else log
    outcome = run(command, timeout=None, variables=_variables(variables), cwd=cwd, on_line=on_line)
    if sources and sources.strategy == "unsafe-best-match":
        _require_logins(purpose, outcome, sources)
    outcome = replace(outcome, stderr=re.sub(r"(?m)^(?:TRACE|DEBUG) .*\n", "", outcome.stderr))
    if not outcome.ok or _DAMAGED_WHEEL.search(outcome.stderr):
        raise _failure(purpose, outcome)
    return outcome


def uninstall(prefix: Path, names: Sequence[str], log: Callable[[str], None]) -> None:
    run_uv("remove packages", ["pip", "uninstall", "--python", prefix / "bin" / "python", "--", *names], log)


def _require_logins(purpose: str, outcome: Outcome, sources: Sources) -> None:
    """Raise if an index refused. With no login, 403 is also how an object store says that it lacks a project."""
    for status, url in _REFUSED_PAGE.findall(outcome.stderr):
        has_login = sources.credentials.reveal(url) != sources.credentials.conceal(url)
        if status == "401" or has_login:
            hint = "Check the user name and the password or token for that index, or leave it out."
            raise GpuupError(f"could not {purpose}: {url} refused the login", hint=hint, code="login-refused")


def _variables(extra: Mapping[str, str]) -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if name not in _OVERRULED}
    if not can_write(usual_uv_cache()):
        variables["UV_CACHE_DIR"] = str(uv_cache())
    if limit := variables.get("GPUUP_HTTP_TIMEOUT"):
        variables.setdefault("UV_HTTP_TIMEOUT", limit)
    variables.setdefault("UV_HTTP_RETRIES", "2")
    return {**variables, "UV_NO_WRAP": "1", "RUST_LOG": _UV_LOG, **extra}


def _failure(purpose: str, outcome: Outcome) -> GpuupError:
    text = outcome.stderr
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("WARN")]
    first = next((at for at, line in enumerate(lines) if line.lstrip().startswith(("error", "\xd7"))), 0)
    details = lines[first:][:25]
    if "No space left on device" in text or "Disk quota exceeded" in text:
        hint = "Free some disk space, or point UV_CACHE_DIR and --env at a larger disk."
        return GpuupError(f"could not {purpose}: the disk is full", details=details, hint=hint, code="disk-full")
    if "Hash mismatch" in text:
        hint = "Try again; if it repeats, the index or a proxy is serving a changed file. Do not use it."
        return GpuupError(
            f"could not {purpose}: a download has the wrong hash", details=details, hint=hint, code="hash-mismatch"
        )
    if damaged := _DAMAGED_WHEEL.search(text):
        hint = "Try again. If it repeats, replace that file or tell whoever runs the index, or pin another release."
        message = f"could not {purpose}: the wheel of {damaged[1] or damaged[2]} is damaged"
        return GpuupError(message, details=details, hint=hint, code="damaged-wheel")
    if _REFUSED_LOGIN.search(text):
        hint = "Check the user name and the password or token for the index that is named above."
        return GpuupError(
            f"could not {purpose}: an index refused the login", details=details, hint=hint, code="login-refused"
        )
    if _NETWORK_FAILURE.search(text):
        hint = "Check the network, the proxy and the index's address. With no network, use --find-links DIR --offline."
        return NetworkError(f"could not {purpose}: an index did not deliver", details=details, hint=hint)
    if "No solution found" in text and re.search("network was disabled|in the provided package locations", text):
        hint = "Put the packages that are named above into a --find-links folder, or run this with an index in reach."
        return UnresolvableError(f"could not {purpose} without an index", details=details, hint=hint, code="offline")
    if absent := re.search(r"(\S+) was not found in the package registry", text):
        hint = "Check the name, and that the index which has it is named."
        message = f"could not {purpose}: no index has {absent[1]}"
        return UnresolvableError(message, details=details, hint=hint, code="package-not-found")
    if "No solution found" in text:
        hint = "Loosen the pins that are named above."
        return UnresolvableError(
            f"could not {purpose}: the requirements conflict", details=details, hint=hint, code="conflict"
        )
    return CommandError(f"could not {purpose}: uv", outcome)
