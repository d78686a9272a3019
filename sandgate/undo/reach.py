"""Picks the worktrees in which a command is recorded.

All of them would make each command wait for their snapshots, and overlap with every agent that works there.
"""

import fnmatch
import os
import re
from collections.abc import Callable, Sequence

from sandgate.base.folders import within

_WORD = re.compile(r"""[^\s;|&()<>=:,`]+""")
_QUOTED = re.compile(r"""(?:"[^"\n]*"|'[^'\n]*'|\\.|[^\s;|&()<>"'\\])+""")
_HOME = re.compile(r"\A(?:~|\$HOME|\$\{HOME\})(?=/|\Z)")
_QUOTES = str.maketrans("", "", "\"'\\")
_MOST_TEXT = 16384
_MOST_PATHS = 200


def worktrees(text: str, cwd: str, root: str, home: str, all_trees: Callable[[], Sequence[str]]) -> list[str]:
    """The one that holds `cwd`, then those outside it that the command names."""
    text = text[:_MOST_TEXT]
    if cwd == root and not any(sign in text for sign in ("/", "..", "worktree")):
        return [root]
    trees = all_trees()
    own = _holder(cwd, trees) or root
    others = [tree for tree in trees if not within(tree, own)]
    if not others:
        return [own]
    words = dict.fromkeys(word.translate(_QUOTES) for word in (*_WORD.findall(text), *_QUOTED.findall(text)))
    named = {own: None}
    if "worktree" in words or ".." in words:  # A folder's name is then enough to reach it.
        tops = {word.partition("/")[0] for word in words}
        named |= dict.fromkeys(tree for tree in others if os.path.basename(tree) in tops)
    for word in [word for word in words if ("/" in word or word == "..") and "\0" not in word][:_MOST_PATHS]:
        path = os.path.realpath(os.path.join(cwd, _HOME.sub(lambda _: home, word)))
        if (holder := _holder(path, trees)) in others:
            named[str(holder)] = None
        if not within(own, path):
            named |= dict.fromkeys(tree for tree in others if tree != holder and _meets(path, tree, holder))
    return list(named)


def _holder(path: str, trees: Sequence[str]) -> str | None:
    return max((tree for tree in trees if within(path, tree)), key=len, default=None)


def _meets(pattern: str, tree: str, holder: str | None) -> bool:
    """Whether a path or a glob lies in `tree` or above it, and not just in a worktree nested there."""
    steps = zip(tree.split("/"), pattern.split("/"), strict=False)
    return not (holder and within(holder, tree)) and all(fnmatch.fnmatchcase(*step) for step in steps)
