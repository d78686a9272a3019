"""Tells the paths that a command uses from those that it only talks about."""

import re

from sandgate.shell.scan import Call, TooIntricate
from sandgate.shell.wrappers import SHELLS, layers

_INTERPRETER = re.compile(r"python[\d.]*|node|deno|bun|tsx|ruby|perl|php|Rscript|julia|sqlite3")
_PRINTERS = ("echo", "printf")
_PATTERN_FIRST = ("grep", "egrep", "fgrep", "rg", "sed", "awk", "jq")


def operands(command: str) -> tuple[list[str], list[str]]:
    """Its words and code, less messages, patterns and text that it writes out; and its redirections."""
    try:
        calls = layers(command)
    except TooIntricate:
        return [], []
    files = [name for call in calls for name in call.files]
    return [word for call in calls for word in (*call.assignments, *words_used(call))] + files, files


def words_used(call: Call) -> list[str]:
    """Its words, less messages and patterns."""
    if _INTERPRETER.fullmatch(call.program):
        return [*call.words, call.stdin]
    words = call.words[:1] if call.program in _PRINTERS else list(call.words)
    if call.program in _PATTERN_FIRST:
        for pattern in [word for word in words[1:] if not word.startswith("-")][:1]:
            words.remove(pattern)
    # A word with blanks is a sentence, or a script whose commands are listed too, unless it starts as a path.
    starts = () if call.program in SHELLS else ("/", "~/", "./", "../", "$HOME/")
    return [word for word in words if len(word.split()) == 1 or word.startswith(starts)]
