"""Recognises the commands that cannot do their work in a sandbox."""

import re
from collections.abc import Iterator, Sequence

from sandgate.routing import databases, gh, git, npm, own_controls, tables, worktrees
from sandgate.routing.model import Context
from sandgate.routing.tables import Login
from sandgate.shell.scan import Call
from sandgate.shell.wrappers import subcommand_starts

_SANDGATE_NEEDS: dict[str | None, str | None] = {
    "call": None,
    "with": None,
    "ui": "prints a link with which commands can be approved and access granted",
    "host": "runs all of its command unsandboxed",
}
_RUNS_INSIDE = {
    "gh": gh.runs_inside,
    **dict.fromkeys(("npm", "pnpm"), npm.runs_inside),
    **dict.fromkeys(databases.CLIENTS, databases.runs_inside),
}
"""By program: whether a grant lets this call do without the host."""
_HELP = ("--help", "--version")


def need(call: Call, context: Context, folders: Sequence[str]) -> str | None:
    """Why `call` must run on the host, completing "it ...". It may start in any of `folders`."""
    if call.program == "sandgate":
        if call.words[1:] in (["with", "-h"], ["with", "--help"]):
            return "uses Sandgate's own controls"
        if (verb := sandgate_verb(call)) in _SANDGATE_NEEDS:
            return _SANDGATE_NEEDS[verb]
        return "uses Sandgate's own controls" + own_controls.effect(call, context, folders)
    if login := applying(call):
        inside = _RUNS_INSIDE.get(call.program)
        return None if inside and inside(call, context) else login.why
    if call.program == "git" and (why := git.host_need(call, context, folders)):
        return why
    if call.program == "git" and "worktree" in call.words:
        return worktrees.host_need(call, context, folders)
    return None


def applying(call: Call) -> Login | None:
    return next((login for login in tables.logins().get(call.program, ()) if _applies(login, call)), None)


def is_standalone(call: Call) -> bool:
    """Whether `call` is known to use no project file that its words do not name."""
    if call.program == "sandgate":
        return sandgate_verb(call) != "host"
    return bool((login := applying(call)) and login.standalone)


def is_incidental(call: Call) -> bool:
    """Whether only its arguments make `call` need the login, as a password does for `curl`."""
    return any(login.incidental and _applies(login, call) for login in tables.logins().get(call.program, ()))


def sandgate_verb(call: Call) -> str | None:
    if call.program != "sandgate":
        return None
    return next((word for word in call.words[1:] if not word.startswith("-")), "")


def _applies(login: Login, call: Call) -> bool:
    words = call.words
    if words[-1] in _HELP or (words[-1] == "-h" and (login.only or login.unless)):
        for_another = login.runs_operands or "--" in words or words[-2].startswith("-")
        if len(words) == 2 or not for_another:
            return False
    # To a tool without subcommands, `-v` may mean verbose.
    if len(words) == 2 and (words[1] in ("-V", "-version") or (words[1] == "-v" and login.unless)):
        return False
    starts = list(subcommand_starts(words) if login.valued is None else _start(words, login.valued.split()))
    follows_option = bool(starts) and words[starts[0] - 1].startswith("-") and "=" not in words[starts[0] - 1]
    if starts and not follows_option and words[starts[0]] in login.unless:
        return False
    if login.only and not any(
        words[at] in login.only or " ".join(words[at : at + 2]) in login.only for at in starts
    ):
        return False
    text = " ".join([*call.assignments, call.program, *words[1:]])
    return bool(re.search(login.when, text)) and not (
        login.except_when and re.search(login.except_when, text)
    )


def _start(words: Sequence[str], valued: Sequence[str]) -> Iterator[int]:
    at = 1
    while at < len(words) and words[at].startswith("-"):
        at += 2 if words[at] in valued else 1
    if at < len(words):
        yield at
