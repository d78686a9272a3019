"""Bulk data, which may not grow the daemon."""

import contextlib
import json
import re
import shlex
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from bench import harness
from bench.harness import Figure, Machine
from sandgate.config import files

_GIGABYTE = 1 << 30
MOST_GROWTH_MB = 16
_WAYS = {"HTTP": "", "CONNECT": "--proxytunnel", "SOCKS5": '--socks5-hostname "${HTTP_PROXY#http://}"'}


def measure() -> Iterator[Figure]:
    with harness.machine() as machine, _web_server() as port:
        files.add(machine.folders, "network", "allow", f"localhost:{port}")
        executor = shlex.quote(str(machine.folders.executor))
        commands = {"standard output": f"{executor} --keep-alive -c 'head -c %d /dev/zero' | wc -c"}
        for way, option in _WAYS.items():
            fetch = (
                f"curl -sf --noproxy '' {option} -o /dev/null -w '%%{{size_download}}' localhost:{port}/%d"
            )
            commands[f"the proxy, {way}"] = f"{executor} --keep-alive -c {shlex.quote(fetch)}"
        for name, command in commands.items():
            yield _transfer(machine, name, command)


def _transfer(machine: Machine, name: str, command: str) -> Figure:
    machine.run("sh", "-c", command % 1)  # Loads the code, which is no growth.
    daemon = json.loads(machine.run(machine.folders.commands / "sandgate", "status", "--json"))["daemon"][
        "pid"
    ]
    Path(f"/proc/{daemon}/clear_refs").write_text("5")  # Resets the peak.
    before, started = peak_mb(daemon), time.perf_counter()
    if (arrived := int(machine.run("sh", "-c", command % _GIGABYTE))) != _GIGABYTE:
        raise RuntimeError(f"{arrived} bytes came through {name}")
    speed = f"{1024 / (time.perf_counter() - started):.0f} MB/s"
    return Figure(
        f"daemon's growth, 1 GB through {name}", peak_mb(daemon) - before, "MB", MOST_GROWTH_MB, speed
    )


def peak_mb(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


@contextlib.contextmanager
def _web_server() -> Iterator[int]:
    """Answers `GET /N` with N bytes."""

    def serve() -> None:
        block = memoryview(bytes(1 << 20))
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as client:
                    size = int(client.recv(65536).split()[1][1:])
                    client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % size)
                    for sent in range(0, size, len(block)):
                        client.sendall(block[: size - sent])

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1]
