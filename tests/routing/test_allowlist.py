import pytest

from sandgate.base.errors import Refused
from sandgate.routing import allowlist

LISTED = [
    "ls",
    "cat",
    "echo",
    "wc",
    "env",
    "xargs",
    "find",
    "timeout",
    "sed",
    "awk",
    "git",
    "printf",
    "test",
    "export",
    "cd",
    "python3",
    "bash",
    "eval",
    "hash",
]


def check(shell=None, argv=None, allow_code=False, **options):
    allowlist.check(LISTED, shell=shell, argv=argv, allow_code=allow_code, **options)


@pytest.mark.parametrize(
    "command",
    [
        'ls -l | wc -l && echo "$(cat a)" `ls` > out',
        "for f in *.py; do cat $f; done",
        "if test -f a; then cat <(ls); fi",
        "LC_ALL=C env TZ=UTC timeout -s KILL 5 ls",
        "find . -type f -exec wc -l {} + | xargs -n 1 echo",
        "ls | xargs -I {} cat {}",
        "sed -i -e s/a/b/ -e '2a text' file",
        "awk -F: '{print $1}' file",
        "cat <<E\n$HOME rm\nE",
        "git commit -m \"$(cat <<'E'\nrm\nE\n)\"",
        "echo ${name:-x} $((1 + 2))",
        "python3 --version",
    ],
)
def test_listed_programs_pass_anywhere_in_a_command(command):
    assert check(command) is None


@pytest.mark.parametrize(
    "command",
    [
        "",
        "# ls",
        "ls |",
        "ls 'a",
        "> file",
        "rm x",
        "ls; rm x",
        "ls $(rm x)",
        "ls `rm x`",
        "ls `ls` `rm x`",
        "ls > $(rm x)",
        "ls ${a:-$(rm x)}",
        "cat <<E\n`rm x`\nE",
        "a='b[$(rm x)]'; echo $((a))",
        "ls() { ls; }",
        "/bin/ls",
        "./ls",
        "l?",
        "$cmd",
        "PATH=. ls",
        "PATH=.; ls",
        "for PATH in .; do ls; done",
        "export PATH=.; ls",
        "env PATH=. ls",
        "LD_PRELOAD=./x.so ls",
        "hash -p ./x ls",
        "printf -v PATH .",
        "test -v 'a[$(rm x)]'",
        "test $a",
        "env rm x",
        "env -S 'ls'",
        "env --uns ls rm",
        "timeout $a ls",
        "ls | xargs rm",
        "ls | xargs timeout",
        "ls | xargs find .",
        "ls | xargs -I ls ls",
        "find . -exec {} \\;",
        "sed '1e rm x' file",
        "sed -f script file",
        "awk 'BEGIN {system(\"rm x\")}'",
        "python3 -c 1",
        "python3 x.py",
        "echo 1 | python3",
        "bash -c ls",
        "eval ls",
    ],
)
def test_everything_else_is_refused_with_one_message(command):
    with pytest.raises(Refused) as refusal:
        check(command)
    assert (str(refusal.value), refusal.value.status) == (allowlist.REFUSAL, 126)


def test_the_permission_to_run_code_does_not_unlist_anything():
    for command in ("python3 -c 1", "python3 -m pytest", "bash -c 'ls | wc'", "bash x.sh"):
        check(command, allow_code=True)
    for command in ("bash -c 'ls; rm x'", "node -e 1", "eval rm x", "bash <<'E'\nrm x\nE"):
        with pytest.raises(Refused):
            check(command, allow_code=True)


def test_an_argument_list_is_not_read_as_shell_text():
    check(argv=["echo", "$(rm x); rm y"])
    for argv in ([], [""], ["/bin/ls"], ["env", "rm"], ["python3", "-c", "1"], ["ls; ls"]):
        with pytest.raises(Refused):
            check(argv=argv)


def test_the_callers_variables_cannot_redirect_a_listed_name():
    check("ls", env=[("LC_ALL", "C")])
    with pytest.raises(Refused):
        check("ls", env=[("PATH", "bin")])


def test_a_configured_allowlist_holds_on_the_host_too(shared):
    routing = {"only": ["ls", "make", "sandgate"]}
    assert [shared.verdict(command, routing=routing) for command in ("ls", "make")] == ["host", "sandbox"]
    for command in ("pwd", "git push", "sandgate host -c pwd"):
        assert shared.route(command, routing=routing).reason == allowlist.REFUSAL
    assert shared.verdict("pwd", routing=routing, leave_sandbox=True) == "deny"
