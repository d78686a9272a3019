import re

from click.testing import CliRunner

from sandgate.cli.main import sandgate


def test_the_help_lists_every_command_with_a_whole_summary():
    listed = dict(
        re.findall(r"^  ([a-z]+)  +(.*)", CliRunner().invoke(sandgate, ["--help"]).output, re.MULTILINE)
    )
    assert list(listed) == sandgate.list_commands(None)
    for name, summary in listed.items():
        assert summary.endswith(".") and not summary.endswith("...")
        assert sandgate.get_command(None, name).name == name
        assert CliRunner().invoke(sandgate, [name, "--help"]).exit_code == 0
