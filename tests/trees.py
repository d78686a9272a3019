"""Reads a folder tree into a value that can be compared."""

import os
import stat


def listing(root, skip=()):
    """Every path with its mode and its bytes or target."""
    found, pending = {}, [os.fsencode(root)]
    while pending:
        for entry in os.scandir(pending.pop()):
            name, mode = (
                os.fsdecode(entry.path)[len(str(root)) + 1 :],
                entry.stat(follow_symlinks=False).st_mode,
            )
            if name in skip:
                continue
            if stat.S_ISREG(mode):
                with open(entry.path, "rb") as file:
                    found[name] = (mode, file.read())
            else:
                found[name] = (mode, os.readlink(entry.path) if stat.S_ISLNK(mode) else None)
            pending += [entry.path] if stat.S_ISDIR(mode) else []
    return found
