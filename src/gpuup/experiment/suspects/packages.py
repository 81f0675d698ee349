"""Packages that are missing or in the wrong release, and installed files that differ from their RECORD."""

import glob
import os
import re
import shlex
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from gpuup.catalog.finding import Remedy
from gpuup.catalog.packages import package_including, package_provided_by, packages
from gpuup.experiment.suspects.records import RecordedFile, damage_of, has_content, read_record
from gpuup.experiment.suspects.scene import Scene, has_word, moving_aside
from gpuup.experiment.variation import Variation
from gpuup.install.existing import locked_update
from gpuup.process.uv_program import uv_program
from gpuup.steps.uv import run_uv, uv_cache
from gpuup.support.dialog import Dialog
from gpuup.support.errors import GpuupError
from gpuup.support.files import list_folder, text_of
from gpuup.support.text import count, normalise_name
from gpuup.survey.environment.distributions import all_distributions, requirements_of
from gpuup.survey.environment.facts import Distribution, Environment
from gpuup.survey.indexes.sources import Sources, find_sources
from gpuup.survey.project.requirements import name_of

_MOST_FETCHED = 8
_MOST_UPGRADED = 2


class InstalledPackages:
    """Compares an environment with its own records. A variation without `files` could not be prepared."""

    def __init__(self, scene: Scene, environment: Environment, sources: Sources, dialog: Dialog) -> None:
        self._scene = scene
        self._environment = environment
        self._sources = sources
        self._dialog = dialog
        self._folder = environment.site_packages[0]

    @cached_property
    def _records(self) -> dict[Distribution, list[RecordedFile]]:
        return {found: read_record(found) for found in (*self._environment.distributions, *self._environment.shadowed)}

    def owner_of(self, path: str) -> Distribution | None:
        return next((found for found, files in self._records.items() if any(file.path == path for file in files)), None)

    def stray_files(self) -> Iterator[Variation]:
        """Yield the modules and libraries in site-packages that no package installed."""
        owned = {file.path for files in self._records.values() for file in files}
        folders = {os.path.dirname(path) for path in owned}
        folders |= {str(parent) for folder in folders for parent in Path(folder).parents}
        for folder in sorted(folder for folder in folders if f"{folder}/".startswith(f"{self._folder}/")):
            for name in list_folder(folder):
                path = f"{folder}/{name}"
                is_code = re.fullmatch(r"\w+(\.pyc?|(\.[\w-]+)?\.so[.\d]*)?|lib.*\.so[.\d]*", name)
                if is_code and name != "__pycache__" and path not in owned and path not in folders:
                    yield self._stray(path)
        if self._environment.kind == "venv":
            yield from map(self._stray, self._stray_programs(owned))

    def _stray_programs(self, owned: set[str]) -> Iterator[str]:
        """Yield the environment's programs that no package installed, and that hide another on PATH."""
        programs = os.path.dirname(self._environment.python)
        elsewhere = os.pathsep.join(
            each for each in os.get_exec_path(self._scene.program.variables) if each != programs
        )
        for name in list_folder(programs):
            is_its_own = f"{programs}/{name}" in owned or name.startswith(("python", "activate"))
            if not is_its_own and shutil.which(name, path=elsewhere):
                yield f"{programs}/{name}"

    def _stray(self, path: str) -> Variation:
        return Variation(
            id="leftover-file",
            change=f"without {path}",
            evidence=("No installed package owns it, so it was left over or copied in.",),
            fix="Move it aside:",
            commands=(moving_aside(path),),
            files={path: None},
            is_suspect=path in self._scene.output,
        )

    def unrequested(self) -> Iterator[Variation]:
        """Yield the packages that nothing asks for, and that run all the same: as plugins, or as optional imports."""
        environment, scene = self._environment, self._scene
        required = {
            normalise_name(needed.name)
            for package in environment.distributions
            for needed in requirements_of(package, environment.python_version, os.uname().machine)
        }
        hosts = "|".join(re.escape(record.module or record.name) for record in packages().values())
        in_use = [package_provided_by(found.name) for found in environment.distributions if found.name in required]
        for package in environment.distributions:
            provided = package_provided_by(package.name)
            is_second_copy = provided is not None and provided in in_use and self._stands_apart(package)
            # Without its only copy of a GPU package, a program or a proof would just leave its work out.
            if package.name in required or (package_including(package.name) and not is_second_copy):
                continue
            files = [file.path for file in self._records[package] if file.path.endswith((".py", ".so"))]
            modules = {os.path.relpath(path, self._folder).partition("/")[0].partition(".")[0] for path in files}
            is_plugin = re.search(rf"(?m)^\[(?:{hosts})[._]", text_of(f"{package.location}/entry_points.txt"))
            is_seen = any(f"'{module}'" in scene.output for module in modules) or set(self._frames) & set(files)
            is_needed = not is_second_copy and any(has_word(scene.code, module) for module in modules)
            if (is_plugin or is_seen) and not is_needed:
                state = f"{package.name} {package.version} is installed, and no other package needs it."
                yield self.installing((), [package.name], state)

    @cached_property
    def _frames(self) -> list[str]:
        return re.findall(r'^ *File "(.+)", line', self._scene.output, re.MULTILINE)

    def damaged_files(self) -> Iterator[Variation]:
        """Yield one variation for each package that has files which are gone or are not as they were installed."""
        files = [file for files in self._records.values() for file in files if file.digest]
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            batches = pool.map(lambda start: [(file, damage_of(file)) for file in files[start::8]], range(8))
            damage = dict(pair for batch in batches for pair in batch)
        intact = {file.path for file in files if not damage[file]}  # Two packages may claim one file.
        for package, own in self._records.items():
            if damaged := [file for file in own if damage.get(file) and file.path not in intact]:
                yield self._restoring(package, {file: damage[file] for file in damaged})

    def _restoring(self, package: Distribution, damage: dict[RecordedFile, str]) -> Variation:
        named = [file for file in damage if self._scene.names(self._telling_name(file.path))]
        ordered = list(dict.fromkeys((*named, *damage)))
        requirement = f"{package.name}=={package.version}"
        others = f" and {count(len(damage) - 1, 'more file')}" if len(damage) > 1 else ""
        variation = Variation(
            id="damaged-package",
            change=f"with {ordered[0].path}{others} as {package.name} {package.version} installed it",
            evidence=tuple(f"By the RECORD of {package.name}, {file.path} {damage[file]}." for file in ordered[:4]),
            fix=f"Install {package.name} again:",
            commands=(self._command(requirement, "--reinstall", "--no-deps", "--no-cache"),),
            remedy=Remedy(install=(requirement,)),
            is_suspect=bool(named) or self._is_named(package.name),
        )
        folder = os.path.dirname(package.location)
        if not variation.is_suspect and folder != self._folder:
            return variation
        copies = {file: self._intact_copy(file, folder, uv_cache() / "archive-v0" / "*") for file in damage}
        if not all(copies.values()):
            try:
                # uv's cache shares its files with the environment, so an edit in place has damaged both.
                fetched = self._fetch([requirement], "--no-cache")
            except GpuupError as error:
                return _not_tried(variation, error)
            copies = {file: copies[file] or self._intact_copy(file, folder, fetched) for file in damage}
        return replace(variation, files={file.path: copy for file, copy in copies.items() if copy})

    def _telling_name(self, path: str) -> str:
        name = os.path.basename(path)
        return os.path.basename(os.path.dirname(path)) if name == "__init__.py" else name.removesuffix(".py")

    def _intact_copy(self, file: RecordedFile, folder: str, places: Path) -> str | None:
        """Return a file with the recorded content. `places` is a pattern for folders like site-packages."""
        if has_content(file.path, file):  # It has only lost its mode.
            copy = shutil.copy(file.path, tempfile.mkdtemp(dir=self._scene.scratch))
            os.chmod(copy, 0o755)
            return str(copy)
        found = glob.iglob(f"{places}/{glob.escape(os.path.relpath(file.path, folder))}")
        return next((path for path in found if has_content(path, file)), None)

    def wrong_releases(self) -> Iterator[Variation]:
        """Yield the packages that differ from the lock, or are missing or outside their dependants' bounds."""
        environment = self._environment
        reasons: dict[str, list[str]] = defaultdict(list)
        bounds: dict[str, SpecifierSet] = defaultdict(SpecifierSet)
        for package in environment.distributions:
            for needed in requirements_of(package, environment.python_version, os.uname().machine):
                name = normalise_name(needed.name)
                found = environment.distribution(name)
                bounds[name] &= needed.specifier
                if found is None or not needed.specifier.contains(found.version, prereleases=True):
                    reasons[name].append(f"{package.name} {package.version} needs {name}{needed.specifier}.")
        for locked in locked_update(environment).packages:
            found = environment.distribution(locked.name)
            if locked.version and (found is None or found.version != locked.version):
                bounds[locked.name] = SpecifierSet(f"=={locked.version}")
                reasons[locked.name].append(f"The environment's lock has {locked.name} {locked.version}.")
        for name in sorted(reasons, key=lambda name: not self._is_named(name))[:_MOST_FETCHED]:
            found = environment.distribution(name)
            state = f"{name} {found.version} is installed." if found else f"{name} is not installed."
            yield self.installing([f"{name}{bounds[name]}"], (), state, *reasons[name][:3])

    def newer_releases(self) -> Iterator[Variation]:
        """Yield an upgrade of the packages in which the error arose, for bounds that nobody declared."""
        ending = self._scene.output.strip().rpartition("\n")[2]
        named = [found for found in self._environment.distributions if has_word(ending, found.name.replace("-", "_"))]
        involved = dict.fromkeys(filter(None, (*named, *map(self.owner_of, self._frames[-1:]))))
        for package in list(involved)[:_MOST_UPGRADED]:
            # A GPU package's next release is gigabytes, and may be built for another GPU.
            if package.installer != "conda" and not package_including(package.name):
                state = f"{package.name} {package.version} is installed."
                if (upgrade := self.installing([f"{package.name}>{package.version}"], (), state)).has_effect:
                    yield upgrade

    def installing(self, requirements: Sequence[str], leaving: Sequence[str], *evidence: str) -> Variation:
        """Return the variation that installs these requirements, with whatever else they need."""
        names = list(map(name_of, requirements))
        files: dict[str, str | None] = {}
        fetched, failure = None, None
        if requirements:
            try:
                pins = self._resolved(requirements)
                fetched = self._fetch(pins)
                # The releases that are tried say more than all their dependants' bounds.
                exact = {name_of(pin): pin for pin in pins}
                requirements = [line if "[" in line else exact.get(name_of(line), line) for line in requirements]
            except GpuupError as error:
                failure = error
        parts = [f"with {' '.join(requirements)} installed"] if requirements else []
        parts += [f"without {' '.join(leaving)}"] if leaving else []
        removal = shlex.join((uv_program(), "pip", "uninstall", "--python", self._environment.python, *leaving))
        variation = Variation(
            id="wrong-package",
            change=" and ".join(parts),
            evidence=evidence,
            fix="Change the packages:",
            commands=(*([removal] if leaving else []), *(self._command(line) for line in requirements)),
            remedy=Remedy(install=tuple(requirements), uninstall=tuple(leaving)),
            is_suspect=any(map(self._is_named, names)),
            try_alone=True,
        )
        if failure:
            return _not_tried(variation, failure)
        if fetched:
            leaving = [*leaving, *(found.name for found in all_distributions([fetched]))]
            new = (path for path in fetched.rglob("*") if path.is_file())
            files = {f"{self._folder}/{path.relative_to(fetched)}": str(path) for path in new}
        for package in filter(None, map(self._environment.distribution, leaving)):
            if os.path.dirname(package.location) != self._folder and package.name in names and requirements:
                continue
            old = [file.path for file in self._records[package] if not file.path.startswith(package.location)]
            old = old if fetched else self._with_emptied_folders(old)
            is_replaced = f"{package.location}/METADATA" in files
            files = dict.fromkeys(old if is_replaced else (*old, package.location)) | files
        return replace(variation, files=files)

    def _stands_apart(self, package: Distribution) -> bool:
        """Return whether removing the package takes no file of another."""
        others = (file.path for other, files in self._records.items() if other != package for file in files)
        return {file.path for file in self._records[package]}.isdisjoint(others)

    def _with_emptied_folders(self, paths: Sequence[str]) -> list[str]:
        """Return the paths, with a folder in place of all of its files. Python would still import an empty one."""
        leaving = set(paths)
        tops = {f"{self._folder}/{os.path.relpath(path, self._folder).partition('/')[0]}" for path in paths}
        emptied = [
            top
            for top in sorted(tops - {f"{self._folder}/.."})
            if os.path.isdir(top)
            and all(
                str(file) in leaving or file.is_dir() or file.parent.name == "__pycache__"
                for file in Path(top).rglob("*")
            )
        ]
        return [*emptied, *(path for path in paths if not any(path.startswith(f"{top}/") for top in emptied))]

    def _is_named(self, package: str) -> bool:
        return self._scene.names(package) or self._scene.names(package.replace("-", "_"))

    def _resolved(self, requirements: Sequence[str]) -> list[str]:
        planned = self._uv(requirements, "--dry-run")
        return re.findall(r"^ \+ (\S+==\S+)", planned, re.MULTILINE) or list(requirements)

    def _fetch(self, requirements: Sequence[str], *options: str) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self._scene.scratch))
        self._uv(requirements, "--target", str(folder), "--no-deps", "--link-mode", "copy", *options)
        return folder

    def _uv(self, requirements: Sequence[str], *options: str) -> str:
        """Run `uv pip install`. Only wheels are taken, since a build would run code outside the containment."""
        sources = find_sources(self._sources, os.environ, prefix=Path(self._environment.prefix))
        words = ["pip", "install", "--python", self._environment.python, "--no-build", "--break-system-packages"]
        command = [*words, *options, *requirements]
        return run_uv(f"fetch {requirements[0]}", command, self._dialog.detail, sources=sources).stderr

    def _command(self, requirement: str, *options: str) -> str:
        links = [word for place in self._sources.find_links for word in ("--find-links", place)]
        words = (uv_program(), "pip", "install", "--python", self._environment.python, *links, *options, requirement)
        return shlex.join(words)


def _not_tried(variation: Variation, error: GpuupError) -> Variation:
    return replace(variation, evidence=(*variation.evidence, f"It could not be tried: {error.message}."))
