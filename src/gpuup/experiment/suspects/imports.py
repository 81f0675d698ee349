"""What Python picks up unasked: files that shadow a module, start-up code, and the user's own site-packages."""

import os
import shlex
import sys
from collections.abc import Iterator
from functools import partial

from gpuup.catalog.finding import Remedy
from gpuup.experiment.suspects.scene import Scene, has_word, moving_aside
from gpuup.experiment.variation import Variation
from gpuup.support.files import list_folder

_START_UP_MODULES = ("sitecustomize", "usercustomize")


def picked_up(scene: Scene) -> Iterator[Variation]:
    program, environment = scene.program, scene.program.environment
    if environment is None:
        return
    for folder in dict.fromkeys((program.folder, *map(os.path.dirname, program.scripts))):
        for path in dict.fromkeys((*shadowing_modules(scene, folder), *_unrequested_modules(scene, folder))):
            name = os.path.basename(path)
            yield Variation(
                id="module-shadowed",
                change=f"without {path}",
                evidence=(f"`import {name.partition('.')[0]}` finds it in place of the real module.",),
                fix="Rename it:",
                commands=(shlex.join(("mv", "-n", path, f"{folder}/my_{name}")),),
                files={path: None},
                is_suspect=True,
            )
    own = [folder for folder in environment.import_path if folder not in program.variables.get("PYTHONPATH", "")]
    for path in (f"{folder}/{name}" for folder in own for name in list_folder(folder)):
        is_read = path.endswith(".pth") and os.path.basename(os.path.dirname(path)).endswith("-packages")
        if is_read or os.path.basename(path).partition(".")[0] in _START_UP_MODULES:
            yield Variation(
                id="start-up-file",
                change=f"without {path}",
                evidence=("Python runs it at every start.",),
                fix="Correct it, or move it aside:",
                commands=(moving_aside(path),),
                files={path: None},
                is_suspect=scene.names(os.path.basename(path)),
                try_alone=True,
            )
    if environment.user_site and list_folder(environment.user_site):
        yield Variation(
            id="user-site",
            change=f"without the user site-packages, {environment.user_site}",
            fix="Uninstall what is there, or have Python ignore it:",
            commands=("export PYTHONNOUSERSITE=1",),
            remedy=Remedy(shell_variables={"PYTHONNOUSERSITE": "1"}),
            variables={"PYTHONNOUSERSITE": "1"},
            is_suspect=environment.user_site in scene.output,
            try_alone=True,
            finer=partial(_user_modules, scene, environment.user_site),
        )


def shadowing_modules(scene: Scene, folder: str) -> list[str]:
    """Return the modules in `folder` that the standard library or another folder on the import path also has."""
    import_path = scene.program.environment.import_path if scene.program.environment else ()
    others = [other for other in import_path if os.path.realpath(other) != os.path.realpath(folder)]
    taken = {*sys.stdlib_module_names, *_START_UP_MODULES}
    taken.update(name.partition(".")[0] for other in others for name in list_folder(other))
    paths = (os.path.join(folder, name) for name in list_folder(folder) if name.partition(".")[0] in taken)
    return [path for path in paths if _is_module(path)]


def _is_module(path: str) -> bool:
    return path.endswith((".py", ".pyc", ".so")) or os.path.isfile(f"{path}/__init__.py")


def _unrequested_modules(scene: Scene, folder: str) -> list[str]:
    """Return the modules that the failure names and the script does not, which a library may take for a package."""
    named = {name: name.removesuffix(".py") for name in list_folder(folder) if _is_module(f"{folder}/{name}")}
    return [
        f"{folder}/{name}"
        for name, module in named.items()
        if (f"{folder}/{name}" in scene.output or f"'{module}'" in scene.output) and not has_word(scene.code, module)
    ]


def _user_modules(scene: Scene, folder: str) -> list[Variation]:
    return [
        Variation(
            id="user-site",
            change=f"without {path}",
            evidence=("It is in the user site-packages, which come before the environment's own.",),
            fix="Uninstall it, or move it aside:",
            commands=(moving_aside(path),),
            files={path: None},
        )
        for path in shadowing_modules(scene, folder)
    ]


def bytecode(scene: Scene) -> Iterator[Variation]:
    """Yield the compiled copies of the modules that the traceback passes through, and of their neighbours."""
    sources = [line.split('"')[1] for line in scene.output.splitlines() if line.lstrip().startswith('File "/')]
    caches = {f"{os.path.dirname(source)}/__pycache__" for source in sources}
    if "<frozen importlib" in scene.output and scene.program.environment:  # The module at fault has no frame.
        for folder in (scene.program.folder, *scene.program.environment.site_packages[:1]):
            caches.update(place for place, _, _ in os.walk(folder) if place.endswith("/__pycache__"))
    for cache in filter(os.path.isdir, sorted(caches)):
        yield Variation(
            id="damaged-cache",
            change=f"without the compiled bytecode (.pyc) in {cache}",
            fix="Delete it. Python makes it anew.",
            commands=(shlex.join(("rm", "-r", cache)),),
            files={cache: None},
        )
