from sandgate.grants import store
from sandgate.network import refusals
from sandgate.network.refusals import RefusedHost
from sandgate.web.views import waiting
from sandgate.web.visit import Visit


def rows(world):
    return [one.session for one in waiting.show(Visit(world.folders, {})).values["refused"]]


def press(world, choice, session):
    fields = {"about": "host", "host": "a.invalid", "root": bytes(world.project).hex()}
    waiting.act(Visit(world.folders, fields | {"choice": choice, "session": session}, posted=True))


def test_a_host_is_allowed_for_the_session_that_its_row_showed(world):
    for session in ("shown", "later", "last"):
        refusals.add(world.folders, RefusedHost("a.invalid", str(world.project), session))
        assert rows(world) == [session]
    press(world, "session", "shown")
    assert [one.holder for one in store.listed(world.folders)] == ["shown"]
    assert rows(world) == ["last"]
    press(world, "dismiss", "last")
    assert rows(world) == []
