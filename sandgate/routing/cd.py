"""Recognises a literal `cd`, which is safe to run in the agent's own shell."""

import itertools
import os
import posixpath
from collections.abc import Collection

from sandgate.routing import rewrite
from sandgate.routing.model import Context
from sandgate.shell.nodes import Member, Script, Word, pipelines

UNKNOWN_FOLDER = "/dev/null"
"""Where the shell is after a `cd` that could not be followed."""
_MOST_FOLDERS = 8
_MOVES = ("cd", "pushd", "popd")


def entered_folder(member: Member) -> Word | None:
    """The operand, if `member` is a `cd` to a folder that its text gives in full."""
    if member.kind != "simple" or member.assignments or not member.words or member.words[0].text != "cd":
        return None
    first = 2 if member.words[1:] and member.words[1].source == "--" else 1
    operands = member.words[first:] or [Word("~", ())]
    folder = operands[0]
    plain = len(operands) == 1 and folder.text is not None and not folder.has_glob and not folder.has_braces
    quiet = all(r.word.source == ("1" if r.operator == ">&" else "/dev/null") for r in member.redirects)
    return folder if plain and quiet else None


def places_after(folder: Word, starts: Collection[str], context: Context) -> set[str]:
    """Where a `cd` to `folder` may lead from any of `starts`. Keeping to a few bounds the work."""
    path = folder.text or ""
    if folder.source == "~" or folder.source.startswith("~/"):
        path = str(context.home) + path[1:]
    lost = not path.startswith("/") and UNKNOWN_FOLDER in starts
    searched = context.env.get("CDPATH") and not path.startswith(("/", "./", "../"))
    if lost or searched or path[:1] in "-+~=" or len(starts) > _MOST_FOLDERS or len(path) > 1024:
        return {UNKNOWN_FOLDER}
    # The shell applies `..` to the name first, and to the real folder if that fails.
    ways = (os.path.normpath, os.path.realpath) if ".." in path else (os.path.normpath,)
    return {way(os.path.join(start, path)[:4096]) for start in starts for way in ways}


def folders_entered(script: Script) -> list[str]:
    """The operands of the top-level `cd`s that, after a success, lead to where the shell ended."""
    folders: list[str] | None = []
    before, settled = "", folders
    steps, first = list(pipelines(script)), 0
    for at, pipeline in enumerate(steps):
        first = first if before == "&&" else at
        member, after = pipeline[0], pipeline[-1].operator
        if len(pipeline) == 1 and after != "&":
            for inner in member.bodies[0] if member.kind == "group" else [member]:
                moves = inner.words and inner.words[0].text in _MOVES and before != "||"
                if moves and (_decides_status(steps[at:]) or _prepared(inner, steps[first:at])):
                    folders = _after(inner, folders)
        if after == "&":
            folders = settled  # All of `cd x && make &` runs in a subshell.
        elif after not in ("&&", "||"):
            settled = folders
        before = after
    return folders or []


def _decides_status(steps: list[Script]) -> bool:
    """Whether the whole can only succeed if the first of `steps`, which go on to its end, has run."""
    for step, following in itertools.pairwise(steps):
        if step[-1].operator != "&&":
            return step[-1].operator == "||" and [word.text for word in following[0].words[:1]] == ["exit"]
    return True


def _prepared(move: Member, conditions: list[Script]) -> bool:
    """Whether the folder's existence shows that `conditions` held, as for `mkdir x` or `git clone …/x`."""
    others = [m for step in conditions for m in step if not m.words or m.words[0].text not in _MOVES]
    name = posixpath.basename((move.words[-1].text or "").rstrip("/"))
    words = (word.text or "" for member in others for word in member.words[1:])
    return not others or any(
        name in (part, part.partition(".")[0], part.removesuffix(".git"))
        for word in words
        for part in word.split("/")
    )


def _after(member: Member, folders: list[str] | None) -> list[str] | None:
    """None stands for a folder that is not known."""
    if (folder := entered_folder(member)) is None:
        return None
    text = folder.text or ""
    if folder.source == "~" or folder.source.startswith("~/"):
        return ["~/" + rewrite.quote(text[2:]) if text[2:] else "~"]
    if text.startswith("/"):
        return [rewrite.quote(text)]
    if folders is None or folder.source.startswith("~"):
        return None
    return [*folders, rewrite.quote("./" + text if text.startswith("-") and text != "-" else text)]
