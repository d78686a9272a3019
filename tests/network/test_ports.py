import os
import socket
import urllib.request

import pytest

from sandgate.network import tables, variables
from tests.network.servers import free_port, has_ipv6, listening
from tests.world import wait_for

pytestmark = pytest.mark.sandbox
ADDRESSES = ["127.0.0.1", "0.0.0.0", *(["::1", "::"] if has_ipv6() else [])]


def serve(world, port, address="127.0.0.1", *options):
    """Leave a web server running in the sandbox."""
    world.write(world.project / "page", "inside")
    command = f"python3 -um http.server -b {address} {port} >log{port} 2>&1 & echo $! >pid"
    return world.sh(f"{command}; until grep -qs Serving log{port}; do sleep .02; done", *options)


def on_host(port):
    return {place.address for place in tables.Listeners(socket.socket, "self").now() if place.port == port}


@pytest.mark.parametrize("address", ADDRESSES)
def test_a_server_is_reached_by_the_next_command_and_the_browser_until_it_ends(world, address):
    port = free_port()
    assert serve(world, port, address).stderr == ""
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert browser.open(f"http://127.0.0.1:{port}/page").read() == b"inside"
    assert on_host(port) == {"127.0.0.1", *(["::1"] if has_ipv6() else [])}
    both = f"curl -s localhost:{port}/page; curl -s --noproxy '' localhost:{port}/page"
    assert world.sh(both).stdout == "insideinside"
    world.sh("kill $(cat pid); while kill -0 $(cat pid); do sleep .02; done")
    assert not on_host(port)


def test_a_port_comes_and_goes_with_no_command_running(world):
    port = free_port()
    world.sh(
        f"(sleep .3; exec python3 -m http.server {port}) & (until [ -e end ]; do sleep .05; done; kill $!) &"
    )
    wait_for(lambda: listening(port))
    (world.project / "end").touch()
    wait_for(lambda: not on_host(port))


def test_a_taken_port_is_noted_and_published_once_it_is_free(world):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        assert f"port {port} is taken on the host" in serve(world, port).stderr
        assert on_host(port) == {"127.0.0.1"}
        assert world.sh(f"curl -s localhost:{port}/page").stdout == "inside"
    wait_for(lambda: listening(port))


@pytest.mark.parametrize("address", [one for one in ADDRESSES if one.endswith("1")])
def test_a_database_on_the_host_is_refused_with_the_fix_then_reached(world, web, address):
    server = web(address=address)
    bare = f"exec 3<>/dev/tcp/{address}/{server.port} && printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3 && cat <&3"
    refused = world.sh(f"({bare}) 2>/dev/null | cat")
    assert refused.stderr.endswith(f"sandgate allow localhost:{server.port}\n") and not server.seen
    world.sandgate("allow", f"localhost:{server.port}")
    reached = world.sh(bare)
    assert reached.stdout.endswith("hello") and reached.stderr == ""
    server.close()
    assert "refused" in world.sh(bare).stderr
    assert not on_host(server.port), "the relay is never published"


def test_a_port_that_nobody_holds_gets_no_note(world):
    assert world.sh(f"curl -s localhost:{free_port()}").stderr == ""
    assert not on_host(variables.PROXY.port)


def test_one_session_reaches_anothers_port_only_once_allowed(world):
    port = free_port()
    serve(world, port, "0.0.0.0", "--session", "other")
    both = f"curl -sf localhost:{port}/page; curl -sf --noproxy '' localhost:{port}/page"
    refused = world.sh(both, "--network", "public")
    assert refused.stdout == "" and f"sandgate allow localhost:{port}" in refused.stderr
    world.sandgate("allow", f"localhost:{port}")
    assert world.sh(both).stdout == "insideinside"


@pytest.mark.slow
@pytest.mark.as_user
def test_an_ended_session_leaves_no_port_thread_or_descriptor(world):
    def held():
        # SQLite keeps one more descriptor from its first checkpoint on, whenever that comes.
        files = [os.path.realpath(f"/proc/{daemon}/fd/{fd}") for fd in os.listdir(f"/proc/{daemon}/fd")]
        return [sum(not file.endswith(".sqlite") for file in files), len(os.listdir(f"/proc/{daemon}/task"))]

    def run_session():
        serve(world, port := free_port())
        with socket.create_connection(("127.0.0.1", port)):
            world.sh("exec 3<>/dev/tcp/127.0.0.1/${HTTP_PROXY##*:}; sleep 60 &")
            world.sandgate("stop", "--all")
            assert not on_host(port)
            wait_for(lambda: all(map(int.__le__, held(), first)))

    world.exec("-c", "true")
    daemon = world.report("status")["daemon"]["pid"]
    first = held()
    for _ in range(2):
        run_session()


def test_listeners_are_found_on_a_kernel_without_sock_diag(web):
    def no_netlink(*_):
        raise OSError

    places = {(address, web(address=address).port) for address in ADDRESSES if address.endswith("1")}
    assert places <= tables.Listeners(no_netlink, "self").now()


def test_waiting_for_the_sandboxs_own_server_is_no_attempt_on_the_hosts(world, web):
    port = web().port
    url = f"localhost:{port}"
    command = (
        f"(sleep .2; exec python3 -m http.server {port} 2>log) & until curl -s {url}; do sleep .05; done"
    )
    assert "sandgate allow" not in world.attempt(command).stderr
