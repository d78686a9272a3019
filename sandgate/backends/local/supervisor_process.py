"""The supervisor: the kernel stops each call that could change a path, and this notes it and lets it go on.

It is a process of its own, outside the sandbox, so that no call waits for the daemon's other work. One thread
waits for calls and another for the daemon, and one lock covers all state. A *writer* is a command with all
that it starts, numbered as the sandbox numbers its first process; the guest is 0. Processes are known by
their session, and a new one keeps its maker's writer.

A writer's first call in a covered folder waits until the daemon admits it. From then on, each path is claimed
in that folder's history before the call goes on. Hostile code can change a path after it was read, so claims
decide only whose record a change goes to. *When* calls were under way cannot be faked: a call counts from its
arrival until its thread is seen to have left it.
"""

import contextlib
import errno
import fcntl
import json
import os
import select
import socket
import stat
import struct
import sys
import threading
from typing import Any

from sandgate.backends.local import write_calls
from sandgate.backends.local.attempts import Attempts
from sandgate.backends.local.call_paths import CURRENT_FOLDER, CallPaths
from sandgate.backends.local.calls_under_way import CallsUnderWay
from sandgate.backends.local.claim_writer import ClaimWriter
from sandgate.base import threads
from sandgate.protocol import claims

_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_CONTINUE = _SYNC_WAKE_UP = 1
_NOTICE, _ANSWER = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_REMOVE_FOLDER = 0x200
_MOST_REMEMBERED = 4096
_LONGEST_REQUEST = 120_000
_ONE_NAME = frozenset({"mkdir", "mkdirat", "unlink", "unlinkat", "rmdir"})
"""These add or remove one name in a folder, and make no other name lead somewhere new."""

Notice = tuple[int, ...]


class _Loop:
    def __init__(self, requests: socket.socket, events: socket.socket) -> None:
        self._requests, self._events = requests, events
        message, (self._listener, root, flag), _, _ = socket.recv_fds(requests, 64, 3)
        self._depth = len(_numbers(int(message))) - 1
        self._root, self._paths = root, CallPaths(root)
        self._attempts = Attempts(flag)
        self._table = write_calls.by_number()
        self._usual = {
            number: (call.follows, at, named)
            for number, call in self._table.items()
            if call.name in _ONE_NAME or (call.follows and call.name != "openat2")
            for at, named in call.paths
            if named is not None
        }
        """The calls that `_claim_quickly` takes, each with `follows` and the places of its one path."""
        self._lock = threading.Lock()
        self._sessions: dict[int, tuple[int, int]] = {}
        """By the host's number: the sandbox's number, and the writer."""
        self._folders: list[str] = []
        self._parents: dict[str, tuple[str | None, bool]] = {}
        """For the folders written in of late: which covered one holds each, and if attempts there count."""
        self._files: dict[tuple[int, int], int] = {}
        self._admitted: dict[tuple[int, str], ClaimWriter] = {}
        """By writer and folder."""
        self._known: dict[tuple[int, bytes], tuple[ClaimWriter, tuple[str, ...]]] = {}
        """By writer, the folders that were found free of links and open to it, each with any package."""
        self._special: set[bytes] = set()
        """The covered folders and the mount points, which are not treated as their neighbours are."""
        self._waiting: dict[tuple[int, str], list[Notice]] = {}
        self._calls = CallsUnderWay(lambda: events.send(b"null"))
        self._removable: set[str] = set()
        self._removed: dict[str, int] = {}
        """Mount points, each with the writer that removed it last."""
        self._movable: dict[str, str] = {}
        """Mount points, each with the folder that it must stay in."""
        with contextlib.suppress(OSError):  # From Linux 6.6, it makes a call four times cheaper.
            fcntl.ioctl(self._listener, _SET_FLAGS, _SYNC_WAKE_UP)

    def run(self) -> None:
        threads.start(self, self._serve_calls)
        poller, calls = select.poll(), self._calls
        poller.register(self._requests, select.POLLIN)
        poller.register(calls.sooner, select.POLLIN)
        seconds = None
        while True:
            ready = poller.poll(seconds and seconds * 1000)
            with self._lock:
                for fd, _ in ready:
                    if fd == calls.sooner:
                        os.eventfd_read(fd)
                    else:
                        self._obey()
                seconds = calls.review_if_due()

    def _serve_calls(self) -> None:
        try:
            self._receive()
        except Exception:
            sys.excepthook(*sys.exc_info())
            os._exit(1)  # Calls would wait for ever. The daemon ends the sandbox instead.

    def _receive(self) -> None:
        """The command waits for all of this, thousands of times a second, and finds the caches cold."""
        listener, lock, ioctl, unpack = self._listener, self._lock, fcntl.ioctl, _NOTICE.unpack
        # `ioctl` is slower with `bytes`. The kernel wants zeros where it is to put a notice.
        blank, answer = bytearray(_NOTICE.size), bytearray(_ANSWER.pack(0, 0, 0, _CONTINUE))
        ended = select.poll()
        ended.register(listener, select.POLLHUP)
        while True:
            try:
                ioctl(listener, _RECEIVE, data := blank.copy())
            except OSError:
                if ended.poll(0):
                    return
                continue  # A signal took the call back.
            notice = unpack(data)
            with lock:
                try:
                    if self._claim_quickly(notice):
                        answer[:8] = data[:8]
                        ioctl(listener, _SEND, answer)
                        continue
                except OSError:
                    pass  # The long way meets it again, and knows what to answer.
                self._handle(notice)

    def _claim_quickly(self, notice: Notice) -> bool:
        """The short way for most calls: a new name, or any name of a package, in a folder free of links."""
        thread, number = notice[1], notice[3]
        usual, session = self._usual.get(number), self._sessions.get(os.getsid(thread))
        if not (usual and session):
            return False
        follows, at, named = usual
        writer = session[1]
        name = self._paths.short_name(
            thread, notice[6 + named], CURRENT_FOLDER if at is None else notice[6 + at]
        )
        folder, _, last = name.rpartition(b"/")
        if not last or name in self._special:
            return False
        if not (known := self._known.get((writer, folder)) or self._learn(writer, folder)):
            return False
        admitted, claimed = known
        # A file that is written in place may have a second name, in a folder that is covered.
        if (follows or not claimed) and os.access(
            name[1:], os.F_OK, dir_fd=self._root, follow_symlinks=False
        ):
            return False
        if not claimed:
            claimed = (os.fsdecode(name),)
            admitted.claim(claimed[0], [], "", False)
        elif claimed[0] not in admitted.open_packages:
            admitted.claim_package(claimed[0])
        self._calls.add(thread, (number, writer, claimed))
        return True

    def _learn(self, writer: int, folder: bytes) -> tuple[ClaimWriter, tuple[str, ...]] | None:
        inside = os.fsdecode(folder) + "/"
        top, noted = self._place_of(inside)
        admitted = None if noted or top is None else self._admitted.get((writer, top))
        if not (admitted and admitted.token and self._paths.is_real_folder(folder)):
            return None
        package = admitted.package_of(inside)
        known = self._known[writer, folder] = admitted, (package,) if package else ()
        return known

    def _handle(self, notice: Notice) -> None:
        thread, number = notice[1], notice[3]
        try:
            writer = self._sessions.get(os.getsid(thread), (0, 0))[1]
        except ProcessLookupError:
            return None
        call = self._table[number]
        if not call.paths:
            with contextlib.suppress(OSError):
                self._new_session(thread, writer)
            return self._answer(notice, 0)
        last, claimed = self._calls.by_thread.get(thread), list[str]()
        self._calls.add(thread, (number, writer, claimed))
        if call.name == "fchmod" and last and list(last[2]) == [_open_file(thread, notice[6])]:
            claimed += last[2]  # It has just made the file, and that claim is still open.
            return self._answer(notice, 0)
        if not writer:
            return self._answer(notice, 0)
        if call.name.startswith(("rename", "link", "symlink")):
            self._known.clear()  # A name may lead elsewhere from now on.
        try:
            found = [
                self._paths.find(name, call.follows) for name in self._paths.names(thread, call, notice[6:])
            ]
        except PermissionError:
            found = [(claims.ANYWHERE, [])]
        except OSError:
            found = []
        return self._claim(notice, writer, found, claimed)

    def _claim(
        self, notice: Notice, writer: int, found: list[tuple[str, claims.Stamp]], claimed: list[str]
    ) -> None:
        """Claim the paths and answer the call, or else keep it until its writer is admitted."""
        call, wanted = self._table[notice[3]], []
        for path, before in found:
            folder, noted = self._place_of(path)
            if noted:
                self._attempts.add(writer, call.name, path, before)
            if folder is None:
                continue
            if (admitted := self._admitted.get((writer, folder))) is None:
                if (writer, folder) not in self._waiting:
                    self._events.send(json.dumps([writer, folder, path]).encode())
                return self._waiting.setdefault((writer, folder), []).append(notice)
            if admitted.token:
                wanted.append((path, before, admitted))
        source, tree = "", False
        if len(found) == 2 and call.name.startswith("rename"):
            source, tree = found[0][0], any(before and stat.S_ISDIR(before[1]) for _, before in found)
        try:
            for path, before, admitted in wanted:
                gained_or_lost = call.name in _ONE_NAME or (call.follows and not before)
                package = admitted.package_of(path) if gained_or_lost else ""
                if not package:
                    admitted.claim(path, before, source, tree)
                elif package not in admitted.open_packages:
                    admitted.claim_package(package)
                claimed.append(package or path)
        except OSError as failure:
            # On a full disk, deleting must still work. The change is then kept as nobody's.
            return self._answer(notice, 0 if failure.errno in (errno.ENOSPC, errno.EDQUOT) else errno.EIO)
        if found and (path := found[0][0]) in self._removable:
            removes = call.name == "rmdir" or (call.name == "unlinkat" and notice[8] & _REMOVE_FOLDER)
            if removes and self._is_empty(path):
                self._removed[path] = writer
                return self._report_done(notice)
        if source in self._movable and self._moved(source, found[1][0]):
            return self._report_done(notice)
        return self._answer(notice, 0)

    def _report_done(self, notice: Notice) -> None:
        """The call succeeds, and the kernel does not carry it out."""
        with contextlib.suppress(OSError):
            fcntl.ioctl(self._listener, _SEND, _ANSWER.pack(notice[0], 0, 0, 0))

    def _moved(self, source: str, target: str) -> bool:
        from sandgate.backends.local import mount_moves

        if not target.startswith(self._movable.pop(source) + "/"):
            return False
        try:
            mount_moves.move(self._root, source, target)
        except OSError:
            return False
        return True

    def _is_empty(self, folder: str) -> bool:
        """But for mount points that count as removed."""
        try:
            inner = [f"{folder}/{name}" for name in self._paths.listing(folder)]
        except OSError:
            return False
        return all(path in self._removed and self._is_empty(path) for path in inner)

    def _place_of(self, path: str) -> tuple[str | None, bool]:
        """The covered folder that holds it, and whether an attempt there may be worth noting."""
        if path in self._attempts.places or path in self._folders or path == claims.ANYWHERE:
            return self._folder_of(path), True
        parent = path.rpartition("/")[0]
        if (place := self._parents.get(parent)) is None:
            if len(self._parents) >= _MOST_REMEMBERED:
                self._parents.clear()
                self._known.clear()
            place = self._parents[parent] = self._folder_of(parent), self._attempts.concerns(parent)
        return place

    def _folder_of(self, path: str) -> str | None:
        for folder in self._folders:
            if path == claims.ANYWHERE or (path + "/").startswith(folder + "/"):
                return folder
        return None

    def _answer(self, notice: Notice, error: int) -> None:
        with contextlib.suppress(OSError):  # Its thread was killed.
            fcntl.ioctl(self._listener, _SEND, _ANSWER.pack(notice[0], 0, -error, 0 if error else _CONTINUE))

    def _new_session(self, thread: int, writer: int) -> None:
        numbers = _numbers(thread)
        if len(self._sessions) % _MOST_REMEMBERED == _MOST_REMEMBERED - 1:
            alive = set()
            for name in filter(str.isdigit, os.listdir("/proc")):
                with contextlib.suppress(OSError):
                    alive |= {int(name), os.getsid(int(name))}
            self._sessions = {key: value for key, value in self._sessions.items() if key in alive}
            self._admitted.clear()
        inside = numbers[self._depth]
        self._sessions[numbers[0]] = inside, writer or inside
        if not writer:
            self.forget(inside)  # The number may have been used before.
            self._attempts.take(inside)

    def _rearrange(self, folders: list[str], places: dict[str, bool]) -> None:
        self._folders, self._attempts.places, self._parents, self._known = folders, places, {}, {}
        self._special = set(map(os.fsencode, [*folders, *places]))

    def _obey(self) -> None:
        message, fds, _, _ = socket.recv_fds(self._requests, _LONGEST_REQUEST, 1)
        if not message:
            sys.exit()  # The daemon is gone, and the sandbox with it.
        operation, arguments = json.loads(message)
        self._requests.send(json.dumps(getattr(self, operation)(*arguments, *fds)).encode())

    # What the daemon can ask for. `Supervisor` describes each.

    def cover(self, folders: list[str]) -> None:
        self._rearrange(folders, self._attempts.places)

    def admit(self, writer: int, folder: str, token: str, skipped: list[str], fd: int = -1) -> None:
        if fd >= 0:
            info = os.fstat(fd)
            if (known := self._files.setdefault((info.st_dev, info.st_ino), fd)) != fd:
                os.close(fd)
            fd = known
        self._admitted[writer, folder] = ClaimWriter(token, fd, folder, skipped)
        for notice in self._waiting.pop((writer, folder), ()):
            self._handle(notice)

    def refuse(self, writer: int, folder: str) -> None:
        for notice in self._waiting.pop((writer, folder), ()):
            self._answer(notice, errno.EROFS)

    def forget(self, writer: int) -> None:
        self._known.clear()
        for folder in self._folders:
            self._admitted.pop((writer, folder), None)

    def watch(self, places: dict[str, bool]) -> None:
        self._rearrange(self._folders, places)

    def tried(self, writer: int) -> list[str]:
        return self._attempts.take(writer)

    def let_remove(self, points: list[str]) -> None:
        self._removable = set(points)

    def let_move(self, points: list[str], within: str) -> None:
        self._movable = dict.fromkeys(points, within)

    def removed(self, writer: int) -> list[str]:
        taken = [path for path, who in self._removed.items() if who == writer]
        for path in taken:
            del self._removed[path]
        return taken

    def unfinished(self) -> Any:
        self._calls.review()
        self._known.clear()
        for admitted in self._admitted.values():
            admitted.expect_closing()
        calls = {(writer, path) for _, writer, claimed in self._calls.by_thread.values() for path in claimed}
        return list(calls), [pair for pair in self._sessions.values() if pair[0] != pair[1]]

    def in_call_between(self, start: float, end: float) -> bool:
        return self._calls.any_between(start, end)


def _numbers(thread: int) -> list[int]:
    """Its process's number in each namespace, from ours inwards."""
    with open(f"/proc/{thread}/status", "rb", buffering=0) as file:
        return [int(word) for word in file.readall().rpartition(b"\nNStgid:")[2].partition(b"\n")[0].split()]


def _open_file(thread: int, descriptor: int) -> str:
    try:
        return os.readlink(f"/proc/{thread}/fd/{descriptor}")
    except OSError:
        return ""


def main() -> None:
    requests, events = (socket.socket(fileno=int(number)) for number in sys.argv[1:3])
    with contextlib.suppress(ConnectionError):
        if requests.recv(1, socket.MSG_PEEK):
            _Loop(requests, events).run()
