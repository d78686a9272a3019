"""The build of the supervisor's compiled loop. tests/backends/test_supervisor.py runs it in sandboxes."""

import subprocess
import sys

import pytest

from sandgate.backends.local import supervisor
from sandgate.base import folders
from sandgate.installer import compiler, supervisor_loop

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the supervisor is for Linux")

NAMES_OF_EVERY_LENGTH = """
import ctypes, os, sys
from sandgate.backends.local import write_calls
from sandgate.backends.local.call_paths import CURRENT_FOLDER
from sandgate.backends.local.claim_writer import ClaimWriter
from sandgate.backends.local.compiled_loop import CompiledLoop
from sandgate.protocol import claims

loop, top = CompiledLoop(sys.argv[1], os.open("/", os.O_PATH)), os.getcwd()
numbers = {call.name: number for number, call in write_calls.by_number().items()}
file, wanted = os.open("claims", os.O_CREAT | os.O_WRONLY | os.O_APPEND), []

def claim(name, number=numbers["mkdirat"], at=CURRENT_FOLDER):
    text = ctypes.create_string_buffer(os.fsencode(name))
    return loop.claim((0, os.getpid(), 0, number, 0, 0, at, ctypes.addressof(text), 0, 0, 0, 0))

for size in range(1, 400):
    admitted = ClaimWriter("t" * size, file, top, ["s", "s" * size])
    loop.remember(os.getsid(0), 1, os.fsencode(top), admitted, b"")
    loop.remember(os.getsid(0), 1, os.fsencode(f"{top}/s/{'p' * size}"), admitted, b"l" * size)
    for name in ("n" * size, f"{top}/{'a' * size}", "./" + "d/" * size + "d"):
        wanted += [os.path.abspath(name)] * claim(name)
        for other in (f"{name}1", f"{name}2"):
            wanted += [os.path.abspath(other)] * claim(other, numbers["openat"])
    claim(f"s/{'p' * size}/file")
    assert not any(map(claim, ("/" * size, "." * size, '"' * size, "x/" + "../" * size + "y", "")))
assert not (claim("new", 1 << 20) or claim("new", -1) or claim("new", at=12345))
assert [line[1] for line in claims.parse(open("claims", "rb").read())] == wanted
print(len(wanted))
"""


@pytest.mark.slow
def test_no_name_makes_it_fault_under_the_sanitizers(world):
    library = world.root / "sanitized.so"
    options = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-shared", "-fPIC"]
    subprocess.run(["cc", "-O1", *options, "-o", library, supervisor.SOURCE], check=True)
    runtime = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip()
    env = {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0", "PYTHONPATH": str(folders.PACKAGE.parent)}
    result = world.run(sys.executable, "-c", NAMES_OF_EVERY_LENGTH, library, env=env)
    assert result.returncode == 0 and int(result.stdout) > 100, result.stderr


@pytest.mark.parametrize(
    "script",
    [
        "echo 'error: no headers' >&2; exit 1",
        "echo 'int other;' | /usr/bin/cc -shared -o built -x c -",
        '/usr/bin/cc "$@" && sed -i s/,false/,true_/ built',
    ],
)
def test_a_build_that_fails_or_misbehaves_is_not_kept(world, script):
    cc = world.write(world.home / "bin/cc", f"#!/bin/sh\n{script}\n", 0o755)
    with pytest.raises(compiler.NotCompiled, match=str(cc)):
        supervisor_loop.install(world.folders, {"PATH": str(cc.parent)})
    assert not supervisor.library(world.folders).exists()


@pytest.mark.sandbox
def test_with_a_damaged_library_writes_are_still_recorded(world):
    supervisor.library(world.folders).write_text("not a library")
    assert world.sh("mkdir tree; touch tree/a tree/b tree/c; ls tree").stdout == "a\nb\nc\n"
    assert world.sandgate("undo", "--yes").returncode == 0
    assert not (world.project / "tree").exists()
