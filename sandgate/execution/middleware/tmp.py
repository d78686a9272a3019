"""Shares /tmp between the host and a local sandbox, around each command.

The two folders are separate. What a command names is copied in before it and published after it, and one
thread goes on publishing while background processes run. One lock orders the exchange and `close`.
"""

import contextlib
import os
import re
import shlex
import threading
import time
from collections.abc import Iterator

from sandgate.backends.local.sandbox import LocalSandbox
from sandgate.base import safefs, threads
from sandgate.base.errors import SandgateError
from sandgate.base.folders import within
from sandgate.execution.explanations import advice
from sandgate.execution.explanations.evidence import Evidence
from sandgate.policy import Policy
from sandgate.sessions.command import Command
from sandgate.sessions.middleware import Middleware
from sandgate.sessions.session import SandboxSession
from sandgate.shell.named_paths import named_paths
from sandgate.tmpshare.exchange import Exchange
from sandgate.tmpshare.ledger import Ledger
from sandgate.tmpshare.trees import TmpTree

_TMP = "/tmp"
_TMPDIR = re.compile(r"\$TMPDIR\b|\$\{TMPDIR(:-[^}]*)?\}")
_MISSING = re.compile(r"(?i)no such file|ENOENT|not found|not exist|cannot find|can't open")
_IN_TMP = re.compile(r"(?<![\w/.-])/tmp/[\w./@+-]*\w")
_MOST_CHECKED = 20
_MOST_NOTES = 3
_MOST_WATCHED = 32
_WATCH_SECONDS = 1
_CLOCK_TICK_NS = 4_000_000
"""File times lag the clock by up to this."""


def for_local(session: SandboxSession, sandbox: LocalSandbox, policy: Policy) -> "SharedTmp | None":
    # A throwaway run leaves nothing on the host.
    shared = policy.source is None and not os.path.islink(_TMP)
    return SharedTmp(session, sandbox) if shared else None


class SharedTmp(Middleware):
    after_step = "share /tmp with the host"

    def __init__(self, session: SandboxSession, sandbox: LocalSandbox) -> None:
        self._session, self._sandbox = session, sandbox
        self._lock = threading.Lock()
        self._closed = False
        self._watched: list[str] = []
        self._host, self._inside = TmpTree(safefs.open_folder(_TMP)), TmpTree(sandbox.open_folder(_TMP))
        ledger = Ledger(session.folders.state, session.workspace.key)
        since = int(session.record.created * 1e9) - _CLOCK_TICK_NS
        self._exchange = Exchange(self._host, self._inside, ledger, since, self._private)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            os.close(self._host.fd)
            os.close(self._inside.fd)

    @contextlib.contextmanager
    def around(self, command: Command) -> Iterator[None]:
        paths = self._paths(command)
        named = self._names(paths)
        with self._lock:
            if not self._closed:
                self._exchange.bring_in(named)
                self._watch(named)
                if _TMP in paths:
                    self._exchange.bring_in_loose_files()
        yield
        with self._lock:
            if self._closed:
                return
            for name in self._exchange.publish(named)[:_MOST_NOTES]:
                why = "stays in the sandbox's own /tmp, as the host's place for it is taken or not ours"
                self._note(command, name, why, write=True)
            self._explain_missing(named, command)

    def _watch(self, named: list[str]) -> None:
        """After `server > /tmp/log &`, the agent's file tools read that log with no command in between."""
        if named and not self._watched:
            threads.start(self, self._publish_while_busy)
        self._watched = list(dict.fromkeys(named + self._watched))[:_MOST_WATCHED]

    def _publish_while_busy(self) -> None:
        while True:
            time.sleep(_WATCH_SECONDS)
            watched, busy = self._watched, self._session.busy()
            with self._lock:
                if self._closed:
                    return
                with contextlib.suppress(OSError, SandgateError):
                    self._exchange.publish_meanwhile(self._watched)
                if not busy and watched is self._watched:
                    self._watched = []
                    return

    def _explain_missing(self, named: list[str], command: Command) -> None:
        if not named and not command.outcome.head:
            return
        output = os.fsdecode(command.outcome.head + b"\n" + command.outcome.tail)
        failed = command.outcome.status != 0
        wanted = [name for name in named if failed or os.path.basename(name) in output]
        if f"{_TMP}/" in output:
            errors = "\n".join(filter(_MISSING.search, Evidence(command, set()).errors.splitlines()))
            wanted += self._names(list(map(os.path.normpath, _IN_TMP.findall(errors)[-_MOST_CHECKED:])))
        for name in list(filter(self._exchange.left_out, dict.fromkeys(wanted)))[:_MOST_NOTES]:
            if not self._exchange.would_bring(name):
                self._note(
                    command,
                    name,
                    "is older than this session or not a plain file of yours, so it is not inside",
                )
            else:
                path = f"{_TMP}/{name}"
                fix = f"Run `ls {shlex.quote(path)}`, then try again"
                self._session.note(
                    f"{path} enters the sandbox once a command names it. {fix}", once=path, by=[command]
                )

    def _note(self, command: Command, name: str, what: str, *, write: bool = False) -> None:
        path = f"{_TMP}/{name}"
        fix = advice.for_path(path, command.policy, write=write)
        self._session.note(f"{path} {what}. {fix}", once=f"{path} {write}", by=[command])

    def _private(self, name: str) -> bool:
        path, folders = f"{_TMP}/{name}", self._session.folders
        mount = self._sandbox.plan.at(path)
        own = within(path, folders.state) or within(path, folders.config) or within(path, folders.data)
        return mount is not None and mount.target == _TMP and not own

    def _paths(self, command: Command) -> list[str]:
        """The paths that the command names, also relative to /tmp if it enters that."""
        cwd, text = str(command.cwd), command.text
        there = within(cwd, _TMP) and self._private(cwd[len(_TMP) + 1 :] or ".")
        if not there and "tmp" not in text and "TMP" not in text:
            return []
        text = _TMPDIR.sub(lambda _: command.env.get("TMPDIR", _TMP), text)
        words = [word for word in named_paths(text) if not word.startswith("~")]
        paths = [os.path.normpath(os.path.join(cwd, word)) for word in (".", *words)]
        if _TMP in paths:
            paths += [os.path.normpath(os.path.join(_TMP, word)) for word in words]
        return paths

    def _names(self, paths: list[str]) -> list[str]:
        names = dict.fromkeys(path[len(_TMP) + 1 :] for path in paths if path.startswith(_TMP + "/"))
        return [name for name in names if self._private(name)]
