import contextlib
import json
import os

import pytest

from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.hooks.agents import AGENTS
from sandgate.hooks.files import Site
from sandgate.installer import edits, sites

THEIRS = {"matcher": "Edit", "hooks": [{"type": "command", "command": "format é"}]}
SETTINGS = {"model": "x", "hooks": {"PreToolUse": [THEIRS], "Stop": []}, "sandbox": {}}


class Settings:
    def __init__(self, home, agent="claude"):
        self.folders = Folders(home, home / "config", home / "state", home / "data")
        self.part = sites.hook_parts(Site(agent, home / "agent"), self.folders)[0]
        self.path = self.part.path

    def holding(self, data):
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_bytes(data)
        return self

    def install(self):
        return edits.apply(edits.adding(self.part, self.folders), self.folders)

    def uninstall(self):
        return edits.apply(edits.removing(self.part, self.folders), self.folders)


@pytest.fixture
def settings(tmp_path):
    return Settings(tmp_path.resolve())


def within(old, new):
    """Whether `new` is `old` with bytes added."""
    rest = iter(new)
    return all(byte in rest for byte in old)


@pytest.mark.parametrize(
    "data",
    [
        json.dumps(SETTINGS, indent=4).encode() + b"\n",
        json.dumps(SETTINGS, separators=(",", ":"), ensure_ascii=False).encode(),
        b"\xef\xbb\xbf" + json.dumps(SETTINGS, indent="\t").replace("\n", "\r\n").encode(),
        json.dumps(SETTINGS, indent=1).replace("\n", "\r").encode(),
        b'{ "n": [1.0, 1E400, -0, 12345678901234567890123], "s": "\\/\\ud83d caf\xe9", "hooks": { } }\n\n',
        b"",
    ],
)
def test_everything_else_stays_byte_for_byte(settings, data):
    backup = settings.holding(data).install()
    installed = settings.path.read_bytes()
    assert within(data, installed) and settings.part.complete(edits.decode(installed))
    assert (b"\r" in data) == (b"\r" in installed)
    assert backup.read_bytes() == data and backup.stat().st_mode & 0o777 == 0o600
    assert settings.install() is None and settings.path.read_bytes() == installed
    settings.uninstall()
    assert settings.path.read_bytes() == data


def test_changes_made_since_the_install_outlive_the_uninstall(settings):
    before = json.dumps(SETTINGS, indent=2)
    settings.holding(before.encode()).install()
    settings.path.write_text(settings.path.read_text().replace('"x"', '"y"'))
    settings.install()
    settings.uninstall()
    assert settings.path.read_text() == before.replace('"x"', '"y"')


def test_a_hook_that_the_user_put_into_our_group_stays(settings):
    settings.install()
    document = json.loads(settings.path.read_text())
    document["hooks"]["PreToolUse"][0]["hooks"] += THEIRS["hooks"]
    settings.path.write_text(json.dumps(document))
    settings.uninstall()
    group = {"matcher": "Bash|Monitor", "hooks": THEIRS["hooks"]}
    assert json.loads(settings.path.read_text()) == {"hooks": {"PreToolUse": [group]}}


def test_entries_from_another_place_are_replaced_not_doubled(settings):
    settings.install()
    installed = settings.path.read_text()
    settings.path.write_text(installed.replace(str(settings.folders.home), "/home/before"))
    settings.install()
    assert settings.path.read_text() == installed


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("remembered", [True, False])
def test_a_file_that_only_we_made_goes_again(tmp_path, agent, remembered):
    settings = Settings(tmp_path.resolve(), agent)
    settings.install()
    assert settings.part.complete(settings.path.read_text())
    for record in [] if remembered else (tmp_path / "state/install").iterdir():
        record.write_text("damaged")
    settings.uninstall()
    assert not settings.path.exists()
    assert (tmp_path / "agent").exists() != remembered


def test_a_link_its_targets_mode_and_owner_stay(settings, tmp_path):
    real = tmp_path / "dotfiles.json"
    real.write_text("{}")
    real.chmod(0o640)
    owner = (1234, 4321) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(real, *owner)
    settings.path.parent.mkdir()
    settings.path.symlink_to("../dotfiles.json")
    for step, installed in ((settings.install, True), (settings.uninstall, False)):
        step()
        info = real.stat()
        assert settings.path.is_symlink() and ("sandgate-hook" in real.read_text()) == installed
        assert (info.st_mode & 0o777, info.st_uid, info.st_gid) == (0o640, *owner)


def test_comments_stay_where_the_agent_takes_them(tmp_path):
    data = b'// top\n{\n  "a": "http://x", /* b */\n  "hooks": {\n    // none yet\n  }, // last\n}\n'
    settings = Settings(tmp_path.resolve(), "codebuddy").holding(data)
    settings.install()
    assert within(data, settings.path.read_bytes())
    settings.path.write_bytes(settings.path.read_bytes() + b"// later\n")
    settings.uninstall()
    assert settings.path.read_bytes() == data + b"// later\n"


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b'{\n "a": 1\n "b": 2\n}', "line 3"),
        (b'{\r\n\r\n // note\r\n "a": 1}', "line 3: a comment"),
        (b'{\n"hooks": []}', "line 2: hooks is not an object"),
        (b'{"hooks": {\n\n"PreToolUse": {}}}', "line 3: hooks.PreToolUse is not an array"),
        (b"\n[]", "line 2"),
        (b'{\n"a": 1,\n}', "line 2: a comma before }"),
        ('{"a":\xa01}'.encode(), r"line 1: .*\\xa0"),
        ("{}".encode("utf-16"), "UTF-16"),
        (b"[" * 100_000, "nested too deeply"),
    ],
)
def test_a_file_that_cannot_be_parsed_is_left_alone_with_the_line_named(settings, data, said):
    with pytest.raises(SandgateError, match=said):
        settings.holding(data).install()
    assert settings.path.read_bytes() == data


def test_a_fifo_is_refused_without_waiting(settings):
    settings.path.parent.mkdir()
    os.mkfifo(settings.path)
    with pytest.raises(SandgateError, match="not a regular file"):
        settings.install()


def test_a_write_by_the_agent_in_between_is_not_lost(settings):
    edit = edits.adding(settings.holding(b"{}").part, settings.folders)
    settings.path.write_text('{"new": 1}')
    with pytest.raises(SandgateError, match="changed it just now"):
        edits.apply(edit, settings.folders)
    assert settings.path.read_text() == '{"new": 1}'


def test_a_strangers_file_with_our_name_is_neither_replaced_nor_removed(tmp_path):
    settings = Settings(tmp_path.resolve(), "opencode").holding(b"export const Mine = 1")
    with pytest.raises(SandgateError, match="did not write it"):
        settings.install()
    settings.uninstall()
    assert settings.path.read_bytes() == b"export const Mine = 1"


@pytest.mark.parametrize("step", ["install", "uninstall"])
@pytest.mark.parametrize("writes", range(3))
def test_dying_before_any_write_leaves_a_whole_file_that_can_still_be_restored(
    settings, monkeypatch, step, writes
):
    data = json.dumps(SETTINGS, indent=2).encode()
    settings.holding(data).install()
    installed = settings.path.read_bytes()
    if step == "install":
        settings.uninstall()
    left = [os.replace] * writes

    def replace(*arguments, **options):
        left.pop()(*arguments, **options)

    with monkeypatch.context() as patch, contextlib.suppress(IndexError):
        patch.setattr(os, "replace", replace)
        getattr(settings, step)()
    assert settings.path.read_bytes() in (data, installed)
    settings.uninstall()
    assert settings.path.read_bytes() == data
