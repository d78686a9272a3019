"""The options of `sandbox_exec`. The daemon reads them, so that the client can stay thin."""

import math
import typing
from collections.abc import Mapping
from dataclasses import dataclass

import click

from sandgate import __version__
from sandgate.base.errors import SandgateError
from sandgate.config.network import Mode
from sandgate.config.sandbox import BACKEND_NAMES


@dataclass(frozen=True)
class Options:
    cmd: tuple[str, ...] = ()
    code: str | None = None
    file: str | None = None
    shell: bool = False
    argv: tuple[str, ...] = ()
    routed: str | None = None
    grant: str | None = None
    keep_alive: bool = False
    session: str | None = None
    reset: bool = False
    workspace: str | None = None
    backend: str | None = None
    snapshot: str | None = None
    timeout: float | None = None
    network: Mode | None = None
    env: tuple[str, ...] = ()
    pip: tuple[str, ...] = ()
    only: tuple[str, ...] = ()
    read_only: bool = False
    copy: bool = False
    keep_sandbox: bool = False
    result_file: str | None = None
    get: tuple[str, ...] = ()

    @property
    def programs(self) -> list[str]:
        """The names given with `--only`."""
        return [name.strip() for names in self.only for name in names.split(",")]

    @property
    def kept(self) -> bool:
        return self.keep_alive or self.session is not None or self.routed is not None

    @property
    def commands(self) -> int:
        return sum(
            (bool(self.cmd), self.code is not None, self.file is not None, self.shell, bool(self.argv))
        )


class Answered(Exception):
    """The options ask only for this text."""


@click.command(
    "sandbox_exec",
    add_help_option=False,
    options_metavar="[OPTIONS] (-c SHELL | --code PYTHON | --file PATH | --shell |",
    context_settings={"allow_interspersed_args": False, "terminal_width": 100},
)
@click.option("-c", "--cmd", multiple=True, metavar="SHELL", help="A shell command. Repeats are joined.")
@click.option("--code", metavar="PYTHON", help="Python code.")
@click.option("--file", metavar="PATH", help="A Python script, or any script with a #! line.")
@click.option("--shell", is_flag=True, help="An interactive terminal in this workspace's sandbox.")
@click.option("--keep-alive", is_flag=True, help="Reuse this workspace's sandbox, and leave it running.")
@click.option("--session", metavar="NAME", help="The same, with a named sandbox.")
@click.option("--reset", is_flag=True, help="End the kept sandbox: alone, or before the command.")
@click.option("--workspace", metavar="DIR", help="The folder to share. Default: the git top level, or here.")
@click.option("--backend", type=click.Choice(BACKEND_NAMES), help="Where to run it.")
@click.option("--from", "snapshot", metavar="SNAPSHOT", help="Start a remote sandbox from this snapshot.")
@click.option("--timeout", type=float, metavar="SECONDS", help="End the command after this long.")
@click.option("--network", type=click.Choice(typing.get_args(Mode)), help="What it can reach.")
@click.option("--env", multiple=True, metavar="NAME[=VALUE]", help="Set a variable, or pass a secret one.")
@click.option("--pip", multiple=True, metavar="REQUIREMENT", help="Install a Python package first.")
@click.option("--only", multiple=True, metavar="PROGRAM[,PROGRAM...]", help="Refuse any other program.")
@click.option("--read-only", is_flag=True, help="Let the command change nothing.")
@click.option("--copy", is_flag=True, help="Work on a throwaway copy of the workspace.")
@click.option("--keep-sandbox", is_flag=True, help="Keep that copy, and say where it is.")
@click.option("--get", multiple=True, metavar="PATH", help="Bring a file back from a copy or a remote.")
@click.option("--result-file", metavar="PATH", help="Write a receipt, with PATH.stdout and PATH.stderr.")
@click.option("--grant", hidden=True)
@click.option("--version", is_flag=True, help="Show the version.")
@click.option("-h", "--help", is_flag=True, help="Show this help.")
@click.argument("argv", nargs=-1, metavar="-- ARGV...)")
def definition(**_: object) -> None:
    """Run one command in a sandbox.

    The exit status is the command's own; 128+N for signal N; 124 after a timeout; 125 if Sandgate failed;
    126 if policy refused the command.
    """


def parse(arguments: list[str]) -> Options:
    if arguments[:1] == ["--routed"]:
        # Agents exempt this form from their own sandbox, so it must never take an option that loosens.
        read_only = arguments[1:2] == ["--read-only"]
        arguments = arguments[:1] + arguments[1 + read_only :]
        if grant := "".join(arguments[3:4]) if arguments[2:3] == ["--grant"] else None:
            arguments = arguments[:2] + arguments[4:]  # It names an offer, which only the hook can file.
        if len(arguments) < 4 or len(arguments) % 2 or set(arguments[2::2]) != {"-c"}:
            raise SandgateError("--routed takes a session and -c COMMAND, and no other option")
        return Options(cmd=tuple(arguments[3::2]), routed=arguments[1], grant=grant, read_only=read_only)
    # click takes a tenth of a warm call, so the commonest forms go without it.
    if len(arguments) == 3 and arguments[:2] == ["--keep-alive", "-c"]:
        return Options(cmd=(arguments[2],), keep_alive=True)
    if len(arguments) == 4 and arguments[::2] == ["--session", "-c"]:
        return _checked(Options(cmd=(arguments[3],), session=arguments[1]))
    if len(arguments) > 2 and arguments[:2] == ["--keep-alive", "--"]:
        return Options(argv=tuple(arguments[2:]), keep_alive=True)
    try:
        context = definition.make_context("sandbox_exec", list(arguments))
    except click.UsageError as error:
        raise SandgateError(f"{error.format_message().rstrip('.')}. See `sandbox_exec --help`") from None
    values = context.params
    if values.pop("help"):
        raise Answered(definition.get_help(context))
    if values.pop("version"):
        raise Answered(f"sandbox_exec {__version__}")
    return _checked(Options(**values))


def result_file(arguments: list[str]) -> str | None:
    """Where the receipt goes, read from arguments that `parse` rejected."""
    if arguments[:1] == ["--routed"]:
        return None
    context = definition.make_context(
        "sandbox_exec", list(arguments), resilient_parsing=True, ignore_unknown_options=True
    )
    path = context.params.get("result_file")
    return path if isinstance(path, str) else None


def variables(options: Options, env: Mapping[str, str]) -> dict[str, str]:
    """What `--env` asks for, given the caller's environment."""
    found = {}
    for variable in options.env:
        name, given, value = variable.partition("=")
        if not given and name not in env:
            raise SandgateError(f"--env {name}: that variable is not set. Export it, or write {name}=VALUE")
        found[name] = value if given else env[name]
    return found


def _checked(options: Options) -> Options:
    if options.commands > 1 or not (options.commands or options.reset):
        raise SandgateError("give one of -c, --code, --file, --shell or -- ARGV. See `sandbox_exec --help`")
    if options.timeout is not None and not (options.timeout > 0 and math.isfinite(options.timeout)):
        raise SandgateError(f"--timeout takes a number of seconds above 0, not {options.timeout:g}")
    if options.session is not None and not (
        0 < len(options.session) <= 100 and options.session.isprintable()
    ):
        raise SandgateError("--session takes a name of 1 to 100 printable characters")
    if any(not variable.partition("=")[0] for variable in options.env):
        raise SandgateError("--env takes NAME or NAME=VALUE, and the name is missing")
    if any(name.split() != [name] or "/" in name for name in options.programs):
        raise SandgateError("--only takes bare program names with commas between them, such as ls,cat")
    if options.copy and (options.kept or options.reset):
        raise SandgateError("--copy is for one command. Leave out --keep-alive, --session and --reset")
    if options.read_only and (options.pip or options.get):
        raise SandgateError("--pip and --get write files, which --read-only forbids. Leave one of them out")
    if options.keep_sandbox and not options.copy:
        raise SandgateError(
            "--keep-sandbox keeps the copy that --copy makes. Add --copy, or use --keep-alive"
        )
    if "" in (options.result_file, *options.get):
        raise SandgateError("--result-file and --get take a path, and it is empty")
    if (options.result_file or options.get) and not options.commands:
        raise SandgateError("--result-file and --get need a command. Add -c COMMAND")
    if options.result_file and options.shell:
        raise SandgateError("a terminal merges the streams that --result-file keeps apart. Use -c COMMAND")
    return options
