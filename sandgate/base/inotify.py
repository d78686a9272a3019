"""Linux's file-change events, which the standard library does not wrap."""

import contextlib
import ctypes
import errno
import functools
import os
import struct
import sys
from collections import defaultdict

MODIFY, ATTRIB, CLOSE_WRITE, MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x2, 0x4, 0x8, 0x40, 0x80, 0x100, 0x200
UNMOUNT, OVERFLOW, IGNORED, IS_FOLDER = 0x2000, 0x4000, 0x8000, 0x40000000

# A write through mmap raises no MODIFY, only CLOSE_WRITE once the mapping ends.
_WANTED = MODIFY | ATTRIB | CLOSE_WRITE | MOVED_FROM | MOVED_TO | CREATE | DELETE
_HEADER = struct.Struct("iIII")
# NFS, SMB (three kinds), FUSE, 9p, Ceph, AFS (two), VirtualBox and Lustre: another machine may write there.
_SHARED_FILE_SYSTEMS = frozenset(
    {0x6969, 0x517B, 0xFF534D42, 0xFE534D42, 0x65735546, 0x01021997, 0x00C36400, 0x5346414F, 0x6B414653}
    | {0x786F4256, 0x0BD00BD0}
)


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def most_watches() -> int:
    """The limit that all of this user's programs share. A user namespace may have a lower one of its own."""
    limits = []
    for name in ("fs/inotify/max_user_watches", "user/max_inotify_watches"):
        with contextlib.suppress(OSError), open(f"/proc/sys/{name}") as file:
            limits.append(int(file.read()))
    return min(limits, default=sys.maxsize)


class Inotify:
    def __init__(self) -> None:
        if sys.platform != "linux":
            raise OSError(errno.ENOSYS, "this system has no inotify")
        self.fd = _checked(_libc().inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self._statfs = (ctypes.c_ulong * 32)()

    def add(self, folder: int) -> int:
        """Watch an open folder. Raises OSError if its events would be missing or incomplete."""
        _checked(_libc().fstatfs(folder, self._statfs))
        if self._statfs[0] & 0xFFFFFFFF in _SHARED_FILE_SYSTEMS:
            raise OSError(errno.ENOTSUP, "a network file system")
        return _checked(_libc().inotify_add_watch(self.fd, b"/proc/self/fd/%d" % folder, _WANTED))

    def remove(self, watch: int) -> None:
        _libc().inotify_rm_watch(self.fd, watch)

    def read(self) -> dict[int, dict[str, int]]:
        """The events that were queued by now: by watch and name, all their masks in one."""
        found: defaultdict[int, dict[bytes, int]] = defaultdict(dict)
        size, unpack, header = 1 << 16, _HEADER.unpack_from, _HEADER.size
        # Enough for a full queue; a writer that never pauses must not keep the reader here.
        for _ in range(128):
            try:
                data = os.read(self.fd, size)
            except BlockingIOError:
                break
            position, end = 0, len(data)
            while position < end:
                watch, mask, _, length = unpack(data, position)
                position += header + length
                names, name = found[watch], data[position - length : position]
                names[name] = names.get(name, 0) | mask
            if end < size // 2:
                break
        return {
            watch: {os.fsdecode(name.rstrip(b"\0")): mask for name, mask in names.items()}
            for watch, names in found.items()
        }
