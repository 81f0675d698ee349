import fcntl
import os
import signal
import sys

import pytest
from filelock import FileLock

from gpuup.support import secrets
from tests.helpers.command import Ran, run_gpuup
from tests.helpers.real_parts import REAL_CACHE, SHARED, real_environment

GPU_VARIABLE_PREFIXES = ("HSA_", "HIP_", "ROCR_", "JAX_", "XLA_", "SLURM_", "GPUUP_CATALOG")


def pytest_configure():
    """A shell's background jobs ignore Ctrl-C, and the commands that the tests interrupt would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def isolated_user(request, tmp_path_factory, monkeypatch):
    """Keeps the developer's settings, environments and GPU variables out of the tests."""
    home = tmp_path_factory.mktemp("user")
    monkeypatch.setattr(secrets, "_remembered", set())  # A command's process starts with none.
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / "config"))
    monkeypatch.setenv("XDG_STATE_HOME", str(home / "state"))
    monkeypatch.setenv("GPUUP_CACHE_DIR", str(home / "cache"))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    if {"vendors", "engine"} & set(request.fixturenames):
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        for name in ("PIP_FIND_LINKS", "PIP_EXTRA_INDEX_URL", "PIP_CONSTRAINT"):
            monkeypatch.delenv(name, raising=False)
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "CONDA_DEFAULT_ENV"):
        monkeypatch.delenv(name, raising=False)
    if "frameworks_env" in request.fixturenames:  # or every process would compile the frameworks' source anew
        monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    if not request.node.get_closest_marker("gpu"):
        for name in [name for name in os.environ if name.startswith(GPU_VARIABLE_PREFIXES)]:
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def gpu_turn(request, tmp_path_factory):
    """Lets the GPU tests of all workers run side by side, except those that are marked `alone`."""
    if not request.node.get_closest_marker("gpu"):
        yield
        return
    folder = tmp_path_factory.getbasetemp().parent
    with open(folder / "gpu.lock", "a") as gpu:
        with FileLock(folder / "gpu-queue.lock"):  # Later tests must not overtake one that waits to be alone.
            fcntl.flock(gpu, fcntl.LOCK_EX if request.node.get_closest_marker("alone") else fcntl.LOCK_SH)
        yield


@pytest.fixture
def gpuup(tmp_path):
    """Runs the real command in an empty working folder."""

    def run(*arguments, **options):
        return run_gpuup(*arguments, **{"cwd": tmp_path, **options})

    return run


@pytest.fixture
def vendors(tmp_path_factory, monkeypatch):
    """Package indexes on loopback, in place of all others."""
    from tests.helpers.vendors import Vendors

    with Vendors(tmp_path_factory.mktemp("vendors") / "indexes") as served:
        for name in ("UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS", "PIP_INDEX_URL"):
            monkeypatch.delenv(name, raising=False)
        for name, value in served.variables().items():
            monkeypatch.setenv(name, value)
        yield served


@pytest.fixture
def engine(tmp_path_factory, monkeypatch):
    """Stand-ins for `docker` and `podman`, first on PATH."""
    from gpuup.container.engine import CERTIFICATE_VARIABLES
    from tests.helpers.fake_engine import FakeEngine

    fake = FakeEngine(tmp_path_factory.mktemp("engine") / "bin")
    monkeypatch.setenv("PATH", f"{fake.folder}{os.pathsep}{os.environ['PATH']}")
    for name in (*CERTIFICATE_VARIABLES, "GPUUP_ENGINE_ARGS", "PIP_INDEX_URL", "UV_DEFAULT_INDEX", "NO_COLOR"):
        monkeypatch.delenv(name, raising=False)
    return fake


@pytest.fixture
def here(tmp_path, monkeypatch, capfd):
    """Runs the command in this process, which is quicker, in an empty working folder."""
    from gpuup.cli.main import execute

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capfd.readouterr()
        status = execute([str(argument) for argument in arguments])
        ran = Ran(status, *capfd.readouterr(), arguments)
        assert "internal error" not in ran.stderr, ran.stderr
        return ran

    return run


@pytest.fixture(scope="session")
def shared():
    """Reference data that is not part of the project."""
    if not SHARED.is_dir():
        pytest.skip("no ../shared folder")
    return SHARED


@pytest.fixture(scope="session")
def frameworks_env():
    """A real environment with torch, JAX, TensorFlow and ONNX Runtime, for heavy tests. Do not change it."""
    packages = ("torch", "jax", "tensorflow", "onnxruntime", "onnx", "safetensors")
    return real_environment(REAL_CACHE / "frameworks", packages)


@pytest.fixture(scope="session")
def cuda_env():
    """A real environment with the CUDA builds of torch and JAX, for heavy tests. Do not change it."""
    return real_environment(REAL_CACHE / "cuda", ("torch", "jax[cuda13]"))


@pytest.fixture(scope="session")
def gpu_python():
    """The interpreter whose frameworks the GPU tests use."""
    return os.environ.get("GPUUP_TEST_PYTHON", sys.executable)


@pytest.fixture(scope="session")
def gpu_base(gpu_python, tmp_path_factory):
    """One environment with that interpreter's torch and JAX, which the tests of all workers clone. Do not change it."""
    from tests.helpers.gpu_faults import base_environment

    folder = tmp_path_factory.getbasetemp().parent / f"base-{os.environ.get('PYTEST_XDIST_TESTRUNUID', os.getpid())}"
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            base_environment(gpu_python, folder)
    return folder
