"""How each project is built from source: its revisions, needs, stages and options."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Literal

from msgspec import Struct, field, structs

from gpuup.catalog.loading import load_section
from gpuup.catalog.terms import Framework, Severity
from gpuup.catalog.vendors import vendors
from gpuup.support.errors import InputError

# Every platform but these two is the name of a vendor.
CPU = "cpu"
ANY_GPU = "any"  # The driver compiles the kernels, as Vulkan's does, so the build needs no toolkit and no target.
PLACEHOLDER = re.compile(r"(?<!\$)\{([a-z_]+)\}")
# The stage of the options that are no part of the build: programs that use the artefacts get these variables.
AT_RUN_TIME = "run"


class _Entry(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class When(_Entry, frozen=True, kw_only=True):
    """All that is given must hold."""

    platforms: tuple[str, ...] = ()
    version: str = ""  # a specifier, for the source's version
    rocm: str = ""
    refs: tuple[str, ...] = ()  # the tag or branch matches one of these patterns
    targets: tuple[str, ...] = ()  # some target matches one of these patterns
    only: tuple[str, ...] = ()  # every target does
    other_than: tuple[str, ...] = ()  # some target matches none of them
    tests: bool | None = None
    avx: bool | None = None
    march: bool | None = None  # --march is given
    patched: bool | None = None  # the user gave patches or a source
    without: str = ""  # the recipe has no stage of this name

    def __post_init__(self) -> None:
        _check_specifiers(self.version, self.rocm)


class Revision(_Entry, frozen=True, kw_only=True):
    ref: str
    version: str
    read: bool = True  # the recipe's options were found in its files, at this very revision
    commit: str = ""  # what `ref` must point at, where that is known
    repository: str = ""  # if not the recipe's
    folder: str = ""  # the project's place in a repository of many
    rocm: str = ""  # specifiers, for the toolkits and the Pythons that it builds with
    cuda: str = ""
    python: str = ""
    targets: tuple[str, ...] = ()  # patterns of the only targets that it compiles for and accepts
    bazel: str = ""  # its .bazelversion

    def __post_init__(self) -> None:
        _check_specifiers(self.rocm, self.cuda, self.python)

    @property
    def is_commit(self) -> bool:
        return re.fullmatch(r"[0-9a-f]{40}", self.ref) is not None


class Requirement(_Entry, frozen=True, kw_only=True):
    names: tuple[str, ...]  # in the `build_needs` section
    at_least: str = ""
    when: When = field(default_factory=When)


class Stage(_Entry, frozen=True, kw_only=True):
    """Runs `command` in the source folder, or takes the files that `collect` matches into the artefacts."""

    name: str
    kind: Literal["prepare", "build", "test"] = "prepare"
    command: tuple[str, ...] = ()  # its options follow it
    forget: tuple[str, ...] = ()  # what it makes: deleted before it runs, and made again if it is gone
    collect: str = ""
    unpack: tuple[str, ...] = ()  # take only these folders out of the collected wheel
    when: When = field(default_factory=When)

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.collect):
            raise ValueError(f"the stage {self.name!r} needs either `command` or `collect`")


class RecipeOption(_Entry, frozen=True, kw_only=True):
    """Arguments and NAME=VALUE variables for a stage, and where upstream defines them."""

    stage: str = ""  # every stage, if none is named
    arguments: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    files: tuple[str, ...] = ()  # upstream's; each option's name is looked for in them before the build
    words: tuple[str, ...] = ()  # what to look for instead of the names
    stop_at: str = ""  # a regular expression for a line which shows that the project has dropped the option
    tool: str = ""  # in place of `files`, for an option of CMake, Bazel or HIP rather than of the project
    when: When = field(default_factory=When)

    def __post_init__(self) -> None:
        if bad := [text for text in self.variables if not re.match(r"[A-Za-z_]\w*=", text)]:
            raise ValueError(f"{bad[0]!r} is not NAME=VALUE")
        _check_pattern(self.stop_at)


class Edit(_Entry, frozen=True, kw_only=True):
    why: str  # imperative
    files: tuple[str, ...]  # patterns; the files of the first that holds `find` are changed
    find: str  # a regular expression
    replace: str
    when: When = field(default_factory=When)

    def __post_init__(self) -> None:
        _check_pattern(self.find)


class Caution(_Entry, frozen=True, kw_only=True):
    """A finding of preflight that follows from the plan alone."""

    cause: str
    severity: Severity = "warning"
    summary: str
    fix: str
    source: str
    when: When = field(default_factory=When)


class Recipe(_Entry, frozen=True, kw_only=True):
    name: str
    summary: str = ""
    source: str
    extends: str = ""  # a recipe whose fields are the defaults, and whose lists come first
    tested: str = ""  # how far it has really been run
    platforms: tuple[str, ...] = ("amd",)
    repository: str = ""
    submodules: bool = False
    revisions: tuple[Revision, ...] = ()  # preferred first
    marker: str = ""  # a file that every source tree of the project has
    version_in: tuple[str, ...] = ()  # files of a source tree that give its version
    provides: tuple[str, ...] = ()  # needs that it meets for the later recipes of a chain
    framework: Framework | None = None
    python: bool = False  # it is built with or for a Python
    python_packages: tuple[str, ...] = ()  # installed into {venv} before the first stage
    module_folder: str = ""  # of a Python module that is not in a wheel, under the prefix
    module_version_in: tuple[str, ...] = ()  # files that give that module's version
    benchmark: str = "cifar10"  # the workload to suggest for its framework
    first_command: tuple[str, ...] = ()  # what to try first, if it gives programs; their folder then joins PATH
    without_framework: str = ""  # what those programs can do on a GPU that no framework serves, as a verb phrase
    builds_in: str = ""  # a recipe that compiles the same objects, and whose work folder it uses
    install_with: tuple[str, ...] = ()  # requirements that --install adds
    disk_gib: float = 1
    memory_per_job_gib: float = 2
    plain_paths: bool = False  # its build breaks in a path with a space
    has_kernels: bool = True  # False if the project compiles its kernels at run time
    artefacts: tuple[str, ...] = ()  # patterns that must each match a file of the result
    caches: tuple[str, ...] = ()  # emptied when the toolchain has changed
    # Where the arguments after `--` go, and as what. "variables" turns NAME=VALUE and -DNAME=VALUE into variables.
    arguments_to: str = ""
    arguments_as: str = "{argument}"
    own_flags: tuple[str, ...] = ()  # arguments that start like this are passed as they are
    needs: tuple[Requirement, ...] = ()
    stages: tuple[Stage, ...] = ()
    options: tuple[RecipeOption, ...] = ()
    edits: tuple[Edit, ...] = ()
    cautions: tuple[Caution, ...] = ()

    def __post_init__(self) -> None:
        for name in (self.name, self.builds_in or self.name):
            if not re.fullmatch(r"(?!work$)[a-z0-9][a-z0-9._-]*", name):
                raise ValueError(f"the name {name!r} may hold only small letters, digits and ._-, and not be 'work'")

    @property
    def makes_wheels(self) -> bool:
        return any(pattern.endswith(".whl") for pattern in self.artefacts)

    @property
    def is_importable(self) -> bool:
        return self.makes_wheels or bool(self.module_folder)


@cache
def recipes() -> dict[str, Recipe]:
    declared = {recipe.name: recipe for recipe in load_section("recipes", Recipe, key="name")}
    return {name: _checked(_completed(recipe, declared, ())) for name, recipe in declared.items()}


def find_recipe(name: str) -> Recipe:
    if name.lower() not in recipes():
        raise InputError(f"there is no recipe {name!r}", hint=f"The recipes are {', '.join(sorted(recipes()))}.")
    return recipes()[name.lower()]


def allows(specifier: str, version: str) -> bool:
    """An empty specifier allows anything, and an unknown version meets no other."""
    from packaging.specifiers import SpecifierSet

    numbers = re.search(r"\d+(?:\.\d+)*", version)
    return not specifier or (numbers is not None and numbers[0] in SpecifierSet(specifier))


def bad_recipe(name: str, problem: str) -> InputError:
    return InputError(f"the recipe {name} {problem}", hint="Correct it in your catalog file.")


def _check_pattern(pattern: str) -> None:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"{pattern!r} is no regular expression: {error}") from error


def _check_specifiers(*specifiers: str) -> None:
    for specifier in specifiers:
        allows(specifier, "0")  # raises a ValueError, which the loader reports with the entry's place


def _completed(recipe: Recipe, declared: dict[str, Recipe], heirs: tuple[str, ...]) -> Recipe:
    if not recipe.extends:
        return recipe
    if recipe.extends not in declared or recipe.extends in (*heirs, recipe.name):
        raise bad_recipe(recipe.name, f"extends {recipe.extends!r}, which does not exist or extends it in turn")
    base = _completed(declared[recipe.extends], declared, (*heirs, recipe.name))
    own = {
        entry.name: getattr(recipe, entry.name)
        for entry in structs.fields(Recipe)
        if getattr(recipe, entry.name) != entry.default or entry.name in ("tested", "summary")
    }
    joined = {name: getattr(base, name) + getattr(recipe, name) for name in ("needs", "options", "edits", "cautions")}
    return structs.replace(base, **{**own, **joined, "stages": tuple(_merged_stages(base, recipe))})


def _merged_stages(base: Recipe, heir: Recipe) -> Iterator[Stage]:
    """An heir's stages replace those of the same name. Its new ones come first if they prepare, and otherwise last."""
    inherited = list(dict.fromkeys(stage.name for stage in base.stages))
    new = [stage for stage in heir.stages if stage.name not in inherited]
    yield from (stage for stage in new if stage.kind == "prepare")
    for name in inherited:
        yield from [s for s in heir.stages if s.name == name] or [s for s in base.stages if s.name == name]
    yield from (stage for stage in new if stage.kind != "prepare")


def _checked(recipe: Recipe) -> Recipe:
    if not recipe.stages:
        raise bad_recipe(recipe.name, 'has no stages; give it some, or `extends = "cmake"`')
    if unknown := set(recipe.platforms) - {CPU, ANY_GPU, *(vendor.name for vendor in vendors())}:
        raise bad_recipe(
            recipe.name, f"names the platform {min(unknown)!r}, which is no vendor, {CPU!r} or {ANY_GPU!r}"
        )
    named = {option.stage for option in recipe.options} | {recipe.arguments_to}
    if unknown := named - {"", AT_RUN_TIME, *(stage.name for stage in recipe.stages)}:
        raise bad_recipe(recipe.name, f"names the stage {min(unknown)!r}, which it does not have")
    return recipe
