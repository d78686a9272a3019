import difflib
import random
import subprocess

from sandgate.undo import hunks


def text(old, new):
    return "".join(f"{line.sign}{line.text}\n" for line in hunks.unified(old, new))


def test_a_plain_edit_reads_as_it_does_from_difflib():
    old = [f"line {number}\n" for number in range(30)]
    for new in ([], old, old[1:], [*old[:5], "new\n", *old[6:25], *old[27:]]):
        for sides in ((old, new), (new, old)):
            assert text(*sides) == "".join(list(difflib.unified_diff(*sides))[2:])


def test_git_applies_the_diffs_of_random_edits(tmp_path):
    chance, patch, wanted = random.Random(1), "", {}
    for number in range(200):
        variety = chance.choice([2, 10, 1000])
        old = [
            f"{chance.randrange(variety)}\n" for _ in range(5000 if number < 3 else chance.randrange(1, 60))
        ]
        new = [line for line in old if chance.random() < 0.9]
        for _ in range(3):
            new.insert(chance.randint(0, len(new)), chance.choice([*old, "fresh\n"]))
        new.append(chance.choice(["end", "end\n"]))
        (tmp_path / str(number)).write_text("".join(old))
        patch += f"--- a/{number}\n+++ b/{number}\n{text(old, new)}"
        wanted[str(number)] = "".join(new)
        for line in hunks.unified(old, new):
            assert line.old is None or old[line.old - 1].strip() == line.text
            assert line.new is None or new[line.new - 1].strip() == line.text
    subprocess.run(["git", "apply"], input=patch.encode(), cwd=tmp_path, check=True)
    assert {name: (tmp_path / name).read_text() for name in wanted} == wanted
