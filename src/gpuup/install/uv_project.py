"""Finds the uv project that owns an environment, and reads what it asks of a plan."""

import os
import re
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from gpuup.install.destination import allows_minor_version
from gpuup.support.errors import InputError
from gpuup.support.files import read_text, read_toml

PROJECT_FILE = "pyproject.toml"
OURS = "gpuup"  # the comment on the lines that a later install may replace
OVERRIDES = "override-dependencies"

_WHAT = "the project file"
_OUR_LINE = re.compile(rf"""^\s*(["'])(.+)\1,?\s*# {OURS}$""", re.MULTILINE)


def find_project(prefix: Path) -> Path | None:
    """Return the pyproject.toml, if `prefix` is the environment of a project that uv manages."""
    owners = filter(None, (enclosing_project(prefix.parent), enclosing_project(Path.cwd())))
    return next((path for path in owners if environment_of(path).resolve() == prefix.resolve()), None)


def enclosing_project(folder: Path) -> Path | None:
    """Return the project that `uv sync` would act on there: for a workspace's member, the workspace's."""
    roots = [place for place in (folder, *folder.parents) if _has(place, PROJECT_FILE)]
    if not roots:
        return None
    root = next((outer for outer in roots[1:] if roots[0] in _members(outer)), roots[0])
    return root / PROJECT_FILE if _is_managed(root) else None


def environment_of(project: Path) -> Path:
    return project.parent / (os.environ.get("UV_PROJECT_ENVIRONMENT") or ".venv")


def project_text(project: Path) -> str:
    return read_text(project, _WHAT)


def our_lines(text: str) -> list[str]:
    return [found[2] for found in _OUR_LINE.finditer(text)]


def project_requirements(project: Path) -> list[str]:
    """Return the user's own, whose pins bind the plan: uv locks all groups, extras and members together."""
    return [line for section, line in requirements_by_section(project) if section != OVERRIDES]


def requirements_by_section(project: Path) -> list[tuple[str, str]]:
    """Return the user's requirements, each after the name of its extra, group or setting, or else after ""."""
    found = []
    for root in (project.parent, *_members(project.parent)):
        path, document = root / PROJECT_FILE, _document(root)
        described, settings = _table(document, "project"), _table(document, "tool", "uv")
        ours = our_lines(project_text(path))
        lists = [("", described.get("dependencies", []))]
        lists += [(name, settings.get(name, [])) for name in ("constraint-dependencies", OVERRIDES)]
        # Those that conflict are never installed together, so their pins bind nothing else.
        apart = str(settings.get("conflicts", ""))
        for table in (_table(described, "optional-dependencies"), _table(document, "dependency-groups")):
            lists += [(name, lines) for name, lines in table.items() if repr(name) not in apart]
        try:
            lines = [
                (name, line) for name, each in lists for line in each if isinstance(line, str) and line not in ours
            ]
            found += [(name, str(Requirement(line))) for name, line in lines]
        except (InvalidRequirement, TypeError) as error:
            raise InputError(f"{path} has a bad dependency: {error}", hint="Correct it and try again.") from error
    return found


def pinned_python(project: Path) -> str | None:
    """`uv sync` replaces an environment whose Python is not the one in .python-version."""
    path = project.with_name(".python-version")
    text = read_text(path, "the Python pin") if path.is_file() else ""
    found = re.search(r"^[^#\d\n]*(3\.\d+)", text, re.MULTILINE)
    return found[1] if found else None


def allows_python(project: Path, python: str) -> bool:
    for root in (project.parent, *_members(project.parent)):
        try:
            allowed = SpecifierSet(str(_table(_document(root), "project").get("requires-python", "")))
        except InvalidSpecifier as error:
            raise InputError(f"{root / PROJECT_FILE} has a bad requires-python", hint="Correct it.") from error
        if not allows_minor_version(allowed, python):
            return False
    return True


def _is_managed(root: Path) -> bool:
    document = _document(root)
    settings, backend = _table(document, "tool", "uv"), _table(document, "build-system").get("build-backend")
    # Until its first sync, what `uv init` made shows only by its backend, or by having none and a pinned Python.
    is_fresh = backend == "uv_build" or (
        not document.keys() & {"build-system", "tool"} and _has(root, ".python-version")
    )
    uses_uv = "uv" in _table(document, "tool") or _has(root, "uv.lock") or is_fresh
    return bool(uses_uv and ("project" in document or "workspace" in settings) and settings.get("managed", True))


def _members(root: Path) -> list[Path]:
    workspace = _table(_document(root), "tool", "uv", "workspace")

    def matching(key: str) -> set[Path]:
        patterns = (os.path.normpath(str(pattern)) for pattern in workspace.get(key, ()))
        return {path for glob in patterns if glob != "." and not os.path.isabs(glob) for path in root.glob(glob)}

    return sorted(path for path in matching("members") - matching("exclude") if _has(path, PROJECT_FILE))


def _document(root: Path) -> dict[str, Any]:
    """A damaged file is an error only where it is surely uv's: any folder above may hold one."""
    try:
        return read_toml(root / PROJECT_FILE, _WHAT)
    except InputError:
        if _has(root, "uv.lock"):
            raise
        return {}


def _table(document: dict[str, Any], *keys: str) -> dict[str, Any]:
    for key in keys:
        document = found if isinstance(found := document.get(key), dict) else {}
    return document


def _has(root: Path, name: str) -> bool:
    return os.path.isfile(root / name)
