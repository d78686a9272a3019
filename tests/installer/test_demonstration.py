import sys

import pytest

SHOW = """
import os
from sandgate.base import folders
from sandgate.installer import demonstration
demonstration.show(folders.current(), os.environ, lambda line, style: print(line))
"""


@pytest.mark.slow
@pytest.mark.sandbox
def test_a_risky_command_is_contained_and_undone_and_a_turn_is_rewound(user):
    result = user.run(sys.executable, "-c", SHOW)
    assert result.returncode == 0, result.stderr
    assert all(word in result.stdout for word in ("Contained: ", "Undone: ", "Rewound: "))
