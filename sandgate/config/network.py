"""`[network]`: which hosts a sandbox can reach."""

from dataclasses import dataclass, field
from typing import Literal

from sandgate.config.schema import ordered, setting

Mode = Literal["public", "allowlist", "off"]


@dataclass(frozen=True)
class Network:
    mode: Mode = field(default="allowlist", metadata=setting(tightens=ordered("public", "allowlist", "off")))
    allow: tuple[str, ...] = ()
