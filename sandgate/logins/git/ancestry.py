"""Tells a push that adds commits from one that drops some, which look the same on the wire.

The sandbox is asked for the commits between the ref's old and new value. Each is hashed here, so its name and
its parents are proven, whatever program gave it. A sandbox can withhold a commit, and then the push counts as
forced.
"""

import hashlib
import re
from collections.abc import Callable, Sequence

from sandgate.base.errors import SandgateError
from sandgate.protocol.start import StartMessage

MOST_BYTES = 256 << 20
_MOST_COMMITS = 300_000
_LARGEST_COMMIT = 4 << 20
_LONGEST_HEADER = 100
_HEADER = re.compile(rb"[0-9a-f]{40,64} commit (\d{1,8})")
_PARENTS = re.compile(rb"tree [0-9a-f]{40,64}\n((?:parent [0-9a-f]{40,64}\n)*)")
_SCRIPT = """
old=$1 new=$2; shift 2
export GIT_NO_REPLACE_OBJECTS=1 GIT_NO_LAZY_FETCH=1 GIT_ALLOW_PROTOCOL=
for folder; do
    git -C "$folder" cat-file -e "$new" || continue
    git -C "$folder" rev-list --ancestry-path "$old..$new" | git -C "$folder" cat-file --batch
    exit
done 2>/dev/null
"""

RunInside = Callable[[StartMessage, Callable[[bytes], None]], object]
"""Runs a command of Sandgate's own in the sandbox, and passes on its output. Raises OSError."""


class CommitGraph:
    """Takes the output of `git cat-file --batch`, in pieces of any size. Raises ValueError."""

    def __init__(self, algorithm: str) -> None:
        self._algorithm, self._left = algorithm, MOST_BYTES
        self._held = bytearray()
        self._parents: dict[bytes, bytes] = {}

    def feed(self, piece: bytes) -> None:
        self._left -= len(piece)
        self._held += piece
        while (end := self._held.find(b"\n", 0, _LONGEST_HEADER)) >= 0:
            header = _HEADER.fullmatch(bytes(self._held[:end]))
            if not header or (size := int(header[1])) > _LARGEST_COMMIT:
                raise ValueError("not a commit")
            if len(self._held) < end + size + 2:
                return
            self._add(bytes(self._held[end + 1 : end + 1 + size]))
            del self._held[: end + size + 2]
        if len(self._held) >= _LONGEST_HEADER:
            raise ValueError("not a commit")

    def _add(self, commit: bytes) -> None:
        if self._left < 0 or len(self._parents) >= _MOST_COMMITS or not (found := _PARENTS.match(commit)):
            raise ValueError("too many commits, or a broken one")
        name = hashlib.new(self._algorithm, b"commit %d\0%b" % (len(commit), commit)).hexdigest()
        self._parents[name.encode()] = found[1]

    def leads(self, new: str, old: str) -> bool:
        """Whether `old` is `new` or one of its ancestors."""
        pending, seen = [new.encode()], set()
        while pending:
            if (name := pending.pop()) == old.encode():
                return True
            if name not in seen:
                seen.add(name)
                pending += self._parents.get(name, b"").split()[1::2]
        return False


def adds_only(old: str, new: str, folders: Sequence[str], env: dict[str, str], run: RunInside) -> bool:
    """From the first of `folders`, the others are where the repository may be, the likeliest first."""
    graph = CommitGraph("sha256" if len(new) == 64 else "sha1")
    start = StartMessage(["/bin/sh", "-c", _SCRIPT, "sh", old, new, *folders[1:]], folders[0], env)
    start.no_input = start.aside = True
    try:
        run(start, graph.feed)
    except (OSError, ValueError, SandgateError):
        return False
    return graph.leads(new, old)
