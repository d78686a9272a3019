"""Renames a folder that is a mount point in the sandbox, which the kernel allows only from outside it.

The mounts at and below the folder go along, so what they guard stays guarded.
"""

import os

from sandgate.base import safefs


def move(root: int, source: str, target: str) -> None:
    """`root` is the sandbox's `/`. Raises OSError unless the sandbox could itself make `target`."""
    (old_parent, old), (new_parent, new) = os.path.split(source), os.path.split(target)
    with (
        safefs.folder(old_parent) as leaving,
        safefs.folder(new_parent) as entering,
        safefs.folder(new_parent.lstrip("/"), root) as inside,
    ):
        shared = os.path.samestat(os.fstat(entering), os.fstat(inside))
        if not shared or os.fstatvfs(inside).f_flag & os.ST_RDONLY:
            raise PermissionError(target)
        try:
            os.lstat(new, dir_fd=entering)
        except FileNotFoundError:
            os.rename(old, new, src_dir_fd=leaving, dst_dir_fd=entering)
        else:
            raise FileExistsError(target)
