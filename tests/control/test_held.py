import os
import pty
import shutil

import pytest

from sandgate.base.errors import SandgateError
from sandgate.control import held as api
from sandgate.workspace import locate
from tests.control.steps import held, ok, setting
from tests.world import TOOLS, wait_for

pytestmark = pytest.mark.sandbox

MATES = {".claude/commands/a.md": "2", ".claude/settings.json": "{}", ".claude/skills/b/SKILL.md": "b"}
CLEAN = 'test -z "$(git status --porcelain)"'


def branch(world, name, files):
    world.git("checkout", "-qb", name)
    world.commit(files)
    world.git("checkout", "-q", "main")


def test_git_works_in_full_with_a_tracked_agent_folder(repo):
    repo.commit({".claude/commands/a.md": "1", ".claude/old.md": "old"})
    branch(repo, "mate", MATES)
    note = ok(repo, f"git checkout -q mate; {CLEAN}; echo 2 >a; git add -A; git commit -qm mine")
    assert ".claude/settings.json" in note and "sandgate trust --held" in note
    assert repo.git("show", "--name-only", "--format=") == "a\n"
    ok(
        repo,
        f"""git checkout -q main; git rm -q .claude/old.md; git commit -qm less; git rebase -q mate; {CLEAN}
        echo 3 >.claude/commands/a.md; touch .claude/new; git stash -qu; {CLEAN}; git stash pop -q
        git reset -q --hard; git clean -qfd; git checkout -q mate; git merge -q main; {CLEAN}""",
    )
    assert sorted(os.listdir(repo.project / ".claude")) == ["commands", "old.md"]
    assert held(repo).keys() == {*MATES, ".claude/old.md"} and ok(repo, "true") == ""
    assert "remove .claude/old.md" in repo.sandgate("status").stdout
    repo.report("trust", "--restore", repo.report("trust", "--held")["id"])
    assert repo.git("status", "--porcelain") == "" and not held(repo) and ok(repo, CLEAN) == ""


@pytest.mark.slow
def test_undo_takes_the_copies_along(repo):
    repo.write(repo.project / ".git/hooks/post-merge", "")
    repo.commit({".claude/commands/a.md": "1"})
    branch(repo, "mate", MATES)
    ok(repo, "git checkout -q mate")
    for command in ("git checkout -q main", "rm -rf .git || true"):
        ok(repo, command)
        undone = repo.report("undo", "--yes")["undo_id"]
        assert held(repo).keys() == MATES.keys()
    repo.report("undo", str(undone), "--yes")
    assert ".git/hooks/post-merge" in held(repo)


@pytest.mark.slow
def test_undo_drops_the_keys_and_files_that_its_command_left_held(repo):
    with repo.start(repo.folders.executor, "--keep-alive", "-c", "touch early; echo; read") as beside:
        beside.stdout.readline()
        ok(repo, "git config alias.s '!first'; touch b")
        beside.communicate(b"\n")
    first = held(repo)
    ok(repo, "git config alias.s '!second'; echo {} >opencode.json; touch c")
    undone = repo.report("undo", "--yes")["undo_id"]
    assert held(repo) == first
    early = next(one["id"] for one in repo.report("log", "-n", "0") if "early" in one["command"])
    repo.report("undo", str(early), "--yes")
    assert repo.sh("git config alias.s").stdout == "!first\n"
    repo.report("undo", str(undone), "--yes")
    assert held(repo).keys() == {"alias.s", "opencode.json"}
    assert repo.sh("git config alias.s").stdout == "!second\n"


@pytest.mark.slow
def test_a_command_that_changed_only_what_is_held_is_undone_like_any_other(repo):
    repo.commit({".claude/a.md": "mine"})
    ok(repo, "touch earlier")
    ok(repo, "rm .claude/a.md")
    assert "modified .claude/a.md (held" in repo.sandgate("diff").stdout
    done = repo.report("undo", "--yes")
    assert done["steps"] == [{"path": ".claude/a.md", "action": "revert"}]
    assert repo.sh("cat .claude/a.md earlier").stdout == "mine" and not held(repo)
    again = repo.report("undo", str(done["undo_id"]), "--yes")
    assert list(held(repo)) == [".claude/a.md"] and again["applied"]


def test_a_branch_may_bring_the_agent_folder(repo):
    repo.commit({"b": ""})
    branch(repo, "mate", MATES)
    ok(repo, f"git checkout -q mate; until mountpoint -q .claude; do sleep 0.02; done; {CLEAN}")
    assert not (repo.project / ".claude/settings.json").exists()
    assert ok(repo, CLEAN) == "" and list(held(repo)) == [".claude/settings.json"]


def test_the_users_edits_reach_a_running_sandbox_and_win(repo):
    mine = repo.write(repo.project / ".claude/notes.md", "first")
    ok(repo, "echo theirs >.claude/notes.md; touch .claude/dir .claude/other")
    ok(repo, "(until grep -q second .claude/notes.md; do sleep 0.02; done; touch seen) &")
    mine.write_text("second")
    wait_for((repo.project / "seen").exists)
    repo.write(repo.project / ".claude/dir/x", "x")
    mine.unlink()
    assert ok(repo, "test ! -e .claude/notes.md -a -f .claude/dir/x") == ""
    assert list(held(repo)) == [".claude/other"]
    (kept,) = repo.folders.state.glob("aside/*/notes.md.kept")
    assert kept.read_text() == "theirs\n"


@pytest.mark.slow
def test_one_approval_shows_the_diff_and_applies_it(repo):
    repo.write(repo.project / ".claude/settings.json", "mine\n")
    ok(
        repo,
        r"printf 'x\033[2K\n' >.claude/settings.json; cp evil .git/hooks/pre-commit; git config alias.s '!s'",
    )
    repo.sandgate("stop")
    shown = repo.sandgate("trust", "--held", input="y\n").stdout
    for line in ("-mine", r"+x\x1b[2K", "It becomes a program.", "+alias.s = !s", "Still held"):
        assert line in shown
    assert len(held(repo)) == 3
    ok(repo, "test -x .git/hooks/pre-commit; sleep 60 &")
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"y\n")
    with repo.start(repo.folders.commands / "sandgate", "trust", "--held", stdin=terminal) as process:
        assert b"Applied." in process.communicate()[0]
    os.close(keyboard)
    os.close(terminal)
    assert ok(repo, "touch b") == "" and not held(repo) and setting(repo, "alias.s") == "!s"
    repo.git("commit", "--allow-empty", "-m", "x")
    assert repo.mark.exists()


@pytest.mark.slow
def test_only_what_was_shown_is_applied_and_the_rest_can_be_discarded(repo):
    mine = repo.write(repo.project / ".claude/a", "mine")
    workspace = locate.at(repo.project)
    ok(repo, "echo shown >.claude/a; git config alias.s status")
    shown = api.changes(repo.folders, workspace)
    ok(repo, "echo swapped >.claude/a")
    for stale in (shown[0].id, api.joint_id(shown)):
        with pytest.raises(SandgateError, match="nothing is held"):
            api.apply(repo.folders, workspace, [stale])
    assert mine.read_text() == "mine" and not setting(repo, "alias.s")
    assert len(repo.report("trust", "--discard", repo.report("trust", "--held")["id"])["discarded"]) == 2
    assert ok(repo, "grep -q mine .claude/a; test -z $(git config alias.s)") == "" and not held(repo)


@pytest.mark.slow
def test_what_is_planted_in_a_copy_leads_the_host_nowhere(repo):
    secret = repo.write(repo.home / "private/key", "CANARY")
    repo.write(repo.project / ".claude/sub/a", "")
    ok(
        repo,
        f"""cd .claude; rm -r sub; ln -s {secret.parent} sub; ln -s {secret} link; mkfifo pipe
        mkdir locked; touch locked/x; chmod 0 locked/x locked .""",
    )
    repo.write(repo.project / ".claude/sub/key", "the user's")
    shown = repo.sandgate("trust", "--held").stdout
    assert "It becomes a link." in shown and "locked/x" in shown and "CANARY" not in shown
    ok(repo, "grep -q user .claude/sub/key; truncate -s 1T .claude/huge")
    assert secret.read_text() == "CANARY"
    huge = held(repo)[".claude/huge"]
    assert f"--discard {huge}" in repo.sandgate("trust", "--held").stderr
    repo.report("trust", "--discard", huge)
    ok(repo, "test ! -e .claude/huge")


def test_a_read_only_command_cannot_write_a_copy_and_a_throwaway_has_its_own(repo):
    repo.commit({".claude/a": "1"})
    assert repo.attempt("echo 2 >.claude/a", "--read-only").returncode
    assert repo.exec("--copy", "-c", "echo 3 >.claude/a && cat .claude/a").stdout == "3\n"
    assert repo.sh("cat .claude/a").stdout == "1" and not held(repo)


def test_a_folder_with_a_hidden_file_is_not_copied(repo):
    repo.configure('[sandbox]\nhide = [".env"]\n')
    repo.write(repo.project / ".gemini/a", "")
    ok(repo, "touch .gemini/b")
    repo.write(repo.project / ".gemini/.env", "CANARY")
    result = repo.attempt("cat .gemini/.env; touch .gemini/c")
    assert "CANARY" not in result.stdout and ".gemini is read-only" in result.stderr


@pytest.mark.slow
def test_no_write_is_lost_while_unsafe_keys_are_taken_out(repo):
    repo.git("config", "core.editor", "mine")
    ok(repo, "for n in $(seq 60); do git config alias.a$n x; git config branch.b$n.merge $n; done")
    listed = repo.git("config", "--local", "--list")
    assert listed.count("branch.b") == 60 and "alias" not in listed and "editor=mine" in listed
    assert "#" not in (repo.project / ".git/config").read_text()


@pytest.mark.slow
def test_a_held_key_outranks_the_users_value_in_its_repository_alone(repo):
    for folder in (".", "nested"):
        repo.git("init", "-q", folder)
        repo.git("-C", folder, "config", "core.editor", "mine")
    ok(repo, "git config core.editor theirs")
    both = "git config core.editor; git -C nested config core.editor"
    assert repo.sh(both).stdout == "theirs\nmine\n" and setting(repo, "core.editor") == "mine"
    repo.report("trust", "--discard", held(repo)["core.editor"])
    assert repo.sh(both).stdout == "mine\nmine\n"


@pytest.mark.slow
def test_husky_runs_inside_at_once(repo):
    shutil.copytree(TOOLS / "husky/node_modules", repo.project / "node_modules", symlinks=True)
    repo.commit({".gitignore": "node_modules", ".husky/pre-commit": "echo checked >>log"})
    commit = "git commit -q --allow-empty -m x"
    script = (
        f"node_modules/.bin/husky; {commit}; while git config --local core.hooksPath; do sleep 0.02; done"
    )
    assert "core.hookspath" in ok(repo, f"{script}; {commit}")
    repo.sandgate("stop")
    ok(repo, f"{commit}; git init -q other; test -z $(git -C other config core.hooksPath)")
    repo.git(*commit.split()[1:])
    assert (repo.project / "log").read_text() == "checked\n" * 3
    repo.report("trust", "--restore", held(repo)["core.hookspath"])
    repo.git(*commit.split()[1:])
    assert (repo.project / "log").read_text() == "checked\n" * 4


def test_an_approved_hooks_path_covers_its_scripts_as_they_were_beside_a_watcher(repo):
    repo.commit({".husky/pre-commit": "true"})
    ok(repo, "git config core.hooksPath .husky; (while :; do touch out; sleep 0.02; done) >/dev/null 2>&1 &")
    repo.report("trust", "--restore", held(repo)["core.hookspath"])
    assert ok(repo, "true") == ""
    assert "changed .husky/pre-commit" in ok(repo, "echo false >.husky/pre-commit")


@pytest.mark.slow
def test_pre_commit_runs_inside_at_once(repo):
    hook = "{id: refuses, name: refuses, entry: never, language: fail}"
    repo.commit({".pre-commit-config.yaml": f"repos: [{{repo: local, hooks: [{hook}]}}]"})
    result = repo.sh("pre-commit install && touch b && git add b && git commit -m x")
    assert result.returncode == 1 and "never" in result.stderr
    assert list(held(repo)) == [".git/hooks/pre-commit"]
    repo.git("commit", "-m", "x")


@pytest.mark.slow
@pytest.mark.parametrize("fresh", [False, True])
def test_git_lfs_pushes_its_objects(world, fresh):
    if fresh:
        shutil.rmtree(world.project / ".git")
    ok(
        world,
        """git init -q; git init -q --bare /tmp/far.git; git lfs install --local; git lfs track '*.bin'
        echo large >x.bin; git add -A; git commit -qm x; git push -q file:///tmp/far.git main
        grep -rq large /tmp/far.git/lfs/objects; git show HEAD:x.bin | grep -q oid""",
    )
    assert not (world.project / ".git/hooks/pre-push").exists()
    assert {".git/hooks/pre-push", "filter.lfs.clean"} <= held(world).keys()
    assert ok(world, f"touch x.bin; {CLEAN}") == ""
