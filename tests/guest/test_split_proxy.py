"""The parser alone: no test here opens a connection."""

import contextlib
import random
import re
from urllib.parse import urlsplit

import pytest

from sandgate.guest.remote import split_proxy

GOOD = {
    b"CONNECT api.invalid:443 HTTP/1.1": ("api.invalid", 443, b""),
    b"CONNECT [::1]:8443 HTTP/1.0": ("::1", 8443, b""),
    b"GET http://me:word@API.invalid/a?b HTTP/1.1": ("api.invalid", 80, b"GET /a?b HTTP/1.1"),
    b"POST ws://api.invalid:81?b HTTP/1.1": ("api.invalid", 81, b"POST /?b HTTP/1.1"),
}


class Sender:
    """Gives `data` in pieces of these sizes, and then the end."""

    def __init__(self, data, size=lambda: 1 << 16):
        self.left, self._size = data, size

    def recv(self, most):
        size = min(most, self._size())
        piece, self.left = self.left[:size], self.left[size:]
        return piece


def test_a_first_line_names_its_destination():
    assert {line: split_proxy._destination(line) for line in GOOD} == GOOD


@pytest.mark.parametrize(
    "start",
    [
        *(b"GET /a", b"GET //a.invalid/", b"GET https://a.invalid/", b"GET http://a.invalid:65536/"),
        *(b"GET http://a.invalid:0/", b"GET http://a.\ninvalid/", b"GET http://a.invalid/\nHost:b"),
        *(b"CONNECT a.invalid", b"CONNECT a.invalid:1/b", b"CONNECT http://a.invalid:1", b""),
    ],
)
def test_any_other_is_refused(start):
    with pytest.raises(ValueError, match="the proxy takes"):
        split_proxy._destination(start + b" HTTP/1.1")


def test_a_head_is_read_no_further_than_its_cap():
    sender = Sender(b"GET http://a.invalid/ HTTP/1.1\r\nA: " + b"a" * (1 << 20) + b"\r\n\r\n")
    with pytest.raises(ValueError, match="256 KiB"):
        split_proxy._head(sender)
    assert len(sender.left) > 700 << 10


def test_a_damaged_request_is_refused_or_read_whole_and_as_urlsplit_reads_it():
    chance, accepted = random.Random(1), 0
    for _ in range(5000):
        data = bytearray(chance.choice(list(GOOD)) + b"\r\nHost: api.invalid\r\nA: b\r\n\r\nbody")
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(data))
            added = chance.choices(b"\0\t\n\r #/09:?@[\\]a\xff", k=chance.randint(0, 2))
            data[at : at + chance.randint(0, 2)] = added
        sender, read = Sender(bytes(data), lambda: chance.randint(1, 40)), None
        with contextlib.suppress(ValueError):
            lines, early = split_proxy._head(sender)
            read = split_proxy._destination(lines[0])
        if read:
            accepted += 1
            assert b"\r\n".join([*lines, b"", early]) + sender.left == data
            assert not re.search(b"[\0\r\n]", b"".join(lines))
            with contextlib.suppress(ValueError):  # It is stricter about what brackets hold.
                url = urlsplit("//" * (not read[2]) + lines[0].split(b" ")[1].decode("latin-1"))
                assert (url.hostname, url.port or 80) == read[:2]
    assert 500 < accepted < 4500
