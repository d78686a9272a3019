"""`sandgate doctor`."""

import contextlib
import os
import sys
from dataclasses import asdict
from pathlib import Path

import click
from rich.text import Text

from sandgate.base import folders
from sandgate.base.errors import ConfigError
from sandgate.base.text import printable
from sandgate.cli import output
from sandgate.installer import checks, machine

_STYLES = {"ok": "green", "warning": "yellow", "failed": "bold red"}


@click.command()
@output.json_option
@click.option("--fix", is_flag=True, help="First offer what a sandbox needs in order to start.")
@click.option("-y", "--yes", is_flag=True, help="With --fix: agree without being asked.")
def doctor(as_json: bool, fix: bool, yes: bool) -> None:
    """Run the installed hooks and a canary in the sandbox, and give the fix for each failure."""
    where, screen, rows = folders.current(), output.console(), []
    if fix:
        with contextlib.suppress(ConfigError):  # The first check reports it.
            machine.prepare(os.environ, where, yes=yes)
    for name, finding in checks.run(where, os.environ, Path.cwd()):
        rows.append({"check": name, **asdict(finding)})
        if not as_json:
            state = (f"{finding.state:8}", _STYLES[finding.state])
            screen.print(Text.assemble(state, (f"{name:10}", "bold"), printable(finding.detail)))
            if finding.fix:
                screen.print(f"{'':18}Fix: {printable(finding.fix)}")
    healthy = all(row["state"] != "failed" for row in rows)
    if as_json:
        output.print_json({"version": 1, "ok": healthy, "checks": rows})
    sys.exit(not healthy)
