"""What goes up to a remote sandbox, and what comes back. The driver is the same for every provider."""

import os
import pty
import re
import shlex
from pathlib import Path

import pytest

from tests.backends import places
from tests.world import wait_for

pytestmark = pytest.mark.slow
TOKEN = "ghp_" + "a1" * 18


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    with places.opened(tmp_path_factory.mktemp("place"), "cube") as shared:
        shared.set(sandbox={"hide": ["private/"]}, remote={"max_download_mib": 1, "upload": ["wanted.env"]})
        shared.write(shared.project / "private/diary", "hidden words")
        shared.commit({".gitignore": "*.env\n.env\nlocal.json\nprivate\nnode_modules\n", "README": "text\n"})
        yield shared


def _uploaded(place):
    (box,) = place.server.live()
    return b"".join(path.read_bytes() for path in box.machine.tree.rglob("*") if path.is_file())


def _saved(result):
    return Path(re.search(r"version is in (\S+)", result.stderr)[1])


def test_a_warm_command_is_one_request_and_an_edit_sends_that_file_alone(place):
    (place.project / "noise").write_bytes(os.urandom(200_000))
    place.out("true")
    del place.server.log[:]
    place.out("true")
    assert len(place.server.log) <= 2
    del place.server.log[:]
    place.write(place.project / "README", "edited\n")
    assert place.out("cat README") == "edited\n"
    assert sum(size for _, size in place.server.log) < 10_000


def test_secrets_and_hidden_files_are_not_uploaded(place):
    files = {".env": "A=ignored-one", "deep/prod.env": "A=ignored-two", "local.json": f'{{"a": "{TOKEN}"}}'}
    for name, text in (files | {"wanted.env": "A=1\n", "fixture.pem": "not ignored\n"}).items():
        place.write(place.project / name, text)
    assert place.out("cat wanted.env fixture.pem") == "A=1\nnot ignored\n"
    assert not re.search(f"ignored-one|ignored-two|hidden words|{TOKEN}".encode(), _uploaded(place))
    assert "remote.upload" in place.sh("cat .env").stderr
    result = place.sh("echo spoilt > .env; mkdir private; echo spoilt > private/diary")
    assert (place.project / ".env").read_text() == "A=ignored-one"
    assert (place.project / "private/diary").read_text() == "hidden words"
    assert (_saved(result) / ".env").read_text() == "spoilt\n"


def test_credentials_in_gits_config_stay_here_and_survive_its_return(place):
    origin = f"https://me:{TOKEN}@example.invalid/repo.git"
    place.git("remote", "add", "origin", origin)
    place.git("config", "http.https://example.invalid/.extraheader", "AUTHORIZATION: basic c2VjcmV0MTIz")
    place.git("config", "url.https://me:hunter2@example.invalid/.insteadOf", "ex:")
    assert (
        place.out("git config user.name Other; git remote get-url origin")
        == "https://example.invalid/repo.git\n"
    )
    assert not re.search(f"{TOKEN}|c2VjcmV0MTIz|hunter2".encode(), _uploaded(place))
    assert place.git("config", "remote.origin.url") == origin + "\n"
    assert place.git("config", "user.name") == "Other\n"
    assert "c2VjcmV0MTIz" in (place.project / ".git/config").read_text()
    place.set(remote={"upload_git_credentials": True})
    assert place.out("git remote get-url origin") == origin + "\n"
    place.set(remote={"upload_git_credentials": False})
    assert TOKEN not in place.out("cat .git/config")


def test_dependency_folders_stay_on_their_side_and_reads_of_them_go_there(place):
    place.write(place.project / "web/node_modules/for-the-host/index.js", "host")
    place.write(place.project / "src/main.js", "code")
    place.out("test ! -e web/node_modules && mkdir node_modules env && touch node_modules/a env/pyvenv.cfg")
    assert not (place.project / "node_modules").exists() and not (place.project / "env").exists()

    def routed(command):
        return place.hook(command).command not in (None, command)

    assert routed("cat src/main.js") and not routed("pwd")
    assert routed("ls node_modules") and routed("grep -r host web") and routed("cat /etc/os-release")
    place.through_hook("mkdir env; echo there > env/pyvenv.cfg")
    assert place.through_hook("cat env/pyvenv.cfg").stdout == "there\n"
    place.sandgate("stop", "conversation")


def test_a_file_changed_on_both_sides_keeps_the_hosts_version(place):
    place.write(place.project / "both", "old\n")
    with place.begin("echo theirs > both; echo ready; read _") as process:
        place.write(place.project / "both", "mine\n")
        process.stdin.write(b"\n")
        note = process.stderr.read().decode()
    assert (place.project / "both").read_text() == "mine\n"
    assert (Path(re.search(r": both\. .* is in (\S+)", note)[1]) / "both").read_text() == "theirs\n"
    assert place.out("cat both") == "mine\n"


def test_what_a_background_process_wrote_is_not_lost_under_an_upload(place):
    place.out("mkfifo /tmp/go; (cat /tmp/go; echo theirs > late; echo more > other) >/dev/null 2>&1 &")
    (box,) = place.server.live()
    (box.machine.tree / "tmp/go").write_text("")
    wait_for((box.machine.tree / str(place.project / "other")[1:]).exists)
    place.write(place.project / "late", "mine\n")
    result = place.sh("cat late")
    assert (result.stdout, (_saved(result) / "late").read_text()) == ("mine\n", "theirs\n")
    assert (place.project / "other").read_text() == "more\n"


def test_an_edit_to_a_secret_file_that_the_sandbox_made_is_held_back_with_a_note(place):
    place.out("echo theirs > made.env")
    place.write(place.project / "made.env", "mine\n")
    result = place.sh("cat made.env")
    assert (result.stdout, "remote.upload" in result.stderr) == ("theirs\n", True)


def test_a_status_is_not_lost_while_the_daemon_still_has_output_to_pass_on(place):
    with place.begin("head -c 500000 /dev/zero | tr '\\0' '\\n'; touch finished") as process:
        (box,) = place.server.live()
        wait_for((box.machine.tree / str(place.project / "finished")[1:]).exists)
        process.stdout.close()  # The daemon now writes that to a command which has ended.
        assert (process.wait(), process.stderr.read()) == (0, b"")


def test_the_guests_command_line_gives_pkill_nothing_to_match(place):
    assert place.out("tr -d '\\0' < /proc/$PPID/cmdline") == "sandgate-guest"


def test_a_file_over_the_limit_stays_there_and_the_rest_comes_back(place):
    result = place.sh("head -c 2000000 /dev/zero > huge; echo small > small")
    assert "huge" in result.stderr and "remote.max_download_mib" in result.stderr
    assert (place.project / "small").exists() and not (place.project / "huge").exists()
    assert place.out("stat -c %s huge; rm huge") == "2000000\n"


def test_a_link_in_place_of_an_agents_folder_is_refused_and_put_right_inside(place):
    assert "control file" in place.sh("ln -s /tmp .claude").stderr
    assert not os.path.lexists(place.project / ".claude")
    place.out("test ! -L .claude")


def test_extra_folders_go_one_way_and_bootstrap_runs_once(place_for):
    place = place_for("cube")
    place.write(place.home / "skills/a.md", "one\n")
    place.set(remote={"folders": ["~/skills"], "bootstrap": "echo broken; echo see the log; exit 9"})
    failed = place.sh("touch ran")
    assert (failed.returncode, "status 9" in failed.stderr, "broken" in failed.stderr) == (125, True, True)
    place.server.expire()
    place.set(remote={"bootstrap": "cat ~/skills/a.md >> /tmp/count"})
    assert place.sh("test ! -e ran && echo spoilt > ~/skills/a.md").returncode == 0
    place.write(place.home / "skills/b.md", "two\n")
    assert place.out("cat /tmp/count ~/skills/b.md") == "one\ntwo\n"
    assert (place.home / "skills/a.md").read_text() == "one\n"
    place.write(place.home / ".ssh/id_rsa", "key")
    place.set(remote={"folders": ["~/.ssh"]})
    assert "it holds credentials" in place.sh("true").stderr


def test_the_first_upload_shows_progress_on_a_terminal(place_for):
    place = place_for("cube")
    master, slave = pty.openpty()
    assert place.sh("true", stderr=slave).returncode == 0
    assert re.search(rb"upload: 1 of \d+ files", os.read(master, 4096))


@pytest.mark.parametrize("name", ["cube", "sandbox-api"])
def test_git_in_a_linked_worktree(place_for, name):
    place = place_for(name)
    place.commit({"file": "text\n", "node_modules/vendored.js": "tracked\n"})
    for tree in ("tree", "other"):
        place.git("worktree", "add", "-q", f"../{tree}")
    command = "cat node_modules/*; echo new > file; git commit -qam inside; git gc -q; git status --short"
    assert place.out(command, cwd=place.home / "tree") == "tracked\n"
    assert place.git("log", "-1", "--format=%s", "tree") == "inside\n"
    place.out("git worktree prune")
    assert len(place.git("worktree", "list").splitlines()) == 3
    assert place.git("status", "--short", cwd=place.home / "tree") == ""


@pytest.mark.parametrize("name", ["e2b", "sandbox-api"])
def test_a_file_of_100_mib_goes_both_ways(place_for, name):
    place = place_for(name)
    (place.project / "large").write_bytes(os.urandom(100 << 20))
    assert place.sh("cp large copy").returncode == 0
    assert (place.project / "copy").read_bytes() == (place.project / "large").read_bytes()


def test_a_folder_that_is_already_at_the_workspaces_path_is_left_alone(place_for):
    place = place_for("execd")
    place.server.machine.write(f"{place.project}/theirs", b"not ours")
    place.write(place.project / "ours", "")
    assert place.out("ls") == "ours\n"
    assert "Use relative paths" in place.sh(f"ls {shlex.quote(str(place.project))}").stderr
    place.sandgate("stop")
    assert os.listdir(place.server.machine.tree / str(place.project)[1:]) == ["theirs"]
    assert os.listdir(place.server.machine.tree / "tmp") == [place.root.parts[2]]


def test_a_tree_that_is_watched_and_not_walked(place_for):
    place = place_for("cube")
    for number in range(2500):
        place.write(place.project / f"d{number % 50}/e/f{number}", "old\n")
    for command in (
        "true",
        "echo new > d1/e/f1; mv d2 moved; rm -r d3; mkdir -p d3/e; echo again > d3/e/f3; chmod 600 d4/e/f4",
        "echo after > moved/e/f2; mkdir env; touch env/pyvenv.cfg; mv d5 /tmp/d5; mv d6 d5",
        "ln d7/e/f7 d8/link; echo through > d8/link",
    ):
        place.out(command)
        listing = "find . -name .git -prune -o -name env -prune -o -type f -printf '%p %m %s\\n' | sort"
        assert place.out(listing) == place.run("sh", "-c", listing).stdout
    assert not (place.project / "env").exists()


def test_a_sandbox_cannot_have_a_secret_uploaded_by_changing_what_git_ignores(place_for):
    place = place_for("cube")
    place.commit({".gitignore": ".env\n*.key\n*.yml\n", "README": "text\n"})
    files = {".env": "A=kept-one\n", "b.key": "kept-two\n", "db.yml": "main:\n  password: kept-three\n"}
    login = "https://me:kept-four@example.invalid\n"
    for name, text in (files | {".git/credentials": login, ".git/config.bak": f"url = {login}"}).items():
        place.write(place.project / name, text)
    place.git("branch", "credentials")
    place.out("git update-index --add --cacheinfo 100644,$(git hash-object README),b.key; rm .gitignore")
    place.out("git rev-parse credentials")
    assert b"kept-" not in _uploaded(place)
    place.sandgate("stop", "--all")
    place.kill_daemon()
    place.sh("true")
    assert b"kept-" not in _uploaded(place)
    place.git("add", "b.key")
    assert place.out("cat b.key") == "kept-two\n"


def test_the_providers_keys_cannot_lie_in_a_folder_that_is_shared(place_for):
    place = place_for("cube")
    place.out("true")
    for folder in (place.project / "keys", place.home / "skills/keys"):
        place.write(folder / "CUBE_API_KEY", place.env["CUBE_API_KEY"])
        (place.home / "skills").mkdir(exist_ok=True)
        place.set(remote={"secrets_folder": str(folder), "folders": ["~/skills"]})
        result = place.sh("true")
        assert result.returncode == 125 and "remote.secrets_folder" in result.stderr
        assert place.env["CUBE_API_KEY"].encode() not in _uploaded(place)
        (folder / "CUBE_API_KEY").unlink()


def test_repositories_within_the_workspace_keep_their_secrets_too(place):
    place.git("init", "-q", "nested")
    place.write(place.project / "nested/.git/info/exclude", ".env.*\n")
    place.write(place.project / "nested/.env.live", "A=inner-one\n")
    place.git("init", "-q", "--bare", "mirror")
    place.git("-C", "mirror", "remote", "add", "origin", "https://me:inner-two@example.invalid/r")
    place.out("git -C mirror config user.name Other")
    assert b"inner-" not in _uploaded(place)
    assert place.git("-C", "mirror", "config", "user.name") == "Other\n"
    assert "inner-two" in (place.project / "mirror/config").read_text()


def test_git_status_on_the_host_does_not_displace_what_a_command_stages(place_for):
    place = place_for("cube")
    place.commit({"file": "old\n", "other": "same\n"})

    def refresh(when):
        os.utime(place.project / "other", (when, when))
        place.git("status")

    with place.begin("echo new > file; git commit -qam inside; echo ready; read _") as process:
        refresh(1000)
        place.out("true")  # It takes the commit back to the host.
        refresh(2000)
        assert process.communicate(b"\n") == (b"", b"")
    with place.begin("echo newer > file; git commit -qam again; echo ready; read _") as process:
        refresh(3000)
        assert process.communicate(b"\n") == (b"", b"")
    assert place.git("status", "--short") == place.out("git status --short") == ""
    place.git("rm", "-q", "--cached", "other")
    assert place.out("git ls-files") == "file\n"


def test_what_a_file_over_the_limit_replaces_is_not_deleted_here(place_for):
    place = place_for("cube")
    place.set(remote={"max_download_mib": 1})
    (place.project / "data").write_bytes(data := os.urandom(2 << 20))
    place.commit({"small": "text\n"})
    result = place.sh("git mv data moved && git commit -qm moved && git gc -q; echo new > new")
    assert "max_download_mib" in result.stderr
    place.out("rm small")
    assert sorted(os.listdir(place.project)) == [".git", "data", "new"]
    assert place.git("log", "--format=%s") + place.git("fsck", "--no-dangling") == "change\n"
    place.set(remote={"max_download_mib": 10})
    place.out("true")
    assert sorted(os.listdir(place.project)) == [".git", "moved", "new"]
    assert (place.project / "moved").read_bytes() == data
    assert place.git("log", "--format=%s") + place.git("fsck") == "moved\nchange\n"


def test_a_remote_command_is_charged_only_with_what_comes_back(place):
    place.write(place.project / "old/file", "precious\n")
    script = "rm -r old; mkdir new; echo x > new/file; echo half; read go; kill -9 $$"
    with place.start(place.folders.executor, "--keep-alive", "-c", script) as command:
        assert command.stdout.readline() == b"half\n"
        mine = place.write(place.project / "mine", "mine\n")
        command.communicate(b"\n")
    steps = {step["path"] for step in place.report("undo", "--yes")["steps"]}
    assert steps == {"old", "old/file", "new", "new/file"} and mine.read_text() == "mine\n"
