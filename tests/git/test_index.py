import functools

import pytest

from sandgate.git import index


@pytest.mark.parametrize("version", ["2", "3", "4"])
@pytest.mark.parametrize(("algorithm", "size"), [("sha1", 20), ("sha256", 32)])
def test_submodules_are_found_in_each_format(world, version, algorithm, size):
    world.git("init", "-q", f"--object-format={algorithm}", "r")
    for mode, name in (("100644", "a" * 200), ("100644", "lib/a"), ("160000", "lib/sub"), ("100644", "z")):
        world.git("-C", "r", "update-index", "--add", "--cacheinfo", f"{mode},{'1' * 2 * size},{name}")
    if version != "2":
        world.git("-C", "r", "update-index", "--skip-worktree", "lib/a")
    world.git("-C", "r", "update-index", "--index-version", version)
    path = str(world.project / "r/.git/index")
    assert index.gitlinks(path) == ("lib/sub",)


def test_a_cut_off_index_has_none(tmp_path):
    (tmp_path / "index").write_bytes(b"DIRC\0\0\0\2\xff\xff\xff\xff\0\0\xe0\0")
    assert index.gitlinks(str(tmp_path.resolve() / "index")) == ()


@pytest.mark.parametrize(("version", "algorithm"), [("2", "sha1"), ("4", "sha256")])
def test_a_split_index_names_what_git_lists(world, version, algorithm):
    world.git("init", "-q", f"--object-format={algorithm}", "r")
    root = world.project / "r"
    git = functools.partial(world.git, "-C", "r")
    git("config", "splitIndex.maxPercentChange", "100")
    names = [f"{number:03}" for number in range(400)]
    for name in names:
        (root / name).touch()
    git("add", ".")
    git("update-index", "--index-version", version)
    git("update-index", "--split-index")
    path = str(root / ".git/index")
    assert index.names(path) == set(names)
    git("rm", "-q", "--cached", "003", "399", *names[120:270])
    for name in ("005", "new"):
        (root / name).write_text("changed")
        git("add", name)
    assert len(list((root / ".git").glob("sharedindex.*"))) == 1
    assert index.names(path) == set(git("ls-files").split())
