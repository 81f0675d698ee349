"""Asks uv for exact versions, each of a vendor's packages from the one index named for it. No wheel is downloaded."""

import os
import re
import tempfile
import zipfile
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path

import tomli_w
from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import Requirement

from gpuup.catalog.packages import framework_names, package_record
from gpuup.install.graph import reachable
from gpuup.install.lockfile import Locked, Table
from gpuup.install.unbuilt import source_that_failed, stand_in_line
from gpuup.planner.plan import GpuPackage, Package
from gpuup.steps.basic import CommandError
from gpuup.steps.uv import UnresolvableError, run_uv
from gpuup.support.text import matches
from gpuup.survey.indexes.sources import Sources
from gpuup.survey.project.requirements import UserRequirements, name_of
from gpuup.survey.project.source import SourceProject

Log = Callable[[str], None]

# A package in uv's output: its line, then the comments that say what needs it and where it is from.
_PINNED = re.compile(r"^(?P<line>[^#\s].*?)(?:\s+# via (?P<via>.*))?$(?:\n\s+# from (?P<index>.*))?", re.MULTILINE)


class ResolutionProblem(Struct, frozen=True, kw_only=True):
    packages: tuple[Package, ...] = ()  # The plan's.
    user: UserRequirements = UserRequirements()
    python: str  # "X.Y"
    interpreter: str | None = None  # None resolves for `python` without having it.
    platform: str | None = None  # uv's --python-platform, if it is not this machine's.
    sources: Sources = Sources()
    variables: dict[str, str] = {}
    excluded: tuple[str, ...] = ()  # These are left out even if something requires them.
    preferred: dict[str, str] = {}  # These versions are kept unless something needs another.
    present: dict[str, str] = {}  # These versions are in place and must stay, whether or not an index has them.
    unbuilt: dict[str, SourceProject] = {}  # uv sees a wheel with the same metadata in place of each.
    follows_dependencies: bool = True

    def constrained(self, constraints: Iterable[str]) -> "ResolutionProblem":
        return replace(self, user=replace(self.user, constraints=[*self.user.constraints, *constraints]))


class Pin(Struct, frozen=True, kw_only=True):
    line: str  # As in a requirements file.
    version: str | None = None  # None for a path or a URL.
    index: str | None = None
    needed_by: tuple[str, ...] = ()


class Resolution(Struct, frozen=True, kw_only=True):
    """The exact packages of one plan. Those that are `present` in the problem are not among them."""

    pins: dict[str, Pin] = {}  # By name. An editable folder goes by its line.
    tied: tuple[Package, ...] = ()  # The plan's packages and their companions, without those that were left out.
    left_out: tuple[str, ...] = ()  # Optional requirements that no release met.
    unbuilt: dict[str, SourceProject] = {}  # Those of `pins` that were read and not built.
    gpu_packages: tuple[GpuPackage, ...] = ()
    packages: tuple[Locked, ...] = ()  # The files of `pins`, once they have been listed.
    project_files: dict[Path, tuple[str, str]] = {}  # A uv project's pyproject.toml and uv.lock, before and after.


def resolve(problem: ResolutionProblem, log: Log) -> Resolution:
    """Resolve with as many of the plan's optional packages as fit. Raise UnresolvableError if the rest do not."""
    try:
        return _resolve_whole(problem, log)
    except UnresolvableError as error:
        optional = [package for package in problem.packages if package.optional]
        if not optional:
            raise
        fitting = tuple(package for package in problem.packages if not package.optional)
        resolution = _resolve_whole(replace(problem, packages=fitting), log)
        for package in optional:
            try:
                resolution = _resolve_whole(replace(problem, packages=(*fitting, package)), log)
                fitting += (package,)
            except UnresolvableError:
                # What a dependency needs is not optional, and would now come from the wrong index.
                if name_of(package.requirement) in resolution.pins:
                    raise error from None
    return replace(resolution, left_out=tuple(package.requirement for package in optional if package not in fitting))


def dependents(pins: Mapping[str, Pin], names: Collection[str]) -> set[str]:
    """Return the packages that need one of `names`, directly or through others."""
    return reachable(names, lambda name: pins[name].needed_by if name in pins else ()) - set(names)


def index_tables(packages: Sequence[Package], sources: Sources) -> dict[str, Table]:
    """Return each index's [[tool.uv.index]] entry, by its URL in the plan."""
    tables: dict[str, Table] = {}
    for package in packages:
        if package.index and package.index not in tables:
            table = {"name": index_name(package.index), "url": sources.mirrored(package.index), "explicit": True}
            tables[package.index] = {**table, "format": "flat"} if package.flat else table
    return tables


def index_name(url: str) -> str:
    return "-".join(["gpuup", *re.findall(r"[a-z0-9]+", url.lower().partition("://")[2])])


def compile_problem(
    problem: ResolutionProblem, log: Log, *, output: str = "pins.txt", searched_first: str | None = None
) -> str:
    """Run `uv pip compile` and return what it wrote. The name of the `output` file chooses the format."""
    sources, user = problem.sources, problem.user
    with tempfile.TemporaryDirectory(prefix="gpuup-") as temporary:
        folder = Path(temporary)
        present = [f"{name} @ {_empty_wheel(folder, name, version)}" for name, version in problem.present.items()]
        stand_ins = {name: _stand_in(folder, source) for name, source in problem.unbuilt.items()}
        by_line = {source.line: stand_ins[name] for name, source in problem.unbuilt.items()}
        from_indexes = [stand_ins[name] for name, source in problem.unbuilt.items() if not source.line]
        # Where only a build would tell the version, no other package's pin on it can be checked.
        unversioned = [stand_ins[name] for name, source in problem.unbuilt.items() if not source.version]
        ceilings = [package.requirement for package in problem.packages if _is_ceiling(package)]
        inputs = {
            "requirements.in": ((), [by_line.get(line, line) for line in (*user.named, *user.unnamed)]),
            "constraints.in": (("--constraints",), [*user.constraints, *ceilings, *present, *from_indexes]),
            "overrides.in": (("--overrides",), [*user.overrides, *unversioned]),
            # Otherwise uv downloads a framework only to learn the metadata of a source archive.
            "for-builds.in": (("--build-constraints",), [f"{name}<0" for name in framework_names()]),
            "excluded.in": (("--excludes",), problem.excluded),
            "pyproject.toml": ((), [_project(problem, searched_first)]),
        }
        arguments: list[str | Path] = ["pip", "compile", "--quiet", "--no-header", "--output-file", folder / output]
        for name, (option, lines) in inputs.items():
            if lines:
                (folder / name).write_text(sources.credentials.reveal("\n".join(lines)), encoding="utf-8")
                arguments += [*option, folder / name]
        if output.endswith(".txt"):
            # uv keeps the versions that it finds in its output file.
            (folder / output).write_text("".join(f"{name}=={pin}\n" for name, pin in problem.preferred.items()))
            arguments += ["--emit-index-annotation", "--annotation-style=line"]
        arguments += [] if problem.follows_dependencies else ["--no-deps"]
        arguments += ["--python-platform", problem.platform] if problem.platform else []
        if problem.interpreter:
            arguments += ["--python", problem.interpreter]
        else:
            # Without --system, uv starts the interpreter of any .venv above the working folder, whoever owns it.
            arguments += ["--python-version", problem.python, "--no-python-downloads", "--system"]
        variables = dict(problem.variables)
        if searched_first and os.environ.keys() & {"UV_NO_CONFIG", "UV_CONFIG_FILE"}:
            variables["UV_INDEX"] = sources.credentials.reveal(sources.mirrored(searched_first))
        # uv searches the indexes of the project in its working folder, and ties packages to those of any project.
        working_folder = folder if searched_first else None
        run_uv("resolve the packages", arguments, log, variables=variables, cwd=working_folder, sources=sources)
        return sources.credentials.conceal((folder / output).read_text(encoding="utf-8"))


def _resolve_whole(problem: ResolutionProblem, log: Log) -> Resolution:
    tied = (*problem.packages, *_companions(problem, log))
    while True:
        try:
            pins = _pins(replace(problem, packages=tied), log)
            break
        except (CommandError, UnresolvableError) as error:
            # Where two places have a preferred release, uv looks only at the first, which may lack this Python's wheel.
            lacking = re.search(r"([\w.-]+)(?:\{.*?\})?==\S+ has no wheels with a matching", "\n".join(error.details))
            if lacking and lacking[1] in problem.preferred:
                others = {name: pin for name, pin in problem.preferred.items() if name != lacking[1]}
                problem = replace(problem, preferred=others)
                continue
            source = source_that_failed(error, problem.sources)
            if source is None or source.name in problem.unbuilt:
                raise
            problem = replace(problem, unbuilt={**problem.unbuilt, source.name: source})
    unbuilt = {name: source for name, source in problem.unbuilt.items() if name in pins}
    for name, source in unbuilt.items():
        pins[name] = replace(pins[name], line=source.line or f"{name}=={source.version}", version=source.version)
    pins = {name: pin for name, pin in pins.items() if name not in problem.present}
    return Resolution(pins=pins, tied=tied, unbuilt=unbuilt)


def _pins(problem: ResolutionProblem, log: Log) -> dict[str, Pin]:
    """Return uv's pins. With --prefer-binary, only a package that no wheel fits may take a source archive."""
    sources, from_source = problem.sources, set[str]()
    while sources.prefers_wheels:
        arguments = ("--only-binary=:all:", *(f"--no-binary={name}" for name in from_source), *sources.arguments)
        try:
            return _read_pins(compile_problem(replace(problem, sources=replace(sources, arguments=arguments)), log))
        except (CommandError, UnresolvableError) as error:
            lacking = set(re.findall(r"Wheels are required for `([\w.-]+)`", "\n".join(error.details)))
            if lacking <= from_source:
                break
            from_source |= lacking
    return _read_pins(compile_problem(problem, log))


def _companions(problem: ResolutionProblem, log: Log) -> tuple[Package, ...]:
    """Return the dependencies that must come from a vendor's index, since the default one has placeholders.

    uv ties only direct requirements to an index, so a first pass finds out what they are called.
    """
    named = {name_of(package.requirement) for package in problem.packages}
    found: dict[str, Package] = {}
    sources = replace(problem.sources, extra_indexes=(), strategy="first-index")
    for index in dict.fromkeys(package.index for package in problem.packages if package.index and package.companions):
        own = tuple(package for package in problem.packages if package.index == index)
        alone = replace(problem, packages=own, user=UserRequirements(), preferred={}, unbuilt={}, sources=sources)
        for name in _read_pins(compile_problem(alone, log, searched_first=index)).keys() - named:
            if lead := next((package for package in own if matches(name, package.companions)), None):
                found.setdefault(name, replace(lead, requirement=name, companions=()))
    return tuple(found[name] for name in sorted(found))


def _read_pins(text: str) -> dict[str, Pin]:
    pins = {}
    for entry in _PINNED.finditer(text):
        line = entry["line"].strip()
        named = re.match(r"(\w[\w.-]*)(?:==(\S+)| @ )", line)
        needed_by = tuple(word for word in (entry["via"] or "").split(", ") if re.fullmatch(r"\w[\w.-]*", word))
        pin = Pin(line=line, version=named[2] if named else None, index=entry["index"], needed_by=needed_by)
        pins[named[1] if named else line] = pin
    return pins


def _is_ceiling(package: Package) -> bool:
    """Return whether this only bounds a package that its framework asks for by itself."""
    own = package_record(package.framework).imports if package.framework else ()
    return "<" in package.requirement and not package.index and name_of(package.requirement) in own


def _project(problem: ResolutionProblem, searched_first: str | None) -> str:
    planned = {name_of(package.requirement) for package in problem.packages}
    own = [Package(requirement=name, index=url) for name, url in problem.user.tied.items() if name not in planned]
    packages = [package for package in (*problem.packages, *own) if not _is_ceiling(package)]
    indexes = index_tables(packages, problem.sources)
    if searched_first:
        # Object stores answer 403 for a project that they lack.
        indexes[searched_first] |= {"explicit": False, "ignore-error-codes": [403]}
    ties, dependencies = {}, []
    for package in packages:
        line = str(Requirement(package.requirement))
        if package.index:
            ties[name_of(line)] = {"index": indexes[package.index]["name"]}
        elif problem.sources.extra_indexes or problem.sources.other_links or problem.sources.find_links:
            # Otherwise 2.5.1+cu118 from one of the user's places would beat the planned 2.5.1.
            line = re.sub(r"(?<=[\w\]])==(?=\d+\.\d+\.[\w.]+$)", "===", line)
        dependencies.append(line)
    project = {"name": "gpuup-request", "version": "0", "dependencies": dependencies}
    return tomli_w.dumps({"project": project, "tool": {"uv": {"sources": ties, "index": list(indexes.values())}}})


def _stand_in(folder: Path, source: SourceProject) -> str:
    """Return a requirement for a wheel with the source's metadata. What is built against a framework needs it."""
    requires = [*source.requires, *filter(None, [source.host])]
    return stand_in_line(source, _empty_wheel(folder, source.name, source.version or "0", requires))


def _empty_wheel(folder: Path, name: str, version: str, requires: Sequence[str] = ()) -> str:
    """Write a wheel with nothing but metadata, for uv to check requirements against. Return its URL."""
    stem = f"{name.replace('-', '_')}-{version}"
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        fields += [f"Requires-Dist: {line}" for line in requires]
        wheel.writestr(f"{stem}.dist-info/METADATA", "".join(f"{field}\n" for field in fields))
    return path.as_uri()
