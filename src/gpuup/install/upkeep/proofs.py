"""Remembers when and where each package was proven, and tells whether anything has changed that could undo that."""

import hashlib
import os
import re
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from gpuup.binaries.metadata import record_text
from gpuup.catalog.packages import package_called
from gpuup.catalog.vendors import is_runtime_distribution
from gpuup.install.graph import reachable
from gpuup.steps.marks import status_of
from gpuup.support import stored
from gpuup.support.errors import InputError
from gpuup.support.folders import state_folder
from gpuup.support.text import listed, project_in
from gpuup.survey.environment.facts import Distribution, Environment
from gpuup.survey.environment.settings import Settings
from gpuup.survey.snapshot import Snapshot
from gpuup.verification.result import Result
from gpuup.verification.verdict import Verdict, verdict_of

_VERSION = 1
_KEPT = 6  # An undo brings back what an earlier proof was made with.
_TOP_FOLDER = re.compile(r"\n(\w+)[/.]")  # A line break is found several times as fast as ^.
_NOT_MODULES = {"__pycache__", "tests", "test", "docs", "examples"}


class PastProof(Struct, frozen=True, kw_only=True):
    name: str
    time: str
    passed: bool = True
    gpus: tuple[str, ...] = ()  # Their names. It is empty for a proof on the CPU.
    driver: str | None = None
    settings: str  # A digest.
    packages: dict[str, str]  # The version and a digest of each one that could affect it.


class _Proofs(Struct, frozen=True, kw_only=True):
    environment: str
    proofs: tuple[PastProof, ...] = ()  # The newest comes first.


def note_proofs(results: Sequence[Result], snapshot: Snapshot) -> None:
    """Remember what these results show of the snapshot's environment. A failure overrules earlier proofs."""
    environment = snapshot.environment
    if environment is None:
        return
    proofs = list(_read(environment))
    for name in dict.fromkeys(result.framework for result in results):
        own = [result for result in results if result.framework == name]
        on_gpu = [gpu for gpu in snapshot.gpus if any(result.on_gpu and result.gpu == gpu.index for result in own)]
        verdict = verdict_of(own)
        # A pass on the CPU beside a GPU says nothing of a build that is meant for that GPU.
        is_aside = verdict is Verdict.PROVEN and not on_gpu and (environment.settings or Settings()).needs_gpu(name)
        if verdict is not Verdict.NOT_PROVEN and not is_aside:
            proof = PastProof(
                name=name,
                time=time.strftime("%Y-%m-%d %H:%M:%S %z"),
                passed=verdict is Verdict.PROVEN,
                gpus=tuple(dict.fromkeys(gpu.name for gpu in on_gpu)),
                driver=_driver(snapshot, [gpu.name for gpu in on_gpu]),
                settings=_settings_digest(environment),
                packages=_bearing_on(name, environment),
            )
            earlier = [each for each in proofs if each.name == name][: _KEPT - 1]
            proofs = [proof, *earlier, *(each for each in proofs if each.name != name)]
    if results:
        with suppress(OSError):  # Without it, the next change is merely proven in full.
            stored.save(
                _path(environment), _Proofs(environment=environment.prefix, proofs=tuple(proofs)), version=_VERSION
            )


def standing(name: str, snapshot: Snapshot) -> tuple[PastProof | None, str | None]:
    """Return the proof that bears on the package as it is now, and why it does not hold, or None if it does."""
    environment = snapshot.environment
    proofs = [proof for proof in _read(environment) if proof.name == name] if environment else []
    if environment is None or not proofs:
        return None, "no proof of it is on record"
    now, settings = _bearing_on(name, environment), _settings_digest(environment)
    proof = next((each for each in proofs if (each.packages, each.settings) == (now, settings)), proofs[0])
    if changed := sorted(
        each for each in now.keys() | proof.packages.keys() if now.get(each) != proof.packages.get(each)
    ):
        return proof, f"{listed(changed, 4)} changed since"
    if proof.settings != settings:
        return proof, "the environment's settings changed since"
    if not proof.passed:
        return proof, "it failed"
    if absent := [gpu for gpu in proof.gpus if gpu not in {present.name for present in snapshot.gpus}]:
        return proof, f"this machine has no {absent[0]}"
    if proof.gpus and (driver := _driver(snapshot, proof.gpus)) != proof.driver:
        return proof, f"the driver is now {driver}"
    return proof, None


def still_to_prove(names: Iterable[str], asked_for: Collection[str], snapshot: Snapshot) -> tuple[str, ...]:
    """Return those that were asked for, and of the others those whose proof no longer holds."""
    return tuple(name for name in names if name in asked_for or standing(name, snapshot)[1])


def proofs_folder() -> Path:
    return state_folder() / "proofs"


def _path(environment: Environment) -> Path:
    return proofs_folder() / f"{_digest(os.path.realpath(environment.prefix))}.json"


def _read(environment: Environment) -> tuple[PastProof, ...]:
    try:
        return stored.load(_path(environment), _Proofs, "the proofs", version=_VERSION, hint="").proofs
    except InputError:
        return ()


def _driver(snapshot: Snapshot, names: Collection[str]) -> str | None:
    """A driver that has no version of its own comes with the kernel."""
    vendor = next((gpu.vendor for gpu in snapshot.gpus if gpu.name in names), None)
    return (snapshot.driver_version(vendor) or f"Linux {snapshot.host.kernel}") if vendor else None


def _settings_digest(environment: Environment) -> str:
    settings = environment.settings or Settings()
    return _digest((sorted(settings.variables.items()), settings.library_folders, settings.preload, settings.on_cpu))


def _bearing_on(name: str, environment: Environment) -> dict[str, str]:
    """Return the packages that could affect this one, each with a mark of its files.

    They are what it may import, the vendors' libraries, and whatever shares a folder with those or runs at start-up.
    """
    installed = {found.name: found for found in environment.distributions}
    records = {each: record_text(found.location) for each, found in installed.items()}

    def needs(each: str) -> list[str]:
        lines = installed[each].requires if each in installed else ()
        # Its own extras are often imported when present. Those of its dependencies are mostly their test tools.
        return [project_in(line) for line in lines if each in own or "extra" not in line.partition(";")[2]]

    record = package_called(name)
    own = [each for each in installed if each == name or (record and record.includes(each))]
    # Every proof takes its reference from numpy.
    near = reachable([*own, "numpy", *filter(is_runtime_distribution, installed)], needs) & installed.keys()
    folders = {each: set(_TOP_FOLDER.findall(f"\n{text}")) - _NOT_MODULES for each, text in records.items()}
    shared = {"sitecustomize", "usercustomize"}.union(*(folders[each] for each in near))
    near |= {each for each in installed if folders[each] & shared or ".pth," in records[each]}
    marks = {each: _mark(installed[each], records[each]) for each in sorted(near)}
    return marks | ({"conda's packages": _digest(environment.conda_packages)} if environment.conda_packages else {})


def _mark(distribution: Distribution, record: str) -> str:
    """Return its version, with a digest that changes if it is reinstalled or one of its libraries is replaced."""
    folder = os.path.dirname(distribution.location)
    libraries = (line.partition(",")[0] for line in record.splitlines() if ".so" in line)
    found = map(status_of, (f"{distribution.location}/RECORD", *(f"{folder}/{path}" for path in libraries)))
    return f"{distribution.version} {_digest([status and (status.st_size, int(status.st_mtime)) for status in found])}"


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
