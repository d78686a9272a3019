"""An API on loopback that repeats the key it was given, in every way that a server might."""

import contextlib
import gzip
import ssl
import subprocess
import threading

from tests.network.servers import Web, _Handler

KEY = "sk-proj-dummy4real5key6dummy7real8key9dummy"
NAME = "api.invalid"


class _Api(_Handler):
    def do_GET(self):
        self.server.seen.append((self.requestline, self.headers))
        login = self.headers.get("Authorization") or self.headers.get("X-Api-Key", "none")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path == "/stream":
            return self._stream(login.encode())
        if self.path == "/socket":
            self._head(101, {"Upgrade": "websocket", "Connection": "Upgrade"})
            self.wfile.write(login.encode())
            while data := self.connection.recv(100):
                self.wfile.write(data)
            return
        status, headers, text = self.server.pages.get(self.path) or (200, {}, login.encode() + body)
        if self.path == "/gzip":
            headers, text = {"Content-Encoding": "gzip"}, gzip.compress(text)
        if self.path == "/check":
            text = b"good\n" if login == f"Bearer {KEY}" else b"bad\n"
        self._head(status, {"Content-Length": len(text), "X-Echo": login, **headers})
        self.wfile.write(text)

    do_POST = do_TRACE = do_GET

    def _head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _stream(self, login):
        """The second event waits until the test has seen the first, and comes a byte at a time."""
        self._head(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        self.wfile.write(b"6\r\nfirst\n\r\n")
        self.server.go.wait(20)
        for byte in login:
            self.wfile.write(b"1\r\n%c\r\n" % byte)
        self.wfile.write(b"0\r\n\r\n")


def tls(folder):
    """A server's context, and the certificate to trust."""
    key, certificate = folder / "key.pem", folder / "company.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=company"
    names = f"subjectAltName=DNS:{NAME},DNS:other.invalid,DNS:localhost"
    argv = ["openssl", *request.split(), "-addext", names, "-keyout", key, "-out", certificate]
    subprocess.run(argv, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context, certificate


@contextlib.contextmanager
def granted(world):
    """The API as https://api.invalid, behind a company's proxy and authority, with $API_KEY granted."""
    context, certificate = tls(world.root)
    with (
        contextlib.closing(Web(tls=context)) as server,
        contextlib.closing(Web(behind=server.port)) as proxy,
    ):
        server.RequestHandlerClass, server.go, server.context = _Api, threading.Event(), context
        company = {"SSL_CERT_FILE": str(certificate), "https_proxy": f"http://127.0.0.1:{proxy.port}"}
        world.env |= company | {"API_KEY": KEY}
        world.report("allow", "--secret", "API_KEY", "--to", NAME)
        yield server
