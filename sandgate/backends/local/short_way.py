"""The supervisor's short way, which most calls of a long run take: one path, in a folder that it knows.

A folder is known once it was found free of links and open to the writer. A new name there, or any name that a
package gains or loses, is then claimed without resolving its path. Folders are forgotten whenever a name may
have come to lead elsewhere, and before claims are closed.
"""

import functools
import os
from collections.abc import Callable, Iterable

from sandgate.backends.local import write_calls
from sandgate.backends.local.call_paths import CURRENT_FOLDER, CallPaths
from sandgate.backends.local.claim_writer import ClaimWriter
from sandgate.backends.local.compiled_loop import CompiledLoop
from sandgate.backends.local.write_calls import Notice

_MOST_KNOWN = 4096


class ShortWay:
    def __init__(self, root: int, library: str, open_to: Callable[[int, str], ClaimWriter | None]) -> None:
        """`open_to` gets a writer and a folder with its last slash. `library` may be missing."""
        self._root, self._library, self._open_to = root, library, open_to
        self._paths, self._usual = CallPaths(root), write_calls.with_one_name()
        self._known: dict[tuple[int, bytes], tuple[ClaimWriter, str]] = {}
        """By writer and folder: where its claims go, and the package that holds it or ""."""
        self._special: dict[bytes, set[bytes]] = {}
        """The names that are left out, by folder. Each folder above one is listed too."""
        self.loop: CompiledLoop | None = None
        """The compiled loop, while it knows a tree."""

    @functools.cached_property
    def _compiled(self) -> CompiledLoop | None:
        try:
            return CompiledLoop(self._library, self._root)
        except OSError:
            return None

    def leave_out(self, paths: Iterable[str]) -> None:
        """From now on, only these are not treated as their neighbours are."""
        self.forget()
        self._special = {}
        for path in paths:
            folder, _, last = os.fsencode(path).rpartition(b"/")
            self._special.setdefault(folder, set()).add(last)
            while (folder := folder.rpartition(b"/")[0]) not in self._special:
                self._special[folder] = set()

    def forget(self) -> None:
        if self.loop:
            self.loop.forget()
        self._known, self.loop = {}, None

    def expect_closing(self) -> None:
        """The host may have laid a link meanwhile, so folders are looked at again too."""
        if self.loop:
            self.loop.expect_closing()
        self._known.clear()

    def claim(self, notice: Notice, session: int, writer: int) -> str:
        """The path that is claimed for the call, or "" if that must go the long way."""
        if (usual := self._usual.get(notice[3])) is None:
            return ""
        follows, at, named = usual
        try:
            start = CURRENT_FOLDER if at is None else notice[6 + at]
            name = self._paths.short_name(notice[1], notice[6 + named], start)
            folder, _, last = name.rpartition(b"/")
            if not last or last in self._special.get(folder, ()):
                return ""
            if not (known := self._known.get((writer, folder)) or self._learn(writer, folder)):
                return ""
            admitted, package = known
            # A file that is written in place may have a second name, in a folder that is covered.
            if (follows or not package) and not self._paths.is_missing(name):
                return ""
            if package:
                admitted.claim_package(path := package)
            else:
                admitted.claim(path := os.fsdecode(name), [], "", False)
        except OSError:
            return ""  # The long way meets it again, and knows what to answer.
        if self._compiled and (tree := os.fsencode(package) or self._top_of(folder)) not in self._special:
            self._compiled.remember(session, writer, tree, admitted, name)
            self.loop = self._compiled
        return path

    def _top_of(self, folder: bytes) -> bytes:
        """The folder or the highest one above it that has nothing left out below it."""
        while folder and (parent := folder.rpartition(b"/")[0]) not in self._special:
            folder = parent
        return folder

    def _learn(self, writer: int, folder: bytes) -> tuple[ClaimWriter, str] | None:
        admitted = self._open_to(writer, inside := os.fsdecode(folder) + "/")
        if not (admitted and self._paths.is_real_folder(folder)):
            return None
        if len(self._known) >= _MOST_KNOWN:
            self.forget()
        known = self._known[writer, folder] = admitted, admitted.package_of(inside)
        return known
