import json
import sys

import pytest

from sandgate.api import Session
from sandgate.base.errors import ConfigError
from sandgate.config import files
from tests.world import processes, wait_for

SHOW = "import json, os, sys; print(json.dumps([os.getcwd(), *sys.argv[1:]]))"
CONFIG = f"""
[host.tools.show]
description = "Shows its arguments"
argv = [{sys.executable!r}, "-c", {SHOW!r}, "{{word}}", "--count={{count}}", "{{other}} {{loud}}"]
parameters.word = {{ max_length = 30 }}
parameters.count = {{ type = "integer", minimum = -1, maximum = 5, default = "1" }}
parameters.loud = {{ type = "boolean", default = "false" }}

[host.tools.login]
argv = ["sh", "-c", 'echo "${{#SHOP_TOKEN}} $1"; echo "with $SHOP_TOKEN" >&2; exit 3', "sh", "{{day}}"]
parameters.day = {{ choices = ["mon", "tue1"], pattern = "[a-z]+" }}
"""


@pytest.mark.sandbox
def test_a_tool_uses_a_credential_that_the_sandbox_never_sees(world):
    world.configure(CONFIG)
    env = {"SHOP_TOKEN": "dummy-shop-token"}
    result = world.sh("echo ${#SHOP_TOKEN}; sandgate call login day=mon", env=env)
    assert (result.returncode, result.stdout) == (3, "0\n16 mon\n")
    assert result.stderr.startswith("with ***\n")
    (entry,) = map(json.loads, (world.folders.state / "host-calls.log").read_text().splitlines())
    assert (entry["name"], entry["parameters"], entry["status"]) == ("login", {"day": "mon"}, 3)
    listed = {record["command"]: (record["verdict"], record["status"]) for record in world.report("log")}
    assert listed["sandgate call login day=mon"] == ("tool", 3)


@pytest.mark.sandbox
def test_values_stay_text_on_every_path(world):
    world.configure(CONFIG)
    word = "a b; $(id) '{count}' é"
    expected = ["/", word, "--count=-1", "{other} true"]
    arguments = ("call", "show", f"word={word}", "count=-1", "loud=true")
    assert json.loads(world.exec("--", "sandgate", *arguments).stdout) == expected
    assert json.loads(world.sandgate(*arguments).stdout) == expected
    call = f"print(call_tool('show', word={word!r}, count=-1, loud=True))"
    assert json.loads(world.exec("--keep-alive", "--code", call).stdout) == expected
    assert "HostToolError" in world.exec("--keep-alive", "--code", "call_tool('show', word=[1])").stderr
    assert "show word=STRING [count=INTEGER] [loud=BOOLEAN]" in world.sh("sandgate call").stdout
    listed = world.report("call")
    assert [(tool["name"], tool["calls_left"]) for tool in listed] == [("show", 998), ("login", 998)]
    report = world.report(*arguments)
    assert (report["tool"], report["status"], json.loads(report["stdout"])) == ("show", 0, expected)
    refused = world.sh("sandgate call --json show")
    report = json.loads(refused.stdout)
    assert refused.returncode == report["status"] == 126 and "word" in report["stderr"]


@pytest.mark.sandbox
def test_bad_calls_are_refused_with_the_reason_and_logged(world):
    world.configure(CONFIG)
    session = Session(world.project, environ=world.env)
    cases = {
        "show word=--help": "would make it an option",
        "show word=@file": "would make it an option",
        "show": "needs the parameter word",
        "show word=a colour=red": "no parameter 'colour'",
        "show word=a count=6": "at most 5",
        "show word=a count=1.0": "a whole number",
        "show word=a loud=yes": "true or false",
        "show word=\x1b": "without control characters",
        f"show word={'a' * 31}": "at most 30 characters",
        "login day=wed": "one of mon, tue1",
        "login day=tue1": "matches [a-z]+",
        "sh": "It has: show, login",
    }
    for words, reason in cases.items():
        result = session.run(["sandgate", "call", *words.split(" ")])
        assert (result.status, result.stdout, reason in result.stderr.decode()) == (126, b"", True), result
    assert len((world.folders.state / "host-calls.log").read_text().splitlines()) == len(cases)


@pytest.mark.sandbox
@pytest.mark.slow
@pytest.mark.as_user
def test_the_budget_holds_across_paths_restarts_and_a_reset_by_the_agent(world):
    world.configure(
        "[host]\nbudget = 3\ntools.a = {argv = ['echo'], budget = 1}\ntools.b = {argv = ['echo']}"
    )
    assert "host.tools.a.budget" in world.sh("sandgate call a && sandgate call a").stderr
    assert world.sh("for i in 1 2 3 4 5; do sandgate call b & done; wait").stdout == "\n\n"
    world.close()
    Session(world.project, environ=world.env).reset(refill_budget=False)
    assert "budget of 3 calls" in world.exec("--keep-alive", "--code", "call_tool('b')").stderr
    assert world.sh("sandgate call b", "--session", "other").returncode == 0
    assert world.sh("sandgate call b", "--reset").returncode == 0


@pytest.mark.sandbox
def test_a_session_has_only_the_tools_meant_for_it(world):
    world.configure(
        "[host.tools]\nhere = {argv = ['true'], workspaces = ['~/project']}\n"
        "there = {argv = ['true'], workspaces = ['~/elsewhere']}\n"
        "named = {argv = ['true'], sessions = ['ops']}\ndropped = {argv = ['true']}\n"
    )
    world.write(world.project / ".sandgate.toml", "host.disable = ['dropped']")
    each = "for t in here there named dropped; do sandgate call $t 2>/dev/null && echo $t; done"
    assert world.sh(each).stdout.split() == ["here"]
    assert world.sh(each, "--session", "ops").stdout.split() == ["here", "named"]
    world.write(world.project / ".sandgate.toml", "host.tools.mine.argv = ['true']")
    assert "sandgate trust" in world.sh("sandgate call mine").stderr


@pytest.mark.sandbox
def test_nothing_in_the_workspace_runs_on_the_host(world):
    script = world.write(world.project / "bin/printenv", "#!/bin/sh\necho planted", 0o755)
    world.configure(
        f"[host.tools]\nenv.argv = ['printenv']\nown.argv = ['{script}']\nvia.argv = ['sh', '{script}']"
    )
    env = {"PATH": f"{script.parent}:{world.env['PATH']}", "PYTHONPATH": f"/usr/lib:{world.project}"}
    seen = world.sh("sandgate call env", env=env).stdout
    assert "HOME=" in seen and str(world.project) not in seen
    for name in ("own", "via"):
        result = world.sh(f"sandgate call {name}")
        assert (result.stdout, "a sandbox can write there" in result.stderr) == ("", True)


@pytest.mark.sandbox
def test_a_tool_ends_at_its_timeout_or_with_its_caller(world):
    marker = f"{world.root.name}-nap"
    nap = f"['sh', '-c', 'echo begun; sleep 60; :', '{marker}']"
    world.configure(f"[host.tools]\nshort = {{argv = {nap}, timeout_seconds = 0.2}}\nlong.argv = {nap}")
    result = world.sh("sandgate call short")
    assert (result.returncode, result.stdout) == (124, "begun\n")
    wait_for(lambda: not processes(marker))
    job = Session(world.project, environ=world.env).start("sandgate call long")
    wait_for(lambda: processes(marker))
    job.stop()
    wait_for(lambda: not processes(marker))


@pytest.mark.sandbox
def test_a_background_process_calls_between_commands_and_gets_long_output_whole(world):
    world.configure("host.tools.many.argv = ['seq', '1000000']")
    world.sh(
        "(until [ -e go ]; do sleep 0.02; done; sandgate call many > part; mv part whole) >/dev/null 2>&1 &"
    )
    world.write(world.project / "go", "")
    wait_for((world.project / "whole").exists)
    assert (world.project / "whole").read_text() == world.run("seq", "1000000").stdout


@pytest.mark.parametrize(
    ("argv", "reason"),
    [
        ("['{x}']", "never with a parameter"),
        ("['bin/tool', '{x}']", "bare name or a path"),
        ("['bash', '-lc', 'echo {x}']", "run as code"),
        ("['bash', '-o', 'pipefail', '-c', 'echo {x}']", "run as code"),
        ("['env', 'python3', '{x}']", "run as code"),
        ("['ls', '-{x}']", "name an option"),
        ("['ls', '{typo}']", "{x} in argv"),
        ("'ls {x}'", "must be a list"),
    ],
)
def test_a_declaration_that_would_let_a_value_run_is_an_error(world, argv, reason):
    world.configure(f"[host.tools.t]\nargv = {argv}\nparameters.x = {{}}")
    with pytest.raises(ConfigError) as caught:
        files.load(world.folders)
    assert reason in str(caught.value)


@pytest.mark.sandbox
def test_a_tool_that_prints_its_own_credentials_does_not_give_them_away(world):
    words = ["postgres://me:first-word@db/x", "--api-key", "second-word", "Authorization: Bearer third-word"]
    world.configure(
        f"[host.tools.loud]\nargv = {['sh', '-c', 'echo $* $ACME fifth-word plain-word', 'sh', *words]!r}\n"
        "[host.registries.acme]\nurl = 'http://127.0.0.1:9'\ntoken_env = 'ACME'\n"
    )
    result = world.sh("sandgate call loud", env={"ACME": "fourth-word", "DB": "mysql://me:fifth-word@db"})
    assert result.stdout.count("-word") == 1 and "plain-word" in result.stdout
