"""What a sandbox may be given, as frozen data and functions of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sandgate.base import secrets
from sandgate.base.folders import Folders
from sandgate.config import Config
from sandgate.grants import Grant
from sandgate.policy.agent_files import AgentFiles
from sandgate.policy.restrictions import NONE, Restrictions
from sandgate.workspace.locate import Workspace


@dataclass(frozen=True)
class Policy:
    """Everything that decides what a sandbox is given."""

    session: str
    workspace: Workspace
    folders: Folders
    config: Config
    env: Mapping[str, str]
    """The caller's whole environment. It may hold keys, and never goes inside as it is."""
    extra_folders: tuple[Path, ...] = ()
    """The agent's additional directories, opened read-write."""
    source: Path | None = None
    """A throwaway copy that stands at the workspace's path in place of the real folder."""
    snapshot: str = ""
    """The name of a snapshot for a remote sandbox to start from."""
    agent_files: AgentFiles = field(default_factory=AgentFiles)
    restrictions: Restrictions = NONE
    """`config` and `env` already keep to them."""
    grants: tuple[Grant, ...] = ()
    """Those that outlast a command. `config` already lists the hosts, paths and variables among them."""

    def secret_variables(self) -> dict[str, str]:
        """The caller's that look secret, and those that the user has named as a key or a registry's token."""
        named = {grant.name for grant in self.grants if grant.kind == "secret"}
        named |= {registry.token_env for registry in self.config.host.registries.values()}
        return {
            name: value
            for name, value in self.env.items()
            if name in named or secrets.secret_name(name) or secrets.secret_value(value)
        }
