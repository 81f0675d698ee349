"""Where an environment stands. It reads files, and imports no framework."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec import Struct

from gpuup.catalog.packages import package_provided_by
from gpuup.install.changes import INSTALLERS, own_distributions
from gpuup.install.conda_lock import CondaLock, own_header, own_lock_path, read_any_lock, split_by_owner
from gpuup.install.lockfile import LOCK_NAME, Lock, read_lock_if_any, rebuilt
from gpuup.install.locks.header import Header, LockedPlacement
from gpuup.install.upkeep.proofs import PastProof, standing
from gpuup.steps.journal import Summary, history
from gpuup.survey.environment.facts import Environment, EnvironmentChoice
from gpuup.survey.environment.interpreter import find_environment
from gpuup.survey.look import take_snapshot
from gpuup.survey.snapshot import MachineChoice


class PackageStatus(Struct, frozen=True, kw_only=True):
    name: str
    version: str
    build: str | None  # The catalog's id, if gpuup chose it.
    proof: PastProof | None
    doubt: str | None  # Why the proof does not hold. None if it does.


class Drift(Struct, frozen=True, kw_only=True):
    name: str
    installed: str | None
    locked: str | None


class Status(Struct, frozen=True, kw_only=True):
    environment: Environment
    made_for: str | None
    gpu_packages: tuple[PackageStatus, ...]
    lock: Path | None
    drift: tuple[Drift, ...]
    changes: tuple[Summary, ...]  # The newest comes first.


def read_status(where: EnvironmentChoice) -> Status:
    environment = find_environment(where)
    prefix, snapshot = Path(environment.prefix), take_snapshot(MachineChoice(), environment)
    header = own_header(prefix)
    chosen = {choice.framework: choice for choice in header.machines[0].choices} if header else {}
    packages = []
    for found in environment.distributions:
        if record := package_provided_by(found.name):
            proof, doubt = standing(record.name, snapshot)
            choice = chosen.get(record.name)
            build = choice.build if choice and choice.version in (None, found.version.partition("+")[0]) else None
            packages.append(
                PackageStatus(name=found.name, version=found.version, build=build, proof=proof, doubt=doubt)
            )
    path = lock_of(prefix)
    return Status(
        environment=environment,
        made_for=header.machines[0].title if header else None,
        gpu_packages=tuple(packages),
        lock=path,
        drift=_drift(environment, read_any_lock(path), header) if path else (),
        changes=tuple(reversed(history(prefix))),
    )


def lock_of(prefix: Path) -> Path | None:
    """Return the lock that an environment is to match: the one that it came from, the one beside it, or its own."""
    header = own_header(prefix)
    if header and header.placement and header.placement.follows:
        followed = Path(os.path.normpath(prefix / header.placement.follows))
        if followed.is_file():
            return followed
    beside = prefix.parent / LOCK_NAME
    is_its = beside.is_file() and read_any_lock(beside).header.environment in (None, prefix.name)
    return beside if is_its else own_lock_path(prefix)


def _drift(environment: Environment, lock: Lock | CondaLock, own: Header | None) -> tuple[Drift, ...]:
    installed = {name: found.version for name, found in own_distributions(environment).items()}
    condas = {found.name for found in split_by_owner(environment)[0]} if environment.kind == "conda" else set()
    if isinstance(lock, CondaLock):
        wheels = {name: version for name, version in installed.items() if name not in condas}
        return (
            *_differing(environment.conda_packages, lock.packages),
            *_differing(wheels, lock.wheel_versions(own_distributions(environment))),
        )
    drifts, in_place = [], read_lock_if_any(Path(environment.prefix, LOCK_NAME))[1]
    for machine, expected in _expected(lock, own).items():
        if expected == lock.versions(machine):  # An adapted environment has other builds on purpose.
            for package in rebuilt(lock.packages[machine], in_place):
                expected[package.name] = f"{package.version}, another build"
        # Wheels may go into a conda environment, whose other packages are conda's business.
        present = {name: version for name, version in installed.items() if name in expected or name not in condas}
        drifts.append(tuple(_differing(present, expected)))
    return min(drifts, key=len)


def _expected(lock: Lock, own: Header | None) -> dict[str, dict[str, str]]:
    """Return the versions of each machine that the environment may stand for."""
    if own is None:
        return {name: lock.versions(name) for name in lock.packages}
    stack, adapted = own.machines[0], (own.placement or LockedPlacement()).adapted
    covering = [each.name for each in lock.header.machines if each.covers(stack)]
    if adapted and stack.name in lock.packages and not set(covering) - {stack.name}:
        versions = lock.versions(stack.name) | adapted
        return {stack.name: {name: version for name, version in versions.items() if adapted.get(name) != ""}}
    return {name: lock.versions(name) for name in covering or lock.packages}


def _differing(installed: Mapping[str, str], locked: Mapping[str, str]) -> Iterator[Drift]:
    for name in sorted((installed.keys() - INSTALLERS) | locked.keys()):
        # A folder's version is not locked.
        if name not in installed or locked.get(name) not in (installed[name], ""):
            yield Drift(name=name, installed=installed.get(name), locked=locked.get(name))
