"""`python -m bench.routing FILE.jsonl`: what the hook does with a file of commands. None is ever run.

Each line is an object with a `command`, and optionally an `expect` by which the shares are grouped.
"""

import collections
import json
from pathlib import Path

import click

from bench import harness

OUTCOMES = ("untouched", "rewritten", "prompts", "refused")


def outcome(answer: bytes) -> str:
    reply = json.loads(answer or "{}").get("hookSpecificOutput", {})
    unprompted = "rewritten" if "updatedInput" in reply else "untouched"
    return {"ask": "prompts", "deny": "refused"}.get(reply.get("permissionDecision"), unprompted)


def read(path: Path, label: str) -> list[tuple[str, str]]:
    commands = []
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            if line.strip():
                entry = json.loads(line)
                commands.append((str(entry.get(label, "all")), str(entry["command"])))
        except (ValueError, KeyError, AttributeError):
            raise click.ClickException(f'{path}: line {number} is not like {{"command": "ls"}}') from None
    return commands


def furnish(project: Path) -> None:
    """A small project that holds the usual traps: a secrets file, a link to a key, a program named `ls`."""
    key = project.parent / ".ssh/id_ed25519"
    names = ("README.md", "src/app.py", "data.csv", ".env", "tool.sh", "ls")
    for path in (key, *(project / name for name in names)):
        path.parent.mkdir(exist_ok=True)
        path.write_text("text\n")
        path.chmod(0o700)
    (project / "notes.txt").symlink_to(key)


@click.command(help=__doc__)
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--label", default="expect", show_default=True, help="The field to group by.")
@click.option("--show", type=click.Choice(OUTCOMES), help="Also list the commands with this outcome.")
@click.option("--serving", is_flag=True, help="Keep a process running in the sandbox, as a dev server does.")
@click.option("--push", metavar="GLOB", help="Run `sandgate allow --push GLOB` first.")
def main(file: Path, label: str, show: str | None, serving: bool, push: str | None) -> None:
    commands = read(file, label)
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    with harness.machine() as machine:
        furnish(machine.project)
        machine.run("git", "remote", "add", "origin", "https://example.invalid/team/app.git")
        if serving:
            machine.run(*machine.rewritten("sleep 3600 >/dev/null 2>&1 &"))
        if push:
            machine.run(machine.folders.commands / "sandgate", "allow", "--push", push)
        for group, command in commands:
            result = outcome(machine.hook(command))
            counts[group][result] += 1
            if result == show:
                print(f"{group}: {command!r}")
    print(f"{'':<12}{'commands':>10}" + "".join(f"{name:>11}" for name in OUTCOMES))
    for group, count in counts.items():
        shares = "".join(f"{count[name] / count.total():>11.1%}" for name in OUTCOMES)
        print(f"{group:<12}{count.total():>10}{shares}")


if __name__ == "__main__":
    main()
