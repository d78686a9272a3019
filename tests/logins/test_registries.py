"""Real pip, npm and curl against a registry on loopback that speaks TLS and demands a token."""

import base64
import contextlib
import hashlib
import io
import json
import shutil
import ssl
import sys
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import uv

from tests.world import wait_for

pytestmark = pytest.mark.sandbox
TOKEN = "dummy-registry-token"
LOGINS = (f"Bearer {TOKEN}", "Basic " + base64.b64encode(f"me:{TOKEN}".encode()).decode())
WHEEL = "acme-1.0-py3-none-any.whl"


def wheel():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("acme.py", "")
        archive.writestr("acme-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n")
        archive.writestr("acme-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("acme-1.0.dist-info/RECORD", "")
    return buffer.getvalue()


def npm_package(origin, folder, name):
    manifest = {"name": name, "version": "1.0.0"}
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        member = tarfile.TarInfo("package/package.json")
        member.size = len(text := json.dumps(manifest).encode())
        archive.addfile(member, io.BytesIO(text))
    path = f"{folder}/{name}/-/package.tgz"
    dist = {"tarball": origin + path, "shasum": hashlib.sha1(buffer.getvalue()).hexdigest()}
    listing = {
        "name": name,
        "dist-tags": {"latest": "1.0.0"},
        "versions": {"1.0.0": manifest | {"dist": dist}},
    }
    return {
        f"{folder}/{name.replace('/', '%2f')}": ("application/json", json.dumps(listing).encode()),
        path: ("application/octet-stream", buffer.getvalue()),
    }


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        login = self.headers["Authorization"]
        self.server.seen.append((self.command, self.path, login))
        kind, body = self.server.pages.get(self.path, ("text/plain", f"not found for {login}".encode()))
        status = 401 if login not in self.server.logins else 200 if self.path in self.server.pages else 404
        self.send_response(302 if kind == "redirect" else status)
        self.send_header(
            "Location" if kind == "redirect" else "Content-Type",
            body.decode() if kind == "redirect" else kind,
        )
        self.send_header("Set-Cookie", "session=1")
        self.send_header("Content-Length", str(len(body) * (status != 401)))
        self.end_headers()
        self.wfile.write(b"" if status == 401 or self.command == "HEAD" else body)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(logins, origin="http://127.0.0.1", context=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.logins, server.seen, server.pages = logins, [], {}
        server.origin = f"{origin}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def serving_tls(world):
    key, certificate = world.root / "key.pem", world.root / "certificate.pem"
    request = (
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    )
    assert world.run(*request.split(), "-keyout", key, "-out", certificate).returncode == 0
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    world.env |= {"SSL_CERT_FILE": str(certificate), "ACME": TOKEN}
    return serving(LOGINS, "https://localhost", context)


@pytest.fixture
def registry(world):
    with serving_tls(world) as server:
        yield server


def declare(world, registry, path, *lines, token="token_env = 'ACME'"):
    world.configure("\n".join(["[host.registries.acme]", f"url = '{registry.origin}{path}'", token, *lines]))


def test_only_reads_below_the_registrys_address_get_the_token(world, registry):
    declare(world, registry, "/repo")
    large = bytes(range(256)) * 20_000
    registry.pages = {
        "/repo/file": ("application/octet-stream", large),
        "/repo/moved": ("redirect", f"{registry.origin}/repo/file".encode()),
    }
    fetched = world.sh('curl -sfL -H "Authorization: mine" "$SANDGATE_REGISTRY_ACME"moved', input=b"")
    assert fetched.stdout == large, fetched.stderr
    shown = world.sh('u=$SANDGATE_REGISTRY_ACME; curl -sI "$u"file; curl -si "$u"missing; env').stdout
    assert "not found for Bearer ***" in shown and TOKEN not in shown and "session=1" not in shown
    before = list(registry.seen)
    assert {login for *_, login in before} == {LOGINS[0]}
    attempts = ("-XPUT -dx ${u}file", "-XDELETE ${u}file", "${u%/}sitory", "${u}../admin", "${u}%2e%2e/admin")
    curl = "curl -s --path-as-is -o /dev/null -w '%{http_code} '"
    statuses = world.sh("u=$SANDGATE_REGISTRY_ACME;" + ";".join(f"{curl} {one}" for one in attempts))
    assert statuses.stdout.split() == ["403"] * len(attempts)
    assert world.attempt('curl -s "$SANDGATE_REGISTRY_ACME"file', "--network=off").returncode
    assert registry.seen == before
    assert f"PUT {registry.origin}/repo/file" in (world.folders.state / "gateway.log").read_text()
    assert "(read the registry acme)" in world.sandgate("log").stdout


def test_a_process_left_by_an_offline_command_gains_nothing_from_a_later_one(world, registry):
    declare(world, registry, "/")
    registry.pages = {"/file": ("text/plain", b"hello")}
    fetch = 'curl -s "$SANDGATE_REGISTRY_ACME"file'
    world.sh(f"(until [ -e go ]; do sleep 0.02; done; {fetch} > part; mv part got) &", "--network=off")
    assert world.sh("touch go; until [ -e got ]; do sleep 0.02; done; cat got").stdout == ""
    assert registry.seen == []
    wait_for(lambda: world.sh(fetch).stdout == "hello")


def test_a_token_comes_from_a_file_or_a_command_and_a_bad_one_is_explained(world, registry):
    registry.pages = {"/file": ("text/plain", b"hello")}
    fetch = 'curl -s "$SANDGATE_REGISTRY_ACME"file'
    declare(world, registry, "", token="token_file = '~/token'")
    assert "gives no token" in world.sh(fetch).stdout
    world.write(world.home / "token", "stale\n")
    assert "rejected the token" in world.sh(fetch).stdout
    world.write(world.home / "token", f"{TOKEN}\n")
    assert world.sh(fetch).stdout == "hello"
    declare(world, registry, "", token="token_command = ['cat', '~/token']")
    assert world.sh(fetch).stdout == "hello"
    del world.env["SSL_CERT_FILE"]
    assert "certificate is not trusted" in world.sh(fetch).stdout


@pytest.mark.slow
def test_pip_installs_from_it_and_the_kernel_imports_that(world, registry):
    assert world.run(sys.executable, "-m", "venv", ".venv").returncode == 0
    declare(world, registry, "/simple", "kind = 'pip'", "username = 'me'", "paths = ['/files']")
    registry.pages = {
        "/simple/acme/": (
            "text/html",
            f'<!DOCTYPE html><a href="{registry.origin}/files/{WHEEL}">{WHEEL}</a>'.encode(),
        ),
        f"/files/{WHEEL}": ("application/octet-stream", wheel()),
    }
    assert world.exec("--keep-alive", "--code", "x = 1").returncode == 0
    result = world.exec("--keep-alive", "--pip", "acme", "--code", "import acme; x")
    assert result.stdout == "1\n", result.stderr
    assert {login for *_, login in registry.seen} == {LOGINS[1]}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["pip", "pip-extra"])
def test_uv_installs_from_it_and_its_lock_file_keeps_real_addresses(world, registry, kind):
    shutil.copy(uv.find_uv_bin(), world.project / "uv")
    declare(world, registry, "/simple", f"kind = '{kind}'", "[undo]", "enabled = false")
    link = f'<!DOCTYPE html><a href="{registry.origin}/simple/{WHEEL}">{WHEEL}</a>'
    registry.pages = {
        "/simple/acme/": ("text/html", link.encode()),
        f"/simple/{WHEEL}": ("application/octet-stream", wheel()),
    }
    result = world.sh("./uv venv -q && ./uv pip install acme && .venv/bin/python -c 'import acme'")
    assert result.returncode == 0, result.stderr
    manifest = "[project]\nname = 'app'\nversion = '1'\nrequires-python = '==3.*'\ndependencies = ['acme']\n"
    world.write(world.project / "pyproject.toml", manifest)
    result = world.sh("rm -r .venv && ./uv sync --no-cache && .venv/bin/python -c 'import acme'")
    assert result.returncode == 0, result.stderr
    assert f'url = "{registry.origin}/simple/{WHEEL}"' in (world.project / "uv.lock").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("scoped", [False, True])
def test_npm_installs_from_it_and_the_lock_file_keeps_real_addresses(world, registry, scoped):
    with serving([None]) as public:
        holder = public if scoped else registry
        registry.pages = npm_package(registry.origin, "/npm", "@acme/tool")
        holder.pages |= npm_package(holder.origin, "/npm", "plain")
        allow = f"[network]\nallow = ['127.0.0.1:{public.server_port}']"
        declare(world, registry, "/npm", "kind = 'npm'", "scopes = ['@acme']" * scoped, allow)
        world.write(
            world.home / ".npmrc",
            f"registry={public.origin}/npm\nupdate-notifier=false\naudit=false\nfetch-retries=0",
        )
        world.write(world.project / "package.json", "{}")
        result = world.sh("npm install @acme/tool plain && rm -r node_modules ~/.npm && npm ci")
        assert result.returncode == 0, result.stderr
        locked = json.loads((world.project / "package-lock.json").read_text())["packages"]
        assert locked["node_modules/@acme/tool"]["resolved"].startswith(registry.origin)
        assert locked["node_modules/plain"]["resolved"].startswith(holder.origin)
        assert (world.project / "node_modules/@acme/tool/package.json").exists()
        assert {login for *_, login in public.seen} == ({None} if scoped else set())
