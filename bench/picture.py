"""`python -m bench.picture > docs/demo.svg`: the README's picture, from a real run."""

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
_STEPS = (
    ("agent", "rm -rf src notes.md ~/.ssh"),
    ("you", "ls . ~/.ssh"),
    ("you", "sandgate undo --yes"),
    ("you", "ls . src"),
)


def main() -> None:
    screen = Console(record=True, width=100, file=StringIO(), markup=False, highlight=False)
    with harness.machine() as machine:
        home = machine.folders.home
        machine.env["PATH"] = f"{machine.folders.commands}:{machine.env['PATH']}"
        for path in (".ssh/id_ed25519", "project/notes.md", "project/src/app.py", "project/src/db.py"):
            (home / path).parent.mkdir(exist_ok=True)
            (home / path).write_text("unsaved work\n" * 60)
        (machine.project / "README.md").touch()
        for who, command in _STEPS:
            screen.print(f"{who}$ {command}", style="bold red" if who == "agent" else "bold green")
            line = (
                shlex.join(machine.rewritten(command)) if who == "agent" else command.replace("ls ", "ls -C ")
            )
            done = subprocess.run(
                ["bash", "-c", f"exec 2>&1; {line}"],
                cwd=machine.project,
                env=machine.env,
                input=b"",
                capture_output=True,
            )
            for text in filter(None, done.stdout.decode().replace(str(home), "~").expandtabs().splitlines()):
                screen.print(text, style="yellow" if text.startswith("sandgate:") else None)
    sys.stdout.write(screen.export_svg(title="Sandgate", code_format=_SVG, unique_id="demo"))


if __name__ == "__main__":
    main()
