"""What a lock does when the project, the machine or a downloaded folder changes after it was written."""

import pytest

from gpuup.install.lockfile import LOCK_NAME, read_lock
from tests.helpers.environments import python_says, versions
from tests.helpers.index import make_wheel

A100 = ("--for-gpu", "A100")
UV_PROJECT = """\
[project]
name = "paper"
version = "1"
requires-python = ">=3.10"
dependencies = ["torch>=2"]
optional-dependencies.bars = ["tqdm"]

[tool.uv]
environments = ["sys_platform == 'linux' and platform_machine == 'x86_64'"]
"""


@pytest.fixture
def pyproject(project, monkeypatch):
    monkeypatch.delenv("UV_NO_CONFIG")
    (project / "requirements.txt").unlink()
    (project / "pyproject.toml").write_text(UV_PROJECT)
    return project / "pyproject.toml"


def succeeds(here, *words):
    ran = here(*words)
    assert ran.status == 0, ran.text
    return ran


def test_the_pins_that_one_machines_install_wrote_do_not_bind_another(here, pyproject):
    succeeds(here, "install", "--cpu", "--yes", "--quick")
    assert "+cpu" in pyproject.read_text()
    ran = succeeds(here, "lock", *A100, "--yes", "--json")
    assert {machine["name"]: machine["resolved"]["torch"] for machine in ran.json["machines"]}["cuda"] == "2.14.1"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('["torch>=2"]', '["torch>=2", "tqdm"]'),
        (">=3.10", ">=3.11"),
        ("[tool.uv]", '[tool.uv]\noverride-dependencies = ["tqdm"]'),
    ],
)
def test_check_sees_a_change_that_names_no_new_package(here, pyproject, before, after):
    succeeds(here, "lock", *A100, "--yes")
    succeeds(here, "lock", "--check")
    pyproject.write_text(pyproject.read_text().replace(before, after))
    assert here("lock", "--check").status == 1


def test_the_lock_follows_the_projects_python(here, project):
    (project / "requirements.txt").write_text("tqdm\n")
    succeeds(here, "lock", "--cpu", "--python-version", "3.12")
    (project / ".python-version").write_text("3.13\n")
    assert here("lock", "--check").status == 1
    succeeds(here, "lock", "--cpu")
    assert read_lock(project / LOCK_NAME).header.machines[0].python == "3.13"


def test_a_refreshed_download_replaces_a_package_of_the_same_version(here, project, tmp_path, monkeypatch):
    (project / "requirements.txt").write_text("own\n")
    (tmp_path / "there").mkdir()
    for number in (1, 2):
        make_wheel(tmp_path / "wheels", "own", "1.0", files={"own.py": f"NUMBER = {number * 11**number}"})
        monkeypatch.chdir(project)
        (project / LOCK_NAME).unlink(missing_ok=True)
        succeeds(here, "lock", "--cpu", "--find-links", tmp_path / "wheels", "--download", "bundle")
        monkeypatch.chdir(tmp_path / "there")
        if number == 2:
            assert [drift["name"] for drift in here("status", "--json").json["drift"]] == ["own"]
        succeeds(here, "install", "--from-lock", project / "bundle", "--offline", "--yes")
    assert python_says(tmp_path / "there/.venv", "import own; print(own.NUMBER)") == "242"
    succeeds(here, "status")


def test_a_cpu_wheel_in_the_folder_does_not_pass_for_the_gpus_build(here, project):
    succeeds(here, "lock", "--cpu", "--download", "bundle")
    succeeds(here, "install", "--from-lock", "bundle", *A100)
    assert versions(project / ".venv")["torch"] == "2.14.1"


def test_a_folder_keeps_the_machines_of_an_earlier_download(here, project):
    succeeds(here, "lock", *A100, "--download", "bundle")
    succeeds(here, "lock", "--cpu", "--download", "bundle")
    assert list(read_lock(project / "bundle" / LOCK_NAME).packages) == ["cuda", "cpu"]


def test_exact_says_that_the_lock_is_stale_and_the_history_names_each_command(here, vendors, project):
    vendors.add("default", "six", "1.0")
    (project / "requirements.txt").write_text("tqdm\n")
    succeeds(here, "lock", "--cpu")
    succeeds(here, "install")
    (project / "requirements.txt").write_text("tqdm\nsix\n")
    succeeds(here, "install", "six", "--yes")
    assert "`gpuup lock` updates it" in succeeds(here, "install", "--exact", "--yes").stderr
    history = succeeds(here, "status").stdout
    assert history.index("gpuup install --exact") < history.index("gpuup install six")


def test_an_install_from_the_lock_warns_of_what_poetry_would_undo(here, project):
    (project / "requirements.txt").unlink()
    tables = '[tool.poetry]\nname = "paper"\nversion = "1"\npackage-mode = false\n[tool.poetry.dependencies]\n'
    (project / "pyproject.toml").write_text(f'{tables}torch = ">=2"\n')
    succeeds(here, "lock", "--for-gpu", "RX 7900 XTX")
    assert "`poetry install`" in succeeds(here, "install", "--for-gpu", "RX 7900 XTX").stderr
