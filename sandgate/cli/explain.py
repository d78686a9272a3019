"""`sandgate explain`."""

import shlex

import click
from rich.text import Text

from sandgate import client
from sandgate.base.text import printable
from sandgate.cli import output
from sandgate.hooks.agents import AGENTS

_COLOURS = {"host": "green", "sandbox": "cyan", "ask": "yellow", "deny": "red"}


@click.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@click.argument("command", nargs=-1, required=True)
@click.option(
    "--agent",
    type=click.Choice(list(AGENTS)),
    help="Whose own rules apply. Default: the last agent's here.",
)
@output.json_option
def explain(command: tuple[str, ...], agent: str | None, as_json: bool) -> None:
    """Show the verdict for each part of a command, and the rule behind it. Nothing is run."""
    report = client.call(
        "explain", command=command[0] if len(command) == 1 else shlex.join(command), agent=agent
    )
    if as_json:
        output.print_json(report)
        return
    output.console().print(_verdict(report["verdict"]) + f": {printable(report['reason'])}")
    if report["parts"]:
        click.echo()
        rows = ([_verdict(part["verdict"]), part["text"], part["rule"]] for part in report["parts"])
        output.print_table(("Verdict", "Part", "Rule"), rows)
    if not report["enabled"]:
        click.echo("\nRouting is off, so the hook leaves every command alone. `sandgate on` turns it on.")


def _verdict(name: str) -> Text:
    return Text.assemble((name, _COLOURS[name]))
