"""What `npm publish` needs."""

import contextlib
import json
import os
from collections.abc import Collection, Iterator

from sandgate.base import safefs
from sandgate.grants import ANY, Grant
from sandgate.routing import options
from sandgate.routing.cd import UNKNOWN_FOLDER
from sandgate.routing.model import Context, Need, Unproven
from sandgate.shell.scan import Call
from sandgate.shell.wrappers import subcommand_starts

_OF_THIS_FOLDER = (
    "--access= --tag= --otp= --registry= --ignore-scripts --no-git-checks --json --silent --force"
)


def runs_inside(call: Call, context: Context) -> bool:
    """A token that the command sets, or that only the project's `.npmrc` names, works on the host alone."""
    starts = [call.words[at] for at in subcommand_starts(call.words)]
    publishes = "publish" in starts and not {"run", "--dry-run", "--help", "-h"} & set(call.words)
    own_login = any("token" in one.lower() for one in (*call.assignments, *call.words))
    return publishes and context.adds_logins and not own_login and context.has_npm_login()


def needs(call: Call, context: Context, folders: Collection[str]) -> Iterator[Need]:
    if runs_inside(call, context):
        grant = Grant("publish", _package(call, folders) or ANY)
        yield Need(call, (grant,), grant.effect)


def _package(call: Call, folders: Collection[str]) -> str | None:
    """The one package that it publishes, if that is plain."""
    with contextlib.suppress(Unproven, OSError, ValueError, KeyError, TypeError, RecursionError):
        [folder] = folders
        if folder != UNKNOWN_FOLDER and options.parse(_OF_THIS_FOLDER, "npm", call.words[1:])[1] == [
            "publish"
        ]:
            name = json.loads(safefs.read(os.path.join(folder, "package.json"), limit=1 << 20))["name"]
            return name if isinstance(name, str) and len(name) <= 214 else None
    return None
