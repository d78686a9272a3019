"""Explains what the local sandbox kept from a command, since a denial looks like an unrelated error."""

import contextlib
import os
import re
import shlex
import time
from collections.abc import Iterator
from pathlib import Path

from sandgate.backends.local import system
from sandgate.backends.local.sandbox import LocalSandbox
from sandgate.base import safefs, secrets
from sandgate.base.folders import within
from sandgate.policy import Policy, tool_settings
from sandgate.sessions.command import Command
from sandgate.sessions.middleware import Middleware
from sandgate.sessions.session import SandboxSession
from sandgate.shell import mentions
from sandgate.workspace import locate

_VARIABLE = re.compile(r"(?<![\w-])[A-Za-z_]\w*(?![\w=-])")
_WORD = re.compile(r"""[^\s'"`‘’<>|&;():=,\[\]]+""")
_QUOTED = re.compile(r"""['"‘]([~/.][^'"’\n]*)['"’]""")
_ERROR_LINE = re.compile(
    r"(?i)read-only file|EROFS|resource busy|EBUSY|no such file|ENOENT|permission denied|EACCES|not found"
    r"|does not exist|cannot change to|can't cd"
)
# Node reports a read-only folder as a missing one when it makes folders recursively.
_READ_ONLY = re.compile(r"(?i)read-only file|EROFS|(?:ENOENT|EACCES).*, (?:mkdir|symlink|rename) ")
_WRITES = re.compile(r">>?\s*['\"]?([~/.$][^\s'\";|&)]*)")
_BUSY = re.compile(r"(?i)resource busy|EBUSY")
_CONFIGURES = re.compile(r" config | env -w ")
_NPM_GLOBAL = re.compile(r"/lib/node_modules(?:/|$)")
_MOST_PATHS = 40
_MOST_TEXT = 8192
_MOST_NOTES = 3


class Denials(Middleware):
    after_step = "explain what the sandbox denied"
    follows_writes = True

    def __init__(self, session: SandboxSession, sandbox: LocalSandbox, policy: Policy) -> None:
        self._session, self._sandbox = session, sandbox
        self._home = str(session.folders.home)

    @contextlib.contextmanager
    def around(self, command: Command) -> Iterator[None]:
        text = command.text[:_MOST_TEXT]
        started, before, configured = time.time_ns(), self._home_entries(), self._settings(text)
        yield
        for name in dict.fromkeys(_VARIABLE.findall(text)):
            if name in command.policy.env and name not in command.env and _looks_secret(name, command.policy):
                self._session.note(
                    f"${name} looks secret, so it is not set in the sandbox. If commands need it, "
                    f"the user can add it to sandbox.pass_env in {command.policy.folders.config_file}",
                    once=f"variable {name}",
                    by=[command],
                )
        output = (command.outcome.head + b"\n" + command.outcome.tail).decode(errors="replace")
        errors = [line for line in output.splitlines() if _ERROR_LINE.search(line)][-_MOST_PATHS:]
        errors = list(map(_without_reporter, errors))
        redirected = _WRITES.findall(text)
        causes = self._causes(text, redirected, errors, command, started)
        if any(causes):  # Reading the command properly is slower, and seldom needed.
            words, files = mentions.operands(text)
            text = "\n".join(f"'{word}'" for word in words)
            redirected = [name for name in files if name.startswith(tuple(redirected))]
            causes = self._causes(text, redirected, errors, command, started)
        changed = [name for name, old in configured.items() if old != self._setting(name)]
        causes += [self._landed(f"{self._home}/{name}") for name in changed]
        # Dot-files in the home are caches and settings, which belong there. So is Go's folder.
        strays = sorted(name for name in self._home_entries() - before - {"go"} if not name.startswith("."))
        causes += [self._landed(f"{self._home}/{name}") for name in strays]
        for cause, message in _first_of_each(causes)[:_MOST_NOTES]:
            self._session.note(message, once=cause, by=[command])

    def _causes(
        self, text: str, redirected: list[str], errors: list[str], command: Command, started: int
    ) -> list[tuple[str, str] | None]:
        refused = [line for line in errors if _READ_ONLY.search(line)]
        written = self._paths(" ".join(refused + redirected), command)
        named = self._paths(text, command)
        paths = dict.fromkeys([*written, *named, *self._paths("\n".join(errors), command)])
        busy = self._paths("\n".join(line for line in errors if _BUSY.search(line)), command)
        fixed = [
            (f"fixed {path}", f"{path} cannot be moved or removed from inside the sandbox. {_OUTSIDE}")
            for path in busy
            if (mount := self._sandbox.plan.mounts.get(path))
            and (mount.role in ("shared", "control") or mount.kind == "pin")
        ]
        explained = [self._explain(path, path in written, path in named, started) for path in paths]
        return [*explained, *fixed]

    def _settings(self, text: str) -> dict[str, bytes | None]:
        """`git config --global` and the like change only the sandbox's copy."""
        names = (".gitconfig", *tool_settings.IN_HOME) if _CONFIGURES.search(text) else ()
        return {name: self._setting(name) for name in names}

    def _setting(self, name: str) -> bytes | None:
        try:
            return safefs.read(f"{self._sandbox.storage.home}/{name}")
        except OSError:
            return None

    def _home_entries(self) -> set[str]:
        try:
            return set(os.listdir(self._sandbox.storage.home))
        except OSError:
            return set()

    def _paths(self, text: str, command: Command) -> list[str]:
        text = text.replace("${HOME}", "~").replace('"$HOME"', "~").replace("$HOME", "~")
        hides = bool(command.policy.config.sandbox.hide)
        found = []
        for word in dict.fromkeys(_QUOTED.findall(text) + _WORD.findall(text)):
            if (
                (hides or "/" in word or word.startswith("."))
                and "\0" not in word
                and not word.startswith("//")
            ):
                word = self._home + word[1:] if word.startswith("~/") else word
                found.append(os.path.normpath(os.path.join(command.cwd, word)))
        return found[:_MOST_PATHS]

    def _explain(self, path: str, written: bool, named: bool, started: int) -> tuple[str, str] | None:
        plan = self._sandbox.plan
        mount = plan.at(path)
        role = mount.role if mount else "system" if system.holds(path) else "absent"
        if role in ("tmp", "support") or path == "/" or within(path, "/proc") or within(path, "/dev"):
            return None
        if mount and role == "hidden":
            return (
                mount.target,
                f"{mount.target} is hidden by sandbox.hide or the agent's settings. The user can change that",
            )
        if mount and role == "restricted":
            barred = "hidden" if mount.kind == "mask" else "read-only" if written else None
            cause = "the agent's own settings or its isolated worktree say so. Only the user can change that"
            return (mount.target, f"{mount.target} is {barred} in the sandbox: {cause}") if barred else None
        if mount and role == "secret":
            return mount.target, f"{mount.target} may hold secrets, so the sandbox does not show them"
        if role in ("shared", "tools") and (mount is None or mount.kind != "read" or not written):
            return None
        if role == "home" and mount:
            with contextlib.suppress(OSError):
                # File times come from a coarser clock.
                fresh = os.lstat(mount.source + path[len(self._home) :]).st_ctime_ns >= started - 10**7
                cache = within(path, f"{self._home}/.cache")
                above_a_mount = any(within(target, path) for target in plan.mounts)
                return self._landed(path) if fresh and named and not (above_a_mount or cache) else None
        if role in ("home", "absent") and os.path.lexists(path):
            if any(within(target, path) for target in plan.mounts) or within(path, "/run") or path == "/var":
                return None
            return path, f"{path} is outside the sandbox. {self._fix(path, write=written)}"
        if not written or role == "home":
            return None
        if mount and role == "control" and mount.kind == "write":
            return None
        if mount and role in ("control", "own"):
            why = "it makes the host run code" if role == "control" else "Sandgate itself runs from it"
            return mount.target, f"{mount.target} is read-only in the sandbox: {why}. {_OUTSIDE}"
        if role == "system" and _NPM_GLOBAL.search(path):
            fix = "Install into the sandbox's own home: npm install -g --prefix ~/.local PACKAGE"
            return "npm", f"the system's npm packages are read-only in the sandbox. {fix}"
        folder = path if os.path.isdir(path) else os.path.dirname(path)
        if role == "absent" and not os.path.isdir(folder):
            return None  # It is missing on the host too.
        return f"write {folder}", f"{path} is read-only in the sandbox. {self._fix(folder, write=True)}"

    def _landed(self, path: str) -> tuple[str, str]:
        top = path[len(self._home) :].split("/")[1]
        kept = self._sandbox.storage.home + path[len(self._home) :]
        fix = self._fix(path if os.path.isdir(path) else os.path.dirname(path), write=True)
        return f"landed {top}", f"{path} was written in the sandbox's private home, at {kept}. {fix}"

    def _fix(self, path: str, *, write: bool) -> str:
        folders, real = self._session.folders, Path(os.path.realpath(path))
        hidden_in_home = path.startswith(f"{self._home}/.")
        hosts_programs = write and within(real, "/usr") and not within(real, "/usr/src")
        if (
            hosts_programs
            or locate.unfit(real, folders, write=write or hidden_in_home)
            or (hidden_in_home and write)
        ):
            return _OUTSIDE
        return f"To open the real one: sandgate allow {shlex.quote(path)}{' --write' if write else ''}"


_OUTSIDE = "To reach the real one, with the user's consent: sandgate host --cmd COMMAND"


def _without_reporter(line: str) -> str:
    """In `/bin/bash: line 1: x: Read-only file system`, the first path is only who says so."""
    first, _, rest = line.partition(":")
    is_program = first.startswith("/") and os.path.isfile(first) and os.access(first, os.X_OK)
    return rest if is_program and ": " in rest else line


def _looks_secret(name: str, policy: Policy) -> bool:
    return secrets.secret_name(name) or secrets.secret_value(policy.env[name])


def _first_of_each(causes: list[tuple[str, str] | None]) -> list[tuple[str, str]]:
    found: dict[str, str] = {}
    for cause, message in filter(None, causes):
        found.setdefault(cause, message)
    return list(found.items())
