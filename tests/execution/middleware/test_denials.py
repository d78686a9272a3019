import shlex
import socket
import sys
import tempfile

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
        "echo ${DEPLOY_TOKEN}": "sandgate allow --secret DEPLOY_TOKEN --to HOST",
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
    log = "touch: cannot touch '/usr/share/x': Read-only file system\nls: /var/log: No such file\n"
    world.write(world.project / "old.log", f"{log}KeyError: 'DEPLOY_TOKEN'\n")
    for command in (
        "cat missing.txt /no/such/file ~/missing",
        "ls / ~ .. /usr/bin/env /etc/passwd > /dev/null",
        "mkdir -p ~/.cache/tool; echo https://example.invalid/home/x; sed s/a/b/ /dev/null",
        "DEPLOY_TOKEN=local true",
        "cat > Dockerfile <<'E'\nRUN echo x > /etc/motd && ls /var/log\nE",
        "echo '<b>' | sed 's/<b>/x/'; echo /var/log >> list; grep -c /var/log list",
        "git commit -q --allow-empty -m 'Log to /var/log'; git config --global user.name",
        "cat .git/hooks/pre-commit.sample",
        "cat old.log",
        "touch new; git stash -qu; git stash pop -q; false",
        "grep -h Read-only old.log; false",
        "grep -rn DEPLOY_TOKEN . --include=*.log; echo DEPLOY_TOKEN",
        "cat > later.sh <<'E'\necho $DEPLOY_TOKEN > /etc/motd\nE",
        "if false; then echo x > /etc/never; fi",
        'mkdir -p "$PWD/deep/er" /usr/lib',
        "sleep 31.4159 & pgrep -f 'sleep 31.4159'; pkill -f 'sleep 31.4159'; lsof -i :1",
    ):
        assert notes(world.sh(command)) == [], command


@pytest.mark.parametrize("source", ["./tool", "./tool-1.0.0.tgz"])
@pytest.mark.slow
@pytest.mark.as_user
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
def test_a_worktree_is_removed_with_no_prompt_or_note_and_cannot_be_moved_silently(world, place):
    world.commit({".claude/notes.md": ""})
    assert world.through_hook(f"git worktree add -q {place}").returncode == 0
    (note,) = notes(world.through_hook(f"mv {place} {place}2"))
    assert "cannot be moved or removed" in note
    assert world.through_hook(f"git worktree add -q {place}3").returncode == 0
    for one in (place, f"{place}3"):  # The first has had its note.
        assert world.hook(f"git worktree remove {one}").permission == "allow"
        result = world.through_hook(f"git worktree remove {one} && git branch -D {one.split('/')[1]}")
        assert result.returncode == 0 and "cannot" not in result.stderr
        assert not (world.project / one).exists()
    result = world.through_hook(f"touch later; test ! -e {place}")
    assert (result.returncode, result.stderr) == (0, "")


def follow(world, note, command):
    """Do as the note says, as an agent whose user agrees. Returns how `command` then ends."""
    advice = note.rpartition(": ")[2].replace("COMMAND", shlex.quote(command))
    assert advice.startswith("sandgate ")
    result = world.through_hook(advice)
    assert result.returncode == 0, result.stderr
    return result if advice.startswith("sandgate host") else world.through_hook(command)


@pytest.mark.slow
@pytest.mark.parametrize(
    "script",
    [
        "import sys; sys.path.insert(0, '../lib'); import shared",
        "import os, sys; sys.path += [os.path.join(os.path.dirname(__file__), '..', 'lib')]; import shared",
        "import os; exec(open(os.path.expanduser('~/l' + 'ib/shared.py')).read())",
        "import os; open(os.path.expanduser('~/l' + 'ib/made'), 'w'); print('found')",
    ],
)
def test_a_script_that_needs_a_folder_beside_the_workspace_gets_a_fix_that_works(world, script):
    world.write(world.home / "lib/shared.py", "print('found')")
    world.write(world.project / "main.py", script)
    failed = world.through_hook("python3 main.py")
    assert failed.returncode == 1
    (note,) = notes(failed)
    assert follow(world, note, "python3 main.py").stdout == "found\n"


def test_a_script_that_reads_a_removed_variable_gets_a_fix_that_works(world):
    world.env["DEPLOY_TOKEN"] = "dummy"
    world.write(world.project / "main.py", "import os; print(os.environ.get('DEPLOY_TOKEN'))")
    silent = world.sh("python3 main.py")
    assert silent.stdout == "None\n"
    (note,) = notes(silent)
    assert note.endswith("sandgate allow --env DEPLOY_TOKEN")
    world.report("allow", "--env", "DEPLOY_TOKEN")
    result = world.sh("python3 main.py")
    assert (result.stdout, result.stderr) == ("dummy\n", "")


@pytest.mark.slow
@pytest.mark.parametrize(
    "search",
    ["pgrep -f {name}", "ps ax | grep [u]sers-{port}", "lsof -t -i :{port}", "ss -ltnp | grep :{port}"],
)
def test_a_search_for_the_users_own_server_gets_a_fix_that_works(world, search):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        server = world.start(sys.executable, "-c", "input()", f"users-{port}", pass_fds=[listener.fileno()])
    with server:
        command = search.format(name=f"users-{port}", port=port)
        unseen = world.sh(command)
        (note,) = notes(unseen)
        assert str(server.pid) in follow(world, note, command).stdout


@pytest.mark.slow
def test_a_socket_of_the_hosts_gets_a_fix_that_works(world):
    world.sh("true")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        tmux = ["tmux", "-S", f"{folder}/socket"]
        assert world.run(*tmux, "new", "-d", "-s", "mine").returncode == 0
        try:
            command = shlex.join([*tmux, "ls"])
            (note,) = notes(world.sh(command))
            assert follow(world, note, command).stdout.startswith("mine:")
        finally:
            world.run(*tmux, "kill-server")


def test_the_agents_own_server_is_not_taken_for_the_users(world):
    world.write(
        world.project / "serve.py", "import socket, time\ns = socket.create_server(('', 0))\ntime.sleep(600)"
    )
    listing = "lsof -Pan -i -p $! -Fn | grep -o '[0-9]*$' | sed -n '2,$p' | tail -1"
    port = world.sh(f"python3 serve.py >/dev/null 2>&1 & until {listing} | grep .; do sleep 0.1; done").stdout
    result = world.sh(f"kill $(lsof -t -i :{int(port)})")
    assert (result.returncode, result.stderr) == (0, "")


def test_without_a_supervisor_a_write_to_the_home_is_still_noticed(world):
    world.configure("sandbox.supervisor = false")
    (note,) = notes(world.sh("echo x > ../report.txt"))
    assert "private home" in note
