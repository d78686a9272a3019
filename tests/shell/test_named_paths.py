import pytest

from sandgate.shell.named_paths import named_paths


@pytest.mark.parametrize(
    ("command", "paths"),
    [
        ("cp -r src/a.py ~/b >/tmp/log 2>&1", ["src/a.py", "~/b", "/tmp/log"]),
        ("OUT=/tmp/a tool --in=/tmp/b -o/tmp/c /tmp/a", ["/tmp/a", "/tmp/b", "/tmp/c"]),
        ('cat "$HOME/.netrc" /tmp/*.txt', ["~/.netrc", "/tmp/*.txt"]),
        ("python3 - <<E\nopen('/tmp/data.json')\nE", ["/tmp/data.json"]),
        ("curl https://example.invalid/tmp/x", []),
        ("cat '/tmp/unclosed", ["/tmp/unclosed"]),
    ],
)
def test_the_paths_that_a_command_names(command, paths):
    assert named_paths(command) == paths


def test_a_quoted_path_keeps_its_spaces():
    assert "/tmp/my file" in named_paths("sh -c \"cat '/tmp/my file'\"")
