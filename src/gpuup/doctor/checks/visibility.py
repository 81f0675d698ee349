"""Variables that hide GPUs from programs."""

from collections.abc import Iterator, Mapping

from gpuup.catalog.finding import Finding
from gpuup.catalog.terms import Vendor
from gpuup.catalog.vendors import vendor_record, visibility_variables
from gpuup.doctor.case import Case, Checks, Fix, finding, titles
from gpuup.doctor.fixes import change_variables, setting
from gpuup.support.text import count, listed
from gpuup.survey.machine.facts import Gpu
from gpuup.survey.selection import runtime_gpus, visible_gpus


def gpus_hidden(case: Case) -> Iterator[Finding]:
    for vendor in sorted(case.vendors):
        usable, stacks = runtime_gpus(case.snapshot, vendor), case.stacks_for(vendor)
        if not usable or gpus_seen(case, vendor, case.variables) or _runtime_sees_one(case, vendor):
            continue
        names = [name for name in visibility_variables() if name in case.variables]
        alone = ([name] for name in reversed(names) if gpus_seen(case, vendor, _without(case.variables, name)))
        culprits = next(alone, names)
        in_job = "SLURM_JOB_ID" in case.variables and not all(case.variables[name].isdecimal() for name in culprits)
        yield finding(
            "visible-devices-hides-gpu",
            f"{listed(setting(case, name) for name in culprits)} hides every GPU from {titles(stacks)}",
            _why_hidden(case, vendor, culprits[0]),
            *(case.startup(stack).without_gpu for stack in stacks),
            fix=Fix("Slurm hides the GPUs that a job did not ask for. Ask for one: `srun --gpus=1`.")
            if in_job
            else change_variables(case, dict.fromkeys(culprits)),
            stacks=stacks,
        )


def _why_hidden(case: Case, vendor: Vendor, name: str) -> str:
    value = case.variables[name]
    entries = [entry.strip() for entry in value.split(",")]
    before = gpus_seen(case, vendor, _without(case.variables, name)) or runtime_gpus(case.snapshot, vendor)
    if not value.strip():
        return "An empty value means no GPU; it is not the same as unset."
    if entries[0].isdecimal() and len(set(entries)) < len(entries):
        return "A list that names a GPU twice is refused."
    if entries[0].isdecimal():
        first = vendor_record(vendor).visibility_variables[0]
        source = (
            f"{setting(case, first)} leaves" if name != first and first in case.variables else "This machine offers"
        )
        return f"{source} {count(len(before), vendor_record(vendor).title + ' GPU')}, numbered from 0."
    if entries[0].upper().startswith(("GPU-", "MIG-")):
        return "No GPU of this machine has that UUID; `gpuup detect -v` shows theirs."
    return f"The runtime takes numbers or UUIDs between commas, and stops at {entries[0]!r}."


def entries_ignored(case: Case) -> Iterator[Finding]:
    """The runtimes silently drop a bad entry and all that follows it."""
    for vendor in sorted(case.vendors):
        names = vendor_record(vendor).visibility_variables
        name = next((name for name in (*names[1:], *names[:1]) if name in case.variables), None)
        seen = gpus_seen(case, vendor, case.variables)
        entries = case.variables[name].rstrip(", ").split(",") if name else []
        if name and seen and len(entries) > len(seen) and entries[len(seen)].strip() != "-1":
            yield finding(
                "visible-devices-hides-gpu",
                f"{setting(case, name)} lists {len(entries)} GPUs, and programs see {len(seen)}",
                f"The runtime stops at {entries[len(seen)]!r}, which names no further GPU.",
                fix=change_variables(case, {name: ",".join(entries[: len(seen)])}),
                severity="warning",
            )


def gpus_seen(case: Case, vendor: Vendor, variables: Mapping[str, str]) -> list[Gpu]:
    return [gpu for gpu in visible_gpus(case.snapshot, variables) if gpu.vendor == vendor]


def _without(variables: Mapping[str, str], unwanted: str) -> dict[str, str]:
    return {name: value for name, value in variables.items() if name != unwanted}


def _runtime_sees_one(case: Case, vendor: Vendor) -> bool:
    """Return whether the runtime itself found a GPU, which beats our reading of its rules."""
    answers = case.runtime_answers(vendor)
    return bool(answers) and all(answer.devices for answer in answers)


CHECKS: Checks = {"visibility": (gpus_hidden, entries_ignored)}
