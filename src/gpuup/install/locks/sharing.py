"""Takes one machine's own places out of a lock that is shared, and finds its files again on another machine.

A file that came from a local folder or a site's mirror is named by its name and hash alone.
"""

import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from msgspec.structs import replace

from gpuup.catalog.targets import OVERRIDE_VARIABLE
from gpuup.catalog.vendors import visibility_variables
from gpuup.install.files import files_on_indexes
from gpuup.install.job import Job
from gpuup.install.lockfile import Lock, Locked, Table, file_name, is_remote, location, with_files, with_path
from gpuup.install.locks.header import TOOLKIT_FOLDER, LockedStack
from gpuup.install.uv_project import project_text
from gpuup.support.dialog import SILENT
from gpuup.support.errors import GpuupError, InputError
from gpuup.support.secrets import hide_credentials
from gpuup.support.text import matches
from gpuup.survey.indexes.client import Listing
from gpuup.survey.indexes.sources import Sources, find_sources, local_path
from gpuup.survey.project.requirements import name_of


class _Site:
    """The indexes that this machine's own settings name. uv is asked only when they are needed."""

    def __init__(self, job: Job) -> None:
        self._job = job

    @cached_property
    def public(self) -> str:
        return Sources().searched_indexes({"UV_NO_CONFIG": "1", "PATH": os.defpath})[-1].rstrip("/")

    @cached_property
    def searched(self) -> list[str]:
        return self._printable(self._job.sources, self._job.sources.searched_indexes(os.environ))

    @cached_property
    def own(self) -> list[str]:
        sources = find_sources(Sources(), os.environ, prefix=self._job.destination.prefix)
        places = self._printable(sources, (*sources.searched_indexes(os.environ), *sources.other_links))
        project = project_text(self._job.project) if self._job.project else ""
        return [place for place in places if place != self.public and place not in project]

    @staticmethod
    def _printable(sources: Sources, places: Iterable[str]) -> list[str]:
        return [hide_credentials(sources.credentials.conceal(place)).rstrip("/") for place in places]


def without_gpu_numbers(variables: dict[str, str]) -> dict[str, str]:
    """Return the variables without those that choose or rename one machine's GPUs."""
    own = (*visibility_variables(), "CUDA_DEVICE_ORDER", OVERRIDE_VARIABLE)
    return {name: value for name, value in variables.items() if not name.startswith(own)}


def shared_stack(stack: LockedStack, job: Job) -> LockedStack:
    """Return the entry without this machine's folders and GPU numbers."""
    settings, local = stack.settings, (f"{job.destination.prefix}", f"{Path.home()}/")
    variables = without_gpu_numbers(settings.variables)
    if toolkit := stack.toolkit_among(job.snapshot.toolkits):
        variables = {name: TOOLKIT_FOLDER if value == toolkit.path else value for name, value in variables.items()}
    shared = replace(
        settings,
        variables={name: value for name, value in variables.items() if not any(path in value for path in local)},
        library_folders=tuple(folder for folder in settings.library_folders if not os.path.isabs(folder)),
        verified={},
    )
    return replace(stack, settings=shared, toolkit=toolkit.version if toolkit else None)


def shared_packages(packages: Sequence[Locked], job: Job, folder: Path, earlier: Lock | None) -> tuple[Locked, ...]:
    """Return the packages as a lock in `folder` holds them. One that the `earlier` lock there has keeps its entry."""
    site = _Site(job)
    locked = earlier.packages if earlier else {}
    known = {_identity(package): package for each in locked.values() for package in each}
    fresh = [_unmirrored(package, job.sources) for package in packages if _identity(package) not in known]
    local = {package.name: package for package in fresh if _is_local(package, folder, site)}
    public: dict[str, list[Table]] = {}
    if local and site.public in site.searched:
        listings = (Listing(project=name, index=site.public) for name in local if not local[name].is_direct)
        public = files_on_indexes(listings, {name: local[name].version for name in local}, job.sources, SILENT)

    def published(package: Locked) -> Locked:
        wanted = [file["hashes"] for file in package.files]
        if same := [file for file in public.get(package.name, ()) if file["hashes"] in wanted]:
            return Locked(table={**package.with_only(*same).table, "index": site.public})
        return with_files(_without_index(package), lambda file: with_path(file, str(folder / file_name(file))))

    by_name = {package.name: published(package) if package.name in local else package for package in fresh}
    return tuple(by_name.get(package.name) or known[_identity(package)] for package in packages)


def relocated(packages: Sequence[Locked], stack: LockedStack, job: Job, seen: Sequence[Locked] = ()) -> list[Locked]:
    """Take each file from --find-links, this machine's indexes or a mirror, or else from where it was `seen` before.

    Its hash stays the lock's.
    """
    sources = job.sources
    in_folders = _in_folders(sources)
    wanted = [package for package in packages if not _is_at_hand(package, in_folders, job)]
    places = _on_indexes(wanted, stack, job) | in_folders
    addresses = {file_name(file): location(file) for package in seen for file in package.files}

    def nearest(file: Table) -> Table:
        is_lost = not is_remote(file) and not os.path.exists(location(file))
        earlier = addresses.get(file_name(file)) if is_lost else None
        place = places.get(file_name(file)) or earlier or sources.mirrored(location(file))
        others = {key: value for key, value in file.items() if key != "path"}
        return {**others, "url": place} if "://" in place else with_path(file, place)

    moved = []
    for package in packages:
        found = [nearest(file) for file in package.files if file_name(file) in places]
        is_expected = job.order.sources.index_url and package in wanted and not package.is_direct
        if is_expected and not found and not _is_from_vendor(package, stack):
            raise GpuupError(
                f"{sources.index_url} does not give the lock's {package.name} {package.version}",
                hint="Check the address and the login, or leave out --index-url to use the lock's own addresses.",
                code="package-not-found",
            )
        is_served = found and job.file_of(package.with_only(*found), job.plans[0])
        here = package.with_only(*found) if is_served else with_files(package, nearest)
        is_in_place = set(map(location, here.files)) <= set(map(location, package.files))
        moved.append(here if is_in_place else _without_index(here))
    return moved


def _identity(package: Locked) -> str:
    if package.is_direct:
        return repr(package.table)
    return repr((package.name, package.version, sorted(repr(file.get("hashes")) for file in package.files)))


def _without_index(package: Locked) -> Locked:
    return Locked(table={key: value for key, value in package.table.items() if key != "index"})


def _unmirrored(package: Locked, sources: Sources) -> Locked:
    originals = Sources(mirrors={mirror: original for original, mirror in sources.mirrors.items()})
    table = with_files(
        package, lambda file: {**file, "url": originals.mirrored(file["url"])} if "url" in file else file
    ).table
    index = table.pop("index", "")
    return Locked(table={**table, "index": originals.mirrored(index)} if _is_web(index) else table)


def _is_local(package: Locked, folder: Path, site: _Site) -> bool:
    if any(not is_remote(file) and not Path(location(file)).is_relative_to(folder) for file in package.files):
        return True
    index = package.table.get("index", "").rstrip("/")
    # An index may only list files that lie elsewhere, and those addresses are nobody's own.
    is_host = any(urlsplit(location(file)).netloc == urlsplit(index).netloc for file in package.files)
    return bool(index) and is_host and index in site.own


def _in_folders(sources: Sources) -> dict[str, str]:
    """Return the path of each file in the folders of wheels, by its name."""
    places: dict[str, str] = {}
    for link in (*sources.other_links, *sources.find_links):
        if not link.startswith("http") and local_path(link).is_dir():
            places |= {path.name: str(path.absolute()) for path in local_path(link).iterdir()}
        elif not link.startswith("http") and link in sources.find_links:
            hint = "Name a folder of wheels, or a URL."
            raise InputError(f"--find-links {local_path(link)} is not a folder", hint=hint)
    return places


def _is_at_hand(package: Locked, in_folders: dict[str, str], job: Job) -> bool:
    here = [file for file in package.files if file_name(file) in in_folders or os.path.exists(location(file))]
    return not package.files or bool(here and job.file_of(package.with_only(*here), job.plans[0]))


def _on_indexes(packages: Sequence[Locked], stack: LockedStack, job: Job) -> dict[str, str]:
    """Return the address of each file on this machine's indexes, by its name, where the lock's own may not serve."""
    sources, site = job.sources, _Site(job)
    if not packages:
        return {}
    has_mirror = site.searched[-1:] != [site.public]
    listings = [
        Listing(project=package.name)
        for package in packages
        if job.order.sources.index_url
        or not all(map(is_remote, package.files))
        or (has_mirror and not _is_from_vendor(package, stack))
    ]
    versions = {package.name: package.version for package in packages}
    # Local indexes serve even with --offline.
    local = (
        replace(sources, offline=False) if not any(map(_is_web, (*site.searched, *sources.other_links))) else sources
    )
    found = list(files_on_indexes(listings, versions, local, SILENT).values())
    for link in filter(_is_web, sources.find_links):
        flat = (Listing(project=name, index=link, flat=True) for name in versions)
        found += files_on_indexes(flat, versions, sources, SILENT).values()
    return {file_name(file): location(file) for files in found for file in files}


def _is_web(place: str) -> bool:
    return place.startswith("http")


def _is_from_vendor(package: Locked, stack: LockedStack) -> bool:
    tied = (each for each in stack.packages if each.index)
    return any(matches(package.name, (name_of(each.requirement), *each.companions)) for each in tied)
