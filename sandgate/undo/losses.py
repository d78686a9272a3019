"""Notices when a command destroyed something that its caller would want to hear of."""

import contextlib
import hashlib
import os
import shlex
import time
from collections.abc import Callable, Mapping

from sandgate.base import safefs
from sandgate.base.errors import SandgateError
from sandgate.git.layout import is_index
from sandgate.undo import gitfiles, selection
from sandgate.undo.importance import Importance, Ranking
from sandgate.undo.store import Record
from sandgate.undo.timeline import Timeline
from sandgate.workspace.snapshot import COVERED, Change, FileState, grew, same

WHY = {
    "left out": "regenerable",
    "large": "over undo.max_file_mb or another limit",
    "unreadable": "unreadable",
}
_MUCH_FILES, _MUCH_LINES, _MUCH_BYTES = 5, 100, 1 << 20
_FEW_LINES = 5
_MOST_EXAMINED = 300
_MOST_NAMED = 3


def is_destroyed(change: Change) -> bool:
    """Whether content that no snapshot holds was lost."""
    before, after = change
    if before is None or before.kind in COVERED or (after and same(before._replace(mode=after.mode), after)):
        return False
    if before.kind == "large":
        return True
    return (before.size > 0 or before.kind == "unreadable") and (not after or after.kind != "folder")


def moves(changes: Mapping[str, Change]) -> dict[str, str]:
    """Where things that are not covered were moved to, by their earlier path."""
    arrived = {
        (after.inode, *after[:4]): path
        for path, (before, after) in changes.items()
        if after and after.kind in ("large", "left out") and not (before and before.kind == after.kind)
    }
    found = {}
    for path, (before, after) in changes.items() if arrived else ():
        if before and not after and (target := arrived.get((before.inode, *before[:4]))):
            found[path] = target
    return found


def notes(
    timeline: Timeline, record: Record, changes: Mapping[str, Change], new: list[str], *, away: bool
) -> list[str]:
    """`new` are further files that the command made, not read yet. `away`: it started in another worktree."""
    root = str(timeline.workspace.root)
    found, moved = [], moves(changes)
    lost = sorted(path for path, change in changes.items() if is_destroyed(change) and path not in moved)
    growing = {path for path in lost if grew(changes[path])}
    lost = [path for path in lost if not (path in growing and path in timeline.growing)]
    timeline.growing |= growing
    if lost:
        lost = [os.path.join(root, path) for path in lost] if away else lost
        found.append(beyond_undo(lost, "large files and folders that can be regenerated are not covered"))
    repository = destroyed_repository(timeline, changes)
    what = [repository] if repository else []
    if count := _unsaved(timeline, record.id, changes, new, bool(repository)):
        what.append(f"unsaved work in {count:,} file{'s' if count > 1 else ''}")
    if what and timeline.workspace.only:
        found.append(f"this overwrote {timeline.workspace.place}. To take it back: sandgate undo")
    elif what:
        undo, loss = f"cd {shlex.quote(root)} && " * away + f"sandgate undo {record.id}", " and ".join(what)
        if repository or record.exact or time.time() - record.started < selection.LONG_SECONDS:
            found.append(f"this deleted or overwrote {loss}. To take it back: {undo}")
        else:
            found.append(
                f"{loss} was deleted or overwritten while this ran. "
                f"Unless those were your own edits, take it back: {undo}"
            )
    return found


def beyond_undo(lost: list[str], cause: str) -> str:
    more = f" and {len(lost) - _MOST_NAMED} more" if len(lost) > _MOST_NAMED else ""
    return f"undo cannot bring back {', '.join(lost[:_MOST_NAMED])}{more}: {cause}"


def destroyed_repository(timeline: Timeline, changes: Mapping[str, Change]) -> str | None:
    for top in (timeline.trees.git, ".git"):
        if any((change := changes.get(f"{top}/{name}")) and not change.after for name in ("HEAD", "objects")):
            return "the git repository"
    return None


def _unsaved(
    timeline: Timeline, record: int, changes: Mapping[str, Change], new: list[str], no_git: bool
) -> int:
    """How many files lost content that is neither in git nor elsewhere; 0 unless that is much."""
    victims = _victims(timeline, changes, new)
    if len(victims) < _MUCH_FILES and sum(before.size for before, _ in victims.values()) < _MUCH_LINES:
        return 0
    sample = list(victims)[:: len(victims) // _MOST_EXAMINED + 1]
    lost: dict[str, tuple[int, int]] = {}
    try:
        in_git = (lambda _: False) if no_git else _git_holds(timeline, changes)
        for path in sample:
            lines, size = _loss(timeline, *victims[path], in_git)
            if lines or size:
                lost[path] = lines, size
        if _much(lost):
            generated = _generated(timeline, record)
            lost = {path: amount for path, amount in lost.items() if not generated(path)}
    except SandgateError:
        return 0
    return len(lost) * len(victims) // len(sample) if _much(lost) else 0


def discarded(timeline: Timeline, since: int, changes: Mapping[str, Change], *, no_git: bool) -> list[str]:
    """The files whose unsaved content the records from `since` on threw away, and did not merely edit.

    Such a file is gone, has lost most of its lines, or is back to what git held. Any of the user's counts,
    and the files that an agent made earlier only if they are much.
    """
    store, ranking = timeline.store, Ranking(timeline.workspace, timeline.folders)
    victims = {
        path: pair
        for path, pair in _victims(timeline, changes, []).items()
        if ranking.of(path) is not Importance.REGENERABLE
    }
    lost, by_user = {}, False
    with contextlib.suppress(SandgateError):
        in_git = (lambda _: False) if no_git or not victims else _git_holds(timeline, changes)
        was_staged = _git_holds(timeline, changes, loose=False) if victims else in_git
        generated = _generated(timeline, since)
        for path in list(victims)[:: len(victims) // _MOST_EXAMINED + 1]:
            before, after = victims[path]
            lines, size = _loss(timeline, before, after, in_git)
            small = after and after.kind == "file" and after.size <= _MUCH_BYTES
            reset = after and small and size and was_staged(store.blobs.read(after.content))
            if (reset or size * 2 > before.size) and not generated(path):
                lost[path] = lines, size
                # Rewriting a line or two is an edit, even if the file has no more.
                trifle = small and not reset and lines < _FEW_LINES
                by_user |= not trifle and not _made_by_agent(timeline, path, since)
    return list(lost) if by_user or _much(lost) else []


def _made_by_agent(timeline: Timeline, path: str, before: int) -> bool:
    """Whether a command or an edit made the file, and the user has not changed it since."""
    query = """SELECT records.kind, changes.kind FROM records CROSS JOIN changes ON record = id
        WHERE path = ? AND id < ? ORDER BY id DESC"""
    for writer, earlier in timeline.store.database.execute(query, (os.fsencode(path), before)):
        if writer == "outside" or earlier is None:
            return writer not in ("outside", "undo")
    return False


def _victims(
    timeline: Timeline, changes: Mapping[str, Change], new: list[str]
) -> dict[str, tuple[FileState, FileState | None]]:
    """The files whose earlier content is in no other file that changed."""
    remaining = {after.content for _, after in changes.values() if after}
    new_names = {os.path.basename(path) for path in new}
    return {
        path: (before, after)
        for path, (before, after) in sorted(changes.items())
        if before and before.kind == "file" and before.size and before.content not in remaining
        if not gitfiles.folder_of(path, timeline.trees.git) and "__pycache__/" not in path
        if after or os.path.basename(path) not in new_names
    }


def _much(lost: Mapping[str, tuple[int, int]]) -> bool:
    lines, size = (sum(amount[part] for amount in lost.values()) for part in (0, 1))
    return len(lost) >= _MUCH_FILES or lines >= _MUCH_LINES or size >= _MUCH_BYTES


def _loss(
    timeline: Timeline, before: FileState, after: FileState | None, in_git: Callable[[bytes], bool]
) -> tuple[int, int]:
    """The lines and bytes that are gone."""
    blobs, replaced = timeline.store.blobs, after is not None and after.kind in ("file", "large")
    if before.size > 4 * _MUCH_BYTES:
        return 0, max(0, before.size - (after.size if after else 0))
    old = blobs.read(before.content)
    if in_git(old):
        return 0, 0
    if not replaced or after is None:
        return old.count(b"\n") * (b"\0" not in old), len(old)
    if b"\0" in old or after.kind == "large" or after.size > 8 * _MUCH_BYTES:
        return 0, max(0, before.size - after.size)
    gone = set(old.splitlines()).difference(blobs.read(after.content).splitlines())
    return len(gone), sum(map(len, gone))


def _git_holds(
    timeline: Timeline, changes: Mapping[str, Change], *, loose: bool = True
) -> Callable[[bytes], bool]:
    """Whether some content was staged before the command, or is a loose object, as after `git stash`."""
    trees, git_dir = timeline.trees, timeline.workspace.git_dir
    paths = {f"{git_dir}/index" if trees.git else ".git/index", *filter(is_index, changes)}
    # A nested repository that was deleted holds nothing any more.
    paths = {
        path
        for path in paths
        if not (objects := changes.get(f"{gitfiles.folder_of(path, trees.git)}/objects")) or objects.after
    }
    entries = [changes[path].before if path in changes else trees.get(path) for path in paths]
    staged = b"".join(timeline.store.blobs.read(one.content) for one in entries if one and one.kind == "file")

    def holds(data: bytes) -> bool:
        for algorithm in (hashlib.sha1, hashlib.sha256):
            name = algorithm(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).digest()
            file = f"{trees.git or '.git'}/objects/{name[:1].hex()}/{name[1:].hex()}"
            if name in staged or (loose and trees.get(file)):
                return True
        return False

    return holds


def _generated(timeline: Timeline, record: int) -> Callable[[str], bool]:
    """Build output: ignored by git, and last written by a command."""
    import pathspec

    try:
        text = safefs.read(timeline.workspace.root / ".gitignore").decode(errors="replace")
        ignored = pathspec.GitIgnoreSpec.from_lines(text.splitlines()).match_file
    except (OSError, ValueError):
        return lambda _: False

    def generated(path: str) -> bool:
        last = timeline.store.last_changed_by(path, record) if ignored(path) else None
        return last is not None and last.kind in ("command", "background")

    return generated
