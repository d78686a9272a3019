"""`[remote]`: every backend but `local`."""

import math
import os
from dataclasses import dataclass, field
from typing import Literal

from sandgate.config.schema import setting, smaller

MARKERS = ("CACHEDIR.TAG", "pyvenv.cfg")
"""A folder that holds one of these is a dependency folder, whatever its name."""


@dataclass(frozen=True)
class Service:
    """`[remote.e2b]`, `[remote.cube]`, `[remote.daytona]` and `[remote.execd]`."""

    url: str = ""
    """The provider's API. By default its usual variable, then its hosted service if it has one."""
    sandbox_url: str = ""
    """For `e2b` and `cube`: one address that leads to every sandbox, in place of a host name for each."""
    template: str = ""
    """The template or image to start from. It needs bash and Python 3.9 or later."""

    def __post_init__(self) -> None:
        for url in filter(None, (self.url, self.sandbox_url)):
            if not url.startswith(("https://", "http://")):
                raise ValueError(
                    f"a provider's address starts with https:// or http://, and {url!r} does not"
                )


@dataclass(frozen=True)
class ContainerSettings:
    """`[remote.container]`."""

    image: str = ""
    """The image to start from. It needs bash and Python 3.9 or later."""
    engine: str = ""
    """The program to use. By default `podman`, then `docker`."""
    engine_options: tuple[str, ...] = ()
    """Arguments that follow the engine's name in every call."""
    run_options: tuple[str, ...] = ()
    """Further arguments for `run`, such as `--memory=4g`."""


@dataclass(frozen=True)
class Remote:
    lifetime_minutes: float = field(
        default=30, metadata=setting(at_least=0.02, at_most=1440, tightens=smaller)
    )
    """The provider ends a sandbox this long after the daemon last renewed it."""
    when_idle: Literal["end", "pause"] = "end"
    """What happens after `sandbox.idle_minutes`."""
    request_seconds: float = field(default=30, metadata=setting(at_least=0.1, at_most=3600))
    """How long the provider has to answer one request."""
    reconnect_seconds: float = field(default=120, metadata=setting(at_least=0))
    """How long to keep trying to reach a running command."""
    provider_network: bool = False
    """Accept the provider's own network rules where it cannot enforce `network.mode`, unless that is off.
    A container then gets the engine's network in place of the proxy."""
    ports: tuple[int, ...] = ()
    """Ports of the sandbox that appear on this machine's loopback."""
    folders: tuple[str, ...] = ()
    """Folders outside the workspace, such as skills, to keep uploaded. Changes to them never come back."""
    bootstrap: str = ""
    """A shell command that runs once in each new sandbox, after the first upload."""
    reuse_bootstrap: bool = False
    """Save a snapshot after the bootstrap, to start from until that, the template or a lock file changes."""
    lock_files: tuple[str, ...] = ()
    """Workspace files that the bootstrap's result depends on. `*` stands for a part of one name."""
    warm: int = field(default=0, metadata=setting(at_least=0, at_most=100))
    """How many sandboxes to keep ready for a workspace's next sessions."""
    queue_minutes: float = field(default=30, metadata=setting(at_least=0))
    """How long to wait at the provider's limit on sandboxes, while none of those waiting gets one."""
    dependencies: tuple[str, ...] = (
        "node_modules", ".venv", "__pycache__", ".tox", ".nox", ".gradle", ".terraform", "bower_components",
    )  # fmt: skip
    """Names of folders that each side keeps for itself, like any with `pyvenv.cfg` or `CACHEDIR.TAG`."""
    upload: tuple[str, ...] = ()
    """Patterns for ignored secret files and dependency folders to upload all the same."""
    upload_git_credentials: bool = False
    """Leave logins and tokens in the uploaded copy of git's config."""
    max_download_mib: float = field(default=1024, metadata=setting(at_least=0.01, tightens=smaller))
    """The most that one command can bring back. Larger files stay in the sandbox."""
    secrets_folder: str = ""
    """A folder of files that hold keys and addresses, each named as its variable is."""
    ca_bundle: str = ""
    """A PEM file of the certificate authorities to trust for the provider."""
    e2b: Service = field(default_factory=Service)
    cube: Service = field(default_factory=Service)
    daytona: Service = field(default_factory=Service)
    execd: Service = field(default_factory=Service)
    container: ContainerSettings = field(default_factory=ContainerSettings)

    def __post_init__(self) -> None:
        for path in filter(None, (*self.folders, self.secrets_folder, self.ca_bundle)):
            if not os.path.isabs(path) and not path.startswith("~/"):
                raise ValueError(f"[remote] takes paths from / or ~/, not {path!r}")
        for pattern in self.lock_files:
            if {"", ".", ".."} & set(pattern.split("/")):
                raise ValueError(f"remote.lock_files takes plain paths within the workspace, not {pattern!r}")
        for port in self.ports:
            if not 0 < port < 65536:
                raise ValueError(f"remote.ports takes numbers from 1 to 65535, not {port}")

    @property
    def lifetime_seconds(self) -> int:
        return math.ceil(self.lifetime_minutes * 60)
