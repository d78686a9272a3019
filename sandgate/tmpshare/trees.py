"""One side's /tmp. Either can hold planted links, so all of it is reached through descriptors."""

import contextlib
import fcntl
import os
import signal
import stat
from collections.abc import Callable, Iterator

from sandgate.base import safefs

MOST_BYTES = 256 << 20


class TmpTree:
    def __init__(self, fd: int) -> None:
        self.fd = fd

    def info(self, name: str) -> os.stat_result | None:
        parent, leaf = os.path.split(name)
        try:
            if not parent:
                return os.stat(leaf, dir_fd=self.fd, follow_symlinks=False)
            with safefs.folder(parent, self.fd) as holder:
                return os.stat(leaf, dir_fd=holder, follow_symlinks=False)
        except (OSError, ValueError):
            return None

    def listing(self, folder: str) -> list[tuple[str, os.stat_result]]:
        found = []
        with contextlib.suppress(OSError), safefs.folder(folder, self.fd) as fd, os.scandir(fd) as entries:
            for entry in entries:
                with contextlib.suppress(OSError):
                    found.append((os.path.join(folder, entry.name), entry.stat(follow_symlinks=False)))
        return found

    def walk(
        self, name: str, info: os.stat_result, wanted: Callable[[str, os.stat_result], bool]
    ) -> Iterator[tuple[str, os.stat_result]]:
        """The regular files and folders from `name` down, each folder before what it holds."""
        pending = [(name, info)]
        while pending:
            name, info = pending.pop()
            if (stat.S_ISREG(info.st_mode) or stat.S_ISDIR(info.st_mode)) and wanted(name, info):
                yield name, info
                pending += self.listing(name) if stat.S_ISDIR(info.st_mode) else []

    def make_folder(self, name: str) -> None:
        os.close(safefs.open_folder(name, self.fd, create=0o700))

    def remove(self, name: str, *, is_folder: bool) -> bool:
        """Whether it went. A folder goes only if it is empty."""
        parent, leaf = os.path.split(name)
        with contextlib.suppress(OSError), safefs.folder(parent, self.fd) as holder:
            (os.rmdir if is_folder else os.unlink)(leaf, dir_fd=holder)
            return True
        return False

    def in_use(self, name: str) -> bool:
        """Whether a running program has the file open for writing. The kernel then refuses a lease."""
        with open(safefs.open_regular(name, self.fd), "rb") as file:
            try:
                fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # The default would end this process.
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except OSError as error:
                return isinstance(error, BlockingIOError)
        return False

    def copy_from(self, other: "TmpTree", name: str, *, mode: int, replace: bool) -> os.stat_result:
        """Bring over one regular file. Without `replace`, an existing name raises FileExistsError."""
        parent, leaf = os.path.split(name)
        draft = f".sandgate-{os.urandom(8).hex()}"
        with (
            open(safefs.open_regular(name, other.fd), "rb") as source,
            safefs.folder(parent, self.fd) as holder,
            open(safefs.open_regular(draft, holder, os.O_WRONLY | os.O_CREAT | os.O_EXCL), "wb") as copy,
        ):
            try:
                info, copied = os.fstat(source.fileno()), 0
                while copied < min(info.st_size, MOST_BYTES) and (data := source.read(1 << 20)):
                    copied += copy.write(data)
                copy.flush()
                os.fchmod(copy.fileno(), mode & 0o777)
                os.utime(copy.fileno(), ns=(info.st_atime_ns, info.st_mtime_ns))
                (os.replace if replace else os.link)(draft, leaf, src_dir_fd=holder, dst_dir_fd=holder)
                return os.fstat(copy.fileno())
            finally:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=holder)
