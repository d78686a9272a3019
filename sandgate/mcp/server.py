"""Puts the tools together, and serves them."""

import contextlib
import functools
import inspect
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import anyio.from_thread
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, InputRequiredResult, ToolAnnotations

from sandgate import __version__
from sandgate.api import Session
from sandgate.base import folders
from sandgate.base.errors import SandgateError
from sandgate.base.text import printable
from sandgate.config import files
from sandgate.config.mcp import Mcp
from sandgate.mcp.commands import Commands
from sandgate.mcp.workspace import WorkspaceTools
from sandgate.workspace import locate

_INSTRUCTIONS = """\
These tools work in a sandbox that shares the project folder, {folder}, at the same path. It has the user's \
toolchains but not their credentials, and reaches only the hosts that they allowed. What a call changes in \
the project can be taken back with sandbox_undo. The command `sandgate call` lists the host tools that the \
user offers, such as database queries: run one with `sandgate call TOOL NAME=VALUE`, or in Python with \
call_tool("TOOL", NAME=VALUE), which returns its output."""

_READS = ToolAnnotations(read_only_hint=True, destructive_hint=False, open_world_hint=False)
_RUNS = ToolAnnotations(
    read_only_hint=False, destructive_hint=True, idempotent_hint=False, open_world_hint=True
)
_SETS = ToolAnnotations(
    read_only_hint=False, destructive_hint=True, idempotent_hint=True, open_world_hint=False
)
_REVERTS = _SETS.model_copy(update={"idempotent_hint": False})

Tool = Callable[..., Awaitable[CallToolResult]]


class _AgentSession(Session):
    """Its commands can be cancelled, and belong to the turns of the agent that started this server."""

    def __init__(self, workspace: str | None, name: str, output_limit: int) -> None:
        super().__init__(workspace, name=name, output_limit=output_limit)
        self._extras["agent_pid"] = os.getppid()

    def _while_waiting(self) -> None:
        anyio.from_thread.check_cancelled()


class _Strict(MCPServer):
    """The SDK drops a parameter that it does not know, so a command with `workdir` would run elsewhere."""

    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Context[Any, Any] | None = None
    ) -> CallToolResult | InputRequiredResult:
        for tool in await self.list_tools():
            known = tool.input_schema.get("properties", {})
            if tool.name == name and (unknown := sorted(arguments.keys() - known.keys())):
                raise ToolError(
                    f"sandgate: {name} has no parameter {unknown[0][:80]!r}, so nothing was done. "
                    f"It takes: {', '.join(known) or 'none'}"
                )
        return await super().call_tool(name, arguments, context)


def serve(workspace: str | None, name: str) -> None:
    where, here = folders.current(), Path(os.path.realpath(workspace or "."))
    found = locate.at(here) if workspace else locate.find(here, where)

    def settings() -> Mcp:
        return files.load(where, found.root if found else None).mcp

    limit = Mcp().output_bytes
    with contextlib.suppress(SandgateError):  # Each call reports it, where the agent sees it.
        limit = settings().output_bytes
    session = _AgentSession(workspace, name, limit)
    commands, shared = Commands(session, settings), WorkspaceTools(session)
    instructions = _INSTRUCTIONS.format(folder=printable(str(here)))
    server = _Strict("sandgate", instructions=instructions, version=__version__, log_level="WARNING")
    tools: list[tuple[Tool, ToolAnnotations]] = [
        (commands.run_command, _RUNS),
        (commands.run_code, _RUNS),
        (commands.start_job, _RUNS),
        (commands.poll_job, _READS),
        (commands.stop_job, _SETS),
        (shared.read_file, _READS),
        (shared.write_file, _SETS),
        (shared.list_files, _READS),
        (shared.undo, _REVERTS),
        (shared.list_turns, _READS),
        (shared.rewind, _REVERTS),
        (shared.reset, _SETS),
    ]
    for tool, annotations in tools:
        server.add_tool(
            _explaining(tool),
            name=f"sandbox_{tool.__name__}",
            title=f"Sandbox: {tool.__name__.replace('_', ' ')}",
            description=inspect.getdoc(tool),
            annotations=annotations,
        )
    server.run("stdio")


def _explaining(tool: Tool) -> Tool:
    """Only a ToolError's text reaches the model."""

    @functools.wraps(tool)
    async def explained(**arguments: Any) -> CallToolResult:
        try:
            return await tool(**arguments)
        except (SandgateError, OSError, UnicodeError) as error:
            raise ToolError("sandgate: " + "\n".join(map(printable, str(error).split("\n")))) from None

    return explained
