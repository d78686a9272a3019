"""`sandgate allow`."""

import os
from pathlib import Path

import click

from sandgate.base import folders
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.base.text import printable
from sandgate.cli import output
from sandgate.config import files, hosts
from sandgate.policy import grants
from sandgate.workspace import locate, writable

_SCHEMES = ("http", "https")


@click.command()
@click.argument("target", metavar="HOST[:PORT] | PATH")
@click.option("--write", is_flag=True, help="Let sandboxes change PATH too. Undo does not cover it.")
@output.json_option
def allow(target: str, write: bool, as_json: bool) -> None:
    """Open a host or a path to sandboxes, running ones included.

    A host is a name, *.DOMAIN or an address; a port of this machine is localhost:PORT. A path holds a
    slash, or starts with a dot or ~.
    """
    where = folders.current()
    if "://" not in target and (write or "/" in target or target.startswith((".", "~"))):
        section, key, value = "sandbox", "write" if write else "read", _path(target, where, write)
        said = f"Sandboxes can now {'read and change' if write else 'read'} {value}"
        said += ", which undo does not cover" if write else ""
    elif write:
        raise click.UsageError("--write goes with a path, not a host")
    else:
        section, key, value = "network", "allow", _host(target)
        said = f"Sandboxes can now reach {value}"
    files.add(where, section, key, value)
    if section == "network" and files.load(where).network.mode == "off":
        said = f'{value} is listed, but nothing is reached while network.mode is "off"'
    if as_json:
        output.print_json({"setting": f"{section}.{key}", "value": value, "file": str(where.config_file)})
    else:
        click.echo(printable(f"{said}. See {section}.{key} in {where.config_file}"))


def _host(target: str) -> str:
    scheme, is_url, rest = target.partition("://")
    try:
        entry = hosts.entry(rest.partition("/")[0].rpartition("@")[2] if is_url else target)
    except ValueError as error:
        every = '. For every public host, set network.mode to "public"' if target == "*" else ""
        raise SandgateError(f"{error}{every or '. Write it like example.org or localhost:5432'}") from None
    if is_url and scheme not in _SCHEMES:
        raise SandgateError(f"name the host alone, not a URL: sandgate allow {entry}")
    if target.partition(":")[0].isdigit():
        raise SandgateError(f"{target} is a number. For a port of this machine, write localhost:PORT")
    if "." not in target and os.path.lexists(target) and entry.host != "localhost":
        raise SandgateError(f"{target} could be a path or a host. Write ./{target} or {target}:PORT")
    return str(entry)


def _path(target: str, where: Folders, write: bool) -> str:
    path = os.path.join(os.getcwd(), os.path.expanduser(target))
    if refusal := grants.refusal(path, where, locate.find(Path.cwd(), where), write=write):
        raise SandgateError(refusal)
    return writable.resolve(path)[0]
