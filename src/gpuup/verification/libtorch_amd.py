"""What CMake must be told of ROCm and AMD's GPUs to build against a libtorch."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuup.survey.machine.facts import Toolkit
from gpuup.survey.selection import effective_target, effective_variables, select_gpus
from gpuup.survey.snapshot import Snapshot


def build_variables(
    prefix: Path, snapshot: Snapshot, toolkits: Sequence[Toolkit], variables: Mapping[str, str]
) -> dict[str, str]:
    """Return the GPUs' targets and the place of ROCm: the environment's own, or else the first of `toolkits`."""
    folders = snapshot.environment.site_packages if snapshot.environment else ()
    sdks = filter(os.path.isdir, (os.path.join(folder, "_rocm_sdk_devel") for folder in folders))
    gpus = [gpu for gpu in select_gpus(snapshot) if gpu.vendor == "amd"]
    targets = {effective_target(gpu, effective_variables(snapshot)) for gpu in gpus}
    system = toolkits[0].path if toolkits else ""
    found = {
        "ROCM_PATH": next(sdks, system),
        "PATH": system and os.path.join(system, "bin"),
        "PYTORCH_ROCM_ARCH": ";".join(sorted(filter(None, targets))),
    }
    return {name: value for name, value in found.items() if value}
