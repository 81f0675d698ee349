"""usage: python benchmarks/doctor_change.py OTHER_SRC PYTHON [RUNS]

Times this `gpuup doctor` against that of another commit, whose `src` folder is OTHER_SRC. Both look at PYTHON.
"""

import sys

from timing import ROOT, command, medians, report


def main(other: str, python: str, runs: str = "21") -> int:
    doctor = (sys.executable, "-m", "gpuup", "doctor", "--python", python)
    sources = {"the other commit": other, "this one": str(ROOT / "src")}
    jobs = {name: command(*doctor, variables={"PYTHONPATH": source}) for name, source in sources.items()}
    theirs, ours = medians(jobs, runs=int(runs)).values()
    report("the other commit", theirs, theirs)
    return 0 if report("this one", ours, theirs, limit=1) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) in (3, 4) else __doc__)
