"""What a source build plans or did."""

import shlex
from collections.abc import Sequence

from gpuup.build.result import BuildFailure, BuildResult, BuildStep
from gpuup.build.upstream_tests import SuiteResult
from gpuup.catalog.recipes import ANY_GPU, Recipe
from gpuup.report.findings import render_findings, tally
from gpuup.report.installation import render_installation
from gpuup.report.page import LABEL_WIDTH, Page
from gpuup.report.verification import render_results
from gpuup.support.text import continued_lines, count, listed
from gpuup.verification.verdict import Verdict, describe_verdict

_NUMBER_WIDTH = 4
_COMMAND_WIDTH = 74
_MOST_TESTS_NAMED = 8


def render_build(page: Page, result: BuildResult, *, verbose: bool = False) -> None:
    _render_goal(page, result)
    if result.outcome == "planned":
        page.blank()
        _render_steps(page, result.steps, verbose)
    if result.findings:
        page.blank()
        render_findings(page, result.findings)
    page.blank()
    for recipe in result.recipes:
        if recipe.manifest:
            page.labelled("ok", f"{recipe.name} is in {recipe.prefix}")
    if result.image:
        page.labelled("ok" if result.ok else "note", f"the image {result.image} has it installed")
    for suite in result.tests:
        _render_suite(page, suite, result.log)
    if result.installation:
        page.blank()
        render_installation(page, result.installation, verbose=verbose)
    if result.results:
        page.blank()
        render_results(page, result.results, verbose=verbose)
    if result.error:
        _render_failure(page, result, result.error)
    _render_ending(page, result)


def render_recipes(page: Page, recipes: Sequence[Recipe]) -> None:
    width = max(len(recipe.name) for recipe in recipes) + 2
    for recipe in recipes:
        page.labelled(recipe.name, recipe.summary, width=width)
        page.text(recipe.tested or "It does not say how far it has been run.", indent=width)


def _render_goal(page: Page, result: BuildResult) -> None:
    gpus = " ".join(result.targets) or ("any GPU" if result.platform == ANY_GPU else "no GPU")
    page.labelled("for", f"{gpus}; CPU level {result.march}")
    tools = [f"Python {result.python}"] if result.python else []
    if sdk := result.toolkit:
        absent = "" if sdk.found or result.base_image else " (assumed: it is not installed)"
        tools.insert(0, f"{sdk.name} {sdk.version} in {sdk.root}{absent}")
    if tools:
        page.labelled("with", ", ".join(tools))
    if result.base_image:
        page.labelled("in", result.base_image)
    for recipe in result.recipes:
        origin = f"{recipe.ref} of {recipe.source}" if recipe.ref else recipe.source
        version = f", taken as {recipe.version}" if recipe.version not in (recipe.ref or "") else ""
        page.labelled("build", f"{recipe.name} from {origin}{version}, {count(recipe.jobs, 'job')} at a time")
        if result.outcome == "planned" and recipe.tested:
            page.text(f"Recipe: {recipe.tested}", indent=LABEL_WIDTH)
        if result.outcome == "planned" and recipe.ref and not recipe.options_read:
            page.text("Its options were not read at this revision. The build looks for them.", indent=LABEL_WIDTH)


def _render_steps(page: Page, steps: Sequence[BuildStep], verbose: bool) -> None:
    """Show a variable only where it is first set or changes, since most are the same in every stage."""
    page.heading("Steps")
    shown: dict[str, str] = {}
    for number, step in enumerate(steps, 1):
        title = f"(inside) {step.description}" if step.in_container else step.description
        page.labelled(f"{number}.", title, width=_NUMBER_WIDTH)
        page.verbatim("\n".join(step.details), indent=_NUMBER_WIDTH + 2)
        variables = {name: shlex.quote(value) for name, value in step.variables.items()}
        variables |= {name: f'"{":".join(folders)}:${name}"' for name, folders in step.search_paths.items()}
        news = [f"{name}={value}" for name, value in variables.items() if verbose or shown.get(name) != value]
        shown |= variables
        words = [*news, *map(shlex.quote, step.command)]
        page.verbatim(continued_lines(words, _COMMAND_WIDTH), indent=_NUMBER_WIDTH + 2)


def _render_suite(page: Page, suite: SuiteResult, log: str | None) -> None:
    total = count(suite.passed + suite.failed, "test")
    if not suite.failed:
        page.labelled("passed" if suite.passed else "note", f"{suite.recipe}: {total} ran, and none failed")
        return
    page.labelled("failed", f"{suite.recipe}: {suite.failed} of {total}, in {count(len(suite.groups), 'group')}")
    for group in suite.groups:
        page.blank()
        page.heading(f"{count(len(group.tests), 'test')}: {listed(group.tests, _MOST_TESTS_NAMED)}")
        if group.cause:
            render_findings(page, [group.cause])
        else:
            page.labelled("printed", group.message)
    if log:
        page.blank()
        page.labelled("log", log)


def _render_failure(page: Page, result: BuildResult, error: BuildFailure) -> None:
    page.labelled("failed", error.message)
    page.verbatim("\n".join(line[:400] for line in error.details), indent=LABEL_WIDTH)
    if result.causes:
        page.blank()
        render_findings(page, result.causes)
    page.blank()
    if result.log:
        page.labelled("log", result.log)
    page.labelled("hint", error.hint)


def _render_ending(page: Page, result: BuildResult) -> None:
    errors = any(finding.severity == "error" for finding in result.findings)
    if result.outcome == "blocked":
        page.text(f"Preflight found {tally(result.findings)}, so nothing was compiled. --ignore CAUSE overrules one.")
    elif result.outcome == "ready":
        page.labelled("ok", "Preflight found nothing that stops the build.")
    elif result.outcome == "planned":
        page.text("This was a dry run." + (" As things are, preflight would stop this build." if errors else ""))
    elif result.verdict is Verdict.NOT_PROVEN and not any(each.status == "skipped" for each in result.all_results):
        page.text(f"Not proven: nothing has run on {' '.join(result.targets)}. Run `gpuup verify` on such a GPU.")
    elif result.results:
        page.text(describe_verdict(result.all_results))
    if result.next_commands:
        is_a_cure = any(result.next_commands[0] in finding.commands for finding in result.findings)
        page.text("Next, once that is put right:" if errors and not is_a_cure else "Next:")
        page.verbatim("\n".join(result.next_commands), indent=2)
