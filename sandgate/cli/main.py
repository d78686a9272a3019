"""The `sandgate` command's entry."""

import sys

import click

from sandgate import __version__
from sandgate.base.errors import SandgateError
from sandgate.base.text import printable

_TOPICS = {
    "Set up": {
        "install": "Put the hook into your agents.",
        "uninstall": "Take it out again.",
        "doctor": "Check the installation, and give each fix.",
        "status": "Show what applies in this folder.",
        "on": "Route agents' commands again.",
        "off": "Leave agents' commands alone.",
    },
    "Decide what runs where": {
        "explain": "Show a command's verdict, and why.",
        "approve": "Let a refused command run once.",
        "allow": "Grant a host, a path, a key or pushes to sandboxes.",
        "with": "Run a script inside, with some of your logins.",
        "trust": "Accept a project's config, or what is held from the host.",
        "host": "Run one command outside the sandbox.",
    },
    "Review and undo": {
        "ui": "Review, rewind and approve in your browser.",
        "log": "List commands and edits, or turns.",
        "diff": "Show what one of them changed.",
        "undo": "Revert one command or edit.",
        "rewind": "Take back what the agent did in its last turns.",
        "restore": "Bring back one file or folder.",
        "verify": "Check a receipt.",
    },
    "Sandboxes and tools": {
        "sessions": "List the sandboxes.",
        "stop": "End a sandbox.",
        "snapshot": "Save a remote sandbox to start others from.",
        "login": "Keep a provider's key in the keyring.",
        "logout": "Remove a provider's key.",
        "mcp": "Serve sandbox tools to an MCP client.",
        "call": "Run one of your host tools.",
    },
}
_NAMES = [name for topic in _TOPICS.values() for name in topic]
# These migrate a history by opening it, or depend on what only this version's daemon knows.
_NEED_OWN_DAEMON = {"doctor", "with", "snapshot", "ui", "log", "diff", "undo", "rewind", "restore"}


def _load(name: str) -> click.Command | None:
    """Only the subcommand that is used is imported."""
    match name:
        case "install":
            from sandgate.cli.install import install

            return install
        case "uninstall":
            from sandgate.cli.uninstall import uninstall

            return uninstall
        case "doctor":
            from sandgate.cli.doctor import doctor

            return doctor
        case "status":
            from sandgate.cli.status import status

            return status
        case "on":
            from sandgate.cli.switch import on

            return on
        case "off":
            from sandgate.cli.switch import off

            return off
        case "explain":
            from sandgate.cli.explain import explain

            return explain
        case "approve":
            from sandgate.cli.approve import approve

            return approve
        case "allow":
            from sandgate.cli.allow import allow

            return allow
        case "with":
            from sandgate.cli.with_grants import with_grants

            return with_grants
        case "trust":
            from sandgate.cli.trust import trust

            return trust
        case "host":
            from sandgate.cli.host import host

            return host
        case "ui":
            from sandgate.cli.ui import ui

            return ui
        case "log":
            from sandgate.cli.log import log

            return log
        case "diff":
            from sandgate.cli.diff import diff

            return diff
        case "undo":
            from sandgate.cli.undo import undo

            return undo
        case "rewind":
            from sandgate.cli.rewind import rewind

            return rewind
        case "restore":
            from sandgate.cli.undo import restore

            return restore
        case "verify":
            from sandgate.cli.verify import verify

            return verify
        case "sessions":
            from sandgate.cli.sessions import sessions

            return sessions
        case "stop":
            from sandgate.cli.sessions import stop

            return stop
        case "snapshot":
            from sandgate.cli.snapshot import snapshot

            return snapshot
        case "login":
            from sandgate.cli.login import login

            return login
        case "logout":
            from sandgate.cli.login import logout

            return logout
        case "mcp":
            from sandgate.mcp_server import mcp

            return mcp
        case "call":
            from sandgate.cli.call import call

            return call
    return None


class _Subcommands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_NAMES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _NAMES))
        for title, topic in _TOPICS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, summary in topic.items()])


@click.group(cls=_Subcommands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="sandgate %(version)s")
@click.pass_context
def sandgate(context: click.Context) -> None:
    """Run a coding agent's risky commands in a sandbox, and undo what they did."""
    if context.invoked_subcommand in _NEED_OWN_DAEMON:
        from sandgate.cli import older

        older.defer(context.invoked_subcommand)


def main() -> None:
    run(sandgate)


def run(command: click.Command) -> None:
    try:
        command(prog_name="sandgate")
    except (SandgateError, OSError) as error:
        click.echo(f"sandgate: {printable(str(error))}", err=True)
        sys.exit(1)
