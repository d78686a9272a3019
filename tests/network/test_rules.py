"""The address rule, as a function: no address here is ever connected to."""

from ipaddress import ip_address

import pytest

from sandgate.config import hosts
from sandgate.config.network import Network
from sandgate.network import dial, rules, upstream

PUBLIC = ["203.0.113.9", "2001:db8::9", "64:ff9b::203.0.113.9"]
PRIVATE = ["10.1.2.3", "172.31.0.1", "192.168.0.1", "100.64.0.1", "fd12::1", "fec0::1", "2002:a00:1::"]
LITERAL_ONLY = [
    "127.0.0.1", "127.9.9.9", "0.0.0.0", "::1", "::", "169.254.169.254", "fe80::1", "::ffff:127.0.0.1",
    "::ffff:169.254.169.254", "64:ff9b::169.254.169.254", "2002:a9fe:a9fe::", "100.100.100.200",
    "fd00:ec2::254", "168.63.129.16", "224.0.0.1",
]  # fmt: skip


def may(address, *allow, mode="allowlist", host="a.example.org", port=443, own=False):
    return rules.may_connect(Network(mode, allow), host, port, ip_address(address), own=own)


@pytest.mark.parametrize("address", PUBLIC)
def test_a_public_address_needs_a_matching_entry_or_the_public_mode(address):
    assert may(address, "a.example.org") and may(address, "*.example.org") and may(address, mode="public")
    assert may(address, "A.Example.org.:443")
    assert not may(address, "example.org", "b.example.org", "*.a.example.org", "a.example.org:80")
    assert not may(address, "*.example.org", host="badexample.org")
    assert not may(address, "a.example.org", mode="off")


@pytest.mark.parametrize("address", PRIVATE)
def test_a_private_address_needs_the_exact_name(address):
    assert may(address, "a.example.org")
    assert not may(address, "*.example.org")
    assert not may(address, mode="public")
    assert not may(address, mode="public", host=address)
    assert may(address, address, host=address)


@pytest.mark.parametrize("address", LITERAL_ONLY)
def test_a_loopback_or_link_local_address_needs_its_own_entry(address):
    assert not may(address, "a.example.org", mode="public")
    assert not may(address, mode="public", host=hosts.normal(address))
    assert may(address, "a.example.org", address)
    assert not may(address, address), "the name is still not allowed"
    assert not may(address, "a.example.org", str(hosts.HostEntry(address, 80)))


def test_the_machines_own_public_address_counts_as_private():
    assert not may(PUBLIC[0], mode="public", own=True)
    assert may(PUBLIC[0], "a.example.org", own=True)


def test_localhost_stands_for_both_usual_addresses_and_no_other():
    for address in ("127.0.0.1", "::1"):
        assert may(address, "localhost:443", host=address)
    assert may("127.0.0.1", "127.0.0.1:443", host="localhost")
    assert not may("127.0.0.2", "localhost:443", host="127.0.0.2")


def test_an_inward_name_is_not_left_to_an_upstream_proxy_unless_listed():
    for name in ("wiki", "db.internal"):
        assert not rules.may_delegate(Network("public"), name, 80)
        assert rules.may_delegate(Network("public", (name,)), name, 80)


@pytest.mark.parametrize(
    "text", ["2130706433", "0x7f.1", "0177.0.0.1", "127.1", "::ffff:7f00:1", "127.0.0.1."]
)
def test_every_spelling_of_an_address_is_that_address(text):
    assert hosts.normal(text) == "127.0.0.1"


@pytest.mark.parametrize(
    "text", ["", "*", "a b", "a\0.org", "a.org\n", "a..org", "a.org:0", "a.org:65536", "u@a.org", "*.1.1",
             "a.*.org", "fe80::1%eth0", "1.2.3.4.5", "-a.org", "a.org/x"],
)  # fmt: skip
def test_a_malformed_entry_is_refused(text):
    with pytest.raises(ValueError, match=r"network\.allow"):
        Network(allow=(text,))


def test_a_denial_names_the_entry_that_would_open_it():
    def fix(host, port, address):
        return str(dial.denial(Network(), host, port, address and ip_address(address))).split("allow ")[-1]

    assert fix("a.org", 443, None) == "a.org"
    assert fix("a.org", 22, "10.0.0.1") == "a.org:22"
    assert fix("a.org", 80, "127.0.0.1") == "localhost:80"
    assert fix("a.org", 80, "fe80::1") == "'[fe80::1]:80'"


def test_no_proxy_takes_domains_ports_and_ranges():
    listed = ".corp.example, other.example:8080,10.0.0.0/8 bad/entry,*.star.example"
    for host in ("corp.example", "a.corp.example", "10.2.3.4", "a.star.example"):
        assert upstream.bypassed(listed, host, 443)
    for host in ("xcorp.example", "other.example", "11.0.0.1"):
        assert not upstream.bypassed(listed, host, 443)
    assert upstream.bypassed(listed, "other.example", 8080) and upstream.bypassed("*", "a.org", 1)
