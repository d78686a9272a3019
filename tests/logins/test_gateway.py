"""The gateway, by way of a granted API key and real clients."""

import contextlib
import json
import os
import shlex
import sys

import pytest

from tests.keyrings import keyring_of
from tests.logins import api_server
from tests.logins.api_server import KEY
from tests.network.servers import Web, free_port
from tests.world import TOOLS, World, wait_for

pytestmark = pytest.mark.sandbox
CURL = 'curl -sS -m 20 -H "Authorization: Bearer $API_KEY"'
API = "https://api.invalid"
MASKED = "Bearer " + "*" * len(KEY)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with contextlib.closing(World(tmp_path_factory.mktemp("gateway").resolve())) as world:
        world.configure("[network]\nallow = ['other.invalid']")
        with api_server.granted(world) as server:
            yield world, server


@pytest.fixture
def user(shared):
    return shared[0]


@pytest.fixture
def api(shared):
    shared[1].seen.clear()
    return shared[1]


def logins(api):
    return [headers["Authorization"] for _, headers in api.seen]


def test_the_key_is_added_whichever_way_a_client_connects(user, api):
    ways = ("", '--socks5-hostname "${HTTP_PROXY#http://}"', "--noproxy '*'")
    result = user.sh(";".join(f"{CURL} {way} {API}/check {API}/check" for way in ways))
    assert (result.stdout, result.stderr) == ("good\n" * 6, "")
    assert "(use API_KEY at api.invalid)" in user.sandgate("log").stdout


def test_connection_hides_the_headers_that_it_names_from_the_server_and_the_check(user, api):
    near = f"{CURL} -H 'Connection: x-near' -H 'X-Near: 1' -H 'X-Far: 1' {API}/check"
    keyless = f"{CURL} -H 'Connection: authorization' -o /dev/null -w '%{{http_code}}' {API}/check"
    assert user.sh(f"{near}; {keyless}").stdout == "good\n403"
    assert [(headers["X-Near"], headers["X-Far"]) for _, headers in api.seen] == [(None, "1")]


def test_an_echoed_key_is_masked(user, api):
    basic = f'curl -sS -i -u "$API_KEY:" {API}/'
    result = user.sh(f"{CURL} -i {API}/; {basic}")
    assert result.stdout.count(MASKED) == 2 and result.stdout.count("Basic ****") == 2, result
    assert KEY not in result.stdout and logins(api)[1].removeprefix("Basic ") not in result.stdout
    assert logins(api)[1].startswith("Basic c2stcHJvai1kdW1teTRy")
    cut = user.attempt(f"{CURL} --compressed {API}/gzip")
    assert cut.returncode and cut.stdout == "" and logins(api)[-1] == f"Bearer {KEY}"
    api.pages["/brotli"] = 200, {"Content-Encoding": "br"}, KEY.encode()
    assert "compressed" in user.sh(f"{CURL} {API}/brotli").stdout


def test_events_arrive_as_they_are_sent_and_a_key_in_pieces_is_masked(user, api):
    with user.start(user.folders.executor, "--keep-alive", "-c", f"{CURL} -N {API}/stream") as process:
        assert process.stdout.readline() == b"first\n"
        api.go.set()
        assert process.stdout.read().decode() == MASKED


def test_a_websocket_carries_the_key_in_its_handshake(user, api):
    script = f"""
import os, socket, ssl
s = ssl.create_default_context().wrap_socket(
    socket.create_connection(("api.invalid", 443), 20), server_hostname="api.invalid")
s.sendall(b"GET /socket HTTP/1.1\\r\\nHost: api.invalid\\r\\nUpgrade: websocket\\r\\n"
          b"Connection: Upgrade\\r\\nAuthorization: Bearer %s\\r\\n\\r\\n" % os.environb[b"API_KEY"])
f = s.makefile("rb")
while f.readline().strip(): pass
print(f.read({len(MASKED)}).decode())
s.sendall(b"ends")
print(f.read(4).decode())
"""
    result = user.sh(f"python3 -c {shlex.quote(script)}")
    assert result.stdout == f"{MASKED}\nends\n", result
    assert logins(api) == [f"Bearer {KEY}"]


def test_the_key_goes_to_no_other_host_and_in_no_other_place(user, api):
    api.pages["/moved"] = 302, {"Location": "https://other.invalid/check"}, b""
    assert user.sh(f"{CURL} --location-trusted {API}/moved").stdout == "bad\n"
    assert logins(api)[0] == f"Bearer {KEY}" and "sandgate" in logins(api)[1]
    user.sh(f'{CURL} -H "Idempotency-Key: $API_KEY" -H "X-Note: $API_KEY" -d "$API_KEY" {API}/ -o echoed')
    assert str(api.seen[-1][1]).count(KEY) == 1
    assert (user.project / "echoed").read_text().startswith(f"{MASKED}sk-proj-sandgate")
    api.seen.clear()
    attempts = {
        f"{CURL} -H 'Host: other.invalid' {API}/": "421",
        f"{CURL} --request-target https://other.invalid/ {API}/": "421",
        f"{CURL} --request-target '/repos/o/r#/labels' {API}/": "400",
        f"{CURL} -X TRACE {API}/": "403",
        f"{CURL} -H 'X-Forwarded-Host: other.invalid' {API}/": "403",
        f"{CURL} -H 'X_Forwarded_Host: other.invalid' {API}/": "403",
        f"{CURL} http://api.invalid:443/": "403",
        f"curl -s {API}/?key=$API_KEY": "403",
        f"curl -s {API}/": "403",
    }
    result = user.sh(";".join(f"{one} -o /dev/null -w '%{{http_code}} '" for one in attempts))
    assert result.stdout.split() == list(attempts.values())
    assert "not in a URL" in result.stderr
    assert '"off"' in user.attempt(f"{CURL} {API}/", "--network=off").stderr
    assert api.seen == []


def test_a_value_that_a_command_is_given_is_not_turned_into_the_key(user, api):
    shown = user.sh('echo "[$API_KEY]"', "--env", "API_KEY=for-a-test").stdout
    assert shown == "[for-a-test]\n"


def test_a_company_proxy_may_itself_speak_tls(user, api):
    with contextlib.closing(Web(behind=api.port, tls=api.context)) as proxy:
        result = user.sh(f"{CURL} {API}/check", env={"https_proxy": f"https://localhost:{proxy.port}"})
    assert result.stdout == "good\n" and KEY not in str(proxy.seen[0][1])


def test_a_server_that_is_not_trusted_is_sent_nothing(user, api):
    result = user.sh(f"{CURL} {API}/check", env={"SSL_CERT_FILE": ""})
    assert "certificate is not trusted" in result.stdout and api.seen == []


def test_bad_input_is_refused_and_the_gateway_goes_on(user, api):
    script = """
import os, random, socket, ssl
random.seed(1)
context = ssl.create_default_context()
good = (b"POST /x HTTP/1.1\\r\\nHost: api.invalid\\r\\nAuthorization: Bearer %s\\r\\n"
        b"Content-Length: 2\\r\\n\\r\\nhi" % os.environb[b"API_KEY"])
cases = [b"GET / HTTP/1.1\\r\\nX: " + b"a" * (1 << 20)]
for _ in range(40):
    cases.append(case := bytearray(good))
    for _ in range(2):
        case[random.randrange(len(case))] = random.randrange(256)
for case in cases:
    s = context.wrap_socket(socket.create_connection(("api.invalid", 443), 20), server_hostname="api.invalid")
    s.sendall(case)
    socket.socket.shutdown(s, socket.SHUT_WR)
    try:
        print(s.recv(65536))
    except OSError as error:
        print(error)
"""
    result = user.sh(f"python3 -c {shlex.quote(script)}; {CURL} {API}/check")
    answers = result.stdout.splitlines()
    assert (len(answers), answers[-1]) == (42, "good") and "400" in answers[0], result
    assert KEY not in result.stdout
    assert not [log for log in user.folders.state.rglob("*.log") if "Traceback" in log.read_text()]


@pytest.mark.slow
def test_common_clients_trust_it_with_no_set_up(user, api):
    user.write(
        user.project / "Get.java",
        "class Get { public static void main(String[] a) throws Exception {"
        'var c = new java.net.URL(a[0]).openConnection(); c.setRequestProperty("Authorization", a[1]);'
        "c.getInputStream().transferTo(System.out); } }",
    )
    python = f"import sys; sys.path += {[path for path in sys.path if 'site-packages' in path]!r}"
    get = "print(web.get(sys.argv[1], headers={'Authorization': sys.argv[2]}).text, end='')"
    fetch = "fetch(process.argv[1], {headers: {Authorization: process.argv[2]}})"
    clients = [
        ["java", "-Xshare:auto", "-XX:TieredStopAtLevel=1", "Get.java"],
        [sys.executable, "-c", f"{python}; import httpx as web; {get}"],
        [sys.executable, "-c", f"{python}; from pip._vendor import requests as web; {get}"],
        ["node", "-e", fetch + ".then(r => r.text()).then(t => process.stdout.write(t))"],
    ]
    calls = [f'{shlex.join(argv)} {API}/check "Bearer $API_KEY"' for argv in clients]
    calls.append(f'GH_TOKEN=x GH_TELEMETRY=0 gh api -H "Authorization: Bearer $API_KEY" {API}/check')
    calls.append(f'git -c http.extraHeader="Authorization: Bearer $API_KEY" ls-remote {API}/repo')
    api.pages["/repo/info/refs?service=git-upload-pack"] = 200, {}, b"1" * 40 + b"\trefs/heads/main\n"
    path = f"{TOOLS}/gh/bin:{user.env['PATH']}:{os.path.dirname(sys.executable)}"
    result = user.sh(";".join(calls), env={"PATH": path})
    assert result.stdout == "good\n" * 5 + "1" * 40 + "\trefs/heads/main\n", result.stderr
    assert "Picked up" not in result.stderr


def test_the_real_key_is_nowhere_that_a_sandbox_or_a_report_can_show(user, api):
    dump = "env; cat /proc/[0-9]*/{environ,cmdline}"
    dump += '; find /tmp ~ . "${SSL_CERT_FILE%/*}" -xdev -type f -exec cat {} +'
    receipt = user.root / "receipt.json"
    result = user.sh(f"{CURL} -v {API}/ -o got; {dump}", "--result-file", receipt, env={"COPY": KEY})
    assert logins(api) == [f"Bearer {KEY}"] and "API_KEY=sk-proj-sandgate" in result.stdout
    assert "PRIVATE KEY" not in user.sh('cat "$SSL_CERT_FILE"').stdout
    assert KEY not in result.stdout + result.stderr + json.dumps(user.report("log"))
    files = [receipt, *(path for path in user.home.rglob("*") if path.is_file() and os.access(path, os.R_OK))]
    assert user.folders.state / "gateway.log" in files
    assert [path for path in files if KEY.encode() in path.read_bytes()] == []


@pytest.mark.slow
def test_a_running_program_keeps_its_key_until_the_grant_is_removed(world):
    with api_server.granted(world):
        steps = f"until [ -e go$n ]; do sleep 0.02; done; {CURL} {API}/check > part; mv part got$n"
        world.sh(f"for n in 1 2; do {steps}; done >/dev/null 2>&1 &")
        world.sh("touch go1", env={"API_KEY": ""})
        wait_for((world.project / "got1").exists)
        world.report("allow", "--secret", "API_KEY", "--remove")
        (world.project / "go2").touch()
        wait_for((world.project / "got2").exists)
        assert (world.project / "got1").read_text() == "good\n"
        assert "not an allowed host" in (world.project / "got2").read_text()


@pytest.mark.slow
def test_plain_http_gets_the_key_at_a_server_of_the_users_but_not_at_a_sandboxs(world):
    port = free_port()
    world.env["API_KEY"] = KEY
    world.report("allow", "--secret", "API_KEY", "--to", f"localhost:{port}")
    with contextlib.closing(Web(port=port)) as server:
        assert world.sh(f"{CURL} localhost:{port}").stdout == "hello"
        assert logins(server) == [f"Bearer {KEY}"]
    serve = (
        f"python3 -um http.server -b 127.0.0.1 {port} >served 2>&1 & until [ -s served ]; do sleep 0.05; done"
    )
    world.sh(f"{serve}; echo up", "--session", "other")
    refused = wait_for(lambda: world.sh(f"{CURL} localhost:{port}").stdout)
    assert "leads into a sandbox" in refused and "GET" not in (world.project / "served").read_text()


@pytest.mark.slow
def test_a_key_can_come_from_the_keyring(world):
    with api_server.granted(world), keyring_of(world):
        del world.env["API_KEY"]
        store = (sys.executable, "-m", "keyring", "set", "sandgate", "API_KEY")
        wait_for(lambda: world.run(*store, input=KEY).returncode == 0)
        assert world.sh(f"{CURL} {API}/check").stdout == "good\n"


@pytest.mark.slow
def test_a_call_without_a_login_loads_no_cryptography(world):
    def loaded():
        assert world.sh("true").returncode == 0
        with open(f"/proc/{world.report('status')['daemon']['pid']}/maps") as maps:
            return "/cryptography/" in maps.read()

    assert not loaded()
    world.env["OPENAI_API_KEY"] = KEY
    assert not loaded()
    world.report("allow", "--secret", "OPENAI_API_KEY")
    assert loaded()
