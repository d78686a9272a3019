import pytest

from sandgate.policy import tool_settings


@pytest.mark.parametrize(
    ("kept", "dropped"),
    [
        ("@scope:registry=https://example.invalid/\r\n", "//example.invalid:8/a/:_password=dummy\r\n"),
        ("[registries.mine]\n", 'token = "dummy"\n'),
        ("npmScopes:\n", '  npmAuthIdent: "me:dummy"\n'),
        ("npmScopes:\n", "  npmAuthToken: >-\n    dummy\n\n    dummy\n"),
        ("[global]\n", "password =\n    dummy\n"),
        ("<settings>", "<servers><server><password>dummy</password></server></servers>"),
    ],
)
def test_settings_lose_their_secrets_alone(kept, dropped):
    assert tool_settings.scrub((kept + dropped + kept).encode()) == (kept + kept).encode()
