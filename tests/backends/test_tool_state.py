"""What the user's tools set up on the host works inside."""

import pytest

pytestmark = [pytest.mark.sandbox, pytest.mark.slow]


def test_pre_commit_uses_the_hooks_that_the_host_installed(world):
    hooks = world.home / "hooks"
    world.write(
        hooks / ".pre-commit-hooks.yaml", "- {id: check, name: check, entry: check, language: script}"
    )
    world.write(hooks / "check", "#!/bin/sh\ntouch .git/checked", 0o755)
    for arguments in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Hooks"], ["tag", "v1"]):
        world.git(*arguments, cwd=hooks)
    world.commit({".pre-commit-config.yaml": f"repos: [{{repo: {hooks}, rev: v1, hooks: [{{id: check}}]}}]"})
    assert world.run("pre-commit", "install", "--install-hooks").returncode == 0
    world.write(world.home / ".cache/pre-commit/patch1-1", "another project's changes")
    result = world.sh("touch new && git add new && git commit -qm New && ls ~/.cache/pre-commit")
    assert result.returncode == 0, result.stdout + result.stderr
    assert (world.project / ".git/checked").exists() and "patch1-1" not in result.stdout


def test_direnv_loads_what_the_user_allowed_and_its_packed_secrets_stay_out(world):
    world.write(world.project / ".envrc", "export STAGE=dev")
    assert world.run("direnv", "allow").returncode == 0
    assert world.sh("direnv exec . printenv STAGE").stdout == "dev\n"
    look = "printenv STAGE DIRENV_DIFF"
    assert len(world.run("direnv", "exec", ".", *look.split()).stdout.split()) == 2
    assert world.run("direnv", "exec", ".", "sandbox_exec", "-c", look).stdout == "dev\n"
