"""The real catalog, held against the rehearsals, the vendor's documents and reference plans."""

import json
import re
import runpy

import pytest

from gpuup.catalog.builds import builds, known_versions, parts_of
from gpuup.catalog.packages import framework_names
from gpuup.catalog.rehearsals import Rehearsal, rehearsals
from gpuup.catalog.targets import OVERRIDE_VARIABLE, parse_override, targets, vendor_of
from gpuup.support.errors import GpuupError
from gpuup.survey.machine.facts import Toolkit
from tests.helpers.machines import machine
from tests.helpers.plans import plan_for, plans_for, refusal, requirements
from tests.helpers.real_parts import FIXTURES, ROOT

AMD_TARGETS = [name for name in targets() if vendor_of(name) == "amd"]
DEBIAN_ROCM = {"toolkits": (Toolkit(kind="rocm", path="/usr", version="7.2.4"),), "host": {"distribution": "debian"}}


def check_reference_plans(path, here):
    for case in map(json.loads, path.read_text().splitlines()):
        words = ["install", *case["frameworks"], "--dry-run", "--offline", "--json", "--python-version", case["python"]]
        words += [f"--for-gpu={gpu}" for gpu in case["gpus"]]
        plan = here(*words, *([f"--for-driver={case['driver']}"] if case["driver"] else [])).json["plan"]
        text = json.dumps({key: plan[key] for key in ("route", "packages", "env")})
        assert [pattern for pattern in case["want"] if not re.search(pattern, text)] == [], case["id"]
        assert [pattern for pattern in case["reject"] if re.search(pattern, text)] == [], case["id"]


def test_our_reference_plans_hold_through_the_command(here):
    check_reference_plans(FIXTURES / "reference_plans.jsonl", here)


def test_the_shared_reference_plans_hold_through_the_command(shared, here):
    check_reference_plans(shared / "cases" / "plans.jsonl", here)


def test_every_row_is_complete_and_leaves_no_rocm_name_to_the_default_index():
    for build in (build for build in builds() if build.role != "own"):
        assert known_versions(build)
        assert build.framework in framework_names()
        assert bool(build.targets) == bool(build.vendor), build.id
        for part in parts_of(build):
            if re.match(r"rocm|migraphx|onnxruntime-ep-migraphx", part.project):
                assert {"build": build.index, "sdk": build.sdk_index, "default": None}.get(part.index, part.index)
            if "{devices}" in part.requirement:
                assert part.companions, f"the device packages of {part.project} would come from the default index"


@pytest.mark.parametrize("system", [{}, DEBIAN_ROCM], ids=["no ROCm", "Debian's ROCm"])
def test_no_plan_or_fallback_is_one_that_the_rehearsal_saw_fail(system):
    failed = {(each.subject, each.version, each.target) for each in rehearsals() if each.is_fault_of_build}
    assert ("jax", "0.12.0", "gfx1030") in failed
    stopped = {
        (each.subject, each.version, each.target)
        for each in rehearsals()
        if each.outcome != "launched" and each.runtime == "7.2.4"
    }
    for framework in {each.subject for each in rehearsals() if each.wheel}:
        for target in AMD_TARGETS:
            try:
                plans = plans_for(machine(target, **system), framework)
            except GpuupError:
                continue
            for plan in plans:
                posed = parse_override(plan.env.get(OVERRIDE_VARIABLE, "")) or target
                assert (framework, plan.choices[0].version, posed) not in failed
                if plan.route == "wheels" and "ROCM_PATH" in plan.env:
                    assert (framework, plan.choices[0].version, posed) not in stopped
                assert not any(row.refuses(posed) for row in builds() if row.id == plan.choices[0].build)


@pytest.mark.parametrize(
    ("gpu", "version", "override"),
    [
        ("RX 6800", "0.10.0", None),
        ("RX 6700 XT", "0.10.0", "10.3.0"),
        ("RX 7600", "0.10.2", "11.0.0"),
        ("RX 7900 XTX", "0.10.2", None),
    ],
)
def test_a_radeon_gets_the_very_packages_and_settings_that_launched(gpu, version, override):
    plan = plan_for(machine(gpu, **DEBIAN_ROCM), "jax")
    assert f"jax-rocm7-pjrt=={version}" in requirements(plan)
    assert (plan.env.get(OVERRIDE_VARIABLE), plan.evidence) == (override, "launched on a simulated GPU")
    assert plan.env["MIOPEN_DEBUG_GCN_ASM_KERNELS"] == "0"
    posed = parse_override(override or "") or plan.targets[0]
    launched = [
        each for each in rehearsals() if (each.version, each.target, each.outcome) == (version, posed, "launched")
    ]
    assert plan.env.get("XLA_FLAGS") in [each.settings.get("XLA_FLAGS") for each in launched]


def test_an_rdna2_plan_says_why_it_is_not_the_newest_and_what_was_rehearsed():
    plan = plan_for(machine("RX 6800"), "jax")
    notes = " ".join(plan.notes)
    assert plan.choices[0].version == "0.10.0"
    assert "not the newest jax" in notes and "0.12.0 would not compile" in notes
    assert plan.evidence != "launched on a simulated GPU", "AMD's own wheels were not rehearsed"
    assert "The default index's build" in notes
    assert not any(name.startswith("MIOPEN") for name in plan.env)
    assert "would not compile" in " ".join(refusal(machine("RX 6800"), "jax==0.12.0").details)


@pytest.mark.parametrize(
    ("status", "log", "outcome", "stage"),
    [
        (0, "stage start\nMIOpen Error: Failed to load kernel source\nstage done\n", "launched", ""),
        (1, "stage start\ndevice (0) is of unsupported AMDGPU version 'gfx1102'\n", "refused", "start"),
        (1, "stage matrix product\nerror: unsupported target: 'gfx1030'\n", "would not compile", "matrix product"),
        (134, "stage matrix product\nCannot read /x/TensileLibrary.dat\n", "stopped by the root", "matrix product"),
        (139, "stage start\nFailed to load kernel source\nstage convolution\n", "crashed", "convolution"),
    ],
)
def test_the_rehearsal_tells_how_far_a_run_got(status, log, outcome, stage, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    judged = runpy.run_path(str(ROOT / "scripts" / "rehearse.py"))["judged"]
    found = judged(
        Rehearsal(subject="jax", version="1", target="gfx1030", runtime="7", outcome="launched"), status, log
    )
    assert (found.outcome, found.stage) == (outcome, stage)


def test_a_made_up_vendor_and_package_are_planned_for_from_a_catalog_file_alone(gpuup):
    def install(*words):
        options = ["--for-gpu", "Acme Comet 9", "--dry-run", "--offline", "--json"]
        return gpuup("install", *words, *options, env={"GPUUP_CATALOG": FIXTURES / "made_up_vendor.toml"}).json

    plan = install("example-tensors")["plan"]
    assert [(each["requirement"], each["index"]) for each in plan["packages"]] == [
        ("example-tensors==1.1+acme3", "https://wheels.example.org/acme3")
    ]
    assert [each["reason"] for each in plan["rejected"]] == ["it has no kernels for comet9"]
    assert "builds of jax only for AMD and NVIDIA GPUs" in install("jax")["error"]["message"]
