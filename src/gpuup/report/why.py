"""What `gpuup why` found."""

from collections import Counter

from gpuup.catalog.finding import Finding
from gpuup.experiment.why import Answer
from gpuup.report.page import LABEL_WIDTH, Page
from gpuup.support.text import count, in_words

_KINDS = {
    "variable": ("variable", ""),
    "search-path": ("entry of a search path", "entries of search paths"),
    "resource-limit": ("resource limit", ""),
    "unusable-folder": ("full or read-only folder", ""),
    "damaged-cache": ("cache or temporary file", "caches and temporary files"),
    "module-shadowed": ("shadowing module", ""),
    "start-up-file": ("start-up file", ""),
    "user-site": ("user site-packages folder", ""),
    "leftover-file": ("file of no package", "files of no package"),
}
_OTHER_KIND = ("package or setting", "packages and settings")


def render_answer(page: Page, answer: Answer) -> None:
    runs = answer.experiments
    effort = f"{count(len(runs), 'run')}, {sum(run.seconds for run in runs):.0f} s"
    if answer.verdict == "works":
        page.labelled("ok", f"It ran without a failure ({effort}).")
        for finding in answer.findings:
            _render_finding(page, finding, is_proved=False)
        return
    page.labelled("fails", answer.failure)
    for place, finding in enumerate(answer.findings):
        _render_finding(page, finding, is_proved=place < len(answer.cure))
    page.blank()
    if answer.verdict == "proved":
        page.text(f"Nothing was changed ({effort}).")
    elif answer.verdict == "flaky":
        page.text(f"It is flaky: it both passed and failed with nothing changed, so no cause is proved ({effort}).")
    elif len(runs) > 1:
        page.text(f"No change cured it ({effort}). The cause may be in the program itself, or in the machine.")
        kinds = Counter(_KINDS.get(variation.id, _OTHER_KIND) for variation in answer.ruled_out)
        if kinds:
            page.text(f"Ruled out: {in_words(count(number, *kind) for kind, number in kinds.items())}.")
        if answer.not_tried:
            page.text(f"Not tried: {'; '.join(answer.not_tried[:6])}.")


def _render_finding(page: Page, finding: Finding, *, is_proved: bool) -> None:
    label = "note" if finding.severity == "note" else "maybe"
    page.labelled("proved" if is_proved else label, f"{finding.summary}.")
    for line in finding.evidence:
        page.text(line, indent=LABEL_WIDTH)
    if finding.fix:
        page.text(f"fix: {finding.fix}", indent=LABEL_WIDTH)
    for command in finding.commands:
        page.verbatim(command, indent=LABEL_WIDTH + 2)
