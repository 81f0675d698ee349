"""The frameworks that an environment already holds, and what they need of their neighbours."""

from collections.abc import Iterator
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from gpuup.catalog.builds import builds, layout_of, projects_of, release_like
from gpuup.catalog.packages import package_record
from gpuup.catalog.terms import Framework
from gpuup.catalog.vendors import is_runtime_distribution, vendors
from gpuup.planner.needs import Needs, is_project, joined, satisfiable
from gpuup.planner.vendors import rules_for
from gpuup.support.text import normalise_name, project_in
from gpuup.survey.environment.facts import Distribution, Environment

_SHARED_PROJECTS = ("numpy", "scipy", "ml-dtypes")


@dataclass(frozen=True)
class Installed:
    framework: Framework
    version: str
    needs: Needs


def installed_framework(environment: Environment, framework: Framework) -> Installed | None:
    main = next(
        (each for each in environment.distributions if package_record(framework).is_provided_by(each.name)), None
    )
    if main is None:
        return None
    try:
        known = release_like(framework, Version(main.version)).needs
    except InvalidVersion:
        known = {}
    needs = {key: specifier for key, specifier in known.items() if is_project(key)}
    for distribution in filter(None, map(environment.distribution, sorted(projects_of(framework)))):
        for need in _declared_needs(distribution, environment):
            needs = joined(needs, need)
    return Installed(framework, main.version, {key: value for key, value in needs.items() if satisfiable(value)})


def _declared_needs(distribution: Distribution, environment: Environment) -> Iterator[Needs]:
    """A requirement counts if what is installed meets it, which settles its markers and extras."""
    for line in distribution.requires:
        try:
            requirement = Requirement(line)
            present = environment.distribution(normalise_name(requirement.name))
            if not present or not requirement.specifier.contains(Version(present.version), prereleases=True):
                continue
        except (InvalidRequirement, InvalidVersion):
            continue
        specifier = str(requirement.specifier)
        if present.name in _SHARED_PROJECTS and "extra" not in str(requirement.marker):
            yield {present.name: specifier}
        for vendor in vendors():
            yield rules_for(vendor.name).installed_needs(present.name, present.version, specifier)


def has_gpu_build(environment: Environment, framework: Framework) -> bool:
    """Return whether the names, labels or requirements of the installed packages show a GPU build."""
    if (settings := environment.settings) and (settings.cpu or settings.is_for_cpu(framework)):
        return False
    record = package_record(framework)
    for_cpu = {framework, *(layout_of(row).lead for row in builds(framework) if not row.vendor)}
    gpu_only = {layout_of(row).lead for row in builds(framework)} - for_cpu
    labels = tuple(vendor.version_label for vendor in vendors() if vendor.version_label)
    for own in filter(None, map(environment.distribution, projects_of(framework))):
        label = own.version.partition("+")[2]
        if own.name in gpu_only or label.startswith((*labels, "gfx")):
            return True
        # A requirement of an extra counts only if it is installed.
        for line in own.requires:
            name = project_in(line)
            counts = "extra" not in line or environment.distribution(name)
            if label != "cpu" and counts and is_runtime_distribution(name):
                return True
    conda_build = next((environment.conda_packages.get(name, "") for name in record.conda_names), "")
    return any(vendor.platform in conda_build for vendor in vendors())
