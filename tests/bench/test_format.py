"""Results that were recorded on a busy CPU, in the first version of the format. Every release must open them."""

import json

import pytest

from gpuup.bench.result import RESULT_VERSION, load_result
from gpuup.bench.session import Session
from gpuup.report.bench.html import result_page
from gpuup.report.bench.tables import result_tables
from gpuup.support import stored
from tests.helpers.machines import machine
from tests.helpers.real_parts import FIXTURES

SAMPLES = sorted((FIXTURES / "formats").glob("bench-*.json"))


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_a_sample_loses_nothing_and_fits_80_columns(path):
    result, recorded = load_result(path), json.loads(path.read_text())
    again = json.loads(stored.encode(result, version=RESULT_VERSION))
    assert all(old.items() <= new.items() for old, new in zip(recorded["runs"], again["runs"], strict=True))
    assert 'class="bar"' in result_page(result)
    for table in result_tables(result):
        assert sum(2 + max(map(len, column)) for column in zip(table.headers, *table.rows, strict=True)) <= 82


def test_two_frameworks_trained_to_the_same_accuracy(bench):
    (verdict,) = bench("compare", FIXTURES / "formats" / "bench-cifar10-1.json", "--json").json["accuracy"]
    assert "tensorflow" in verdict["baseline"] and "torch" in verdict["other"] and not verdict["differs"]


def test_different_workloads_are_shown_with_a_warning(bench):
    ran = bench("compare", *SAMPLES, "--html", "page.html")
    assert ran.status == 0 and "different workloads" in ran.stdout


def test_a_result_keeps_only_the_variables_that_change_a_speed_and_none_of_their_paths():
    variables = {"HSA_XNACK": "1", "XLA_FLAGS": "--xla_dump_to=/data/secret-plan", "LD_LIBRARY_PATH": "/opt/lib"}
    session = Session(snapshot=machine("RX 6800", packages={}, variables=variables), frameworks=("jax",))
    assert session.result("limits", []).stack.variables == {"HSA_XNACK": "1", "XLA_FLAGS": "--xla_dump_to=PATH"}
