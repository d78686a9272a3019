"""The parsers that read what a sandbox sends for git."""

import contextlib
import io
import json
import random

import pytest

from sandgate.base.errors import Refused
from sandgate.git import refs
from sandgate.git.remotes import Repository
from sandgate.logins.git import ancestry, lfs, packets, ssh
from sandgate.logins.git.packets import FLUSH, packet

OLD, NEW = "1" * 40, "2" * 40


def push(*lines, after=FLUSH):
    return b"".join(packet(line.encode()) for line in lines) + after


def read(data):
    return packets.read_push((source := io.BytesIO(data)).read), source.read()


def mutations(data, count=3000):
    chance = random.Random(5)
    for _ in range(count):
        changed = bytearray(data)
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(changed) + 1)
            changed[at : at + chance.choice([0, 1, 1, 9])] = chance.choices(
                b"\0\n \"'-./0f:@[]{}\\%\xff", k=chance.choice([0, 1, 1, 2])
            )
        yield bytes(changed)


SAMPLE = push(
    f"shallow {OLD}\n",
    f"{OLD} {NEW} refs/heads/a\0 report-status side-band-64k push-options",
    f"{OLD} {'0' * 40} refs/heads/b\n",
    after=FLUSH + push("ci.skip") + b"PACK",
)


def test_the_list_is_read_and_the_pack_is_left():
    request, rest = read(SAMPLE)
    assert [(one.ref, one.deletes) for one in request.updates] == [
        ("refs/heads/a", False),
        ("refs/heads/b", True),
    ]
    assert (request.options, rest) == (("ci.skip",), b"PACK")


@pytest.mark.parametrize(
    "data",
    [
        push(f"{OLD} {NEW} refs/heads/a/../main"),
        push(f"{OLD} {NEW} HEAD"),
        push(f"{OLD} {NEW} refs/heads/a", f"{OLD} {NEW} refs/heads/b\0 push-options"),
        push(f"{OLD} {NEW} refs/heads/a\0 push-options=1"),
        push(f"{OLD} {NEW} refs/heads/a\n{OLD} {NEW} refs/heads/main"),
        push(f"{OLD} {NEW} refs/heads/a", f"{OLD} {NEW} refs/heads/a"),
        push(f"{'1' * 64} {'2' * 64} refs/heads/a"),
        push("push-cert\0 report-status"),
        push(f"{OLD} {NEW} refs/heads/a", after=b"0001"),
        push(f"{OLD} {NEW} refs/heads/a", after=b""),
        push(*["shallow " + "1" * 65_000] * 130),
    ],
    ids=range(11),
)
def test_what_a_server_might_read_otherwise_is_refused(data):
    with pytest.raises(Refused):
        read(data)


def test_a_damaged_push_is_refused_or_names_every_update_that_it_holds():
    accepted = 0
    for data in mutations(SAMPLE):
        with contextlib.suppress(Refused):
            request, rest = read(data)
            head = data[: len(data) - len(rest)]
            assert head.count(b" refs/") == len(request.updates), data
            assert all(refs.is_valid(one.ref) and " ".join(one).encode() in head for one in request.updates)
            accepted += bool(request.rejection({}))
    assert accepted > 50


def test_ancestry_rests_on_hashes_alone(world):
    ids = []
    for message in "abc":
        world.git("commit", "-q", "--allow-empty", "-m", message)
        ids.append(world.git("rev-parse", "HEAD").strip())
    batch = world.run("git", "cat-file", "--batch", input="\n".join(ids[1:]).encode()).stdout

    def leads(data, new, old, size=7):
        graph = ancestry.CommitGraph("sha1")
        with contextlib.suppress(ValueError):
            for at in range(0, len(data), size):
                graph.feed(data[at : at + size])
        return graph.leads(new, old)

    assert leads(batch, ids[2], ids[0]) and not leads(batch, ids[1], ids[2])
    forged = batch.replace(ids[0].encode(), OLD.encode())
    assert not any(leads(data, ids[2], OLD, 1000) for data in (forged, *mutations(forged, 1000)))
    for endless in (b"x" * 200, f"{OLD} commit 99999999\n".encode()):
        with pytest.raises(ValueError):
            ancestry.CommitGraph("sha1").feed(endless)


def test_no_word_for_ssh_becomes_an_option():
    arguments = ["-oProxyCommand=x", "-p", "22", "git@example.invalid", "git-upload-pack 'it'\\''s.git'"]
    question = json.dumps({"arguments": arguments, "protocol": "version=2", "cwd": "/"}).encode()
    assert ssh.parse(question).repository == Repository("ssh", "example.invalid", 22, "it's.git", "git")
    for data in (b"[" * 9999, *mutations(question)):
        with contextlib.suppress(Refused):
            found = ssh.parse(data).repository
            assert "-" not in (found.user[:1], found.host[0], found.path[0]) and found.url.isprintable()


def test_an_lfs_request_has_one_operation_and_an_answer_loses_its_tokens():
    request = b'{"operation": "download", "objects": [{"oid": "1", "operation": "upload"}]}'
    for data in (b"[" * 99_999, request + b" " * lfs.MOST_BYTES, *mutations(request, 1000)):
        with contextlib.suppress(Refused):
            assert lfs.operation(data) == json.loads(data)["operation"] and len(data) < 1000
    action = {"href": "https://example.invalid/1", "header": {"Authorization": "dummy-token"}}
    answer = json.dumps({"objects": [{"actions": {"download": action, "upload": action}}]}).encode()
    repository = Repository("https", "example.invalid", None, "/a")
    kept = lfs.LfsLinks().keep_actions(repository, "download", answer)
    assert b"download" in kept and b"upload" not in kept and b"dummy-token" not in kept
    for data in mutations(answer, 1000):
        with contextlib.suppress(Refused):
            json.loads(lfs.LfsLinks().keep_actions(repository, "download", data))


def test_a_url_reads_back_as_the_same_repository():
    for url in (
        b"https://me:pw@example.invalid:8443/a/b.git",
        b"ssh://git@[::1]:2222/~me/a",
        b"git@work:a/b",
    ):
        assert Repository.parse(url.decode())
        for data in mutations(url, 1000):
            if found := Repository.parse(data.decode("latin-1")):
                again = Repository.parse(found.url + "/" * (not found.path))
                assert again and again.covers(found) and again.url == found.url, data


def test_a_token_stays_on_the_host_when_a_server_sends_both_kinds_of_link():
    links = {"download": {"href": "https://a.invalid/o", "header": {"Authorization": "dummy-token"}}}
    answer = json.dumps({"objects": [{"oid": "1", "actions": links, "_links": links}]}).encode()
    kept = lfs.LfsLinks().keep_actions(Repository("https", "a.invalid", None, "/r"), "download", answer)
    assert b"https://a.invalid/o" in kept and b"dummy-token" not in kept
