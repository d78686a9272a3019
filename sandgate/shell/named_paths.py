"""The paths that a command names, as far as its text shows them."""

import re

from sandgate.shell.scan import TooIntricate
from sandgate.shell.wrappers import layers

_READ_AT_MOST = 32 * 1024
_MOST_PATHS = 256
_PATH = re.compile(r"(?:[^\s$=:@'\"`(),;<>|-]|(?<=.)[-@ ])+")
_EMBEDDED = re.compile(r"(?<![\w/.~})*-])(?:-[A-Za-z])?(~?/(?!/)[\w.@+*?/-]+)")
_HOME = re.compile(r"\$HOME(?=/|$)|\$\{HOME\}")


def named_paths(command: str) -> list[str]:
    """Each path-like word once, in order, and the absolute paths inside other words and here-documents.

    `~` and globs are not expanded, and `$HOME` is given as `~`.
    """
    try:
        calls = layers(command[:_READ_AT_MOST])
    except TooIntricate:
        return []
    paths: list[str] = []
    for call in calls:
        for word in (*call.assignments, *call.words, *call.files, call.stdin):
            word = _HOME.sub("~", word)
            is_path = ("/" in word or "." in word or word == "~") and _PATH.fullmatch(word)
            if is_path and (" " not in word or word.startswith(("/", "~/", "./", "../"))):
                paths.append(word)
            if "/" in word and (not is_path or " " in word):
                paths += _EMBEDDED.findall(word)
    return list(dict.fromkeys(paths))[:_MOST_PATHS]
