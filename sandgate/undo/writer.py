"""Carries out an undo's steps. Each is whole or not begun, and all may be repeated after a kill.

A file is written under a draft name and then renamed. Of files that belong together, all drafts are written
and all present versions checked before the first is replaced, so a full disk or a damaged copy leaves the
group as it is. A failure stops the remaining steps of its group, and no other. The order keeps a git folder
sound at every moment. The caller holds the timeline's lock, and has stored the steps.
"""

import contextlib
import errno
import hashlib
import itertools
import os
import stat
from collections.abc import Callable, Iterator

from sandgate.base.errors import SandgateError
from sandgate.undo import gitfiles
from sandgate.undo.blobs import Blobs
from sandgate.undo.filegroups import FileGroup, FileGroups
from sandgate.undo.store import Step
from sandgate.undo.trees import Trees
from sandgate.workspace import access, snapshot
from sandgate.workspace.snapshot import FileState
from sandgate.workspace.writable import covers

_MOVED_ON = "it was changed since"
_Act = Callable[[Step, str, int], None]


def apply(
    trees: Trees, blobs: Blobs, steps: list[Step], token: str, barred: dict[str, str]
) -> dict[str, str]:
    """Returns why each step that failed did. Those in `barred` fail untried, for the reasons given there."""
    steps = sorted(steps, key=lambda step: step.path)
    known = FileGroups(trees, blobs, ((step.path, one) for step in steps for one in (step.now, step.wanted)))
    groups = {step.path: group for step in steps if (group := known.of(step.path))}
    writer = _Writer(trees, blobs, f".sandgate-undo-{token}", groups)
    writer.each([step for step in steps if step.path in barred], writer.discard_draft)
    steps = [step for step in steps if step.path not in barred]
    objects = {s.path for s in steps if gitfiles.is_object(s.path) and gitfiles.folder_of(s.path, trees.git)}
    folders = [step for step in steps if _is_folder(step.wanted) and not step.source]
    others = [step for step in steps if step.wanted and (step.source or not _is_folder(step.wanted))]
    removals = [step for step in reversed(steps) if step.now and _clears(step)]
    # What is in the way goes first; in a group nothing else does, since the rest may yet fail.
    replaced = {step.path for step in removals if step.wanted}
    early = [s for s in removals if s.path not in groups or covers(replaced, s.path)]
    writer.each(early, writer.remove)
    writer.each(folders, writer.make_folder)
    grouped = [step for step in others if step.path in groups]
    late = [step for step in removals if step.wanted is None]
    writer.each([step for step in late if step.path in groups and not _is_folder(step.now)], writer.check)
    writer.each(grouped, writer.prepare)
    # A journal must not outlast its database, not even for a moment.
    writer.each([s for s in late if s.path in groups and groups[s.path].kind == "sqlite"], writer.remove)
    # Objects arrive before the refs that name them, and leave after, so git finds no gap at any moment.
    writer.each([step for step in others if step.path in objects], writer.write)
    writer.each([step for step in others if step.path not in objects], writer.write)
    writer.each([step for step in grouped if step.path in writer.failures], writer.discard_draft)
    writer.each(sorted(late, key=lambda step: step.path in objects or _is_folder(step.now)), writer.remove)
    writer.each(folders[::-1], writer.set_mode)
    return barred | writer.failures


def _is_folder(entry: FileState | None) -> bool:
    return entry is not None and entry.kind in ("folder", "left out")


def _clears(step: Step) -> bool:
    """Whether what is there must be removed, as a rename cannot replace it."""
    return step.wanted is None or _is_folder(step.now) != _is_folder(step.wanted)


def _identity(name: str, holder: int) -> tuple[int, ...]:
    """Changes when a file is written or replaced, but not when another of its names goes."""
    try:
        info = os.stat(name, dir_fd=holder, follow_symlinks=False)
    except FileNotFoundError:
        return ()
    return info.st_ino, info.st_size, info.st_mtime_ns


class _Writer:
    def __init__(self, trees: Trees, blobs: Blobs, draft: str, groups: dict[str, FileGroup]) -> None:
        self._trees, self._blobs, self._draft, self._groups = trees, blobs, draft, groups
        self._prepared: dict[str, tuple[int, ...]] = {}
        """The steps that are ready to be carried out, each with what stood at its path."""
        self.failures: dict[str, str] = {}
        self._troubled: dict[FileGroup | None, str] = {}
        """The first path that failed in each group."""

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
            first = self._troubled.get(self._groups.get(step.path))
            if first is not None and act not in (self.set_mode, self.discard_draft):
                raise SandgateError(f"it belongs with {first}, which could not be brought back")
            act(step, name, holder)
            if act == self.remove:
                self.failures.pop(step.path, None)
        except (OSError, SandgateError) as error:
            self._fail(act, step, error)

    def _fail(self, act: _Act, step: Step, error: Exception) -> None:
        if act in (self.remove, self.check) and isinstance(error, FileNotFoundError | NotADirectoryError):
            return  # An earlier attempt took its folder away.
        cause = error.strerror if isinstance(error, OSError) else None
        self.failures.setdefault(step.path, cause or str(error))
        if not _is_folder(step.now) and step.path in self._groups:
            self._troubled.setdefault(self._groups[step.path], step.path)

    def check(self, step: Step, name: str, holder: int) -> None:
        """That a file which is to be removed still can be."""
        found = self._find(name, holder, step)
        if found and not snapshot.same(found, step.now):
            raise SandgateError(_MOVED_ON)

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

    def prepare(self, step: Step, name: str, holder: int) -> None:
        """Write the draft, if the step takes one."""
        wanted = step.wanted
        assert wanted
        self.discard_draft(step, name, holder)
        identity, found = _identity(name, holder), self._find(name, holder, step)
        if snapshot.same(found, wanted) or (step.source and found and found.inode == wanted.inode):
            return
        if not snapshot.same(found, None if _clears(step) and found is None else step.now):
            raise SandgateError(_MOVED_ON)
        if not step.source and wanted.kind != "large":
            try:
                self._write_draft(wanted, self._draft_of(step), holder)
            except BaseException:
                self.discard_draft(step, name, holder)
                raise
        self._prepared[step.path] = identity

    def write(self, step: Step, name: str, holder: int) -> None:
        assert step.wanted
        if step.path not in self._groups:
            self.prepare(step, name, holder)
        if step.path not in self._prepared:
            return
        try:
            if self._prepared.pop(step.path) != _identity(name, holder):
                raise SandgateError(_MOVED_ON)
            if step.source:
                with self._holder(step.source) as (source, source_holder):
                    os.rename(source, name, src_dir_fd=source_holder, dst_dir_fd=holder)
            elif step.wanted.kind == "large":
                access.set_mode(name, holder, step.wanted.mode)
            else:
                os.replace(self._draft_of(step), name, src_dir_fd=holder, dst_dir_fd=holder)
        except (OSError, SandgateError):
            self.discard_draft(step, name, holder)
            raise

    def discard_draft(self, step: Step, name: str, holder: int) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._draft_of(step), dir_fd=holder)

    def _draft_of(self, step: Step) -> str:
        """The same after a kill. A group's drafts exist side by side."""
        if step.path not in self._groups:
            return self._draft
        return f"{self._draft}-{hashlib.sha256(os.fsencode(step.path)).hexdigest()[:16]}"

    def _write_draft(self, wanted: FileState, draft: str, holder: int) -> None:
        if wanted.kind == "link":
            os.symlink(wanted.content, draft, dir_fd=holder)
            return
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=holder), "wb") as file:
            file.writelines(self._blobs.pieces(wanted.content))
            file.flush()
            os.fchmod(file.fileno(), wanted.mode)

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
