"""The choice of one framework's build from the catalog alone."""

import io

import pytest

from gpuup.catalog.builds import builds
from gpuup.planner.wanted import parse_wanted
from gpuup.report.page import Page
from gpuup.report.plan import render_plan
from gpuup.support.errors import InputError
from gpuup.survey.environment.settings import Settings
from gpuup.survey.machine.facts import Gap, Toolkit
from tests.helpers.machines import environment, machine, with_gpu
from tests.helpers.plans import chosen, plan_for, plans_for, refusal, requirements
from tests.helpers.real_parts import ROOT

pytestmark = pytest.mark.usefixtures("frozen_catalog")


@pytest.mark.parametrize(
    ("gpu", "driver", "python", "framework", "lead"),
    [
        ("GTX 1070", "580.95.05", "3.12", "torch", "torch==2.14.1+cu126"),
        ("V100", "535.54.03", "3.9", "torch", "torch==2.8.0"),
        ("RTX 4090", "550.54.14", "3.12", "torch", "torch==2.14.1+cu126"),
        ("RTX 5070", "570.26", "3.12", "torch", "torch==2.11.0+cu128"),
        ("RTX 2080", "460.27.03", "3.8", "torch", "torch==2.4.1+cu118"),
        ("RTX 2080", "440.33", "3.8", "torch", "torch==1.12.1"),
        ("A100", "470.82.01", "3.10", "jax", "jaxlib==0.4.25+cuda11.cudnn86"),
        ("A100", "470.82.01", "3.10", "jax", "nvidia-cuda-nvcc-cu11>=11.8"),
        ("A100", "535.54.03", "3.10", "jax", "jax[cuda12]==0.6.2"),
        ("P100", "580.95.05", "3.12", "jax", "nvidia-cudnn-cu12<9.11"),
        ("A100", "535.54.03", "3.12", "onnxruntime", "onnxruntime-gpu[cuda,cudnn]==1.26.0"),
        ("A100", "470.82.01", "3.11", "tensorflow", "tensorflow==2.14.1"),
        ("MI50", None, "3.12", "torch", "torch==2.9.1+rocm6.3"),
        ("RX 6600", None, "3.12", "torch", "torch[device-gfx1032]==2.15.0+rocm10.2.0"),
        ("MI300X", None, "3.12", "jax", "rocm[libraries,device-gfx942]==10.1.0"),
        ("MI210", None, "3.12", "migraphx", "migraphx==2.19.0+rocm10.2.0"),
    ],
)
def test_gpu_driver_and_python_decide_together(gpu, driver, python, framework, lead):
    assert lead in requirements(plan_for(machine(gpu, driver=driver), framework, pythons=(python,)))


def test_partners_match_and_come_from_the_same_index():
    plan = plan_for(machine("GTX 1080 Ti"), "torch==2.9.*")
    assert requirements(plan) == ["torch==2.9.1+cu126", "torchvision==0.24.1+cu126", "torchaudio==2.9.1+cu126"]
    assert {package.index for package in plan.packages} == {"https://download.pytorch.org/whl/cu126"}
    assert [package.optional for package in plan.packages] == [False, True, True]


def test_an_override_is_used_only_without_native_kernels_and_only_if_safe():
    assert plan_for(machine("RX 6700 XT"), "torch").env == {}
    posing = plan_for(machine("RX 6700 XT"), "torch", pythons=("3.9",))
    assert (posing.env, posing.evidence) == ({"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}, "community report")
    assert posing.targets == ("gfx1031",)
    assert plan_for(machine("gfx1151"), "tensorflow").route == "source"


def test_one_of_two_gpus_gets_an_override_of_its_own():
    snapshot = machine("RX 7900 XTX", "RX 6700 XT")
    assert plan_for(snapshot, "tensorflow").env == {f"HSA_OVERRIDE_GFX_VERSION_{snapshot.gpus[1].kfd_node}": "10.3.0"}


def test_the_users_own_override_is_pointed_out():
    plan = plan_for(machine("RX 6700 XT", variables={"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}), "torch")
    assert "Unset HSA_OVERRIDE_GFX_VERSION" in plan.warnings[0]


def test_an_integrated_gpu_is_hidden_only_beside_a_discrete_one():
    assert plan_for(machine("gfx1103", "RX 7800 XT"), "torch").env == {
        "ROCR_VISIBLE_DEVICES": "1",
        "HIP_VISIBLE_DEVICES": "0",
    }
    assert plan_for(machine("gfx1103"), "torch").env == {}
    assert plan_for(machine("gfx1103", "RTX 4070"), "torch").vendor == "nvidia"


def test_a_schedulers_choice_of_gpus_is_not_stored():
    plan = plan_for(machine("A100", "A100", variables={"CUDA_VISIBLE_DEVICES": "1"}), "torch")
    assert (plan.gpus, plan.env) == ((1,), {})


def test_one_build_serves_unlike_gpus_or_the_odd_one_is_left_out_loudly():
    assert plan_for(machine("GTX 1080 Ti", "RTX 3090"), "torch").targets == ("sm_61", "sm_86")
    plan = plan_for(machine("RX 580", "RX 6800"), "torch")
    assert (plan.targets, plan.env) == (("gfx1030",), {"ROCR_VISIBLE_DEVICES": "1", "HIP_VISIBLE_DEVICES": "0"})
    assert "RX 580" in plan.warnings[0]
    assert "AMD and NVIDIA" in refusal(machine("RX 6800", "RTX 3090"), "torch", devices=("0", "1")).message


def test_old_glibc_gets_older_wheels_and_then_an_image():
    snapshot = machine("V100", host={"glibc": "2.17"})
    assert chosen(plan_for(snapshot, "torch"))["torch"][1] == "2.6.0"
    assert plan_for(snapshot, "torch>=2.10").route == "container"


def test_a_system_rocm_serves_when_it_is_the_right_one():
    snapshot = machine("RX 6800", toolkits=(Toolkit(kind="rocm", path="/opt/rocm-7.2.1", version="7.2.1"),))
    assert chosen(plan_for(snapshot, "onnxruntime"))["onnxruntime"] == ("onnxruntime-migraphx-system", "1.27.1")


@pytest.mark.parametrize(
    ("pins", "lead"),
    [
        ({"requirements": ("torch<2.10",)}, "torch==2.9.1"),
        ({"constraints": ("Torch==2.8.0",)}, "torch==2.8.0"),
        ({"requirements": ("torchvision==0.22.1",)}, "torch==2.7.1"),
        ({"requirements": ("torch==2.6.0+cu118",)}, "torch==2.6.0+cu118"),
        ({"requirements": ("torch<2; python_version < '3.9'",)}, "torch==2.16.0"),
    ],
)
def test_pins_among_the_requirements_bind(pins, lead):
    assert requirements(plan_for(machine("RTX 3090"), "torch", **pins))[0] == lead


def test_a_pin_on_numpy_binds_jax():
    assert chosen(plan_for(machine("RTX 3090"), "jax", requirements=("numpy<2",)))["jax"] == ("jax-cuda12", "0.7.1")


def test_a_framework_that_only_the_requirements_name_is_planned_too():
    plan = plan_for(machine("RX 6800"), "jax", requirements=("tensorflow==2.20.0",))
    assert chosen(plan)["tensorflow"][1] == "2.20.0"
    assert "tensorflow" in plan.displaces


def test_a_pinned_release_newer_than_the_catalog_is_tried():
    (choice,) = plan_for(machine("H100"), "torch==2.99.0").choices
    assert (choice.version, choice.assumed) == ("2.99.0", True)


def test_the_preferred_python_is_kept_if_it_can_be():
    assert plan_for(machine("RX 6800"), "torch", pythons=("3.10", "3.12")).python == "3.10"
    assert plan_for(machine("RX 6800"), "jax", pythons=("3.10", "3.12")).python == "3.12"


def test_each_dead_end_names_what_would_help():
    assert "--python-version 3.12" in refusal(machine("RX 6800", python="3.10.12"), "jax").hint
    assert "gpuup host" in refusal(machine("GTX 1080 Ti", driver="390.46"), "jax").hint
    assert "to 2.14.1" in refusal(machine("GTX 1080 Ti"), "torch>=2.15").hint
    assert "only for AMD" in refusal(machine("A100"), "migraphx").message


def test_the_cpu_is_never_chosen_by_accident():
    assert "no GPU that gpuup serves" in plan_for(machine(), "jax").notes[0]
    assert "--require-gpu" in refusal(machine(), "jax", require_gpu=True).message
    for snapshot in (
        machine(host={"login_node": True}),
        machine(packages={"jax": "0.11.2", "jax-cuda13-plugin": "0.11.2"}),
        machine(gaps=(Gap(fact="gpus", state="unreadable", reason="this job is given none of them"),)),
        machine("RTX 3090", variables={"CUDA_VISIBLE_DEVICES": ""}),
        with_gpu(machine("RX 6800"), target=None),
        machine("sm_35"),
    ):
        assert "--cpu" in refusal(snapshot, "jax").hint
        assert plan_for(snapshot, "jax", cpu=True).vendor is None


def test_a_gpu_wheel_that_stood_in_for_the_cpu_build_may_be_installed_again():
    place = environment({"torch": "2.14.1+cu130"}, settings=Settings(cpu=True))
    assert plan_for(machine(environment=place), "torch").vendor is None


def test_a_card_without_its_driver_is_planned_for_after_the_host():
    plan = plan_for(with_gpu(machine("RX 6800"), driver=None, runtime_index=None), "torch")
    assert (plan.route, plan.targets, plan.env) == ("wheels", ("gfx1030",), {})
    assert plan.blocker
    assert plan.next_commands[0][:2] == ("gpuup", "host")


def test_the_first_fallback_is_what_asking_again_gives():
    snapshot = machine("RX 7900 XTX")
    first, second, *_ = plans = plans_for(snapshot, "torch")
    assert len({plan.summary for plan in plans}) == len(plans) <= 4
    assert plan_for(snapshot, "torch", excluded=tuple(chosen(first).values())).packages == second.packages


def test_evidence_is_claimed_only_for_the_release_and_family_that_ran(monkeypatch):
    assert not any(build.ran_on for build in builds() if build.vendor == "amd")
    row = next(build for build in builds("torch") if build.id == "torch-cu130-default")
    monkeypatch.setitem(row.ran_on, "2.13.0", ("sm_86",))
    assert plan_for(machine("A100"), "torch==2.13.0").evidence == "ran on this GPU family"
    assert plan_for(machine("A100"), "torch==2.12.0").evidence == "from vendor documentation"
    assert plan_for(machine("T4"), "torch==2.13.0").evidence == "from vendor documentation"


def test_the_printed_plan_says_why_each_rival_lost():
    plan = plan_for(machine("GTX 1080 Ti"), "torch")
    rivals = {build.id for build in builds("torch") if build.vendor == "nvidia" and build.role != "own"}
    assert {rejection.build for rejection in plan.rejected} == rivals - {"torch-cu126"}
    short, long = io.StringIO(), io.StringIO()
    render_plan(Page(short), plan)
    render_plan(Page(long), plan, verbose=True)
    assert "it has no kernels for sm_61" in short.getvalue()
    assert len(short.getvalue().splitlines()) < 12
    assert all(rival in long.getvalue() for rival in rivals - {"torch-cu126"})


@pytest.mark.parametrize(
    ("text", "framework", "specifier"),
    [("PyTorch", "torch", ""), ("jax == 0.10.2", "jax", "==0.10.2"), ("tf<3", "tensorflow", "<3")],
)
def test_frameworks_as_people_write_them(text, framework, specifier):
    wanted = parse_wanted(text)
    assert (wanted.framework, wanted.specifier) == (framework, specifier)


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("torhc", "Did you mean torch"),
        ("tensorflow-rocm", "Ask for tensorflow"),
        ("jax[cuda12]", "without [cuda12]"),
        ("torch=2.1", "torch==2.1"),
        ("pandas", "--with"),
        ("", "--with"),
    ],
)
def test_slips_get_a_way_out(text, hint):
    with pytest.raises(InputError) as caught:
        parse_wanted(text)
    assert hint in caught.value.hint


def test_the_manuals_example_extends_the_catalog(gpuup, tmp_path):
    example = (ROOT / "docs" / "planning.md").read_text().partition("```toml\n")[2].partition("```")[0]
    (tmp_path / "ours.toml").write_text(example)
    words = ["install", "torch", "--for-gpu", "RX 580", "--dry-run", "--offline", "--json"]
    plan = gpuup(*words, env={"GPUUP_CATALOG": tmp_path / "ours.toml"}).json["plan"]
    assert (plan["route"], plan["packages"][0]["index"]) == ("wheels", "https://wheels.example.org/polaris")


@pytest.mark.parametrize(
    ("target", "override"),
    [("gfx1102", "11.0.0"), ("gfx1032", "10.3.0"), ("gfx1152", "11.5.0"), ("gfx1103", None), ("gfx1201", None)],
)
def test_only_a_card_off_xlas_list_poses_as_a_relative(target, override):
    plan = plan_for(machine(target), "jax")
    assert plan.env.get("HSA_OVERRIDE_GFX_VERSION") == override
    assert any("different chip" in warning for warning in plan.warnings) is (target == "gfx1102")
    assert "HSA_OVERRIDE_GFX_VERSION" not in plan_for(machine(target), "torch").env


def test_a_card_with_no_relative_on_xlas_list_gets_no_plan():
    assert "refuses to start on gfx1010" in " ".join(refusal(machine("RX 5700 XT"), "jax").details)


def test_an_override_across_generations_holds_only_for_the_build_that_names_it():
    plan = plan_for(machine("RX 5700 XT"), "torch<2.4", pythons=("3.9",))
    assert (chosen(plan)["torch"], plan.env) == (("torch-rocm5.2", "1.13.1"), {"HSA_OVERRIDE_GFX_VERSION": "10.3.0"})


def test_a_release_after_a_failed_one_is_tried_only_when_the_user_names_it():
    assert chosen(plan_for(machine("RX 6800"), "jax>=0.9"))["jax"][1] == "0.10.0"
    assert chosen(plan_for(machine("RX 6800"), "jax==0.99.0"))["jax"][1] == "0.99.0"


@pytest.mark.parametrize(("gpu", "framework"), [("RX 7900 XTX", "jax"), ("RX 7900 XTX", "torch"), ("H100", "jax")])
def test_the_first_fallback_differs_in_both_release_and_runtime(gpu, framework):
    choices = [plan.choices[0] for plan in plans_for(machine(gpu), framework)]
    tried = [(choice.version.rpartition(".")[0], choice.runtime) for choice in choices]
    assert tried[0][0] != tried[1][0] and tried[0][1] != tried[1][1]
    assert len(set(tried)) == len(tried)


@pytest.mark.parametrize(
    ("torch", "torchvision", "torchaudio"),
    [
        ("2.12.0+rocm10.1.0", "0.27.0", "2.11.0"),
        ("2.13.0+rocm10.1.0", "0.28.0", "2.11.0.2"),
        ("2.14.0+rocm10.1.0", "0.29.0a0", "2.11.0.3"),
        ("2.11.0+rocm10.0.0", "0.26.0", "2.11.0"),
        ("2.13.0+rocm10.2.0", "0.28.0", "2.11.0.2"),
    ],
)
def test_amds_partners_go_by_the_release_of_torch(torch, torchvision, torchaudio):
    plan = plan_for(machine("RX 7900 XTX"), f"torch=={torch}")
    assert [line.partition("==")[2].partition("+")[0] for line in requirements(plan)[1:]] == [torchvision, torchaudio]


@pytest.mark.parametrize(
    ("target", "framework", "evidence"),
    [
        ("gfx1100", "tensorflow", "from vendor documentation"),
        ("gfx1100", "tensorflow==2.20.0", "community report"),
        ("gfx1151", "jax==0.11.2", "community report"),
        ("gfx1103", "migraphx==2.18.0", "community report"),
    ],
)
def test_only_what_amd_documents_is_said_to_be_documented(target, framework, evidence):
    assert plan_for(machine(target), framework).evidence == evidence


def test_the_onnx_runtime_plugin_of_rocm_10_0_gets_its_libraries():
    plan = plan_for(machine("RX 7900 XTX"), "onnxruntime", pythons=("3.14",))
    assert "migraphx==2.17.0+rocm10.0.0" in requirements(plan)
    assert "onnxruntime/capi/libonnxruntime.so.*" in plan.preload["onnxruntime"]
    assert "migraphx_libs" in plan.library_folders
