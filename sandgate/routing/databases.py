"""Lets a database client run inside, once the user has allowed the port that it connects to."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from sandgate.config import hosts
from sandgate.network import rules
from sandgate.routing.model import Context, Need
from sandgate.shell.scan import Call


class Family(NamedTuple):
    programs: str
    port: int
    port_options: str = "-p --port"
    variables: tuple[str, str] = ("", "")
    """Those for the host and the port."""
    default_host: str = ""
    """Empty if it then uses a Unix socket, which a sandbox does not have."""
    passwords: str = ""
    """The variables, and the files in the home, that it may take a password from. A sandbox has neither."""


_FAMILIES = (
    Family(
        "psql pgcli pg_dump pg_dumpall pg_restore createdb dropdb createuser dropuser pgbench vacuumdb",
        5432,
        variables=("PGHOST", "PGPORT"),
        passwords="PGPASSWORD PGPASSFILE PGSERVICE .pgpass",
    ),
    Family(
        "mysql mycli mariadb mysqladmin mysqldump mysqlimport mariadb-dump mariadb-admin",
        3306,
        "-P --port",
        ("MYSQL_HOST", "MYSQL_TCP_PORT"),
        passwords="MYSQL_PWD .my.cnf .mylogin.cnf",
    ),
    Family("redis-cli valkey-cli", 6379, default_host="localhost", passwords="REDISCLI_AUTH"),
    Family(
        "mongo mongosh mongodump mongorestore mongoimport mongoexport", 27017, "--port", ("", ""), "localhost"
    ),
)
CLIENTS = {program: family for family in _FAMILIES for program in family.programs.split()}
_URL = re.compile(r"(?:--\w+=)?(?:postgres(?:ql)?|mysql|rediss?|mongodb)://([^/?]*@)?([^/?@]+)(?:[/?].*)?")


def runs_inside(call: Call, context: Context) -> bool:
    return _allowed_server(call, context) is not None


def needs(call: Call, context: Context, folders: Collection[str]) -> Iterator[Need]:
    if server := _allowed_server(call, context):
        note = f"undo does not reach the database at {server}, so what commands change there stays changed"
        yield Need(call, (), f"reach the database at {server}", asks=False, note=note)


def _allowed_server(call: Call, context: Context) -> hosts.HostEntry | None:
    family, network = CLIENTS[call.program], context.config.network
    assigned = dict(one.split("=", 1) for one in call.assignments)
    env = {**context.env, **assigned}
    if not context.adds_logins or any(re.search(r"\$(?!\$|\d)", one) for one in _connecting(call)):
        return None
    host = _option(call.words, "-h --host") or env.get(family.variables[0], "")
    port = _option(call.words, family.port_options) or env.get(family.variables[1], "")
    url = next(filter(None, map(_URL.fullmatch, call.words[1:])), None)
    if _lacks_password(family, context, assigned) and not (url and ":" in (url[1] or "")):
        return None
    if family.port == 3306 and host == "localhost":  # To MySQL's clients, that name means the Unix socket.
        return None
    try:
        host, named_port = hosts.split(url[2] if url else host or family.default_host)
        server = hosts.HostEntry(host, named_port or int(port or family.port))
    except ValueError:
        return None
    if not (context.view.shares_files or rules.is_localhost(host)):
        return None  # These clients know of no proxy, and only a local sandbox has a name server.
    is_open = any(entry.port == server.port for entry in rules.listed(network, host))
    return server if is_open else None


def _connecting(call: Call) -> list[str]:
    """Its variables and words, less the statements, in which a `$` means something else."""
    return [one for one in (*call.assignments, *call.words) if not re.search(r"\s", one)]


def _lacks_password(family: Family, context: Context, assigned: Mapping[str, str]) -> bool:
    sources = family.passwords.split()
    passed = {*assigned, *context.config.sandbox.pass_env}
    held = (
        name in context.env or (name[0] == "." and os.path.exists(context.home / name)) for name in sources
    )
    return passed.isdisjoint(sources) and any(held)


def _option(words: Sequence[str], names: str) -> str:
    for at, word in enumerate(words[1:], 1):
        for name in names.split():
            if word.startswith(name) and (len(name) == 2 or word[len(name) :][:1] in ("", "=")):
                return word[len(name) :].removeprefix("=") or "".join(words[at + 1 : at + 2])
    return ""
