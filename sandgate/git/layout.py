"""Tells git's own files by their paths."""

import re

_INDEX = re.compile(r"(?:/modules/.+)?(?:/worktrees/[^/]+)?/index")


def is_index(path: str) -> bool:
    if not path.endswith("/index"):
        return False
    _, found, rest = f"/{path}".partition(".git/")
    return bool(found and _INDEX.fullmatch(f"/{rest}"))
