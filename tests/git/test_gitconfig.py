import random
import subprocess

import pytest

from sandgate.git import gitconfig, keys

PIECES = [
    "[core]", '[a "B.c"]', "[A.b]", '[a "x\\"y"]', "[a ]", "\n", "\n", "\n", "\r\n", "\r", " ", "\t", "key",
    "Key = ", "\nk=", "\nk = ", '"', '""', "\\\n", "\\", "\\t", "\\\\", "#", ";", "v", "é", "]", "=",
]  # fmt: skip


def by_git(data):
    result = subprocess.run(
        ["git", "config", "-z", "-l", "-f", "-"], input=data, capture_output=True, cwd="/"
    )
    pairs = [entry.partition("\n") for entry in result.stdout.decode().split("\0")[:-1]]
    return None if result.returncode else [(key, value if has else "true") for key, has, value in pairs]


def test_whatever_is_read_is_read_as_git_does():
    chance, compared = random.Random(4), 0
    for _ in range(300):
        data = ("[s]" + "".join(chance.choices(PIECES, k=chance.randint(1, 10)))).encode()
        entries, expected = gitconfig.parse(data), by_git(data)
        if expected is None:
            assert entries[-1].key == gitconfig.UNREADABLE, data
        else:
            assert [entry[:2] for entry in entries] == expected, data
            assert by_git(gitconfig.without(data, entries[:1])) == expected[1:], data
            assert by_git(gitconfig.with_entry(data, "n.S.k", ' "\\\n')) == [
                *expected,
                ("n.S.k", ' "\\\n'),
            ], data
            compared += bool(expected)
    assert compared > 25


def test_removing_a_key_keeps_the_layout():
    data = b"# mine\n[core]\n\tpager = x\n\tbare = false ; why\n"
    assert gitconfig.without(data, gitconfig.parse(data)[:1]) == b"# mine\n[core]\n\tbare = false ; why\n"


@pytest.mark.parametrize(
    ("key", "value", "kind"),
    [
        ("user.email", "a@b", None),
        ("core.fsmonitor", "false", None),
        ("branch.b.remote", "origin", None),
        ("branch.b.remote", "https://example.invalid", "remote"),
        ("remote.o.url", "git@example.invalid:x", "remote"),
        ("remote.o.url", "ext::sh -c x", "key"),
        ("remote.o.uploadpack", "x", "key"),
        ("submodule.s.update", "!x", "key"),
        ("submodule.s.update", "!x.update=none", "key"),
        ("alias.s", "status", "key"),
        ("made.up", "", "key"),
    ],
)
def test_keys_are_sorted_by_what_they_can_do(key, value, kind):
    assert keys.sort(gitconfig.ConfigEntry(key, value, 0, 0), {"origin"}) == kind
