"""The plan of an undo, a rewind or a restore. Posting it carries out that very plan, or nothing."""

import os
from collections import Counter
from typing import Any

from sandgate import client
from sandgate.base.errors import SandgateError
from sandgate.undo.reports import git_folder
from sandgate.web import projects
from sandgate.web.visit import Page, Visit

_MOST_SHOWN = 300


def show(visit: Visit) -> Page:
    project, turn, record = projects.chosen(visit), visit.number("turn"), visit.number("record")
    path, force = _path(visit.text("path")), bool(visit.text("force"))
    if turn is None and record is None:
        raise SandgateError("choose a record or a turn under Activity")
    request: dict[str, Any] = {"root": str(project.root), "force": force}
    request |= {"record": record, "path": path} if turn is None else {"turn": turn}
    verb, stale = "revert" if turn is None else "rewind", False
    answer = client.call(verb, **request)
    if visit.posted and not (stale := answer["plan"] != visit.text("shown")):
        answer = client.call(verb, **request, apply=True, shown=answer["plan"])
    own = [step for step in answer["steps"] if not git_folder(step["path"])]
    return Page(
        "plan",
        {
            "project": project,
            "verb": "Rewind" if turn is not None else "Undo" if path is None else "Restore",
            "subject": {"project": project.key, "turn": turn, "record": record, "path": visit.text("path")},
            "path": path,
            "force": force,
            "stale": stale,
            "plan": answer,
            "steps": own[:_MOST_SHOWN],
            "in_git": Counter(filter(None, (git_folder(step["path"]) for step in answer["steps"]))),
            "more": answer["step_count"] - len(answer["steps"]) + len(own[_MOST_SHOWN:]),
            "most": _MOST_SHOWN,
        },
    )


def _path(given: str) -> str | None:
    try:
        path = os.fsdecode(bytes.fromhex(given))
    except ValueError:
        path = "/"
    if given and ("\0" in path or {"", ".", ".."} & set(path.split("/"))):
        raise SandgateError("that is not a path in the workspace. Choose a file in a diff")
    return path or None
