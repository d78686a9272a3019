"""The system folders that every sandbox sees, and the secrets in them that it does not."""

import contextlib
import os
import stat
from collections.abc import Iterator

from sandgate.base.folders import within

TREES = (
    "/usr", "/etc", "/opt", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/sys", "/nix/store",
    "/var/lib/dpkg", "/var/lib/rpm", "/var/lib/ca-certificates", "/var/cache/fontconfig",
)  # fmt: skip
SETTINGS = (
    "/etc/environment", "/etc/gitconfig", "/etc/npmrc", "/etc/pip.conf", "/etc/xdg/pip/pip.conf",
    "/etc/uv/uv.toml", "/etc/conda/.condarc", "/etc/wgetrc", "/etc/yum.conf", "/etc/dnf/dnf.conf",
    "/etc/apt/auth.conf", "/usr/etc/npmrc", "/usr/local/etc/npmrc",
)  # fmt: skip
"""Readable by everyone, yet apt to hold a token: the sandbox gets these without it."""
SEARCHED = {"/etc": 8, "/usr/local/etc": 8, "/opt": 2}
"""Where secrets are looked for, and how deep."""
_PREFIXES = tuple(tree + "/" for tree in TREES)


def holds(path: str) -> bool:
    return (path + "/").startswith(_PREFIXES)


def secrets() -> Iterator[str]:
    """What this user can read and others cannot. For root, that is every key on the machine."""
    for top, depth in SEARCHED.items():
        yield from _search(top, depth)


def is_secret(path: str) -> bool:
    while path != "/":
        with contextlib.suppress(OSError):
            if not os.lstat(path).st_mode & stat.S_IROTH:
                return True
        path = os.path.dirname(path)
    return False


def may_hold_secrets(folder: str) -> bool:
    return any(within(path, folder) or within(folder, path) for path in (*SEARCHED, *SETTINGS))


def _search(folder: str, depth: int) -> Iterator[str]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with contextlib.suppress(OSError):
                if entry.is_symlink():
                    continue
                mode = entry.stat().st_mode
                if not mode & stat.S_IROTH or stat.S_ISSOCK(mode):
                    if os.access(entry.path, os.R_OK):
                        yield entry.path
                elif depth > 1 and stat.S_ISDIR(mode):
                    yield from _search(entry.path, depth - 1)
