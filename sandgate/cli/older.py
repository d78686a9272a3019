"""The time after an upgrade in which the older daemon still runs a command, and so goes on serving.

Its sandboxes would die with it, and it cannot read a history that this version has opened. So it is left
alone, and the first call that finds it idle replaces it.
"""

import os
import sys

from sandgate import __version__, client
from sandgate.base import folders
from sandgate.base.errors import SandgateError

_IN_EVERY_RELEASE = {"log", "diff", "undo", "restore"}
_MAIN = "from sandgate.cli.main import main; main()"


def notice(version: str) -> str:
    return (
        f"version {version} still runs a command, such as a dev server, so it serves your agents for now, "
        f"with only its own protections. {__version__} takes over when that command ends, "
        "or after `sandgate stop --all`"
    )


def defer(name: str) -> None:
    """Returns unless there is an older daemon. Its own release then runs the subcommand, if it can."""
    if version := client.older_daemon():
        from sandgate.installer.private_environment import FOLDER

        kept = sorted((folders.current().data / FOLDER).glob(f"{version}-*/bin/python"))
        if kept and name in _IN_EVERY_RELEASE:
            os.execv(kept[0], [str(kept[0]), "-I", "-Xutf8", "-c", _MAIN, *sys.argv[1:]])
        raise SandgateError(f"`sandgate {name}` has to wait: {notice(version)}")
