"""`[mcp]`: the MCP server."""

from dataclasses import dataclass, field

from sandgate.config.schema import setting, smaller


@dataclass(frozen=True)
class Mcp:
    timeout_seconds: float = field(default=120, metadata=setting(at_least=0.001, tightens=smaller))
    """How long a command or a piece of code may run when the call names no timeout."""
    max_timeout_seconds: float = field(default=3600, metadata=setting(at_least=0.001, tightens=smaller))
    """The longest timeout that a call can ask for. Background jobs are not held to it."""
    output_bytes: int = field(default=16_000, metadata=setting(at_least=1000, tightens=smaller))
    """A longer stream keeps its head and tail. Read when the server starts."""
