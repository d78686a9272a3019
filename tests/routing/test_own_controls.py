import pytest


@pytest.mark.parametrize(
    ("arguments", "effect"),
    [
        ("example.org", "let sandboxes reach example.org, in all projects"),
        (
            "link-to-key --write --session",
            ".ssh/key, which undo covers only while the supervisor is on, in this session",
        ),
        ("--secret OPENAI_API_KEY --to a.invalid", "use $OPENAI_API_KEY at a.invalid"),
        (
            "--push 'x/*' --project --remove",
            "no longer let sandboxes push new commits to x/*",
        ),
        ("--unknown", "own controls. "),
    ],
)
def test_the_prompt_for_allow_says_what_would_change(shared, arguments, effect):
    decision = shared.route(f"sandgate allow {arguments}")
    assert decision.verdict == "ask" and effect in decision.reason


@pytest.mark.slow
@pytest.mark.sandbox
def test_the_prompt_for_a_held_change_shows_it(world):
    assert world.sh("echo 'run this' >.git/hooks/pre-push").returncode == 0
    reason = world.hook(f"sandgate trust --restore {world.report('trust', '--held')['id']}").reason
    assert ".git/hooks/pre-push: [+run this]" in reason
    assert world.hook("sandgate trust --restore unknown").permission == "ask"
