"""The daemon's entry: it lets go of the client that started it, then serves."""

import contextlib
import os
import resource
import signal
import sys


def main() -> None:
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
