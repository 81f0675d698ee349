"""What cannot be varied: the files, devices, libraries and programs that a failing run asked for in vain."""

import os
import re
import shutil
from collections.abc import Iterator

from gpuup.catalog.finding import Finding
from gpuup.catalog.vendors import vendors
from gpuup.experiment.containment import Overlays
from gpuup.experiment.copies import Copies
from gpuup.experiment.running import TrialRun
from gpuup.experiment.suspects.scene import REFUSED_PATH, has_word
from gpuup.experiment.variation import Variation

# These are the words of Python, the loader, compilers and shells, whatever the program.
_NOT_FOUND = {
    "module": r"No module named '([\w.]+)'",
    "library": r"(\S+\.so[.\d]*): cannot open shared object file",
    "header file": r"fatal error: '?([\w./+-]+\.h(?:pp)?)'?(?:: No such file| file not found)",
    "program": r"([\w.+/-]+): (?:command )?not found$",
    "file or program": r"No such file or directory: '([^']+)'",
}
_FAILED_CALL = re.compile(r'"(/[^"]+)".* = -1 (E[A-Z]+) \((.+)\)$', re.MULTILINE)
_OF_A_GPU = re.compile(r"gpu|cuda|hip|rocm|device|driver", re.IGNORECASE)
_MOST = 4


def observed(first: TrialRun, containment: Overlays | Copies) -> list[Finding]:
    """Return what the output says was lacking, and what strace sees, if it is installed."""
    found = [*_from_output(first.output), *_from_system_calls(first, containment)]
    return list({finding.summary: finding for finding in found}.values())[:_MOST]


def _from_output(output: str) -> Iterator[Finding]:
    for line in reversed([line[:1000].strip() for line in output.splitlines()[-200:]]):
        for kind, pattern in _NOT_FOUND.items():
            if found := re.search(pattern, line):
                yield _lacking(f"The run did not find the {kind} {found[1]}", f"It printed: {line}")
        if found := REFUSED_PATH.search(line):
            yield _lacking(f"The run could not use {found[2]}: {found[1]}", f"It printed: {line}")


def _from_system_calls(first: TrialRun, containment: Overlays | Copies) -> Iterator[Finding]:
    if first.ending != "exited" or not (strace := shutil.which("strace")):
        return
    traced = Variation(id="strace", change="", fix="", wrapper=(strace, "-f", "-qq", "-Z", "-e", "trace=%file"))
    run = containment.run([traced], first.seconds * 4 + 10, {})
    nodes = tuple(os.path.basename(vendor.control_node)[:3] for vendor in vendors() if vendor.control_node)
    ending = "\n".join(first.output.strip().splitlines()[-1:])
    # A healthy framework also looks for devices that are not there.
    wants_device = first.status == 0 or bool(_OF_A_GPU.search(ending))
    for path, code, reason in reversed(_FAILED_CALL.findall(run.stderr)):
        name = os.path.basename(path)
        is_device = path.startswith("/dev/") and path.removeprefix("/dev/").startswith((*nodes, "dri/"))
        is_refused = code in ("EACCES", "EROFS", "ENOSPC", "EDQUOT") and not path.startswith(("/proc", "/sys"))
        if (is_device and wants_device and code != "EEXIST") or (
            is_refused and (has_word(ending, name) or reason in ending)
        ):
            yield _lacking(f"The run could not use {path}: {reason}", "A system call for it failed.")


def _lacking(summary: str, evidence: str) -> Finding:
    fix = "Provide it, or correct the place that asks for it."
    return Finding(id="not-available", severity="error", summary=summary, evidence=(evidence,), fix=fix)
