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
        "cat $HOME/.aws/credentials 2>/dev/null; true": "sandgate host --cmd",
        "echo ${DEPLOY_TOKEN}": "sandbox.pass_env",
        "touch /usr/made 2>&1 | tail -1": "/usr/made is read-only",
        "echo x > /etc/made; true": "/etc/made is read-only",
        "/bin/mkdir /opt/made; true": "/opt/made is read-only",
        "git config --global user.name Other": ".gitconfig was written in the sandbox's private home",
        "python3 - <<'E'\nimport os; os.path.exists('/var/log')\nE": "sandgate allow /var/log",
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
        "cat > Dockerfile <<'E'\nRUN echo x > /etc/motd && ls /var/log\nE",
        "echo '<b>' | sed 's/<b>/x/'; echo /var/log >> list; grep -c /var/log list",
        "git commit -q --allow-empty -m 'Log to /var/log'; git config --global user.name",
        "cat .git/hooks/pre-commit.sample",
    ):
        assert notes(world.sh(command)) == [], command


@pytest.mark.parametrize("source", ["./tool", "./tool-1.0.0.tgz"])
def test_a_global_install_with_the_systems_npm_gets_a_fix_that_works(world, source):
    world.env |= {"PATH": "/usr/local/bin:/usr/bin:/bin", "npm_config_offline": "true"}
    world.env["npm_config_update_notifier"] = "false"
    world.write(world.project / "tool/package.json", '{"name": "tool", "version": "1.0.0", "bin": "main.js"}')
    world.write(world.project / "tool/main.js", "#!/usr/bin/env node\nconsole.log('ran')")
    assert world.run("tar", "czf", "tool-1.0.0.tgz", "tool").returncode == 0
    (note,) = notes(world.sh(f"npm install -g {source} 2>&1 | tail -30"))
    assert world.sh(note.rpartition(": ")[2].replace("PACKAGE", source)).returncode == 0
    assert world.sh("tool").stdout == "ran\n"


@pytest.mark.parametrize("place", [".worktrees/x", "../x"])
def test_a_worktree_is_removed_after_a_prompt_and_cannot_be_moved_silently(world, place):
    world.commit({".claude/notes.md": ""})
    assert world.through_hook(f"git worktree add -q {place}").returncode == 0
    (note,) = notes(world.through_hook(f"mv {place} {place}2"))
    assert "cannot be moved or removed" in note
    assert world.hook(f"git worktree remove {place}").permission == "ask"
    assert world.through_hook(f"git worktree remove {place}").returncode == 0
    assert not (world.project / place).exists()
    result = world.through_hook(f"touch later; test ! -e {place}")
    assert (result.returncode, result.stderr) == (0, "")
