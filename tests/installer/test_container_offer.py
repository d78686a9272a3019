"""Real podman, for a user who may make no user namespaces."""

import contextlib
import shlex
import shutil
import subprocess
import tomllib

import pytest
import tomlkit

from sandgate.installer.container_offer import IMAGE
from tests.backends import image
from tests.installer.test_doctor import examine

pytestmark = pytest.mark.slow
# The limit is that of a namespace of the test's own. Its mounts keep podman from this machine's files.
_WALLS = """
echo 0 > /proc/sys/user/max_user_namespaces
for folder in /run /dev/shm /var/lib; do mount -t tmpfs tmpfs $folder; done
echo ready; read -r _
"""
_ENGINE_OPTIONS = (
    "--root=/run/storage --runroot=/run/containers --storage-driver=vfs --runtime=runc "
    "--cgroup-manager=cgroupfs --events-backend=none"
)
# With one user and one group mapped, the usual /dev/pts cannot be mounted.
_RUN_OPTIONS = [
    "--ulimit=nofile=1024:1024", "--ulimit=nproc=1024:1024", "--mount=type=devpts,destination=/dev/pts",
]  # fmt: skip


@contextlib.contextmanager
def walled(world):
    """Yields the prefix that runs a program behind the walls. podman fails there, and `docker` works."""
    engine = f"{shlex.quote(shutil.which('podman'))} {_ENGINE_OPTIONS}"
    world.write(world.folders.commands / "podman", "#!/bin/sh\nexit 125\n", 0o755)
    docker = world.write(world.folders.commands / "docker", f'#!/bin/sh\nexec {engine} "$@"\n', 0o755)
    settings = {"bootstrap": "cat package.json", "container": {"run_options": _RUN_OPTIONS}}
    world.configure(tomlkit.dumps({"network": {"allow": []}, "remote": settings}))
    spaces = ("--user", "--map-root-user", "--mount", "--net", "--pid", "--mount-proc", "--kill-child")
    with world.start("unshare", *spaces, "sh", "-ec", _WALLS) as walls:
        assert walls.stdout.readline(), walls.stderr.read()
        inside = (
            "nsenter", f"--target={walls.pid}", "--user", "--preserve-credentials", "--mount", "--net",
            f"--pid=/proc/{walls.pid}/ns/pid_for_children", "env", f"--chdir={world.project}",
        )  # fmt: skip

        def podman(*arguments):
            return subprocess.check_output([*inside, docker, *arguments], env=world.env, text=True)

        yield inside, podman


def test_the_engine_that_works_is_chosen_with_consent_and_only_once_it_is_proven(world):
    with walled(world) as (inside, podman):
        install = (*inside, world.folders.commands / "sandgate", "install", "--agent", "claude")
        before = world.folders.config_file.read_text()

        said = world.run(*install, input="n\n").stderr
        assert "user.max_user_namespaces = 0. docker works here" in said and "cannot download" not in said
        assert f"docker cannot download {IMAGE}" in world.run(*install, "--yes").stderr
        podman("import", "--quiet", world.write(world.root / "empty.tar", "\0" * 1024), IMAGE)
        result = world.run(*install, "--yes")
        assert "the backend was not changed" in result.stderr and "commands are refused" in result.stdout
        assert world.folders.config_file.read_text() == before

        image.build(podman)
        podman("tag", image.NAME, IMAGE)
        result = world.run(*install, input="y\n")
        assert "A command ran contained" in result.stderr and "refused" not in result.stdout
        config = tomllib.loads(world.folders.config_file.read_text())
        assert config["sandbox"] == {"backend": "container"}
        assert config["remote"]["container"] == {
            "run_options": _RUN_OPTIONS,
            "engine": "docker",
            "image": IMAGE,
        }
        found = examine(world, *inside)
        assert not found["failed"] and any("claude: " in line for line in found["ok"])
        assert podman("ps", "--quiet") == ""
