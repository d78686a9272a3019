import pytest

pytestmark = pytest.mark.sandbox


def notes(result):
    return [line for line in result.stderr.splitlines() if line.startswith("sandgate:")]


def test_each_cause_is_explained_once_whatever_the_status(world):
    world.write(world.home / "data/table.csv", "1")
    world.write(world.home / ".aws/credentials", "secret")
    world.env["DEPLOY_TOKEN"] = "dummy"
    cases = {
        "cat ~/data/table.csv 2>&1 | tail -1": f"sandgate allow {world.home}/data/table.csv",
        "cat $HOME/.aws/credentials 2>/dev/null; true": "sandgate host -c",
        "echo ${DEPLOY_TOKEN}": "sandbox.pass_env",
        "touch /usr/made 2>&1 | tail -1": "/usr/made is read-only",
        "(echo x > .git/hooks/pre-commit) 2>/dev/null; true": ".git/hooks is read-only",
        "echo x > ../report.txt": f"{world.home}/report.txt was written in the sandbox's private home",
    }
    for command, expected in cases.items():
        result = world.sh(command)
        assert result.returncode == 0
        (note,) = notes(result)
        assert expected in note
        assert notes(world.sh(command)) == []


def test_a_script_that_writes_beside_the_workspace_is_noticed(world):
    world.write(world.project / "export.sh", "mkdir ~/exports; echo x > ~/exports/table")
    (note,) = notes(world.sh("sh export.sh"))
    kept = note.partition(" at ")[2].partition(". ")[0]
    with open(f"{kept}/table") as table:
        assert table.read() == "x\n"


def test_ordinary_work_and_ordinary_failures_are_quiet(world):
    world.env["DEPLOY_TOKEN"] = "dummy"
    for command in (
        "cat missing.txt /no/such/file ~/missing",
        "ls / ~ .. /usr/bin/env /etc/passwd > /dev/null",
        "mkdir -p ~/.cache/tool; echo https://example.invalid/home/x; sed s/a/b/ /dev/null",
        "DEPLOY_TOKEN=local true",
        "cat .git/hooks/pre-commit.sample",
    ):
        assert notes(world.sh(command)) == [], command
