"""A real Slurm and real ssh servers, with four nodes on this machine."""

import signal
import subprocess

import psutil
import pytest

from tests.helpers.cluster_rig import NODES, frozen, running_rig, wait_until
from tests.helpers.command import GPUUP, run_gpuup
from tests.helpers.fake_frameworks import install_fake_jax

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    """node3 has another JAX at the same path, and it computes wrong numbers."""
    folder = tmp_path_factory.mktemp("rig")
    with running_rig(folder) as running:
        odd = install_fake_jax(folder / "odd", "wrong", version="0.9.0")
        running.mount("node3", odd, install_fake_jax(folder / "the env"))
        yield running


def cluster(rig, *arguments, within=(), **options):
    return run_gpuup("cluster", *arguments, prefix=(*rig.prefix(rig.folder), *within), **options)


def check(rig, *arguments, **options):
    ran = cluster(rig, "check", "--env", "the env", "--json", *arguments, **options)
    assert "nodes" in ran.json, ran.text
    return ran.json, {node["name"]: node for node in ran.json["nodes"]}


def statuses(nodes):
    return [node["status"] for node in nodes.values()]


def way(rig, server):
    return ["--nodes", "node[1-4]", *(rig.ssh_options if server == "sshd" else [])]


@pytest.mark.parametrize("server", ["slurmd", "sshd"])
def test_the_odd_node_is_found_and_fails_verification(rig, server):
    report, nodes = check(rig, *way(rig, server), "--verify", "--cpu")
    assert statuses(nodes) == ["ok", "ok", "failed", "ok"]
    assert [group["hostlist"] for group in report["groups"]] == ["node[1-2,4]", "node3"]
    assert {"fact": "package jax", "value": "0.9.0", "usual": "0.10.2"} in report["groups"][1]["differences"]
    assert "wrong numbers" in nodes["node3"]["results"][0]["message"]


@pytest.mark.parametrize("request_", [["--nodes=3", "--gpus=6"], ["--nodes=3", "--ntasks=6", "--gpus-per-task=1"]])
def test_inside_a_job_each_of_its_nodes_is_checked_with_all_its_gpus(rig, tmp_path, request_):
    _, nodes = check(rig, "--save", tmp_path, within=["salloc", "--quiet", *request_])
    assert statuses(nodes) == ["ok", "ok", "odd"]
    assert '"CUDA_VISIBLE_DEVICES": "0,1"' in (tmp_path / "node2.json").read_text()
    again = run_gpuup("cluster", "check", "--from", tmp_path)
    assert (again.status, "package jax: 0.9.0 (usual: 0.10.2)" in again.stdout) == (1, True)


def test_a_job_is_asked_for_and_given_back(rig):
    report, nodes = check(rig, "--node-count", "2")
    assert (report["ok"], list(nodes)) == (True, ["node1", "node2"])
    wait_until(lambda: not rig.call("squeue", "--noheader"), 20)


@pytest.mark.parametrize("arguments", [["--node-count=1"], ["--nodes=node1"]])
def test_a_killed_gpuup_leaves_no_job(rig, arguments):
    command = [*GPUUP, "cluster", "check", "--env", "the env", "--verify", "--cpu", *arguments]
    with subprocess.Popen([*rig.prefix(rig.folder), "FAKE_JAX=hang", *command]) as nsenter:
        wait_until(lambda: "verify.main" in rig.call("ps", "-eww", "-o", "args"))
        psutil.Process(nsenter.pid).children()[0].kill()
    wait_until(lambda: not rig.call("squeue", "--noheader"), 30)
    wait_until(lambda: "verify.main" not in rig.call("ps", "-eww", "-o", "args"), 30)


def test_busy_and_drained_nodes_hold_up_no_other(rig):
    rig.call("scontrol", "update", "NodeName=node4", "State=DRAIN", "Reason=bad fan")
    rig.call("salloc", "--no-shell", "--nodelist=node1", "--exclusive", "--job-name=other")
    try:
        _, nodes = check(rig, "--partition", "gpu", "--queue-timeout", "5")
        together = cluster(rig, "check", "--node-count", "3", "--queue-timeout", "1")
    finally:
        rig.call("scancel", "--name=other")
        rig.call("scontrol", "update", "NodeName=node4", "State=RESUME")
    assert statuses(nodes) == ["unreachable", "ok", "odd", "unreachable"]
    assert "busy" in nodes["node1"]["message"]
    assert nodes["node4"]["message"] == "Slurm lists it as drained: bad fan"
    assert (together.status, "Slurm did not grant the nodes" in together.stderr) == (1, True)


def test_the_all_reduce_runs_across_slurms_nodes(rig, frameworks_env):
    ran = cluster(
        rig, "allreduce", "--nodes", "node[1-2]", "--cpu", "--env", frameworks_env, "--max-size=64K", "--json"
    )
    assert ran.status == 0, ran.text
    assert [rank["node"] for rank in ran.json["ranks"]] == ["node1", "node2"]
    assert [size["wrong_sums"] for size in ran.json["sizes"]] == [0] * 4


def test_data_parallel_training_runs_across_nodes_over_ssh(rig, frameworks_env):
    workload = ["cifar10", "torch", "--synthetic", "--steps=10", "--batch=8", "--repeats=1", "--seconds=0", "--cpu"]
    place = ["--nodes=node[1-2]", "--ranks=1", "--json", *rig.ssh_options, "--env", frameworks_env]
    ran = run_gpuup("bench", *workload, *place, prefix=rig.prefix(rig.folder))
    assert ran.status == 0, ran.text
    alone, together = ran.json["runs"]
    assert (alone["ranks"], together["ranks"], together["scaling_efficiency"] > 0) == (1, 2, True)
    assert "Data-parallel over gloo on 2 nodes; each rank has a batch of its own." in ran.json["notes"]


# These come last, since the nodes stay dead.
def test_a_killed_and_a_hung_node_are_reported_over_ssh(rig, frameworks_env):
    rig.signal("node4", "sshd", signal.SIGKILL)
    with frozen(rig, "node2", "sshd"):
        _, nodes = check(rig, *way(rig, "sshd"), "--timeout", "15", timeout=40)
    assert statuses(nodes) == ["ok", "unreachable", "odd", "unreachable"]
    assert "timed out" in nodes["node2"]["message"]
    assert "Connection refused" in nodes["node4"]["message"]
    ran = cluster(
        rig, "allreduce", "--nodes=node1,node4", *rig.ssh_options, "--cpu", "--env", frameworks_env, timeout=60
    )
    assert (ran.status, "Connection refused; rank 1 (node4) never arrived" in ran.stdout) == (1, True)
    wait_until(lambda: "torchrun" not in rig.call("ps", "-eww", "-o", "args"), 20)


def test_a_killed_and_a_hung_node_are_reported_inside_a_slurm_job(rig):
    job = rig.call("salloc", "--no-shell", "--no-kill", f"--nodes={len(NODES)}").split("allocation ")[-1].split()[0]
    rig.signal("node4", "slurmd", signal.SIGKILL)
    with frozen(rig, "node2", "slurmd"):
        _, nodes = check(rig, "--timeout", "15", env={"SLURM_JOB_ID": job}, timeout=40)
    assert statuses(nodes) == ["ok", "unreachable", "odd", "unreachable"]
    assert nodes["node2"]["message"] and nodes["node4"]["message"]
