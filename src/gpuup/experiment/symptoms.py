"""Judges a run: what is wrong with it, and whether it did the work that the first run failed at."""

import os
import re
import signal
from collections.abc import Sequence
from pathlib import Path

from gpuup.experiment.running import TrialProgram, TrialRun
from gpuup.support.text import shortened

GPU = "gpu"  # `TrialRun.mapped` has this, and the names of the frameworks that were loaded.
HANGS = "it hangs"
OFF_GPU = "it leaves the GPU unused"
SKIPS = "it leaves its work out"

_EXCEPTION = re.compile(r"^(?:\[rank\d+\]: |E +)?[\w.]*(?:Error|Exception|Exit|Failed)\b(?::.*)?$")
_COMPLAINT = re.compile(r"error|fatal|fail|abort|cannot|can't|unable|denied|not found|no such|^F\d{4} ", re.IGNORECASE)
# Addresses, times, sizes and temporary names differ between two runs that fail in the same way.
_INCIDENTAL = re.compile(r"\b\d\w*|\b[a-z]?[0-9a-f-]*\d[0-9a-f-]{3,}\b|/\S*/|\btmp\w+", re.IGNORECASE)
_SKIPPED = re.compile(r"\bskipp(?:ed|ing)\b|no tests ran|nothing to do", re.IGNORECASE)
_FRAME = re.compile(r'^ *File "(.+)", line (\d+).*\n(.*)', re.MULTILINE)
_FILE_NAME = re.compile(r"""'([^'\0]+)'|([^\s'"\0]*[/.]\w[^\s'",:)\0]*)""")
_DELIBERATE = re.compile(r"\b(?:raise|assert|exit)\b")


def complaint(run: TrialRun, program: TrialProgram, *, needs_gpu: bool, first: TrialRun | None = None) -> str:
    """Return what is wrong with the run, or "" if nothing is. `first` is the failing run that it should get past."""
    if run.ending == "exited" and run.status:
        return _error_line(run) or _ending(run.status)
    if run.ending == "stalled" or (run.ending == "stopped" and not _makes_progress(run, first)):
        return HANGS
    if program.until and run.ending != "matched":
        return f"it never prints {program.until}"
    if first and not program.until and _skips(run, first):
        return SKIPS
    could_use_gpu = bool(run.mapped or (first and first.mapped))
    return OFF_GPU if needs_gpu and could_use_gpu and GPU not in run.mapped else ""


def signature(text: str) -> str:
    """Return a complaint without what differs from run to run."""
    return _INCIDENTAL.sub("#", text)


def failing_statement(run: TrialRun, scripts: Sequence[str]) -> tuple[str, int] | None:
    """Return the line of the user's script whose work failed. One that raises on purpose does no work."""
    found = None
    first_traceback = run.stderr.split("\n\n")[0] if "\n\nDuring" in run.stderr else run.stderr
    for path, line, code in _FRAME.findall(first_traceback):
        if script := next((script for script in scripts if Path(script).name == Path(path).name), None):
            found = None if _DELIBERATE.search(code) else (script, int(line))
        elif found:
            break
    return found


def paths_in_error(run: TrialRun, folder: str) -> list[str]:
    """Return the whole paths of the words in a failed run's error that may name files. `folder` is where it ran."""
    words = _FILE_NAME.findall(_error_line(run)) if run.ending == "exited" and run.status else []
    names = (quoted or bare.rstrip(".") for quoted, bare in words)
    return list(dict.fromkeys(os.path.normpath(os.path.join(folder, name)) for name in names))


def _makes_progress(run: TrialRun, first: TrialRun | None) -> bool:
    """Tell whether a run that was stopped at the time limit is a long one rather than a stuck one."""
    if first is None:
        return run.lines > 0 and run.quiet_seconds < run.seconds / 2
    if first.ending != "exited":
        return run.lines > first.lines and run.quiet_seconds < run.seconds / 2
    error = _error_line(first)
    if run.seconds < first.seconds or (error and error in run.output):
        return False
    report = first.stderr[first.stderr.find("Traceback (") :] if "Traceback (" in first.stderr else f"{error}\n"
    return run.lines > first.lines - report.count("\n") or GPU in run.mapped


def _skips(run: TrialRun, first: TrialRun) -> bool:
    last = (run.stdout.strip() or run.stderr.strip()).rpartition("\n")[2]
    says_so = _SKIPPED.search(last) and "passed" not in last and last not in first.output
    return run.ending == "exited" and bool(says_so)


def _error_line(run: TrialRun) -> str:
    errors, printed = ([line.strip() for line in text.splitlines()][::-1] for text in (run.stderr, run.stdout))
    for pattern in (_EXCEPTION, _COMPLAINT):
        for line in (*errors, *printed):
            if pattern.search(line):
                return shortened(line, 400)
    return "" if run.status < 0 else shortened(next(filter(None, (*errors, *printed)), ""), 400)


def _ending(status: int) -> str:
    return f"it is killed ({signal.strsignal(-status)})" if status < 0 else f"it exits with status {status}"
