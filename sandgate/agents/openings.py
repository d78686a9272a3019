"""Which closed hosts and paths a prompt may offer to open: those for which a yes is harmless, and enough."""

import os

from sandgate.backends.local import system, toolchains
from sandgate.base.folders import within
from sandgate.config import hosts
from sandgate.config.network import Network
from sandgate.network import rules
from sandgate.policy import Policy, grants, restrictions, secret_files
from sandgate.workspace import writable

_ANY = Network(mode="public")
_MOST_ENTRIES = 5000
_NO_USER_DATA = ("/tmp", "/var", "/run", "/dev", "/proc", "/boot", "/private", "/snap", "/nix")


def may_offer_host(name: str, policy: Policy) -> bool:
    """This machine and its neighbours are opened only by `sandgate allow`: a server inside may be meant."""
    host, port = hosts.entry(name)
    address, network = hosts.address(host), policy.config.network
    near = rules.kind(address) != "public" if address else not rules.may_delegate(_ANY, host, 443)
    if near or host.endswith(".localhost") or policy.restrictions.refuses(host, port or 443):
        return False
    return network.mode == "allowlist" and not rules.may_resolve(network, host, port or 443)


def may_offer_path(path: str, policy: Policy) -> bool:
    home = str(policy.folders.home)
    if within(path, home):
        hidden = within(path, f"{home}/Library") or "/." in path[len(home) :]
    else:
        hidden = system.holds(path) or any(within(path, top) for top in _NO_USER_DATA) or "/." in path
    if hidden or os.path.realpath(path) != path or not os.path.exists(path) or _is_shown(path, policy):
        return False
    if restrictions.covers(policy.restrictions.unreadable, path):
        return False
    return not grants.refusal(path, policy.folders, policy.workspace, write=False) and _holds_no_secret(path)


def _is_shown(path: str, policy: Policy) -> bool:
    shown = {*grants.worktrees(policy), *grants.other_worktrees(policy), str(policy.workspace.common_dir)}
    shown.update(real for write in (False, True) for real in grants.opened(policy, write=write).values())
    shown.update(map(str, (*policy.agent_files.outputs, *policy.agent_files.extensions)))
    return writable.covers(shown, path) or writable.covers(
        toolchains.find(policy.env, policy.folders).paths, path
    )


def _holds_no_secret(path: str) -> bool:
    """A folder that is too large to search may hold one."""
    left = _MOST_ENTRIES
    for _, folders, files in os.walk(path):
        left -= len(folders) + len(files)
        if left < 0 or any(map(secret_files.is_secret, (*folders, *files))):
            return False
        folders[:] = [name for name in folders if name not in (".git", "node_modules", ".venv")]
    return not secret_files.is_secret(path)
