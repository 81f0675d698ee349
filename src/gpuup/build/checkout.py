"""A recipe's own source tree: fetched or copied, then patched. What the user changes in it is built, and never lost."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from gpuup.build.earlier import is_binary
from gpuup.build.layout import OUTPUT_MARK
from gpuup.build.manifest import Origin, Patch, digest_of
from gpuup.build.plan import RecipeJob
from gpuup.catalog.recipes import Edit
from gpuup.process.run import Outcome, run
from gpuup.steps.ownership import KeptFiles
from gpuup.steps.step import Context
from gpuup.steps.trees import STATE_FOLDER, remove_empty_folders
from gpuup.support import stored
from gpuup.support.digests import file_digest
from gpuup.support.errors import GpuupError, InputError, NetworkError
from gpuup.support.files import write_atomically
from gpuup.support.secrets import hide_secrets

_LINK = "link to "
_NOT_COPIED = (".git", "CMakeCache.txt", "CMakeFiles", "__pycache__", ".tf_configure.bazelrc", ".jax_configure.bazelrc")
# A folder that holds one of these is an earlier build or an environment, whose paths would be stale in a copy.
_SIGNS_OF_NO_SOURCE = ("CMakeCache.txt", "pyvenv.cfg", OUTPUT_MARK)

Marks = dict[str, str]  # The digest of each file, or the destination of each link, by its relative path.


class SourceRecord(Struct, kw_only=True):
    key: str = ""  # A digest of all that the tree was made from.
    stamp: str = ""  # It is new whenever anything but a stage has changed the tree.
    missed: tuple[str, ...] = ()  # The recipe's edits whose text is not in this source.
    prepared: Marks = {}  # The files as they were after patching.
    seen: Marks = {}  # The files as they were last seen.
    edited: list[str] = []  # Those that differ from `prepared`, other than by the recipe's stages.
    moved_links: int = 0  # Build systems go by times, and so miss a link that now leads to older files.


class Checkout:
    def __init__(self, job: RecipeJob, caches: Collection[Path], context: Context) -> None:
        self._job = job
        self._context = context
        self._folder = job.checkout
        self._file = job.work / STATE_FOLDER / "source.json"
        self._spared = {*caches, *job.patches, job.checkout / ".git"}
        self._commit: str | None = None
        self._origin = Origin(location=hide_secrets(job.repository))
        try:
            self.record = stored.decode(self._file.read_text(), SourceRecord, "", version=1, hint="")
        except (OSError, ValueError, InputError):
            self.record = SourceRecord()

    @property
    def origin(self) -> Origin:
        edited = tuple(self.record.edited)
        return replace(self._origin, modified=self._origin.modified or bool(edited), changed_files=edited)

    def prepare(self, edits: Collection[Edit]) -> None:
        """Bring the tree up to date. It stays as the user has edited it until its source, patches or edits change."""
        job = self._job
        self._folder.mkdir(parents=True, exist_ok=True)
        patches = tuple(Patch(path=str(path), sha256=file_digest(path) or "") for path in job.patches)
        wanted = self._read_tree(job.tree) if job.tree else {}
        if not job.tree:
            self._fetch()
        self.look()
        key = digest_of([self._commit, wanted, patches, edits])
        if key != self.record.key or not self.record.seen:
            self._make(wanted, edits)
            self.record.key = key
        elif self.record.edited:
            self._context.dialog.note(f"{job.name}: Building with the edits in {self._folder}.")
        if any(mark.startswith(f"{_LINK}/") for mark in self.record.prepared.values()):
            self.record.stamp = os.urandom(8).hex()  # Whatever lies outside may have changed.
        stored.save(self._file, self.record, version=1)
        made = tuple(edit.why for edit in edits if edit.why not in self.record.missed)
        self._origin = replace(self._origin, patches=patches, edits=made)

    def look(self, after_stage: str = "") -> None:
        """Note what has changed. Only a stage of the kind "prepare" may change source files without that being said."""
        record, before = self.record, self.record.seen
        changed = self._read_checkout()
        if not after_stage:
            for name in changed & record.seen.keys() & before.keys():
                os.utime(self._folder / name, follow_symlinks=False)  # An edit may have brought an older time.
            record.stamp = os.urandom(8).hex() if changed else record.stamp
        elif after_stage == "prepare":
            changed = set()
        else:
            changed &= record.prepared.keys() & before.keys()
        suspects = sorted({*record.edited, *changed})
        record.edited = [name for name in suspects if record.seen.get(name) != record.prepared.get(name)]
        stored.save(self._file, record, version=1)

    def _read_checkout(self) -> set[str]:
        """Update the marks of the files, and return the names of those that have changed."""
        before, now = self.record.seen, _marks(self._folder, self._checkout_paths(self._folder))
        changed = {name for name in before.keys() | now.keys() if before.get(name) != now.get(name)}
        for name in changed & before.keys() & now.keys():
            if now[name].startswith(_LINK) or before[name].startswith(_LINK):
                self.record.moved_links += 1
        self.record.seen = now
        return changed

    def _checkout_paths(self, folder: Path) -> Iterator[Path]:
        for path in folder.iterdir():
            if path in self._spared or (path.name.startswith("bazel-") and path.is_symlink()):
                continue
            yield from self._checkout_paths(path) if _is_folder(path) else [path]

    def _make(self, wanted: Marks, edits: Collection[Edit]) -> None:
        """Make the tree afresh. Files that come out the same keep their times, so that their objects stay fresh."""
        record, kept = self.record, KeptFiles(self._job.work)
        present, is_first = record.seen, not record.seen
        own = {name for name, mark in present.items() if mark == record.prepared.get(name)}
        untouched = wanted if self._job.tree else record.prepared
        displaced = [name for name, mark in present.items() if mark != untouched.get(name)]
        record.key = ""
        stored.save(self._file, record, version=1)
        for name in displaced:
            kept.move(f"source/{name}")
            with suppress(OSError):
                os.removedirs((self._folder / name).parent)
        try:
            self._folder.mkdir(exist_ok=True)
            if self._job.tree:
                self._copy(self._job.tree, wanted, keep_times=is_first)
            else:
                self._check_out()
            for patch in self._job.patches:
                self._apply_patch(patch)
            record.missed = tuple(edit.why for edit in edits if not _apply_edit(edit, self._job))
        finally:
            self._read_checkout()
            for name in displaced:
                path = kept.place / "source" / name
                if present[name] == record.seen.get(name):
                    path.replace(self._folder / name)
                elif name in own or (name not in record.edited and is_binary(path)):
                    path.unlink()
            remove_empty_folders(kept.place)
            if saved := [name for name in record.edited if os.path.lexists(kept.place / "source" / name)]:
                self._context.dialog.warn(f"The source was made afresh. Your changes to it are {kept.describe(saved)}")
            record.prepared, record.edited, record.stamp = record.seen, [], os.urandom(8).hex()
            stored.save(self._file, record, version=1)

    def _read_tree(self, tree: Path) -> Marks:
        """Return the marks of the user's tree. A link into it must lead into the copy, or builds would write to it."""
        if (tree / ".git").exists() and shutil.which("git"):
            head, status = _git(tree, "rev-parse", "HEAD"), _git(tree, "status", "--porcelain")
            commit = head.stdout.strip() if head.ok else None
            self._origin = replace(self._origin, commit=commit, modified=bool(status.stdout))
        left_out = {tree / path.relative_to(self._folder) for path in self._spared if self._folder in path.parents}
        marks = _marks(tree, (path for path in _tree_paths(tree, left_out) if not _is_folder(path)))
        for name in [name for name, mark in marks.items() if mark.startswith(_LINK)]:
            destination = Path(os.path.realpath(tree / name))
            is_inside = destination.is_relative_to(tree)
            marks[name] = _LINK + (
                os.path.relpath(destination, (tree / name).parent) if is_inside else str(destination)
            )
        return marks

    def _copy(self, tree: Path, wanted: Marks, *, keep_times: bool) -> None:
        for path in _tree_paths(tree, ()):
            name = str(path.relative_to(tree))
            target = self._folder / name
            if _is_folder(path):
                target.mkdir(exist_ok=True)
            elif name not in wanted or os.path.lexists(target):
                continue
            elif path.is_symlink():
                target.symlink_to(wanted[name].removeprefix(_LINK))
            else:
                # A file that follows another must look newer than what was compiled from that one.
                (shutil.copy2 if keep_times else shutil.copy)(path, target)
                target.chmod(path.stat().st_mode & 0o777 | 0o600)

    def _fetch(self) -> None:
        """Find the commit. The address is given anew each time, since a remote would store its password."""
        job, pin = self._job, self._job.revision.commit if self._job.revision else ""
        fetched = f"refs/gpuup/{digest_of([self._origin.location, job.ref])}"
        if not job.revision or not _git(self._folder, "rev-parse", "--verify", fetched).ok:
            for lock in self._folder.glob(".git/**/*.lock"):  # A git that was killed has left it.
                lock.unlink()
            self._git("init", "--quiet")
            self._git("config", "remote.origin.url", self._origin.location)  # Relative submodules need it.
            options = ("--depth=1", "--no-tags", "--no-recurse-submodules")
            self._git("fetch", *options, "--", job.repository, f"+{job.ref}:{fetched}")
            (self._folder / ".git/FETCH_HEAD").unlink(missing_ok=True)  # It holds the address.
        self._commit = self._git("rev-parse", f"{fetched}^{{commit}}").stdout.strip()
        if pin and self._commit != pin:
            self._git("update-ref", "-d", fetched)
            raise GpuupError(
                f"{job.ref} is now commit {self._commit}, and the recipe pins {pin}",
                hint=f"Find out why it moved. `--ref {job.name}={pin}` builds the pinned one.",
            )
        self._origin = replace(self._origin, ref=job.ref, commit=self._commit)

    def _check_out(self) -> None:
        spared = [
            f"--exclude=/{path.relative_to(self._folder)}" for path in self._spared if self._folder in path.parents
        ]
        self._git("checkout", "--quiet", "--force", "--detach", self._commit or "")
        self._git("clean", "-qffdx", *spared)
        if self._job.recipe.submodules:
            self._git("submodule", "sync", "--quiet", "--recursive")
            self._git("submodule", "update", "--init", "--recursive", "--force", "--depth=1")
            self._git("submodule", "foreach", "--quiet", "--recursive", "git", "clean", "-qffdx")

    def _apply_patch(self, patch: Path) -> None:
        """Apply a patch whose paths start at the checkout or at the project's folder, with or without a/ and b/."""
        content = patch.read_bytes()
        if (encoding := json.detect_encoding(content)) != "utf-8":  # PowerShell's `git diff >` writes UTF-16.
            content = content.decode(encoding, errors="replace").encode()
        content = content.removesuffix(b"\n") + b"\n"
        folder = self._job.source.relative_to(self._folder)
        places = [[], [f"--directory={folder}"]] if folder.parts else [[]]
        failures = []
        for text in dict.fromkeys((content.replace(b"\r\n", b"\n"), content)):
            for options in ([*place, strip] for strip in ("-p1", "-p0") for place in places):
                outcome = _git(
                    self._folder, "apply", "--ignore-whitespace", "--whitespace=nowarn", *options, stdin=text
                )
                if outcome.ok:
                    return
                failures.append(outcome)
        raise GpuupError(
            f"the patch {patch} does not apply to {self._job.name}",
            details=failures[0].last_lines(8),
            hint="Make it against this revision with `git diff`, or build its own revision with --ref.",
        )

    def _git(self, *words: str) -> Outcome:
        self._context.log(f"$ git {shlex.join(words)}")
        outcome = _git(self._folder, *words)
        for line in outcome.stderr.splitlines():
            self._context.log(line)
        if outcome.ok:
            return outcome
        what, lines = f"could not fetch {self._job.ref} of {self._origin.location}", outcome.last_lines(8)
        if re.search(r"find remote ref|not our ref", outcome.stderr):
            raise GpuupError(what, details=lines, hint="Name a tag, a branch or a whole commit of it with --ref.")
        hint = f"Check the address and the network, or pass a checkout with `--source {self._job.name}=DIR`."
        raise NetworkError(what, details=lines, hint=hint)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _tree_paths(folder: Path, left_out: Collection[Path]) -> Iterator[Path]:
    """Yield the files, links and folders of the user's tree that are source, parents first."""
    for path in folder.iterdir():
        if path.name in _NOT_COPIED or path in left_out or (path.name.startswith("bazel-") and path.is_symlink()):
            continue
        if not _is_folder(path):
            yield path
        elif not any((path / sign).exists() for sign in _SIGNS_OF_NO_SOURCE):
            yield path
            yield from _tree_paths(path, left_out)


def _marks(folder: Path, paths: Iterator[Path]) -> Marks:
    marks = {}
    for path in paths:
        if path.is_symlink():
            marks[str(path.relative_to(folder))] = _LINK + os.readlink(path)
        elif digest := file_digest(path):
            marks[str(path.relative_to(folder))] = f"{digest[:24]} {path.stat().st_mode & 0o100:o}"
    return marks


def _git(folder: Path, *words: str, stdin: bytes = b"") -> Outcome:
    """Run git so that it takes no locks in the user's tree, and never mistakes an enclosing repository for this one."""
    variables = {
        **{name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")},
        "GIT_CEILING_DIRECTORIES": str(folder.resolve().parent),
        "GIT_OPTIONAL_LOCKS": "0",
        "GIT_TERMINAL_PROMPT": "0",
        "LC_ALL": "C",
    }
    return run(["git", *words], timeout=None, variables=variables, cwd=folder, stdin=stdin)


def _apply_edit(edit: Edit, job: RecipeJob) -> bool:
    """Change the files of the first pattern that has the text, and return whether there was one."""
    for pattern in edit.files:
        is_done = False
        for path in job.source.glob(pattern):
            if not path.resolve().is_relative_to(job.checkout.resolve()):  # A link leads to the user's own file.
                continue
            text, changes = re.subn(edit.find, edit.replace, path.read_text(errors="surrogateescape"))
            if changes:
                write_atomically(path, text)
                is_done = True
        if is_done:
            return True
    return False
