"""Turns, edits and rewind, through the hook and real sandboxes, with the user at work beside the agent."""

import contextlib
import json
import os
import signal
import socket
import sqlite3

import pytest

from sandgate import client
from tests import payloads
from tests.trees import listing
from tests.world import wait_for

pytestmark = [pytest.mark.sandbox, pytest.mark.slow]
TEXT = "".join(f"line {number}\n" for number in range(1, 10))


class Chat:
    """One conversation, as Claude Code reports it to the hook."""

    def __init__(self, world, name="conversation"):
        self.world, self.name = world, name

    def send(self, event, *entry, **fields):
        payload = {"hook_event_name": event, "session_id": self.name, "cwd": str(self.world.project)}
        result = self.world.send(payload | fields, "claude", *entry)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout or "{}")

    def prompt(self, text, *entry):
        """Returns what the model is told."""
        output = self.send("UserPromptSubmit", *entry, prompt=text)
        return output.get("hookSpecificOutput", {}).get("additionalContext")

    def stop(self):
        """Returns what the user is told."""
        return self.send("Stop").get("systemMessage")

    @contextlib.contextmanager
    def editing(self, name, outcome="PostToolUse"):
        path = self.world.project / name
        call = {
            "tool_name": "Edit",
            "tool_input": {"file_path": str(path)},
            "tool_use_id": os.urandom(4).hex(),
        }
        self.send("PreToolUse", **call)
        yield path
        if outcome:
            self.send(outcome, **call)

    def write(self, name, text):
        with self.editing(name) as path:
            self.world.write(path, text)

    def edit(self, name, old, new):
        with self.editing(name) as path:
            replace(path, old, new)

    def run(self, command, **options):
        result = self.world.through_hook(command, session=self.name, **options)
        assert result.returncode == 0, result.stderr


@pytest.fixture
def chat(world):
    world.commit({"a.txt": TEXT, "b.txt": TEXT})
    return Chat(world)


def replace(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def rewind(world, turn=None, **options):
    return client.call("rewind", world.env, root=str(world.project), turn=turn, **{"apply": True} | options)


def ask(world, verb, **options):
    return client.call(verb, world.env, root=str(world.project), **options)


def kill_daemon(world):
    os.kill(world.report("status")["daemon"]["pid"], signal.SIGKILL)


def test_edits_commands_and_a_commit_go_back_in_one_step_and_come_again(world, chat):
    before = listing(world.project)
    assert chat.prompt("Change it.\n\x1b[2JUse API_KEY=abc123 " + "and so on " * 20) is None
    chat.edit("a.txt", "line 1", "first")
    chat.run("sed -i s/first/second/ a.txt")
    chat.edit("a.txt", "second", "third")
    chat.write("new/deep/c.txt", "new\n")
    chat.run("git add -A && git commit -qm mine && git checkout -qb topic")
    assert chat.stop() is None
    chat.prompt("What did you do?")
    after = listing(world.project)

    assert "Edit new/deep/c.txt" in world.sandgate("log").stdout
    turns = world.sandgate("log", "--turns").stdout
    assert "Use API_KEY=*** and so on" in turns and "\x1b" not in turns and len(turns) < 300
    shown = world.sandgate("diff", "--turn", "1").stdout
    assert "-line 1\n+third\n" in shown and "second" not in shown
    planned = world.sandgate("rewind")
    assert planned.returncode == 1 and "sandgate rewind 1 --yes" in planned.stderr
    assert "remove     new/deep/c.txt" in planned.stdout and listing(world.project) == after

    done = world.report("rewind", "--yes")
    assert listing(world.project) == before
    told = chat.prompt("Try again")
    assert "a.txt, new/deep/c.txt" in told and "commits" in told and "Change it." in told
    assert "no turn has changes left" in world.sandgate("rewind").stderr
    assert chat.prompt("Go on") is None

    world.report("undo", str(done["undo_id"]), "--yes")
    assert listing(world.project) == after
    assert "a.txt" in chat.prompt("It is back")
    assert rewind(world)["turn"] == 1 and listing(world.project) == before


def test_the_users_changes_stay_and_a_clash_needs_force(world, chat):
    a, b = world.project / "a.txt", world.project / "b.txt"
    chat.prompt("One")
    chat.edit("a.txt", "line 1", "agent 1")
    chat.edit("b.txt", "line 1", "agent 1")
    replace(a, "line 5", "mine 5")
    world.write(world.project / "mine.txt", "mine\n")
    chat.prompt("Two")
    chat.run("sed -i 's/line 9/agent 9/' a.txt && git add a.txt && git commit -qm agent")
    replace(a, "line 8", "mine 8")
    replace(b, "agent 1", "mine 1")
    world.git("status")
    world.git("branch", "kept")

    done = rewind(world, 1)

    assert a.read_text() == TEXT.replace("line 5", "mine 5").replace("line 8", "mine 8")
    assert {"path": "a.txt", "action": "merge"} in done["steps"]
    assert [one["path"] for one in done["refused"]] == ["b.txt"] and "mine 1" in b.read_text()
    assert world.git("log", "--format=%s") == "change\n"
    assert world.git("log", "--format=%s", "kept") == "agent\nchange\n"
    assert not rewind(world, 1, force=True)["refused"]
    assert b.read_text() == TEXT and (world.project / "mine.txt").exists()
    assert a.read_text() == TEXT.replace("line 5", "mine 5").replace("line 8", "mine 8")
    world.git("fsck", "--strict")


def test_an_edit_goes_ahead_unrecorded_when_the_history_is_stuck(world, chat):
    chat.write("a.txt", "first\n")
    ask(world, "history")
    [index] = world.folders.state.glob("history/*/index.sqlite")
    with contextlib.closing(sqlite3.connect(index, timeout=30)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        world.write(world.project / "b.txt", "mine\n")
        with chat.editing("a.txt") as path:
            holder.rollback()
            path.write_text("second\n")
    kinds = [one["kind"] for one in ask(world, "records") if one["command"] == "Edit a.txt"]
    assert sorted(kinds) == ["edit", "unrecorded"]


def test_a_refused_or_failed_edit_leaves_the_users_change_theirs(world, chat):
    chat.prompt("One")
    for name, outcome in (("a.txt", None), ("b.txt", "PostToolUseFailure")):
        with chat.editing(name, outcome) as path:
            replace(path, "line 1", "mine")
    with chat.editing("a.txt") as path:
        kill_daemon(world)
        replace(path, "line 9", "agent")
        ask(world, "history")

    assert [one["command"] for one in ask(world, "records", turn=1)] == ["Edit a.txt"]
    assert ask(world, "revert", record=None, apply=True)["kind"] == "edit"
    assert {(world.project / name).read_text() for name in ("a.txt", "b.txt")} == {
        TEXT.replace("line 1", "mine")
    }


def test_rewinding_steps_back_past_an_undo_and_leaves_another_conversation(world, chat):
    other = Chat(world, "other")
    chat.prompt("One")
    chat.prompt("One", "--plugin")  # The hook is installed twice.
    chat.edit("a.txt", "line 1", "one")
    other.prompt("Elsewhere")
    other.edit("a.txt", "line 9", "other")
    chat.prompt("Two")
    chat.edit("a.txt", "one", "two")
    chat.edit("a.txt", "two", "undone")
    ask(world, "revert", record=None, apply=True)
    chat.edit("a.txt", "two", "three")

    assert rewind(world)["turn"] == 3
    done = rewind(world, 1)

    assert (world.project / "a.txt").read_text() == TEXT.replace("line 9", "other")
    assert [one["prompt"] for one in done["other_turns"]] == ["Elsewhere"]
    assert [bool(one["rewound_by"]) for one in ask(world, "turns")] == [True, False, True]
    with pytest.raises(Exception, match="no turn 9"):
        rewind(world, 9)
    with pytest.raises(Exception, match="changed since that plan"):
        rewind(world, 2, shown=done["plan"])


def test_it_names_what_it_cannot_take_back_and_covers_other_worktrees(world, chat):
    tree, remote = world.home / "tree", world.project / "remote.git"
    world.write(world.project / ".git/info/exclude", "remote.git\n")
    world.git("init", "-q", "--bare", remote)
    world.git("remote", "add", "origin", remote)
    world.git("worktree", "add", "-q", tree)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        world.configure(f'[network]\nallow = ["localhost:{port}"]\n[undo]\nskip = ["remote.git"]\n')
        world.write(world.project / "ship.sh", "git commit -qam shipped && git push -q origin main\n")
        chat.prompt("Ship it")
        chat.edit("a.txt", "line 1", "agent")
        chat.run("sh ship.sh")
        chat.run(f"curl -sm 0.5 localhost:{port}; true")
    chat.write(world.home / "outside.txt", "far\n")
    chat.edit(tree / "a.txt", "line 1", "agent")
    chat.run("rm b.txt", cwd=tree, env={"CLAUDE_PROJECT_DIR": str(world.project)})
    chat.run(f"touch {tree}/c.txt")
    for command in ("sandgate rewind --yes", "sudo true"):
        assert world.hook(command).permission == "ask"
    wait_for(lambda: ask(world, "records")[-1]["command"] == "sudo true")

    done = rewind(world)

    reasons = "\n".join(f"{one['command']}: {one['reason']}" for one in done["irreversible"])
    assert "ship.sh: it pushed to origin/main" in reasons and f"connected to localhost:{port}" in reasons
    assert "outside.txt: it wrote outside" in reasons and "sudo true: if it was approved" in reasons
    assert "sandgate rewind" not in reasons
    assert world.git("log", "--format=%s", "main") == "change\n"
    assert world.git("log", "--format=%s", "origin/main") == "shipped\nchange\n"
    assert not world.git("status", "--porcelain", cwd=tree)
    ask(world, "revert", record=done["undo_id"], apply=True)
    assert sorted(os.listdir(tree)) == [".git", "a.txt", "c.txt"]


def test_a_running_server_does_not_stop_it_and_the_users_rows_stay(world, chat):
    def execute(statement):
        with contextlib.closing(sqlite3.connect(world.project / "dev.db")) as database, database:
            return database.execute(statement).fetchall()

    execute("CREATE TABLE notes (text)")
    chat.prompt("Serve and migrate")
    command = payloads.shell_call("claude", "touch served; echo up; read go", world.project)
    routed = payloads.Reply("", world.send(command)).command
    with world.start("sh", "-c", routed) as server:
        assert server.stdout.readline() == b"up\n"
        execute("INSERT INTO notes VALUES ('mine')")
        chat.run("python3 -c \"import sqlite3; sqlite3.connect('dev.db').execute('DROP TABLE notes')\"")
        done = rewind(world)
        assert "no turn has changes left" in world.sandgate("rewind").stderr
        server.communicate(b"\n")

    assert "still running" in done["irreversible"][0]["reason"] and not done["refused"]
    assert execute("SELECT * FROM notes") == [("mine",)] and not (world.project / "served").exists()


def test_a_rewind_cut_short_by_kill_is_finished(world, chat):
    for index in range(1000):
        world.write(world.project / f"many/{index % 20}/{index}", str(index))
    chat.prompt("Clean up")
    chat.write("z.txt", TEXT)
    world.write(world.project / "zz.txt", TEXT)
    chat.edit("zz.txt", "line 1", "agent")
    chat.run("rm -r many")
    replace(world.project / "zz.txt", "line 9", "mine")
    daemon = world.report("status")["daemon"]["pid"]
    with world.start(world.folders.commands / "sandgate", "rewind", "--yes") as rewinding:
        while not (world.project / "many/0/0").exists():
            assert rewinding.poll() is None
        os.kill(daemon, signal.SIGKILL)

    assert "many/0/0" in chat.prompt("And now?")
    assert ask(world, "turns")[0]["rewound_by"] and len(listing(world.project / "many")) == 1020
    assert (world.project / "zz.txt").read_text() == TEXT.replace("line 9", "mine")
    assert not (world.project / "z.txt").exists()


def test_the_user_hears_of_destroyed_work_and_not_of_ordinary_edits(world, chat):
    world.write(world.project / "notes.md", TEXT + "more\n")
    replace(world.project / "a.txt", "line 1", "mine")
    chat.prompt("Edit")
    chat.edit("a.txt", "line 2", "agent")
    chat.write("scratch.txt", "temporary\n")
    chat.run("mv notes.md moved.md && rm b.txt")
    assert chat.stop() is None
    chat.prompt("Drop your own file")
    chat.run("rm scratch.txt")
    assert chat.stop() is None

    replace(world.project / "a.txt", "line 3", "mine")
    chat.prompt("Reset")
    chat.run("git checkout a.txt")
    assert chat.stop().endswith("unsaved work in a.txt. To take it back: sandgate rewind 3")
    world.write(world.project / "ideas.md", TEXT + "ideas\n")
    chat.prompt("Overwrite")
    chat.write("ideas.md", "nothing\n")
    assert chat.stop().endswith("unsaved work in ideas.md. To take it back: sandgate rewind 4")


def test_without_a_supervisor_edits_and_commands_still_rewind(world, chat):
    world.configure("[sandbox]\nsupervisor = false\n")
    chat.prompt("One")
    with chat.editing("b.txt", outcome=None):
        pass
    chat.edit("a.txt", "line 1", "agent")
    replace(world.project / "a.txt", "line 5", "mine")
    chat.run("sed -i s/agent/again/ a.txt && rm b.txt")

    assert not rewind(world)["refused"]
    assert (world.project / "a.txt").read_text() == TEXT.replace("line 5", "mine")
    assert (world.project / "b.txt").read_text() == TEXT
