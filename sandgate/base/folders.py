"""Where Sandgate keeps things for one user."""

import functools
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import platformdirs

import sandgate

PACKAGE = Path(sandgate.__file__).parent.resolve()


@dataclass(frozen=True)
class Folders:
    home: Path
    config: Path
    state: Path
    """Sessions, sockets, private homes and undo history. No sandbox sees it."""
    data: Path
    """The private environment that install.sh makes, and the hook's launcher."""

    @functools.cached_property
    def commands(self) -> Path:
        return self.home / ".local/bin"

    @functools.cached_property
    def executor(self) -> Path:
        return self.commands / "sandbox_exec"

    @functools.cached_property
    def hook(self) -> Path:
        return self.data / "sandgate-hook"

    @functools.cached_property
    def config_file(self) -> Path:
        return self.config / "config.toml"

    def for_caller(self, env: Mapping[str, str]) -> "Folders":
        """The daemon keeps no client's settings, so the config folder travels with each request."""
        if os.path.isabs(named := env.get("SANDGATE_CONFIG", "")):
            return _with_config(self, named)
        base = env.get("XDG_CONFIG_HOME", "")
        return _with_config(self, f"{base}/sandgate") if os.path.isabs(base) else self


@functools.lru_cache(maxsize=16)
def _with_config(folders: Folders, config: str) -> Folders:
    return replace(folders, config=Path(config))


def current() -> Folders:
    """This process's folders. All but the config folder are free of links."""
    return Folders(
        home=Path.home().resolve(),
        config=_named("SANDGATE_CONFIG") or platformdirs.user_config_path("sandgate"),
        state=(_named("SANDGATE_STATE") or platformdirs.user_state_path("sandgate")).resolve(),
        data=(_named("SANDGATE_DATA") or platformdirs.user_data_path("sandgate")).resolve(),
    )


def _named(variable: str) -> Path | None:
    value = os.environ.get(variable, "")
    return Path(value) if os.path.isabs(value) else None


def base_python() -> str:
    """The interpreter behind any virtual environment: all that a program started with `-S` needs."""
    return os.path.realpath(sys.executable)


def within(path: str | Path, folder: str | Path) -> bool:
    """Whether `path` is `folder` or lies below it, going by the names alone."""
    path, folder = str(path), str(folder)
    return path == folder or path.startswith(folder.rstrip("/") + "/")
