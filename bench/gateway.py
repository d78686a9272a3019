"""A large clone over HTTPS: on the host, and in the sandbox with a login that the gateway adds."""

import contextlib
import os
import ssl
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from bench import harness
from bench.harness import Figure, Machine
from bench.throughput import MOST_GROWTH_MB, peak_mb

_MEGABYTES, _ROUNDS, _TARGET = 200, 3, 1.3
_KEY = "dummy-key-for-the-benchmark"


def measure() -> Iterator[Figure]:
    with harness.machine() as machine, tempfile.TemporaryDirectory() as served:
        _make_repository(machine, served)
        with _git_server(machine, served) as port:
            machine.env["GIT_KEY"] = _KEY
            sandgate = machine.folders.commands / "sandgate"
            machine.run(sandgate, "allow", "--secret", "GIT_KEY", "--to", f"localhost:{port}")
            git, url = (
                'git -c http.extraHeader="Authorization: Bearer $GIT_KEY"',
                f"https://localhost:{port}/",
            )
            # Both write to memory, so that neither the disk nor undo is a part of the figure.
            clone = f'd=$(mktemp -d -p /dev/shm) && {git} clone -q {url} "$d" && rm -rf "$d"'
            machine.sandboxed(f"{git} ls-remote {url}")  # Loads the code, which is no growth.
            Path(f"/proc/{(daemon := machine.daemon_pid())}/clear_refs").write_text("5")
            before = peak_mb(daemon)
            cases = {
                "direct": lambda: machine.run("sh", "-c", clone),
                "gateway": lambda: machine.sandboxed(clone),
            }
            times = harness.medians(cases, _ROUNDS)
            detail = f"{times['gateway'] / 1000:.1f} s against {times['direct'] / 1000:.1f} s"
            name = f"a {_MEGABYTES} MB clone through the gateway"
            yield Figure(name, times["gateway"] / times["direct"], "x direct", _TARGET, detail)
            yield Figure("daemon's growth meanwhile", peak_mb(daemon) - before, "MB", MOST_GROWTH_MB)


def _make_repository(machine: Machine, folder: str) -> None:
    for number in range(_MEGABYTES):
        Path(folder, str(number)).write_bytes(os.urandom(1 << 20))
    settings = (
        "core.compression=0",
        "core.bigFileThreshold=1",
        "user.name=A",
        "user.email=a@example.invalid",
    )
    git = ("git", "-C", folder, *(word for setting in settings for word in ("-c", setting)))
    for step in ("init -q", "add .", "commit -qm data", "repack -adq"):
        machine.run(*git, *step.split())


@contextlib.contextmanager
def _git_server(machine: Machine, folder: str) -> Iterator[int]:
    """Git's own `upload-pack` behind TLS, for those who have the key."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self) -> None:
            if self.headers["Authorization"] != f"Bearer {_KEY}":
                return self.send_error(403)
            listing = self.command == "GET"
            self.send_response(200)
            self.send_header(
                "Content-Type", f"application/x-git-upload-pack-{'advertisement' if listing else 'result'}"
            )
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            argv = ["git", "upload-pack", "--stateless-rpc", *["--advertise-refs"] * listing, folder]
            env = machine.env | {"GIT_PROTOCOL": "version=2"}
            with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env) as git:
                assert git.stdin and git.stdout
                with git.stdin:
                    git.stdin.write(self.rfile.read(int(self.headers.get("Content-Length", 0))))
                while data := git.stdout.read(1 << 16):
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
            self.wfile.write(b"0\r\n\r\n")

        do_POST = do_GET

        def log_message(self, *_: object) -> None:
            pass

    key, certificate = machine.folders.home / "key.pem", machine.folders.home / "certificate.pem"
    request = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    )
    machine.run(*request.split(), "-keyout", key, "-out", certificate)
    machine.env["GIT_SSL_CAINFO"] = str(certificate)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()
