"""Tells the paths that a command uses from those that it only talks about."""

import re

from sandgate.shell.scan import Call
from sandgate.shell.wrappers import SHELLS

_INTERPRETER = re.compile(r"python[\d.]*|node|deno|bun|tsx|ruby|perl|php|Rscript|julia|sqlite3")
_PRINTERS = ("echo", "printf")
_PATTERN_FIRST = ("grep", "egrep", "fgrep", "rg", "sed", "awk", "jq")


def runs_code(call: Call) -> bool:
    """Whether its words and input may be a program in another language."""
    return bool(_INTERPRETER.fullmatch(call.program))


def script(call: Call) -> str | None:
    """The file that it runs, if it names one."""
    if runs_code(call) or call.program in (*SHELLS, "source", "."):
        return next((word for word in call.words[1:] if not word.startswith("-")), None)
    return call.words[0] if call.words and "/" in call.words[0] else None


def words_used(call: Call) -> list[str]:
    """Its words, less messages and patterns."""
    if runs_code(call):
        return [*call.words, call.stdin]
    words = call.words[:1] if call.program in _PRINTERS else list(call.words)
    if call.program in _PATTERN_FIRST:
        for pattern in [word for word in words[1:] if not word.startswith("-")][:1]:
            words.remove(pattern)
    # A word with blanks is a sentence, or a script whose commands are listed too, unless it starts as a path.
    starts = () if call.program in SHELLS else ("/", "~/", "./", "../", "$HOME/")
    return [word for word in words if len(word.split()) == 1 or word.startswith(starts)]
