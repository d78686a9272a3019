"""What a push may do to which refs, and the names of a repository's own refs."""

import contextlib
import os
import re
from pathlib import Path
from typing import Literal, NamedTuple

from sandgate.base import safefs

HEADS, TAGS = "refs/heads/", "refs/tags/"
Action = Literal["push", "force", "delete"]
"""`push` makes a ref, or adds commits to it. `force` may also drop commits, or move a tag."""

_LONGEST_NAME = 1024
_LARGEST_PACKED = 32 << 20
_FORBIDDEN = re.compile(r"[ ~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock(?:/|$)|[/.]$")


class RefRule(NamedTuple):
    action: Action
    pattern: str
    """A full name, in which `*` stands for any text."""


def matches(pattern: str, name: str) -> bool:
    first, *middle = pattern.split("*")
    if not middle:
        return name == first
    last, at = middle.pop(), len(first)
    for piece in middle:
        if (at := name.find(piece, at)) < 0:
            return False
        at += len(piece)
    return name.startswith(first) and name[at:].endswith(last)


def is_valid(ref: str) -> bool:
    """By the rules of `git check-ref-format`, and fit to be shown."""
    plain = len(ref) <= _LONGEST_NAME and ref.isprintable()
    return plain and ref.startswith("refs/") and not _FORBIDDEN.search(ref)


def current_branch(git_dir: Path) -> str | None:
    """None if HEAD is detached, or is not kept in a file."""
    with contextlib.suppress(OSError):
        ref = (
            os.fsdecode(safefs.read(git_dir / "HEAD", limit=2 * _LONGEST_NAME)).removeprefix("ref: ").strip()
        )
        if ref.startswith(HEADS) and is_valid(ref):
            return ref.removeprefix(HEADS)
    return None


def exists(common_dir: Path, ref: str) -> bool:
    if not is_valid(ref):
        return False
    try:
        return os.path.isfile(common_dir / ref) or os.fsencode(f" {ref}\n") in safefs.read(
            common_dir / "packed-refs", limit=_LARGEST_PACKED
        )
    except OSError:
        return False
