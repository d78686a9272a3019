import pytest

from sandgate.base.errors import ConfigError
from sandgate.config import files

TEXT = '# 设置\n[sandbox]\nidle_minutes = 5\nhide = [".env"]\n'


@pytest.mark.parametrize(
    ("encoding", "line_end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
)
def test_however_it_was_saved_it_reads_the_same_and_an_edit_keeps_it(world, encoding, line_end):
    world.configure("")
    world.folders.config_file.write_bytes(TEXT.replace("\n", line_end).encode(encoding))
    files.add(world.folders, "sandbox", "hide", '"odd" name', ".env")
    sandbox = files.load(world.folders).sandbox
    assert (sandbox.idle_minutes, sandbox.hide) == (5, (".env", '"odd" name'))
    assert world.folders.config_file.read_bytes().startswith("# 设置".encode(encoding))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[sandbox]\nidle_minuts = 5", "nearest valid key is 'sandbox.idle_minutes'"),
        ("hide = []", "nearest valid key is 'sandbox.hide'"),
        ("[routing]\nhide = []", "nearest valid key is 'sandbox.hide'"),
        ('[routing.rules]\nprefix = "a"', "[[routing.rules]]"),
        ('[[routing.rules]]\nprefix = "git\xa0push"\nverdict = "deny"', "invisible character"),
        ('[[routing.rules]]\nprefix = "DRY=1 make"\nverdict = "host"', "assignment"),
        ('[network]\nmode = "on"', "network.mode must be one of"),
        ('[sandbox]\nhide = ".env"', "must be a list"),
        ("[sandbox]\nidle_minutes = true", "must be a number"),
        ("[sandbox]\nidle_minutes = -1", "at least"),
        ('[sandbox]\nread = ["docs"]', "from / or ~/"),
        ("[sandbox]\n\nhide = [oops]", "line 3"),
        ("version = 2", "version must be at most 1"),
    ],
)
def test_a_mistake_names_the_file_and_the_cause(world, text, cause):
    world.configure(text)
    with pytest.raises(ConfigError) as caught:
        files.load(world.folders)
    assert str(world.folders.config_file) in str(caught.value) and cause in str(caught.value)


def test_an_unreadable_config_stops_the_command(world):
    world.configure("")
    world.folders.config_file.unlink()
    world.folders.config_file.symlink_to("missing")
    result = world.sh("touch ran")
    assert result.returncode == 125 and "config.toml" in result.stderr
    assert not (world.project / "ran").exists()


def test_a_project_only_tightens_until_those_very_bytes_are_trusted(world):
    world.configure('[sandbox]\nhide = ["a"]')
    path = world.write(world.project / ".sandgate.toml", '[network]\nmode = "off"\n[sandbox]\nhide = ["b"]')
    config = files.load(world.folders, world.project)
    assert (config.network.mode, config.sandbox.hide) == ("off", ("a", "b"))
    path.write_text('[network]\nmode = "public"')
    with pytest.raises(ConfigError, match="sandgate trust"):
        files.load(world.folders, world.project)
    files.trust(world.folders, world.project, path.read_bytes())
    assert files.load(world.folders, world.project).network.mode == "public"
    path.write_text('[network]\nmode = "public"\n')
    with pytest.raises(ConfigError, match="sandgate trust"):
        files.load(world.folders, world.project)
