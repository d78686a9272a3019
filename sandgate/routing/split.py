"""Wraps the members of a list or pipeline that do not need the host, where that keeps its meaning."""

import os
import re
from collections.abc import Iterator, Sequence

from sandgate.base.folders import within
from sandgate.base.secrets import secret_name, secret_value
from sandgate.routing import rewrite
from sandgate.routing.cd import entered_folder
from sandgate.routing.findings import MemberFinding
from sandgate.routing.model import Context, Unproven
from sandgate.shell import tree
from sandgate.shell.lexer import WORD_ENDS
from sandgate.shell.named_paths import named_paths
from sandgate.shell.nodes import Member, Script, pipelines

_CHANGES_SHELL = frozenset(
    {
        "cd",
        "pushd",
        "popd",
        "export",
        "unset",
        "declare",
        "typeset",
        "local",
        "readonly",
        "let",
        "read",
        "set",
    }
    | {
        "mapfile",
        "readarray",
        "getopts",
        "shift",
        "shopt",
        "setopt",
        "unsetopt",
        "source",
        ".",
        "eval",
        "exec",
    }
    | {
        "exit",
        "return",
        "trap",
        "alias",
        "unalias",
        "umask",
        "ulimit",
        "hash",
        "wait",
        "jobs",
        "disown",
        "fg",
    }
    | {"builtin", "coproc", "nvm", "deactivate"}
)
_SHELLS_STATE = frozenset({"?", "!", "$", "_", "PIPESTATUS", "pipestatus", "OLDPWD"})
_VARIABLE = re.compile(r"\$\{?#?(\w+|[?!$])")
_ASSIGNS = re.compile(r"\$\{\w+:?=|\$\(\([^=]{0,200}[^=!<>]=(?!=)|\+\+")
_UPDATES = re.compile(r"\w+(?:\+=|\[)")
_PIPES = ("|", "|&")


def to_wrap(findings: Sequence[MemberFinding], context: Context) -> list[MemberFinding]:
    """The members that go to the sandbox. Raises Unproven if they cannot do without the host."""
    wrapped: list[MemberFinding] = []
    on_host, in_sandbox = set(_SHELLS_STATE), set[str]()
    shell_changed, before = False, ""
    for finding in findings:
        member, mentions = finding.member, _mentions(finding)
        in_subshell = member.operator in _PIPES or (before in _PIPES and member.kind != "simple")
        changes, before = not in_subshell and _changes_shell(member), member.operator
        if finding.need or entered_folder(member) or _is_plain_exit(member) or _prints_status(member):
            shell_changed |= bool(finding.need and changes and (member.words or member.kind != "simple"))
            stays, possible = True, True
        else:
            stays = changes or shell_changed or bool(mentions & on_host)
            possible = not (stays and finding.doubt)
        if not possible or mentions & in_sandbox - (set() if stays else _assigned(member)):
            raise Unproven("its parts share a folder, variables or other shell state")
        (on_host if stays else in_sandbox).update(_assigned(member))
        wrapped += [] if stays else [finding]
    feeds = False
    for finding in reversed(findings):
        feeds = feeds and finding.member.operator in _PIPES
        # In the sandbox, `echo $TOKEN | gh secret set X` would quietly store an empty secret.
        if feeds and finding.doubt and not finding.need and _names_what_is_withheld(finding, context):
            raise Unproven("what is piped to it uses a secret or a file that the sandbox lacks")
        feeds |= bool(finding.need and finding.doubt)
    return wrapped


def _names_what_is_withheld(finding: MemberFinding, context: Context) -> bool:
    names = _mentions(finding) | (context.env.keys() & re.findall(r"\w+", finding.text))  # `printenv NAME`
    granted = {grant.name for grant in context.grants if grant.kind == "secret"}
    if names & granted or any(secret_name(name) or secret_value(context.env.get(name, "")) for name in names):
        return True
    home, workspace = f"{context.home}/", context.workspace
    paths = (home + path[2:] if path.startswith("~/") else path for path in named_paths(finding.text))
    return any(path.startswith(home) and not within(os.path.realpath(path), workspace) for path in paths)


def _mentions(finding: MemberFinding) -> set[str]:
    names = set()
    for member in finding.member.walk():
        if member.kind == "other":
            names.update(_VARIABLE.findall(finding.text))
        for piece in (piece for word in member.all_words() for piece in word.pieces):
            if piece.kind == "variable":
                names.add(piece.text)
            elif piece.kind in ("inert", "opaque"):
                names.update(_VARIABLE.findall(piece.text))
    return names


def _assigned(member: Member) -> set[str]:
    names = {member.words[0].source} if member.kind == "for" else set()
    if not member.words:
        names.update(name for name, _ in member.assignments)
    return names.union(*(_assigned(inner) for body in member.bodies for inner in body))


def _is_plain_exit(member: Member) -> bool:
    plain = member.kind == "simple" and not member.redirects and not member.assignments
    return plain and bool(re.fullmatch(r"exit(?: \d+)?", " ".join(word.source for word in member.words)))


def _prints_status(member: Member) -> bool:
    """Such as `echo "exit: $?"`, which only the shell that ran the last command can answer."""
    plain = member.kind == "simple" and not member.redirects and not member.assignments
    if not (plain and member.words and member.words[0].source == "echo"):
        return False
    others = {piece[:2] for word in member.words for piece in word.pieces if piece.kind != "text"}
    expands = any(re.search(r"[*?\[{~]", word.bare) for word in member.words)
    return others == {("variable", "?")} and not expands


def _changes_shell(member: Member) -> bool:
    if member.kind == "subshell":
        return False
    if member.kind != "simple":
        return member.kind == "other" or any(_changes_shell(m) for body in member.bodies for m in body)
    words = [word.text for word in member.words if word.text not in ("command", "time")]
    assigns = any(
        p.kind == "opaque" and _ASSIGNS.search(p.text) for w in member.all_words() for p in w.pieces
    )
    if not words or assigns or _UPDATES.match(member.words[0].source):
        return True
    return words[0] in _CHANGES_SHELL or words[:2] == ["printf", "-v"]


def rewritten(
    command: str, findings: Sequence[MemberFinding], wrapped: Sequence[MemberFinding], context: Context
) -> str | None:
    """None if nothing goes to the sandbox. Raises Unproven unless the result reads back as intended."""
    script, edits = [finding.member for finding in findings], []
    members = {finding.member.start: finding.text for finding in findings}
    for finding in findings:
        if target := finding.saves_to:
            start, end = finding.member.start, finding.member.end
            read = command[start : target.start] + command[target.end : end]
            write = rewrite.wrap("cat " + command[target.start : target.end], context)
            members[start] = f"(set -o pipefail; {read} | {write})"
            edits.append((start, end, members[start]))
    for run in _runs(script, {finding.member.start for finding in wrapped}):
        joined = Member("group", run[0].start, run[-1].end, documents=[d for m in run for d in m.documents])
        # A comment may follow a `)` directly, but not a word.
        gap = "" if command[joined.end : joined.end + 1] in WORD_ENDS else " "
        for member in run:
            del members[member.start]
        members[joined.start] = rewrite.wrap(joined.source(command), context)
        edits.append((joined.start, joined.end, members[joined.start] + gap))
        edits += [(start, end, "") for start, end in joined.documents if start >= joined.end]
    if not edits:
        return None
    text = rewrite.edit(command, edits)
    again = tree.parse(text)
    if not again or [one.source(text) for one in again.script] != [members[at] for at in sorted(members)]:
        raise Unproven("its parts cannot be wrapped without changing how it is read")
    return text


def _runs(script: Script, starts: set[int]) -> Iterator[Script]:
    """Neighbours share one call where grouping them changes nothing: `a | b`, and `a && b` not after `||`."""
    run: Script = []
    before, chains = "", False
    has_documents = any(member.documents for member in script)
    for pipeline in pipelines(script):
        whole = all(member.start in starts for member in pipeline) and not pipeline[0].negated
        for member in pipeline:
            # A neighbour's here-document may lie between two members, so each then stands alone.
            joins = not has_documents and (before in _PIPES or (before == "&&" and whole and chains))
            if run and not (joins and member.start in starts):
                yield run
                run = []
            if member is pipeline[0] and not run:
                chains = whole and before != "||"
            if member.start in starts:
                run.append(member)
            before = member.operator
    if run:
        yield run
