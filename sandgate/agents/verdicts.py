"""Routes an agent's shell call, and makes of the verdict an answer that this agent can act on."""

import functools
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from sandgate.agents import answers, approvals
from sandgate.base.errors import Refused
from sandgate.grants import Grant, calls, npm_logins
from sandgate.hooks import settings
from sandgate.hooks.interface import Agent
from sandgate.hooks.protocol import Answer, Caller, HookEvent
from sandgate.hooks.settings import Settings
from sandgate.policy import Policy
from sandgate.routing import rewrite
from sandgate.routing.model import Context, Decision
from sandgate.routing.route import route
from sandgate.sessions import stored_commands
from sandgate.sessions.command import MAX_COMMAND
from sandgate.sessions.deferred_cd import DeferredCd
from sandgate.sessions.registry import Sessions
from sandgate.sessions.session import SandboxSession
from sandgate.workspace import journal

_BATCH_SECONDS = 5
"""Calls that an agent makes together reach the hook within this time, before any prompt is answered."""


@dataclass
class Judge:
    """Serves one hook call."""

    sessions: Sessions
    session: SandboxSession
    policy: Policy
    agent: Agent | None
    caller: Caller
    event: HookEvent
    entered: str | None = None
    """Where a deferred `cd` takes the command."""
    offer: str = field(default_factory=calls.new_id)
    routed: list[str] = field(default_factory=list)
    """The texts that were wrapped."""
    prompts: list[answers.OpenPrompt] = field(default_factory=list)
    """The conversation's, to which a prompt for the host is added."""

    @functools.cached_property
    def own(self) -> Settings:
        """The agent's settings."""
        sources = self.agent.sources(self.event, self.caller) if self.agent else []
        return settings.gather(
            self.event.settings, sources, self.session.backend.view(self.sessions, self.policy)
        )

    def open_folders(self) -> None:
        """Give the session the agent's additional directories."""
        home, project = self.caller.home, self.event.project
        named = (home / path[2:] if path[:2] == "~/" else project / path for path in self.own.folders)
        if (extra := tuple(dict.fromkeys(named))) != self.policy.extra_folders:
            self.policy = replace(self.policy, extra_folders=extra)
            self.session.record.extra_folders = list(map(str, extra))
            self.session.save()

    def restrict(self) -> None:
        """Give the session what the agent's own sandbox and worktree would keep from a command."""
        wanted = settings.restrictions(self.own)._replace(isolated=self.event.worktree is not None)
        stored = wanted.anchored(self.caller.home, (self.event.project, self.session.workspace.root)).stored()
        if stored != self.session.record.restrictions:
            self.session.record.restrictions = stored
            self.session.save()
            self.policy = self.session.policy(self.caller.env)

    def context(self, command: str) -> Context:
        return Context(
            cwd=self.event.cwd,
            home=self.caller.home,
            workspace=self.session.workspace.root,
            env=self.caller.env,
            config=self.policy.config,
            view=self.session.backend.view(self.sessions, self.policy),
            executor=self.sessions.folders.executor,
            session=self.session.id,
            agent_rules=settings.rules_for(command, self.own),
            follows_cd=self.event.follows_cd and not self.own.sandboxed,
            leave_sandbox=self.event.leave_sandbox,
            read_only=self.event.read_only or self.event.plan_mode or self._is_unlisted(command),
            background=self.event.background,
            grants=self.policy.grants,
            offer=self.offer,
            has_npm_login=lambda: bool(npm_logins.tokens(self.policy.env, self.policy.folders)),
            would_open=self._would_open,
            describe_held=self._describe_held,
            attended=self.event.can_ask and self.event.can_ask_with_rewrite and not self.event.unattended,
        )

    def decide(self) -> Decision:
        if len(self.event.command.encode()) > MAX_COMMAND:
            raise Refused("the command is over 1 MiB. Write large content to a file, and name the file")
        typed = stored_commands.expand(self.sessions.folders, self.event.command)
        deferred = self._deferred_cd()
        self.entered = deferred.target if deferred else None
        command = deferred.before(rewrite.unwrap(typed)) if deferred else typed
        calls.withdraw(self.sessions.folders, self.session.id, self._was_refused)
        always, unless_plain = stored_commands.too_long(command), bool(self.own.sandboxed)

        def carry(text: str) -> str:
            self.routed.append(text)
            folders, key = self.sessions.folders, self.session.record.key
            return stored_commands.carry(folders, key, text, always=always, unless_plain=unless_plain)

        decision = route(command, replace(self.context(command), carry=carry))
        if decision.command is None and command != self.event.command:
            decision = replace(decision, command=command)
        if deferred and self.event.follows_cd and decision.verdict != "deny":
            if rewrite.is_routed(decision.command or ""):
                deferred.expect(command, self.caller.home, [self.event.project, *self.policy.extra_folders])
            else:
                deferred.hand_over(typed)
        return decision

    def settle(self, decision: Decision) -> Answer:
        answer = self._answer(decision)
        record = self._log_prompt(decision, answer) if decision.verdict == "ask" else ""
        if answer.permission == "deny":
            return answer
        answer = replace(answer, awaited=any(prompt.token == record for prompt in self.prompts))
        for need in decision.needs:
            if need.note:
                self.session.note(need.note, once=need.note, by=())
        if grants := tuple(dict.fromkeys(grant for need in decision.needs for grant in need.grants)):
            asker = None if answer.permission == "allow" else self.event.subagent
            texts = list(map(calls.digest, self.routed))
            offer = calls.Offer(self.offer, self.session.id, texts, grants, asker, record)
            calls.offer(self.sessions.folders, offer)
        return answer

    def _log_prompt(self, decision: Decision, answer: Answer) -> str:
        """Returns the record's token. A grant is claimed when it runs, but the host's shell tells nothing."""
        for prompt in self.prompts:
            if self.event.call and prompt.call == self.event.call:  # CodeBuddy asks again after a yes.
                return prompt.token
        is_seen = any(need.grants for need in decision.needs) and rewrite.is_routed(decision.command or "")
        line = journal.opening("verdict", self.session.id, self.event.command) | {"verdict": "ask"}
        line["state"] = "not run" if is_seen or answer.permission == "deny" else answers.UNKNOWN
        journal.log(self.sessions.folders, self.session.workspace.root, line)
        if line["state"] != "not run" and self.event.call:
            event, root = self.event, self.session.workspace.root
            names = {event.call, answer.command or event.command}
            self.prompts.append(answers.OpenPrompt(event.call, names, line["token"], root, event.transcript))
        return str(line["token"])

    def _would_open(self, grant: Grant) -> bool:
        from sandgate.agents import openings

        if grant.kind == "host":
            return openings.may_offer_host(grant.name, self.policy)
        shares_files = self.session.backend.capabilities.shares_files
        return shares_files and openings.may_offer_path(grant.name, self.policy)

    def _describe_held(self, ids: Sequence[str]) -> str:
        from sandgate.control import held

        return held.summary(self.policy.folders, self.session.workspace, ids)

    def end_turn(self) -> None:
        """A prompt that is still unanswered was refused. Subagents may go on."""
        calls.withdraw(self.sessions.folders, self.session.id, lambda offer: offer.asker == "")

    def _was_refused(self, offer: calls.Offer) -> bool:
        """No agent reports a no. But one that types an offer's id, or goes on to other work, has had one."""
        went_on = offer.asker == self.event.subagent and time.time() - offer.created > _BATCH_SECONDS
        return went_on or offer.id in self.event.command

    def _answer(self, decision: Decision) -> Answer:
        event, command, reason = self.event, decision.command, f"Sandgate: {decision.reason}"
        if decision.verdict == "deny":
            return Answer("deny", reason)
        if not event.can_ask_with_rewrite and command not in (None, event.command):
            event = replace(event, can_ask=False)
        mixed = bool(
            self.own.sandboxed and command and " --routed " in command and not rewrite.is_routed(command)
        )
        answer = Answer(None, reason, command, leave_own_sandbox=mixed, stands_alone=bool(self.own.sandboxed))
        if decision.approved:
            return replace(answer, permission="allow")
        if decision.verdict != "ask" and not (command and self.agent and self.agent.REWRITE_APPROVES):
            return answer
        if event.plan_mode:
            refusal = Answer("deny", f"{reason}. Nothing is approved in plan mode: run it afterwards")
            return replace(answer, permission="ask") if event.can_ask else refusal
        outside = list(map(list, decision.outside))
        wanted = approvals.Ticket(
            self.session.record.owner,
            self.session.id,
            event.command,
            self.entered or str(event.cwd),
            decision.reason,
            outside,
        )
        with approvals.held(self.sessions.folders) as known:
            if known.spend(wanted):
                return replace(answer, permission="allow")
            if event.can_ask and not event.unattended:
                return replace(answer, permission="ask")
            way = f"`sandgate approve {known.file(wanted).id}` in their own terminal"
        if event.can_ask:
            return replace(
                answer, permission="ask", reason=f"{reason}. With no prompt, the user can type {way}"
            )
        return Answer("deny", f"{reason}. It was not run: ask the user to type {way}, then repeat it exactly")

    def _is_unlisted(self, command: str) -> bool:
        """Whether the agent would have refused to let `command` change anything."""
        if not self.event.only_allowed or self.own.sandboxed:
            return False
        return not settings.allows_all(rewrite.unwrap(command), self.own)

    def _deferred_cd(self) -> DeferredCd | None:
        known = self.session.deferred_cd
        if not self.own.sandboxed:
            return None
        if known is None or known.start != self.event.cwd:
            known = DeferredCd(self.event.cwd, str(self.event.cwd))
            if self.event.follows_cd:
                self.session.deferred_cd = known
        return known
