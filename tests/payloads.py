"""What each agent sends its hook, and how it reads the answer."""

import json
import os

AGENTS = ("claude", "codebuddy", "codex", "gemini", "opencode", "copilot", "cursor")
_TOOLS = {"gemini": "run_shell_command", "opencode": "bash", "cursor": "Shell"}
_EVENTS = {"gemini": "BeforeTool", "cursor": "preToolUse"}


def shell_call(agent, command, cwd, *, session="conversation", tool_input=None, **fields):
    """`tool_input` adds to the tool's input, and `fields` to the payload."""
    arguments = {"command": command, **(tool_input or {})}
    if agent == "copilot":
        return {"sessionId": session, "cwd": str(cwd), "toolName": "bash", "toolArgs": arguments, **fields}
    return {
        "hook_event_name": _EVENTS.get(agent, "PreToolUse"),
        "conversation_id" if agent == "cursor" else "session_id": session,
        "cwd": str(cwd),
        "tool_name": _TOOLS.get(agent, "Bash"),
        "tool_input": arguments,
        "tool_use_id": os.urandom(6).hex(),
        **fields,
    }


def session_event(agent, moment, cwd, session="conversation"):
    """`moment` is Start or End."""
    detail = {"source": "startup"} if moment == "Start" else {"reason": "other"}
    if agent == "copilot":
        return {"sessionId": session, "cwd": str(cwd), **detail}
    if agent == "cursor":
        return {
            "hook_event_name": f"session{moment}",
            "conversation_id": session,
            "workspace_roots": [str(cwd)],
        }
    return {"hook_event_name": f"Session{moment}", "session_id": session, "cwd": str(cwd), **detail}


class Reply:
    """Any agent's answer, in one shape."""

    def __init__(self, original, result):
        self.result = result
        self.output = json.loads(result.stdout or "{}")
        fields = self.output | self.output.get("hookSpecificOutput", {})

        def first(*names):
            return next((fields[name] for name in names if name in fields), None)

        blocked = result.returncode == 2
        self.permission = "deny" if blocked else first("permissionDecision", "decision", "permission")
        """allow, ask, deny, or None where the agent's own rules decide."""
        self.reason = result.stderr or first("permissionDecisionReason", "reason", "agent_message")
        self.tool_input = first("updatedInput", "tool_input", "modifiedArgs", "updated_input")
        self.command = self.tool_input["command"] if self.tool_input else original
        """What would run."""
        stopped = self.permission in ("ask", "deny")
        self.verdict = self.permission if stopped else "sandbox" if " --routed " in self.command else "host"
