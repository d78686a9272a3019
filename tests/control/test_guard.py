import os
import re
import signal

import pytest

from sandgate import control
from sandgate.workspace import locate
from tests.control.steps import ok, setting
from tests.world import wait_for

pytestmark = [pytest.mark.sandbox, pytest.mark.slow, pytest.mark.as_user]

DENY = '[[routing.rules]]\nprefix = "touch no"\nverdict = "deny"\n'


def on_host(world, command="git svn fetch", **options):
    """Whether a prompt for git on the host names no change of a sandbox's."""
    reason = world.hook(command, **options).reason
    assert "hooks run outside" in reason
    return "a sandbox changed" not in reason


def test_fsmonitor_never_runs_on_the_host_wherever_it_is_set(repo):
    repo.git("config", "include.path", "../shared.config")
    repo.git("config", "--global", "includeIf.gitdir:~/.path", "project/global.config")
    repo.env["C"] = ".git/commondir"
    key = 'core.fsmonitor "$EVIL"'
    ways = {
        f"git config {key}": ".",
        f"git config -f shared.config {key}": ".",
        f"git config -f global.config {key}": ".",
        f"git config -f more {key}; git config --add include.path ../more": ".",
        f"git config extensions.worktreeConfig true; git config --worktree {key}": ".",
        f"git init -q node_modules/x; git -C node_modules/x config {key}": "node_modules/x",
        f"git init -q --bare b; git -C b config core.bare false; git -C b config {key}": "b",
        f"mkdir c; cp -r .git/{{objects,refs}} c; git config -f c/config {key}; echo ../c >$C": ".",
        f"git worktree add -q w; git -C w config --worktree {key}": "w",
        f"git init -q --separate-git-dir .git/s s; git -C s config {key}; chmod 500 .git/s": "s",
        f"git config -f linked {key}; ln -sf ../linked .git/config": ".",
        'printf "[user][CORE] FsMonitor = $EVIL" >>.git/config': ".",
    }
    for command, folder in ways.items():
        assert ok(repo, command).count("sandgate: held") == 1, command
        repo.run("git", "-C", folder, "status")
        assert not repo.mark.exists() and not setting(repo, "core.fsmonitor", folder), command
    assert ok(repo, "true") == "" and setting(repo, "include.path") == "../shared.config"


def test_only_the_unsafe_key_goes_and_the_user_can_have_it_back(repo):
    repo.git("config", "core.editor", "mine")
    note = ok(repo, "git config core.editor theirs; git config user.name New")
    assert (setting(repo, "core.editor"), setting(repo, "user.name")) == ("mine", "New")
    ok(repo, "sleep 60 &")
    assert repo.sandgate("trust", "--restore", re.search(r"ID (\w+)", note)[1]).returncode == 0
    assert ok(repo, "true") == ""
    assert setting(repo, "core.editor").endswith("theirs")


def test_ordinary_git_work_is_quiet_and_whole(repo):
    repo.commit({".claude/settings.json": "{}", ".envrc": "", ".sandgate.toml": "", "d/b": ""})
    work = """
        git init -q fresh; git clone -q . clone; git clone -q --bare . bare.git; git config user.name x
        git remote add up ./bare.git; git fetch -q up; git checkout -q -b b --track up/main
        git -c protocol.file.allow=always submodule -q add "$PWD/bare.git" sub; git commit -qm sub
        git submodule -q deinit sub; git -c protocol.file.allow=always submodule -q update --init
        git worktree add -q wt; git -C clone sparse-checkout set d .claude; git gc -q
        git worktree add -q brief; sleep 0.1; git worktree remove -f brief
        git rebase -q --exec 'touch rebased' HEAD~1 2>/dev/null; test -e rebased
        git init -q suite; cp /bin/false suite/.git/hooks/pre-commit; git -C suite config alias.s status
        sleep 0.2; git -C suite s; if git -C suite commit --allow-empty -m x; then false; fi; rm -rf suite
    """
    assert ok(repo, work) == ""
    assert ok(repo, "git -C sub status; test -e wt/.claude/settings.json") == ""
    assert (
        setting(repo, "branch.b.remote") == "up" and (repo.project / "clone/.claude/settings.json").exists()
    )


def test_what_the_user_changes_while_the_sandbox_is_idle_stays(repo):
    ok(repo, "true")
    repo.git("config", "alias.st", "!git status")
    repo.git("remote", "add", "origin", "https://example.invalid/x")
    repo.git("init", "-q", "nested")
    kept = [
        repo.write(repo.project / name, "", 0o755)
        for name in (".claude/settings.local.json", ".sandgate.toml", "nested/.git/hooks/pre-push")
    ]
    assert ok(repo, "true") + ok(repo, "mv nested moved; mv moved nested") + ok(repo, "mv nested moved") == ""
    assert ok(repo, "mv moved nested; sleep 60 &") == ""
    kept.append(repo.write(repo.project / ".claude/settings.json", "{}"))  # The sandbox has only a copy.
    assert ok(repo, "true") == ""
    assert all(path.exists() for path in kept) and setting(repo, "alias.st")
    repo.sandgate("stop")
    assert on_host(repo)


def test_new_hooks_and_agent_settings_are_put_aside_and_other_files_reported(repo):
    repo.run("rm", "-r", ".git/hooks")
    repo.configure("[undo]\nenabled = false\n")
    notes = ok(
        repo,
        "git init -q n; mkdir -p .git/hooks .claude .vscode; cp evil .git/hooks/pre-commit; "
        "cp evil n/.git/hooks/post-merge; echo {} >.claude/settings.json; touch .envrc .vscode/tasks.json",
    )
    assert ".claude/settings.json, .git/hooks/pre-commit" in notes and "post-merge (ID " in notes
    assert "changed .envrc, .vscode/tasks.json" in notes
    gone = (".git/hooks/pre-commit", "n/.git/hooks/post-merge", ".claude/settings.json")
    assert not any((repo.project / name).exists() for name in gone) and (repo.project / ".envrc").exists()
    assert ok(repo, "true") == ""


def test_a_new_agent_folder_is_not_named_beside_what_is_in_it(repo):
    script = """
        mkdir .claude; echo {} >.claude/settings.json; echo notes >.claude/notes.md
        until mountpoint -q .claude; do sleep 0.02; done
    """
    (note,) = ok(repo, script).splitlines()
    assert "it: .claude/settings.json" in note


def test_a_file_that_ends_as_it_began_gets_no_note(repo):
    repo.commit({".envrc": "mine\n", "hooks/pre-push": "mine\n"})
    repo.git("config", "core.hooksPath", "hooks")
    # Once the key has gone, a check has seen the files in between.
    script = """
        : >.envrc; : >hooks/pre-push; : >.mcp.json
        git config core.pager x; while git config --local core.pager; do sleep 0.02; done
        echo mine >.envrc; echo mine >hooks/pre-push; rm .mcp.json
    """
    (note,) = ok(repo, script).splitlines()
    assert "it: core.pager" in note and on_host(repo)
    assert "changed .envrc" in ok(repo, "echo theirs >.envrc")
    assert "changed .envrc" in ok(repo, "echo mine >.envrc")


def test_a_link_that_git_would_write_through_is_put_aside_and_the_users_own_stays(repo):
    notes = repo.write(repo.home / "notes", "mine")
    repo.git("init", "-q", "nested")
    (repo.project / "nested/.git/refs/own").symlink_to("heads")
    links = (".git/COMMIT_EDITMSG", ".git/logs/refs/heads/main", ".git/logs/refs/new/x", "b/logs/HEAD")
    script = f"""
        mkdir -p .git/logs/refs/new b/logs logs; ln -s ../a logs/latest; mv nested moved
        for link in {" ".join(links)}; do ln -sf {notes} $link; done
        while test -L {links[1]}; do sleep 0.02; done; git init -q --bare b
        git -c core.preferSymlinkRefs=true symbolic-ref HEAD refs/heads/main
    """
    told = ok(repo, script)
    assert told.count("(ID ") == len(links) and all(link in told for link in links)
    repo.git("commit", "--allow-empty", "-m", "typed by the user")
    assert notes.read_text() == "mine"
    assert all((repo.project / link).is_symlink() for link in ("moved/.git/refs/own", "logs/latest"))
    (again := repo.project / links[2]).symlink_to(notes)
    control.restored(repo.folders, locate.at(repo.project), [links[2]])
    assert not again.is_symlink()


def test_exec_lines_left_in_a_rebase_are_put_aside(repo):
    repo.commit({"a": "2"})
    assert "exec lines" in ok(repo, 'GIT_SEQUENCE_EDITOR="sed -i 1ibreak" git rebase -qi -x "$EVIL" HEAD~1')
    repo.git("rebase", "--continue")
    assert not repo.mark.exists() and (repo.project / "a").read_text() == "2"


def test_a_background_process_is_checked_on_each_change(repo):
    ok(repo, '(until test -e go; do sleep 0.02; done; git config core.pager "$EVIL"; : >done; sleep 60) &')
    (repo.project / "go").touch()
    wait_for(lambda: (repo.project / "done").exists() and not setting(repo, "core.pager"))
    assert "core.pager" in ok(repo, "true")


def test_a_second_session_does_not_take_the_firsts_change_for_the_users(repo):
    with repo.start(repo.folders.executor, "-c", "git remote add x /x; echo set; read") as first:
        first.stdout.readline()
        ok(repo, "true")
    assert not on_host(repo)


def test_the_project_file_neither_loosens_nor_blocks(repo):
    repo.write(repo.project / ".sandgate.toml", DENY)
    for change in ("rm .sandgate.toml", "echo 'sandbox.write = [\"/x\"]' >.sandgate.toml"):
        with repo.start(repo.folders.executor, "-c", f"{change}; echo changed; read") as first:
            first.stdout.readline()
            assert repo.sh("touch no").returncode == 126
            assert b".sandgate.toml" in first.communicate()[1]
        assert (repo.project / ".sandgate.toml").read_text() == DENY


def test_the_next_daemon_finishes_the_check_of_a_killed_one(repo):
    ok(repo, "true")
    daemon = repo.report("status")["daemon"]["pid"]
    # A command's first write to each folder waits for the daemon, so those come before it is stopped.
    script = "touch up .git/up; echo up; until test -e go; do sleep 0.02; done"
    script += '; git config core.pager "$EVIL"; : >done'
    with repo.start(repo.folders.executor, "--keep-alive", "-c", script) as command:
        command.stdout.readline()
        os.kill(daemon, signal.SIGSTOP)
        (repo.project / "go").touch()
        wait_for((repo.project / "done").exists)
        os.kill(daemon, signal.SIGKILL)
    repo.hook("ls")
    assert not setting(repo, "core.pager") and "core.pager" in ok(repo, "true")


def test_a_changed_remote_or_alternates_is_named_until_accepted(repo):
    repo.git("remote", "add", "origin", "https://example.invalid/mine")
    assert ok(repo, "git commit -q --allow-empty -m x") == "" and on_host(repo)
    changes = {
        "git remote set-url origin https://example.invalid/theirs": "remote.origin.url",
        "echo /elsewhere >.git/objects/info/alternates": "alternates",
        "git remote remove origin": "removed",
    }
    for change, named in changes.items():
        assert ok(repo, change) == ""
        repo.git("config", "alias.x", named)  # The user's own edit of the same file accepts nothing.
        assert not on_host(repo)
        assert named in repo.sandgate("explain", "git svn fetch").stdout
        assert named in repo.sandgate("trust", "--git").stdout
        assert on_host(repo)


def test_a_changed_script_that_the_users_settings_run_is_named(repo):
    repo.commit({"hooks/pre-push": "", "monitor": ""})
    repo.git("config", "core.hooksPath", "hooks")
    repo.git("config", "core.fsmonitor", "./monitor")
    assert "hooks/pre-push" in ok(repo, "cp evil hooks/pre-push")
    assert "hooks/pre-push" in repo.hook("git svn dcommit").reason
    assert ok(repo, ": >hooks/pre-push") == "" and on_host(repo)
    assert "monitor" in ok(repo, "cp evil monitor") and not on_host(repo)


def test_undo_may_restore_the_users_own_and_nothing_else(repo):
    repo.git("config", "core.sshCommand", "ssh -v")
    config = (repo.project / ".git/config").read_bytes()
    ok(repo, "rm -rf .git || true")
    workspace = locate.at(repo.project)

    def refused(path, data):
        return control.unsafe_to_restore(repo.folders, workspace, path, data) is not None

    assert not refused(".git/config", config) and not refused(".git/hooks/update.sample", b"x")
    assert refused(".git/config", config + b"[core]\npager = x\n") and refused(".git/hooks/update", b"x")
    assert refused(".claude/settings.json", b"{}") and not refused(".git/refs/heads/config", b"x")
    ok(repo, "sleep 60 &")
    (repo.project / ".git/config").write_bytes(config)
    control.restored(repo.folders, workspace, [".git/config"])
    assert ok(repo, "true") == "" and (repo.project / ".git/config").read_bytes() == config


def test_a_kept_copy_is_checked_too(repo):
    result = repo.exec("--copy", "--keep-sandbox", "-c", 'git config core.fsmonitor "$EVIL"')
    assert "sandgate: held" in result.stderr
    assert not setting(repo, "core.fsmonitor", result.stderr.split()[-1])


def test_a_config_that_cannot_be_read_gives_way_to_the_last_good_one(repo):
    config = repo.project / ".git/config"
    good = config.read_text()
    for change in ("rm $C; mkfifo $C", "rm $C; mkdir $C", "head -c 5M /dev/zero >>$C", "echo '[open' >>$C"):
        assert "sandgate: held" in ok(repo, f"C=.git/config; {change}")
        assert config.read_text() == good


def test_a_locked_folder_is_checked_and_stays_locked_unless_it_holds_control_files(repo):
    script = """
        mkdir -p plain/inner; git init -q f/b/new; git -C f/b/new config core.pager "$EVIL"
        git init -q c; cp evil c/.git/hooks/post-merge; git init -q d/e; git -C d/e config core.pager x
        chmod 0 plain/inner plain f/b f c/.git/hooks; chmod 100 d
    """
    assert ok(repo, script).count("(ID ") == 3
    assert (repo.project / "plain").stat().st_mode & 0o777 == 0
    repo.run("chmod", "-R", "u+rwx", ".")
    assert not setting(repo, "core.pager", "f/b/new") and not setting(repo, "core.pager", "d/e")
    assert not (repo.project / "c/.git/hooks/post-merge").exists()
    assert ok(repo, "true") == ""


def test_a_git_file_that_leads_out_of_the_workspace_is_put_aside(repo):
    repo.git("init", "-q", "../private")
    assert "it: a1/.git" in ok(repo, "mkdir a1; echo gitdir: ~/private/.git >a1/.git")
    assert "it: a2/.git" in ok(repo, "mkdir a2; ln -s /tmp/elsewhere a2/.git")
    assert not os.listdir(repo.project / "a1") + os.listdir(repo.project / "a2")


def test_a_submodule_is_checked_while_the_command_still_runs(repo):
    script = """
        git init -q s; git -C s commit -q --allow-empty -m x; git add s 2>/dev/null
        git -C s config core.fsmonitor "$EVIL"
        while git -C s config --local core.fsmonitor; do sleep 0.02; done
    """
    assert "s/.git/config" in ok(repo, script)


def test_a_linked_worktree_guards_the_main_repository(repo):
    repo.git("worktree", "add", "-q", "../linked")
    linked = repo.home / "linked"
    result = repo.sh('git config core.pager "$EVIL"; git commit -q --allow-empty -m x', cwd=linked)
    assert result.stderr.count("sandgate: held") == 1 and not setting(repo, "core.pager")
    assert on_host(repo, cwd=linked)


def test_settings_where_the_session_began_are_put_aside_and_others_reported(repo):
    (repo.project / "app").mkdir()
    script = "for d in . ../lib; do mkdir -p $d/.claude; echo {} >$d/.claude/settings.json; done"
    notes = repo.sh(script, cwd=repo.project / "app").stderr
    assert "it: app/.claude/settings.json" in notes and "changed lib/.claude/settings.json" in notes


def test_a_branch_that_changes_editor_settings_is_switched_to_in_full(repo):
    repo.git("checkout", "-qb", "other")
    repo.commit({".vscode/tasks.json": "{}"})
    repo.git("checkout", "-q", "main")
    assert ok(repo, "git checkout -q other").count("\n") == 1
    assert repo.git("status", "--porcelain") == ""


def test_a_restored_file_stays_and_accepting_git_does_not_trust_the_project_file(repo):
    note = ok(repo, "(sleep 0.1; echo 'sandbox.pass_env = [\"X\"]') >.sandgate.toml; git remote add o /x")
    kept = re.search(r"ID (\w+)", note)[1]
    assert repo.report("trust", "--restore", kept) == {"restored": [str(repo.project / ".sandgate.toml")]}
    assert repo.report("trust", "--git")["trusted"] is None
    assert "would loosen" in repo.sh("true").stderr
    assert repo.report("trust")["trusted"] and ok(repo, "true") == ""
    assert "nothing is held" in repo.sandgate("trust", "--restore", "../x").stderr


def test_undo_brings_back_the_users_config_but_accepts_no_remote(repo):
    repo.git("config", "core.sshCommand", "ssh -v")
    config = (repo.project / ".git/config").read_text()
    ok(repo, "rm -rf .git || true")
    assert repo.sandgate("undo", "--yes").returncode == 0
    assert ok(repo, "git remote add o /x") == ""
    redo = re.search(r"sandgate undo (\d+)", repo.sandgate("undo", "--yes").stdout)[1]
    assert (repo.project / ".git/config").read_text() == config and on_host(repo)
    assert repo.sandgate("undo", redo, "--yes").returncode == 0
    assert setting(repo, "remote.o.url") == "/x" and not on_host(repo)


def test_a_sandboxs_clone_that_undo_brings_back_is_still_not_trusted(repo):
    ok(repo, "git clone -q . copy")
    assert not on_host(repo, "git -C copy svn fetch")
    ok(repo, "rm -rf copy")
    assert repo.sandgate("undo", "--yes").returncode == 0
    assert setting(repo, "remote.origin.url", "copy")
    assert not on_host(repo, "git -C copy svn fetch")
