"""The tolerances pass rounding and fail faults; the references agree with plain definitions."""

import numpy as np
import pytest

from gpuup.probes.verify import checks, reference, without_numpy
from gpuup.probes.verify.backend import Backend, Device, WrongResultError, as_list
from gpuup.probes.verify.checks import compare_distributions
from gpuup.probes.verify.schedule import ProofJob

KEPT_BITS = {"float32": 23, "float16": 10, "bfloat16": 7}


def truncated(array, bits):
    """Towards zero, which is worse than any hardware's rounding."""
    return (np.array(array, np.float32).view(np.uint32) & ~np.uint32((1 << 23 - bits) - 1)).view(np.float32)


class Simulated(Backend):
    """A GPU that cuts its inputs to TF32, and its results to the type that was asked for."""

    device = Device("simulated", "nvidia")

    def __init__(self, spoil=lambda result: result):
        self.spoil = spoil

    def __getattr__(self, operation):
        return getattr(reference, operation)

    def run(self, operation, arrays, dtype, **options):
        results = getattr(reference, operation)(*(truncated(array, 10) for array in arrays), **options)
        return [self.spoil(truncated(result, KEPT_BITS[dtype])) for result in as_list(results)]


def failures(backend, precisions=("tf32", "float16", "bfloat16")):
    outcomes = {}
    for task in checks.tasks(backend, ProofJob("simulated", "gpu", 1, precisions=precisions)):
        if task.name != "random":
            try:
                task.action()
                outcomes[task.name] = False
            except WrongResultError:
                outcomes[task.name] = True
    return outcomes


def test_tf32_passes_only_on_a_gpu_that_has_it():
    assert not any(failures(Simulated()).values())
    assert failures(Simulated(), precisions=("float16", "bfloat16"))["matmul"]


class HalfSums(Simulated):
    """Keeps the running sum of an fp16 product in fp16, as libraries may on GPUs without matrix units."""

    def run(self, operation, arrays, dtype, **options):
        if (operation, dtype) != ("matmul", "float16"):
            return super().run(operation, arrays, dtype, **options)
        a, b = arrays
        total = np.float16(0)
        for k in range(len(b)):
            total = (total + np.outer(a[:, k], b[k])).astype(np.float16)
        return [total]


class Winograd(Simulated):
    """Convolves 3x3 filters in tiles of 4x4, with the transformed tiles in TF32 or fp16."""

    def run(self, operation, arrays, dtype, **options):
        if options.get("stride") != 1 or dtype == "bfloat16":
            return super().run(operation, arrays, dtype, **options)
        x, w = arrays
        to_tile, to_filter, to_output = (
            np.vstack([np.vander([0, 1, -1, 2, -2], size, increasing=True), np.eye(size)[-1]]) for size in (6, 3, 4)
        )
        to_tile = np.linalg.inv(to_tile).T
        padded = np.pad(x, [(0, 0), (0, 0), (1, 4), (1, 4)])
        tiles = np.lib.stride_tricks.sliding_window_view(padded, (6, 6), (2, 3))[:, :, ::4, ::4]
        factors = truncated(to_tile @ tiles @ to_tile.T, 10), truncated(to_filter @ w @ to_filter.T, 10)
        sums = truncated(np.einsum("nchwij,ocij->nohwij", *factors), KEPT_BITS[dtype])
        rows = (to_output.T @ sums @ to_output).swapaxes(3, 4)
        return [rows.reshape(*rows.shape[:2], -1, 4 * rows.shape[4])[:, :, : x.shape[2], : x.shape[3]]]


@pytest.mark.parametrize("backend", [HalfSums(), Winograd()])
def test_the_roughest_methods_of_healthy_libraries_pass(backend):
    assert not any(failures(backend).values())


def last_element_off(result):
    result = result.copy()
    result.flat[-1] += np.sqrt(np.mean(result**2))
    return result


@pytest.mark.parametrize(
    "spoil", [last_element_off, np.zeros_like, np.negative, lambda x: x * 1.2, lambda x: x * np.nan, lambda x: x[None]]
)
def test_every_check_fails_a_spoiled_result(spoil):
    assert all(failures(Simulated(spoil)).values())


def test_random_numbers_must_look_random():
    random = np.random.default_rng(1)
    uniform, normal = random.random(100_003), random.standard_normal(100_003)
    assert compare_distributions(uniform, normal) < 5
    for bad in (np.zeros_like(normal), normal * 1.05, np.repeat(normal, 2), normal * np.nan):
        with pytest.raises(WrongResultError):
            compare_distributions(uniform, bad)
    with pytest.raises(WrongResultError, match="outside 0 to 1"):
        compare_distributions(uniform + 1, normal)


def test_the_reference_convolution_is_a_sum_over_windows():
    random = np.random.default_rng(2)
    x, w = random.standard_normal((2, 3, 7, 9)), random.standard_normal((4, 3, 3, 3))
    assert reference.convolution(x, w, stride=2)[1, 2, 1, 2] == pytest.approx((x[1, :, 1:4, 3:6] * w[2]).sum())


@pytest.mark.parametrize(
    ("operation", "shapes", "options"),
    [
        ("add", [(3, 4), (3, 4)], {}),
        ("matmul", [(2, 3, 4), (2, 4, 5)], {}),
        ("reductions", [(3, 4)], {}),
        ("solve", [(5, 5), (5, 2)], {}),
        ("fft", [(2, 8)], {}),
        ("attention", [(2, 2, 3, 4)] * 3, {}),
        ("fused", [(3, 4), (4, 4)], {}),
        ("convolution", [(2, 3, 7, 6), (4, 3, 5, 5)], {"stride": 2}),
        ("convolution_gradients", [(2, 3, 4, 5), (4, 3, 3, 3), (2, 4, 4, 5)], {}),
        ("gradients", [(6, 3), (6, 2), (3, 4), (4, 2)], {}),
        ("train", [(6, 3), (6, 2), (3, 4), (4, 2)], {}),
    ],
)
def test_plain_python_gives_numpys_answers(operation, shapes, options):
    data = without_numpy.Data()
    arrays = [data.normal(shape) for shape in shapes]
    plain = getattr(without_numpy, operation)(*arrays, **options)
    right = as_list(getattr(reference, operation)(*map(np.array, arrays), **options))
    for got, want in zip(plain if isinstance(plain, tuple) else [plain], right, strict=True):
        assert without_numpy.compare(got, want.tolist(), 1e-9, operation) < 1e-9
        with pytest.raises(WrongResultError):
            without_numpy.compare(got, (want + 0.1).tolist(), 1e-9, operation)
