"""The one executor: every command of every client comes through here.

A request becomes a `Command`, is given a session, and is checked against the deny rules. Then the sandbox's
middleware is entered in order, the relay runs the command, and the middleware is left in reverse. A failure
before the relay means that the command never started, and a command that was lost is never run again. All of
this happens on the client's thread. This module takes no lock, so the commands of one session run side by
side.
"""

import contextlib
import functools
import math
import os
import re
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from sandgate import thin, wire
from sandgate.base import debug
from sandgate.base.errors import SandgateError
from sandgate.base.text import note
from sandgate.control import messages
from sandgate.execution import admission, extras, inherited, placement, programs, relay, resume
from sandgate.execution import options as option_parser
from sandgate.execution.options import Options
from sandgate.execution.waiting import Waiting
from sandgate.grants import Grant, calls, store
from sandgate.protocol.request import Request
from sandgate.sessions import middleware, stored_commands
from sandgate.sessions.command import Command, Outcome
from sandgate.sessions.registry import Sessions
from sandgate.sessions.session import SandboxSession
from sandgate.workspace import journal

if TYPE_CHECKING:
    from sandgate.execution.recorder import Recorder

_PATIENCE_SECONDS = 10
_WRITE_REFUSED = re.compile(rb"(?i)permission denied|not permitted|EACCES|EPERM")
_READ_ONLY_NOTE = (
    "this command ran read-only, so it could write only in $TMPDIR, and reach no process of the sandbox"
)


def serve(sessions: Sessions, request: Request, client: wire.Channel) -> int:
    mistake = None
    try:
        options = option_parser.parse(request.arguments)
    except option_parser.Answered as answer:
        client.queue(wire.STDOUT, f"{answer}\n".encode())
        return 0
    except SandgateError as error:
        options, mistake = Options(result_file=option_parser.result_file(request.arguments)), error
        if not options.result_file:
            raise
    if options.result_file is None:
        return _serve(sessions, request, options, client, None)
    from sandgate.execution.recorder import Recorder

    with Recorder(sessions.folders, request, options, client) as recorder:
        if mistake:
            raise mistake
        recorder.status = _serve(sessions, request, options, client, recorder)
    return recorder.status


def _serve(
    sessions: Sessions, request: Request, options: Options, client: wire.Channel, recorder: "Recorder | None"
) -> int:
    text = programs.describe(options)
    if options.routed is not None and (original := stored_commands.resolve(sessions.folders, text)) != text:
        text, options = original, replace(options, cmd=(original,))
    programs.check_requirements(options.pip)
    if options.shell and not request.flags.terminal:
        raise SandgateError("--shell needs a terminal. Use -c COMMAND in a script")
    asked = extras.of(request)
    ticket = resume.ResumeTicket(*asked.resume) if asked.resume else None
    if options.reset and not ticket:
        placement.reset(sessions, request, options, keep_budget=asked.keep_budget)
        if not options.commands:
            return 0
    with contextlib.ExitStack() as stack:
        session = stack.enter_context(
            placement.session(sessions, request, options, ticket.session if ticket else "")
        )
        debug.log.debug("session %s, backend %s: %s", session.id, session.record.backend, text)
        granted = () if ticket else _claim(session, options, text)
        command = Command(text, [], request.cwd, request.umask, placement.policy(session, request, options))
        command.timeout, command.capabilities = options.timeout, session.backend.capabilities
        command.grants = granted
        command.start.merged = request.flags.merged_output
        command.start.read_only = options.read_only
        command.start.null_input = request.flags.null_input
        command.start.sweep = not (options.kept or options.shell)
        if command.capabilities.shares_kernel:
            command.start.trial = request.flags.keeps_unread_input
            command.start.no_input = request.flags.no_input
        if command.capabilities.shares_kernel and sys.platform == "linux":
            command.start.inherited = inherited.of(client.sock)
            command.caller = thin.peer_pid(client.sock) if options.routed and options.cmd else None
        if request.flags.stderr_terminal and not ticket:  # The client would count it as output.
            command.progress = functools.partial(_progress, client)
        elif not ticket:
            command.progress = _note_of_waiting(client)
        session.notes.begin(command)
        stack.callback(_tell, client, session, command)
        placement.place(command, sessions, session, options)
        asked.apply(command, options.argv)
        if ticket:
            ticket.apply(command)
        if recorder:
            recorder.prepared(command)
        admission.check(command, options, request)
        if options.copy:
            from sandgate.execution import throwaway

            source = stack.enter_context(throwaway.copy(command.policy, options.keep_sandbox, command.notes))
            command.policy = replace(command.policy, source=source)
            stack.callback(session.end)  # Nothing may still use the copy when it goes.
        status = run(session, command, options, request, client, recorder)
        if command.outcome.state == "completed":
            session.backend.after_command(sessions, session, command.policy)
        if status == 0 and session.deferred_cd:
            session.deferred_cd.succeeded(text)
        if asked.report:
            client.queue(wire.RESULT, extras.report(command, session.notes.take(command)))
        return status


def run(
    session: SandboxSession,
    command: Command,
    options: Options,
    request: Request,
    client: wire.Channel,
    recorder: "Recorder | None" = None,
) -> int:
    """Returns the exit status: the command's own, unless it succeeded and `--get` did not."""
    can = command.capabilities
    with contextlib.ExitStack() as outer:
        waiting = None
        if can.starts_at_once or command.start.resume:  # One that is resumed has started already.
            sandbox, chain, guest = outer.enter_context(session.channel(command.policy))
        else:
            kept = options.kept or (options.shell and not options.copy)
            waiting = Waiting(client, session, kept=kept, answers=not recorder)
            outer.enter_context(waiting.around(command))
            sandbox, chain, guest = waiting.in_turn(
                command,
                lambda: outer.enter_context(session.channel(command.policy)),
                tell=not extras.of(request).report,
            )
        command.env = sandbox.environment(command.policy)
        known_as, real = command.env.get("PWD"), str(command.cwd)
        if not (known_as and can.shares_files and (known_as == real or os.path.realpath(known_as) == real)):
            command.env["PWD"] = real
        asked = option_parser.variables(options, request.env)
        if options.read_only:
            command.env["GIT_OPTIONAL_LOCKS"] = "0"  # Otherwise `git status` tries to refresh the index.
        command.env |= asked
        programs.choose(command, options, request.cwd)
        cwd = command.cwd
        with contextlib.ExitStack() as stack:
            if recorder:
                stack.enter_context(recorder.around(command, sandbox))
            stack.enter_context(middleware.around(chain, command))
            command.env |= asked
            if waiting and (status := waiting.end()):
                command.outcome = Outcome(status, "abandoned")
                return status
            if options.shell:
                client.queue(wire.TERMINAL)
            if (
                request.flags.can_resume
                and can.outlives_daemon
                and not (options.copy or command.start.resume)
            ):
                client.send(wire.RESUME, resume.issue(command))
            relay.run(command, client, guest)
            if command.outcome.state == "lost":
                sandbox.stop()
                command.notes.append(
                    "the sandbox ended while the command ran. It was not run again: check what it did"
                )
            elif command.outcome.state == "timed_out":
                command.notes.append(f"timed out after {options.timeout or command.timeout:g} seconds")
            elif options.read_only and _WRITE_REFUSED.search(command.outcome.head + command.outcome.tail):
                command.notes += [_READ_ONLY_NOTE] if command.outcome.status else []
        if options.get and command.outcome.state in ("completed", "timed_out"):
            from sandgate.execution import artifacts

            if not artifacts.bring_back(options.get, cwd, command, sandbox, session.workspaces.timelines):
                return command.outcome.status or SandgateError.status
    return command.outcome.status


def _claim(session: SandboxSession, options: Options, text: str) -> tuple[Grant, ...]:
    """The command's own grants. A yes to a host or a path holds for the session, so that it is asked once."""
    if options.grant is None:
        return ()
    offer = calls.claim(session.folders, options.grant, options.routed or "", text)
    if offer.record:
        journal.log(session.folders, session.workspace.root, {"token": offer.record, "state": "ran"})
    for grant in offer.grants:
        if grant.kind in store.SETTINGS:
            store.add(session.folders, store.StoredGrant(grant, "session", session.id))
    return offer.grants


def _tell(client: wire.Channel, session: SandboxSession, command: Command) -> None:
    for line in messages.for_user(command.notes):
        session.user_lines.add(line)
    for message in session.notes.take(command) + command.notes:
        debug.log.debug("note: %s", message)
        client.queue(wire.STDERR, note(message))


def _note_of_waiting(client: wire.Channel) -> Callable[[str], None]:
    """Progress for a caller without a terminal: one line, sent at once, so that a timeout shows it too."""
    since: float | None = None

    def progress(line: str) -> None:
        nonlocal since
        since = since or time.monotonic()
        if line and time.monotonic() - since > _PATIENCE_SECONDS:
            since = math.inf
            with contextlib.suppress(ConnectionError):
                client.send(wire.STDERR, note(f"{line}. The command goes on when that is done"))

    return progress


def _progress(client: wire.Channel, line: str) -> None:
    with contextlib.suppress(ConnectionError):  # The upload goes on for the next command.
        client.send(wire.STDERR, b"\r\x1b[K" + (note(line).rstrip() if line else b""))
