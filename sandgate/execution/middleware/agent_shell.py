"""Gives a routed command the functions, aliases and options that the agent's own shell has.

The agent's shell has just read a snapshot of the user's, and perhaps more scripts, and only its exported
variables reach `sandbox_exec`. Those files may export secrets, so they never go inside. Instead a shell on
the host reads them once more and lists what they defined, and the sandbox gets that list, less each
definition that holds a secret. The list is made again only when one of the files changes. One lock keeps
parallel commands from making it twice. Parsing it takes time, so a command that cannot call any of it gets
only the options.
"""

import contextlib
import os
import re
import shlex
import subprocess
import threading
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from sandgate.backends.local.plan import SHELL_FOLDER
from sandgate.backends.local.sandbox import LocalSandbox
from sandgate.base import secrets
from sandgate.execution import programs
from sandgate.hooks import process
from sandgate.policy import Policy
from sandgate.policy.agent_files import ShellStart
from sandgate.sessions.command import Command
from sandgate.sessions.middleware import Middleware
from sandgate.sessions.session import SandboxSession
from sandgate.shell.scan import Call, TooIntricate, scan
from sandgate.workspace import writable

_SECONDS = 10
_READ = 'for __file; do . "$__file"; done >/dev/null 2>&1\n'
# Each prints a name and its definition, ended by NULs. Options have no name. The whole is parsed before the
# files are read, so their aliases do not apply to it.
_LIST = {
    "bash": r"""
        builtin printf '\0%s\0' 'shopt -s extglob'
        builtin compgen -A function | while IFS= builtin read -r __name; do
            builtin printf '%s\0' "$__name"; builtin declare -f -- "$__name"; builtin printf '\0'
        done
        builtin printf '\0'; builtin shopt -p; builtin shopt -po; builtin printf '\0'
        for __name in "${!BASH_ALIASES[@]}"; do
            builtin printf '%s\0' "$__name"; builtin alias -- "$__name"; builtin printf '\0'
        done
    """,
    "zsh": r"""
        __options=$(builtin setopt); builtin emulate -R zsh
        for __name in ${(k)functions}; do
            builtin printf '%s\0' $__name; builtin typeset -f -- $__name; builtin printf '\0'
        done
        for __name in ${(k)aliases} ${(k)galiases}; do
            builtin printf '%s\0' $__name; builtin alias -L -- $__name; builtin printf '\0'
        done
        builtin printf '\0builtin setopt %s\0' ${(f)__options}
    """,
}
_SHORT_VALUE = re.compile(r"""=(?:["']*\$\S*|\S{0,5})(?=[\s;]|$)""")
"""In shell code, `key=1` and `token='$x'` are no secrets."""
_SHORTEST_SECRET = 8
_INDIRECT = frozenset(
    {
        "source",
        "eval",
        "trap",
        "alias",
        "declare",
        "typeset",
        "compgen",
        "functions",
        "set",
        "builtin",
        "command",
    }
)
"""These can reach a definition without naming it."""
_CALLED_BY_THE_SHELL = re.compile(r"command_not_found_handler?|chpwd|zshexit|TRAP\w+")
_MOST_SCANNED = 8192


class _Scripts(NamedTuple):
    """Paths inside the sandbox."""

    everything: str
    options: str
    names: frozenset[str]

    def for_command(self, text: str) -> str:
        with contextlib.suppress(TooIntricate):
            if len(text) <= _MOST_SCANNED and not any(map(self._may_use, scan(text))):
                return self.options
        return self.everything

    def _may_use(self, call: Call) -> bool:
        computed = call.program == "." or any(char in "".join(call.words[:1]) for char in "$*?{")
        return computed or not self.names.isdisjoint(call.words)


class AgentShell(Middleware):
    after_step = "read the agent's shell snapshot"

    def __init__(self, session: SandboxSession, sandbox: LocalSandbox, policy: Policy) -> None:
        self._session, self._storage = session, sandbox.storage
        self._lock = threading.Lock()
        self._scripts: dict[object, _Scripts | None] = {}

    @contextlib.contextmanager
    def around(self, command: Command) -> Iterator[None]:
        start = command.policy.agent_files.shell
        if start and command.caller and (script := self._script(command, start, command.caller)):
            command.argv = programs.shell_command(programs.shell(command), command.text, first=script)
        yield

    def _script(self, command: Command, start: ShellStart, caller: int) -> str | None:
        """Where the definitions are inside."""
        files = _files(start, caller)
        key = (programs.shell(command), command.policy.grants, *files.items())
        with self._lock:
            if files and key not in self._scripts:
                self._scripts[key] = self._store(command, start, files)
            scripts = self._scripts.get(key)
        return scripts.for_command(command.text) if scripts else None

    def _store(self, command: Command, start: ShellStart, files: Collection[str]) -> _Scripts | None:
        policy = command.policy
        try:
            listed = _definitions(programs.shell(command), start, files, policy)
        except (OSError, subprocess.SubprocessError) as error:
            cause = error.strerror if isinstance(error, OSError) else "the shell did not finish reading them"
            self._session.note(
                f"the aliases and functions of {', '.join(files)} are not defined in the sandbox: {cause}",
                by=[command],
            )
            return None
        withheld = [
            value
            for name, value in policy.secret_variables().items()
            if name not in policy.config.sandbox.pass_env and len(value) >= _SHORTEST_SECRET
        ]
        lines = [_refusal(name) if name and _holds_secret(text, withheld) else text for name, text in listed]
        everything, names = self._write(lines), {name for name, _ in listed if name}
        hooks = sorted(filter(_CALLED_BY_THE_SHELL.fullmatch, names))
        options = [f'function {name} {{ . {everything} 2>/dev/null; {name} "$@"; }}' for name in hooks]
        options += [text for name, text in listed if not name]
        return _Scripts(everything, self._write(options), _INDIRECT | names)

    def _write(self, lines: list[str]) -> str:
        data = os.fsencode("\n".join(lines))
        return f"{SHELL_FOLDER}/{self._storage.shell_script(data)}"


def _files(start: ShellStart, caller: int) -> dict[str, tuple[int, int]]:
    """What the shell that started `caller` has read, in order, each with its size and time."""
    paths: list[Path] = []
    with contextlib.suppress(OSError):
        line = process.parent_of(caller)[1]
        # The command's own text comes after `--routed`, and must not choose the file.
        if named := re.search(rf"/{start.snapshots.name}/([\w.-]+)", line.partition(" --routed ")[0]):
            paths.append(start.snapshots / named[1])
    for path in start.scripts:
        paths += sorted(path.glob("*.sh")) if path.is_dir() else [path]
    found = {}
    for path in paths:
        with contextlib.suppress(OSError):
            info = path.stat()
            found[str(path)] = (info.st_size, info.st_mtime_ns)
    return found


def _definitions(
    shell: str, start: ShellStart, files: Collection[str], policy: Policy
) -> list[tuple[str, str]]:
    kind = os.path.basename(shell)
    program = writable.trusted(shell, policy.folders) or writable.find_program(kind, {}, policy.folders)
    script = f"{{ {_READ}{start.zsh if kind == 'zsh' else start.bash}\n{_LIST[kind]}}}"
    own = [file for file in files if writable.trusted(file, policy.folders)]
    listing = subprocess.run(
        [program or kind, "-f" if kind == "zsh" else "--norc", "-c", script, kind, *own],
        env={name: value for name, value in policy.env.items() if name not in ("BASH_ENV", "ENV")},
        cwd="/",
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        timeout=_SECONDS,
        start_new_session=True,
    ).stdout
    fields = os.fsdecode(listing).split("\0")
    return list(zip(fields[::2], fields[1::2], strict=False))


def _holds_secret(definition: str, withheld: list[str]) -> bool:
    code = _SHORT_VALUE.sub("", definition)
    return any(value in definition for value in withheld) or secrets.mask(code) != code


def _refusal(name: str) -> str:
    message = (
        f"sandgate: the alias or function {name} holds what looks like a secret, so the sandbox lacks it"
    )
    define = f"function {name} {{ echo {shlex.quote(message)} >&2; return 127; }}"
    return f"eval {shlex.quote(define)}"
