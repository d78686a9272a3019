"""Batches that an honest guest would never send."""

import io
import os
import zlib

import pytest

from sandgate.backends.remote import share as shares
from sandgate.backends.remote.incoming import IncomingChanges
from sandgate.base.watch import Watchers
from sandgate.config import Config
from sandgate.config.remote import Remote
from sandgate.guest.remote import batch, protocol
from sandgate.guest.remote.batch import BatchChange
from sandgate.guest.remote.tree import FILE, LINK, State
from sandgate.policy import Policy
from sandgate.workspace import locate

PLAIN = State(FILE, 0o644, "")


@pytest.fixture
def receive(world):
    policy = Policy(
        "id", locate.at(world.project), world.folders, Config(remote=Remote(max_download_mib=1)), {}
    )
    share = shares.Share(shares.sources(policy)[0], policy, b"", Watchers())

    def apply(*changes, data=b"evil", raw=None):
        file = io.BytesIO()
        writer = batch.BatchWriter(file)
        for change in changes:
            writer.add(change, io.BytesIO(data) if change.new and change.new.kind == FILE else None)
        writer.finish()
        incoming = IncomingChanges({"workspace": share}, policy)
        incoming.apply(io.BytesIO(file.getvalue() if raw is None else raw))
        return "\n".join(incoming.notes())

    yield apply
    share.close()


@pytest.mark.parametrize(
    "name", ["../outside", "a/../../outside", "{home}/outside", "", "a//b", "./a", "a\0"]
)
def test_a_name_that_is_not_plainly_inside(world, receive, name):
    assert "not in the workspace" in receive(BatchChange("workspace", name.format(home=world.home), PLAIN))
    assert os.listdir(world.project) == [".git"] and not (world.home / "outside").exists()


def test_a_path_through_a_link(world, receive):
    victim = world.write(world.home / "victim", "whole")
    link = BatchChange("workspace", "door", State(LINK, 0, str(world.home)))
    assert "a link or a file is on the way" in receive(link, BatchChange("workspace", "door/victim", PLAIN))
    receive(BatchChange("workspace", "door/victim", None, PLAIN))
    assert victim.read_text() == "whole"


@pytest.mark.parametrize(
    "name",
    [".git/hooks/pre-commit", "sub/.git/hooks/pre-push", ".sandgate.toml", ".claude/settings.json",
     ".codex/rules/x.rules", "sub/.git/modules/m/hooks/update"],
)  # fmt: skip
def test_a_control_file_is_held(world, receive, name):
    assert f"held from the host, which would act on it: {name}" in receive(
        BatchChange("workspace", name, PLAIN)
    )
    assert not os.path.lexists(world.project / name)


@pytest.mark.parametrize(
    "name", [".GIT/Hooks/post-merge", ".git/commondir", ".github", ".Claude/settings.json"]
)
def test_a_control_file_that_cannot_be_held_is_refused(world, receive, name):
    assert "control file" in receive(BatchChange("workspace", name, PLAIN))
    assert not os.path.lexists(world.project / name)


def test_a_path_through_a_link_that_is_held(world, receive):
    victim = world.write(world.home / "victim", "whole")
    link = BatchChange("workspace", ".claude/door", State(LINK, 0, str(world.home)))
    assert "a link or a file" in receive(link, BatchChange("workspace", ".claude/door/victim", PLAIN))
    receive(BatchChange("workspace", ".claude/door/victim", None, PLAIN))
    assert victim.read_text() == "whole" and os.listdir(world.project) == [".git"]


def test_a_git_config_keeps_only_its_harmless_keys(world, receive):
    notes = receive(
        BatchChange("workspace", "sub/.git/config", PLAIN), data=b"[core]\nbare = false\npager = evil\n"
    )
    assert "core.pager" in notes
    assert (world.project / "sub/.git/config").read_text() == "[core]\nbare = false\n"


def test_a_file_in_a_dependency_folder(world, receive):
    assert "dependency" in receive(BatchChange("workspace", "web/node_modules/a/index.js", PLAIN))
    assert os.listdir(world.project) == [".git"]


def test_setuid_is_dropped(world, receive):
    assert receive(BatchChange("workspace", "program", State(FILE, 0o6755, ""))) == ""
    assert (world.project / "program").stat().st_mode & 0o7777 == 0o755


def test_more_than_the_limit_however_well_it_packs(world, receive):
    assert "too large" in receive(BatchChange("workspace", "zeros", PLAIN), data=bytes(2 << 20))
    assert os.listdir(world.project) == [".git"]


@pytest.mark.parametrize(
    "raw", [b"", b"junk", zlib.compress(b"=\0\0\0\2{}"), zlib.compress(b"=\xff\xff\xff\xff")]
)
def test_a_malformed_batch(receive, raw):
    assert "not taken" in receive(raw=raw)


def test_a_lost_or_cut_line_of_a_reply_is_noticed():
    lines = [protocol.line(number, b"some data") for number in range(3)]
    assert b"".join(protocol.payloads(["Welcome!", *lines])) == b"some data" * 3
    for damaged in ([lines[0], lines[2]], [lines[0][:-5]]):
        with pytest.raises(ValueError):
            list(protocol.payloads(damaged))
