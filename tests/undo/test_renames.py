"""A history follows its project to a new name, and its order does not follow the clock."""

import shutil
import time

import pytest

from sandgate.undo import renames
from tests.undo.test_history import project  # noqa: F401


@pytest.mark.slow
@pytest.mark.sandbox
@pytest.mark.parametrize("daemon_lives", [True, False])
def test_a_renamed_project_finds_its_history(world, daemon_lives):
    world.commit({"src/a": "a\n"})
    world.write(world.project / "notes", "unsaved\n")
    world.sh("rm notes")
    if not daemon_lives:
        world.close()
    renamed = world.project.rename(world.home / "renamed")
    if daemon_lives:
        world.hook("sudo true", cwd=renamed)
    assert "rm notes" in [record["command"] for record in world.report("log", cwd=renamed / "src")]
    world.report("undo", "--yes", cwd=renamed)
    assert (renamed / "notes").read_text() == "unsaved\n"
    world.sh("rm -r src", cwd=renamed)
    renamed.rename(world.project)
    world.report("undo", "--yes")
    assert (world.project / "src/a").read_text() == "a\n"


def test_a_copy_or_a_part_of_a_project_does_not_take_its_history(request):
    history = request.getfixturevalue("project")
    root, base = history.root, history.root.parent
    (root / "src").mkdir()
    for name in ("top", "src/inner"):
        (root / name).write_text(name)
    with history.command():
        pass
    while history.timeline.trees.stale():  # Until the files are old enough to have stamps.
        with history.timeline.lock:
            history.timeline.audit(history.timeline.trees.stale())
    shutil.copytree(root, base / "copy")
    (base / "part").mkdir()
    (root / "src").rename(base / "part/src")
    assert renames.former_history(history.folders, base / "part") is None
    root.rename(base / "renamed")
    root.mkdir()
    assert renames.former_history(history.folders, base / "copy") is None
    assert renames.former_history(history.folders, base / "renamed") == history.timeline.folder.path


def test_undo_takes_the_last_command_after_the_clock_has_stepped_back(request, monkeypatch):
    history, real = request.getfixturevalue("project"), time.time
    with history.command():
        (history.root / "first").write_text("x")
    monkeypatch.setattr(time, "time", lambda: real() - 120)
    with history.command():
        (history.root / "second").write_text("x")
        monkeypatch.undo()
    assert history.undo(None) == {} and [path.name for path in history.root.iterdir()] == ["first"]
