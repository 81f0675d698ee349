"""When nothing fits, finds the one thing whose change would give a plan, and says so."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

from gpuup.catalog.builds import builds
from gpuup.catalog.drivers import minimum_driver
from gpuup.catalog.terms import Framework
from gpuup.catalog.vendors import vendor_record
from gpuup.planner.commands import install_command, machine_words, wanted_words
from gpuup.planner.listings import Listings
from gpuup.planner.options import ranking_for
from gpuup.planner.other_routes import rejections_in
from gpuup.planner.plan import Request
from gpuup.planner.search import Solution, clash, solve
from gpuup.planner.situation import Situation
from gpuup.planner.wanted import Pins
from gpuup.support.errors import GpuupError, NetworkError, NoPlanError
from gpuup.support.text import in_words, version_numbers
from gpuup.survey.indexes.client import IndexFacts
from gpuup.survey.snapshot import Snapshot

_MOST_REASONS = 8


class OtherPythonError(NoPlanError):
    """Only another Python has a build."""

    python: str


class NoPlan:
    """Each method gives an error if its cause is the one, and otherwise None."""

    def __init__(self, snapshot: Snapshot, request: Request, situations: Sequence[Situation]) -> None:
        """`situations` has one for each Python that may be used."""
        self._snapshot, self._request, self._situations = snapshot, request, situations
        self._first = situations[0]
        self._asked = in_words(self._first.frameworks)
        self._machine = in_words(dict.fromkeys(gpu.name for gpu in self._first.gpus)) or "the CPU"

    def unreachable(self, best: Solution) -> NetworkError:
        blocked = next(option for option in best.options if option.unreachable)
        hint = (
            "Check the network and any proxy, name a mirror in GPUUP_INDEX_MIRRORS, or use --find-links DIR --offline."
        )
        if other := best.again(lambda option: not option.unreachable and option.parts.lead_seen):
            pins = [f"{option.build.framework}=={option.candidate.version}" for option in other.options]
            words = (*self._request.requirement_options, *self._request.where.words())
            hint += f" Another build is within reach: {self._install(pins, *words)}"
        return NetworkError(
            f"the index of the right build, {blocked.name} ({blocked.build.id}), is out of reach",
            details=[blocked.unreachable or ""],
            hint=hint,
        )

    def exhausted(self) -> GpuupError | None:
        if not self._request.excluded:
            return None
        return self._error(f"no other build of {self._asked} is left to try", "`gpuup doctor` looks for the cause.")

    def python(self, others: Sequence[Situation]) -> GpuupError | None:
        other = next(filter(None, (solve(replace(each, environment=None, kept=())) for each in others)), None)
        if not other:
            return None
        python = other.situation.python
        named = () if self._request.is_project else wanted_words(self._request.frameworks)
        words = (*self._request.requirement_options, "--python-version", python, "--env", f".venv-{python}")
        error = OtherPythonError(
            f"no build of {self._asked} serves {self._machine} on Python {self._first.python}",
            details=self._reasons(),
            hint=f"Python {python} has one: {self._install(named, *words)}",
        )
        error.python = python
        return error

    def not_listed(self) -> GpuupError | None:
        facts = self._first.listings.facts
        other = self._with(listings=Listings(IndexFacts())) if facts.pages or facts.no_index else None
        if not other:
            return None
        wanted = ", ".join(package.requirement for option in other.options for package in option.parts.packages)
        if facts.no_index:
            message = f"--find-links has no build of {self._asked} for {self._machine}, and no index can be used"
            return self._error(message, f"Add the wheels of {wanted} for Python {other.situation.python}.")
        message = f"the indexes list no build of {self._asked} for {self._machine}"
        hint = f"Check your pins, --index-url and any mirror. The catalog expected {wanted}."
        lacking = self._lacking()
        if len(lacking) == 1 and self._first.gpus and self._first.frameworks[1:]:
            hint += f" If {lacking[0]} need not use the GPU, add `--on-cpu {lacking[0]}`."
        return self._error(message, hint)

    def driver(self) -> GpuupError | None:
        other = self._with(driver=None) if self._first.driver else None
        if not other:
            return None
        floor = max(minimum_driver(option.candidate.runtime) or "" for option in other.options)
        host = shlex.join(("gpuup", "host", *machine_words(self._snapshot, self._request, self._first)))
        return self._error(
            f"driver {self._first.driver} is too old for every build of {self._asked} that would fit",
            f"Driver {floor} or later would do: `{host}` shows how to upgrade.",
        )

    def pins(self) -> GpuupError | None:
        has_pins = any(self._first.pins.specifiers.values())
        other = self._with(pins=Pins()) if has_pins else None
        if not other:
            return None
        fitting = "; ".join(
            f"{framework} {_span([option.candidate.version for option in ranking.options])}"
            for framework, ranking in other.rankings.items()
        )
        return self._error(
            f"no build of {self._asked} for {self._machine} meets your pins",
            f"Loosen them. These releases fit: {fitting}.",
        )

    def apart(self) -> GpuupError | None:
        """The fewest environments that hold all the frameworks."""
        remaining, groups = list(self._first.frameworks), []
        while remaining:
            subsets = (each for size in range(len(remaining), 0, -1) for each in combinations(remaining, size))
            group = next((each for each in subsets if self._with(frameworks=each, kept=(), environment=None)), None)
            if group is None:
                return None
            groups.append(group)
            remaining = [each for each in remaining if each not in group]
        commands = [self._install(self._words(group), "--env", f".venv-{'-'.join(group)}") for group in groups]
        names = [*self._first.frameworks, *(f"the installed {each.framework}" for each in self._first.kept)]
        return NoPlanError(
            f"{in_words(names)} cannot share an environment on {self._machine}",
            details=self._clashes(),
            hint=f"Use separate environments: {in_words(commands)}",
        )

    def nothing(self) -> GpuupError:
        hint = "Pass --cpu for CPU builds." if self._first.gpus else "Try another Python, or looser pins."
        for framework in self._first.frameworks:
            served = {build.vendor for build in builds(framework)}
            if self._first.vendor and served and self._first.vendor not in served:
                titles = in_words(sorted(vendor_record(each).title for each in served if each))
                place = f"{titles} GPUs" if titles else "the CPU"
                if self._first.frameworks[1:]:
                    hint = f"Add `--on-cpu {framework}` to keep it alone on the CPU."
                message = f"gpuup knows builds of {framework} only for {place}"
                return NoPlanError(message, hint=hint if None in served else "Leave it out.")
        return self._error(f"no wheel, image or recipe of {self._asked} serves {self._machine}", hint)

    def _with(self, **changes: Any) -> Solution | None:
        return next(filter(None, (solve(replace(each, **changes)) for each in self._situations)), None)

    def _words(self, group: Sequence[Framework]) -> list[str]:
        return [f"{each}{self._first.pins.specifiers.get(each, '')}" for each in group]

    def _install(self, frameworks: Sequence[str], *more: str) -> str:
        return install_command(self._snapshot, self._request, self._first, frameworks, *more)

    def _clashes(self) -> list[str]:
        best = [option for each in self._first.frameworks for option in ranking_for(each, self._first).options[:1]]
        found = [(option, clash(option, best[:at], self._first.kept)) for at, option in enumerate(best)]
        return [f"{option.build.id}: {reason}" for option, reason in found if reason] or self._reasons()

    def _error(self, message: str, hint: str) -> GpuupError:
        return NoPlanError(message, details=self._reasons(), hint=hint)

    def _lacking(self) -> list[Framework]:
        return [each for each in self._first.frameworks if not ranking_for(each, self._first).options]

    def _reasons(self) -> list[str]:
        """Each reason once, with the first build that it rules out."""
        lacking = self._lacking()
        reasons: dict[str, str] = {}
        for rejection in rejections_in(replace(self._first, frameworks=tuple(lacking) or self._first.frameworks)):
            reasons.setdefault(rejection.reason, rejection.build)
        return [f"{build}: {reason}" for reason, build in reasons.items()][:_MOST_REASONS]


def _span(versions: list[str]) -> str:
    ordered = sorted(set(versions), key=version_numbers)
    return ", ".join(ordered) if len(ordered) <= 4 else f"{ordered[0]} to {ordered[-1]}"
