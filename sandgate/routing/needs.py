"""Finds the grants that a command needs to do its work inside, and makes a prompt of those that ask."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from sandgate.base.errors import Refused, SandgateError
from sandgate.grants import LOGINS, naming
from sandgate.routing import closed, databases, gh, git, logins, npm, rules
from sandgate.routing.cd import UNKNOWN_FOLDER
from sandgate.routing.model import Context, Decision, Need
from sandgate.shell.scan import Call

_MOST_EARLIER = 40


def _with(call: Call, context: Context, folders: Collection[str]) -> Iterable[Need]:
    if logins.sandgate_verb(call) != "with" or logins.need(call, context, ()):
        return
    if len(call.words) != 5 or call.words[3] not in ("-c", "--cmd"):
        raise Refused("write it as: sandgate with GRANT[,GRANT] -c 'COMMAND'")
    try:
        grants = naming.logins(call.words[2])
    except SandgateError as error:
        raise Refused(str(error)) from None
    effects = (grant.effect + (", and new tags" if grant.kind == "push" else "") for grant in grants)
    yield Need(call, grants, " and ".join(effects), by_rule=False)


_FINDERS: dict[str, Callable[[Call, Context, Collection[str]], Iterable[Need]]] = {
    "sandgate": _with,
    "git": git.needs,
    "gh": gh.needs,
    "npm": npm.needs,
    "pnpm": npm.needs,
    **dict.fromkeys(databases.CLIENTS, databases.needs),
}
"""By program. Each is given a call that will run inside, and the folders in which it may start."""


def possible(calls: Sequence[Call]) -> bool:
    return any(call.program in _FINDERS or closed.possible(call) for call in calls)


def among(calls: Sequence[Call], context: Context, folders: Collection[str]) -> list[Need]:
    """A call that one of the user's rules keeps in the sandbox gets no login there."""
    found: list[Need] = []
    for at, call in enumerate(calls):
        if call.program in ("cd", "pushd", "popd"):
            folders = {_entered(call, folder, context) for folder in folders}
        elif (finder := _FINDERS.get(call.program)) and not rules.user_rule(
            context.config.routing.rules, call
        ):
            earlier = (*context.earlier, *calls[max(0, at - _MOST_EARLIER) : at])[-_MOST_EARLIER:]
            found += finder(call, replace(context, earlier=earlier), folders)
    return found


def _entered(call: Call, folder: str, context: Context) -> str:
    """For a `cd` within a subshell, a loop or the like."""
    target = re.sub(r"^~(?=/|$)", lambda _: str(context.home), call.words[-1])
    known = (
        len(call.words) == 2 and re.fullmatch(r"[^-$*?][^$*?]{0,1000}", target) and folder != UNKNOWN_FOLDER
    )
    return os.path.normpath(os.path.join(folder, target)) if known else UNKNOWN_FOLDER


def prompt(decision: Decision, context: Context) -> Decision:
    """`decision`, as a prompt if one of its needs asks."""
    asking = [need for need in decision.needs if need.asks]
    if not asking:
        return decision
    first = {need.effect: need.call for need in reversed(asking)}  # Every effect is shown, however many.
    effects = [f"`{rules.shorten(' '.join(call.words))}` would {effect}" for effect, call in first.items()]
    reason = "; ".join(reversed(effects)) + ". It runs inside the sandbox"
    if context.read_only and any(grant.kind in LOGINS for need in asking for grant in need.grants):
        reason += ", where all of the command can change the workspace"
    allowed = decision.approved and all(_is_allowed(need, context) for need in asking)
    words = tuple(tuple(need.call.words) for need in asking) if all(need.by_rule for need in asking) else ()
    if decision.verdict == "ask":
        reason = f"{reason}. Besides, {decision.reason}"
        words = words + decision.outside if words and decision.outside else ()
    return replace(decision, verdict="ask", reason=reason, approved=allowed, outside=words)


def _is_allowed(need: Need, context: Context) -> bool:
    """Whether one of the agent's allow rules settles it."""
    pattern = rules.allowing_pattern(context.agent_rules.allow, [" ".join(need.call.words)])
    return bool(pattern and need.by_rule and not context.read_only)
