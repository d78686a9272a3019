"""Turns what the caller asked to run into the program and arguments that the guest starts."""

import os
import shlex
import stat
from pathlib import Path

from sandgate.base import safefs, secrets
from sandgate.base.errors import Refused, SandgateError
from sandgate.base.folders import within
from sandgate.execution.options import Options
from sandgate.sessions.command import MAX_COMMAND, Command
from sandgate.workspace import writable

_PIECE = 30_000
"""Characters that always fit in one argument, which the kernel holds to 128 KiB."""


def describe(options: Options) -> str:
    """The command as text, for logs and notes. Refuses one that is too large."""
    if options.cmd:
        text = "".join(options.cmd)
    elif options.argv:
        text = shlex.join(options.argv)
    else:
        text = "(interactive shell)" if options.shell else options.code or options.file or ""
    if len(text) > _PIECE and len(os.fsencode(text)) > MAX_COMMAND:
        raise Refused("the command is over 1 MiB. Write large content to a file, and name the file")
    return text


def choose(command: Command, options: Options, cwd: Path) -> None:
    """Set `command.argv`, once the sandbox's environment is known. `cwd` is the caller's folder."""
    if options.code is not None and options.kept and not options.read_only:  # The kernel can write.
        _in_kernel(command, options)
        return
    if options.cmd:
        command.argv = shell_command(shell(command), command.text)
    elif options.shell:
        command.argv = [shell(command), "-i"]
        command.start.terminal = True
    elif options.code is not None and len(options.code) <= _PIECE:
        command.argv = [python(command), "-u", "-c", options.code]
    elif options.code is not None:
        command.argv = [python(command), "-u", ""]
        _send_script(command, "code.py", os.fsencode(options.code))
    elif options.file is not None:
        _file(command, cwd / options.file)
    else:
        command.argv = list(options.argv)
    if options.pip:
        script = _install_script(command, options.pip)
        command.argv = ["/bin/sh", "-c", script, python(command), *command.argv]


def shell(command: Command) -> str:
    """The caller's, if it is one that agents write commands for."""
    path = command.env.get("CLAUDE_CODE_SHELL") or command.env.get("SHELL", "")
    return path if os.path.basename(path) in ("bash", "zsh") and os.access(path, os.X_OK) else "bash"


def python(command: Command) -> str:
    """The active environment's interpreter, else the project's, else the one on PATH."""
    project = _project_python(command)
    return project if command.capabilities.shares_files and os.path.exists(project) else "python3"


def _project_python(command: Command) -> str:
    active = "VIRTUAL_ENV" in command.env or command.env.get("CONDA_DEFAULT_ENV", "base") != "base"
    return "" if active else f"{command.policy.workspace.root}/.venv/bin/python"


def _in_kernel(command: Command, options: Options) -> None:
    """The guest looks for the project's interpreter, which may exist in a remote sandbox alone."""
    project = _project_python(command)
    command.argv = [python(command), "-u", "-c", command.text]
    command.start.kernel = {
        "code": command.text,
        "python": "python3",
        "project_python": project and os.path.relpath(project, os.path.realpath(command.cwd)),
        "asked": [variable.partition("=")[0] for variable in options.env],
        "first": ["/bin/sh", "-c", _install_script(command, options.pip), None] if options.pip else [],
    }


def check_requirements(requirements: tuple[str, ...]) -> None:
    if requirements:
        from packaging.requirements import InvalidRequirement, Requirement

        for requirement in requirements:
            try:
                Requirement(requirement)
            except InvalidRequirement:
                raise SandgateError(
                    f"--pip takes a PEP 508 requirement such as 'requests>=2', not {requirement!r}"
                ) from None


def shell_command(program: str, text: str, first: str = "") -> list[str]:
    """`first` is a script to read beforehand. Its aliases apply, since `eval` parses the text after it."""
    if not first and len(text) <= _PIECE:
        return [program, "-c", "--", text] if text.startswith(("-", "+")) else [program, "-c", text]
    start = f". {shlex.quote(first)} 2>/dev/null; " if first else ""
    if len(quoted := shlex.quote(text)) <= _PIECE:
        return [program, "-c", f"{start}eval {quoted}"]
    pieces = [text[at : at + _PIECE] for at in range(0, len(text), _PIECE)]
    joined = "".join(f"${{{number}}}" for number in range(1, len(pieces) + 1))
    return [program, "-c", f'{start}eval "set --; {joined}"', program, *pieces]


def _file(command: Command, given: Path) -> None:
    folder, links = writable.resolve(str(given.parent))
    path, root = os.path.join(folder, given.name), command.policy.workspace.root
    inside = within(path, root)
    known = writable.places(command.policy.folders) | {str(root)}
    if not inside and any(writable.covers(known, link) for link, _ in links):
        raise Refused(f"--file {given} leaves the workspace through a link. Name the file by its real path")
    try:
        if within(path, "/proc") or within(path, "/dev/fd") or not stat.S_ISREG(os.lstat(path).st_mode):
            raise SandgateError(
                f"--file takes a regular file, and {given} is not one. Name the script itself"
            )
        with open(safefs.open_regular(path), "rb") as file:
            data = file.read(256 if inside else MAX_COMMAND + 1)
    except OSError as error:
        raise SandgateError(f"--file {given}: {error.strerror}. Check the path") from None
    if len(data) > MAX_COMMAND:
        raise Refused(f"--file {given} is over 1 MiB. Move it into the workspace")
    interpreter = os.fsdecode(data[2:256].partition(b"\n")[0]).split(None, 1) if data[:2] == b"#!" else []
    by_name = [shell(command)] if given.suffix in (".sh", ".bash") else [python(command), "-u"]
    command.argv = [*([word.strip() for word in interpreter] or by_name), path]
    if not inside:
        _send_script(command, given.name, data)


def _send_script(command: Command, name: str, data: bytes) -> None:
    """The guest writes it to a temporary file, whose path replaces the last argument."""
    command.start.script = {"name": name, "text": data.decode("latin-1"), "index": -1}


def _install_script(command: Command, requirements: tuple[str, ...]) -> str:
    """Shell text that installs them with the interpreter `$0`, then runs its arguments."""
    index = secrets.without_logins(command.policy.config.sandbox.pip_index)
    wanted = shlex.join(["--quiet", *([f"--index-url={index}"] if index else []), "--", *requirements])
    # An environment made by uv has no pip. The system's Python may be marked as externally managed, but
    # here the package can only land in the sandbox's own home.
    return f"""
        if ! "$0" -m pip --version >/dev/null 2>&1 && command -v uv >/dev/null; then
            uv pip install --python "$0" {wanted}
        else
            PIP_BREAK_SYSTEM_PACKAGES=1 PIP_ROOT_USER_ACTION=ignore PIP_NO_WARN_SCRIPT_LOCATION=0 \\
                "$0" -m pip install --disable-pip-version-check {wanted}
        fi >&2 </dev/null || {{ echo "sandgate: --pip failed, so the command was not run" >&2; exit 125; }}
        exec "$@"
    """
