import importlib
import pkgutil
import subprocess
import sys

import pytest

import gpuup
from gpuup.catalog.builds import builds, layout_of
from gpuup.catalog.checking import check_entries
from gpuup.catalog.loading import DATA_FOLDER
from gpuup.catalog.packages import packages
from gpuup.catalog.startups import providers, startups
from gpuup.catalog.variables import variable_rules
from gpuup.catalog.vendors import ByVendor, vendors
from gpuup.support.errors import GpuupError
from scripts.check_names import compared_names, foreign_names, partial_tables, plain_tables
from tests.helpers.real_parts import FIXTURES

MADE_UP = FIXTURES / "made_up_vendor.toml"


def test_every_layers_table_handles_every_vendor():
    names = (found.name for found in pkgutil.walk_packages(gpuup.__path__, "gpuup."))
    modules = [importlib.import_module(name) for name in names if not name.startswith(("gpuup.probes", "gpuup.__"))]
    tables = {
        f"{module.__name__}.{name}": set(value)
        for module in modules
        for name, value in vars(module).items()
        if isinstance(value, ByVendor)
    }
    assert len(tables) > 5
    assert [(name, vendor.name) for name in tables for vendor in vendors() if vendor.name not in tables[name]] == []


def test_a_vendor_that_a_table_lacks_is_an_error():
    with pytest.raises(GpuupError, match="no code for GPUs made by AMD"):
        ByVendor({"nvidia": 1})["amd"]


@pytest.mark.parametrize(
    "source",
    [
        'a == "amd"',
        'a.startswith(("amd-", "x"))',
        'a in ("x", "amd")',
        'B = {"amd"}\na in B',
        'a.startswith("amd")',
        '"AMD" in a',
        'match a:\n case "amd": pass',
    ],
)
def test_the_check_of_names_finds_a_comparison(source):
    assert [name for _, name in compared_names(source, {"amd"})] == ["amd"]


@pytest.mark.parametrize(
    ("source", "found"),
    [
        ('{"amd": 1, "intel": 2}.get(a)', [(1, "amd")]),
        ('ByVendor({"amd": 1, "intel": 2})', []),
        ('ByVendor[int]({"amd": 1, "intel": 2})', []),
        ('TABLE | {"amd": 1}', []),
    ],
)
def test_the_check_of_names_finds_a_table_that_could_lack_a_vendor_unnoticed(source, found):
    assert list(plain_tables(source, {"amd", "intel"})) == found


def test_a_module_may_compare_only_the_names_of_what_it_is_named_after():
    assert {"amd", "rocm", "nvidia", "torch"} & foreign_names("doctor/checks/amd/driver.py") == {"nvidia", "torch"}
    assert {"amd", "torch", "libtorch"} & foreign_names("verification/libtorch.py") == {"amd"}


def test_the_check_of_names_finds_a_probes_table_that_lacks_a_vendor():
    assert list(partial_tables('{"amd": 1, "intel": 2}', {"amd", "intel", "nvidia"})) == [(1, "nvidia")]
    assert list(partial_tables('{"amd": 1, "intel": 2}', {"amd", "intel"})) == []


def test_an_extension_entry_of_a_users_file_becomes_a_package(tmp_path):
    file = tmp_path / "mine.toml"
    file.write_text('[[extensions]]\npackage = "my-ops"\nfiles = ["my_ops/_C.*so"]\ncause = "c"\nsource = "me"\n')
    code = "from gpuup.catalog.packages import packages as p; r = p()['my-ops']; print(r.host, r.libraries, r.causes)"
    shown = subprocess.check_output([sys.executable, "-c", code], env={"GPUUP_CATALOG": str(file)}, text=True)
    assert shown == "torch ('my_ops/_C.*so',) {'host_mismatch': 'c'}\n"
    assert "my-ops" not in packages()


def test_a_replacing_entry_keeps_the_fields_that_came_after_it_was_written(tmp_path):
    later = ("pinned_distributions", "wheel_folders", "pin_conflict", "control_node")
    lines = (DATA_FOLDER / "vendors.toml").read_text().splitlines()
    file = tmp_path / "mine.toml"
    file.write_text("\n".join(line for line in lines if not line.startswith(later)))
    code = (
        "from gpuup.catalog.vendors import vendor_record; r = vendor_record('nvidia')\n"
        "print(r.wheel_folders, r.causes['pin_conflict'], r.control_node)"
    )
    shown = subprocess.check_output([sys.executable, "-c", code], env={"GPUUP_CATALOG": str(file)}, text=True)
    assert shown == "('nvidia/*/lib',) nvidia-wheel-pin-conflict None\n"


def test_the_bundled_entries_pass_the_checks_that_a_users_must():
    layouts = map(layout_of, builds())
    check_entries((*vendors(), *packages().values(), *builds(), *layouts, *variable_rules(), *startups()))
    check_entries(providers().values())


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [('target_pattern = "', 'target_pattern = "(', "is not a regular expression"), ("{full}", "{ful}", "{full}")],
)
def test_a_slip_in_a_pattern_or_a_template_names_the_file(gpuup, tmp_path, right, wrong, words):
    (tmp_path / "mine.toml").write_text(MADE_UP.read_text().replace(right, wrong))
    words_typed = ("install", "example-tensors", "--for-gpu", "Acme Comet 9", "--dry-run", "--offline")
    ran = gpuup(*words_typed, env={"GPUUP_CATALOG": "mine.toml"})
    assert ran.status == 2 and "mine.toml" in ran.stderr and words in ran.stderr


def test_doctor_takes_a_made_up_vendor_and_host_refuses_it(gpuup):
    machine, variables = ("--for-gpu", "Acme Comet 9", "--json"), {"GPUUP_CATALOG": str(MADE_UP)}
    assert "findings" in gpuup("doctor", "--python", sys.executable, *machine, env=variables).json
    assert gpuup("host", *machine, env=variables).json["error"]["code"] == "vendor-not-handled"
