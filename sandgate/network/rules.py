"""Which connections a sandbox may make. Pure functions: nothing here resolves a name or opens a socket."""

from ipaddress import IPv4Address, IPv6Address, ip_network
from typing import Literal

from sandgate.config import hosts
from sandgate.config.hosts import Address, HostEntry
from sandgate.config.network import Network

Kind = Literal["loopback", "link-local", "private", "public"]
LOCALHOST = ("127.0.0.1", "::1")

_RANGES: dict[Kind, tuple[str, ...]] = {
    "loopback": ("127.0.0.0/8", "0.0.0.0/8", "::/127"),
    # With multicast, and the clouds' metadata services that lie outside the link-local range.
    "link-local": (
        "169.254.0.0/16", "fe80::/10", "224.0.0.0/4", "255.255.255.255/32", "ff00::/8",
        "100.100.100.200/32", "168.63.129.16/32", "192.0.0.192/32", "fd00:ec2::/32", "fd20:ce::254/128",
    ),
    "private": (
        "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "192.0.0.0/24", "198.18.0.0/15",
        "240.0.0.0/4", "2001::/32",
    ),
    "public": ("0.0.0.0/0", "2000::/3"),
}  # fmt: skip
_NETWORKS = [(ip_network(text), name) for name, ranges in _RANGES.items() for text in ranges]
_CARRY_IPV4 = [ip_network(text) for text in ("::ffff:0:0/96", "::ffff:0:0:0/96", "64:ff9b::/96", "::/96")]


def kind(address: Address) -> Kind:
    if isinstance(address, IPv6Address) and int(address) > 1:
        if any(address in network for network in _CARRY_IPV4):
            address = IPv4Address(int(address) & 0xFFFFFFFF)
        else:
            address = address.sixtofour or address
    return next((name for network, name in _NETWORKS if address in network), "private")


def is_localhost(host: str) -> bool:
    return host in LOCALHOST or host.rpartition(".")[2] == "localhost"


def listed(network: Network, host: str) -> list[HostEntry]:
    """The entries that cover `host`, on whichever port."""
    same = {host, *(LOCALHOST if host == "localhost" else ["localhost"] if host in LOCALHOST else [])}
    return [
        entry
        for entry in network.entries()
        if entry.host in same or (entry.host.startswith("*.") and host.endswith(entry.host[1:]))
    ]


def _entered(network: Network, host: str, port: int) -> list[str]:
    return [entry.host for entry in listed(network, host) if entry.port in (None, port)]


def may_resolve(network: Network, host: str, port: int) -> bool:
    """Asked before the lookup, since a lookup itself carries data out."""
    return network.mode == "public" or (network.mode == "allowlist" and bool(_entered(network, host, port)))


def may_connect(network: Network, host: str, port: int, address: Address, *, own: bool = False) -> bool:
    """Whether `host` may be reached at `address`. `own`: that is one of this machine's addresses."""
    if not may_resolve(network, host, port):
        return False
    if _entered(network, str(hosts.address(str(address))), port):
        return True
    found = kind(address)
    if found in ("loopback", "link-local"):
        return False
    return (found == "public" and not own) or host in _entered(network, host, port)


def may_delegate(network: Network, host: str, port: int) -> bool:
    """Whether a name that does not resolve here may be left to an upstream proxy."""
    inward = "." not in host or host.endswith((".internal", ".local", ".lan", ".home.arpa"))
    return may_resolve(network, host, port) and (not inward or host in _entered(network, host, port))


def needed(host: str, port: int, address: Address | None = None) -> HostEntry:
    """The narrowest entry that a refused connection lacks."""
    if address is not None and kind(address) in ("loopback", "link-local"):
        host = str(address)
    if host in (*LOCALHOST, "localhost"):
        return HostEntry("localhost", port)
    return HostEntry(host, None if port in (80, 443) and not hosts.address(host) else port)
