"""Answers one call from a sandbox. Here, and nowhere inside, tools and budgets are enforced and logged."""

import json
import socket
import threading
from collections.abc import Callable
from typing import Any

from sandgate import wire
from sandgate.base.errors import Refused, SandgateError
from sandgate.base.text import note
from sandgate.logins import log, programs, signing, tools
from sandgate.logins.programs import ProgramOutput
from sandgate.policy import Policy

_SIGNATURES = "(signatures)"
_REQUEST_SECONDS = 60


class HostCallHandler:
    """`spent` counts the session's calls by tool, and `store` keeps a new count."""

    def __init__(
        self, session_names: set[str], spent: dict[str, int], store: Callable[[dict[str, int]], None]
    ) -> None:
        self._names, self._spent, self._store = session_names, spent, store
        self._lock = threading.Lock()

    def attend(self, connection: socket.socket, policy_now: Callable[[], Policy]) -> None:
        caller = wire.Channel(connection)
        connection.settimeout(_REQUEST_SECONDS)
        question, body = caller.receive()[1], caller.receive()[1]
        try:
            answer = self._answer(_parsed(question), body, policy_now(), connection)
        except SandgateError as error:
            answer = ProgramOutput(error.status, b"", note(str(error)))
        for kind, data in ((wire.STDOUT, answer.stdout), (wire.STDERR, answer.stderr)):
            for start in range(0, len(data), wire.CHUNK):
                caller.send(kind, data[start : start + wire.CHUNK])
        caller.send(wire.EXIT, b"%d" % answer.status)

    def _answer(
        self, question: dict[str, Any], body: bytes, policy: Policy, caller: socket.socket
    ) -> ProgramOutput:
        if "list" in question:
            return ProgramOutput(0, self._listing(policy, as_json=question["list"] == "json").encode())
        kind, name = ("sign", "") if "sign" in question else ("tool", str(question.get("tool", "")))
        details: dict[str, object] = {}
        try:
            if kind == "sign":
                name = signing.kind(body)
                details["subject"] = body.partition(b"\n\n")[2].partition(b"\n")[0].decode(errors="replace")
                self._spend(_SIGNATURES, policy.config.host.sign_budget, None, "host.sign_budget")
                answer = signing.sign(body, policy, caller)
            else:
                details["parameters"] = given = question.get("parameters", {})
                answer = self._call(name, given, policy, caller)
        except SandgateError as error:
            log.write(policy, kind, name, error.status, **details, error=str(error))
            raise
        log.write(policy, kind, name, answer.status, **details)
        return answer

    def _call(
        self, name: str, given: dict[str, object], policy: Policy, caller: socket.socket
    ) -> ProgramOutput:
        offered = tools.available(policy, self._names)
        if name not in offered:
            raise Refused(
                f"this session has no host tool {name[:80]!r}. It has: {', '.join(offered) or 'none'}"
            )
        tool = offered[name]
        argv = tools.argv(name, tool, given, policy)
        self._spend(name, tool.budget, policy.config.host.budget, f"host.tools.{name}.budget")
        return programs.without_secrets(
            programs.run(argv, policy, tool.timeout_seconds, caller=caller), tool.argv, policy
        )

    def _spend(self, name: str, most: int, most_in_all: int | None, setting: str) -> None:
        """Counted, and stored, before the call is made."""
        with self._lock:
            used = self._spent.get(name, 0)
            if most_in_all is not None and self._tool_calls() >= most_in_all:
                used = most = most_in_all
                setting = "host.budget"
            if used >= most:
                raise Refused(
                    f"this session has used its budget of {most} calls. The user can raise {setting}, "
                    "or start a new session"
                )
            self._spent = self._spent | {name: used + 1}
            self._store(self._spent)

    def _tool_calls(self) -> int:
        return sum(count for name, count in self._spent.items() if name != _SIGNATURES)

    def _listing(self, policy: Policy, *, as_json: bool) -> str:
        offered = tools.available(policy, self._names)
        in_all = policy.config.host.budget - self._tool_calls()
        left = {name: max(0, min(in_all, t.budget - self._spent.get(name, 0))) for name, t in offered.items()}
        if as_json:
            found = [
                tools.describe(name, tool) | {"calls_left": left[name]} for name, tool in offered.items()
            ]
            return json.dumps(found, indent=2) + "\n"
        lines = []
        for name, tool in offered.items():
            lines.append(f"{tools.usage(name, tool)}  ({left[name]} calls left)")
            lines += [f"    {tool.description}"] if tool.description else []
            lines += [f"    {key}: {p.description}" for key, p in tool.parameters.items() if p.description]
        return "\n".join(lines or ["This session has no host tools."]) + "\n"


def _parsed(question: bytes) -> dict[str, Any]:
    try:
        found = json.loads(question)
    except (ValueError, RecursionError):
        found = None
    if not isinstance(found, dict) or not isinstance(found.get("parameters", {}), dict):
        raise Refused("that is not a call. Use `sandgate call TOOL NAME=VALUE`")
    return found
