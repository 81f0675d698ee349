"""Chooses the frameworks last: uv resolves the user's packages, and the planner finds builds that fit them."""

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

from msgspec.structs import replace
from packaging.version import Version

from gpuup.catalog.builds import builds, projects_of
from gpuup.catalog.finding import Finding
from gpuup.catalog.packages import frameworks, frameworks_among, package_including, package_record
from gpuup.install.add_ons import wanted_versions, with_add_ons
from gpuup.install.changes import own_distributions, with_checkouts
from gpuup.install.cpu_frameworks import plans_beside_cpu, with_cpu_frameworks
from gpuup.install.job import Job
from gpuup.install.labels import host_series_of
from gpuup.install.lockfile import LOCK_NAME, read_lock_if_any
from gpuup.install.older import runtimes_for_add_ons, with_runnable_releases, with_suitable_python
from gpuup.install.order import CandidateError, ConflictError
from gpuup.install.project import lock_project
from gpuup.install.relaxing import nearest_builds, offer_to_relax, relaxed
from gpuup.install.remarks import remarks_on
from gpuup.install.resolve import Pin, ResolutionProblem, dependents, resolve
from gpuup.install.uv_project import project_requirements
from gpuup.planner.decide import decide
from gpuup.planner.gather import gather_facts
from gpuup.planner.plan import Plan, Request, Wanted
from gpuup.planner.wanted import parse_wanted
from gpuup.steps.basic import CommandError
from gpuup.steps.uv import UnresolvableError
from gpuup.support.dialog import Dialog
from gpuup.support.errors import GpuupError, InputError, NetworkError, NoGpuError
from gpuup.support.text import normalise_name
from gpuup.survey.environment.interpreter import installed_frameworks
from gpuup.survey.environment.settings import Settings
from gpuup.survey.project.requirements import name_of


def choose_builds(job: Job, dialog: Dialog) -> Job:
    """Return the job with plans for the frameworks that were named, and for all that the user's packages need."""
    job = with_runnable_releases(job)
    try:
        chosen = _choose(job, dialog)
    except (InputError, NetworkError):
        raise
    except GpuupError as refusal:
        nearest = nearest_builds(job, _request_of(job))
        if nearest and job.order.project.relax:
            return _choose(relaxed(job, nearest, dialog), dialog)
        if nearest:
            refusal.hint = f"{refusal.hint} {offer_to_relax(nearest)}".strip()
        raise
    first, *others = chosen.plans
    if first.route in ("wheels", "conda") or not (nearest := nearest_builds(job, _request_of(chosen))):
        return chosen
    if job.order.project.relax:
        return _choose(relaxed(job, nearest, dialog), dialog)
    return replace(chosen, plans=(replace(first, warnings=(*first.warnings, offer_to_relax(nearest))), *others))


def _choose(job: Job, dialog: Dialog) -> Job:
    if job.may_resolve and (job.user.named or job.user.unnamed or job.project):
        with dialog.task("Resolving your packages"), ThreadPoolExecutor(1) as meanwhile:
            # The planner needs both next, and loading them takes as long as a small resolution.
            meanwhile.submit(builds)
            meanwhile.submit(import_module, "gpuup.support.network")
            job = _with_plain_resolution(job, dialog)
    request = replace(_request_of(job), runtimes=runtimes_for_add_ons(job))
    if not request.frameworks and not any(line.endswith(".whl") for line in job.user.unnamed):
        return _judged(replace(job, plans=(plan_without_builds(job),)), dialog)
    job = _with_plans(with_cpu_frameworks(job, request), request, dialog)
    return _judged(_like_plain(job, request, dialog), dialog)


def _like_plain(job: Job, request: Request, dialog: Dialog) -> Job:
    """Where uv has passed over the planned release on its own index, plan for uv's. That saves a resolution."""
    first = job.plans[0]
    if not job.held or job.destination.environment or job.facts.found:
        return job
    from_vendors = {package.framework for package in first.packages if package.index}
    too_new = [
        choice.framework
        for choice in first.choices
        if choice.framework not in from_vendors and (plain := _plain_version(choice.framework, job))
        if choice.version and plain < Version(choice.version)
    ]
    job = _fitted_to_plain(job, request, first, too_new, dialog) or job
    first, *others = job.plans
    is_from_default = not any(package.index for package in first.packages)
    return replace(job, plans=(_with_plain_partners(job, first), *others)) if is_from_default else job


def _host_pins(job: Job) -> list[str]:
    """Return the pins on frameworks that no resolver will see: in a wheel's label, or known only to the catalog."""
    pins = [
        f"{record.host}=={series}.*"
        for wheel in job.wheels
        if (record := package_including(wheel.project)) and record.host and (series := host_series_of(wheel.version))
    ]
    versions = wanted_versions(job)
    for name, pin in job.asked.items():
        record, version = package_including(name), versions[name]
        if not record or not record.host or job.asked.get(record.host):
            continue
        if pin and version and (series := record.host_series_for(version)):
            pins.append(f"{record.host}=={series}.*")
        elif record.newest_needs and not pin and name not in job.assumed and (record.for_host or not job.may_resolve):
            pins.append(record.host + record.newest_needs)
    return pins


def _request_of(job: Job) -> Request:
    order, user = job.order, job.user
    wanted = [parse_wanted(text) for text in order.frameworks]
    direct = [*map(name_of, user.named), *map(name_of, job.reading.declared)]
    hosts = [record.host for name in job.asked if (record := package_including(name)) and record.host]
    hosts += [source.host for source in job.unbuilt.values() if source.host]
    needed = frameworks_among(name for name in direct if name in job.asked)
    needed += [name for name in frameworks_among(job.plain or (*hosts, *job.assumed)) if not _stays(name, job)]
    named = {*(choice.framework for choice in wanted), *frameworks_among(map(normalise_name, order.project.without))}
    wanted += [Wanted(framework=name) for name in dict.fromkeys(needed) if name not in named]
    # A partner that a dependency needs, such as torchvision, must come from the framework's own index.
    partners = [name for choice in wanted for name in _partners(choice.framework, job.plain)]
    return Request(
        frameworks=tuple(wanted),
        requirements=(
            *user.named,
            *job.reading.declared,
            *(line for line in user.unnamed if line.endswith(".whl")),
            *partners,
        ),
        constraints=(*user.constraints, *_host_pins(job), *(project_requirements(job.project) if job.project else ())),
        via=order.via,
        runtime=job.reading.runtime,
        cpu=order.cpu,
        require_gpu=order.require_gpu,
        devices=order.machine.devices,
        pythons=job.destination.pythons,
        machine=order.machine,
        where=order.where,
        is_project=not order.names_packages,
        requirement_options=(
            *(word for line in order.requirements for word in ("--with", line)),
            *(word for path in order.requirement_files for word in ("-r", str(path))),
        ),
    )


def next_job(job: Job, plan: Plan, error: CandidateError, dialog: Dialog) -> Job | None:
    """Plan again after `plan` has failed with `error`. Return None if no other candidate can help."""
    if isinstance(error, ConflictError) and error.found is not None:
        job = replace(job, found=error.found)
        if job.request is None:
            return _judged(replace(job, plans=(plan_without_builds(job),)), dialog)
        # The builds that this resolution was made for stay.
        same = tuple(f"{choice.framework}=={choice.version}" for choice in plan.choices if choice.version)
        again = _planned(job, replace(job.request, constraints=(*job.request.constraints, *same)), dialog)
        return replace(again, request=job.request)
    if job.request is None or blames_machine(error.findings):
        return None
    if error.results and not frameworks_among(error.frameworks):
        return None  # Only an add-on failed its proof.
    request = job.request
    if isinstance(error, ConflictError):
        if error.unplanned:
            wanted = (*request.frameworks, *(Wanted(framework=name) for name in error.unplanned))
            return _planned(job, replace(request, frameworks=wanted), dialog)
        if fitted := _fitted_to_plain(job, request, plan, error.frameworks, dialog):
            return _judged(fitted, dialog)
        if job.held:
            paired = _with_plain_partners(job, plan)
            return replace(job, plans=(paired, *job.plans[1:])) if paired != plan else replace(job, held={})
    failed = [choice for choice in plan.choices if choice.framework in error.frameworks] or plan.choices
    excluded = (*request.excluded, *((choice.build, choice.version) for choice in failed))
    try:
        return _planned(job, replace(request, excluded=excluded), dialog)
    except GpuupError as refusal:
        dialog.note(f"There is no other candidate: {refusal.message}")
        return None


def blames_machine(findings: Sequence[Finding]) -> bool:
    """Return whether the first error is one that no other build would escape."""
    first = next((finding for finding in findings if finding.severity == "error"), None)
    remedy = first.remedies[0] if first and first.remedies else None
    return bool(remedy and (remedy.shell_variables or remedy.needs_root or remedy.needs_reboot))


def users_problem(job: Job, python: str) -> ResolutionProblem:
    """Return the user's packages alone, for this environment."""
    installed = own_distributions(job.destination.environment)
    versions = {name: distribution.version for name, distribution in installed.items()}
    return ResolutionProblem(
        user=with_checkouts(job.user, installed),
        python=python,
        interpreter=None if job.platform else job.destination.interpreters.get(python),
        platform=job.platform,
        sources=job.sources,
        excluded=tuple(map(normalise_name, job.order.project.without)),
        preferred=versions if job.locking.preferred is None else job.locking.preferred,
        unbuilt=job.unbuilt,
    )


def plan_without_builds(job: Job) -> Plan:
    environment = job.destination.environment
    kept = installed_frameworks(environment) if environment else ()
    can_use_gpu = kept or any(map(package_including, (*job.asked, *job.plain)))
    if job.order.require_gpu and not (can_use_gpu and job.snapshot.gpus):
        why = "this machine has no GPU" if can_use_gpu else "none of these packages needs a framework"
        raise NoGpuError(f"--require-gpu cannot be met, since {why}", hint="Leave it out.")
    if job.order.via == "conda" and not environment:
        raise GpuupError(
            "--via conda installs frameworks, and these packages need none",
            hint="Leave out --via.",
            code="no-framework-for-conda",
        )
    return Plan(route="wheels", vendor=None, evidence="ran without a GPU", python=job.destination.pythons[0], kept=kept)


def _with_plain_resolution(job: Job, dialog: Dialog) -> Job:
    wanted = [parse_wanted(text) for text in job.order.frameworks]
    problem = users_problem(job, job.destination.pythons[0])
    problem = problem.constrained(choice.framework + choice.specifier for choice in wanted if choice.specifier)
    # The default index has no build with a local label, but it may have the same release.
    problem = replace(problem, preferred={name: pin.partition("+")[0] for name, pin in problem.preferred.items()})
    try:
        resolution = lock_project(job, None, problem, dialog) if job.project else resolve(problem, dialog.detail)
    except (UnresolvableError, CommandError) as error:
        if other := with_suitable_python(job, dialog):
            return _with_plain_resolution(other, dialog)
        # The frameworks may be on their vendor's index alone. The next resolution tells.
        may_differ = wanted or frameworks_among(job.asked) or job.destination.environment
        if may_differ and isinstance(error, UnresolvableError):
            return job
        raise
    except NetworkError as error:
        if not job.sources.find_links or job.sources.no_index:
            raise
        dialog.note(f"Using --find-links alone: {error.message}")
        return _with_plain_resolution(replace(job, sources=replace(job.sources, no_index=True)), dialog)
    pins = resolution.pins
    of_builds = {name for record in frameworks() for name in pins if record.includes(name)}
    of_builds |= {name for record in frameworks() for name in _partners(record.name, pins)}
    held = {name: version for name in dependents(pins, of_builds) if name in pins and (version := pins[name].version)}
    # What is named by its place has only one version.
    held = {name: version for name, version in held.items() if name not in job.placed}
    return replace(
        job, plain=pins, held=held, reading=replace(job.reading, unbuilt={**job.unbuilt, **resolution.unbuilt})
    )


def _partners(framework: str, pins: Mapping[str, Pin]) -> list[str]:
    return sorted(name for name in projects_of(framework) & pins.keys() if not package_record(framework).includes(name))


def _plain_version(framework: str, job: Job) -> Version | None:
    versions = (pin.version for name, pin in job.plain.items() if package_record(framework).is_provided_by(name))
    return next((Version(Version(version).public) for version in versions if version), None)


def _stays(framework: str, job: Job) -> bool:
    """Return whether an installed framework that only a dependency needs is left as it is."""
    environment = job.destination.environment
    if environment is None or framework not in installed_frameworks(environment):
        return False
    settings = environment.settings or Settings()
    if job.order.cpu or settings.is_for_cpu(framework):
        return True
    stack, _ = read_lock_if_any(job.destination.prefix / LOCK_NAME)
    was_chosen = framework in settings.verified or bool(
        stack and framework in {choice.framework for choice in stack.choices}
    )
    own = (found for found in environment.distributions if package_record(framework).is_provided_by(found.name))
    has_version = any(found.version.partition("+")[0] == str(_plain_version(framework, job)) for found in own)
    has_version = has_version or not job.plain
    return was_chosen and has_version and all(map(environment.distribution, _partners(framework, job.plain)))


def _fitted_to_plain(job: Job, request: Request, plan: Plan, names: Collection[str], dialog: Dialog) -> Job | None:
    """Plan for the releases that plain uv gave, or else for the newest below them. None if that is no way forward."""
    exact, upper = [], []
    for choice in (choice for choice in plan.choices if choice.framework in names and choice.version):
        plain, planned = _plain_version(choice.framework, job), Version(str(choice.version))
        if plain and plain != planned:
            exact.append(f"{choice.framework}=={plain}")
            upper += [f"{choice.framework}<={plain}"] if plain < planned else []
    for limits in filter(None, (exact, upper)):
        try:
            fitted = _with_plans(job, replace(request, constraints=(*request.constraints, *limits)), dialog)
        except GpuupError:
            continue
        if fitted.plans[0].route == plan.route:
            # Should this release fail its proof, the older ones are still candidates.
            return replace(fitted, request=replace(request, constraints=(*request.constraints, *upper)))
    return None


def _with_plain_partners(job: Job, plan: Plan) -> Plan:
    """Where the framework is the release that plain uv gave, so may its partners be, whatever the catalog pairs."""
    versions = {
        name: Version(version).public
        for choice in plan.choices
        if str(_plain_version(choice.framework, job)) == choice.version
        for name in _partners(choice.framework, job.plain)
        if (version := job.plain[name].version)
    }
    packages = []
    for package in plan.packages:
        name, unpinned = name_of(package.requirement), package.requirement.partition("==")[0]
        packages.append(replace(package, requirement=f"{unpinned}=={versions[name]}") if name in versions else package)
    return replace(plan, packages=tuple(packages))


def _planned(job: Job, request: Request, dialog: Dialog) -> Job:
    return _judged(_with_plans(job, request, dialog), dialog)


def _with_plans(job: Job, request: Request, dialog: Dialog) -> Job:
    def plans_for(part: Request) -> tuple[Plan, ...]:
        nonlocal job
        facts = gather_facts(job.snapshot, part, job.sources, dialog, known=job.facts if job.request else None)
        job = replace(job, request=request, facts=facts)
        return decide(job.snapshot, part, facts)

    plans = plans_beside_cpu(request, job.on_cpu, plans_for)
    return replace(job, plans=tuple(_without_unused(plan, job) for plan in plans))


def _without_unused(plan: Plan, job: Job) -> Plan:
    """Leave out a framework's partners, such as torchaudio, unless the user named it or something uses them."""
    if job.may_resolve and not job.plain:
        return plan  # It is not known what is used.
    named = set() if job.project else {parse_wanted(text).framework for text in job.order.frameworks}
    installed = own_distributions(job.destination.environment)
    used = (
        each
        for each in plan.packages
        if not each.optional or each.framework in named or name_of(each.requirement) in installed
    )
    return replace(plan, packages=tuple(used))


def _judged(job: Job, dialog: Dialog) -> Job:
    """Return the job with the verdicts on its GPU packages, and the project's remarks, in its first plan."""
    first, *others = job.plans
    plan = with_add_ons(job, first, dialog)
    if first.route not in ("wheels", "conda"):
        plan = replace(first, gpu_packages=plan.gpu_packages)
    notes, warnings = remarks_on(job, plan)
    return replace(
        job, plans=(replace(plan, notes=(*plan.notes, *notes), warnings=(*plan.warnings, *warnings)), *others)
    )
