"""`sandgate allow`."""

from pathlib import Path

import click

from sandgate import client
from sandgate.base import folders
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.base.text import printable
from sandgate.cli import output
from sandgate.grants import Grant, naming, store
from sandgate.grants.store import Scope, StoredGrant
from sandgate.policy import allowing
from sandgate.workspace import locate


@click.command()
@click.argument("target", metavar="[HOST[:PORT] | PATH]", required=False)
@click.option("--write", is_flag=True, help="Let sandboxes change PATH too. Undo needs the supervisor there.")
@click.option("--env", metavar="NAME", help="Pass this variable in, although it looks secret.")
@click.option("--secret", metavar="NAME", help="Let sandboxes use this key without seeing it.")
@click.option("--to", multiple=True, metavar="HOST[:PORT]", help="Where that key is used.")
@click.option("--push", metavar="BRANCH-GLOB", help="Let new commits go to these branches unasked.")
@click.option("--project", is_flag=True, help="Only in this project.")
@click.option("--session", is_flag=True, help="Only until the agent that works here ends its session.")
@click.option("--remove", is_flag=True, help="Take the grant back.")
@click.option("--list", "listing", is_flag=True, help="Show every grant.")
@output.json_option
def allow(
    target: str | None,
    write: bool,
    env: str | None,
    secret: str | None,
    to: tuple[str, ...],
    push: str | None,
    project: bool,
    session: bool,
    remove: bool,
    listing: bool,
    as_json: bool,
) -> None:
    """Grant something to sandboxes, running ones included.

    A host is a name, *.DOMAIN or an address; a port of this machine is localhost:PORT. A path holds a
    slash, or starts with a dot or ~.
    """
    if sum(one is not None for one in (target, env, secret, push)) + listing != 1:
        raise click.UsageError("give one of HOST, PATH, --env, --secret, --push and --list")
    if write and (target is None or "://" in target):
        raise click.UsageError("--write goes with a path, not a host")
    if to and secret is None:
        raise click.UsageError("--to goes with --secret")
    if (project and session) or (listing and remove):
        raise click.UsageError(f"choose {'--list or --remove' if listing and remove else 'one scope'}")
    where = folders.current()
    scope: Scope = "session" if session else "project" if project else "always"
    holder = _holder(scope, where)
    if listing:
        return _list([one for one in store.listed(where) if holder in ("", one.holder)], as_json)
    if env is not None:
        grant = Grant("env", naming.variable(env))
    elif secret is not None:
        grant = Grant("secret", naming.variable(secret)) if remove else naming.secret(secret, to)
    elif push is not None:
        grant = naming.push(push)
    elif target and (write or naming.is_path(target)):
        grant = allowing.path(target, where, write=write, checked=not remove)
    else:
        grant = naming.host(target or "")
    entry = StoredGrant(grant, scope, holder)
    said = allowing.remove(where, entry) if remove else allowing.add(where, entry)
    output.print_json(report(where, entry)) if as_json else click.echo(printable(said))


def _holder(scope: Scope, where: Folders) -> str:
    if scope == "always":
        return ""
    if scope == "session":
        if (session := client.call("conversation")) is None:
            raise SandgateError("no agent is working in this project. Change to its folder, or use --project")
        return str(session)
    if (workspace := locate.find(Path.cwd(), where)) is None:
        raise SandgateError("this folder is in no project. Change to one, or leave out --project")
    return store.project_of(workspace)


def report(where: Folders, entry: StoredGrant) -> dict[str, object]:
    return {
        "kind": entry.grant.kind,
        "value": entry.grant.name,
        "to": entry.grant.to,
        "scope": entry.scope,
        "holder": entry.holder or None,
        "setting": ".".join(entry.setting) if entry.setting else None,
        "file": str(where.config_file) if entry.setting else store.location(where),
    }


def _list(entries: list[StoredGrant], as_json: bool) -> None:
    if as_json:
        output.print_json([report(folders.current(), entry) for entry in entries])
    elif not entries:
        click.echo("Nothing is granted.")
    else:
        rows = ([e.grant.kind, e.grant.name, " ".join(e.grant.to), f"{e.scope} {e.holder}"] for e in entries)
        output.print_table(("Kind", "Grant", "To", "Scope"), rows)
