"""Says why bubblewrap could not make its namespaces, and what lifts that."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

_KINDS = ("user", "mnt", "pid", "net", "ipc", "uts")
_OTHER_WAY = "move to the container backend (podman or docker) with `sandgate doctor --fix`"


@dataclass(frozen=True)
class Obstacle:
    kind: Literal["missing", "apparmor", "container", "sysctl", "unknown"]
    cause: str
    fix: str


def explain(complaint: str, root: Path = Path("/")) -> Obstacle:
    """`complaint` is what bubblewrap printed. The kernel's settings are read below `root`."""

    def read(path: str) -> str:
        try:
            return (root / path).read_text(errors="replace").strip()
        except OSError:
            return ""

    said = complaint.strip().rpartition("\n")[2] or "it gave no reason"
    if not any(word in said for word in ("namespace", "id map", "loopback", "mount proc", "make / slave")):
        return Obstacle("unknown", said, "Run `sandgate doctor` for the fix")
    for kind in _KINDS:
        if read(f"proc/sys/user/max_{kind}_namespaces") == "0":
            return _sysctl(f"user.max_{kind}_namespaces", 15000, kind)
    unprivileged = os.geteuid() != 0
    if unprivileged and read("proc/sys/kernel/unprivileged_userns_clone") == "0":
        return _sysctl("kernel.unprivileged_userns_clone", 1, "user")
    if "ENOSPC" in said or "No space left" in said:
        cause = "the limit on namespaces is reached (sysctl user.max_user_namespaces, here or further out)"
        return Obstacle(
            "sysctl", cause, f"Raise it, end sandboxes with `sandgate stop --all`, or {_OTHER_WAY}"
        )
    if any(
        (root / mark).exists() for mark in (".dockerenv", "run/.containerenv", "run/secrets/kubernetes.io")
    ):
        options = " ".join(f"--security-opt {n}=unconfined" for n in ("seccomp", "apparmor", "systempaths"))
        cause = "this is a container, and it forbids user namespaces or a new /proc"
        return Obstacle("container", cause, f"Start it with `{options}`, or use a remote backend")
    if unprivileged and read("proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1":
        fix = "Run `sandgate doctor --fix`, which offers a profile for bubblewrap, then the container backend"
        return Obstacle("apparmor", "AppArmor forbids user namespaces to programs without a profile", fix)
    if "Seccomp:\t2" in read("proc/self/status"):
        cause = "a system call filter forbids user namespaces, as in a container or another sandbox"
        return Obstacle("container", cause, "Run Sandgate outside it, or use a remote backend")
    return Obstacle("unknown", f"user namespaces are forbidden ({said})", f"Allow them, or {_OTHER_WAY}")


def unsupported(why: str) -> Obstacle:
    return Obstacle("unknown", why, f"Use a remote backend, or {_OTHER_WAY}")


def _sysctl(name: str, value: int, kind: str) -> Obstacle:
    fix = f"Run `sudo sysctl -w {name}={value}` and keep it in /etc/sysctl.d, or {_OTHER_WAY}"
    return Obstacle("sysctl", f"{kind} namespaces are forbidden by the sysctl {name} = 0", fix)
