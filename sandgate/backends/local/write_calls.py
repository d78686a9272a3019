"""The system calls that can change a path, and where each keeps its paths."""

import os
import struct
from typing import NamedTuple

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
NOTICE = struct.Struct("QIIiIQ6Q")
"""How the kernel tells of a call: an id, the thread, flags, its number, two other fields, six arguments."""
ONE_NAME = frozenset({"mkdir", "mkdirat", "unlink", "unlinkat", "rmdir"})
"""These add or remove one name in a folder, and make no other name lead somewhere new."""

Notice = tuple[int, ...]


class WriteCall(NamedTuple):
    name: str
    numbers: tuple[int, int | None]
    """On x86_64 and on aarch64."""
    paths: tuple[tuple[int | None, int | None], ...]
    """For each, which arguments hold a descriptor and a name. Without the first, it is the current folder."""
    follows: bool = False
    """A link at the end of the path is followed."""
    open_flags: int | None = None
    """The argument that says whether it opens for writing."""


_NAME, _AT, _OPEN_FILE = ((None, 0),), ((0, 1),), ((0, None),)
_CALLS = (
    WriteCall("openat", (257, 56), _AT, follows=True, open_flags=2),
    WriteCall("open", (2, None), _NAME, follows=True, open_flags=1),
    WriteCall("openat2", (437, 437), _AT, follows=True),
    WriteCall("creat", (85, None), _NAME, follows=True),
    WriteCall("truncate", (76, 45), _NAME, follows=True),
    WriteCall("rename", (82, None), ((None, 0), (None, 1))),
    WriteCall("renameat", (264, 38), ((0, 1), (2, 3))),
    WriteCall("renameat2", (316, 276), ((0, 1), (2, 3))),
    WriteCall("unlink", (87, None), _NAME),
    WriteCall("unlinkat", (263, 35), _AT),
    WriteCall("rmdir", (84, None), _NAME),
    WriteCall("mkdir", (83, None), _NAME),
    WriteCall("mkdirat", (258, 34), _AT),
    WriteCall("mknod", (133, None), _NAME),
    WriteCall("mknodat", (259, 33), _AT),
    # The file can be written under its new name, so the old one is claimed too.
    WriteCall("link", (86, None), ((None, 0), (None, 1))),
    WriteCall("linkat", (265, 37), ((0, 1), (2, 3))),
    WriteCall("symlink", (88, None), ((None, 1),)),
    WriteCall("symlinkat", (266, 36), ((1, 2),)),
    WriteCall("chmod", (90, None), _NAME, follows=True),
    WriteCall("fchmod", (91, 52), _OPEN_FILE),
    WriteCall("fchmodat", (268, 53), _AT, follows=True),
    WriteCall("fchmodat2", (452, 452), _AT, follows=True),
    # An access control list sets the mode too.
    WriteCall("setxattr", (188, 5), _NAME, follows=True),
    WriteCall("lsetxattr", (189, 6), _NAME),
    WriteCall("fsetxattr", (190, 7), _OPEN_FILE),
    WriteCall("setxattrat", (463, 463), _AT, follows=True),
    WriteCall("removexattr", (197, 14), _NAME, follows=True),
    WriteCall("lremovexattr", (198, 15), _NAME),
    WriteCall("removexattrat", (466, 466), _AT, follows=True),
    WriteCall("chown", (92, None), _NAME, follows=True),
    WriteCall("lchown", (94, None), _NAME),
    WriteCall("fchownat", (260, 54), _AT),
    # A new time would otherwise look like another writer's work.
    WriteCall("utime", (132, None), _NAME, follows=True),
    WriteCall("utimes", (235, None), _NAME, follows=True),
    WriteCall("futimesat", (261, None), _AT, follows=True),
    WriteCall("utimensat", (280, 88), _AT, follows=True),
    # It changes no path, but a process is known by its session.
    WriteCall("setsid", (112, 157), ()),
)


def by_number() -> dict[int, WriteCall]:
    column = os.uname().machine != "x86_64"
    return {number: call for call in _CALLS if (number := call.numbers[column]) is not None}


def with_one_name() -> dict[int, tuple[bool, int | None, int]]:
    """By number, the calls that change one path and no other: `follows`, and the places of that path."""
    return {
        number: (call.follows, at, named)
        for number, call in by_number().items()
        if call.name in ONE_NAME or (call.follows and call.name != "openat2")
        for at, named in call.paths
        if named is not None
    }
