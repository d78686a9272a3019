"""Finds out whether the local sandbox can start here, and offers what it lacks."""

import os
import re
import subprocess
import sys
from collections.abc import Mapping

from sandgate.backends.local import obstacles
from sandgate.backends.local.obstacles import Obstacle
from sandgate.folders import Folders
from sandgate.installer import packages
from sandgate.workspace import writable

PROFILE_FILE = "/etc/apparmor.d/sandgate-bwrap"
_PROFILE = """\
# Written by Sandgate: lets bubblewrap make user namespaces, and restricts nothing else.
abi <abi/4.0>,
include <tunables/global>

profile sandgate-bwrap {program} flags=(unconfined) {{
  userns,
}}
"""


def obstacle(env: Mapping[str, str], folders: Folders) -> Obstacle | None:
    """Really starts bubblewrap, with the namespaces of a sandbox."""
    if sys.platform != "linux":
        fix = (
            f'Set sandbox.backend = "container" and remote.container.image in {folders.config_file}, '
            "or use a remote backend"
        )
        return Obstacle("unknown", "the local sandbox needs Linux", fix)
    from sandgate.backends.local import bubblewrap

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
    """Lift what the user agrees to. Returns what remains."""
    found = obstacle(env, folders)
    if found and found.kind == "missing" and packages.install("bubblewrap", yes=yes):
        found = obstacle(env, folders)
    if found and found.kind == "apparmor":
        program = os.path.realpath(writable.find_program("bwrap", env, folders) or "")
        if allow_in_apparmor(program, yes=yes):
            found = obstacle(env, folders)
    return found


def allow_in_apparmor(program: str, *, yes: bool) -> bool:
    # A profile goes by the path, so one for a file that a user can replace would free any program.
    if not re.fullmatch(r"[\w/.+-]+", program) or os.stat(program).st_uid != 0:
        print(f"{program} is not the system's, so it gets no profile. Take it off PATH.", file=sys.stderr)
        return False
    question = (
        f"AppArmor forbids user namespaces here. {PROFILE_FILE} would allow them to {program}, "
        "for every user of this machine. Install it as root?"
    )
    return (
        packages.agreed(question, yes=yes)
        and packages.as_root(["tee", PROFILE_FILE], profile(program).encode())
        and packages.as_root(["apparmor_parser", "--replace", PROFILE_FILE])
    )


def profile(program: str) -> str:
    return _PROFILE.format(program=program)
