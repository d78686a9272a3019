import json
import os

import pytest

from sandgate.config import Config
from sandgate.hooks.agents import AGENTS
from sandgate.installer import checks, edits, hook_checks, sites
from sandgate.installer.findings import CheckContext
from sandgate.installer.inspection import SettingsInspector
from sandgate.installer.trial import Trial
from tests.installer.test_install import EVERY_AGENT, succeed
from tests.world import TOOLS

OFFLINE = ("bwrap", "--dev-bind", "/", "/", "--unshare-net")


def examine(world, *launcher, **options):
    """The checks by state."""
    result = world.run(*launcher, world.folders.commands / "sandgate", "doctor", "--json", **options)
    report = json.loads(result.stdout)
    found = {state: [] for state in ("ok", "warning", "failed")}
    for row in report["checks"]:
        assert bool(row["fix"]) == (row["state"] != "ok")
        found[row["state"]].append(f"{row['check']}: {row['detail']}. {row['fix']}")
    assert result.returncode == bool(found["failed"]) == (not report["ok"])
    return found


def context(world, **env):
    trial = Trial(world.root, world.root / "canary", {})
    return CheckContext(world.folders, world.env | env, world.project, Config(), trial)


def problems(world, agent, **env):
    [site] = sites.of([agent], world.env, world.folders, None)
    found = AGENTS[agent].problems(site, SettingsInspector(context(world, **env)))
    return [
        ("failed" if problem.certain else "warning", problem.detail)
        for problem in found
        if "--bare" not in problem.detail
    ]


@pytest.mark.sandbox
@pytest.mark.slow
@pytest.mark.as_user
def test_every_installed_hook_is_really_run(user):
    succeed(user, "install", *EVERY_AGENT)
    found = examine(user, env={"CLAUDE_PROJECT_DIR": str(user.project)})
    assert {line.partition(":")[0] for line in found["ok"] if "ran contained" in line} == set(AGENTS)
    assert [line[:38] for line in found["failed"]] == ["codex: Codex has not been told to trus"]
    assert os.listdir(user.project) == [".git"] and user.report("sessions") == []
    user.folders.hook.write_text("#!/bin/sh\n# Written by `sandgate install`\n")
    assert sum("let a risky command through" in line for line in examine(user)["failed"]) == len(AGENTS)


@pytest.mark.sandbox
def test_an_executor_that_does_not_contain_is_caught(user):
    succeed(user, "install", "--agent", "claude")
    user.folders.executor.write_text('#!/bin/sh\n# Written by `sandgate install`\nexec sh -c "$4"\n')
    failed = examine(user)["failed"]
    assert "outside its workspace" in failed[0] and "not contained" in failed[1]


@pytest.mark.sandbox
def test_the_users_own_rules_and_shared_folders_do_not_fail_the_trial(user):
    succeed(user, "install", "--agent", "claude")
    user.configure("[routing]\nenabled = false\nonly = ['ls']\n[sandbox]\nwrite = ['~/.cache']\n")
    result = user.sandgate("doctor")
    assert result.returncode == 0 and "Fix: Run `sandgate on`" in result.stdout


def test_the_allow_rules_that_open_a_way_out_are_listed(user):
    rules = '{"permissions": {"allow": ["Bash(git status:*)", "Bash(docker compose up:*)", "Bash(make:*)"]}}'
    path = user.write(user.home / ".claude/settings.json", rules)
    succeed(user, "install", "--agent", "claude")
    [found] = [finding for _, finding in hook_checks.hooks(context(user)) if "allow rule" in finding.detail]
    assert found.state == "warning" and f"`docker compose up:*` in {path}" in found.detail


def test_a_bad_config_is_named(user):
    user.configure("[sandbox]\nbakend = 'local'\n")
    [line] = examine(user)["failed"]
    assert str(user.folders.config_file) in line and "backend" in line
    assert user.sandgate("doctor", "--fix").stdout.startswith("failed  config")


@pytest.mark.parametrize(
    ("agent", "change", "said"),
    [
        ("claude", lambda text: "// mine\n" + text, "line 1: a comment"),
        ("claude", lambda text: text.replace("Bash|Monitor", "Edit"), "missing or changed"),
        ("claude", lambda text: text.replace('"command": "', '"command": "touch ../ran; '), "or changed"),
        ("codebuddy", lambda text: "\ufeff" + text, "byte order mark"),
    ],
)
def test_an_ignored_or_changed_file_fails_and_its_command_is_not_run(user, agent, change, said):
    [site] = sites.of([agent], user.env, user.folders, None)
    part = sites.hook_parts(site, user.folders)[0]
    user.write(part.path, change(part.added(None)))
    [finding] = [found for _, found in hook_checks.hooks(context(user)) if found.state == "failed"]
    assert said in finding.detail


@pytest.mark.parametrize(
    ("agent", "file"), [("claude", ".claude/settings.json"), ("gemini", ".gemini/settings.json")]
)
def test_a_projects_rules_that_cannot_be_read_are_named_since_they_block_every_command(user, agent, file):
    succeed(user, "install", "--agent", agent)
    path = user.write(user.project / file, '{"permissions": ')
    assert user.hook("ls", agent).permission == "deny"
    failed = [finding.detail for _, finding in hook_checks.hooks(context(user)) if finding.state == "failed"]
    assert any("blocks every command" in detail and str(path) in detail for detail in failed)


def test_an_agent_without_the_hook_fails_where_no_other_has_it(user):
    (user.home / ".gemini").mkdir()
    [(name, finding)] = hook_checks.hooks(context(user))
    assert (name, finding.state, finding.fix) == ("gemini", "failed", "Run `sandgate install --agent gemini`")


@pytest.mark.parametrize(
    ("agent", "file", "text", "said"),
    [
        ("claude", "project/.claude/settings.local.json", '{"disableAllHooks": true}', "disableAllHooks"),
        ("claude", ".claude/settings.json", '{"env": {"CLAUDE_CODE_SIMPLE": "1"}}', "CLAUDE_CODE_SIMPLE"),
        ("claude", ".claude/settings.json", '{"permissions": {"allow": "Bash"}}', "permissions.allow"),
        ("codebuddy", ".codebuddy/settings.json", '{"disableAllHooks": true, /**/}', "disableAllHooks"),
        ("codex", ".codex/config.toml", "features.hooks = false", "features.hooks"),
        ("gemini", "project/.gemini/settings.json", '{"hooksConfig": {"enabled": false}}', "enabled"),
        ("gemini", ".gemini/settings.json", '{"hooksConfig": {"disabled": ["sandgate"]}}', "disabled"),
        ("gemini", ".gemini/settings.json", '{"tools": {"allowed": ["run_shell_command(git)"]}}', "allowed"),
        ("claude", ".claude/settings.json", '{"env": {"CLAUDE_CODE_USE_POWERSHELL_TOOL": 1}}', "PowerShell"),
        ("opencode", "project/opencode.json", '{"experimental": {"schedules": true}}', "schedules"),
        ("copilot", ".copilot/settings.json", '{"disableAllHooks": true}', "disableAllHooks"),
    ],
)
def test_a_setting_that_switches_the_hook_off_is_found(user, agent, file, text, said):
    path = user.write(user.home / file, text)
    [(state, detail)] = problems(user, agent)
    assert state == "failed" and said in detail and str(path) in detail


@pytest.mark.slow
def test_agents_that_were_left_out_are_named_without_a_warning(user):
    (user.home / ".gemini").mkdir()
    (user.home / ".codex").mkdir()
    succeed(user, "install", "--agent", "claude")
    found = examine(user)
    [warned] = [line for line in found["warning"] if line.partition(":")[0] in AGENTS]
    assert warned.startswith("claude: started with --bare") and "unsandboxed" in warned
    assert any("not routed: Codex, Gemini CLI" in line for line in found["ok"])


@pytest.mark.parametrize(
    ("version", "known"), [("1.19.5", True), ("opencode v2.2.5", True), ("3.0.1", False), ("1.2.0", False)]
)
def test_an_opencode_that_may_skip_the_plugin_fails(user, version, known):
    user.write(user.folders.commands / "opencode", f"#!/bin/sh\necho {version}\n", 0o755)
    assert [state for state, _ in problems(user, "opencode")] == ["failed"] * (not known)


def test_what_wrapping_hides_from_or_never_sees_is_named(user):
    hooks = {"PostToolUse": [{"matcher": "Bash", "hooks": [{"if": "Bash(git commit *)", "command": "x"}]}]}
    settings = user.write(user.home / ".claude/settings.json", json.dumps({"hooks": hooks}))
    user.write(user.project / ".claude/skills/check/SKILL.md", "Result: !`sh check.sh`")
    user.write(user.project / ".claude/skills/plain/SKILL.md", "Careful!`x` is text.")
    (_, hook), (_, skill) = problems(user, "claude")
    assert "Bash(git commit *)" in hook and "check/SKILL.md run on the host" in skill
    settings.write_text('{"disableSkillShellExecution": true}')
    assert problems(user, "claude") == []


def test_geminis_list_is_fine_with_the_routed_form_or_with_no_shell_command(user):
    routed = f"run_shell_command({user.folders.executor} --routed)"
    for allowed in (["read_file"], ["run_shell_command"], ["run_shell_command(git)", routed]):
        user.write(user.home / ".gemini/settings.json", json.dumps({"tools": {"allowed": allowed}}))
        assert problems(user, "gemini") == []


def test_another_rewriter_is_told_from_other_hooks_without_running_any(user):
    user.write(user.project / "tools/shorten", "#!/bin/sh\ntouch ran # updatedInput\n", 0o755)
    hooks = {"Bash": '"$CLAUDE_PROJECT_DIR"/tools/shorten', "*": "logger", "Edit": "echo updatedInput"}
    groups = [{"matcher": matcher, "hooks": [{"command": command}]} for matcher, command in hooks.items()]
    user.write(user.project / ".claude/settings.json", json.dumps({"hooks": {"PreToolUse": groups}}))
    assert [state for state, _ in problems(user, "claude")] == ["failed", "warning"]
    assert not list(user.root.rglob("ran"))


def test_only_links_that_lead_out_of_the_workspace_are_reported(user):
    os.link(user.write(user.project / "a", ""), user.project / "b")
    assert [finding.state for finding in checks.hard_links(context(user))] == ["ok"]
    os.link(user.write(user.home / "cached", ""), user.project / "library.py")
    [finding] = checks.hard_links(context(user))
    assert finding.state == "warning" and finding.detail.startswith("library.py is hard-linked")


@pytest.mark.slow
def test_the_real_agents_are_asked_what_they_would_load(user):
    from sandgate.hooks.agents.codex.trust import list_hooks

    env = {"PATH": f"{TOOLS}/agents/bin:{user.env['PATH']}"}
    settings = user.write(user.home / ".claude/settings.json", '{"cleanupPeriodDays": "x"}')
    succeed(user, "install", "--agent", "claude", "--agent", "codex")
    claude, codex = examine(user, *OFFLINE, env=env)["failed"]
    assert "cleanupPeriodDays" in claude and "untrusted" in codex

    settings.write_text(settings.read_text().replace('"x"', '3, "permissions": {"allow": ["bad("]}'))
    offline = user.write(
        user.root / "codex", f'#!/bin/sh\nexec {" ".join(OFFLINE)} {TOOLS}/agents/bin/codex "$@"', 0o755
    )
    hooks = list_hooks(str(offline), user.env, user.project)["hooks"]
    trust = (f'[hooks.state."{hook["key"]}"]\ntrusted_hash = "{hook["currentHash"]}"\n' for hook in hooks)
    user.write(user.home / ".codex/config.toml", "".join(trust))
    assert examine(user, *OFFLINE, env=env)["failed"] == examine(user)["failed"] == []

    file = user.home / ".codex/hooks.json"
    file.write_text(edits.decode(file.read_bytes()).replace("{", '{"unknown": 1,', 1))
    [codex] = examine(user, *OFFLINE, env=env)["failed"]
    assert "does not load the hook" in codex and "unknown" in codex
