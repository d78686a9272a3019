import subprocess

import pytest

from sandgate.base.folders import Folders
from sandgate.git.ignores import IgnoreRules
from sandgate.undo.importance import Importance, Ranking
from sandgate.workspace import locate

OWN, IGNORED, REGENERABLE = Importance.OWN, Importance.IGNORED, Importance.REGENERABLE
PATHS = {
    "src/a.py": OWN,
    "build/release.sh": OWN,
    "dist/tracked.js": OWN,
    "src/kept.log": OWN,
    ".git/objects/a.o": OWN,
    ".env": IGNORED,
    "build/.env": IGNORED,
    "dist/.env": IGNORED,
    "dist/dev.sqlite3": IGNORED,
    "data/rows.csv": IGNORED,
    "src/a.log": IGNORED,
    "dist/deep/app.js": REGENERABLE,
    "src/a.o": REGENERABLE,
    "src/__pycache__/a.pyc": REGENERABLE,
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("project").resolve()
    files = {
        ".gitignore": ".env\n/dist/\n*.o\n*.log\n",
        "src/.gitignore": "!kept.log\n",
        "dist/tracked.js": "",
    }
    for name, text in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
    script = "git init -q && git add -f dist && echo data > .git/info/exclude"
    subprocess.run(script, shell=True, cwd=root, check=True)
    return root


@pytest.mark.parametrize("path", PATHS)
def test_a_path_ranks_by_git_and_by_its_name(root, path):
    assert Ranking(locate.at(root), Folders(*[root.parent / "home"] * 4)).of(path) is PATHS[path]


def test_the_rules_agree_with_git(root):
    asked = [path for path in PATHS if not path.startswith(".git/")]
    command = ["git", "-c", "core.excludesFile=", "check-ignore", "--no-index", *asked]
    answer = subprocess.run(command, cwd=root, capture_output=True, text=True, check=True).stdout.split()
    assert list(filter(IgnoreRules(root, root / ".git").match, asked)) == answer


@pytest.mark.parametrize("named", [False, True])
def test_the_users_own_ignore_file_counts(root, tmp_path, named):
    folders = Folders(tmp_path, tmp_path / ".config/sandgate", tmp_path / "state", tmp_path / "data")
    assert Ranking(locate.at(root), folders).of("target/app") is Importance.OWN
    (tmp_path / ".config/git").mkdir(parents=True)
    (tmp_path / ("ignores" if named else ".config/git/ignore")).write_text("target\n")
    (tmp_path / ".gitconfig").write_text("[core]\nexcludesFile = ~/ignores\n" * named)
    assert Ranking(locate.at(root), folders).of("target/app") is Importance.REGENERABLE
