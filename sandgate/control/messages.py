"""Puts what a review did into words."""

import os
from collections.abc import Iterable, Sequence

from sandgate.base import secrets
from sandgate.base.folders import within
from sandgate.control.review import ReviewEvent
from sandgate.control.survey import Item

_MOST_NAMED = 5
_HELD = "held from the host, which would act on it: "
_TELL = "Tell the user, who can see"


def notes(events: Sequence[ReviewEvent], different: set[str], root: str) -> list[str]:
    """`different` are the paths that are not as they were before these events."""
    found = []
    subjects = [
        f"{_subject(event.items, root)} (ID {event.detail})" for event in events if event.what == "aside"
    ]
    if private := [
        short(item.path, root) for event in events if event.what == "held" for item in event.items
    ]:
        subjects.append(f"{_listed(private)} (changed in the sandbox only)")
    if subjects:
        found.append(
            f"{_HELD}{'; '.join(subjects)}. {_TELL} the diff and apply it with `sandgate trust --held`"
        )
    for event in events:
        path = event.items[0].path
        if event.what == "stuck":
            found.append(
                f"cannot put aside {_subject(event.items, root)}: {event.detail}. "
                "It would act on the host: remove it by hand"
            )
        elif event.what == "unlocked":
            listed = _listed(short(item.path, root) for item in event.items)
            found.append(f"made {listed} readable again: control files cannot be checked in a locked folder")
        elif event.what == "restored":
            found.append(f"put back {short(path, root)}: a sandbox may not remove it. Remove it outside")
    changed = {item.path for event in events if event.what == "changed" for item in event.items} & different
    # What is in a new folder says more than the folder.
    named = {item.path for event in events for item in event.items}
    if changed := {path for path in changed if not any(other.startswith(path + "/") for other in named)}:
        listed = _listed(short(path, root) for path in sorted(changed))
        found.append(f"changed {listed}, which programs on the host act on. Review it before they do")
    return found


def for_user(notes: Iterable[str]) -> list[str]:
    """Those among a command's notes that are about held changes, as said to the user."""
    return [note.replace(_TELL, "See") for note in notes if note.startswith(_HELD)]


def change(item: Item, root: str) -> str:
    """One thing that a sandbox changed and the user has not accepted."""
    where = short(item.path, root)
    if item.kind == "hook":
        return f"the hook {where}"
    if item.path.endswith("/" + item.name) or not item.name:
        return where
    return f"{item.name} in {where} ({'now ' + secrets.mask(item.value)[:200] if item.value else 'removed'})"


def short(path: str, root: str) -> str:
    return os.path.relpath(path, root) if within(path, root) else path


def _subject(items: Sequence[Item], root: str) -> str:
    where = short(items[0].path, root)
    if items[0].kind == "key":
        return f"{_listed(secrets.mask(item.name)[:100] for item in items)} in {where}"
    return f"the exec lines of {where}" if items[0].kind == "step" else where


def _listed(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = len(distinct) - _MOST_NAMED
    return ", ".join(distinct[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
