import os

import pytest

from sandgate.config import files
from tests import payloads


def test_hosts_are_listed_once_in_one_spelling_and_comments_stay(world):
    world.configure("# mine\n")
    for target in ("Example.ORG", "example.org.", "https://me:pw@example.org/x", "*.example.org:8443", "::1"):
        assert world.sandgate("allow", target).returncode == 0
    assert files.load(world.folders).network.allow == ("example.org", "*.example.org:8443", "[::1]")
    assert world.folders.config_file.read_text().startswith("# mine\n")
    assert world.report("allow", "localhost:5432")["setting"] == "network.allow"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["*"], "network.mode"),
        (["5432"], "localhost:PORT"),
        (["a.org:99999"], "1 to 65535"),
        (["data"], "./data"),
        (["./missing"], "does not exist"),
        (["~"], "home folder"),
        (["/etc", "--write"], "system folder"),
        (["~/.ssh", "--write"], "credentials"),
        (["./link"], "a sandbox could have made"),
        (["./pipe"], "regular file"),
    ],
)
def test_what_cannot_be_opened_is_refused_with_its_cause(world, arguments, cause):
    (world.project / "data").mkdir()
    (world.home / ".ssh").mkdir()
    (world.project / "link").symlink_to(world.home / ".ssh")
    os.mkfifo(world.project / "pipe")
    result = world.sandgate("allow", *arguments)
    assert result.returncode == 1 and cause in result.stderr
    assert not world.folders.config_file.exists()


@pytest.mark.sandbox
def test_a_folder_opens_to_a_running_session_and_for_writing_only_when_asked(world):
    data = world.write(world.home / "my data/file", "kept").parent
    assert world.sh(f"touch /tmp/.same; cat '{data}/file'").returncode
    world.sandgate("allow", "../my data")
    assert world.sh(f"cat '{data}/file'; echo no >'{data}/file'").stdout == "kept"
    assert (data / "file").read_text() == "kept"
    world.sandgate("allow", data, "--write")
    assert world.sh(f"test -e /tmp/.same && echo yes >'{data}/file'").returncode == 0
    assert (data / "file").read_text() == "yes\n"


def test_grants_are_listed_and_removed_by_scope(world):
    assert "--secret OPENAI_API_KEY" in world.sandgate("allow", "OPENAI_API_KEY").stderr
    assert "--to HOST" in world.sandgate("allow", "--secret", "MY_KEY").stderr
    assert world.report("allow", "--secret", "OPENAI_API_KEY")["to"] == ["api.openai.com"]
    world.report("allow", "--push", "agent/*", "--project")
    assert "with the scope project" in world.sandgate("allow", "--push", "agent/*", "--remove").stderr
    world.report("allow", "--secret", "OPENAI_API_KEY", "--remove")
    listed = [(one["value"], one["scope"], one["holder"]) for one in world.report("allow", "--list")]
    assert listed == [("agent/*", "project", str(world.project))]


@pytest.mark.slow
@pytest.mark.sandbox
def test_a_session_grant_reaches_that_session_alone_and_ends_with_it(world):
    env = {"MY_TOKEN": "seen"}
    assert "no agent" in world.sandgate("allow", "--env", "MY_TOKEN", "--session").stderr
    assert world.through_hook('echo "[$MY_TOKEN]"', env=env).stdout == "[]\n"
    world.report("allow", "--env", "MY_TOKEN", "--session")
    assert world.through_hook('echo "[$MY_TOKEN]"', env=env).stdout == "[seen]\n"
    assert world.sh('echo "[$MY_TOKEN]"', env=env).stdout == "[]\n"
    world.send(payloads.session_event("claude", "End", world.project))
    assert world.report("allow", "--list") == []
