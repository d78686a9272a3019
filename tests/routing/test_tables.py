"""Every example in the tables holds."""

import pytest

from sandgate.base.errors import Refused
from sandgate.routing import allowlist, tables

READERS = list(dict.fromkeys(tables.readers().values()))
LOGINS = list(dict.fromkeys(login for group in tables.logins().values() for login in group))
ESCAPES = list(dict.fromkeys(tables.escapes().values()))


def first_name(entry):
    return entry.names[0]


@pytest.mark.parametrize("tool", READERS, ids=first_name)
def test_a_read_only_tool_gets_the_host_in_its_good_forms_alone(shared, tool):
    assert tool.good and tool.bad
    decisions = {command: shared.route(command) for command in tool.good + tool.bad}
    assert {c: decisions[c].reason for c in tool.good if decisions[c].verdict != "host"} == {}
    assert [command for command in tool.bad if decisions[command].verdict == "host"] == []


@pytest.mark.parametrize("tool", READERS, ids=first_name)
def test_an_unknown_option_never_gets_the_host(shared, tool):
    assert "host" not in {shared.verdict(f"{name} --unheard-of") for name in tool.names}


@pytest.mark.parametrize("tool", [tool for tool in READERS if tool.login], ids=first_name)
def test_an_unproven_form_of_a_login_tool_asks(shared, tool):
    assert [command for command in tool.bad if shared.verdict(command) != "ask"] == []


@pytest.mark.parametrize("login", LOGINS, ids=first_name)
def test_a_command_that_needs_the_login_asks_and_says_why(shared, login):
    assert login.asks
    for command in login.asks:
        decision = shared.route(command)
        assert (decision.verdict, decision.approved) == ("ask", False), command
        assert login.why in decision.reason
    assert [command for command in login.sandboxed if shared.verdict(command) != "sandbox"] == []


@pytest.mark.parametrize("escape", ESCAPES, ids=first_name)
def test_the_allowlist_refuses_a_listed_tools_ways_to_run_others(escape):
    assert escape.allowed and escape.refused
    for command in escape.allowed:
        allowlist.check(escape.names, shell=command, argv=None, allow_code=False)
    for command in escape.refused:
        with pytest.raises(Refused):
            allowlist.check(escape.names, shell=command, argv=None, allow_code=True)
            pytest.fail(command)
