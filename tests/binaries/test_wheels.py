"""Wheels on disk, and on servers on loopback."""

import functools
import hashlib
import os
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gpuup.binaries import remote
from gpuup.binaries.scan import scan
from gpuup.binaries.verdict import judge, judge_wheels
from tests.helpers import gpu_code as code
from tests.helpers.index import Index

ROCM_FILES = {
    "torch/lib/libtorch_hip.so": code.library(["gfx900", "gfx1030"]),
    **code.rocblas_files("torch/lib", ["gfx1030"]),
}


@pytest.fixture
def index(tmp_path):
    with Index(tmp_path) as serving:
        yield serving


@pytest.fixture
def server_without_ranges(tmp_path):
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def publish(index, name, files, version="1.0", **wheel):
    return f"{index.url}/whl/{index.add('whl', name, version, files=files, **wheel).name}"


def test_a_local_wheel_is_read_in_full(index):
    large = code.elf({".hip_fatbin": code.bundle(["gfx1100"]), ".text": bytes(17 << 20)})
    inventory = scan([index.add("whl", "torch", "1.0", files={**ROCM_FILES, "torch/liblarge.so": large})])
    assert inventory.targets == ("gfx900", "gfx1030", "gfx1100")
    assert judge(inventory, "gfx1030").level == "native"
    assert not inventory.unseen


def test_a_remote_wheel_is_refused_from_its_file_list_alone(index):
    url = publish(index, "torch", {**ROCM_FILES, "torch/weights": os.urandom(4 << 20)})
    verdict = judge_wheels([url], "gfx900", framework="torch")
    assert verdict.serves is False
    assert "rocBLAS kernel files" in verdict.reason
    spans = [map(int, wanted.removeprefix("bytes=").split("-")) for _, _, wanted in index.requests]
    assert len(spans) <= 3
    assert sum(last - first for first, last in spans) < 200_000


def test_a_file_list_never_proves_a_wheel_fit(index):
    url = publish(index, "torch", ROCM_FILES)
    assert judge_wheels([url], "gfx1030").serves is None
    assert "was not read" in scan([url]).unseen[0]
    assert judge(scan([url], download=True), "gfx1030").serves


def test_a_download_is_held_to_its_checksum(index):
    wheel = index.add("whl", "torch", "1.0", files=ROCM_FILES)
    url = f"{index.url}/whl/{wheel.name}#sha256="
    assert not scan([url + hashlib.sha256(wheel.read_bytes()).hexdigest()], download=True).problems
    assert "wrong checksum" in scan([url + "0" * 64], download=True).problems[0].message


def test_metadata_rules_out_old_gpus_and_old_drivers(index):
    files = {"torch/lib/libtorch_cuda.so": code.library(["sm_86"])}
    url = publish(index, "torch", files, requires=["cuda-toolkit[cublas]==13.2.2; sys_platform == 'linux'"])
    assert "cannot compile for sm_61" in judge_wheels([url], "sm_61").reason
    old = judge_wheels([url], "sm_86", driver="550.54.14")
    assert old.serves is False and "CUDA 13.2" in old.reason
    assert judge_wheels([url], "sm_86", driver="580.95.05").serves is None
    assert "built for NVIDIA" in judge_wheels([url], "gfx1100").reason


def test_device_packages_are_judged_together(index):
    host = {"torch/lib/libtorch_hip.so": code.kpack_host("lib/libtorch_hip.so", "../.kpack/torch_@GFXARCH@.kpack")}
    urls = [publish(index, "torch", host, requires=["rocm[libraries]"], extras=["device-gfx1100", "device-gfx1201"])]
    assert "offers no device package for gfx906" in judge_wheels(urls, "gfx906").reason
    for target in ("gfx1100", "gfx1201"):
        archive = {f"torch/.kpack/torch_{target}.kpack": code.kpack("lib/libtorch_hip.so", target)}
        urls.append(publish(index, f"amd-torch-device-{target}", archive))
    assert judge(scan(urls, download=True), "gfx1201").level == "native"
    assert judge_wheels(urls, "gfx1201").serves is None
    assert judge_wheels(urls[:2], "gfx1201").serves is False
    index.fault = lambda path: 500 if "gfx1201" in path else None
    assert judge_wheels(urls, "gfx1201").serves is None


def test_wheels_are_listed_at_the_same_time(index):
    urls = [publish(index, f"part{number}", {}) for number in range(4)]
    all_asking = threading.Barrier(len(urls), timeout=30)

    def wait_for_the_others(path):
        if sum(asked == path for _, asked, _ in index.requests) == 1:
            all_asking.wait()

    index.fault = wait_for_the_others
    inventory = scan(urls)
    assert not inventory.problems
    assert [package.name for package in inventory.packages] == ["part0", "part1", "part2", "part3"]


def test_without_ranges_a_small_wheel_is_read_whole_and_a_large_one_is_left(index, server_without_ranges, monkeypatch):
    url = f"{server_without_ranges}/whl/{index.add('whl', 'torch', '1.0', files=ROCM_FILES).name}"
    assert judge_wheels([url], "gfx1030").serves
    monkeypatch.setattr(remote, "MAX_WHOLE_BYTES", 100)
    assert "--download" in scan([url]).problems[0].message
    assert judge_wheels([url], "gfx1030").serves is None


@pytest.mark.parametrize("download", [False, True])
def test_credentials_are_used_and_never_shown(index, download):
    index.password = "hunter2"
    url = publish(index, "torch", ROCM_FILES) + "?token=hunter4"
    good = scan([url.replace("//", "//me:hunter2@")], download=download)
    bad = scan([url.replace("//", "//me:hunter3@")], download=download)
    assert "gfx1030" in good.targets
    assert "401" in bad.problems[0].message
    assert "hunter" not in repr((good, bad))


def test_failing_servers_leave_the_other_wheels_read(index, monkeypatch):
    monkeypatch.setenv("GPUUP_HTTP_TIMEOUT", "2")
    index.fault = lambda path: "stall" if "slow" in path else None
    code.write(index.root / "page.html", b"<html>Sign in</html>")
    urls = [f"{index.url}/{name}" for name in ("slow.whl", "absent.whl", "page.html")]
    inventory = scan([*urls, publish(index, "torch", ROCM_FILES)])
    for problem, words in zip(inventory.problems, ["in time", "404", "not a whole zip"], strict=True):
        assert words in problem.message
    assert inventory.targets == ("gfx1030",)
