"""Interleaves gpuup's commands, faults and a user's work at random, and checks after each that nothing is lost.

Run it for longer with `python -m tests.steps.random_work FIRST_SEED SEEDS ACTIONS`. Where `unshare` works, the
projects lie on a small file system that is really filled. Elsewhere a limit on the size of files stands in for that.
"""

import importlib
import io
import os
import pkgutil
import random
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout, suppress
from itertools import count
from pathlib import Path

import pytest
from uv import find_uv_bin

import gpuup
from gpuup.cli.main import execute
from gpuup.report.terminal import Terminal
from gpuup.steps.change import Change
from gpuup.steps.journal import history, unfinished_change
from gpuup.steps.uv import run_uv
from gpuup.support.errors import GpuupError
from gpuup.support.files import write_atomically
from tests.helpers import environments
from tests.helpers.fake_engine import FakeEngine
from tests.helpers.fake_frameworks import fake_jax
from tests.helpers.index import make_wheel
from tests.helpers.trees import contents, packages_state
from tests.source_builds.stand_ins import BuildFolder

OWN_MOUNTS = ("unshare", "--map-root-user", "--mount", "--net")
VERSIONS = ("0.6.1", "0.6.2")
WRITING = re.compile(rb"written-\d+-by-the-user")
USERS_PACKAGES = ("tables", "plots")
PLACES = (".", ".git", ".venv", ".venv/bin", ".venv/etc", ".venv/share", "image", "image/packages", "gpuup-build/demo")
PROJECT = '[project]\nname = "a"\nversion = "0"\ndependencies = []\n\n[tool.uv]\npackage = false\n'
UV_LOCK = (
    'version = 1\nrequires-python = ">=3.10"\n\n[[package]]\nname = "a"\nversion = "0"\nsource = { virtual = "." }\n'
)


def make_wheels(folder):
    check = "import jaxlib\nif jaxlib.__version__ != {!r}: BEHAVIOUR.add('import-error')\n"
    for version in VERSIONS:
        make_wheel(
            folder, "jaxlib", version, files={"jaxlib/__init__.py": f"__version__ = {version!r}", **parts(version)}
        )
        files = fake_jax("cpu", version=version, prelude=check.format(version))
        make_wheel(folder, "jax", version, files=files, requires=[f"jaxlib=={version}", "arrays"])
    make_wheel(folder, "arrays", "1")
    make_wheel(folder, "tables", "1", requires=["arrays"])
    make_wheel(folder, "plots", "1")


def parts(version):
    return {f"jaxlib/v{version}/part{number}.py": "#" * 5000 for number in range(12)}


class Work:
    """One seed's projects, on `disk`. Tools and caches lie in `tools`."""

    def __init__(self, seed, disk, tools, builds):
        self.random = random.Random(seed)
        self.disk, self.tools, self.builds = disk, tools, builds
        self.project = disk / "project"
        self.project.mkdir()
        write_atomically(disk / "elsewhere/pyproject.toml", PROJECT)
        self.numbers = count()
        self.tally = Counter()
        self.steps = []
        self.waiting = []
        # uv links from a cache on the same disk, and copies from any other.
        os.environ["UV_CACHE_DIR"] = str(self.random.choice([disk, tools]) / "uv-cache")
        if self.random.random() < 0.3:
            (self.project / "pyproject.toml").write_text(PROJECT)
            (self.project / "uv.lock").write_text(UV_LOCK)
        if self.random.random() < 0.5:
            self.uv("venv", "--no-project", "--python", sys.executable, self.prefix)

    @property
    def prefix(self):
        return self.project / ".venv"

    def act(self):
        commands = {self.install: 7, self.undo: 5, self.repair: 1, self.build: 2, self.image: 2}
        users = {self.add_file: 4, self.edit_file: 4, self.remove_file: 1, self.change_package: 2, self.copy_project: 1}
        if not self.waiting:  # Each round holds every action, in a new order.
            self.waiting = list(Counter(commands | users).elements())
            self.random.shuffle(self.waiting)
        action = self.waiting.pop()
        self.tally[action.__name__] += 1
        action()

    def install(self):
        had, before, outside = history(self.prefix), packages_state(self.project), contents(self.disk / "elsewhere")
        was_unfinished = unfinished_change(self.prefix)
        verb = self.random.choice(["install", "bare-install", "bare-install", "bare-install"])
        status = self.gpuup(verb, f"jax=={self.random.choice(VERSIONS)}", "--cpu", "--yes", *self.sources)
        is_new = history(self.prefix)[-1:] != had[-1:]
        if status == 0 and is_new and not was_unfinished and self.random.random() < 0.4:
            assert self.gpuup("undo", fault=self.random.choice([None, "full disk"]), room=0) == 0, "undo failed"
            after = packages_state(self.project)
            assert files(after) == files(before), (
                f"undo left {sorted(files(after).items() ^ files(before).items())[:4]}"
            )
            assert contents(self.disk / "elsewhere") == outside
            self.tally["exact round trips"] += 1

    def undo(self):
        self.gpuup("undo")

    def repair(self):
        self.pip("install", "--no-deps", f"jaxlib=={self.random.choice(VERSIONS)}")
        self.gpuup("doctor", "--fix", "--yes", *self.sources)

    def build(self):
        self.gpuup(*self.builds.words("demo", "--source", self.tools / "demo", "--", self.random.randrange(3)))

    def image(self):
        wanted = f"jax=={self.random.choice(VERSIONS)}"
        self.gpuup("image", "build", wanted, "--cpu", "--no-build", "-o", "image", *self.sources)

    def add_file(self):
        folders = [path for path in self.paths() if path.is_dir() and not path.is_symlink()]
        places = self.random.choice([folders, [self.project / name for name in PLACES if self.exists(name)]])
        path = self.random.choice(places or [self.project]) / f"mine{next(self.numbers)}.txt"
        self.steps.append(f"add {path}")
        write_atomically(path, self.writing())

    def edit_file(self):
        if (path := self.some_file()) and path.name != "uv.lock":  # uv itself drops comments from that file.
            self.steps.append(f"edit {path}")
            if path.stat().st_nlink == 1 and self.random.random() < 0.5:
                with path.open("ab") as file:
                    file.write(self.writing())
            else:  # Writing through a hard link would edit uv's cache too.
                write_atomically(path, path.read_bytes() + self.writing())

    def remove_file(self):
        if (path := self.some_file()) and path.name != "pyvenv.cfg":
            self.steps.append(f"remove {path}")
            path.unlink()

    def change_package(self):
        installs = [("install", name) for name in (*USERS_PACKAGES, "jaxlib==0.6.1")]
        self.pip(*self.random.choice([*installs, *installs, ("uninstall", "tables"), ("uninstall", "jax")]))

    def copy_project(self):
        copy = self.disk / f"copy{next(self.numbers)}"
        command = ["cp", self.random.choice(["-a", "-R"]), self.project, copy]
        self.steps.append(" ".join(map(str, command)))
        subprocess.run(command, check=True)
        self.project = copy

    def gpuup(self, *words, fault="any", room=None):
        """Runs a command, perhaps with a fault, and checks what must hold after every one."""
        if fault == "any":
            fault = self.random.choice([None, None, None, "kill", "kill", "ctrl-c", "full disk"])
        moment = self.random.randrange(1, 60 if words[0] == "undo" else self.random.choice([20, 120]))
        room = self.random.randrange(120) * 4096 if room is None else room
        written, outside, packages = self.writings(), self.outside(), self.users_packages()
        in_place = [path for path in self.paths() if path.name.startswith("mine") and self.must_stay(path)]
        if not (child := os.fork()):
            self.run_in_child(list(map(str, words)), fault, moment, room)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status < 0:
            time.sleep(0.3)  # The programs that gpuup started need a moment to end.
        (self.disk / "filler").unlink(missing_ok=True)
        said = (self.tools / "output").read_text(errors="replace")
        self.steps.append(f"gpuup {' '.join(map(str, words[:2]))} ({fault}, {moment}, {room}) -> {status}\n{said}")
        self.tally[f"{words[0]} -> {status}"] += 1
        self.tally["the disk was full"] += bool(re.search("disk is full|No space|too large", said))
        assert "internal error" not in said, "internal error"
        assert not (lost := [written[word] for word in written.keys() - self.writings().keys()]), f"lost {lost}"
        assert not (moved := [path for path in in_place if not path.exists()]), f"moved {moved}"
        assert self.outside() == outside, "something outside the project changed"
        # A uv project has just the packages that it declares.
        assert packages <= self.users_packages() or (self.project / "uv.lock").exists(), "a user's package went"
        if words[0] == "undo" and status >= 0 and fault != "ctrl-c":
            assert status == 0 or "no change" in said or "does not exist" in said, "undo failed"
        return status

    def run_in_child(self, words, fault, moment, room):
        status = 99
        try:
            os.chdir(self.project)
            output = os.open(self.tools / "output", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
            for stream in (1, 2):
                os.dup2(output, stream)
            if fault == "full disk":
                self.fill_disk(room)
            elif fault:
                interrupt_at(moment, signal.SIGKILL if fault == "kill" else signal.SIGINT)
            status = self.bare_install(words[1]) if words[0] == "bare-install" else execute(words)
            sys.stdout.flush()
        finally:
            os._exit(status)

    def bare_install(self, requirement):
        """Makes an install's changes without its planning and proof, which take nine tenths of the time."""
        version = requirement.partition("==")[2]
        try:
            with Change(self.prefix, f"install {next(self.numbers)} {time.time()}", Terminal()) as change:
                if not (self.prefix / "pyvenv.cfg").exists():
                    with change.installing():
                        words = ["venv", "--no-project", "--allow-existing", "--python", sys.executable, self.prefix]
                        run_uv("make the environment", words, change.log)
                with change.installing({"jax": version, "jaxlib": version, "arrays": "1"}):
                    words = ["pip", "install", "--python", self.prefix, requirement, *self.sources]
                    run_uv("install", words, change.log)
                change.write(self.prefix / "pylock.bare.toml", version)
                change.write(self.project / "pylock.bare.toml", version)
        except (GpuupError, OSError, KeyboardInterrupt) as error:
            print(repr(error))
            return 1
        except Exception:
            print("internal error", traceback.format_exc())
        return 0

    def fill_disk(self, room):
        if not self.disk.is_mount():
            resource.setrlimit(resource.RLIMIT_FSIZE, (max(room // 16, 4096), resource.RLIM_INFINITY))
            return
        with suppress(OSError), (self.disk / "filler").open("wb") as filler:
            os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(self.disk).free - room)

    @property
    def sources(self):
        return ("--offline", "--find-links", self.tools / "wheels")

    def uv(self, *words):
        self.steps.append(f"uv {' '.join(map(str, words))}")
        subprocess.run([find_uv_bin(), *words], check=False, capture_output=True, cwd=self.tools)

    def pip(self, verb, *words):
        self.uv("pip", verb, "--python", self.prefix, *words, *(self.sources if verb == "install" else ()))

    def exists(self, name):
        """Tells whether a user could put a file there. An output folder of other things would rightly be refused."""
        top = name.partition("/")[0]
        return top in (".", ".git") or (self.project / top).exists()

    def must_stay(self, path):
        """Builds and images refill their folders, and installers remove metadata whole. Files there are moved."""
        return {"gpuup-build", "image"}.isdisjoint(path.parts) and ".dist-info" not in str(path)

    def paths(self):
        return [self.project / name for name in sorted(packages_state(self.project))]

    def some_file(self):
        candidates = [path for path in self.paths() if path.is_file() and not path.is_symlink()]
        # Most files belong to packages, so the few others get half of the attention.
        few = [path for path in candidates if "site-packages" not in path.parent.parent.parts]
        return self.random.choice(self.random.choice([candidates, few or candidates])) if candidates else None

    def writing(self):
        return f"\n# written-{next(self.numbers)}-by-the-user\n".encode()

    def writings(self):
        """Backups are pruned in time, so they count only until their change is finished or taken back."""
        found = contents(self.project, without=() if unfinished_change(self.prefix) else ("changes",))
        return {word: name for name, data in found.items() if isinstance(data, bytes) for word in WRITING.findall(data)}

    def outside(self):
        return contents(self.disk, without=(self.project.name, "uv-cache"))

    def users_packages(self):
        versions = environments.versions(self.prefix)
        needed = {"arrays"} if "tables" in versions else set()
        return versions.keys() & {*USERS_PACKAGES, *needed}


def files(state):
    """uv leaves its lock file in every environment that it has worked on."""
    return {name: value for name, value in state.items() if value is not None and name != ".venv/.lock"}


def interrupt_at(moment, number):
    """Sends the signal before the Nth action, or some milliseconds into the program that this action starts."""
    actions = count(1)

    def watch(event, arguments):
        if event in ("os.rename", "os.remove", "os.link", "os.rmdir", "subprocess.Popen") and next(actions) == moment:
            delay = moment % 30 / 1000 if event == "subprocess.Popen" else 0
            send = threading.Timer(delay, os.kill, (os.getpid(), number))
            send.start() if delay else os.kill(os.getpid(), number)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.addaudithook(watch)


def prepare(tools):
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        os.environ.pop(name, None)
    os.environ.update({name: str(tools / name) for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "GPUUP_CACHE_DIR")})
    os.environ.update(UV_PYTHON_DOWNLOADS="never", PIP_CONFIG_FILE=os.devnull, TMPDIR=str(tools))
    os.environ["PATH"] = f"{FakeEngine(tools / 'engine').folder}{os.pathsep}{os.environ['PATH']}"
    make_wheels(tools / "wheels")
    builds = BuildFolder(tools, pytest.MonkeyPatch(), None)
    builds.project()
    # Each command runs in a fork, which then need not import gpuup or read its catalog again.
    for module in pkgutil.walk_packages(gpuup.__path__, "gpuup."):
        if ".probes" not in module.name and "__main__" not in module.name:
            importlib.import_module(module.name)
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        execute(["install", "jax", "--cpu", "--dry-run", "--offline", "--env", str(tools / "unused")])
    return builds


def main(first_seed, seeds, actions):
    failures, tally = 0, Counter()
    with tempfile.TemporaryDirectory() as folder:
        tools, disk = Path(folder, "tools"), Path(folder, "disk")
        tools.mkdir()
        builds = prepare(tools)
        for seed in range(first_seed, first_seed + seeds):
            disk.mkdir()
            if "OWN_MOUNTS" in os.environ:
                subprocess.run(["mount", "-t", "tmpfs", "-o", "size=48m", "tmpfs", disk], check=True)
            work = Work(seed, disk, tools, builds)
            try:
                for _ in range(actions):
                    work.act()
            except AssertionError as error:
                failures += 1
                print(f"=== Seed {seed}: {error}", *work.steps[-8:], sep="\n", flush=True)
            else:
                print(f"Seed {seed} lost nothing.", flush=True)
            tally += work.tally
            if disk.is_mount():
                subprocess.run(["umount", "--lazy", disk], check=True)
            shutil.rmtree(disk)
    print(f"{failures} of {seeds} seeds failed.", *(f"{tally[name]:5} {name}" for name in sorted(tally)), sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    trial = [*OWN_MOUNTS, "mount", "-t", "tmpfs", "tmpfs", tempfile.gettempdir()]
    if (
        "OWN_MOUNTS" not in os.environ
        and shutil.which("unshare")
        and subprocess.run(trial, check=False).returncode == 0
    ):
        command = [*OWN_MOUNTS, sys.executable, "-m", "tests.steps.random_work", *sys.argv[1:]]
        os.execvpe(command[0], command, {**os.environ, "OWN_MOUNTS": "1"})
    sys.exit(main(*map(int, sys.argv[1:])))
