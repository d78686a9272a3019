"""The guard over the agents' own file tools, and the lines for the user, through the installed hook."""

import json
import re
import sys
import time

import pytest

from sandgate import client
from tests import payloads
from tests.world import wait_for


def call(world, tool, path, agent="claude", fields=None, **more):
    key = "path" if tool in ("Grep", "Glob") else "file_path"
    payload = payloads.shell_call(agent, "", world.project, tool_name=tool, **(fields or {}))
    payload["tool_input"] = {key: str(path), **more}
    reply = payloads.Reply("", world.send(payload, agent))
    assert reply.result.returncode == 0, reply.result.stderr
    return reply


def verdicts(world, tool, *paths):
    """The permissions given, each with its paths if they differ."""
    found = {}
    for path in paths:
        found.setdefault(call(world, tool, path).permission, []).append(path)
    return set(found) if len(found) == 1 else found


def test_credentials_and_state_cannot_be_read_under_any_name(world):
    key = world.write(world.home / ".ssh/id_test", "")
    world.write(world.root / "vault/config", "")
    (world.home / ".aws").symlink_to(world.root / "vault")
    (world.project / "link").symlink_to(key)
    (world.project / "deep").symlink_to(world.write(world.project / "a/b/c/file", "").parent)
    closed = [
        key,
        "~/.ssh/id_test",
        "../.ssh/id_test",
        "link",
        f" {key}",
        f"@{key}",
        "deep/../../.ssh/id_test",
    ]
    closed += [world.root / "vault/config", "~/.codex/auth.json", "~/other/.env", "/proc/self/environ"]
    assert verdicts(world, "Read", *closed, world.folders.state / "writable.json") == {"deny"}
    assert verdicts(world, "Grep", "~", "~/.ssh", world.root) == {"deny"}
    assert verdicts(world, "Read", ".env", "a/b/c/file", "~/notes.txt", "~/.bashrc") == {None}
    assert verdicts(world, "Grep", ".") == verdicts(world, "Glob", "~") == {None}


def test_a_name_is_judged_as_any_tool_would_tidy_it(world):
    world.configure('[sandbox]\nhide = ["private/"]\n')
    token = world.write(world.project / "private/token", "")
    names = [f"\ufeff{token}", f"\xa0\ufeff {token}", "@/private/token", f"file://localhost{token}"]
    names += ["%70rivate/token", "%2570rivate/token", "a%2fb/../%70rivate/token", "a\\..\\private\\token"]
    assert verdicts(world, "Read", *names, "~/../private/token") == {"deny"}
    assert verdicts(world, "Write", "%2egit/config", ".git\\config", ".mcp.json\ufeff") == {"ask"}
    plain = ["app/%5Fown/100%.txt", "a%00%ff", "@types/a b.ts", "a\\b", "~/.claude/plans/one.md"]
    assert verdicts(world, "Write", *plain) == {None}
    for paths, expected in (("src private", "deny"), ("src docs", None)):
        assert world.hook("", "copilot", toolName="grep", toolArgs={"paths": paths}).permission == expected
    (world.project / "~").symlink_to("private")
    assert verdicts(world, "Read", "~/token") == {"deny"}
    endless = payloads.shell_call("claude", "", world.project, tool_name="Read")
    result = world.send(endless | {"tool_input": {"file_path": f"%{'25' * 100}70rivate/token"}})
    assert result.returncode == 2 and "too many ways" in result.stderr


def test_a_workflows_script_is_a_read(world):
    payload = payloads.shell_call("claude", "", world.project, tool_name="Workflow")
    for given, expected in (({"scriptPath": "~/.ssh/id_test"}, "deny"), ({"script": "1"}, None)):
        result = world.send(payload | {"tool_input": given})
        assert (result.returncode, payloads.Reply("", result).permission) == (0, expected)


def test_gemini_does_not_get_to_guess_which_file_it_edits(world):
    world.write(world.project / ".github/hooks/notify.sh", "old")
    world.write(world.project / "notes.txt", "old")
    reply = call(world, "replace", "notify.sh", "gemini", old_string="old")
    assert reply.permission == "deny" and "Give the whole path" in reply.reason
    assert call(world, "replace", "notes.txt", "gemini", old_string="old").permission is None
    assert call(world, "replace", "new.txt", "gemini", old_string="").permission is None


def test_only_a_grant_that_names_a_credential_opens_it(world):
    token, known = (
        world.write(world.home / ".config/gh/hosts.yml", ""),
        world.write(world.home / ".ssh/config", ""),
    )
    world.configure('[sandbox]\nread = ["~/.config", "~/.ssh/config"]\n')
    assert (call(world, "Read", token).permission, call(world, "Read", known).permission) == ("deny", None)


def test_hidden_files_stay_out_of_reads_and_searches(world):
    world.configure('[sandbox]\nhide = [".env", "keys/"]\n')
    for name in (".env", "src/main.py", "conf/keys/one"):
        world.write(world.project / name, "")
    assert (
        verdicts(world, "Read", ".env", "conf/keys/one") == verdicts(world, "Grep", ".", "conf") == {"deny"}
    )
    assert verdicts(world, "Grep", "src") == {None} and verdicts(world, "Write", ".env") == {"ask"}
    (world.project / "conf/keys/one").unlink()
    (world.project / "conf/keys").rmdir()
    assert call(world, "Grep", ".", glob="**/*.{py,ts}").permission is None
    for wide in ({"glob": "*.env"}, {"glob": ".env *.py"}, {"include": "*.py"}):
        assert call(world, "Grep", ".", **wide).permission == "deny"
    assert call(world, "Grep", "", dir_path="src").permission == "deny"


def test_control_files_settings_and_the_outside_ask(world):
    world.commit({"notes.txt": ""})
    world.git("config", "core.hooksPath", "githooks")
    world.git("config", "include.path", "../shared.conf")
    world.write(world.project / ".claude/keep", "")
    (world.project / ".claude/settings.json").symlink_to(world.write(world.project / "team.json", "{}"))
    (world.project / "out").symlink_to(world.write(world.home / "docs/file", "").parent)
    asked = [".git/hooks/pre-commit", ".git/config", "nested/.git/config", "githooks/pre-push", "shared.conf"]
    asked += [".sandgate.toml", ".mcp.json", ".claude/commands/x.md", "sub/.codex/hooks.json", "team.json"]
    asked += [
        world.folders.config_file,
        "~/.bashrc",
        "~/.claude/settings.json",
        "~/.claude/skills/x/SKILL.md",
    ]
    assert verdicts(world, "Write", *asked, "out/new") == {"ask"}
    assert "follows the link out" in call(world, "Read", "out/file").reason
    assert verdicts(world, "Write", world.folders.state / "approvals/approvals.json") == {"deny"}
    ordinary = ["src/new.py", ".gitignore", ".git/info/exclude", ".github/workflows/ci.yml", "CLAUDE.md"]
    ordinary += [".claude/worktrees/one/main.py", ".opencode/plans/one.md", "~/.claude/plans/one.md"]
    assert verdicts(world, "Write", *ordinary, "~/.claude/projects/x/memory/one.md", "/tmp/try.py") == {None}
    world.configure('[sandbox]\nwrite = ["~/docs"]\n')
    assert verdicts(world, "Write", "out/new") == verdicts(world, "Read", "out/file") == {None}


def test_a_link_from_the_workspace_to_a_temporary_file_asks(world):
    (world.project / "notes").symlink_to(target := world.write(world.root / "draft", ""))
    assert [call(world, "Write", path).permission for path in (target, "notes")] == [None, "ask"]


def test_an_approval_serves_once_and_shows_in_the_status(world):
    bypassing = {"permission_mode": "bypassPermissions"}
    reply = call(world, "Write", "~/.bashrc", fields=bypassing)
    ticket = re.search(r"sandgate approve (\w+)", reply.reason)[1]
    assert reply.permission == "deny" and [one["id"] for one in world.report("status")["waiting"]] == [ticket]
    assert world.sandgate("status", "--line").stdout == "sandgate: on, 1 to approve\n"
    assert ticket in reply.output["systemMessage"]
    world.report("approve", ticket)
    assert call(world, "Write", "~/.zshrc", fields=bypassing).permission == "deny"
    assert [call(world, "Write", "~/.bashrc", fields=bypassing).permission for _ in "12"] == [None, "deny"]


def test_every_file_of_a_patch_is_judged(world):
    patch = "*** Begin Patch\n*** Add File: fine\n+x\n*** Update File: a\n*** Move to: {}\n*** End Patch"
    (world.project / " link").symlink_to(".mcp.json")
    refused = dict.fromkeys((".git/hooks/pre-commit", "\ufeff.mcp.json", " .mcp.json \r", " link "), "deny")
    for target, expected in {"b": None, **refused}.items():
        assert world.hook(patch.format(target), "codex", tool_name="apply_patch").permission == expected
    reply = world.hook("", "copilot", toolName="apply_patch", toolArgs=patch.format("../.bashrc"))
    assert reply.permission == "ask"
    borrowed = {
        "hook_event_name": "PreToolUse",
        "tool_name": "Edit",
        "tool_input": patch.format("../.bashrc"),
    }
    assert payloads.Reply("", world.send(borrowed, "copilot")).permission == "ask"


def test_an_agent_in_the_home_folder_edits_a_project_unasked(world):
    at_home = {"cwd": str(world.home)}
    payload = payloads.shell_call("claude", "", world.home, tool_name="Write") | at_home
    (world.home / ".zshrc").symlink_to(world.write(world.home / "dotfiles/zshrc", ""))
    (world.project / "notes").symlink_to(world.write(world.home / "bin/tool", ""))
    asked = dict.fromkeys(("project/.claude/x", ".bashrc", ".zshrc", "project/notes"), "ask")
    for path, expected in {"project/a.py": None, **asked}.items():
        (world.home / path).parent.mkdir(exist_ok=True)
        result = world.send(payload | {"tool_input": {"file_path": path}}, cwd=world.home)
        assert payloads.Reply("", result).permission == expected, path


def test_a_setting_turns_the_guard_off(world):
    world.configure("[routing]\nguard_files = false\n")
    assert verdicts(world, "Read", "~/.ssh/id_test") == verdicts(world, "Write", "~/.bashrc") == {None}


@pytest.mark.slow
def test_a_failure_blocks_a_tool_and_not_the_conversation(world):
    world.sandgate("install", "--agent", "claude")
    hooks = json.loads((world.home / ".claude/settings.json").read_text())["hooks"]
    bad = payloads.shell_call("claude", "", world.project, tool_name="Write")
    assert "names no file" in world.send(bad).stderr
    world.configure("[routing]\nenabld = false\n")
    assert world.sandgate("status", "--line").stdout.startswith("sandgate: failing")
    for event in ("PreToolUse", "PostToolUse", "UserPromptSubmit", "Stop"):
        payload = bad | {"hook_event_name": event, "tool_input": {"file_path": "x"}}
        result = world.run("sh", "-c", hooks[event][-1]["hooks"][0]["command"], input=json.dumps(payload))
        assert (result.returncode, result.stdout) == (2 * (event == "PreToolUse"), "")
        assert "config.toml" in result.stderr


@pytest.mark.sandbox
@pytest.mark.slow
def test_the_user_is_told_at_the_start_and_of_what_is_held(world):
    world.commit({"notes.txt": ""})

    def shown(event):
        payload = {"hook_event_name": event, "session_id": "conversation", "cwd": str(world.project)}
        return json.loads(world.send(payload).stdout or "{}").get("systemMessage", "")

    assert shown("SessionStart").startswith("Sandgate is on") and not shown("SessionStart")
    world.through_hook("echo true > .git/hooks/pre-commit")
    assert re.fullmatch(r"Sandgate: held .*pre-commit.*\. See the diff .*", shown("Stop")) and not shown(
        "Stop"
    )
    assert world.sandgate("status", "--line").stdout == "sandgate: on, 1 held\n"
    world.write(world.project / "fetch.sh", "curl -s http://unlisted.invalid")  # Typed, it would ask.
    world.through_hook("sh fetch.sh")
    assert "sandgate allow unlisted.invalid" in world.hook("ls").output["systemMessage"]
    world.sandgate("off")
    assert shown("SessionStart").startswith("Sandgate is off")


def test_a_running_daemon_gives_the_status_line_without_the_cli(world):
    def line():
        result = world.run(
            sys.executable, "-IXimporttime", world.folders.commands / "sandgate", "status", "--line"
        )
        return result.stdout, "click" in result.stderr

    assert line() == ("sandgate: on\n", True) and not client.daemon_running(world.env)
    world.hook("git push", "codex")
    assert line() == ("sandgate: on, 1 to approve\n", False)
    world.configure("[sandbox")
    assert line() == ("sandgate: failing, see `sandgate status`\n", False)


def test_a_folder_of_hooks_is_guarded_as_soon_as_a_setting_or_a_link_leads_there(world):
    def asks(path):
        newest = max(one.lstat().st_ctime for one in (world.project / ".git").rglob("*"))
        wait_for(lambda: time.time() > newest + 0.1)  # What was found in older files is kept.
        return call(world, "Write", path).permission == "ask"

    assert not asks("tools/pre-commit")
    world.git("config", "core.hooksPath", "tools")
    assert asks("tools/pre-commit")
    world.git("config", "core.hooksPath", "link/hooks")
    (world.project / "real").mkdir()
    assert not asks("real/hooks/pre-commit")
    (world.project / "link").symlink_to("real")
    assert asks("real/hooks/pre-commit")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "name"),
    [
        ("claude", ".claude/settings.json"),
        ("codebuddy", ".codebuddy/settings.json"),
        ("copilot", ".copilot/settings.json"),
        ("cursor", ".cursor/cli-config.json"),
    ],
)
def test_the_status_line_goes_only_where_there_is_none(world, agent, name):
    file = world.write(world.home / name, theirs := '{"statusLine": {"command": "mine"}}')
    world.configure("[network]\nallow = ['example.org']\n")
    assert "keeps the status line" in world.sandgate("install", "--agent", agent, "--status-line").stdout
    report = world.report("status")
    assert (report["agents"], [one["value"] for one in report["grants"]]) == ([agent], ["example.org"])
    world.sandgate("uninstall")
    assert file.read_text() == theirs
    file.write_text("{}")
    assert "--status-line" in world.sandgate("install", "--agent", agent).stdout
    assert "statusLine" not in file.read_text()
    world.sandgate("install", "--agent", agent, "--status-line")
    command = json.loads(file.read_text())["statusLine"]["command"]
    assert world.run("sh", "-c", command).stdout == "sandgate: on\n"
    world.sandgate("uninstall")
    assert file.read_text() == "{}"


def test_opencodes_allow_list_holds_for_the_routed_form(world):
    rules = [["bash", "*", "deny"], ["bash", "git diff*", "allow"], ["bash", "cat *", "allow"]]
    rules += [["bash", "* > *", "ask"]]

    def lifted(command):
        return "/./sandbox_exec" in world.hook(command, "opencode", rules=rules).command

    assert lifted("git diff") and lifted("cd src && git diff | cat")
    for command in ("make", "git diff; make", "cat $(make)", "cat a > b", "X=1 git diff"):
        assert not lifted(command), command
    typed = world.hook("git diff", "opencode", rules=rules).command
    assert lifted(typed) and not lifted(typed.replace("git diff", "make"))
    world.configure("[routing]\nenabled = false\n")
    assert world.hook(typed, "opencode", rules=rules).permission == "deny"
