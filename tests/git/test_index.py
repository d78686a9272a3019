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
