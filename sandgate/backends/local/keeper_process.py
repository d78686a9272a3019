"""The keeper: a process beside each local sandbox that mounts things into it and opens sockets in it.

bubblewrap mounts by path, once, following links. The keeper mounts by descriptor, following none, at any
time: so a link that a sandbox planted redirects nothing, and folders can be opened to a running session.
It has capabilities in the sandbox's user namespace only, and is outside the sandbox's pid namespace.
"""

import contextlib
import errno
import json
import os
import socket
import stat
import sys
from typing import Any

from sandgate import wire
from sandgate.backends.local import syscalls
from sandgate.backends.local.syscalls import NO_DEVICES, NO_SETUID, READ_ONLY
from sandgate.base import safefs

_PLACE = os.O_PATH | os.O_NOFOLLOW


def main() -> None:
    daemon = socket.socket(fileno=int(sys.argv[1]))
    channel, keeper = wire.Channel(daemon), _KeeperLoop()
    with contextlib.suppress(ConnectionError):
        while True:
            name, arguments = json.loads(channel.receive()[1])
            try:
                fd, answer = getattr(keeper, name)(*arguments), None
            except OSError as error:
                fd, answer = None, [error.errno, error.strerror, error.filename]
            socket.send_fds(daemon, [json.dumps(answer).encode()], [] if fd is None else [fd])
            if fd is not None:
                os.close(fd)
    os._exit(0)


def _open(path: str) -> int:
    parent, name = os.path.split(path)
    with safefs.folder(parent) as holder:
        return os.open(name, _PLACE, dir_fd=holder)


class _KeeperLoop:
    def join(self, pid: int) -> None:
        self._inside = os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY)
        network = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
        syscalls.enter(syscalls.owner_of(self._inside))
        syscalls.enter(network)
        syscalls.unshare(syscalls.CLONE_NEWNS)  # Mounts can be cloned only from a namespace that it owns.
        self._outside = os.open("/proc/self/ns/mnt", os.O_RDONLY)
        syscalls.enter(self._inside)
        with safefs.folder("/") as root, safefs.folder("/dev") as devices:
            self._skeleton = syscalls.clone(root, recursive=False)  # Stays writable, for mount points.
            syscalls.restrict(root, READ_ONLY, recursive=False)
            syscalls.restrict(devices, READ_ONLY, recursive=False)

    def open_socket(self, family: int, kind: int, protocol: int) -> int:
        return socket.socket(family, kind, protocol).detach()

    def open_folder(self, path: str) -> int:
        return safefs.open_folder(path)

    def seal(self, path: str) -> int:
        """Make the mount on `path` read-only until `unseal`. It fails while a file there is being written."""
        with safefs.folder(path) as mount:
            if os.statvfs(mount).f_flag & os.ST_RDONLY:
                raise OSError(errno.EROFS, "it has to stay read-only", path)
            syscalls.restrict(mount, READ_ONLY, recursive=False)
            self._sealed = os.dup(mount)
            return os.dup(mount)

    def unseal(self) -> None:
        with safefs.closing(self._sealed) as mount:
            syscalls.unrestrict(mount, READ_ONLY)

    def mount(self, mounts: list[dict[str, Any]]) -> None:
        for mount in mounts:
            try:
                self._mount(**mount)
            except (FileNotFoundError, NotADirectoryError) as error:
                if mount["required"]:
                    raise OSError(error.errno, error.strerror, mount["target"]) from None
            except OSError as error:
                raise OSError(error.errno, error.strerror, mount["target"]) from None

    def unmount(self, targets: list[str]) -> None:
        for target in targets:
            parent, name = os.path.split(target)
            with contextlib.suppress(OSError), safefs.folder(parent) as holder:
                syscalls.detach(name, holder)

    def _mount(self, kind: str, target: str, source: str, option: str, create: bool, **_: object) -> None:
        if kind in ("link", "folder"):
            with contextlib.suppress(OSError):
                self._make(target, kind, source)
            return
        with safefs.closing(self._tree(kind, target, source, option)) as tree:
            if create:
                self._make(target, "folder" if stat.S_ISDIR(os.fstat(tree).st_mode) else "file")
            with safefs.closing(_open(target)) as place:
                syscalls.attach(tree, place)

    def _tree(self, kind: str, target: str, source: str, option: str) -> int:
        if kind == "tmp":
            return syscalls.create("tmpfs", dict(pair.split("=") for pair in option.split(",")))
        if kind in ("pin", "guard"):
            with safefs.closing(_open(target)) as place:
                tree = syscalls.clone(place)
            syscalls.restrict(tree, READ_ONLY if kind == "guard" else 0)
            return tree
        syscalls.enter(self._outside)
        try:
            with safefs.closing(_open(source)) as place:
                if stat.S_ISLNK(os.fstat(place).st_mode):
                    raise NotADirectoryError(errno.ENOTDIR, "it has become a link")
                if kind == "layer":
                    with contextlib.suppress(OSError):  # Not every file system can hold a layer.
                        return self._overlay(place, option)
                tree = syscalls.clone(place)
        finally:
            syscalls.enter(self._inside)
        syscalls.restrict(tree, NO_SETUID | NO_DEVICES | (0 if kind == "write" else READ_ONLY))
        return tree

    def _overlay(self, lower: int, layer: str) -> int:
        with safefs.folder(f"{layer}/upper") as upper, safefs.folder(f"{layer}/work") as work:
            folders = {"lowerdir": lower, "upperdir": upper, "workdir": work}
            options: dict[str, str | None] = {key: f"/proc/self/fd/{fd}" for key, fd in folders.items()}
            return syscalls.create("overlay", options | {"userxattr": None})

    def _make(self, target: str, kind: str, points_to: str = "") -> None:
        """Make `target` and its parents in the sandbox's own space, moving aside what is in the way."""
        names = target.split("/")[1:]
        for depth, name in enumerate(names, 1):
            wanted = kind if depth == len(names) else "folder"
            parent = "/".join(names[: depth - 1])
            with safefs.folder(parent) as holder:
                try:
                    mode = os.stat(name, dir_fd=holder, follow_symlinks=False).st_mode
                    if stat.S_ISDIR(mode) if wanted == "folder" else wanted == "link" or stat.S_ISREG(mode):
                        continue
                    os.rename(name, f"{name}.{os.urandom(4).hex()}", src_dir_fd=holder, dst_dir_fd=holder)
                except FileNotFoundError:
                    pass
                in_skeleton = os.fstat(holder).st_dev == os.fstat(self._skeleton).st_dev
                with (
                    safefs.folder(parent, self._skeleton if in_skeleton else None) as writable,
                    contextlib.suppress(FileExistsError),  # Another session shares the private home.
                ):
                    if wanted == "folder":
                        os.mkdir(name, 0o755, dir_fd=writable)
                    elif wanted == "link":
                        os.symlink(points_to, name, dir_fd=writable)
                    else:
                        os.mknod(name, 0o600 | stat.S_IFREG, dir_fd=writable)
