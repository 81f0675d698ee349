"""`gpuup watch` around real processes: what they keep, and what it says of them."""

import json
import os
import pty
import signal
import subprocess
import sys
import termios
import time

import pytest

from tests.helpers.command import GPUUP
from tests.watch.trees import add_rocm_process, set_load

SPIN = "while True: pass"


@pytest.fixture
def start(tmp_path, radeons):
    """Starts `gpuup watch` on a Python program, on the simulated Radeons and in a process group of its own."""
    started = []

    def launch(program, *options, **streams):
        command = [*GPUUP, "watch", "--sysroot", radeons, "-o", "a.json", *options, "--", sys.executable, "-c", program]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
        started.append(subprocess.Popen(command, cwd=tmp_path, text=True, start_new_session=True, **streams))
        return started[-1]

    yield launch
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)


def verdict(folder):
    return json.loads((folder / "a.json").read_text())


def test_streams_and_status_are_the_programs_and_its_failure_is_explained(start, tmp_path):
    program = "import sys; print(input()); sys.stderr.write('RuntimeError: CUDA out of memory.\\n'); sys.exit(7)"
    process = start(program, stdin=subprocess.PIPE)
    stdout, stderr = process.communicate("echo\n")
    assert (process.returncode, stdout) == (7, "echo\n") and stderr.startswith("RuntimeError: CUDA out of memory.\n")
    assert verdict(tmp_path)["findings"][-1]["id"] == "gpu-out-of-memory"


def test_a_log_file_is_the_programs_own_and_only_its_new_lines_are_explained(start, tmp_path):
    (log := tmp_path / "log").write_text("RuntimeError: CUDA out of memory.\n")
    program = "import os; assert os.path.isfile('/dev/stderr'); raise RuntimeError('No HIP GPUs are available')"
    with log.open("a") as stream:
        assert start(program, stderr=stream).wait() == 1
    evidence = json.dumps(verdict(tmp_path)["findings"])
    assert "No HIP GPUs" in evidence and "out of memory" not in evidence


def test_one_pipe_keeps_both_streams_in_order(start):
    process = start("import os\nfor n in range(500): os.write(1 + n % 2, b'%d ' % n)", stderr=subprocess.STDOUT)
    assert process.communicate()[0].split()[:500] == [str(number) for number in range(500)]


def test_a_terminal_stays_one(start):
    ours, theirs = pty.openpty()
    program = "import os, sys; sys.exit(3 if all(map(os.isatty, (0, 1, 2))) and os.get_terminal_size(2) else 4)"
    assert start(program, stdin=theirs, stdout=theirs, stderr=theirs).wait() == 3
    os.close(ours)
    os.close(theirs)


def test_a_pager_gets_its_keys_at_the_error_output(start):
    ours, theirs = pty.openpty()
    program = "import os, sys, tty; tty.setcbreak(2); os.write(2, b'more'); sys.exit(3 if os.read(2, 1) == b'q' else 4)"
    process, modes = start(program, stdin=theirs, stdout=theirs, stderr=theirs), termios.tcgetattr(theirs)
    shown = b""
    while b"more" not in shown:
        shown += os.read(ours, 1024)
    while termios.tcgetattr(theirs) == modes:
        time.sleep(0.01)
    os.write(ours, b"q")
    assert (process.wait(), termios.tcgetattr(theirs)) == (3, modes)
    os.close(ours)
    os.close(theirs)


def test_a_schedulers_warning_signal_reaches_the_program(start):
    process = start(
        "import signal, sys; signal.signal(signal.SIGXCPU, lambda *_: sys.exit(5)); print(flush=True); signal.pause()"
    )
    process.stdout.readline()
    process.send_signal(signal.SIGXCPU)
    assert process.wait() == 5


def test_a_running_launcher_is_followed_until_its_children_end(here, tmp_path, radeons):
    with subprocess.Popen(["sh", "-c", "(sleep 3; touch ended) & sleep 2"], cwd=tmp_path) as job:
        here("watch", "--sysroot", radeons, "--pid", job.pid)
    assert (tmp_path / "ended").exists()


COUNTING = """
import os, signal, time
signal.signal(signal.SIGINT, lambda *_: os.write(1, b"interrupted\\n"))
time.sleep(0.3)
print("ready", flush=True)
time.sleep(600)
"""


def test_each_signal_arrives_once_and_death_by_one_is_passed_on(start, tmp_path):
    process = start(COUNTING)
    assert process.stdout.readline() == "ready\n"
    for send in (os.killpg, os.kill, os.killpg):
        send(process.pid, signal.SIGINT)
        assert process.stdout.readline() == "interrupted\n"
        time.sleep(0.4)
    process.terminate()
    assert (process.communicate()[0], process.returncode) == ("", -signal.SIGTERM)
    assert verdict(tmp_path)["exit_status"] == -signal.SIGTERM


def test_the_program_outlives_a_killed_watcher(start):
    process = start(
        "import sys; print(flush=True); input(); print('still here', file=sys.stderr)", stdin=subprocess.PIPE
    )
    process.stdout.readline()
    process.kill()
    assert process.communicate("\n")[1] == "still here\n"


def test_require_gpu_stops_a_job_on_the_cpu_and_says_so(start, tmp_path):
    process = start(SPIN, "--require-gpu", "--grace", "1", env={**os.environ, "HIP_VISIBLE_DEVICES": "-1"})
    stderr = process.communicate()[1]
    assert process.returncode == 1 and "with no work on a GPU" in stderr and "HIP_VISIBLE_DEVICES='-1'" in stderr
    assert (verdict(tmp_path)["verdict"], verdict(tmp_path)["on_gpu"]) == ("never-used-gpu", False)


@pytest.mark.heavy
def test_a_fallback_is_announced_while_the_job_runs(start):
    process = start(SPIN)
    assert "has computed on the CPU" in process.stderr.readline() and process.poll() is None


def test_work_left_in_the_background_is_not_taken_for_no_use(start, tmp_path):
    program = "import os, time\nif not os.fork(): print(os.getpid(), flush=True); os.read(0, 1)\nelse: time.sleep(0.5)"
    with (tmp_path / "log").open("w") as log:
        process = start(program, stdin=subprocess.PIPE, stderr=log)
    pid = int(process.stdout.readline())
    process.wait()
    process.stdin.close()
    assert (verdict(tmp_path)["verdict"], verdict(tmp_path)["on_gpu"]) == ("left-running", None)
    assert f"--pid {pid}`" in verdict(tmp_path)["findings"][0]["fix"]


def test_use_that_cannot_be_known_is_not_stopped_and_not_proven(start, tmp_path, radeons):
    process = start("import os; print(os.getpid(), flush=True); input()", "--require-gpu", stdin=subprocess.PIPE)
    set_load(radeons, 0, 97)
    for pid in (int(process.stdout.readline()), 1):
        add_rocm_process(radeons, pid, 0, 1 << 30)
    time.sleep(1)
    assert "not proven" in process.communicate("\n")[1] and process.returncode == 1
    assert [verdict(tmp_path)[key] for key in ("verdict", "on_gpu", "exit_status")] == ["unknown", None, 0]


ORPHAN = """
import os, sys
if not os.fork():
    if not os.fork():
        print(os.getpid(), flush=True)
        sys.stdin.read()
    os._exit(0)
sys.stdin.read()
"""


@pytest.mark.parametrize(("index", "expected"), [(0, "busy"), (1, "wrong-gpu")])
def test_an_orphans_work_on_a_simulated_radeon_is_judged(start, tmp_path, radeons, index, expected):
    process = start(ORPHAN, "--require-gpu", "-o", "a.html", stdin=subprocess.PIPE)
    set_load(radeons, index, 97)
    add_rocm_process(radeons, int(process.stdout.readline()), index, 0 if index else 1 << 30)
    time.sleep(3)
    process.communicate()
    assert (process.returncode, verdict(tmp_path)["verdict"], verdict(tmp_path)["on_gpu"]) == (0, expected, True)
    page = (tmp_path / "a.html").read_text()
    assert all(title in page for title in ("GPU use", "Power, W", "CPU")) and "<script" not in page


def test_a_running_process_is_watched_to_its_end_and_never_signalled(here, tmp_path, radeons):
    with subprocess.Popen([sys.executable, "-c", SPIN]) as job:
        ran = here("watch", "--sysroot", radeons, "--pid", job.pid, "--require-gpu", "--grace", 1, "-o", "a.json")
        is_running = job.poll() is None
        job.kill()
    assert (ran.status, is_running, verdict(tmp_path)["on_gpu"]) == (1, True, False)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((), "either a command or --pid"),
        (("--pid", 1, "--", "true"), "either a command or --pid"),
        (("--pid", 1 << 22), "no process"),
        (("--grace", 5, "--", "true"), "only for --require-gpu"),
        (("-o", "a.txt", "--", "true"), ".json or .html"),
        (("-o", "mine.json", "--", "true"), "would be overwritten"),
    ],
)
def test_bad_usage_is_refused_before_the_job_starts(here, tmp_path, arguments, words):
    (tmp_path / "mine.json").write_text('{"verdict": "mine"}')
    ran = here("watch", *arguments)
    assert ran.status == 2 and words in ran.stderr


def test_a_missing_program_is_a_clear_error(gpuup):
    ran = gpuup("watch", "--", "./absent")
    assert ran.status == 2 and "cannot run ./absent" in ran.stderr
