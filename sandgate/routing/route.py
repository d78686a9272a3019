"""Gives a command its verdict."""

from sandgate.config import Config
from sandgate.errors import Refused
from sandgate.routing import rewrite, rules
from sandgate.routing.model import Context, Decision, Part
from sandgate.shell.scan import TooIntricate
from sandgate.shell.wrappers import layers


def route(command: str, context: Context) -> Decision:
    command = rewrite.unwrap(command) or command
    try:
        check_denied(command, context.config)
    except Refused as error:
        return Decision("deny", str(error))
    if context.leave_sandbox:
        return Decision("ask", "all of it would run outside the sandbox, as the agent asked", command)
    reason = "it is not proven to only read"
    parts = (Part(command, "sandbox", reason),)
    return Decision("sandbox", reason, rewrite.wrap(command, context), approved=True, parts=parts)


def check_denied(command: str, config: Config) -> None:
    """Raise Refused if one of the user's Sandgate deny rules matches any part of `command`."""
    denials = [rule for rule in config.routing.rules if rule.verdict == "deny"]
    try:
        for call in layers(command) if denials else ():
            if rule := rules.user_rule(denials, call):
                raise Refused(f"blocked by {rules.describe(rule)}")
    except TooIntricate:
        raise Refused("the command is nested too deeply to check. Put it in a script file") from None
