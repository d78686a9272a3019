"""Git servers on loopback: `git http-backend` and an LFS store behind TLS and a token, and a real sshd."""

import base64
import contextlib
import getpass
import json
import os
import re
import socket
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.world import wait_for

TOKEN = "dummy-git-token-7c1e"
LOGIN = "Basic " + base64.b64encode(f"me:{TOKEN}".encode()).decode()
API_TOKEN, OBJECT_TOKEN = "RemoteAuth dummy-lfs-api-51d0", "RemoteAuth dummy-lfs-object-9be2"
SECRETS = [value.split()[-1] for value in (TOKEN, LOGIN, API_TOKEN, OBJECT_TOKEN)]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body, login, server = self._body(), self.headers["Authorization"], self.server
        path, _, query = self.path.partition("?")
        server.seen.append((self.command, self.path, login))
        if path.startswith("/store/"):
            if login != OBJECT_TOKEN:
                return self._send(401)
            if self.command == "PUT":
                server.objects[path] = body
            return self._send(200, server.objects[path] * (self.command == "GET"))
        public = path.startswith("/public") and "receive" not in self.path
        if not public and login not in (LOGIN, API_TOKEN if "/lfs/" in path else LOGIN):
            return self._send(401, headers={"WWW-Authenticate": 'Basic realm="git"'})
        if path.startswith("/moved"):
            return self._send(302, headers={"Location": f"{server.origin}/other.git/info/refs?{query}"})
        if "/lfs/" in path:
            answer = self._batch(json.loads(body)) if path.endswith("/batch") else {"echo": login}
            return self._send(
                200, json.dumps(answer).encode(), {"Content-Type": "application/vnd.git-lfs+json"}
            )
        env = {
            "PATH": os.defpath,
            "GIT_PROJECT_ROOT": str(server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers["Git-Protocol"] or "",
            "HTTP_CONTENT_ENCODING": self.headers["Content-Encoding"] or "",
            "REMOTE_USER": "me",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers["Content-Type"] or "",
        }
        output = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True).stdout
        head, _, content = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self._send(int(headers.pop("Status", "200")[:3]), content, headers)

    do_POST = do_PUT = do_GET

    def _batch(self, asked):
        def action(one):
            return {
                "href": f"{self.server.storage}/store/{one['oid']}",
                "header": {"Authorization": OBJECT_TOKEN},
            }

        return {"objects": [one | {"actions": {asked["operation"]: action(one)}} for one in asked["objects"]]}

    def _body(self):
        if not self.headers["Transfer-Encoding"]:
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        pieces = []
        while piece := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            pieces.append(piece)
        return b"".join(pieces)

    def _send(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in {**dict(headers), "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def storage(address, objects):
    """A second LFS store, without TLS."""
    with ThreadingHTTPServer((address, 0), _Handler) as server:
        server.seen, server.objects = [], objects
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextlib.contextmanager
def https(world, root):
    """The user gets a credential helper that knows the token."""
    key, certificate = world.root / "key.pem", world.root / "certificate.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    names = ["-addext", "subjectAltName=DNS:localhost"]
    assert world.run(*request.split(), *names, "-keyout", key, "-out", certificate).returncode == 0
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.root, server.seen, server.objects = root, [], {}
        server.storage = server.origin = f"https://localhost:{server.server_port}"
        world.env |= {"SSL_CERT_FILE": str(certificate), "GIT_SSL_CAINFO": str(certificate)}
        world.write(
            world.home / ".git-credentials", re.sub("//", f"//me:{TOKEN}@", server.origin) + "\n", 0o600
        )
        world.git("config", "--global", "credential.helper", "store")
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@contextlib.contextmanager
def sshd(world, root, lfs_origin):
    """Yields the start of its URLs. As forges do, it serves git's commands and `git-lfs-authenticate`."""
    keys = world.home / ".ssh"
    keys.mkdir(exist_ok=True)
    for path in (keys / "id", root / "host-key"):
        assert world.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path).returncode == 0
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    endpoint = {"href": f"{lfs_origin}/lfs/app", "header": {"Authorization": API_TOKEN}}
    shell = f"""#!/bin/sh
        cd {root}; export HOME={root}
        echo "$SSH_ORIGINAL_COMMAND agent=$SSH_AUTH_SOCK" >>ssh.log
        case $SSH_ORIGINAL_COMMAND in
            git-lfs-authenticate*) echo '{json.dumps(endpoint)}';;
            *) exec git-shell -c "$(echo "$SSH_ORIGINAL_COMMAND" | sed "s|'/|'|")";;
        esac"""
    settings = f"""ListenAddress 127.0.0.1:{port}
        HostKey {root}/host-key
        AuthorizedKeysFile {keys}/id.pub
        ForceCommand {world.write(root / "shell", shell, 0o755)}
        SetEnv HOME={root}
        AcceptEnv GIT_PROTOCOL
        KexAlgorithms curve25519-sha256
        PidFile none
        StrictModes no
        PermitUserRC no
        PasswordAuthentication no"""
    world.write(keys / "known_hosts", f"[127.0.0.1]:{port} {(root / 'host-key.pub').read_text()}")
    # ssh finds the home by the user's id, not by $HOME.
    own = f"IdentityFile {keys}/id\nIdentitiesOnly yes\nUserKnownHostsFile {keys}/known_hosts\n"
    world.write(keys / "config", f"Host forge\nHostName 127.0.0.1\nForwardAgent yes\n{own}")
    world.git("config", "--global", "core.sshCommand", f"ssh -F {keys}/config")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    log = root / "sshd.log"
    argv = ["/usr/sbin/sshd", "-D", "-E", log, "-f", world.write(root / "sshd_config", settings)]
    with subprocess.Popen(argv) as server:
        try:
            wait_for(lambda: log.exists() and "listening" in log.read_text())
            yield f"ssh://{getpass.getuser()}@forge:{port}"
        finally:
            server.terminate()
