"""Applies the agent's `Read(...)` and `Edit(...)` rules to the files that a command plainly names.

The agent does so itself for commands such as `cat`, but cannot see them once they are wrapped. Like the
agent's own check, this does not see what a program opens by itself.
"""

import functools
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence

from sandgate.base.folders import within
from sandgate.routing.model import Context, FileRule
from sandgate.shell import mentions
from sandgate.shell.scan import Call

_READERS = (
    "cat", "head", "tail", "nl", "wc", "tac", "rev", "cut", "paste", "comm", "join", "column", "expand",
    "unexpand", "fold", "fmt", "sort", "uniq", "od", "hexdump", "xxd", "strings", "file", "cmp", "diff",
    "grep", "egrep", "fgrep", "rg", "sed", "awk", "gawk", "mawk", "nawk", "jq", "base64", "base32", "md5sum",
    "shasum", "sha1sum", "sha224sum", "sha256sum", "sha384sum", "sha512sum", "b2sum", "cksum", "mv", "less",
    "more",
)  # fmt: skip
_WRITERS = ("tee", "rm", "mv", "touch", "truncate")
_HOME = re.compile(r"^(?:~|\$HOME|\$\{HOME\})(?=/|$)")
_STREAM = re.compile(r"[\d-]|/dev/(?:null|std\w+)")
_IN_PLACE = re.compile(r"-[Enrsuz]*i|--in-place")
_MOST_PATHS = 500
_MOST_FOLDERS = 4


def restricting(rules: Sequence[FileRule], calls: Sequence[Call], context: Context) -> str | None:
    """The first of these deny or ask rules that covers a file in `calls`, as the user wrote it."""
    named = dict.fromkeys(_paths(calls, context)) if rules else {}
    for tool, path in itertools.islice(named, _MOST_PATHS):
        covering = None
        for rule in rules:
            if rule.tool == tool and _covers(rule.pattern.removeprefix("!"), path, context):
                covering = None if rule.pattern.startswith("!") else covering or rule
        if covering:
            return f"{covering.tool}({covering.pattern})"
    return None


def _paths(calls: Sequence[Call], context: Context) -> Iterator[tuple[str, str]]:
    """Each path, from every folder that the command may be in, with the agent's tool for that use."""
    folders = [str(context.cwd)]

    def places(name: str) -> list[str]:
        name = _HOME.sub(lambda _: str(context.home), name[:4096])
        return [os.path.normpath(os.path.join(folder, name)) for folder in folders[-_MOST_FOLDERS:]]

    for call in calls:
        operands = [word for word in mentions.words_used(call)[1:] if not word.startswith("-")]
        if call.program == "cd" and operands:
            folders.append(places(operands[0])[-1][:4096])
        read, written = _uses(call, operands)
        for tool, names in (
            ("Read", {*read, *({*call.files} - {*call.written})}),
            ("Edit", written + call.written),
        ):
            yield from (
                (tool, path) for name in names if not _STREAM.fullmatch(name) for path in places(name)
            )


def _uses(call: Call, operands: list[str]) -> tuple[list[str], list[str]]:
    """The operands that it reads, and those that it changes."""
    if call.program == "cp":
        return operands[:-1], operands[-1:]
    reads = call.program in _READERS
    in_place = call.program == "sed" and any(map(_IN_PLACE.match, call.words))
    return operands if reads else [], operands if in_place or call.program in _WRITERS else []


def _covers(pattern: str, path: str, context: Context) -> bool:
    """A pattern is gitignore's, from the root after `//`, from home after `~/`, or else from the project."""
    if pattern.startswith(("//", "~/")):
        bases, pattern = {"/" if pattern[0] == "/" else str(context.home)}, pattern[1:]
    else:
        bases, pattern = {str(context.workspace), str(context.cwd)}, pattern.removeprefix("./")
    names = (path[len(base) :].lstrip("/") for base in bases if within(path, base))
    return any(_matcher(pattern)(name + "/") or _matcher(pattern)(name) for name in names if name)


@functools.lru_cache(maxsize=1024)
def _matcher(pattern: str) -> Callable[[str], bool]:
    import pathspec

    try:
        return pathspec.GitIgnoreSpec.from_lines([pattern]).match_file
    except ValueError:
        return pattern.__eq__
