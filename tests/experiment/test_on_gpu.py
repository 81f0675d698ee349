"""`doctor --fix` on real faults."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from filelock import FileLock

from tests.helpers.gpu_faults import FAULTS, PROGRAMS, Staged, base_environment, stage
from tests.helpers.gpu_wheels import WHEELS

pytestmark = pytest.mark.gpu


def outcomes(staged):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(staged.outcome, PROGRAMS))


@pytest.fixture(scope="session")
def base(gpu_python, tmp_path_factory):
    folder = tmp_path_factory.getbasetemp().parent / f"base-{os.environ.get('PYTEST_XDIST_TESTRUNUID', os.getpid())}"
    with FileLock(f"{folder}.lock"):
        if not folder.exists():  # this also leaves bytecode, for every clone to share
            assert outcomes(Staged(folder.parent, base_environment(gpu_python, folder))) == ["gpu", "gpu"]
    return folder


@pytest.mark.parametrize("name", FAULTS)
def test_after_the_repair_a_plain_python_uses_the_gpu(name, base, tmp_path):
    fault = FAULTS[name]
    if fault.needs_root and os.geteuid() != 0:
        pytest.skip("only root can stage this fault")
    staged = stage(fault, base, tmp_path / "staged")
    ran = staged.gpuup("doctor", "--fix", "--yes", "--json", *WHEELS)
    assert "repairs" in ran.json, ran.text
    repairs = ran.json["repairs"]
    assert bool(repairs) == bool(fault.causes), ran.stderr
    assert {repair["status"] for repair in repairs} <= {"fixed", "proven"}, ran.stderr
    lines = [line for repair in repairs for line in repair["commands"]]
    in_changed_shell = replace(staged, prefix=(*staged.prefix, "sh", "-c", "\n".join([*lines, 'exec "$@"']), "-"))
    assert outcomes(in_changed_shell) == ["gpu", "gpu"]
