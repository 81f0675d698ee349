"""Adds small new packages without the backup of the whole environment that replacing packages takes."""

from collections.abc import Sequence
from pathlib import Path

from gpuup.install.changes import own_distributions
from gpuup.install.files import Size, from_cache, temporary_lock
from gpuup.install.job import Job
from gpuup.install.lockfile import Locked, file_name
from gpuup.planner.plan import Plan
from gpuup.steps.change import Change
from gpuup.steps.uv import run_uv

_MOST_BYTES = 100 << 20


def add_small_packages(change: Change, packages: Sequence[Locked], size: Size, job: Job, plan: Plan) -> bool:
    """Install these wheels and return True, if they are small and replace nothing. Otherwise change nothing."""
    installed = own_distributions(job.destination.environment)
    are_wheels = all(file_name(job.file_of(package, plan) or {}).endswith(".whl") for package in packages)
    are_new = all(package.name not in installed for package in packages)
    if not (installed and packages and are_wheels and are_new) or size.unpacked > _MOST_BYTES:
        return False

    def install_into(stage: Path) -> None:
        with temporary_lock(list(map(from_cache, packages)), job.sources) as lock:
            arguments = ["pip", "install", "--preview-features=pylock", "--python", str(job.interpreter)]
            arguments += ["--prefix", str(stage), "-r", str(lock)]
            run_uv("install the packages", arguments, change.log, sources=job.sources)

    return change.add_packages(install_into)
