"""Every example in the tables holds."""

import pytest

from sandgate.base.errors import Refused
from sandgate.routing import allowlist, tables

OFF = {"mode": "off"}
"""With a network, gh runs inside."""
HOST = list(dict.fromkeys(tool for group in tables.host_tools().values() for tool in group))
ALLOWED = list(dict.fromkeys(tables.allowed().values()))
LOGINS = list(dict.fromkeys(login for group in tables.logins().values() for login in group))
ESCAPES = list(dict.fromkeys(tables.escapes().values()))


def first_name(entry):
    return entry.names[0]


@pytest.mark.parametrize("tool", HOST, ids=first_name)
def test_a_read_only_tool_gets_the_host_in_its_good_forms_alone(shared, tool):
    assert tool.good and tool.bad
    decisions = {command: shared.route(command, network=OFF) for command in tool.good + tool.bad}
    assert {c: decisions[c].reason for c in tool.good if decisions[c].verdict != "host"} == {}
    assert [command for command in tool.bad if decisions[command].verdict == "host"] == []


@pytest.mark.parametrize("tool", [tool for tool in HOST if tool.kind != "text"], ids=first_name)
def test_an_unknown_option_never_gets_the_host(shared, tool):
    assert "host" not in {
        shared.verdict(f"{lead}{name} --unheard-of", network=OFF)
        for name in tool.names
        for lead in ("", "ls | ")
    }


@pytest.mark.parametrize("tool", [tool for tool in HOST if tool.kind == "service"], ids=first_name)
def test_an_unproven_form_of_a_login_tool_asks(shared, tool):
    assert [command for command in tool.bad if shared.verdict(command, network=OFF) != "ask"] == []


@pytest.mark.parametrize("form", ALLOWED, ids=first_name)
def test_an_allow_rule_for_a_whole_tool_settles_only_the_listed_forms(shared, form):
    allow = [f"{name.split()[0]}:*" for name in form.names]
    for command in form.settled + form.asks:
        decision = shared.route(command, allow=allow)
        assert (decision.verdict, decision.approved) == ("ask", command in form.settled), command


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
