"""The kernel, file tools, host tools, signing and registries on the remote backends."""

import json
import os
import shutil
import signal
from pathlib import Path

import anyio
import pytest

from sandgate import client
from sandgate.api import FileError, Session
from tests.backends import places
from tests.logins import api_server
from tests.logins.test_registries import LOGINS, TOKEN, serving, serving_tls
from tests.logins.test_signing import configure_git, ssh_key
from tests.mcp.test_server import connected, until
from tests.world import wait_for

pytestmark = pytest.mark.slow
BACKENDS = ("e2b", "cube", "daytona", "execd", "sandbox-api", "container")
LARGE = os.urandom(3 << 19)


@pytest.fixture(scope="module", params=BACKENDS)
def place(request, tmp_path_factory):
    with places.opened(tmp_path_factory.mktemp("place"), request.param) as made, serving(LOGINS) as registry:
        registry.pages = {"/file": ("application/octet-stream", LARGE)}
        made.env["ACME"] = TOKEN
        with made.folders.config_file.open("a") as config:
            config.write(f"\n[host.registries.acme]\nurl = '{registry.origin}'\ntoken_env = 'ACME'\n")
            config.write("[host.tools.length]\nargv = ['sh', '-c', 'echo ${#ACME}']\n")
        signers = made.write(
            made.home / "signers", f"test@example.invalid {ssh_key(made, made.home / '.ssh/id')}"
        )
        configure_git(made, gpg_format="ssh", user_signingkey="~/.ssh/id", gpg_ssh_allowedSignersFile=signers)
        yield made


@pytest.fixture
def session(place):
    return Session(place.project, environ=place.env, output_limit=1000)


def test_the_kernel_is_interrupted_rests_and_restarts(place, session):
    assert session.run_code("import asyncio, os\nx = await asyncio.sleep(0, 5)").status == 0
    job = session.start_code("print('begun')\nawait asyncio.sleep(60)")
    wait_for(lambda: job.last_line)
    assert b"KeyboardInterrupt" in job.stop().stderr
    wait_for(lambda: session.run_code("x").stdout == b"5\n" and not place.report("sessions")[0]["busy"])
    assert session.run_code("os._exit(7)").status == 7
    assert "this is a new one" in session.run_code("1").notes[0]


def test_files_and_long_output(place, session):
    written = session.write_file("sub/data", LARGE)
    assert session.read_file("sub/data") == (place.project / "sub/data").read_bytes() == LARGE
    assert [entry.path for entry in session.list_files("sub")] == ["data"]
    with pytest.raises(FileError):
        session.read_file(place.home / ".ssh/id")
    session.undo(written.undo_id)
    assert session.read_file(session.run("seq 1000").stdout_file).count(b"\n") == 1000


def test_credentials_are_used_from_the_host(place, session):
    assert session.run("echo ${#ACME}; sandgate call length").stdout == f"0\n{len(TOKEN)}\n".encode()
    fetch = (
        "import os, urllib.request\nprint(call_tool('length'), end='')\n"
        "urllib.request.urlretrieve(os.environ['SANDGATE_REGISTRY_ACME'] + 'file', 'got');"
    )
    result = session.run_code(fetch)
    assert result.stdout == f"{len(TOKEN)}\n".encode(), result
    assert (place.project / "got").read_bytes() == LARGE
    result = session.run("git commit -q -S --allow-empty -m signed")
    assert result.status == 0, result
    place.git("verify-commit", "HEAD")


def test_a_new_daemon_offers_them_to_the_same_kernel(place, session):
    assert session.run_code("kept = 1").status == 0
    client.shut_down(place.env)
    result = session.run_code("kept, call_tool('length')")
    assert result.stdout == f"(1, '{len(TOKEN)}\\n')\n".encode(), result


def test_a_sandbox_that_expired_gets_them_again(place_for):
    place = place_for("e2b")
    place.set(host={"tools": {"hello": {"argv": ["echo", "hello"]}}})
    assert place.out("sandgate call hello") == "hello\n"
    place.server.expire()
    result = place.sh("sandgate call hello")
    assert result.stdout == "hello\n" and "expired" in result.stderr, result
    # Here the old line is still open when the command starts.
    (box,) = place.server.live()
    shutil.rmtree(f"{box.machine.tree}{place.project}/.git")
    result = place.sh("sandgate call hello")
    assert result.stdout == "hello\n" and "empty" in result.stderr, result


def test_a_job_outlives_the_daemon_and_runs_once(place, session):
    job = session.start(
        "echo once >> 'the runs'; echo begun; until [ -e /tmp/go ]; do sleep 0.1; done; echo end"
    )
    wait_for(lambda: job.last_line)
    place.kill_daemon()
    session.run("touch /tmp/go")
    result = job.wait()
    assert (result.state, result.status, result.stdout) == ("completed", 0, b"begun\nend\n"), result
    assert session.read_file(place.project / "the runs") == b"once\n"


@pytest.mark.parametrize("caller", ["sandbox_exec", "mcp"])
def test_a_caller_can_leave_during_the_bootstrap_and_its_command_is_not_run(place_for, caller):
    place = place_for("cube")
    place.set(remote={"bootstrap": "echo once >> /tmp/began; until [ -e /tmp/go ]; do sleep 0.1; done"})

    def began():
        booted = [box for box in place.server.live() if box.machine]
        return [box for box in booted if (box.machine.tree / "tmp/began").exists()]

    def sockets():
        """Those of the MCP server, which closes a command's once the daemon has let it go."""
        fds = Path(f"/proc/{int((place.root / 'pid').read_text())}/fd").iterdir()
        return {name for name in map(os.path.realpath, fds) if "socket:" in name}

    def idle():
        return not any(session["commands"] for session in place.report("sessions"))

    async def cancel():
        async with connected(place, "sh", "-c", f"echo $$ > {place.root}/pid; exec sandgate mcp") as (
            _,
            call,
        ):
            async with anyio.create_task_group() as calls:
                calls.start_soon(lambda: call("run_command", command="trap '' TERM; touch ran"))
                await until(began)
                held = sockets()
                calls.cancel_scope.cancel()
            await until(lambda: held - sockets())
            began()[0].machine.write("/tmp/go", b"")
            await until(idle)

    if caller == "mcp":
        anyio.run(cancel)
    else:
        with place.start(place.folders.executor, "--keep-alive", "-c", "touch ran") as process:
            (box,) = wait_for(began)
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == 130
        box.machine.write("/tmp/go", b"")
        wait_for(idle)
    assert place.out("cat /tmp/began; ls") == "once\n"


def test_a_container_and_its_bootstrap_have_api_keys_and_private_registries(place_for):
    place = place_for("container")
    fetch = "import os, urllib.request as r; r.urlretrieve(os.environ['SANDGATE_REGISTRY_ACME'], '/tmp/got')"
    call = (
        "import os, urllib.request as r; login = {'Authorization': 'Bearer ' + os.environ['API_KEY']}\n"
        "print(r.urlopen(r.Request('https://api.invalid/check', headers=login)).read().decode(), end='')"
    )
    with serving(LOGINS) as registry, api_server.granted(place):
        registry.pages = {"/": ("text/plain", b"private\n")}
        place.env["ACME"] = TOKEN
        place.set(
            host={"registries": {"acme": {"url": registry.origin, "token_env": "ACME"}}},
            remote={"bootstrap": f'python3 -c "{fetch}"; echo "[$ACME$ONE]" >> /tmp/got'},
        )
        shown = place.out(f'cat /tmp/got; python3 -c "{call}"; env', "--env", "ONE=command's")
        assert shown.startswith("private\n[]\ngood\n") and api_server.KEY not in shown
        client.shut_down(place.env)  # The next daemon has another authority.
        assert place.out(f'python3 -c "{call}"; no_proxy="*" python3 -c "{call}"') == "good\n" * 2


def test_the_bootstrap_has_the_private_registries_also_in_a_sandbox_that_expired(place_for):
    place = place_for("cube")
    fetch = "import os, urllib.request as r; r.urlretrieve(os.environ['SANDGATE_REGISTRY_ACME'], '/tmp/got')"
    with serving(LOGINS) as registry:
        registry.pages = {"/": ("text/plain", b"private\n")}
        place.env["ACME"] = TOKEN
        place.set(
            host={"registries": {"acme": {"url": registry.origin, "token_env": "ACME"}}},
            remote={"bootstrap": f'python3 -c "{fetch}"; echo "[$ACME$ONE]" >> /tmp/got'},
        )
        assert place.out("cat /tmp/got", "--env", "ONE=command's") == "private\n[]\n"
        place.server.expire()
        assert place.sh("cat /tmp/got").stdout == "private\n[]\n"
        # Here the old line is still open when the command starts.
        (box,) = place.server.live()
        shutil.rmtree(f"{box.machine.tree}{place.project}/.git")
        assert place.sh("cat /tmp/got").stdout == "private\n[]\n"
    assert len(registry.seen) == 3


def test_a_hosted_sandbox_has_api_keys_and_reaches_other_hosts_its_own_way(place_for):
    place = place_for("cube")
    call = 'curl -sS -H "Authorization: Bearer $API_KEY" https://api.invalid/check'
    with api_server.granted(place) as api, serving([None]) as outside:
        outside.pages = {"/": ("text/plain", b"outside")}
        place.set(network={"allow": [f"localhost:{outside.server_port}"]})
        shown = place.out(f"{call}; env")
        assert shown.startswith("good\n") and api_server.KEY not in shown
        place.write(place.project / "own_network.py", Path(__file__).with_name("own_network.py").read_text())
        own = place.out(
            f"python3 own_network.py {outside.server_port}",
            *("--env", "https_proxy=http://me:word@127.0.0.1:8001", "--env", "no_proxy=.invalid,127.0.0.2"),
        )
        assert own.splitlines() == [
            "GET /a?b None",
            "GET /tunnel None",
            "CONNECT elsewhere.test:443 Basic bWU6d29yZA==",
            "403",
        ]
        assert outside.seen == []
        client.shut_down(place.env)  # The next daemon has another authority.
        assert place.out(call) == "good\n"
        before = len(api.seen)
        assert '"off"' in place.sh(call, "--network=off").stderr and len(api.seen) == before
    refused = place.sandgate("with", "fetch", "-c", "echo ran")
    assert refused.returncode and not refused.stdout and "cannot use the login of git" in refused.stderr


def test_a_container_with_the_engines_network_has_private_registries(place_for):
    place = place_for("container")
    fetch = "import os, urllib.request as r; print(r.urlopen(os.environ['SANDGATE_REGISTRY_ACME']).read())"
    with serving(LOGINS) as registry:
        registry.pages = {"/": ("text/plain", b"private")}
        place.env["ACME"] = TOKEN
        place.set(
            host={"registries": {"acme": {"url": registry.origin, "token_env": "ACME"}}},
            remote={"provider_network": True},
        )
        assert place.out(f'python3 -c "{fetch}"') == "b'private'\n"


@pytest.mark.parametrize("backend", ["cube", "container"])
def test_a_client_that_ignores_proxies_reads_a_private_registry_and_follows_its_links(place_for, backend):
    place = place_for(backend)
    script = """
import json, os, urllib.request as r
get, top = r.build_opener(r.ProxyHandler({})).open, os.environ["SANDGATE_REGISTRY_ACME"]
print(get(json.load(get(top + "moved"))["file"]).read().decode())
for method, url in (("PUT", top + "file"), ("GET", top + "../admin"), ("GET", top + "missing")):
    try:
        get(r.Request(url, method=method))
    except r.HTTPError as error:
        print(error.code, error.read().decode() * (error.code == 404))
print(os.environ["PIP_INDEX_URL"])
"""
    place.write(place.project / "fetch.py", script)
    with serving_tls(place) as registry:
        url = f"{registry.origin}/repo"
        registry.pages = {
            "/repo/moved": ("redirect", f"{url}/index".encode()),
            "/repo/index": ("application/json", json.dumps({"file": f"{url}/file"}).encode()),
            "/repo/file": ("application/octet-stream", f"{url}/ stays in a download".encode()),
        }
        place.set(host={"registries": {"acme": {"url": url, "kind": "pip", "token_env": "ACME"}}})
        assert place.sh("python3 fetch.py").stdout.splitlines() == [
            f"{url}/ stays in a download",
            "403 ",
            "403 ",
            f"404 not found for Bearer {'*' * len(TOKEN)}",
            url,
        ]
        assert "403" in place.sh("python3 fetch.py", "--network=off").stderr
        assert [path for _, path, _ in registry.seen] == [*registry.pages, "/repo/missing"]
