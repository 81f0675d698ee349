"""Chooses the toolchain and the revision of each recipe. Changes nothing."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from gpuup.build.goal import Goal, goal_of
from gpuup.build.layout import BuildFolders
from gpuup.build.order import BuildOrder, Item
from gpuup.build.sdk import Sdk
from gpuup.build.toolchain import SDK_TYPES, HostTools, Python, find_python, find_sdk, host_tools
from gpuup.catalog.build_needs import Need, needs
from gpuup.catalog.recipes import Recipe, Revision, When, allows, bad_recipe, find_recipe
from gpuup.process.resources import Resources, measure
from gpuup.support.errors import InputError
from gpuup.support.files import text_of
from gpuup.support.text import matches, version_numbers
from gpuup.survey.snapshot import Snapshot

_IMAGE_PYTHON = "3.12"  # Ubuntu 24.04's, which all of the catalog's development images are made from
_GIT_ADDRESS = re.compile(r"[a-z][a-z+]*://|[\w.-]+@[\w.-]+:")
_VERSION_IN_FILE = re.compile(r"""(?:\A\s*|^\s*\w*version(?:\s*=\s*["']|\(VERSION ))(\d+\.\d+\.\d+)""", re.I | re.M)


class RecipeJob(Struct, frozen=True, kw_only=True):
    """One recipe, at one revision."""

    recipe: Recipe
    revision: Revision | None  # the catalog's, unless the user chose the source
    nearest: Revision | None  # that, or the catalog's of the same minor version
    version: str
    tree: Path | None  # the user's own, if it is copied rather than fetched
    repository: str
    ref: str
    patches: tuple[Path, ...]
    is_patched: bool  # The user gave patches or a source, which may cure what the catalog's lacks.
    work: Path
    prefix: Path

    @property
    def name(self) -> str:
        return self.recipe.name

    @property
    def checkout(self) -> Path:
        return self.work / "source"

    @property
    def source(self) -> Path:
        """Return the project's folder, which in a repository of many is not the checkout's."""
        if self.revision:
            return self.checkout / self.revision.folder
        return project_folder(self.recipe, self.checkout)


class BuildPlan(Struct, frozen=True, kw_only=True):
    order: BuildOrder
    layout: BuildFolders
    machine: Snapshot  # that the artefacts are for
    here: Snapshot
    goal: Goal
    sdk: Sdk | None  # It is None if the goal has no targets.
    tools: HostTools
    python: Python | None
    resources: Resources
    jobs: tuple[RecipeJob, ...]

    def before(self, job: RecipeJob) -> tuple[RecipeJob, ...]:
        return self.jobs[: self.order.names.index(job.name)]

    def parallel_jobs(self, job: RecipeJob) -> int:
        return self.order.jobs or self.resources.jobs(job.recipe.memory_per_job_gib)

    def needs(self, job: RecipeJob) -> dict[Need, str]:
        """Return each need that no earlier recipe of the chain meets, with its lowest version."""
        wanted = {"git": ""} if job.tree is None or job.patches else {}
        for requirement in (each for each in job.recipe.needs if self.holds(each.when, job)):
            for name in requirement.names:
                if name not in needs():
                    raise bad_recipe(job.name, f"needs {name!r}, which is not among the [[build_needs]]")
                wanted[name] = max(wanted.get(name, ""), requirement.at_least, key=version_numbers)
        provided = {name for earlier in self.before(job) for name in earlier.recipe.provides}
        return {needs()[name]: version for name, version in wanted.items() if name not in provided}

    def holds(self, when: When, job: RecipeJob) -> bool:
        targets = self.goal.targets
        return (
            (not when.platforms or self.goal.platform in when.platforms)
            and allows(when.version, job.version)
            and allows(when.rocm, self.sdk.version if self.sdk and _specifier(when, self.sdk) else "")
            and (not when.refs or matches(job.ref, when.refs))
            and (not when.targets or any(matches(target, when.targets) for target in targets))
            and (not when.only or all(matches(target, when.only) for target in targets))
            and (not when.other_than or not all(matches(target, when.other_than) for target in targets))
            and when.tests in (None, self.order.test)
            and when.avx in (None, self.goal.avx)
            and when.march in (None, bool(self.order.march))
            and when.patched in (None, job.is_patched)
            and all(stage.name != when.without for stage in job.recipe.stages)
        )


def make_plan(order: BuildOrder, machine: Snapshot, here: Snapshot) -> BuildPlan:
    recipes = [find_recipe(name) for name in order.names]
    layout = BuildFolders(order.output)
    layout.check(order.names)
    for item, recipe in zip(order.items, recipes, strict=True):
        _check_item(item, recipe, layout)
    goal = goal_of(order, recipes, machine, here)
    sdk = _sdk(order, goal, here) if goal.targets else None
    python = None
    if any(recipe.python for recipe in recipes):
        wanted = order.where.python_version or _IMAGE_PYTHON
        python = Python(version=wanted) if order.in_container else find_python(order.where)
    jobs = tuple(
        _job(item, recipe, _revision(recipe, goal, sdk, python), order)
        for item, recipe in zip(order.items, recipes, strict=True)
    )
    return BuildPlan(
        order=order,
        layout=layout,
        machine=machine,
        here=here,
        goal=goal,
        sdk=sdk,
        tools=HostTools() if order.in_container else host_tools(),
        python=python,
        resources=measure(),
        jobs=jobs,
    )


def with_fetched_versions(plan: BuildPlan) -> BuildPlan:
    """Return the plan with the versions that the sources state, since a branch's or a commit's name says little."""
    jobs = list(plan.jobs)
    for at, job in enumerate(jobs):
        if not job.revision or job.revision.is_commit:
            jobs[at] = replace(job, version=version_in(job.source, job.recipe.version_in) or job.version)
    return replace(plan, jobs=tuple(jobs))


def version_in(tree: Path, files: Sequence[str]) -> str | None:
    return next((found[1] for name in files if (found := _VERSION_IN_FILE.search(text_of(f"{tree}/{name}")))), None)


def project_folder(recipe: Recipe, tree: Path) -> Path:
    folders = (tree / revision.folder for revision in recipe.revisions if revision.folder)
    return next((folder for folder in folders if (folder / recipe.marker).exists()), tree)


def wanted_toolkit(revision: Revision, sdk: Sdk | None) -> str:
    """Return the specifier of the toolkits that the revision builds with, if `sdk` is not among them."""
    return _specifier(revision, sdk) if sdk and not allows(_specifier(revision, sdk), sdk.version) else ""


def refused_targets(revision: Revision, goal: Goal) -> list[str]:
    return [target for target in goal.targets if revision.targets and not matches(target, revision.targets)]


def best_release(order: BuildOrder, goal: Goal) -> Sdk | None:
    """Return the toolkit that suits the order, and leaves the fewest targets unserved and then recipes unread."""

    def merit(sdk: Sdk) -> tuple[int, int]:
        read = [any(revision.read for revision in _fitting(some, goal, sdk)) for some in _choices(order)]
        return -len(sdk.unserved(goal.targets)), read.count(True)

    releases = SDK_TYPES[goal.platform].releases(goal.targets)
    return max((sdk for sdk in releases if _suits(sdk, order, goal)), key=merit, default=None)


def _specifier(entry: Revision | When, sdk: Sdk) -> str:
    return getattr(entry, sdk.record.platform, "")


def _choices(order: BuildOrder) -> list[Sequence[Revision]]:
    """Return, for each recipe, the revisions that it may be built at. None means that any may."""
    pairs = ((item, find_recipe(item.recipe)) for item in order.items)
    return [_like(item, recipe) if item.source or item.ref else recipe.revisions for item, recipe in pairs]


def _fitting(revisions: Sequence[Revision], goal: Goal, sdk: Sdk) -> list[Revision]:
    return [each for each in revisions if not wanted_toolkit(each, sdk) and not refused_targets(each, goal)]


def _suits(sdk: Sdk, order: BuildOrder, goal: Goal) -> bool:
    return not sdk.refusals(goal.targets) and all(_fitting(some, goal, sdk) for some in _choices(order) if some)


def _sdk(order: BuildOrder, goal: Goal, here: Snapshot) -> Sdk:
    kind = SDK_TYPES[goal.platform]
    if not order.in_container:
        if found := find_sdk(goal.platform, order.toolkit, here, lambda sdk: _suits(sdk, order, goal)):
            return found
    elif order.image and (in_tag := re.search(r":[a-z]*-?(\d+\.\d+(?:\.\d+)?)[^/]*$", order.image)):
        return kind.assumed(in_tag[1])
    sdk = best_release(order, goal) or best_release(replace(order, items=()), goal) or kind.releases(goal.targets)[0]
    if order.in_container and not (order.image or sdk.image):
        raise InputError(
            f"the catalog has no development image with {sdk.record.platform_title}",
            hint="Name one that is based on Debian or Ubuntu with --image.",
        )
    return sdk


def _revision(recipe: Recipe, goal: Goal, sdk: Sdk | None, python: Python | None) -> Revision | None:
    """Return the first that fits, and one that was read before any other. If none fits, preflight says why."""

    def faults(revision: Revision) -> tuple[bool, ...]:
        lacks_python = python is not None and not allows(revision.python, python.version)
        return (
            bool(wanted_toolkit(revision, sdk)),
            bool(refused_targets(revision, goal)),
            lacks_python,
            not revision.read,
        )

    return min(recipe.revisions, key=faults, default=None)


def _job(item: Item, recipe: Recipe, revision: Revision | None, order: BuildOrder) -> RecipeJob:
    folder, layout = _own_folder(item), BuildFolders(order.output)
    listed = next((each for each in recipe.revisions if each.ref == item.ref), None) if item.ref else revision
    pinned = None if item.source else listed
    version = (pinned and pinned.version) or _stated_version(item, recipe) or (revision.version if revision else "")
    nearest = pinned or next(iter(_like(item, recipe)), None)
    # Other refs are looked for in a revision's own repository only if the project has moved there.
    similar = nearest or revision
    home = pinned or (similar if similar and similar.folder else None)
    return RecipeJob(
        recipe=recipe,
        revision=pinned,
        nearest=nearest,
        version=str(version),
        tree=None if item.ref else folder,
        repository=str(folder or item.source or (home and home.repository) or recipe.repository),
        ref=item.ref or (pinned.ref if pinned else "HEAD"),
        patches=tuple(Path(os.path.abspath(os.path.expanduser(patch))) for patch in item.patches),
        is_patched=bool(item.source or item.patches),
        work=layout.work / (recipe.builds_in if recipe.builds_in not in ("", *order.names) else recipe.name),
        prefix=layout.output / recipe.name,
    )


def _stated_version(item: Item, recipe: Recipe) -> str | None:
    if item.ref:
        in_ref = re.search(r"\d+\.\d+(\.\d+)?", item.ref)
        return in_ref[0] if in_ref else None
    tree = _own_folder(item)
    return version_in(project_folder(recipe, tree), recipe.version_in) if tree else None


def _like(item: Item, recipe: Recipe) -> list[Revision]:
    if listed := [revision for revision in recipe.revisions if revision.ref == item.ref]:
        return listed
    minor = version_numbers(_stated_version(item, recipe) or "")[:2]
    return [revision for revision in recipe.revisions if version_numbers(revision.version)[:2] == minor]


def _own_folder(item: Item) -> Path | None:
    if not item.source or (_GIT_ADDRESS.match(item.source) and not os.path.isdir(item.source)):
        return None
    return Path(os.path.realpath(os.path.expanduser(item.source)))


def _check_item(item: Item, recipe: Recipe, layout: BuildFolders) -> None:
    if not item.source and not (recipe.repository and (recipe.revisions or item.ref)):
        raise InputError(
            f"the recipe {recipe.name} has no source of its own",
            hint="Name a folder or a git address with --source.",
        )
    if item.ref and not re.fullmatch(r"\w[\w./+@-]*", item.ref):
        raise InputError(f"--ref {item.ref!r} is no name of a revision", hint="Give a tag, a branch or a whole commit.")
    if absent := next((patch for patch in item.patches if not os.path.isfile(os.path.expanduser(patch))), None):
        raise InputError(f"there is no patch file {absent}", hint="Check the path.")
    if (folder := _own_folder(item)) is None:
        return
    if not folder.is_dir():
        raise InputError(f"--source {item.source} is not a folder", hint="Check the path; unpack an archive first.")
    if any(folder.is_relative_to(own.resolve()) for own in (layout.work, layout.output / recipe.name)):
        raise InputError(f"--source {item.source} lies in the build's own folders", hint="Choose another with -o DIR.")
    if folder == layout.output.resolve():
        raise InputError("-o and --source name the same folder", hint="Choose another with -o DIR.")
    if not item.ref and not (project_folder(recipe, folder) / recipe.marker).exists():
        raise InputError(
            f"{item.source} has no {recipe.marker}, so it is no source tree for the recipe {recipe.name}",
            hint="Name the top folder of the project.",
        )
