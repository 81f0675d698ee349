"""Checks that a framework compiles in several threads."""

import threading

import pytest

from gpuup.probes.verify.checks import _side_by_side
from gpuup.probes.verify.schedule import ScheduledCheck


def test_checks_overlap_and_each_keeps_its_own_result():
    both_run = threading.Barrier(2, timeout=30)
    planned = [
        ScheduledCheck("right", lambda: both_run.wait() * 0),
        ScheduledCheck("wrong", lambda: both_run.wait() / 0, core=False),
    ]
    right, wrong = _side_by_side(planned, 2)
    assert (right.action(), wrong.name, wrong.core) == (0, "wrong", False)
    with pytest.raises(ZeroDivisionError):
        wrong.action()
