"""Holds the settings against what a provider can do. What it cannot is an error, never a weaker sandbox."""

from sandgate.backends.remote.provider import KINDS, Egress
from sandgate.base.errors import ConfigError
from sandgate.config import Config, hosts

_WEB_PORTS = (None, 80, 443)


def check(name: str, config: Config) -> None:
    kind, settings = KINDS[name], config.remote
    if settings.when_idle == "pause" and not kind.pause:
        raise ConfigError(f'{name} cannot pause a sandbox. Set remote.when_idle = "end"')
    if settings.ports and not kind.ports:
        raise ConfigError(f"{name} cannot give a sandbox ports of its own. Empty remote.ports")
    if settings.reuse_bootstrap and not kind.snapshots:
        raise ConfigError(f"{name} has no snapshots. Set remote.reuse_bootstrap = false")
    egress(name, config)


def check_snapshots(name: str) -> None:
    if not KINDS[name].snapshots:
        raise ConfigError(f"{name} has no snapshots. Use another backend")


def check_terminal(name: str) -> None:
    if not KINDS[name].terminal:
        raise ConfigError(f"{name} cannot give a terminal. Use -c COMMAND, or another backend")


def proxied(name: str, config: Config) -> bool:
    """Whether the daemon's proxy is the sandbox's only way out."""
    return KINDS[name].proxied and not config.remote.provider_network


def egress(name: str, config: Config) -> Egress:
    """The network policy to ask the provider for."""
    if proxied(name, config):
        return Egress("off")
    networks, mode = KINDS[name].networks, config.network.mode
    allowed = tuple(sorted({entry.host for entry in config.network.entries() if _enforceable(name, entry)}))
    if mode == "allowlist" and mode not in networks and not config.remote.provider_network and not allowed:
        mode = "off" if "off" in networks else mode
    if mode in networks:
        return Egress(mode, allowed if mode == "allowlist" else ())
    if config.remote.provider_network and mode != "off":
        return Egress(None)
    fixes = [f"set network.mode to {' or '.join(map(repr, networks))}"] if networks else []
    fixes += ["accept its own network rules with remote.provider_network = true"] if mode != "off" else []
    fix = ", or ".join(fixes) or "use another backend"
    raise ConfigError(f"{name} cannot enforce network.mode = {mode!r}. {fix[0].upper()}{fix[1:]}")


def shortfall(name: str, config: Config, entry: hosts.HostEntry) -> str:
    """Why an item of `network.allow` does not work in full there, if it does not."""
    if not _enforceable(name, entry):
        limit = "IPv4 addresses and names with a dot" if KINDS[name].domains_first else "hosts"
        return f"a remote sandbox cannot be given {entry}, only whole outside {limit}"
    by_name = any(not hosts.address(host) for host in egress(name, config).hosts)
    if KINDS[name].domains_first and by_name and hosts.address(entry.host):
        return f"while a name is allowed, {name} keeps ports 80 and 443 of {entry.host} shut. Allow its name"
    return ""


def _enforceable(name: str, entry: hosts.HostEntry) -> bool:
    """Providers filter by host alone, and this machine's loopback is not theirs. The rest is left out."""
    address = hosts.address(entry.host)
    here = address.is_loopback if address else entry.host.rpartition(".")[2] == "localhost"
    unfit = KINDS[name].domains_first and "." not in entry.host.removeprefix("*.")
    return entry.port in _WEB_PORTS and not (here or unfit)
