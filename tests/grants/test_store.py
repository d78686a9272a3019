import json

import pytest

from sandgate.base.errors import SandgateError
from sandgate.grants import Grant, store
from sandgate.grants.store import StoredGrant
from sandgate.workspace.locate import Workspace


def test_a_grant_holds_only_in_its_scope(world):
    mine, other = Workspace(world.project), Workspace(world.home / "other")
    linked = Workspace(world.home / "linked", world.project / ".git/worktrees/x", world.project / ".git")
    store.add(world.folders, StoredGrant(Grant("push", "all")))
    store.add(world.folders, StoredGrant(Grant("push", "here"), "project", store.project_of(mine)))
    store.add(world.folders, StoredGrant(Grant("push", "now"), "session", "s1"))

    def names(workspace, session):
        return [grant.name for grant in store.in_force(world.folders, workspace, session)]

    assert names(mine, "s1") == ["all", "here", "now"]
    assert names(linked, "s2") == ["all", "here"]
    assert names(other, "s2") == ["all"]
    store.end_session(world.folders, "s1")
    assert names(mine, "s1") == ["all", "here"]


def test_a_secret_has_the_hosts_given_last_and_is_removed_by_name(world):
    for host in ("a.invalid", "b.invalid"):
        store.add(world.folders, StoredGrant(Grant("secret", "KEY", (host,))))
    assert [one.grant.to for one in store.listed(world.folders)] == [("b.invalid",)]
    assert [store.remove(world.folders, StoredGrant(Grant("secret", "KEY"))) for _ in "12"] == [True, False]


def test_what_the_user_wrote_in_the_config_is_listed_and_removed_in_any_spelling(world):
    world.configure("[network]\nallow = ['A.invalid', 'b.invalid'] # mine\n[sandbox]\nread = ['~/data']\n")
    assert store.remove(world.folders, StoredGrant(Grant("host", "a.invalid")))
    assert store.remove(world.folders, StoredGrant(Grant("read", str(world.home / "data"))))
    assert store.listed(world.folders) == [StoredGrant(Grant("host", "b.invalid"))]
    assert "# mine" in world.folders.config_file.read_text()


@pytest.mark.parametrize(("text", "cause"), [("{", "damaged"), (json.dumps({"version": 2}), "newer")])
def test_a_file_that_cannot_be_read_is_an_error_and_is_kept(world, text, cause):
    store.add(world.folders, StoredGrant(Grant("push", "a")))
    file = world.write(world.folders.state / "grants/grants.json", text)
    with pytest.raises(SandgateError, match=cause):
        store.add(world.folders, StoredGrant(Grant("push", "b")))
    assert file.read_text() == text
