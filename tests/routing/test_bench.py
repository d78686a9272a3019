import json
import sys

from tests.world import CHECKOUT


def test_the_report_counts_what_the_real_hook_answers(world):
    commands = ["pwd", "cat notes.txt", "git push", "sandgate approve 1"]
    lines = "".join(json.dumps({"command": command, "kind": "sample"}) + "\n" for command in commands)
    report = [sys.executable, "-m", "bench.routing", world.write(world.root / "commands.jsonl", lines)]
    result = world.run(*report, "--label", "kind", "--show", "rewritten", cwd=CHECKOUT)
    shown, _, shares = result.stdout.splitlines()
    assert shown == "sample: 'cat notes.txt'"
    assert shares.split() == ["sample", "4", *["25.0%"] * 4]


def test_a_bad_line_is_named(world):
    path = world.write(world.root / "commands.jsonl", '{"command": "ls"}\nls\n')
    result = world.run(sys.executable, "-m", "bench.routing", path, cwd=CHECKOUT)
    assert result.returncode == 1 and "line 2" in result.stderr
