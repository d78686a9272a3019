"""Judges each member of a command's top-level list on its own."""

import contextlib
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from sandgate.base.folders import within
from sandgate.routing import git, host, logins, rules
from sandgate.routing.cd import UNKNOWN_FOLDER, entered_folder, places_after
from sandgate.routing.model import Context, Need, Unproven
from sandgate.routing.reach import SandboxReach
from sandgate.routing.variables import ANY_TEXT, HARMLESS_SETTING
from sandgate.shell.nodes import Member, Piece, Redirect, Script, Word, pipelines
from sandgate.shell.scan import Call
from sandgate.shell.tree import Parsed
from sandgate.shell.wrappers import SHELLS, layers

_ACCOUNT_SETTING = re.compile(r"(?:AWS_PROFILE|GH_REPO|TF_WORKSPACE)=[\w./-]*")
_WORDS_FOLLOWED = 64


@dataclass
class MemberFinding:
    member: Member
    text: str
    folders: frozenset[str]
    """Where it may start."""
    doubt: str | None = None
    """Why it is not one of the commands that run on the host unasked."""
    service: bool = False
    """It is one of those, and reports on a host service."""
    need: str | None = None
    """Why it has to run on the host."""
    granted: bool = False
    """One of the user's `host` rules covers it."""
    ruled: bool = False
    """One of the user's `ask` or `sandbox` rules covers it."""
    concern: str | None = None
    """What else would happen on the host, if it ran there, than its words say."""
    saves_to: Redirect | None = None
    """It would run unasked, but for this redirection of its output to a file, which the sandbox can do."""
    words: tuple[str, ...] = ()
    """Its words, when it has to run on the host. One that is not known starts with ANY_TEXT."""
    needs: list[Need] = field(default_factory=list)
    """What it needs to do its work inside."""


def need_among(calls: Sequence[Call], context: Context, folders: Sequence[str]) -> tuple[Call, str] | None:
    """The first of `calls` that has to run on the host, and why."""
    for call in calls:
        rule = rules.user_rule(context.config.routing.rules, call)
        if rule and rule.verdict == "ask":
            return call, f"matches {rules.describe(rule)}"
        if not (rule and rule.verdict == "sandbox") and (why := logins.need(call, context, folders)):
            return call, why
    return None


class Examiner:
    def __init__(self, command: str, parsed: Parsed, context: Context, *, may_split: bool) -> None:
        self.command, self.parsed, self.context, self.may_split = command, parsed, context, may_split
        self.reach = SandboxReach(context)

    def examine(self) -> list[MemberFinding]:
        here = {str(self.context.cwd)}
        # A shell that inherits a $PWD with links in it keeps that name, and applies `cd ..` to it.
        named = self.context.env.get("PWD", "/")
        if named not in here and os.path.realpath(named) in here:
            here.add(named)
        findings: list[MemberFinding] = []
        seen, before = set(here), ""
        for pipeline in pipelines(self.parsed.script):
            findings += self._pipeline(pipeline, here)
            last = pipeline[-1]
            if folder := entered_folder(last):
                entered = places_after(folder, here, self.context)
                certain = len(pipeline) == 1 and before != "||" and not last.negated
                here = entered if certain else here | entered
                seen |= entered
            before = last.operator
            if before != "&&":  # Any `cd` so far may have failed, or been skipped.
                here = set(seen)
        return findings

    def _pipeline(self, pipeline: Script, folders: Collection[str]) -> list[MemberFinding]:
        was_exposed = self.reach.exposed
        findings = [self._judge(member, folders, at > 0) for at, member in enumerate(pipeline)]
        risky = any(f.doubt and not f.need and not entered_folder(f.member) for f in findings)
        if self.may_split and not was_exposed and (risky or self.reach.exposed):
            self.reach.exposed = True
            if len(pipeline) > 1:  # Its members run at the same time.
                return self._pipeline(pipeline, folders)
        return findings

    def _judge(self, member: Member, folders: Collection[str], piped: bool) -> MemberFinding:
        finding = MemberFinding(member, member.source(self.command), frozenset(folders))
        routing = self.context.config.routing
        calls = layers(finding.text, into_sandboxes=False) if self.may_split or routing.rules else []
        try:
            finding.service = self._is_service(member, folders, piped)
        except Unproven as error:
            finding.doubt = str(error)
        matched = [rule for call in calls if (rule := rules.user_rule(routing.rules, call))]
        strict = next((r for v in ("ask", "sandbox") for r in matched if r.verdict == v), None)
        if strict:
            finding.doubt, finding.ruled = f"it matches {rules.describe(strict)}", True
        elif routing.sandbox_everything and not any(map(logins.sandgate_verb, calls)):
            finding.doubt = "routing.sandbox_everything is on"
        if not (strict and strict.verdict == "sandbox" and member.kind == "simple"):
            need = need_among(calls, self.context, sorted(folders))
            finding.need = need[1] if need else None
        if matched and not strict and not routing.sandbox_everything and finding.doubt:
            self._grant(finding)
        if finding.need and finding.doubt and not (strict or routing.sandbox_everything or routing.only):
            self._try_saving(finding, folders, piped)
        if finding.need and finding.doubt:
            self._inspect(finding, folders)
            if piped and any(call.program in (*SHELLS, "xargs") for call in calls):
                finding.concern = "what is piped to it decides what it runs"
        return finding

    def _is_service(self, member: Member, folders: Collection[str], piped: bool) -> bool:
        """Raises Unproven unless it may run on the host unasked."""
        _require_known(folders)
        tool = host.check(member, folders, self.reach, piped=piped)
        if self.parsed.unusual:
            raise Unproven("it has backticks, a continued line or a control character")
        if tool.names == ("cd",):
            folder = entered_folder(member)
            places = places_after(folder, folders, self.context) if folder else {UNKNOWN_FOLDER}
            if not all(os.path.isdir(place) and self.reach.in_workspace(place) for place in places):
                raise Unproven("it does not plainly enter a folder of the workspace")
        return tool.kind == "service"

    def _try_saving(self, finding: MemberFinding, folders: Collection[str], piped: bool) -> None:
        """Recognise `docker logs web > file`, with standard error left alone, dropped or sent along."""
        member = finding.member
        if member.kind != "simple" or not member.redirects:
            return
        first, *others = member.redirects
        to_file = first.descriptor in ("", "1") and first.operator in (">", ">>", ">|")
        errors = [other.descriptor + other.operator + other.word.source for other in others]
        if to_file and first.word.text is not None and errors in ([], ["2>&1"], ["2>/dev/null"]):
            self.reach.exposed = True
            with contextlib.suppress(Unproven):
                finding.service = self._is_service(replace(member, redirects=others), folders, piped)
                finding.doubt, finding.saves_to = None, first

    def _grant(self, finding: MemberFinding) -> None:
        """A `host` rule counts only for the command itself, not for one nested in it."""
        if finding.member.kind == "simple" and finding.member.words:
            words = host.peel([word.literal or "$" for word in finding.member.words])[1]
            if rule := rules.user_rule(self.context.config.routing.rules, Call(list(words))):
                finding.need, finding.granted = f"matches {rules.describe(rule)}", True

    def _inspect(self, finding: MemberFinding, folders: Collection[str]) -> None:
        member = finding.member
        try:
            if member.kind != "simple" or not member.words:
                raise Unproven("the commands around it run unsandboxed too")
            _require_known(folders)
            _require_only_words(member)
            words = tuple(map(self._value, member.words))
            for folder in sorted(folders):
                self._require_named_program(finding, words, folder)
            if all(word.isprintable() for word in words[:2]):
                finding.words = (*words, *_unknown_input(member))
        except Unproven as error:
            finding.concern = str(error)

    def _value(self, word: Word) -> str:
        texts = [piece.text if piece.kind == "text" else _document(piece) for piece in word.pieces]
        if None in texts or word.has_glob or word.has_braces:
            return ANY_TEXT + word.source
        text = "".join(filter(None, texts))
        return str(self.context.home) + text[1:] if word.source.startswith("~/") else text

    def _require_named_program(self, finding: MemberFinding, words: Sequence[str], cwd: str) -> None:
        """Raises Unproven unless the host would run just the program that the member names."""
        reach, (wrappers, own) = self.reach, host.peel(words)
        if not finding.granted and not need_among([Call(list(own))], self.context, [cwd]):
            raise Unproven(f"all that `{rules.shorten(own[0].lstrip(ANY_TEXT))}` runs is unsandboxed too")
        for program in (*wrappers, own[0]):
            if not (finding.granted and "/" in program):
                reach.require_own(program, cwd)
        if os.path.basename(own[0]) == "git":
            git.require_users_own(self.context, own, cwd, by_rule=finding.granted)
        reach.require_own_helpers(os.path.basename(own[0]), cwd)
        for argument in own[1:_WORDS_FOLLOWED]:
            path = argument.rpartition("=")[2].lstrip("@")
            if path.isprintable() and os.path.lexists(os.path.join(cwd, path)):
                real, links = reach.resolve(os.path.join(cwd, path))
                if any(within(link, reach.workspace) for link in links) and not within(real, reach.workspace):
                    raise Unproven(f"{path} is a link to {real}")


def _require_known(folders: Collection[str]) -> None:
    if UNKNOWN_FOLDER in folders:
        raise Unproven("the folder that it runs in is not known beforehand")


def _require_only_words(member: Member) -> None:
    """The shell itself runs nothing for it, and opens no file."""
    for piece in (piece for word in member.all_words() for piece in word.pieces):
        if (piece.script is not None or piece.kind == "opaque") and _document(piece) is None:
            raise Unproven(f"`{rules.shorten(piece.text)}` in it runs unsandboxed too")
    for name, word in member.assignments:
        setting = f"{name}={word.literal}"
        if not word.literal or not (
            HARMLESS_SETTING.fullmatch(setting) or _ACCOUNT_SETTING.fullmatch(setting)
        ):
            raise Unproven(f"${name} may change what it does")
    for redirect in member.redirects:
        if not redirect.operator.startswith("<<"):
            host.require_quiet(redirect)


def _unknown_input(member: Member) -> list[str]:
    """The host's variables in a here-document reach the program as those in its words do."""
    pieces = (piece for redirect in member.redirects for piece in redirect.word.pieces)
    return [ANY_TEXT + piece.text for piece in pieces if piece.kind != "text" and _document(piece) is None]


def _document(piece: Piece) -> str | None:
    """The text of `"$(cat <<'EOF' … EOF)"`, which is how agents write a long argument."""
    match piece.script if piece.kind == "output" and piece.quoted and piece.text[:2] == "$(" else None:
        case [Member("simple", assignments=[], words=[Word("cat")], redirects=[Redirect("", "<<", body)])]:
            return body.text and body.text.rstrip("\n")
    return None
