"""Names under .localhost lead to this machine and those under .invalid nowhere, both without a lookup."""

import base64
import json
import os
import socket
import threading

import pytest

from sandgate.network import pump, socks
from tests.world import wait_for

pytestmark = pytest.mark.sandbox
CURL = "curl -sS -m 20 --noproxy ''"
WAYS = {"http": "", "connect": "--proxytunnel", "socks": '--socks5-hostname "${HTTP_PROXY#http://}"'}
TALK = """
import os, socket, sys
sock = socket.create_connection(("127.0.0.1", os.environ["HTTP_PROXY"].rpartition(":")[2]))
sock.sendall(sys.stdin.buffer.read())
sock.shutdown(socket.SHUT_WR)
sys.stdout.buffer.write(sock.makefile("rb").read())
"""


def allow(world, *entries, mode="allowlist"):
    world.configure(f'[network]\nmode = "{mode}"\nallow = {json.dumps(entries)}\n')


def talk(world, text):
    return world.exec("--keep-alive", "--", "python3", "-c", TALK, input=text.encode()).stdout.decode()


@pytest.mark.parametrize("way", WAYS)
def test_a_host_is_refused_with_the_fix_then_reached_in_the_same_session(world, web, way):
    server = web()
    fetch = f"{CURL} -f {WAYS[way]} http://app.localhost:{server.port}/ 2>/dev/null | cat"
    for entry in (f"app.localhost:{server.port}", f"localhost:{server.port}"):
        refused = world.sh(fetch)
        assert refused.stderr.count("\n") == 1 and refused.stderr.endswith(f"sandgate allow {entry}\n")
        assert not server.seen
        assert world.sandgate("allow", entry).returncode == 0
    reached = world.sh(fetch)
    assert (reached.stdout, reached.stderr) == ("hello", "")


def test_a_cause_is_noted_once_and_a_crawler_gets_few_notes(world):
    assert "sandgate allow a.invalid" in world.sh("curl -s https://a.invalid").stderr
    assert world.sh("curl -s https://a.invalid; getent hosts a.invalid").stderr == ""
    assert world.sh("curl -s 'https://[1-50].a.invalid'").stderr.count("\n") == 8


def test_public_does_not_open_this_machine_and_off_closes_what_is_listed(world, web):
    server = web()
    fetch = f"{CURL} -f http://127.0.0.1:{server.port}/"
    assert world.sh(fetch, "--network", "public").returncode == 22
    allow(world, f"localhost:{server.port}")
    assert '"off"' in world.sh(fetch, "--network", "off").stderr
    assert world.sh(f"curl -s http://127.0.0.1:{server.port}/", "--network", "off").returncode
    assert not server.seen
    assert world.sh(fetch).stdout == "hello"


def test_a_running_program_gains_an_allowed_host_and_loses_it_again(world, web):
    server = web()
    world.sh(f"while :; do {CURL} -f localhost:{server.port} >new 2>&1; mv new last; sleep .05; done &")
    last = world.project / "last"
    for entries, expected in (([], "403"), ([f"localhost:{server.port}"], "hello"), ([], "403")):
        allow(world, *entries)
        wait_for(lambda: last.exists() and expected in last.read_text())  # noqa: B023


@pytest.mark.parametrize("start", ["sh wait.sh", "sh wait.sh &", "(setsid sh wait.sh &)"])
def test_a_stricter_command_gains_nothing_from_a_looser_one(world, web, start):
    server = web()
    allow(world, f"localhost:{server.port}")
    fetch = f"{CURL} -f localhost:{server.port}"
    script = f"touch up; until [ -e go ]; do sleep .02; done; {fetch} >new 2>&1; mv new strict"
    world.write(world.project / "wait.sh", script)
    with world.start(world.folders.executor, "--keep-alive", "--network", "off", "-c", start):
        wait_for((world.project / "up").exists)
        loose = world.sh(f"touch go; until [ -e strict ]; do sleep .02; done; {fetch}")
    assert loose.stdout == "hello"
    assert "403" in (world.project / "strict").read_text() and len(server.seen) == 1


def test_a_kept_connection_is_judged_again_for_each_request(world, web):
    good, bad = web("good"), web("bad")
    allow(world, f"localhost:{good.port}")
    requests = [
        f"GET http://localhost:{one.port}/ HTTP/1.1\r\nHost: other\r\n\r\n" for one in (good, good, bad)
    ]
    answer = talk(world, "".join(requests))
    assert answer.count("good") == 2 and "403 Forbidden" in answer and not bad.seen
    assert [headers["Host"] for _, headers in good.seen] == [f"localhost:{good.port}"] * 2


def test_malformed_requests_get_an_error_and_the_proxy_goes_on(world):
    for text in ("nonsense\r\n\r\n", "GET / HTTP/1.0\r\n\r\n", "CONNECT a.invalid HTTP/1.0\r\n\r\n"):
        assert talk(world, text).startswith("HTTP/1.1 400")


def test_large_bodies_and_upgrades_pass_unchanged(world, web):
    server = web()
    server.pages["/ws"] = (101, {"Upgrade": "echo", "Connection": "Upgrade"}, b"")
    allow(world, f"localhost:{server.port}")
    (world.project / "data").write_bytes(os.urandom(5 << 20))
    for way in WAYS.values():
        assert (
            world.sh(f"{CURL} {way} --data-binary @data localhost:{server.port} | cmp - data").returncode == 0
        )
    head = (
        f"GET http://localhost:{server.port}/ws HTTP/1.1\r\nHost: x\r\nUpgrade: echo\r\nConnection: Upgrade"
    )
    assert talk(world, f"{head}\r\n\r\n").startswith("HTTP/1.1 101")


@pytest.mark.parametrize("source", ["environment", ".npmrc", ".config/pip/pip.conf"])
def test_the_company_proxy_is_used_and_its_login_stays_outside(world, web, source):
    origin = web("tunnelled")
    company = web("forwarded", behind=origin.port)
    url = f"http://me:hunter%402@127.0.0.1:{company.port}"
    if source == "environment":
        world.env |= {"http_proxy": url, "HTTPS_PROXY": url}
    else:
        world.write(world.home / source, f"{'[global]' * ('pip' in source)}\nproxy = {url}\n")
    allow(world, "registry.invalid")
    assert world.sh("curl -s registry.invalid/a; curl -sp registry.invalid").stdout == "forwardedtunnelled"
    assert "not an allowed host" in world.sh("curl -s other.invalid").stderr
    assert [line.split()[1] for line, _ in company.seen] == [
        "http://registry.invalid/a",
        "registry.invalid:80",
    ]
    login = "Basic " + base64.b64encode(b"me:hunter@2").decode()
    assert {headers["Proxy-Authorization"] for _, headers in company.seen} == {login}
    assert "Proxy-Authorization" not in origin.seen[0][1]
    inside = world.sh("env; cat ~/.npmrc ~/.config/pip/pip.conf").stdout
    assert "hunter" not in inside and f":{company.port}" not in inside


def test_no_proxy_bypasses_the_company_proxy_and_its_refusal_is_explained(world, web):
    company = web()
    world.env |= {"https_proxy": f"me:hunter2@127.0.0.1:{company.port}", "NO_PROXY": ".near.invalid"}
    allow(world, "*.invalid")
    assert "502" in world.sh("curl -sS https://a.near.invalid").stderr and not company.seen
    said = world.sh("curl -s https://far.invalid").stderr
    assert "upstream proxy" in said and "407" in said and "hunter2" not in said


def test_a_company_proxy_may_speak_socks(world, web):
    origin, asked = web(), []

    def serve():
        with listener.accept()[0] as client, socket.create_connection(("127.0.0.1", origin.port)) as far:
            asked.append(socks.accept(client))
            socks.answer(client, socks.GRANTED)
            pump.pump(client, far)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        world.env["ALL_PROXY"] = f"socks5h://127.0.0.1:{listener.getsockname()[1]}"
        allow(world, "registry.invalid")
        assert world.sh("curl -s registry.invalid").stdout == "hello"
    assert asked == [("registry.invalid", 80)]


def test_a_company_ca_named_in_npm_settings_serves_the_proxy_and_the_tools(world, web, company_tls):
    context, certificate = company_tls
    company = web(behind=web(tls=context).port, tls=context)
    world.write(
        world.home / ".npmrc", f"cafile={certificate}\nhttps-proxy=https://localhost:{company.port}\n"
    )
    allow(world, "registry.invalid")
    assert world.sh(f"curl -sS --cacert {certificate} https://registry.invalid").stdout == "hello"


def test_nodes_fetch_and_bare_sockets_reach_allowed_hosts_only(world, web):
    company = web(behind=web().port)
    world.env["all_proxy"] = f"http://127.0.0.1:{company.port}"
    allow(world, "registry.invalid", "db.invalid:5432")
    script = "fetch('http://registry.invalid').then(r => r.text()).then(console.log)"
    assert world.exec("--keep-alive", "--", "node", "-e", script).stdout == "hello\n"
    bare = "exec 3<>/dev/tcp/%s && printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3 && cat <&3"
    assert world.sh(bare % "db.invalid/5432").stdout.endswith("hello")
    assert "sandgate allow other.example\n" in world.sh(bare % "other.example/80").stderr
    assert "sandgate allow db.invalid:99\n" in world.sh(bare % "db.invalid/99").stderr
    assert "sandgate allow db.invalid\n" in world.sh(bare % "db.invalid/80").stderr


@pytest.mark.slow
def test_maven_downloads_through_the_proxy(world, web):
    company = web()
    world.env["all_proxy"] = f"http://127.0.0.1:{company.port}"
    mirror = "<id>m</id><mirrorOf>*</mirrorOf><url>http://registry.invalid:8081/m2</url>"
    world.write(
        world.home / ".m2/settings.xml", f"<settings><mirrors><mirror>{mirror}</mirror></mirrors></settings>"
    )
    allow(world, "registry.invalid")
    assert "Picked up" not in world.sh("mvn -B -s ~/.m2/settings.xml -Dmaven.repo.local=m2 a:b:1:c").stderr
    assert company.seen[0][0].startswith("GET http://registry.invalid:8081/m2/a/b/1/")


def test_deleting_the_projects_stricter_settings_does_not_open_the_network(world, web):
    server = web()
    allow(world, f"localhost:{server.port}")
    world.write(world.project / ".sandgate.toml", '[network]\nmode = "off"\n')
    world.attempt(f"for _ in 1 2 3 4 5; do rm -f .sandgate.toml; {CURL} localhost:{server.port}; done")
    assert not server.seen


def test_many_connections_at_once_all_get_their_answer(world, web):
    server = web("x")
    allow(world, f"localhost:{server.port}")
    for way in WAYS.values():
        fetch = f"{CURL} {way} --parallel --parallel-immediate 'localhost:{server.port}/[1-100]'"
        assert world.sh(fetch).stdout == "x" * 100
