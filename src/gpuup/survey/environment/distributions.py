"""Reads what is installed in a folder of packages."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from gpuup.binaries.metadata import installed_metadata
from gpuup.support.files import list_folder, text_of
from gpuup.support.text import minor_version
from gpuup.survey.environment.facts import Distribution

if TYPE_CHECKING:
    from packaging.requirements import Requirement


def all_distributions(folders: Iterable[str | Path]) -> list[Distribution]:
    """Every copy, in the order of the folders."""
    locations = [
        os.path.join(folder, name)
        for folder in folders
        for name in list_folder(folder)
        # pip leaves "~orch-2.1.dist-info" behind when it is interrupted.
        if name.endswith((".dist-info", ".egg-info")) and not name.startswith(("~", "-", "."))
    ]
    return [found for found in map(_read_distribution, locations) if found]


def first_copies(distributions: Iterable[Distribution]) -> tuple[Distribution, ...]:
    first: dict[str, Distribution] = {}
    for distribution in distributions:
        first.setdefault(distribution.name, distribution)
    return tuple(first.values())


def requirements_of(distribution: Distribution, python_version: str, architecture: str) -> "list[Requirement]":
    """Return what it needs on that Python and processor, without its extras and any line that cannot be read."""
    from packaging.requirements import Requirement

    markers = {
        "python_version": minor_version(python_version),
        "python_full_version": python_version,
        "platform_machine": architecture,
        "extra": "",
    }
    needed = []
    for line in distribution.requires:
        with suppress(ValueError):
            if (requirement := Requirement(line)).marker is None or requirement.marker.evaluate(markers):
                needed.append(requirement)
    return needed


def conda_packages(prefix: str) -> dict[str, str]:
    records = [name.removesuffix(".json").rsplit("-", 2) for name in list_folder(os.path.join(prefix, "conda-meta"))]
    return {parts[0]: f"{parts[1]} {parts[2]}" for parts in records if len(parts) == 3}


def _read_distribution(location: str) -> Distribution | None:
    metadata = installed_metadata(location)
    if not metadata.name or not metadata.version:
        return None
    return Distribution(
        name=metadata.name,
        version=metadata.version,
        location=location,
        installer=text_of(os.path.join(location, "INSTALLER"), 100).strip() or None,
        requires=metadata.requirements,
    )
