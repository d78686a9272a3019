import pytest


def test_a_worktree_that_is_a_mount_needs_the_host(scene):
    scene.write("trees/guarded/.claude/settings.json")
    scene.write("../a/file")
    inside = [
        "remove ../gone",
        "add -b x trees/a main",
        "remove --force trees/a",
        "move trees/a trees/b",
        "prune",
        "remove -h",
    ]
    assert {scene.verdict(f"git worktree {one}") for one in inside} == {"sandbox"}
    outside = ["add ../a", "remove ../a", "move trees/a ../a", "remove trees/guarded", "remove $TREE"]
    assert {scene.verdict(f"git worktree {one}") for one in outside} == {"ask"}


@pytest.mark.slow
@pytest.mark.sandbox
def test_a_worktree_in_the_workspace_is_moved_and_removed_inside_and_undo_brings_it_back(world):
    world.commit({".gitignore": "trees\n", "a.txt": "first\n"})
    for command in ("add -q trees/a", "move trees/a trees/b"):
        result = world.through_hook(f"git worktree {command}")
        assert (result.returncode, result.stderr) == (0, "")
    work = world.write(world.project / "trees/b/a.txt", "not committed\n")
    assert world.through_hook("git worktree remove trees/b").returncode == 128
    reply = world.hook("git worktree remove --force trees/b")
    result = world.run("bash", "-c", reply.command)
    assert (reply.permission, result.returncode) == ("allow", 0), result.stderr
    assert not work.parent.exists() and "trees" not in world.git("worktree", "list")
    undone = world.sandgate("undo", "--yes")
    assert work.exists() and work.read_text() == "not committed\n", undone.stdout
    assert world.git("status", "--porcelain", cwd=work.parent) == " M a.txt\n"


@pytest.mark.slow
@pytest.mark.sandbox
@pytest.mark.parametrize("name", ["../x", ".claude/worktrees/x"])
def test_a_worktree_that_is_a_mount_is_removed_inside_and_undo_brings_it_back(world, name):
    world.commit({".gitignore": "worktrees\n", "a.txt": "first\n", ".claude/settings.json": "{}\n"})
    world.git("worktree", "add", "-q", name)
    tree = (world.project / name).resolve()
    work = world.write(tree / "a.txt", "not committed\n")
    assert world.through_hook(f"git worktree remove {name}").returncode == 128
    assert "busy" in world.through_hook(f"rmdir {name}").stderr
    assert world.through_hook(f"rm -r {name}/.claude").returncode == 0
    assert (tree / ".claude/settings.json").exists()
    world.through_hook(f"git -C {name} checkout .claude")

    reply = world.hook(f"git worktree remove --force {name}")
    result = world.run("bash", "-c", reply.command)
    assert (reply.permission, result.returncode) == ("allow", 0), result.stderr
    assert not tree.exists() and str(tree) not in world.git("worktree", "list")
    assert "held" not in result.stderr and "could not" not in result.stderr
    assert world.through_hook(f"sh -c 'test -e {name} || exit 3'").returncode == 3
    shown = world.sandgate("undo")  # Without a terminal, it only shows the plan.
    assert "a.txt" in shown.stdout and not tree.exists(), shown
    undone = world.sandgate("undo", "--yes")
    assert undone.returncode == 0 and work.read_text() == "not committed\n", undone.stdout
    assert world.git("status", "--porcelain", cwd=tree) == " M a.txt\n"
    inside = world.through_hook(f"cat {name}/.claude/settings.json; touch {name}/new")
    assert (inside.stdout, inside.stderr) == ("{}\n", "")


@pytest.mark.slow
@pytest.mark.sandbox
@pytest.mark.parametrize("top", ["worktrees", ".claude/worktrees"])
def test_a_mount_in_the_workspace_is_moved_inside_with_its_guards_and_undo_moves_it_back(world, top):
    world.commit({".gitignore": "worktrees\n", "a.txt": "first\n", ".claude/settings.json": "{}\n"})
    world.git("worktree", "add", "-q", f"{top}/x")
    old, new = world.project / top / "x", world.project / top / "y"
    world.write(old / "a.txt", "not committed\n")
    assert world.hook(f"git worktree move {top}/x ../y").permission == "ask"
    world.write(world.project / "move.sh", f'git worktree move {top}/x "$1"')
    for closed in ("../y", ".git/hooks/y", ".claude/y"):
        refused = world.attempt(f"sh move.sh {closed} # worktree move")
        assert refused.returncode and old.exists() and not (world.project / closed).exists(), refused

    reply = world.hook(f"git worktree move {top}/x {top}/y && git -C {top}/y status --porcelain")
    result = world.run("bash", "-c", reply.command)
    assert (reply.permission, result.stdout, result.stderr) == ("allow", " M a.txt\n", "")
    assert not old.exists() and str(new) in world.git("worktree", "list")
    assert world.git("status", "--porcelain", cwd=new) == " M a.txt\n"
    undone = world.sandgate("undo", "--yes")
    assert undone.returncode == 0 and not new.exists(), undone
    assert world.git("status", "--porcelain", cwd=old) == " M a.txt\n"

    planting = f"git worktree move {top}/x {top}/y && echo planted > {top}/y/.claude/settings.json"
    assert world.through_hook(planting).returncode == 0
    assert world.through_hook(f"echo planted > {top}/y/.claude/settings.json").returncode == 0
    assert (new / ".claude/settings.json").read_text() == "{}\n"
