"""A module of ours that runs as a process of its own beside one sandbox."""

import socket
import subprocess

from sandgate.base import bootstrap, folders


class ChildProcess:
    def __init__(self, module: str, *sockets: socket.socket) -> None:
        """It takes over `sockets`, and gets their numbers as its arguments."""
        argv = bootstrap.command(folders.base_python(), str(folders.PACKAGE.parent), module)
        fds = [sock.fileno() for sock in sockets]
        try:
            self._process = subprocess.Popen([*argv, *map(str, fds)], pass_fds=fds, env={})
        finally:
            for sock in sockets:
                sock.close()

    def alive(self) -> bool:
        return self._process.poll() is None

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
