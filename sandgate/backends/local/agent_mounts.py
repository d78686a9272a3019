"""Shows a sandbox its agent's skills, plugins and saved output, read-only."""

import contextlib
import os
from pathlib import Path

from sandgate.backends.local.plan import MountPlan, Role
from sandgate.backends.local.storage import Storage
from sandgate.policy import Policy, restrictions, secret_files, tool_settings
from sandgate.workspace import locate, writable


def inputs(policy: Policy) -> object:
    """What `plan` depends on. Outputs are not watched, since every command changes their folder."""
    outputs = [(path, _inode(path)) for path in policy.agent_files.outputs]
    return policy.agent_files.extensions, outputs, policy.restrictions.unreadable


def plan(policy: Policy, storage: Storage) -> MountPlan:
    mounts = MountPlan()
    for path in policy.agent_files.outputs:
        _show(mounts, str(path), policy)
    for folder in map(str, policy.agent_files.extensions):
        mounts.watched.append(folder)
        if real := _show(mounts, folder, policy):
            mounts.watched.append(real)
            _mask_secrets(mounts, real, policy, storage)  # It may be a clone, or with --plugin-dir a plugin.
            for entry in _entries(real):
                if entry.path in mounts.mounts and mounts.mounts[entry.path].role == "secret":
                    continue
                # Skills are often links into a folder that several agents share.
                skill = _show(mounts, entry.path, policy) if entry.is_symlink() else entry.path
                if skill and os.path.isdir(skill):
                    _mask_secrets(mounts, skill, policy, storage)
    shown = [path for path, mount in mounts.mounts.items() if mount.role == "opened"]
    denied, watched = restrictions.expand(
        policy.restrictions.unreadable, [path for path in shown if os.path.isdir(path)]
    )
    mounts.watched += watched
    for one in denied:
        if writable.covers(shown, one) and not os.path.islink(one):
            _mask(mounts, "restricted", one, storage)
    return mounts


def _show(mounts: MountPlan, path: str, policy: Policy) -> str | None:
    """Mount what `path` leads to, unless a sandbox or another user could have chosen that."""
    real, links = writable.resolve(path)
    with contextlib.suppress(OSError):
        ours = all(os.lstat(step).st_uid in (0, os.geteuid()) for step in (real, *dict(links)))
        plain = os.path.isdir(real) or os.path.isfile(real)
        if ours and plain and writable.trusted(path, policy.folders):
            if locate.unfit(Path(real), policy.folders) or restrictions.covers(
                policy.restrictions.unreadable, real
            ):
                return None
            mounts.add("read", "opened", real, real)
            mounts.link(links)
            return real
    return None


def _mask_secrets(mounts: MountPlan, skill: str, policy: Policy, storage: Storage) -> None:
    """A skill may keep its key in `.env`, and a clone the login that it was made with."""
    for entry in _entries(skill):
        if secret_files.is_secret(entry.name) and not entry.is_symlink():
            _mask(mounts, "secret", entry.path, storage)
    config = f"{skill}/.git/config"
    data = tool_settings.read(config, policy.folders) if os.path.realpath(config) == config else None
    if data and (scrubbed := tool_settings.scrub(data)) != data:
        mounts.add("mask", "secret", config, storage.file(scrubbed), on_host=config)


def _mask(mounts: MountPlan, role: Role, path: str, storage: Storage) -> None:
    blank = storage.unreadable_folder if os.path.isdir(path) else storage.unreadable_file
    mounts.add("mask", role, path, blank, on_host=path)


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError:
        return []


def _inode(path: Path) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None
