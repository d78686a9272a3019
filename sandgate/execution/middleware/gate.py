"""Judges a session's connections by the settings as they are now, and tells the caller of refusals."""

import os
from collections.abc import Callable, Sequence

from sandgate.base.errors import SandgateError
from sandgate.config import files
from sandgate.config.network import Network
from sandgate.execution.middleware.host_log import HostLog
from sandgate.grants import store
from sandgate.network import dial, rules
from sandgate.network.dial import Denied
from sandgate.network.upstream import UpstreamError
from sandgate.policy import Policy, restrictions
from sandgate.sessions.command import Command
from sandgate.sessions.session import SandboxSession

_MOST_NOTES = 8
"""For one command, so that a crawler does not bury its output."""


class Gate:
    def __init__(self, session: SandboxSession, policy: Policy) -> None:
        self._session, self._env = session, policy.env
        self._user_file = str(session.folders.config_file)
        self._project_file = f"{session.workspace.root}/{files.PROJECT_FILE}"
        self._project_stamp = _stamp(self._project_file)
        self._loaded: tuple[object, Network] = (None, Network(mode="off"))
        self._room = _MOST_NOTES
        self.hosts = HostLog(session)

    def begin(self, policy: Policy) -> None:
        """A command is about to start."""
        self._env, self._project_stamp = policy.env, _stamp(self._project_file)

    def finish(self) -> None:
        self._room = _MOST_NOTES

    def configured(self) -> Network:
        """The settings as they are now, so that `sandgate allow` reaches programs that are running."""
        session = self._session
        stamps = _stamp(self._user_file), _stamp(self._project_file), _stamp(store.location(session.folders))
        # A sandbox can change the project's file, so a change counts only from the next command.
        if stamps != self._loaded[0] and stamps[1] == self._project_stamp:
            try:
                granted = store.in_force(session.folders, session.workspace, session.id)
                config = store.widen(files.load(session.folders, session.workspace.root), granted)
                self._loaded = stamps, config.network
            except SandgateError:
                return Network(mode="off")  # The next command reports the broken file.
        return restrictions.load(self._session.record.restrictions).narrow_network(self._loaded[1])

    def dial(
        self,
        network: Network,
        host: str,
        port: int,
        *,
        plain: bool,
        by: Callable[[], Sequence[Command] | None] = lambda: None,
    ) -> dial.Outbound:
        """`by` finds the command that is asking. It is called only if there is something to tell."""
        self.check(network, host, port, by=by)
        try:
            link = dial.dial(network, host, port, self._env, self._session.folders, plain=plain)
        except dial.Denied as denied:
            self.refuse(denied, by())
            raise
        except UpstreamError as error:
            self.note(
                f"{host} was not reached: {error}. Check the user's proxy settings", once=str(error), by=by()
            )
            raise
        self.hosts.add(str(rules.needed(host, port)), by)
        return link

    def check(
        self, network: Network, host: str, port: int, *, by: Callable[[], Sequence[Command] | None]
    ) -> None:
        """Raises Denied for what not even a login opens."""
        if restrictions.load(self._session.record.restrictions).refuses(host, port):
            cause = "the agent's own sandbox settings do not allow it. Only the user can change them"
            denied = dial.Denied(f"{host} was not reached: {cause}", rules.needed(host, port))
        elif network.mode == "off":
            denied = dial.denial(network, host, port)
        else:
            return
        self.refuse(denied, by())
        raise denied

    def refuse(self, denied: Denied, by: Sequence[Command] | None) -> None:
        if denied.entry:
            self.hosts.add(str(denied.entry), lambda: by, refused=True, grantable=denied.grantable)
        if self.note(str(denied), once=str(denied), by=by):
            self._session.user_lines.add(str(denied))

    def note(self, message: str, *, once: str, by: Sequence[Command] | None = None) -> bool:
        """Returns whether it will be told."""
        told = self._room > 0 and self._session.note(message, once=once, by=by)
        self._room -= told
        return told


def _stamp(path: str) -> tuple[int, int, int] | None:
    try:
        info = os.stat(path)
    except OSError:
        return None
    return info.st_ino, info.st_ctime_ns, info.st_size
