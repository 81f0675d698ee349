"""`gpuup doctor` as text."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from gpuup.catalog.startups import provider_of, startup_of
from gpuup.catalog.vendors import vendor_record
from gpuup.doctor.case import named
from gpuup.doctor.diagnosis import Diagnosis
from gpuup.report.findings import render_findings, tally
from gpuup.report.page import LABEL_WIDTH, Page
from gpuup.survey.environment.evidence import Stack


def render_diagnosis(
    page: Page, diagnosis: Diagnosis, *, verbose: bool = False, options: Sequence[str] | None = ()
) -> None:
    """`options` name the environment for the next command. None means that it lies on another machine."""
    for text in gpu_lines(diagnosis):
        page.labelled("GPU", text)
    for caution in diagnosis.cautions:
        page.labelled("note", caution)
    if diagnosis.environment:
        page.labelled("env", f"{diagnosis.environment} (Python {diagnosis.python_version})")
    for stack in diagnosis.stacks:
        if diagnosis.is_sound(stack):
            page.labelled("ok", f"{stack.title} ({build_of(stack)})")
    if verbose:
        _render_evidence(page, diagnosis)
    if diagnosis.findings:
        page.blank()
        render_findings(page, diagnosis.findings)
    page.blank()
    page.text(_closing(diagnosis, options))


def gpu_lines(diagnosis: Diagnosis) -> Iterator[str]:
    driver = diagnosis.nvidia_driver
    for (name, vendor), number in Counter((named(gpu), gpu.vendor) for gpu in diagnosis.gpus).items():
        suffix = f", driver {driver.version}" if driver and vendor_record(vendor).driver_limits_builds else ""
        yield f"{number} x {name}{suffix}" if number > 1 else name + suffix
    if not diagnosis.gpus:
        yield "none"


def build_of(stack: Stack) -> str:
    if stack.build is None:
        return "an editable install, whose files were not read" if stack.editable else "files not found"
    if stack.vendor is None:
        return "CPU build"
    own_title = stack.runtime and startup_of(stack.framework, stack.vendor, stack.build).runtime_title
    return " ".join(filter(None, (own_title or vendor_record(stack.vendor).platform_title, stack.runtime, "build")))


def _closing(diagnosis: Diagnosis, options: Sequence[str] | None) -> str:
    total = tally(diagnosis.findings)
    if options is not None and diagnosis.can_be_repaired:
        return f"{total}. `{shlex.join(('gpuup', 'doctor', '--fix', *options))}` tries each repair before it makes it."
    if options is not None and diagnosis.stacks and not total:
        verify, why = (shlex.join(("gpuup", name, *options)) for name in ("verify", "why"))
        return (
            f"No problem found. Nothing was run, and only known faults were looked for. `{verify}` runs the "
            f"frameworks. If your program fails, `{why} -- COMMAND` finds the cause by experiment."
        )
    return f"{total or 'No problem found'}."


def _render_evidence(page: Page, diagnosis: Diagnosis) -> None:
    if answer := diagnosis.cuda:
        said = answer.failure or f"{answer.status_name or answer.status}, devices: {answer.devices or 0}"
        page.labelled("cuInit", f"{said} ({answer.library})" if answer.library else said)
    for stack in diagnosis.stacks:
        page.blank()
        page.heading(f"{stack.title} ({build_of(stack)})")
        for kernels in stack.kernels:
            page.labelled(kernels.target, f"{kernels.level}: {kernels.reason}")
        if stack.xla and stack.xla.ptxas:
            page.labelled("ptxas", f"{stack.xla.ptxas.path} ({stack.xla.ptxas.version})")
        render_libraries(page, stack, everything=False)


def render_libraries(page: Page, stack: Stack, *, everything: bool) -> None:
    """Unless `everything`, only the GPU vendors' libraries and those that hide another copy."""
    for library in stack.libraries:
        provider = provider_of(library.name)
        if everything or library.shadowed or (provider and provider.vendor):
            page.verbatim(f"{library.name} => {library.path} ({library.via})", indent=2)
            for path in library.shadowed:
                page.verbatim(f"hides {path}", indent=LABEL_WIDTH)
    for failure in stack.failures:
        taken = failure.problem.taken
        place = f"{taken.path} ({taken.via}): " if taken else ""
        page.verbatim(f"{failure.problem.name} => {place}{failure.problem.trouble}", indent=2)


def render_all_libraries(page: Page, diagnosis: Diagnosis) -> None:
    for stack in diagnosis.stacks:
        page.heading(f"{stack.title} ({build_of(stack)})")
        render_libraries(page, stack, everything=True)
        page.blank()
