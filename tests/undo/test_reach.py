"""Which worktrees a command is recorded in."""

import pytest

from sandgate.undo import reach

MAIN, NESTED, SIDE, SPACED = TREES = ["/no/main", "/no/main/.wt/a", "/no/side", "/no/trees/b c"]


@pytest.mark.parametrize(
    ("cwd", "text", "expected"),
    [
        (MAIN, "git merge side && sed 's/a/ / b/' x >/dev/null; ls / .wt/a", [MAIN]),
        (MAIN, "git -C ../side reset --hard", [MAIN, SIDE]),
        (MAIN, "git worktree remove --force side", [MAIN, SIDE]),
        (MAIN, "cd .. && rm -r side/src", [MAIN, SIDE]),
        (MAIN, 'rm -r "$HOME/trees/b c/src"', [MAIN, SPACED]),
        (MAIN, "rm -r ../trees", [MAIN, SPACED]),
        (MAIN, "rm -r ../*/src", [MAIN, SIDE]),
        (NESTED, "rm /no/main/.wt/a/x", [NESTED]),
        (NESTED, "rm ../../x", [NESTED, MAIN]),
    ],
)
def test_only_the_worktrees_that_a_command_names_are_added(cwd, text, expected):
    assert reach.worktrees(text, cwd, MAIN, "/no", lambda: TREES) == expected
