"""Turns a policy into the list of mounts that a sandbox should have. It mounts nothing itself.

A plan maps each path in the sandbox to one mount, and a deeper mount overrides those above it. It has two
parts, which change at different times: `surroundings` and `sharing`. A guard protects a path only while the
path cannot be moved, so the shared folders and links on the way to it are pinned or guarded too. A plan holds
until a path in `watched` changes. These functions take no lock: the sandbox calls them under its own.
"""

import contextlib
import os
import stat
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from sandgate.backends.local import bubblewrap, system, toolchains
from sandgate.backends.local.storage import COMMANDS, Storage
from sandgate.base import folders
from sandgate.base.folders import within
from sandgate.control.inside import KEYS_FOLDER
from sandgate.network import settings as network_settings
from sandgate.policy import Policy, grants, restrictions, tool_settings
from sandgate.policy.control_files import AGENT_FOLDERS
from sandgate.workspace import hidden, locate, writable

Kind = Literal["write", "read", "layer", "tmp", "mask", "pin", "guard", "link", "folder"]
Role = Literal[
    "shared", "home", "tmp", "tools", "opened", "secret", "hidden", "control", "own", "support", "restricted"
]

COMMANDS_FOLDER = "/run/sandgate/bin"
SHELL_FOLDER = "/run/sandgate/shell"
CERTIFICATE_VARIABLES = (
    "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO",
    "PIP_CERT", "CARGO_HTTP_CAINFO",
)  # fmt: skip
_TEMPORARY_VARIABLES = ("TMPDIR", "XDG_RUNTIME_DIR")
VARIABLES = ("PATH", "HOME", *toolchains.VARIABLES, *CERTIFICATE_VARIABLES, *_TEMPORARY_VARIABLES)
"""The part of the environment that a plan depends on."""


class Mount(NamedTuple):
    """`pin` binds a path onto itself so that it cannot be renamed, and `guard` makes it read-only too."""

    kind: Kind
    role: Role
    target: str
    source: str = ""
    option: str = ""
    inode: int = 0
    """A path that the host has replaced needs a new mount."""
    required: bool = False


@dataclass
class MountPlan:
    mounts: dict[str, Mount] = field(default_factory=dict)
    shared: set[str] = field(default_factory=set)
    """The host folders that the sandbox can write."""
    watched: list[str] = field(default_factory=list)
    """The plan holds for as long as none of these changes."""
    copied: set[str] = field(default_factory=set)
    """The host folders of which the sandbox has a private copy."""

    def add(self, kind: Kind, role: Role, target: str, source: str = "", *, on_host: str = "") -> None:
        with contextlib.suppress(OSError):
            inode = os.lstat(on_host or source or target).st_ino
            self.mounts[target] = Mount(kind, role, target, source, inode=inode)

    def link(self, links: list[tuple[str, str]] | set[tuple[str, str]]) -> None:
        """Recreate the host's links, so that paths through them work inside."""
        for path, holds in links:
            if not system.holds(path) and not writable.covers(self.shared, path):
                self.mounts.setdefault(path, Mount("link", "support", path, holds))

    def at(self, path: str) -> Mount | None:
        """The mount that decides what is at `path`."""
        while path:
            if (mount := self.mounts.get(path)) and mount.kind not in ("link", "folder", "pin"):
                return mount
            path = path.rpartition("/")[0]
        return None


def surroundings(policy: Policy, storage: Storage, git_hooks: str | None = None) -> MountPlan:
    """The home, temporary folders, toolchains and masks over the system's secrets."""
    plan, home = MountPlan(watched=["/etc", "/opt"]), str(policy.folders.home)
    size = f"size={policy.config.limits.tmp_size_mb}m"
    for path in ("/tmp", "/var/tmp", "/dev/shm"):
        plan.mounts[path] = Mount("tmp", "tmp", path, option=f"{size},mode=1777", required=True)
    if home != "/":
        plan.mounts[home] = Mount("write", "home", home, storage.home, required=True)
    plan.add("read", "own", COMMANDS_FOLDER, storage.commands)
    plan.add("read", "own", SHELL_FOLDER, storage.shell_scripts)
    plan.add("read", "own", KEYS_FOLDER, storage.held_keys)
    plan.link(writable.resolve(policy.env.get("HOME", home))[1])

    pre_commit = tool_settings.pre_commit_store(policy.env, policy.folders, policy.workspace.root)
    tools = toolchains.find(policy.env, policy.folders, git_hooks, pre_commit)
    for path in tools.paths:
        if os.path.isdir(path):
            plan.mounts[path] = Mount("layer", "tools", path, path, storage.layer(path))
        else:
            plan.add("read", "tools", path, path)
    plan.link(tools.links)
    certificates = [policy.env.get(name, "") for name in CERTIFICATE_VARIABLES]
    certificates += network_settings.certificates(policy.env, policy.folders)
    for path in (*bubblewrap.interpreter(), *filter(os.path.isfile, certificates)):
        real = path if path not in certificates else writable.trusted(path, policy.folders)
        if real and not system.holds(real) and not writable.covers(tools.paths, real):
            plan.add("read", "tools", real, real)
            plan.link(writable.resolve(path)[1])
    for name in COMMANDS:
        if os.path.isfile(path := f"{policy.folders.commands}/{name}") and not os.path.islink(path):
            plan.add("read", "own", os.path.realpath(path), f"{storage.commands}/{name}", on_host=path)
    for name in _TEMPORARY_VARIABLES:
        path = os.path.realpath(policy.env.get(name, "/tmp"))
        if path not in plan.mounts and os.path.isdir(path) and not system.holds(path) and path != "/":
            private = plan.at(path) is not None
            plan.mounts[path] = Mount("folder" if private else "tmp", "tmp", path, option=f"{size},mode=700")

    for path in (*system.secrets(), str(policy.folders.state)):
        if system.holds(path) and not within(path, home) and not within(home, path):
            _mask(plan, storage, "secret", path, path)
    for path in (*system.SETTINGS, *(f"{t}/{name}" for t in tools.paths for name in toolchains.SETTINGS)):
        data = None if os.path.islink(path) else tool_settings.read(path, policy.folders)
        if data and path not in plan.mounts and (scrubbed := tool_settings.scrub(data)) != data:
            plan.add("mask", "secret", path, storage.file(scrubbed), on_host=path)
    # The daemon's name server. Where this leads to no file, resolvers ask that address anyway.
    if system.holds(resolver := os.path.realpath("/etc/resolv.conf")):
        own = storage.file(b"nameserver 127.0.0.1\nsearch .\n")
        plan.add("mask", "support", resolver, own, on_host=resolver)
    if os.geteuid() == 0:
        # Root owns these even without capabilities, and a change of mode would reach the host's.
        for top in ("/dev", "/proc"):
            names = ["null", "zero", "full", "random", "urandom", "tty"] if top == "/dev" else os.listdir(top)
            for path in (f"{top}/{name}" for name in names if not name.isdigit()):
                if not os.path.islink(path):
                    plan.add("guard", "support", path)
    return plan


def sharing(policy: Policy, storage: Storage) -> MountPlan:
    """The workspace and the other folders that the host shares, with the guards inside them."""
    plan, root, common = MountPlan(), str(policy.workspace.root), policy.workspace.common_dir
    trees = grants.worktrees(policy)
    source = str(policy.source or root)
    for write in (False, True):
        for given, real in grants.opened(policy, write=write).items():
            if not any(within(real, tree) for tree in trees):
                plan.add("write" if write else "read", "shared" if write else "opened", real, real)
                plan.shared.update([real] if write else [])
                plan.link(writable.resolve(given)[1])
    sealed = grants.other_worktrees(policy) if policy.restrictions.isolated else []
    for tree in sealed:
        plan.add("read", "restricted", tree, tree)
    for tree in trees[1:]:
        plan.add("write", "shared", tree, tree)
    plan.mounts[root] = Mount("write", "shared", root, source, inode=os.lstat(source).st_ino, required=True)
    if common is not None and not within(common, root):
        # A throwaway copy of a linked worktree must not change the real repository.
        plan.add("read" if policy.source else "write", "shared", str(common), str(common))
        plan.shared.add(str(common))
    plan.shared.update(trees)

    def on_host(path: str) -> str:
        return source + path[len(root) :] if within(path, root) else path

    def pin(path: str, role: Role = "support") -> None:
        while writable.covers(plan.shared, path) and path not in plan.shared:
            if path not in plan.mounts:
                plan.add("pin", role, path, on_host=on_host(path))
            path = os.path.dirname(path)

    def guard(path: str, role: Role) -> None:
        """A rename of a parent, or a new link on the way, would take the guard off the path."""
        if not os.path.lexists(on_host(path)):
            return
        real, links = writable.resolve(path)
        for step in (*(link for link, _ in links), real):
            if writable.covers(plan.shared, step) and (step not in trees or role in ("own", "restricted")):
                pin(os.path.dirname(step))
                if step in plan.shared:
                    plan.mounts[step] = plan.mounts[step]._replace(kind="read", role=role)
                else:
                    plan.add("guard", role, step, on_host=on_host(step))

    found = {tree: hidden.search(on_host(tree), policy.config.sandbox.hide) for tree in (*trees, *sealed)}
    masked = [f"{tree}/{name}" for tree, (names, _) in found.items() for name in names]

    def private(path: str) -> None:
        """A copy in place of the folder. One that cannot or must not be copied is read-only instead."""
        guard(path, "control")
        real = os.path.realpath(path)
        mount, holder = plan.mounts.get(real), plan.at(os.path.dirname(real))
        if not (mount and holder and mount.kind == "guard" and os.path.isdir(folder := on_host(real))):
            return
        # It is mounted from the host, not guarded where it is, since a copy may be there already.
        plan.add("read", "control", real, folder)
        if (
            holder.kind == "write"
            and holder.role == "shared"
            and not any(within(one, real) for one in masked)
        ):
            with contextlib.suppress(OSError):
                (copy := storage.copies.of(folder)).follow_host()
                plan.add("write", "control", real, copy.tree, on_host=folder)
                plan.copied.add(folder)
        plan.mounts[real] = plan.mounts[real]._replace(required=True)

    for tree in sorted(plan.shared):
        plan.watched += [on_host(tree), on_host(f"{tree}/.git"), on_host(f"{tree}/.github")]
        for name in AGENT_FOLDERS:
            private(f"{tree}/{name}")
            if f"{tree}/{name}" in plan.mounts:
                plan.watched.append(on_host(f"{tree}/{name}"))
                if os.path.realpath(kept := on_host(f"{tree}/{name}/worktrees")) == kept:
                    plan.add("write", "shared", f"{tree}/{name}/worktrees", kept)
        if os.path.isdir(on_host(f"{tree}/.git")):
            pin(f"{tree}/.git")
            private(f"{tree}/.git/hooks")
        elif tree == root:
            guard(f"{tree}/.git", "control")
    if common is not None:
        plan.watched += [str(common), f"{common}/worktrees"]
        private(f"{common}/hooks")
    for name in AGENT_FOLDERS:  # The user's own settings may be links into a repository of dotfiles.
        guard(f"{policy.folders.home}/{name}/settings.json", "control")
    for path in _own_files(policy):
        guard(path, "own")
    if sealed:  # With these, git could still switch or reset another worktree's branch.
        others = [str(folder) for tree in sealed if (folder := locate.at(Path(tree)).git_dir)]
        for path in (f"{folder}/{name}" for folder in others for name in ("HEAD", "index")):
            plan.watched.append(path)
            guard(path, "restricted")
    unwritable, watched = restrictions.expand(policy.restrictions.unwritable, plan.shared)
    plan.watched += watched
    whole = [tree for tree in plan.shared if restrictions.covers(policy.restrictions.unwritable, tree)]
    for path in (*whole, *unwritable):
        guard(path, "restricted")
    for path, mount in plan.mounts.items():
        if mount.kind in ("write", "pin") and writable.covers({*whole, *unwritable}, path):
            plan.mounts[path] = mount._replace(kind="read" if mount.source else "guard", role="restricted")
    for path in _unreadable(plan, policy, trees):
        pin(os.path.dirname(path), "restricted")
        _mask(plan, storage, "restricted", path, path)

    for tree, (names, searched) in found.items():
        plan.watched += searched
        for name in names:
            if hidden.depends_on_folder(name, policy.config.sandbox.hide):
                pin(os.path.dirname(f"{tree}/{name}"), "hidden")
            _mask(plan, storage, "hidden", f"{tree}/{name}", on_host(f"{tree}/{name}"))
    for tree in (one for one in trees[1:] if within(one, root)):
        # git cannot remove or move a mount point, and only what is guarded within it needs one.
        holder, own = plan.at(os.path.dirname(tree)), plan.mounts.get(tree)
        writes = all(one and (one.kind, one.role) == ("write", "shared") for one in (holder, own))
        if writes and not any(path.startswith(f"{tree}/") for path in plan.mounts):
            del plan.mounts[tree]
    return plan


def _unreadable(plan: MountPlan, policy: Policy, trees: list[str]) -> list[str]:
    """What the agent's settings deny outside the workspace. Within it, they are part of `sandbox.hide`."""
    shown = [path for path, mount in plan.mounts.items() if mount.role in ("shared", "opened")]
    paths, watched = restrictions.expand(policy.restrictions.unreadable, set(shown) - set(trees))
    plan.watched += watched
    return [
        path
        for path in restrictions.apart_from(paths, [*trees, str(policy.folders.home)])
        if not writable.covers(trees, path) and (system.holds(path) or writable.covers(shown, path))
    ]


def _own_files(policy: Policy) -> list[str]:
    """All that the host runs or obeys as Sandgate."""
    linked = [str(path) for path in folders.PACKAGE.iterdir() if path.is_symlink()]
    library = [path for path in sys.path if Path(path) != folders.PACKAGE.parent]
    own = [
        folders.PACKAGE,
        policy.folders.config_file,
        policy.folders.executor,
        policy.folders.commands / "sandgate",
    ]
    return [sys.prefix, sys.base_prefix, sys.executable, *map(str, own), *linked, *library]


def _mask(plan: MountPlan, storage: Storage, role: Role, target: str, on_host: str) -> None:
    with contextlib.suppress(OSError):
        is_folder = stat.S_ISDIR(os.lstat(on_host).st_mode)
        blank = storage.unreadable_folder if is_folder else storage.unreadable_file
        plan.add("mask", role, target, blank, on_host=on_host)
