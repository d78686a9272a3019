import pytest

pytestmark = pytest.mark.sandbox


def test_only_refuses_before_any_sandbox_is_made(world):
    world.write(world.project / "script.py", "")
    for arguments in (
        ["-c", "ls; id"],
        ["--", "/bin/ls"],
        ["--code", "1"],
        ["--file", "script.py"],
        ["--pip", "six", "-c", "ls"],
        ["--env", "LD_PRELOAD=x", "-c", "ls"],
    ):
        result = world.exec("--keep-alive", "--only", "ls,python3", *arguments)
        assert result.returncode == 126 and "allowlist" in result.stderr, arguments
    assert world.report("sessions") == []
    assert world.exec("--only", "ls", "--only", "wc", "-c", "ls | wc -l").stdout == "1\n"
    assert world.exec("--only", "", "-c", "ls").returncode == 125


def test_the_option_and_the_setting_must_both_hold(world):
    world.configure('[routing]\nonly = ["ls", "id"]\n')
    statuses = [world.sh(command, "--only", "ls,wc").returncode for command in ("ls", "id", "wc")]
    assert statuses == [0, 126, 126]
    assert world.sh("wc").returncode == 126


def test_code_needs_the_permission_and_a_listed_interpreter(world):
    world.configure("[routing]\nonly_run_code = true\n")
    world.write(world.project / "script", "#!/usr/bin/env perl\n")
    assert world.exec("--only", "python", "--code", "print(1)").stdout == "1\n"
    assert world.exec("--only", "ls", "--code", "print(1)").returncode == 126
    assert world.exec("--only", "python", "--file", "script").returncode == 126


def test_a_deny_rule_holds_for_a_direct_call(world):
    world.configure('[[routing.rules]]\nprefix = "touch no"\nverdict = "deny"\n')
    assert world.exec("-c", "true && touch no").returncode == 126
    assert world.exec("--", "touch", "no").returncode == 126
    assert not (world.project / "no").exists()
