"""What the supervisor and undo add to commands that write much. Each takes turns with its unwrapped self."""

import io
import json
import os
import shutil
import statistics
import tarfile
import time
from collections.abc import Iterator
from pathlib import Path

from bench import harness
from bench.harness import Figure, Machine

_SOURCES, _FUNCTIONS = 24, 20
_PACKAGES, _FILES_EACH = 200, 40
_UNPACKED, _ROUNDS = 5000, 11


def measure() -> Iterator[Figure]:
    for case in (_build, _install, _unpack):
        with harness.machine() as machine:
            yield case(machine)


def _build(machine: Machine) -> Figure:
    body = "(int *a, int n) { int s = 0; for (int i = 0; i < n; i++) s += a[i] * %d ^ s >> 3; return s; }\n"
    for number in range(_SOURCES):
        functions = (f"int f{number}_{index}{body % index}" for index in range(_FUNCTIONS))
        (machine.project / f"part{number}.c").write_text("#include <stdio.h>\n" + "".join(functions))
    (machine.project / "Makefile").write_text(
        "CFLAGS = -O2 -fPIC\nall.so: $(patsubst %.c,%.o,$(wildcard *.c))\n\t$(CC) -shared -o $@ $^\n"
    )
    build = "make --always-make -j2"
    times = harness.medians(
        {
            "unwrapped": lambda: machine.run("bash", "-c", build),
            "sandboxed": lambda: machine.sandboxed(build),
        },
        _ROUNDS,
    )
    ratio, detail = times["sandboxed"] / times["unwrapped"], f"{times['unwrapped'] / 1000:.1f} s unwrapped"
    return Figure(f"a C build of {_SOURCES} files", ratio, "x unwrapped", 1.05, detail)


def _install(machine: Machine) -> Figure:
    """From local archives, so that no download hides the cost."""
    if not (npm := shutil.which("npm")):
        raise RuntimeError("npm is not on PATH")
    machine.env["PATH"] = f"{os.path.dirname(npm)}:{machine.env['PATH']}"
    for number in range(_PACKAGES):
        files = {
            f"package/lib/{index % 4}/{index}.js": os.urandom(1024).hex() for index in range(_FILES_EACH)
        }
        files["package/package.json"] = json.dumps({"name": f"p{number}", "version": "1.0.0"})
        _pack(machine.project / f"p{number}.tgz", files)
    wanted = {f"p{number}": f"file:p{number}.tgz" for number in range(_PACKAGES)}
    (machine.project / "package.json").write_text(json.dumps({"dependencies": wanted}))
    options = "--offline --no-audit --no-fund --no-update-notifier"
    machine.run("bash", "-c", f"npm install {options}")
    times = harness.medians(
        {
            "unwrapped": lambda: machine.run("bash", "-c", f"npm ci {options}"),
            "sandboxed": lambda: machine.sandboxed(f"npm ci {options}"),
        },
        _ROUNDS,
    )
    ratio, detail = times["sandboxed"] / times["unwrapped"], f"{times['unwrapped'] / 1000:.1f} s unwrapped"
    return Figure(f"npm ci of {_PACKAGES * _FILES_EACH:,} files", ratio, "x unwrapped", 1.1, detail)


def _unpack(machine: Machine) -> Figure:
    (outside := machine.folders.home / "outside").mkdir()
    plain, wrapped, command = [], [], "tar -xf files.tar --no-same-owner"
    for turn in range(_ROUNDS):
        # Fresh bytes each time: the store would skip those that it knows.
        files = {f"{turn}/{index // 100}/{index}.txt": os.urandom(2048).hex() for index in range(_UNPACKED)}
        _pack(machine.project / "files.tar", files)
        machine.sandboxed("touch ready")  # A write waits until all that came before is recorded.
        os.sync()
        started = time.perf_counter()
        machine.run("bash", "-c", f"{command} -C {outside}")
        plain.append(time.perf_counter() - started)
        os.sync()
        started = time.perf_counter()
        machine.sandboxed(command)
        wrapped.append(time.perf_counter() - started)
    unwrapped, ours = statistics.median(plain) * 1000, statistics.median(wrapped) * 1000
    detail = f"{ours:.0f} ms against {unwrapped:.0f} ms"
    return Figure(f"unpacking {_UNPACKED:,} files", ours / unwrapped, "x unwrapped", 2.5, detail)


def _pack(path: Path, files: dict[str, str]) -> None:
    with tarfile.open(path, "w:gz") if path.suffix == ".tgz" else tarfile.open(path, "w") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
