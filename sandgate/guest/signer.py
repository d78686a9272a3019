"""Stands in for gpg and ssh-keygen when git signs, and asks the host for the signature."""

from __future__ import annotations

import os
import sys

from sandgate.guest import calls


def called_by_git(arguments: list[str]) -> bool:
    return arguments[:1] == ["-Y"] or any(word.startswith("--status-fd") for word in arguments[:3])


def main(arguments: list[str]) -> int:
    """The key that git names is ignored: the host's settings choose it."""
    if arguments[:2] == ["-Y", "sign"]:
        with open(arguments[-1], "rb") as file:
            status, signature, errors = calls.ask({"sign": True}, file.read())
        if not status:
            with open(arguments[-1] + ".sig", "wb") as result:
                result.write(signature)
        return calls.show(status, b"", errors)
    if "-bsau" in arguments:
        status, signature, errors = calls.ask({"sign": True}, sys.stdin.buffer.read())
        return calls.show(status, signature, errors if status else b"\n[GNUPG:] SIG_CREATED D\n")
    program = "ssh-keygen" if arguments[0] == "-Y" else "gpg"  # Checking a signature takes no secret.
    try:
        os.execvp(program, [program, *arguments])
    except OSError as error:
        print(f"sandgate: cannot run {program}: {error.strerror}", file=sys.stderr)
        return 127
