import contextlib

import pytest

from tests.backends import places


@pytest.fixture
def place_for(tmp_path):
    """Makes a user with the named backend."""
    with contextlib.ExitStack() as stack:
        yield lambda name, **options: stack.enter_context(places.opened(tmp_path, name, **options))
