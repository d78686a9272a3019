"""Applies the user's deny rules and strict allowlists to a command, before any sandbox is made."""

import os
from dataclasses import replace

from sandgate.base.errors import Refused
from sandgate.execution import options as option_parser
from sandgate.execution import programs
from sandgate.execution.options import Options
from sandgate.protocol.request import Request
from sandgate.protocol.start import StartMessage
from sandgate.sessions.command import Command

_PYTHON = {"python", "python3"}


def check(command: Command, options: Options, request: Request) -> None:
    """Raises Refused. Routing is imported only where there is something to enforce."""
    config = command.policy.config
    if config.routing.rules and options.routed is None and (options.cmd or options.argv):
        from sandgate.routing import route

        route.check_denied(command.text, config)
    for listed in filter(None, (set(options.programs), set(config.routing.only))):
        from sandgate.routing import allowlist

        allow_code = config.routing.only_run_code
        if options.pip and not (allow_code and listed & {"pip", "pip3", *_PYTHON}):
            raise Refused(allowlist.REFUSAL)
        argv = list(options.argv)
        if not (options.cmd or options.argv):
            if not allow_code:
                raise Refused(allowlist.REFUSAL)
            name = _interpreter(command, options, request)
            argv = [min(listed & _PYTHON, default=name) if name in _PYTHON else name]
        allowlist.check(
            listed,
            shell=command.text if options.cmd else None,
            argv=argv or None,
            allow_code=allow_code,
            env=option_parser.variables(options, request.env).items(),
        )


def _interpreter(command: Command, options: Options, request: Request) -> str:
    """The name of the program that would run `--code`, `--file` or `--shell`."""
    trial = replace(command, env=dict(request.env), start=StartMessage())
    programs.choose(trial, replace(options, pip=()), request.cwd)
    name = os.path.basename(trial.argv[0])
    return trial.argv[1] if name == "env" else name
