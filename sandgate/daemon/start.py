"""The daemon's entry: it lets go of the client that started it, then serves."""

import contextlib
import importlib.util
import os
import resource
import signal
import sys

import sandgate
from sandgate import thin
from sandgate.base import bootstrap

_LIBRARIES = (
    "packaging",
    "pathspec",
    "platformdirs",
    "tomlkit",
    "tree_sitter",
    "tree_sitter_bash",
    "zstandard",
)


def main() -> None:
    _borrow_libraries()
    os.chdir("/")
    os.umask(0o077)
    os.closerange(3, max(map(int, os.listdir("/dev/fd"))) + 1)
    # Agents kill a command's whole process tree, and the daemon serves other commands too.
    if os.fork():
        os._exit(0)
    os.setsid()
    for number in (signal.SIGCHLD, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (65536 if hard < 0 else min(hard, 65536), hard))
    try:
        from sandgate.daemon import server
    except ImportError as error:
        sys.exit(f"{sys.executable} lacks a library ({error}). Run installer/install.sh, or `pip install .`")
    server.serve()


def _borrow_libraries() -> None:
    """A checkout can be run by any Python. Where that lacks a library, install.sh's environment steps in."""
    parent = os.path.dirname(os.path.dirname(sandgate.__file__))
    if bootstrap.holds_libraries(parent) or all(map(importlib.util.find_spec, _LIBRARIES)):
        return
    installed = os.path.realpath(os.fsdecode(thin.own_folder(dict(os.environb), b"DATA")) + "/current")
    python = f"{installed}/bin/python"
    if os.path.realpath(sys.prefix) != installed and os.access(python, os.X_OK):
        os.execv(python, bootstrap.command(python, parent, __name__, site=True))
