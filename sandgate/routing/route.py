"""Gives a command its verdict."""

from collections.abc import Sequence
from dataclasses import replace

from sandgate.base.errors import Refused
from sandgate.base.text import printable
from sandgate.config import Config
from sandgate.routing import (
    allow_rules,
    allowlist,
    cd,
    closed,
    file_rules,
    git,
    host,
    logins,
    needs,
    rewrite,
    rules,
    split,
)
from sandgate.routing.cd import UNKNOWN_FOLDER
from sandgate.routing.findings import Examiner, MemberFinding, need_among
from sandgate.routing.model import STANDALONE, STEERED, Context, Decision, ExplainedPart, Unproven, Verdict
from sandgate.routing.rules import shorten
from sandgate.routing.variables import ANY_TEXT
from sandgate.shell import tree
from sandgate.shell.scan import Budget, Call, TooIntricate
from sandgate.shell.wrappers import SHELLS, layers, unfold

_MOST_BYTES = 1 << 20
_MOST_MEMBERS = 500
_TOO_INTRICATE = "the command is nested too deeply to check. Put it in a script file, and run that"
_UNREADABLE = "it is empty or too long, or its syntax is invalid or ambiguous"
_ONLY_READS = "it opens no file and changes nothing"


def route(command: str, context: Context) -> Decision:
    try:
        _check_text(command)
        original = rewrite.unwrap(command)
        decision = _decide(original, context)
    except Refused as error:
        decision, original = (
            Decision("deny", str(error), parts=(ExplainedPart(command, "deny", str(error)),)),
            command,
        )
    except TooIntricate:
        decision, original = Decision("deny", _TOO_INTRICATE), command
    # Left as it is, a typed routed form would run in whichever session it names.
    if decision.command is None and original != command:
        decision = replace(decision, command=original)
    return decision if decision.reason.isprintable() else replace(decision, reason=printable(decision.reason))


def check_denied(command: str, config: Config) -> None:
    """Raise Refused if one of the user's Sandgate deny rules matches any part of `command`."""
    if any(rule.verdict == "deny" for rule in config.routing.rules):
        try:
            _check_rules(layers(command), config)
        except TooIntricate:
            raise Refused(_TOO_INTRICATE) from None


def _check_text(command: str) -> None:
    if "\0" in command:
        raise Refused("the command holds a NUL byte, which no shell can run. Write it as an escape")
    try:
        size = len(command.encode())
    except UnicodeEncodeError:
        raise Refused("the command is not valid Unicode. Write the odd character as an escape") from None
    if size > _MOST_BYTES:
        raise Refused("the command is larger than 1 MiB. Put it in a script file, and run that")


def _check_rules(calls: Sequence[Call], config: Config) -> None:
    denials = [rule for rule in config.routing.rules if rule.verdict == "deny"]
    for call in calls if denials else ():
        if rule := rules.user_rule(denials, call):
            raise Refused(f"`{shorten(' '.join(call.words))}` is blocked by {rules.describe(rule)}")


def _decide(command: str, context: Context) -> Decision:
    routing, agent_rules = context.config.routing, context.agent_rules
    calls = layers(command)
    _check_rules(calls, context.config)
    pattern = rules.restricting_pattern(agent_rules.deny, command, calls)
    if pattern := pattern or file_rules.restricting(agent_rules.deny_files, calls, context):
        raise Refused(f"blocked by the agent's deny rule `{pattern}`")
    verbs = {logins.sandgate_verb(call) for call in calls}
    if "approve" in verbs:
        raise Refused("only the user can run `sandgate approve`, in their own terminal")
    if routing.only:
        allowlist.check(routing.only, shell=command, argv=None, allow_code=routing.only_run_code)
    if context.leave_sandbox:
        decision = _whole(command, "the agent asked to leave the sandbox")
    else:
        decision = _place(command, calls, context)
    if decision.verdict == "ask":
        decision = replace(decision, approved=decision.approved and not verbs & {"host", "ui"})
        if any(call.program == "git" for call in calls):
            decision = _naming_hooks(decision, context)
        decision = replace(decision, reason=decision.reason + _steering(decision))
    decision = needs.prompt(decision, context)
    pattern = rules.restricting_pattern(agent_rules.ask, command, calls)
    pattern = pattern or file_rules.restricting(agent_rules.ask_files, calls, context)
    if pattern is None or (decision.verdict == "ask" and not decision.approved):
        return decision
    places = {"host": "would run on the host", "sandbox": "would run in the sandbox"}
    effect = places.get(decision.verdict, decision.reason)
    reason = f"`{shorten(command)}` matches the agent's ask rule `{pattern}`, and {effect}"
    return replace(decision, verdict="ask", reason=reason, approved=False, outside=())


def _steering(decision: Decision) -> str:
    calls = [Call(list(host.peel(words)[1])) for words in decision.outside]
    inner = unfold(calls, Budget(sum(len(word) for call in calls for word in call.words)))
    return STANDALONE if inner and all(map(logins.is_standalone, inner)) else STEERED


def _naming_hooks(decision: Decision, context: Context) -> Decision:
    """A prompt for git on the host says so of its hooks, and names what a sandbox changed."""
    if decision.outside or decision.approved or git.HOOKS_OUTSIDE in decision.reason:
        return decision
    if not context.view.git_changes(context.cwd):
        return decision
    return replace(decision, reason=f"{decision.reason}; {git.outside_warning(context, str(context.cwd))}")


def _place(command: str, calls: Sequence[Call], context: Context) -> Decision:
    routing = context.config.routing
    if any(call.program == "sandbox_exec" for call in calls):
        calls = layers(command, into_sandboxes=False)
    need = need_among(calls, context, [str(context.cwd)])
    parsed = tree.parse(command)
    if parsed and parsed.continued and need:
        # A continued line is never trusted, so a read that needs the login runs with its lines joined.
        joined = rewrite.edit(command, [(start, end, " ") for start, end in parsed.continued])
        again = tree.parse(joined)
        if again and not again.unusual:
            decision = _place(joined, calls, context)
            return replace(decision, command=decision.command or joined)
    if parsed is None or not 0 < len(parsed.script) <= _MOST_MEMBERS:
        if need:
            return _whole(command, f"`{shorten(' '.join(need[0].words))}` {need[1]}, and it cannot be split")
        context = replace(context, needs=tuple(needs.among(calls, context, [UNKNOWN_FOLDER])))
        return _sandbox(command, context, _UNREADABLE, (ExplainedPart(command, "sandbox", _UNREADABLE),), ())
    scripts = [call.feeder.prints for call in calls if need and call.feeder and call.program in SHELLS]
    if piped := need_among(layers("\n".join(scripts)), context, [str(context.cwd)]):
        return _whole(command, f"`{shorten(' '.join(piped[0].words))}` {piped[1]}, and is piped to a shell")
    may_split = bool(need or "worktree" in command or any(rule.verdict == "host" for rule in routing.rules))
    examiner = Examiner(command, parsed, context, may_split=may_split)
    findings = examiner.examine()
    doubt = next((finding.doubt for finding in findings if finding.doubt), None)
    if doubt is None and not any(finding.saves_to for finding in findings):
        parts = tuple(ExplainedPart(finding.text, "host", _ONLY_READS) for finding in findings)
        return Decision("host", _ONLY_READS, approved=not any(f.service for f in findings), parts=parts)
    for finding in findings if needs.possible(calls) else ():
        if finding.doubt and not finding.need:
            finding.needs = needs.among(own := layers(finding.text), context, finding.folders)
            finding.needs += closed.needs(own, context, finding.folders)
            context = replace(
                context, needs=(*context.needs, *finding.needs), earlier=(*context.earlier, *own)
            )
    if doubt is None or any(finding.need for finding in findings):
        return _mixed(command, findings, context)
    parts = tuple(_part(finding, "sandbox" if finding.doubt else "host") for finding in findings)
    folders = cd.folders_entered(parsed.script) if context.follows_cd else []
    return _sandbox(command, context, doubt, parts, folders)


def _sandbox(
    command: str, context: Context, reason: str, parts: tuple[ExplainedPart, ...], folders: Sequence[str]
) -> Decision:
    wrapped = rewrite.then_enter(rewrite.wrap(command, context), folders)
    no_prompt = not context.config.routing.prompt_sandboxed
    return Decision("sandbox", reason, wrapped, no_prompt, parts=parts, needs=context.needs)


def _whole(command: str, why: str, parts: tuple[ExplainedPart, ...] = ()) -> Decision:
    reason = f"all of `{shorten(command)}` would run unsandboxed: {why}"
    return Decision("ask", reason, parts=parts or (ExplainedPart(command, "ask", why),))


def _mixed(command: str, findings: Sequence[MemberFinding], context: Context) -> Decision:
    """Some members need the host, and something may not run there unasked."""
    asking = [f for f in findings if f.need and f.doubt and (f.concern or context.read_only or not f.granted)]
    try:
        wrapped = split.to_wrap(findings, context)
        rewritten = split.rewritten(command, findings, wrapped, replace(context, asks_for_host=bool(asking)))
    except Unproven as error:
        first = next(finding for finding in (*asking, *findings) if finding.need)
        parts = tuple(
            ExplainedPart(f.text, "ask", f"it {f.need}" if f.need else str(error)) for f in findings
        )
        return _whole(command, f"`{shorten(first.text)}` {first.need}, and {error}", parts)
    verdicts: dict[int, Verdict] = {id(finding): "sandbox" for finding in wrapped}
    verdicts.update((id(finding), "ask") for finding in asking)
    parts = tuple(_part(finding, verdicts.get(id(finding), "host")) for finding in findings)
    no_prompt = not (rewritten and context.config.routing.prompt_sandboxed)
    if not asking and not rewritten:
        return Decision("host", next(f"it {f.need}" for f in findings if f.need), parts=parts)
    if not asking:
        reason = "only the parts that need the host run there"
        return Decision("sandbox", reason, rewritten, no_prompt, parts=parts, needs=context.needs)
    settled = no_prompt and all(_is_allowed(finding, context) for finding in asking)
    known = all(f.words and not f.concern and not any(w[:1] == ANY_TEXT for w in f.words) for f in asking)
    outside = tuple(finding.words for finding in asking) if known else ()
    return Decision("ask", _ask_reason(asking), rewritten, settled, outside, parts, context.needs)


def _part(finding: MemberFinding, verdict: Verdict) -> ExplainedPart:
    if effects := " and ".join(need.effect for need in finding.needs):
        asks = any(need.asks for need in finding.needs)
        return ExplainedPart(finding.text, "ask" if asks else "sandbox", f"it runs inside, and may {effects}")
    if verdict == "sandbox":
        return ExplainedPart(finding.text, verdict, finding.doubt or "it does not need the host")
    if finding.saves_to:
        return ExplainedPart(
            finding.text, verdict, "it only reports, and the sandbox writes its output to the file"
        )
    if verdict == "host" and not finding.granted:
        return ExplainedPart(
            finding.text, verdict, "it only steers the shell" if finding.doubt else _ONLY_READS
        )
    more = finding.concern or (None if finding.granted or finding.ruled else finding.doubt)
    return ExplainedPart(finding.text, verdict, f"it {finding.need}" + (f"; {more}" if more else ""))


def _is_allowed(finding: MemberFinding, context: Context) -> bool:
    """Whether one of the agent's allow rules settles it. The user's own `ask` rules always ask."""
    if finding.concern or finding.ruled or context.read_only or not finding.words:
        return False
    return allow_rules.settle(context.agent_rules.allow, finding.text, finding.words)


def _ask_reason(asking: Sequence[MemberFinding]) -> str:
    shown = ", ".join(f"`{shorten(finding.text)}`" for finding in asking[:3])
    more = f" and {len(asking) - 3} more" if len(asking) > 3 else ""
    needs = " and ".join(dict.fromkeys(str(finding.need) for finding in asking))
    concerns = list(dict.fromkeys(finding.concern for finding in asking if finding.concern))
    return "; ".join([f"{shown}{more} would run outside the sandbox, since it {needs}", *concerns[:4]])
