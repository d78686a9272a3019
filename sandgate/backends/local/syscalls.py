"""Linux's namespace and descriptor-based mount calls, which Python's `os` lacks. Linux 5.12 or later."""

import ctypes
import fcntl
import os
import struct
from collections.abc import Mapping

CLONE_NEWNS = 0x20000
_OPEN_TREE, _MOVE_MOUNT, _FSOPEN, _FSCONFIG, _FSMOUNT, _MOUNT_SETATTR = 428, 429, 430, 431, 432, 442
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434
_EMPTY_PATH, _RECURSIVE, _NO_FOLLOW = 0x1000, 0x8000, 0x100
_CLONE, _BOTH_EMPTY_PATHS = 1, 0x44
_SET_FLAG, _SET_STRING, _CREATE = 0, 1, 6
_DETACH_NO_FOLLOW = 2 | 8
_NS_GET_USERNS = 0xB701
_PRIVATE = 1 << 18
READ_ONLY, NO_SETUID, NO_DEVICES = 1, 2, 4

_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _call(*arguments: int | bytes | None) -> int:
    return _checked(_libc.syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)))


# Python wraps the next three only if it was built against a recent C library, which conda's is not.
def memory_file(name: str) -> int:
    return _checked(_libc.memfd_create(name.encode(), 1))  # Closed on exec.


def open_process(pid: int) -> int:
    return _call(_PIDFD_OPEN, pid, 0)


def signal_process(handle: int, number: int) -> None:
    _call(_PIDFD_SEND_SIGNAL, handle, number, None, 0)


def owner_of(namespace: int) -> int:
    return fcntl.ioctl(namespace, _NS_GET_USERNS)


def enter(namespace: int) -> None:
    _checked(_libc.setns(namespace, 0))


def unshare(flags: int) -> None:
    _checked(_libc.unshare(flags))


def clone(place: int, *, recursive: bool = True) -> int:
    """A bind mount of what `place` is open on, not yet attached anywhere."""
    flags = _CLONE | os.O_CLOEXEC | _EMPTY_PATH | _NO_FOLLOW | (_RECURSIVE if recursive else 0)
    return _call(_OPEN_TREE, place, b"", flags)


def create(filesystem: str, options: Mapping[str, str | None]) -> int:
    """A new file system, not yet attached anywhere."""
    context = _call(_FSOPEN, filesystem.encode(), 1)
    try:
        for key, value in options.items():
            command, text = (_SET_FLAG, None) if value is None else (_SET_STRING, os.fsencode(value))
            _call(_FSCONFIG, context, command, key.encode(), text, 0)
        _call(_FSCONFIG, context, _CREATE, None, None, 0)
        return _call(_FSMOUNT, context, 1, NO_SETUID | NO_DEVICES)
    finally:
        os.close(context)


def restrict(mount: int, attributes: int, *, recursive: bool = True) -> None:
    """Also makes it private, since a mount that arrived later from the host would lack the attributes."""
    packed = struct.pack("4Q", attributes, 0, _PRIVATE, 0)
    _call(_MOUNT_SETATTR, mount, b"", _EMPTY_PATH | (_RECURSIVE if recursive else 0), packed, len(packed))


def unrestrict(mount: int, attributes: int) -> None:
    packed = struct.pack("4Q", 0, attributes, 0, 0)
    _call(_MOUNT_SETATTR, mount, b"", _EMPTY_PATH, packed, len(packed))


def attach(mount: int, place: int) -> None:
    _call(_MOVE_MOUNT, mount, b"", place, b"", _BOTH_EMPTY_PATHS)


def detach(name: str, holder: int) -> None:
    os.fchdir(holder)
    _checked(_libc.umount2(os.fsencode(name), _DETACH_NO_FOLLOW))
