"""Proves that one program, with its arguments worked out, only reads."""

import os
import re
import sys
from collections.abc import Mapping, Sequence

from sandgate.routing import compose, gh, git, languages, options, programs, tables
from sandgate.routing.files import Files
from sandgate.routing.model import Unproven
from sandgate.routing.options import Arguments
from sandgate.routing.tables import Reader
from sandgate.routing.values import ANY_TEXT, PIPE, TOKEN, Expected, Match, fits

_SYSTEM_PROGRAM = re.compile(r"(?:/usr(?:/local)?|/opt/homebrew)?/bin/([\w.-]+)")
_DURATION = re.compile(r"\d+(?:\.\d+)?[smh]?")
# Unless told to verify it, `git rev-parse` prints a name that it does not know as it is.
_GIVES_HASH = re.compile(
    r"(?:origin/)?(?:HEAD|main|master)[~^\d]*|"
    r"(?:(?:-q|--quiet) )?--(?:short(?:=\d+)?|verify) (?:(?:-q|--quiet) )?(?!.*\.\.)\w[\w/.~^@{}-]*"
)
_READS_FILE = re.compile(r"fileb?://|(?:template|jsonpath|columns)-?file")
_CHECKS_SIGNATURE = re.compile(rf"%[-+ ]?G|signature|{TOKEN}")
_PLAIN_PATH = re.compile(r"(?!:)[^*?\[\\]+")
_START_HELPERS = (
    "git",
    "gh",
    "glab",
    "kubectl",
    "helm",
    "docker",
    "docker-compose",
    "podman",
    "aws",
    "gcloud",
    "egrep",
    "fgrep",
)
_LEADING = {  # With how many words each takes up.
    "gh": {"-R": 2, "--repo": 2},
    "kubectl": {"-n": 2, "--namespace": 2, "--context": 2},
    "helm": {"-n": 2, "--namespace": 2, "--kube-context": 2},
    "aws": {"--profile": 2, "--region": 2, "--output": 2, "--no-cli-pager": 1},
    "systemctl": {"--user": 1, "--no-pager": 1},
}
_DIGITS_FORMAT = re.compile(r"\+(?:%[YmdHMSFs][_-]?)+")


def peel(words: Sequence[str]) -> tuple[list[str], Sequence[str]]:
    """Take off the wrappers that change nothing about a command, and return them and the rest."""
    wrappers: list[str] = []
    while len(words) > 1 and len(wrappers) < 4 and not isinstance(words[1], Match):
        if words[0] == "timeout" and len(words) > 2 and _DURATION.fullmatch(words[1]):
            length = 2
        elif words[0] in ("time", "command", "nice", "env") and words[1][:1] != "-" and "=" not in words[1]:
            length = 1
        else:
            break
        wrappers.append(words[0])
        words = words[length:]
    return wrappers, words


def prove(files: Files, words: Sequence[str], cwd: str, *, has_input: bool) -> str:
    """Return what is known of the command's output. Raises Unproven."""
    wrappers, words = peel(words)
    system = _SYSTEM_PROGRAM.fullmatch(words[0])
    name = system[1] if system else words[0]
    if isinstance(words[0], Match) or (name not in _BUILTINS and name not in tables.reader_programs()):
        raise Unproven(f"`{name}` is not a known read-only tool")
    for program in [*wrappers, words[0]] if wrappers or system or name not in _BUILTINS else []:
        programs.require_own(files, program, cwd)
        if program != "sandgate" and files.view.installed_inside(program):
            raise Unproven(f"the sandbox has its own `{program}`")
    if name in _BUILTINS:
        _builtin(files, name, list(words[1:]), cwd)
        # The program of that name prints the real folder, and a wrapper may end it before it does.
        return cwd if list(words) == ["pwd"] and not wrappers else ANY_TEXT
    if any(ANY_TEXT in word or (TOKEN in word and name not in ("git", "gh")) for word in words):
        raise Unproven(f"the arguments of `{name}` are not known beforehand")
    if name in _START_HELPERS:
        programs.require_own_helpers(files, name, cwd)
    if name == "git":
        return _git(files, words, cwd)
    tool, name, rest = _find_tool(name, _verb_first(words[1:], _LEADING.get(name, {})))
    programs.require_own_settings(files, tool.steered_by, cwd)
    if files.context.env.get(tool.options_from):
        raise Unproven(f"${tool.options_from} gives `{name}` more options")
    if tool.language == "find":
        _find(files, tool, rest, cwd)
        return ANY_TEXT
    arguments = _arguments(tool, name, rest)
    files.beyond |= tool.login
    if name == "sandgate" and arguments.operands and list(rest[1:]) != ["--help"]:
        if arguments.operands[0] == "call":
            raise Unproven("a host tool is called from the sandbox, within the session's budget")
        raise Unproven("it may change Sandgate's settings or state")
    if tool.login and any(_READS_FILE.search(word) for word in rest):
        raise Unproven("an argument may make it read a local file")
    if tool.login and files.fed:  # gcloud, for one, offers to enable a service.
        raise Unproven("its input could answer a question")
    if name.startswith("gh "):
        return gh.prove(files, name, arguments, cwd)
    if name.startswith("glab "):
        gh.prove_glab(files, cwd)
    if tool.language == "compose":
        compose.prove(files, cwd)
    _paths(files, tool, arguments, cwd, has_input)
    counts = name == "wc" and not arguments.operands and len(arguments.options) == 1
    return TOKEN if counts or (name == "date" and _DIGITS_FORMAT.fullmatch(" ".join(rest))) else ANY_TEXT


_BUILTINS = frozenset({"echo", "printf", "true", "false", ":", "pwd", "test", "[", "[[", "command", "type"})
_BUILTINS |= {"which"}


def _builtin(files: Files, name: str, words: list[str], cwd: str) -> None:
    if name == "[[":  # In quotes, or after an assignment, it is looked up like a program.
        programs.require_own(files, name, cwd)
    if name in ("test", "[", "[["):
        closed = name == "test" or words[-1:] == ["]" * len(name)]
        paths = languages.tested_paths(words if name == "test" else words[:-1])
        # `[[` evaluates the operands of `-eq` as arithmetic, in which a hash could name a variable.
        uncertain = any(isinstance(word, Match) or (name == "[[" and TOKEN in word) for word in words)
        if paths is None or not closed or uncertain:
            raise Unproven("it is not a plain comparison or file test")
        for path in paths:
            files.look(path, cwd)
    elif name in ("command", "type", "which"):
        _lookup(files, name, words, cwd)
    elif name == "printf" and (not languages.printf_only_prints(words) or isinstance(words[0], Match)):
        raise Unproven("this form of printf can assign or evaluate")


def _lookup(files: Files, name: str, words: list[str], cwd: str) -> None:
    good = {"command": ("-v", "-V"), "type": ("-a", "-t", "-p", "-P"), "which": ("-a",)}[name]
    has_option = bool(words) and words[0] in good
    if name == "which":
        programs.require_own(files, name, cwd)
    elif name == "command" and not has_option:
        raise Unproven("this form of `command` runs a program")
    for program in words[has_option:]:
        if not re.fullmatch(r"\w[\w.+-]*", program) or files.view.installed_inside(program):
            raise Unproven(f"the sandbox may find another `{program}`")


def _verb_first(words: Sequence[str], leading: Mapping[str, int]) -> Sequence[str]:
    """Move the options that a tool also takes before its verb behind it."""
    at = 0
    while at < len(words) and (length := leading.get(words[at].partition("=")[0])):
        at += 1 if "=" in words[at] else length
    return [*words[at:], *words[:at]] if 0 < at < len(words) and "--" not in words else words


def _find_tool(program: str, words: Sequence[str]) -> tuple[Reader, str, Sequence[str]]:
    for length in range(min(4, len(words)), -1, -1):
        name = " ".join([program, *words[:length]])
        tool = tables.readers().get(name)
        if tool and name.count(" ") == length and not any(isinstance(w, Match) for w in words[:length]):
            return tool, name, words[length:]
    raise Unproven(f"`{' '.join([program, *words[:1]])}` is not known to only read")


def _arguments(tool: Reader, name: str, words: Sequence[str]) -> Arguments:
    """The checked arguments, with the script or pattern taken out of the operands."""
    arguments = options.parse(tool, name, words)
    operands = arguments.operands
    if tool.script_unless is not None:
        scripts = arguments.values(tool.script_unless)
        if operands and not arguments.has(tool.script_unless):
            scripts = [operands.pop(0)]
            del arguments.after_operand[:1]
        only_prints = languages.SCRIPTS.get(tool.language, lambda script: True)
        if any(isinstance(script, Match | Expected) or not only_prints(script) for script in scripts):
            raise Unproven(f"this `{name}` script may do more than print")
    # `git stash list` drops a `--` and hands the rest to `git log`. Other tools may do the like.
    if any(word.lstrip(TOKEN).startswith("-") and word != "-" for word in operands):
        raise Unproven(f"`{name}` may take an operand for an option")
    if tool.needs and not arguments.has(tool.needs):
        raise Unproven(f"`{name}` only reads with one of {tool.needs}")
    too_many = tool.at_most is not None and len(operands) > tool.at_most
    if too_many or (operands and tool.operands_need and not arguments.has(tool.operands_need)):
        raise Unproven(f"with these operands `{name}` may write")
    if tool.shape and not all(fits(tool.shape, word) for word in operands):
        raise Unproven(f"with these operands `{name}` may do more than read")
    return arguments


def _paths(files: Files, tool: Reader, arguments: Arguments, cwd: str, has_input: bool) -> None:
    for path in arguments.files:
        if path != PIPE:
            files.read(path, cwd)
    if tool.operands == "text":
        return
    below = arguments.switch(tool.recursive)
    names_only = tool.operands == "names" or arguments.has(tool.names_only)
    paths = [path for path in arguments.operands if path != PIPE]
    if not arguments.operands and (tool.here_by_default or below):
        # With a pipe for its input, ripgrep searches that instead of the folder.
        searches_input = has_input and tool.names == ("rg",) and not names_only and not arguments.files
        paths = [] if searches_input else ["."]
    if sys.platform != "linux" or "POSIXLY_CORRECT" in files.context.env:
        paths += [path for path in arguments.after_operand if path != PIPE]
    follows_links = arguments.switch(tool.follows_links)
    for path in paths:
        if names_only:
            real = files.look(path, cwd, below=below)
            if tool.ignore_files:
                files.search(real, contents=False, ignores=True)
        else:
            files.read(path, cwd, below=below, follows_links=follows_links, ignores=tool.ignore_files)


def _find(files: Files, tool: Reader, words: Sequence[str], cwd: str) -> None:
    count = next((at for at, word in enumerate(words) if word[:1] in "-(!),"), len(words))
    for path in words[:count] or ["."]:
        files.look(path, cwd, below=True)
    expression = iter(words[count:])
    for word in expression:
        mark = "" if word in ("(", ")", "!") else tool.takes.get(word)
        value = next(expression, "") if mark else ""
        if mark is None or isinstance(word, Match) or isinstance(value, Match):
            raise Unproven(f"{word} is not a known read-only option of `find`")
        if mark == "<":
            files.look(value, cwd)


def _git(files: Files, words: Sequence[str], cwd: str) -> str:
    folder, rest = git.subcommand(words, cwd)
    tool, name, rest = _find_tool("git", rest)
    arguments = _arguments(tool, name, rest)
    folder = files.look(folder, cwd)
    revisions = arguments.operands + [lines.partition(":")[2] for lines in arguments.values("-L")]
    paths = revisions if tool.operands != "text" else []
    top = git.repository(files, folder)
    git.prove_revisions(files, folder, top, paths, names_only=tool.operands == "names")
    git.require_trust(files, folder)
    git.require_no_links(files, top, tool.opens)
    if any(_CHECKS_SIGNATURE.search(text) for text in arguments.values("--format --pretty --sort")):
        raise Unproven("its format may make git run a program that checks signatures")
    if name in ("git status", "git diff", "git describe"):
        git.require_unchanged_hooks(files, folder, "post-index-change")  # They refresh the index.
    if name.startswith("git remote") or (name == "git ls-remote" and not arguments.operands):
        git.require_no_added_login(files)
    if name == "git blame":  # Settings commonly name this file, and git quotes a line that it cannot use.
        files.read(".git-blame-ignore-revs", top)
    if tool.operands == "contents":
        # git opens what its index names, even if a folder on the way has become a link.
        paths = arguments.operands or ["."]
        named = all(_PLAIN_PATH.fullmatch(p) and os.path.lexists(os.path.join(folder, p)) for p in paths)
        for path in paths if named else [top]:
            files.read(path, folder, below=True, follows_links=True)
    if tool.login:
        files.beyond = True
        git.prove_remote(files, folder, arguments)
    match name, list(rest):
        case "git rev-parse", ["--show-toplevel"]:
            return Expected(top)
        case ("git branch", ["--show-current"]) | ("git rev-parse", ["--abbrev-ref", "HEAD"]):
            branch = git.current_branch(top)
            return TOKEN * max(1, branch.count("/")) if branch else ANY_TEXT
        case "git rev-parse", _ if _GIVES_HASH.fullmatch(" ".join(rest)):
            return TOKEN
    return TOKEN if name == "git merge-base" else ANY_TEXT
