"""Writes the routed form of a command, and reads it back."""

import re
from collections.abc import Iterable, Iterator, Sequence

from sandgate.grants import LOGINS
from sandgate.routing.model import Context
from sandgate.shell import tree
from sandgate.shell.scan import scan

ENDS_IN_TEST = " && test 1"
"""Leaves the status alone, for an agent that reads a status by the last program in the command."""
_PIECE_BYTES = 120 * 1024  # Linux refuses an argument of 128 KiB.
_MOST_WRAPPINGS = 4
_BARE = re.compile(r"[\w/][\w/.@+:-]*", re.ASCII)
_WORD = r"""(?>(?:'[^']*'|"(?>(?:[^"\\$`]|\\.)*)"|\\.|[\w/.@+:,=-])+)"""
_ROUTED = re.compile(
    rf"\s*+(?:~(?=/))?{_WORD} ++--routed(?P<flag> ++--read-only)? ++{_WORD}"
    rf"(?P<grant> ++--grant ++{_WORD})?(?>(?: ++-c ++{_WORD})+)"
    rf"(?P<cd>(?>(?: && \{{ cd(?: ~?(?:{_WORD})?)? >/dev/null 2>&1 \|\| true; \}})*))(?:{ENDS_IN_TEST})?\s*+",
    re.DOTALL,
)


def quote(text: str) -> str:
    """One word that bash and zsh both read as `text`. `shlex.quote` leaves `=ls` for zsh to expand."""
    return text if _BARE.fullmatch(text) else _quoted(text)


def _quoted(text: str) -> str:
    # Codex matches its exemption only if a quote is written without a backslash.
    return "'" + text.replace("'", "'\"'\"'") + "'"


def _readable(text: str) -> str:
    """For a prompt. Some agents' shells put a backslash before a `!` within double quotes."""
    if "'" not in text:
        return _quoted(text)
    escaped = re.sub(r'["\\$`]', r"\\\g<0>", text)
    return '"' + re.sub("!+", "\"'\\g<0>'\"", escaped) + '"'


def wrap(command: str, context: Context) -> str:
    asked = {grant.kind for need in context.needs if need.asks for grant in need.grants}
    options = routed_options(
        context.session,
        _pieces(context.carry(command)),
        read_only=context.read_only and asked.isdisjoint(LOGINS),
        grant=context.offer if any(need.grants for need in context.needs) else "",
        shown=context.attended and (bool(asked) or context.asks_for_host),
    )
    return f"{quote(str(context.executor))} {options}"


def routed_options(
    session: str, pieces: Iterable[str], *, read_only: bool = False, grant: str = "", shown: bool = False
) -> str:
    # The flag comes first, so that an agent's prefix rule can allow this form alone.
    head = f"--routed {'--read-only ' * read_only}{quote(session)}" + f" --grant {grant}" * bool(grant)
    return head + "".join(f" -c {_readable(piece) if shown else _quoted(piece)}" for piece in pieces)


def then_enter(wrapped: str, folders: Sequence[str]) -> str:
    """`wrapped`, and on success a `cd` to each of `folders` (shell words) that leaves the status alone."""
    return wrapped + "".join(f" && {{ cd {folder} >/dev/null 2>&1 || true; }}" for folder in folders)


def is_routed(command: str) -> bool:
    """Whether `command` is one routed form, and nothing else."""
    return _original(command) is not None


def unwrap(command: str) -> str:
    """`command` with the original in place of each routed form that is a member of its top-level list."""
    for _ in range(_MOST_WRAPPINGS):
        if "--routed" not in command or (inner := _unwrap_once(command)) == command:
            break
        command = inner
    return command


def _unwrap_once(command: str) -> str:
    if (original := _original(command)) is not None:
        return original
    parsed = tree.parse(command)
    edits = []
    for member in parsed.script if parsed else ():
        if (
            member.kind == "simple"
            and (original := _original(command[member.start : member.end])) is not None
        ):
            edits.append((member.start, member.end, f"( {original}\n)"))
    return edit(command, edits)


def _original(command: str) -> str | None:
    if not (match := _ROUTED.fullmatch(command)):
        return None
    call = scan(command[: match.start("cd")])[0]
    pieces = call.words[4 + bool(match["flag"]) + 2 * bool(match["grant"]) :: 2]
    return "".join(pieces) if call.program == "sandbox_exec" and not call.assignments else None


def edit(text: str, edits: Iterable[tuple[int, int, str]]) -> str:
    """`text` with each of these separate spans replaced."""
    pieces, position = [], 0
    for start, end, replacement in sorted(edits):
        pieces += [text[position:start], replacement]
        position = end
    return "".join(pieces) + text[position:]


def _pieces(command: str) -> Iterator[str]:
    data, start = command.encode(), 0
    while len(data) - start > _PIECE_BYTES:
        end = start + _PIECE_BYTES
        while data[end] & 0xC0 == 0x80:
            end -= 1
        yield data[start:end].decode()
        start = end
    yield data[start:].decode()
