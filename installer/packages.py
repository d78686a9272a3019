"""Installs a package of the system's, with consent. It runs before any library is there."""

import os
import shlex
import shutil
import subprocess
import sys

_INSTALL = {
    "apt-get": "install -y -qq --no-install-recommends",
    "dnf": "install -y",
    "yum": "install -y",
    "zypper": "--non-interactive install",
    "pacman": "-S --needed --noconfirm",
    "apk": "add",
    "xbps-install": "-y",
}


def command(package: str) -> list[str] | None:
    """What root would run, if this system's package manager is a known one."""
    for program, arguments in _INSTALL.items():
        if shutil.which(program):
            return [program, *arguments.split(), package]
    return None


def advice(package: str) -> str:
    argv = command(package)
    if argv is None:
        return f"Install the `{package}` package"
    return f"Run `{'sudo ' * (os.geteuid() != 0)}{shlex.join(argv)}`"


def install(package: str, *, yes: bool) -> bool:
    argv = command(package)
    if argv is None or _to_root() is None:
        return False
    if not agreed(f"Sandgate needs {package}. Run `{shlex.join(argv)}` as root?", yes=yes):
        return False
    if argv[0] == "apt-get":
        as_root(["apt-get", "update", "-qq"])  # A fresh machine has no lists, and one dead source is no bar.
        argv = ["env", "DEBIAN_FRONTEND=noninteractive", *argv]
    return as_root(argv)


def agreed(question: str, *, yes: bool) -> bool:
    """No answer is a no."""
    print(question, "yes" if yes else "[y/N] ", end="\n" if yes else "", file=sys.stderr, flush=True)
    if yes:
        return True
    answer = sys.stdin.readline() if sys.stdin else ""
    if not answer or not sys.stdin.isatty():
        print(answer.strip() or "no answer, so no (--yes agrees)", file=sys.stderr)
    return answer.strip().lower() in ("y", "yes")


def as_root(argv: list[str], data: bytes = b"") -> bool:
    if (helper := _to_root()) is None:
        print("That takes root, and neither sudo nor doas is here.", file=sys.stderr)
        return False
    try:
        return not subprocess.run([*helper, *argv], input=data, stdout=subprocess.DEVNULL, cwd="/").returncode
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}", file=sys.stderr)
        return False


def _to_root() -> list[str] | None:
    """What goes before a command so that root runs it."""
    if os.geteuid() == 0:
        return []
    return next(([name] for name in ("sudo", "doas") if shutil.which(name)), None)
