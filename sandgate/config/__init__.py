"""Settings. Each section is a frozen dataclass in a module of its own."""

from dataclasses import dataclass, field

from sandgate.config.host import HostSettings
from sandgate.config.limits import Limits
from sandgate.config.mcp import Mcp
from sandgate.config.network import Network
from sandgate.config.remote import Remote
from sandgate.config.routing import Routing
from sandgate.config.sandbox import SandboxSettings
from sandgate.config.schema import setting
from sandgate.config.undo import Undo


@dataclass(frozen=True)
class Config:
    version: int = field(default=1, metadata=setting(at_least=1, at_most=1))
    sandbox: SandboxSettings = field(default_factory=SandboxSettings)
    routing: Routing = field(default_factory=Routing)
    network: Network = field(default_factory=Network)
    limits: Limits = field(default_factory=Limits)
    undo: Undo = field(default_factory=Undo)
    remote: Remote = field(default_factory=Remote)
    host: HostSettings = field(default_factory=HostSettings)
    mcp: Mcp = field(default_factory=Mcp)
