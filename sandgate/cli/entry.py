"""Where the installed `sandgate` starts.

An agent redraws its status line all the time, so a running daemon is asked before the CLI is imported.
"""

import posix
import sys

from sandgate import thin, wire


def main() -> None:
    if sys.argv[1:] == ["status", "--line"] and (line := _from_daemon()):
        thin.write(1, line)
        posix._exit(0)
    from sandgate.cli import main as cli

    cli.main()


def _from_daemon() -> bytes:
    """Empty if none runs, or it cannot tell."""
    try:
        if (sock := thin.connect(posix.environ)) is None:
            return b""
        sock.close()
        daemon = thin.request(b"status line", [], b"{}", env=posix.environ, cwd=posix.getcwdb())
        kind, data = daemon.receive()
        daemon.sock.close()
    except (OSError, thin.Unreachable):
        return b""
    return data if kind == wire.STDOUT else b""
