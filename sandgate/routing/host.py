"""The commands that run on the host unasked: literal words, from the table in `data/host.toml`.

Nothing here works out what shell text means. A command whose words are not plain to see goes to the sandbox,
and so does every program that opens a file for its content.
"""

import os
import re
from collections.abc import Collection, Sequence

from sandgate.routing import gh, options, tables
from sandgate.routing.model import Unproven
from sandgate.routing.reach import SandboxReach
from sandgate.routing.tables import HostTool
from sandgate.routing.variables import HARMLESS_SETTING
from sandgate.shell.nodes import Member, Redirect, Word

_DURATION = re.compile(r"\d+(?:\.\d+)?[smh]?")
_QUIET = re.compile(r"[12]?>&[12]|(?:[12&]?>>?|<)/dev/null")
_NAMES_FILE = re.compile(r"fileb?://|(?:template|jsonpath|columns)-?file")


def check(member: Member, folders: Collection[str], reach: SandboxReach, *, piped: bool) -> HostTool:
    """The table's entry for `member`, which starts in one of `folders`. Raises Unproven."""
    if member.kind != "simple" or not member.words or member.negated:
        raise Unproven("it is not a plain command")
    if member.operator == "&":
        raise Unproven("it runs in the background")
    wrappers, words = peel([literal(word) or "" for word in member.words])
    if words[0] not in tables.host_programs():
        raise Unproven(f"`{words[0] or member.words[0].source}` is not in the table of host commands")
    if words[0] == "gh" and reach.context.runs_gh:
        raise Unproven("gh has its login inside")
    if list(words[:2]) == ["sandgate", "call"]:
        raise Unproven("a host tool is called from the sandbox, within the session's budget")
    for word in member.words:
        if literal(word) is None:
            raise Unproven(f"{word.source} is not a literal word")
    for name, word in member.assignments:
        if literal(word) is None or not HARMLESS_SETTING.fullmatch(f"{name}={word.literal}"):
            raise Unproven(f"${name} may change what it does")
    for redirect in member.redirects:
        require_quiet(redirect)
    tool, operands = entry(words)
    if tool.names[0].startswith("gh api") and not gh.only_reads(words[words.index("api") + 1 :]):
        raise Unproven("its answer may hold a credential")
    if tool.kind == "filter" and not piped:
        raise Unproven("it has no pipe to read")
    if tool.kind == "service" and piped:  # gcloud, for one, offers to enable a service.
        raise Unproven("its input could answer a question")
    if tool.kind not in ("service", "own", "filter") and reach.context.background:
        raise Unproven("it runs in the background")
    for folder in folders:
        for program in wrappers if tool.builtin and not wrappers else (*wrappers, words[0]):
            reach.require_own(program, folder)
        if tool.kind == "service":
            reach.require_own_helpers(words[0], folder)
            reach.require_own_settings(tool.steered_by, folder)
        elif tool.kind == "names":
            _require_workspace(operands or ["."], folder, reach)
    if tool.kind == "lookup" and any(map(reach.view.differs_inside, operands)):
        raise Unproven("the sandbox may find another program of that name")
    return tool


def literal(word: Word) -> str | None:
    """zsh also expands a leading `=`, and a `~` in more places than bash."""
    unquoted = "".join("_" * bool(p.text) if p.quoted else p.text for p in word.pieces)
    return None if re.search(r"~|(?:^|:)=+[^=]", unquoted) else word.literal


def require_quiet(redirect: Redirect) -> None:
    if not _QUIET.fullmatch(redirect.descriptor + redirect.operator + redirect.word.source):
        raise Unproven(f"it redirects to {redirect.word.source}")


def peel(words: Sequence[str]) -> tuple[list[str], Sequence[str]]:
    """Take off the wrappers that change nothing about a command, and return them and the rest."""
    wrappers: list[str] = []
    while len(words) > 1 and len(wrappers) < 4:
        if words[0] == "timeout" and len(words) > 2 and _DURATION.fullmatch(words[1]):
            length = 2
        elif words[0] in ("time", "command", "nice", "env") and words[1][:1] != "-" and "=" not in words[1]:
            length = 1
        else:
            break
        wrappers.append(words[0])
        words = words[length:]
    return wrappers, words


def entry(words: Sequence[str]) -> tuple[HostTool, list[str]]:
    """The entry that lists all of `words`, and their operands. Raises Unproven."""
    name, rest = options.named(words, tables.host_tools())
    refusals = []
    for tool in tables.host_tools().get(name, ()):
        try:
            return tool, _operands(tool, name, rest)
        except Unproven as refusal:
            refusals.append(refusal)
    raise refusals[0] if refusals else Unproven("this subcommand is not in the table of host commands")


def _operands(tool: HostTool, name: str, words: Sequence[str]) -> list[str]:
    given, operands = ([], list(words)) if tool.kind == "text" else options.parse(tool.options, name, words)
    if tool.needs and not any(option in tool.needs.split() for option, _ in given):
        raise Unproven(f"`{name}` needs one of {tool.needs}")
    for names, shape in tool.values:
        for option, value in given:
            if option in names.split() and not _fits(shape, value):
                raise Unproven(f"with this value of {option}, `{name}` may do more than report")
    too_many = tool.at_most is not None and len(operands) > tool.at_most
    if too_many or not all(_fits(tool.shape, word) for word in operands if tool.shape):
        raise Unproven(f"with these operands `{name}` may open a file or change something")
    if tool.kind == "service" and any(map(_NAMES_FILE.search, words)):
        raise Unproven("an argument may make it read a local file")
    return operands


def _fits(shape: str, word: str) -> bool:
    return len(word) < 8192 and bool(re.fullmatch(shape, word, re.DOTALL))


def _require_workspace(paths: Sequence[str], folder: str, reach: SandboxReach) -> None:
    """Elsewhere the sandbox has other names than the host, and may not see the user's."""
    context = reach.context
    if not reach.view.shares_files or context.config.sandbox.hide:
        raise Unproven("the sandbox may have other files there")
    if reach.unsteady and (list(paths) != ["."] or folder != str(context.cwd)):
        raise Unproven("a sandboxed process could put a link in its way")
    for path in paths:
        if not reach.in_workspace(os.path.join(folder, path)):
            raise Unproven(f"{path} is not plainly in the workspace")
