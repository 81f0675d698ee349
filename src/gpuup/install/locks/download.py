"""`gpuup lock --download`: a folder with a lock and all of its files, which installs with no network."""

import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from gpuup.install.compiling import compile_wheel, needs_compiling
from gpuup.install.destination import new_destination
from gpuup.install.files import from_cache, require_room
from gpuup.install.job import Job
from gpuup.install.lockfile import LOCK_NAME, Lock, Locked, Table, file_name, is_remote, location, lock_if_any
from gpuup.install.locks.asked import key_of, without_parts
from gpuup.install.locks.header import Asked, LockedStack
from gpuup.install.locks.machines import described
from gpuup.install.locks.sharing import relocated
from gpuup.install.order import Order
from gpuup.steps.basic import RunCommand
from gpuup.steps.ownership import OwnFolder
from gpuup.steps.step import Context
from gpuup.steps.uv import run_uv
from gpuup.support.dialog import Dialog
from gpuup.support.digests import file_digest
from gpuup.support.errors import GpuupError, InputError, NoPlanError
from gpuup.support.folders import can_write, state_folder
from gpuup.survey.indexes.sources import find_sources


def check_folder(folder: Path, lock: Path) -> None:
    """Refuse a folder whose lock this would replace, unless an earlier download wrote it."""
    path = folder / LOCK_NAME
    earlier = lock_if_any(path)
    is_download = earlier and earlier.header.is_download
    if not can_write(folder) or path.resolve() == lock.resolve() or (os.path.lexists(path) and not is_download):
        why = f"it holds a {LOCK_NAME} of its own" if can_write(folder) else "it cannot be written to"
        raise InputError(f"--download cannot use {folder}: {why}", hint="Name a new folder.")


def download_lock(lock: Lock, names: Collection[str], folder: Path, order: Order, dialog: Dialog) -> None:
    """Gather the files of these machines. Those that the folder already has are not fetched again."""
    folder, sources = folder.absolute(), find_sources(order.sources, os.environ)
    folder.mkdir(parents=True, exist_ok=True)
    if earlier := lock_if_any(folder / LOCK_NAME):  # The folder goes on serving the machines that it did.
        names = {*names, *earlier.packages.keys() & lock.packages.keys()}
    stacks, packages = tuple(stack for stack in lock.header.machines if stack.name in names), {}
    for stack in stacks:
        job = Job(
            order=order,
            destination=new_destination(folder, stack.python),
            snapshot=described(stack).snapshot,
            sources=sources,
            plans=(stack.as_plan(),),
        )
        found = relocated(lock.packages[stack.name], stack, job)
        files = filter(None, (job.file_of(package, job.plans[0]) for package in found))
        needed = sum(file.get("size", 0) for file in files if not (folder / file_name(file)).exists())
        require_room(folder, needed, "name a folder on a larger disk")
        gathered: dict[str, Locked] = {}
        # What is compiled comes last, since it is built against the others.
        for package in sorted(found, key=lambda package: needs_compiling(package, job, job.plans[0])):
            gathered[package.name] = _gathered(package, gathered.values(), stack, job, folder, dialog)
        packages[stack.name] = tuple(gathered[package.name] for package in found)
    # The folder stands alone, so its request names packages, and none of the project's files.
    asked = lock.header.asked
    if asked:
        direct = {package.name for name in names for package in lock.packages[name] if package.is_direct}
        lines = [line for line in asked.requires if ":" not in line and key_of(line) not in direct]
        requires = tuple(dict.fromkeys((*lines, *sorted(direct))))
        asked = Asked(
            frameworks=asked.frameworks, requirements=requires, requires=requires, options=without_parts(asked)
        )
    header = replace(lock.header, asked=asked, machines=stacks, is_download=True)
    OwnFolder(folder, dialog).write(folder / LOCK_NAME, Lock(header=header, packages=packages).render(folder))


def _gathered(
    package: Locked, earlier: Iterable[Locked], stack: LockedStack, job: Job, folder: Path, dialog: Dialog
) -> Locked:
    """Return the package as one wheel in `folder`. A source is built here, since its build tools need an index."""
    file = job.file_of(from_cache(package), job.plans[0])
    if file and file_name(file).endswith(".whl"):
        wheel = _fetched(file, folder, job, dialog)
    else:
        with TemporaryDirectory(prefix="gpuup-") as temporary, TemporaryDirectory(prefix="gpuup-") as output:
            source = _fetched(file, Path(temporary), job, dialog) if file else _checkout(package, temporary, dialog)
            if needs_compiling(package, job, job.plans[0]):
                beside = [Path(location(each)) for other in earlier for each in other.files]
                context = Context(dialog, logs=state_folder() / "logs")
                built = compile_wheel(package, source, beside, job, context, Path(output))
                folder /= stack.name  # The wheels for two kinds of GPU have the same name.
            else:
                built = _built(package.name, source, stack, job, output, dialog)
            folder.mkdir(exist_ok=True)
            with _writing(folder / built.name, dialog):
                wheel = Path(shutil.move(built, folder / built.name))
    hashes = file["hashes"] if file and file_name(file) == wheel.name else {"sha256": file_digest(wheel)}
    gathered = Locked.of_files(package.name, wheel.name.split("-")[1], [{"path": str(wheel), "hashes": hashes}])
    if not job.file_of(gathered, job.plans[0]):
        raise NoPlanError(
            f"{package.name} has to be built, and the wheel built here does not run on {stack.name}: {wheel.name}",
            hint=f"Run this on a {stack.architecture} machine whose system is as old as that one's.",
        )
    return gathered


def _fetched(file: Table, folder: Path, job: Job, dialog: Dialog) -> Path:
    from gpuup.support.network import download

    target, digest = folder / os.path.basename(file_name(file)), file.get("hashes", {}).get("sha256")
    if target.exists() and digest == file_digest(target):
        return target
    if is_remote(file) and not job.sources.offline:
        url = job.sources.credentials.reveal(location(file))
        with _writing(target, dialog):
            download(url, target, sha256=digest, dialog=dialog, variables=job.sources.uv_variables())
        return target
    if is_remote(file) or not os.path.isfile(location(file)):
        hint = "Name the folder that holds it with --find-links, or its index with --index-url."
        raise GpuupError(f"{target.name} is not within reach", hint=hint, code="locked-file-missing")
    if digest and digest != file_digest(location(file)):
        hint = "Use the file that was locked, or lock this one with `gpuup lock --upgrade`."
        raise GpuupError(f"{location(file)} does not have the lock's hash", hint=hint, code="hash-mismatch")
    with _writing(target, dialog):
        return Path(shutil.copyfile(location(file), target))


@contextmanager
def _writing(target: Path, dialog: Dialog) -> Iterator[None]:
    """Cover the writing of a file. One of the user's under that name is moved away first."""
    own = OwnFolder(target.parent, dialog)
    own.empty(target)
    with own.filling(target):
        yield


def _checkout(package: Locked, temporary: str, dialog: Dialog) -> Path:
    if directory := package.table.get("directory"):
        return Path(directory["path"])
    repository = package.table.get("vcs")
    if not repository:
        hint = "Lock that machine again with `gpuup lock --upgrade`."
        raise GpuupError(f"the lock has no file of {package.name} for its machine", hint=hint, code="bad-lock")
    commands = (
        ("git", "clone", "--quiet", "--no-checkout", "--", repository["url"], temporary),
        ("git", "-C", temporary, "checkout", "--quiet", "--detach", repository["commit-id"]),
        ("git", "-C", temporary, "submodule", "--quiet", "update", "--init", "--recursive"),
    )
    Context(dialog).apply(RunCommand(purpose=f"Fetching {package.name}", command=command) for command in commands)
    return Path(temporary, repository.get("subdirectory", ""))


def _built(name: str, source: Path, stack: LockedStack, job: Job, output: str, dialog: Dialog) -> Path:
    with dialog.task(f"Building a wheel of {name}"):
        python = job.destination.interpreters.get(stack.python, stack.python)
        arguments = ["build", "--wheel", "--python", python, "--out-dir", output, str(source)]
        run_uv(f"build {name}", arguments, dialog.detail, variables=stack.install_env, sources=job.sources)
    (wheel,) = Path(output).glob("*.whl")
    return wheel
