"""`gpuup image run`: the command line that starts an image with the GPUs that it was built for."""

import os
import sys
from collections.abc import Sequence
from functools import cache

from gpuup.container.devices import SUPPORT, gpu_options
from gpuup.container.engine import Engine, Mount
from gpuup.container.labels import Purpose, read_purpose
from gpuup.container.order import WORKING_FOLDER
from gpuup.container.proof import ImageChecks, verify_arguments
from gpuup.support.dialog import Dialog
from gpuup.support.errors import GpuupError, NoGpuError
from gpuup.survey.machine.facts import Gpu
from gpuup.survey.selection import gpus_to_use, select_gpus
from gpuup.survey.snapshot import Snapshot


def purpose_of(tag: str, engine: Engine, *, must_exist: bool) -> Purpose:
    if must_exist:
        engine.require()
    labels = engine.labels_of(tag, must_answer=must_exist)
    if labels is None and must_exist:
        hint = "Build one with `gpuup image build FRAMEWORK`, or name another with --tag."
        raise GpuupError(f"{engine.name} has no image {tag}", hint=hint, code="no-image")
    return read_purpose(labels or {}, tag)


def gpus_for(
    tag: str, purpose: Purpose, snapshot: Snapshot, devices: Sequence[str], engine: Engine, dialog: Dialog
) -> tuple[Gpu, ...]:
    """Return the GPUs that the image serves among those chosen, and refuse to start it on any other."""
    hint = "Build an image for this machine with `gpuup image build`, or pass --cpu to start this one without a GPU."
    if purpose.vendor == "cpu":
        if devices or (purpose.lacked_gpu and any(not gpu.integrated for gpu in snapshot.gpus)):
            raise GpuupError(
                f"{tag} holds CPU builds, so it cannot use this machine's GPU", hint=hint, code="image-does-not-serve"
            )
        return ()
    if not (devices or purpose.vendor or snapshot.gpus):
        return ()
    chosen = gpus_to_use(snapshot, devices) if devices else select_gpus(snapshot)
    usable = [gpu for gpu in chosen if gpu.runtime_index is not None]
    gpus = [gpu for gpu in usable if devices or purpose.vendor in (None, gpu.vendor)]
    built_for = f"this image is for {' '.join(purpose.targets) or 'a GPU'}"
    if not gpus:
        why = "`gpuup doctor` says why. " if snapshot.gpus and not usable else ""
        raise NoGpuError(f"{built_for}, and no such GPU is at hand", hint=f"{why}Pass --cpu to start it without one.")

    @cache
    def has_kernels(target: str) -> bool:
        checks = ImageChecks(engine=engine, image=tag, frameworks=purpose.frameworks, gpus=tuple(gpus))
        answers = [checks.kernels(framework, [target], snapshot, dialog) for framework in purpose.frameworks]
        return bool(answers) and all(answer and answer[0].serves for answer in answers)

    def is_served(gpu: Gpu) -> bool:
        if purpose.vendor not in (None, gpu.vendor):
            return False
        if not purpose.targets or gpu.target in purpose.targets:
            return True
        return not SUPPORT[gpu.vendor].has_overrides and gpu.target is not None and has_kernels(gpu.target)

    served = tuple(filter(is_served, gpus))
    for other in (gpu for gpu in gpus if gpu not in served):
        if devices or not served:
            raise GpuupError(
                f"{built_for}, and does not serve the {other.name} ({other.target})",
                hint=hint,
                code="image-does-not-serve",
            )
        dialog.note(f"The {other.name} is left out: {built_for}.")
    return served


def start_command(
    tag: str,
    command: Sequence[str],
    *,
    snapshot: Snapshot,
    gpus: Sequence[Gpu],
    purpose: Purpose,
    engine: Engine,
    verify_options: Sequence[str] = (),
) -> list[str]:
    """Return the engine's command. With no `command` it verifies, and the working folder is then left out."""
    options = ["--pull=never", *gpu_options(snapshot, gpus, engine)]
    if sys.stdin.isatty() and sys.stdout.isatty() and "--json" not in verify_options:
        options.append("--tty")
    variables: dict[str, str | None] = {"NO_COLOR": None} if os.environ.get("NO_COLOR") else {}
    if snapshot.origin == "live" and (as_user := engine.own_files_options()):
        # The image knows no such user, and libraries that look one up for their caches would fail.
        options += as_user
        variables |= {"HOME": "/tmp", "USER": snapshot.host.user or "user"}
    if command:
        options += ["--interactive", f"--workdir={WORKING_FOLDER}"]
    else:
        options.append("--entrypoint=gpuup")
    return engine.run_command(
        tag,
        command or [*verify_arguments(purpose.frameworks, on_gpu=bool(gpus)), *verify_options],
        mounts=[Mount(source=os.getcwd(), target=WORKING_FOLDER)] if command else [],
        variables=variables,
        options=options,
    )
