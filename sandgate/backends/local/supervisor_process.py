"""The supervisor: the kernel stops each call that could change a path, and this notes it and lets it go on.

It is a process of its own, outside the sandbox, so that no call waits for the daemon's other work. It has one
thread and no locks. A *writer* is a command with all that it starts, numbered as the sandbox numbers its
first process; the guest is 0. Processes are known by their session, and a new one keeps its maker's writer.

A writer's first call in a covered folder waits until the daemon admits it. From then on, each path is claimed
in that folder's history before the call goes on. Hostile code can change a path after it was read, so claims
decide only whose record a change goes to. *When* calls were under way cannot be faked: a call counts from its
arrival until its thread is seen to have left it.

Most calls take the short way of short_way.py, and its compiled loop uses SIGALRM. The rest take `_handle`.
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
from typing import Any

from sandgate.backends.local import write_calls
from sandgate.backends.local.attempts import Attempts
from sandgate.backends.local.call_paths import CallPaths
from sandgate.backends.local.calls_under_way import SOONEST, CallsUnderWay
from sandgate.backends.local.claim_writer import ClaimWriter
from sandgate.backends.local.short_way import ShortWay
from sandgate.backends.local.write_calls import NOTICE, Notice
from sandgate.protocol import claims

_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_CONTINUE = _SYNC_WAKE_UP = 1
_ANSWER = struct.Struct("QqiI")
_REMOVE_FOLDER = 0x200
_MOST_REMEMBERED = 4096
_LONGEST_REQUEST = 120_000


class _Loop:
    def __init__(self, requests: socket.socket, events: socket.socket) -> None:
        self._requests, self._events = requests, events
        message, (self._listener, root, flag), _, _ = socket.recv_fds(requests, _LONGEST_REQUEST, 3)
        guest, library = json.loads(message)
        self._depth = len(_numbers(guest)) - 1
        self._root, self._paths = root, CallPaths(root)
        self._attempts = Attempts(flag)
        self._table = write_calls.by_number()
        self._short_way = ShortWay(root, library, self._open_to)
        self._sessions: dict[int, tuple[int, int]] = {}
        """By the host's number: the sandbox's number, and the writer."""
        self._folders: list[str] = []
        self._parents: dict[str, tuple[str | None, bool]] = {}
        """For the folders written in of late: which covered one holds each, and if attempts there count."""
        self._files: dict[tuple[int, int], int] = {}
        self._admitted: dict[tuple[int, str], ClaimWriter] = {}
        """By writer and folder."""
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
        poller, calls = select.poll(), self._calls
        poller.register(self._requests, select.POLLIN)
        poller.register(self._listener, select.POLLIN)
        while True:
            ready, notice = dict(poller.poll(calls.pause if calls.by_thread else None)), None
            if self._requests.fileno() in ready:  # First, as the compiled loop stops for a request.
                self._obey()
                notice = self._serve_compiled()
            elif ready.get(self._listener, 0) & select.POLLIN:
                notice = self._receive()
            elif ready.get(self._listener, 0) & select.POLLHUP:
                poller.unregister(self._listener)
            while notice:
                self._serve(notice)
                notice = self._serve_compiled()
            if not ready or calls.crowded():
                calls.review()

    def _receive(self) -> Notice | None:
        try:
            fcntl.ioctl(self._listener, _RECEIVE, data := bytearray(NOTICE.size))
        except OSError:
            return None  # A signal took the call back.
        return NOTICE.unpack(data)

    def _serve(self, notice: Notice) -> None:
        """The command waits for all of this, thousands of times a second: keep it to plain loops."""
        try:
            session = os.getsid(notice[1])
        except ProcessLookupError:
            return
        writer = self._sessions.get(session, (0, 0))[1]
        if writer and (claimed := self._short_way.claim(notice, session, writer)):
            self._calls.add(notice[1], (notice[3], writer, (claimed,)))
            self._answer(notice, 0)
        else:
            self._handle(notice, writer)

    def _serve_compiled(self) -> Notice | None:
        """Answer the calls that the compiled loop can take. Returns the first other."""
        calls = self._calls
        # The loop notes no times, so it runs only while an earlier call counts as under way.
        if not (calls.by_thread and (loop := self._short_way.loop)):
            return None
        unusual = loop.serve(self._listener, self._requests.fileno(), SOONEST)
        for thread, call in loop.served():
            calls.add(thread, call)
        if loop.paused or calls.crowded():
            calls.review()
        return unusual

    def _open_to(self, writer: int, inside: str) -> ClaimWriter | None:
        """Where the claims go for a folder in which a call needs nothing more than its claim."""
        top, noted = self._place_of(inside)
        admitted = None if noted or top is None else self._admitted.get((writer, top))
        return admitted if admitted and admitted.token else None

    def _handle(self, notice: Notice, writer: int) -> None:
        """The long way."""
        thread, number = notice[1], notice[3]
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
            self._short_way.forget()  # A name may lead elsewhere from now on.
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
                # A file that is written in place may have a second name, in a folder that is covered.
                gained_or_lost = call.name in write_calls.ONE_NAME or (call.follows and not before)
                package = admitted.package_of(path) if gained_or_lost else ""
                if package:
                    admitted.claim_package(package)
                else:
                    admitted.claim(path, before, source, tree)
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
            place = self._parents[parent] = self._folder_of(parent), self._attempts.concerns(parent)
        return place

    def _folder_of(self, path: str) -> str | None:
        for folder in self._folders:
            if path == claims.ANYWHERE or (path + "/").startswith(folder + "/"):
                return folder
        return None

    def _answer(self, notice: Notice, error: int) -> None:
        answer = bytearray(_ANSWER.pack(notice[0], 0, -error, 0 if error else _CONTINUE))
        try:  # noqa: SIM105 (this is the hot path, where `bytes` would be slower too)
            fcntl.ioctl(self._listener, _SEND, answer)
        except OSError:
            pass  # Its thread was killed.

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
        self._short_way.forget()  # The compiled loop goes by the number of the session.
        self._sessions[numbers[0]] = inside, writer or inside
        if not writer:
            self.forget(inside)  # The number may have been used before.
            self._attempts.take(inside)

    def _rearrange(self, folders: list[str], places: dict[str, bool]) -> None:
        self._folders, self._attempts.places, self._parents = folders, places, {}
        self._short_way.leave_out([*folders, *places])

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
            self._handle(notice, writer)

    def refuse(self, writer: int, folder: str) -> None:
        for notice in self._waiting.pop((writer, folder), ()):
            self._answer(notice, errno.EROFS)

    def forget(self, writer: int) -> None:
        self._short_way.forget()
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
        self._short_way.expect_closing()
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
