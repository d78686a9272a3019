import sys
import typing

from sandgate.backends.remote.provider import KINDS
from sandgate.config.sandbox import BackendName
from sandgate.daemon import wiring


def test_every_backend_of_the_config_is_wired():
    assert set(wiring.BACKENDS) == set(typing.get_args(BackendName)) == {"local", *KINDS}


def test_a_local_command_loads_no_remote_driver(world):
    code = (
        "import sys, sandgate.daemon.server, sandgate.execution.execute, sandgate.daemon.wiring as wiring\n"
        "assert 'sandgate.backends.local.sandbox' not in sys.modules\n"
        "wiring.BACKENDS['local'].stack()\n"
        "print(*sys.modules)"
    )
    result = world.run(sys.executable, "-c", code)
    loaded = result.stdout.split()
    assert "sandgate.execution.middleware.network" in loaded, result.stderr
    assert [name for name in loaded if name.startswith("sandgate.backends.remote")] == []
