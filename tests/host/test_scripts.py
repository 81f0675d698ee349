"""Distributions, scripts and the command."""

import shlex
import subprocess
from pathlib import Path

import pytest

from gpuup.catalog.build_needs import needs
from gpuup.catalog.systems import repositories, rocm_packages, systems
from gpuup.host import apply, shell
from gpuup.host.distribution import find_system
from gpuup.host.plan import HostOrder
from gpuup.host.planning import plan_host
from gpuup.host.setup import STANDARD_OUTPUT
from gpuup.host.subject import read_subject
from gpuup.report.terminal import Terminal
from gpuup.support.errors import GpuupError
from gpuup.survey.machine.facts import Host
from gpuup.survey.snapshot import MachineChoice
from tests.helpers.machines import Sysroot
from tests.helpers.real_parts import require
from tests.host.planned import advice, commands, fresh, planned

ODD = 'it\'s "a" $(touch pwned) `b`\nc'


def every_plan():
    orders = [(["RTX 5090"], {"containers": True}), (["GTX 1080"], {}), (["K80"], {}), (["RX 470"], {"rocm": "auto"})]
    orders += [(["MI300X"], {"rocm": "10.1", "dkms": True}), (["RX 9070"], {"rocm": "distro"}), (["Strix Halo"], {})]
    orders += [(["RX 7900 XTX"], {})]
    for system in ("wsl", *(system.name for system in systems())):
        for gpus, order in orders:
            try:
                yield fresh(*gpus, on=system, script=STANDARD_OUTPUT, **order)
            except GpuupError as error:
                assert error.hint


def test_the_catalogs_names_lead_somewhere():
    for system in systems():
        named = [*system.extras, *(name for offer in system.nvidia for name in offer.repositories)]
        assert set(named) <= repositories().keys()
        assert set(system.build_tools) <= needs().keys()
    assert {scheme.repository for scheme in rocm_packages()} <= repositories().keys()


def test_no_plan_has_a_blank_left_in_it_or_removes_anything():
    plans = list(every_plan())
    assert len(plans) > 60
    for setup in plans:
        assert "{" not in commands(setup) + advice(setup)
        assert "http://" not in commands(setup)
        assert all("--no-remove" in line for line in setup.script.splitlines() if line.startswith("apt_install "))
        assert not {"remove", "purge", "erase", "--allowerasing"} & set(commands(setup).split())


@pytest.mark.heavy
def test_every_script_and_every_printed_command_passes_shellcheck(tmp_path):
    require("shellcheck")
    plans = list(every_plan())
    typed = "\n".join(dict.fromkeys("\n".join(step.commands) for setup in plans for step in setup.steps))
    # Of the scripts that differ only in their arguments, one.
    shapes = {
        frozenset(step.title.split()[0] + step.commands[0].split()[1] for step in setup.steps): setup.script
        for setup in plans
    }
    scripts = [*shapes.values(), f"#!/bin/sh\n# shellcheck disable=SC2016\n{typed}\n"]
    for number, script in enumerate(scripts):
        (tmp_path / f"{number}.sh").write_text(script)
    files = [Path(shell.__file__).with_name("actions.sh"), *tmp_path.glob("*.sh")]
    checked = subprocess.run(["shellcheck", *files], capture_output=True, text=True, check=False)
    assert checked.returncode == 0, checked.stdout


def test_odd_names_stay_text(tmp_path):
    path = "/etc/modprobe.d/" + ODD + ".conf"
    root = Sysroot(tmp_path, kernel="6.8.0-1;reboot").amd("RX 6800", driver=None).user("a'b $(c)")
    root.write(path[1:], "blacklist amdgpu").write("etc/os-release", "ID=debian\nPRETTY_NAME=$(touch pwned)'\x1b[2J")
    setup = planned(root, script=STANDARD_OUTPUT, dkms=True)
    body = setup.script[setup.script.index("command -v apt-get") :]
    words = shlex.split(body, comments=True)
    assert path in words
    assert "a'b $(c)" in words
    assert "reboot" not in commands(setup)
    assert "\x1b" not in setup.script
    assert subprocess.run(["sh", "-n"], input=setup.script, text=True, check=False).returncode == 0


@pytest.mark.parametrize(
    ("name", "like", "version", "codename", "expected"),
    [
        ("pop", "ubuntu debian", "22.04", "jammy", ("ubuntu 22.04", True)),
        ("linuxmint", "ubuntu debian", "22", "noble", ("ubuntu 24.04", True)),
        ("linuxmint", "debian", "6", "bookworm", ("debian 12", True)),
        ("ubuntu", "debian", "25.10", "questing", ("ubuntu 24.04", False)),
        ("debian", "", None, "forky", ("debian 13", False)),
        ("ol", "fedora", "9.5", None, ("rhel 9", True)),
        ("centos", "rhel fedora", "10", None, ("rhel 10", True)),
        ("nobara", "rhel centos fedora", "44", None, ("fedora 44", True)),
        ("fedora", "", "43", None, ("fedora 44", False)),
        ("manjaro", "arch", None, None, ("arch", True)),
        ("ubuntu", "debian", "20.04", "focal", ("ubuntu 20.04", True)),
        ("ubuntu", "debian", "16.04", "xenial", (None, False)),
        ("amzn", "fedora", "2023", None, (None, False)),
        ("gentoo", "", "2.17", None, (None, False)),
    ],
)
def test_derivatives(name, like, version, codename, expected):
    host = Host(
        distribution=name, distribution_like=tuple(like.split()), distribution_version=version, base_codename=codename
    )
    system, is_exact = find_system(host)
    assert (system and system.name, is_exact) == expected


def test_an_unknown_distribution_still_gets_its_groups(tmp_path):
    root = Sysroot(tmp_path).amd("RX 6800", node_mode=0o660).nvidia("T4", driver=None).user()
    setup = planned(root.write("etc/os-release", "ID=gentoo"))
    assert (commands(setup), "410 or newer" in advice(setup)) == ("sudo usermod -aG render ada", True)


def test_the_command_writes_a_script(here, tmp_path):
    ran = here("host", "--for-gpu", "T4", "--for-os", "Ubuntu 22.04.4 LTS", "--script", ODD)
    assert (ran.status, "sudo sh 'it'" in ran.stdout) == (0, True)
    assert here("host", "--for-gpu", "T4", "--for-os", "ubuntu22.04", "--script").stdout == (tmp_path / ODD).read_text()


def test_a_refusal_of_sudo_says_that_nothing_was_changed(monkeypatch):
    monkeypatch.setattr(apply, "sudo_words", lambda: ["false"])
    monkeypatch.setattr(apply.shutil, "which", lambda name: name)
    plan = plan_host(*read_subject(MachineChoice(for_gpus=("T4",)), "ubuntu 24.04", here=False), HostOrder())
    with pytest.raises(GpuupError, match="sudo refused, and nothing was changed"):
        apply.apply_plan(plan, Terminal(yes=True))


def test_the_json(here):
    plan = here("host", "--for-gpu", "RX 6800", "--json").json
    assert (plan["due"], plan["applied"], "render,video" in plan["steps"][0]["commands"][0]) == ("login", False, True)


@pytest.mark.parametrize(
    "arguments",
    [("--apply", "--sysroot", "/"), ("--apply", "--for-os", "arch"), ("--for-os", "haiku"), ("--for-os", "")],
)
def test_bad_usage(here, arguments):
    assert here("host", *arguments).status == 2
