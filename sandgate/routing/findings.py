"""Judges each member of a command's top-level list on its own."""

import contextlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sandgate.base.folders import within
from sandgate.routing import git, logins, programs, proof, rules, tools
from sandgate.routing.cd import entered_folder
from sandgate.routing.files import Files
from sandgate.routing.model import Context, Unproven
from sandgate.routing.proof import ShellStates, States
from sandgate.routing.values import ANY_TEXT, HARMLESS_SETTING, UNKNOWN_FOLDER, ShellState
from sandgate.shell.nodes import Member, Redirect, Script, Word
from sandgate.shell.scan import Call
from sandgate.shell.tree import Parsed
from sandgate.shell.wrappers import SHELLS, layers

_ACCOUNT_SETTING = re.compile(r"(?:AWS_PROFILE|GH_REPO|TF_WORKSPACE)=[\w./-]*")
_WORDS_FOLLOWED = 64
_MOST_STATES = 8


@dataclass
class MemberFinding:
    member: Member
    text: str
    doubt: str | None = None
    """Why it is not proven to only read."""
    need: str | None = None
    """Why it has to run on the host."""
    granted: bool = False
    """One of the user's `host` rules covers it."""
    ruled: bool = False
    """One of the user's `ask` or `sandbox` rules covers it."""
    concern: str | None = None
    """What else would happen on the host, if it ran there, than its words say."""
    saves_to: Redirect | None = None
    """It only reads, but for this redirection of its output to a file, which the sandbox can do."""
    words: tuple[str, ...] = ()
    """Its words, when it has to run on the host. One that is not known starts with ANY_TEXT."""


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
        self.files = Files(context)
        self.prover = proof.Prover(self.files)
        self.findings: list[MemberFinding] = []

    def examine(self) -> list[MemberFinding]:
        folders = {str(self.context.cwd)}
        # A shell that inherits a $PWD with links in it keeps that name, and applies `cd ..` to it.
        named = self.context.env.get("PWD", "/")
        if named not in folders and os.path.realpath(named) in folders:
            folders.add(named)
        proof.follow(self.parsed.script, States(map(ShellState, folders)), self._pipeline)
        return self.findings

    def _pipeline(self, pipeline: Script, states: States) -> ShellStates:
        was_exposed = self.files.exposed
        judged = [self._judge(member, states, at > 0) for at, member in enumerate(pipeline)]
        risky = any(f.doubt and not f.need and not entered_folder(f.member) for f, _ in judged)
        if self.may_split and not was_exposed and (risky or self.files.exposed):
            self.files.exposed = True
            # The members of a pipeline run at the same time.
            if len(pipeline) > 1:
                return self._pipeline(pipeline, states)
        self.findings += [finding for finding, _ in judged]
        return judged[-1][1]

    def _judge(self, member: Member, states: States, piped: bool) -> tuple[MemberFinding, ShellStates]:
        finding, outcome = MemberFinding(member, member.source(self.command)), ShellStates(states, states)
        routing = self.context.config.routing
        calls = layers(finding.text, into_sandboxes=False) if self.may_split or routing.rules else []
        try:
            outcome = self.prover.member(member, states, piped=piped)
            if self.parsed.unusual:
                raise Unproven("it has backticks, a continued line or a control character")
        except Unproven as error:
            finding.doubt = str(error)
            if folder := entered_folder(member):
                outcome = ShellStates(self._entered(folder, states), states)
        matched = [rule for call in calls if (rule := rules.user_rule(routing.rules, call))]
        strict = next((r for v in ("ask", "sandbox") for r in matched if r.verdict == v), None)
        if strict:
            finding.doubt, finding.ruled = f"it matches {rules.describe(strict)}", True
        elif routing.sandbox_everything and not any(map(logins.sandgate_verb, calls)):
            finding.doubt = "routing.sandbox_everything is on"
        if not (strict and strict.verdict == "sandbox" and member.kind == "simple"):
            need = need_among(calls, self.context, [state.cwd for state in states])
            finding.need = need[1] if need else None
        if matched and not strict and not routing.sandbox_everything and finding.doubt:
            self._grant(finding)
        if finding.need and finding.doubt and not (strict or routing.sandbox_everything or routing.only):
            self._try_saving(finding, states)
        if finding.need:
            self._inspect(finding, states)
            if piped and finding.doubt and any(call.program in (*SHELLS, "xargs") for call in calls):
                finding.concern = "what is piped to it decides what it runs"
        return finding, outcome

    def _entered(self, folder: Word, states: States) -> States:
        """Where an unproven `cd` may lead. Keeping to a few places bounds the work on long lists."""
        path = folder.text or ""
        if folder.source == "~" or folder.source.startswith("~/"):
            path = str(self.context.home) + path[1:]
        lost = not path.startswith("/") and any(state.cwd == UNKNOWN_FOLDER for state in states)
        plain = self.prover.names_folder(path) and not path.startswith(("~", "="))
        if lost or not plain or len(states) > _MOST_STATES or len(path) > 1024:
            return States({ShellState(UNKNOWN_FOLDER)})
        # The shell applies `..` to the name first, and to the real folder if that fails.
        joined = [(state, os.path.join(state.cwd, path)[:4096]) for state in states]
        leaves = not all(within(os.path.normpath(place), self.files.workspace) for _, place in joined)
        if ".." in path and leaves and self.files.unsteady:  # A link may yet be put on the way.
            return States({ShellState(UNKNOWN_FOLDER)})
        ways = (os.path.normpath, os.path.realpath) if ".." in path else (os.path.normpath,)
        return States(state._replace(cwd=way(place)) for state, place in joined for way in ways)

    def _try_saving(self, finding: MemberFinding, states: States) -> None:
        """Recognise `gh pr diff > file`, with standard error left alone, dropped or sent along."""
        member = finding.member
        if member.kind != "simple" or not member.redirects or self.parsed.unusual:
            return
        first, *others = member.redirects
        to_file = first.descriptor in ("", "1") and first.operator in (">", ">>", ">|")
        errors = [other.descriptor + other.operator + other.word.source for other in others]
        if to_file and first.word.text is not None and errors in ([], ["2>&1"], ["2>/dev/null"]):
            self.files.exposed = True
            with contextlib.suppress(Unproven):
                self.prover.member(replace(member, redirects=others), states)
                finding.doubt, finding.saves_to = None, first

    def _grant(self, finding: MemberFinding) -> None:
        """A `host` rule counts only for the command itself, not for one nested in it."""
        if finding.member.kind == "simple" and finding.member.words:
            words = tools.peel([word.literal or "$" for word in finding.member.words])[1]
            if rule := rules.user_rule(self.context.config.routing.rules, Call(list(words))):
                finding.need, finding.granted = f"matches {rules.describe(rule)}", True

    def _inspect(self, finding: MemberFinding, states: States) -> None:
        member = finding.member
        try:
            if member.kind != "simple" or not member.words:
                raise Unproven("the commands around it run unsandboxed too")
            self.files.spend(len(states) * (1 + len(member.words) // 8))
            spellings = {self._words(finding, state) for state in states}
            if len(spellings) == 1 and all(word.isprintable() for word in next(iter(spellings))[:3]):
                finding.words = spellings.pop()
        except Unproven as error:
            finding.concern = str(error) if finding.doubt else None

    def _words(self, finding: MemberFinding, state: ShellState) -> tuple[str, ...]:
        """Raises Unproven unless the host would run just the program that the member names."""
        member, files = finding.member, self.files
        state.require_known_folder()
        for word in member.all_words():
            for piece in word.pieces:
                try:
                    if piece.script is not None or piece.kind == "opaque":
                        self.prover.expander.whole(Word(piece.text, (piece,)), state)
                except Unproven:
                    raise Unproven(f"`{rules.shorten(piece.text)}` in it runs unsandboxed too") from None
        for name, word in member.assignments:
            setting = f"{name}={word.literal}"
            if not word.literal or not (
                HARMLESS_SETTING.fullmatch(setting) or _ACCOUNT_SETTING.fullmatch(setting)
            ):
                raise Unproven(f"${name} may change what it does")
        for redirect in member.redirects:
            if not redirect.operator.startswith("<<"):
                self.prover.redirect(redirect, state)
        words = [value for word in member.words for value in self._values(word, state)]
        wrappers, own = tools.peel(words)
        if not finding.granted and not need_among([Call(list(own))], self.context, [state.cwd]):
            raise Unproven(f"all that `{rules.shorten(own[0])}` runs is unsandboxed too")
        for program in (*wrappers, own[0]):
            if not (finding.granted and "/" in program):
                programs.require_own(files, program, state.cwd)
        if os.path.basename(own[0]) == "git":
            git.require_no_surprises(files, own, state.cwd)
        programs.require_own_helpers(files, os.path.basename(own[0]), state.cwd)
        for argument in own[1:_WORDS_FOLLOWED]:
            self._require_no_link_out(argument.rpartition("=")[2].lstrip("@"), state.cwd)
        return tuple(words)

    def _values(self, word: Word, state: ShellState) -> list[str]:
        try:
            return self.prover.expander.fields(word, state)
        except Unproven:
            return [word.text if word.text is not None else ANY_TEXT + word.source]

    def _require_no_link_out(self, path: str, cwd: str) -> None:
        if path.isprintable() and os.path.lexists(os.path.join(cwd, path)):
            real, links = self.files.resolve(path, cwd)
            planted = any(within(link, self.files.workspace) and os.path.islink(link) for link in links)
            if planted and not within(real, self.files.workspace):
                raise Unproven(f"{path} is a link to {real}")
