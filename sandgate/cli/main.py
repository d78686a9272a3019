"""The `sandgate` command's entry."""

import pkgutil
import sys

import click

from sandgate import __version__
from sandgate.errors import SandgateError
from sandgate.text import printable

# Each is imported when it is used.
_COMMANDS = {
    "install": "sandgate.cli.install:install",
    "uninstall": "sandgate.cli.uninstall:uninstall",
    "doctor": "sandgate.cli.doctor:doctor",
    "status": "sandgate.cli.status:status",
    "on": "sandgate.cli.switch:on",
    "off": "sandgate.cli.switch:off",
    "explain": "sandgate.cli.explain:explain",
    "approve": "sandgate.cli.approve:approve",
    "trust": "sandgate.cli.trust:trust",
    "host": "sandgate.cli.host:host",
    "sessions": "sandgate.cli.sessions:sessions",
    "stop": "sandgate.cli.sessions:stop",
    "mcp": "sandgate.mcp_server:mcp",
    "log": "sandgate.cli.log:log",
    "diff": "sandgate.cli.diff:diff",
    "undo": "sandgate.cli.undo:undo",
    "restore": "sandgate.cli.undo:restore",
    "call": "sandgate.cli.call:call",
    "login": "sandgate.cli.login:login",
    "logout": "sandgate.cli.login:logout",
    "verify": "sandgate.cli.verify:verify",
    "allow": "sandgate.cli.allow:allow",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return pkgutil.resolve_name(_COMMANDS[cmd_name]) if cmd_name in _COMMANDS else None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="sandgate %(version)s")
def sandgate() -> None:
    """Run a coding agent's risky commands in a sandbox, and undo what they did."""


def main() -> None:
    run(sandgate)


def run(command: click.Command) -> None:
    try:
        command(prog_name="sandgate")
    except (SandgateError, OSError) as error:
        click.echo(f"sandgate: {printable(str(error))}", err=True)
        sys.exit(1)
