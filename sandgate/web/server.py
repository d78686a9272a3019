"""Listens on loopback, on a port that is closed to sandboxes from before its first connection."""

import socket
from collections.abc import Callable

import uvicorn

from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.network import reserved
from sandgate.web import app
from sandgate.web.admission import ADDRESS, Admission

_LEAVING_SECONDS = 2


def serve(folders: Folders, port: int, announce: Callable[[str], None]) -> None:
    """`announce` gets the link once it works. Port 0 takes a free one."""
    with socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind((ADDRESS, port))
        except OSError as error:
            raise SandgateError(
                f"cannot listen on port {port}: {error.strerror}. Name another, or leave out --port"
            ) from None
        port = listener.getsockname()[1]
        admission = Admission(app.build(folders), port, app.PUBLIC)
        config = uvicorn.Config(
            admission,
            log_level="error",
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=_LEAVING_SECONDS,
        )
        with reserved.reserving(folders, port):
            listener.listen()
            announce(admission.link)
            uvicorn.Server(config).run([listener])
