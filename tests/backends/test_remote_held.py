"""Control files that a remote sandbox writes: whole inside, and held from the host."""

import os
import shutil

import pytest

from tests.control.steps import held, ok, setting

pytestmark = pytest.mark.slow

MATES = {".claude/commands/a.md": "2", ".claude/settings.json": "{}", ".claude/skills/b/SKILL.md": "b"}
CLEAN = 'test -z "$(git status --porcelain)"'
HOOK = "printf '#!/bin/sh\\necho ran >>log\\n' >{0}; chmod +x {0}"
COMMIT = "git commit -q --allow-empty -m x"


@pytest.mark.parametrize("backend", ["cube", "container"])
def test_git_works_in_full_with_a_tracked_agent_folder(place_for, backend):
    place = place_for(backend)
    place.commit({"a": "1", ".claude/commands/a.md": "1", ".claude/old/old.md": "old"})
    place.git("checkout", "-qb", "mate")
    place.git("rm", "-qr", ".claude/old")
    place.commit(MATES)
    place.git("checkout", "-q", "main")
    note = ok(place, "git checkout -q mate")
    assert ".claude/settings.json" in note and "sandgate trust --held" in note
    assert ok(place, f"{CLEAN}; echo 2 >a; git add -A; git commit -qm mine") == ""
    assert place.git("show", "--name-only", "--format=") == "a\n"
    assert sorted(os.listdir(place.project / ".claude")) == ["commands", "old"]
    assert held(place).keys() == {*MATES, ".claude/old/old.md"}
    assert ok(place, "git checkout -q main") == "" and not held(place)
    place.report("undo", "--yes")
    place.out(f"{CLEAN} && grep -q 2 .claude/commands/a.md")
    shown = place.report("trust", "--held")
    place.report("trust", "--restore", shown["id"])
    assert place.git("status", "--porcelain") == "" and not held(place)
    place.out(CLEAN)


def test_hooks_and_keys_work_inside_and_in_a_new_sandbox_until_they_are_dropped(place_for):
    place = place_for("cube")
    place.commit({".gitignore": "log"})
    place.git("config", "core.editor", "mine")
    mine = place.write(place.project / ".git/hooks/pre-push", "#!/bin/sh\n", 0o755)
    script = "rm .git/hooks/pre-push; git config core.editor theirs; git config alias.s '!s'"
    script += "; git config pull.ff only; echo {} >opencode.json"
    ok(place, f"{HOOK.format('.git/hooks/pre-commit')}; {script}")
    place.sandgate("stop")
    assert place.out(f"{COMMIT}; git config --local core.editor; cat log") == "theirs\nran\n"
    place.git(*COMMIT.split()[1:])
    assert (place.project / "log").read_text() == "ran\n" and mine.exists()
    assert [setting(place, key) for key in ("core.editor", "alias.s", "pull.ff")] == ["mine", "", "only"]
    place.out("git config --unset alias.s")
    listed = held(place)
    assert listed.keys() == {".git/hooks/pre-commit", ".git/hooks/pre-push", "core.editor", "opencode.json"}
    place.report("trust", "--restore", listed["opencode.json"])
    place.report("trust", "--discard", place.report("trust", "--held")["id"])
    left = "test -x .git/hooks/pre-push -a ! -e .git/hooks/pre-commit && git config core.editor"
    assert place.out(f"{left}; cat opencode.json") == "mine\n{}\n"


def test_a_new_repository_runs_its_hooks_and_undo_drops_them(place_for):
    place = place_for("cube")
    shutil.rmtree(place.project / ".git")
    ok(place, f"git init -q; {HOOK.format('.git/hooks/pre-commit')}")
    assert place.out(f"{COMMIT}; cat log") == "ran\n" and list(held(place)) == [".git/hooks/pre-commit"]
    ok(place, f"mkdir husky; {HOOK.format('husky/pre-commit')}; git config core.hooksPath husky")
    assert place.out("git config core.hooksPath") == "husky\n" and not setting(place, "core.hooksPath")
    place.report("undo", "--yes")
    assert list(held(place)) == [".git/hooks/pre-commit"]
    place.out("! git config core.hooksPath")


def test_the_users_edits_stay_beside_a_command(place_for):
    place = place_for("cube")
    mine = place.write(place.project / ".claude/notes.md", "first")
    with place.begin("echo theirs >.claude/notes.md; echo; read; touch b") as command:
        mine.write_text("second")
        place.git("config", "alias.co", "!mine")
        settings = place.write(place.project / "opencode.json", "{}")
        assert b"Yours is kept" in command.communicate(b"\n")[1]
    assert setting(place, "alias.co") == "!mine" and settings.exists() and not held(place)
    assert place.out("cat .claude/notes.md") == "second"
