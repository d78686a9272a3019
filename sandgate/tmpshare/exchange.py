"""Copies files between the two /tmp folders, before and after a command. Names are relative to /tmp."""

import contextlib
import fnmatch
import itertools
import os
import stat
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from sandgate.tmpshare import rules
from sandgate.tmpshare.ledger import Ledger, stamp
from sandgate.tmpshare.trees import MOST_BYTES, TmpTree

_MOST_NAMED = 10_000
_MOST_UNNAMED = 200
"""A larger tree that no command names is some tool's working folder."""
_MOST_LOOSE_BYTES = 16 << 20
_MOST_FOLLOWED = 32


@dataclass
class _Pair:
    """A file as it last stood on both sides."""

    host: list[int]
    inside: list[int]
    editable: bool = False


class Exchange:
    def __init__(
        self, host: TmpTree, inside: TmpTree, ledger: Ledger, since_ns: int, private: Callable[[str], bool]
    ) -> None:
        """`private(name)` is false for what is mounted over inside: a home or a workspace under /tmp."""
        self._host, self._inside, self._ledger = host, inside, ledger
        self._since, self._private = since_ns, private
        self._pairs: dict[str, _Pair] = {}
        self._followed: dict[str, None] = {}
        self._bulky: set[str] = set()
        self._kept_back: dict[str, list[int]] = {}
        self._shared: dict[str, set[str]] = {}
        """The files and folders that are on both sides, by `rules.top`."""
        self._deleted: dict[str, list[int]] = {}
        """What a command deleted and the host keeps. It stays out until the host changes it."""

    def bring_in(self, named: Iterable[str]) -> None:
        """Copy in what the command names, and what earlier ones did if the host has changed it since."""
        for pattern in named:
            literal = not any(char in pattern for char in "*?[")
            self._mirror_folders(pattern if literal else os.path.dirname(pattern))
            enters = self._enters if literal else self._enters_by_chance
            for name, info in self._matches(pattern, literal):
                for found in itertools.islice(self._host.walk(name, info, enters), _MOST_NAMED):
                    self._bring(*found)
            if literal and pattern in self._pairs:
                # Only a file named outright is written back: `/tmp/*` also finds other programs' files.
                self._pairs[pattern].editable = True
                self._follow(pattern)
        for name in list(self._followed):
            if (current := self._host.info(name)) is not None and self._enters(name, current):
                self._bring(name, current)

    def bring_in_loose_files(self) -> None:
        """For a command that names /tmp itself: the newest small files that lie directly in it."""
        loose = [
            (name, info)
            for name, info in self._host.listing("")
            if stat.S_ISREG(info.st_mode) and info.st_size <= _MOST_LOOSE_BYTES and self._fresh(name, info)
        ]
        for name, info in sorted(loose, key=lambda item: item[1].st_ctime_ns)[-_MOST_UNNAMED:]:
            if self._enters_by_chance(name, info):
                self._bring(name, info)

    def left_out(self, name: str) -> bool:
        """Whether the host has it and the sandbox does not, though no command deleted it."""
        return name not in self._deleted and not self._inside.info(name) and bool(self._host.info(name))

    def would_bring(self, name: str) -> bool:
        info = self._host.info(name)
        return info is not None and self._enters(name, info) and self._fresh(name, info) and _copyable(info)

    def publish(self, named: list[str]) -> list[str]:
        """Copy out what changed inside. Returns the files, of those named, that had to stay inside."""
        tops = {name.partition("/")[0] for name in named}
        starts = [
            (name, info) for name, info in self._inside.listing("") if name in tops or name not in self._bulky
        ]
        for pad in set(filter(None, map(rules.scratchpad, named))):
            starts += [(pad, info)] if (info := self._inside.info(pad)) else []
        stayed, trees, walked = [], tuple(f"{name}/" for name in named), set()
        for start, info in starts:
            most = _MOST_NAMED if start.partition("/")[0] in tops else _MOST_UNNAMED
            found = list(itertools.islice(self._inside.walk(start, info, self._leaves), most + 1))
            if len(found) > _MOST_UNNAMED:
                self._bulky.add(start)
            if len(found) > most:
                found = [(name, known) for name in named if (known := self._inside.info(name))]
                found = [item for item in found if self._leaves(*item) and stat.S_ISREG(item[1].st_mode)]
            else:
                walked.add(start)
                self._withdraw(self._shared.get(start, set()).difference(name for name, _ in found))
            kept = [name for name, info in found if not self._publish(name, info)]
            stayed += [name for name in kept if f"{name}/".startswith(trees)]
        for top in self._shared.keys() - walked:
            if self._inside.info(top) is None:
                self._withdraw(self._shared[top])
            else:
                self._withdraw(self._shared[top].intersection([*self._followed, *named]))
        self._ledger.save()
        return stayed

    def publish_meanwhile(self, names: Iterable[str]) -> None:
        """Copy out these small files, which a running process may still be writing."""
        for name in names:
            info = self._inside.info(name)
            small = info is not None and stat.S_ISREG(info.st_mode) and info.st_size <= _MOST_LOOSE_BYTES
            if info and small and self._leaves(name, info) and not self._publish(name, info):
                del self._kept_back[name]  # `publish` is yet to report it.
        self._ledger.save()

    def _matches(self, pattern: str, literal: bool) -> list[tuple[str, os.stat_result]]:
        if literal:
            info = self._host.info(pattern) if pattern else None
            return [] if info is None else [(pattern, info)]
        listing = self._host.listing(os.path.dirname(pattern))
        return [(name, info) for name, info in listing if fnmatch.fnmatchcase(name, pattern)]

    def _enters(self, name: str, info: os.stat_result) -> bool:
        return info.st_uid == os.geteuid() and rules.may_enter(name) and self._private(name)

    def _enters_by_chance(self, name: str, info: os.stat_result) -> bool:
        return self._enters(name, info) and not self._a_programs_own(name, info)

    def _a_programs_own(self, name: str, info: os.stat_result) -> bool:
        """Programs close their temporary files to other users. An agent's file tools do not."""
        return not (info.st_mode & 0o077 or rules.scratchpad(name) or self._ledger.holds(name, info))

    def _leaves(self, name: str, info: os.stat_result) -> bool:
        return rules.may_leave(name, is_folder=stat.S_ISDIR(info.st_mode)) and self._private(name)

    def _fresh(self, name: str, info: os.stat_result) -> bool:
        # A folder's change time also moves when a program adds a file to it, so `_fresh_folder` looks closer.
        return max(info.st_mtime_ns, info.st_ctime_ns) >= self._since or self._ledger.holds(name, info)

    def _mirror_folders(self, name: str) -> None:
        """A command may be about to write into a folder that the agent's tools made."""
        while name and not ((info := self._host.info(name)) and stat.S_ISDIR(info.st_mode)):
            name = os.path.dirname(name)
        if name and info and self._enters(name, info) and (rules.scratchpad(name) or self._fresh(name, info)):
            with contextlib.suppress(OSError):
                if self._deleted.get(name) != stamp(info):
                    self._inside.make_folder(name)
                    self._share(name)

    def _bring(self, name: str, info: os.stat_result) -> None:
        pair = self._pairs.get(name)
        if not self._fresh(name, info) or stamp(info) in (pair and pair.host, self._deleted.get(name)):
            return
        with contextlib.suppress(OSError):
            if stat.S_ISDIR(info.st_mode):
                self._inside.make_folder(name)
                self._share(name)
            elif _copyable(info):
                there = self._inside.info(name)
                if (
                    there is None
                    or there.st_ctime_ns <= info.st_ctime_ns
                    or (pair and pair.inside == stamp(there))
                ):
                    self._inside.make_folder(os.path.dirname(name))
                    # The host's copy was published without its execute bits.
                    mode = info.st_mode | (there.st_mode & 0o111 if there and pair else 0)
                    copy = self._inside.copy_from(self._host, name, mode=mode, replace=True)
                    self._pairs[name] = _Pair(stamp(info), stamp(copy), bool(pair and pair.editable))
                    self._share(name)

    def _publish(self, name: str, info: os.stat_result) -> bool:
        pair = self._pairs.get(name)
        if stamp(info) in (pair and pair.inside, self._kept_back.get(name)):
            return True
        with contextlib.suppress(OSError):
            if stat.S_ISDIR(info.st_mode):
                if self._claim_folder(name):
                    self._share(name)
                return True
            there = self._host.info(name)
            edited = there is not None and pair is not None and pair.editable and pair.host == stamp(there)
            free = there is None or self._ledger.holds(name, there)
            if there is not None and edited and not free:
                free = not (self._a_programs_own(name, there) or self._host.in_use(name))
            if free and info.st_size <= MOST_BYTES and self._claim_folder(os.path.dirname(name)):
                # Never executable, unless the user made it so: the host must not come to run it by chance.
                mask = there.st_mode & 0o755 if there and edited else 0o644
                mode = info.st_mode & mask
                copy = self._host.copy_from(self._inside, name, mode=mode, replace=there is not None)
                if there is None or self._ledger.holds(name, there):
                    self._ledger.add(name, copy)
                self._pairs[name] = _Pair(stamp(copy), stamp(info), editable=True)
                self._share(name)
                self._follow(name)
                return True
        self._kept_back[name] = stamp(info)
        return False

    def _claim_folder(self, name: str) -> bool:
        """Whether files may go into this host folder, which is made if need be."""
        if not name:
            return True
        info = self._host.info(name)
        if info is None:
            if not self._claim_folder(os.path.dirname(name)):
                return False
            self._host.make_folder(name)
            info = self._host.info(name)
            if info is not None and info.st_uid == os.geteuid():
                self._ledger.add(name, info, is_folder=True)
        if info is None or not stat.S_ISDIR(info.st_mode) or info.st_uid != os.geteuid():
            return False
        if self._ledger.holds(name, info) or rules.scratchpad(name):
            return True
        return self._fresh_folder(name, info) and self._claim_folder(os.path.dirname(name))

    def _fresh_folder(self, name: str, info: os.stat_result) -> bool:
        """One that the agent's tools made. A program's is private, or holds sockets or older files."""
        plain = (stat.S_IFREG, stat.S_IFDIR)
        return (
            info.st_ctime_ns >= self._since
            and bool(info.st_mode & 0o077)
            and all(
                stat.S_IFMT(i.st_mode) in plain and self._fresh(n, i) for n, i in self._host.listing(name)
            )
        )

    def _share(self, name: str) -> None:
        top = rules.top(name)
        while len(name) >= len(top):
            self._shared.setdefault(top, set()).add(name)
            self._deleted.pop(name, None)
            name = os.path.dirname(name)

    def _withdraw(self, names: set[str]) -> None:
        """Follow the deletion of any of these. The host's copy goes only if a sandbox put it there."""
        for name in sorted(names, reverse=True):  # A folder comes after what it holds.
            if self._inside.info(name) is not None:
                continue
            self._followed.pop(name, None)
            self._shared[top := rules.top(name)].remove(name)
            if not self._shared[top]:
                del self._shared[top]
            info = self._host.info(name)
            ours = info is not None and self._ledger.holds(name, info)
            if info is None or (ours and self._host.remove(name, is_folder=stat.S_ISDIR(info.st_mode))):
                self._ledger.drop(name)
                self._pairs.pop(name, None)
            else:
                self._deleted[name] = stamp(info)

    def _follow(self, name: str) -> None:
        self._followed.pop(name, None)
        self._followed[name] = None
        if len(self._followed) > _MOST_FOLLOWED:
            del self._followed[next(iter(self._followed))]


def _copyable(info: os.stat_result) -> bool:
    return stat.S_ISREG(info.st_mode) and info.st_nlink == 1 and info.st_size <= MOST_BYTES
