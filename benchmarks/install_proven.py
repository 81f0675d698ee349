"""usage: python benchmarks/install_proven.py [ARGUMENT...]

Times `gpuup install torch jax` with a warm cache on this machine's GPU, its proof included, and shows where the time
goes. The baseline is a bare uv install of the same lock, followed by one product in each framework.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import GPUUP, command, medians, report

from gpuup.install.lockfile import LOCK_NAME
from gpuup.process.uv_program import uv_program

LIMIT_SECONDS = 20
ONE_PRODUCT = (
    "import torch; x = torch.ones(8, 8, device='cuda'); (x @ x).sum().item()\n"
    "import jax.numpy as jnp; y = jnp.ones((8, 8)); (y @ y).sum().item()"
)


def install(prefix: Path, arguments: list[str]) -> tuple[float, list[str]]:
    """Return the time that it takes, and the lines of its profile."""
    words = [*GPUUP, "install", "torch", "jax", "--env", str(prefix), "--require-gpu", "--json", *arguments]
    started = time.perf_counter()
    with tempfile.TemporaryFile() as answer:
        with subprocess.Popen(words, cwd=prefix.parent, stdout=answer, stderr=subprocess.PIPE, text=True) as child:
            profile = [f"{time.perf_counter() - started:6.1f} s  {line.strip()[:100]}" for line in child.stderr]
        seconds = time.perf_counter() - started
        if child.returncode:
            sys.exit("\n".join(profile))
        answer.seek(0)
        for result in json.load(answer)["results"]:
            checks = sorted(result["checks"], key=lambda check: -(check["seconds"] or 0))
            slowest = ", ".join(f"{check['name']} {check['seconds']:.1f}" for check in checks[:6])
            profile.append(f"{result['framework']}: {sum(check['seconds'] or 0 for check in checks):.1f} s; {slowest}")
    return seconds, profile


def main(*arguments: str) -> int:
    with tempfile.TemporaryDirectory() as folder:
        first, second, bare = (Path(folder, name) for name in ("first", "second", "bare"))
        install(first, list(arguments))
        seconds, profile = install(second, list(arguments))
        steps = {
            "venv": command(uv_program(), "venv", "--python", first / "bin/python", bare),
            "uv": command(uv_program(), "pip", "install", "--python", bare, "-r", first / LOCK_NAME),
            "run": command(bare / "bin/python", "-c", ONE_PRODUCT),
        }
        baseline = sum(medians(steps, runs=1, warm_ups=0).values())
    print(*profile, sep="\n")
    report("uv, and one product in each framework", baseline, baseline)
    report("gpuup install torch jax", seconds, baseline)
    print(f"{seconds:.0f} s (limit {LIMIT_SECONDS} s on an H100: {'met' if seconds <= LIMIT_SECONDS else 'MISSED'})")
    return int(seconds > LIMIT_SECONDS)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
