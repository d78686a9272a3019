"""Writes that the sandbox refused, or that went to its private home. The supervisor saw each one tried."""

import os
import re
from collections.abc import Iterator

from sandgate.backends.local import system
from sandgate.backends.local.plan import MountPlan
from sandgate.backends.local.sandbox import LocalSandbox
from sandgate.base.folders import within
from sandgate.execution.explanations import advice, reads
from sandgate.execution.explanations.evidence import Evidence
from sandgate.policy import Policy, tool_settings

_NPM_GLOBAL = re.compile(r"/lib/node_modules(?:/|$)")
_SETTINGS = (".gitconfig", *tool_settings.IN_HOME)
_CACHES = (".cache", "go")


def places(plan: MountPlan, home: str) -> dict[str, bool]:
    """By folder, whether a write below it may need explaining."""
    watched = {
        path: mount.role == "home" or mount.kind in ("read", "guard")
        for path, mount in plan.mounts.items()
        if mount.kind not in ("link", "folder")
    }
    watched |= {path: False for path in watched if within(path, "/dev") or within(path, "/proc")}
    watched |= {
        path: watched.get(_holder(plan, path), True) for path, m in plan.mounts.items() if m.kind == "pin"
    }
    return watched | dict.fromkeys(("/dev", "/proc", *(f"{home}/{name}" for name in _CACHES)), False)


def _holder(plan: MountPlan, path: str) -> str:
    mount = plan.at(path)
    return mount.target if mount else ""


def explain(tried: list[str], evidence: Evidence, sandbox: LocalSandbox) -> Iterator[tuple[str, str]]:
    plan, policy = sandbox.plan, evidence.policy
    home = str(policy.folders.home)
    paths = reads.named(evidence) if tried else []
    for path in tried:
        mount, own = plan.at(path), plan.mounts.get(path)
        named = any(within(one, path) or within(path, one) for one in paths)
        kept = sandbox.storage.home + path[len(home) :]
        if own and (own.kind == "pin" or (own.kind == "write" and own.role != "home")):
            # Git tries to remove each folder above a file that it has deleted, and does not mind failing.
            failed = os.path.basename(path) in evidence.output and "busy" in evidence.output
            if (path in paths or failed) and os.path.lexists(path):  # A worktree's removal may have worked.
                what = f"{path} cannot be moved or removed from inside the sandbox"
                yield f"fixed {path}", f"{what}. {advice.ON_THE_HOST}"
        elif mount and mount.role == "home" and os.path.isdir(os.path.dirname(kept)):
            name = path[len(home) + 1 :]
            # Other dot-files are what programs keep for themselves, which belongs there.
            meant = not name.startswith(".") or name in _SETTINGS or path in paths
            if name and meant and os.path.lexists(kept):
                yield _landed(path, policy, sandbox)
        elif evidence.failed or named or os.path.basename(path) in evidence.output:
            # Programs also try places that they can do without.
            yield from _refused(path, policy, plan)


def _landed(path: str, policy: Policy, sandbox: LocalSandbox) -> tuple[str, str]:
    name = os.path.relpath(path, policy.folders.home)
    fix = advice.for_path(path if os.path.isdir(path) else os.path.dirname(path), policy, write=True)
    where = f"the sandbox's private home, at {sandbox.storage.home}/{name}"
    return f"landed {name.partition('/')[0]}", f"{path} was written in {where}. {fix}"


def _refused(path: str, policy: Policy, plan: MountPlan) -> Iterator[tuple[str, str]]:
    mount = plan.at(path)
    folder = path if os.path.isdir(path) else os.path.dirname(path)
    if found := reads.masked(mount):
        yield found
    elif mount and mount.role == "restricted":
        yield mount.target, f"{mount.target} is read-only in the sandbox: {advice.AGENTS_OWN}"
    elif mount and mount.role in ("control", "own"):
        why = "it makes the host run code" if mount.role == "control" else "Sandgate itself runs from it"
        yield mount.target, f"{mount.target} is read-only in the sandbox: {why}. {advice.ON_THE_HOST}"
    elif mount is None and system.holds(path) and _NPM_GLOBAL.search(path):
        fix = "Install into the sandbox's own home: npm install -g --prefix ~/.local PACKAGE"
        yield "npm", f"the system's npm packages are read-only in the sandbox. {fix}"
    elif os.path.isdir(folder):  # Otherwise it would have failed on the host too.
        present = mount.role != "home" if mount else system.holds(path) or folder == "/"
        state = "read-only in" if present else "outside"
        yield (
            f"write {folder}",
            f"{path} is {state} the sandbox. {advice.for_path(folder, policy, write=True)}",
        )
