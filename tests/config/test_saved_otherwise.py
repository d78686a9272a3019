import pytest

from sandgate.base.errors import ConfigError
from sandgate.config import files


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_an_edit_keeps_the_line_ends(world, end):
    world.configure("")
    world.folders.config_file.write_bytes(f"# mine{end}[network]{end}allow = []{end}".encode())
    files.add(world.folders, "network", "allow", "a.org")
    assert (
        world.folders.config_file.read_bytes() == f'# mine{end}[network]{end}allow = ["a.org"]{end}'.encode()
    )


@pytest.mark.parametrize(("text", "name"), [("\xa01", "no-break space"), ("“1”", "left double quotation")])
def test_a_pasted_lookalike_is_named(world, text, name):
    world.configure(f"\nversion ={text}\n")
    with pytest.raises(ConfigError, match=f"line 2.*{name}"):
        files.load(world.folders)
