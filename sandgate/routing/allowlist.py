"""The strict allowlist: only the listed programs may appear anywhere in a command."""

import re
from collections.abc import Collection, Iterable, Sequence

from sandgate.base.errors import Refused
from sandgate.routing import git, languages, tables
from sandgate.routing.model import Unproven
from sandgate.routing.variables import ANY_TEXT, HARMLESS_SETTING, is_own_variable
from sandgate.shell import tree, wrappers
from sandgate.shell.nodes import Member, Word
from sandgate.shell.scan import Call

REFUSAL = (
    "refused by the allowlist: only the listed programs may run, each by its bare name, "
    "and running code needs a separate permission"
)
_RUNS_CODE = re.compile(
    r"(?:i?python|pypy|perl|ruby|irb|php|lua|luajit|tclsh|wish|node|nodejs|guile|racket|julia|gdb|lldb|sqlite)"
    r"[\d.]*|deno|bun|tsx|ts-node|R|Rscript|java|jshell|groovy|scala|kotlin|swift|pwsh|powershell|nu|xonsh|"
    r"osascript|expect|erl|elixir|ghci|runghc|duckdb|psql|mysql|dc|m4|ed|ex|vi|n?vim|view|emacs|tmux|screen|"
    r"eval|source|\.|trap|script|su|parallel|watch|sandbox_exec|"
    r"fakeroot|pkexec|runuser|sg|newgrp|nsenter|unshare|bwrap|setarch|prlimit|setpriv|ltrace|perf|hyperfine|"
    r"entr|xvfb-run|ssh-agent|run-parts|at|batch|ld\.so"
)
# These can rebind a name, set a variable such as PATH, or evaluate their operands as arithmetic.
_REBINDS = frozenset(
    {
        "alias",
        "hash",
        "enable",
        "declare",
        "typeset",
        "local",
        "readonly",
        "let",
        "mapfile",
        "readarray",
        "set",
    }
    | {"getopts", "unset", "shopt", "setopt", "autoload", "zmodload", "fc", "bind", "complete", "compgen"}
    | {"wait", "jobs", "print", "emulate", "chroot"}
)
_AWKS = ("awk", "gawk", "mawk", "nawk")
_GIT_RUNS = {"rebase": "-x -s", "grep": "-O", "clone": "-c -u", "merge": "-s", "pull": "-s"}
_PLAIN_CONFIG = ("--get", "get", "user.name", "user.email")
_ANY_WORDS = ANY_TEXT * 2
_DEEPEST = 8


def check(
    programs: Collection[str],
    *,
    shell: str | None,
    argv: Sequence[str] | None,
    allow_code: bool,
    env: Iterable[tuple[str, str]] = (),
) -> None:
    """Raise Refused unless the shell text or argument list runs nothing but `programs`.

    `env` holds the variables that the caller sets for it.
    """
    checker = _ProgramChecker(frozenset(programs), allow_code)
    try:
        _require(all(_may_set(f"{name}={value}") for name, value in env))
        if shell is not None:
            checker.text(shell, 0)
        else:
            checker.call(Call(list(argv or ())), 0)
    except Unproven:
        raise Refused(REFUSAL) from None


def _require(condition: object) -> None:
    if not condition:
        raise Unproven


def _may_set(assignment: str) -> bool:
    return bool(HARMLESS_SETTING.fullmatch(assignment)) or is_own_variable(assignment.partition("=")[0])


def _spelling(word: Word) -> str:
    """The word's value, cut off with ANY_TEXT where it stops being known."""
    if word.literal is not None:
        return word.literal
    if any(piece.kind != "text" and not piece.quoted for piece in word.pieces):
        return _ANY_WORDS
    first = next((piece for piece in word.pieces if piece.text), word.pieces[0])
    known = re.split(r"[*?\[{]", first.text)[0] if first.kind == "text" else ""
    return known + (_ANY_WORDS if word.has_glob or word.has_braces else ANY_TEXT)


def _has_option(words: Sequence[str], options: str) -> bool:
    """Whether any word could be one of `options`, shortened or grouped with others."""
    for word in words:
        name = word.partition("=")[0]
        if word.startswith(ANY_TEXT) or (name.startswith("-") and ANY_TEXT in name):
            return True
        if name.startswith("--"):
            if len(name) > 2 and any(option.startswith(name) for option in options.split()):
                return True
        elif name.startswith("-") and any(len(o) == 2 and o[1] in name for o in options.split()):
            return True
    return False


class _ProgramChecker:
    def __init__(self, programs: frozenset[str], allow_code: bool) -> None:
        self.programs, self.allow_code = programs, allow_code

    def text(self, text: str, depth: int) -> None:
        parsed = tree.parse(text) if ANY_TEXT not in text else None
        members = [inner for member in parsed.script for inner in member.walk()] if parsed else []
        _require(any(member.kind == "simple" and member.words for member in members))
        for member in members:
            self._member(member, depth)

    def _member(self, member: Member, depth: int) -> None:
        _require(member.kind != "other")
        _require(all(piece.kind != "opaque" for word in member.all_words() for piece in word.pieces))
        assignments = [f"{name}={_spelling(word)}" for name, word in member.assignments]
        if member.kind == "for":
            assignments = [member.words[0].source + "="]
        _require(all(map(_may_set, assignments)))
        if member.kind == "simple" and (member.words or member.redirects):
            documents = [_spelling(r.word) for r in member.redirects if r.operator.startswith("<<")]
            self.call(Call(list(map(_spelling, member.words)), stdin="\n".join(documents)), depth)

    def call(self, call: Call, depth: int) -> None:
        _require(call.words and depth < _DEEPEST and all(map(_may_set, call.assignments)))
        name, *arguments = call.words
        _require(name in self.programs and "/" not in name and name not in _REBINDS)
        if name in wrappers.SHELLS or _RUNS_CODE.fullmatch(name):
            _require(self.allow_code or arguments in (["--version"], ["--help"]))
        _require(self._runs_nothing_else(name, arguments))
        if name.startswith("python"):
            return  # What follows `-m` is a module, not a program.
        inners = list(wrappers.wrapped(call))
        if found := wrappers.wrapper_of(call):
            inner_words = inners[0].words if inners and isinstance(inners[0], Call) else []
            _require(self._plain_wrapper(call, found[0], call.words[1 : len(call.words) - len(inner_words)]))
        for inner in inners:
            if isinstance(inner, Call):
                self.call(_with_input(call, inner), depth + 1)
            elif inner:
                _require(self.allow_code or name == "sandgate")
                self.text(inner, depth + 1)

    def _plain_wrapper(self, call: Call, wrapper: wrappers.Wrapper, own: Sequence[str]) -> bool:
        """Whether it is certain where the wrapper's own arguments end. An unknown option may take a value."""
        valued = set(f"{wrapper.valued} {wrapper.scripted}".split()) - {"-a", "--argv0"}
        flags = ("--", *wrapper.flags.split())
        for word in own:
            name = word.partition("=")[0] if word.startswith("--") else word[:2]
            if ANY_TEXT in word or (word.startswith("-") and word not in flags and name not in valued):
                return False
        # xargs would replace a marker made of letters in the program's name too.
        markers = [
            word[2:] or after for word, after in zip(own, [*own[1:], ""], strict=False) if word[:2] == "-I"
        ]
        return call.program != "xargs" or not any(re.search(r"\w", marker) for marker in markers)

    def _runs_nothing_else(self, name: str, arguments: list[str]) -> bool:
        if name in ("sed", *_AWKS):
            return self.allow_code or _script_runs_nothing(name, arguments)
        if name == "printf":
            return languages.printf_only_prints(arguments)
        if name in ("test", "[", "[["):
            plain = languages.is_plain_test(arguments if name == "test" else arguments[:-1])
            return plain and not any(_ANY_WORDS in word for word in arguments)
        if name in ("export", "read"):
            return all(_may_set(word) and _ANY_WORDS not in word for word in arguments if word != "-r")
        if (escape := tables.escapes().get(name)) is None:
            return True
        if name == "git" and arguments[:1] == ["commit"]:
            pairs = zip(["", *arguments], arguments, strict=False)
            arguments = [word for before, word in pairs if (before, word) != ("-m", ANY_TEXT)]
        if _has_option(arguments, escape.options):
            return False
        if escape.words and any(re.fullmatch(escape.words, word[:4096], re.DOTALL) for word in arguments):
            return False
        return name != "git" or arguments == ["--version"] or _plain_git(arguments, escape.subcommands)


def _with_input(wrapper: Call, inner: Call) -> Call:
    """`inner` with the arguments that find or xargs will add."""
    if wrapper.program == "find":
        inner.words = [word.replace("{}", "./" + ANY_TEXT) for word in inner.words]
    elif wrapper.program == "xargs":
        replaces = any(word.startswith("-I") for word in wrapper.words)
        inner.words = [*inner.words[: 1 if replaces else None], _ANY_WORDS]
    return inner


def _plain_git(arguments: Sequence[str], subcommands: str) -> bool:
    verb, *rest = git.subcommand(["git", *arguments], "/")[1] or [""]
    sets_key = verb == "config" and (len(rest) > 1 or "-e" in rest) and rest[0] not in _PLAIN_CONFIG
    return verb in subcommands.split() and not sets_key and not _has_option(rest, _GIT_RUNS.get(verb, ""))


def _script_runs_nothing(name: str, arguments: Sequence[str]) -> bool:
    flags, valued = (r"-[nErsuzi]+|-i\.\w+|--", ("-e",)) if name == "sed" else (r"-[Fv].+|--", ("-F", "-v"))
    scripts, operands, words = [], [], iter(arguments)
    for word in words:
        if word in valued:
            value = next(words, "")
            scripts += [value] if name == "sed" or value.startswith(ANY_TEXT) else []
        elif not word.startswith(("-", ANY_TEXT)):
            operands.append(word)
        elif not re.fullmatch(flags, word):
            return False
    script = "\n".join(scripts or operands[:1])
    runs_nothing = languages.sed_runs_nothing if name == "sed" else languages.awk_only_prints
    return ANY_TEXT not in script and runs_nothing(script)
