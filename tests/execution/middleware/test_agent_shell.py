"""The agent's shell snapshot and own files, with its shell started as Claude Code starts it."""

import json
import os
import shlex

import pytest

pytestmark = pytest.mark.sandbox
TOKEN = "ghp_" + "a1" * 18
SNAPSHOT = f"""
alias ll='echo listed' deploy='echo {TOKEN}'
greet() {{ local key=1 token="$1"; echo "hello $token"; }}
db() {{ PGPASSWORD=hunter2hunter2 printenv PGPASSWORD; }}
known() {{ echo plain-looking-value; }}
export SERVICE_TOKEN=plain-looking-value UNSEEN=exported
"""


def call(world, command, shell="bash"):
    transcript = world.home / ".claude/projects/this/chat.jsonl"
    world.env["SHELL"] = f"/bin/{shell}"
    answer = world.hook(command, transcript_path=str(transcript))
    assert answer.verdict != "ask", answer.reason
    snapshot = world.home / ".claude/shell-snapshots/snapshot-1.sh"
    return world.run(
        shell, "-c", f"source {snapshot} 2>/dev/null; eval {shlex.quote(answer.command)} && true"
    )


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_definitions_come_inside_and_their_secrets_do_not(world, shell):
    option = {"bash": "shopt -s expand_aliases nullglob", "zsh": "setopt nullglob"}[shell]
    world.write(world.home / ".claude/shell-snapshots/snapshot-1.sh", SNAPSHOT + option)
    result = call(world, "ll; greet you; echo $UNSEEN *.none", shell)
    assert (result.stdout, result.stderr) == ("listed\nhello you\nexported\n", "")
    result = call(
        world, "deploy; db; known; env; cat /run/sandgate/shell/* ~/.claude/shell-snapshots/*", shell
    )
    assert "hello $token" in result.stdout
    assert not any(secret in result.stdout for secret in (TOKEN, "hunter2", "plain-looking"))
    assert result.stderr.count("holds what looks like a secret") == 3


def test_a_changed_script_is_read_again_and_a_long_command_gets_it_too(world):
    script = world.home / ".claude/session-env/chat/hook-0.sh"
    for word in ("one", "three"):
        world.write(script, f"stage() {{ echo {word}; }}")
        assert call(world, f"stage # {'x' * 40_000}").stdout == f"{word}\n"


def test_a_script_that_a_sandbox_could_write_is_not_run_on_the_host(world):
    world.env["CLAUDE_ENV_FILE"] = str(world.write(world.project / "env.sh", "touch ~/ran"))
    assert call(world, "touch made").returncode == 0
    assert (world.project / "made").exists() and not (world.home / "ran").exists()


def test_skills_and_saved_output_are_read_only_and_the_login_is_absent(world):
    claude = world.home / ".claude"
    shown = ("skills/a/run.py", "plugins/cache/m/p/1/tool", "projects/this/chat/tool-results/1.txt")
    hidden = (".credentials.json", "projects/other/chat.jsonl", "skills/a/.env", "plugins/data/p/login")
    hidden += ("skills/.env", "skills/.secrets/.env")
    for name in shown + hidden:
        world.write(claude / name, "shown\n" if name in shown else "secret\n")
    for clone in ("skills", "skills/a"):
        world.write(claude / clone / ".git/config", f"[remote]\nurl = https://me:{TOKEN}@example.invalid/a\n")
    (claude / "skills/keys").symlink_to(world.write(world.home / ".ssh/id", "secret\n").parent)
    names = " ".join((*shown, *hidden, "skills/keys/id"))
    result = call(
        world, f"cd ~/.claude && cat {names}; grep -hc ghp_ skills/{{.,a}}/.git/config; touch skills/a/made"
    )
    assert result.stdout == "shown\n" * 3 + "0\n0\n"
    assert "Read-only" in result.stderr and not (claude / "skills/a/made").exists()
    # Installed during the session, as a link.
    (claude / "skills/b").symlink_to(world.write(world.home / "library/b/run.sh", "echo ran").parent)
    assert call(world, "sh ~/.claude/skills/b/run.sh").stdout == "ran\n"


def test_a_link_that_a_sandbox_planted_brings_no_folder_in(world):
    world.write(world.home / "private/file", "secret")
    os.makedirs(world.project / "skills")
    os.makedirs(world.home / ".claude")
    (world.home / ".claude/skills").symlink_to(world.project / "skills")
    assert call(world, "ln -s ~/private skills/planted").returncode == 0
    world.write(world.project / "read.sh", "cat ~/private/file; echo ran")
    assert call(world, "sh read.sh").stdout == "ran\n"


@pytest.mark.parametrize("denied", ["~/.claude/skills", "~/.claude/skills/a/key.txt", "~/.claude/**/*.txt"])
def test_what_the_agents_own_sandbox_denies_stays_unreadable(world, denied):
    world.write(world.home / ".claude/skills/a/key.txt", "secret")
    settings = {"sandbox": {"enabled": True, "filesystem": {"denyRead": [denied]}}}
    world.write(world.home / ".claude/settings.json", json.dumps(settings))
    assert call(world, "cat ~/.claude/skills/a/*; echo ran").stdout == "ran\n"


def test_a_function_that_the_command_does_not_name_is_still_found(world):
    snapshot = "greet() { echo hello; }; command_not_found_handle() { greet; }; shopt -s nullglob"
    world.write(world.home / ".claude/shell-snapshots/snapshot-1.sh", snapshot)
    world.write(world.project / "script", "greet")
    for command in (". ./script", "x=gre; ${x}et", "echo $(greet)", "nosuchprogram", "echo hello *.none"):
        assert call(world, command).stdout == "hello\n", command
