"""When a file was made. No program can set that, and Python's `os` does not tell it on Linux."""

import ctypes
import os
import struct

_CURRENT_FOLDER, _NO_FOLLOW, _BIRTH = -100, 0x100, 0x800
_STATX = struct.Struct("I76xqI164x")
_statx = getattr(ctypes.CDLL(None), "statx", None)


def of(path: str) -> float:
    """As `time.time()`, up to a clock tick early. 0 if it is missing, or its file system does not say."""
    found = ctypes.create_string_buffer(_STATX.size)
    if _statx is None or _statx(_CURRENT_FOLDER, os.fsencode(path), _NO_FOLLOW, _BIRTH, found):
        return 0
    given, seconds, nanoseconds = _STATX.unpack(found.raw)
    return float(seconds + nanoseconds / 1e9) if given & _BIRTH else 0
