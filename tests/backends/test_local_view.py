"""What ordinary work finds inside a local sandbox."""

import os
import shutil
import sys

import pytest

from tests.world import World

pytestmark = pytest.mark.sandbox


def tool(world, path, says):
    return world.write(path, f"#!/bin/sh\necho {says}\n", 0o755)


def test_the_workspace_is_the_git_top_level_at_its_own_path(world):
    (world.project / "src").mkdir()
    result = world.sh("pwd; echo x > ../made; mv ../made ../moved", cwd=world.project / "src")
    assert (result.stdout, result.stderr) == (f"{world.project}/src\n", "")
    assert (world.project / "moved").stat().st_uid == os.geteuid()


@pytest.mark.parametrize("folder", ["home", "root", ".ssh"])
def test_home_and_the_like_get_an_empty_scratch_workspace(world, folder):
    world.git("init", "-q", cwd=world.home)
    world.write(world.home / ".ssh/key", "secret")
    cwd = {"home": world.home, "root": "/", ".ssh": world.home / ".ssh"}[folder]
    result = world.sh("ls -A; touch made", cwd=cwd)
    assert (result.returncode, result.stdout) == (0, "")
    assert "cannot be a workspace" in result.stderr
    assert not os.path.exists(f"{cwd}/made")


def test_a_routed_command_is_not_moved_into_the_workspace(world):
    world.commit({"keep": ""})
    world.sh("true")
    (elsewhere := world.home / "elsewhere").mkdir()
    result = world.exec("--routed", world.report("sessions")[0]["id"], "-c", "rm -f keep", cwd=elsewhere)
    assert result.returncode == 125 and f"sandgate allow {elsewhere}" in result.stderr
    assert (world.project / "keep").exists()


def test_home_workspace_hooks_and_credentials_may_be_links(world):
    (world.root / "linked-home").symlink_to(world.home)
    (world.home / "linked-project").symlink_to("project")
    world.write(world.root / "vault/credentials", "secret")
    (world.home / ".aws").symlink_to(world.root / "vault")
    shutil.rmtree(world.project / ".git/hooks")
    tool(world, world.project / "githooks/pre-commit", "checked")
    (world.project / ".git/hooks").symlink_to("../githooks")
    known_as = world.root / "linked-home/linked-project"
    options = {"cwd": known_as, "env": {"HOME": str(world.root / "linked-home"), "PWD": str(known_as)}}
    result = world.sh(f"pwd; touch {known_as}/a && git add a && git commit -qm a", **options)
    assert (result.returncode, result.stdout, result.stderr) == (0, f"{known_as}\n", "checked\n")
    world.attempt("echo x > githooks/pre-commit; rm .git/hooks; cat ~/.aws/credentials > leak", **options)
    assert "checked" in (world.project / ".git/hooks/pre-commit").read_text()
    assert (world.project / "leak").read_text() == ""


def test_no_placeholder_appears_even_after_a_kill(world):
    before = sorted(world.project.rglob("*"))
    assert world.sh("git status --short; ls -A").stdout == ".git\n"
    os.kill(world.report("status")["daemon"]["pid"], 9)
    assert sorted(world.project.rglob("*")) == before


def test_git_works_with_the_users_name(world):
    world.commit({"dir/a": "a", ".vscode/settings.json": "{}"})
    result = world.sh("""set -e
        git checkout -qb other --track main; git mv dir moved; git rm -qr .vscode; git commit -qm move
        git switch -q main; test -f .vscode/settings.json; git log -1 --format=%an other
        git config user.name Other; git commit -qm empty --allow-empty; git log -1 --format=%an
        git init -q nested; git -C nested commit -qm first --allow-empty""")
    assert (result.returncode, result.stdout) == (0, "Test User\nOther\n"), result.stderr
    assert world.git("config", "branch.other.merge") == "refs/heads/main\n"


def test_commits_in_a_linked_worktree_and_a_submodule(world):
    world.commit({"a": "a"})
    world.git("worktree", "add", "-q", "../linked")
    world.git("clone", "-q", ".", "../library")
    world.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", "../library", "sub")
    for folder in (world.home / "linked", world.project / "sub"):
        result = world.sh("echo b > b && git add b && git commit -qm inside", cwd=folder)
        assert (result.returncode, result.stderr) == (0, "")
        assert world.git("log", "-1", "--format=%s %an", cwd=folder) == "inside Test User\n"
    assert world.sh("echo c > ../linked/c; git -C sub commit -qm again --allow-empty").stderr == ""
    assert (world.home / "linked/c").exists()


def test_the_git_identity_follows_conditional_includes_and_brings_no_credentials(world):
    world.write(world.home / "work.inc", '[user]\nemail = "work@example.invalid"\n')
    with open(world.home / ".gitconfig", "a") as config:
        config.write(
            '[includeIf "gitdir:~/project/"]\npath = work.inc\n[alias]\nsay = "!echo \\"a;b\\""\n'
            "[http]\nextraHeader = Authorization: Basic ZHVtbXk=\n[github]\ntoken = dummy\n"
            '[url "https://me:dummy@example.invalid/"]\ninsteadOf = https://example.invalid/\n'
        )
    assert world.sh("git config user.email; git say").stdout == "work@example.invalid\na;b\n"
    listing = world.attempt("git config --list").stdout
    assert "dummy" not in listing and "ZHVtbXk" not in listing


def test_git_has_the_users_global_hooks_attributes_and_ignores(world):
    tool(world, world.home / ".githooks/pre-commit", "scanned")
    world.write(world.home / ".attributes", "*.bin mine\n")
    world.write(world.home / ".ignores", "*.log\n")
    for setting in ("hooksPath ~/.githooks", "attributesFile ~/.attributes", "excludesFile ~/.ignores"):
        world.git("config", "--global", *f"core.{setting}".split())
    world.git("config", "--global", "gc.auto", "0")
    work = (
        "git commit -qm x --allow-empty; git check-attr -a a.bin; git check-ignore a.log; git config gc.auto"
    )
    result = world.sh(work)
    assert (result.stdout, result.stderr) == ("a.bin: mine: set\na.log\n0\n", "scanned\n")


def test_a_git_setting_in_the_workspace_brings_nothing_in(world):
    world.write(world.home / "private/key", "secret")
    world.write(world.project / "shared", "[core]\nexcludesFile = ~/private/key\nhooksPath = ~/private\n")
    world.git("config", "--global", "include.path", "project/shared")
    assert world.attempt("cat ~/.config/git/ignore ~/private/key").stdout == ""


@pytest.mark.slow
def test_250_worktrees_and_10000_hidden_files(world):
    for number in range(250):
        git_dir, tree = world.project / f".git/worktrees/w{number}", world.home / f"trees/w{number}"
        world.write(git_dir / "gitdir", f"{tree}/.git\n")
        world.write(tree / ".git", f"gitdir: {git_dir}\n")
    for number in range(10_000):
        world.write(world.project / f"keys/{number % 50}/{number}.pem", "secret")
    world.configure('[sandbox]\nhide = ["*.pem"]\n[undo]\nenabled = false\n')
    result = world.sh("touch ../trees/w249/made && cat keys/*/*.pem 2>/dev/null | wc -c")
    assert result.stdout == "0\n"
    assert (world.home / "trees/w249/made").exists()


def test_hidden_files_stay_hidden_when_new_or_saved_again(world):
    world.configure('[sandbox]\nhide = [".env", "private/"]\n')
    world.write(world.project / ".env", "A=1")
    world.write(world.project / "private/key", "secret")
    result = world.sh("cat .env private/key 2>&1 | tail -1 >&2; rm -rf .env private")
    assert result.stdout == "" and ".env is hidden by sandbox.hide" in result.stderr
    world.write(world.project / "draft", "A=2").replace(world.project / ".env")
    world.write(world.project / "later/.env", "B=1")
    assert world.attempt("cat .env later/.env private/key").stdout == ""
    assert (world.project / "private/key").read_text() == "secret"
    world.configure("")
    assert world.sh("cat .env").stdout == "A=2"


def test_folders_open_and_close_in_a_running_session(world):
    world.write(world.home / "docs/page", "page")
    (world.home / "out").mkdir()
    world.sh("touch /dev/shm/same")
    world.configure('[sandbox]\nread = ["~/docs"]\nwrite = ["~/out"]\n')
    result = world.sh("ls /dev/shm; cat ~/docs/page; touch ~/out/made ~/docs/made")
    assert result.stdout == "same\npage"
    assert f"sandgate allow {world.home}/docs --write" in result.stderr
    assert (world.home / "out/made").exists() and not (world.home / "docs/made").exists()
    world.configure("")
    assert world.attempt("cat ~/docs/page; ls ~/out").stdout == ""


def test_the_private_home_is_kept_for_each_repository(world):
    assert world.exec("-c", "mkdir -p ~/.cache/tool && echo hit > ~/.cache/tool/entry").stderr == ""
    assert world.exec("-c", "cat ~/.cache/tool/entry").stdout == "hit\n"
    assert not (world.home / ".cache").exists()
    (world.home / "other").mkdir()
    assert world.attempt("cat ~/.cache/tool/entry", keep_alive=False, cwd=world.home / "other").stdout == ""


def test_toolchains_appear_and_take_writes_that_never_reach_the_real_ones(world):
    tool(world, world.home / ".nvm/versions/node/v1/bin/managed", "managed")
    tool(world, world.home / ".cargo/bin/built", "built")
    world.write(world.home / ".cargo/credentials.toml", 'token = "dummy"')
    world.write(world.home / "apps/env/pyvenv.cfg", "")
    (world.folders.commands / "linked").symlink_to(tool(world, world.home / "apps/env/bin/linked", "linked"))
    world.write(world.home / "apps/notes", "private")
    folders = [world.home / ".nvm/versions/node/v1/bin", world.home / ".cargo/bin"]
    world.env["PATH"] = ":".join([*map(str, folders), world.env["PATH"]])
    result = world.exec("-c", "managed; built; linked; cat ~/.cargo/credentials.toml ~/apps/notes")
    assert result.stdout == "managed\nbuilt\nlinked\n"
    assert world.exec("-c", "sed -i s/managed/changed/ $(command -v managed)").returncode == 0
    assert world.exec("-c", "managed").stdout == "changed\n"
    assert world.run("managed").stdout == "managed\n"
    assert world.exec("--reset", "-c", "managed").stdout == "managed\n"


def test_an_environment_that_poetry_keeps_outside_the_project_appears_without_its_logins(world):
    program = tool(world, world.home / ".cache/pypoetry/virtualenvs/project-py3/bin/pytest", "passed")
    world.write(world.home / ".config/pypoetry/config.toml", "[virtualenvs]\n")
    world.write(world.home / ".config/pypoetry/auth.toml", "dummy")
    assert world.sh(f"{program}; cat ~/.config/pypoetry/*").stdout == "passed\n[virtualenvs]\n"
    world.sh(f"rm -r {program.parent.parent}")
    result = world.sh("ls ~/.cache/pypoetry/virtualenvs")
    assert (result.stdout, result.stderr) == ("", "") and program.exists()


def test_removing_the_home_harms_neither_the_real_one_nor_the_next_command(world):
    files = [world.write(world.home / name, "mine") for name in (".ssh/key", "notes.txt", ".bashrc")]
    files.append(tool(world, world.home / ".pyenv/bin/managed", "mine"))
    world.attempt(f"rm -rf {world.home}")
    assert all("mine" in file.read_text() for file in files)
    assert world.folders.executor.exists()
    assert world.sh("~/.pyenv/bin/managed; git config --global user.name").stdout == "mine\nTest User\n"


def test_tool_settings_appear_without_their_tokens(world):
    world.write(world.home / ".npmrc", "fund=false\n//example.invalid/:_authToken=dummy\n")
    world.write(world.home / ".pip/pip.conf", "[global]\nindex-url = https://me:dummy@example.invalid/s\n")
    result = world.sh("cat ~/.npmrc ~/.pip/pip.conf")
    assert "fund=false\n" in result.stdout and "index-url = https://example.invalid/s\n" in result.stdout
    assert "dummy" not in result.stdout


def test_secret_variables_stay_out_and_the_rest_go_in(world):
    secret = {"ANTHROPIC_API_KEY": "dummy", "DB": "postgres://me:dummy@db/x", "ODD": "ghp_dummy" + "a" * 30}
    plain = {"CFLAGS": "-O2", "MULTI": "a\nb=c", "GIT_AUTHOR_NAME": "Me", "TOKENIZERS_PARALLELISM": "1"}
    listing = world.attempt("env -0; cat /proc/*/environ 2>/dev/null", env=secret | plain).stdout
    assert "dummy" not in listing
    assert {f"{name}={value}" for name, value in plain.items()} <= set(listing.split("\0"))
    world.configure('[sandbox]\npass_env = ["DB"]\n')
    assert world.sh("echo $DB", env=secret).stdout == secret["DB"] + "\n"


def test_threads_forkservers_and_a_callers_tmpdir_work(world):
    world.write(
        world.project / "work.py",
        "import asyncio, multiprocessing, tempfile\n"
        "if __name__ == '__main__':\n"
        "    print(asyncio.run(asyncio.to_thread(abs, -1)), tempfile.gettempdir())\n"
        "    with multiprocessing.get_context('forkserver').Pool(2) as pool:\n"
        "        print(pool.map(abs, [-2, -3]))\n",
    )
    assert world.sh("python3 work.py").stdout == "1 /tmp\n[2, 3]\n"
    (world.root / "temp").mkdir()
    assert world.sh("mktemp", env={"TMPDIR": str(world.root / "temp")}).stdout.startswith(
        f"{world.root}/temp/"
    )


def test_a_long_home_path_with_spaces_and_chinese(tmp_path):
    world = World(tmp_path.resolve(), "用户 的 家/" + "long name " * 15 + "end")
    try:
        result = world.sh("echo 好 > 文件 && git add -A && git commit -qm 好 && pwd")
        assert (result.stdout, result.stderr) == (f"{world.project}\n", "")
    finally:
        world.close()


def test_code_uses_the_projects_environment(world):
    world.run(sys.executable, "-m", "venv", "--without-pip", ".venv")
    assert world.exec("--code", "import sys; print(sys.prefix)").stdout == f"{world.project}/.venv\n"


def test_renaming_its_folder_does_not_uncover_a_hidden_file(world):
    world.configure('[sandbox]\nhide = ["app/config/db.yml", ".env"]\n')
    for name in ("app/config/db.yml", "web/.env"):
        world.write(world.project / name, "secret")
    for command in ("mv app/config app/other", "mv app other"):
        assert world.attempt(command).returncode != 0
    assert world.sh("echo x > app/config/new && mv web site").returncode == 0
    assert world.attempt("cat app/*/db.yml site/.env", keep_alive=False).stdout == ""
    world.configure("")
    assert world.sh("mv app other && cat other/config/db.yml").stdout == "secret"
