"""What CMake is told of the toolkits, on synthetic machines."""

from msgspec.structs import replace

from gpuup.survey.machine.facts import Toolkit
from gpuup.verification.libtorch import _build_variables
from tests.helpers.gpu_code import write
from tests.helpers.machines import machine


def test_a_radeon_gets_the_newest_rocm_and_its_own_target(tmp_path):
    toolkits = tuple(Toolkit(kind="rocm", path=f"/opt/rocm-{each}", version=each) for each in ("6.4", "7.2", "5.7"))
    snapshot = replace(machine("RX 6800"), origin="live", toolkits=toolkits)
    assert _build_variables(tmp_path, snapshot, {"PATH": "/bin"}) == {
        "PATH": "/bin:/opt/rocm-7.2/bin",
        "ROCM_PATH": "/opt/rocm-7.2",
        "PYTORCH_ROCM_ARCH": "gfx1030",
    }
    assert _build_variables(tmp_path, snapshot, {"ROCM_PATH": "/mine"})["ROCM_PATH"] == "/mine"


def test_a_cuda_build_gets_the_toolkit_of_its_own_major_version(tmp_path):
    toolkits = tuple(Toolkit(kind="cuda", path=str(tmp_path / each), version=each) for each in ("13.0", "12.8"))
    for toolkit in toolkits:
        write(tmp_path / toolkit.version / "bin/nvcc")
    (tmp_path / "build-version").write_text("2.9.0+cu128")
    snapshot = replace(machine("RTX 3090"), origin="live", toolkits=toolkits)
    assert _build_variables(tmp_path, snapshot, {"PATH": "/bin"}) == {
        "PATH": "/bin",
        "CUDA_PATH": str(tmp_path / "12.8"),
        "CUDACXX": str(tmp_path / "12.8/bin/nvcc"),
    }
