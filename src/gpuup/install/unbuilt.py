"""Finds the packages that uv must not build in order to resolve, and reads them in its place.

A build that imports a framework cannot run before that is installed, and a dry run runs none of a project's code.
"""

import hashlib
import os
import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qs, urldefrag, urljoin

import msgspec
from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.version import Version

from gpuup.catalog.packages import package_called, package_provided_by
from gpuup.extensions.fetching import digest_of
from gpuup.install.lockfile import Locked, Table, location
from gpuup.process.run import run
from gpuup.steps.basic import CommandError
from gpuup.support.digests import file_digest
from gpuup.support.errors import GpuupError, InputError
from gpuup.support.files import write_atomically
from gpuup.support.folders import cache_folder
from gpuup.support.text import normalise_name
from gpuup.survey.indexes.client import Listing, fetch_facts
from gpuup.survey.indexes.sources import Sources, as_url, local_path
from gpuup.survey.project.declared import with_extras
from gpuup.survey.project.requirements import UserRequirements, name_of
from gpuup.survey.project.source import SourceProject, read_archive, read_source

_BY_PLACE = re.compile(
    r"(?P<editable>-e )?(?:(?P<name>[\w.-]+)(?:\[(?P<extras>[^\]]*)\])? ?@ )?"
    r"(?P<url>[\w+]+://[^\s\[]+)(?:\[(?P<trailing>[^\]]*)\])?(?P<marker> ;.*)?"
)
_FAILED_BUILD = re.compile(r"Failed to (?:download and )?build `([\w.-]+)==([^`]+)`")
_CLONE_SECONDS = 600


def with_repositories(user: UserRequirements) -> UserRequirements:
    """Name by its repository each add-on that the default index lacks, or has another project's name for."""
    placed = {name for line in (*user.named, *user.unnamed) if (name := name_by_place(line))} | user.tied.keys()
    named = []
    for line in user.named:
        wanted, record = Requirement(line), package_called(name_of(line))
        if (
            not record
            or not record.repository
            or name_of(line) in placed
            or (record.last_on_index and wanted.specifier.contains(record.last_on_index))
        ):
            named.append(line)
        else:
            url, fragment = urldefrag(record.repository)
            pins = [
                clause.version for clause in wanted.specifier if clause.operator == "==" and "*" not in clause.version
            ]
            url += f"@v{Version(pins[0]).public}" if pins else ""
            named.append(
                f"{record.name} @ {url}{fragment and '#' + fragment}" + (f" ; {wanted.marker}" if wanted.marker else "")
            )
    return replace(user, named=named)


def name_by_place(line: str) -> str | None:
    """Return the name that a line with a URL states or suggests, or None for any other line."""
    found = _BY_PLACE.fullmatch(line)
    if not found:
        return None
    url, fragment = urldefrag(found["url"])
    place = re.sub(r"\.git@.*", "", url)  # A revision may hold slashes.
    parts = [re.split(r"-\d+\.|@|\.git\b|\.zip$|\.tar", part)[0] for part in place.rstrip("/").split("/")]
    # An archive of a repository is at HOST/OWNER/REPOSITORY/archive/REVISION.
    guess = parts[4] if "archive" in parts[5:] and not url.startswith("file:") else parts[-1]
    record = package_called(normalise_name(guess))
    name = found["name"] or parse_qs(fragment).get("egg", [""])[0] or (record.name if record else guess)
    return re.sub(r"[^a-z0-9]+", "-", name.partition("[")[0].lower()).strip("-") or None


def find_unbuilt(user: UserRequirements, sources: Sources, *, dry_run: bool) -> dict[str, SourceProject]:
    """Return those of the folders, archives and repositories in `user` that get a stand-in while uv resolves."""
    unbuilt = {}
    for line in (*user.named, *user.unnamed):
        found = _BY_PLACE.fullmatch(line)
        if not found or urldefrag(found["url"]).url.endswith(".whl"):
            continue
        extras = [extra.strip() for extra in (found["extras"] or found["trailing"] or "").split(",") if extra]
        source = _read_place(found["url"], extras, sources, editable=bool(found["editable"]))
        if source is None and dry_run and sources.offline and not found["url"].startswith("file:"):
            source = _assumed(name_by_place(line) or "")
        if source and (source.needs_toolchain or (dry_run and not source.is_static)):
            name = normalise_name(found["name"]) if found["name"] else source.name
            unbuilt[name] = replace(_without_folders(source) if dry_run else source, name=name, line=line)
    return unbuilt


def stand_in_line(source: SourceProject, url: str) -> str:
    """Return the source's line, with the wheel at `url` in place of the source."""
    found = _BY_PLACE.fullmatch(source.line or "")
    extras, marker = (found["extras"] or found["trailing"], found["marker"] or "") if found else ("", "")
    return f"{with_extras(source.name, filter(None, [extras]))} @ {url}{marker}"


def source_that_failed(error: GpuupError, sources: Sources) -> SourceProject | None:
    """Return the index's source archive that uv could not build, if a framework or a GPU is what it lacked."""
    text = error.outcome.stderr if isinstance(error, CommandError) else "\n".join(error.details)
    failed = _FAILED_BUILD.search(text)
    if not failed:
        return None
    name, version = normalise_name(failed[1]), Version(failed[2])
    facts = fetch_facts([Listing(project=name)], sources)
    files = [(file, file.link) for file in facts.found if file.project == name]
    files += [(file, urljoin(page.url, file.link)) for page in facts.pages.values() for file in page.files]
    for file, link in files:
        if not file.tags and Version(file.version) == version:
            url = sources.credentials.conceal(urldefrag(as_url(link)).url)
            source = _read_archive(url, (), sources, "sdist", file.sha256)
            is_ours = source and (source.needs_toolchain or package_provided_by(name))
            return replace(source, name=name, version=file.version) if source and is_ours else None
    return None


def read_locked(package: Locked, file: Table | None, sources: Sources) -> SourceProject | None:
    """Return what a locked source says of itself, or None if it is out of reach. `file` is its archive."""
    if folder := package.table.get("directory"):
        return read_source(Path(folder["path"]))
    repository = package.table.get("vcs", {})
    commit, digest = repository.get("commit-id"), (file or {}).get("hashes", {}).get("sha256")
    # A commit or a hash fixes the source, so that it need not be fetched again.
    note = cache_folder() / "sources" / f"{digest_of(commit, repository.get('subdirectory'), digest)}.json"
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(note.read_bytes(), type=SourceProject)
    source = None
    if commit:
        source = _read_repository(f"{repository['url']}@{commit}", repository.get("subdirectory", ""), (), sources)
    elif file:
        source = _read_archive(as_url(location(file)), (), sources, "sdist", digest)
    if source and (commit or digest):
        write_atomically(note, msgspec.json.encode(replace(source, origin={})))
    return source


def _without_folders(source: SourceProject) -> SourceProject:
    """Return the source without its dependencies on other folders, which uv would build."""
    folders = [line for line in source.requires if "file://" in line]
    gaps = (f"{name_of(line)} is a folder that it names, and was not read." for line in folders)
    requires = tuple(line for line in source.requires if line not in folders)
    return replace(source, requires=requires, gaps=(*source.gaps, *gaps))


def _assumed(name: str) -> SourceProject | None:
    """Return what the catalog tells of a source that is out of reach."""
    record = package_provided_by(name)
    if record is None or record.kind == "framework":
        return None
    return SourceProject(name=name, host=record.host, compiles=True)


def _read_place(url: str, extras: Sequence[str], sources: Sources, *, editable: bool) -> SourceProject | None:
    place, fragment = urldefrag(url)
    subdirectory = parse_qs(fragment).get("subdirectory", [""])[0]
    if place.startswith("git+"):
        return _read_repository(place.removeprefix("git+"), subdirectory, extras, sources)
    if not (place.startswith("file:") and local_path(place).is_dir()):
        digest = parse_qs(fragment).get("sha256", [None])[0]
        return None if subdirectory else _read_archive(place, extras, sources, "archive", digest)
    folder = local_path(place) / subdirectory
    source = read_source(folder, extras)
    return source and replace(source, origin={"directory": {"path": str(folder), "editable": editable}})


def _read_archive(
    url: str, extras: Sequence[str], sources: Sources, kind: str, digest: str | None
) -> SourceProject | None:
    from gpuup.support.network import download

    if url.startswith("file:"):
        path = local_path(url)
        if not path.is_file():
            raise InputError(f"{path} does not exist", hint="Correct that path. Paths start at the working folder.")
    else:
        path = cache_folder() / "sources" / hashlib.sha256(f"{url}{digest}".encode()).hexdigest()[:16]
        if not (digest and path.is_file()):
            if sources.offline:
                return None
            download(sources.credentials.reveal(url), path, sha256=digest, variables=sources.uv_variables())
    source = read_archive(path, extras)
    where = {"path": str(path)} if url.startswith("file:") else {"url": url}
    return source and replace(source, origin={kind: {**where, "hashes": {"sha256": file_digest(path)}}})


def _read_repository(place: str, subdirectory: str, extras: Sequence[str], sources: Sources) -> SourceProject | None:
    if sources.offline and not place.startswith("file:"):
        return None
    with_revision = re.fullmatch(r"(\w+://[^/]*/[^@]+)@(.+)", place)
    url, revision = (with_revision[1], with_revision[2]) if with_revision else (place, None)
    variables = {**os.environ, "GIT_TERMINAL_PROMPT": "0", "GIT_LFS_SKIP_SMUDGE": "1"}
    with tempfile.TemporaryDirectory(prefix="gpuup-") as temporary:
        folder = Path(temporary, name_by_place(f"git+{url}") or "source")

        def git(*words: str, may_fail: bool = False) -> str | None:
            outcome = run(["git", "-C", temporary, *words], timeout=_CLONE_SECONDS, variables=variables)
            if not outcome.ok and not may_fail:
                raise CommandError(f"could not read {url}: git", outcome, hint="Check the address and the revision.")
            return outcome.stdout.strip() if outcome.ok else None

        git("init", "--quiet", folder.name)
        fetch, address, wanted = ("-C", folder.name, "fetch", "--quiet"), sources.credentials.reveal(url), "FETCH_HEAD"
        if git(*fetch, "--depth=1", "--", address, revision or "HEAD", may_fail=bool(revision)) is None:
            # A server gives no commit by its short name.
            git(*fetch, "--tags", "--", address, "+refs/heads/*:refs/remotes/origin/*")
            wanted = str(revision)
        commit = git("-C", folder.name, "rev-parse", "--verify", "--end-of-options", f"{wanted}^{{commit}}")
        git("-C", folder.name, "checkout", "--quiet", str(commit))
        source = read_source(folder / subdirectory, extras)
    table = {
        "type": "git",
        "url": url,
        "requested-revision": revision,
        "commit-id": commit,
        "subdirectory": subdirectory,
    }
    return source and replace(source, origin={"vcs": {key: value for key, value in table.items() if value}})
