"""Carries a host plan out on this machine."""

import shutil

from gpuup.host.plan import HostPlan
from gpuup.host.shell import sudo_words
from gpuup.process.run import run
from gpuup.steps.resume import Resumable
from gpuup.support.dialog import Dialog
from gpuup.support.errors import GpuupError
from gpuup.support.folders import state_folder

_SCRIPT_HINT = "Write it with `--script setup.sh` in place of --apply, read it, and have it run as root."


def apply_plan(plan: HostPlan, dialog: Dialog) -> str:
    """Asks first. Gives the log's path."""
    if plan.manager != "apt":
        raise GpuupError(f"--apply works on Debian and Ubuntu, and this is {plan.system}", hint=_SCRIPT_HINT)
    sudo = sudo_words()
    if sudo and not shutil.which("sudo"):
        raise GpuupError("this needs root, and sudo is not installed", hint=_SCRIPT_HINT)
    lines = [line for step in plan.steps for line in (f"# {step.title}. {step.reason}", *step.by_hand(()))]
    warnings = [f"# {advice.severity}: {advice.text}" for advice in plan.advice if advice.severity != "note"]
    dialog.require_consent(f"Make these changes to this {plan.system}, as root?", [*lines, *warnings])
    if sudo and not (outcome := run([*sudo, "true"], timeout=None, keep_terminal=True)).ok:
        raise GpuupError("sudo refused, and nothing was changed", details=outcome.last_lines(3), hint=_SCRIPT_HINT)
    with Resumable(state_folder() / "host", dialog) as resumable:
        try:
            resumable.apply(plan.steps)
        except GpuupError as error:
            error.hint += f" The log is {resumable.log_path}"
            raise
    return str(resumable.log_path)
