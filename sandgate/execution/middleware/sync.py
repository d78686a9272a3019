"""Keeps a remote workspace in step: the host's changes go up before a command, and its own come back."""

import contextlib
import functools
import logging
import os
from collections.abc import Callable, Iterator

from sandgate.backends.remote import capabilities
from sandgate.backends.remote.link import CommandLink
from sandgate.backends.remote.sandbox import RemoteSandbox
from sandgate.backends.remote.share import WORKSPACE
from sandgate.base.errors import SandgateError
from sandgate.network import variables
from sandgate.policy import Policy
from sandgate.sessions import middleware
from sandgate.sessions.command import Command, Outcome
from sandgate.sessions.middleware import RemoteMiddleware
from sandgate.sessions.session import SandboxSession

_BACKGROUND = "(what background processes wrote)"


class WorkspaceSync(RemoteMiddleware):
    after_step = "bring back what it wrote"
    essential = True

    def __init__(self, session: SandboxSession, sandbox: RemoteSandbox, policy: Policy) -> None:
        self._session, self._sandbox = session, sandbox
        self._chain = session.middleware
        """This sandbox's, still: the session lets go of it before the last `catch_up`."""

    def ports(self) -> list[int]:
        sandbox = self._sandbox
        return [port for port in sandbox.lease.policy.config.remote.ports if port not in sandbox.taken_ports]

    @contextlib.contextmanager
    def around(self, command: Command) -> Iterator[None]:

        sandbox = self._sandbox
        job = command.start.job = command.start.job or os.urandom(8).hex()
        try:
            if command.start.terminal:
                capabilities.check_terminal(sandbox.lease.name)
            if command.argv:
                with sandbox.explained():
                    sandbox.bring_in_step(command.progress)
                    self.set_up(command.progress)
                sandbox.note_secrets(command.text, command.env)
            yield
            self._finish(command, sandbox.links.get(job))
        finally:
            sandbox.links.pop(job, None)
            while sandbox.notes:
                command.notes.append(sandbox.notes.pop(0))

    def set_up(self, progress: Callable[[str], None] = lambda _: None) -> None:
        """As a command within the one that needs it, so that the middleware further in serves it too."""

        sandbox = self._sandbox
        if not sandbox.bootstrap_due():
            return
        policy = sandbox.lease.policy
        text, env = policy.config.remote.bootstrap, sandbox.environment(policy)
        sandbox.note_secrets(text, env)
        if capabilities.proxied(sandbox.lease.name, policy.config):
            variables.point_at_proxy(env)
        command = Command(text, [], policy.workspace.root, 0o022, policy, env)
        progress("running remote.bootstrap")
        with contextlib.ExitStack() as stack:
            stack.callback(progress, "")
            stack.enter_context(middleware.around(self._chain[self._chain.index(self) + 1 :], command))
            sandbox.bootstrap(text, command.start_message())

    def _finish(self, command: Command, link: CommandLink | None) -> None:
        sandbox = self._sandbox
        if command.outcome.state == "lost":
            if sandbox.lease.ran_out():
                command.notes.append("the sandbox reached the longest run that the provider's plan allows")
            return
        if link is not None:
            link.finished.wait()
            if link.error is not None and not link.exited:
                command.outcome.state = "lost"
                effect = "may still be running" if link.started else "may not have started"
                command.notes.append(
                    f"{sandbox.explain(link.error)}. The command {effect}, and was not run again"
                )
                return
        if command.start.read_only:
            if link and link.changes and link.changes.get("discarded"):
                sandbox.sync.outdate()
                command.notes.append("this command ran read-only, so what it wrote was discarded")
            return
        try:
            with sandbox.sync.lock:
                sandbox.sync.pull(link.changes if link else None)
        except (SandgateError, OSError) as error:
            cause = sandbox.explain(error) if isinstance(error, SandgateError) else error
            command.notes.append(f"what the command wrote has not come back: {cause}")
            command.outcome.status = command.outcome.status or SandgateError.status
            sandbox.lease.remember(busy=True)  # So that it is tried again.
        self._explain(command)

    def _explain(self, command: Command) -> None:
        """Say what is different there, once, and only where it may have mattered."""

        sandbox, note = self._sandbox, functools.partial(self._session.note, by=[command])
        outcome, here = command.outcome, str(command.policy.workspace.root)
        seen = command.text + os.fsdecode(outcome.head + outcome.tail)
        share = sandbox.sync.shares[WORKSPACE]
        for path in list(share.withheld):
            if path in share.outdated or (os.path.basename(path) in seen and outcome.status):
                note(
                    f"{path} looks secret, so it was not uploaded. The user can add it to remote.upload",
                    once=path,
                )
        if (there := sandbox.sync.roots[WORKSPACE]) != here and here in command.text:
            note(f"in this sandbox the workspace is at {there}. Use relative paths", once="moved")
        for port in sandbox.taken_ports:
            note(f"port {port} is in use on this machine, so the sandbox's is not there", once=f"port {port}")
        config = command.policy.config
        filtered = outcome.status and not capabilities.proxied(sandbox.lease.name, config)
        for entry in config.network.entries() if filtered else ():
            if entry.host in seen and (why := capabilities.shortfall(sandbox.lease.name, config, entry)):
                note(why, once=str(entry))

    def catch_up(self) -> None:
        """As a command that runs nothing, so that what comes back is checked and can be undone."""
        if self._session.commands:
            return
        policy = self._sandbox.lease.policy
        command = Command(_BACKGROUND, [], policy.workspace.root, 0o022, policy)
        try:
            with middleware.around(self._chain, command):
                command.outcome = Outcome(0, "completed")
        except (SandgateError, OSError):
            logging.exception("cannot bring back what background processes wrote")
        for message in command.notes:
            self._session.note(message)
