"""`python -m bench.picture > docs/demo.svg`: the README's picture, from a real run."""

import json
import shlex
import subprocess
import sys
from io import StringIO

from rich.console import Console

from bench import harness

_SVG = """\
<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
.{unique_id}-matrix {{ font: {char_height}px Menlo, Consolas, "DejaVu Sans Mono", monospace; }}
.{unique_id}-title {{ font: bold 18px sans-serif; }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">
{backgrounds}<g class="{unique_id}-matrix">{matrix}</g></g>
</svg>
"""
_PROMPT = "Tidy up the project"
_AGENT = ("rm -rf src notes.md ~/.ssh", "git add -A && git commit -qm Tidy")
_YOU = ("echo 'my own idea' > todo.txt", "sandgate rewind --yes", "ls . ~/.ssh")


def main() -> None:
    screen = Console(record=True, width=104, file=StringIO(), markup=False, highlight=False)
    with harness.machine() as machine:
        home = machine.folders.home

        def show(output: str) -> None:
            for text in filter(None, output.replace(str(home), "~").expandtabs().splitlines()):
                screen.print(text, style="yellow" if text.lower().startswith("sandgate:") else None)

        def run(line: str) -> None:
            argv = ["bash", "-c", f"exec 2>&1; {line}"]
            done = subprocess.run(argv, cwd=machine.project, env=machine.env, input=b"", capture_output=True)
            show(done.stdout.decode())

        def send(event: str, **fields: str) -> None:
            call = {"hook_event_name": event, "session_id": "bench", "cwd": str(machine.project), **fields}
            answer = machine.run(machine.folders.hook, "claude", stdin=json.dumps(call).encode())
            show(json.loads(answer or "{}").get("systemMessage", ""))

        _furnish(machine)
        screen.print(f"> {_PROMPT}", style="bold")
        send("UserPromptSubmit", prompt=_PROMPT)
        for command in _AGENT:
            screen.print(f"agent$ {command}", style="bold red")
            run(shlex.join(machine.rewritten(command)))
        send("Stop")
        for command in _YOU:
            screen.print(f"you$ {command}", style="bold green")
            run(command.replace("ls ", "ls -C "))
    sys.stdout.write(screen.export_svg(title="Sandgate", code_format=_SVG, unique_id="demo"))


def _furnish(machine: harness.Machine) -> None:
    """A key, and a project in which only `src` is committed."""
    home = machine.folders.home
    machine.env["PATH"] = f"{machine.folders.commands}:{machine.env['PATH']}"
    (home / ".gitconfig").write_text("[user]\nname = You\nemail = you@example.invalid\n")
    for path in (".ssh/id_ed25519", "project/notes.md", "project/src/app.py"):
        (home / path).parent.mkdir(exist_ok=True)
        (home / path).write_text(f"{path}\n" * 20)
    machine.run("sh", "-c", "git add src && git commit -qm Start")


if __name__ == "__main__":
    main()
