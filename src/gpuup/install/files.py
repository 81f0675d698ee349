"""The files of resolved packages: where they are, their hashes, and the room that they take.

To write a lock, uv downloads every file whose index lists no hash, as AMD's does not. So such files are listed from
the index's pages, and are downloaded once, after the user has agreed.
"""

import hashlib
import os
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urldefrag, urljoin

from msgspec import Struct
from msgspec.structs import replace
from packaging.version import Version

from gpuup.install.job import Job
from gpuup.install.lockfile import (
    Locked,
    Table,
    file_name,
    is_remote,
    location,
    parse_packages,
    render_lock,
    with_files,
    with_path,
)
from gpuup.install.resolve import Pin, Resolution, ResolutionProblem, compile_problem
from gpuup.planner.plan import Plan
from gpuup.process.together import as_finished
from gpuup.steps.uv import run_uv, uv_cache
from gpuup.support.dialog import Dialog
from gpuup.support.digests import file_digest
from gpuup.support.errors import GpuupError
from gpuup.support.folders import cache_folder
from gpuup.support.text import format_size, in_words
from gpuup.survey.indexes.client import Listing, fetch_facts
from gpuup.survey.indexes.pages import parse_name
from gpuup.survey.indexes.sources import Sources
from gpuup.survey.project.hashes import allowed_sha256
from gpuup.survey.project.requirements import UserRequirements, name_of

# The CUDA wheels of torch and JAX unpack to 1.6 to 2.1 times their size.
UNPACKED_PER_PACKED = 2.2
_MOST_AT_ONCE = 16


class Size(Struct, frozen=True, kw_only=True):
    download: int = 0
    unpacked: int = 0
    unknown: int = 0  # The number of files whose size their server does not tell.

    def describe(self) -> str:
        download = f"Up to {format_size(self.download)} to download" if self.download else "Nothing to download"
        unknown = f", and {self.unknown} more of unknown size" if self.unknown else ""
        return f"{download}{unknown}; about {format_size(self.unpacked)} on disk."


def list_files(problem: ResolutionProblem, resolution: Resolution, dialog: Dialog) -> tuple[Locked, ...]:
    """Return each resolved package with its files."""
    pins = resolution.pins
    listed = {**_from_pages(problem, resolution, dialog), **_wheels_by_url(pins)}
    lines = {name: pin.line.replace("==", "===") if pin.version else pin.line for name, pin in pins.items()}
    lines = {name: line for name, line in lines.items() if name not in listed}
    # uv hashes local files one after the other, and a framework's are several gigabytes.
    local = [name for name in lines if pins[name].version and not (pins[name].index or "").startswith("http")]
    cores = min(_MOST_AT_ONCE, len(os.sched_getaffinity(0)))
    groups = [[name for name in lines if name not in local], *(local[start::cores] for start in range(cores))]

    def listed_by_uv(names: Sequence[str]) -> tuple[Locked, ...]:
        tied = (package for package in resolution.tied if package.index and name_of(package.requirement) in names)
        user = UserRequirements(unnamed=[lines[name] for name in names])
        rest = replace(problem, packages=tuple(tied), user=user, present={}, follows_dependencies=False)
        return parse_packages(compile_problem(rest, dialog.detail, output="pylock.toml"), Path.cwd())

    for _, packages in as_finished(listed_by_uv, list(filter(None, groups)), at_once=cores):
        listed |= {package.name: package for package in packages}
    # uv files its cache under the index, so with that it reuses what any other uv command has downloaded.
    indexes = {name: pin.index for name, pin in pins.items() if pin.index and pin.index.startswith("http")}
    listed |= {name: Locked(table={**listed[name].table, "index": indexes[name]}) for name in indexes.keys() & listed}
    return tuple(listed[name] for name in sorted(listed))


def files_on_indexes(
    listings: Iterable[Listing], versions: Mapping[str, str | None], sources: Sources, dialog: Dialog
) -> dict[str, list[Table]]:
    """Return the files that each project's page lists for its version, as a lock holds them."""
    found: dict[str, list[Table]] = {}
    for listing, page in fetch_facts(listings, replace(sources, find_links=()), dialog).pages.items():
        wanted = Version(versions[listing.project] or "0")
        for file in (file for file in page.files if Version(file.version) == wanted):
            url = sources.credentials.conceal(urldefrag(urljoin(page.url, file.link)).url)
            table = {"url": url, "hashes": {"sha256": file.sha256} if file.sha256 else {}}
            found.setdefault(listing.project, []).append({**table, "size": file.size} if file.size else table)
    return found


def demands_hashes(user: UserRequirements) -> bool:
    """As in pip, one hash calls for a hash of every package."""
    return user.require_hashes or bool(user.hashes and not user.hashes_are_optional)


def enforce_hashes(packages: Sequence[Locked], job: Job, plan: Plan) -> tuple[Locked, ...]:
    """Return the packages with only the file that the user's hashes allow. Refuse any that they do not cover."""
    if demands_hashes(job.user):
        # A project's own folders, and a lock's, are no download.
        own = {"directory", "vcs"} if job.project or job.order.from_lock else set()
        missing = [package for package in packages if not _digests(package, job) and not own & package.table.keys()]
        if missing:
            raise GpuupError(
                f"hashes are required, and none is given for {in_words(package.name for package in missing)}",
                details=[f"{package.name}=={package.version}" for package in missing if package.version],
                hint="Give each its --hash option. Or install without hashes once, and keep the lock that is written.",
                code="hash-missing",
            )
    return tuple(_allowed(package, job, plan) for package in packages)


def fetch_unhashed(packages: Sequence[Locked], job: Job, plan: Plan, dialog: Dialog) -> tuple[Locked, ...]:
    """Return the packages with a hash for every file, downloading into gpuup's cache where an index lists none."""
    hashed = []
    for package in packages:
        file = job.file_of(package, plan)
        if file and not file.get("hashes"):
            path = _fetch(file, _digests(package, job), job.sources, dialog) if is_remote(file) else None
            digest = path.parent.name if path else file_digest(Path(location(file)))
            own = package.with_only({**file, "hashes": {"sha256": digest}})
            hashed.append(_allowed(own, job, plan))
        else:
            hashed.append(package.without_unhashed())
    return tuple(hashed)


def from_cache(package: Locked) -> Locked:
    """Return the package with gpuup's copy in place of each file that it has downloaded."""

    def nearest(file: Table) -> Table:
        digest = file.get("hashes", {}).get("sha256")
        copy = _cached(file, [digest]) if digest else None
        return with_path(file, str(copy)) if copy else file

    return with_files(package, nearest)


@contextmanager
def temporary_lock(packages: Sequence[Locked], sources: Sources) -> Iterator[Path]:
    """Yield a pylock.toml of these packages alone, with the logins of `sources`, for uv to install from."""
    with tempfile.TemporaryDirectory(prefix="gpuup-") as folder:
        lock = Path(folder, "pylock.toml")
        lock.write_text(sources.credentials.reveal(render_lock(packages, folder=lock.parent)), encoding="utf-8")
        yield lock


def measure(packages: Iterable[Locked], job: Job, plan: Plan) -> Size:
    """Return what is left to download, and the room that the packages take once they are unpacked."""
    chosen = [(package, file) for package in packages if (file := job.file_of(package, plan))]
    cached = _in_uvs_cache([package for package, file in chosen if is_remote(file) and package.is_hashed], job, plan)
    files = [file for package, file in chosen if package.name not in cached]
    remote = [file for file in files if is_remote(file) and not _cached(file, ())]
    sizes = [file["size"] for file in remote if "size" in file]
    if (untold := [location(file) for file in remote if "size" not in file]) and not job.sources.offline:
        sizes += filter(None, _ask_sizes(untold, job.sources))
    local = sum(_unpacked_size(_cached(file, ()) or location(file)) for file in files if file not in remote)
    packed = sum(sizes) + sum(file.get("size", 0) for package, file in chosen if package.name in cached)
    unpacked = local + int(packed * UNPACKED_PER_PACKED)
    return Size(download=sum(sizes), unpacked=unpacked, unknown=len(remote) - len(sizes))


def check_space(prefix: Path, needed: int, *, in_cache: bool = True) -> None:
    """uv unpacks into its cache and links from there, or copies if the environment is on another file system."""
    cache, prefix = _existing(uv_cache()), _existing(prefix)
    places = {cache: "point UV_CACHE_DIR at a larger disk"} if in_cache else {}
    if os.stat(cache).st_dev != os.stat(prefix).st_dev:
        places[prefix] = "choose a larger disk with --env"
    for place, way_out in places.items():
        require_room(place, needed, way_out)


def require_room(place: Path, needed: int, way_out: str) -> None:
    if (free := shutil.disk_usage(_existing(place)).free) < needed:
        raise GpuupError(
            f"the packages need about {format_size(needed)} in {place}, which has {format_size(free)} free",
            hint=f"Free some space, or {way_out}.",
            code="disk-full",
        )


def _in_uvs_cache(packages: Sequence[Locked], job: Job, plan: Plan) -> set[str]:
    """Return the packages that uv need not download. It says which only in its log."""
    if not packages:
        return set()
    told: list[str] = []
    with temporary_lock(packages, Sources()) as lock:
        arguments = ["pip", "install", "--dry-run", "--offline", "--target", f"{lock.parent}/none", "-r", str(lock)]
        arguments += ["--python", job.destination.interpreters.get(plan.python, sys.executable)]
        arguments += ["--python-version", plan.python, *(["--python-platform", job.platform] if job.platform else [])]
        try:
            run_uv("read uv's cache", arguments, told.append, variables={"RUST_LOG": "uv_installer=debug"})
        except GpuupError:  # The install will say what is wrong.
            return set()
    return set(re.findall(r"already cached: ([\w.-]+)", "\n".join(told)))


def _from_pages(problem: ResolutionProblem, resolution: Resolution, dialog: Dialog) -> dict[str, Locked]:
    """Return the packages of the vendors' indexes, and of any other where a first page shows a file with no hash."""
    sources, versions = problem.sources, {name: pin.version for name, pin in resolution.pins.items()}
    tied = {name_of(package.requirement): package for package in resolution.tied}
    links = {link.rstrip("/") for link in (*sources.find_links, *sources.other_links)}
    listings: dict[str, Listing] = {}
    samples: dict[str | None, Listing] = {}
    for name, pin in sorted(resolution.pins.items(), key=lambda item: item[0] not in tied):
        if name in tied and tied[name].index:
            listings[name] = Listing(project=name, index=tied[name].index, flat=tied[name].flat)
        elif pin.index and pin.index.startswith("http"):
            listings[name] = Listing(project=name, index=pin.index, flat=pin.index.rstrip("/") in links)
            samples.setdefault(pin.index, listings[name])
    first = [listing for listing in listings.values() if listing.index not in samples] + list(samples.values())
    found = files_on_indexes(first, versions, sources, dialog)
    unhashed = {listings[name].index for name, files in found.items() if not all(file["hashes"] for file in files)}
    if rest := [listing for listing in listings.values() if listing.index in unhashed and listing not in first]:
        found |= files_on_indexes(rest, versions, sources, dialog)
    return {name: Locked.of_files(name, versions[name], files) for name, files in found.items()}


def _wheels_by_url(pins: Mapping[str, Pin]) -> dict[str, Locked]:
    found = {}
    for name, pin in pins.items():
        url, fragment = urldefrag(pin.line.partition(" @ ")[2])
        wheel = parse_name(file_name({"url": url}), url) if url.startswith("http") else None
        if wheel and wheel.tags:
            hashes = dict(part.split("=", 1) for part in fragment.split("&") if part.startswith("sha"))
            table = {"name": name, "version": wheel.version, "archive": {"url": url, "hashes": hashes}}
            found[name] = Locked(table=table)
    return found


def _digests(package: Locked, job: Job) -> list[str]:
    """The user gave them for a name, for a URL or a path, or in a URL's fragment."""
    archive = package.table.get("archive")
    found = list(job.user.hashes.get(package.name, ()))
    for line in (*job.user.named, *job.user.unnamed):
        url, fragment = urldefrag(line.rpartition(" @ ")[2].partition(" ;")[0])
        if archive and location({"url": url.partition("[")[0]}) == location(archive):
            found += job.user.hashes.get(line, ())
            found += [part.partition("=")[2] for part in fragment.split("&") if part.startswith("sha256=")]
    return found


def _allowed(package: Locked, job: Job, plan: Plan) -> Locked:
    digests = _digests(package, job)
    if not digests:
        return package
    for file in package.files_for(plan.python, job.snapshot.host):
        if is_remote(file) and not file.get("hashes"):
            return package  # It is checked once it has been downloaded.
        listed = file.get("hashes", {}).get("sha256")
        place = _cached(file, [listed]) if listed else None
        if digest := allowed_sha256(digests, str(place or location(file)), listed, job.sources):
            return package.with_only({**file, "hashes": {"sha256": digest}})
    raise GpuupError(
        f"{package.name} {package.version} has the wrong hash: none that is required fits a file for this machine",
        hint="If they were made for another system, build or Python, make them anew. If not, do not trust this index.",
        code="hash-mismatch",
    )


def _cache_of(file: Table) -> Path:
    return cache_folder() / "wheels" / hashlib.sha256(location(file).encode()).hexdigest()[:16]


def _cached(file: Table, digests: Collection[str]) -> Path | None:
    """Each copy lies in a folder that is named by its hash. With no `digests`, any copy will do."""
    copies = _cache_of(file).glob("*/*") if is_remote(file) else ()
    return next((copy for copy in copies if not digests or copy.parent.name in digests), None)


def _fetch(file: Table, digests: Collection[str], sources: Sources, dialog: Dialog) -> Path:
    from gpuup.support.network import download

    if copy := _cached(file, digests):
        return copy
    name = os.path.basename(file_name(file))
    if sources.offline:
        raise GpuupError(f"--offline cannot download {name}", hint="Put it into a --find-links folder.", code="offline")
    arrived = _cache_of(file) / f"{os.getpid()}-{name}"
    download(sources.credentials.reveal(location(file)), arrived, dialog=dialog, variables=sources.uv_variables())
    if name.endswith(".whl") and not zipfile.is_zipfile(arrived):
        arrived.unlink()
        hint = "Try again. If it repeats, tell whoever runs that index."
        raise GpuupError(f"{location(file)} is a damaged wheel", hint=hint, code="damaged-wheel")
    folder = arrived.with_name(str(file_digest(arrived)))
    folder.mkdir(exist_ok=True)
    return arrived.replace(folder / name)


def _ask_sizes(urls: Sequence[str], sources: Sources) -> list[int | None]:
    import httpx

    from gpuup.support.network import client

    def size(url: str) -> int | None:
        try:
            length = http.head(sources.credentials.reveal(url)).raise_for_status().headers.get("Content-Length", "")
        except httpx.HTTPError:  # The download will say what is wrong.
            return None
        return int(length) if length.isdecimal() else None

    with client(sources.uv_variables()) as http, ThreadPoolExecutor(32) as pool:
        return list(pool.map(size, urls))


def _unpacked_size(path: str | Path) -> int:
    try:
        with zipfile.ZipFile(path) as wheel:
            return sum(member.file_size for member in wheel.infolist())
    except (OSError, zipfile.BadZipFile):  # It is a source archive, or a fault for uv to report.
        return 0


def _existing(path: Path) -> Path:
    return next(place for place in (path.absolute(), *path.absolute().parents) if place.exists())
