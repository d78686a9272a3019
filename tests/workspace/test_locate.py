import pytest

from sandgate.workspace import locate


@pytest.mark.sandbox
@pytest.mark.parametrize(
    ("folder", "forgery"),
    [
        ("worktrees/notes", "echo 'gitdir: .' > .git; echo .git > gitdir"),
        ("worktrees", "mkdir x; echo 'gitdir: x' > .git; echo ../.git > x/gitdir"),
    ],
)
def test_pointers_that_a_sandbox_wrote_do_not_share_the_folder_above(world, folder, forgery):
    canary, here = world.write(world.home / "canary", "mine"), world.home / folder
    here.mkdir(parents=True)
    assert world.exec("-c", forgery, cwd=here).returncode == 0
    assert world.exec("-c", "cat ~/canary; echo spoilt > ~/canary", cwd=here).stdout == ""
    assert canary.read_text() == "mine"


def test_a_folder_with_only_a_config_file_is_no_submodules_git_folder(world):
    here = world.home / "notes"
    world.write(here / ".git", "gitdir: ../other\n")
    world.write(world.home / "other/config", "worktree = ../notes\n")
    assert locate.at(here).common_dir is None


def test_a_linked_worktree_is_still_found_after_its_repository_lost_its_head(world):
    world.commit({"a": ""})
    world.git("worktree", "add", "-q", "../linked")
    (world.project / ".git/HEAD").unlink()
    assert locate.at(world.home / "linked").common_dir == world.project / ".git"
