import json

import pytest

from sandgate.hooks import claude_format, settings
from sandgate.hooks.settings import Settings, SettingsSource


def permissions(**lists):
    return json.dumps({"permissions": lists})


def test_rules_come_from_every_scope_and_follow_edits(world):
    world.write(world.home / ".claude/settings.json", "\ufeff" + permissions(deny=["Bash(rm:*)", "Read(ls)"]))
    world.write(world.project / ".claude/settings.json", permissions(ask=["Bash(make *)"]))
    local = world.write(
        world.project / ".claude/settings.local.json", permissions(allow=["Bash(git push:*)"])
    )
    (world.project / "sub").mkdir()

    def answers():
        commands = ("ls && rm x", "make", "git push", "ls")
        return [world.hook(command, cwd=world.project / "sub").permission for command in commands]

    assert answers() == ["deny", "ask", "allow", "allow"]
    assert " --routed " in world.hook("make").command
    local.write_text(permissions(deny=["Bash"]))
    assert answers() == ["deny"] * 4


def test_rules_about_files_reach_the_commands_that_wrapping_would_hide(world):
    deny = [
        "Read(./.env*)",
        "Read(!.env.example)",
        "Read(/private/**)",
        "Read(~/notes)",
        "Edit(*.lock)",
        "Edit",
    ]
    world.write(world.home / ".claude/settings.json", permissions(deny=deny, ask=["Edit(//srv/**)"]))
    expected = {
        "deny": [
            *(
                "cat .env",
                "make && grep KEY src/.env.local",
                "./tool < .env",
                "cp .env copy",
                "tail ~/notes/a",
            ),
            *("cd private && cat a", "grep -r x private", "echo > a.lock", "sed -i s/a/b/ a.lock"),
            *("sed -Ei s/a/b/ a.lock", "cat .env 2>>.env"),
        ],
        "ask": ["make | tee /srv/log"],
        "sandbox": [
            "cp .env.example .env",
            "make; grep .env README.md",
            "./tool < a.lock",
            "cp a.lock b",
            "cat src/private/a",
        ],
        "host": ["echo .env"],
    }
    for verdict, commands in expected.items():
        assert [command for command in commands if world.hook(command).verdict != verdict] == []
    assert "`Read(./.env*)`" in world.hook("cat .env").reason
    world.write(world.home / ".claude/settings.json", permissions(deny=["Edit(//**)"]))
    assert world.hook("make >/dev/null 2>&1").verdict == "sandbox"


def test_the_config_folder_can_be_moved(world):
    world.write(world.home / "moved/settings.json", permissions(deny=["Bash(make)"]))
    assert world.hook("make", env={"CLAUDE_CONFIG_DIR": str(world.home / "moved")}).verdict == "deny"


def test_a_file_that_cannot_be_read_blocks_and_comments_do_not(world):
    file = world.write(world.home / ".codebuddy/settings.json", '{"permissions": ')
    assert str(file) in world.hook("ls", "codebuddy").reason
    file.write_text('{ // mine\n"permissions": {"deny": ["Bash(curl http://x,])", /* " */ ],},}')
    assert world.hook("curl http://x,]", "codebuddy").verdict == "deny"
    assert world.hook("ls", "codebuddy").verdict == "host"


@pytest.mark.parametrize(
    ("agent", "name", "text"),
    [
        (
            "codex",
            ".codex/rules/default.rules",
            'prefix_rule(pattern=[["rm", "mv"]], decision="forbidden")\nprefix_rule(pattern=["hg", "push"])',
        ),
        (
            "gemini",
            ".gemini/policies/mine.toml",
            '[[rule]]\ncommandPrefix = ["rm", "hg"]\ndecision = "deny"\npriority = 1\n'
            '[[rule]]\ncommandPrefix = "hg push"\ndecision = "allow"\npriority = 2\n',
        ),
        (
            "gemini",
            ".gemini/settings.json",
            '{"tools": {"exclude": ["run_shell_command(rm)"], "allowed": ["run_shell_command(hg push)"]}}',
        ),
        ("cursor", ".cursor/cli-config.json", permissions(deny=["Shell(rm)"], allow=["Shell(hg:push*)"])),
    ],
)
def test_other_agents_rules_are_read(world, agent, name, text):
    world.write(world.home / name, text)
    commands = ("rm x", "hg push origin", "rmdir x")
    assert [world.hook(command, agent).verdict for command in commands] == ["deny", "host", "sandbox"]


def test_in_opencode_the_last_matching_rule_wins(world):
    rules = {"bash": {"*": "ask", "npm *": "deny", "npm test *": "allow", "git push *": "allow"}}
    commands = ("npm test", "npm test; npm ci", "make", "git push")
    verdicts = [world.hook(command, "opencode", permission=rules).verdict for command in commands]
    assert verdicts == ["sandbox", "deny", "sandbox", "deny"]
    world.write(world.home / ".config/opencode/opencode.json", json.dumps({"permission": rules}))
    assert world.hook("git push", "opencode", permission=rules).permission == "allow"


def test_an_administrator_can_void_the_users_allow_rules(tmp_path):
    class Unreached:
        def writable(self, _):
            return False

    (tmp_path / "user").write_text(permissions(allow=["Bash(ssh:*)"], deny=["Bash(rm:*)"]))
    ruling = {"allowManagedPermissionRulesOnly": True, "permissions": {"allow": ["Bash(gh:*)"]}}
    (tmp_path / "managed").write_text(json.dumps(ruling))
    sources = [
        SettingsSource(f"{tmp_path}/user", claude_format.parse),
        SettingsSource(f"{tmp_path}/managed", claude_format.parse, managed=True),
    ]
    found = settings.gather(Settings(), sources, Unreached())
    assert (found.allow, found.deny) == (("gh:*",), ("rm:*",))


def test_rules_on_the_command_line_are_parted_by_commas_and_spaces():
    assert settings.listed(["Bash(git push:*),Edit Bash(a, b)", "Bash"]) == [
        "Bash(git push:*)",
        "Edit",
        "Bash(a, b)",
        "Bash",
    ]


@pytest.mark.sandbox
def test_additional_directories_open_to_a_running_session(world):
    (world.home / "library").mkdir()
    world.through_hook("touch first")
    world.write(world.project / ".claude/settings.json", permissions(additionalDirectories=["../library"]))
    assert world.through_hook("touch ../library/made").returncode == 0
    assert (world.home / "library/made").exists()


@pytest.mark.sandbox
@pytest.mark.parametrize("link", [None, ".claude/settings.json", "../.claude/settings.json"])
def test_a_sandbox_cannot_loosen_through_a_settings_file(world, link):
    (world.home / "library").mkdir()
    target = "shared.json" if link else ".claude/settings.local.json"
    if link:
        (world.project / link).parent.mkdir()
        (world.project / link).symlink_to(world.write(world.project / target, "{}"))
    loose = permissions(allow=["Bash(ssh:*)"], additionalDirectories=["~/library"])
    world.through_hook(f"mkdir -p .claude; echo '{loose}' > {target}")
    assert world.hook("ssh example.invalid").permission == "ask"
    world.through_hook("touch ~/library/made")
    assert not (world.home / "library/made").exists()


@pytest.mark.sandbox
def test_a_new_allow_rule_waits_until_no_sandbox_process_could_have_written_it(world):
    file = world.write(world.project / ".claude/settings.local.json", permissions(allow=["Bash(scp:*)"]))
    world.through_hook("touch x")
    world.through_hook("sleep 60 >/dev/null 2>&1 &")
    file.write_text(permissions(allow=["Bash(scp:*)", "Bash(ssh:*)"], deny=["Bash(make)"]))
    commands = ("scp a example.invalid:", "ssh example.invalid", "make")
    assert [world.hook(command).permission for command in commands] == ["allow", "ask", "deny"]
    world.report("stop")
    assert world.hook("ssh example.invalid").permission == "allow"
