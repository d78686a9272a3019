"""A throwaway user whose config names one backend, with a stand-in server or a real engine behind it."""

import contextlib
import os
import re
import signal
import subprocess

import tomlkit

from tests.backends import image
from tests.backends.standins.daytona import Daytona
from tests.backends.standins.e2b import E2B, Cube
from tests.backends.standins.execd import Execd, SandboxApi
from tests.world import TOOLS, World

STANDINS = {"e2b": E2B, "cube": Cube, "daytona": Daytona, "execd": Execd, "sandbox-api": SandboxApi}
HOSTED = os.environ.get("SANDGATE_TEST_HOSTED", "")
"""The path of a config file for a real provider. Its key comes from the usual variable."""
DOCKER = os.environ.get("SANDGATE_TEST_DOCKER", "")
"""The address of a Docker engine, to use in place of podman."""
_SLOWNESS = re.compile(r"^sandgate: .*(goes on when that is done|From now on only changes are sent)\n", re.M)
"""Notes that come or not with the machine's load."""
_PROVIDER_VARIABLES = ("E2B_", "CUBE_", "DAYTONA_", "EXECD_", "SANDBOX_", "SSL_CERT_")


def _engine_argv():
    if DOCKER:
        return ["docker", f"--host={DOCKER}"]
    # These keep it apart from the user's own containers, and let it run inside a container.
    store = TOOLS.resolve() / "podman"
    own = [f"--root={store}/storage", f"--runroot={store}/run", "--storage-driver=vfs"]
    return ["podman", *own, "--runtime=runc", "--cgroup-manager=cgroupfs", "--events-backend=none"]


def engine(*arguments):
    return subprocess.run([*_engine_argv(), *arguments], capture_output=True, text=True, check=True).stdout


class Place(World):
    def __init__(self, root, name, tls=None):
        super().__init__(root)
        self.name, self.server = name, None
        self.settings = {"sandbox": {"backend": name}}
        if name in STANDINS:
            self.server = STANDINS[name](root / "provider", tls)
            self.env |= self.server.env()
            self.settings["sandbox"]["backend"] = self.server.backend
            self.settings["remote"] = {"provider_network": self.server.backend == "execd"}
        elif name == "container":
            image.build(engine)
            limits = ["--ulimit=nofile=1024:1024", "--ulimit=nproc=1024:1024", "--pull=never"]
            program, *options = _engine_argv()
            chosen = {"engine": program, "engine_options": options, "run_options": limits}
            self.settings["remote"] = {"container": {"image": image.NAME, **chosen}}
        elif name == "hosted":
            with open(HOSTED) as file:
                self.settings = tomlkit.load(file).unwrap()
            self.env |= {
                key: value for key, value in os.environ.items() if key.startswith(_PROVIDER_VARIABLES)
            }
        self.set()

    def set(self, **sections):
        """Add to the config, as in `set(remote={"ports": [80]})`."""
        for section, values in sections.items():
            self.settings.setdefault(section, {}).update(values)
        self.configure(tomlkit.dumps(self.settings))

    def out(self, command, *arguments, **options):
        """The output of a command that must succeed, and without a note."""
        return self.quiet("--keep-alive", *arguments, "-c", command, **options)

    def quiet(self, *arguments, **options):
        """As `out`, for any call of sandbox_exec."""
        result = self.exec(*arguments, **options)
        assert (result.returncode, _SLOWNESS.sub("", result.stderr)) == (0, ""), result
        return result.stdout

    def begin(self, command, *arguments, **options):
        """Start a command, and wait for its first line."""
        process = self.start(
            self.folders.executor, "--keep-alive", *arguments, "-c", command, bufsize=0, **options
        )
        assert process.stdout.readline(), process.stderr.read()
        return process

    def kill_daemon(self):
        os.kill(pid := self.report("status")["daemon"]["pid"], signal.SIGKILL)
        return pid

    def close(self):
        if self.server is None and self.name != "local":
            self.sandgate("stop", "--all")
            if (self.folders.state / "snapshots").exists():
                for saved in self.report("snapshot", "list"):
                    self.sandgate("snapshot", "delete", saved["id"])
        super().close()
        if self.server:
            self.server.close()


@contextlib.contextmanager
def opened(root, name, **options):
    with contextlib.closing(Place(root.resolve(), name, **options)) as place:
        yield place
