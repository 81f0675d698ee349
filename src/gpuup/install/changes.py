"""What a set of resolved packages would change in an environment."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement

from gpuup.binaries.metadata import direct_url, record_rows
from gpuup.catalog.packages import frameworks
from gpuup.catalog.vendors import is_runtime_distribution
from gpuup.install.graph import reachable
from gpuup.install.lockfile import LOCK_NAME, Locked, read_lock_if_any
from gpuup.planner.clashes import conflicts
from gpuup.steps.packages import describe_changes
from gpuup.support.text import matches
from gpuup.survey.environment.facts import Distribution, Environment
from gpuup.survey.project.requirements import UserRequirements, name_of

INSTALLERS = frozenset({"pip", "setuptools", "wheel", "uv"})  # An environment may have them whatever its lock says.


class Changes(Struct, frozen=True, kw_only=True):
    install: tuple[Locked, ...] = ()
    remove: tuple[str, ...] = ()
    lines: tuple[str, ...] = ()  # For the user.


def own_distributions(environment: Environment | None) -> dict[str, Distribution]:
    """Return those that uv may change: not the ones that PYTHONPATH or the base interpreter lends."""
    if not environment or not environment.site_packages:
        return {}
    everywhere = (*environment.distributions, *environment.shadowed)
    return {
        found.name: found for found in everywhere if os.path.dirname(found.location) == environment.site_packages[0]
    }


def compare(
    resolved: Sequence[Locked],
    environment: Environment | None,
    *,
    displaces: Sequence[str] = (),
    reinstall: Collection[str] = (),
    exact: bool = False,
) -> Changes:
    """Return what must be installed and removed. `displaces` holds patterns of the distributions that must go."""
    installed = own_distributions(environment)
    names = {package.name for package in resolved}
    clashing = {name for group in conflicts([*names, *installed]) if names & set(group) for name in group}
    remove = {name for name in installed.keys() - names if name in clashing or matches(name, displaces)}
    if exact:
        remove |= {name for name in installed.keys() - names - INSTALLERS if installed[name].installer != "conda"}
    differing = {package.name for package in resolved if not _is_same(package, installed.get(package.name))}
    if environment:
        remove |= orphans(environment, names, differing | remove)
    # Removing one of two packages that share files takes those files from the other.
    doomed = {path for name in remove for path, _, _ in record_rows(installed[name].location)}
    install = tuple(
        package
        for package in resolved
        if package.name in differing or package.name in reinstall or _is_damaged(installed[package.name], doomed)
    )
    before = {name: distribution.version for name, distribution in installed.items()}
    after = {name: version for name, version in before.items() if name not in remove}
    after |= {package.name: package.version or "(from source)" for package in install}
    again = (package for package in install if before.get(package.name) == after[package.name])
    lines = (
        *describe_changes(before, after),
        *(f"= {package.name} {package.version}, reinstalled" for package in again),
    )
    return Changes(install=install, remove=tuple(sorted(remove)), lines=lines)


def with_checkouts(user: UserRequirements, installed: Mapping[str, Distribution]) -> UserRequirements:
    """As with pip, an editable install meets a requirement for its name, which on an index may be a stranger's."""
    named, unnamed = [], list(user.unnamed)
    for line in user.named:
        wanted, present = Requirement(line), installed.get(name_of(line))
        checkout = checkout_of(present) if present and not wanted.url and not wanted.marker else None
        if present and checkout and wanted.specifier.contains(present.version, prereleases=True):
            unnamed.append(
                f"-e {checkout.as_uri()}" + (f"[{','.join(sorted(wanted.extras))}]" if wanted.extras else "")
            )
        else:
            named.append(line)
    return replace(user, named=named, unnamed=unnamed)


def needs_of_others(settled: Collection[str], environment: Environment | None) -> list[tuple[str, Requirement]]:
    """Return what the installed packages outside `settled` require, each with the name of the one that does."""
    if environment is None:
        return []
    python = environment.python_version
    markers = {"extra": "", "python_full_version": python, "python_version": python.rpartition(".")[0]}
    return [
        (f"{owner.name} {owner.version}", requirement)
        for owner in own_distributions(environment).values()
        if owner.name not in settled
        for requirement in _requirements(owner, with_extras=False)
        if not requirement.marker or requirement.marker.evaluate(markers)
    ]


def is_broken(requirement: Requirement, versions: Mapping[str, str | None]) -> bool:
    version = versions.get(name_of(requirement.name))
    return version is not None and not requirement.specifier.contains(version, prereleases=True)


def orphans(environment: Environment, resolved: set[str], changing: set[str]) -> set[str]:
    """Return the vendors' wheels that came with a build which now goes, and that nothing else needs."""
    installed = own_distributions(environment)

    def needs(name: str) -> list[str]:
        return (
            [name_of(requirement.name) for requirement in _requirements(installed[name])] if name in installed else []
        )

    replaced = [record for record in frameworks() if any(map(record.includes, changing & installed.keys()))]
    if not replaced:
        return set()
    build = [name for name in installed if any(record.includes(name) for record in replaced)]
    patterns = [pattern for record in replaced for pattern in record.parts]
    stack, _ = read_lock_if_any(Path(environment.prefix, LOCK_NAME))
    staying = set()
    if stack:  # A plan also names packages that no metadata asks for.
        for package in stack.packages:
            if any(package.framework == record.name for record in replaced):
                build.append(name_of(package.requirement))
                patterns += package.companions
            else:
                staying.add(name_of(package.requirement))
    brought = reachable(build, needs)
    staying = (staying | installed.keys() - brought) - resolved - changing
    needed = reachable(staying, lambda name: [] if name in resolved or name in changing else needs(name))
    unneeded = (brought & installed.keys()) - resolved - needed
    return {name for name in unneeded if is_runtime_distribution(name) or matches(name, patterns)}


def _requirements(distribution: Distribution, *, with_extras: bool = True) -> Iterator[Requirement]:
    for line in distribution.requires:
        if with_extras or "extra ==" not in line:  # Most lines are of extras, and parsing them takes time.
            with suppress(InvalidRequirement):
                yield Requirement(line)


def _is_same(package: Locked, present: Distribution | None) -> bool:
    if present is None:
        return False
    if not package.is_direct:
        return present.version == package.version
    folder, checkout = package.table.get("directory", {}), checkout_of(present)
    if not (checkout and folder.get("editable") and checkout.resolve() == Path(folder["path"]).resolve()):
        return False
    described = filter(Path.exists, (checkout / name for name in ("pyproject.toml", "setup.py", "setup.cfg")))
    return all(path.stat().st_mtime <= os.stat(present.location).st_mtime for path in described)


def checkout_of(distribution: Distribution) -> Path | None:
    """Return the folder of an editable install, if it is still there."""
    folder = direct_url(distribution.location).editable_folder
    return Path(folder) if folder and os.path.isdir(folder) else None


def _is_damaged(distribution: Distribution, doomed: set[str]) -> bool:
    """Return whether a file of it is gone or about to go, or a library of it is another package's."""
    if distribution.installer == "conda":  # conda rewrites and strips what its RECORD describes
        return False
    folder = os.path.dirname(distribution.location)
    for path, _, size in record_rows(distribution.location):
        if path in doomed:
            return True
        if size and not path.startswith(".."):
            try:
                found = os.stat(f"{folder}/{path}").st_size
            except OSError:
                return True
            if ".so" in path and str(found) != size:
                return True
    return False
