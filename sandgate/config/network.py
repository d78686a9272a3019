"""`[network]`: which hosts a sandbox can reach."""

from dataclasses import dataclass, field
from typing import Literal

from sandgate.config import hosts
from sandgate.config.schema import ordered, setting

Mode = Literal["public", "allowlist", "off"]
MODES: tuple[Mode, ...] = ("public", "allowlist", "off")
"""Loosest first."""


@dataclass(frozen=True)
class Network:
    mode: Mode = field(default="allowlist", metadata=setting(tightens=ordered(*MODES)))
    """`allowlist`: the hosts in `allow`. `public`: those and any public address. `off`: nothing."""
    allow: tuple[str, ...] = ()
    """`HOST`, `HOST:PORT` or `*.DOMAIN`. A port of this machine is `localhost:PORT`."""

    def __post_init__(self) -> None:
        try:
            self.entries()
        except ValueError as error:
            raise ValueError(f"network.allow: {error}") from None

    def entries(self) -> list[hosts.HostEntry]:
        return [hosts.entry(text) for text in self.allow]
