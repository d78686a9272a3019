"""The process that holds one provider. The daemon passes it a socket for each request.

SDKs read their address, proxy and certificates from the environment, and the daemon's stays empty. They are
also large, and not all of their waits can be bounded from inside.
"""

import contextlib
import os
import pickle
import pkgutil
import select
import socket
import threading
from collections.abc import Iterator
from typing import Any

from sandgate import wire
from sandgate.backends.remote.provider import KINDS, Access, BadAddress
from sandgate.base import threads
from sandgate.base.errors import SandgateError

_IDLE_SECONDS = 900


def main() -> None:
    control = socket.socket(fileno=0)
    access: Access = pickle.loads(wire.Channel(control).receive()[1])
    try:
        provider = pkgutil.resolve_name(KINDS[access.name].source)(access)
    except ImportError as error:
        # The private environment has no pip of its own.
        extra = " --extra daytona" if access.name == "daytona" else ""
        other = "install Sandgate again" + " with its `daytona` extra" * bool(extra)
        provider = SandgateError(f"{error}. Run `installer/install.sh{extra}`, or {other}")
    except SandgateError as error:
        provider = error
    control.sendall(wire.frame(wire.READY))
    calls: list[threading.Thread] = []
    while select.select([control], [], [], _IDLE_SECONDS)[0] and (fds := socket.recv_fds(control, 1, 1)[1]):
        with contextlib.suppress(OSError):
            control.sendall(b"+")
        calls = [thread for thread in calls if thread.is_alive()]
        calls.append(threads.start(provider, _attend, provider, access, fds[0]))
    control.close()
    for thread in calls:
        thread.join(access.request_seconds)
    os._exit(0)


def _attend(provider: Any, access: Access, fd: int) -> None:
    with socket.socket(fileno=fd) as sock, contextlib.suppress(OSError):
        channel = wire.Channel(sock)
        method, arguments = pickle.loads(channel.receive()[1])
        try:
            if isinstance(provider, SandgateError):
                raise provider
            result = getattr(provider, method)(*arguments)
            if isinstance(result, Iterator):
                for text in result:
                    # The stream is read to its end in any case, so that its connection can be used again.
                    with contextlib.suppress(OSError):
                        channel.send(wire.STDOUT, text.encode(errors="replace"))
                result = None
        except SandgateError as error:
            result = error
        except Exception as error:
            result = BadAddress(f"its answer makes no sense ({type(error).__name__}: {str(error)[:100]})")
        if isinstance(result, SandgateError) and access.key:
            result.args = (str(result).replace(access.key, "***"),)
        channel.send(wire.RESULT, pickle.dumps(result))
