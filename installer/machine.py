"""Finds out whether the local sandbox can start here, and offers what it lacks."""

import errno
import os
import re
import subprocess
import sys
from collections.abc import Mapping

from sandgate.backends.local import obstacles
from sandgate.backends.local.obstacles import Obstacle
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.config import files
from sandgate.installer import container_offer, packages
from sandgate.workspace import writable

PROFILE_FILE = "/etc/apparmor.d/sandgate-bwrap"
# Later Ubuntu releases ship a profile called bwrap. Under that name one replaces the other. Under two names
# the kernel attaches neither, and bubblewrap stops working for the whole desktop.
_PROFILE = """\
# Written by Sandgate: lets bubblewrap make user namespaces, and restricts nothing else.
abi <abi/4.0>,
include <tunables/global>

profile bwrap {program} flags=(unconfined) {{
  userns,
}}
"""


def obstacle(env: Mapping[str, str], folders: Folders) -> Obstacle | None:
    """Really starts bubblewrap, with the namespaces of a sandbox."""
    if sys.platform != "linux":
        return obstacles.unsupported("it needs Linux")
    from sandgate.backends.local import bubblewrap, seccomp, syscalls

    try:
        seccomp.program()
        syscalls.restrict(-1, 0)  # The newest call that is needed. A kernel that has it refuses this one.
    except SandgateError:
        return obstacles.unsupported(f"it does not support {os.uname().machine}")
    except OSError as error:
        if error.errno == errno.ENOSYS:
            return obstacles.unsupported("it needs Linux 5.12 or later")
    program = writable.find_program("bwrap", env, folders)
    if program is None:
        return Obstacle("missing", "bubblewrap is not installed", packages.advice("bubblewrap"))
    argv = [program, *bubblewrap.arguments(), "/bin/sh", "-c", ":"]
    try:
        result = subprocess.run(argv, input=b"", capture_output=True, env={}, cwd="/", timeout=30)
    except (OSError, subprocess.TimeoutExpired) as error:
        return Obstacle("unknown", f"{program} does not run ({type(error).__name__})", "Install it again")
    return obstacles.explain(result.stderr.decode(errors="replace")) if result.returncode else None


def prepare(env: Mapping[str, str], folders: Folders, *, yes: bool) -> Obstacle | None:
    """Lift what the user agrees to, or go round it. Returns what remains."""
    if files.load(folders).sandbox.backend != "local":
        return None
    found = obstacle(env, folders)
    if found and found.kind == "missing" and packages.install("bubblewrap", yes=yes):
        found = obstacle(env, folders)
    if found and found.kind == "apparmor":
        program = os.path.realpath(writable.find_program("bwrap", env, folders) or "")
        if allow_in_apparmor(program, yes=yes):
            found = obstacle(env, folders)
    return None if found and container_offer.accepted(found.cause, env, folders, yes=yes) else found


def allow_in_apparmor(program: str, *, yes: bool) -> bool:
    # A profile goes by the path, so one for a file that a user can replace would free any program.
    if not re.fullmatch(r"[\w/.+-]+", program) or os.stat(program).st_uid != 0:
        print(f"{program} is not the system's, so it gets no profile. Take it off PATH.", file=sys.stderr)
        return False
    question = (
        f"AppArmor forbids user namespaces here. {PROFILE_FILE} would allow them to {program}, "
        "for every user of this machine. Install it as root?"
    )
    # Loaded first: a file that the parser refuses would fail AppArmor's service at every boot.
    return (
        packages.agreed(question, yes=yes)
        and packages.as_root(["apparmor_parser", "--replace"], profile(program).encode())
        and packages.as_root(["tee", PROFILE_FILE], profile(program).encode())
    )


def profile(program: str) -> str:
    return _PROFILE.format(program=program)
