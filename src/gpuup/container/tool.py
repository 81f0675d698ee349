"""Puts this very gpuup into an image, from its own files, so that the image is judged as the host would be."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from gpuup.container.containerfile import HOME, Containerfile
from gpuup.steps.ownership import OwnFolder
from gpuup.steps.step import Context, Step
from gpuup.steps.trees import files_under
from gpuup.support.dialog import Dialog
from gpuup.support.errors import GpuupError

UV = f"{HOME}/site/bin/uv"

_PACKAGE = Path(__file__).parents[1]


class WriteTool(Step, frozen=True, kw_only=True):
    folder: str  # The build context.

    def describe(self) -> str:
        return "Copy gpuup itself into the build context, to verify inside the image"

    def apply(self, context: Context) -> None:
        with refilled(Path(self.folder), "gpuup", context.dialog) as folder:
            # shutil.copytree would turn a full disk into an error of its own kind.
            for name in (name for name in files_under(_PACKAGE, ".") if "__pycache__" not in name):
                (target := folder / "source" / "gpuup" / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(_PACKAGE / name, target)
            (folder / "set-up").mkdir()
            for script in ("set_up.sh", "secrets.sh"):
                shutil.copy(Path(__file__).with_name(script), folder / "set-up")
            (folder / "set-up" / "requirements.txt").write_text("".join(f"{line}\n" for line in _requirements()))


def add_dependencies(file: Containerfile) -> None:
    """Add gpuup's dependencies, `UV` among them. They seldom change, so their layer comes before the large ones."""
    file.copy("gpuup/set-up", f"{HOME}/set-up")
    file.run(["sh", f"{HOME}/set-up/set_up.sh"], downloads=True)


def add_gpuup(file: Containerfile) -> None:
    file.copy("gpuup/source", f"{HOME}/source")


@contextmanager
def refilled(build_context: Path, name: str, dialog: Dialog) -> Iterator[Path]:
    """Yield an empty folder of the context to fill. The user's files in it are moved away, so no image gets them."""
    own, folder = OwnFolder(build_context, dialog), build_context / name
    own.empty(folder)
    with own.filling(folder):
        folder.mkdir(parents=True, exist_ok=True)
        yield folder
        # COPY keeps modes and makes root the owner, so a strict umask would shut out the user who runs the image.
        for path in (folder, *folder.rglob("*")):
            if not path.is_symlink():
                path.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)


def _requirements() -> list[str]:
    """Return the releases that run here, or the newest before them that the image's Python can have."""
    try:
        declared = [Requirement(line) for line in metadata.requires("gpuup") or ()]
    except metadata.PackageNotFoundError:
        raise GpuupError("gpuup runs from a bare copy of its source", hint="Install it with pip or uv.") from None
    for requirement in declared:
        for installed in metadata.distributions(name=requirement.name):
            requirement.specifier &= f"<={installed.version.partition('+')[0]}"
    return list(map(str, declared))
