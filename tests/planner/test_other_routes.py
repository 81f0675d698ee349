"""Where no wheel serves, the plan names an image or a source build, in commands that work as printed."""

import json
import re
import shlex
from pathlib import Path

import pytest

from gpuup.cli.main import execute
from gpuup.survey.machine.facts import Toolkit
from gpuup.survey.snapshot import MachineChoice
from gpuup.survey.snapshot_file import save_snapshot
from tests.helpers.machines import environment, machine, with_gpu
from tests.helpers.plans import chosen, plan_for, plans_for, refusal, requirements

pytestmark = pytest.mark.usefixtures("frozen_catalog")

WITHOUT_AVX = {"cpu_features": ("sse2", "sse4_2")}


def test_polaris_gets_a_named_third_party_image_or_a_chain_of_builds():
    image, source = plans_for(machine("RX 580"), "torch")
    assert (image.route, image.packages, image.evidence) == ("container", (), "community report")
    assert "--third-party" in image.next_commands[0]
    assert source.next_commands[0][:4] == ("gpuup", "build", "rocblas", "torch")


def test_every_saved_machine_is_repeated_in_the_commands_that_take_several():
    nodes = MachineChoice(snapshot_file=Path("a.json"), snapshot_group=(Path("a.json"), Path("b.json")))
    image, source = plans_for(machine("RX 580"), "torch", machine=nodes)
    assert "b.json" in image.next_commands[0] and "b.json" not in source.next_commands[0]
    assert "--from a.json --from b.json" in refusal(machine("RX 6800", python="3.10.12"), "jax", machine=nodes).hint


def test_old_pins_get_wheels_inside_an_image_with_the_rocm_of_their_time():
    pins = {"requirements": ("numpy<2",), "requirement_options": ("-r", "requirements.txt")}
    plan = plan_for(machine("RX 6800"), "jax", "tensorflow", **pins)
    assert (plan.route, list(chosen(plan))) == ("container", ["jax", "tensorflow"])
    assert plan.image.startswith("docker.io/rocm/dev-ubuntu")
    assert plan.next_commands[0][3:7] == ("jax", "tensorflow", "-r", "requirements.txt")


def test_a_cpu_without_avx_needs_a_build_for_both_cards():
    plan = plan_for(machine("Vega 56", "RX 580", host=WITHOUT_AVX), "tensorflow")
    assert (plan.route, plan.targets) == ("source", ("gfx900", "gfx803"))
    assert "AVX" in plan.choices[0].why


def test_libtorch_on_a_fresh_server_starts_with_the_host():
    snapshot = with_gpu(machine("RX 470", origin="live"), driver=None, runtime_index=None)
    assert plan_for(snapshot, "libtorch").next_commands == (
        ("gpuup", "host"),
        ("gpuup", "build", "rocblas", "libtorch", "--tag", "localhost/gpuup-libtorch"),
    )


def test_a_suitable_system_rocm_is_built_against():
    rocm = (Toolkit(kind="rocm", path="/opt/rocm", version="6.3.3"),)
    plan = plan_for(machine("Radeon VII", toolkits=rocm, origin="live"), "migraphx")
    assert plan.next_commands == (("gpuup", "build", "migraphx", "--install"),)


def test_an_old_driver_and_a_conda_python_are_both_kept():
    place = environment({"torch": "1.12.1", "jax": "0.4.30", "jaxlib": "0.4.30"}, python="3.9.18", kind="conda")
    plan = plan_for(machine("RTX 3090", driver="470.82.01", environment=place), "jax")
    assert (plan.python, plan.kept) == ("3.9", ("torch",))
    assert "jaxlib==0.4.25+cuda11.cudnn86" in requirements(plan)


@pytest.mark.parametrize(
    ("gpus", "host", "framework"),
    [
        (["RX 580"], {}, "torch"),
        (["RX 470"], {}, "libtorch"),
        (["Vega 56"], {}, "tensorflow"),
        (["Vega 56"], {}, "jax"),
        (["Vega 56", "RX 580"], WITHOUT_AVX, "tensorflow"),
        (["Radeon VII"], {}, "migraphx"),
        (["sm_35"], {}, "torch"),
        ([], {}, "migraphx"),
    ],
)
def test_the_suggested_commands_work_as_printed(gpus, host, framework, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    snapshot, path = machine(*gpus, host=host), tmp_path / "machine.json"
    save_snapshot(path, snapshot)
    for plan in plans_for(snapshot, framework, machine=MachineChoice(snapshot_file=path)):
        words = plan.next_commands[0][1:]
        status = execute([*words, "--dry-run", "--json", *(["--offline"] if words[0] == "image" else [])])
        assert (status, json.loads(capsys.readouterr().out).get("error")) == (0, None), words


def test_a_source_build_points_to_the_distributions_own_package():
    for distribution, is_named in (("debian", True), ("fedora", False)):
        snapshot = machine("RX 6800", host={"distribution": distribution, "distribution_like": ()})
        assert ("libmigraphx-c3" in " ".join(plan_for(snapshot, "migraphx").notes)) is is_named


def test_a_card_without_a_framework_build_is_told_what_it_can_still_run(here):
    planned = here("install", "torch", "--for-gpu", "RX 580", "--dry-run", "--offline")
    refused = here("install", "jax", "--for-gpu", "RX 580", "--dry-run", "--offline")
    for ran in (planned, refused):
        commands = re.findall(r"`gpuup (build llama[^`]*)`", ran.text)
        assert [here(*shlex.split(command), "--json").json["recipes"][0]["name"] for command in commands] == [
            "llama.cpp",
            "llama.cpp-vulkan",
        ]
    assert "llama" not in here("install", "migraphx", "--for-gpu", "Radeon VII", "--dry-run", "--offline").text


@pytest.mark.parametrize(("path", "recipes"), [("/usr", ("migraphx",)), ("/opt/rocm", ("rocblas", "migraphx"))])
def test_a_distributions_rocblas_is_not_rebuilt_for_vega(path, recipes):
    snapshot = machine("Radeon VII", toolkits=(Toolkit(kind="rocm", path=path, version="6.4"),))
    assert plan_for(snapshot, "migraphx").next_commands[-1][2 : 2 + len(recipes)] == recipes
