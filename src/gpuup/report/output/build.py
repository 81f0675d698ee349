"""The JSON of `gpuup build`."""

from msgspec import Struct, convert
from msgspec.structs import asdict

from gpuup.build.result import BuildFailure, BuildResult, Outcome, RecipeResult, UsedToolkit
from gpuup.report.output.finding import FindingOutput
from gpuup.report.output.verify import ResultOutput
from gpuup.verification.verdict import Verdict


class BuildStepOutput(Struct, frozen=True, kw_only=True):
    kind: str
    description: str
    details: tuple[str, ...]
    recipe: str
    stage: str
    command: tuple[str, ...]
    variables: dict[str, str]
    search_paths: dict[str, tuple[str, ...]]


class FailureGroupOutput(Struct, frozen=True, kw_only=True):
    tests: tuple[str, ...]
    message: str
    cause: FindingOutput | None


class SuiteOutput(Struct, frozen=True, kw_only=True):
    recipe: str
    passed: int
    failed: int
    groups: tuple[FailureGroupOutput, ...]


class Output(Struct, frozen=True, kw_only=True):
    outcome: Outcome
    platform: str
    targets: tuple[str, ...]
    march: str
    toolkit: UsedToolkit | None
    python: str | None
    recipes: tuple[RecipeResult, ...]
    base_image: str | None
    image: str | None
    steps: tuple[BuildStepOutput, ...]
    findings: tuple[FindingOutput, ...]
    error: BuildFailure | None
    causes: tuple[FindingOutput, ...]
    log: str | None
    tests: tuple[SuiteOutput, ...]
    results: tuple[ResultOutput, ...]
    verdict: Verdict | None
    next_commands: tuple[str, ...]


def output_of(result: BuildResult) -> Output:
    return convert({**asdict(result), "results": result.all_results}, Output, from_attributes=True)
