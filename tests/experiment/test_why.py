"""`gpuup why` on real programs in a real environment."""

import http.server
import itertools
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time

import psutil
import pytest

from gpuup.experiment import copies, symptoms, why
from gpuup.experiment.running import TrialProgram, TrialRun
from gpuup.support.dialog import SILENT
from gpuup.support.errors import DeclinedError
from gpuup.survey.environment.facts import EnvironmentChoice
from gpuup.survey.indexes.sources import Sources
from tests.helpers.command import GPUUP, run_gpuup
from tests.helpers.index import make_wheel
from tests.helpers.real_parts import require, uv
from tests.helpers.trees import contents

heavy = pytest.mark.heavy
AS_USER = ("unshare", "--map-user=1000", "--map-group=1000")
WIDTH = "import os\nint(os.environ.get('WID' + 'TH', '1'))\n"
SCRIBBLE = f"""
import os, subprocess, sys, tool
for path in ("notes.txt", "new.txt", os.path.expanduser("~/.settings"), tool.__file__):
    with open(path, "a") as file:
        file.write("# scribble")
os.remove("data.txt")
subprocess.Popen(["sleep", "987.{os.getpid()}"], start_new_session=True)
"""


class Project:
    """A user's home, working folder and environment. The package `app` needs `tool`."""

    def __init__(self, folder):
        self.folder, self.home, self.work = folder, folder / "home", folder / "home/work"
        self.wheels, self.prefix = folder / "wheels", self.work / ".venv"
        self.work.mkdir(parents=True)
        self.wheels.mkdir()
        make_wheel(self.wheels, "tool", "1.0", files={"tool/__init__.py": ""})
        make_wheel(self.wheels, "tool", "2.0", files={"tool/__init__.py": "SIZE = 2\n", "tool/part.py": ""})
        files = {"app/__init__.py": "import tool.part\nassert tool.SIZE == 2\n"}
        make_wheel(self.wheels, "app", "1.0", files=files, requires=["tool>=2"])
        uv("venv", "--quiet", "--python", sys.executable, self.prefix)
        self.install("app")
        self.site = next(self.prefix.glob("lib/*/site-packages"))
        self.variables = {"HOME": str(self.home), "PATH": f"{self.prefix}/bin:/usr/bin:/bin"}

    def install(self, *words):
        options = ("--quiet", "--no-index", "--no-cache", "--find-links", self.wheels, "--python", self.prefix)
        uv("pip", "install", *options, *words)

    def write(self, path, text):
        (self.work / path).parent.mkdir(parents=True, exist_ok=True)
        (self.work / path).write_text(text)

    def why(self, code, *options, prefix=(), **variables):
        self.write("job.py", code)
        words = (
            "why",
            "--json",
            "--yes",
            "--cpu",
            "--offline",
            "--find-links",
            self.wheels,
            *options,
            "--",
            "python",
            "job.py",
        )
        given = dict.fromkeys(os.environ) | self.variables | {"UV_CACHE_DIR": self.folder / "uv"} | variables
        return run_gpuup(*words, cwd=self.work, env=given, prefix=prefix).json


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def proved(answer):
    return [finding["summary"] for finding in answer["findings"] if finding["proved"]]


def assert_nothing_is_touched(project, search):
    for path in ("notes.txt", "data.txt", "../.settings"):
        project.write(path, "mine")
    project.write("job.py", SCRIBBLE + WIDTH)
    before = contents(project.home)
    assert search() == ["It works without WIDTH"]
    assert contents(project.home) == before
    assert not running("sleep", f"987.{os.getpid()}")


def running(*words):
    return [process for process in psutil.process_iter(["cmdline"]) if process.info["cmdline"] == list(words)]


def test_a_variable_is_proved_and_traced_to_its_line_and_its_value_is_not_shown(project):
    project.write("../.bashrc", "\nexport MODE=swordfish\n")
    answer = project.why("import os\nassert 'MODE' not in os.environ", MODE="swordfish")
    assert proved(answer) == ["It works without MODE"]
    assert ".bashrc, line 2" in answer["findings"][0]["fix"]
    assert "swordfish" not in str(answer)


def test_the_users_files_are_untouched_and_no_child_is_left(project):
    assert_nothing_is_touched(project, lambda: proved(project.why(SCRIBBLE + WIDTH, WIDTH="wide")))


@heavy
def test_copies_serve_where_there_is_no_overlay(project, monkeypatch):
    monkeypatch.setattr("gpuup.experiment.why.contain", copies.Copies)
    monkeypatch.chdir(project.work)

    def search():
        program = why.program_of(("python", "job.py"), EnvironmentChoice(), project.variables | {"WIDTH": "wide"})
        return [finding.summary for finding in why.find_why(program, Sources(), SILENT, cpu=True, ask=False).findings]

    assert_nothing_is_touched(project, search)


@heavy
def test_it_works_for_a_user_who_is_not_root(project):
    require("unshare")
    assert_nothing_is_touched(project, lambda: proved(project.why(SCRIBBLE + WIDTH, prefix=AS_USER, WIDTH="wide")))


def test_a_value_that_the_error_quotes_or_that_only_looks_like_a_path_is_not_shown(project):
    answer = project.why("import os\nint(os.environ.get('KIND', '1'))", KIND="/K7MDENGbPxRfiCY")
    assert (proved(answer), "K7MDENG" in str(answer)) == (["It works without KIND"], False)


@heavy
def test_start_up_code_is_blamed_and_not_the_activation_that_it_looks_at(project):
    project.write(
        "../kit/sitecustomize.py", "import os\nif 'VIRTUAL_ENV' in os.environ: os.environ['WID' + 'TH'] = 'w'"
    )
    answer = project.why(WIDTH, VIRTUAL_ENV=project.prefix, PYTHONPATH=project.home / "kit")
    assert proved(answer) == [f"It works without {project.home}/kit on PYTHONPATH"]


def test_a_service_on_a_socket_file_is_reached(project):
    with socket.socket(socket.AF_UNIX) as server, tempfile.TemporaryDirectory() as folder:
        server.bind(f"{folder}/db")
        server.listen()
        answer = project.why(f"import socket\nsocket.socket(socket.AF_UNIX).connect('{folder}/db')")
    assert answer["verdict"] == "works"


@heavy
@pytest.mark.skipif(os.getuid() != 0, reason="only root can give files to another group")
def test_a_teams_folder_can_be_written_to(project):
    project.write("runs/first/last.txt", "mine")
    subprocess.run(["chgrp", "-R", "5000", project.work / "runs"], check=True)
    code = "open('runs/first/new.txt', 'w')\nopen('runs/first/last.txt', 'w')"
    assert project.why(code, prefix=AS_USER)["verdict"] == "works"
    assert (project.work / "runs/first/last.txt").read_text() == "mine"


@heavy
def test_a_failure_that_only_the_overlay_causes_gets_no_proof(project):
    project.write("old/a.txt", "")
    answer = project.why("import os\nif os.environ.get('KEEP'): os.rename('old', 'new')", prefix=AS_USER, KEEP="1")
    assert (proved(answer), answer["findings"][0]["id"]) == ([], "cannot-be-contained")


@heavy
def test_copies_take_in_what_the_program_reads_and_run_nothing_unasked(project, monkeypatch):
    monkeypatch.setattr("gpuup.experiment.why.contain", copies.Copies)
    monkeypatch.chdir(project.work)
    for path in ("../data/x", "../more/y"):
        project.write(path, "")
    reading = "import os\nopen('../data/x'), open(os.path.expanduser('~/more/y'))"
    project.write("job.py", f"{reading}\nopen('{project.folder}/ran', 'w')")
    program = why.program_of(("python", "job.py"), EnvironmentChoice(), project.variables)
    with pytest.raises(DeclinedError):
        why.find_why(program, Sources(), SILENT, cpu=True)
    assert not (project.folder / "ran").exists()
    assert why.find_why(program, Sources(), SILENT, cpu=True, ask=False).verdict == "works"


def test_an_own_bug_gets_no_proof_but_a_list_of_what_was_ruled_out(project):
    answer = project.why("import os\nos.environ['DATA']\n[][1]", DATA="/data", COLOUR="1")
    assert (answer["verdict"], answer["findings"]) == ("unexplained", [])
    assert "without COLOUR=1" in answer["ruled_out"]


def test_a_flaky_program_is_called_flaky(project):
    statuses = itertools.cycle((500, 200, 500, 200, 200))

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response_only(next(statuses))
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        answer = project.why(f"import urllib.request as u\nu.urlopen('http://127.0.0.1:{server.server_port}')", A="1")
        server.shutdown()
    assert (answer["verdict"], answer["findings"]) == ("flaky", [])


@heavy
def test_a_change_that_skips_the_work_is_no_cure(project):
    answer = project.why("import os\nif os.environ.get('TRAIN'):\n    print([][1])\n", TRAIN="1")
    assert (proved(answer), [finding["id"] for finding in answer["findings"]]) == ([], ["no-cure"])


def test_it_asks_before_it_reruns(project):
    ran = run_gpuup("why", "--", "false", cwd=project.work, env=project.variables)
    assert (ran.status, "--yes" in ran.stderr, "network" in ran.stderr) == (1, True, True)


FAULTS = {
    "tool.py": lambda project: project.write("tool.py", ""),
    "broken.pth": lambda project: project.write(project.site / "broken.pth", "import sys; sys.modules['app'] = None"),
    "sitecustomize": lambda project: project.write(project.site / "sitecustomize.py", "import os; os._exit(3)"),
    "tool/part.py as tool 2.0": lambda project: (project.site / "tool/part.py").unlink(),
    "tool/__init__.py as": lambda project: project.write(project.site / "tool/__init__.py", "SIZE = 3\n"),
    "site-packages/tool/part": lambda project: project.write(project.site / "tool/part/__init__.py", "1 / 0"),
    "with tool==2.0 installed": lambda project: project.install("tool==1.0"),
    "tool==2.0": lambda project: uv("pip", "uninstall", "--quiet", "--python", project.prefix, "tool"),
    ".cache/app/index": lambda project: project.write("../.cache/app/index", "{"),
}
USES_ALL = """
import json, os, tempfile, app
if os.path.exists(index := os.path.expanduser("~/.cache/app/index")):
    json.load(open(index))
"""


LIBRARY = """
import contextlib, importlib.metadata, json, os, subprocess
with contextlib.suppress(ModuleNotFoundError):
    from speedups import double
for plugin in sorted(importlib.metadata.entry_points(group="jax_plugins"), key=str):
    os.environ["PLUGIN"] = plugin.value
assert os.environ.get("PLUGIN") == "library"
subprocess.run(["true"], check=True)
if os.path.exists(".compiled/index"):
    json.load(open(".compiled/index"))
"""


def add_package(project, name, files):
    make_wheel(project.wheels, name, "1.0", files=files)
    project.install(name)


def add_program(project, name, text):
    project.write(project.prefix / "bin" / name, text)
    (project.prefix / "bin" / name).chmod(0o755)


UNASKED = {
    "speedups.py": lambda project: project.write("speedups.py", "1 / 0"),
    "without fast": lambda project: add_package(project, "fast", {"speedups.py": "1 / 0"}),
    "without faster": lambda project: add_package(project, "faster", {"speedups/__init__.py": "1 / 0"}),
    "without zeal": lambda project: add_package(
        project, "zeal", {"zeal-1.0.dist-info/entry_points.txt": "[jax_plugins]\nz = zeal", "zeal.py": ""}
    ),
    "entry_points.txt": lambda project: (project.site / "library-1.0.dist-info/entry_points.txt").unlink(),
    "bin/true": lambda project: add_program(project, "true", "#!/bin/sh\nexit 1"),
    ".compiled": lambda project: project.write(".compiled/index", "{"),
}


@heavy
@pytest.mark.parametrize("cause", UNASKED)
def test_what_a_library_picks_up_unasked_is_proved(cause, project):
    plugin = {"library-1.0.dist-info/entry_points.txt": "[jax_plugins]\na = library"}
    add_package(project, "library", {"library.py": LIBRARY, **plugin})
    UNASKED[cause](project)
    (summary,) = proved(project.why("import library"))
    assert cause in summary


@heavy
def test_a_second_copy_of_a_gpu_package_is_proved(project):
    loads = "import importlib.metadata as m\nfor each in m.entry_points(group='triton.backends'): each.load()"
    make_wheel(project.wheels, "triton", "1.0", files={"triton/__init__.py": loads})
    make_wheel(project.wheels, "kernels", "1.0", requires=["triton"])
    project.install("kernels")
    backend = {"triton_xpu-1.0.dist-info/entry_points.txt": "[triton.backends]\nintel = triton.intel"}
    add_package(project, "triton-xpu", backend)
    assert proved(project.why("import triton")) == ["It works without triton-xpu"]


@heavy
def test_a_second_copy_is_not_removed_with_the_files_of_the_first(project):
    files = {"triton/__init__.py": "def launch(size):\n    assert size > 0\n"}
    falls_back = "try:\n    from triton import launch\nexcept ImportError:\n    launch = print\n"
    make_wheel(project.wheels, "triton", "1.0", files=files)
    make_wheel(project.wheels, "kernels", "1.0", files={"kernels.py": falls_back}, requires=["triton"])
    project.install("kernels")
    add_package(project, "pytorch-triton", files)
    assert proved(project.why("import kernels; kernels.launch(0)")) == []


@heavy
@pytest.mark.parametrize("cause", FAULTS)
def test_a_fault_in_the_files_is_proved(cause, project):
    FAULTS[cause](project)
    (summary,) = proved(project.why(USES_ALL))
    assert cause in summary


@heavy
def test_two_causes_are_proved_together(project):
    project.install("tool==1.0")
    assert sorted(proved(project.why(f"{WIDTH}import app", WIDTH="wide"))) == [
        "It works with tool==2.0 installed",
        "It works without WIDTH",
    ]


@heavy
def test_a_package_that_is_too_old_is_found_though_no_bound_says_so(project):
    uv("pip", "uninstall", "--quiet", "--python", project.prefix, "app")
    project.install("tool==1.0")
    assert proved(project.why("from tool import SIZE")) == ["It works with tool==2.0 installed"]


@heavy
def test_one_option_of_a_variable_is_singled_out(project):
    answer = project.why("import os\nassert 'old' not in os.getenv('XLA_FLAGS', '')", XLA_FLAGS="--a=1 --old --b=2")
    assert answer["findings"][0]["commands"] == ["export XLA_FLAGS='--a=1 --b=2'"]


@heavy
def test_a_device_that_is_bound_over_a_file_is_not_copied(project):
    require("unshare")
    project.write("zero", "")
    bound = ("unshare", "-Urm", "sh", "-c", 'mount --bind /dev/zero zero && exec "$@"', "sh")
    answer = project.why("assert open('zero', 'rb').read(1) == bytes(1)", prefix=bound)
    assert (answer["verdict"], answer["containment"]) == ("works", "overlays")


@heavy
def test_a_limit_is_proved(project):
    require("prlimit")
    answer = project.why("files = [open('job.py') for _ in range(300)]", prefix=("prlimit", "--nofile=200:"))
    assert "ulimit -n 200" in proved(answer)[0]


@heavy
@pytest.mark.parametrize(("options", "trouble"), [("size=64k", "full"), ("ro", "read-only"), ("noexec", "noexec")])
def test_a_folder_that_cannot_be_used_is_proved(options, trouble, project):
    require("unshare")
    mounted = ("unshare", "-Urm", "sh", "-c", f'mount -t tmpfs -o {options} none /dev/shm && exec "$@"', "sh")
    code = "import shutil, subprocess\nsubprocess.run([shutil.copy('/bin/bash', '/dev/shm'), '-c', ':'], check=True)"
    assert f"/dev/shm is no longer {trouble}" in proved(project.why(code, prefix=mounted))[0].replace("mounted ", "")


@heavy
@pytest.mark.parametrize(
    ("folder", "code"), [("runs", "sys.exit(os.system('touch runs/a') > 0)"), ("a/b", "open('a/b/c', 'w')")]
)
def test_a_volume_of_the_programs_own_without_inodes_is_proved(folder, code, project):
    require("unshare")
    staging = f'mkdir -p {folder} && mount -t tmpfs -o nr_inodes=1 none {folder} && exec "$@"'
    answer = project.why(f"import os, sys\n{code}", prefix=("unshare", "-Urm", "sh", "-c", staging, "sh"))
    assert f"/{folder} is no longer out of inodes" in proved(answer)[0]


@heavy
def test_a_hang_is_cured_when_a_long_program_gets_past_it(project):
    code = "import os, time\nfor n in range(9999):\n print('step', n); time.sleep(999 if 'WAIT' in os.environ else .1)"
    answer = project.why(code, "--timeout", "2", "--until", "step 2", WAIT="1")
    assert (answer["failure"], proved(answer)) == ("it hangs", ["It works without WAIT=1"])


@heavy
def test_what_cannot_be_varied_is_observed_and_not_proved(project):
    (finding, *_) = project.why("import subprocess\nsubprocess.run(['some-compiler'])")["findings"]
    assert ("some-compiler" in finding["summary"], finding["proved"]) == (True, False)


@heavy
def test_a_script_of_the_environment_runs_with_the_changed_packages_in_a_copy(project, monkeypatch):
    project.install("tool==1.0")
    project.write(project.prefix / "bin/start", f"#!{project.prefix}/bin/python\nimport app")
    shutil.copymode(sys.executable, project.prefix / "bin/start")
    monkeypatch.setattr("gpuup.experiment.why.contain", copies.Copies)
    monkeypatch.chdir(project.work)
    program = why.program_of(("start",), EnvironmentChoice(), project.variables)
    answer = why.find_why(
        program, Sources(find_links=(str(project.wheels),), offline=True), SILENT, cpu=True, ask=False
    )
    assert [variation.change for variation in answer.cure] == ["with tool==2.0 installed"]


def stopped(**facts):
    usual = {"ending": "stopped", "status": 0, "stdout": "", "stderr": "", "seconds": 40, "quiet_seconds": 1}
    return TrialRun(**{**usual, "lines": 0, "mapped": (), **facts})


@pytest.mark.parametrize(
    ("rerun", "expected"),
    [
        (stopped(lines=50, mapped=("framework", "gpu")), ""),
        (stopped(lines=50, mapped=("framework",)), symptoms.OFF_GPU),
        (stopped(ending="exited"), symptoms.OFF_GPU),
        (stopped(lines=1, quiet_seconds=39), symptoms.HANGS),
        (stopped(ending="exited", stdout="no data, skipping"), symptoms.SKIPS),
    ],
)
def test_a_rerun_is_cured_only_if_it_gets_further_on_the_gpu(rerun, expected):
    first = stopped(
        ending="exited", status=1, stdout="step 1", stderr="OSError", lines=2, seconds=3, mapped=("framework",)
    )
    program = TrialProgram(words=("train",), folder="/", variables={})
    assert symptoms.complaint(rerun, program, needs_gpu=True, first=first) == expected


@heavy
def test_no_child_outlives_a_killed_gpuup(project):
    words = (*GPUUP, "why", "--", "sh", "-c", "setsid sleep 986 & wait")
    with subprocess.Popen(words, cwd=project.work, env=project.variables | {"TMPDIR": str(project.folder)}) as gpuup:
        while gpuup.poll() is None and not running("sleep", "986"):
            time.sleep(0.1)
        (child,) = running("sleep", "986")
        gpuup.kill()
    assert psutil.wait_procs([child], timeout=20)[1] == []
