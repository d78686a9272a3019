import json
import tempfile

import pytest

from sandgate.base.errors import Refused
from sandgate.logins import signing

COMMIT = b"tree " + b"a" * 40 + b"\nauthor A <a@b> 1 +0000\ncommitter A <a@b> 1 +0000\n\nsubject\n"
BOTH = "git commit -q --allow-empty -m signed && git tag -s -m release v1"


def ssh_key(world, path):
    path.parent.mkdir(exist_ok=True)
    assert world.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path).returncode == 0
    return path.with_suffix(".pub").read_text()


def configure_git(world, **settings):
    for key, value in settings.items():
        world.git("config", "--global", key.replace("_", "."), value)


@pytest.fixture
def signer(world):
    public = ssh_key(world, world.home / ".ssh/id")
    allowed = world.write(world.home / "signers", f"test@example.invalid {public}")
    configure_git(
        world,
        gpg_format="ssh",
        user_signingkey="~/.ssh/id",
        commit_gpgsign="true",
        gpg_ssh_allowedSignersFile=allowed,
    )
    return world


@pytest.mark.sandbox
def test_commits_and_tags_are_signed_with_an_ssh_key_that_stays_outside(signer):
    result = signer.sh(f"{BOTH} && ! cat ~/.ssh/id")
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    signer.git("verify-commit", "HEAD")
    signer.git("verify-tag", "v1")
    entries = map(json.loads, (signer.folders.state / "host-calls.log").read_text().splitlines())
    assert [(entry["name"], entry["subject"]) for entry in entries] == [
        ("commit", "signed"),
        ("tag", "release"),
    ]


@pytest.mark.sandbox
@pytest.mark.slow
def test_a_key_that_only_the_ssh_agent_holds_signs_too(signer):
    signer.git("config", "--global", "--unset", "user.signingkey")
    configure_git(signer, gpg_ssh_defaultKeyCommand="ssh-add -L")
    load = 'ssh-add -q ~/.ssh/id && rm ~/.ssh/id && exec sandbox_exec -c "$0"'
    result = signer.run("ssh-agent", "sh", "-c", load, BOTH)
    assert result.returncode == 0, result.stderr
    signer.git("verify-commit", "HEAD")


@pytest.mark.sandbox
def test_commits_and_tags_are_signed_with_gpg(world):
    with tempfile.TemporaryDirectory() as keys:  # The agent's socket needs a short path.
        world.env["GNUPGHOME"] = keys
        try:
            person = "Test User <test@example.invalid>"
            made = world.run("gpg", "--batch", "--passphrase=", "--quick-generate-key", person, "ed25519")
            assert made.returncode == 0, made.stderr
            configure_git(world, commit_gpgsign="true")
            result = world.sh(BOTH)
            assert (result.returncode, result.stderr) == (0, "")
            world.git("verify-commit", "HEAD")
            world.git("verify-tag", "v1")
        finally:
            world.run("gpgconf", "--kill", "all")


@pytest.mark.sandbox
def test_the_sandbox_chooses_neither_the_key_nor_what_kind_of_thing_is_signed(signer):
    ssh_key(signer, signer.home / ".ssh/other")
    assert signer.sh("git -c user.signingkey=~/.ssh/other commit --allow-empty -m x").returncode == 0
    signer.git("verify-commit", "HEAD")
    result = signer.sh("echo hello > letter; $(git config gpg.ssh.program) -Y sign -n file -f key letter")
    assert result.returncode == 126 and not (signer.project / "letter.sig").exists()


@pytest.mark.sandbox
@pytest.mark.parametrize("by_the_user", [True, False])
def test_the_repositorys_own_settings_count_only_if_the_user_set_them(world, by_the_user):
    signers = world.write(
        world.home / "signers", f"test@example.invalid {ssh_key(world, world.home / '.ssh/id')}"
    )
    world.git("config", "gpg.format", "ssh")
    configure = "git config user.signingkey '~/.ssh/id' && git config commit.gpgsign true"
    assert (world.run("sh", "-c", configure) if by_the_user else world.sh(configure)).returncode == 0
    world.sandgate("stop")
    world.attempt("git commit -q --allow-empty -m signed")
    verified = world.run("git", "-c", f"gpg.ssh.allowedSignersFile={signers}", "verify-commit", "HEAD")
    assert (verified.returncode == 0) == by_the_user


@pytest.mark.sandbox
def test_settings_that_a_sandbox_could_write_are_not_obeyed(signer):
    assert signer.sh("true").returncode == 0
    program = signer.write(signer.home / "program", "#!/bin/sh\ntouch ~/ran", 0o755)
    included = signer.write(signer.project / "settings", f'[gpg "ssh"]\nprogram = {program}')
    configure_git(signer, include_path=included)
    assert signer.sh(BOTH).returncode != 0
    assert not (signer.home / "ran").exists()


@pytest.mark.sandbox
def test_signing_has_a_budget_and_can_be_switched_off(signer):
    signer.configure("host.sign_budget = 1")
    assert "host.sign_budget" in signer.sh(BOTH).stderr
    signer.configure("host.sign = false")
    assert signer.sh("git commit --allow-empty -m plain").returncode == 0
    assert signer.git("log", "--format=%G?").split() == ["N", "G"]


def test_a_merge_of_a_signed_tag_is_a_commit():
    merged = COMMIT.replace(b"\n\n", b"\nmergetag object " + b"b" * 40 + b"\n type commit\n \n text\n\n")
    assert signing.kind(merged) == signing.kind(COMMIT) == "commit"


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"certificate version 0.1\npusher A <a@b> 1 +0000\n\n",
        b"Dear bank,\n" + COMMIT,
        COMMIT.replace(b"committer", b"someone"),
        COMMIT.replace(b"\n\n", b"\nDear bank, pay\n\n"),
        COMMIT + b"\0",
    ],
)
def test_anything_but_a_git_object_is_refused(data):
    with pytest.raises(Refused):
        signing.kind(data)
