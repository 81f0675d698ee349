import json

import pytest

from gpuup.catalog.causes import cause
from gpuup.explain.reading import explain_text, read_log
from gpuup.support.files import parse_toml
from tests.helpers.logs import LOGS, SAMPLES, named

NEAR_MISSES = parse_toml((LOGS / "near_misses.toml").read_text())
REPORTS = (LOGS / "reports.jsonl").read_text().splitlines()
LABELS = {label["id"]: label for label in map(json.loads, REPORTS)}
TOO_OLD = "The NVIDIA driver on your system is too old (found version 11040)."


@pytest.mark.parametrize(("name", "text"), SAMPLES, ids=[name for name, _ in SAMPLES])
def test_sample_shows_its_cause(name, text):
    findings = explain_text(text).findings
    places = 1 if findings[0].certainty == "certain" else 3
    assert name in [finding.id for finding in findings[:places]]
    if cause(name).severity == "note":
        assert all(finding.severity != "error" for finding in findings)


@pytest.mark.parametrize("path", sorted((LOGS / "recorded").glob("*.log")), ids=lambda path: path.stem)
def test_recorded_output_shows_its_cause(path):
    name, explanation = path.stem.partition("+")[0], read_log(path).explain()
    if name == "none":
        assert not explanation.findings and not explanation.shows_failure
    else:
        assert name in [finding.id for finding in explanation.findings[:3]]


@pytest.mark.parametrize("text", NEAR_MISSES["healthy"])
def test_healthy_near_miss_is_no_failure(text):
    assert not explain_text(text).shows_failure


@pytest.mark.parametrize("text", NEAR_MISSES["unrelated"])
def test_unrelated_error_is_shown_and_gets_no_cause(text):
    explanation = explain_text(f"starting\nwarning: this error: is only mentioned\n{text}\nmake: *** [all] Error 2\n")
    assert {finding.id for finding in explanation.findings} <= {"own-error"}
    assert explanation.first_error.text == text.splitlines()[-1]


@pytest.mark.parametrize(
    ("log", "name"),
    [
        ("jax-0.10.2-gfx1030-no-triton", "xla-cannot-compile-for-target"),
        ("jax-0.12-gfx1030-triton", "xla-cannot-compile-for-target"),
        ("jax-0.12-gfx1102-refused", "xla-refuses-target"),
        ("miopen-clang", "miopen-compiler-missing"),
        ("rocblas-gfx1032", "no-kernels-for-arch"),
        ("rocrand-gfx1035", "no-kernels-for-arch"),
    ],
)
def test_errors_of_real_rocm_builds(shared, log, name):
    first = read_log(shared / "cases" / "rocm-logs" / f"{log}.log").explain().findings[0]
    assert (first.id, first.certainty) == (name, "certain")


def test_firmware_that_the_driver_did_without_is_no_failure():
    line = 'amdgpu 0000:03:00.0: psp v11.0: Failed to load firmware "amdgpu/navi10_ta.bin"'
    assert not explain_text(line).shows_failure
    assert named(f"{line}\namdgpu 0000:03:00.0: Fatal error during GPU init")[0] == "amdgpu-firmware-missing"


def test_public_reports(shared):
    missed = []
    for case in map(json.loads, (shared / "cases" / "logs.jsonl").read_text().splitlines()):
        findings = explain_text(case["log"]).findings
        label = LABELS[case["id"]]
        leading = findings[: 1 if label["log_alone_decides"] else 3]
        if label["cause"] == "none":
            holds = all(finding.severity != "error" for finding in findings)
        else:
            holds = not {cause(name).id for name in (label["cause"], *label["also"])}.isdisjoint(f.id for f in leading)
        words = " ".join(finding.summary + finding.fix for finding in leading).lower()
        if not (holds and any(term in words for term in case["must_mention"])):
            missed.append(case["id"])
    assert missed == []


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (TOO_OLD, "serves up to CUDA 11.4"),
        ("unsatisfied condition: cuda>=13.0", "CUDA 13.0 needs driver 580"),
        ("Cannot read TensileLibrary.dat: Illegal seek for GPU arch : gfx1032", "HSA_OVERRIDE_GFX_VERSION=10.3.0"),
        ("with CUDA capability sm_120 is not compatible", "sm_120 needs a build with CUDA 12.8"),
        ("ImportError: libcublasLt.so.11: cannot open shared object file", "libcublasLt.so.11, of CUDA 11"),
        ("ImportError: libcufft.so.11: cannot open shared object file", "nvidia-cufft-cu12"),
        ("ImportError: libquadmath.so.0: cannot open shared object file", "install libquadmath0"),
        ("ImportError: libMIOpen.so.1: cannot open shared object file", "of MIOpen"),
        ("Loaded runtime CuDNN library: 9.1.0 but source was compiled with: 9.8.0.", "loaded 9.1.0 and needs 9.8.0"),
    ],
)
def test_the_logs_values_reach_the_answer(text, said):
    finding = explain_text(text).findings[0]
    assert said in f"{finding.summary} {finding.fix}"


def test_rival_causes_say_how_to_tell_them_apart():
    findings = explain_text("RuntimeError: No HIP GPUs are available").findings
    assert [finding.certainty for finding in findings] == ["likely", "possible", "possible", "possible"]
    assert len({finding.confirm for finding in findings}) == 4


def test_the_rest_of_the_log_ranks_rival_causes():
    message = "RuntimeError: Found no NVIDIA driver on your system."
    assert named(f"Device: AMD Radeon RX 7600\n{message}")[0] == "cuda-wheel-on-amd"
    assert named(f"root@0123456789ab:/app# python a.py\n{message}")[0] == "container-gpu-not-passed"
    assert named(f"srun: job 12 queued\n{message}")[0] == "no-gpu"


def test_a_root_cause_takes_in_its_consequences():
    log = "Error! Bad return status for module build on kernel: 6.1\nYour kernel headers for kernel 6.1 cannot be found"
    (finding,) = explain_text(log + "\nROCk module is NOT loaded").findings
    assert finding.id == "kernel-headers-missing"
    assert [one.id for one in finding.consequences] == ["dkms-kernel-unsupported"]


def test_two_faults_are_both_named_with_their_lines():
    findings = explain_text(f"a\n{TOO_OLD}\nb\nUnknown flag in XLA_FLAGS: --x\n").findings
    assert [(finding.id, finding.lines) for finding in findings] == [
        ("driver-too-old", (2,)),
        ("unknown-xla-flag", (4,)),
    ]


def test_what_a_program_went_on_after_ranks_below_what_stopped_it():
    warning = "The installed version of bitsandbytes was compiled without GPU support."
    assert named(f"{warning}\nRuntimeError: No HIP GPUs are available")[:2] == [
        "kfd-permission",
        "bitsandbytes-binary-missing",
    ]
    assert named(f"{warning}\nTorch is not able to use GPU")[:2] == [
        "bitsandbytes-binary-missing",
        "torch-cpu-only-build",
    ]


def test_a_clue_offers_the_cause_behind_a_certain_one():
    message = "rocBLAS error: Cannot read TensileLibrary.dat: Illegal seek for GPU arch : gfx1102"
    assert named(message) == ["no-kernels-for-arch"]
    assert named(f"HSA_OVERRIDE_GFX_VERSION=11.0.2\n{message}") == ["no-kernels-for-arch", "wrong-gfx-override"]


def test_a_token_in_a_quoted_line_is_hidden():
    explanation = explain_text(f"{TOO_OLD} env: HF_TOKEN=abc123secret")
    assert explanation.findings[0].evidence == (f"line 1: {TOO_OLD} env: HF_TOKEN=****",)


def test_a_failure_logged_for_debugging_is_still_one():
    assert explain_text("DEBUG c++: fatal error: Killed signal terminated program cc1plus").shows_failure
    assert not explain_text('level=DEBUG msg="Unable to load cudart" error="cudart init failure: 35"').shows_failure


def test_a_harmless_line_does_not_hide_an_unknown_error():
    explanation = explain_text("E dnn.cc:1] Unable to register cuDNN factory: x\nKeyError: 'label'\n")
    assert [finding.id for finding in explanation.findings] == ["own-error", "harmless-factory-registered"]
    assert explanation.first_error.line == 2


def test_code_listed_in_a_traceback_is_not_taken_for_its_message():
    log = """\
    283 if not hasattr(torch._C, "_cuda_getDeviceCount"):
    284     raise AssertionError("Torch not compiled with CUDA enabled")
--> 293 torch._C._cuda_init()
RuntimeError: No CUDA GPUs are available"""
    assert named(log)[0] == "visible-devices-hides-gpu"
    assert "torch-cpu-only-build" not in named(log)
