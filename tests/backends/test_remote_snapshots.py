"""Snapshots, and the one that spares a second bootstrap."""

import shutil

import pytest

from sandgate.api import SandgateError, Session
from tests.backends import image, places

pytestmark = pytest.mark.slow
TOKEN = "ghp_" + "a1B2" * 9
BOOTSTRAP = "mkdir -p node_modules; cat /proc/sys/kernel/random/uuid > node_modules/run; cat lock > built"


def _states(place):
    return [found["state"] for found in place.report("snapshot", "list")]


@pytest.mark.parametrize("name", ["e2b", "cube", "daytona", "container"])
def test_a_sandbox_from_a_snapshot_has_its_tools_and_gets_only_the_difference(place_for, name):
    place = place_for(name)
    place.set(network={"allow": ["pypi.example"]})
    place.commit({"same": "same\n", "edited": "old\n", "removed": "old\n", "hidden": "old\n"})
    stamp = place.out("mkdir node_modules; echo dep > node_modules/a; echo tool > ~/tool; pwd")
    place.out("mkdir ~/links; ln same ~/links/same")
    assert place.report("snapshot", "save", "ready")["session"] == "default"
    place.sandgate("stop")
    assert [(one["name"], one["state"]) for one in place.report("sessions")] == [("ready", "snapshot")]

    (place.project / "edited").write_text("new\n")
    (place.project / "removed").unlink()
    place.set(sandbox={"hide": ["hidden"]})
    script = "pwd; cat node_modules/a ~/tool edited; ls; touch made; stat -c %h same"
    *lines, links = place.out(script, "--from", "ready", "--network", "off").splitlines()
    assert lines == [stamp.strip(), "dep", "tool", "new", "edited", "node_modules", "same"]
    assert links == "2"  # An upload would have replaced the file.
    assert sorted(path.name for path in place.project.iterdir()) == [
        ".git",
        "edited",
        "hidden",
        "made",
        "same",
    ]
    assert place.server is None or "pypi.example" not in repr(place.server.live()[0].network)
    place.kill_daemon()
    assert place.out("cat ~/tool", "--network", "off") == "tool\n"

    assert place.report("snapshot", "delete", "ready")["deleted"] is False
    assert "no snapshot 'ready'" in place.exec("--from", "ready", "-c", "true").stderr
    place.sandgate("stop")
    assert place.report("sessions") == []


def test_a_snapshot_of_files_holds_no_secret_and_is_found_without_its_record(place_for):
    place = place_for("container")
    place.settings["remote"]["container"]["run_options"].append(f"--env=DEPLOY_TOKEN={TOKEN}")
    place.set(remote={"upload": [".env"]})
    place.commit({".gitignore": ".env\n", ".env": f"TOKEN={TOKEN}\n"})
    assert place.out("cat .env; echo $DEPLOY_TOKEN").count(TOKEN) == 2
    saved = place.report("snapshot", "save", "ready")["sandbox"]["id"]
    assert TOKEN in place.out("cat .env") and TOKEN in (place.project / ".env").read_text()
    assert TOKEN not in places.engine("inspect", saved) + places.engine("history", "--no-trunc", saved)
    limits = place.settings["remote"]["container"]["run_options"][:-1]
    listing = places.engine(
        "run", "--rm", "--network=none", *limits, "--entrypoint=ls", saved, "-A", place.project
    )
    assert listing.split() == [".git", ".gitignore"]
    assert TOKEN in place.exec("--from", "ready", "-c", "cat .env").stdout

    shutil.rmtree(place.folders.state / "snapshots")
    (stray,) = place.report("snapshot", "list")
    assert place.report("snapshot", "delete", stray["id"])["deleted"]
    assert saved.rpartition(":")[2] not in places.engine("images") and image.NAME in places.engine("images")


def test_what_cannot_be_saved_or_started_from_is_an_error_with_its_fix(place_for):
    place = place_for("cube")

    def refusal(*arguments):
        result = place.sandgate("snapshot", *arguments)
        assert result.returncode == 1
        return result.stderr

    assert "no remote sandbox" in refusal("save", "a")
    with place.begin("echo ready; cat") as process:
        assert "is running" in refusal("save", "a")
        process.stdin.close()
    assert "letters, digits" in refusal("save", "../a") and "no snapshot 'a'" in refusal("delete", "a")
    place.server.inject("snapshots", "lose")
    place.report("snapshot", "save", "a")
    assert len(place.server.saved) == 1
    assert "Add --reset" in place.sh("touch ran", "--from", "a").stderr
    assert "is on cube" in place.sh("touch ran", "--from", "a", "--backend", "local").stderr
    other = place.write(place.home / "other/file", "").parent
    assert "no snapshot 'a'" in place.sh("touch ran", "--from", "a", cwd=other).stderr
    place.out("true", "--env", f"DEPLOY_TOKEN={TOKEN}")
    assert "(DEPLOY_TOKEN)" in refusal("save", "b")
    place.server.saved.clear()
    assert "snapshot is not there" in place.sh("touch ran", "--from", "a", "--reset").stderr
    assert not (place.project / "ran").exists()


def test_settings_that_cannot_work_are_named(place_for):
    place = place_for("execd")
    place.out("true")
    assert "execd has no snapshots" in place.sandgate("snapshot", "save", "a").stderr
    place.set(remote={"reuse_bootstrap": True})
    assert "remote.reuse_bootstrap" in place.sh("true").stderr
    place.set(remote={"reuse_bootstrap": False, "lock_files": ["../lock"]})
    assert "within the workspace, not '../lock'" in place.sh("true").stderr


def test_a_new_guest_starts_only_once_the_old_ones_processes_are_gone(place_for):
    """As after a start from a snapshot of memory, which the stand-ins cannot make."""
    place = place_for("cube")
    place.out("sleep 600 >/dev/null 2>&1 & echo $! > /tmp/pid; kill -0 $!")
    shutil.rmtree(place.server.live()[0].machine.tree / str(place.project)[1:])
    assert place.sh("grep -s sleep /proc/$(cat /tmp/pid)/cmdline; echo ran").stdout == "ran\n"


def test_the_api_saves_and_an_expired_sandbox_is_made_from_its_snapshot_again(place_for):
    place = place_for("cube")
    first = Session(place.project, name="first", environ=place.env)
    for version in ("1", "2"):
        first.run(f"echo {version} > ~/tool")
        first.save_snapshot("ready")
    assert len(place.server.saved) == 1
    assert Session(place.project, from_snapshot="ready", environ=place.env).run("cat ~/tool").stdout == b"2\n"
    place.server.expire()
    assert place.sh("cat ~/tool").stdout == "2\n"
    place.server.expire()
    first.delete_snapshot("ready")
    with pytest.raises(SandgateError, match="no snapshot"):
        Session(place.project, from_snapshot="ready", environ=place.env).run("true")
    assert place.server.saved == {}


def test_the_bootstrap_is_reused_until_what_it_depends_on_changes(place_for):
    place = place_for("cube")
    place.commit({"lock": "1\n"})
    place.set(remote={"bootstrap": BOOTSTRAP, "reuse_bootstrap": True, "lock_files": ["lo*"]})

    def run(*options):
        command = "cat node_modules/run built; echo spoilt > node_modules/run"
        return place.quiet(*options, "-c", command).splitlines()

    first = run("--copy")
    assert run("--copy") == first and not (place.project / "built").exists()
    assert run() == first and (place.project / "built").read_text() == "1\n"
    (place.project / "built").write_text("the user's\n")
    assert run() == [first[0], "the user's"]

    seen = {first[0]}
    for change in (
        lambda: (place.project / "lock").write_text("2\n"),
        lambda: place.set(remote={"bootstrap": BOOTSTRAP + "; true"}),
        lambda: place.set(remote={"cube": {"template": "base"}}),
        place.server.saved.clear,
    ):
        change()
        now = run()[0]
        assert now not in seen
        seen.add(now)
        assert len(place.server.saved) == 1
    assert run()[0] == now and _states(place) == ["bootstrap snapshot"]


def test_a_bootstrap_is_not_saved_with_other_work_or_without_its_processes(place_for):
    place = place_for("cube")
    place.set(remote={"reuse_bootstrap": True})
    place.out("touch ~/the-agents")
    place.set(remote={"bootstrap": "touch ~/done"})
    place.out("test -e ~/done")
    place.set(remote={"bootstrap": "sleep 600 >/dev/null 2>&1 &"})
    result = place.sh("echo ran", "--reset")
    assert (result.stdout, "left processes running" in result.stderr) == ("ran\n", True), result
    assert place.server.saved == {}
