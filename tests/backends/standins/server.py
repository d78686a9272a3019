"""What the stand-ins share: HTTP, a log of requests, faults to order, and sandboxes that expire."""

import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.backends.standins.machine import Machine


class Status(Exception):
    def __init__(self, code, body=None, **headers):
        self.code, self.body, self.headers = code, body, headers


@dataclass
class Box:
    id: str
    labels: dict
    ends: float
    machine: Machine | None = None
    state: str = "running"
    network: dict = field(default_factory=dict)
    made_with: dict = field(default_factory=dict)
    started: float = field(default_factory=time.time)
    snapshot: str | None = None
    token: str = field(default_factory=lambda: os.urandom(8).hex())


@dataclass
class Saved:
    """A snapshot. Unlike some real ones, it holds no processes."""

    id: str
    name: str
    network: dict
    memory: bool = True


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def attend(self):
        self.route, self.query = urlsplit(self.path).path, dict(parse_qsl(urlsplit(self.path).query))
        self.body, self.fault, self.answered = self._read_body(), None, False
        try:
            self.server.standin.attend(self)
        except Status as status:
            self.reply(status.body, status.code, **status.headers)
        except OSError:
            self.close_connection = True

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = attend

    def json(self):
        return json.loads(self.body or b"{}")

    def parts(self):
        """A multipart body, by field name."""
        boundary = b"\r\n--" + self.headers.get_boundary().encode()
        pieces = [part.partition(b"\r\n\r\n") for part in (b"\r\n" + self.body).split(boundary)[1:-1]]
        return {re.search(rb' name="(.*?)"', head)[1].decode(): data for head, _, data in pieces}

    def reply(self, body=None, code=200, **headers):
        data = b"" if body is None else json.dumps(body).encode()
        with contextlib.suppress(OSError):
            self._begin(code, {"Content-Type": "application/json", "Content-Length": len(data), **headers})
            self.wfile.write(data)

    def stream(self, content_type, pieces):
        self._begin(200, {"Content-Type": content_type, "Transfer-Encoding": "chunked"})
        sent = 0
        for piece in pieces:
            if isinstance(self.fault, tuple) and (sent := sent + len(piece)) > self.fault[1]:
                self.wfile.write(b"%x\r\n%b" % (len(piece), piece[: len(piece) // 2]))
                self._hang_up()
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")

    def _begin(self, code, headers):
        if self.fault == "lose":
            self._hang_up()
        self.send_response(code)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()

    def _hang_up(self):
        self.close_connection = True
        self.connection.shutdown(socket.SHUT_RDWR)
        raise ConnectionError

    def _read_body(self):
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = bytearray()
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return bytes(body)


class _Http(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *arguments):
        if not (self.standin.closed or isinstance(sys.exception(), ConnectionError)):
            super().handle_error(*arguments)


def _copy(tree, target):
    subprocess.run(["cp", "--archive", tree, target], check=True)


class StandIn:
    backend = ""
    routes = ()
    """Each is a pattern for `METHOD /path`, and the method that gets the request and the pattern's groups."""
    runs = ""
    """The pattern of the request that streams a command's output."""
    full = None
    """The answer to a creation beyond `capacity`."""

    def __init__(self, folder, tls=None):
        self.folder, self.key, self.closed = folder, "dummy-" + os.urandom(8).hex(), False
        self.boxes, self.saved = {}, {}
        self.capacity = self.longest_run = float("inf")
        self.most_at_once = 0
        self.two_users = False
        self.log = []
        """`METHOD /path` and the body's size, for each request."""
        self._faults, self._lock = [], threading.RLock()
        self._http = _Http(("127.0.0.1", 0), Request)
        self._http.standin = self
        if tls:
            self._http.socket = tls.wrap_socket(self._http.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.closed = True
        self._http.shutdown()
        self._http.server_close()
        self.expire()

    def inject(self, pattern, fault, times=1):
        """A status to answer with; "hang"; "lose", to act but not answer; or ("cut", bytes) for a stream."""
        with self._lock:
            self._faults += [(pattern, fault)] * times

    def heal(self):
        """Drop the faults that were never met, and return how many they were."""
        with self._lock:
            left, self._faults = len(self._faults), []
        return left

    def expire(self):
        for box in list(self.boxes.values()):
            self.remove(box.id)

    def add(self, labels, seconds, *, running=True, **details):
        box = Box("i" + os.urandom(10).hex(), labels, time.time() + seconds, **details)
        with self._lock:
            if len(self.boxes) >= self.capacity:
                raise self.full
            self.boxes[box.id] = box
            self.most_at_once = max(self.most_at_once, len(self.boxes))
        if box.snapshot:
            _copy(self.folder / box.snapshot, self.folder / box.id)
        box.machine = Machine(self.folder / box.id, two_users=self.two_users) if running else None
        return box

    def save(self, box, name):
        saved = Saved("snap_" + os.urandom(8).hex(), name, box.network)
        _copy(box.machine.tree, self.folder / saved.id)
        self.saved[saved.id] = saved
        return saved

    def in_use(self, snapshot):
        return any(box.snapshot == snapshot for box in self.live())

    def remove(self, name):
        box = self.boxes.pop(name, None)
        if box and box.machine:
            box.machine.stop()

    def live(self):
        for box in list(self.boxes.values()):
            if box.state == "running" and time.time() > box.ends:
                self.remove(box.id)
        return list(self.boxes.values())

    def attend(self, request):
        line = f"{request.command} {request.route}"
        self.log.append((line, len(request.body)))
        self.live()
        with self._lock:
            if due := next((fault for fault in self._faults if re.search(fault[0], line)), None):
                self._faults.remove(due)
                request.fault = due[1]
        if isinstance(request.fault, int):
            raise Status(request.fault, {"code": request.fault, "message": "an injected fault"})
        if request.fault == "hang":
            request.rfile.read(1)
            raise ConnectionError
        for pattern, name in self.routes:
            if found := re.fullmatch(pattern, line):
                return getattr(self, name)(request, *found.groups())
        known = any(re.fullmatch(pattern.partition(" ")[2], request.route) for pattern, _ in self.routes)
        raise Status(405 if known else 404)
