"""usage: python benchmarks/doctor.py PYTHON [RUNS]

Times `gpuup doctor` against cuda-doctor and gpu-doctor. PYTHON has a healthy torch and JAX on a GPU, and those two
tools installed: they look at the interpreter that runs them.
"""

import sys

from timing import GPUUP, command, medians, report

TIMES_FASTER = 5


def main(python: str, runs: str = "7") -> int:
    command(python, "-c", "import cuda_doctor, gpu_doctor")()  # a missing tool ends with 1, as one with findings does
    ours = "gpuup doctor"
    rivals = {
        "cuda-doctor": command(
            python, "-c", "from cuda_doctor.cli import main; main()", "diagnose", statuses=(0, 1, 2)
        ),
        "gpu-doctor": command(python, "-m", "gpu_doctor", "--check", statuses=(0, 1)),
    }
    seconds = medians({ours: command(*GPUUP, "doctor", "--python", python), **rivals}, runs=int(runs))
    fastest = min(seconds[name] for name in rivals)
    for name in rivals:
        report(name, seconds[name], fastest)
    return 0 if report(ours, seconds[ours], fastest, limit=1 / TIMES_FASTER) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) in (2, 3) else __doc__)
