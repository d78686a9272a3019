import json
import os
import pty
import shutil

import pytest

from sandgate.hooks.agents import AGENTS
from tests import payloads

EVERY_AGENT = [f"--agent={name}" for name in AGENTS]


def succeed(world, *arguments, **options):
    result = world.sandgate(*arguments, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def tree(folder):
    """What is there, less Sandgate's own folders."""
    paths = (path for path in folder.rglob("*") if not {".local", ".git"} & set(path.parts))
    return {path: path.is_file() and path.read_bytes() for path in paths}


def entry(world):
    settings = json.loads((world.home / ".claude/settings.json").read_text())
    return settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"]


@pytest.mark.parametrize("scope", [(), ("--project",)])
def test_every_agent_is_installed_and_uninstalled_without_a_trace(user, scope):
    user.write(user.project / "src/file", "")
    before = tree(user.home)
    succeed(user, "install", *EVERY_AGENT, *scope, cwd=user.project / "src")
    made = [path for path, data in tree(user.home).items() if data and b"sandgate-hook" in data]
    assert len(made) == len(AGENTS)
    assert all(path.is_relative_to(user.project) == bool(scope) for path in made)
    succeed(user, "uninstall", *scope)
    assert tree(user.home) == before


def test_a_dry_run_shows_the_change_and_writes_nothing(user):
    user.write(user.home / ".claude/settings.json", '{\n  "env": {"KEY": "private"},\n  "a": 1\n}')
    before = tree(user.home), user.folders.hook.read_bytes()
    said = succeed(user, "install", "--dry-run")
    assert '"PreToolUse"' in said and "private" not in said
    assert (tree(user.home), user.folders.hook.read_bytes()) == before and not user.folders.state.exists()
    succeed(user, "install")
    installed = tree(user.home)
    assert "Would remove" in succeed(user, "uninstall", "--all", "--dry-run")
    assert tree(user.home) == installed and user.folders.hook.exists()


def test_agents_are_found_by_program_or_folder_and_their_variables_are_honoured(user):
    user.write(user.folders.commands / "codex", "", 0o755)
    (user.root / "c").mkdir()
    env = {"CLAUDE_CONFIG_DIR": str(user.root / "c"), "CODEX_HOME": str(user.root / "x")}
    succeed(user, "install", env=env)
    files = [user.root / "c/settings.json", user.root / "x/hooks.json"]
    assert all(file.exists() for file in files) and not (user.home / ".claude").exists()
    succeed(user, "uninstall", "--agent", "codex")
    assert [file.exists() for file in files] == [True, False]


def test_uninstalling_from_a_named_profile_leaves_the_others(user):
    profiles = [{"CLAUDE_CONFIG_DIR": str(user.root / name)} for name in ("work", "play")]
    for env in profiles:
        succeed(user, "install", "--agent", "claude", env=env)
    succeed(user, "uninstall", "--agent", "claude", env=profiles[0])
    assert [(user.root / name / "settings.json").exists() for name in ("work", "play")] == [False, True]


def test_one_broken_file_does_not_keep_the_other_agents_out(user):
    broken = user.write(user.home / ".codex/hooks.json", "{\n oops")
    result = user.sandgate("install", "--agent", "codex", "--agent", "claude")
    assert result.returncode == 1 and f"{broken} was left alone: line 2" in result.stderr
    assert os.listdir(broken.parent) == ["hooks.json"] and "sandgate-hook" in entry(user)
    result = user.sandgate("uninstall")
    assert result.returncode == 0 and not (user.home / ".claude").exists()


def test_a_projects_link_cannot_choose_where_a_file_is_made(user):
    (user.project / ".claude").symlink_to(user.root)
    result = user.sandgate("install", "--project", "--agent", "claude")
    assert result.returncode == 1 and "leads out of the project" in result.stderr
    assert not (user.root / "settings.local.json").exists()
    assert "cannot be a project" in user.sandgate("install", "--project", cwd=user.home).stderr


def test_a_strangers_program_is_replaced_only_when_forced_and_then_kept(user):
    user.write(user.folders.executor, "#!/bin/sh\necho mine\n", 0o755)
    result = user.sandgate("install", "--agent", "claude")
    assert result.returncode == 1 and "--force" in result.stderr and not (user.home / ".claude").exists()
    assert "mine" in user.folders.executor.read_text()
    succeed(user, "install", "--force")
    [kept] = user.folders.commands.glob("sandbox_exec.*")
    assert "mine" in kept.read_text() and b"echo mine" not in user.folders.executor.read_bytes()


@pytest.mark.parametrize("damage", [None, "#!/no/python\n", "#!/bin/sh\nkill -9 $$\n"])
def test_an_entry_whose_program_is_gone_or_crashes_blocks_and_says_how_to_remove_it(user, damage):
    succeed(user, "install", "--agent", "claude")
    user.folders.hook.write_text(damage) if damage else user.folders.hook.unlink()
    for shell in ("sh", "bash", "zsh"):
        result = user.run(shell, "-c", entry(user), input="{}")
        assert (result.returncode, result.stdout) == (2, "")
        assert f"remove the entries that name sandgate-hook from {user.home}/.claude/" in result.stderr


def test_removing_everything_takes_the_projects_entries_with_the_program(user):
    succeed(user, "install", "--project", "--agent", "claude")
    assert "still has the hook" in succeed(user, "uninstall")
    succeed(user, "uninstall", "--all", cwd=user.home)
    assert not (user.project / ".claude").exists() and not user.folders.data.exists()
    assert not os.listdir(user.folders.commands) and user.folders.config_file.exists()


def test_what_is_left_for_the_user_to_do_is_said(user):
    user.write(user.home / ".claude/settings.json", '{"enabledPlugins": {"sandgate@sandgate": true}}')
    assert "Restart" in succeed(user, "install") and "Restart" not in succeed(user, "install")
    said = succeed(user, "uninstall", "--all")
    assert "Restart" in said and "`claude plugin uninstall sandgate@sandgate`" in said


def test_removing_everything_spares_what_else_a_linked_cache_folder_holds(user):
    mine = user.write(user.root / "caches/mine", "")
    user.write(user.root / "caches/trial/left", "")
    (user.home / ".cache").mkdir()
    (user.home / ".cache/sandgate").symlink_to(mine.parent)
    succeed(user, "uninstall", "--all")
    assert list(mine.parent.iterdir()) == [mine]


@pytest.mark.sandbox
@pytest.mark.slow
@pytest.mark.as_user
def test_the_hook_and_the_shell_agree_whichever_has_the_xdg_variables(user):
    shutil.rmtree(user.folders.state)
    xdg = {f"XDG_{kind}_HOME": str(user.root / kind) for kind in ("STATE", "DATA", "CONFIG")}
    user.write(user.root / "CONFIG/sandgate/config.toml", "[network]\nmode = 'off'\nallow = []\n")
    succeed(user, "install", "--agent", "claude", env=xdg)
    other = {"XDG_STATE_HOME": str(user.root / "other")}
    try:
        for for_hook, for_shell in ((xdg, {}), ({}, xdg), (other, {})):
            command = 'touch made; echo "$XDG_STATE_HOME"; env | grep -c SANDGATE_[SDC][TAO][ATN]'
            payload = json.dumps(payloads.shell_call("claude", command, user.project))
            reply = payloads.Reply(command, user.run("sh", "-c", entry(user), input=payload, env=for_hook))
            assert reply.verdict == "sandbox"
            result = user.run("sh", "-c", reply.command, env=for_shell)
            assert result.stdout.split() == [*filter(None, [for_shell.get("XDG_STATE_HOME")]), "0"]
        assert user.report("status")["network"] == "off"
        assert not user.folders.state.exists() and not (user.root / "other").exists()
    finally:
        succeed(user, "uninstall", "--all")


@pytest.mark.slow
def test_hosts_are_seeded_once_and_shown(world):
    world.write(world.home / ".config/pip/pip.conf", "[global]\nindex-url = http://127.0.0.1:9/simple\n")
    offline = (
        "bwrap",
        "--dev-bind",
        "/",
        "/",
        "--unshare-net",
        world.folders.commands / "sandgate",
        "install",
    )
    env = {"PATH": "/usr/bin:/bin"}
    said = world.run(*offline, env=env).stdout
    assert ":9" in said.partition("Allowed hosts")[2] and ":9" in world.folders.config_file.read_text()
    assert "is not on PATH" in said
    world.configure("[network]\nallow = []\n")
    assert "Allowed hosts" not in world.run(*offline, env=env).stdout
    assert ":9" in world.run(*offline, "--hosts", env=env).stdout


@pytest.mark.parametrize(("env", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_colour_on_a_terminal_yields_to_no_color(user, env, coloured):
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb"):
        user.sandgate("install", "--agent", "codex", env={"TERM": "xterm", **env}, stdout=theirs)
        assert (b"\x1b[33m" in screen.read(65536)) == coloured


def test_bash_completes_commands_and_agents(user):
    script = """eval "$(_SANDGATE_COMPLETE=bash_source sandgate)"
    tab() { COMP_WORDS=(sandgate "$@") COMP_CWORD=$#; _sandgate_completion sandgate; echo "${COMPREPLY[@]}"; }
    (tab unin); tab install --agent cod
    """
    assert user.run("bash", "-c", script).stdout == "uninstall\ncodebuddy codex\n"


@pytest.mark.sandbox
@pytest.mark.slow
@pytest.mark.as_user
def test_a_project_install_beside_a_running_sandbox_is_not_taken_for_its_work(user):
    assert user.sh("sleep 60 &").returncode == 0
    result = user.sandgate("install", "--project", "--agent", "claude")
    assert result.returncode == 1 and "sandgate stop" in result.stderr
    succeed(user, "stop")
    assert user.sh("true").returncode == 0
    succeed(user, "install", "--project", "--agent", "claude")
    result = user.sh("sleep 0.3")
    assert result.stderr == "" and (user.project / ".claude/settings.local.json").exists()
