"""Finds the commands that other commands run: `sudo X`, `xargs X`, `bash -c 'X'`, `find -exec X`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sandgate.shell.scan import ASSIGNMENT, Budget, Call, scan

SHELLS = frozenset({"sh", "bash", "zsh", "dash", "ash", "ksh", "mksh", "fish", "csh", "tcsh", "rbash"})


@dataclass(frozen=True)
class Wrapper:
    valued: str = ""
    """Its options that take the next word as their value."""
    skips: int = 0
    """How many operands come before the command."""
    scripted: str = ""
    """Its options whose value is shell text."""
    joins: bool = False
    """It joins its operands and gives them to a shell."""
    flags: str = ""
    """Options that are known to take no value."""


_NPX = Wrapper("-p --package -w --workspace --registry", scripted="-c --call", flags="-y --yes --no-install")
_UV = Wrapper("--with --from -p --python --project --directory --package --extra --group --env-file --spec")
_XARGS = "-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs --max-chars"
WRAPPERS: dict[str, Wrapper] = {
    **dict.fromkeys(
        ("builtin", "nohup", "setsid", "noglob", "nocorrect", "busybox", "toybox", "chronic"),
        Wrapper(),
    ),
    **dict.fromkeys(("unbuffer", "caffeinate", "coproc", "pkexec", "fakeroot", "valgrind"), Wrapper()),
    **dict.fromkeys(("npx", "bunx", "pnpx", "npm exec", "npm x", "pnpm exec", "pnpm dlx"), _NPX),
    **dict.fromkeys(("yarn dlx", "yarn exec", "bun x"), _NPX),
    **dict.fromkeys(("uvx", "uv run", "uv tool run", "pipx run", "poetry run", "pipenv run"), _UV),
    **dict.fromkeys(("pdm run", "hatch run", "bundle exec", "pixi run", "op run", "doppler run"), _UV),
    **dict.fromkeys(("conda run", "mamba run", "micromamba run"), Wrapper("-n --name -p --prefix")),
    **dict.fromkeys(("python -m", "python3 -m", "asdf exec"), Wrapper()),
    **dict.fromkeys(("direnv exec", "aws-vault exec", "taskset", "chrt", "chroot"), Wrapper(skips=1)),
    **dict.fromkeys(("mise exec", "mise x", "dotenv"), Wrapper("-e -C")),
    "env": Wrapper("-u -C -a --unset --chdir --argv0", scripted="-S --split-string", flags="-i"),
    "command": Wrapper(flags="-p -v -V"),
    "exec": Wrapper("-a"),
    "time": Wrapper("-f -o --format --output", flags="-p -v"),
    "timeout": Wrapper("-k -s --kill-after --signal", skips=1),
    "nice": Wrapper("-n --adjustment"),
    "ionice": Wrapper("-c -n --class --classdata"),
    "stdbuf": Wrapper("-i -o -e --input --output --error"),
    "sudo": Wrapper("-u -g -C -D -h -p -R -T -U --user --group --chdir --host --prompt"),
    "doas": Wrapper("-u -C"),
    "su": Wrapper("-s -g --shell --group", skips=1, scripted="-c --command"),
    "sshpass": Wrapper("-p -f -d -P"),
    "xargs": Wrapper(_XARGS, flags="-0 -r -t --null --no-run-if-empty"),
    "parallel": Wrapper("-j -n -N -I -a --jobs", joins=True),
    "flock": Wrapper("-w -E --timeout", skips=1, scripted="-c --command"),
    "script": Wrapper(skips=1, scripted="-c --command"),
    "strace": Wrapper("-e -o -p -s -u -E"),
    "watch": Wrapper("-n --interval", joins=True),
    "eval": Wrapper(joins=True),
    "trap": Wrapper(joins=True),
    "sandgate with": Wrapper(skips=1, scripted="-c --cmd"),
    "sandgate host": Wrapper(scripted="-c --cmd --command"),
}
_FIRST_WORDS = frozenset(name.split()[0] for name in WRAPPERS)
_FIND_RUNS = frozenset({"-exec", "-execdir", "-ok", "-okdir"})
_RUNS_TEXT = re.compile(r"-[A-Za-z]+")
_VERSION = re.compile(r"(?<=.)@[\w.^~-]*$")
_PACKAGE_RUNNERS = frozenset({"npx", "bunx", "pnpx", "pnpm", "yarn", "npm", "bun", "uvx"})


def layers(text: str, *, into_sandboxes: bool = True) -> list[Call]:
    """Every command in `text`, each followed by those that it runs in turn. Raises TooIntricate."""
    budget = Budget(len(text))
    return unfold(scan(text, budget), budget, into_sandboxes=into_sandboxes)


def unfold(calls: Sequence[Call], budget: Budget, *, into_sandboxes: bool = True) -> list[Call]:
    found = []
    pending = list(reversed(calls))
    while pending:
        call = pending.pop()
        found.append(call)
        if not into_sandboxes and call.program == "sandbox_exec":
            continue
        for inner in reversed(list(wrapped(call))):
            if isinstance(inner, str):
                pending += reversed(scan(inner, budget))
            else:
                budget.spend(len(inner.words) + len(inner.assignments))
                pending.append(inner)
    return found


def wrapped(call: Call) -> Iterator[Call | str]:
    """What `call` runs directly: commands, or text that a shell will read."""
    program, words = call.program, call.words
    if program in SHELLS:
        yield _shell_text(call)
    elif program == "find":
        yield from _find_actions(words)
    elif program == "sandbox_exec":
        yield "".join(words[at + 1] for at in range(len(words) - 1) if words[at] in ("-c", "--cmd"))
        if "--" in words:
            yield Call(words[words.index("--") + 1 :])
    elif found := wrapper_of(call):
        yield from _operands(call, *found)


def wrapper_of(call: Call) -> tuple[Wrapper, int] | None:
    """The wrapper that `call` starts with, and how many words name it."""
    program = "python3" if call.program.startswith("python3.") else call.program
    for length in (3, 2, 1) if program in _FIRST_WORDS else ():
        name = " ".join([program, *call.words[1:length]])
        if len(call.words) >= length and name in WRAPPERS:
            return WRAPPERS[name], length
    return None


def _operands(call: Call, wrapper: Wrapper, at: int) -> Iterator[Call | str]:
    words, program, skips = call.words, call.program, wrapper.skips
    valued, scripted = wrapper.valued.split(), wrapper.scripted.split()
    assignments = []
    while at < len(words):
        word = words[at]
        at += 1
        if word.startswith("-"):
            if program == "command" and word in ("-v", "-V"):
                return
            option, value = _option(word, valued + scripted)
            if option in scripted:
                yield " ".join([value, *words[at:]])
                return
            at += option in valued and not value
        elif ASSIGNMENT.match(word) and not wrapper.joins:
            assignments.append(word)
        elif skips:
            skips -= 1
        elif wrapper.joins:
            yield " ".join(words[at - 1 :])
            return
        elif program != "mise" or "@" not in word:
            name = _VERSION.sub("", word) if program in _PACKAGE_RUNNERS else word
            yield Call([name, *words[at:]], call.assignments + assignments, [], call.stdin, call.feeder)
            return


def _option(word: str, with_values: Sequence[str]) -> tuple[str, str]:
    """The option in `word` that takes a value, if any, and as much of the value as is attached."""
    if word.startswith("--"):
        name, _, value = word.partition("=")
        return name, value
    for at, letter in enumerate(word[1:16], 2):
        if "-" + letter in with_values:
            return "-" + letter, word[at:]
    return word, ""


def _shell_text(call: Call) -> str:
    runs_text = skip = False
    for word in call.words[1:]:
        if skip:
            skip = False
        elif word.startswith(("-", "+")):
            runs_text |= bool(_RUNS_TEXT.fullmatch(word)) and "c" in word
            skip = word in ("--rcfile", "--init-file") or (word[-1] in "oO" and not word.startswith("--"))
        elif runs_text:
            return word
    return call.stdin or (call.feeder.prints if call.feeder else "")


def _find_actions(words: Sequence[str]) -> Iterator[Call]:
    action: list[str] | None = None
    for word in words:
        if action is None:
            action = [] if word in _FIND_RUNS else None
        elif word == ";" or (word == "+" and action[-1:] == ["{}"]):
            yield Call(action)
            action = None
        else:
            action.append(word)
    if action:
        yield Call(action)


def subcommand_starts(words: Sequence[str]) -> Iterator[int]:
    """Where the subcommand may be, given that each leading option may or may not take a value."""
    after_option = False
    for at in range(1, len(words)):
        if words[at].startswith(("-", "+")):
            after_option = "=" not in words[at]
            continue
        yield at
        if not after_option:
            return
        after_option = False
