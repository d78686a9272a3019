import pytest

from sandgate.base import secrets


def test_names():
    secret = "GH_TOKEN AWS_SECRET_ACCESS_KEY PGPASSWORD MYSQL_PWD SSH_AUTH_SOCK apiKey X_KEY DB_PASS"
    plain = (
        "PATH PWD GIT_AUTHOR_NAME KEYBOARD MONKEY TOKENIZERS_PARALLELISM MAX_OUTPUT_TOKENS XDG_SESSION_TYPE"
    )
    assert [name for name in f"{secret} {plain}".split() if secrets.secret_name(name)] == secret.split()


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("API_TOKEN=dummy make", "API_TOKEN=*** make"),
        ("tool --password 'a b' --name x", "tool --password *** --name x"),
        ('curl -H "Authorization: Bearer dummy" x', 'curl -H "Authorization: Bearer ***" x'),
        ("curl -u me:dummy x", "curl -u me:*** x"),
        ("git clone https://me:dummy@example.invalid/r", "git clone https://***@example.invalid/r"),
        ("mysql -uroot -pdummy db", "mysql -uroot -p*** db"),
        ("echo ghp_" + "d" * 36, "echo ***"),
        ('echo \'{"password": "dummy"}\'', "echo '{\"password\": ***}'"),
        ("TOKEN=$TOKEN git clone ssh://git@example.invalid/r; mkdir -p x", None),
    ],
)
def test_masking(text, masked):
    assert secrets.mask(text) == (masked or text)


def test_names_that_run_their_words_together():
    assert all(map(secrets.secret_name, ["SSHPASS", "DBPASS", "DEPLOYKEY", "API_TOKENS"]))
    assert not any(map(secrets.secret_name, ["CACHE_BYPASS", "COMPASS", "HOTKEY"]))


def test_values_that_hold_a_login_in_another_notation():
    secret = [
        '{"auths": {"example.invalid": {"auth": "ZHVtbXk="}}}',
        '{"client_secret":"dummy"}',
        "me:dummy@tcp(example.invalid:3306)/app",
        "postgres://me:dum/my@example.invalid/app",
    ]
    plain = ['{"token": ""}', "redis://example.invalid:6379/a@b", "https://example.invalid:8/@scope/name"]
    assert [value for value in secret + plain if secrets.secret_value(value)] == secret
