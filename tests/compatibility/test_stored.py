"""What each release stored, as its user sees it after an upgrade."""

import contextlib
import json
from pathlib import Path
from unittest import mock

import pytest

from sandgate.network import refusals
from tests.backends.standins.e2b import Cube
from tests.compatibility import archive, scenarios
from tests.compatibility.scenarios import succeed

pytestmark = pytest.mark.sandbox


def test_config_applies_and_a_trusted_file_stays_trusted_until_it_changes(upgraded):
    world = upgraded(scenarios.config)
    denied = world.hook("terraform destroy")
    assert (denied.verdict, "the user's rule" in denied.reason) == ("deny", True)
    result = world.sh("cat private.txt; echo $PROJECT_TOKEN", env={"PROJECT_TOKEN": "passed"})
    assert result.stdout == "passed\n"
    succeed(world.sandgate("allow", "more.example.invalid"))
    text = world.folders.config_file.read_text()
    assert all(
        part in text for part in ("A comment of the user's", "api.example.invalid:443", "more.example")
    )
    succeed(world.exec("--reset"))
    world.write(world.project / ".sandgate.toml", '[sandbox]\npass_env = ["OTHER_TOKEN"]\n')
    assert "sandgate trust" in world.sh("true").stderr


def test_history_lists_diffs_and_undoes(upgraded):
    world = upgraded(scenarios.history)
    log = world.report("log")
    for old in world.told["log"]:
        new = next(record for record in log if record["id"] == old["id"])
        assert {key: new[key] for key in old} == old
    assert [record["verdict"] for record in log if record["command"] == "sudo true"] == ["ask"]

    edit, commit, removal, _ = (str(record["id"]) for record in log if record["kind"] == "command")
    assert "-first\n+second\n" in succeed(world.sandgate("diff", edit)).stdout
    assert str(world.report("undo", "--yes")["id"]) == removal
    script = world.project / "src/removed.sh"
    assert (script.read_text(), script.stat().st_mode & 0o777) == ("echo removed\n", 0o755)
    assert world.git("log", "--format=%s") == "second\nchange\n"
    succeed(world.sandgate("undo", commit, "--yes"))
    assert world.git("log", "--format=%s") == "change\n"
    succeed(world.sandgate("undo", edit, "--yes"))
    assert (world.project / "edited.txt").read_text() == "first\n"
    assert not (world.project / "link").is_symlink()
    assert (world.project / "by-hand.txt").read_text() == "the user's\n"


@pytest.mark.slow
def test_history_goes_on_and_an_undo_can_be_taken_back(upgraded):
    world = upgraded(scenarios.history)
    succeed(world.sh("touch later.txt"))
    undo = next(record["id"] for record in world.told["log"] if record["kind"] == "undo")
    succeed(world.sandgate("undo", undo, "--yes"))
    assert (world.project / "undone.txt").read_text() == "regretted\n"
    succeed(world.sandgate("restore", "edited.txt", "--at", world.told["log"][0]["id"]))
    assert (world.project / "edited.txt").read_text() == "first\n"
    later = next(record for record in world.report("log") if record["command"] == "touch later.txt")
    assert later["id"] > undo and [change["path"] for change in later["changes"]] == ["later.txt"]


def test_a_receipt_verifies_and_only_in_its_own_place(upgraded):
    world = upgraded(scenarios.receipts)
    report = world.report("verify", "receipt.json")
    assert (report["valid"], report["sealed"], report["receipt"]["exit_code"]) == (True, True, 3)
    for older in (world.project / "older").iterdir():
        older.replace(world.project / older.name)
    result = world.sandgate("verify", "receipt.json")
    assert (result.returncode, "another run" in result.stderr) == (1, True)


@pytest.mark.slow
def test_a_kept_copy_stays_where_the_user_was_told(upgraded):
    world = upgraded(scenarios.copies)
    succeed(world.exec("--copy", "-c", "test ! -e made.txt"))
    world.close()
    copy = Path(world.told["copy"])
    assert [(copy / name).read_text() for name in ("original.txt", "made.txt")] == ["original\n", "made\n"]


def test_routed_and_stored_commands_still_run_in_their_session(upgraded):
    world = upgraded(scenarios.sessions)
    for kind in ("routed", "stored"):
        succeed(world.run("bash", "-c", world.told[kind]))
        assert (world.project / f"{kind}.txt").exists()
    assert [(found["owner"], found["name"]) for found in world.report("sessions")] == [
        ("claude", "conversation")
    ]


@pytest.mark.slow
def test_a_named_session_keeps_its_home_and_its_spent_budget(upgraded):
    world = upgraded(scenarios.sessions)
    log = world.folders.state / "host-calls.log"
    earlier = log.read_text()
    command = "cat ~/note; sandgate call greet name=second; sandgate call greet name=third"
    result = world.exec("--session", "named", "-c", command)
    assert (result.returncode, result.stdout) == (126, "kept\nhello second\n")
    assert "greet" in earlier and log.read_text().startswith(earlier)


@pytest.mark.slow
def test_a_folder_that_a_sandbox_could_write_still_supplies_no_program(upgraded):
    world = upgraded(scenarios.sessions)
    (other := world.home / "other").mkdir()
    assert world.sandgate("call", "own", cwd=other).stdout == "ran\n"
    result = world.sandgate("call", "planted", cwd=other)
    assert (result.returncode != 0, result.stdout) == (True, "")


def test_approvals_hold_for_what_was_approved(upgraded):
    world = upgraded(scenarios.approvals)

    def verdict(command):
        return world.hook(command, "codex").verdict

    waiting = [(ticket["id"], ticket["command"]) for ticket in world.report("approve")]
    assert (world.told["waiting"], "sudo true waiting") in waiting
    assert [verdict("sudo true once"), verdict("sudo true once")] == ["host", "deny"]
    assert [verdict("ssh host.invalid uptime"), verdict("ssh other.invalid uptime")] == ["host", "deny"]
    succeed(world.sandgate("approve", world.told["waiting"]))
    assert verdict("sudo true waiting") == "host"


def test_grants_keep_their_scopes_and_hosts(upgraded):
    world = upgraded(scenarios.grants)
    listed = [(one["value"], one["to"], one["scope"]) for one in world.report("allow", "--list")]
    assert listed == [("agent/*", [], "project"), ("MY_KEY", ["api.example.invalid"], "always")]
    succeed(world.sandgate("allow", "--push", "agent/*", "--project", "--remove"))


def test_what_was_put_aside_can_be_restored_and_the_users_own_stays(upgraded):
    world = upgraded(scenarios.control)
    assert "added" in " ".join(world.report("trust", "--git")["accepted"])
    assert "editor" not in world.git("config", "--list")
    succeed(world.sandgate("trust", "--restore", world.told["file"], "--restore", world.told["key"]))
    assert "sandgate: held" not in succeed(world.sh("touch later.txt")).stderr
    for folder, model in ((".claude", "mine"), (".gemini", "theirs")):
        assert json.loads((world.project / folder / "settings.json").read_text()) == {"model": model}
    assert world.git("config", "core.pager") + world.git("config", "core.editor") == "cat\n./editor\n"


@pytest.mark.slow
@pytest.mark.parametrize("scenario", [scenarios.killed, scenarios.notes])
def test_a_change_that_outlived_a_killed_daemon_is_taken_out_and_reported(upgraded, scenario):
    world = upgraded(scenario)
    assert "core.editor" in succeed(world.sh("true")).stderr
    assert "editor" not in world.git("config", "--list")
    assert any("git config core.editor" in record["command"] for record in world.report("log"))


@pytest.mark.slow
def test_a_file_published_in_tmp_can_still_be_deleted(upgraded):
    world = upgraded(scenarios.tmp)
    file = archive.published(world.root)
    assert succeed(world.sh(f"cat {file}; rm {file}")).stdout == "first\n"
    assert not file.exists()


@pytest.mark.slow
def test_a_remote_sandbox_is_taken_up_again_and_a_withheld_file_stays_here(upgraded):
    world = upgraded(scenarios.remote)
    with contextlib.closing(Cube(world.root / "provider")) as server, contextlib.closing(world):
        world.env |= server.env()
        box = server.add({}, 600)  # With no labels, only the stored id can find it.
        del server.boxes[box.id]
        box.id = world.told["sandbox"]
        server.boxes[box.id] = box
        assert succeed(world.sh("ls -A")).stdout == ".git\n"
        assert server.live() == [box]
    assert (world.project / ".env").exists()


@pytest.mark.slow
def test_a_snapshot_is_known_by_its_name_and_a_sandboxs_token_still_opens_it(upgraded):
    world = upgraded(scenarios.snapshots)
    with contextlib.closing(Cube(world.root / "provider")) as server, contextlib.closing(world):
        world.env |= server.env()
        box = server.add({}, 600, token=world.told["token"], made_with=world.told["made_with"])
        del server.boxes[box.id]
        box.id = world.told["sandbox"]
        server.boxes[box.id] = box
        succeed(world.sh("true"))
        assert server.live() == [box]
        (saved,) = world.report("snapshot", "list")
        assert (saved["name"], saved["sandbox"]["id"]) == ("ready", world.told["snapshot"])


def test_a_refused_host_stays_with_its_record_and_on_the_waiting_list(upgraded):
    world = upgraded(scenarios.refused_hosts)
    assert world.report("log")[0]["refused"] == [world.told["host"]]
    stored = json.loads((world.folders.state / "network/refused.json").read_text())
    with mock.patch("time.time", return_value=stored["refused"][0]["created"]):  # They are kept for a day.
        assert [one.host for one in refusals.listed(world.folders)] == [world.told["host"]]
