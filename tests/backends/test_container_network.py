"""The network modes on real podman, against servers on this machine's loopback."""

import base64
import contextlib
import http.client
import json
import re
import shutil
import socket
import threading
from pathlib import Path

import pytest

from sandgate.api import Session
from tests import registry
from tests.backends import places

pytestmark = pytest.mark.slow
_FETCH = """
import os, sys, urllib.error, urllib.request
if "--proxy" in sys.argv:
    del os.environ["no_proxy"], os.environ["NO_PROXY"]
try:
    print(urllib.request.urlopen(sys.argv[1], timeout=30).status)
except OSError as error:
    print(getattr(error, "code", "failed"))
"""


@pytest.fixture
def server():
    with registry.serve() as made:
        yield made


@pytest.fixture
def place(place_for):
    made = place_for("container")
    made.write(made.project / "fetch.py", _FETCH)
    return made


def fetch(server):
    return f"python3 fetch.py {server.url}/simple/demo/ --proxy"


def name(place):
    return re.search(r"sandgate-[0-9a-f]{16}", str(place.report("sessions")))[0]


def allow(place, server):
    place.set(network={"allow": [f"localhost:{server.server_port}"]})


def test_a_refusal_names_the_fix_which_works_in_the_running_session(place, server):
    refused = place.sh(f"touch /tmp/kept; {fetch(server)}")
    assert (refused.stdout, server.requests) == ("403\n", []), refused
    assert f"sandgate allow localhost:{server.server_port}" in refused.stderr
    assert place.sh(fetch(server), "--network", "public").stdout == "403\n"
    assert place.sandgate("allow", f"localhost:{server.server_port}").returncode == 0
    assert (
        place.out(f"ls /tmp/kept /sys/class/net; {fetch(server)}")
        == "/tmp/kept\n\n/sys/class/net:\nlo\n200\n"
    )
    assert (
        Session(place.project, environ=place.env).run_code(f"import os; os.system({fetch(server)!r});").stdout
        == b"200\n"
    )
    assert "only way out is the proxy" in place.sandgate("doctor").stdout


def test_pip_installs_in_the_bootstrap_also_of_a_container_that_was_lost(place, server):
    shutil.copy(next(Path("/usr/share/python-wheels").glob("pip-*.whl")), place.project / "pip.whl")
    allow(place, server)
    pip = f"python3 pip.whl/pip install -q --break-system-packages -t /opt/got -i {server.url}/simple demo"
    place.set(remote={"bootstrap": f"{fetch(server)} >/tmp/fetched && {pip}"})
    command = "cat /tmp/fetched; PYTHONPATH=/opt/got python3 -c 'import demo; demo.main()'"
    assert place.out(command) == "200\ndemo\n"
    places.engine("kill", name(place))
    again = place.sh(command)
    assert again.stdout == "200\ndemo\n", again


def test_off_binds_parallel_commands_and_what_it_left_even_under_a_new_daemon(place, server):
    allow(place, server)
    place.out("sleep 300 >/dev/null 2>&1 &")
    wait = "until [ -e /tmp/go ]; do sleep 0.1; done"
    with place.begin(f"echo begun; {wait}; {fetch(server)}", "--network", "off") as offline:
        beside = place.sh(f"{fetch(server)}; touch /tmp/go")
        output, notes = offline.communicate()
    assert (beside.stdout, output, server.requests) == ("403\n", b"403\n", [])
    assert "binds the whole container" in beside.stderr + notes.decode()
    assert place.out(fetch(server)) == "200\n"  # The older `sleep` was never under it.
    place.out("sleep 300 >/dev/null 2>&1 &", "--network", "off")
    place.kill_daemon()
    assert place.sh(fetch(server)).stdout == "403\n"
    assert len(server.requests) == 1


def test_the_login_of_an_upstream_proxy_stays_outside(place):
    heard = []

    def answer():
        with upstream.accept()[0] as client:
            heard.append(client.recv(4096))
            client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as upstream:
        threading.Thread(target=answer, daemon=True).start()
        place.env["http_proxy"] = f"http://user:dummy-word@127.0.0.1:{upstream.getsockname()[1]}"
        place.set(network={"allow": ["packages.invalid"]})
        output = place.out("python3 fetch.py http://packages.invalid/; env; cat /proc/1/environ")
    assert output.startswith("200\n") and "dummy-word" not in output
    assert base64.b64encode(b"user:dummy-word") in heard[0]


def test_provider_network_chooses_the_engines_own_and_no_proxy_login_is_copied_in(place):
    options = place.settings["remote"]["container"]
    # An engine inside a container cannot make a bridge, so the user's choice is an empty network.
    options["run_options"] = [*options["run_options"], "--network=none"]
    place.set(remote={"provider_network": True})
    # Podman takes it from the first, and docker from the second.
    place.env["HTTPS_PROXY"] = url = "http://user:dummy-word@127.0.0.1:9"
    place.write(place.home / ".docker/config.json", json.dumps({"proxies": {"default": {"allProxy": url}}}))
    assert "_proxy=" not in place.out("env").lower()
    assert "dummy-word" not in place.out("cat /proc/1/environ")
    if not places.DOCKER:  # It keeps no record of its arguments.
        made = places.engine("inspect", "--format={{.Config.CreateCommand}}", name(place))
        assert made.count("--network") == 1


def test_a_dev_servers_port_takes_one_exec_for_a_connection(place):
    calls = place.root / "calls"
    options = place.settings["remote"]["container"]
    wrapper = f'#!/bin/sh\necho >> {calls}\nexec {shutil.which(options["engine"])} "$@"\n'
    options["engine"] = str(place.write(place.root / "bin" / options["engine"], wrapper, 0o755))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    place.set(remote={"ports": [port]})
    place.write(place.project / "page", "served\n" * 50_000)
    place.out(
        f"python3 -m http.server -p HTTP/1.1 -b 127.0.0.1 {port} >/dev/null 2>&1 &"
        f"until (: </dev/tcp/127.0.0.1/{port}) 2>/dev/null; do sleep 0.1; done"
    )
    before = len(calls.read_text())
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as browser:
        for _ in range(20):
            browser.request("GET", "/page")
            assert browser.getresponse().read() == b"served\n" * 50_000
    assert len(calls.read_text()) - before < 5  # The daemon also looks in from time to time.


def test_npm_installs(place, server):
    node = Path(shutil.which("node")).resolve()
    npm = Path(shutil.which("npm")).resolve()
    options = place.settings["remote"]["container"]
    lent = {"/usr", str(node.parents[1]), str(npm.parents[1])}  # The image has no Node.
    options["run_options"] = [*options["run_options"], *(f"--volume={one}:{one}:ro" for one in sorted(lent))]
    allow(place, server)
    install = f"{node} {npm} install -s --no-audit --no-update-notifier --registry {server.url}/npm demo"
    assert place.out(f"{install} && {node} node_modules/demo/demo.js") == "demo\n"
