"""The `sandgate` command's entry."""

import pkgutil
import sys

import click

from sandgate import __version__
from sandgate.base.errors import SandgateError
from sandgate.base.text import printable

# By topic: the module, which is imported when the command is used, and a summary.
_TOPICS = {
    "Set up": {
        "install": ("cli.install", "Put the hook into your agents."),
        "uninstall": ("cli.uninstall", "Take it out again."),
        "doctor": ("cli.doctor", "Check the installation, and give each fix."),
        "status": ("cli.status", "Show what applies in this folder."),
        "on": ("cli.switch", "Route agents' commands again."),
        "off": ("cli.switch", "Leave agents' commands alone."),
    },
    "Decide what runs where": {
        "explain": ("cli.explain", "Show a command's verdict, and why."),
        "approve": ("cli.approve", "Let a refused command run once."),
        "allow": ("cli.allow", "Open a host or a path to sandboxes."),
        "trust": ("cli.trust", "Accept a project's config, or what a sandbox changed in git."),
        "host": ("cli.host", "Run one command outside the sandbox."),
    },
    "Review and undo": {
        "log": ("cli.log", "List commands and what they changed."),
        "diff": ("cli.diff", "Show what a command changed."),
        "undo": ("cli.undo", "Revert one command."),
        "restore": ("cli.undo", "Bring back one file or folder."),
        "verify": ("cli.verify", "Check a receipt."),
    },
    "Sandboxes and tools": {
        "sessions": ("cli.sessions", "List the sandboxes."),
        "stop": ("cli.sessions", "End a sandbox."),
        "login": ("cli.login", "Keep a provider's key in the keyring."),
        "logout": ("cli.login", "Remove a provider's key."),
        "mcp": ("mcp_server", "Serve sandbox tools to an MCP client."),
        "call": ("cli.call", "Run one of your host tools."),
    },
}
_MODULES = {name: module for topic in _TOPICS.values() for name, (module, _) in topic.items()}


class _Subcommands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = _MODULES.get(cmd_name)
        return pkgutil.resolve_name(f"sandgate.{module}:{cmd_name}") if module else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _MODULES))
        for title, topic in _TOPICS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, (_, summary) in topic.items()])


@click.group(cls=_Subcommands, context_settings={"help_option_names": ["-h", "--help"]})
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
