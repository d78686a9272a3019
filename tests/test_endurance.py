"""Short, seeded versions of the soak and the kills in `bench/`."""

import pytest

from bench import kills, soak

pytestmark = [pytest.mark.sandbox, pytest.mark.slow]


def test_nothing_grows_under_mixed_commands():
    figures = list(soak.measure(commands=400, sessions=4))
    assert len(figures) == 6
    assert [figure for figure in figures if figure.value > figure.at_most] == []


def test_a_kill_at_any_moment_loses_nothing_and_runs_nothing_twice():
    faults, started, undos, prunings, installer = kills.measure(rounds=25)
    assert (faults.value, faults.detail, installer.value) == (0, "", 0)
    assert started.value > 0 and undos.value + prunings.value > 0
