"""On a real GPU that nothing else uses. benchmarks/soak_rate.py has the speed."""

import pytest

from tests.bench.flipping import flipping

pytestmark = [pytest.mark.gpu, pytest.mark.alone]


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_a_sound_card_passes(gpuup, gpu_python, framework):
    ran = gpuup("bench", "soak", framework, "--seconds", 2, "--python", gpu_python, "--json")
    print(ran.text)
    assert (ran.status, ran.json["verdict"]) == (0, "passed")
    memory = {gpu["index"]: gpu["memory_bytes"] for gpu in gpuup("detect", "--json").json["gpus"]}
    for card in ran.json["cards"]:
        assert card["memory_bytes"] > 0.8 * memory[card["gpu"]] and card["memory_passes"] >= 2
        assert card["watts"] and card["peak_celsius"] < card["limit_celsius"]


@pytest.mark.parametrize(("where", "words"), [("memory", "1 of the words"), ("result", "differs from the first")])
def test_one_flipped_bit_fails(gpuup, gpu_python, tmp_path, where, words):
    ran = gpuup("bench", "soak", "--seconds", 1, "--python", gpu_python, "--json", env=flipping(tmp_path, where))
    assert (ran.status, ran.json["verdict"]) == (1, "failed"), ran.text
    assert words in ran.json["findings"][0]["evidence"][0]
