"""The one executor: every command of every client comes through here."""

import contextlib
import functools
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from sandgate import wire
from sandgate.backends.base import Policy
from sandgate.daemon import options as option_parser
from sandgate.daemon import programs, relay
from sandgate.daemon.command import Command
from sandgate.daemon.options import Options
from sandgate.daemon.request import Request
from sandgate.daemon.session import Session
from sandgate.daemon.sessions import Sessions
from sandgate.errors import SandgateError
from sandgate.folders import within
from sandgate.text import note, printable
from sandgate.workspace import locate
from sandgate.workspace.locate import Workspace


def serve(sessions: Sessions, request: Request, client: wire.Channel) -> int:
    try:
        options = option_parser.parse(request.arguments)
    except option_parser.Answered as answer:
        client.queue(wire.STDOUT, f"{answer}\n".encode())
        return 0
    text = programs.describe(options)
    programs.check_requirements(options.pip)
    if options.shell and "t" not in request.flags:
        raise SandgateError("--shell needs a terminal. Use -c COMMAND in a script")
    if options.reset:
        _reset(sessions, request, options)
        if not options.commands:
            return 0
    with _session(sessions, request, options) as session:
        command = Command(text, [], request.cwd, request.umask, _policy(session, request, options))
        command.timeout = options.timeout
        command.start = {"merged": "m" in request.flags, "sweep": not (options.kept or options.shell)}
        if "p" in request.flags:
            command.progress = functools.partial(_progress, client)
        _place(command, sessions, session, options)
        try:
            run(session, command, options, request, client)
        finally:
            for message in session.take_notes() + command.notes:
                client.queue(wire.STDERR, note(message))
    return command.outcome.status


def run(session: Session, command: Command, options: Options, request: Request, client: wire.Channel) -> None:
    with session.channel(command.policy) as (sandbox, companions, guest), contextlib.ExitStack() as stack:
        command.env = sandbox.environment(command.policy)
        if os.path.realpath(command.env.get("PWD", "/")) != str(command.cwd) or not command.local:
            command.env["PWD"] = str(command.cwd)
        asked = _variables(options, request)
        command.env |= asked
        programs.choose(command, options, request.cwd)
        for companion in companions:
            stack.enter_context(companion.around(command))
        command.env |= asked
        if options.shell:
            client.queue(wire.TERMINAL)
        relay.run(command, client, guest)
        if command.outcome.state == "lost":
            sandbox.stop()
            command.notes.append(
                "the sandbox ended while the command ran. It was not run again: check what it did"
            )
        elif command.outcome.state == "timed_out":
            command.notes.append(f"timed out after {command.timeout:g} seconds")


def _progress(client: wire.Channel, line: str) -> None:
    client.send(wire.STDERR, b"\r\x1b[K" + (note(line).rstrip() if line else b""))


def _variables(options: Options, request: Request) -> dict[str, str]:
    found = {}
    for variable in options.env:
        name, given, value = variable.partition("=")
        if not given and name not in request.env:
            raise SandgateError(f"--env {name}: that variable is not set. Export it, or write {name}=VALUE")
        found[name] = value if given else request.env[name]
    return found


def _workspace(sessions: Sessions, request: Request, options: Options) -> Workspace | None:
    folders = sessions.folders.for_caller(request.env)
    if options.workspace is None:
        return locate.find(request.cwd, folders)
    root = Path(os.path.realpath(request.cwd / options.workspace))
    cause = locate.unfit(root, folders) if options.workspace and root.is_dir() else "it is not a folder"
    if cause:
        raise SandgateError(f"--workspace {printable(options.workspace)}: {cause}. Name a project's folder")
    return locate.at(root)


def _kept(sessions: Sessions, request: Request, options: Options) -> Session:
    workspace = _workspace(sessions, request, options)
    return sessions.named(options.session or "default", workspace, request.env, options.backend)


@contextlib.contextmanager
def _session(sessions: Sessions, request: Request, options: Options) -> Iterator[Session]:
    if options.routed is not None:
        yield sessions.routed(options.routed, request.cwd, request.env)
    elif options.kept or options.shell:
        yield _kept(sessions, request, options)
    else:
        with sessions.passing(
            _workspace(sessions, request, options), request.env, options.backend
        ) as session:
            yield session


def _reset(sessions: Sessions, request: Request, options: Options) -> None:
    session = _kept(sessions, request, options)
    sessions.forget(session)
    if session.record.backend == "local":
        from sandgate.backends.local import storage

        storage.forget_layers(session.folders, session.workspace)


def _policy(session: Session, request: Request, options: Options) -> Policy:
    policy = session.policy(request.env)
    if options.network is None:
        return policy
    network = replace(policy.config.network, mode=options.network)
    return replace(policy, config=replace(policy.config, network=network))


def _place(command: Command, sessions: Sessions, session: Session, options: Options) -> None:
    """Choose where it starts. It is never moved into a real workspace unasked: `rm *` is relative."""
    root = session.workspace.root
    if sessions.is_scratch(session):
        session.note(
            f"{command.cwd} cannot be a workspace, so commands run in the empty folder {root}. "
            "Change to a project's folder first",
            once="scratch",
        )
        command.cwd = root
    elif options.workspace is not None and not within(command.cwd, root):
        command.cwd = root
