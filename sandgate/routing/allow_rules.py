"""Decides how far one of the agent's allow rules reaches on the host.

A rule such as `ssh build:*` was written for ordinary use, but also matches `-oProxyCommand=…`. So a rule
settles a prompt only for what it spells out itself, and for the subcommands and options in
`data/allowed.toml`.
"""

import contextlib
from collections.abc import Sequence

from sandgate.routing import gh, host, logins, options, rules, tables
from sandgate.routing.model import Unproven
from sandgate.routing.variables import ANY_TEXT
from sandgate.shell.scan import Call, TooIntricate, scan
from sandgate.shell.wrappers import layers, wrapped


def settle(patterns: Sequence[str], text: str, words: Sequence[str]) -> bool:
    """Whether a rule lets `text` run on the host unasked. An unknown word starts with ANY_TEXT."""
    own = list(host.peel(words)[1])
    spellings = (text, " ".join(words), " ".join(own))
    return any(_reaches(_spelled(p), own) for p in patterns if rules.allowing_pattern([p], spellings))


def way_out(pattern: str) -> str | None:
    """What a command may do unasked under this rule, completing "it ...". None if it settles nothing."""
    with contextlib.suppress(TooIntricate):
        if not (words := _spelled(pattern)) or not rules.allowing_pattern([pattern], [" ".join(words)]):
            return None
        if words[0] == "git":  # On the host it always asks, since its hooks run there.
            return None
        if words[0] == "gh" and (len(words) < 3 or gh.writes(Call(words)) is not None):
            return None
        with contextlib.suppress(Unproven):
            host.entry(words)
            return None
        if Call(words).program == "sandgate":
            return None if len(words) < 2 else "uses Sandgate's own controls"
        under = [name.split() for name in tables.allowed() if "*" in pattern]
        for form in (words, *(name for name in under if name[: len(words)] == words)):
            if (login := logins.applying(Call(form))) and _reaches(words, form):
                return login.why + ("" if login.standalone else ", and project files may steer it")
    return None


def _spelled(pattern: str) -> list[str]:
    """The rule's words, less its wildcards."""
    calls = scan(pattern.strip().removesuffix(":*").removesuffix("*"))
    return list(host.peel(calls[0].words)[1]) if len(calls) == 1 else []


def _reaches(spelled: list[str], words: list[str]) -> bool:
    plain = [word.removeprefix(ANY_TEXT).strip('"') if word[:1] == ANY_TEXT else word for word in words]
    if plain == spelled:
        return True
    start = len(spelled) if plain[: len(spelled)] == spelled else 1
    added = words[start:]
    if any(word[:1] == ANY_TEXT for word in added):
        return False
    # `curl:*` was written for ordinary requests. It must not let the agent pick the host by adding `-u`.
    if logins.is_incidental(Call(plain)) and not logins.is_incidental(Call(spelled)):
        return False
    # What gh cannot do inside includes printing its token and running an alias, so each must be spelled out.
    if words[0] == "gh" and start < 3:
        return False
    # `sandgate:*` would let the agent switch its sandbox off, so each of those commands must be spelled out.
    if Call(plain).program == "sandgate" and start < 2:
        return False
    # `doppler run:*` and `sudo:*` do not name the program that would run.
    if any(wrapped(Call(plain))):
        inner = layers(" ".join(spelled))[1:]
        return bool(inner) and _reaches(inner[0].words, words[start - len(inner[0].words) :])
    table = tables.allowed()
    name, rest = options.named(plain, table)
    if not name and any(known.split()[0] == words[0] for known in table):
        # Of a tool that has a table, any other subcommand must be spelled out, as far as its operands.
        group = any(known.startswith(" ".join(spelled) + " ") for known in table)
        if group or start == 1:
            return False
    rest = added if len(added) < len(rest) else rest
    try:
        options.parse(table[name].options if name else "", name, rest)
    except Unproven:
        return False
    return True
