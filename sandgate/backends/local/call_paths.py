"""Reads the paths out of another process's system call, and resolves them as its sandbox sees them."""

import ctypes
import errno
import os
import re
import struct
import sys

from sandgate.backends.local import write_calls
from sandgate.protocol import claims

CURRENT_FOLDER = -100 & 0xFFFFFFFF
_OPENAT2 = 437
_NO_LINKS, _IN_ROOT = 0x04, 0x10
_PAGE, _PIECE, _LONGEST, _MOST_LINKS = 4096, 256, 4096, 40
_MOST_TRIES = 1000
_OWN_DESCRIPTORS = (b"/proc/self/fd/", b"/dev/fd/")
_ENCODING = sys.getfilesystemencoding()
# Every write passes through here. So the interpreter's lock is kept, and no `argtypes` convert the arguments.
_libc = ctypes.PyDLL(None, use_errno=True)
_read_memory, _syscall = _libc.process_vm_readv, _libc.syscall
_try_reading = ctypes.PyDLL(None).process_vm_readv
_PLAIN = struct.pack("3Q", os.O_PATH | os.O_NOFOLLOW, 0, _IN_ROOT | _NO_LINKS)
_PLAIN_FOLDER = struct.pack("3Q", os.O_PATH | os.O_DIRECTORY, 0, _IN_ROOT | _NO_LINKS)
_FOLDER = struct.pack("3Q", os.O_PATH | os.O_DIRECTORY, 0, _IN_ROOT)


class CallPaths:
    """Its methods raise OSError: PermissionError if the process cannot be read, else the call fails too."""

    def __init__(self, root: int) -> None:
        self._root = root
        self._buffer = ctypes.create_string_buffer(_PAGE)
        self._view = memoryview(self._buffer)
        self._ours = (ctypes.c_size_t * 2)(ctypes.addressof(self._buffer), _PAGE)
        self._theirs = (ctypes.c_size_t * 2)()
        self._piece = (ctypes.c_size_t * 2)(0, _PIECE)
        self._address = memoryview(self._piece).cast("B").cast("P")
        self._to, self._from = ctypes.byref(self._ours), ctypes.byref(self._piece)

    def short_name(self, thread: int, address: int, folder: int) -> bytes:
        """`names` for the usual path, in one read: b"" if that does not do. `folder` is its descriptor."""
        self._address[0] = address
        size = _try_reading(thread, self._to, 1, self._from, 1, None)
        name = self._buffer.value
        if len(name) >= size:
            return b""
        return name if name[:1] == b"/" else _absolute(thread, folder, name)

    def names(self, thread: int, call: write_calls.WriteCall, arguments: tuple[int, ...]) -> list[bytes]:
        """The call's paths, absolute but not resolved. There are none if it turns out not to write."""
        rooted = False
        if call.name == "openat2":
            flags, _, resolve = struct.unpack("3Q", self._read(thread, arguments[2], len(_PLAIN)))
            if not flags & write_calls.WRITING:
                return []
            rooted = bool(resolve & _IN_ROOT)
        names = []
        for at, named in call.paths:
            name = b"" if named is None or not arguments[named] else self._string(thread, arguments[named])
            if rooted:  # Its descriptor stands for `/`.
                name = re.sub(rb"^(/|\.\./)+", b"", name)
            if name[:1] != b"/":
                name = _absolute(thread, CURRENT_FOLDER if at is None else arguments[at], name)
            elif name.startswith(_OWN_DESCRIPTORS) and name.split(b"/fd/", 1)[1][:1].isdigit():
                number, _, name = name.split(b"/fd/", 1)[1].partition(b"/")
                name = os.path.join(os.readlink(b"/proc/%d/fd/%b" % (thread, number)), name)
            names.append(name.rstrip(b"/"))
        return names

    def _read(self, thread: int, address: int, size: int) -> bytes:
        theirs = self._theirs
        theirs[0], theirs[1] = address, size
        if _read_memory(thread, self._ours, 1, theirs, 1, None) != size:
            raise OSError(ctypes.get_errno() or errno.EFAULT, "cannot read its memory")
        return self._view[:size].tobytes()

    def _string(self, thread: int, address: int) -> bytes:
        found = b""
        while len(found) < _LONGEST:
            size = _PAGE - address % _PAGE
            piece, end, _ = self._read(thread, address, size if size < _PIECE else _PIECE).partition(b"\0")
            found += piece
            if end:
                return found
            address += len(piece)
        raise OSError(errno.ENAMETOOLONG, "the name has no end")

    def find(self, name: bytes, follow: bool) -> tuple[str, claims.Stamp]:
        """For an absolute name: the path without links, and what is there now."""
        for _ in range(_MOST_LINKS):
            name = name.rstrip(b"/")
            found = self._open(name, _PLAIN)
            if found == -errno.ELOOP:
                folder, _, last = name.rpartition(b"/")
                name = self._real_folder(folder) + b"/" + last
                found = self._open(name, _PLAIN)
            if found < 0:
                return _plain(name), []
            try:
                info = os.fstat(found)
                if not (follow and info.st_mode >> 12 == 0o12):
                    return _plain(name), claims.stamp(info)
                name = os.path.join(name.rpartition(b"/")[0] + b"/", os.readlink(b"", dir_fd=found))
            finally:
                os.close(found)
        raise OSError(errno.ELOOP, "too many links")

    def is_real_folder(self, name: bytes) -> bool:
        """Whether an absolute name is that of a folder, in its plainest form and free of links."""
        if (found := self._open(name, _PLAIN_FOLDER)) < 0:
            return False
        os.close(found)
        return os.path.normpath(name) == name and name[:2] != b"//"

    def is_missing(self, name: bytes) -> bool:
        if (found := self._open(name, _PLAIN)) >= 0:
            os.close(found)
        return found == -errno.ENOENT

    def listing(self, folder: str) -> list[str]:
        if (found := self._open(os.fsencode(folder), _PLAIN)) < 0:
            raise OSError(-found, "cannot open it")
        try:
            return os.listdir(f"/proc/self/fd/{found}")
        finally:
            os.close(found)

    def _open(self, path: bytes, how: bytes) -> int:
        """A descriptor, or minus the error's number."""
        for _ in range(_MOST_TRIES):
            if (found := _syscall(_OPENAT2, self._root, path, how, len(how))) >= 0:
                return int(found)
            # The kernel gives up on a `..` whenever anything on the machine is renamed or mounted meanwhile.
            if (error := ctypes.get_errno()) != errno.EAGAIN:
                break
        return -error

    def _real_folder(self, path: bytes) -> bytes:
        if (found := self._open(path, _FOLDER)) < 0:
            raise OSError(errno.ENOENT, "no such folder")
        try:
            return os.readlink(b"/proc/self/fd/%d" % found)
        finally:
            os.close(found)


def _absolute(thread: int, folder: int, name: bytes) -> bytes:
    folder &= 0xFFFFFFFF
    link = b"/proc/%d/cwd" % thread if folder == CURRENT_FOLDER else b"/proc/%d/fd/%d" % (thread, folder)
    return os.readlink(link) + b"/" + name.removeprefix(b"./")


def _plain(name: bytes) -> str:
    path = name.decode(_ENCODING, "surrogateescape")
    if "/." in path or "//" in path or path[:1] != "/":
        return os.path.normpath("/" + path.lstrip("/"))
    return path
