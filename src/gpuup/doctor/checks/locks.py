"""What an environment's lock shows to be amiss."""

from collections.abc import Iterator

from gpuup.catalog.finding import Finding
from gpuup.doctor.case import Case, Checks, Fix, finding
from gpuup.doctor.fixes import gpuup_command
from gpuup.support.text import listed


def settings_missing(case: Case) -> Iterator[Finding]:
    if missing := case.around.missing_settings:
        yield finding(
            "settings-missing",
            "the environment lacks the settings that its lock has for this GPU",
            f"The lock has {listed(missing)}.",
            "`uv sync` installs the packages alone." if case.around.uv_project else "",
            fix=Fix("In the project's folder, install from the lock:", (gpuup_command(case, "install"),)),
            severity="warning",
        )


CHECKS: Checks = {"packages": (settings_missing,)}
