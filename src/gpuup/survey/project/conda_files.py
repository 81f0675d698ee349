"""Reads conda's environment.yml, and pixi's manifest."""

import os
import re
import shlex
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from gpuup.catalog.conda import PLATFORMS
from gpuup.support.errors import InputError
from gpuup.support.files import read_text, read_toml
from gpuup.survey.project.declared import (
    Declared,
    DeclaredCondaPackage,
    Location,
    Selection,
    bad_entry,
    chosen,
    parsed,
    path_line,
    typed,
    with_extras,
)
from gpuup.survey.project.versions import from_conda

_MATCH = re.compile(r"(?:.+::)?(?P<name>[\w.-]+)\s*(?P<rest>[^\[]*)(?:\[.*\])?")
_WITH_BUILD = re.compile(r"=*([\w.*+!]+)[= ]+[\w.*+]+")


class _EnvironmentFile(Struct):
    dependencies: list[str | dict[str, list[str] | None]] | None = None


class _Dependency(Location):
    version: str = "*"
    extras: list[str] = []
    index: str | None = None
    editable: bool = False


class _Feature(Struct, rename="kebab"):
    dependencies: dict[str, str | _Dependency] = {}
    pypi_dependencies: dict[str, str | _Dependency] = {}
    pypi_options: dict[str, Any] = {}
    target: dict[str, "_Feature"] = {}


class _Pixi(_Feature, rename="kebab"):
    workspace: _Feature | None = None
    project: _Feature = field(default_factory=_Feature)  # This is the workspace's earlier name.
    feature: dict[str, _Feature] = {}
    environments: dict[str, list[str] | dict[str, Any]] = {}


def read_environment_file(file: Path, selection: Selection) -> Declared:
    """Return what `conda env create` would install."""
    import yaml

    try:
        document = typed(yaml.safe_load(read_text(file, "the environment file")) or {}, _EnvironmentFile, file)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        reason = f"line {mark.line + 1}: {getattr(error, 'problem', '')}" if mark else " ".join(str(error).split())
        raise InputError(f"{file} cannot be read: {reason}", hint="Correct that line.") from None
    entries = document.dependencies or []
    packages = [_matched(entry, file) for entry in entries if isinstance(entry, str)]
    for_pip = [line for entry in entries if isinstance(entry, dict) for line in entry.get("pip") or ()]
    return Declared(
        file=file,
        tool="conda",
        python=next((package.specifier for package in packages if package.name == "python"), ""),
        lines=tuple(_anchored(line, file.parent) for line in for_pip),
        conda=tuple(package for package in packages if package.name != "python"),
    )


def read_pixi(file: Path, selection: Selection) -> Declared:
    """Return what `pixi install` would install, with the features that `selection.groups` names."""
    document = read_toml(file, "the project file")
    pixi = typed(document["tool"]["pixi"] if file.name == "pyproject.toml" else document, _Pixi, file)
    default = pixi.environments.get("default", [])
    usual = default if isinstance(default, list) else default.get("features", [])
    names = [*(name for name in usual if name in pixi.feature), *selection.groups]
    features = [pixi.workspace or pixi.project, pixi, *chosen(names, pixi.feature, "feature", file)]
    platforms = ("unix", "linux", PLATFORMS.get(selection.architecture))
    tables = [
        table
        for feature in features
        for table in (feature, *(feature.target[name] for name in platforms if name in feature.target))
    ]
    conda = _merged([table.dependencies for table in tables])
    wheels = _merged([table.pypi_dependencies for table in tables])
    options = {name: value for table in tables for name, value in table.pypi_options.items()}
    lines = [f"--index-url {options['index-url']}"] if "index-url" in options else []
    lines += [f"--extra-index-url {url}" for url in options.get("extra-index-urls", ())]
    links = options.get("find-links", ())
    lines += [f"--find-links {link.get('url') or (file.parent / link['path']).resolve().as_uri()}" for link in links]
    return Declared(
        file=file,
        tool="pixi",
        python=_specifier(conda.pop("python", _Dependency()).version, file),
        lines=(*lines, *(_wheel_line(name, dependency, file) for name, dependency in wheels.items())),
        tied={name: dependency.index for name, dependency in wheels.items() if dependency.index},
        conda=tuple(
            DeclaredCondaPackage(name=name, specifier=_specifier(dependency.version, file))
            for name, dependency in conda.items()
        ),
    )


def _merged(tables: list[dict[str, str | _Dependency]]) -> dict[str, _Dependency]:
    entries = (pair for table in tables for pair in table.items())
    return {name: _Dependency(version=entry) if isinstance(entry, str) else entry for name, entry in entries}


def _wheel_line(name: str, dependency: _Dependency, file: Path) -> str:
    line = with_extras(name, dependency.extras)
    if dependency.path:
        return path_line(name, dependency.extras, file.parent / dependency.path, editable=dependency.editable)
    if dependency.address:
        return f"{line} @ {dependency.address}"
    return str(parsed(line if dependency.version == "*" else line + dependency.version, file))


def _matched(text: str, file: Path) -> DeclaredCondaPackage:
    found = _MATCH.fullmatch(text.strip())
    if not found:
        raise bad_entry(text, file, "is not a conda package")
    with_build = _WITH_BUILD.fullmatch(found["rest"])
    specifier = _specifier(with_build[1] if with_build else found["rest"], file)
    return DeclaredCondaPackage(name=found["name"].lower(), specifier=specifier)


def _specifier(constraint: str, file: Path) -> str:
    try:
        return from_conda(constraint)
    except ValueError:
        # Some conda versions, such as jpeg's 9e and tzdata's 2024a, have no form in PEP 440.
        if exact := re.fullmatch(r"=*([\w.+]+)", constraint):
            return f"==={exact[1]}"
        raise bad_entry(constraint, file, "is not a version constraint") from None


def _anchored(line: str, folder: Path) -> str:
    """Return a line for pip with its path made absolute, since conda starts pip in the file's folder."""
    found = re.fullmatch(r"(?:(-[rcef]|--(?:requirement|constraint|editable|find-links))[\s=]*)?([^\[;]+)(.*)", line)
    if not found or "://" in line:
        return line
    option, path, rest = found[1], found[2].strip().removeprefix("file:"), found[3]
    if not (option or path.startswith(".") or path.endswith(".whl") or "/" in path):
        return line
    url = Path(os.path.abspath(folder / path)).as_uri()
    return f"{option} {shlex.quote(url + rest)}" if option else url + rest
