"""Nothing that a release offered is gone or asks for more."""

import pytest

from tests.compatibility import surface
from tests.world import CHECKOUT


def recorded(release, name):
    return set((release / name).read_text("utf-8").splitlines())


def test_commands_options_config_keys_mcp_tools_and_the_api_stay(world, release):
    assert surface.breaks(recorded(release, "declared.txt"), surface.declared(world, CHECKOUT)) == []


@pytest.mark.slow
@pytest.mark.sandbox
def test_exit_statuses_and_json_keys_stay(world, release):
    assert surface.breaks(recorded(release, "observed.txt"), surface.observed(world)) == []


@pytest.mark.parametrize(
    ("today", "breaks"),
    [
        ({"run", "run: takes a", "run: takes b", "new", "new: requires c"}, []),
        ({"run", "run: requires a"}, ["gone: run: takes a"]),
        ({"run", "run: takes a", "run: requires a", "run: requires b"}, ["new: run: requires b"]),
    ],
)
def test_additions_pass_and_removals_and_new_demands_do_not(today, breaks):
    assert surface.breaks({"run", "run: takes a", "run: requires a"}, today) == breaks
