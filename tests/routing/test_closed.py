import pytest


def test_only_a_closed_public_host_asks_and_only_with_a_user_there(world):
    """These commands are routed, and never run."""
    world.configure("[network]\nallow = ['open.invalid']\n")
    reply = world.hook("curl -s https://closed.invalid/x | jq .")
    assert reply.permission == "ask" and "would reach closed.invalid" in reply.reason
    assert " --read-only " in world.hook("curl https://closed.invalid", permission_mode="plan").command
    for url in (
        "https://open.invalid",
        "http://localhost:3000",
        "http://10.1.2.3",
        "http://$HOST/",
        "http://[",
    ):
        assert world.hook(f"curl {url}").permission == "allow", url
    assert world.hook("echo https://closed.invalid >x").permission == "allow"
    assert world.hook("curl https://closed.invalid", "codex").permission != "deny"


@pytest.mark.slow
@pytest.mark.sandbox
def test_a_path_without_credentials_asks_once_and_opens_for_reading(world):
    data = world.write(world.home / "data/a.csv", "1,2\n")
    for name in ("other/.env", ".ssh/key", "keys/site.pem"):
        world.write(world.home / name, "secret")
    for command in (
        "ls ../other",
        "cat ~/.ssh/key",
        "cat ~/keys/site.pem",
        "cat ~/missing",
        "ls ~/",
        "rm ~/data/a.csv",
    ):
        assert world.hook(command).permission == "allow", command
    reply = world.hook("cat ../data/*.csv")
    assert reply.permission == "ask" and f"would read {data.parent}," in reply.reason
    assert world.report("allow", "--list") == []
    assert world.run("bash", "-c", reply.command).stdout == "1,2\n"
    assert world.hook("cat ~/data/a.csv").permission == "allow"
    assert world.through_hook("cat ~/data/a.csv; echo x >~/data/a.csv").stdout == data.read_text() == "1,2\n"
