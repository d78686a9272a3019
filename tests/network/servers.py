"""Servers on the host's loopback for the network tests to reach."""

import contextlib
import socket
import socketserver
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from sandgate.network import pump


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.seen.append((self.requestline, self.headers))
        status, headers, body = self.server.pages.get(self.path, (200, {}, self.server.text))
        if "Content-Length" in self.headers:
            body = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
        while status == 101 and (data := self.connection.recv(100)):
            self.connection.sendall(data)

    do_POST = do_GET

    def do_CONNECT(self):
        """As a company's proxy, which leads every tunnel to the port `behind`."""
        self.server.seen.append((self.requestline, self.headers))
        self.close_connection = True
        self.send_response(200 if self.server.behind else 407)
        self.end_headers()
        if self.server.behind:
            with socket.create_connection(("127.0.0.1", self.server.behind)) as far:
                pump.pump(self.connection, far)


class Web(ThreadingHTTPServer):
    """Answers with `text`, a page from `pages`, or the request's own body, and keeps what it has `seen`."""

    request_queue_size = 128

    def __init__(self, text="hello", *, address="127.0.0.1", port=0, behind=None, tls=None):
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        super().__init__((address, port), _Handler)
        self.text, self.behind, self.pages, self.seen = text.encode(), behind, {}, []
        self.port = self.server_address[1]
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_bind(self):
        socketserver.TCPServer.server_bind(self)  # Without HTTPServer's name lookup.

    def handle_error(self, *_):
        pass

    def close(self):
        self.shutdown()
        self.server_close()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as sock:
        return sock.getsockname()[1]


def listening(port, address="127.0.0.1"):
    with contextlib.suppress(OSError), socket.create_connection((address, port), 5):
        return True
    return False


def has_ipv6():
    with contextlib.suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
        return True
    return False
