"""The compiled launcher: how it is installed, and what it does where the daemon or the folder is at fault."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys

import pytest

from sandgate import thin, wire
from sandgate.backends.local import supervisor
from sandgate.base import folders, safefs
from sandgate.installer import compiler, launchers, native
from sandgate.protocol import request as requests
from sandgate.workspace import writable
from tests.world import compiled_launcher, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def listener(world):
    """In the daemon's place, so that a test decides each frame."""
    launchers.write(world.folders, world.env, compiled_launcher(sanitized=True))
    with safefs.PrivateFolder(world.folders.state / "run") as run, socket.socket(socket.AF_UNIX) as sock:
        sock.bind(thin.socket_address(run.fd, os.fsencode(run.path)))
        sock.listen()
        sock.settimeout(30)
        yield sock
        run.remove(thin.socket_name())
        run.path.chmod(0o700)


@contextlib.contextmanager
def call(world, listener, program, *arguments, **options):
    with world.start(program, *arguments, **{"stdin": subprocess.DEVNULL} | options) as process:
        try:
            with listener.accept()[0] as connection:
                connection.settimeout(30)
                client = wire.Channel(connection)
                yield process, client, requests.receive(client)
        finally:
            process.kill()


def is_python(process):
    return os.readlink(f"/proc/{process.pid}/exe") == folders.base_python()


def nobody_else_came(listener):
    listener.setblocking(False)
    with pytest.raises(BlockingIOError):
        listener.accept()
    return True


def finding(user):
    program = "from sandgate.installer import checks; from sandgate.base import folders; import os, types\n"
    program += "print(*checks.launcher(types.SimpleNamespace(folders=folders.current(), env=os.environ)))"
    return user.run(sys.executable, "-c", program).stdout


@pytest.mark.parametrize("verb", ["executor", "hook"])
@pytest.mark.parametrize("env", [{}, {"XDG_CONFIG_HOME": "/elsewhere", "ODD": "a=\udcff\n"}])
def test_both_clients_send_the_same_request(world, listener, verb, env):
    seen = {}
    for program in (compiled_launcher(sanitized=True), None):
        launchers.write(world.folders, world.env, program)
        options = {"env": env, "umask": 0o027, "stderr": subprocess.STDOUT}
        with call(world, listener, getattr(world.folders, verb), "", "名 \udcfe", **options) as (
            one,
            _,
            asked,
        ):
            seen[is_python(one)] = asked
    assert seen[False] == seen[True]


@pytest.mark.parametrize("verb", ["executor", "hook"])
def test_a_slow_daemon_gets_the_request_once(world, listener, verb):
    with call(world, listener, getattr(world.folders, verb)) as (process, client, _):
        wait_for(lambda: is_python(process))
        with listener.accept()[0] as ping:
            assert requests.receive(wire.Channel(ping)).verb == "status"
            for frame in ((wire.ACCEPTED, b""), (wire.STDOUT, b"late"), (wire.EXIT, b"0")):
                client.send(*frame)
            assert (process.communicate()[0], process.returncode) == (b"late", 0)
        with pytest.raises(ConnectionError):
            client.receive()


def test_a_request_that_was_not_accepted_is_sent_again_whole(world, listener):
    with world.write(world.root / "call", "payload").open() as stdin:
        with call(world, listener, world.folders.hook, "claude", stdin=stdin) as (_, client, first):
            client.sock.close()
            with listener.accept()[0] as again:
                assert requests.receive(wire.Channel(again)) == first
        assert first.body == b"payload"


def test_a_remote_command_goes_on_in_python_with_its_signals_and_ticket(world, listener):
    with call(world, listener, world.folders.executor, "-c", "true") as (process, client, _):
        for frame in ((wire.ACCEPTED, b""), (wire.STDOUT, b"one "), (wire.RESUME, b'"ticket"')):
            client.send(*frame)
        wait_for(lambda: is_python(process))
        process.terminate()
        assert client.receive() == (wire.SIGNAL, b"TERM")
        client.send(wire.STDOUT, b"two")
        client.sock.close()
        with listener.accept()[0] as again:
            client = wire.Channel(again)
            assert requests.receive(client).body == b'{"resume":["ticket",1,0]}'
            client.send(wire.ACCEPTED)
            client.send(wire.EXIT, b"3")
            assert (process.communicate()[0], process.returncode) == (b"one two", 3)


@pytest.mark.parametrize(("verb", "status"), [("executor", 125), ("hook", 2)])
@pytest.mark.parametrize("rest", [b"", b"x\0\0", b"x\0\0\0\x020", b"o\xff\xff\xff\xff", wire.frame(b"x")])
def test_a_broken_answer_stops_the_call(world, listener, verb, status, rest):
    with call(world, listener, getattr(world.folders, verb)) as (process, client, _):
        client.sock.sendall(wire.frame(wire.ACCEPTED) + rest)
        client.sock.close()
        assert (process.communicate()[0], process.returncode) == (b"", status)
    assert nobody_else_came(listener)


@pytest.mark.parametrize("accepts", [True, False])
def test_the_hooks_deadline_holds_before_and_after_the_hand_over(world, listener, accepts):
    with call(world, listener, world.folders.hook) as (process, client, _):
        if accepts:
            client.sock.sendall(wire.frame(wire.ACCEPTED) + wire.frame(wire.STDOUT, b"half"))
            process.send_signal(signal.SIGALRM)
        output, errors = process.communicate(timeout=30)
    assert (process.returncode, output) == (2, b"") and b"no verdict within 8" in errors


@pytest.mark.parametrize("fault", ["open", "link"])
def test_a_folder_that_is_not_private_is_not_used(world, listener, fault):
    run = world.folders.state / "run"
    if fault == "open":
        run.chmod(0o755)
    else:
        run.symlink_to(run.rename(run.with_name("real")))
    for program, status in ((world.folders.hook, 2), (world.folders.executor, 125)):
        result = world.run(program, input=None, stdin=subprocess.DEVNULL)
        assert result.returncode == status and str(run).encode() in result.stderr
    assert nobody_else_came(listener)
    if fault == "link":
        run.unlink()
        run.with_name("real").rename(run)


def test_after_an_upgrade_of_the_package_alone_the_new_client_speaks(world, listener, monkeypatch):
    package = world.root / "site/sandgate"
    for name in ("__init__.py", "thin.py", "sandbox_exec.py", "wire.py", "hook_client.py"):
        (package / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(folders.PACKAGE / name, package / name)
    monkeypatch.setattr(folders, "PACKAGE", package)
    launchers.write(world.folders, world.env, compiled_launcher(sanitized=True))
    with call(world, listener, world.folders.executor) as (process, _, _):
        assert not is_python(process)
    (package / "__init__.py").write_text('__version__ = "99.0"\n')
    for program in (world.folders.executor, world.folders.hook):
        with call(world, listener, program) as (_, _, request):
            assert request.version == "99.0"
    assert "package has changed" in finding(world)


@pytest.mark.sandbox
def test_install_compiles_it_but_never_with_a_sandboxs_compiler(user):
    planted = user.write(user.project / "bin/cc", f"#!/bin/sh\ntouch {user.root}/ran\n", 0o755)
    shutil.copy(planted, planted.with_name("as"))
    writable.remember(user.folders, [str(user.project)])
    assert "Python clients are in use" in finding(user)
    supervisor.library(user.folders).unlink()
    env = {"PATH": f"{planted.parent}:{user.env['PATH']}"}
    assert user.sandgate("install", compiles=True, env=env).returncode == 0
    assert "compiled launcher is in use" in finding(user) and not (user.root / "ran").exists()
    assert supervisor.library(user.folders).exists()
    assert user.through_hook("echo ran > proof; cat proof").stdout == "ran\n"


def test_without_a_static_library_it_is_linked_dynamically(world):
    script = '#!/bin/sh\ncase "$*" in *-static*) exit 1;; esac; exec /usr/bin/cc "$@"\n'
    cc = world.write(world.home / "bin/cc", script, 0o755)
    assert b"libc.so" in native.obtain(world.folders, {"PATH": str(cc.parent)}) == native.kept(world.folders)


@pytest.mark.parametrize(
    "script",
    [
        "echo 'error: no headers' >&2; exit 1",
        "cp /bin/true built",
        '/usr/bin/cc "$@" && sed -i s/-IS/-VV/ built',
    ],
)
def test_a_build_that_fails_or_misbehaves_is_not_used(world, script):
    cc = world.write(world.home / "bin/cc", f"#!/bin/sh\n{script}\n", 0o755)
    with pytest.raises(compiler.NotCompiled, match=str(cc)):
        native.obtain(world.folders, {"PATH": str(cc.parent)})
    assert native.kept(world.folders) is None
