"""On a real GPU, with torch and JAX. Each run checks its own result. benchmarks/gpu_workloads.py has the speeds."""

import pytest

pytestmark = pytest.mark.gpu
TRAINING = ("cifar10", "--synthetic", "--steps", 100)


@pytest.fixture
def bench(gpuup, gpu_python):
    def run(*arguments, **options):
        return gpuup("bench", *arguments, "--seconds", 0, "--repeats", 1, "--python", gpu_python, "--json", **options)

    return run


def learnt(run):
    return run["on_gpu"] and run["losses"][-1]["loss"] < 0.5 * run["losses"][0]["loss"]


def test_data_parallel_training_runs_over_nccl_or_rccl(bench):
    ran = bench(*TRAINING, "--data-parallel", env={"TORCHDYNAMO_DISABLE": "1"})  # Compiling would take a minute.
    assert ran.status == 0, ran.text
    alone, together = ran.json["runs"]
    assert (together["loop"], together["fell_back"]) == ("tuned", False), together["notes"]
    assert learnt(alone) and learnt(together) and together["scaling_efficiency"] > 0


def test_jax_learns_in_float16(bench):
    ran = bench(*TRAINING, "jax", "--precision", "fp16")
    assert ran.status == 0, ran.text
    (run,) = ran.json["runs"]
    assert learnt(run) and run["precision"] == "fp16"


@pytest.mark.alone
def test_bert_is_right_and_too_little_memory_is_a_clear_error(bench):
    cases = ("--loop", "plain", "--precision", "fp16", "--batch", 1, "--batch", 1_000_000)
    small, large = bench("bert", "torch", "--random-weights", *cases).json["runs"]
    assert small["status"] == "measured", small["message"]
    assert "the GPU has too little free memory for batch 1000000" in large["message"]


def test_a_framework_that_falls_back_to_the_cpu_fails(bench):
    ran = bench(*TRAINING, "jax", env={"JAX_PLATFORMS": "cpu"})
    assert ran.status == 1 and "would run on the CPU" in ran.json["error"]["message"]


@pytest.mark.alone
@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_no_limit_exceeds_its_rating(bench, framework):
    ran = bench("limits", framework)
    assert ran.status == 0, ran.text
    measured = [run for run in ran.json["runs"] if run["status"] == "measured"]
    assert {run["test"] for run in measured} == {"matrix", "memory", "host to device", "device to host"}
    assert all(run["throughput"]["median"] < 1.2 * run["rated"] for run in measured if run["rated"])
