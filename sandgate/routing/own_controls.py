"""Says what a call of `sandgate allow` or `sandgate trust --restore` would change, for its prompt."""

import contextlib
import os
from collections.abc import Sequence

from sandgate.base.errors import SandgateError
from sandgate.grants import Grant, naming
from sandgate.routing import options
from sandgate.routing.model import Context, Unproven
from sandgate.shell.scan import Call

_ALLOW = "--write --env= --secret= --to= --push= --project --session --remove --json"


def effect(call: Call, context: Context, folders: Sequence[str]) -> str:
    """Completes "it uses Sandgate's own controls ...". Empty if that is not known."""
    with contextlib.suppress(Unproven, SandgateError, ValueError):
        if call.words[1:2] == ["allow"]:
            return _allow(call.words[2:], context, folders)
        if call.words[1:2] == ["trust"]:
            given, _ = options.parse("--restore= --json", "trust", call.words[2:])
            ids = [value for option, value in given if option == "--restore"]
            if changes := ids and context.describe_held(ids):
                return f" to apply this on the host, which acts on it: {changes}"
    return ""


def _allow(words: Sequence[str], context: Context, folders: Sequence[str]) -> str:
    pairs, operands = options.parse(_ALLOW, "allow", words)
    given = dict(pairs)
    if "--env" in given:
        grant = Grant("env", naming.variable(given["--env"]))
    elif "--secret" in given:
        grant = naming.secret(given["--secret"], [value for option, value in pairs if option == "--to"])
    elif "--push" in given:
        grant = naming.push(given["--push"])
    else:
        [target], [folder] = operands, folders
        if "--write" in given or naming.is_path(target):
            path = f"{context.home}{target[1:]}" if target.partition("/")[0] == "~" else target
            path = path if "$" in path else os.path.realpath(os.path.join(folder, path))
            grant = Grant("write" if "--write" in given else "read", path)
        else:
            grant = naming.host(target)
    where = (
        "this session" if "--session" in given else "this project" if "--project" in given else "all projects"
    )
    return f" to {'no longer ' * ('--remove' in given)}let sandboxes {grant.effect}, in {where}"
