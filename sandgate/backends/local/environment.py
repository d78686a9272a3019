"""The variables that a local command gets."""

import functools
import os

from sandgate.backends.local.plan import COMMANDS_FOLDER
from sandgate.base import secrets
from sandgate.policy import Policy

# These lead to host services that are not there, and programs do better when they are unset.
_HOST_SERVICES = frozenset({"DBUS_SESSION_BUS_ADDRESS", "DISPLAY", "WAYLAND_DISPLAY", "GIT_CONFIG_GLOBAL"})
# direnv and mise keep a packed copy of the variables that they set, secrets included.
_PACKED = ("DIRENV_DIFF", "DIRENV_DIR", "DIRENV_FILE", "DIRENV_WATCHES", "__MISE_DIFF", "__MISE_SESSION")
_LAUNCHERS_OWN = frozenset({"SANDGATE_STATE", "SANDGATE_DATA", "SANDGATE_CONFIG"})
_FOLDER_VARIABLES = (
    "XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "CARGO_HOME", "GOPATH",
    "GOCACHE", "GOMODCACHE", "PIP_CACHE_DIR", "UV_CACHE_DIR", "npm_config_cache", "PRE_COMMIT_HOME",
)  # fmt: skip


def inside(policy: Policy) -> dict[str, str]:
    kept = policy.config.sandbox.pass_env
    env = {}
    for name, value in policy.env.items():
        cleaned = value if name in kept else _cleaned(name, value)
        if cleaned is not None:
            env[name] = cleaned
    # Git fails on a numbered setting that has lost its value.
    if any(name.startswith("GIT_CONFIG_VALUE_") and name not in env for name in policy.env):
        env.pop("GIT_CONFIG_COUNT", None)
    home = env.setdefault("HOME", str(policy.folders.home))
    for name in _FOLDER_VARIABLES:
        # Unset, they fall back to the private home, where the user's settings are and writes work.
        private = (f"{home}/", f"{policy.workspace.root}/", "/tmp/")
        if name in env and (name == "XDG_CONFIG_HOME" or not env[name].startswith(private)):
            del env[name]
    path = env.setdefault("PATH", "/usr/local/bin:/usr/bin:/bin")
    if f"{home}/.local/bin" not in path.split(":"):
        # pip puts programs there when the system's folders are read-only.
        env["PATH"] = f"{path}:{COMMANDS_FOLDER}:{home}/.local/bin"
    env.setdefault("UV_LINK_MODE", "copy")  # It warns otherwise: no hard link leads out of its cache here.
    if os.geteuid() == 0:
        env.setdefault("TAR_OPTIONS", "--no-same-owner")  # Root cannot give files away here.
    return env


@functools.lru_cache(maxsize=1024)
def _cleaned(name: str, value: str) -> str | None:
    if name in _HOST_SERVICES or name in _LAUNCHERS_OWN or name in _PACKED or secrets.secret_name(name):
        return None
    if not secrets.secret_value(value):
        return value
    # An index or proxy address is still of use without its login; a database's would only mislead.
    bare = secrets.without_logins(value)
    return bare if bare.startswith(("http://", "https://")) and not secrets.secret_value(bare) else None
