"""Each fault on a real NVIDIA GPU. GPUUP_TEST_PYTHON needs the CUDA builds of torch and JAX."""

import os

import pytest

from tests.helpers.gpu_faults import FAULTS, stage

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_doctor_names_the_fault(fault, gpu_base, tmp_path):
    if fault.needs_root and os.geteuid():
        pytest.skip("only root can hide the toolkit")
    staged = stage(fault, gpu_base, tmp_path / "fault")
    ran = staged.gpuup("doctor", "--json")
    assert tuple(found["id"] for found in ran.json["findings"] if found["severity"] == "error") == fault.causes
    assert ran.status == bool(fault.causes)
    assert (staged.outcome("torch"), staged.outcome("jax")) == (fault.torch, fault.jax)
