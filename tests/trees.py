"""Reads a folder tree into a value that can be compared."""

import os
import stat


def listing(root, prefix=""):
    """Every path with its mode and its bytes or target, also behind permissions that were taken away."""
    found = {}
    for name in os.listdir(root):
        path = os.path.join(root, name)
        mode, content = os.lstat(path).st_mode, None
        needed = 0o500 if stat.S_ISDIR(mode) else 0o400
        if locked := mode & needed != needed:
            os.chmod(path, stat.S_IMODE(mode) | needed)
        if stat.S_ISDIR(mode):
            found |= listing(path, f"{prefix}{name}/")
        elif stat.S_ISLNK(mode):
            content = os.readlink(path)
        elif stat.S_ISREG(mode):
            with open(path, "rb") as file:
                content = file.read()
        if locked:
            os.chmod(path, stat.S_IMODE(mode))
        found[prefix + name] = (mode, content)
    return found
