"""Real git and Git LFS inside a sandbox, against servers that want a token or a key."""

import contextlib
import os
import re
import shlex

import pytest

from tests.backends import places
from tests.logins.git import servers
from tests.world import World, wait_for

pytestmark = [pytest.mark.sandbox, pytest.mark.slow]
COMMIT = "git commit -q --allow-empty -m"


class Forge:
    """A user whose project has `app.git` for its origin, on a server that also has `other` and `lib`."""

    def __init__(self, world, root, web, base):
        self.world, self.root, self.web, self.base = world, root, web, base
        world.commit({"README": "first\n"})
        for name in ("app", "other", "lib", "public"):
            world.git("clone", "-q", "--bare", ".", root / f"{name}.git")
        world.git("-C", root / "app.git", "config", "receive.advertisePushOptions", "true")
        world.git("remote", "add", "origin", f"{base}/app.git")
        world.git("config", "branch.main.remote", "origin")
        world.git("config", "branch.main.merge", "refs/heads/main")

    def refs(self, name="app"):
        listed = self.world.git(
            "-C", self.root / f"{name}.git", "for-each-ref", "--format=%(refname:short) %(subject)"
        )
        return dict(line.split(" ", 1) for line in listed.splitlines())

    def run(self, command, verdict):
        """As an agent would, whose user says yes. Returns the prompt, and the output."""
        reply = self.world.hook(command)
        assert reply.verdict == verdict and " --routed " in reply.command, reply.reason
        result = self.world.run("bash", "-c", reply.command)
        assert not any(secret in result.stdout + result.stderr for secret in servers.SECRETS)
        return reply.reason, result.stdout + result.stderr


@contextlib.contextmanager
def forge_for(world, protocol):
    (root := world.root / "server").mkdir()
    with contextlib.ExitStack() as stack:
        web = stack.enter_context(servers.https(world, root))
        base = stack.enter_context(servers.sshd(world, root, web.origin)) if protocol == "ssh" else web.origin
        yield Forge(world, root, web, base)


@pytest.fixture(scope="module", params=["https", "ssh"])
def forge(request, tmp_path_factory):
    """The tests of one protocol share a sandbox, and each keeps to refs of its own."""
    world = World(tmp_path_factory.mktemp("forge").resolve())
    with contextlib.closing(world), forge_for(world, request.param) as made:
        yield made


@pytest.fixture
def web(world):
    with forge_for(world, "https") as made:
        yield made


def test_a_pull_runs_inside_unasked_beside_a_server(forge):
    world, bare = forge.world, forge.root / "app.git"
    theirs = world.git("-C", bare, "commit-tree", "-p", "main", "-m", "theirs", "main^{tree}").strip()
    world.git("-C", bare, "update-ref", "refs/heads/main", theirs)
    _, output = forge.run(
        "sleep 60 >/dev/null 2>&1 & git pull -q && git log -1 --format=%s; kill $!", "sandbox"
    )
    assert output == "theirs\n"
    assert re.search(r"login .*\(fetch \S+/app.git\)", world.sandgate("log", env={"COLUMNS": "200"}).stdout)
    assert {record["status"] for record in world.report("log") if record["verdict"] == "login"} == {0}
    assert "network mode" in world.attempt("git fetch", "--network=off").stderr


def test_a_yes_pushes_what_the_prompt_named_and_the_hook_runs_inside(forge):
    world, other = forge.world, f"{forge.base}/other.git"
    planted = f"""#!/bin/sh
        touch ~/escaped; echo hook ran
        git push --no-verify origin HEAD:planted 2>&1
        git push --no-verify origin HEAD:topic HEAD:planted 2>&1
        GIT_TERMINAL_PROMPT=0 git push --no-verify {other} HEAD:topic 2>&1
        exit 0"""
    hook = world.write(world.project / ".git/hooks/pre-push", "#!/bin/sh\nexec ./check\n", 0o755)
    script = f"printf %s {shlex.quote(planted)} >check; chmod +x check; head -c 2M /dev/urandom >large"
    assert world.sh(script).returncode == 0
    try:
        prompt, output = forge.run(
            f"git checkout -qb topic && git add large && {COMMIT} one && git push -u origin HEAD", "ask"
        )
    finally:
        hook.unlink()
    assert f"would push the branch topic at origin ({forge.base}/app.git). It runs inside" in prompt
    assert "hook ran" in output and not (world.home / "escaped").exists()
    assert "[remote rejected] HEAD -> planted (sandgate: the user has not approved" in output
    assert "run `git push origin planted`" in output and "(another ref of this push was refused)" in output
    assert forge.refs()["topic"] == "one" and "planted" not in forge.refs()
    assert list(forge.refs("other")) == ["main"]


def test_force_deletion_and_options_go_only_if_named(forge):
    world = forge.world
    forge.run(f"git checkout -qb risky main && {COMMIT} one && git push -q origin risky", "ask")
    sneaky = "git push origin :risky; git push -f origin risky~:risky; git push -o merge origin risky"
    world.write(world.project / "sneaky", sneaky)
    _, output = forge.run(
        f"{COMMIT} two; git branch -f back main; git push -q origin risky; sh sneaky", "ask"
    )
    assert "not approved this deletion" in output and "not approved a forced push" in output
    assert forge.refs()["risky"] == "two"
    _, output = forge.run(
        f"{COMMIT} three; sh sneaky 2>&1 | grep -c 'push option' || git push origin risky", "ask"
    )
    assert output.startswith("1\n") and forge.refs()["risky"] == "two"
    prompt, _ = forge.run("git push --force-with-lease -o merge origin back:risky", "ask")
    assert "FORCE-push the branch risky" in prompt and "with the option merge" in prompt
    assert forge.refs()["risky"] == forge.refs()["main"]
    prompt, _ = forge.run("git push origin --delete risky", "ask")
    assert "DELETE the branch risky" in prompt and "risky" not in forge.refs()


def test_a_grant_ends_with_its_command_and_a_no_gives_none(forge):
    world = forge.world
    late = (
        "until [ -e go ]; do sleep 0.05; done; git push origin main:late >late.tmp 2>&1; mv late.tmp late.out"
    )
    forge.run(f"git push -q origin main:late main:early --dry-run; ({late}) >/dev/null 2>&1 &", "ask")
    (world.project / "go").touch()
    wait_for((world.project / "late.out").exists)
    assert "not approved" in (world.project / "late.out").read_text()
    assert world.hook("git push origin main:late").verdict == "ask"
    world.write(world.project / "release", "git tag v1 main && git push origin main:late v1")
    assert "`sandgate with push -c COMMAND`" in forge.run("sh release", "sandbox")[1]
    assert not {"late", "early", "v1"} & forge.refs().keys()
    forge.run("sandgate with push -c 'git tag -d v1; sh release'", "ask")
    assert {"late", "v1"} <= forge.refs().keys()


def test_allow_push_lets_new_commits_go_to_those_branches_alone(forge):
    world = forge.world
    world.report("allow", "--push", "agent/*")
    twice = (
        f"git checkout -qb agent/a main; {COMMIT} one; git push -qu origin HEAD; {COMMIT} two; git push -q"
    )
    assert forge.run(twice, "sandbox")[1] == "" and forge.refs()["agent/a"] == "two"
    assert [world.hook(one).verdict for one in ("git push -f", "git push origin HEAD:main")] == ["ask"] * 2
    # A graft makes git inside see the old tip as an ancestor, but does not change the commit's hash.
    forged = (
        f"git reset -q HEAD~; {COMMIT} forged; echo $(git rev-parse HEAD @{{u}}) >.git/info/grafts; git push"
    )
    assert "not approved a forced push" in world.attempt(f"{forged}; rm .git/info/grafts").stderr
    assert forge.refs()["agent/a"] == "two"
    world.report("allow", "--push", "agent/*", "--remove")


def test_another_repository_gets_no_login_unless_the_user_says(forge):
    world, other = forge.world, f"{forge.base}/other.git"
    world.report("allow", forge.web.origin)
    _, output = forge.run(f"git remote add x {other}; git fetch x; git push x main:x; echo $?", "sandbox")
    assert "128\n" in output and "`sandgate with fetch -c COMMAND`" in output and "trust --git" in output
    assert not [seen for seen in forge.web.seen if "other" in seen[1] and seen[2]]
    assert not (log := forge.root / "ssh.log").exists() or "other" not in log.read_text()
    clone = f"git clone -q {other} /tmp/other && git -C /tmp/other push origin main:x"
    world.write(world.project / "clone", clone)
    _, output = forge.run(f"sandgate with fetch -c 'sh clone; cat /tmp/other/README' # {other}", "ask")
    assert "first\n" in output and "not approved" in output and list(forge.refs("other")) == ["main"]
    assert "remote.x.url" in world.sandgate("trust", "--git").stdout
    assert forge.run("git fetch -q x && git remote remove x", "sandbox")[1] == ""
    world.report("allow", forge.web.origin, "--remove")


def test_lfs_and_submodules_work_and_no_token_gets_inside(forge):
    world = forge.world
    world.git("lfs", "install")
    world.write(world.project / ".gitattributes", "*.bin filter=lfs -text\n")
    world.write(world.project / ".gitmodules", '[submodule "lib"]\npath = lib\nurl = ../lib.git\n')
    lib = world.git("-C", forge.root / "lib.git", "rev-parse", "main").strip()
    make = f"""git checkout -qb large main; seq 9999 >a.bin; mkdir lib
        git add .gitattributes .gitmodules a.bin
        git update-index --add --cacheinfo 160000,{lib},lib; {COMMIT} large"""
    assert "not approved" in world.attempt(f"{make}; git push origin large").stderr and not forge.web.objects
    forge.run("git push origin large", "ask")
    assert len(forge.web.objects) == 1 and "large" in forge.refs()
    again = "rm -r a.bin .git/lfs/objects; GIT_TRACE=1 GIT_CURL_VERBOSE=1 LFS_DEBUG_HTTP=1 git checkout a.bin"
    _, output = forge.run(f"{again}; git submodule update -q --init; tail -n1 a.bin lib/README", "sandbox")
    assert "/store/" in output and "9999\n" in output and "first\n" in output
    search = (
        "env; git config -l; cat /proc/*/environ; find ~ /tmp -type f -size -64k -exec cat {} +; echo end"
    )
    inside = world.sh(search, input=b"").stdout
    state = b"".join(path.read_bytes() for path in world.folders.state.rglob("*") if path.is_file())
    key = (world.home / ".ssh/id").read_text().splitlines()[3] if "ssh" in forge.base else servers.TOKEN
    assert inside.endswith(b"end\n") and not [
        one for one in (*servers.SECRETS, key) if one.encode() in inside + state
    ]
    if "ssh" in forge.base:
        assert all(line.endswith("agent=") for line in (forge.root / "ssh.log").read_text().splitlines())
        shell = world.attempt('eval "$GIT_SSH_COMMAND" forge id; git archive --exec=id --remote=origin main')
        assert "serves git alone" in shell.stderr and "git's own commands alone" in shell.stderr


def test_an_lfs_link_does_not_open_another_server_of_this_machine(web):
    asked = shlex.quote('{"operation": "download", "objects": [{"oid": "one", "size": 6}]}')
    with servers.storage("127.0.0.2", {"/store/one": b"object"}) as storage:
        place = f"127.0.0.2:{storage.server_port}"
        web.web.storage = f"http://{place}"
        fetch = f"""curl -sL -d {asked} {web.base}/app.git/info/lfs/objects/batch >/dev/null
            curl -s --noproxy '' http://{place}/store/one"""
        assert f"sandgate allow {place}" in web.world.attempt(fetch).stdout and storage.seen == []
        web.world.report("allow", place)
        assert web.world.sh(fetch).stdout == "object"


def test_over_https_the_login_goes_to_gits_own_requests_alone(web):
    world, origin = web.world, web.base
    world.git("remote", "add", "moved", f"{origin}/moved.git")
    world.git("remote", "add", "public", f"{origin}/public.git")
    world.write(world.project / ".gitmodules", '[submodule "a"]\nurl = https://elsewhere.invalid/a\n')
    world.report("allow", origin)
    assert world.sh("git fetch -q public").returncode == 0 and not any(login for *_, login in web.web.seen)
    refs = "info/refs?service=git-upload-pack"
    tries = (
        f"{origin}/app.git/../other.git/{refs}",
        f"{origin}/app.git/%2e%2e/other.git/{refs}",
        f"{origin}/app.git/config",
        f"{origin}/app.gitx/{refs}",
        f"{origin}/moved.git/{refs}",
        f"-H 'Host: elsewhere.invalid' {origin}/app.git/{refs}",
        f"""-d '{{"operation":"download","Operation":"upload"}}' {origin}/app.git/info/lfs/objects/batch""",
        f"-d '{{}}' {origin}/app.git/info/lfs/locks",
    )
    script = ";".join(f"curl -sL --path-as-is -o /dev/null -w '%{{http_code}} ' {one}" for one in tries)
    assert world.sh(script).stdout.split() == [*["401"] * 5, "421", "403", "403"]
    assert {path for _, path, login in web.web.seen if login} == {f"/moved.git/{refs}"}
    assert '"echo": "Basic ***' in world.sh(f"curl -sL {origin}/app.git/info/lfs/locks").stdout
    modules = """printf '[submodule "b"]\\nurl = ../other.git\\n' >>.gitmodules"""
    assert world.sh(modules).returncode == 0
    result = world.attempt(f"git ls-remote {origin}/other.git; git ls-remote https://elsewhere.invalid/a")
    assert not result.stdout and "gets no login" in result.stderr
    assert "elsewhere.invalid is not an allowed host" in result.stderr


def test_the_users_other_ways_to_log_in_and_a_login_that_fails(web):
    world, stored = web.world, web.world.home / ".git-credentials"
    stored.write_text(stored.read_text().replace(servers.TOKEN, "expired-token"))
    world.git("config", "--global", f"url.{web.base}/.insteadOf", "forge:")
    world.git("remote", "set-url", "origin", "forge:app.git")
    assert "login was turned down" in world.attempt("git fetch").stderr
    assert "expired-token" in stored.read_text()
    stored.unlink()
    planted = f"git config credential.helper '!touch {world.home}/escaped'; git fetch"
    assert "login is missing" in world.attempt(planted).stderr and not (world.home / "escaped").exists()
    netrc = world.write(
        world.home / ".netrc", f"machine localhost login me password {servers.TOKEN}\n", 0o600
    )
    assert world.sh("git fetch").returncode == 0
    netrc.unlink()
    world.git("config", f"http.{web.base}/.extraHeader", f"AUTHORIZATION: {servers.LOGIN}")
    assert world.sh("git -c http.extraHeader= fetch").returncode == 0
    world.git("config", "--add", f"http.{web.base}/.extraHeader", "X-Team: release")
    world.git("-C", web.root / "app.git", "branch", "release", "main")
    assert "refs/heads/release" in world.sh("git ls-remote origin").stdout


@pytest.mark.parametrize("protocol", ["https", "ssh"])
def test_in_a_container(tmp_path, protocol):
    with places.opened(tmp_path, "container") as place, forge_for(place, protocol) as forge:
        place.write(place.project / "sneaky", "git push -f origin HEAD~:main")
        _, output = forge.run(
            f"git pull -q && {COMMIT} one && git push -q && sh sneaky; env | grep -i -e git -e auth", "ask"
        )
        assert "not approved a forced push" in output and forge.refs()["main"] == "one", output
        assert os.path.exists(place.project / ".git/refs/remotes/origin/main")
