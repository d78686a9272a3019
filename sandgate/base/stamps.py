"""Tells cheaply whether a file has changed."""

import os

Stamp = tuple[int, int, int, int] | None


def stamp(path: str) -> Stamp:
    try:
        info = os.lstat(path)
    except (OSError, ValueError):
        return None
    return info.st_ctime_ns, info.st_mode, info.st_ino, info.st_size
