"""Rewind where the commands ran on another copy of the workspace."""

import pytest

from tests.undo.test_rewinding import TEXT, Chat, replace

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("backend", ["container", "e2b"])
def test_a_turn_goes_back_on_both_sides_and_the_users_change_stays(place_for, backend):
    place = place_for(backend)
    place.commit({"a.txt": TEXT, "b.txt": TEXT})
    place.write(place.project / "notes.md", "unsaved\n")
    chat, show = Chat(place), "ls; cat a.txt b.txt notes.md; git log --format=%s; git status --short"
    chat.prompt("Tidy up")
    chat.edit("a.txt", "line 1", "edited")
    chat.run("echo again >>b.txt && rm notes.md && mkdir new && echo c >new/c")
    chat.run("git add -A && git commit -qm tidy")
    assert "notes.md" in chat.stop()
    replace(place.project / "a.txt", "line 9", "mine")

    def on_both_sides():
        here = place.run("sh", "-c", show).stdout
        assert place.through_hook(show).stdout == here
        return here

    tidied = on_both_sides()
    assert "again" in tidied and "tidy" in tidied
    undo_id = place.report("rewind", "--yes")["undo_id"]
    mine = TEXT.replace("line 9", "mine")
    assert on_both_sides() == f"a.txt\nb.txt\nnotes.md\n{mine}{TEXT}unsaved\nchange\n M a.txt\n?? notes.md\n"
    assert "a.txt" in chat.prompt("Go on")
    place.report("undo", undo_id, "--yes")
    assert on_both_sides() == tidied
