"""--relax: moves the pins that no build for the GPU meets to the nearest releases that have one, Python included."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuup.catalog.builds import projects_of, releases
from gpuup.catalog.packages import package_including, package_record
from gpuup.install.job import Job
from gpuup.install.resolve import ResolutionProblem, resolve
from gpuup.planner.decide import best_solution
from gpuup.planner.listings import Listings
from gpuup.planner.plan import Request, Wanted
from gpuup.planner.search import Solution
from gpuup.planner.wanted import pins_of
from gpuup.support.dialog import Dialog
from gpuup.support.errors import GpuupError
from gpuup.support.text import in_words, version_numbers
from gpuup.survey.environment.interpreter import OBTAINABLE_PYTHONS
from gpuup.survey.indexes.client import IndexFacts, Listing, fetch_facts
from gpuup.survey.project.requirements import UserRequirements, name_of


def nearest_builds(job: Job, request: Request) -> Solution | None:
    """Return the catalog's builds that are nearest to the pins and serve the GPU, or None if pins are not the cause."""
    if not request.frameworks or not _has_no_build(job, request):
        return None
    first = job.destination.pythons[0]
    is_fixed = job.destination.environment or job.order.where.python_version
    by_distance = sorted(
        OBTAINABLE_PYTHONS, key=lambda other: abs(version_numbers(other)[1] - version_numbers(first)[1])
    )
    pins = pins_of(request, first, job.snapshot.host.architecture)
    free = replace(request, requirements=(), constraints=(), pythons=(first,) if is_fixed else tuple(by_distance))
    wanted = [Wanted(framework=choice.framework) for choice in request.frameworks]
    solution = None
    for position, choice in enumerate(request.frameworks):
        record = package_record(choice.framework)
        own = [specifier for name, specifier in pins.specifiers.items() if record.is_provided_by(name)]
        for specifier in _nearest_first(choice.framework, SpecifierSet(",".join(map(str, own)))):
            trial = (*wanted[:position], replace(choice, specifier=specifier), *wanted[position + 1 :])
            solution = best_solution(job.snapshot, replace(free, frameworks=trial), Listings(IndexFacts()))
            if solution and all(option.fit != "jit" for option in solution.options):
                wanted = list(trial)
                break
        else:
            return None
    return solution


def offer_to_relax(nearest: Solution) -> str:
    releases = in_words(option.name for option in nearest.options)
    return f"--relax moves the pins to the nearest that serve: {releases}, on Python {nearest.situation.python}."


def _has_no_build(job: Job, request: Request) -> bool:
    try:
        return best_solution(job.snapshot, request, Listings(IndexFacts())) is None
    except GpuupError:  # The machine itself stands in the way.
        return False


def relaxed(job: Job, nearest: Solution, dialog: Dialog) -> Job:
    """Return the job with its pins moved to suit these builds. Its warnings list each move."""
    python, earlier = nearest.situation.python, job.destination.pythons[0]
    versions = {option.build.framework: option.candidate.version for option in nearest.options}
    partners = (name_of(each.requirement) for option in nearest.options for each in option.parts.packages)
    planned = {*partners, *(name for framework in versions for name in projects_of(framework))}
    moved = {
        name_of(package.requirement): Version(clause.version).public
        for option in nearest.options
        for package in option.parts.packages
        for clause in Requirement(package.requirement).specifier
        if clause.operator == "==" and name_of(package.requirement) in planned
    } | versions
    others = [line for line in job.user.named if name_of(line) not in planned and _is_tight(line)]
    floors = _floors(others, job, python, dialog)
    pins = [f"{name}=={version}" for name, version in versions.items()]
    if job.may_resolve and floors:
        sources = replace(job.sources, arguments=(*job.sources.arguments, "--resolution=lowest-direct"))
        user = UserRequirements(named=[f"{name}>={floor}" for name, floor in floors.items()], constraints=pins)
        lowest = resolve(
            ResolutionProblem(user=user, python=python, platform=job.platform, sources=sources), dialog.detail
        ).pins
        moved |= {name: version for name in floors if (version := lowest[name].version)}
    moves = [f"Python {earlier} to {python}"] if python != earlier else []

    def kept(lines: Sequence[str], *, are_needed: bool) -> Iterator[str]:
        for line in lines:
            wanted, name = Requirement(line), name_of(line)
            is_bound = name in planned or (name in floors and _has_host(name)) or (not are_needed and _is_tight(line))
            if wanted.url or (wanted.specifier.contains(moved[name]) if name in moved else not is_bound):
                yield line
                continue
            new = SpecifierSet(f"=={moved[name]}" if name in moved else "")
            if wanted.specifier and (are_needed or name in moved):
                moves.append(f"{name}{wanted.specifier} to {moved.get(name, 'the release that fits')}")
            wanted.specifier = new
            yield str(wanted)

    named, constraints = [*kept(job.user.named, are_needed=True)], [*kept(job.user.constraints, are_needed=False)]
    frameworks = tuple(kept(job.order.frameworks, are_needed=True))
    if job.project:
        list(kept(job.reading.declared, are_needed=True))
        raise GpuupError(f"--relax does not rewrite the pins of {job.project}", details=moves, hint="Move them so.")
    hashes = {name: digests for name, digests in job.user.hashes.items() if name not in moved}
    warning = f"--relax moved these pins: {'; '.join(dict.fromkeys(moves))}. The project's files are unchanged."
    warning += "" if job.may_resolve else " Other pins may have to move, which only an index can tell."
    return replace(
        job,
        order=replace(job.order, frameworks=frameworks),
        user=replace(job.user, named=named, constraints=[*constraints, *pins], hashes=hashes),
        destination=replace(job.destination, pythons=(python,)),
        reading=replace(job.reading, runtime="", warnings=(*job.reading.warnings, warning)),
    )


def _nearest_first(framework: str, pin: SpecifierSet) -> list[str]:
    """Return the pin, and then each series of releases by its distance from it."""
    series = list(dict.fromkeys(version.release[:2] for version in releases(framework)))
    anchors = [version_numbers(clause.version)[:2] for clause in pin] or series[-1:]
    position = sum(each < max(anchors) for each in series)
    ordered = sorted(series, key=lambda each: (abs(series.index(each) - position), each < max(anchors)))
    return [str(pin), *(f"=={'.'.join(map(str, each))}.*" for each in ordered)]


def _is_tight(line: str) -> bool:
    return any(clause.operator in ("==", "~=") for clause in Requirement(line).specifier)


def _has_host(name: str) -> bool:
    record = package_including(name)
    return bool(record and record.host)


def _floors(lines: Sequence[str], job: Job, python: str, dialog: Dialog) -> dict[str, str]:
    """Return each package's oldest release from its pin on that has a wheel for this Python, or that has no wheels."""
    host, floors = job.snapshot.host, {}
    pages = fetch_facts([Listing(project=name_of(line)) for line in lines], job.sources, dialog).pages
    for line in lines:
        wanted, page = Requirement(line), pages.get(Listing(project=name_of(line)))
        if wanted.marker and not wanted.marker.evaluate({"python_version": python}):
            continue
        wheels = [file for file in page.files if file.tags] if page else []
        stated = next(clause.version for clause in wanted.specifier if clause.operator in ("==", "~="))
        floor = Version(Version(stated.removesuffix(".*")).public)
        usable = {Version(file.version) for file in wheels if file.runs_on(python, host.architecture, host.glibc)}
        later = [version for version in usable if version >= floor and not version.is_prerelease]
        if within := list(wanted.specifier.filter(later)):
            floor = max(within)
        elif later and any(wanted.specifier.contains(file.version) for file in wheels):
            floor = min(later)
        floors[name_of(line)] = str(floor)
    return floors
