"""Faults to stage on a machine with an NVIDIA GPU, each in a throw-away clone of an environment with torch and JAX.

    base = base_environment(gpu_python, tmp / "base")
    staged = stage(FAULTS["stub-libcuda"], base, tmp / "stub")
    staged.gpuup("doctor", "--json"); staged.outcome("jax")

Nothing outside the given folders changes: files are hidden only inside a private mount namespace.
"""

import glob
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from gpuup.support.text import normalise_name
from gpuup.survey.environment.interpreter import read_environment
from tests.helpers.command import run_gpuup

PROGRAMS = {
    "torch": """
import torch
x = torch.ones(1, 2, 8, 8, device="cuda")
y = torch.nn.functional.conv2d(x, x[:, :, :3, :3])[0, 0]
assert (y @ y).sum().item() == 18 * 18 * 6 * 36
print("ran on gpu")
""",
    "jax": """
import os
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
import jax, jax.numpy as jnp
y = jax.jit(lambda x: jnp.sin(x @ x).sum() + jax.scipy.special.erfc(x).sum())(jnp.zeros((64, 64)))
assert y == 64 * 64
print("ran on", "cpu" if y.device.platform == "cpu" else "gpu")
""",
}
_GPU_PACKAGES = re.compile(r"torch|jax(lib|-cuda.*)?|numpy|nvidia-(?!ml-py).*")
_TOOLKITS = ("/usr/local/cuda*", "/opt/cuda*")


@dataclass
class Staged:
    folder: Path
    env: Path
    variables: dict = field(default_factory=dict)  # None unsets
    prefix: tuple = ()  # every command must start with this

    @property
    def python(self):
        return self.env / "bin" / "python"

    def files(self, pattern):
        return sorted(self.env.glob(f"lib/python*/site-packages/{pattern}"))

    def gpuup(self, *arguments, **options):
        return run_gpuup(
            *arguments, "--env", self.env, cwd=self.folder, env=self.variables, prefix=self.prefix, **options
        )

    def run(self, code, variables=None, timeout=120):
        """A plain `python`, as the user's shell would start it."""
        given = {**os.environ, **self.variables, **(variables or {})}
        given = {name: str(value) for name, value in given.items() if value is not None}
        command = [*self.prefix, self.python, "-c", code]
        try:
            return subprocess.run(
                command, env=given, cwd=self.folder, capture_output=True, text=True, timeout=timeout, check=False
            )
        except subprocess.TimeoutExpired:
            return subprocess.CompletedProcess(command, -1, "", f"no answer in {timeout} s")

    def outcome(self, framework, variables=None):
        """ "gpu", "cpu" or "fails"."""
        return outcome_of(self.run(PROGRAMS[framework], variables))


def outcome_of(done):
    return done.stdout.split()[-1] if done.returncode == 0 and "ran on" in done.stdout else "fails"


@dataclass(frozen=True)
class Fault:
    name: str
    causes: tuple[str, ...]  # the errors that doctor must name, in order; none if it is harmless
    changes: tuple[Callable[[Staged], None], ...]
    torch: str = "gpu"  # what each framework then does, as `Staged.outcome` says it
    jax: str = "gpu"
    needs_root: bool = False  # to stage it


def setting(**variables):
    return lambda staged: staged.variables.update(variables)


def deleting(*patterns):
    def change(staged):
        paths = [path for pattern in patterns for path in staged.files(pattern)]
        assert paths, f"nothing matches {patterns}"
        for path in paths:
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    return change


def truncating(pattern):
    def change(staged):
        path = staged.files(pattern)[0]
        with path.open("rb") as file:
            head = file.read(100)
        path.unlink()  # it is a hard link to the original
        path.write_bytes(head)

    return change


def ahead_on_path(pattern, *, as_text=False):
    """An empty library, or a text file, under the name of one of the environment's own."""

    def change(staged):
        name = staged.files(pattern)[0].name if "/" in pattern else pattern
        path = _library_folder(staged, "old") / name
        if as_text:
            path.write_text("not a library\n" * 10)
        else:
            _compile(path, "int nothing(void) { return 0; }")

    return change


def stub_libcuda(staged):
    target = _library_folder(staged, "toolkit") / "libcuda.so.1"
    if stubs := [path for root in _TOOLKITS for path in glob.glob(f"{root}/lib64/stubs/libcuda.so")]:
        shutil.copy(stubs[0], target)
    else:
        _compile(target, "".join(f"int {name}() {{ return 34; }}" for name in _STUB_FUNCTIONS))


_STUB_FUNCTIONS = ("cuInit", "cuDriverGetVersion", "cuGetErrorName")


def preloaded_stub(staged):
    stub_libcuda(staged)
    del staged.variables["LD_LIBRARY_PATH"]
    staged.variables["LD_PRELOAD"] = str(staged.folder / "toolkit" / "libcuda.so.1")


def shadowing_module(staged):
    (staged.folder / "scripts").mkdir()
    (staged.folder / "scripts" / "torch.py").write_text("print('my experiment')\n")
    staged.variables["PYTHONPATH"] = str(staged.folder / "scripts")


def hiding(*folders):
    """These parts of the system's toolkits, and the same of the environment's."""

    def change(staged):
        for path in (path for folder in folders for path in staged.files(f"nvidia/*/{folder}")):
            shutil.rmtree(path)
        found = {
            os.path.realpath(path) for root in _TOOLKITS for part in folders for path in glob.glob(f"{root}/{part}")
        }
        mounts = [f"mount -t tmpfs none {shlex.quote(path)}" for path in sorted(found)]
        staged.prefix = ("unshare", "--mount", "sh", "-ec", "; ".join([*mounts, 'exec "$@"']), "-")
        if "bin" in folders:
            toolkit_off_path(staged)

    return change


def toolkit_off_path(staged):
    kept = [folder for folder in os.get_exec_path() if not os.path.exists(f"{folder}/ptxas")]
    staged.variables.update(PATH=":".join(kept), CUDA_HOME=None, CUDA_PATH=None)


def _library_folder(staged, name):
    folder = staged.folder / name
    if not folder.exists():
        folder.mkdir()
        before = staged.variables.get("LD_LIBRARY_PATH", os.environ.get("LD_LIBRARY_PATH"))
        staged.variables["LD_LIBRARY_PATH"] = ":".join(filter(None, (str(folder), before)))
    return folder


def _compile(path, source):
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-", f"-Wl,-soname,{path.name}", "-o", path]
    subprocess.run(command, input=source, text=True, check=True)


def _fault(name, causes, *changes, **outcomes):
    return Fault(name, tuple(causes.split()), changes, **outcomes)


_HIDDEN, _BAD_VALUE = "visible-devices-hides-gpu", "bad-variable-value"
_NEITHER = {"torch": "fails", "jax": "cpu"}
_OLD_NVJITLINK = ahead_on_path("nvidia/*/lib/libnvJitLink.so.*")
_NO_PLUGIN = deleting("jax_cuda*", "jax_plugins")
_REMOVED_FLAG = setting(XLA_FLAGS="--xla_gpu_enable_async_collectives=true --xla_gpu_autotune_level=2")
_UNKNOWN_UUID = "GPU-12345678-1234-1234-1234-123456789abc"

_ALL = (
    _fault("healthy", ""),
    _fault("devices-empty", _HIDDEN, setting(CUDA_VISIBLE_DEVICES=""), **_NEITHER),
    _fault("devices-out-of-range", _HIDDEN, setting(CUDA_VISIBLE_DEVICES="33"), **_NEITHER),
    _fault("devices-unknown-uuid", _HIDDEN, setting(CUDA_VISIBLE_DEVICES=_UNKNOWN_UUID), **_NEITHER),
    _fault("devices-repeated", _HIDDEN, setting(CUDA_VISIBLE_DEVICES="0,0"), **_NEITHER),
    _fault("devices-word", _HIDDEN, setting(CUDA_VISIBLE_DEVICES="all"), **_NEITHER),
    _fault("devices-second-bad", "", setting(CUDA_VISIBLE_DEVICES="0,33")),
    _fault("device-order-unknown", _BAD_VALUE, setting(CUDA_DEVICE_ORDER="pci"), **_NEITHER),
    _fault("stub-libcuda", "stub-libcuda", stub_libcuda, **_NEITHER),
    _fault("preloaded-stub", "stub-libcuda", preloaded_stub, **_NEITHER),
    _fault("damaged-libcuda", "shadowed-library", ahead_on_path("libcuda.so.1", as_text=True), **_NEITHER),
    _fault("old-nvjitlink", "shadowed-library", _OLD_NVJITLINK, jax="cpu"),
    _fault("jax-platforms-cpu", "jax-platforms-cpu", setting(JAX_PLATFORMS="cpu"), jax="cpu"),
    _fault("jax-platform-name-cpu", "jax-platforms-cpu", setting(JAX_PLATFORM_NAME="cpu"), jax="cpu"),
    _fault("jax-platforms-rocm", "jax-platforms-wrong", setting(JAX_PLATFORMS="rocm"), jax="fails"),
    _fault("jax-platforms-gpu", "jax-platforms-wrong", setting(JAX_PLATFORMS="gpu"), jax="fails"),
    _fault("no-plugin", "jax-cpu-only-install", _NO_PLUGIN, jax="cpu"),
    _fault("no-pjrt", "jax-package-version-mismatch", deleting("jax_cuda*_pjrt-*", "jax_plugins"), jax="cpu"),
    _fault("no-ptxas", "ptxas-missing", hiding("bin", "nvvm"), jax="fails", needs_root=True),
    _fault("no-libdevice", "libdevice-not-found", hiding("nvvm"), jax="fails", needs_root=True),
    _fault("removed-xla-flag", "unknown-xla-flag", _REMOVED_FLAG, jax="fails"),
    _fault("xla-flag-bad-value", _BAD_VALUE, setting(XLA_FLAGS="--xla_gpu_enable_triton_gemm=no"), jax="fails"),
    _fault("xla-flag-no-dashes", _BAD_VALUE, setting(XLA_FLAGS="xla_gpu_autotune_level=2"), jax="fails"),
    _fault("jax-boolean", _BAD_VALUE, setting(JAX_ENABLE_X64="enabled"), jax="fails"),
    _fault("jax-default-device", "jax-platforms-cpu", setting(JAX_DEFAULT_DEVICE="cpu"), jax="cpu"),
    _fault("torch-logs", _BAD_VALUE, setting(TORCH_LOGS="dynamo,verbose"), torch="fails"),
    _fault("memory-fraction", _BAD_VALUE, setting(XLA_PYTHON_CLIENT_MEM_FRACTION="50%"), jax="cpu"),
    _fault("allocator-value", _BAD_VALUE, setting(PYTORCH_CUDA_ALLOC_CONF="expandable_segments:true"), torch="fails"),
    _fault("allocator-option", _BAD_VALUE, setting(PYTORCH_CUDA_ALLOC_CONF="max_split_size:128"), torch="fails"),
    _fault("forced-jit", _BAD_VALUE, setting(CUDA_FORCE_PTX_JIT="1"), torch="fails", jax="fails"),
    _fault("module-shadowed", "module-shadowed", shadowing_module, torch="fails"),
    _fault("deleted-cusparselt", "cuda-lib-not-found", deleting("nvidia/cusparselt/lib/*.so.*"), torch="fails"),
    _fault("truncated-torch", "broken-install", truncating("torch/lib/libtorch_cuda.so"), torch="fails"),
    _fault(
        "cudnn-part-shadowed",
        "shadowed-library shadowed-library",
        ahead_on_path("nvidia/cudnn/lib/libcudnn_graph.so.*"),
        torch="fails",
        jax="fails",
    ),
    _fault("harmless-cudnn", "", ahead_on_path("nvidia/cudnn/lib/libcudnn.so.*")),
    _fault("harmless-cublas", "", ahead_on_path("nvidia/*/lib/libcublas.so.*", as_text=True)),
    _fault("harmless-cudart", "", ahead_on_path("nvidia/*/lib/libcudart.so.*")),
    _fault("harmless-cublaslt", "", ahead_on_path("nvidia/*/lib/libcublasLt.so.*")),
    _fault("harmless-jax-devices", "", setting(JAX_CUDA_VISIBLE_DEVICES="33")),  # JAX does not read it
    _fault("harmless-toolkit-off-path", "", toolkit_off_path),
    _fault("harmless-stale-toolkit", "", setting(CUDA_HOME="/nowhere/cuda-11.8", CUDA_ROOT="/nowhere/cuda-11.8")),
    _fault(
        "harmless-tuning",
        "",
        setting(
            JAX_PLATFORMS="cuda,cpu",
            XLA_FLAGS="--xla_force_host_platform_device_count=2 --xla_gpu_enable_triton_gemm",
            PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True,max_split_size_mb:128",
            CUDA_VISIBLE_DEVICES="0",
            TORCH_LOGS="+dynamo,graph_breaks",
            JAX_ENABLE_X64="0",
        ),
    ),
    _fault(
        "two-hidden-and-no-plugin",
        f"{_HIDDEN} jax-cpu-only-install",
        setting(CUDA_VISIBLE_DEVICES=""),
        _NO_PLUGIN,
        **_NEITHER,
    ),
    _fault(
        "two-stub-and-flag", "stub-libcuda unknown-xla-flag", stub_libcuda, _REMOVED_FLAG, torch="fails", jax="fails"
    ),
    _fault(
        "two-platforms-and-nvjitlink",
        "jax-platforms-cpu shadowed-library",
        setting(JAX_PLATFORMS="cpu"),
        _OLD_NVJITLINK,
        jax="cpu",
    ),
)
FAULTS = {fault.name: fault for fault in _ALL}


def stage(fault, base, folder, *, clone=True):
    """Only a fault that changes no file of the environment may do without a clone."""
    folder.mkdir(parents=True)
    if clone:
        subprocess.run(["cp", "-al", base, folder / "env"], check=True)
    staged = Staged(folder, folder / "env" if clone else base)
    for change in fault.changes:
        change(staged)
    return staged


def base_environment(python, folder):
    """A venv with only the torch and JAX of `python`, on the file system where the clones will be."""
    source = read_environment(Path(python))
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
    site = next(Path(folder).glob("lib/python*/site-packages"))
    wanted = [found for found in source.distributions if _GPU_PACKAGES.fullmatch(found.name)]
    for package in wanted:  # grows as it goes
        names = {normalise_name(re.match(r"[\w.-]+", text)[0]) for text in package.requires if "extra" not in text}
        wanted += [found for found in source.distributions if found.name in names and found not in wanted]
    files = {
        (Path(package.location).parent, name)
        for package in wanted
        for line in Path(package.location, "RECORD").read_text().splitlines()
        if not (name := line.rsplit(",", 2)[0]).startswith("..")
    }
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda file: link_or_copy(file[0] / file[1], site / file[1]), files))
    # The clones share the bytecode. Packages hold some files that do not compile.
    subprocess.run([python, "-m", "compileall", "-qq", "-j0", site], check=False)
    return Path(folder)


def link_or_copy(source, target):
    if source.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(source, target)
        except OSError:
            shutil.copy2(source, target)
