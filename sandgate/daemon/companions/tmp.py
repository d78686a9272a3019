"""Shares /tmp between the host and a local sandbox, around each command."""

import contextlib
import os
import re
import shlex
import threading
from collections.abc import Iterator

from sandgate import safefs
from sandgate.backends.base import Policy, Sandbox
from sandgate.backends.local.sandbox import LocalSandbox
from sandgate.daemon.command import Command
from sandgate.daemon.session import Session
from sandgate.folders import within
from sandgate.routing.words import named_paths
from sandgate.tmpshare.exchange import Exchange
from sandgate.tmpshare.ledger import Ledger
from sandgate.tmpshare.trees import Tree

_TMP = "/tmp"
_TMPDIR = re.compile(r"\$TMPDIR\b|\$\{TMPDIR(:-[^}]*)?\}")
_CLOCK_TICK_NS = 4_000_000
"""File times lag the clock by up to this."""


def attach(session: Session, sandbox: Sandbox, policy: Policy) -> "SharedTmp | None":
    # A throwaway run leaves nothing on the host.
    shared = policy.source is None and not os.path.islink(_TMP)
    return SharedTmp(session, sandbox) if shared and isinstance(sandbox, LocalSandbox) else None


class SharedTmp:
    def __init__(self, session: Session, sandbox: LocalSandbox) -> None:
        self._session, self._sandbox = session, sandbox
        self._lock = threading.Lock()
        self._closed = False
        self._host, self._inside = Tree(safefs.open_folder(_TMP)), Tree(sandbox.open_folder(_TMP))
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
        named = self._named(command)
        with self._lock:
            if not self._closed:
                self._exchange.bring_in(named)
        yield
        with self._lock:
            if self._closed:
                return
            for name in self._exchange.publish(named):
                self._note(
                    name, "stays in the sandbox's own /tmp, as the host's place for it is taken or not ours"
                )
            for name in named:
                if self._inside.info(name) is None and self._missed(name, command):
                    self._note(
                        name, "is older than this session or not a plain file of yours, so it is not inside"
                    )

    def _missed(self, name: str, command: Command) -> bool:
        mentioned = os.fsencode(os.path.basename(name)) in command.outcome.head + command.outcome.tail
        return (mentioned or command.outcome.status != 0) and self._host.info(name) is not None

    def _note(self, name: str, what: str) -> None:
        path = f"{_TMP}/{name}"
        fix = f"Use the workspace, or open it with: sandgate allow {shlex.quote(path)}"
        self._session.note(f"{path} {what}. {fix}", once=path)

    def _private(self, name: str) -> bool:
        path, folders = f"{_TMP}/{name}", self._session.folders
        mount = self._sandbox.plan.at(path)
        own = within(path, folders.state) or within(path, folders.config) or within(path, folders.data)
        return mount is not None and mount.target == _TMP and not own

    def _named(self, command: Command) -> list[str]:
        """The paths under /tmp that the command names, also relative to a folder there that it enters."""
        cwd, text = str(command.cwd), command.text
        there = within(cwd, _TMP) and self._private(cwd[len(_TMP) + 1 :] or ".")
        if not there and "tmp" not in text and "TMP" not in text:
            return []
        text = _TMPDIR.sub(lambda _: command.env.get("TMPDIR", _TMP), text)
        words = [word for word in named_paths(text) if not word.startswith("~")]
        paths = [os.path.normpath(os.path.join(cwd, word)) for word in (".", *words)]
        if _TMP in paths:
            paths += [os.path.normpath(os.path.join(_TMP, word)) for word in words]
        names = dict.fromkeys(path[len(_TMP) + 1 :] for path in paths if path.startswith(_TMP + "/"))
        return [name for name in names if self._private(name)]
