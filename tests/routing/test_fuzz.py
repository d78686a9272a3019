import contextlib
import random
import subprocess

import pytest

from sandgate.base.errors import Refused
from sandgate.routing import allowlist, rewrite
from sandgate.shell import scan, tree
from sandgate.shell.named_paths import named_paths
from tests.routing import generated

TOKENS = [
    *generated.NOISE,
    *generated.ATTEMPTS,
    "git push",
    "cd ",
    "for ",
    " in ",
    "do ",
    "done",
    "if ",
    "fi",
]
TOKENS += [
    "case ",
    "esac",
    "sh -c ",
    "env ",
    "xargs ",
    "docker ps ",
    "git ",
    "[[ ",
    " ]]",
    "x=",
    "E\n",
    "\x01",
]


def texts(seed, count):
    chance = random.Random(seed)
    for _ in range(count):
        yield generated.command(chance)
        yield "".join(chance.choices(TOKENS, k=chance.randint(1, 9)))


def test_any_text_gets_a_verdict_and_survives_wrapping(shared):
    verdicts = set()
    for text in texts(11, 1000):
        decision = shared.route(text, follows_cd=True)
        verdicts.add(decision.verdict)
        assert decision.reason.isprintable()
        if decision.verdict == "sandbox" and "docker ps" not in text:
            assert rewrite.unwrap(decision.command) == text
        assert all(isinstance(path, str) for path in named_paths(text))
        with contextlib.suppress(Refused):
            allowlist.check(["echo", "cat", "git", "env", "xargs"], shell=text, argv=None, allow_code=False)
    assert verdicts == {"host", "sandbox", "ask"}


def test_the_scanner_sees_every_program_that_the_parser_does():
    compared = 0
    for text in texts(12, 2000):
        if parsed := tree.parse(text):
            members = [inner for member in parsed.script for inner in member.walk() if inner.kind == "simple"]
            programs = {member.words[0].literal for member in members if member.words}
            seen = {call.words[0] for call in scan.scan(text) if call.words}
            assert programs & {"marker", "git", "cat", "echo"} <= seen, text
            compared += 1
    assert compared > 1000


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_a_literal_word_has_the_value_that_the_shell_gives_it(shell, tmp_path):
    chance, cases = random.Random(13), {}
    while len(cases) < 1000:
        source = "".join(chance.choices([*"'\"\\'\"\\$#!ab \n,%^", "$'", "\\n", "é"], k=chance.randint(1, 9)))
        parsed = tree.parse(f"show {source}")
        if parsed and len(parsed.script) == 1:
            values = [word.literal for word in parsed.script[0].words[1:]]
            if None not in values and not parsed.unusual:
                cases[source] = "".join(f"<{value}>" for value in values)
    script = "show() { for word; do printf '<%s>' \"$word\"; done; printf '\\0'; }\n"
    (tmp_path / "words.sh").write_text(script + "".join(f"show {source}\n" for source in cases))
    shown = subprocess.check_output([shell, "words.sh"], cwd=tmp_path, encoding="utf-8").split("\0")
    assert dict(zip(cases, shown, strict=False)) == cases
