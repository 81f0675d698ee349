"""Building with CUDA."""

from collections.abc import Sequence
from pathlib import Path

from gpuup.build.sdk import Refusal, Sdk
from gpuup.catalog.targets import target_info, target_version, toolkit_serves
from gpuup.support.text import version_numbers
from gpuup.survey.environment.programs import program_at
from gpuup.survey.snapshot import Snapshot

_USUAL_VERSION = "13.0"


class CudaSdk(Sdk, frozen=True, kw_only=True):
    vendor = "nvidia"
    library_folder = "lib64"

    @classmethod
    def at(cls, root: str, here: Snapshot) -> Sdk | None:
        nvcc = program_at(f"{root}/bin/nvcc")
        return cls(root=root, version=nvcc.version) if nvcc and nvcc.version else None

    @classmethod
    def releases(cls, targets: Sequence[str]) -> list[Sdk]:
        infos = [target_info(target) for target in targets]
        bounds = [*(info.last_toolkit for info in infos), _USUAL_VERSION, *(info.first_toolkit for info in infos)]
        releases = (cls.assumed(version) for version in bounds if version)
        return [next((sdk for sdk in releases if not sdk.refusals(targets)), cls.assumed(_USUAL_VERSION))]

    def refusals(self, targets: Sequence[str]) -> list[Refusal]:
        return [self._refusal(target) for target in targets if not toolkit_serves(self.version, target)]

    def variables(self, targets: Sequence[str]) -> dict[str, str]:
        return {"CUDA_HOME": self.root, "CUDACXX": self.compiler}

    def placeholders(self, targets: Sequence[str], shims: Path) -> dict[str, str]:
        capabilities = [target_version(target) for target in targets]
        return {
            "cuda": self.root,
            "nvcc": self.compiler,
            "cuda_libraries": self.own_libraries,
            "cuda_capabilities": ";".join(f"{major}.{minor}" for major, minor in capabilities),
            "cuda_architectures": ";".join(f"{major}{minor}" for major, minor in capabilities),
        }

    def kernel_options(self, targets: Sequence[str]) -> list[str]:
        codes = (f"-gencode=arch={target.replace('sm_', 'compute_')},code={target}" for target in targets)
        return ["-Xcompiler=-fPIC", "-cudart=none", *codes]

    def _refusal(self, target: str) -> Refusal:
        info, summary = target_info(target), f"{self.title} cannot compile for {target}"
        if version_numbers(self.version) < version_numbers(info.first_toolkit or "0"):
            return Refusal("nvcc-too-old-for-gpu", summary, f"CUDA {info.first_toolkit} or newer")
        return Refusal("nvcc-dropped-gpu", summary, f"CUDA {info.last_toolkit}")
