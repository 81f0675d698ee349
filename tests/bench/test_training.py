"""The training probe's method, around a trainer that only keeps account; and which loops are asked for."""

import itertools
import sys
import time
import types

import numpy as np
import pytest

from gpuup.bench import cifar10
from gpuup.cluster.launchers.nodes import NodeChoice
from gpuup.cluster.training import train_in_parallel
from gpuup.probes.bench import cifar_recipe as recipe
from gpuup.probes.bench import limits
from gpuup.probes.bench.cifar10 import Workload
from gpuup.probes.bench.job import WorkloadCase, WorkloadJob
from gpuup.probes.verify.backend import WrongResultError
from gpuup.support.errors import InputError
from tests.helpers.benchmarks import session_on, write_batches


@pytest.fixture
def train(monkeypatch, tmp_path):
    def run(steps, *, seconds=0.0, nan_after=None, loss=None):
        """The first step is checked only if the trainer is given a `loss` to claim."""
        if loss is None:
            monkeypatch.setattr("gpuup.probes.bench.cifar10.check_step", lambda *arguments: None)
        learnt = []

        class Trainer:
            def __init__(self, weights, images, labels, device):
                self.weights = lambda: weights

            def train(self, draws, rates):
                learnt.extend((rate, batch.tolist()) for rate, batch in zip(rates, draws, strict=True) if rate)
                return np.full(len(rates), np.nan if nan_after and len(learnt) > nan_after else loss or 0.0)

            def fetch(self, losses):
                time.sleep(0.002 * len(losses))  # the work shows only when it is waited for
                return np.concatenate(losses)

        def always_three(weights, device):
            return lambda images: np.eye(10)[[3] * len(images)]

        module = types.SimpleNamespace(device=str, PlainTrainer=Trainer, scorer=always_three)
        monkeypatch.setitem(sys.modules, "gpuup.probes.bench.cifar_fake", module)
        files = sorted(write_batches(tmp_path, 10, labels=np.arange(60) % 5).iterdir())
        job = WorkloadJob("cifar10", "fake", False, None, False, 3, seconds, 60, {"files": files})
        return Workload(job).measure(
            WorkloadCase("training", "examples", "fp32", "plain", (), 4, steps, 0), lambda share: None
        ), learnt

    return run


def test_the_same_steps_are_learnt_however_long_the_timing_lasts(train):
    (short, first), (long, second) = train(7), train(7, seconds=0.6)
    assert first == second and [rate for rate, _ in first] == pytest.approx(0.1 * (1 - np.arange(7) / 7))
    assert long["items"] > short["items"] >= 7 * 4
    assert long["losses"] == short["losses"] and short["losses"][-1]["step"] == 7


def test_the_clock_waits_for_the_device_and_accuracy_is_the_test_sets(train):
    figures, _ = train(30)
    assert len(figures["rates"]) == 3 and max(figures["rates"]) <= 2 * 4 / 0.002
    assert figures["accuracy"] == 0.2


def test_a_nan_loss_fails(train):
    with pytest.raises(WrongResultError, match="the loss is nan at step 11"):
        train(30, nan_after=10)


@pytest.mark.parametrize(("loss", "words"), [(0.0, "the first loss is wrong"), (2.315, "gradient of conv1 is wrong")])
def test_a_loop_that_computes_nothing_gets_no_rate(train, loss, words):
    with pytest.raises(WrongResultError, match=words):
        train(4, loss=loss)


@pytest.mark.parametrize("test", ["matrix", "memory", "host to device", "device to host"])
def test_a_limit_is_reported_only_if_its_whole_result_is_right(monkeypatch, test):
    def measure(spoil):
        def done(result):
            result[len(result) // 2 :] *= spoil
            return lambda: result

        operations = types.SimpleNamespace(
            wait=lambda result: time.sleep(0.006),
            to_numpy=np.asarray,
            product=lambda left, right, precision: done(left @ right),
            negation=lambda array: done(-array),
            upload=lambda array: done(array.copy()),
            download=lambda array: done(array.copy()),
        )
        module = types.SimpleNamespace(Operations=lambda on_gpu: operations)
        monkeypatch.setitem(sys.modules, "gpuup.probes.bench.limits_fake", module)
        job = WorkloadJob("limits", "fake", True, None, False, 1, 0, 60, {"memory_bytes": 1 << 20})
        return limits.Workload(job).measure(WorkloadCase(test, "bytes", "fp32", None, (), 0, 0, 0), print)

    monkeypatch.setattr(limits, "_TRANSFER_BYTES", 1 << 20)
    assert measure(1)["rates"]
    with pytest.raises(WrongResultError):
        measure(0)


def test_the_network_has_the_tutorials_parameters():
    weights = recipe.first_weights(0)
    assert sum(array.size for array in weights.values()) == 1_068_298
    again = recipe.from_tuned_layout(recipe.to_tuned_layout(weights))
    assert all((again[name] == weights[name]).all() for name in weights)


def test_batches_do_not_depend_on_chunks_and_an_epoch_holds_each_example():
    by_two, by_five = (np.concatenate(list(itertools.islice(recipe.draws(1, 40, n, 4), 10 // n))) for n in (2, 5))
    assert (by_two == by_five).all()
    assert sorted(by_two[..., recipe.INDEX].ravel()) == list(range(40))


@pytest.mark.parametrize(
    ("gpu", "precision"),
    [("RTX 3090", "bf16"), ("RX 6800", "fp16"), ("Vega 56", "fp16"), ("RX 580", "fp32"), ("GTX 1080 Ti", "fp32")],
)
def test_the_tuned_loop_takes_the_cards_fastest_precision_and_ends_in_the_plain_one(gpu, precision):
    ((place, _),) = session_on(gpu).distinct_places()
    ladder = cifar10._ladder(cifar10.Training(), place, "torch", "tuned", 0)
    assert (ladder[0].precision, ladder[0].techniques) == (precision, ("compilation", "graph replay"))
    assert (ladder[-1].loop, ladder[-1].precision) == ("plain", "fp32")


def test_each_model_of_gpu_is_measured_alone_and_once():
    session = session_on("Vega 56", "RX 580", "RX 580")
    assert [place.variables["ROCR_VISIBLE_DEVICES"] for place, _ in session.distinct_places()] == ["0", "1"]


@pytest.mark.parametrize(
    ("gpus", "framework", "ranks", "words"),
    [
        (["RX 6800"], "jax", None, "only in torch"),
        (["RX 6800", "RTX 3090"], "torch", None, "cannot train together"),
        (["RX 6800"], "torch", 2, "needs a GPU for each"),
    ],
)
def test_impossible_teams_are_refused(gpus, framework, ranks, words):
    with pytest.raises(InputError, match=words):
        train_in_parallel(session_on(*gpus, framework=framework), cifar10.Training(synthetic=True), NodeChoice(), ranks)
