import contextlib

from click.testing import CliRunner

from sandgate.cli import history
from sandgate.cli.log import log
from sandgate.undo.store import Store
from sandgate.workspace import journal


def test_a_watchers_records_take_one_line_unless_all_are_asked_for(tmp_path, monkeypatch):
    def printed(*arguments):
        return CliRunner().invoke(log, arguments, catch_exceptions=False).output

    ended = {"state": "completed", "ended": 2e9}
    with contextlib.closing(Store(tmp_path.resolve() / "history")) as store:
        monkeypatch.setattr(history, "find_root", lambda: tmp_path)
        monkeypatch.setattr(history, "reading", lambda _: contextlib.nullcontext(store))
        with store.transaction():
            for text in ("watch-css", "watch-js"):
                store.write(command := journal.opening("command", "session", text) | ended)
                parent = {"parent": command["token"], "origin": command["started"]}
                for _ in range(40):
                    store.write(journal.opening("background", "session", text) | ended | parent)
        lines = printed().splitlines()[1:]
        assert [line.split()[0] for line in lines] == ["1", "41", "42", "82"]
        assert "last of 40" in lines[1]
        assert len(printed("-n", "0").splitlines()[1:]) == 82
        assert printed("--json").count('"background"') == 30
