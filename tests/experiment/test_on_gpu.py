"""`doctor --fix` on real faults."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tests.helpers.gpu_faults import FAULTS, PROGRAMS, stage
from tests.helpers.gpu_wheels import WHEELS

pytestmark = pytest.mark.gpu


def outcomes(staged):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(staged.outcome, PROGRAMS))


@pytest.mark.parametrize("name", FAULTS)
def test_after_the_repair_a_plain_python_uses_the_gpu(name, gpu_base, tmp_path):
    fault = FAULTS[name]
    if fault.needs_root and os.geteuid() != 0:
        pytest.skip("only root can stage this fault")
    staged = stage(fault, gpu_base, tmp_path / "staged")
    ran = staged.gpuup("doctor", "--fix", "--yes", "--json", *WHEELS)
    assert "repairs" in ran.json, ran.text
    repairs = ran.json["repairs"]
    assert bool(repairs) == bool(fault.causes), ran.stderr
    assert {repair["status"] for repair in repairs} <= {"fixed", "proven"}, ran.stderr
    lines = [line for repair in repairs for line in repair["commands"]]
    in_changed_shell = replace(staged, prefix=(*staged.prefix, "sh", "-c", "\n".join([*lines, 'exec "$@"']), "-"))
    assert outcomes(in_changed_shell) == ["gpu", "gpu"]
