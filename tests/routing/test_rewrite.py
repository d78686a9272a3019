import itertools
import re
import subprocess

import pytest

from sandgate.routing import rewrite
from tests.routing.scene import WRAP

SHELLS = ["bash", "zsh"]


@pytest.mark.parametrize("shell", SHELLS)
def test_quoted_text_reaches_the_program_unchanged(shell):
    texts = ["", "=ls", "~", "a'b''c", '$(x) `y` "z" \\', "a != b!", "\n\t é 日本", "-c", "*", "a=b", "{a,b}"]
    command = "printf '%s\\0' " + " ".join(map(rewrite.quote, texts))
    assert subprocess.check_output([shell, "-c", command], text=True).split("\0")[:-1] == texts


@pytest.mark.parametrize("shell", SHELLS)
def test_a_long_command_is_cut_between_characters_into_arguments_that_linux_takes(scene, shell):
    program = '#!/bin/sh\nshift 2\nwhile [ $# -gt 0 ]; do printf "%s\\0" "$2"; shift 2; done\n'
    scene.executor = scene.write("../it's here/sandbox_exec", program, 0o755)
    command = "tee x <<E\n" + "日本'語😀" * 30_000 + "\nE"
    wrapped = scene.route(command).command
    pieces = subprocess.check_output([shell, scene.write("run.sh", wrapped)]).split(b"\0")[:-1]
    assert len(pieces) > 3
    assert "".join(piece.decode() for piece in pieces) == command
    assert rewrite.unwrap(wrapped) == command


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize(
    ("command", "status", "folder"),
    [
        ("mkdir x && cd x", 0, "x"),
        ("mkdir -p 'a b/$(c)'; cd 'a b' && cd '$(c)' && touch f", 0, "a b/$(c)"),
        ("cd src && touch f && cd ..", 0, ""),
        ("cd src; touch f; cd -", 0, ""),
        ("mkdir ./-x && cd -- -x", 0, "-x"),
        ("touch f; cd ~/project/docs || exit 9", 0, "docs"),
        ("mkdir x && cd x && rmdir ../x", 0, ""),
        ("mkdir x && cd x && exit 7", 7, ""),
        ("mkdir x; (cd x); cd x | cat", 0, ""),
        ("cd src && touch f &", 0, ""),
        ("test -f missing && cd src; touch f", 0, ""),
        ("rm missing && cd src || touch f", 0, ""),
        ("touch f && cd src && touch g", 0, "src"),
        ("touch f && cd src || exit 1; touch g", 0, "src"),
        ("mkdir -p x/y && cd x && cd y; touch f", 0, "x/y"),
        ("mkdir -p x/y; cd x; cd y && touch f & wait", 0, "x"),
        ('mkdir -p x/src; d=x; cd "$d"; cd src', 0, ""),
    ],
)
def test_the_outer_shell_follows_a_literal_cd_and_keeps_the_status(scene, shell, command, status, folder):
    scene.executor = scene.write("../sandbox_exec", '#!/bin/sh\nexec bash -c "$4" >/dev/null\n', 0o755)
    wrapped = scene.route(command, follows_cd=True).command
    outer = f"eval {rewrite.quote(wrapped)}; echo $? $PWD"
    output = subprocess.check_output([shell, "-c", outer], cwd=scene.project, env=scene.env, text=True)
    assert output == f"{status} {scene.project / folder}\n"
    assert rewrite.unwrap(wrapped) == command


def test_the_plain_form_is_kept_without_a_cd_or_an_agent_that_follows_it(shared):
    assert shared.route("make", follows_cd=True).command == f"{WRAP} 'make'"
    assert shared.route("cd src && make").command == f"{WRAP} 'cd src && make'"


@pytest.mark.parametrize(
    ("original", "verdict", "command"),
    [("make", "sandbox", f"{WRAP} 'make'"), ("ls", "host", "ls"), ("hg push", "ask", "hg push")],
)
def test_a_typed_routed_form_is_routed_afresh_in_its_own_session(shared, original, verdict, command):
    decision = shared.route(f"~/bin/sandbox_exec --routed other -c \"{original[:1]}\" -c '{original[1:]}'")
    assert (decision.verdict, decision.command) == (verdict, command)


def test_a_typed_split_is_not_wrapped_twice(shared):
    again = shared.route("/x/sandbox_exec --routed other -c make && hg push").command
    assert again.count("sandbox_exec") == 1 and "other" not in again


@pytest.mark.parametrize(
    "command",
    [
        "sandbox_exec --network public -c make",
        "sandbox_exec --routed s1 --workspace / -c make",
        "sandbox_exec --routed s1 -c make --env KEY",
        'sandbox_exec --routed s1 -c "$(make)"',
        "sandbox_exec --routed s1 -c make > out",
        "HOME=/x sandbox_exec --routed s1 -c make",
        "sandbox_exec --network public -c 'git push; make'",
    ],
)
def test_any_other_call_of_the_executor_is_itself_sandboxed(shared, command):
    assert shared.route(command).command == f"{WRAP} {rewrite.quote(command)}"
    assert shared.verdict(command, deny=["make"]) == "deny"


@pytest.mark.parametrize("then", ["git push origin main", "docker push app"])
def test_a_prompt_shows_a_commit_message_without_a_thicket_of_quotes(scene, then):
    commit = "git commit -m \"$(cat <<'EOF'\nfeat!: it's `done`!!\nEOF\n)\""
    decision = scene.route(f"{commit} && {then}", attended=True)
    assert decision.verdict == "ask" and "<<'EOF'" in decision.command
    assert commit in rewrite.unwrap(decision.command)
    assert re.findall(".?!+", decision.command) == ["'!", "'!!"]


@pytest.mark.parametrize("shell", SHELLS)
def test_the_form_for_a_prompt_carries_any_text_unchanged(shell):
    texts = ["'" + "".join(letters) for letters in itertools.product("'\"\\$`!\na", repeat=3)]
    forms = [rewrite.routed_options("s1", [text], shown=True) for text in texts]
    assert [rewrite.unwrap(f"/opt/sandbox_exec {form}") for form in forms] == texts
    script = "show() { printf '%s\\0' \"$4\"; }\n" + "".join(f"show {form}\n" for form in forms)
    assert subprocess.check_output([shell, "-c", script], text=True).split("\0")[:-1] == texts
