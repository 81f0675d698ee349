"""Building with ROCm."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from gpuup.build.findings import finding
from gpuup.build.sdk import Refusal, Sdk
from gpuup.catalog.build_needs import rocm_line, rocm_lines
from gpuup.catalog.finding import Finding
from gpuup.extensions import hip_layout
from gpuup.process.run import run
from gpuup.support.files import text_of
from gpuup.support.text import matches, version_numbers
from gpuup.survey.snapshot import Snapshot


class RocmSdk(Sdk, frozen=True, kw_only=True):
    vendor = "amd"

    @classmethod
    def at(cls, root: str, here: Snapshot) -> Sdk | None:
        banner = hip_layout.hipcc_banner(root)
        texts = [text_of(f"{root}/.info/version")]
        texts += [toolkit.version or "" for toolkit in here.toolkits if os.path.realpath(toolkit.path) == root]
        # HIP's own version is the last resort, since it has not followed the release's since ROCm 10.
        texts += re.findall(r"HIP version: (\d+\.\d+)", banner)
        version = next((found[0] for text in texts if (found := re.match(r"\d+\.\d+(\.\d{1,2}\b)?", text))), None)
        return cls(root=root, version=version, clang=hip_layout.clang_behind(root, banner)) if version else None

    @classmethod
    def assumed(cls, version: str) -> Sdk:
        line = rocm_line(version)
        image = line.image if line else ""
        return cls(root="/opt/rocm", version=version, found=False, clang="/opt/rocm/llvm/bin/clang", image=image)

    @classmethod
    def releases(cls, targets: Sequence[str]) -> list[Sdk]:
        return [cls.assumed(line.image_version) for line in rocm_lines() if line.image]

    @classmethod
    def packaged_roots(cls) -> list[str]:
        launcher = shutil.which("rocm-sdk")
        return run([launcher, "path", "--root"], timeout=300).stdout.splitlines()[-1:] if launcher else []

    def refusals(self, targets: Sequence[str]) -> list[Refusal]:
        line = rocm_line(self.version)
        return [
            Refusal("rocm-dropped-gpu", f"The runtime of {self.title} refuses {target}, whatever is rebuilt", "ROCm 6")
            for target in targets
            if line and matches(target, line.rejects)
        ]

    def unserved(self, targets: Sequence[str]) -> list[str]:
        line = rocm_line(self.version)
        return [target for target in targets if line and not matches(target, line.serves)]

    def cautions(self, targets: Sequence[str]) -> list[Finding]:
        summary = "ROCm's libraries are reported to give wrong numbers on gfx803"
        evidence = ["The rocblas recipe applies the known remedy for matrix products. It may not be enough."]
        fix = "Let --test, --install or --tag compare the result with the CPU. Further cures go in by --patch."
        return [finding("gfx803-wrong-results", summary, evidence, fix, (), "warning")] if "gfx803" in targets else []

    def variables(self, targets: Sequence[str]) -> dict[str, str]:
        layout = hip_layout.layout_variables(self.root, self.clang) if self.found else {}
        return hip_layout.hip_variables(self.root, targets) | layout

    def placeholders(self, targets: Sequence[str], shims: Path) -> dict[str, str]:
        wrapper, major = f"{self.root}/bin/amdclang++", version_numbers(self.version)[0]
        has_language = not self.found or hip_layout.has_language_package(self.root)
        return {
            "rocm": self.root,
            "hipcc": self.compiler,
            "hip_clang": self.clang,
            "hip_clangxx": "clang++".join(self.clang.rsplit("clang", 1)),
            "hip_cxx": wrapper if not self.found or os.path.exists(wrapper) else self.compiler,
            "hip_language_root": self.root if has_language else str(shims),
            "jax_rocm": "60" if major <= 6 else str(major),  # JAX's plugins are named so.
        }

    def shims(self) -> dict[str, str]:
        return hip_layout.cmake_shims(self.root)

    def kernel_options(self, targets: Sequence[str]) -> list[str]:
        options = ["-x", "hip", "-include", "hip/hip_runtime.h", "-fPIC"]
        return [*options, *(f"--offload-arch={target}" for target in targets)]
