"""Carries out an undo's steps. Each is whole or not begun, and all may be repeated after a kill.

A file is written under a draft name and then renamed. The order keeps a git folder sound at every moment, so
a failure within one stops the remaining steps there; elsewhere it stops no other. The caller holds the
timeline's lock, and has stored the steps.
"""

import contextlib
import errno
import itertools
import os
import stat
from collections.abc import Callable, Iterator

from sandgate.base.errors import SandgateError
from sandgate.undo import gitfiles
from sandgate.undo.blobs import Blobs
from sandgate.undo.store import Step
from sandgate.undo.trees import Trees
from sandgate.workspace import access, snapshot
from sandgate.workspace.snapshot import FileState
from sandgate.workspace.writable import covers

_MOVED_ON = "it was changed since"
_Act = Callable[[Step, str, int], None]


def apply(trees: Trees, blobs: Blobs, steps: list[Step], token: str) -> dict[str, str]:
    """Returns why each step that failed did."""
    writer = _Writer(trees, blobs, f".sandgate-undo-{token}")
    steps = sorted(steps, key=lambda step: step.path)
    objects = {s.path for s in steps if gitfiles.is_object(s.path) and gitfiles.folder_of(s.path, trees.git)}
    folders = [step for step in steps if _is_folder(step.wanted) and not step.source]
    others = [step for step in steps if step.wanted and (step.source or not _is_folder(step.wanted))]
    removals = [step for step in reversed(steps) if step.now and _clears(step)]
    # What is in the way goes first; in a git folder nothing else does, since it may be a ref's only copy.
    replaced = {step.path for step in removals if step.wanted}
    early = [s for s in removals if not gitfiles.folder_of(s.path, trees.git) or covers(replaced, s.path)]
    writer.each(early, writer.remove)
    writer.each(folders, writer.make_folder)
    # Objects arrive before the refs that name them, and leave after, so git finds no gap at any moment.
    writer.each([step for step in others if step.path in objects], writer.write)
    writer.each([step for step in others if step.path not in objects], writer.write)
    late = [step for step in removals if step.wanted is None]
    writer.each(sorted(late, key=lambda step: step.path in objects or _is_folder(step.now)), writer.remove)
    writer.each(folders[::-1], writer.set_mode)
    return writer.failures


def _is_folder(entry: FileState | None) -> bool:
    return entry is not None and entry.kind in ("folder", "left out")


def _clears(step: Step) -> bool:
    """Whether what is there must be removed, as a rename cannot replace it."""
    return step.wanted is None or _is_folder(step.now) != _is_folder(step.wanted)


class _Writer:
    def __init__(self, trees: Trees, blobs: Blobs, draft: str) -> None:
        self._trees, self._blobs, self._draft = trees, blobs, draft
        self.failures: dict[str, str] = {}
        self._troubled: set[str] = set()

    def each(self, steps: list[Step], act: _Act) -> None:
        for _, found in itertools.groupby(steps, lambda step: self._place(step.path)):
            neighbours = list(found)
            try:
                with self._holder(neighbours[0].path) as (first, holder):
                    for step in neighbours:
                        self._try(act, step, first if first == "." else step.path.rpartition("/")[2], holder)
            except OSError as error:
                for step in neighbours:
                    self._fail(act, step, error)

    def _place(self, path: str) -> tuple[str, bool]:
        """What steps that share a holder have in common. A tree's top is its own holder."""
        return path.rpartition("/")[0], not self._trees.split(path)[1]

    def _try(self, act: _Act, step: Step, name: str, holder: int) -> None:
        try:
            if gitfiles.folder_of(step.path, self._trees.git) in self._troubled and act != self.set_mode:
                raise SandgateError("another file of the repository could not be brought back")
            act(step, name, holder)
            if act == self.remove:
                self.failures.pop(step.path, None)
        except (OSError, SandgateError) as error:
            self._fail(act, step, error)

    def _fail(self, act: _Act, step: Step, error: Exception) -> None:
        if act == self.remove and isinstance(error, FileNotFoundError | NotADirectoryError):
            return  # An earlier attempt took its folder away.
        cause = error.strerror if isinstance(error, OSError) else None
        self.failures.setdefault(step.path, cause or str(error))
        if not _is_folder(step.now) and (git := gitfiles.folder_of(step.path, self._trees.git)):
            self._troubled.add(git)

    def remove(self, step: Step, name: str, holder: int) -> None:
        found = self._find(name, holder, step)
        if found is None or (step.wanted and _is_folder(found) == _is_folder(step.wanted)):
            return
        if _is_folder(found) and _is_folder(step.now):
            os.rmdir(name, dir_fd=holder)
        elif snapshot.same(found, step.now):
            os.unlink(name, dir_fd=holder)
        else:
            raise SandgateError(_MOVED_ON)

    def make_folder(self, step: Step, name: str, holder: int) -> None:
        with contextlib.suppress(FileExistsError):
            os.mkdir(name, 0o700, dir_fd=holder)

    def set_mode(self, step: Step, name: str, holder: int) -> None:
        assert step.wanted
        if not _is_folder(self._find(name, holder, step)):
            raise SandgateError(_MOVED_ON)
        if name == ".":
            os.fchmod(holder, step.wanted.mode)
        else:
            access.set_mode(name, holder, step.wanted.mode)

    def write(self, step: Step, name: str, holder: int) -> None:
        wanted = step.wanted
        assert wanted
        self._discard_draft(holder)
        found = self._find(name, holder, step)
        if snapshot.same(found, wanted) or (step.source and found and found.inode == wanted.inode):
            return
        if not snapshot.same(found, None if _clears(step) and found is None else step.now):
            raise SandgateError(_MOVED_ON)
        if step.source:
            with self._holder(step.source) as (source, source_holder):
                os.rename(source, name, src_dir_fd=source_holder, dst_dir_fd=holder)
        elif wanted.kind == "large":
            access.set_mode(name, holder, wanted.mode)
        else:
            try:
                self._write_draft(wanted, holder)
                os.replace(self._draft, name, src_dir_fd=holder, dst_dir_fd=holder)
            except BaseException:
                self._discard_draft(holder)
                raise

    def _write_draft(self, wanted: FileState, holder: int) -> None:
        if wanted.kind == "link":
            os.symlink(wanted.content, self._draft, dir_fd=holder)
            return
        with open(
            os.open(self._draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=holder), "wb"
        ) as file:
            file.writelines(self._blobs.pieces(wanted.content))
            file.flush()
            os.fchmod(file.fileno(), wanted.mode)

    def _discard_draft(self, holder: int) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._draft, dir_fd=holder)

    def _find(self, name: str, holder: int, step: Step) -> FileState | None:
        """What is there at this moment: the plan may be old."""
        try:
            info = os.stat(name, dir_fd=holder, follow_symlinks=False)
        except FileNotFoundError:
            return None
        mode = stat.S_IMODE(info.st_mode)
        if stat.S_ISDIR(info.st_mode):
            return FileState("folder", mode, inode=info.st_ino)
        if stat.S_ISLNK(info.st_mode):
            return FileState("link", 0o777, 0, os.fsencode(os.readlink(name, dir_fd=holder)))
        if not stat.S_ISREG(info.st_mode):
            return None  # A socket or a FIFO holds nothing.
        if any(
            entry and entry.kind == "large" and entry.size == info.st_size
            for entry in (step.now, step.wanted)
        ):
            return FileState("large", mode, info.st_size, b"%d" % info.st_mtime_ns, info.st_ino)
        fd = access.open_file(name, holder)
        try:
            content, size = snapshot.digest(fd, info.st_size)
        finally:
            os.close(fd)
        return FileState("file", mode, size, content, info.st_ino)

    @contextlib.contextmanager
    def _holder(self, path: str) -> Iterator[tuple[str, int]]:
        prefix, inner = self._trees.split(path)
        if inner.startswith("/"):
            raise OSError(errno.EINVAL, "it is outside the workspace")
        parent, _, name = inner.rpartition("/")
        with access.top(prefix or self._trees.root) as top:
            if not inner:
                os.fchmod(top, stat.S_IMODE(os.fstat(top).st_mode) | access.CHANGE)
            with access.folder(parent, top, access.CHANGE) as holder:
                yield name or ".", holder
